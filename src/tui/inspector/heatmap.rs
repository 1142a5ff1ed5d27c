//! A matrix as half-block cells, each of which covers all of its elements.

use std::ops::Range;

use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::{Line, Span};

use crate::analysis::heatmap::{Bands, Heatmap, Pooling};
use crate::analysis::spectrum::as_matrix;
use crate::engine::Subject;
use crate::engine::queries::{Block, Picture};
use crate::human::{self, significant};
use crate::palette;
use crate::tui::action::{Action, Motion, cycled};
use crate::tui::canvas::{Canvas, Cut, Extent};
use crate::tui::theme::{self, Colors};
use crate::tui::widgets::bars;
use crate::tui::widgets::cursor::window;

const PROFILE_WIDTH: u16 = 7;

#[derive(Default)]
pub struct HeatmapView {
    pooling: Pooling,
    /// Whether the colours reach to the largest cell, and not just to the typical ones.
    pub is_stretched: bool,
    /// Each step halves the rows and the columns in view.
    zoom: u32,
    origin: (u64, u64),
}

/// The rows and columns of one slice. A convolution is one slice, with a row for each filter.
fn plane(subject: &Subject) -> (u64, u64) {
    match (subject.tensor.shape(), as_matrix(&subject.tensor).shape()) {
        (&[_, .., rows, columns], &[_, width]) if width == columns && rows > 1 => (rows, columns),
        (_, matrix) => (matrix[0], matrix[1]),
    }
}

fn count(range: &Range<u64>) -> u64 {
    range.end - range.start
}

/// One axis of the picture: the elements in view, over so many characters.
struct Axis {
    shown: Range<u64>,
    cells: usize,
}

impl Axis {
    /// Those under character `cell`: at least one.
    fn covered(&self, cell: usize) -> Range<u64> {
        let edge = |cell: usize| Bands { len: count(&self.shown), count: self.cells }.range(cell).start;
        let end = edge(cell + 1).max(1);
        self.shown.start + edge(cell).min(end - 1)..self.shown.start + end
    }

    fn cell_of(&self, index: u64) -> usize {
        Bands { len: count(&self.shown), count: self.cells }.containing(index - self.shown.start)
    }

    /// The index one character on from `index`, which may be out of view.
    fn stepped(&self, index: u64, by: i64, len: u64) -> u64 {
        let here = self.covered(self.cell_of(index));
        let to = match by {
            1 => here.end,
            -1 => here.start.saturating_sub(1),
            _ => index.saturating_add_signed(by.signum() * count(&self.shown).div_ceil(2) as i64),
        };
        to.min(len - 1)
    }
}

impl HeatmapView {
    pub fn reset(&mut self) {
        (self.zoom, self.origin) = (0, (0, 0));
    }

    /// The first row of the slice that holds `at`, and the axes down and across within it.
    fn axes(&self, subject: &Subject, at: u64, extent: Extent) -> (u64, [Axis; 2]) {
        let (rows, columns) = plane(subject);
        let (row, column) = (at / columns % rows, at % columns);
        let axis = |at, origin, len: u64, cells: usize, least: usize| {
            let span = (len >> self.zoom).max(least.max(1) as u64).min(len);
            Axis { shown: window(at, origin, span, len), cells: cells.max(1) }
        };
        let down = axis(row, self.origin.0, rows, extent.rows, extent.rows);
        (at / columns - row, [down, axis(column, self.origin.1, columns, extent.columns, extent.columns / 2)])
    }

    fn block(subject: &Subject, first_row: u64, rows: Range<u64>, columns: Range<u64>) -> Block {
        Block {
            subject: subject.clone(),
            width: plane(subject).1,
            rows: first_row + rows.start..first_row + rows.end,
            columns,
        }
    }

    pub fn picture(&self, subject: &Subject, at: u64, extent: Extent) -> Picture {
        let (first_row, [down, across]) = self.axes(subject, at, extent);
        let block = Self::block(subject, first_row, down.shown, across.shown);
        Picture { block, height: down.cells * 2, width: across.cells, pooling: self.pooling }
    }

    pub fn under_cursor(&self, subject: &Subject, at: u64, extent: Extent) -> Block {
        let ((first_row, [down, across]), (_, width)) = (self.axes(subject, at, extent), plane(subject));
        let rows = down.covered(down.cell_of(at / width - first_row));
        Self::block(subject, first_row, rows, across.covered(across.cell_of(at % width)))
    }

