//! The tensors without a partner of their shape: those of A beside those of B.

use ratatui::layout::Rect;
use ratatui::text::{Line, Span};

use super::columns::short_name;
use crate::analysis::compare::{Comparison, Status};
use crate::checkpoint::select::Filter;
use crate::human;
use crate::tui::action::{Action, Motion};
use crate::tui::canvas::{Canvas, Extent};
use crate::tui::theme;
use crate::tui::widgets::cursor::Cursor;
use crate::tui::widgets::table::{Column, Table, fitted};

pub fn is_unpaired(status: Status) -> bool {
    matches!(status, Status::Unreadable | Status::Shape | Status::OnlyA | Status::OnlyB | Status::Expected)
}

#[derive(Default)]
pub struct Unpaired {
    /// The pair on each side. It is the same one where only the shapes differ.
    rows: Vec<[Option<usize>; 2]>,
    cursor: Cursor,
    side: usize,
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

    pub fn navigate(&mut self, action: Action, extent: Extent) {
        match action {
            Action::Move(Motion::Left) => self.side = 0,
            Action::Move(Motion::Right) => self.side = 1,
            _ => self.cursor.apply(action, extent.rows, self.rows.len()),
        }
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
        table.draw(canvas, area, |row, column, width| {
            let [a, b] = self.rows[row];
            match column {
                2 if a == b => Span::styled("≠", theme::BAD).into(),
                2 => Span::styled("│", theme::FRAME).into(),
                0 | 3 => self.name(comparison, row, column / 3, width).unwrap_or_default(),
                _ => {
                    let side = column / 3;
                    let shape = [a, b][side].and_then(|pair| comparison.shape(&comparison.pairs[pair], side));
                    let text = shape.map(|shape| human::joined(shape, "×")).unwrap_or_default();
                    Span::styled(fitted(&text, width), theme::DIM).into()
                }
            }
        });
    }

    fn name(&self, comparison: &Comparison, row: usize, side: usize, width: usize) -> Option<Line<'static>> {
        let index = self.rows[row][side]?;
        let pair = &comparison.pairs[index];
        let own = pair.sides[side].as_ref()?;
        let is_current = row == self.cursor.at && self.current() == Some(index);
        let style = if pair.expected.is_some() { theme::DIM } else { [theme::ACCENT, theme::SECOND][side] };
        let mark =
            format!("{}{}", if is_current { "▸" } else { "" }, if own.is_part() { "part of " } else { "" });
        let name = short_name(&own.name, width.saturating_sub(mark.chars().count()));
        Some(Span::styled(mark + &name, style).into())
    }
}
