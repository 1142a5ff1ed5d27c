//! The values themselves. Only those in view are read.

use std::ops::Range;

use ratatui::layout::Rect;
use ratatui::style::{Modifier, Style};
use ratatui::text::{Line, Span};

use super::sheet::{Sheet, cell_text, cell_width};
use super::target::{SIDES, Target};
use crate::codec::{Element, Number};
use crate::engine::queries::Values;
use crate::engine::{Answer, Subject};
use crate::format::metadata::Array;
use crate::tui::action::{Action, Motion, Tab};
use crate::tui::canvas::{Canvas, Cut, Extent};
use crate::tui::theme;
use crate::tui::widgets::cursor::{moved, window};
use crate::tui::widgets::table::scrollbar;
use crate::{human, palette, shape};

const TOKEN_WIDTH: u16 = 14;

#[derive(Default)]
pub struct Grid {
    /// The first row and column in view; `None` to centre the cursor.
    origin: Option<(u64, u64)>,
    /// The corner of the selected block that the cursor started from.
    pub anchor: Option<u64>,
}

/// The box with corners at two positions, as a slice.
pub fn slice(shape: &[u64], from: u64, to: u64) -> String {
    human::joined(bounds(shape, from, to).map(|range| format!("{}:{}", range.start, range.end)), ",")
}

fn bounds(shape: &[u64], from: u64, to: u64) -> impl Iterator<Item = Range<u64>> {
    shape::unravel(shape, from)
        .into_iter()
        .zip(shape::unravel(shape, to))
        .map(|(a, b)| a.min(b)..a.max(b) + 1)
}

/// A sheet, and how much of it fits.
struct Layout<'a> {
    sheet: Sheet<'a>,
    tokens: Option<&'a Array>,
    label_width: u16,
    cell_width: u16,
    fit: u64,
}

impl<'a> Layout<'a> {
    fn new(subject: &'a Subject, tokens: Option<&'a Array>, width: u16) -> Self {
        let (shape, cell_width) = (subject.tensor.shape(), cell_width(subject.tensor.dtype()));
        let widest = Sheet::new(shape, 1);
        let label_width = widest.row_label(widest.rows - 1).len() as u16;
        let token_width = if tokens.is_some() { TOKEN_WIDTH } else { 0 };
        let fit = (width.saturating_sub(label_width + token_width) / cell_width).max(1);
        Self { sheet: Sheet::new(shape, fit.into()), tokens, label_width, cell_width, fit: fit.into() }
    }

    /// `decorate` gets the position of a cell, and its row and column among those drawn.
    fn draw(
        &self,
        canvas: &mut Canvas,
        mut area: Rect,
        subject: &Subject,
        (rows, columns): &(Range<u64>, Range<u64>),
        mut decorate: impl FnMut(&mut Canvas, Rect, u64, (usize, usize)),
    ) {
        let token_width = if self.tokens.is_some() { TOKEN_WIDTH } else { 0 };
        let label = |text: String| Line::styled(text, theme::DIM).right_aligned();
        let mut heading = area.cut_top(1);
        heading.cut_left(self.label_width + token_width);
        columns.clone().for_each(|column| {
            canvas.line(heading.cut_left(self.cell_width), label(self.sheet.column_label(column)))
        });
        let Some(values) = canvas.answer(area, self.query(subject, rows, columns)) else { return };
        let finite =
            values.iter().flatten().map(|value| value.to_f64().abs()).filter(|value| value.is_finite());
        let largest = finite.fold(0.0, f64::max);
        for (down, (row, values)) in rows.clone().zip(values.iter()).enumerate() {
            let mut line = area.cut_top(1);
            canvas.line(line.cut_left(self.label_width), label(self.sheet.row_label(row)));
            let token = self
                .tokens
                .and_then(|tokens| Some(tokens.get(row as usize)?.preview(TOKEN_WIDTH as usize - 1)));
            canvas.line(
                line.cut_left(token_width),
                Span::styled(format!(" {}", token.unwrap_or_default()), theme::GOOD),
            );
            for (across, (position, &value)) in self.sheet.positions(row, columns).zip(values).enumerate() {
                let cell = line.cut_left(self.cell_width);
                canvas.line(
                    cell,
                    Line::from(Span::styled(cell_text(value, largest), tint(value.to_f64(), largest)))
                        .right_aligned(),
                );
                decorate(canvas, cell, position, (down, across));
            }
        }
    }

    fn query(&self, subject: &Subject, rows: &Range<u64>, columns: &Range<u64>) -> Values {
        Values(subject.clone(), rows.clone().map(|row| self.sheet.positions(row, columns)).collect())
    }
}

fn tint(value: f64, largest: f64) -> Style {
    let share = value.abs() / largest.max(f64::MIN_POSITIVE);
    let hue = if value < 0.0 { theme::BLUE } else { theme::ORANGE };
    let style = Style::from(theme::color(palette::blend(theme::GREY, hue, (share * 2.0).min(1.0))));
    match share {
        _ if !value.is_finite() => theme::BAD,
        0.7.. => style.add_modifier(Modifier::BOLD),
        _ => style,
    }
}

pub fn corner_height(subject: &Subject, width: u16) -> u16 {
    Layout::new(subject, None, width).sheet.rows.min(16) as u16 + 1
}

/// The first rows and columns, with no cursor.
pub fn corner(canvas: &mut Canvas, area: Rect, target: &Target, subject: &Subject) {
    let layout = Layout::new(subject, target.tokens(), area.width.saturating_sub(2));
    let rows = 0..layout.sheet.rows.min(area.height.saturating_sub(1).into());
    let columns = 0..layout.sheet.columns.min(layout.fit);
    let is_cut = |across: usize| across as u64 + 1 == columns.end && columns.end < layout.sheet.columns;
    layout.draw(canvas, area, subject, &(rows, columns.clone()), |canvas, cell, _, (_, across)| {
        canvas.line(
            Rect { x: cell.right(), width: 2, ..cell }.intersection(area),
            Span::styled(if is_cut(across) { " …" } else { "" }, theme::DIM),
        );
    });
    canvas.clickable(area, Action::ShowTab(Tab::Values));
}

