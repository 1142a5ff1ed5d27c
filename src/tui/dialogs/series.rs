//! The dialogs of a series: choosing its reference, and saving it.

use std::sync::Arc;

use ratatui::layout::Rect;

use super::command;
use super::form::{Field, FieldKind, Form, Purpose};
use super::save::{SaveArguments, path_field, saving};
use crate::analysis::series::{Series, SeriesInputs};
use crate::compute::control::Control;
use crate::error::Result;
use crate::output::series::SeriesFile;
use crate::tui::drawing::canvas::Canvas;
use crate::tui::drawing::theme;
use crate::tui::events::effect::{Job, JobOutcome, JobRequest};
use crate::tui::widgets::cursor::Cursor;
use crate::tui::workspace::Workspace;

/// Returns the words `tenzr-tui series`, followed by the paths and the importance matrix of `inputs`.
fn command_start(inputs: &SeriesInputs) -> Vec<String> {
    let mut words = vec![env!("CARGO_PKG_NAME").into(), "series".into()];
    words.extend(inputs.paths.iter().map(|path| command::operand(&path.to_string_lossy())));
    if let Some(matrix) = &inputs.importance {
        words.push(format!("--imatrix={}", matrix.file().address().display()));
    }
    words
}

struct ReferenceForm(SeriesInputs);

/// Returns the form that chooses the reference. It is prefilled with the step in `column`, or left empty if the series
/// already has a reference.
pub fn reference_form(series: &Series, column: usize, workspace: &Workspace) -> Form {
    let steps: Vec<String> =
        series.table().columns.iter().map(|found| found.step.address.to_string_lossy().into()).collect();
    let first = steps.get(column).filter(|_| series.inputs.reference.is_none()).cloned().unwrap_or_default();
    let field = Field::new("Against", "--against", FieldKind::Path(steps), &first, "the one before");
    let inputs = SeriesInputs { importance: workspace.importance.clone(), ..series.inputs.clone() };
    Form::new("Measure from".into(), ReferenceForm(inputs), vec![field], 2)
}

impl Purpose for ReferenceForm {
    fn command(&self) -> Option<Vec<String>> {
        Some(command_start(&self.0))
    }

    fn preview(&self, canvas: &mut Canvas, area: Rect, _: Vec<String>, _: Cursor) {
        let text = "Each column is measured from this model, in any format, such as the original of several \
                    quantizations. Leave it empty to measure each from the one before.";
        canvas.note(area, text, theme::DIM);
    }

    fn prepare(&self, arguments: &[String], _: &Control) -> Result<JobRequest> {
        #[derive(clap::Parser)]
        struct Reference {
            #[arg(long)]
            against: Option<String>,
        }
        let mut inputs = SeriesInputs { reference: None, ..self.0.clone() };
        if let Some(address) = command::parse::<Reference>(arguments)?.against {
            let reference = crate::description::optimizer::open(address.as_ref(), &inputs.options)?;
            reference.require_all_files(&[])?;
            inputs.reference = Some(reference.into());
        }
        let job =
            Job::at_once("line up the models", move |_| Ok(JobOutcome::LinedUp(Series::new(inputs).into())));
        Ok(JobRequest::reading(job, 0))
    }
}

struct SaveSeriesForm(Arc<Series>);

pub fn save_form(series: &Arc<Series>) -> Form {
    Form::new("Save the series".into(), SaveSeriesForm(series.clone()), path_field("series.md"), 2)
}

impl Purpose for SaveSeriesForm {
    fn command(&self) -> Option<Vec<String>> {
        Some(series_command(&self.0))
    }

    fn preview(&self, canvas: &mut Canvas, area: Rect, _: Vec<String>, _: Cursor) {
        let text = "A .md has a table for a model card. A .csv or a .json has every tensor of every column.";
        canvas.note(area, text, theme::DIM);
    }

    fn prepare(&self, arguments: &[String], _: &Control) -> Result<JobRequest> {
        let SaveArguments { output, force } = command::parse(arguments)?;
        let (file, series) = (SeriesFile::new(&output, force, &self.0)?, self.0.clone());
        Ok(saving(&output, 0, move |_| file.save(&series)))
    }
}

/// Returns the command that makes `series`.
pub(super) fn series_command(series: &Series) -> Vec<String> {
    let mut words = command_start(&series.inputs);
    if let Some(reference) = &series.inputs.reference {
        words.push(format!("--against={}", reference.address().display()));
    }
    words
}
