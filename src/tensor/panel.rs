//! Reading a transposed view at nearly the speed of a plain one.
//!
//! Neighbours in such a view lie far apart, so each would cost a cache miss, or the decoding of a whole block.
//! But the rows that follow need the values next to them. So once a thread is seen to be scanning, it reads
//! a panel of many rows at once, and keeps that for the reads that come next.

use std::any::Any;
use std::cell::RefCell;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

use fearless_simd::f32x4;
use fearless_simd::prelude::*;

use super::RUN;
use super::walk::{StridedAxis, Walk};
use crate::codec::Element;
use crate::compute::simd::vectorized;
use crate::error::Result;

/// The usual size of a panel, which fits in the second-level cache.
const USUAL_BYTES: u64 = 256 << 10;
const MOST_BYTES: u64 = 8 << 20;
/// Shorter pieces of the base waste much of each trip to memory; longer ones gain nothing.
const USUAL_ROWS: Range<u64> = 64..512;
/// With fewer rows, a panel saves nothing.
const FEWEST_ROWS: u64 = 4;
/// Columns that are read together: one cache line of each row of the panel.
const TILE: usize = 16;
/// Panels that a thread keeps: one for each side of a comparison, and one for a view beneath them.
const KEPT: usize = 3;

thread_local! {
    /// This thread's [`Panel`]s, with the most recently used one last.
    static PANELS: RefCell<Vec<Box<dyn Any>>> = RefCell::default();
}

/// A view seen as matrices whose columns, not their rows, lie in order in the base.
pub(super) struct TransposedView {
    /// A unique id, which ties cached panels to this view.
    id: u64,
    rows: u64,
    columns: u64,
}

#[derive(Default)]
struct Panel<T> {
    view: u64,
    /// The positions of the view that this panel covers.
    covers: Range<u64>,
    /// How many of those positions have been read directly, while the panel was not filled.
    missed: u64,
    is_filled: bool,
    /// Row after row, [`TransposedView::pitch`] apart.
    values: Vec<T>,
}

impl TransposedView {
    pub fn of(axes: &[StridedAxis]) -> Option<Self> {
        static MADE: AtomicU64 = AtomicU64::new(0);
        let down = axes.iter().rposition(|axis| axis.stride == 1)?;
        let rows = axes[down].len;
        let columns: u64 = axes[down + 1..].iter().map(|axis| axis.len).product();
        if columns < 2 || rows < FEWEST_ROWS {
            return None;
        }
        Some(Self { id: MADE.fetch_add(1, Ordering::Relaxed), rows, columns })
    }

    pub fn read<T: Element>(&self, view: &Walk, mut start: u64, mut out: &mut [T]) -> Result<()> {
        let height = self.height::<T>(view);
        if height < FEWEST_ROWS {
            return view.read_directly(start, out);
        }
        // The panel is removed from the cache while in use, since filling it may read another transposed view.
        let mut panel = take_panel::<T>(self.id);
        while !out.is_empty() {
            let mut is_scan = false;
            if !panel.covers.contains(&start) {
                let covers = self.panel_around(start, height);
                is_scan = panel.is_filled && covers.start == panel.covers.end;
                panel.covers = covers;
                panel.missed = 0;
                panel.is_filled = false;
            }
            let (here, rest) = out.split_at_mut((panel.covers.end - start).min(out.len() as u64) as usize);
            if !panel.is_filled {
                panel.missed += here.len() as u64;
                let worthwhile = (2 * RUN as u64).min((panel.covers.end - panel.covers.start) / 4);
                if is_scan || panel.missed >= worthwhile {
                    self.fill(view, &mut panel)?;
                }
            }
            if panel.is_filled {
                self.copy_out(&panel, start, here)?;
            } else {
                view.read_directly(start, here)?;
            }
            start += here.len() as u64;
            out = rest;
        }
        keep_panel(panel);
        Ok(())
    }

    /// Returns the number of rows in a panel. It is a power of two, so that the pieces of a column are whole blocks.
    fn height<T>(&self, view: &Walk) -> u64 {
        let fitting = |bytes: u64| bytes / size_of::<T>() as u64 / self.columns;
        let block_len = view.base.dtype().block_len() as u64;
        let wanted = fitting(USUAL_BYTES).clamp(USUAL_ROWS.start, USUAL_ROWS.end).max(block_len);
        1 << wanted.min(fitting(MOST_BYTES)).max(1).ilog2()
    }

    /// Returns the distance between rows of a panel: an odd number of cache lines, which spreads them over the cache.
    fn pitch(&self) -> usize {
        ((self.columns as usize).div_ceil(TILE) | 1) * TILE
    }

