//! A grid of roles by layers, for one model or for a comparison.

use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::{Line, Span};

use super::bars::{self, RISING};
use super::cursor::{Cursor, window};
use super::table::{fitted, scrollbar};
use crate::analysis::layers::{LayerMap, Role};
use crate::human::significant;
use crate::palette;
use crate::tui::action::{Action, Motion};
use crate::tui::canvas::{Canvas, Cut, Extent};
use crate::tui::theme;

/// What one item shows. A cell with several items shows the greatest.
#[derive(Debug, Clone, Copy, PartialEq, PartialOrd)]
pub enum Reading {
    Pending,
    /// By its place in the legend.
    Kind(usize),
    Amount(f64),
    Alarm,
}

pub struct MapView {
    pub map: LayerMap,
    role: Cursor,
    layer: usize,
    /// The reading of each cell and the item that gives it, by role and then by layer.
    cells: Vec<Vec<Option<(Reading, usize)>>>,
    /// The least amount above zero and the greatest.
    range: Option<(f64, f64)>,
}

impl MapView {
    pub fn new(map: LayerMap) -> Self {
        Self { map, role: Cursor::default(), layer: 0, cells: Vec::new(), range: None }
    }

    pub fn fill(&mut self, read: impl Fn(usize) -> Reading) {
        let greatest = |items: &Vec<usize>| {
            items
                .iter()
                .map(|&item| (read(item), item))
                .reduce(|best, next| if next.0 > best.0 { next } else { best })
        };
        let row = |role: &Role| {
            let reach = role.cells.last_key_value().map_or(0, |(layer, _)| layer + 1).min(MOST_LAYERS);
            (0..reach).map(|layer| role.cells.get(&layer).and_then(greatest)).collect()
        };
        self.cells = self.map.roles.iter().map(row).collect();
        let amounts = self.cells.iter().flatten().flatten().filter_map(|cell| match cell.0 {
            Reading::Amount(amount) if amount > 0.0 => Some((amount, amount)),
            _ => None,
        });
        self.range = amounts.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
    }