    /// Returns the new position of the cursor.
    pub fn apply(&mut self, action: Action, subject: &Subject, at: u64, extent: Extent) -> u64 {
        let (mut at, (rows, columns)) = (at.min(subject.tensor.len() - 1), plane(subject));
        let (first_row, [down, across]) = self.axes(subject, at, extent);
        let (mut row, mut column) = (at / columns - first_row, at % columns);
        match action {
            Action::Move(Motion::Up) => row = down.stepped(row, -1, rows),
            Action::Move(Motion::Down) => row = down.stepped(row, 1, rows),
            Action::Move(Motion::PageUp) => row = down.stepped(row, -2, rows),
            Action::Move(Motion::PageDown) => row = down.stepped(row, 2, rows),
            Action::Move(Motion::First) => row = 0,
            Action::Move(Motion::Last) => row = rows - 1,
            Action::Move(Motion::Left) => column = across.stepped(column, -1, columns),
            Action::Move(Motion::Right) => column = across.stepped(column, 1, columns),
            Action::PickCell(y, x) => (row, column) = (down.covered(y).start, across.covered(x).start),
            Action::Zoom(..0) => self.zoom = self.zoom.saturating_sub(1),
            Action::Zoom(_) => {
                self.zoom += u32::from(
                    count(&down.shown) > down.cells as u64
                        || count(&across.shown) > across.cells.div_ceil(2) as u64,
                )
            }
            Action::WholeRange => self.zoom = 0,
            Action::Pooling => {
                self.pooling = cycled(&[Pooling::Peak, Pooling::Mean, Pooling::Rms], self.pooling, 1)
            }
            Action::ToggleScale => self.is_stretched ^= true,
            _ => {}
        }
        at = (first_row + row) * columns + column;
        if let Action::StepSlice(by) = action {
            at = at
                .checked_add_signed(by * (rows * columns) as i64)
                .filter(|&to| to < subject.tensor.len())
                .unwrap_or(at);
        }
        // Leaving the view, or zooming, centres it: each move of the view is a new scan.
        let (_, [new_down, new_across]) = self.axes(subject, at, extent);
        let origin = |old: &Axis, new: &Axis, index: u64| match old.shown.contains(&index)
            && count(&old.shown) == count(&new.shown)
        {
            true => old.shown.start,
            false => index.saturating_sub(count(&new.shown) / 2),
        };
        self.origin = (origin(&down, &new_down, row), origin(&across, &new_across, column));
        at
    }

    pub fn draw(&self, canvas: &mut Canvas, mut area: Rect, subject: &Subject, at: u64) {
        let (rows, columns) = plane(subject);
        let (status, legend) = (area.cut_bottom(1), area.cut_bottom(1));
        let mut margin = area.cut_left(rows.to_string().len() as u16 + 1);
        let mut beside = area.cut_right(PROFILE_WIDTH);
        let mut heading = area.cut_top(1);
        // A vector needs no height, so its profile gets it.
        let below = area.cut_bottom(if rows == 1 {
            area.height.saturating_sub(2).min(12)
        } else {
            1 + u16::from(area.height > 20)
        });
        area.cut_bottom(if rows == 1 { area.height.saturating_sub(2) } else { 0 });
        let below = Rect { y: area.bottom(), ..below };
        let extent = Extent { rows: area.height.into(), columns: area.width.into(), len: 0 };
        canvas.report(extent);
        if area.is_empty() {
            return;
        }
        let (first_row, [down, across]) = self.axes(subject, at, extent);
        let label = |index: u64| Line::styled(index.to_string(), theme::DIM);
        canvas.line(heading.cut_right(heading.width / 2), label(across.shown.end - 1).right_aligned());
        canvas.line(heading, label(across.shown.start));
        margin = Rect { y: area.y, height: area.height, width: margin.width - 1, ..margin };
        canvas.line(margin.cut_top(1), label(down.shown.start).right_aligned());
        canvas.line(margin.cut_bottom((rows > 1).into()), label(down.shown.end - 1).right_aligned());
        let Some(map) = canvas.answer(area, self.picture(subject, at, extent)) else { return };
        let limit = if self.is_stretched { map.largest } else { map.typical };
        paint(canvas, area, &map, limit);
        beside.cut_left(1);
        draw_profiles(
            canvas,
            Rect { y: area.y, height: area.height * u16::from(rows > 1), ..beside },
            below,
            &map,
        );

        let (y, x) = (down.cell_of(at / columns - first_row), across.cell_of(at % columns));
        if canvas.is_focused() {
            canvas.put(area.x + x as u16, area.y + y as u16, '+', theme::CURSOR.patch(theme::STRONG));
        }
        let slices = subject.tensor.len() / (rows * columns);
        let slice =
            if slices > 1 { format!("   slice {} of {slices}", first_row / rows) } else { String::new() };
        let mut line = self.legend(canvas.colors, limit);
        line.push(Span::styled(slice, theme::ACCENT));
        canvas.line(legend, line);
        let span = |range: Range<u64>| {
            if count(&range) == 1 {
                range.start.to_string()
            } else {
                format!("{}:{}", range.start, range.end)
            }
        };
        let value = stronger(pixels(&map, area, x, y));
        canvas.line(
            status,
            vec![
                Span::styled(
                    format!("[{}, {}] ", span(down.covered(y)), span(across.covered(x))),
                    theme::ACCENT,
                ),
                Span::styled(significant(value, 4), theme::STRONG),
                Span::styled(format!("   largest cell {}", significant(map.largest, 4)), theme::DIM),
            ],
        );
    }

