//! The norm of each row of a matrix: which tokens are untrained, and which a fine-tune moved.
//!
//! A convolution has a row for each filter, and a stack of matrices is one tall matrix.

mod nearest;
mod table;

use std::ops::Range;

pub use nearest::nearest_rows;
pub use table::{RowMeasure, RowTable};

use super::as_real;
use super::spectrum::shape_as_matrix;
use crate::codec::Element;
use crate::compute::control::Control;
use crate::compute::simd::{Real, unit_near, vectorized};
use crate::display::human;
use crate::error::{Result, bail};
use crate::tensor::{LEAF, Tensor};

/// The limit on rows, since their norms are held in memory.
const MOST_ROWS: u64 = 1 << 24;

pub fn has_rows(tensor: &Tensor) -> bool {
    tensor.shape().len() > 1 && !tensor.is_empty()
}

/// The norms of consecutive rows, from the one numbered `first`. The outer two may be of part of a row.
struct NormStrip {
    first: u64,
    norms: Vec<f64>,
}

/// Returns the norm of each row of a tensor that [`has_rows`]. A row with a NaN or an infinity has that as its norm.
pub fn row_norms(tensor: &Tensor, control: &Control) -> Result<Vec<f64>> {
    let (rows, width) = shape_as_matrix(tensor.shape());
    if rows > MOST_ROWS {
        bail!("its {} are past the limit of {}", human::counted(rows, "row"), human::grouped(MOST_ROWS));
    }
    let leaf = |range| as_real!(tensor, strip(tensor, range, width));
    Ok(tensor.fold(LEAF, control, leaf, NormStrip::merge)?.norms)
}

fn strip<F: Element>(tensor: &Tensor, range: Range<u64>, width: u64) -> Result<NormStrip> {
    let mut strip = NormStrip { first: range.start / width, norms: Vec::new() };
    tensor.scan(range, |start, run: &[F]| {
        let (head, rest) = run.split_at((width - start % width).min(run.len() as u64) as usize);
        vectorized!(_ => {
            strip.add(start / width, norm(head));
            for row in rest.chunks(width as usize) {
                strip.norms.push(norm(row));
            }
        });
        Ok(())
    })?;
    Ok(strip)
}

impl NormStrip {
    /// Adds the norm of part of `row`, which must be the strip's last row or the one after it.
    fn add(&mut self, row: u64, norm: f64) {
        match self.norms.get_mut((row - self.first) as usize) {
            // `hypot` would let an infinity hide a NaN.
            Some(known) if known.is_nan() || norm.is_nan() => *known = f64::NAN,
            Some(known) => *known = known.hypot(norm),
            None => self.norms.push(norm),
        }
    }

    fn merge(mut self, later: Self) -> Self {
        self.add(later.first, later.norms[0]);
        self.norms.extend(&later.norms[1..]);
        self
    }
}

#[inline(always)]
fn norm<F: Element>(values: &[F]) -> f64 {
    let plain = sum_of_squares(values, 1.0).sqrt();
    // The square of any F32 fits in F64.
    if F::singles(values).is_some() || f64::SAFE.contains(&plain) {
        return plain.abs();
    }
    let largest = values.iter().map(|value| value.to_f64().abs()).fold(0.0, f64::max);
    let unit = unit_near(largest.min(f64::MAX / 4.0));
    (sum_of_squares(values, unit.recip()).sqrt() * unit).abs()
}

#[inline(always)]
fn sum_of_squares<F: Element>(values: &[F], factor: f64) -> f64 {
    let square = |value: &F| (value.to_f64() * factor).powi(2);
    let (groups, rest) = values.as_chunks::<16>();
    let mut lanes = [0.0; 16];
    for group in groups {
        for (lane, value) in lanes.iter_mut().zip(group) {
            *lane += square(value);
        }
    }
    lanes.into_iter().chain(rest.iter().map(square)).sum()
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Ranking {
    Weakest,
    /// NaN counts as the strongest.
    Strongest,
    InOrder,
    Backwards,
}

/// Returns the first `most` of `rows` when they are ranked by their `figures`. Ties stay in order.
pub fn ranked(figures: &[f64], mut rows: Vec<u64>, ranking: Ranking, most: usize) -> Vec<u64> {
    let order = |&a: &u64, &b: &u64| {
        let by_figure = figures[a as usize].total_cmp(&figures[b as usize]);
        match ranking {
            Ranking::Weakest => by_figure.then(a.cmp(&b)),
            Ranking::Strongest => by_figure.reverse().then(a.cmp(&b)),
            Ranking::InOrder => a.cmp(&b),
            Ranking::Backwards => b.cmp(&a),
        }
    };
    if most < rows.len() {
        rows.select_nth_unstable_by(most, order);
        rows.truncate(most);
    }
    rows.sort_unstable_by(order);
    rows
}

/// Returns whether two rows, each with its figure, belong to one run: they follow each other and the figure is the
/// same.
pub fn is_alike((row, figure): (u64, f64), (next, next_figure): (u64, f64)) -> bool {
    row + 1 == next && figure.total_cmp(&next_figure).is_eq()
}

/// Returns the token of a row, or the first and last of a run of `len` rows. Padding rows have none.
pub fn run_tokens(len: u64, first: Option<&str>, last: Option<&str>) -> String {
    match first {
        Some(first) if len > 1 => format!("{first} … {}", last.unwrap_or_default()),
        _ => first.unwrap_or_default().into(),
    }
}

/// Appends `rows`, as part of the last run if they continue it.
pub fn extend_runs(runs: &mut Vec<Range<u64>>, rows: Range<u64>) {
    match runs.last_mut() {
        Some(last) if last.end == rows.start => last.end = rows.end,
        _ => runs.push(rows),
    }
}

/// Formats a run of rows, as `7` or `10–19`.
pub fn run_text(run: &Range<u64>) -> String {
    if run.end - run.start == 1 { run.start.to_string() } else { format!("{}–{}", run.start, run.end - 1) }
}

/// Formats the first `shown` runs as a list.
pub fn some_runs(runs: &[Range<u64>], shown: usize) -> String {
    let more = if runs.len() > shown { " …" } else { "" };
    human::joined(runs.iter().take(shown).map(run_text), ", ") + more
}
