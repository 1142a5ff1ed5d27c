//! Draws a series: tensors against steps, under the loss.

use std::ops::Range;

use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::{Line, Span};
use unicode_width::UnicodeWidthStr;

use super::grid::{RowGrouping, SeriesCell};
use super::keys::SeriesAction;
use super::state::SeriesGrid;
use crate::analysis::series::{Progress, SeriesTable, StepColumn};
use crate::display::human::{self, significant};
use crate::display::palette;
use crate::format::Format;
use crate::tui::drawing::canvas::{Canvas, Cut, PaneSize};
use crate::tui::drawing::theme::{self, Colors};
use crate::tui::events::action::{Action, Pane};
use crate::tui::widgets::bars;
use crate::tui::widgets::cursor::window;
use crate::tui::widgets::names::distinctly;
use crate::tui::widgets::scale::Scale;
use crate::tui::widgets::table::{fitted, scrollbar};

/// From this width on, a cell has room for its number.
const NUMBERED: u16 = 8;
const WIDEST_CELL: u16 = 13;

/// Where the labels and the steps stand in each row.
struct RowLayout {
    label_width: u16,
    cell_width: u16,
    columns: Range<usize>,
}

impl SeriesGrid {
    /// Draws the findings, such as the first spike or NaN. Returns the rest of `area`.
    pub fn draw_findings(&self, canvas: &mut Canvas, mut area: Rect) -> Rect {
        let table = self.series.table();
        for (place, finding) in self.findings.iter().enumerate() {
            let is_non_finite = place == 0 && table.first_non_finite().is_some();
            let style = if is_non_finite { theme::BAD } else { theme::WARNING };
            let before = area;
            let rest = canvas.paragraph(
                Rect { x: area.x + 1, width: area.width - 1, height: area.height.min(2), ..area },
                finding,
                style,
            );
            area.cut_top(rest.y - before.y);
            canvas.clickable(
                Rect { height: rest.y - before.y, ..before },
                Action::own(&SeriesAction::GoToTrouble),
            );
        }
        let is_all_read = table.columns.iter().all(|column| column.progress == Progress::Scanned);
        if self.findings.is_empty() && self.series.inputs.reference.is_none() && is_all_read {
            let all_clear = " No NaN or infinity, and no tensor leaves its trend";
            canvas.line(area.cut_top(1), Span::styled(all_clear, theme::GOOD));
        }
        area
    }

    pub fn draw(&self, canvas: &mut Canvas, area: Rect) {
        let is_measured = self.measured_count() > 0;
        let table = self.series.table();
        let tab =
            (format!("v {}", self.layout.measure.label()), Action::own(&SeriesAction::NextMeasure), true);
        let mut tabs = vec![tab];
        if is_measured {
            tabs.push(("P Quality".into(), Action::own(&SeriesAction::ToggleQuality), false));
        }
        let mut area = canvas.pane(area, Pane::List, &self.title(&table), &tabs);
        let row_layout = self.row_layout(&table, area.width);
        if area.height > 8 {
            canvas.line(area.cut_bottom(1), self.legend(canvas.colors));
        }
        if table.columns.iter().any(|column| column.step.loss.is_some()) {
            let rows = if area.height > 24 { 4 } else { 2 };
            self.draw_loss(&table, &row_layout, canvas, area.cut_top(rows));
        }
        self.draw_headings(&table, &row_layout, canvas, area.cut_top(1));
        if self.series.inputs.reference.is_some() && row_layout.cell_width >= NUMBERED {
            area = draw_totals(&table, &row_layout, canvas, area);
        }
        self.draw_lines(&row_layout, canvas, area);
    }

