//! Rounds a tensor to another type, and says what that costs.

mod guidance;
mod headroom;
mod loss;
mod sample;

use std::ops::Range;

pub use guidance::Guidance;
pub use headroom::{Headroom, headroom};
pub use loss::Loss;

use super::as_exact;
use super::difference::Difference;
use super::weighted::WeightedError;
use crate::codec::{self, Element, Encoding, Misfits, Overflow, Precision};
use crate::control::Control;
use crate::dtype::DType;
use crate::error::Result;
use crate::simd::vectorized;
use crate::tensor::{LEAF, Run, Tensor, stretches};
use guidance::Steering;

#[derive(Debug, Clone, PartialEq)]
pub struct Rounding {
    pub to: Encoding,
    pub overflow: Overflow,
    /// Store the rounded values in this type instead.
    pub kept_as: Option<Encoding>,
    pub guidance: Guidance,
}

impl Rounding {
    pub fn to(encoding: impl Into<Encoding>) -> Self {
        Self { to: encoding.into(), overflow: Overflow::Saturate, kept_as: None, guidance: Guidance::None }
    }

    pub fn stored_as(&self) -> Encoding {
        self.kept_as.unwrap_or(self.to)
    }

    /// Rounds all of `tensor`, and hands `store` each stretch of bytes with its offset.
    pub fn apply(
        &self,
        tensor: &Tensor,
        control: &Control,
        store: impl Fn(u64, Vec<u8>) -> Result<()> + Sync,
    ) -> Result<Loss> {
        let pass = Pass::new(self, tensor);
        let leaf = |range: Range<u64>| {
            let offset = self.stored_as().bytes_for(range.start);
            let (bytes, loss) = pass.round(range)?;
            store(offset, bytes)?;
            Ok(loss)
        };
        tensor.fold(LEAF, control, leaf, Loss::merge)
    }

    pub fn measure(&self, tensor: &Tensor, control: &Control) -> Result<Loss> {
        self.apply(tensor, control, |_, _| Ok(()))
    }

    /// The loss of about `most` values, in rows from all over `tensor`. Its counts are of those alone.
    pub fn estimate(&self, tensor: &Tensor, most: u64, control: &Control) -> Result<Loss> {
        let pass = Pass::new(self, tensor);
        let block_len = self.to.block().0.max(self.stored_as().block().0);
        let mut loss = Loss::default();
        for place in sample::places(tensor, block_len as u64, most) {
            control.check()?;
            loss = loss.merge(pass.round(place)?.1);
        }
        Ok(loss)
    }
}

/// A rounding, made ready for one tensor.
struct Pass<'a> {
    rounding: &'a Rounding,
    tensor: &'a Tensor,
    steering: Option<Steering>,
}

/// Room for one run.
#[derive(Default)]
struct Buffers {
    importance: Run<f32>,
    /// The bytes of a type that the values only pass through.
    passing: Vec<u8>,
}

impl<'a> Pass<'a> {
    fn new(rounding: &'a Rounding, tensor: &'a Tensor) -> Self {
        Self { rounding, tensor, steering: rounding.guidance.steering(rounding.to.dtype) }
    }

    fn round(&self, range: Range<u64>) -> Result<(Vec<u8>, Loss)> {
        fn round_as<T: Element>(pass: &Pass, range: Range<u64>) -> Result<(Vec<u8>, Loss)> {
            pass.round_as::<T>(range)
        }
        // An inexact result of a wide type must be measured in a type that tells it from the original.
        let own = self.tensor.precision();
        let dtype = self.rounding.to.dtype;
        let precision =
            if dtype == DType::F64 && own == Precision::Single { own } else { own.max(Precision::of(dtype)) };
        as_exact!(precision, round_as(self, range))
    }

    fn round_as<T: Element>(&self, range: Range<u64>) -> Result<(Vec<u8>, Loss)> {
        let offset = |position: u64| self.rounding.stored_as().bytes_for(position - range.start) as usize;
        let mut bytes = Vec::with_capacity(offset(range.end));
        let mut rounded = Run::<T>::default();
        let mut buffers = Buffers::default();
        let mut total = Loss::default();
        for stretch in stretches(range.clone()) {
            let mut loss = Loss::default();
            let error = Difference::of(self.tensor.lookahead(stretch.start), |visit| {
                // A stretch with unusual values is asked for twice.
                loss = Loss::default();
                self.tensor.runs(stretch.clone(), |start, run: &[T]| {
                    let rounded = &mut rounded[..run.len()];
                    // Zeroed a run at a time, so that they are still in the cache when they are written.
                    bytes.resize(offset(start + run.len() as u64), 0);
                    let out = &mut bytes[offset(start)..];
                    loss.misfits += self.encode(start, run, &mut buffers, rounded, out);
                    self.count(start, run, rounded, &mut loss);
                    visit(run, rounded);
                    Ok(())
                })
            })?;
            total = total.merge(Loss { error, ..loss });
        }
        Ok((bytes, total))
    }

