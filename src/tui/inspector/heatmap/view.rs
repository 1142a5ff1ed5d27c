//! Draws a matrix as half-block cells, with its rulers, its margins and its legend.

use std::ops::Range;

use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::{Line, Span};
use unicode_width::UnicodeWidthStr;

use super::{Framing, HeatmapView, Viewport, count, meanings, plane};
use crate::analysis::heatmap::{Bands, ColourScale, Heatmap, Pooling};
use crate::display::human::{self, significant};
use crate::display::palette;
use crate::engine::Subject;
use crate::tui::drawing::canvas::{Canvas, Cut, PaneSize};
use crate::tui::drawing::theme::{self, Colors};
use crate::tui::events::action::Action;
use crate::tui::inspector::axes::AxisKind;
use crate::tui::inspector::target::Target;
use crate::tui::widgets::bars;

const PROFILE_WIDTH: u16 = 7;
const TOKEN_WIDTH: usize = 9;

/// The parts of the view.
struct Areas {
    titles: Rect,
    picture: Rect,
    /// The area left of the picture: the labels, and then one column for ticks or for the bands of heads.
    row_ruler: Rect,
    column_ruler: Rect,
    row_profile: Rect,
    column_profile: Rect,
    legend: Rect,
    status: Rect,
}

impl Areas {
    fn new(mut area: Rect, [down, across]: &[AxisKind; 2]) -> Self {
        let is_roomy = area.height > 12;
        let status = area.cut_bottom(1);
        let legend = area.cut_bottom(is_roomy.into());
        let titles = area.cut_top(is_roomy.into());
        let token_width = if down.tokens.is_some() { TOKEN_WIDTH + 1 } else { 0 };
        let widest_head =
            down.split.as_ref().map_or(0, |split| split.short_name(0).len() + split.count.ilog10() as usize);
        let left = area.cut_left((down.len.to_string().len().max(widest_head) + token_width + 1) as u16);
        area.cut_right(PROFILE_WIDTH + 1);
        let column_ruler = area.cut_top(1 + u16::from(is_roomy && across.split.is_some()));
        let (mut picture, profile_rows) = if down.len == 1 {
            // A vector needs no height, so its profile gets it.
            ({ area }.cut_top(2), 12)
        } else {
            let profile_rows = if area.height > 20 { 2 } else { u16::from(is_roomy) };
            ({ area }.cut_top(area.height - profile_rows), profile_rows)
        };
        picture.height = in_whole_heads(picture.height, down);
        picture.width = in_whole_heads(picture.width, across);
        area.cut_top(picture.height);
        let beside_picture = |x: u16, width: u16| Rect { x, width, ..picture };
        Self {
            titles,
            picture,
            row_ruler: beside_picture(left.x, left.width),
            column_ruler: Rect { width: picture.width, ..column_ruler },
            row_profile: if down.len == 1 {
                Rect::ZERO
            } else {
                beside_picture(picture.right() + 1, PROFILE_WIDTH)
            },
            column_profile: Rect { width: picture.width, ..area.cut_top(profile_rows) },
            legend,
            status,
        }
    }
}

/// Rounds `cells` down to a multiple of the number of heads, so that no cell mixes two heads. Returns `cells` unchanged
/// if rounding would lose more than a quarter.
fn in_whole_heads(cells: u16, meaning: &AxisKind) -> u16 {
    let heads = meaning.split.as_ref().map_or(1, |split| split.count.clamp(1, u16::MAX.into()) as u16);
    let spare = cells % heads;
    if spare <= cells / 4 { cells - spare } else { cells }
}

impl HeatmapView {
    pub(super) fn draw_matrix(
        &self,
        canvas: &mut Canvas,
        area: Rect,
        target: &Target,
        subject: &Subject,
        at: u64,
    ) {
        let meanings = meanings(subject, &target.axes, target.tokens(canvas).as_ref());
        let areas = Areas::new(area, &meanings);
        let picture = areas.picture;
        let pane_size =
            PaneSize { rows: picture.height.into(), columns: picture.width.into(), ..PaneSize::default() };
        canvas.report(pane_size);
        if picture.is_empty() {
            return;
        }
        let framing = self.framing(subject, at, pane_size);
        draw_titles(canvas, areas.titles, &meanings, slice_name(target, subject, &framing, at));
        draw_row_ruler(canvas, areas.row_ruler, &framing.down, &meanings[0]);
        draw_column_ruler(canvas, areas.column_ruler, &framing.across, &meanings[1]);
        let Some(map) = canvas.answer(picture, self.picture(subject, at, pane_size)) else { return };
        let scale = map.colour_scale(self.is_stretched);
        paint(canvas, picture, &map, scale);
        draw_profiles(canvas, &areas, &map);
        if canvas.is_focused() || at > 0 {
            let (y, x) = framing.cursor_cell();
            canvas.put(picture.x + x as u16, picture.y + y as u16, '+', theme::CURSOR.patch(theme::STRONG));
        }
        canvas.line(areas.status, status(&areas, &framing, &map, &meanings));
        canvas.line(areas.legend, legend(canvas.colors, scale, map.pooling, areas.legend.width));
    }
}

