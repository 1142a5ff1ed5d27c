//! Every key, searchable.

use ratatui::layout::Rect;
use ratatui::text::{Line, Span};

use crate::tui::action::Pane;
use crate::tui::canvas::{Canvas, Cut, Extent};
use crate::tui::keymap::{Binding, Context, KEYMAP};
use crate::tui::theme;
use crate::tui::widgets::cursor::Cursor;
use crate::tui::widgets::input::{self, Input};
use crate::tui::widgets::table::scrollbar;

pub struct Help {
    pub input: Input,
    pub scroll: Cursor,
    /// Those that apply where help was asked for come first.
    contexts: Vec<Context>,
}

impl Help {
    pub fn new(contexts: Vec<Context>) -> Self {
        Self { input: Input::default(), scroll: Cursor::default(), contexts }
    }

    fn lines(&self) -> Vec<Line<'static>> {
        let wanted = self.input.value().trim().to_lowercase();
        let mut sections: Vec<_> = KEYMAP.iter().collect();
        sections.sort_by_key(|section| {
            self.contexts.iter().position(|&context| context == section.0).unwrap_or(usize::MAX)
        });
        let mut lines = Vec::new();
        for (_, title, bindings) in sections {
            let is_wanted = |binding: &&Binding| {
                format!("{title} {} {}", binding.keys, binding.help).to_lowercase().contains(&wanted)
            };
            let line = |binding: &Binding| {
                Line::from(vec![
                    Span::styled(format!("  {:14}", binding.keys), theme::KEY),
                    binding.help.into(),
                ])
            };
            let found: Vec<Line> = bindings.iter().filter(is_wanted).map(line).collect();
            if !found.is_empty() {
                lines.extend([Line::default(), Line::styled(*title, theme::STRONG)].into_iter().chain(found));
            }
        }
        lines
    }

    pub fn draw(&self, canvas: &mut Canvas, area: Rect) {
        let mut area = canvas.pane(area, Pane::Dialog, "Keys", &[]);
        let mut row = area.cut_top(1);
        canvas.line(row.cut_left(2), Span::styled("/", theme::KEY));
        input::draw(canvas, row, &self.input, "type to search; the mouse works too", true);
        let lines = self.lines();
        canvas.report(Extent { rows: area.height.into(), columns: 0, len: lines.len() });
        let rows = self.scroll.window(area.height.into(), lines.len());
        scrollbar(canvas, area, rows.start, lines.len());
        lines[rows].iter().for_each(|line| canvas.line(area.cut_top(1), line.clone()));
    }
}
