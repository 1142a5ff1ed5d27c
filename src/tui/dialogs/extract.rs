//! The dialog that saves the change from A to B as a PEFT adapter.

use std::sync::Arc;

use ratatui::layout::Rect;

use super::command;
use super::form::{Field, FieldKind, Form, Purpose};
use crate::analysis::rank_map::{RANKS, RankMap};
use crate::checkpoint::Checkpoint;
use crate::compute::control::Control;
use crate::display::human;
use crate::engine::Query;
use crate::error::{Remedy, Result, refuse};
use crate::output::extract::Extraction;
use crate::output::model::stem_of;
use crate::request::extract::ExtractArguments;
use crate::tui::drawing::canvas::Canvas;
use crate::tui::drawing::theme;
use crate::tui::events::effect::{Job, JobOutcome, JobRequest};
use crate::tui::widgets::cursor::Cursor;

const PREVIEW_ROWS: u16 = 6;

struct ExtractForm {
    models: [Arc<Checkpoint>; 2],
    /// The energy that each rank keeps, if that analysis has finished.
    ranks: Option<Arc<RankMap>>,
}

pub fn form(models: &[Arc<Checkpoint>; 2], rank: usize, ranks: Option<Arc<RankMap>>) -> Form {
    let folder = format!("{}-lora/", stem_of(&models[1].model_name()));
    let fields = vec![
        Field::new("Rank", "--rank", FieldKind::Text, &rank.to_string(), "such as 32"),
        Field::new("Save as", "-o", FieldKind::Path(Vec::new()), &folder, "a folder/"),
        Field::new("Tensors", "-t", FieldKind::Words, "", "all; or patterns, such as self_attn"),
    ];
    let title = format!("Save {} as an adapter of {}", models[1].title, models[0].title);
    Form::new(title, ExtractForm { models: models.clone(), ranks }, fields, PREVIEW_ROWS)
}

fn plan(models: &[Arc<Checkpoint>; 2], arguments: &[String]) -> Result<Extraction> {
    Extraction::plan(models.clone(), &command::parse::<ExtractArguments>(arguments)?.options())
}

impl Purpose for ExtractForm {
    fn command(&self) -> Option<Vec<String>> {
        let [base, tuned] = &self.models;
        // A command line cannot express pending edits, or an adapter applied to the second model.
        if base.edit().is_some() || !matches!(tuned.origin, crate::checkpoint::Origin::Opened { .. }) {
            return None;
        }
        Some(
            [command::start("extract", base), vec![command::operand(&tuned.address().to_string_lossy())]]
                .concat(),
        )
    }

    fn preview(&self, canvas: &mut Canvas, mut area: Rect, arguments: Vec<String>, _: Cursor) {
        let Some(bytes) = canvas.answer(area, SizeQuery(self.models.clone(), arguments)) else { return };
        let text = format!(
            "At most {}: factors for the matrices, whole tensors for the rest, and nothing for what did not change.",
            human::bytes(*bytes)
        );
        area = canvas.paragraph(area, &text, theme::PLAIN);
        let kept = |rank| Some(format!("{:.0} % at {rank}", 100.0 * self.ranks.as_ref()?.overall(rank)?));
        let text = match human::joined(RANKS.into_iter().filter_map(kept), ", ") {
            none if none.is_empty() => "K on the comparison shows how much each rank keeps.".into(),
            shares => format!("Of the energy of all matrices, factors keep {shares}."),
        };
        canvas.note(area, &text, theme::DIM);
    }

    fn prepare(&self, arguments: &[String], _: &Control) -> Result<JobRequest> {
        if !arguments.iter().any(|word| word == "-o") {
            refuse!(Remedy::NameOutput, "the adapter has no name");
        }
        let extraction = plan(&self.models, arguments)?;
        extraction.check_destination()?;
        let download = extraction.remote_bytes();
        let job = Job::queued("extract an adapter", move |control| {
            let extracted = extraction.run(control)?;
            let notes = extracted.plan.write(control)?.notes;
            Ok(JobOutcome::Said(
                format!("Wrote {}. It {}", extracted.plan.describe_files(), extracted.summary()),
                notes,
            ))
        });
        Ok(JobRequest::writing(job, download))
    }
}

/// The query for an upper bound on the adapter's size in bytes.
#[derive(Hash)]
struct SizeQuery([Arc<Checkpoint>; 2], Vec<String>);

impl Query for SizeQuery {
    type Answer = u64;

    fn answer(&self, _: &Control) -> Result<u64> {
        Ok(plan(&self.0, &[&self.1[..], &["--dry-run".into()]].concat())?.most_bytes())
    }
}
