//! Checks, during a comparison, whether rounding explains the differences between two tensors.

use std::ops::{Range, RangeInclusive};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};

use super::allowance::{Allowance, GuidedSide, MARGIN, MOST, PEAK};
use crate::analysis::difference::{GROUP, Watcher};
use crate::compute::simd::vectorized;
use crate::display::human;
use crate::shape;
use crate::tensor::Tensor;

/// The margin with an importance matrix, which gives up some accuracy where that does no harm.
const GUIDED_MARGIN: f64 = 2.5;
/// The range of factors by which a guided quantizer may distort a scale. It does so to get one very important column
/// right, and the neighbouring values then come out too small, too large or clipped.
const SKEW: RangeInclusive<f64> = 0.2..=1.6;
/// The fewest values that share a scale. `SKEWED_RUNS` such runs in a group may have a distorted scale.
const SKEWED_LEN: usize = 16;
const SKEWED_RUNS: usize = 4;
/// Up to this many times the typical error, a group passes without a look at its peaks.
const UNREMARKABLE: f64 = 1.5;
/// A symmetric quantizer may leave one code unused, which makes its step larger.
const STEP_SLACK: f64 = 1.1;
/// A part of a group has fewer values to average over, so it may err this many times as much as the whole.
const PART_SLACK: f64 = 2.0;
/// Rows of a multiple of this many values share no block of any scheme, not even of those that ignore rows.
const WHOLE_BLOCKS: u64 = 64;
/// The audit stops after this many unexplained groups, since their number and places no longer matter.
const MANY: usize = 64;

/// Looks for values whose difference the allowance does not cover.
pub(super) struct Audit<'a> {
    allowance: Allowance,
    /// One of the two tensors, which supplies the shape and the peak of each row.
    tensor: &'a Tensor,
    /// The position of the worst value in each unexplained group.
    faults: Mutex<Vec<u64>>,
    has_many_faults: AtomicBool,
}

impl Watcher for Audit<'_> {
    fn limit(&self) -> Option<f32> {
        let Allowance { relative, shared, is_by_value, .. } = self.allowance;
        // The sums of a group say little about each of several rows in it.
        let has_short_rows = self.row_len().is_some_and(|len| len < GROUP as u64);
        let limit = relative.hypot(UNREMARKABLE * shared).min(MOST).powi(2) as f32;
        (!is_by_value && !has_short_rows).then_some(limit)
    }

    fn has_seen_enough(&self) -> bool {
        self.has_many_faults.load(Relaxed)
    }

    fn see(&self, start: u64, a: &[f32], b: &[f32]) {
        let Allowance { relative, floor, is_by_value, .. } = self.allowance;
        // A power of two times a float is exact, so the bound needs no slack.
        let is_outside = |(a, b): (&f32, &f32)| (a - b).abs() > (a.abs() * relative as f32).max(floor as f32);
        if is_by_value && !vectorized!(_ => a.iter().zip(b).fold(false, |any, pair| any | is_outside(pair))) {
            return;
        }
        for (start, (a, b)) in (start..).step_by(GROUP).zip(a.chunks(GROUP).zip(b.chunks(GROUP))) {
            let is_fault =
                if is_by_value { a.iter().zip(b).any(is_outside) } else { !self.covers_group(start, a, b) };
            if is_fault {
                let mut faults = self.faults.lock().unwrap_or_else(PoisonError::into_inner);
                faults.push(start + self.worst_place(a, b));
                self.has_many_faults.store(faults.len() > MANY, Relaxed);
            }
        }
    }
}

impl<'a> Audit<'a> {
    pub fn new(allowance: Allowance, tensor: &'a Tensor) -> Self {
        Self { allowance, tensor, faults: Mutex::default(), has_many_faults: false.into() }
    }

    /// Returns the length of a row, if no block lies in two rows.
    fn row_len(&self) -> Option<u64> {
        let len = shape::as_table(self.tensor.shape()).1;
        (len > 0 && len.is_multiple_of(WHOLE_BLOCKS)).then_some(len)
    }

    /// Returns whether rounding explains a group, and each part of it that has its own scales. An outlier excuses
    /// only the values that share its scale.
    fn covers_group(&self, start: u64, a: &[f32], b: &[f32]) -> bool {
        if !self.covers(start, a, b, 1.0) {
            return false;
        }
        let Allowance { span, has_separate_scales, guidance, .. } = self.allowance;
        // A guided quantizer may give up a whole block for one column.
        let is_by_block = has_separate_scales && span > 0 && guidance.is_none();
        let Some(part_len) = is_by_block.then_some(span as u64).or(self.row_len()) else { return true };
        pieces(start, a.len(), part_len)
            .filter(|part| part.len() < a.len())
            .all(|part| self.covers(start + part.start as u64, &a[part.clone()], &b[part], PART_SLACK))
    }

