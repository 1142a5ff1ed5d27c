//! The values themselves. Only those in view are read.

use std::ops::Range;
use std::sync::Arc;

use ratatui::layout::Rect;
use ratatui::style::{Modifier, Style};
use ratatui::text::{Line, Span};

use super::axes::{AxisKind, AxisLabels};
use super::sheet::{MatrixShape, cell_text, cell_width, in_other_slice};
use super::target::{SIDES, Target};
use crate::analysis::groups::AxisSplit;
use crate::codec::{Element, Number};
use crate::display::{human, palette};
use crate::engine::queries::ValuesQuery;
use crate::engine::{Answer, Subject};
use crate::format::metadata::Array;
use crate::shape;
use crate::tui::drawing::canvas::{Canvas, Cut, PaneSize};
use crate::tui::drawing::theme;
use crate::tui::events::action::{Action, Motion, Tab};
use crate::tui::widgets::cursor::{moved, window};
use crate::tui::widgets::table::scrollbar;

const TOKEN_WIDTH: u16 = 14;

#[derive(Default)]
pub struct ValuesView {
    /// The first row and column in view; `None` to centre the cursor.
    origin: Option<(u64, u64)>,
    /// The corner of the selected block that the cursor started from.
    pub anchor: Option<u64>,
}

/// Returns the box with corners at two positions, as a slice.
pub fn slice(shape: &[u64], from: u64, to: u64) -> String {
    human::joined(bounds(shape, from, to).map(|range| format!("{}:{}", range.start, range.end)), ",")
}

fn bounds(shape: &[u64], from: u64, to: u64) -> impl Iterator<Item = Range<u64>> {
    shape::unravel(shape, from)
        .into_iter()
        .zip(shape::unravel(shape, to))
        .map(|(a, b)| a.min(b)..a.max(b) + 1)
}

/// The rows and columns in view.
struct Visible {
    rows: Range<u64>,
    columns: Range<u64>,
}

/// A value that was drawn.
struct DrawnCell {
    area: Rect,
    position: u64,
    /// Its row and column among those in view.
    down: usize,
    across: usize,
}

/// A tensor laid out as a matrix, with the column widths that fit the pane.
struct FittedSheet<'a> {
    sheet: MatrixShape<'a>,
    down: AxisKind,
    across: AxisKind,
    label_width: u16,
    /// The width of the column that names the token, head or expert of each row.
    name_width: u16,
    cell_width: u16,
    columns_in_view: u64,
}

impl<'a> FittedSheet<'a> {
    fn new(subject: &'a Subject, axes: &AxisLabels, tokens: Option<&Arc<Array>>, width: u16) -> Self {
        let shape = subject.tensor.shape();
        let cell_width = cell_width(subject.tensor.dtype());
        let tallest = MatrixShape::new(shape, 1);
        let label_width = tallest.row_label(tallest.rows - 1).len() as u16;
        let meaning = |axis: usize| axes.meaning(Some(axis), shape.get(axis).copied().unwrap_or(1), tokens);
        let down = meaning(0);
        let across = if tallest.is_wrapped() { AxisKind::default() } else { meaning(shape.len() - 1) };
        let name_width = match &down.split {
            Some(split) => split.short_name(split.count - 1).len() as u16 + 1,
            None if axes.token_axis == Some(0) && !tallest.is_wrapped() && tokens.is_some() => TOKEN_WIDTH,
            None => 0,
        };
        let fit = (width.saturating_sub(label_width + name_width) / cell_width).max(1);
        let sheet = MatrixShape::new(shape, fit.into());
        Self { sheet, down, across, label_width, name_width, cell_width, columns_in_view: fit.into() }
    }

    fn draw(
        &self,
        canvas: &mut Canvas,
        mut area: Rect,
        subject: &Subject,
        visible: &Visible,
    ) -> Vec<DrawnCell> {
        self.draw_heading(canvas, area.cut_top(1), visible);
        let Some(values) = canvas.answer(area, self.query(subject, visible)) else { return Vec::new() };
        let magnitudes = values.iter().flatten().map(|value| value.to_f64().abs());
        let largest = magnitudes.filter(|value| value.is_finite()).fold(0.0, f64::max);
        let mut cells = Vec::new();
        for (down, (row, values)) in visible.rows.clone().zip(values.iter()).enumerate() {
            let mut line = area.cut_top(1);
            canvas.line(line.cut_left(self.label_width), label(self.sheet.row_label(row)));
            self.draw_name(canvas, line.cut_left(self.name_width), subject, row * self.sheet.columns);
            let positions = self.sheet.positions(row, &visible.columns);
            for (across, (position, &value)) in positions.zip(values).enumerate() {
                let area = line.cut_left(self.cell_width);
                let text = Span::styled(cell_text(value, largest), tint(value.to_f64(), largest));
                canvas.line(area, Line::from(text).right_aligned());
                cells.push(DrawnCell { area, position, down, across });
            }
        }
        cells
    }

