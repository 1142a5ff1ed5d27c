//! A table that draws only the rows in view, and whose columns give way in order of importance.

use std::ops::Range;

use ratatui::layout::Rect;
use ratatui::text::{Line, Span};

use unicode_width::UnicodeWidthStr;

use super::cursor::Cursor;
use super::names::distinctly;
use crate::display::human;
use crate::tui::drawing::canvas::{Canvas, Cut, PaneSize};
use crate::tui::drawing::theme;
use crate::tui::events::action::Action;

const GAP: u16 = 2;

#[derive(Clone, Copy)]
pub struct Column {
    pub heading: &'static str,
    /// The width in characters. For the column that takes the spare room, it is the minimum.
    pub width: u16,
    pub is_numeric: bool,
    /// When space is short, columns with higher numbers are dropped first. 0 marks the one that takes the spare room.
    pub drop_order: u8,
}

impl Column {
    pub const fn text(heading: &'static str, width: u16, drop_order: u8) -> Self {
        Self { heading, width, is_numeric: false, drop_order }
    }

    pub const fn number(heading: &'static str, width: u16, drop_order: u8) -> Self {
        Self { heading, width, is_numeric: true, drop_order }
    }
}

pub struct Table<'a> {
    pub columns: &'a [Column],
    pub len: usize,
    pub cursor: Option<Cursor>,
    /// The sorted column, and whether the order is descending.
    pub sorted: Option<(usize, bool)>,
}

impl Table<'_> {
    /// Draws the table. `cell` is called with a row, a column and that column's width.
    pub fn draw<'b>(
        &self,
        canvas: &mut Canvas,
        mut area: Rect,
        cell: impl Fn(usize, usize, usize) -> Line<'b>,
    ) {
        let placed = self.place(area);
        let heading = area.cut_top(1);
        for &(index, place) in &placed {
            let (column, place) = (self.columns[index], Rect { x: place.x, width: place.width, ..heading });
            let text = match self.sorted {
                Some((sorted, is_descending)) if sorted == index => Span::styled(
                    format!("{} {}", column.heading, if is_descending { '▼' } else { '▲' }),
                    theme::ACCENT,
                ),
                _ => Span::styled(column.heading, theme::DIM),
            };
            canvas.line(place, aligned(text.into(), column));
            if self.sorted.is_some() {
                canvas.clickable(place, Action::SortBy(index));
            }
        }
        canvas.report(PaneSize {
            rows: area.height.into(),
            columns: area.width.into(),
            len: self.len,
            ..PaneSize::default()
        });
        let rows = self.cursor.unwrap_or_default().window(area.height.into(), self.len);
        scrollbar(canvas, area, rows.start, self.len);
        for row in rows {
            let line = area.cut_top(1);
            for &(index, place) in &placed {
                let content = aligned(cell(row, index, place.width.into()), self.columns[index]);
                canvas.line(Rect { x: place.x, width: place.width, ..line }, content);
            }
            if self.cursor.is_some() {
                canvas.clickable(line, Action::Pick(row as u64));
            }
            if self.cursor.is_some_and(|cursor| cursor.at == row) {
                canvas.cursor(Rect { x: line.x.saturating_sub(1), width: line.width + 2, ..line });
            }
        }
    }

    /// Returns the rows that a table drawn in `area` shows.
    pub fn rows_in(&self, area: Rect) -> Range<usize> {
        self.cursor.unwrap_or_default().window(area.height.saturating_sub(1).into(), self.len)
    }

    /// Returns the names of the rows in view, fitted to `column` so that no two look alike. `name` gives a row's name
    /// and the columns of its cell that are taken by something else.
    pub fn names<'b>(
        &self,
        area: Rect,
        column: usize,
        name: impl Fn(usize) -> (&'b str, usize),
    ) -> NamesInView {
        let place = self.place(area).into_iter().find(|&(index, _)| index == column);
        let width = place.map_or(0, |(_, place)| usize::from(place.width));
        let rows = self.rows_in(area);
        let fitted =
            distinctly(rows.clone().map(name).map(|(name, taken)| (name, width.saturating_sub(taken))));
        NamesInView { first: rows.start, fitted }
    }

    fn is_sorted_by(&self, column: usize) -> bool {
        self.sorted.is_some_and(|(sorted, _)| sorted == column)
    }

    /// Returns the width of a column, with room for the arrow if it is the sorted one.
    fn width(&self, index: usize) -> u16 {
        let column = self.columns[index];
        if self.is_sorted_by(index) {
            column.width.max(column.heading.width() as u16 + 2)
        } else {
            column.width
        }
    }

    fn place(&self, mut area: Rect) -> Vec<(usize, Rect)> {
        let mut shown: Vec<usize> =
            (0..self.columns.len()).filter(|&index| self.columns[index].width > 0).collect();
        let needed = |shown: &[usize]| {
            shown.iter().map(|&index| self.width(index) + GAP).sum::<u16>().saturating_sub(GAP)
        };
        while needed(&shown) > area.width {
            let may_go = |index: &usize| self.columns[*index].drop_order > 0 && !self.is_sorted_by(*index);
            let Some(least) =
                shown.iter().copied().filter(may_go).max_by_key(|&index| self.columns[index].drop_order)
            else {
                break;
            };
            shown.retain(|&index| index != least);
        }
        let spare = i32::from(area.width) - i32::from(needed(&shown));
        let mut placed = Vec::new();
        for index in shown {
            let gain = if self.columns[index].drop_order == 0 { spare } else { 0 };
            placed.push((index, area.cut_left((i32::from(self.width(index)) + gain).max(0) as u16)));
            area.cut_left(GAP);
        }
        placed
    }
}

pub struct NamesInView {
    first: usize,
    fitted: Vec<String>,
}

impl NamesInView {
    pub fn of(&self, row: usize) -> String {
        self.fitted[row - self.first].clone()
    }
}

fn aligned(line: Line, column: Column) -> Line {
    if column.is_numeric { line.right_aligned() } else { line }
}

/// Draws a scrollbar on the pane's border beside `area`, which shows `len` rows from `top` on.
pub fn scrollbar(canvas: &mut Canvas, area: Rect, top: usize, len: usize) {
    let page = usize::from(area.height);
    if len > page && page > 1 {
        let thumb = (page * page / len).max(1);
        let start = top * (page - thumb) / (len - page);
        for row in start..start + thumb {
            canvas.put(area.right() + 1, area.y + row as u16, '┃', theme::PLAIN);
        }
    }
}

/// Escapes `name`, and cuts out its middle if it is wider than `width`. For tensor names use [`Table::names`].
pub fn fitted(name: &str, width: usize) -> String {
    human::shorten(&human::printable(name), width).into()
}
