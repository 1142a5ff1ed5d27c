//! Draws a matrix as half-block cells, with its profiles and its legend.

use std::ops::Range;

use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::{Line, Span};

use super::{Axis, HeatmapView, count, plane};
use crate::analysis::heatmap::{Bands, Heatmap, Pooling};
use crate::engine::Subject;
use crate::human::{self, significant};
use crate::palette;
use crate::tui::action::Action;
use crate::tui::canvas::{Canvas, Cut, Extent};
use crate::tui::theme::{self, Colors};
use crate::tui::widgets::bars;

const PROFILE_WIDTH: u16 = 7;

impl HeatmapView {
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
        let limit = map.limit(self.is_stretched);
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
