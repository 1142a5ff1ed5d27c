//! What is wrong with a model, filling in as the scan goes.

use ratatui::layout::Rect;
use ratatui::text::{Line, Span};

use crate::analysis::survey::Survey;
use crate::checkpoint::Checkpoint;
use crate::format::Problem;
use crate::human;
use crate::tui::action::Pane;
use crate::tui::canvas::{Canvas, Cut};
use crate::tui::theme;
use crate::tui::widgets::cursor::Cursor;
use crate::tui::widgets::table::{Column, Table, fitted};

#[derive(Default)]
pub struct Findings {
    pub problems: Vec<Problem>,
    pub cursor: Cursor,
    /// Once every value has been read.
    verdict: Option<String>,
    scanned: usize,
}

impl Findings {
    pub fn refresh(&mut self, checkpoint: &Checkpoint, survey: Option<&Survey>, is_complete: bool) {
        self.problems = survey.map_or_else(
            || checkpoint.problems.clone(),
            |survey| survey.problems().into_iter().cloned().collect(),
        );
        self.verdict = survey.filter(|_| is_complete).map(Survey::verdict);
        self.scanned = survey.map_or(0, Survey::filled);
        self.cursor.at = self.cursor.at.min(self.problems.len().saturating_sub(1));
    }

    pub fn current(&self) -> Option<&Problem> {
        self.problems.get(self.cursor.at)
    }

    pub fn draw(&self, canvas: &mut Canvas, area: Rect, is_scanning: bool) {
        let mut area = canvas.pane(area, Pane::List, "Check", &[]);
        let has_errors = self.problems.iter().any(Problem::is_error);
        let headline = match &self.verdict {
            Some(verdict) if has_errors => Span::styled(format!("✖ Found {verdict}"), theme::BAD),
            Some(verdict) => Span::styled(format!("✔ Found {verdict}"), theme::GOOD),
            None if is_scanning => {
                format!("Reading every value… {} so far", human::counted(self.scanned, "tensor")).into()
            }
            None => Span::styled(
                "The headers were checked, but not all values. Press t to scan them.",
                theme::WARNING,
            ),
        };
        canvas.line(area.cut_top(2), headline);
        let Some(current) = self.current() else { return };
        let mut detail = area.cut_bottom((area.height / 3).min(5));
        detail.cut_top(1);
        canvas.paragraph(detail, &current.to_string(), theme::PLAIN);
        let names = self
            .problems
            .iter()
            .filter_map(|problem| Some(problem.tensor.as_ref()?.len().max(6)))
            .max()
            .unwrap_or(0);
        let names = names.min(usize::from(area.width) * 2 / 5) as u16;
        let columns =
            [Column::text("problem", 17, 1), Column::text("tensor", names, 2), Column::text("", 12, 0)];
        let table =
            Table { columns: &columns, len: self.problems.len(), cursor: Some(self.cursor), sorted: None };
        table.draw(canvas, area, |row, column, width| match (&self.problems[row], column) {
            (problem, 0) if problem.is_error() => Line::styled(format!("✖ {}", problem.code), theme::BAD),
            (problem, 0) => Line::styled(format!("! {}", problem.code), theme::WARNING),
            (problem, 1) => fitted(problem.tensor.as_deref().unwrap_or(""), width).into(),
            (problem, _) => human::truncate(&problem.message, width).into_owned().into(),
        });
    }
}
