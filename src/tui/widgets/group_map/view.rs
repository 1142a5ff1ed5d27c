//! Draws a map of heads or experts whole, however many there are, beside its ranking.

use std::ops::Range;

use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::{Line, Span};

use super::{Amounts, GroupMapAction, GroupMapView};
use crate::analysis::heatmap::Bands;
use crate::display::human::{self, significant};
use crate::display::palette::{self, Raster, Rgb};
use crate::tui::drawing::canvas::{Canvas, Cut};
use crate::tui::drawing::theme::{self, Colors};
use crate::tui::events::action::Action;
use crate::tui::widgets::scale::Scale;
use crate::tui::widgets::{bars, names};

const LABEL_WIDTH: u16 = 6;
const RANKING_WIDTH: u16 = 27;
const WIDEST_CELL: usize = 10;
/// The greatest height of a cell in pixels. A row of the screen has two pixels.
const TALLEST_CELL: usize = 6;
/// From this width on, a cell has room for its number.
const NUMBERED: usize = 6;
const UNREAD: Rgb = [44, 48, 58];
const ZERO: Rgb = [22, 23, 28];
const DARK_TEXT: Rgb = [16, 18, 24];

/// How the layers or the groups are spread over pixels: several pixels for each, or several of them in a pixel.
#[derive(Clone, Copy)]
struct Spread {
    bands: Bands,
    /// The number of pixels for each band.
    size: usize,
}

impl Spread {
    fn new(count: usize, pixels: usize, largest_size: usize) -> Self {
        let bands = Bands::new(count as u64, count.div_ceil(count.div_ceil(pixels.max(1)).max(1)));
        Self { bands, size: (pixels / bands.count.max(1)).clamp(1, largest_size) }
    }

    fn pixels(self) -> usize {
        self.bands.count * self.size
    }

    fn members(self, band: usize) -> Range<usize> {
        let range = self.bands.range(band);
        range.start as usize..range.end as usize
    }

    /// Returns the first pixel of a layer or a group.
    fn start_of(self, index: usize) -> usize {
        self.bands.containing(index as u64) * self.size
    }

    fn index_at(self, pixel: usize) -> usize {
        self.members(pixel / self.size).start
    }
}

/// The map as it is laid out on the screen.
struct MapLayout<'a> {
    amounts: &'a Amounts,
    scale: Option<Scale>,
    median: f64,
    area: Rect,
    down: Spread,
    across: Spread,
}

impl GroupMapView {
    pub fn draw(&self, canvas: &mut Canvas, mut area: Rect) {
        let amounts = self.amounts();
        let ranking = amounts.ranking();
        self.draw_choices(canvas, area.cut_top(1));
        // Blank rows give way where they would make layers share a pixel.
        let layers_in =
            |spare: u16| Spread::new(amounts.cells.len(), 2 * usize::from(area.height - spare), 1).bands;
        let is_roomy = area.height > 20 && layers_in(5) == layers_in(3);
        area.cut_top(is_roomy.into());
        let caption_rows = 2 + u16::from(is_roomy);
        let mut room = Rect { height: area.height.saturating_sub(caption_rows), ..area };
        // The ranking gives way where it would make more cells share a character.
        let bands_in =
            |width: u16| Spread::new(amounts.columns(), width.saturating_sub(LABEL_WIDTH).into(), 1).bands;
        let has_ranking = room.width >= 72 && bands_in(room.width - RANKING_WIDTH) == bands_in(room.width);
        let ranking_width = if has_ranking { RANKING_WIDTH } else { 0 };
        let heading = room.cut_top(1);
        let labels = room.cut_left(LABEL_WIDTH);
        room.cut_right(ranking_width);
        if room.is_empty() || amounts.columns() == 0 {
            return;
        }

        let mut down = Spread::new(amounts.cells.len(), 2 * usize::from(room.height), TALLEST_CELL);
        // Whole rows of the screen, where there is room for them.
        down.size -= usize::from(down.size > 1) * (down.size % 2);
        let across = Spread::new(amounts.columns(), room.width.into(), WIDEST_CELL);
        let picture =
            Rect { width: across.pixels() as u16, height: down.pixels().div_ceil(2) as u16, ..room };
        let scale = Scale::of_bulk(ranking.iter().map(|&(_, _, amount)| amount));
        let median = ranking.get(ranking.len() / 2).map_or(0.0, |middle| middle.2.abs());
        let grid = MapLayout { amounts: &amounts, scale, median, area: picture, down, across };
        grid.paint(canvas);
        self.draw_rulers(canvas, &grid, heading, labels);
        self.draw_cursor(canvas, &grid);
        if has_ranking {
            let height = room.height.min(picture.height.max(12)) + 1;
            self.draw_ranking(
                canvas,
                Rect::new(picture.right() + 3, heading.y, RANKING_WIDTH - 3, height),
                &ranking,
            );
        }
        area.cut_top(
            if has_ranking { room.height.min(picture.height.max(12)) } else { picture.height }
                + 1
                + u16::from(is_roomy),
        );
        canvas.line(area.cut_top(1), self.legend(canvas.colors, &grid));
        canvas.line(area, self.status(&amounts, &ranking, area.width));
    }