    fn title(&self, table: &SeriesTable) -> String {
        let mut title = match (self.layout.grouping, &self.series.inputs.reference) {
            (RowGrouping::HighestIn(column), _) if let Some(column) = table.columns.get(column) => {
                format!("Highest in {}", column.step.name)
            }
            (_, Some(reference)) => format!("Against {}", reference.title),
            (_, None) => format!("Tensors by {}", column_noun(table)),
        };
        if !self.layout.filter.is_empty() {
            title += &format!(" · /{}", self.layout.filter.text);
        }
        title
    }

    fn row_layout(&self, table: &SeriesTable, width: u16) -> RowLayout {
        let count = table.columns.len().max(1);
        let widest = self
            .lines
            .iter()
            .map(|line| line.label.len() + if line.is_inner { 5 } else { 3 })
            .max()
            .unwrap_or(0);
        // Few steps leave the names more room, but keep enough for their own numbers.
        let left_by_steps = usize::from(width).saturating_sub(count * usize::from(NUMBERED + 2));
        let label_width = widest.max(16).min(left_by_steps.max(usize::from(width) * 2 / 5)) as u16;
        let room = width.saturating_sub(label_width);
        let cell_width = (usize::from(room) / count).clamp(1, WIDEST_CELL.into()) as u16;
        let (at, fit) = (self.column as u64, u64::from(room / cell_width));
        let columns = window(at, at.saturating_sub(fit / 2), fit, table.columns.len() as u64);
        RowLayout { label_width, cell_width, columns: columns.start as usize..columns.end as usize }
    }