    /// Returns whether the error is at most `slack` times what rounding allows.
    fn covers(&self, start: u64, a: &[f32], b: &[f32], slack: f64) -> bool {
        let Allowance { relative, shared, span, floor, guidance, is_ternary, .. } = self.allowance;
        let mut error = squared_error(a, b, |a| a);
        let size = squared_size(a);
        let mut may_vanish = is_ternary;
        let peaks: f64 = if shared == 0.0 {
            0.0
        } else if span == 0 {
            let rows = self.by_row(start, a.len());
            // An outlier elsewhere in a row can make its step larger than all of these values.
            may_vanish = rows
                .iter()
                .all(|(part, peak)| self.is_within_half_a_step(&a[part.clone()], &b[part.clone()], *peak));
            rows.iter().map(|(part, peak)| part.len() as f64 * peak.powi(2)).sum()
        } else {
            // Use the lower peak, so that damage cannot raise its own allowance. A guided quantizer may clip, so then
            // use the higher.
            let choose = if guidance.is_some() { f64::max } else { f64::min };
            let spans = a.chunks(span).zip(b.chunks(span));
            spans.map(|(a, b)| a.len() as f64 * choose(peak(a), peak(b)).powi(2)).sum()
        };
        let mut margin = MARGIN;
        if let Some(GuidedSide { side, may_rescale }) = guidance {
            error -= error_of_skew([a, b][1 - side], [a, b][side], may_rescale);
            margin = GUIDED_MARGIN;
        }
        let allowed = relative.powi(2) * size + (margin * shared / PEAK).powi(2) * peaks;
        // Rounding to zero or to the peak never errs by more than the value, which may be on either side.
        let most = if may_vanish { size.max(squared_size(b)) } else { MOST.powi(2) * size };
        error <= (slack.powi(2) * allowed).min(most) + (slack * floor).powi(2) * a.len() as f64
    }

    /// Returns the parts of a group that lie in one row each, with the peak of that whole row.
    fn by_row(&self, start: u64, len: usize) -> Vec<(Range<usize>, f64)> {
        let width = shape::as_table(self.tensor.shape()).1;
        let mut parts = Vec::new();
        for (row, part) in (start / width..).zip(pieces(start, len, width)) {
            let whole = row * width..(row + 1) * width;
            let mut largest = 0.0;
            // A failure to read shows in the comparison itself, which reads the same rows.
            _ = self.tensor.runs(whole, |_, run| {
                largest = peak(run).max(largest);
                Ok(())
            });
            parts.push((part, largest));
        }
        parts
    }

    fn is_within_half_a_step(&self, a: &[f32], b: &[f32], peak: f64) -> bool {
        let most_gap = STEP_SLACK * self.allowance.step_per_peak() * peak / 2.0;
        a.iter().zip(b).all(|(a, b)| f64::from((a - b).abs()) <= most_gap)
    }

    fn worst_place(&self, a: &[f32], b: &[f32]) -> u64 {
        let excess = |(a, b): (&f32, &f32)| (a - b).abs() - a.abs() * self.allowance.relative as f32;
        (0..).zip(a.iter().zip(b).map(excess)).max_by(|x, y| x.1.total_cmp(&y.1)).map_or(0, |(at, _)| at)
    }

    /// Describes the places that rounding does not explain, or returns `None` if it explains everything.
    pub fn finding(self) -> Option<String> {
        let mut faults = self.faults.into_inner().unwrap_or_else(PoisonError::into_inner);
        faults.sort_unstable();
        let is_widespread = faults.len() > MANY || (2 * faults.len() * GROUP) as u64 > self.tensor.len();
        let width = shape::as_table(self.tensor.shape()).1;
        let mut rows: Vec<u64> = faults.iter().map(|place| place / width).collect();
        rows.dedup();
        let exception = match faults[..] {
            [] => return None,
            [only] if self.tensor.len() > GROUP as u64 => {
                format!("one place, near {}", human::index(&shape::unravel(self.tensor.shape(), only)))
            }
            _ if is_widespread => return Some("more than rounding explains".into()),
            _ => {
                format!("{} {}", if rows.len() == 1 { "row" } else { "rows" }, human::some_of(rows.iter(), 4))
            }
        };
        Some(format!("rounding explains all but {exception}"))
    }
}

/// Cuts the `len` values from position `start` on at each multiple of `step`. The ranges count from `start`.
fn pieces(start: u64, len: usize, step: u64) -> impl Iterator<Item = Range<usize>> {
    let end = start + len as u64;
    let offset = move |position: u64| (position.clamp(start, end) - start) as usize;
    (start / step..end.div_ceil(step)).map(move |piece| offset(piece * step)..offset((piece + 1) * step))
}

/// Returns the squared error between `change(a)` and `b`, over the positions where both inputs are finite.
fn squared_error(a: &[f32], b: &[f32], change: impl Fn(f64) -> f64) -> f64 {
    let finite = a.iter().zip(b).filter(|(a, b)| a.is_finite() && b.is_finite());
    finite.map(|(&a, &b)| (change(a.into()) - f64::from(b)).powi(2)).sum()
}

/// Returns the sum of squares of the finite values of one group.
fn squared_size(group: &[f32]) -> f64 {
    squared_error(group, &[0.0; GROUP], |value| value)
}

/// Returns the part of a group's squared error that a few distorted scales account for. See [`SKEW`].
fn error_of_skew(original: &[f32], quantized: &[f32], may_rescale: bool) -> f64 {
    let gain = |(x, y): (&[f32], &[f32])| {
        let dot =
            |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(&a, &b)| f64::from(a) * f64::from(b)).sum::<f64>();
        let plain = squared_error(x, y, |x| x);
        let mut least = plain;
        let factor = dot(x, y) / dot(x, x);
        if may_rescale && SKEW.contains(&factor) {
            least = squared_error(x, y, |x| x * factor);
        }
        if peak(y) >= SKEW.start() * peak(x) {
            let low = y.iter().copied().fold(f32::INFINITY, f32::min).into();
            let high = y.iter().copied().fold(f32::NEG_INFINITY, f32::max).into();
            least = least.min(squared_error(x, y, |x| x.max(low).min(high)));
        }
        plain - least
    };
    let mut gains: Vec<f64> =
        original.chunks(SKEWED_LEN).zip(quantized.chunks(SKEWED_LEN)).map(gain).collect();
    gains.sort_by(|a, b| b.total_cmp(a));
    gains.iter().take(SKEWED_RUNS).sum()
}

fn peak(values: &[f32]) -> f64 {
    values.iter().fold(0.0, |largest: f32, value| largest.max(value.abs())).into()
}