    fn panel_around(&self, position: u64, height: u64) -> Range<u64> {
        let row = position / self.columns;
        let top_of_matrix = row - row % self.rows;
        let top = row - (row - top_of_matrix) % height;
        top * self.columns..(top + height).min(top_of_matrix + self.rows) * self.columns
    }

    fn fill<T: Element>(&self, view: &Walk, panel: &mut Panel<T>) -> Result<()> {
        let height = ((panel.covers.end - panel.covers.start) / self.columns) as usize;
        let pitch = self.pitch();
        if panel.values.len() < height * pitch {
            panel.values.resize(height * pitch, T::default());
        }
        let tops: Vec<u64> =
            (0..self.columns).map(|column| view.place(panel.covers.start + column)).collect();
        let mut tile = vec![T::default(); TILE * height];
        for (left, tops) in (0..).step_by(TILE).zip(tops.chunks(TILE)) {
            view.base.read_pieces(tops, &mut tile[..tops.len() * height])?;
            transpose(&tile, &mut panel.values[left..], pitch);
        }
        panel.is_filled = true;
        Ok(())
    }

    fn copy_out<T: Element>(&self, panel: &Panel<T>, start: u64, out: &mut [T]) -> Result<()> {
        let pitch = self.pitch();
        super::by_rows(start - panel.covers.start, self.columns, out, |row, column, out| {
            out.copy_from_slice(&panel.values[row as usize * pitch + column as usize..][..out.len()]);
            Ok(())
        })
    }
}

fn take_panel<T: Element>(view: u64) -> Box<Panel<T>> {
    let kept = PANELS.with_borrow_mut(|panels| {
        let is_own = |panel: &dyn Any| panel.downcast_ref::<Panel<T>>().is_some_and(|own| own.view == view);
        let at = panels.iter().position(|panel| is_own(&**panel))?;
        panels.remove(at).downcast().ok()
    });
    kept.unwrap_or_else(|| Box::new(Panel { view, ..Panel::default() }))
}

fn keep_panel<T: Element>(panel: Box<Panel<T>>) {
    PANELS.with_borrow_mut(|panels| {
        if panels.len() == KEPT {
            panels.remove(0);
        }
        panels.push(panel);
    });
}

/// Writes the [`TILE`] columns that lie end to end in `tile` as the starts of rows that are `pitch` apart.
fn transpose<T: Element>(tile: &[T], rows: &mut [T], pitch: usize) {
    let height = tile.len() / TILE;
    let mut done = 0;
    if let (Some(tile), Some(rows)) = (T::singles(tile), T::as_singles(rows)) {
        done = vectorized!(simd => transpose_fours(simd, tile, rows, pitch));
    }
    for row in done..height {
        for (column, slot) in rows[row * pitch..][..TILE].iter_mut().enumerate() {
            *slot = tile[column * height + row];
        }
    }
}

/// Does [`transpose`] with SIMD, four rows at a time. Returns the number of rows that it wrote.
#[inline(always)]
fn transpose_fours<S: Simd>(simd: S, tile: &[f32], rows: &mut [f32], pitch: usize) -> usize {
    let height = tile.len() / TILE;
    let mut columns: [&[[f32; 4]]; TILE] = [&[]; TILE];
    for (at, column) in columns.iter_mut().enumerate() {
        *column = &tile[at * height..].as_chunks().0[..height / 4];
    }
    for four in 0..height / 4 {
        let (first, rest) = rows[4 * four * pitch..].split_at_mut(pitch);
        let (second, rest) = rest.split_at_mut(pitch);
        let (third, fourth) = rest.split_at_mut(pitch);
        let mut lines = [&mut first[..TILE], &mut second[..TILE], &mut third[..TILE], &mut fourth[..TILE]];
        for left in [0, 4, 8, 12] {
            let a = f32x4::from_slice(simd, &columns[left][four]);
            let b = f32x4::from_slice(simd, &columns[left + 1][four]);
            let c = f32x4::from_slice(simd, &columns[left + 2][four]);
            let d = f32x4::from_slice(simd, &columns[left + 3][four]);
            let (low_ac, high_ac) = a.interleave(c);
            let (low_bd, high_bd) = b.interleave(d);
            let (top, upper) = low_ac.interleave(low_bd);
            let (lower, bottom) = high_ac.interleave(high_bd);
            for (line, vector) in lines.iter_mut().zip([top, upper, lower, bottom]) {
                vector.store_slice(&mut line[left..left + 4]);
            }
        }
    }
    height / 4 * 4
}