    /// Encodes `run` into `out`, and leaves the values that those bytes hold in `rounded`.
    fn encode<T: Element>(
        &self,
        start: u64,
        run: &[T],
        buffers: &mut Buffers,
        rounded: &mut [T],
        out: &mut [u8],
    ) -> Misfits {
        let Rounding { to, overflow, kept_as, .. } = *self.rounding;
        let mut importance = None;
        if let Some(steering) = &self.steering {
            steering.fill(start, run, &mut buffers.importance[..run.len()]);
            importance = Some(&buffers.importance[..run.len()]);
        }
        let Some(kept_as) = kept_as else {
            let misfits = codec::encode_weighted(to, run, importance, overflow, out);
            T::decode(to, out, rounded);
            return misfits;
        };
        buffers.passing.resize(to.bytes_for(run.len() as u64) as usize, 0);
        let mut misfits = codec::encode_weighted(to, run, importance, overflow, &mut buffers.passing);
        T::decode(to, &buffers.passing, rounded);
        misfits += codec::encode(kept_as, rounded, overflow, out);
        T::decode(kept_as, out, rounded);
        misfits
    }

    /// Adds all but the plain error of one run to `loss`.
    fn count<T: Element>(&self, start: u64, before: &[T], after: &[T], loss: &mut Loss) {
        let dtype = self.rounding.to.dtype;
        if let Some(importance) = self.rounding.guidance.measured() {
            let more = WeightedError::of_run(before, after, importance, start);
            loss.weighted = Some(loss.weighted.unwrap_or_default().merge(more));
        }
        if dtype.is_block() {
            loss.underflow += vectorized!(_ => lost_with_their_blocks(dtype.block_len(), before, after));
            return;
        }
        if T::singles(after).is_some_and(|after| vectorized!(_ => are_ordinary(after))) {
            return;
        }
        let (underflow, is_finite) = vectorized!(_ => (vanished(before, after), all_finite(after)));
        loss.underflow += underflow;
        if !is_finite {
            for (old, new) in before.iter().zip(after) {
                loss.nan += u64::from(old.to_f64().is_nan() && new.to_f64().is_nan());
                loss.inf += u64::from(old.to_f64().is_infinite() && new.to_f64().is_infinite());
            }
        }
    }
}

/// Whether none is zero, infinite or NaN, as holds for nearly every run of weights.
#[inline(always)]
fn are_ordinary(values: &[f32]) -> bool {
    // As bits, magnitudes are in order. Taking one away moves zero past the others' end.
    let most = values.iter().fold(0, |most, value| most.max(value.abs().to_bits().wrapping_sub(1)));
    most < f32::MAX.to_bits()
}

#[inline(always)]
fn all_finite<T: Element>(values: &[T]) -> bool {
    // Only NaN and infinity leave something when taken from themselves.
    values.iter().fold(true, |all, &value| all & value.minus(value).is_zero())
}

#[inline(always)]
fn vanished<T: Element>(before: &[T], after: &[T]) -> u64 {
    let pairs = before.iter().zip(after);
    pairs.map(|(old, new)| u32::from(!old.is_zero() & new.is_zero())).sum::<u32>().into()
}

#[inline(always)]
fn lost_with_their_blocks<T: Element>(block_len: usize, before: &[T], after: &[T]) -> u64 {
    let mut lost = 0;
    for (before, after) in before.chunks(block_len).zip(after.chunks(block_len)) {
        // The first few are tested without a branch, and rule out nearly every block.
        let starts_with_zeros = after
            .first_chunk::<4>()
            .is_some_and(|start| start.iter().fold(true, |all, new| all & new.is_zero()));
        if starts_with_zeros && after.iter().all(|new| new.is_zero()) {
            lost += vanished(before, after);
        }
    }
    lost
}
