//! Draws a matrix as half-block cells, with its profiles and its legend.

use std::ops::Range;

use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::{Line, Span};

use super::{Axis, Framing, HeatmapView, count, plane};
use crate::analysis::heatmap::{Bands, Heatmap, Pooling};
use crate::engine::Subject;
use crate::human::{self, significant};
use crate::palette;
use crate::tui::action::Action;
use crate::tui::canvas::{Canvas, Cut, Extent};
use crate::tui::theme::{self, Colors};
use crate::tui::widgets::bars;

const PROFILE_WIDTH: u16 = 7;

/// The parts of the view.
struct Areas {
    picture: Rect,
    row_labels: Rect,
    column_labels: Rect,
    row_profile: Rect,
    column_profile: Rect,
    legend: Rect,
    status: Rect,
}

impl Areas {
    fn new(mut area: Rect, rows: u64) -> Self {
        let status = area.cut_bottom(1);
        let legend = area.cut_bottom(1);
        let label_width = rows.to_string().len() as u16;
        let left = area.cut_left(label_width + 1);
        let mut right = area.cut_right(PROFILE_WIDTH);
        right.cut_left(1);
        let column_labels = area.cut_top(1);
        let (picture, column_profile) = if rows == 1 {
            // A vector needs no height, so its profile gets it.
            (area.cut_top(2), area.cut_top(12))
        } else {
            let profile = area.cut_bottom(if area.height > 20 { 2 } else { 1 });
            (area, profile)
        };
        let beside_picture = |column: Rect| Rect { y: picture.y, height: picture.height, ..column };
        Self {
            picture,
            row_labels: beside_picture(Rect { width: label_width.min(left.width), ..left }),
            column_labels,
            row_profile: if rows == 1 { Rect::ZERO } else { beside_picture(right) },
            column_profile,
            legend,
            status,
        }
    }
}

impl HeatmapView {
    pub fn draw(&self, canvas: &mut Canvas, area: Rect, subject: &Subject, at: u64) {
        let (rows, columns) = plane(subject);
        let areas = Areas::new(area, rows);
        let picture = areas.picture;
        let extent =
            Extent { rows: picture.height.into(), columns: picture.width.into(), ..Extent::default() };
        canvas.report(extent);
        if picture.is_empty() {
            return;
        }
        let framing = self.framing(subject, at, extent);
        draw_labels(canvas, &areas, &framing);
        let Some(map) = canvas.answer(picture, self.picture(subject, at, extent)) else { return };
        let limit = map.limit(self.is_stretched);
        paint(canvas, picture, &map, limit);
        draw_profiles(canvas, &areas, &map);
        draw_cursor(canvas, &areas, &framing, &map);

        let mut legend = self.legend(canvas.colors, limit);
        let slices = subject.tensor.len() / (rows * columns);
        if slices > 1 {
            let slice = format!("   slice {} of {slices}", framing.first_row / rows);
            legend.push(Span::styled(slice, theme::ACCENT));
        }
        canvas.line(areas.legend, legend);
    }

    fn legend(&self, colors: Colors, limit: f64) -> Vec<Span<'static>> {
        let least = if self.pooling == Pooling::Rms { 0.0 } else { -1.0 };
        let sample = |share: f64| {
            let value = least + (1.0 - least) * share;
            (palette::diverging(value), bars::shade(value))
        };
        let mut legend = bars::ramp(colors, [significant(least * limit, 3), significant(limit, 3)], sample);
        let pooling = match self.pooling {
            Pooling::Peak => "largest magnitude",
            Pooling::Mean => "mean",
            Pooling::Rms => "RMS",
        };
        legend.push(Span::styled(format!("   {pooling}"), theme::DIM));
        legend
    }
}

