//! Bars and colour ramps.

use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::{Line, Span};

use super::table::fitted;
use crate::display::human;
use crate::display::palette::Rgb;
use crate::format::Entry;
use crate::tui::drawing::canvas::{Canvas, Cut};
use crate::tui::drawing::theme::{self, Colors};

/// The glyphs of a vertical bar, indexed by its height in eighths of a cell.
pub const RISING: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

/// Returns `share` of `rows` in eighths of a cell, rounded up so that anything above zero shows.
pub fn eighths(share: f64, rows: u16) -> usize {
    (share.clamp(0.0, 1.0) * f64::from(rows) * 8.0).ceil() as usize
}

/// Draws a vertical bar that stands on the bottom of `area`, in its column `x`.
pub fn upright(canvas: &mut Canvas, area: Rect, x: u16, share: f64, style: Style) {
    let height = eighths(share, area.height);
    for row in 0..height.div_ceil(8) {
        canvas.put(area.x + x, area.bottom() - 1 - row as u16, RISING[(height - row * 8).min(8)], style);
    }
}

/// Returns a horizontal bar that leaves a gap to the bars in the rows above and below.
pub fn slim(share: f64, width: usize) -> String {
    let halves = (share.clamp(0.0, 1.0) * width as f64 * 2.0).ceil() as usize;
    "■".repeat(halves / 2) + &"▪".repeat(halves % 2)
}

/// Returns the shade glyph for a magnitude from 0 to 1, for a terminal without colours.
pub fn shade(share: f64) -> char {
    [' ', '░', '▒', '▓', '█'][(share.abs().min(1.0) * 4.0).round() as usize]
}

/// Returns a colour scale between two labels. `sample` gives the colour and the colourless glyph for 0 to 1.
pub fn ramp(
    colors: Colors,
    [low, high]: [String; 2],
    sample: impl Fn(f64) -> (Rgb, char),
) -> Vec<Span<'static>> {
    const STEPS: u8 = 15;
    let step = |step| {
        let (rgb, glyph) = sample(f64::from(step) / f64::from(STEPS - 1));
        Span::styled(String::from(if colors == Colors::None { glyph } else { '█' }), theme::color(rgb))
    };
    let mut spans = vec![format!("{low} ").into()];
    spans.extend((0..STEPS).map(step));
    spans.push(format!(" {high}").into());
    spans
}

/// Bytes by kind, largest first.
pub type Shares = Vec<(String, u64)>;

pub fn shares<'a>(items: impl Iterator<Item = (&'a str, u64)>) -> Shares {
    let mut totals = foldhash::HashMap::<&str, u64>::default();
    for (kind, bytes) in items {
        let total = totals.entry(kind).or_default();
        *total = total.saturating_add(bytes);
    }
    let mut shares: Shares = totals.into_iter().map(|(kind, bytes)| (kind.into(), bytes)).collect();
    shares.sort_by(|a, b| b.1.cmp(&a.1).then(a.0.cmp(&b.0)));
    shares
}

pub fn shares_by_type<'a>(entries: impl Iterator<Item = &'a Entry>) -> Shares {
    shares(entries.map(|entry| (entry.type_name(), entry.bytes)))
}

/// Draws a row with a bar for each kind in `shares`. Returns the rest of `area`.
pub fn breakdown(
    canvas: &mut Canvas,
    mut area: Rect,
    heading: &str,
    shares: &Shares,
    color: impl Fn(usize) -> Rgb,
) -> Rect {
    canvas.line(area.cut_top(1), Line::styled(heading, theme::DIM));
    let total = shares.iter().map(|&(_, bytes)| bytes).fold(0, u64::saturating_add);
    let largest = shares.first().map_or(1, |&(_, bytes)| bytes.max(1));
    let shown = &shares[..shares.len().min(area.height.into())];
    let label_width =
        shown.iter().map(|(kind, _)| kind.len()).max().unwrap_or(0).min(usize::from(area.width) * 2 / 5);
    for (at, (kind, bytes)) in shown.iter().enumerate() {
        let mut row = area.cut_top(1);
        canvas.line(row.cut_left(label_width as u16), fitted(kind, label_width));
        canvas.line(
            row.cut_left(20),
            format!("{:>10} {:>7}", human::bytes(*bytes), human::percent(*bytes, total)),
        );
        let bar = slim(*bytes as f64 / largest as f64, row.width.min(40).into());
        canvas.line(row, Span::styled(bar, theme::color(color(at))));
    }
    area
}

pub fn category(at: usize) -> Rgb {
    theme::CATEGORIES[at.min(theme::CATEGORIES.len() - 1)]
}
