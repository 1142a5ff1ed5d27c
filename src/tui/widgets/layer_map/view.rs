//! Draws a map. Where layers are few and roles many, it runs on in panels side by side, as a newspaper does.

use std::ops::Range;

use ratatui::layout::Rect;
use ratatui::text::{Line, Span};

use super::{CellValue, MapView, kind_style};
use crate::display::palette;
use crate::tui::drawing::canvas::{Canvas, Cut, PaneSize};
use crate::tui::drawing::theme;
use crate::tui::events::action::Action;
use crate::tui::widgets::cursor::window;
use crate::tui::widgets::table::scrollbar;
use crate::tui::widgets::{bars, names};

const WIDEST_CELL: u16 = 8;
/// A second panel is not worth cells that are too narrow for the name of a type.
const LEAST_CELL_IN_PANELS: usize = 5;
const WIDEST_LABEL_IN_PANELS: usize = 44;
const GUTTER: u16 = 3;

/// The sizes that all panels share.
#[derive(Clone, Copy)]
struct PanelSizes {
    panels: usize,
    label: u16,
    cell: u16,
    /// The number of screen rows for one role.
    rows: u16,
}

impl MapView {
    pub fn draw(&self, canvas: &mut Canvas, mut area: Rect) {
        let roles = self.map.roles.len();
        let sizes = self.sizes(area);
        let panel_width = (area.width + GUTTER) / sizes.panels as u16;
        let height = self.panel_height(area, sizes);
        let mut first = self.first_shown(height, sizes);
        let per_panel = self.fitting(first, height, sizes.rows).len();
        canvas.report(PaneSize {
            rows: per_panel,
            columns: if sizes.panels > 1 { per_panel } else { 0 },
            len: roles,
            position: None,
        });
        if first > 0 || self.end_of_page(first, height, sizes) < roles {
            // The bar counts in rows of the screen, and the map in roles.
            let len = usize::from(area.height) * roles / (per_panel * sizes.panels).max(1) + 1;
            scrollbar(canvas, area, (first * len / roles).min(len.saturating_sub(area.height.into())), len);
        }
        for _ in 0..sizes.panels {
            let mut panel = area.cut_left(panel_width);
            panel.width = panel.width.min(panel_width.saturating_sub(GUTTER));
            let shown = self.fitting(first, height, sizes.rows);
            first = shown.end;
            self.draw_panel(shown, sizes, canvas, panel);
        }
    }

    /// Returns the rows that it fills of `area`.
    pub fn rows_needed(&self, area: Rect) -> u16 {
        self.panel_height(area, self.sizes(area))
    }

    fn sizes(&self, area: Rect) -> PanelSizes {
        let width = usize::from(area.width);
        let longest_name = self.map.roles.iter().map(|role| role.name.len()).max().unwrap_or(0).max(8);
        let layers = self.map.stacks.iter().map(|stack| stack.layers.len()).max().unwrap_or(0).max(1);
        let least_panel = (longest_name * 4 / 5).min(WIDEST_LABEL_IN_PANELS)
            + 2
            + layers * LEAST_CELL_IN_PANELS
            + usize::from(GUTTER);
        let wanted = self.height().div_ceil(area.height.max(1));
        let panels = ((width + usize::from(GUTTER)) / least_panel).min(wanted.into()).max(1);
        let panel_width = (width + usize::from(GUTTER)) / panels - usize::from(GUTTER).min(width);
        let left_by_cells = panel_width.saturating_sub(layers * LEAST_CELL_IN_PANELS);
        let label = (longest_name + 2).min(left_by_cells.max(panel_width / 3).max(10));
        let cell = (panel_width.saturating_sub(label) / layers).clamp(1, WIDEST_CELL.into());
        // Bars gain from a second row, and names do not.
        let has_room = usize::from(self.height()) + self.map.roles.len() <= area.height.into();
        let rows = if has_room && self.scale.is_some() { 2 } else { 1 };
        PanelSizes { panels, label: label as u16, cell: cell as u16, rows }
    }

