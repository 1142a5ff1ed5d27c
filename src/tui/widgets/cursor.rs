//! A place in a list, and the part of the list that is in view.

use std::ops::Range;

use crate::tui::events::action::{Action, Motion};

#[derive(Debug, Clone, Copy, Default)]
pub struct Cursor {
    pub at: usize,
    top: usize,
}

/// Returns the range of at most `page` of the `len` rows that includes `at`, starting as near to `top` as possible.
pub fn window(at: u64, top: u64, page: u64, len: u64) -> Range<u64> {
    let top = top.clamp((at + 1).saturating_sub(page.max(1)), at).min(len.saturating_sub(page));
    top..len.min(top + page)
}

/// Returns the row that `motion` leads to from row `at`, in a list of `len` rows.
pub fn moved(at: u64, motion: Motion, page: u64, len: u64) -> u64 {
    let to = match motion {
        Motion::Up => at.saturating_sub(1),
        Motion::Down => at + 1,
        Motion::PageUp => at.saturating_sub(page.max(1)),
        Motion::PageDown => at + page.max(1),
        Motion::First => 0,
        Motion::Last => len,
        Motion::Left | Motion::Right => at,
    };
    to.min(len.saturating_sub(1))
}

impl Cursor {
    pub fn window(self, page: usize, len: usize) -> Range<usize> {
        let rows = window(self.at as u64, self.top as u64, page as u64, len as u64);
        rows.start as usize..rows.end as usize
    }

    /// Follows a motion or a click, and ignores any other action.
    pub fn apply(&mut self, action: Action, page: usize, len: usize) {
        self.top = self.window(page, len).start;
        self.at = match action {
            Action::Move(motion) => moved(self.at as u64, motion, page as u64, len as u64) as usize,
            Action::Pick(row) => (row as usize).min(len.saturating_sub(1)),
            _ => self.at,
        };
    }

    /// Scrolls the view itself. Use it instead of [`Self::apply`] for text that has no current line.
    pub fn scroll(&mut self, action: Action, page: usize, len: usize) {
        if let Action::Move(motion) = action {
            self.at =
                moved(self.at as u64, motion, page as u64, (len + 1).saturating_sub(page) as u64) as usize;
            self.top = self.at;
        }
    }
}
