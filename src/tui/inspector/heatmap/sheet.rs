//! A convolution as a sheet of filters: which tiles are in view, and how they are drawn.

use ratatui::layout::Rect;
use ratatui::text::{Line, Span};

use crate::analysis::filters::{FilterSheet, Kernels, TileKind, TileWindow};
use crate::display::human::{self, significant};
use crate::display::palette::{self, Raster};
use crate::engine::Subject;
use crate::engine::queries::Filters;
use crate::tui::drawing::canvas::{Canvas, Cut, PaneSize};
use crate::tui::drawing::theme;
use crate::tui::events::action::{Action, Motion};
use crate::tui::widgets::bars;
use crate::tui::widgets::cursor::{moved, window};
use crate::tui::widgets::table::scrollbar;

/// The gap between tiles in pixels. A character is one pixel wide and two high.
const GAP: usize = 1;
const GREATEST_ZOOM: usize = 8;
/// The least side of a tile in pixels at the default zoom. Smaller tiles cannot be read.
const LEAST_TILE: u64 = 6;

#[derive(Default)]
pub struct SheetView {
    /// The side of one value in pixels. `None` chooses the largest at which all tiles fit.
    zoom: Option<usize>,
    /// The first row and column of tiles in view.
    origin: (u64, u64),
}

/// The tiles in view, and their size.
struct TileLayout {
    window: TileWindow,
    zoom: usize,
    all_rows: u64,
}

/// Returns whether each filter has a row of tiles to itself. Otherwise the tiles run on like text.
pub fn has_row_for_each_filter(kernels: Kernels) -> bool {
    kernels.tiles_per_filter > 1 && kernels.kind == TileKind::Channel
}

/// Returns a caption such as `64 filters of 7 × 7, in colour`.
pub fn caption(kernels: Kernels) -> String {
    let Kernels { height, width, tiles_per_filter, .. } = kernels;
    let filters = human::counted(kernels.filters, "filter");
    match kernels.kind {
        TileKind::Colour if tiles_per_filter > 1 => {
            format!("{filters} of {height} × {width}, in colour, {tiles_per_filter} frames each")
        }
        TileKind::Colour => format!("{filters} of {height} × {width}, in colour"),
        TileKind::Channel if tiles_per_filter > 1 => {
            format!("{filters} down, {tiles_per_filter} channels across, each {height} × {width}")
        }
        TileKind::Channel => format!("{filters} of {height} × {width}"),
        TileKind::Taps => format!("{filters}, each {height} taps down and {width} channels across"),
    }
}

impl SheetView {
    fn layout(&self, kernels: Kernels, tile: u64, pane_size: PaneSize) -> TileLayout {
        let at_zoom = |zoom: usize| {
            let (pitch_x, pitch_y) = FilterSheet::pitch(kernels, zoom, GAP);
            let fit_across = ((pane_size.columns + GAP) / pitch_x).max(1) as u64;
            let fit_down = ((2 * pane_size.rows + GAP) / pitch_y).max(1) as u64;
            let across = if has_row_for_each_filter(kernels) { kernels.tiles_per_filter } else { fit_across };
            let all_rows = kernels.tiles().div_ceil(across);
            let rows = window(tile / across, self.origin.0, fit_down, all_rows);
            let columns = window(tile % across, self.origin.1, fit_across, across);
            TileLayout { window: TileWindow { across, rows, columns }, zoom, all_rows }
        };
        let shows_all = |TileLayout { window, all_rows, zoom }: &TileLayout| {
            let fits_one = kernels.width as usize * zoom <= pane_size.columns
                && kernels.height as usize * zoom <= 2 * pane_size.rows;
            fits_one && window.rows == (0..*all_rows) && window.columns == (0..window.across)
        };
        let least = LEAST_TILE.div_ceil(kernels.width.max(kernels.height)) as usize;
        match self.zoom {
            Some(zoom) => at_zoom(zoom),
            None => (1..=GREATEST_ZOOM).rev().map(at_zoom).find(shows_all).unwrap_or_else(|| at_zoom(least)),
        }
    }

