//! The cast dialog, which shows the size and the likely cost before anything is written.

mod fields;
mod mix_map;
mod preview;

use std::sync::Arc;

use ratatui::layout::Rect;

use super::command;
use super::form::{Field, Form, Marks, Purpose};
use crate::checkpoint::Checkpoint;
use crate::compute::control::Control;
use crate::error::{Remedy, Result, refuse};
use crate::llama_cpp::Calibration;
use crate::output::cast::{self, CastGoal, CastOptions};
use crate::request::calibrate::CalibratedCast;
use crate::tui::drawing::canvas::Canvas;
use crate::tui::events::effect::{Job, JobOutcome, JobRequest};
use crate::tui::widgets::cursor::Cursor;
use crate::tui::workspace::Workspace;
use fields::ModelFacts;

const PREVIEW_ROWS: u16 = 21;

struct CastForm {
    checkpoint: Arc<Checkpoint>,
    marks: Marks,
    facts: ModelFacts,
}

/// Returns the cast form for the marked tensors of the current model, or for all of them if none is marked.
pub fn form(workspace: &Workspace) -> Form {
    let checkpoint = workspace.model().checkpoint.clone();
    let facts = ModelFacts::of(&checkpoint);
    let marks = Marks::of(&checkpoint, &workspace.model().marked());
    let fields = facts.fields(workspace, &marks);
    Form::new(
        format!("Cast {}", checkpoint.title),
        CastForm { checkpoint, marks, facts },
        fields,
        PREVIEW_ROWS,
    )
}

impl Purpose for CastForm {
    fn command(&self) -> Option<Vec<String>> {
        // A command line cannot express pending edits.
        self.checkpoint.edit().is_none().then(|| command::start("cast", &self.checkpoint))
    }

    fn adjust(&self, fields: &mut [Field], changed: usize) {
        self.facts.adjust(fields, changed);
    }

    fn preview(&self, canvas: &mut Canvas, area: Rect, arguments: Vec<String>, scroll: Cursor) {
        preview::draw(canvas, area, self, arguments, scroll);
    }

    fn prepare(&self, arguments: &[String], control: &Control) -> Result<JobRequest> {
        if !arguments.iter().any(|word| word == "-o") {
            refuse!(Remedy::NameOutput, "the new model has no name");
        }
        let arguments = command::parse::<CalibratedCast>(arguments)?;
        let options = arguments.cast.options()?;
        let plan =
            cast::plan(&self.checkpoint, &CastOptions { scans_values: false, ..options.clone() }, control)?;
        plan.check_destination()?;
        let calibration = arguments.calibration(&self.checkpoint, control)?;
        let label = format!("cast → {}", options.target.site.path().unwrap_or("".as_ref()).display());
        let download = calibration.as_ref().map_or(plan.remote_bytes(), Calibration::remote_bytes);
        let source = self.checkpoint.clone();
        let job = Job::queued(label, move |control| {
            // Calibration and fitting to a size read the whole model, so they run in the job, which can be cancelled.
            let plan = match calibration {
                Some(calibration) => calibration.run(control)?,
                None if matches!(options.goal, Some(CastGoal::Size(_))) => {
                    cast::plan(&source, &options, &control.quiet())?
                }
                None => plan,
            };
            let written = plan.write(control)?;
            let line = format!("Wrote {}, {}", plan.describe_files(), plan.describe_cost(&written.losses));
            Ok(JobOutcome::Said(line, written.notes))
        });
        Ok(JobRequest::writing(job, download))
    }
}