    fn legend(&self, colors: Colors) -> Vec<Span<'static>> {
        let times = if self.layout.measure.is_coloured_by_growth() { "× the first" } else { "" };
        let mut legend = Vec::new();
        if let Some(scale) = self.scale {
            let mut heats = self.lines.iter().flat_map(|line| &line.cells).filter_map(|cell| cell.heat());
            let more = if heats.any(|heat| heat.is_finite() && heat > scale.high) { " or more" } else { "" };
            let labels = [significant(scale.low, 2), format!("{}{times}{more}", significant(scale.high, 2))];
            legend = bars::ramp(colors, labels, |share| (palette::sequential(share), shade(share)));
        }
        let marks = [
            ("  ·", theme::DIM, " zero"),
            ("  !", theme::BAD, " NaN or Inf"),
            ("  ×", theme::WARNING, " unreadable"),
        ];
        for (mark, style, meaning) in marks {
            legend.extend([Span::styled(mark, style), Span::styled(meaning, theme::DIM)]);
        }
        legend
    }

    fn draw_loss(&self, table: &SeriesTable, row_layout: &RowLayout, canvas: &mut Canvas, mut area: Rect) {
        let loss = table.columns.get(self.column).and_then(|column| column.step.loss);
        let label = vec![
            Span::styled("loss ", theme::DIM),
            loss.map_or("".into(), |loss| significant(loss, 4)).into(),
        ];
        canvas.line(area.cut_left(row_layout.label_width).cut_bottom(1), label);
        let losses: Vec<Option<f64>> = table.columns.iter().map(|column| column.step.loss).collect();
        let scale = Scale::of(losses.iter().flatten().copied()).map(Scale::starting_at_zero);
        for column in row_layout.columns.clone() {
            let style = if column == self.column { theme::PLAIN } else { theme::ACCENT };
            draw_bar(canvas, filled_part(area.cut_left(row_layout.cell_width)), losses[column], scale, style);
        }
    }

    /// Draws the heading of the cursor's column, and as many others as fit around it.
    fn draw_headings(&self, table: &SeriesTable, row_layout: &RowLayout, canvas: &mut Canvas, mut row: Rect) {
        let is_numbered = table.columns.iter().any(|column| column.step.number.is_some());
        canvas.line(
            row.cut_left(row_layout.label_width),
            Span::styled(if is_numbered { "step" } else { "" }, theme::DIM),
        );
        let headings = headings(&table.columns);
        let mut taken: Vec<Rect> = Vec::new();
        let cursor_first = row_layout.columns.contains(&self.column).then_some(self.column).into_iter();
        for column in cursor_first.chain(row_layout.columns.clone()) {
            let x = row.x + (column - row_layout.columns.start) as u16 * row_layout.cell_width;
            let place = if row_layout.cell_width >= NUMBERED {
                filled_part(Rect { x, width: row_layout.cell_width, ..row })
            } else {
                let width = (headings[column].width() as u16).min(row.width);
                Rect { x: x.min(row.right() - width), width, ..row }
            };
            let with_margins = Rect { x: place.x.saturating_sub(1), width: place.width + 2, ..place };
            if taken.iter().all(|other| !other.intersects(with_margins)) {
                let style = if column == self.column { theme::KEY } else { theme::DIM };
                canvas.line(
                    place,
                    Line::styled(fitted(&headings[column], place.width.into()), style).right_aligned(),
                );
                taken.push(place);
            }
        }
    }

    fn draw_lines(&self, row_layout: &RowLayout, canvas: &mut Canvas, area: Rect) {
        canvas.report(PaneSize { rows: area.height.into(), len: self.lines.len(), ..PaneSize::default() });
        let shown = self.cursor.window(area.height.into(), self.lines.len());
        scrollbar(canvas, area, shown.start, self.lines.len());
        let label = |at: usize| &*self.lines[at].label;
        let indent = |at: usize| if self.lines[at].is_inner { 4 } else { 2 };
        let labels = distinctly(
            shown
                .clone()
                .map(|at| (label(at), usize::from(row_layout.label_width).saturating_sub(indent(at) + 1))),
        );
        for ((at, mut row), label) in shown.zip(area.rows()).zip(labels) {
            let line = &self.lines[at];
            let (arrow, weight) = match line.is_open {
                Some(true) => ("▾ ", theme::STRONG),
                Some(false) => ("▸ ", theme::STRONG),
                None => (&"    "[..indent(at)], theme::PLAIN),
            };
            let label_area = row.cut_left(row_layout.label_width);
            let style = if at == self.cursor.at { theme::KEY } else { weight };
            canvas.line(label_area, vec![Span::styled(arrow, theme::DIM), Span::styled(label, style)]);
            canvas.clickable(
                label_area,
                if at == self.cursor.at { Action::own(&SeriesAction::Fold) } else { Action::Pick(at as u64) },
            );
            for column in row_layout.columns.clone() {
                let place = row.cut_left(row_layout.cell_width);
                canvas.clickable(place, Action::PickCell(at, column));
                let Some(&cell) = line.cells.get(column) else { continue };
                self.draw_cell(cell, (at, column) == (self.cursor.at, self.column), canvas, place);
            }
        }
    }

    fn draw_cell(&self, cell: SeriesCell, has_cursor: bool, canvas: &mut Canvas, place: Rect) {
        let (has_room, place) = (place.width >= NUMBERED, filled_part(place));
        let mark = |glyph: &'static str, style| {
            let line = Line::styled(glyph, style);
            if has_room { line.right_aligned() } else { line.centered() }
        };
        let content = match cell {
            SeriesCell::Amount { value, heat, .. } if value > 0.0 => {
                let share = self.scale.map_or(1.0, |scale| scale.share(heat));
                let colour = theme::color(palette::sequential(share));
                let glyph = if canvas.colors == Colors::None { shade(share) } else { '▇' };
                if has_room {
                    let number = format!(
                        "{:>1$} ",
                        significant(value, if place.width > 9 { 3 } else { 2 }),
                        usize::from(place.width) - 2
                    );
                    Line::from(vec![number.into(), Span::styled(glyph.to_string(), colour)]).right_aligned()
                } else if has_cursor {
                    mark("◆", theme::PLAIN)
                } else {
                    Line::styled(glyph.to_string().repeat(place.width.into()), colour)
                }
            }
            SeriesCell::Amount { .. } => mark("·", theme::DIM),
            SeriesCell::NonFinite(_) => mark("!", theme::BAD),
            SeriesCell::Spoiled => mark("×", theme::WARNING),
            SeriesCell::Waiting => mark("…", theme::FRAME),
            SeriesCell::Absent => Line::default(),
        };
        canvas.line(place, content);
        if has_cursor {
            canvas.cursor(place);
        }
    }
}

