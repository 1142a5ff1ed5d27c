//! Minimum, maximum, mean, spread and counts, over every element.

use fearless_simd::prelude::*;

use super::as_real;
use crate::codec::Element;
use crate::control::Control;
use crate::error::Result;
use crate::simd::{Lanes, Real, total, unit_near, vectorized};
use crate::tensor::{LEAF, Tensor};

/// `min` to `std` describe the finite values, and mean nothing when there are none.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Moments {
    pub finite: u64,
    pub zeros: u64,
    pub nan: u64,
    pub inf: u64,
    pub min: f64,
    pub max: f64,
    pub mean: f64,
    /// Of the population. Kept instead of the variance, which leaves the range of F64 sooner.
    pub std: f64,
}

pub fn moments(tensor: &Tensor, control: &Control) -> Result<Moments> {
    fn scan<F: Real + Element>(tensor: &Tensor, control: &Control) -> Result<Moments> {
        let leaf = |range| {
            let mut all = Moments::default();
            tensor.runs(range, |_, run: &[F]| {
                all = all.merge(Moments::of(run, &all));
                Ok(())
            })?;
            Ok(all)
        };
        tensor.fold(LEAF, control, leaf, Moments::merge)
    }
    as_real!(tensor, scan(tensor, control))
}

impl Moments {
    pub fn elements(&self) -> u64 {
        self.finite + self.non_finite()
    }

    pub fn non_finite(&self) -> u64 {
        self.nan + self.inf
    }

    pub fn largest_magnitude(&self) -> f64 {
        self.min.abs().max(self.max.abs())
    }

    pub fn l2(&self) -> f64 {
        self.mean.hypot(self.std) * (self.finite as f64).sqrt()
    }

    pub fn merge(self, other: Self) -> Self {
        let finite = self.finite + other.finite;
        let counts = Self {
            finite,
            zeros: self.zeros + other.zeros,
            nan: self.nan + other.nan,
            inf: self.inf + other.inf,
            ..self
        };
        if self.finite == 0 || other.finite == 0 {
            let Self { min, max, mean, std, .. } = if self.finite == 0 { other } else { self };
            return Self { min, max, mean, std, ..counts };
        }
        let (min, max) = (self.min.min(other.min), self.max.max(other.max));
        let unit = unit_near(max.max(-min));
        let (per_unit, share) = (unit.recip(), other.finite as f64 / finite as f64);
        let (own, others) = (self.std * per_unit, other.std * per_unit);
        let gap = other.mean * per_unit - self.mean * per_unit;
        let variance = (1.0 - share) * (own * own + share * gap * gap) + share * others * others;
        Self {
            min,
            max,
            mean: (self.mean * per_unit + gap * share) * unit,
            std: variance.sqrt() * unit,
            ..counts
        }
    }

    /// The moments of one run. `before`, the runs that led up to it, hints at where its values lie.
    pub(super) fn of<F: Real>(run: &[F], before: &Self) -> Self {
        let hint = if before.mean.abs() > before.std { before.mean } else { 0.0 };
        Self::centred(run, hint).unwrap_or_else(|| Self::carefully(run))
    }

    /// `None` when `F` cannot sum these values: some are not finite, or their squares leave its range.
    fn centred<F: Real>(run: &[F], hint: f64) -> Option<Self> {
        let mut pivot = F::nearest(hint);
        let mut moments = Self::around(run, pivot)?;
        // Squares taken far from the mean drown the spread, so they are taken again, nearer.
        for _ in 0..2 {
            if (moments.mean - pivot.into()).abs() > 2.0 * moments.std && F::nearest(moments.mean) != pivot {
                pivot = F::nearest(moments.mean);
                moments = Self::around(run, pivot)?;
            }
        }
        Some(moments)
    }

