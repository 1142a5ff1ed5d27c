//! A grid of roles by layers, for one model, a planned cast or a comparison.

mod view;

use std::collections::BTreeMap;

use ratatui::style::Style;
use ratatui::text::Span;

use super::bars::{self, RISING};
use super::cursor::Cursor;
use super::scale::Scale;
use crate::analysis::layers::{LayerMap, Role};
use crate::display::palette;
use crate::tui::drawing::canvas::{Canvas, PaneSize};
use crate::tui::drawing::theme;
use crate::tui::events::action::{Action, Motion};

/// The most layers that are shown. No real model has more.
const MOST_LAYERS: usize = 4096;

/// What one item shows. A cell with several items shows the greatest.
#[derive(Debug, Clone, Copy, PartialEq, PartialOrd)]
pub enum CellValue {
    Pending,
    /// A category, such as a type, as an index into [`MapView::kinds`].
    Kind(usize),
    Amount(f64),
    Alarm,
}

pub struct MapView {
    pub map: LayerMap,
    /// The names that cells of [`CellValue::Kind`] show.
    pub kinds: Vec<String>,
    role: Cursor,
    layer: usize,
    /// The value of each cell and the item that it comes from, by role and then by layer.
    cells: Vec<BTreeMap<usize, (CellValue, usize)>>,
    scale: Option<Scale>,
}

impl MapView {
    pub fn new(map: LayerMap) -> Self {
        Self { map, kinds: Vec::new(), role: Cursor::default(), layer: 0, cells: Vec::new(), scale: None }
    }

    pub fn fill(&mut self, read: impl Fn(usize) -> CellValue) {
        let greatest = |items: &Vec<usize>| {
            let values = items.iter().map(|&item| (read(item), item));
            values.reduce(|best, next| if next.0 > best.0 { next } else { best })
        };
        let row = |role: &Role| {
            let cells = role.cells.range(..MOST_LAYERS);
            cells.filter_map(|(&layer, items)| Some((layer, greatest(items)?))).collect()
        };
        self.cells = self.map.roles.iter().map(row).collect();
        self.scale =
            Scale::of(self.cells.iter().flat_map(BTreeMap::values).filter_map(|cell| match cell.0 {
                CellValue::Amount(amount) => Some(amount),
                _ => None,
            }));
    }

    pub fn go_to_greatest(&mut self) {
        let mut greatest = None;
        for (role, cells) in self.cells.iter().enumerate() {
            for (&layer, &(value, _)) in cells {
                if Some(value) > greatest {
                    greatest = Some(value);
                    self.role.at = role;
                    self.layer = layer;
                }
            }
        }
    }

    /// Puts the cursor on the cell that has `item`.
    pub fn go_to(&mut self, item: usize) {
        for (place, role) in self.map.roles.iter().enumerate() {
            if let Some((&layer, _)) = role.cells.iter().find(|(_, items)| items.contains(&item)) {
                self.role.at = place;
                self.layer = layer;
            }
        }
    }

    fn layers(&self, role: usize) -> usize {
        self.map
            .roles
            .get(role)
            .map_or(1, |role| self.map.stacks[role.stack].layers.len().clamp(1, MOST_LAYERS))
    }

    fn layer(&self) -> usize {
        self.layer.min(self.layers(self.role.at) - 1)
    }

    fn cell(&self, role: usize, layer: usize) -> Option<(CellValue, usize)> {
        self.cells.get(role)?.get(&layer).copied()
    }

    /// Returns the item that the cell under the cursor shows, its value, and how many items the cell has.
    pub fn current(&self) -> Option<(usize, CellValue, usize)> {
        let (value, item) = self.cell(self.role.at, self.layer())?;
        Some((item, value, self.map.roles[self.role.at].cells[&self.layer()].len()))
    }

    /// Applies a motion or a click. `pane_size.columns` is the number of roles in a panel, or 0 if there is only one
    /// panel.
    pub fn apply(&mut self, action: Action, pane_size: PaneSize) {
        let has_panels = pane_size.columns > 0;
        let is_at_the_end = self.layer() + 1 == self.layers(self.role.at);
        match action {
            Action::Move(Motion::Left)
                if has_panels && self.layer() == 0 && self.role.at >= pane_size.columns =>
            {
                self.role.at -= pane_size.columns;
                self.layer = MOST_LAYERS;
            }
            Action::Move(Motion::Right)
                if has_panels && is_at_the_end && self.role.at + 1 < self.map.roles.len() =>
            {
                self.role.at = (self.role.at + pane_size.columns).min(self.map.roles.len() - 1);
                self.layer = 0;
            }
            Action::Move(Motion::Left) => self.layer = self.layer().saturating_sub(1),
            Action::Move(Motion::Right) => self.layer = self.layer() + 1,
            Action::PickCell(role, layer) => {
                self.role.at = role;
                self.layer = layer;
            }
            _ => self.role.apply(action, pane_size.rows, self.map.roles.len()),
        }
    }

    /// Returns the legend for a map of amounts. `text` formats the ends of the scale.
    pub fn legend(&self, canvas: &Canvas, text: impl Fn(f64) -> String) -> Vec<Span<'static>> {
        let mut legend = Vec::new();
        if let Some(scale) = self.scale {
            let sample = |share| (palette::sequential(share), RISING[bars::eighths(share, 1).max(1)]);
            legend = bars::ramp(canvas.colors, [scale.low, scale.high].map(text), sample);
            legend
                .push(Span::styled(if scale.is_logarithmic() { " log scale   " } else { "   " }, theme::DIM));
        }
        legend.extend([
            Span::styled("· zero   ", theme::DIM),
            Span::styled("!", theme::BAD),
            Span::styled(" fault", theme::DIM),
        ]);
        legend
    }

    /// Returns the height of the whole map in one panel, with one row for each role.
    pub fn height(&self) -> u16 {
        (self.map.roles.len() + 2 * self.map.stacks.len()).min(1000) as u16
    }
}

pub fn kind_style(kind: usize) -> Style {
    Style::new().fg(theme::color([16, 18, 24])).bg(theme::color(bars::category(kind)))
}