/// Draws the rows that are about each model as a whole, and returns the rest of `area`.
fn draw_totals(table: &SeriesTable, row_layout: &RowLayout, canvas: &mut Canvas, mut area: Rect) -> Rect {
    type Figure = fn(&StepColumn) -> Option<String>;
    // A label, what stands there while no model has the figure, and the figure.
    let figures: [(&str, &str, Figure); 4] = [
        ("size", "", |column| (column.file_bytes > 0).then(|| human::bytes(column.file_bytes))),
        ("bits per weight", "", |column| Some(format!("{:.2}", column.bits_per_weight()?))),
        ("KL divergence", "not measured; press Q", |column| Some(significant(column.measured()?.kl, 3))),
        ("overall error", "", |column| Some(significant(column.overall_change()?, 3))),
    ];
    for (label, absent, figure) in figures {
        let mut row = area.cut_top(1);
        canvas.line(row.cut_left(row_layout.label_width), Span::styled(label, theme::DIM));
        if table.is_complete() && table.columns.iter().all(|column| figure(column).is_none()) {
            canvas.line(row, Span::styled(absent, theme::DIM));
        }
        for column in &table.columns[row_layout.columns.clone()] {
            let place = filled_part(row.cut_left(row_layout.cell_width));
            if let Some(text) = figure(column) {
                canvas.line(place, Line::styled(text, theme::ACCENT).right_aligned());
            }
        }
    }
    area
}

/// Returns the noun for a column: `step` in a training run, and `model` for variants such as quantizations.
pub fn column_noun(table: &SeriesTable) -> &'static str {
    if table.columns.iter().any(|column| column.step.number.is_some()) { "step" } else { "model" }
}

/// Returns `cell` without the gap that separates it from the next, if it is wide enough for a gap.
pub fn filled_part(cell: Rect) -> Rect {
    Rect { width: cell.width - u16::from(cell.width > 2), ..cell }
}

/// Draws one bar of a curve. Even the smallest amount is visible, and a non-finite one is drawn as `!`.
pub fn draw_bar(
    canvas: &mut Canvas,
    mut area: Rect,
    amount: Option<f64>,
    scale: Option<Scale>,
    style: Style,
) {
    match (amount, scale) {
        (None, _) => {}
        (Some(amount), _) if !amount.is_finite() => {
            canvas.line(area.cut_bottom(1), Line::styled("!", theme::BAD).centered())
        }
        (Some(amount), Some(scale)) if amount > 0.0 => {
            for x in 0..area.width {
                bars::upright(canvas, area, x, scale.bar_share(amount), style);
            }
        }
        (Some(_), _) => canvas.line(area.cut_bottom(1), Line::styled("·", theme::DIM).centered()),
    }
}

/// Returns the shade for `share` on a terminal without colours. Even the lightest differs from an empty cell.
fn shade(share: f64) -> char {
    bars::shade(0.25 + 0.75 * share)
}

/// Returns a heading for each column: its step number, or its name without what all the file names share.
pub fn headings(columns: &[StepColumn]) -> Vec<String> {
    let is_file = |name: &&str| Format::of_file_name(name).is_some();
    let files: Vec<&str> = columns.iter().map(|column| &*column.step.name).filter(is_file).collect();
    let mut shortened = human::without_shared_ends(&files).into_iter();
    let mut headings = Vec::new();
    for column in columns {
        let name = &*column.step.name;
        let own = if is_file(&name) { shortened.next().unwrap_or(name) } else { name };
        headings.push(column.step.number.map_or(own.into(), |number| number.to_string()));
    }
    headings
}