    fn around<F: Real>(run: &[F], pivot: F) -> Option<Self> {
        let Sums { sum, squares, min, max, zeros } = vectorized!(simd => sums(simd, run, pivot));
        let largest = max.max(-min);
        if !squares.is_finite() || !(largest == 0.0 || F::SAFE.contains(&largest)) {
            return None;
        }
        let shift = sum / run.len() as f64;
        let (mean, variance) = if min == max {
            (min, 0.0)
        } else {
            (pivot.into() + shift, squares / run.len() as f64 - shift * shift)
        };
        Some(Self {
            finite: run.len() as u64,
            zeros,
            nan: 0,
            inf: 0,
            min,
            max,
            mean,
            std: variance.max(0.0).sqrt(),
        })
    }

    /// Sets the values that are not finite aside, and scales the others to about one, in F64.
    #[cold]
    fn carefully<F: Real>(run: &[F]) -> Self {
        let values = || run.iter().map(|&value| value.into());
        let mut finite: Vec<f64> = values().filter(|value| value.is_finite()).collect();
        let (min, max) =
            finite.iter().fold((f64::MAX, f64::MIN), |(min, max), &value| (value.min(min), value.max(max)));
        let nan = values().filter(|value| value.is_nan()).count() as u64;
        let zeros = values().filter(|&value| value == 0.0).count() as u64;
        let counts = Self {
            finite: finite.len() as u64,
            zeros,
            nan,
            inf: (run.len() - finite.len()) as u64 - nan,
            ..Self::default()
        };
        let unit = unit_near(max.max(-min));
        finite.iter_mut().for_each(|value| *value /= unit);
        match (!finite.is_empty()).then(|| Self::centred(&finite, 0.0)).flatten() {
            Some(scaled) => Self { min, max, mean: scaled.mean * unit, std: scaled.std * unit, ..counts },
            None => counts,
        }
    }
}

/// `sum` and `squares` are of the distances from the pivot.
struct Sums {
    sum: f64,
    squares: f64,
    min: f64,
    max: f64,
    zeros: u64,
}

/// Independent chains of additions, to hide their latency.
const CHAINS: usize = 4;
/// Additions to a lane before it is emptied into a second one, which keeps rounding errors small.
pub(super) const DEPTH: usize = 16;

#[inline(always)]
fn sums<F: Real, S: Simd>(simd: S, run: &[F], pivot: F) -> Sums {
    let width = Lanes::<F, S>::LEN;
    let zero = Lanes::<F, S>::splat(simd, F::default());
    let (body, tail) = run.split_at(run.len() / (CHAINS * width) * (CHAINS * width));
    let mut low = Lanes::<F, S>::splat(simd, run[0]);
    let (mut high, mut sum, mut squares, mut zeros) = (low, zero, zero, 0);
    for piece in body.chunks(DEPTH * CHAINS * width) {
        let (mut sums, mut products) = ([zero; CHAINS], [zero; CHAINS]);
        for step in piece.chunks_exact(CHAINS * width) {
            let mut x = [zero; CHAINS];
            for chain in 0..CHAINS {
                x[chain] = Lanes::<F, S>::from_slice(simd, &step[chain * width..][..width]);
                let distance = x[chain] - pivot;
                sums[chain] += distance;
                products[chain] = distance.mul_add(distance, products[chain]);
                zeros += u64::from(x[chain].simd_eq(zero).to_bitmask().count_ones());
            }
            low = low.min(x[0].min(x[1]).min(x[2].min(x[3])));
            high = high.max(x[0].max(x[1]).max(x[2].max(x[3])));
        }
        sum += (sums[0] + sums[1]) + (sums[2] + sums[3]);
        squares += (products[0] + products[1]) + (products[2] + products[3]);
    }
    let (min, max) = (low.reduce_min().into(), high.reduce_max().into());
    let mut all = Sums { sum: total::<F, S>(sum), squares: total::<F, S>(squares), min, max, zeros };
    for &value in tail {
        let (value, distance): (f64, f64) = (value.into(), value.into() - pivot.into());
        (all.sum, all.squares) = (all.sum + distance, all.squares + distance * distance);
        (all.min, all.max) = (all.min.min(value), all.max.max(value));
        all.zeros += u64::from(value == 0.0);
    }
    all
}