    /// Returns the least height in which the panels hold every role, or all that there is.
    fn panel_height(&self, area: Rect, sizes: PanelSizes) -> u16 {
        let holds_all = |&height: &u16| self.end_of_page(0, height, sizes) == self.map.roles.len();
        (1..area.height).find(holds_all).unwrap_or(area.height)
    }

    fn starts_stack(&self, role: usize, first: usize) -> bool {
        role == first || self.map.roles[role].stack != self.map.roles[role - 1].stack
    }

    /// Returns the roles from `first` on that a panel holds, with a heading above each stack and a blank row between.
    fn fitting(&self, first: usize, height: u16, rows: u16) -> Range<usize> {
        let mut used = 0;
        for role in first..self.map.roles.len() {
            used += rows + u16::from(self.starts_stack(role, first)) * if role == first { 1 } else { 2 };
            if used > height {
                return first..role;
            }
        }
        first..self.map.roles.len()
    }

    fn end_of_page(&self, first: usize, height: u16, sizes: PanelSizes) -> usize {
        (0..sizes.panels).fold(first, |first, _| self.fitting(first, height, sizes.rows).end)
    }

    /// Returns the first role in view. A single panel scrolls by rows, and several turn a page at a time.
    fn first_shown(&self, height: u16, sizes: PanelSizes) -> usize {
        let is_paged = sizes.panels > 1;
        let per_panel = self.fitting(0, height, sizes.rows).len();
        let mut first = if is_paged { 0 } else { self.role.window(per_panel, self.map.roles.len()).start };
        loop {
            let end = self.end_of_page(first, height, sizes);
            if self.role.at < end || first >= self.role.at {
                return first;
            }
            first = if is_paged { end.max(first + 1) } else { first + 1 };
        }
    }

    fn draw_panel(&self, roles: Range<usize>, sizes: PanelSizes, canvas: &mut Canvas, mut area: Rect) {
        let room = usize::from(sizes.label).saturating_sub(2);
        let labels = names::distinctly(self.map.roles[roles.clone()].iter().map(|role| (&*role.name, room)));
        let fit = u64::from(area.width.saturating_sub(sizes.label) / sizes.cell);
        for (role, label) in roles.clone().zip(labels) {
            let count = self.layers(role) as u64;
            let at = (self.layer as u64).min(count - 1);
            let layers = window(at, at.saturating_sub(fit / 2), fit, count);
            let layers = layers.start as usize..layers.end as usize;
            if self.starts_stack(role, roles.start) {
                area.cut_top((role > roles.start).into());
                self.draw_heading(role, layers.clone(), sizes, canvas, area.cut_top(1));
            }
            let mut row = area.cut_top(sizes.rows);
            let style = if role == self.role.at { theme::KEY } else { theme::PLAIN };
            canvas.line(row.cut_left(sizes.label).cut_bottom(1), Span::styled(label, style));
            // What is outside the layers has one cell, and the room of all.
            let cell = if count == 1 { row.width.min(WIDEST_CELL) } else { sizes.cell };
            self.draw_role(role, layers, cell, canvas, row);
        }
    }

    fn draw_heading(
        &self,
        role: usize,
        layers: Range<usize>,
        sizes: PanelSizes,
        canvas: &mut Canvas,
        mut row: Rect,
    ) {
        let stack = &self.map.stacks[self.map.roles[role].stack];
        let Some(last) = stack.layers.last() else {
            return canvas.line(row, Span::styled("outside the layers", theme::DIM));
        };
        let name = names::fitted(&stack.name, usize::from(sizes.label).saturating_sub(2));
        canvas.line(row.cut_left(sizes.label), Span::styled(name, theme::DIM));
        let digits = last.to_string().len() as u16;
        let step = [1, 2, 5, 10].into_iter().find(|step| step * sizes.cell > digits).unwrap_or(25);
        for layer in layers.step_by(step.into()) {
            canvas.line(
                row.cut_left(step * sizes.cell),
                Line::styled(stack.layers[layer].to_string(), theme::DIM),
            );
        }
    }