    /// Draws the row that shows which weights and which measure are selected.
    fn draw_choices(&self, canvas: &mut Canvas, mut row: Rect) {
        let measure = Line::from(vec![Span::styled("  v ", theme::KEY), self.measure.name().into()]);
        let place = row.cut_right(measure.width() as u16);
        canvas.line(place, measure);
        canvas.clickable(place, Action::own(&GroupMapAction::NextMeasure));
        let sets = &self.map.sets;
        let mut line = vec![Span::styled("p ", theme::KEY)];
        let widths = sets.iter().map(|set| set.name.len() + 2);
        if widths.sum::<usize>() + 2 <= row.width.into() {
            let style = |place| if place == self.weights { theme::SHADOW } else { theme::DIM };
            line.extend(
                sets.iter()
                    .enumerate()
                    .map(|(place, set)| Span::styled(format!(" {} ", set.name), style(place))),
            );
        } else {
            let name = human::shorten(&sets[self.weights].name, usize::from(row.width).saturating_sub(14));
            line.push(Span::styled(format!(" {name} "), theme::SHADOW));
            line.push(Span::styled(format!(" {} of {}", self.weights + 1, sets.len()), theme::DIM));
        }
        canvas.line(row, line);
        canvas.clickable(row, Action::own(&GroupMapAction::NextWeights));
    }

    fn draw_rulers(&self, canvas: &mut Canvas, grid: &MapLayout, heading: Rect, labels: Rect) {
        let set = &self.map.sets[self.weights];
        let style = |is_current: bool| if is_current { theme::KEY } else { theme::DIM };
        canvas.line(heading, Span::styled("layer", theme::DIM));
        let label_room = set.short_name(grid.amounts.columns() - 1).len() + 1;
        let per_label =
            (label_room * grid.amounts.columns()).div_ceil(grid.across.pixels()).next_power_of_two();
        for group in (0..grid.amounts.columns()).step_by(per_label) {
            let width = grid.across.size.max(label_room) as u16;
            let place = Rect { x: grid.area.x + grid.across.start_of(group) as u16, width, ..heading };
            let label = Line::styled(set.short_name(group), style(group == self.group));
            canvas.line(
                place.intersection(heading),
                if grid.across.size >= NUMBERED { label.centered() } else { label },
            );
        }
        let row_of = |layer: usize| (grid.down.start_of(layer) + grid.down.size.saturating_sub(1) / 2) / 2;
        let per_label =
            if grid.down.size > 1 { 1 } else { 4 * set.layers.len().div_ceil(grid.down.pixels()) };
        for layer in (0..set.layers.len()).step_by(per_label).chain([self.layer]) {
            let place = Rect { y: labels.y + row_of(layer) as u16, height: 1, ..labels };
            let label = format!("{:>1$} ", set.layers[layer], usize::from(LABEL_WIDTH) - 1);
            canvas.line(place, Span::styled(label, style(layer == self.layer)));
        }
    }

