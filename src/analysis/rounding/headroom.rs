//! How far a tensor could be scaled up before a narrow float overflows: the question behind loss scaling.

use super::Loss;
use crate::analysis::find;
use crate::analysis::moments::Moments;
use crate::codec::{self, Overflow};
use crate::compute::control::Control;
use crate::dtype::{DType, Kind};
use crate::error::Result;
use crate::tensor::Tensor;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Headroom {
    /// The largest power of two that the tensor can be scaled by. It is negative if the tensor already overflows.
    pub exponent: i32,
    /// The number of values that underflow now, and would not after that scaling.
    pub rescued: u64,
}

/// Returns the headroom, or `None` unless `dtype` is a narrow float and the tensor has a value to scale.
pub fn headroom(
    tensor: &Tensor,
    moments: &Moments,
    dtype: DType,
    loss: &Loss,
    control: &Control,
) -> Result<Option<Headroom>> {
    let Kind::Narrow(format) = dtype.kind() else { return Ok(None) };
    let largest = moments.largest_magnitude();
    if !largest.is_normal() {
        return Ok(None);
    }
    let exponent = largest_exponent(largest, dtype);
    if loss.underflow == 0 {
        return Ok(Some(Headroom { exponent, rescued: 0 }));
    }
    let vanishing = f64::from(format.smallest()) / 2.0;
    let still_vanishing = vanishing / 2f64.powi(exponent);
    let rescued =
        find::count(tensor, control, |value| (value.abs() <= vanishing) & (value.abs() > still_vanishing))?;
    Ok(Some(Headroom { exponent, rescued }))
}

fn largest_exponent(magnitude: f64, dtype: DType) -> i32 {
    let overflows = |exponent: i32| {
        let scaled = [magnitude * 2f64.powi(exponent)];
        let code = &mut [0; 2][..dtype.bytes_for(1) as usize];
        codec::encode(dtype.into(), &scaled, Overflow::Saturate, code).overflow > 0
    };
    // A value just past the largest may still round down to it.
    let above = (codec::largest(dtype).log2() - magnitude.log2()).floor() as i32 + 1;
    (above - 2..=above).rev().find(|&exponent| !overflows(exponent)).unwrap_or(above - 2)
}
