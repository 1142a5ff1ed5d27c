//! Views that other modules define.

use std::sync::Arc;

use super::{Tensor, View};
use crate::codec::{Element, Number, Precision};
use crate::dtype::DType;
use crate::error::Result;

pub trait Compute: Send + Sync + 'static {
    /// Fills `out` with the elements from position `start` on.
    fn read(&self, start: u64, out: &mut [f32]) -> Result<()>;

    /// Like [`Self::read`], without loss. Only a view whose type is wider than F32, or integral, needs its own.
    fn read_exact(&self, start: u64, out: &mut [Number]) -> Result<()> {
        super::through_singles(out, |singles| self.read(start, singles))
    }

    /// Returns the tensors that this view reads.
    fn inputs(&self) -> Vec<&Tensor>;
}

impl Tensor {
    /// Creates a tensor whose values come from `compute`. `bytes` estimates the input that reading all of it takes.
    pub fn computed(shape: &[u64], dtype: DType, bytes: u64, compute: impl Compute) -> Self {
        Self::new(shape, dtype, bytes, View::Computed(Arc::new(compute)))
    }
}

pub(super) fn read<T: Element>(compute: &dyn Compute, dtype: DType, start: u64, out: &mut [T]) -> Result<()> {
    // Integers go through F32 only if the caller asks for floats.
    if Precision::of(dtype) == Precision::Single && (T::IS_REAL || !dtype.is_integral()) {
        return super::through_singles(out, |singles| compute.read(start, singles));
    }
    let mut numbers = vec![Number::default(); out.len()];
    compute.read_exact(start, &mut numbers)?;
    for (slot, number) in out.iter_mut().zip(numbers) {
        *slot = T::from_number(number);
    }
    Ok(())
}