    fn draw_heading(&self, canvas: &mut Canvas, mut line: Rect, visible: &Visible) {
        line.cut_left(self.label_width + self.name_width);
        for column in visible.columns.clone() {
            let mut heading = label(self.sheet.column_label(column));
            if let Some(split) = &self.across.split {
                heading.spans.insert(0, group_label(split, column, " "));
            }
            canvas.line(line.cut_left(self.cell_width), heading);
        }
    }

    /// Draws the token, head or expert of the row that starts at `position`.
    fn draw_name(&self, canvas: &mut Canvas, mut area: Rect, subject: &Subject, position: u64) {
        let index = position / (subject.tensor.len() / self.down.len);
        area.cut_left(1);
        if let Some(split) = &self.down.split {
            canvas.line(area, group_label(split, index, ""));
        } else if let Some(token) = self.down.token(index, area.width.into()) {
            canvas.line(area, Span::styled(token, theme::GOOD));
        }
    }

    fn query(&self, subject: &Subject, visible: &Visible) -> ValuesQuery {
        let runs = visible.rows.clone().map(|row| self.sheet.positions(row, &visible.columns));
        ValuesQuery(subject.clone(), runs.collect())
    }
}

/// Returns the label of the head or expert at `index`. Neighbours differ in colour, to show where one ends.
fn group_label(split: &AxisSplit, index: u64, after: &str) -> Span<'static> {
    let group = index / split.size;
    Span::styled(
        split.short_name(group) + after,
        if group.is_multiple_of(2) { theme::GOOD } else { theme::WARNING },
    )
}

fn label(text: String) -> Line<'static> {
    Line::styled(text, theme::DIM).right_aligned()
}

fn tint(value: f64, largest: f64) -> Style {
    /// Values from this fraction of the largest magnitude in view upwards are bold.
    const BOLD_FROM: f64 = 0.7;
    if !value.is_finite() {
        return theme::BAD;
    }
    let share = value.abs() / largest.max(f64::MIN_POSITIVE);
    let hue = if value < 0.0 { theme::BLUE } else { theme::ORANGE };
    let style = Style::from(theme::color(palette::blend(theme::GREY, hue, (share * 2.0).min(1.0))));
    if share >= BOLD_FROM { style.add_modifier(Modifier::BOLD) } else { style }
}

pub fn corner_height(subject: &Subject, width: u16) -> u16 {
    FittedSheet::new(subject, &AxisLabels::default(), None, width).sheet.rows.min(16) as u16 + 1
}

/// Draws the first rows and columns, with no cursor.
pub fn corner(canvas: &mut Canvas, area: Rect, target: &Target, subject: &Subject) {
    let fitted =
        FittedSheet::new(subject, &target.axes, target.tokens(canvas).as_ref(), area.width.saturating_sub(2));
    let visible = Visible {
        rows: 0..fitted.sheet.rows.min(area.height.saturating_sub(1).into()),
        columns: 0..fitted.sheet.columns.min(fitted.columns_in_view),
    };
    let has_more_columns = visible.columns.end < fitted.sheet.columns;
    for cell in fitted.draw(canvas, area, subject, &visible) {
        if has_more_columns && cell.across as u64 + 1 == visible.columns.end {
            let after = Rect { x: cell.area.right(), width: 2, ..cell.area };
            canvas.line(after.intersection(area), Span::styled(" …", theme::DIM));
        }
    }
    canvas.clickable(area, Action::ShowTab(Tab::Values));
}

impl ValuesView {
    pub fn centre(&mut self) {
        self.origin = None;
    }

    fn visible(&self, sheet: &MatrixShape, at: u64, height: u64, width: u64) -> Visible {
        let row = at / sheet.columns;
        let column = at % sheet.columns;
        let centred = (row.saturating_sub(height / 2), column.saturating_sub(width / 2));
        let (top, left) = self.origin.unwrap_or(centred);
        Visible {
            rows: window(row, top, height, sheet.rows),
            columns: window(column, left, width, sheet.columns),
        }
    }

    /// Applies `action` to the cursor at element `at`, and returns its new position.
    pub fn apply(&mut self, action: Action, shape: &[u64], at: u64, pane_size: PaneSize) -> u64 {
        let sheet = MatrixShape::new(shape, pane_size.columns);
        let at = at.min(sheet.len - 1);
        let visible = self.visible(&sheet, at, pane_size.rows as u64, pane_size.columns as u64);
        self.origin = Some((visible.rows.start, visible.columns.start));
        let row = at / sheet.columns;
        let column = at % sheet.columns;
        let to = match action {
            Action::Select => {
                self.anchor = if self.anchor.is_some() { None } else { Some(at) };
                at
            }
            Action::Pick(position) => position,
            Action::Move(Motion::Left) if column > 0 || sheet.is_wrapped() => at.saturating_sub(1),
            Action::Move(Motion::Right) if column + 1 < sheet.columns || sheet.is_wrapped() => at + 1,
            Action::Move(motion) => {
                moved(row, motion, pane_size.rows as u64, sheet.rows) * sheet.columns + column
            }
            Action::RowStart => at - column,
            Action::RowEnd => at - column + sheet.columns - 1,
            Action::StepSlice(by) => in_other_slice(at, by, sheet.slice_rows() * sheet.columns, sheet.len),
            _ => at,
        };
        to.min(sheet.len - 1)
    }

