//! The rows of a matrix by norm, or of a pair by how much each changed, with their tokens.

mod nearest;

use std::ops::Range;

use ratatui::layout::Rect;
use ratatui::text::{Line, Span};

use super::Target;
use crate::analysis::groups::AxisSplit;
use crate::analysis::rows::{self, Ranking, RowMeasure, RowTable};
use crate::analysis::spectrum::shape_as_matrix;
use crate::display::human::{self, significant};
use crate::engine::Subject;
use crate::engine::queries::{RowFigures, RowLines};
use crate::tui::drawing::canvas::{Canvas, Cut, PaneSize};
use crate::tui::drawing::theme;
use crate::tui::events::action::{Action, ScreenCommand, cycled};
use crate::tui::events::keymap::{Section, bind};
use crate::tui::widgets::bars;
use crate::tui::widgets::cursor::Cursor;
use crate::tui::widgets::table::{Column, Table};
use nearest::token_cell;

#[rustfmt::skip]
pub static KEYS: Section = Section { title: "Rows", bindings: &[
    bind("/", Action::Search, "find token", "find rows by token, or by number, such as 17 or 100-200"),
    bind("s", Action::own(&RowsAction::NextOrder), "sort", "sort by the next column"),
    bind("S", Action::own(&RowsAction::Reverse), "reverse", "the largest first, or the least"),
    bind("n", Action::own(&RowsAction::Nearest), "nearest", "list the rows, or tokens, that are nearest to this one by cosine"),
    bind(">", Action::StepSlice(1), "", "list only the rows of the next head or expert"),
    bind("<", Action::StepSlice(-1), "", "list only those of the previous one"),
    bind("Enter", Action::Enter, "values", "to the values of the row"),
]};

#[derive(Clone, Copy)]
pub enum RowsAction {
    NextOrder,
    Reverse,
    Nearest,
}

impl ScreenCommand for RowsAction {}

#[derive(Clone, Copy, PartialEq)]
enum RowField {
    Row,
    Figure(RowMeasure),
    Token,
    Bar,
}

const OF_TENSOR: [RowField; 4] =
    [RowField::Row, RowField::Figure(RowMeasure::Norm), RowField::Token, RowField::Bar];
const OF_PAIR: [RowField; 7] = [
    RowField::Row,
    RowField::Figure(RowMeasure::Change),
    RowField::Figure(RowMeasure::RelativeChange),
    RowField::Figure(RowMeasure::Norm),
    RowField::Figure(RowMeasure::OtherNorm),
    RowField::Token,
    RowField::Bar,
];

#[derive(Default)]
pub struct RowsView {
    pub search: String,
    cursor: Cursor,
    /// The field to sort by, and whether the order is descending. `None` means the default order.
    order: Option<(RowField, bool)>,
    /// The row whose nearest ones are listed in place of all.
    pub near: Option<u64>,
}

/// Returns the heads or experts that the rows belong to, and how many rows each has.
fn row_groups<'a>(target: &'a Target) -> Option<(&'a AxisSplit, u64)> {
    let split = target.axes.split.as_ref().filter(|split| split.axis == 0)?;
    let (rows, _) = shape_as_matrix(target.subject.as_ref().ok()?.tensor.shape());
    Some((split, rows / split.count)).filter(|&(_, each)| each > 0)
}

fn fields(target: &Target) -> &'static [RowField] {
    if target.compared_sides().is_some() { &OF_PAIR } else { &OF_TENSOR }
}

impl RowsView {
    /// Resets the cursor and the list of nearest rows. The order and the search stay, so that a token can be followed
    /// from the embedding to the output head.
    pub fn reset(&mut self) {
        self.cursor = Cursor::default();
        self.near = None;
    }

    pub fn show_nearest(&mut self, row: u64) {
        self.set_search("");
        self.near = Some(row);
    }

    pub fn set_search(&mut self, text: &str) {
        self.search = text.into();
        self.reset();
    }

    /// Returns the sort field and whether it is descending. By default a tensor lists its weakest rows first, and a
    /// pair its largest changes.
    fn order(&self, fields: &[RowField]) -> (RowField, bool) {
        let usual = (fields[1], fields[1] == RowField::Figure(RowMeasure::Change));
        self.order.filter(|(field, _)| fields.contains(field)).unwrap_or(usual)
    }

