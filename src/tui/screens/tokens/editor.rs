//! A text of several lines that is being typed.

use std::ops::Range;

use crossterm::event::{Event, KeyCode};
use ratatui::layout::Rect;
use ratatui::text::Span;
use unicode_width::UnicodeWidthStr;

use crate::display::human;
use crate::tui::drawing::canvas::{Canvas, Cut};
use crate::tui::drawing::theme;
use crate::tui::widgets::input::{self, Input};

/// A paste is cut off here, so that every key is still answered at once.
pub const MOST_BYTES: usize = 128 << 10;

#[derive(Default)]
pub struct Editor {
    input: Input,
}

impl Editor {
    pub fn text(&self) -> &str {
        self.input.value()
    }

    /// Returns the byte before which the caret stands.
    pub fn caret(&self) -> usize {
        self.text().char_indices().nth(self.input.cursor()).map_or(self.text().len(), |(at, _)| at)
    }

    fn set(&mut self, text: String, caret: usize) {
        let cursor = text[..caret].chars().count();
        self.input = Input::new(text).with_cursor(cursor);
    }

    /// Inserts at the caret as much of `more` as there is room for. Returns whether that was all of it.
    pub fn insert(&mut self, more: &str) -> bool {
        let fitting = &more[..more.floor_char_boundary(MOST_BYTES.saturating_sub(self.text().len()))];
        let (before, after) = self.text().split_at(self.caret());
        self.set([before, fitting, after].concat(), before.len() + fitting.len());
        fitting.len() == more.len()
    }

    /// Applies a key that edits or moves.
    pub fn press(&mut self, event: &Event) {
        let Event::Key(key) = event else { return };
        let line = self.line_at(self.caret());
        let column = self.text()[line.start..self.caret()].chars().count();
        let within = |line: Range<usize>| {
            self.text()[line.clone()].char_indices().nth(column).map_or(line.end, |(at, _)| line.start + at)
        };
        let caret = match key.code {
            KeyCode::Home => line.start,
            KeyCode::End => line.end,
            KeyCode::Up if line.start > 0 => within(self.line_at(line.start - 1)),
            KeyCode::Down if line.end < self.text().len() => within(self.line_at(line.end + 1)),
            _ => {
                input::edit(&mut self.input, event);
                return;
            }
        };
        self.set(self.text().into(), caret);
    }

    /// Returns the line that holds byte `at`, without its line break.
    fn line_at(&self, at: usize) -> Range<usize> {
        let (before, after) = self.text().split_at(at);
        before.rfind('\n').map_or(0, |end| end + 1)..at + after.find('\n').unwrap_or(after.len())
    }

    /// Returns the bytes of each row when the text is wrapped to `width`, with a column to spare for the caret.
    pub fn rows(&self, width: u16) -> Vec<Range<usize>> {
        let mut rows = Vec::new();
        let (mut start, mut used) = (0, 0);
        for (at, letter) in self.text().char_indices() {
            let columns = if letter == ' ' || letter.is_ascii_graphic() {
                1
            } else {
                columns(&self.text()[at..at + letter.len_utf8()])
            };
            if letter == '\n' {
                rows.push(start..at);
                (start, used) = (at + 1, 0);
            } else if used + columns >= usize::from(width) && at > start {
                rows.push(start..at);
                (start, used) = (at, columns);
            } else {
                used += columns;
            }
        }
        rows.push(start..self.text().len());
        rows
    }

    /// Draws the `rows` that fit, scrolled so that the caret is in view. An empty text shows `placeholder`.
    pub fn draw(
        &self,
        canvas: &mut Canvas,
        mut area: Rect,
        rows: &[Range<usize>],
        placeholder: &str,
        has_caret: bool,
    ) {
        let caret = self.caret();
        let caret_row = rows.iter().rposition(|row| row.start <= caret).unwrap_or(0);
        let top = (caret_row + 1).saturating_sub(area.height.into());
        if has_caret && !area.is_empty() {
            let column = columns(&self.text()[rows[caret_row].start..caret]) as u16;
            canvas.drawn.caret = Some((area.x + column, area.y + (caret_row - top) as u16).into());
        }
        if self.text().is_empty() {
            return canvas.note(area, placeholder, theme::DIM);
        }
        for row in rows.iter().skip(top).take(area.height.into()) {
            canvas.line(area.cut_top(1), Span::raw(&self.text()[row.clone()]));
        }
    }
}

/// Returns the width of `text` on the screen, where a control character is spelled out.
fn columns(text: &str) -> usize {
    human::printable(text).width()
}
