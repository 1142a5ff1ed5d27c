//! The tensors without a partner of their shape: those of A beside those of B.

use ratatui::layout::Rect;
use ratatui::text::Span;

use crate::analysis::compare::{Comparison, Side, Status};
use crate::checkpoint::select::Filter;
use crate::display::human;
use crate::tui::drawing::canvas::{Canvas, PaneSize};
use crate::tui::drawing::theme;
use crate::tui::events::action::Action;
use crate::tui::widgets::cursor::Cursor;
use crate::tui::widgets::table::{Column, Table, fitted};

/// The first column of side B.
const B: usize = 3;

pub fn is_unpaired(status: Status) -> bool {
    matches!(status, Status::Unreadable | Status::Shape | Status::OnlyA | Status::OnlyB | Status::Expected)
}

#[derive(Default)]
pub struct Unpaired {
    /// For each row, the index of the pair on each side. Both are the same pair if only the shapes differ.
    rows: Vec<[Option<usize>; 2]>,
    cursor: Cursor,
    /// The side that the cursor is on, where its row has both.
    pub side: usize,
}

impl Unpaired {
    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    pub fn current(&self) -> Option<usize> {
        let row = self.rows.get(self.cursor.at)?;
        row[self.side].or(row[1 - self.side])
    }

    pub fn refresh(&mut self, comparison: &Comparison, filter: &Filter) {
        self.rows.clear();
        let mut alone = [Vec::new(), Vec::new()];
        for index in comparison.worst_first() {
            let entries = [0, 1].map(|side| comparison.entry(&comparison.pairs[index], side));
            let is_listed = comparison.outcome(index).is_some_and(|outcome| is_unpaired(outcome.status));
            if is_listed && filter.passes_either(entries) {
                match entries {
                    [Some(_), Some(_)] => self.rows.push([Some(index); 2]),
                    [Some(_), None] => alone[0].push(index),
                    [None, _] => alone[1].push(index),
                }
            }
        }
        for at in 0..alone[0].len().max(alone[1].len()) {
            self.rows.push(alone.each_ref().map(|side| side.get(at).copied()));
        }
        self.cursor.at = self.cursor.at.min(self.rows.len().saturating_sub(1));
    }

    pub fn navigate(&mut self, action: Action, pane_size: PaneSize) {
        self.cursor.apply(action, pane_size.rows, self.rows.len());
    }

    pub fn draw(&self, comparison: &Comparison, canvas: &mut Canvas, area: Rect) {
        let shape_width = (area.width / 6).min(20);
        let name_width = (area.width.saturating_sub(9) / 2).saturating_sub(shape_width + 1).max(1);
        let columns = [
            Column::text("in A", name_width, 0),
            Column::number("shape", shape_width, 1),
            Column::text("", 1, 1),
            Column::text("in B", name_width, 1),
            Column::number("shape", shape_width, 1),
        ];
        let table =
            Table { columns: &columns, len: self.rows.len(), cursor: Some(self.cursor), sorted: None };
        let names = [0, 1].map(|side| {
            table.names(area, side * B, |row| {
                let name = self.side_of(comparison, row, side).map_or("", |own| &own.name);
                (name, self.mark(comparison, row, side).chars().count())
            })
        });
        table.draw(canvas, area, |row, column, width| {
            let side = column / B;
            let pair = self.rows[row][side].map(|index| &comparison.pairs[index]);
            let span = match column % B {
                0 => {
                    let is_expected = pair.is_some_and(|pair| pair.expected.is_some());
                    let style = if is_expected { theme::DIM } else { [theme::ACCENT, theme::SECOND][side] };
                    Span::styled(self.mark(comparison, row, side) + &names[side].of(row), style)
                }
                1 => {
                    let shape = pair.and_then(|pair| comparison.shape(pair, side));
                    let text = shape.map(|shape| human::joined(shape, "×")).unwrap_or_default();
                    Span::styled(fitted(&text, width), theme::DIM)
                }
                _ if self.rows[row][0] == self.rows[row][1] => Span::styled("≠", theme::BAD),
                _ => Span::styled("│", theme::FRAME),
            };
            span.into()
        });
    }

    fn side_of<'a>(&self, comparison: &'a Comparison, row: usize, side: usize) -> Option<&'a Side> {
        comparison.pairs[self.rows[row][side]?].sides[side].as_ref()
    }

    /// Returns the prefix of a name: a pointer for the side under the cursor, and `part of` for a partial tensor.
    fn mark(&self, comparison: &Comparison, row: usize, side: usize) -> String {
        let is_current = row == self.cursor.at
            && self.rows[row][side] == self.current()
            && self.rows[row][0] != self.rows[row][1];
        let is_part = self.side_of(comparison, row, side).is_some_and(Side::is_part);
        format!("{}{}", if is_current { "▸" } else { "" }, if is_part { "part of " } else { "" })
    }
}