    fn draw_cursor(&self, canvas: &mut Canvas, grid: &MapLayout) {
        let mut place = grid.place_of(self.layer, self.group);
        if !grid.has_numbers() {
            place = Rect { x: place.x + place.width.saturating_sub(1) / 2, width: 1, ..place };
            canvas.line(place, "◆");
        }
        canvas.cursor(place);
        // The usual blue would vanish among the cells.
        if canvas.colors != Colors::None {
            canvas.tint(place, theme::STRONG.fg(theme::color(DARK_TEXT)).bg(theme::color(theme::WHITE)));
        }
    }

    fn draw_ranking(&self, canvas: &mut Canvas, mut area: Rect, ranking: &[(usize, usize, f64)]) {
        let set = &self.map.sets[self.weights];
        let each = usize::from(area.height.saturating_sub(3) / 2).min(ranking.len() / 2);
        let lowest: Vec<_> = ranking.iter().rev().take(each).copied().collect();
        for (title, key, listed) in [("highest", "n", &ranking[..each]), ("lowest", "N", &lowest[..])] {
            canvas.line(
                area.cut_top(1),
                vec![Span::styled(key, theme::KEY), Span::styled(format!(" {title}"), theme::DIM)],
            );
            for &(layer, group, amount) in listed {
                let row = area.cut_top(1);
                let style =
                    if (layer, group) == (self.layer, self.group) { theme::KEY } else { theme::PLAIN };
                let text = format!(
                    "layer {:<3} {:<5}{:>9}",
                    set.layers[layer],
                    set.short_name(group),
                    significant(amount, 3)
                );
                canvas.line(row, Span::styled(text, style));
                canvas.clickable(row, Action::PickCell(layer, group));
            }
            area.cut_top(1);
        }
    }

    fn legend(&self, colors: Colors, grid: &MapLayout) -> Vec<Span<'static>> {
        let mut legend = Vec::new();
        let mut notes = Vec::new();
        let amounts = || grid.amounts.amounts.iter().flatten();
        if let Some(scale) = grid.scale {
            let sample = |share| (palette::sequential(share), bars::shade(0.25 + 0.75 * share));
            let end = |amount, sign, is_passed| {
                format!("{}{}", if is_passed { sign } else { "" }, significant(amount, 3))
            };
            let ends = [
                end(scale.low, "≤", amounts().flatten().any(|&amount| amount > 0.0 && amount < scale.low)),
                end(scale.high, "≥", amounts().flatten().any(|&amount| amount > scale.high)),
            ];
            legend = bars::ramp(colors, ends, sample);
            notes.extend(scale.is_logarithmic().then(|| "log scale".into()));
        }
        let in_cell = grid.down.members(0).len() * grid.across.members(0).len();
        notes.extend((in_cell > 1).then(|| format!("a cell shows the most unusual of {in_cell}")));
        for note in notes {
            legend.push(Span::styled(format!("   {note}"), theme::DIM));
        }
        let kinds = [
            (ZERO, "zero", amounts().any(|amount| *amount == Some(0.0))),
            (palette::NON_FINITE, "NaN or Inf", amounts().flatten().any(|amount| !amount.is_finite())),
            (
                UNREAD,
                "not read yet",
                grid.amounts.cells.iter().flatten().flatten().any(|cell| cell.figures.is_none()),
            ),
        ];
        for (colour, meaning, _) in kinds.into_iter().filter(|kind| kind.2) {
            legend.extend([
                "   ".into(),
                Span::styled("█ ", theme::color(colour)),
                Span::styled(meaning, theme::DIM),
            ]);
        }
        legend
    }

    fn status(&self, amounts: &Amounts, ranking: &[(usize, usize, f64)], width: u16) -> Vec<Span<'static>> {
        let set = &self.map.sets[self.weights];
        let place = format!("layer {}, {}", set.layers[self.layer], set.name_of(self.group));
        let mut line = vec![Span::styled(place, theme::ACCENT)];
        if let Some(amount) = amounts.get(self.layer, self.group) {
            let rank = ranking.iter().filter(|other| other.2 > amount).count() + 1;
            line.push(Span::styled(format!("  {}", significant(amount, 4)), theme::STRONG));
            line.push(Span::styled(
                format!("  rank {rank} of {}", human::grouped(ranking.len() as u64)),
                theme::DIM,
            ));
        }
        if let Some(Some(cell)) = amounts.cells[self.layer].get(self.group) {
            let room = usize::from(width).saturating_sub(line.iter().map(Span::width).sum::<usize>() + 2);
            line.push(Span::styled(
                format!("  {}", names::fitted(self.map.name_of(cell.item), room)),
                theme::DIM,
            ));
        }
        line
    }
}