/// The first and last index in view, on each axis.
fn draw_labels(canvas: &mut Canvas, areas: &Areas, Framing { down, across, .. }: &Framing) {
    let label = |index: u64| Line::styled(index.to_string(), theme::DIM);
    let mut above = areas.column_labels;
    canvas.line(above.cut_right(above.width / 2), label(across.shown.end - 1).right_aligned());
    canvas.line(above, label(across.shown.start));
    let mut beside = areas.row_labels;
    canvas.line(beside.cut_top(1), label(down.shown.start).right_aligned());
    if count(&down.shown) > 1 {
        canvas.line(beside.cut_bottom(1), label(down.shown.end - 1).right_aligned());
    }
}

/// The cursor, and a line on what is under it.
fn draw_cursor(canvas: &mut Canvas, areas: &Areas, framing: &Framing, map: &Heatmap) {
    let (y, x) = framing.cursor_cell();
    if canvas.is_focused() {
        let style = theme::CURSOR.patch(theme::STRONG);
        canvas.put(areas.picture.x + x as u16, areas.picture.y + y as u16, '+', style);
    }
    let rows = as_slice(framing.down.covered(y));
    let columns = as_slice(framing.across.covered(x));
    let value = stronger(pixels(map, areas.picture, x, y));
    let line = vec![
        Span::styled(format!("[{rows}, {columns}] "), theme::ACCENT),
        Span::styled(significant(value, 4), theme::STRONG),
        Span::styled(format!("   largest cell {}", significant(map.largest, 4)), theme::DIM),
    ];
    canvas.line(areas.status, line);
}

fn as_slice(range: Range<u64>) -> String {
    if count(&range) == 1 { range.start.to_string() } else { format!("{}:{}", range.start, range.end) }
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
        let x = usize::from(position.x - area.x);
        let y = usize::from(position.y - area.y);
        let (glyph, style) = character(pixels(map, area, x, y), limit, canvas.colors);
        canvas.put(position.x, position.y, glyph, style);
        canvas.clickable(Rect::new(position.x, position.y, 1, 1), Action::PickCell(y, x));
    }
}

fn character(halves: [f64; 2], limit: f64, colors: Colors) -> (char, Style) {
    let value = stronger(halves);
    if !value.is_finite() {
        return ('!', theme::CURSOR.bg(theme::color(palette::NON_FINITE)).patch(theme::STRONG));
    }
    if colors == Colors::None {
        return (bars::shade(value / limit.max(f64::MIN_POSITIVE)), theme::PLAIN);
    }
    let [upper, lower] = halves.map(|value| theme::color(palette::of_value(value, limit)));
    ('▀', Style::new().fg(upper).bg(lower))
}

/// Each row and each column pooled whole, so that an outlier channel stands out.
fn draw_profiles(canvas: &mut Canvas, areas: &Areas, map: &Heatmap) {
    let below = areas.column_profile;
    for (x, (share, style)) in profile_bars(&map.column_profile, below.width).into_iter().enumerate() {
        // Not quite full, which keeps the bars apart from the picture.
        bars::upright(canvas, below, x as u16, share * 0.9, style);
    }
    let mut beside = areas.row_profile;
    for (share, style) in profile_bars(&map.row_profile, beside.height) {
        canvas.line(beside.cut_top(1), Span::styled(human::bar(share, (PROFILE_WIDTH - 1).into()), style));
    }
}

/// For each of `cells` characters, its bar's share of the longest.
fn profile_bars(profile: &[f64], cells: u16) -> Vec<(f64, Style)> {
    let magnitudes = profile.iter().map(|value| value.abs());
    let largest = magnitudes.filter(|value| value.is_finite()).fold(f64::MIN_POSITIVE, f64::max);
    let axis = Axis { shown: 0..profile.len() as u64, cells: cells.into() };
    let bar = |cell| {
        let peak = axis.covered(cell).map(|band| profile[band as usize]).fold(0.0, |a, b| stronger([a, b]));
        if peak.is_finite() { (peak.abs() / largest, theme::DIM) } else { (1.0, theme::BAD) }
    };
    (0..axis.cells).map(bar).collect()
}
