//! Minimum, maximum, mean, spread and counts, over every element.

use std::ops::Range;

use fearless_simd::prelude::*;

use super::as_real;
use crate::codec::Element;
use crate::control::Control;
use crate::error::Result;
use crate::simd::{Lanes, Real, Register, unit_near, vectorized};
use crate::tensor::{LEAF, Scanner, Tensor, stretches};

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
        let leaf = |range: Range<u64>| {
            let (mut all, mut scanner) = (Moments::default(), Scanner::new(tensor, range.end));
            for stretch in stretches(range) {
                all = all.merge(Moments::of::<F>(scanner.at(&stretch), stretch, &all, |_, _| Ok(()))?);
            }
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

    /// Of one stretch. `before`, what led up to it, hints at where its values lie. `visit` sees each run once.
    pub(super) fn of<F: Real + Element>(
        tensor: &Tensor,
        range: Range<u64>,
        before: &Self,
        mut visit: impl FnMut(u64, &[F]) -> Result<()>,
    ) -> Result<Self> {
        let hint = if before.mean.abs() > before.std { before.mean } else { 0.0 };
        let mut is_first_pass = true;
        let quick = Self::centred(hint, |sums| {
            let is_visited = std::mem::take(&mut is_first_pass);
            tensor.runs(range.clone(), |start, run| {
                sums.add(run);
                if is_visited { visit(start, run) } else { Ok(()) }
            })
        });
        quick?.map_or_else(
            || Self::carefully(tensor.values(range.start, (range.end - range.start) as usize)?),
            Ok,
        )
    }

    /// `None` when `F` cannot sum these values: some are not finite, or their squares leave its range.
    fn centred<F: Real>(
        hint: f64,
        mut add_all: impl FnMut(&mut Sums<F>) -> Result<()>,
    ) -> Result<Option<Self>> {
        let mut around = |pivot| {
            let mut sums = Sums::around(pivot);
            add_all(&mut sums).map(|()| sums.finish())
        };
        let mut pivot = F::nearest(hint);
        let mut moments = around(pivot)?;
        // Squares taken far from the mean drown the spread, so they are taken again, nearer.
        for _ in 0..2 {
            if let Some(Self { mean, std, .. }) = moments
                && (mean - pivot.into()).abs() > 2.0 * std
                && F::nearest(mean) != pivot
            {
                pivot = F::nearest(mean);
                moments = around(pivot)?;
            }
        }
        Ok(moments)
    }

    /// Sets the values that are not finite aside, and scales the others to about one.
    #[cold]
    fn carefully(mut values: Vec<f64>) -> Result<Self> {
        let (len, nan) = (values.len() as u64, values.iter().filter(|value| value.is_nan()).count() as u64);
        let zeros = values.iter().filter(|&&value| value == 0.0).count() as u64;
        values.retain(|value| value.is_finite());
        let finite = values.len() as u64;
        let counts = Self { finite, zeros, nan, inf: len - finite - nan, ..Self::default() };
        if finite == 0 {
            return Ok(counts);
        }
        let (min, max) =
            values.iter().fold((f64::MAX, f64::MIN), |(min, max), &value| (value.min(min), value.max(max)));
        let unit = unit_near(max.max(-min));
        values.iter_mut().for_each(|value| *value /= unit);
        let add_all = |sums: &mut Sums<f64>| {
            sums.add(&values);
            Ok(())
        };
        let scaled = Self::centred(0.0, add_all)?.unwrap_or_default();
        Ok(Self { min, max, mean: scaled.mean * unit, std: scaled.std * unit, ..counts })
    }
}

/// Independent chains of additions, to hide their latency.
const CHAINS: usize = 4;
/// Additions to a lane before it is emptied into a second one, which keeps rounding errors small.
pub(super) const DEPTH: usize = 16;

/// Kept by lane from run to run: summing across lanes costs as much as a run does.
struct Sums<F> {
    /// Of the distances from the pivot, and of their squares.
    sum: Register<F>,
    squares: Register<F>,
    low: Register<F>,
    high: Register<F>,
    /// The two sums for values that filled no vector.
    rest: [f64; 2],
    pivot: F,
    count: u64,
    zeros: u64,
}

impl<F: Real> Sums<F> {
    fn around(pivot: F) -> Self {
        let [sum, squares, low, high] = [0.0, 0.0, f64::INFINITY, f64::NEG_INFINITY].map(Register::splat);
        Self { sum, squares, low, high, rest: [0.0; 2], pivot, count: 0, zeros: 0 }
    }

    fn add(&mut self, run: &[F]) {
        vectorized!(simd => self.add_with(simd, run));
    }

    #[inline(always)]
    fn add_with<S: Simd>(&mut self, simd: S, run: &[F]) {
        let (width, zero, pivot) = (Lanes::<F, S>::LEN, Lanes::<F, S>::splat(simd, F::default()), self.pivot);
        let (body, tail) = run.split_at(run.len() / (CHAINS * width) * (CHAINS * width));
        let (mut low, mut high, mut zeros) = (self.low.load(simd), self.high.load(simd), 0);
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
            self.sum.add(simd, (sums[0] + sums[1]) + (sums[2] + sums[3]));
            self.squares.add(simd, (products[0] + products[1]) + (products[2] + products[3]));
        }
        for &value in tail {
            let distance = value.into() - pivot.into();
            self.rest = [self.rest[0] + distance, self.rest[1] + distance * distance];
            (low, high) =
                (low.min(Lanes::<F, S>::splat(simd, value)), high.max(Lanes::<F, S>::splat(simd, value)));
            zeros += u64::from(value == F::default());
        }
        self.low.store::<S>(low);
        self.high.store::<S>(high);
        (self.count, self.zeros) = (self.count + run.len() as u64, self.zeros + zeros);
    }

    fn finish(&self) -> Option<Moments> {
        let (min, max) = (self.low.reduce(f64::min), self.high.reduce(f64::max));
        let (squares, largest) = (self.squares.total() + self.rest[1], max.max(-min));
        if !squares.is_finite() || !(largest == 0.0 || F::SAFE.contains(&largest)) {
            return None;
        }
        let shift = (self.sum.total() + self.rest[0]) / self.count as f64;
        let variance = squares / self.count as f64 - shift * shift;
        let (mean, std) =
            if min == max { (min, 0.0) } else { (self.pivot.into() + shift, variance.max(0.0).sqrt()) };
        Some(Moments { finite: self.count, zeros: self.zeros, nan: 0, inf: 0, min, max, mean, std })
    }
}