    pub fn go_to_greatest(&mut self) {
        let places = self.cells.iter().enumerate().flat_map(|(role, cells)| {
            cells.iter().enumerate().filter_map(move |(layer, cell)| Some((cell.as_ref()?.0, role, layer)))
        });
        if let Some((_, role, layer)) = places.reduce(|best, next| if next.0 > best.0 { next } else { best })
        {
            (self.role.at, self.layer) = (role, layer);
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

    fn cell(&self, role: usize, layer: usize) -> Option<(Reading, usize)> {
        *self.cells.get(role)?.get(layer)?
    }

    /// The item that the cell under the cursor shows, its reading, and how many items the cell has.
    pub fn current(&self) -> Option<(usize, Reading, usize)> {
        let (reading, item) = self.cell(self.role.at, self.layer())?;
        Some((item, reading, self.map.roles[self.role.at].cells[&self.layer()].len()))
    }

    pub fn apply(&mut self, action: Action, extent: Extent) {
        match action {
            Action::Move(Motion::Left) => self.layer = self.layer().saturating_sub(1),
            Action::Move(Motion::Right) => self.layer = self.layer() + 1,
            Action::PickCell(role, layer) => (self.role.at, self.layer) = (role, layer),
            _ => self.role.apply(action, extent.rows, self.map.roles.len()),
        }
    }

    fn is_logarithmic(&self) -> bool {
        self.range.is_some_and(|(low, high)| high > low * 30.0)
    }

    fn share(&self, amount: f64) -> f64 {
        match self.range {
            Some((low, high)) if self.is_logarithmic() => (amount / low).ln() / (high / low).ln(),
            Some((low, high)) if low < high => (amount - low) / (high - low),
            _ => 1.0,
        }
    }

    pub fn legend(&self, canvas: &Canvas) -> Vec<Span<'static>> {
        let sample = |share| (palette::sequential(share), RISING[bars::eighths(share, 1).max(1)]);
        let ramp =
            |(low, high)| bars::ramp(canvas.colors, [significant(low, 3), significant(high, 3)], sample);
        let mut legend = self.range.map(ramp).unwrap_or_default();
        legend.push(Span::styled(if self.is_logarithmic() { " log scale   " } else { "   " }, theme::DIM));
        legend.extend([
            Span::styled("· zero   ", theme::DIM),
            Span::styled("!", theme::BAD),
            Span::styled(" fault", theme::DIM),
        ]);
        legend
    }

    /// Rows for the whole map, at one a role.
    pub fn height(&self) -> u16 {
        (self.map.roles.len() + 2 * self.map.stacks.len()).min(1000) as u16
    }

    pub fn draw(&self, canvas: &mut Canvas, mut area: Rect) {
        let roles = &self.map.roles;
        let tall = (area.height.saturating_sub(2 * self.map.stacks.len().min(500) as u16)
            / roles.len().clamp(1, 1000) as u16)
            .clamp(1, 2);
        let starts_stack =
            |role: usize, top: usize| role == top || roles[role].stack != roles[role - 1].stack;
        let rows_from = |top: usize, role: usize| {
            (top..=role).map(|role| tall + 2 * u16::from(starts_stack(role, top))).sum::<u16>() - 1
        };
        let page = usize::from(area.height);
        let mut top = self.role.window(page, roles.len()).start;
        while top < self.role.at && rows_from(top, self.role.at) > area.height {
            top += 1;
        }
        canvas.report(Extent { rows: page, ..Extent::default() });
        scrollbar(canvas, area, top, roles.len());
        let label_width = roles
            .iter()
            .map(|role| role.name.len())
            .max()
            .unwrap_or(0)
            .clamp(8, usize::from(area.width / 3).max(8)) as u16
            + 2;
        let room = area.width.saturating_sub(label_width);
        let most_layers = self.map.stacks.iter().map(|stack| stack.layers.len()).max().unwrap_or(0);
        let wide = (usize::from(room) / most_layers.max(1)).clamp(1, 7) as u16;
        for role in (top..roles.len()).take(page) {
            let (count, fit) = (self.layers(role) as u64, u64::from(room / wide));
            let at = (self.layer as u64).min(count - 1);
            let layers = window(at, at.saturating_sub(fit / 2), fit, count);
            let layers = layers.start as usize..layers.end as usize;
            if starts_stack(role, top) {
                area.cut_top((role > top).into());
                self.draw_heading(canvas, area.cut_top(1), role, layers.clone(), label_width, wide);
            }
            let mut row = area.cut_top(tall);
            let style = if role == self.role.at { theme::KEY } else { theme::PLAIN };
            let label = Span::styled(fitted(&roles[role].name, usize::from(label_width) - 2), style);
            canvas.line(row.cut_left(label_width).cut_bottom(1), label);
            layers.for_each(|layer| self.draw_cell(canvas, row.cut_left(wide), role, layer));
        }
    }

    fn draw_heading(
        &self,
        canvas: &mut Canvas,
        mut row: Rect,
        role: usize,
        layers: std::ops::Range<usize>,
        label_width: u16,
        wide: u16,
    ) {
        let stack = &self.map.stacks[self.map.roles[role].stack];
        let name = if stack.layers.is_empty() { "outside the layers" } else { &stack.name };
        let label = if stack.layers.is_empty() { row } else { row.cut_left(label_width) };
        canvas.line(label, Span::styled(fitted(name, label.width.saturating_sub(2).into()), theme::DIM));
        let Some(last) = stack.layers.last() else { return };
        let digits = last.to_string().len() as u16;
        let step = [1, 2, 5, 10].into_iter().find(|step| step * wide > digits).unwrap_or(25);
        for layer in layers.step_by(step.into()) {
            canvas.line(row.cut_left(step * wide), Line::styled(stack.layers[layer].to_string(), theme::DIM));
        }
    }

    fn draw_cell(&self, canvas: &mut Canvas, mut area: Rect, role: usize, layer: usize) {
        canvas.clickable(area, Action::PickCell(role, layer));
        area.cut_right((area.width > 2).into());
        let foot = { area }.cut_bottom(1);
        match self.cell(role, layer).map(|cell| cell.0) {
            None => {}
            Some(Reading::Pending) => canvas.line(foot, Span::styled("…", theme::FRAME)),
            Some(Reading::Alarm) => {
                canvas.line(foot, Span::styled("!".repeat(area.width.into()), theme::BAD))
            }
            Some(Reading::Amount(0.0)) => canvas.line(foot, Span::styled("·", theme::DIM)),
            Some(Reading::Amount(amount)) => {
                let share = self.share(amount);
                let style = theme::color(palette::sequential(share)).into();
                (0..area.width).for_each(|x| bars::upright(canvas, area, x, 0.2 + 0.67 * share, style));
            }
            Some(Reading::Kind(kind)) => {
                canvas.tint(foot, kind_style(kind));
                canvas.line(foot, Line::styled(kind_letter(kind), kind_style(kind)).centered());
            }
        }
        if (role, layer) == (self.role.at, self.layer()) {
            canvas.line(foot, " ".repeat(foot.width.into()));
            canvas.line(foot, Line::from("◆").centered());
            canvas.cursor(foot);
        }
    }
}

/// Numbered groups beyond this are not layers of any model, and would cost memory for each role.
const MOST_LAYERS: usize = 4096;

pub fn kind_letter(kind: usize) -> String {
    char::from(b'a' + kind.min(25) as u8).into()
}

pub fn kind_style(kind: usize) -> Style {
    Style::new().fg(theme::color([16, 18, 24])).bg(theme::color(bars::category(kind)))
}
