//! One series on the screen: its lines, and the cursor among them.

use std::sync::Arc;

use super::grid::{RowGrouping, SeriesMeasure, SeriesOptions, SeriesRow};
use crate::analysis::series::{Series, SeriesTable};
use crate::checkpoint::select::Filter;
use crate::output::series::findings;
use crate::tui::drawing::canvas::PaneSize;
use crate::tui::events::action::{Action, Motion, cycled};
use crate::tui::widgets::cursor::Cursor;
use crate::tui::widgets::scale::Scale;

/// The colours span at most this ratio.
const WIDEST_SCALE: f64 = 1e4;

pub struct SeriesGrid {
    pub series: Arc<Series>,
    pub layout: SeriesOptions,
    pub lines: Vec<SeriesRow>,
    pub scale: Option<Scale>,
    pub findings: Vec<String>,
    pub cursor: Cursor,
    pub column: usize,
    /// Whether the user has acted on the screen. Until then, the cursor jumps to the first fault as soon as one is
    /// known.
    pub has_moved: bool,
    /// Whether the plot of quality takes the place of the tensors.
    pub shows_quality: bool,
    pub was_measured: bool,
}

impl SeriesGrid {
    pub fn new(series: Arc<Series>) -> Self {
        let is_weighted = series.inputs.importance.is_some() && series.inputs.reference.is_some();
        let layout = SeriesOptions {
            measure: if is_weighted { SeriesMeasure::WeightedChange } else { SeriesMeasure::Change },
            grouping: usual_grouping(&series),
            filter: Filter::default(),
            open: Default::default(),
        };
        let column = series.table().columns.len().saturating_sub(1);
        Self {
            series,
            layout,
            lines: Vec::new(),
            scale: None,
            findings: Vec::new(),
            cursor: Cursor::default(),
            column,
            has_moved: false,
            shows_quality: false,
            was_measured: false,
        }
    }

    /// Updates the grid with the results so far. The cursor stays on its line.
    pub fn refresh(&mut self) {
        let series = self.series.clone();
        let table = series.table();
        self.findings = findings(&series, &table);
        self.rebuild(&table);
        if !self.has_moved {
            self.go_to_trouble_in(&table);
        }
    }

    fn rebuild(&mut self, table: &SeriesTable) {
        let kept = self.lines.get(self.cursor.at).map(|line| line.rows.clone());
        self.lines = self.layout.lines(table);
        let heats = self.lines.iter().flat_map(|line| &line.cells).filter_map(|cell| cell.heat());
        self.scale = Scale::of(heats).map(|scale| scale.spanning_at_most(WIDEST_SCALE));
        self.cursor.at = kept.and_then(|rows| self.line_of(&rows)).unwrap_or(0);
        self.column = self.column.min(table.columns.len().saturating_sub(1));
    }

    /// Returns the line that has exactly these rows, or otherwise the first line that contains the first of them.
    fn line_of(&self, rows: &[usize]) -> Option<usize> {
        let exact = self.lines.iter().position(|line| line.rows == rows);
        exact.or_else(|| {
            self.lines.iter().position(|line| rows.first().is_some_and(|row| line.rows.contains(row)))
        })
    }

    /// Returns the tensor that the cursor is on; in a group, the one that gives the cell its colour.
    pub fn current_row(&self) -> Option<usize> {
        let line = self.lines.get(self.cursor.at)?;
        line.cells.get(self.column).and_then(|cell| cell.row()).or(line.rows.first().copied())
    }

    /// Moves the cursor to the first tensor with a spike, or otherwise the first with a NaN or infinity, or otherwise
    /// the first that never changed. Returns whether there is such a tensor.
    pub fn go_to_trouble(&mut self) -> bool {
        let series = self.series.clone();
        self.go_to_trouble_in(&series.table())
    }

    fn go_to_trouble_in(&mut self, table: &SeriesTable) -> bool {
        let spike = table.first_departure().filter(|_| self.series.inputs.reference.is_none());
        let first_nan = table.first_non_finite().map(|found| (found.row, found.column));
        let is_run = self.series.inputs.reference.is_none() && table.is_complete();
        let frozen = || Some((*table.unchanged().first().filter(|_| is_run)?, table.columns.len() - 1));
        let Some((row, column)) = spike.map(|found| (found.row, found.column)).or(first_nan).or_else(frozen)
        else {
            return false;
        };
        let (group, _) = self.layout.labels(&table.rows[row].name);
        self.layout.open.insert(group);
        self.rebuild(table);
        self.cursor.at = self.line_of(&[row]).unwrap_or(self.cursor.at);
        self.column = column;
        true
    }

    pub fn navigate(&mut self, action: Action, pane_size: PaneSize) {
        let last = self.lines.first().map_or(0, |line| line.cells.len().saturating_sub(1));
        match action {
            Action::Move(Motion::Left) => self.column = self.column.saturating_sub(1),
            Action::Move(Motion::Right) => self.column = last.min(self.column + 1),
            Action::PickCell(line, column) => {
                self.cursor.apply(Action::Pick(line as u64), pane_size.rows, self.lines.len());
                self.column = last.min(column);
            }
            _ => self.cursor.apply(action, pane_size.rows, self.lines.len()),
        }
    }

    /// Opens or closes the group that the cursor is on or in.
    pub fn toggle_group(&mut self) {
        let mut above = self.lines.iter().take(self.cursor.at + 1);
        let Some(place) = above.rposition(|line| !line.is_inner) else { return };
        let line = &self.lines[place];
        match line.is_open {
            Some(true) => _ = self.layout.open.remove(&line.label),
            Some(false) => _ = self.layout.open.insert(line.label.clone()),
            None => return,
        }
        self.cursor.at = place;
        self.refresh();
    }

    pub fn toggle_all_groups(&mut self) {
        let closed = self.lines.iter().filter(|line| line.is_open == Some(false));
        let closed: Vec<String> = closed.map(|line| line.label.clone()).collect();
        if closed.is_empty() {
            self.layout.open.clear();
        }
        self.layout.open.extend(closed);
        self.refresh();
    }

    pub fn next_measure(&mut self) {
        let mut measures = vec![
            SeriesMeasure::Change,
            SeriesMeasure::Norm,
            SeriesMeasure::Largest,
            SeriesMeasure::NonFinite,
        ];
        if self.series.inputs.importance.is_some() {
            measures.insert(0, SeriesMeasure::WeightedChange);
        }
        self.layout.measure = cycled(&measures, self.layout.measure, 1);
        self.refresh();
    }

    /// Sorts by the column under the cursor; a second time there, goes back to the groups.
    pub fn toggle_sort(&mut self) {
        let sorted = RowGrouping::HighestIn(self.column);
        self.layout.grouping =
            if self.layout.grouping == sorted { usual_grouping(&self.series) } else { sorted };
        self.refresh();
        if self.layout.grouping == sorted {
            self.cursor.at = 0;
        }
    }
}

fn usual_grouping(series: &Series) -> RowGrouping {
    if series.inputs.reference.is_some() { RowGrouping::ByRole } else { RowGrouping::ByLayer }
}
