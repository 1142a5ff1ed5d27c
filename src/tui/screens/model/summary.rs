//! What a model is: its parts, and the memory that it takes.

use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::{Line, Span};

use crate::anatomy::{ModelSummary, memory};
use crate::display::human;
use crate::tui::drawing::canvas::{Canvas, Cut};
use crate::tui::drawing::theme;
use crate::tui::events::action::Action;
use crate::tui::widgets::parts::{self, PartsView};

const LABEL_WIDTH: u16 = 13;
const CELL_WIDTH: u16 = 10;
const FIT_WIDTH: u16 = 22;
const LEAST_BAR: u16 = 16;
const WIDEST_BAR: u16 = 60;
const CACHE: Style = Style::new().fg(theme::color(theme::CATEGORIES[6]));
/// Sizes of graphics cards and of machines, in GiB.
const USUAL_SIZES: [u64; 18] = [1, 2, 4, 6, 8, 12, 16, 24, 32, 48, 64, 80, 96, 128, 192, 256, 512, 1024];

pub struct SummaryView {
    pub parts: PartsView,
    /// The bytes that the model should fit in.
    pub memory: u64,
}

impl Default for SummaryView {
    fn default() -> Self {
        Self { parts: PartsView::default(), memory: 24 << 30 }
    }
}

impl SummaryView {
    /// Goes to the next larger or smaller of the usual sizes.
    pub fn step_memory(&mut self, by: i32) {
        let mut sizes = USUAL_SIZES.into_iter().map(|size| size << 30);
        let next = if by > 0 {
            sizes.find(|&size| size > self.memory)
        } else {
            sizes.rfind(|&size| size < self.memory)
        };
        self.memory = next.unwrap_or(self.memory);
    }

    pub fn draw(&self, canvas: &mut Canvas, mut area: Rect, summary: &ModelSummary, set_memory: Action) {
        let is_roomy = area.height >= 30;
        area.cut_top(is_roomy.into());
        canvas.line(area.cut_top(1), headline(summary, area.width));
        area.cut_top(is_roomy.into());
        let types = match area.height {
            0..12 => 0,
            12..22 => 2,
            22..28 => 3,
            _ => summary.weights.len(),
        };
        let types = types.min(summary.weights.len()) as u16;
        // The headings, the types and a note, after a blank row if there is room.
        let memory_rows = if types == 0 { 0 } else { types + 2 + u16::from(is_roomy) };
        let room = area.height.saturating_sub(memory_rows + 1 + u16::from(is_roomy));
        self.parts.draw(canvas, Rect { height: room, ..area }, &summary.parts, true);
        area.cut_top(self.parts.height(&summary.parts, room) + u16::from(is_roomy));
        let mut legend = area.cut_top(1);
        legend.cut_left(2);
        canvas.line(legend, parts::legend(&summary.parts, legend.width));
        area.cut_top((area.height > types + 2).into());
        if types > 0 {
            self.draw_memory(canvas, area, summary, types.into(), set_memory);
        }
    }

    fn draw_memory(
        &self,
        canvas: &mut Canvas,
        mut area: Rect,
        summary: &ModelSummary,
        types: usize,
        set_memory: Action,
    ) {
        let most_contexts = area.width.saturating_sub(LABEL_WIDTH + CELL_WIDTH + FIT_WIDTH) / CELL_WIDTH;
        let contexts = summary.usual_contexts(most_contexts.into());
        let mut row = area.cut_top(1);
        canvas.line(row.cut_left(LABEL_WIDTH), Span::styled("memory", theme::STRONG));
        let headings = contexts.iter().map(|&context| format!("at {}", memory::context_text(context)));
        for heading in std::iter::once("weights".into()).chain(headings) {
            canvas.line(row.cut_left(CELL_WIDTH), Line::styled(heading, theme::DIM).right_aligned());
        }
        row.cut_left(3);
        let fit_heading = row.cut_left(FIT_WIDTH - 3);
        canvas.line(
            fit_heading,
            vec![
                Span::styled(summary.fit_heading(), theme::DIM),
                Span::styled(memory::size_text(self.memory), theme::KEY),
            ],
        );
        canvas.clickable(fit_heading, set_memory);

        let longest_cache = contexts.last().and_then(|&context| summary.cache_bytes(context)).unwrap_or(0);
        let largest = summary.size.bytes.saturating_add(longest_cache);
        if let Some(&longest) = contexts.last().filter(|_| row.width >= LEAST_BAR + 8) {
            let key = |colour, text: String| [Span::styled("■ ", colour), Span::styled(text, theme::DIM)];
            let keys = [
                key(theme::DIM, "weights  ".into()),
                key(CACHE, format!("cache at {}", memory::context_text(longest))),
            ];
            canvas.line(row, keys.concat());
        }
        for weights in summary.main_weights(types) {
            let mut row = area.cut_top(1);
            canvas
                .line(row.cut_left(LABEL_WIDTH), Span::styled(format!("  {}", weights.label), theme::ACCENT));
            for context in std::iter::once(None).chain(contexts.iter().map(Some)) {
                let cache = context.and_then(|&context| summary.cache_bytes(context)).unwrap_or(0);
                let bytes = weights.bytes.saturating_add(cache);
                let style = if bytes <= self.memory { theme::PLAIN } else { theme::FRAME };
                canvas
                    .line(row.cut_left(CELL_WIDTH), Line::styled(human::bytes(bytes), style).right_aligned());
            }
            row.cut_left(3);
            let fit = summary.fit(weights.bytes, self.memory);
            let style = if fit == memory::MemoryFit::No { theme::WARNING } else { theme::GOOD };
            canvas.line(row.cut_left(FIT_WIDTH - 3), Span::styled(fit.text(summary.context_length), style));
            self.draw_bar(canvas, row, [weights.bytes, longest_cache], largest);
        }
        area.cut_left(2);
        canvas.note(area, &summary.memory_note(), theme::DIM);
    }

    /// Draws a bar of the weights and the cache, with a mark at the memory limit if that is below the `largest` total.
    fn draw_bar(&self, canvas: &mut Canvas, row: Rect, [weights, cache]: [u64; 2], largest: u64) {
        if row.width < LEAST_BAR {
            return;
        }
        let width = f64::from(row.width.min(WIDEST_BAR) - 1);
        let cells = |bytes: u64| (bytes as f64 / largest.max(1) as f64 * width).round() as usize;
        let of_cache = cells(weights.saturating_add(cache)) - cells(weights);
        canvas.line(
            row,
            vec![
                Span::styled("■".repeat(cells(weights)), theme::DIM),
                Span::styled("■".repeat(of_cache), CACHE),
            ],
        );
        if self.memory < largest {
            canvas.put(row.x + cells(self.memory) as u16, row.y, '┃', theme::KEY);
        }
    }
}

/// Returns the name, and as many of the facts as fit.
fn headline(summary: &ModelSummary, width: u16) -> Line<'static> {
    let name = human::shorten(&summary.name, usize::from(width / 3)).into_owned();
    let mut line = Line::from(vec![Span::styled(name, theme::STRONG), "   ".into()]);
    for (place, fact) in summary.facts().into_iter().enumerate() {
        let separator = Span::styled(if place == 0 { "" } else { " · " }, theme::DIM);
        if line.width() + separator.width() + Span::raw(&fact).width() <= width.into() {
            line.extend([separator, fact.into()]);
        }
    }
    line
}
