//! Errors weighted by an importance matrix: how far a weight's outputs move, rather than its values.

use std::ops::Range;

use super::as_real;
use crate::codec::Element;
use crate::compute::control::Control;
use crate::compute::simd::vectorized;
use crate::error::Result;
use crate::importance::Importance;
use crate::tensor::{LEAF, Run, Tensor};

/// Sums over the pairs in which both values are finite, with each term times its importance.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct WeightedError {
    /// The weighted sum of `(a - b)²`.
    pub noise: f64,
    /// The weighted sum of `a²`.
    pub signal: f64,
}

impl WeightedError {
    pub fn merge(self, other: Self) -> Self {
        Self { noise: self.noise + other.noise, signal: self.signal + other.signal }
    }

    /// Returns `√(Σ m·(a - b)² / Σ m·a²)`, which is infinite when only `a` is all zero.
    pub fn rel_l2(&self) -> f64 {
        if self.noise == 0.0 { 0.0 } else { (self.noise / self.signal).sqrt() }
    }

    /// Measures one run, which starts at position `start`.
    pub(super) fn of_run<T: Element>(a: &[T], b: &[T], importance: &Importance, start: u64) -> Self {
        let mut means = Run::default();
        importance.fill(start, &mut means[..a.len()]);
        vectorized!(_ => sums(a, b, &means[..a.len()]))
    }
}

/// Measures the weighted error of `b` from `a`. They must have the same number of elements, and `importance` must be
/// for the shape of `a`.
pub fn weighted_error(
    a: &Tensor,
    b: &Tensor,
    importance: &Importance,
    control: &Control,
) -> Result<WeightedError> {
    as_real!(if a.precision() > b.precision() { a } else { b }, scan(a, b, importance, control))
}

fn scan<T: Element>(
    a: &Tensor,
    b: &Tensor,
    importance: &Importance,
    control: &Control,
) -> Result<WeightedError> {
    let leaf = |range: Range<u64>| {
        control.advance(b.bytes_of(range.end - range.start));
        let mut total = WeightedError::default();
        let mut others = Run::default();
        a.runs(range, |start, run: &[T]| {
            let others = &mut others[..run.len()];
            b.read(start, others)?;
            total = total.merge(WeightedError::of_run(run, others, importance, start));
            Ok(())
        })?;
        Ok(total)
    };
    a.fold(LEAF, control, leaf, WeightedError::merge)
}

/// Sums in F64, because importance spans many orders of magnitude.
#[inline(always)]
fn sums<T: Element>(a: &[T], b: &[T], means: &[f32]) -> WeightedError {
    const LANES: usize = 8;
    let mut noise = [0.0; LANES];
    let mut signal = [0.0; LANES];
    let mut add = |lane: usize, a: T, b: T, mean: f32| {
        let value = a.to_f64();
        let mean = f64::from(mean);
        let gap = value - b.to_f64();
        noise[lane] += if gap.is_finite() { mean * gap * gap } else { 0.0 };
        signal[lane] += if gap.is_finite() { mean * value * value } else { 0.0 };
    };
    let chunks = a.as_chunks::<LANES>().0.iter().zip(b.as_chunks::<LANES>().0);
    for ((a, b), means) in chunks.zip(means.as_chunks::<LANES>().0) {
        for lane in 0..LANES {
            add(lane, a[lane], b[lane], means[lane]);
        }
    }
    for at in a.len() / LANES * LANES..a.len() {
        add(0, a[at], b[at], means[at]);
    }
    WeightedError { noise: noise.iter().sum(), signal: signal.iter().sum() }
}
