//! Finite values that training cannot have given, such as a flipped exponent bit or stray bytes leave.
//!
//! Sound weights have long tails: a few values of a large model are some hundreds of times the usual size, and
//! norms and biases reach the thousands. So a value must be both large in itself and far beyond its neighbours.

use super::place::{count_and_place, located};
use crate::analysis::find;
use crate::analysis::moments::Moments;
use crate::compute::control::Control;
use crate::display::human::significant;
use crate::error::Result;
use crate::format::{Code, Problem};
use crate::shape;
use crate::tensor::Tensor;

/// The share of the values, zeros aside, that sets the usual size. Damage to the rest does not move it.
const USUAL_SHARE: f64 = 0.9;
/// How many times the usual size an outlier must be.
const LEAST_RATIO: f64 = 2000.0;
const LEAST_IN_MATRIX: f64 = 100.0;
const LEAST_IN_VECTOR: f64 = 5000.0;
/// Values past this, of both signs, are noise even if they are the usual ones. A mask has only one sign.
const NOISE: f64 = 1e10;

/// Ends of the names of tensors that are not trained, and whose values span any range: sums of squares kept
/// by a norm or an optimizer, and masks.
const UNTRAINED: [&str; 5] = ["running_var", "moving_variance", "exp_avg_sq", "mask", "masked_bias"];

pub(super) fn problem(
    name: &str,
    tensor: &Tensor,
    moments: &Moments,
    control: &Control,
) -> Result<Option<Problem>> {
    let is_vector = shape::squeezed(tensor.shape()).len() < 2;
    let least = if is_vector { LEAST_IN_VECTOR } else { LEAST_IN_MATRIX };
    if moments.largest_magnitude() <= least
        || tensor.dtype().is_integral()
        || UNTRAINED.iter().any(|end| name.ends_with(end))
    {
        return Ok(None);
    }
    let Some(usual) = usual_size(tensor)? else { return Ok(None) };
    let mut limit = (LEAST_RATIO * usual).max(least);
    if moments.min < -NOISE && moments.max > NOISE {
        limit = limit.min(NOISE);
    }
    if moments.largest_magnitude() <= limit {
        return Ok(None);
    }
    let is_outlier = |value: f64| value.abs() > limit && value.is_finite();
    let Some(first) = find::first(tensor, 0..tensor.len(), control, is_outlier)? else { return Ok(None) };
    let count = find::count(tensor, control, is_outlier)?;
    let farthest = if moments.max >= -moments.min { moments.max } else { moments.min };
    let message = format!(
        "{}: as far out as {}, while nine in ten are within ±{}",
        count_and_place(count, "huge value", tensor, first),
        significant(farthest, 4),
        significant(usual, 2)
    );
    Ok(Some(located(Problem::warning(Code::Outlier, message), tensor, first, count)))
}

fn usual_size(tensor: &Tensor) -> Result<Option<f64>> {
    let mut sizes: Vec<f64> = tensor.sample::<f64>()?.into_iter().map(f64::abs).collect();
    sizes.retain(|&size| size > 0.0 && size.is_finite());
    let Some(last) = sizes.len().checked_sub(1) else { return Ok(None) };
    Ok(Some(*sizes.select_nth_unstable_by((last as f64 * USUAL_SHARE) as usize, f64::total_cmp).1))
}
