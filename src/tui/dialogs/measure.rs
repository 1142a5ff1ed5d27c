//! The dialog that asks for a text, and has llama.cpp measure the quality of a comparison or a series on it.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use ratatui::layout::Rect;

use super::form::{Field, FieldKind, Form, Purpose};
use super::{command, paths};
use crate::analysis::compare::Comparison;
use crate::analysis::series::Series;
use crate::checkpoint::Checkpoint;
use crate::compute::control::Control;
use crate::display::human::counted;
use crate::engine::Query;
use crate::error::{Result, bail};
use crate::llama_cpp::Measurement;
use crate::output::series::unmeasured;
use crate::request::measure::Measuring;
use crate::tui::drawing::canvas::Canvas;
use crate::tui::drawing::theme;
use crate::tui::events::effect::{Job, JobOutcome, JobRequest};
use crate::tui::widgets::cursor::Cursor;

const PREVIEW_ROWS: u16 = 6;
const ABOUT: &str = "llama-perplexity runs the reference and then each model on the text, and gives the KL divergence, \
    the share of same top tokens and the perplexity. Some pages of prose are enough.";

/// What is measured.
#[derive(Clone)]
pub enum MeasureTarget {
    Comparison(Arc<Comparison>),
    Series(Arc<Series>),
}

impl Hash for MeasureTarget {
    fn hash<H: Hasher>(&self, state: &mut H) {
        match self {
            Self::Comparison(comparison) => (0, comparison.id).hash(state),
            Self::Series(series) => (1, series.id).hash(state),
        }
    }
}

/// Returns the field for a text, which offers those that lie beside `model`.
pub(super) fn text_field(
    label: &'static str,
    flag: &'static str,
    model: &Checkpoint,
    hint: &'static str,
) -> Field {
    let nearby = paths::beside(model.address(), |name| name.ends_with(".txt") || name.ends_with(".raw"));
    Field::new(label, flag, FieldKind::Path(nearby), "", hint)
}

pub fn form(measured: MeasureTarget, reference: &Checkpoint) -> Form {
    let fields = vec![
        text_field("Text", "--measure", reference, "a file of plain text; Tab completes"),
        Field::new("Chunks", "--chunks", FieldKind::Text, "", "at most 64, of 512 tokens each"),
    ];
    Form::new(format!("Measure quality against {}", reference.title), measured, fields, PREVIEW_ROWS)
}

impl MeasureTarget {
    fn plan(&self, arguments: &[String], control: &Control) -> Result<Measurement> {
        let Some(text) = command::parse::<Measuring>(arguments)?.text(None)? else { bail!("Name the text.") };
        match self {
            Self::Comparison(comparison) => Measurement::of_comparison(comparison, &text, control),
            Self::Series(series) => Measurement::of_series(series, &text, control),
        }
    }

    fn run(&self, measurement: &Measurement, control: &Control) -> Result<JobOutcome> {
        match self {
            Self::Comparison(comparison) => {
                measurement.fill_comparison(comparison, control)?;
                Ok(JobOutcome::Said("Measured the quality".into(), Vec::new()))
            }
            Self::Series(series) => {
                measurement.fill_series(series, control)?;
                let table = series.table();
                let count = table.columns.iter().filter(|column| column.measured().is_some()).count();
                let failures = table.columns.iter().filter_map(unmeasured).map(Into::into).collect();
                Ok(JobOutcome::Said(
                    format!("Measured {}; e saves the model card", counted(count, "model")),
                    failures,
                ))
            }
        }
    }
}

impl Purpose for MeasureTarget {
    fn command(&self) -> Option<Vec<String>> {
        match self {
            Self::Comparison(comparison) => super::report::diff_command(comparison),
            Self::Series(series) => Some(super::series::series_command(series)),
        }
    }

    fn preview(&self, canvas: &mut Canvas, mut area: Rect, arguments: Vec<String>, _: Cursor) {
        if !arguments.iter().any(|word| word == "--measure") {
            return canvas.note(area, ABOUT, theme::DIM);
        }
        let Some(outline) = canvas.answer(area, MeasurePlanQuery(self.clone(), arguments)) else { return };
        area = canvas.paragraph(area, &outline.work, theme::PLAIN);
        for obstacle in &outline.obstacles {
            area = canvas.paragraph(area, obstacle, theme::WARNING);
        }
    }

    fn prepare(&self, arguments: &[String], control: &Control) -> Result<JobRequest> {
        let (measured, measurement) = (self.clone(), self.plan(arguments, control)?);
        let download = measurement.remote_bytes();
        Ok(JobRequest::writing(
            Job::queued("measure quality", move |control| measured.run(&measurement, control)),
            download,
        ))
    }
}

#[derive(Hash)]
struct MeasurePlanQuery(MeasureTarget, Vec<String>);

struct MeasureOutline {
    /// A description of the runs and of the disk space that they need.
    work: String,
    obstacles: Vec<String>,
}

impl Query for MeasurePlanQuery {
    type Answer = MeasureOutline;
    // It depends on the text file and on the free disk space, which may change.
    const IS_KEPT: bool = false;

    fn answer(&self, control: &Control) -> Result<MeasureOutline> {
        let measurement = self.0.plan(&self.1, control)?;
        Ok(MeasureOutline {
            work: format!("{}; {}.", measurement.describe(), measurement.disk_note()),
            obstacles: measurement.obstacles().map(|cause| format!("Left out: {cause}.")).collect(),
        })
    }
}
