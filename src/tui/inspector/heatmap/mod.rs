//! The heatmap: which part of a matrix is in view, and which elements each character covers.

mod view;

use std::ops::Range;

use crate::analysis::heatmap::{Bands, Pooling};
use crate::analysis::spectrum::as_matrix;
use crate::engine::Subject;
use crate::engine::queries::{Block, Picture};
use crate::tui::action::{Action, Motion, cycled};
use crate::tui::canvas::Extent;
use crate::tui::widgets::cursor::window;

#[derive(Default)]
pub struct HeatmapView {
    pooling: Pooling,
    /// Whether the colours reach to the largest cell, and not just to the typical ones.
    pub is_stretched: bool,
    /// Each step halves the rows and the columns in view.
    zoom: u32,
    origin: (u64, u64),
}

/// The rows and columns of one slice. A convolution is one slice, with a row for each filter.
fn plane(subject: &Subject) -> (u64, u64) {
    match (subject.tensor.shape(), as_matrix(&subject.tensor).shape()) {
        (&[_, .., rows, columns], &[_, width]) if width == columns && rows > 1 => (rows, columns),
        (_, matrix) => (matrix[0], matrix[1]),
    }
}

fn count(range: &Range<u64>) -> u64 {
    range.end - range.start
}

/// One axis of the picture: the elements in view, over so many characters.
struct Axis {
    shown: Range<u64>,
    cells: usize,
}

impl Axis {
    /// Those under character `cell`: at least one.
    fn covered(&self, cell: usize) -> Range<u64> {
        let edge = |cell: usize| Bands { len: count(&self.shown), count: self.cells }.range(cell).start;
        let end = edge(cell + 1).max(1);
        self.shown.start + edge(cell).min(end - 1)..self.shown.start + end
    }

    fn cell_of(&self, index: u64) -> usize {
        Bands { len: count(&self.shown), count: self.cells }.containing(index - self.shown.start)
    }

    /// The index one character on from `index`, which may be out of view.
    fn stepped(&self, index: u64, by: i64, len: u64) -> u64 {
        let here = self.covered(self.cell_of(index));
        let to = match by {
            1 => here.end,
            -1 => here.start.saturating_sub(1),
            _ => index.saturating_add_signed(by.signum() * count(&self.shown).div_ceil(2) as i64),
        };
        to.min(len - 1)
    }
}

impl HeatmapView {
    pub fn reset(&mut self) {
        (self.zoom, self.origin) = (0, (0, 0));
    }

    /// The first row of the slice that holds `at`, and the axes down and across within it.
    fn axes(&self, subject: &Subject, at: u64, extent: Extent) -> (u64, [Axis; 2]) {
        let (rows, columns) = plane(subject);
        let (row, column) = (at / columns % rows, at % columns);
        let axis = |at, origin, len: u64, cells: usize, least: usize| {
            let span = (len >> self.zoom).max(least.max(1) as u64).min(len);
            Axis { shown: window(at, origin, span, len), cells: cells.max(1) }
        };
        let down = axis(row, self.origin.0, rows, extent.rows, extent.rows);
        (at / columns - row, [down, axis(column, self.origin.1, columns, extent.columns, extent.columns / 2)])
    }

    fn block(subject: &Subject, first_row: u64, rows: Range<u64>, columns: Range<u64>) -> Block {
        Block {
            subject: subject.clone(),
            width: plane(subject).1,
            rows: first_row + rows.start..first_row + rows.end,
            columns,
        }
    }

    pub fn picture(&self, subject: &Subject, at: u64, extent: Extent) -> Picture {
        let (first_row, [down, across]) = self.axes(subject, at, extent);
        let block = Self::block(subject, first_row, down.shown, across.shown);
        Picture { block, height: down.cells * 2, width: across.cells, pooling: self.pooling }
    }

    pub fn under_cursor(&self, subject: &Subject, at: u64, extent: Extent) -> Block {
        let ((first_row, [down, across]), (_, width)) = (self.axes(subject, at, extent), plane(subject));
        let rows = down.covered(down.cell_of(at / width - first_row));
        Self::block(subject, first_row, rows, across.covered(across.cell_of(at % width)))
    }

    /// Returns the new position of the cursor.
    pub fn apply(&mut self, action: Action, subject: &Subject, at: u64, extent: Extent) -> u64 {
        let (mut at, (rows, columns)) = (at.min(subject.tensor.len() - 1), plane(subject));
        let (first_row, [down, across]) = self.axes(subject, at, extent);
        let (mut row, mut column) = (at / columns - first_row, at % columns);
        match action {
            Action::Move(Motion::Up) => row = down.stepped(row, -1, rows),
            Action::Move(Motion::Down) => row = down.stepped(row, 1, rows),
            Action::Move(Motion::PageUp) => row = down.stepped(row, -2, rows),
            Action::Move(Motion::PageDown) => row = down.stepped(row, 2, rows),
            Action::Move(Motion::First) => row = 0,
            Action::Move(Motion::Last) => row = rows - 1,
            Action::Move(Motion::Left) => column = across.stepped(column, -1, columns),
            Action::Move(Motion::Right) => column = across.stepped(column, 1, columns),
            Action::PickCell(y, x) => (row, column) = (down.covered(y).start, across.covered(x).start),
            Action::Zoom(..0) => self.zoom = self.zoom.saturating_sub(1),
            Action::Zoom(_) => {
                self.zoom += u32::from(
                    count(&down.shown) > down.cells as u64
                        || count(&across.shown) > across.cells.div_ceil(2) as u64,
                )
            }
            Action::WholeRange => self.zoom = 0,
            Action::Pooling => {
                self.pooling = cycled(&[Pooling::Peak, Pooling::Mean, Pooling::Rms], self.pooling, 1)
            }
            Action::ToggleScale => self.is_stretched ^= true,
            _ => {}
        }
        at = (first_row + row) * columns + column;
        if let Action::StepSlice(by) = action {
            at = at
                .checked_add_signed(by * (rows * columns) as i64)
                .filter(|&to| to < subject.tensor.len())
                .unwrap_or(at);
        }
        // Leaving the view, or zooming, centres it: each move of the view is a new scan.
        let (_, [new_down, new_across]) = self.axes(subject, at, extent);
        let origin = |old: &Axis, new: &Axis, index: u64| match old.shown.contains(&index)
            && count(&old.shown) == count(&new.shown)
        {
            true => old.shown.start,
            false => index.saturating_sub(count(&new.shown) / 2),
        };
        self.origin = (origin(&down, &new_down, row), origin(&across, &new_across, column));
        at
    }
}
