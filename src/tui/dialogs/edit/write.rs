//! Writing all pending changes, in one job.

use std::ffi::OsString;
use std::path::Path;
use std::sync::Arc;

use ratatui::layout::Rect;
use ratatui::text::Line;

use crate::checkpoint::Checkpoint;
use crate::compute::control::Control;
use crate::display::human;
use crate::engine::{Answer, Query};
use crate::error::{Remedy, Result, refuse};
use crate::output::edit::plan;
use crate::output::model::{is_model_folder, stem_of};
use crate::request::edit::{EditArguments, words};
use crate::tui::dialogs::command;
use crate::tui::dialogs::form::{Field, FieldKind, Fields, Form, Purpose};
use crate::tui::drawing::canvas::{Canvas, Cut};
use crate::tui::drawing::theme;
use crate::tui::events::effect::{Job, JobKind, JobOutcome, JobRequest};
use crate::tui::widgets::cursor::Cursor;
use crate::tui::workspace::model::ready;
use crate::tui::workspace::staging::pending;

const WARNING_ROWS: u16 = 3;

struct WriteForm(Arc<Checkpoint>);

pub fn form(view: &Arc<Checkpoint>) -> Form {
    let ending = if is_model_folder(view) {
        "/"
    } else if view.format.is_self_contained() {
        ".gguf"
    } else {
        ".safetensors"
    };
    let name = format!("{}-edited{ending}", stem_of(&view.title));
    let fields = vec![
        Field::choice("Write", "", &[("a new copy", ""), ("over the model's own files", "--in-place")], ""),
        Field::new("Save as", "-o", FieldKind::Path(Vec::new()), &name, "a file, or a folder/"),
    ];
    Form::new(
        "Write the changes".into(),
        WriteForm(view.clone()),
        fields,
        pending(view).len().min(12) as u16 + WARNING_ROWS + 1,
    )
}

impl Purpose for WriteForm {
    fn command(&self) -> Option<Vec<String>> {
        Some([command::start("edit", &self.0), words(pending(&self.0))].concat())
    }

    fn adjust(&self, fields: &mut [Field], _: usize) {
        let is_in_place = !fields.named("Write").value().is_empty();
        fields.named("Save as").is_hidden = is_in_place;
    }

    fn preview(&self, canvas: &mut Canvas, mut area: Rect, _: Vec<String>, _: Cursor) {
        canvas.line(area.cut_bottom(1), Line::styled("Values are copied byte for byte.", theme::DIM));
        if let Answer::Ready(warnings) = canvas.ask(WarningsQuery(self.0.clone()))
            && !warnings.is_empty()
        {
            let text = format!("Note: {}", warnings.join(". "));
            canvas.note(area.cut_bottom(WARNING_ROWS), &text, theme::WARNING);
        }
        let changes = pending(&self.0);
        let shown = if changes.len() > area.height.into() {
            usize::from(area.height).saturating_sub(1)
        } else {
            changes.len()
        };
        for change in &changes[..shown] {
            canvas.line(area.cut_top(1), human::truncate(&change.to_string(), area.width.into()));
        }
        if shown < changes.len() {
            canvas.note(area, &format!("and {} more", changes.len() - shown), theme::DIM);
        }
    }

    fn prepare(&self, arguments: &[String], control: &Control) -> Result<JobRequest> {
        if !arguments.iter().any(|word| word == "-o" || word == "--in-place") {
            refuse!(Remedy::NameOutput, "the new model has no name");
        }
        let target = command::parse::<EditArguments>(arguments)?.target();
        let plan = plan(&self.0, &target, control)?;
        plan.check_destination()?;
        let view = self.0.clone();
        let address: OsString = target.site.path().map_or(view.address(), Path::as_os_str).into();
        let download = plan.remote_bytes();
        let job = Job::queued(format!("edit → {}", address.display()), move |control| {
            let mut notes = plan.write(control)?.notes;
            let message = format!("Wrote {}", plan.describe_files());
            // A GGUF that is split has no file of the name that was given.
            let first_file = plan.paths().next().filter(|_| !Path::new(&address).exists());
            match Checkpoint::open(first_file.as_deref().map_or(&address, Path::as_os_str), view.options()) {
                Ok(written) => {
                    Ok(JobOutcome::EditsWritten { view: view.id, written: ready(written), message, notes })
                }
                Err(cause) => {
                    notes.push(format!("it could not be opened afterwards: {cause}"));
                    Ok(JobOutcome::Said(message, notes))
                }
            }
        });
        Ok(JobRequest { job, download, job_kind: JobKind::EditedFiles })
    }
}

/// The query for the warnings of a write, such as that the model would no longer load. They are shown beforehand,
/// because a write in place cannot be undone.
#[derive(Hash)]
struct WarningsQuery(Arc<Checkpoint>);

impl Query for WarningsQuery {
    type Answer = Vec<String>;
    const IS_KEPT: bool = false;

    fn answer(&self, control: &Control) -> Result<Self::Answer> {
        let target = command::parse::<EditArguments>(&["--dry-run".into()])?.target();
        Ok(plan(&self.0, &target, control)?.notes)
    }
}
