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
        let columns: Vec<(usize, usize)> =
            (0..self.is_numeric.len()).filter_map(|column| Some((column, self.width_of(column)?))).collect();
        if columns.is_empty() {
            return Ok(());
        }
        let mut line = String::new();
        for row in &self.rows {
            line.clear();
            for &(column, width) in &columns {
                let cell = cell(row, column);
                let padding = " ".repeat(width.saturating_sub(cell.width()));
                if self.is_numeric[column] {
                    line.extend([&padding, cell, "  "]);
                } else {
                    line.extend([cell, &padding, "  "]);
                }
            }
            writeln!(out, "{}", line.trim_end())?;
        }
        Ok(())
    }

    /// `None` for a column with nothing under its heading.
    fn width_of(&self, column: usize) -> Option<usize> {
        let (headings, body) = self.rows.split_first()?;
        let widest = body.iter().map(|row| cell(row, column).width()).max().filter(|&width| width > 0)?;
        Some(widest.max(cell(headings, column).width()).min(WIDEST_PADDING))
    }
}

fn cell(row: &[String], column: usize) -> &str {
    row.get(column).map_or("", String::as_str)
}