    /// Applies `action` to the view and to the cursor at element `at`, and returns the cursor's new position.
    pub fn apply(&mut self, action: Action, kernels: Kernels, at: u64, pane_size: PaneSize) -> u64 {
        let tile = kernels.tile_at(at);
        let TileLayout { window, zoom, all_rows } = self.layout(kernels, tile, pane_size);
        self.origin = (window.rows.start, window.columns.start);
        let page = window.rows.end - window.rows.start;
        let to = match action {
            Action::Move(Motion::Left) => tile.saturating_sub(1),
            Action::Move(Motion::Right) => tile + 1,
            Action::Move(motion) => {
                moved(tile / window.across, motion, page, all_rows) * window.across + tile % window.across
            }
            Action::StepSlice(by) => tile.saturating_add_signed(by * kernels.tiles_per_filter as i64),
            Action::Pick(picked) => picked,
            _ => tile,
        };
        match action {
            Action::Zoom(by) => {
                self.zoom = Some(zoom.saturating_add_signed(by as isize).clamp(1, GREATEST_ZOOM))
            }
            Action::WholeRange => self.zoom = None,
            _ => {}
        }
        if to == tile { at } else { kernels.start_of(to.min(kernels.tiles() - 1)) }
    }

    pub fn draw(
        &self,
        canvas: &mut Canvas,
        mut area: Rect,
        subject: &Subject,
        kernels: Kernels,
        at: u64,
        shares_scale: bool,
    ) {
        canvas.line(area.cut_top(1), Span::styled(caption(kernels), theme::DIM));
        let status = area.cut_bottom(1);
        let pane_size =
            PaneSize { rows: area.height.into(), columns: area.width.into(), ..PaneSize::default() };
        canvas.report(pane_size);
        let current = kernels.tile_at(at);
        let TileLayout { mut window, zoom, all_rows } = self.layout(kernels, current, pane_size);
        let page = (window.rows.end - window.rows.start) as usize;
        let in_lines = |rows: u64| (rows as usize).saturating_mul(pane_size.rows) / page;
        scrollbar(canvas, area, in_lines(window.rows.start), in_lines(all_rows));
        // The next row shows as far as there is room.
        window.rows.end = all_rows.min(window.rows.end + 1);
        let query = Filters { subject: subject.clone(), kernels, window: window.clone() };
        let Some(sheet) = canvas.answer(area, query) else { return };

        let picture = sheet.paint(zoom, GAP, shares_scale);
        let (pitch_x, pitch_y) = FilterSheet::pitch(kernels, zoom, GAP);
        let corner = |tile: u64| {
            let column = (tile % window.across - window.columns.start) as usize;
            (column * pitch_x, (tile / window.across - window.rows.start) as usize * pitch_y)
        };
        let mut page = Raster::new(pane_size.columns, 2 * pane_size.rows);
        if canvas.is_focused() || at > 0 {
            // The cursor is a frame in the gaps around its tile.
            let (x, y) = corner(current);
            let (left, top) = (x.saturating_sub(GAP), y.saturating_sub(GAP));
            page.fill(left, top, x + pitch_x - left, y + pitch_y - top, theme::WHITE);
        }
        page.paste(0, 0, &picture);
        canvas.raster(area, &page);
        for tile in &sheet.tiles {
            let (x, y) = corner(tile.index);
            let place = Rect::new(
                area.x + x as u16,
                area.y + (y / 2) as u16,
                pitch_x as u16,
                pitch_y.div_ceil(2) as u16,
            );
            canvas.clickable(place.intersection(area), Action::Pick(tile.index));
        }
        let largest = sheet.tiles.iter().find(|tile| tile.index == current).map_or(0.0, |tile| tile.largest);
        draw_status(canvas, status, kernels, current, largest, shares_scale);
    }
}

fn draw_status(
    canvas: &mut Canvas,
    mut row: Rect,
    kernels: Kernels,
    tile: u64,
    largest: f64,
    shares_scale: bool,
) {
    let mut name = format!("filter {}", tile / kernels.tiles_per_filter);
    if has_row_for_each_filter(kernels) {
        name += &format!(", channel {}", tile % kernels.tiles_per_filter);
    }
    let line = Line::from(vec![
        Span::styled(name, theme::ACCENT),
        Span::styled("  max |x| ", theme::DIM),
        Span::styled(significant(largest, 3), theme::STRONG),
    ]);
    canvas.line(row.cut_left(line.width() as u16 + 2), line);
    let mut legend = vec![Span::styled(if shares_scale { "one scale" } else { "each to scale" }, theme::DIM)];
    if kernels.kind != TileKind::Colour && row.width >= 36 {
        let sample = |share: f64| (palette::diverging(2.0 * share - 1.0), bars::shade(2.0 * share - 1.0));
        legend = [bars::ramp(canvas.colors, ["−".into(), "+  ".into()], sample), legend].concat();
    }
    canvas.line(row, Line::from(legend).right_aligned());
}
