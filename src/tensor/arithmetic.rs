//! Views that compute each element from the same element of one or two tensors.

use std::sync::Arc;

use super::{Tensor, View, through_singles};
use crate::codec::{Element, Number, Precision};
use crate::compute::simd::vectorized;
use crate::dtype::DType;
use crate::error::Result;

/// `value * factor + addend`.
pub(super) struct Linear {
    pub base: Tensor,
    factor: f64,
    addend: f64,
}

impl Tensor {
    /// Returns a view of each value times `factor`, in F64.
    pub fn times(&self, factor: f64) -> Self {
        // Adding -0 changes nothing, not even the sign of a zero.
        self.linear(DType::F64, factor, -0.0)
    }

    /// Returns a view of each value plus `addend`, rounded to F32 as a converter would.
    pub fn plus(&self, addend: f64) -> Self {
        self.linear(DType::F32, 1.0, addend)
    }

    fn linear(&self, dtype: DType, factor: f64, addend: f64) -> Self {
        let linear = Linear { base: self.clone(), factor, addend };
        Self::new(&self.shape, dtype, self.bytes, View::Linear(Arc::new(linear)))
    }

    /// Returns a view of `self - other`. Both must have the same number of elements.
    pub fn minus(&self, other: &Self) -> Self {
        let dtype = if self.precision().max(other.precision()) == Precision::Single {
            DType::F32
        } else if self.dtype == DType::C64 || other.dtype == DType::C64 {
            DType::C64
        } else {
            DType::F64
        };
        let view = View::Difference(Arc::new([self.clone(), other.clone()]));
        Self::new(&self.shape, dtype, self.bytes + other.bytes, view)
    }
}

impl Linear {
    pub fn read<T: Element>(&self, dtype: DType, start: u64, out: &mut [T]) -> Result<()> {
        let values = self.base.values::<f64>(start, out.len())?;
        for (slot, value) in out.iter_mut().zip(values) {
            let value = value * self.factor + self.addend;
            let number =
                if dtype == DType::F32 { Number::Single(value as f32) } else { Number::Double(value) };
            *slot = T::from_number(number);
        }
        Ok(())
    }
}

pub(super) fn read_difference<T: Element>([a, b]: &[Tensor; 2], start: u64, out: &mut [T]) -> Result<()> {
    if a.precision().max(b.precision()) == Precision::Single {
        return through_singles(out, |singles| {
            a.read(start, singles)?;
            let others = b.values::<f32>(start, singles.len())?;
            vectorized!(_ => {
                for (value, other) in singles.iter_mut().zip(others) {
                    *value = value.minus(other);
                }
            });
            Ok(())
        });
    }
    let pairs = a.values::<Number>(start, out.len())?.into_iter().zip(b.values(start, out.len())?);
    for (slot, (a, b)) in out.iter_mut().zip(pairs) {
        *slot = T::from_number(a.minus(b));
    }
    Ok(())
}