    pub fn apply(&mut self, action: Action, target: &Target, pane_size: PaneSize) {
        let fields = fields(target);
        let sortable = &fields[..fields.len() - 2];
        let (field, is_descending) = self.order(fields);
        let chosen = match (action.as_own(), action) {
            (Some(RowsAction::NextOrder), _) => cycled(sortable, field, 1),
            (Some(RowsAction::Reverse), _) => field,
            (Some(RowsAction::Nearest), _) => {
                let row_len =
                    target.subject.as_ref().map(|subject| shape_as_matrix(subject.tensor.shape()).1);
                let row = pane_size.position.and_then(|position| position.checked_div(row_len.ok()?));
                return row.into_iter().for_each(|row| self.show_nearest(row));
            }
            (None, Action::StepSlice(by)) => return self.step_group(by, target),
            (None, Action::SortBy(column)) if column < sortable.len() => sortable[column],
            (None, _) => return self.cursor.apply(action, pane_size.rows, pane_size.len),
        };
        let is_change = matches!(chosen, RowField::Figure(RowMeasure::Change | RowMeasure::RelativeChange));
        self.order = Some((chosen, if chosen == field { !is_descending } else { is_change }));
        self.reset();
    }

    /// Searches for the rows of the head or expert after, or before, the one whose rows are listed.
    fn step_group(&mut self, by: i64, target: &Target) {
        let Some((split, each)) = row_groups(target) else { return };
        let search_for = |group: u64| format!("{}-{}", group * each, (group + 1) * each - 1);
        let next = match (0..split.count).find(|&group| search_for(group) == self.search) {
            Some(listed) => listed.saturating_add_signed(by).min(split.count - 1),
            None => 0,
        };
        self.set_search(&search_for(next));
    }

    pub fn draw(&self, canvas: &mut Canvas, mut area: Rect, target: &Target, subject: &Subject) {
        if !rows::has_rows(&subject.tensor) {
            return canvas.note(area, "Rows need a matrix, and this is a vector.", theme::DIM);
        }
        let figures = RowFigures {
            subjects: target.compared_sides().map_or_else(|| vec![subject.clone()], |sides| sides.to_vec()),
            checkpoint: target.checkpoint.clone(),
            entry: target.index,
        };
        let Some(table) = canvas.answer(area, figures) else { return };
        if let Some(row) = self.near {
            return nearest::draw(canvas, area, subject, &table, row, self.cursor);
        }
        let fields = fields(target);
        let (field, is_descending) = self.order(fields);
        let (measure, ranking) = match (field, is_descending) {
            (RowField::Figure(measure), true) => (measure, Ranking::Strongest),
            (RowField::Figure(measure), false) => (measure, Ranking::Weakest),
            (_, true) => (table.main_measure(), Ranking::Backwards),
            (_, false) => (table.main_measure(), Ranking::InOrder),
        };
        if area.height >= 8 {
            area = draw_summary(canvas, area, &table);
            area.cut_top((area.height >= 12).into());
        }
        let search = self.search.clone();
        let query = RowLines { id: subject.id, table: table.clone(), measure, ranking, search };
        let Some(lines) = canvas.answer(area, query) else { return };
        if !self.search.is_empty() {
            draw_matches(canvas, area.cut_top(1), &self.search, &table, lines.len());
        }

        let groups = row_groups(target);
        // Rows that have no tokens show their head or expert in that column.
        let column_of = |&field: &RowField| match (field, groups) {
            (RowField::Token, Some((split, _))) => Column::text(split.by.noun(), 10, 1),
            _ => column(field, &table, &lines),
        };
        let columns: Vec<Column> = fields.iter().map(column_of).collect();
        let sorted = fields.iter().position(|&other| other == field).map(|at| (at, is_descending));
        let listing = Table { columns: &columns, len: lines.len(), cursor: Some(self.cursor), sorted };
        listing.draw(canvas, area, |line, column, width| match (fields[column], groups) {
            (RowField::Token, Some((split, each))) => {
                Line::styled(split.name(lines[line].start / each), theme::GOOD)
            }
            (field, _) => cell(&table, &lines[line], field, measure, width),
        });
        let (_, row_len) = shape_as_matrix(subject.tensor.shape());
        canvas.report_position(lines.get(self.cursor.at).map(|run| run.start * row_len));
    }
}

