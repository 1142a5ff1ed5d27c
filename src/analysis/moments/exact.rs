//! Second passes for the rare tensors on which F64 arithmetic loses the digits of a figure.

use super::{Moments, scanned};
use crate::codec::{Element, Number};
use crate::compute::control::Control;
use crate::error::Result;
use crate::tensor::{LEAF, Tensor};

/// The smallest ratio of mean to standard deviation that needs no second pass. F64 sums are good to about 1e-14 of
/// the values' size, so such a mean still has six digits.
const LEAST_SURE_MEAN: f64 = 1e-7;
/// The smallest ratio of standard deviation to mean that needs no second pass, for integers that F64 rounds.
const LEAST_SURE_SPREAD: f64 = 1e-9;
/// Up to here, F64 holds every integer.
const LARGEST_EXACT: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;

impl Moments {
    /// Recomputes any figure that lost its precision. `self` must be the moments of all of `tensor`.
    pub fn sharpened(mut self, tensor: &Tensor, control: &Control) -> Result<Self> {
        if self.mean.abs() < LEAST_SURE_MEAN * self.std {
            self.mean = exact_sum(&tensor.unordered(), &control.quiet())?.divided_by(self.finite);
        }
        if self.has_rounded_integers(tensor) && self.std < LEAST_SURE_SPREAD * self.mean.abs() {
            let distances = tensor.minus(&Tensor::constant(tensor.shape(), self.mean as f32));
            self.std = scanned(&distances, &control.quiet())?.std;
        }
        Ok(self)
    }

    fn has_rounded_integers(&self, tensor: &Tensor) -> bool {
        tensor.dtype().is_integral() && self.largest_magnitude() >= LARGEST_EXACT
    }
}

/// Returns the exact least and greatest finite values of `tensor`, which must have some.
pub fn extremes(tensor: &Tensor, moments: &Moments, control: &Control) -> Result<[Number; 2]> {
    if !moments.has_rounded_integers(tensor) {
        return Ok([moments.min, moments.max].map(|value| Number::real(tensor.dtype(), value)));
    }
    let widest = |a: [i128; 2], b: [i128; 2]| [a[0].min(b[0]), a[1].max(b[1])];
    let leaf = |range| {
        let mut found = [i128::MAX, i128::MIN];
        tensor.scan(range, |_, run: &[Number]| {
            for value in run {
                if let Number::Integer(value) = *value {
                    found = widest(found, [value; 2]);
                }
            }
            Ok(())
        })?;
        Ok(found)
    };
    Ok(tensor.fold(LEAF, &control.quiet(), leaf, widest)?.map(Number::Integer))
}

/// A sum without rounding: for each exponent of F64, the total of the mantissas that had it.
struct ExactSum(Vec<i128>);

/// The exponent field of the F64 values whose last place is 1.
const WHOLE: usize = 1075;

fn exact_sum(tensor: &Tensor, control: &Control) -> Result<ExactSum> {
    let leaf = |range| {
        let mut sum = ExactSum(vec![0; 1 << 11]);
        tensor.scan(range, |_, run: &[Number]| {
            for &value in run {
                sum.add(value);
            }
            Ok(())
        })?;
        Ok(sum)
    };
    tensor.fold(LEAF, control, leaf, ExactSum::merge)
}

impl ExactSum {
    fn add(&mut self, value: Number) {
        if let Number::Integer(value) = value {
            self.0[WHOLE] += value;
            return;
        }
        let value = value.to_f64();
        if !value.is_finite() {
            return;
        }
        let bits = value.abs().to_bits();
        let exponent = (bits >> 52) as usize;
        let mantissa = i128::from(bits & ((1 << 52) - 1) | u64::from(exponent > 0) << 52);
        self.0[exponent.max(1)] += if value < 0.0 { -mantissa } else { mantissa };
    }

    fn merge(mut self, other: Self) -> Self {
        for (total, more) in self.0.iter_mut().zip(other.0) {
            *total += more;
        }
        self
    }

    fn divided_by(&self, count: u64) -> f64 {
        // From the top down, until there are so many digits that the rest cannot matter.
        let mut exponent = self.0.len() - 1;
        let mut total = 0i128;
        while exponent > 1 && total.abs() < 1 << 125 {
            exponent -= 1;
            total = 2 * total + self.0[exponent];
        }
        // In two steps, since the whole power of two may be out of range.
        let power = exponent as i32 - WHOLE as i32;
        total as f64 / count as f64 * 2f64.powi(power / 2) * 2f64.powi(power - power / 2)
    }
}
