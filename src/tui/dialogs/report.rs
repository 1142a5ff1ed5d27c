//! The dialog that saves a comparison's report.

use std::sync::Arc;

use ratatui::layout::Rect;

use super::command;
use super::form::{Form, Purpose};
use super::save::{SaveArguments, path_field, saving};
use crate::analysis::compare::Comparison;
use crate::compute::control::Control;
use crate::display::human;
use crate::error::Result;
use crate::output::report::ReportFile;
use crate::request::compare;
use crate::tui::drawing::canvas::Canvas;
use crate::tui::drawing::theme;
use crate::tui::events::effect::JobRequest;
use crate::tui::widgets::cursor::Cursor;

struct ReportForm(Arc<Comparison>);

pub fn form(comparison: &Arc<Comparison>) -> Form {
    Form::new("Save the report".into(), ReportForm(comparison.clone()), path_field("comparison.csv"), 3)
}

/// Returns the command that makes `comparison`, if one does.
pub(super) fn diff_command(comparison: &Comparison) -> Option<Vec<String>> {
    if comparison.is_chosen_by_hand || comparison.given().iter().any(|side| side.edit().is_some()) {
        return None;
    }
    let [a, b] = comparison.given();
    let mut words = command::start("diff", a);
    words.push(command::operand(&b.address().to_string_lossy()));
    words.extend(compare::flags_of(&comparison.criteria));
    Some(words)
}

impl Purpose for ReportForm {
    fn command(&self) -> Option<Vec<String>> {
        diff_command(&self.0)
    }

    fn preview(&self, canvas: &mut Canvas, area: Rect, _: Vec<String>, _: Cursor) {
        let pairs = human::counted(self.0.pairs.len(), "pair");
        let text = format!(
            "A .csv has {pairs}, worst first. A .json also has the totals, settings and metadata. \
             A .md has the verdict and tables for a model card."
        );
        canvas.note(area, &text, theme::DIM);
    }

    fn prepare(&self, arguments: &[String], _: &Control) -> Result<JobRequest> {
        let SaveArguments { output, force } = command::parse(arguments)?;
        let (file, comparison) = (ReportFile::new(&output, force, &self.0)?, self.0.clone());
        Ok(saving(&output, 0, move |_| file.save(&comparison)))
    }
}