impl Grid {
    pub fn centre(&mut self) {
        self.origin = None;
    }

    fn visible(&self, sheet: &Sheet, at: u64, height: u64, width: u64) -> (Range<u64>, Range<u64>) {
        let (row, column) = (at / sheet.columns, at % sheet.columns);
        let (top, left) =
            self.origin.unwrap_or((row.saturating_sub(height / 2), column.saturating_sub(width / 2)));
        (window(row, top, height, sheet.rows), window(column, left, width, sheet.columns))
    }

    /// Returns the new position of the cursor.
    pub fn apply(&mut self, action: Action, shape: &[u64], at: u64, extent: Extent) -> u64 {
        let sheet = Sheet::new(shape, extent.columns);
        let at = at.min(sheet.len - 1);
        let (rows, columns) = self.visible(&sheet, at, extent.rows as u64, extent.columns as u64);
        self.origin = Some((rows.start, columns.start));
        let (row, column) = (at / sheet.columns, at % sheet.columns);
        let to = match action {
            Action::Select => {
                self.anchor = self.anchor.xor(Some(at));
                at
            }
            Action::Pick(position) => position,
            Action::Move(Motion::Left) if column > 0 || sheet.is_wrapped() => at.saturating_sub(1),
            Action::Move(Motion::Right) if column + 1 < sheet.columns || sheet.is_wrapped() => at + 1,
            Action::Move(motion) => {
                moved(row, motion, extent.rows as u64, sheet.rows) * sheet.columns + column
            }
            Action::RowStart => at - column,
            Action::RowEnd => at - column + sheet.columns - 1,
            Action::StepSlice(by) => at
                .checked_add_signed(by * (sheet.slice_rows() * sheet.columns) as i64)
                .filter(|&to| to < sheet.len)
                .unwrap_or(at),
            _ => at,
        };
        to.min(sheet.len - 1)
    }

    pub fn draw(&self, canvas: &mut Canvas, mut area: Rect, target: &Target, subject: &Subject, at: u64) {
        let status = area.cut_bottom(1);
        area.cut_bottom((area.height > 12).into());
        let layout = Layout::new(subject, target.tokens(), area.width);
        let height = area.height.saturating_sub(1);
        canvas.report(Extent { rows: height.into(), columns: layout.fit as usize, len: 0 });
        let visible = self.visible(&layout.sheet, at, height.into(), layout.fit);
        // Scaled down, so that the bar's arithmetic cannot overflow.
        let coarse = (layout.sheet.rows >> 32) + 1;
        scrollbar(canvas, area, (visible.0.start / coarse) as usize, (layout.sheet.rows / coarse) as usize);
        let gaps = target
            .sides()
            .filter(|sides| sides[2].id != subject.id)
            .map(|sides| canvas.ask(layout.query(&sides[2], &visible.0, &visible.1)));
        let shape = subject.tensor.shape();
        let block: Vec<_> = self.anchor.into_iter().flat_map(|anchor| bounds(shape, anchor, at)).collect();
        layout.draw(canvas, area, subject, &visible, |canvas, cell, position, (down, across)| {
            if matches!(&gaps, Some(Answer::Ready(gaps)) if !gaps[down][across].is_zero()) {
                canvas.tint(
                    { cell }.cut_right(cell.width.saturating_sub(3)),
                    Style::new().add_modifier(Modifier::UNDERLINED),
                );
            }
            if position == at {
                canvas.tint(cell, theme::cursor(canvas.is_focused()));
            } else if !block.is_empty()
                && block
                    .iter()
                    .zip(shape::unravel(shape, position))
                    .all(|(range, index)| range.contains(&index))
            {
                canvas.tint(cell, theme::SHADOW);
            }
            canvas.clickable(cell, Action::Pick(position));
        });
        let selected = self.anchor.map(|anchor| format!("  selected [{}]", slice(shape, anchor, at)));
        let mut line = exact(canvas, target, subject, at);
        line.push(Span::styled(selected.unwrap_or_default(), theme::WARNING));
        canvas.line(status, line);
    }
}

/// The index under the cursor, its exact value, and where the file has it.
pub fn exact(canvas: &mut Canvas, target: &Target, subject: &Subject, at: u64) -> Vec<Span<'static>> {
    let mut value_of = |subject: &Subject| match canvas
        .ask(Values(subject.clone(), Vec::from_iter(std::iter::once(at..at + 1))))
    {
        Answer::Ready(values) => Span::styled(Number::to_string(&values[0][0]), theme::STRONG),
        _ => "…".into(),
    };
    let mut line =
        vec![Span::styled(human::index(&shape::unravel(subject.tensor.shape(), at)), theme::ACCENT)];
    if let Some(sides) = target.sides() {
        line.extend(
            sides
                .iter()
                .zip(SIDES)
                .flat_map(|(side, name)| [Span::styled(format!(" {name} "), theme::DIM), value_of(side)]),
        );
        return line;
    }
    line.extend([" = ".into(), value_of(subject)]);
    if let Some(stored) = subject.tensor.as_stored() {
        let (block_len, block_bytes) = stored.encoding.block();
        let offset = stored.offset + at / block_len as u64 * block_bytes as u64;
        let place = if stored.encoding.dtype.is_block() { "in the block at" } else { "at" };
        line.push(Span::styled(format!("  {place} {offset:#x}"), theme::DIM));
    }
    line
}