    pub fn draw(&self, canvas: &mut Canvas, mut area: Rect, target: &Target, subject: &Subject, at: u64) {
        let status = area.cut_bottom(1);
        if area.height > 12 {
            area.cut_bottom(1);
        }
        let fitted = FittedSheet::new(subject, &target.axes, target.tokens(canvas).as_ref(), area.width);
        let height = area.height.saturating_sub(1);
        canvas.report(PaneSize {
            rows: height.into(),
            columns: fitted.columns_in_view as usize,
            ..PaneSize::default()
        });
        let visible = self.visible(&fitted.sheet, at, height.into(), fitted.columns_in_view);
        // Scale the row counts down, so that the scrollbar's arithmetic cannot overflow.
        let coarse = (fitted.sheet.rows >> 32) + 1;
        scrollbar(
            canvas,
            area,
            (visible.rows.start / coarse) as usize,
            (fitted.sheet.rows / coarse) as usize,
        );

        let cells = fitted.draw(canvas, area, subject, &visible);
        if let Some([_, _, difference]) = target.sides()
            && difference.id != subject.id
            && let Answer::Ready(gaps) = canvas.ask(fitted.query(difference, &visible))
        {
            underline_differences(canvas, &cells, &gaps);
        }
        let shape = subject.tensor.shape();
        self.mark_cursor_and_selection(canvas, &cells, shape, at);

        let mut line = exact(canvas, target, subject, at);
        line.extend(
            target.axes.place_name(shape, at).map(|name| Span::styled(format!("  {name}"), theme::GOOD)),
        );
        if let Some(anchor) = self.anchor {
            line.push(Span::styled(format!("  selected [{}]", slice(shape, anchor, at)), theme::WARNING));
        }
        canvas.line(status, line);
    }

    fn mark_cursor_and_selection(&self, canvas: &mut Canvas, cells: &[DrawnCell], shape: &[u64], at: u64) {
        let selection: Option<Vec<_>> = self.anchor.map(|anchor| bounds(shape, anchor, at).collect());
        for cell in cells {
            if cell.position == at {
                canvas.tint(cell.area, theme::cursor(canvas.is_focused()));
            } else if selection.as_ref().is_some_and(|ranges| is_within(ranges, shape, cell.position)) {
                canvas.tint(cell.area, theme::SHADOW);
            }
            canvas.clickable(cell.area, Action::Pick(cell.position));
        }
    }
}

fn is_within(ranges: &[Range<u64>], shape: &[u64], position: u64) -> bool {
    ranges.iter().zip(shape::unravel(shape, position)).all(|(range, index)| range.contains(&index))
}

fn underline_differences(canvas: &mut Canvas, cells: &[DrawnCell], gaps: &[Vec<Number>]) {
    for cell in cells.iter().filter(|cell| !gaps[cell.down][cell.across].is_zero()) {
        let mut digits = cell.area;
        digits.cut_left(3);
        canvas.tint(digits, Style::new().add_modifier(Modifier::UNDERLINED));
    }
}

/// Returns a line with the index under the cursor, its exact value, and its offset in the file.
pub fn exact(canvas: &mut Canvas, target: &Target, subject: &Subject, at: u64) -> Vec<Span<'static>> {
    let index = human::index(&shape::unravel(subject.tensor.shape(), at));
    let mut line = vec![Span::styled(index, theme::ACCENT)];
    if let Some(sides) = target.sides() {
        for (side, name) in sides.iter().zip(SIDES) {
            line.push(Span::styled(format!(" {name} "), theme::DIM));
            line.push(exact_value(canvas, side, at));
        }
        return line;
    }
    line.extend([" = ".into(), exact_value(canvas, subject, at)]);
    if let Some((stored, position)) = subject.tensor.locate(at) {
        let (block_len, block_bytes) = stored.encoding.block();
        let offset = stored.offset + position / block_len as u64 * block_bytes as u64;
        let place = if stored.encoding.dtype.is_block() { "in the block at" } else { "at" };
        line.push(Span::styled(format!("  {place} {offset:#x}"), theme::DIM));
        let rank = target.checkpoint.rank_file(&stored.source).map(|(rank, _)| format!(" on rank {rank}"));
        line.extend(rank.map(|rank| Span::styled(rank, theme::DIM)));
    }
    line
}

fn exact_value(canvas: &mut Canvas, subject: &Subject, at: u64) -> Span<'static> {
    let run = at..at + 1;
    match canvas.ask(ValuesQuery(subject.clone(), vec![run])) {
        Answer::Ready(values) => Span::styled(values[0][0].to_string(), theme::STRONG),
        _ => "…".into(),
    }
}
