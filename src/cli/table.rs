//! Prints tables with aligned columns.

use std::io::{self, Write};
use std::ops::Range;

use unicode_width::UnicodeWidthStr;

use crate::display::human;

/// The maximum width that a column is padded to, so that one very long name does not widen every row.
const WIDEST_PADDING: usize = 100;

pub struct PrintedTable {
    columns: Vec<PrintedColumn>,
    /// All cells in row-major order, starting with the headings.
    cells: Vec<PrintedCell>,
    /// The text of all cells in one buffer, since a model may have a few hundred thousand rows.
    text: String,
}

struct PrintedColumn {
    is_numeric: bool,
    /// The width of the widest cell, not counting the heading.
    widest: usize,
}

struct PrintedCell {
    text: Range<usize>,
    width: usize,
}

impl PrintedTable {
    /// Creates an empty table. A column whose heading starts with `>` is aligned right.
    pub fn new(headings: &[&str]) -> Self {
        let mut table = Self { columns: Vec::new(), cells: Vec::new(), text: String::new() };
        for heading in headings {
            table.columns.push(PrintedColumn { is_numeric: heading.starts_with('>'), widest: 0 });
            table.add_cell(heading.trim_start_matches('>'));
        }
        table
    }

    /// Adds a row. Missing cells at its end are left empty.
    pub fn add(&mut self, cells: impl IntoIterator<Item = impl AsRef<str>>) {
        let mut cells = cells.into_iter();
        for column in 0..self.columns.len() {
            let width = self.add_cell(cells.next().as_ref().map_or("", AsRef::as_ref));
            let widest = &mut self.columns[column].widest;
            *widest = width.max(*widest);
        }
    }

    /// Appends a cell, and returns its display width.
    fn add_cell(&mut self, text: &str) -> usize {
        let shown = human::printable(text);
        let start = self.text.len();
        let width = shown.width();
        self.text.push_str(&shown);
        self.cells.push(PrintedCell { text: start..self.text.len(), width });
        width
    }

    /// Prints the table without its empty columns. Prints nothing if there are no rows.
    pub fn print(&self, out: &mut impl Write) -> io::Result<()> {
        if self.columns.iter().all(|column| column.widest == 0) {
            return Ok(());
        }
        let spaces = " ".repeat(WIDEST_PADDING);
        let mut line = String::new();
        for row in self.cells.chunks(self.columns.len()) {
            line.clear();
            for ((column, heading), cell) in self.columns.iter().zip(&self.cells).zip(row) {
                if column.widest == 0 {
                    continue;
                }
                let width = column.widest.max(heading.width).min(WIDEST_PADDING);
                let padding = &spaces[..width.saturating_sub(cell.width)];
                let text = &self.text[cell.text.clone()];
                line.extend(if column.is_numeric { [padding, text, "  "] } else { [text, padding, "  "] });
            }
            writeln!(out, "{}", line.trim_end())?;
        }
        Ok(())
    }
}
