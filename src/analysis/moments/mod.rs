//! Minimum, maximum, mean, spread and counts, over every element.

mod exact;
mod sums;

use std::ops::Range;

pub use exact::extremes;
use sums::MomentSums;

use super::as_real;
use crate::codec::Element;
use crate::compute::control::Control;
use crate::compute::prefetch::Lookahead;
use crate::compute::simd::{Bf16Word, F32Word, Real, unit_near};
use crate::error::Result;
use crate::tensor::{LEAF, RawValues, Scanner, Tensor, stretches};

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
    /// The population standard deviation. It is kept instead of the variance, which leaves the range of F64 sooner.
    pub std: f64,
}

pub fn moments(tensor: &Tensor, control: &Control) -> Result<Moments> {
    let tensor = tensor.unordered();
    scanned(&tensor, control)?.sharpened(&tensor, control)
}

fn scanned(tensor: &Tensor, control: &Control) -> Result<Moments> {
    fn leaf<F: Real + Element>(tensor: &Tensor, range: Range<u64>) -> Result<Moments> {
        let mut all = Moments::default();
        let mut scanner = Scanner::new(tensor, range.end);
        for stretch in stretches(range) {
            let tensor = scanner.at(&stretch);
            let here = match Moments::of_words(tensor, &stretch, &all)? {
                Some(found) => found,
                None => Moments::of::<F>(tensor, stretch, &all, |_, _| Ok(()))?,
            };
            all = all.merge(here);
        }
        Ok(all)
    }
    tensor.fold(LEAF, control, |range| as_real!(tensor, leaf(tensor, range)), Moments::merge)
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
        let min = self.min.min(other.min);
        let max = self.max.max(other.max);
        // In units near the largest value, no square can overflow.
        let unit = unit_near(max.max(-min));
        let per_unit = unit.recip();
        let share = other.finite as f64 / finite as f64;
        let own = self.std * per_unit;
        let others = other.std * per_unit;
        let gap = other.mean * per_unit - self.mean * per_unit;
        let variance = (1.0 - share) * (own * own + share * gap * gap) + share * others * others;
        let mean = (self.mean * per_unit + gap * share) * unit;
        Self { min, max, mean, std: variance.sqrt() * unit, ..counts }
    }

    /// Measures one stretch. `before` holds the moments of the preceding values, which hint at the mean. `visit` sees
    /// each run once.
    pub(super) fn of<F: Real + Element>(
        tensor: &Tensor,
        range: Range<u64>,
        before: &Self,
        mut visit: impl FnMut(u64, &[F]) -> Result<()>,
    ) -> Result<Self> {
        let mut is_first_pass = true;
        let quick = Self::centred(before.hint(), tensor.lookahead(range.start), |sums| {
            tensor.runs(range.clone(), |start, run| {
                sums.add(run);
                if is_first_pass { visit(start, run) } else { Ok(()) }
            })?;
            is_first_pass = false;
            Ok(())
        })?;
        match quick {
            Some(moments) => Ok(moments),
            None => Self::of_unusual_values(tensor.values(range.start, (range.end - range.start) as usize)?),
        }
    }

    /// Like [`Self::of`], but from the raw bytes. Returns `None` unless they are finite BF16 or F32 values in a safe
    /// range.
    fn of_words(tensor: &Tensor, range: &Range<u64>, before: &Self) -> Result<Option<Self>> {
        let Some(words) = tensor.words(range)? else { return Ok(None) };
        Self::centred::<f32>(before.hint(), tensor.lookahead(range.start), |sums| {
            match &words {
                RawValues::Bf16(bytes) => sums.add::<Bf16Word>(bytes.as_chunks().0),
                RawValues::F32(bytes) => sums.add::<F32Word>(bytes.as_chunks().0),
            }
            Ok(())
        })
    }

    /// Returns a guess at the mean of the following values, or 0 if centring would not help.
    fn hint(&self) -> f64 {
        if self.mean.abs() > self.std { self.mean } else { 0.0 }
    }

    /// Sums the values around a pivot near their mean. Returns `None` if some are not finite, or their squares leave
    /// the range of `F`.
    fn centred<F: Real>(
        hint: f64,
        lookahead: Lookahead,
        mut add_all: impl FnMut(&mut MomentSums<F>) -> Result<()>,
    ) -> Result<Option<Self>> {
        const MOST_PASSES: usize = 3;
        let mut pivot = F::nearest(hint);
        let mut passes = 0;
        loop {
            let mut sums = MomentSums::around(pivot, lookahead);
            add_all(&mut sums)?;
            passes += 1;
            let Some(found) = sums.finish() else { return Ok(None) };
            // Squares taken far from the mean lose the variance to cancellation, so the pass is repeated with a
            // nearer pivot.
            let is_far = (found.mean - pivot.into()).abs() > 2.0 * found.std;
            if !is_far || F::nearest(found.mean) == pivot || passes == MOST_PASSES {
                return Ok(Some(found));
            }
            pivot = F::nearest(found.mean);
        }
    }

    /// The slow path, which counts the values that are not finite and scales the others to about one.
    #[cold]
    fn of_unusual_values(mut values: Vec<f64>) -> Result<Self> {
        let count = |test: fn(f64) -> bool| values.iter().filter(|&&value| test(value)).count() as u64;
        let counts = Self {
            finite: count(f64::is_finite),
            zeros: count(|value| value == 0.0),
            nan: count(f64::is_nan),
            inf: count(f64::is_infinite),
            ..Self::default()
        };
        if counts.finite == 0 {
            return Ok(counts);
        }
        values.retain(|value| value.is_finite());
        let min = values.iter().copied().fold(f64::MAX, f64::min);
        let max = values.iter().copied().fold(f64::MIN, f64::max);
        let unit = unit_near(max.max(-min));
        for value in &mut values {
            *value /= unit;
        }
        let add_all = |sums: &mut MomentSums<f64>| {
            sums.add::<f64>(&values);
            Ok(())
        };
        let scaled = Self::centred(0.0, Lookahead::idle(), add_all)?.unwrap_or_default();
        Ok(Self { min, max, mean: scaled.mean * unit, std: scaled.std * unit, ..counts })
    }
}