/// Returns the name of the expert or slice in view, if the tensor or its layer has several.
fn slice_name(target: &Target, subject: &Subject, framing: &Framing, at: u64) -> Option<String> {
    let (rows, columns) = plane(subject);
    let slices = subject.tensor.len() / (rows * columns);
    let is_one_of_several = slices > 1 || target.axes.siblings.is_some();
    let plain = || format!("slice {} of {slices}", framing.first_row / rows);
    is_one_of_several.then(|| target.axes.place_name(subject.tensor.shape(), at).unwrap_or_else(plain))
}

fn draw_titles(canvas: &mut Canvas, row: Rect, [down, across]: &[AxisKind; 2], slice: Option<String>) {
    let mut line = Vec::from_iter(slice.map(|name| Span::styled(name + "   ", theme::KEY)));
    if down.len > 1 {
        line.extend([Span::styled("↓ ", theme::DIM), down.title("rows").into(), "   ".into()]);
    }
    line.extend([
        Span::styled("→ ", theme::DIM),
        across.title(if down.len > 1 { "columns" } else { "values" }).into(),
    ]);
    canvas.line(row, line);
}

fn legend(colors: Colors, scale: ColourScale, pooling: Pooling, width: u16) -> Vec<Span<'static>> {
    let sample = |share: f64| {
        let value = scale.value_at(share);
        (scale.colour(value), bars::shade(scale.strength(value)))
    };
    let mut legend = bars::ramp(colors, [significant(scale.low, 3), significant(scale.high, 3)], sample);
    let room = usize::from(width).saturating_sub(legend.iter().map(Span::width).sum());
    let captions = [format!("   {} of each cell", pooling.name()), format!("   {}", pooling.short_name())];
    legend.extend(
        captions.into_iter().find(|text| text.len() <= room).map(|text| Span::styled(text, theme::DIM)),
    );
    legend
}

/// Returns the style of the band beside character `cell`. It changes from each labelled head to the next.
fn band_style(axis: &Viewport, ticks: &[(u64, String)], cell: u16) -> Style {
    let passed = ticks.iter().filter(|(index, _)| axis.cell_of(*index) as u16 <= cell).count();
    if passed % 2 == 1 { theme::ACCENT } else { theme::FRAME }
}

fn draw_row_ruler(canvas: &mut Canvas, mut area: Rect, axis: &Viewport, meaning: &AxisKind) {
    if meaning.len == 1 || area.width < 2 {
        return;
    }
    let edge = area.cut_right(1);
    let has_heads = meaning.heads_in(&axis.shown).is_some();
    let has_row_per_token = meaning.tokens.is_some() && !axis.is_pooled(1);
    let labels_every_row = has_heads || has_row_per_token;
    let ticks = meaning.ticks(&axis.shown, if labels_every_row { axis.cells } else { axis.cells / 3 });
    for (index, label) in &ticks {
        let y = area.y + axis.cell_of(*index) as u16;
        let mut row = Rect { y, height: 1, ..area };
        if let Some(token) = meaning.token(*index, TOKEN_WIDTH) {
            canvas.line(row.cut_left(TOKEN_WIDTH as u16), Span::styled(token, theme::GOOD));
        }
        canvas.line(row, Line::styled(&**label, theme::DIM).right_aligned());
        canvas.put(edge.x, y, '╶', theme::FRAME);
    }
    for cell in (0..area.height).filter(|_| has_heads) {
        canvas.put(edge.x, edge.y + cell, '▌', band_style(axis, &ticks, cell));
    }
}

fn draw_column_ruler(canvas: &mut Canvas, mut area: Rect, axis: &Viewport, meaning: &AxisKind) {
    let labels = area.cut_top(1);
    let has_heads = meaning.heads_in(&axis.shown).is_some();
    let label_width = if has_heads { 4 } else { meaning.len.to_string().len() + 4 };
    let ticks = meaning.ticks(&axis.shown, axis.cells / label_width);
    for (index, label) in &ticks {
        let place = Rect { x: labels.x + axis.cell_of(*index) as u16, width: label.width() as u16, ..labels };
        if place.right() <= labels.right() {
            canvas.line(place, Span::styled(&**label, theme::DIM));
        }
    }
    for cell in (0..area.width).filter(|_| has_heads && !area.is_empty()) {
        canvas.put(area.x + cell, area.y, '▂', band_style(axis, &ticks, cell));
    }
}