impl MapLayout<'_> {
    fn has_numbers(&self) -> bool {
        self.across.size >= NUMBERED && self.down.size >= 2
    }

    /// Returns the characters of one cell; for a tall one, its middle row.
    fn place_of(&self, layer: usize, group: usize) -> Rect {
        let y = (self.down.start_of(layer) + self.down.size.saturating_sub(1) / 2) / 2;
        Rect::new(
            self.area.x + self.across.start_of(group) as u16,
            self.area.y + y as u16,
            self.across.size as u16,
            1,
        )
    }

    fn colour(&self, amount: f64) -> Rgb {
        match self.scale {
            _ if !amount.is_finite() => palette::NON_FINITE,
            Some(scale) if amount > 0.0 => palette::sequential(scale.share(amount)),
            _ => ZERO,
        }
    }

    /// Returns the colour of the amount that is farthest from the median, among some layers and groups, so that neither
    /// a dead nor a damaged one is hidden. None where the model has no such cell.
    fn pooled_colour(&self, layers: Range<usize>, groups: Range<usize>) -> Option<Rgb> {
        let places = || layers.clone().flat_map(|layer| groups.clone().map(move |group| (layer, group)));
        let distance = |amount: &f64| (amount - self.median).abs();
        let farthest = places()
            .filter_map(|(layer, group)| self.amounts.get(layer, group))
            .map(f64::abs)
            .max_by(|a, b| distance(a).total_cmp(&distance(b)));
        let exists = || {
            places().any(|(layer, group)| self.amounts.cells[layer].get(group).is_some_and(Option::is_some))
        };
        farthest.map(|amount| self.colour(amount)).or_else(|| exists().then_some(UNREAD))
    }

    fn paint(&self, canvas: &mut Canvas) {
        let Self { down, across, .. } = *self;
        let mut raster = Raster::new(across.pixels(), down.pixels());
        for (row, column) in
            (0..down.bands.count).flat_map(|row| (0..across.bands.count).map(move |column| (row, column)))
        {
            if let Some(colour) = self.pooled_colour(down.members(row), across.members(column)) {
                raster.fill(column * across.size, row * down.size, across.size, down.size, colour);
            }
        }
        if !(self.has_numbers() && canvas.colors == Colors::None) {
            canvas.raster(self.area, &raster);
        }
        for position in self.area.positions() {
            let layer = down.index_at((2 * usize::from(position.y - self.area.y)).min(down.pixels() - 1));
            let group = across.index_at((position.x - self.area.x).into());
            canvas.clickable(Rect::new(position.x, position.y, 1, 1), Action::PickCell(layer, group));
        }
        if self.has_numbers() {
            self.write_numbers(canvas);
        }
    }

    fn write_numbers(&self, canvas: &mut Canvas) {
        for (layer, group, amount) in self.amounts.ranking() {
            let background = self.colour(amount);
            let foreground = if palette::luma(background) > 0.44 { DARK_TEXT } else { theme::WHITE };
            // Neighbours often differ only in a late digit, so a cell shows as many as leave a gap beside it.
            let fitting = [4, 3].map(|digits| significant(amount, digits));
            let number = fitting.into_iter().find(|text| text.len() < self.across.size);
            let number = number.unwrap_or_else(|| significant(amount, 2));
            let text = format!("{number:^0$}", self.across.size);
            canvas.line(
                self.place_of(layer, group),
                Span::styled(text, Style::new().fg(theme::color(foreground)).bg(theme::color(background))),
            );
        }
    }
}