fn draw_summary(canvas: &mut Canvas, area: Rect, table: &RowTable) -> Rect {
    let is_pair = table.main_measure() == RowMeasure::Change;
    let strong = |text| Span::styled(text, theme::STRONG);
    let mut figures = vec![
        ("rows", strong(human::grouped(table.rows()))),
        (if is_pair { "median change" } else { "median norm" }, strong(significant(table.median, 4))),
    ];
    let (label, style) = if is_pair { ("unchanged", theme::STRONG) } else { ("near zero", theme::WARNING) };
    if !table.idle.is_empty() {
        let count: u64 = table.idle.iter().map(|run| run.end - run.start).sum();
        let text = format!("{} ({})", human::grouped(count), rows::some_runs(&table.idle, 3));
        figures.push((label, Span::styled(text, style)));
    }
    canvas.figures(area, figures)
}

fn draw_matches(canvas: &mut Canvas, area: Rect, search: &str, table: &RowTable, count: usize) {
    let text = match count {
        0 if table.tokens.is_none() => format!("/{search}: these rows have no tokens; search by number"),
        _ => format!("/{search}: {}", human::counted(count, "row")),
    };
    canvas.line(area, Line::styled(text, if count == 0 { theme::WARNING } else { theme::ACCENT }));
}

fn column(field: RowField, table: &RowTable, lines: &[Range<u64>]) -> Column {
    let is_pair = table.main_measure() == RowMeasure::Change;
    let has_tokens = table.tokens.is_some();
    match field {
        RowField::Row => {
            let digits = table.rows().to_string().len() as u16;
            let has_runs = lines.iter().any(|run| run.end - run.start > 1);
            Column::number("row", if has_runs { 2 * digits + 1 } else { digits }.max(5), 1)
        }
        RowField::Figure(RowMeasure::Change) => Column::number("‖A−B‖", 9, 2),
        RowField::Figure(RowMeasure::RelativeChange) => Column::number("of ‖A‖", 9, 3),
        RowField::Figure(RowMeasure::Norm) => Column::number(if is_pair { "‖A‖" } else { "norm" }, 9, 5),
        RowField::Figure(RowMeasure::OtherNorm) => Column::number("‖B‖", 9, 6),
        RowField::Token if has_tokens => Column::text("token", 14, 0),
        RowField::Token => Column::text("", 0, 7),
        RowField::Bar if has_tokens => Column::text("", 10, 4),
        RowField::Bar => Column::text("", 8, 0),
    }
}

/// Returns the cell of `field` for a run of rows. `bar_measure` is the measure that the bars show.
fn cell(
    table: &RowTable,
    run: &Range<u64>,
    field: RowField,
    bar_measure: RowMeasure,
    width: usize,
) -> Line<'static> {
    let figure = |measure| table.figures(measure)[run.start as usize];
    match field {
        RowField::Row => Line::styled(rows::run_text(run), theme::DIM),
        RowField::Figure(measure) if !table.is_same_along(measure, run) => Line::styled("…", theme::DIM),
        RowField::Figure(measure) if !figure(measure).is_finite() => {
            Line::styled(significant(figure(measure), 4), theme::BAD)
        }
        RowField::Figure(RowMeasure::RelativeChange) => {
            format!("{} %", significant(100.0 * figure(RowMeasure::RelativeChange), 3)).into()
        }
        RowField::Figure(measure) => significant(figure(measure), 4).into(),
        RowField::Token => tokens(table, run, width),
        RowField::Bar if !figure(bar_measure).is_finite() => Line::default(),
        RowField::Bar => {
            Line::styled(bars::slim(figure(bar_measure) / table.largest(bar_measure), width), theme::ACCENT)
        }
    }
}

fn tokens(table: &RowTable, run: &Range<u64>, width: usize) -> Line<'static> {
    let Some(alone) = token_cell(table, run.start, width) else {
        return Line::styled("no token", theme::DIM);
    };
    if run.end - run.start == 1 {
        return alone;
    }
    let [first, last] = [run.start, run.end - 1].map(|row| table.token(row));
    let text = rows::run_tokens(run.end - run.start, first.as_deref(), last.as_deref());
    human::truncate(&text, width).into_owned().into()
}