/// Returns the status line: the indices under the cursor, their value, and their head or token.
fn status(
    areas: &Areas,
    framing: &Framing,
    map: &Heatmap,
    [down, across]: &[AxisKind; 2],
) -> Vec<Span<'static>> {
    let (y, x) = framing.cursor_cell();
    let rows = as_slice(framing.down.covered(y));
    let columns = as_slice(framing.across.covered(x));
    let mut line = vec![
        Span::styled(format!("[{rows}, {columns}] "), theme::ACCENT),
        Span::styled(significant(stronger(pixels(map, areas.picture, x, y)), 4), theme::STRONG),
    ];
    for (meaning, index) in [(down, framing.row), (across, framing.column)] {
        let head = meaning.split.as_ref().map(|split| split.name(index / split.size));
        line.extend(
            head.or(meaning.token(index, 20)).map(|name| Span::styled(format!("  {name}"), theme::GOOD)),
        );
    }
    line.push(Span::styled(format!("   largest cell {}", significant(map.largest, 4)), theme::DIM));
    line
}

fn as_slice(range: Range<u64>) -> String {
    if count(&range) == 1 { range.start.to_string() } else { format!("{}:{}", range.start, range.end) }
}

/// Returns the values in the upper and the lower half of the character at `x`, `y`.
fn pixels(map: &Heatmap, area: Rect, x: usize, y: usize) -> [f64; 2] {
    let band = |bands: Bands, pixel: usize, pixels: u16| {
        Viewport { shown: 0..bands.count as u64, cells: pixels.into() }.covered(pixel).start as usize
    };
    let column = band(map.columns, x, area.width);
    [2 * y, 2 * y + 1]
        .map(|pixel| map.cells[band(map.rows, pixel, 2 * area.height) * map.columns.count + column])
}

fn stronger([a, b]: [f64; 2]) -> f64 {
    if a.abs().total_cmp(&b.abs()).is_ge() { a } else { b }
}

fn paint(canvas: &mut Canvas, area: Rect, map: &Heatmap, scale: ColourScale) {
    for position in area.positions() {
        let x = usize::from(position.x - area.x);
        let y = usize::from(position.y - area.y);
        let (glyph, style) = character(pixels(map, area, x, y), scale, canvas.colors);
        canvas.put(position.x, position.y, glyph, style);
        canvas.clickable(Rect::new(position.x, position.y, 1, 1), Action::PickCell(y, x));
    }
}

fn character(halves: [f64; 2], scale: ColourScale, colors: Colors) -> (char, Style) {
    let value = stronger(halves);
    if !value.is_finite() {
        return ('!', theme::CURSOR.bg(theme::color(palette::NON_FINITE)).patch(theme::STRONG));
    }
    if colors == Colors::None {
        return (bars::shade(scale.strength(value)), theme::PLAIN);
    }
    let [upper, lower] = halves.map(|value| theme::color(scale.colour(value)));
    ('▀', Style::new().fg(upper).bg(lower))
}

/// Draws bars for each whole row and column in the margins, so that an outlier channel stands out.
fn draw_profiles(canvas: &mut Canvas, areas: &Areas, map: &Heatmap) {
    let below = areas.column_profile;
    for (x, (share, style)) in profile_bars(&map.column_profile, below.width).into_iter().enumerate() {
        // Not quite full, which keeps the bars apart from the picture.
        bars::upright(canvas, below, x as u16, share * 0.9, style);
    }
    let mut beside = areas.row_profile;
    let heading = |whose: &str| Span::styled(format!("{whose} {}", map.pooling.short_name()), theme::DIM);
    canvas.line(Rect { y: beside.y.saturating_sub(1), ..beside }, heading("row"));
    canvas
        .line(Rect { x: below.right() + 1, width: PROFILE_WIDTH, ..{ below }.cut_bottom(1) }, heading("col"));
    for (share, style) in profile_bars(&map.row_profile, beside.height) {
        canvas.line(beside.cut_top(1), Span::styled(human::bar(share, PROFILE_WIDTH.into()), style));
    }
}

/// Returns a bar for each of `cells` characters: its length as a fraction of the longest, and its style.
fn profile_bars(profile: &[f64], cells: u16) -> Vec<(f64, Style)> {
    let magnitudes = profile.iter().map(|value| value.abs());
    let largest = magnitudes.filter(|value| value.is_finite()).fold(f64::MIN_POSITIVE, f64::max);
    let axis = Viewport { shown: 0..profile.len() as u64, cells: cells.into() };
    let bar = |cell| {
        let peak = axis.covered(cell).map(|band| profile[band as usize]).fold(0.0, |a, b| stronger([a, b]));
        if peak.is_finite() { (peak.abs() / largest, theme::DIM) } else { (1.0, theme::BAD) }
    };
    (0..axis.cells).map(bar).collect()
}