    fn legend(&self, colors: Colors, limit: f64) -> Vec<Span<'static>> {
        let least = if self.pooling == Pooling::Rms { 0.0 } else { -1.0 };
        let sample = |share: f64| {
            (palette::diverging(least + (1.0 - least) * share), bars::shade(least + (1.0 - least) * share))
        };
        let mut legend = bars::ramp(colors, [significant(least * limit, 3), significant(limit, 3)], sample);
        let pooling = ["largest magnitude", "mean", "RMS"][self.pooling as usize];
        legend.push(Span::styled(format!("   {pooling}"), theme::DIM));
        legend
    }
}

/// The upper and the lower half of a character.
fn pixels(map: &Heatmap, area: Rect, x: usize, y: usize) -> [f64; 2] {
    let band = |bands: Bands, pixel: usize, pixels: u16| {
        Axis { shown: 0..bands.count as u64, cells: pixels.into() }.covered(pixel).start as usize
    };
    let column = band(map.columns, x, area.width);
    [2 * y, 2 * y + 1]
        .map(|pixel| map.cells[band(map.rows, pixel, 2 * area.height) * map.columns.count + column])
}

fn stronger([a, b]: [f64; 2]) -> f64 {
    if a.abs().total_cmp(&b.abs()).is_ge() { a } else { b }
}

fn paint(canvas: &mut Canvas, area: Rect, map: &Heatmap, limit: f64) {
    for position in area.positions() {
        let (x, y) = (usize::from(position.x - area.x), usize::from(position.y - area.y));
        let halves = pixels(map, area, x, y);
        let [upper, lower] = halves.map(|value| theme::color(palette::of_value(value, limit)));
        let (glyph, style) = match stronger(halves) {
            value if !value.is_finite() => {
                ('!', theme::CURSOR.bg(theme::color(palette::NON_FINITE)).patch(theme::STRONG))
            }
            value if canvas.colors == Colors::None => {
                (bars::shade(value / limit.max(f64::MIN_POSITIVE)), theme::PLAIN)
            }
            _ => ('▀', Style::new().fg(upper).bg(lower)),
        };
        canvas.put(position.x, position.y, glyph, style);
        canvas.clickable(Rect::new(position.x, position.y, 1, 1), Action::PickCell(y, x));
    }
}

/// Each row and each column pooled whole, so that an outlier channel stands out.
fn draw_profiles(canvas: &mut Canvas, mut beside: Rect, below: Rect, map: &Heatmap) {
    let shares = |profile: &[f64], cells: u16| {
        let largest = profile
            .iter()
            .map(|value| value.abs())
            .filter(|value| value.is_finite())
            .fold(f64::MIN_POSITIVE, f64::max);
        let axis = Axis { shown: 0..profile.len() as u64, cells: cells.into() };
        let peak =
            |cell| axis.covered(cell).map(|band| profile[band as usize]).fold(0.0, |a, b| stronger([a, b]));
        (0..axis.cells)
            .map(peak)
            .map(|peak| if peak.is_finite() { (peak.abs() / largest, theme::DIM) } else { (1.0, theme::BAD) })
            .collect::<Vec<_>>()
    };
    for (x, (share, style)) in shares(&map.column_profile, below.width).into_iter().enumerate() {
        bars::upright(canvas, below, x as u16, share * 0.9, style);
    }
    for (share, style) in shares(&map.row_profile, beside.height) {
        canvas.line(beside.cut_top(1), Span::styled(human::bar(share, (PROFILE_WIDTH - 1).into()), style));
    }
}
