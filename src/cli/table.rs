//! Aligned tables for people.

use std::io::{self, Write};

use unicode_width::UnicodeWidthStr;

use crate::human;

/// One absurd name should not push every other row off the screen.
const WIDEST_PADDING: usize = 100;

pub struct Table {
    rows: Vec<Vec<String>>,
    is_numeric: Vec<bool>,
}

impl Table {
    /// A heading that starts with `>` is aligned right.
    pub fn new(headings: &[&str]) -> Self {
        Self {
            rows: vec![headings.iter().map(|heading| heading.trim_start_matches('>').into()).collect()],
            is_numeric: headings.iter().map(|heading| heading.starts_with('>')).collect(),
        }
    }

    pub fn add(&mut self, cells: impl IntoIterator<Item = String>) {
        self.rows.push(cells.into_iter().map(|cell| human::printable(&cell).into_owned()).collect());
    }

    /// Columns with nothing in them are left out, and so is a table without rows.
    pub fn print(&self, out: &mut impl Write) -> io::Result<()> {
        let width_of = |column: usize| {
            let widths = self.rows.iter().map(move |row| row.get(column).map_or(0, |cell| cell.width()));
            let is_used = widths.clone().skip(1).any(|width| width > 0);
            is_used.then(|| (column, widths.max().unwrap_or(0).min(WIDEST_PADDING)))
        };
        let columns: Vec<_> = (0..self.is_numeric.len()).filter_map(width_of).collect();
        let mut line = String::new();
        for row in self.rows.iter().filter(|_| !columns.is_empty()) {
            line.clear();
            for &(column, width) in &columns {
                let cell = row.get(column).map_or("", |cell| cell);
                let padding = " ".repeat(width.saturating_sub(cell.width()));
                line.extend(if self.is_numeric[column] {
                    [&padding, cell, "  "]
                } else {
                    [cell, &padding, "  "]
                });
            }
            writeln!(out, "{}", line.trim_end())?;
        }
        Ok(())
    }
}