    fn draw_role(&self, role: usize, layers: Range<usize>, cell: u16, canvas: &mut Canvas, row: Rect) {
        let value = |layer: usize| self.cell(role, layer).map(|cell| cell.0);
        let place = |layer: usize, count: usize| {
            Rect { x: row.x + (layer - layers.start) as u16 * cell, width: count as u16 * cell, ..row }
                .intersection(row)
        };
        let all: Vec<usize> = layers.clone().collect();
        // Neighbours of one type share a band, which has room for its name where a cell has not.
        let is_one_band = |&a: &usize, &b: &usize| {
            cell < WIDEST_CELL && matches!(value(a), Some(CellValue::Kind(_))) && value(a) == value(b)
        };
        for band in all.chunk_by(is_one_band) {
            self.draw_value(value(band[0]), cell, canvas, place(band[0], band.len()));
        }
        for layer in all {
            canvas.clickable(place(layer, 1), Action::PickCell(role, layer));
            if (role, layer) == (self.role.at, self.layer()) {
                self.draw_cursor(value(layer), canvas, place(layer, 1));
            }
        }
    }

    fn draw_value(&self, value: Option<CellValue>, cell: u16, canvas: &mut Canvas, mut area: Rect) {
        let is_kind = matches!(value, Some(CellValue::Kind(_)));
        area.cut_right(u16::from(if is_kind { usize::from(cell) >= LEAST_CELL_IN_PANELS } else { cell > 2 }));
        let foot = { area }.cut_bottom(1);
        match value {
            None => {}
            Some(CellValue::Pending) => canvas.line(foot, Span::styled("…", theme::FRAME)),
            Some(CellValue::Alarm) => {
                canvas.line(foot, Span::styled("!".repeat(area.width.into()), theme::BAD))
            }
            Some(CellValue::Amount(0.0)) => canvas.line(foot, Span::styled("·", theme::DIM)),
            Some(CellValue::Amount(amount)) => {
                let share = self.scale.map_or(1.0, |scale| scale.share(amount));
                let style = theme::color(palette::sequential(share)).into();
                for x in 0..area.width {
                    bars::upright(canvas, area, x, 0.2 + 0.67 * share, style);
                }
            }
            Some(CellValue::Kind(kind)) => {
                canvas.tint(foot, kind_style(kind));
                canvas.line(foot, Span::styled(self.kind_name(kind, foot.width.into()), kind_style(kind)));
            }
        }
    }

    fn draw_cursor(&self, value: Option<CellValue>, canvas: &mut Canvas, mut area: Rect) {
        let mut foot = area.cut_bottom(1);
        let is_kind = matches!(value, Some(CellValue::Kind(_)));
        foot.cut_right(u16::from(if is_kind {
            usize::from(foot.width) >= LEAST_CELL_IN_PANELS
        } else {
            foot.width > 2
        }));
        // The name of a type stays readable under the cursor.
        if !is_kind {
            canvas.line(foot, format!("{:^1$}", "◆", foot.width.into()));
        }
        canvas.cursor(foot);
    }

    fn kind_name(&self, kind: usize, width: usize) -> String {
        abbreviated(self.kinds.get(kind).map_or("", |name| name), width)
    }
}

/// Returns the name of a type in `width` columns: `Q4_K`, `Q4K`, `4K`, `4`, or `FP8_BLOCK`, `FP8`, `8`.
fn abbreviated(name: &str, width: usize) -> String {
    let joined = name.replace('_', "");
    let (first_word, rest) = name.split_once('_').unwrap_or((name, ""));
    let without_letters = |text: &str| text.trim_start_matches(char::is_alphabetic).to_owned();
    // A letter after the digits tells `Q4_K` from `Q4_0`, while a word there would be cut to nonsense.
    let short = if rest.len() <= 2 { without_letters(&joined) } else { first_word.into() };
    let forms = [name.into(), joined, short, without_letters(first_word)];
    let fitting = forms.into_iter().find(|form| !form.is_empty() && form.len() <= width);
    fitting.unwrap_or_else(|| name.chars().take(width).collect())
}
