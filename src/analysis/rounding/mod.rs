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
use crate::codec::{self, Element, Encoding, Overflow, Precision, Unrepresentable};
use crate::compute::control::Control;
use crate::compute::simd::vectorized;
use crate::compute::spares::{BorrowedBuffer, Spares};
use crate::dtype::DType;
use crate::error::Result;
use crate::tensor::{LEAF, Run, Scanner, Tensor, stretches};
use guidance::ImportanceWeights;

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

    /// Rounds all of `tensor` into buffers from `spares`, and calls `store` with each one and its byte offset.
    pub fn apply<'a>(
        &self,
        tensor: &Tensor,
        control: &Control,
        spares: &'a Spares,
        store: impl Fn(u64, BorrowedBuffer<'a>) -> Result<()> + Sync,
    ) -> Result<Loss> {
        let pass = PreparedRounding::new(self, tensor);
        let leaf = |range: Range<u64>| {
            let offset = self.stored_as().bytes_for(range.start);
            let (bytes, loss) = pass.round(range, spares)?;
            store(offset, bytes)?;
            Ok(loss)
        };
        tensor.fold(LEAF, control, leaf, Loss::merge)
    }

    pub fn measure(&self, tensor: &Tensor, control: &Control) -> Result<Loss> {
        self.apply(tensor, control, &Spares::default(), |_, _| Ok(()))
    }

    /// Returns the loss of about `most` values, in rows from all over `tensor`. The counts cover only those values.
    pub fn estimate(&self, tensor: &Tensor, most: u64, control: &Control) -> Result<Loss> {
        let pass = PreparedRounding::new(self, tensor);
        let block_len = self.to.block().0.max(self.stored_as().block().0);
        let spares = Spares::default();
        let mut loss = Loss::default();
        for place in sample::places(tensor, block_len as u64, most) {
            control.check()?;
            loss = loss.merge(pass.round(place, &spares)?.1);
        }
        Ok(loss)
    }
}

/// A rounding, made ready for one tensor.
struct PreparedRounding<'a> {
    rounding: &'a Rounding,
    tensor: &'a Tensor,
    quantizer_weights: Option<ImportanceWeights>,
}

/// Scratch buffers for one run.
#[derive(Default)]
struct RunBuffers<T: Element> {
    importance: Run<f32>,
    /// The bytes of a type that the values only pass through, and the values that come out of it.
    passing: Vec<u8>,
    passed: Run<T>,
}

impl<'a> PreparedRounding<'a> {
    fn new(rounding: &'a Rounding, tensor: &'a Tensor) -> Self {
        Self { rounding, tensor, quantizer_weights: rounding.guidance.quantizer_weights(rounding.to.dtype) }
    }

    fn round<'s>(&self, range: Range<u64>, spares: &'s Spares) -> Result<(BorrowedBuffer<'s>, Loss)> {
        fn round_as<T: Element>(
            pass: &PreparedRounding,
            range: Range<u64>,
            bytes: &mut [u8],
        ) -> Result<Loss> {
            pass.round_as::<T>(range, bytes)
        }
        // Measure in a type that is wide enough to tell an inexact result from the original.
        let own = self.tensor.precision();
        let dtype = self.rounding.to.dtype;
        let precision =
            if dtype == DType::F64 && own == Precision::Single { own } else { own.max(Precision::of(dtype)) };
        let mut bytes = spares.lend(self.rounding.stored_as().bytes_for(range.end - range.start) as usize);
        let loss = as_exact!(precision, round_as(self, range, &mut bytes))?;
        Ok((bytes, loss))
    }

    fn round_as<T: Element>(&self, range: Range<u64>, bytes: &mut [u8]) -> Result<Loss> {
        let offset = |position: u64| self.rounding.stored_as().bytes_for(position - range.start) as usize;
        let mut rounded = Run::<T>::default();
        let mut buffers = RunBuffers::default();
        let mut total = Loss::default();
        let mut scanner = Scanner::new(self.tensor, range.end);
        for stretch in stretches(range.clone()) {
            let tensor = scanner.at(&stretch);
            let mut loss = Loss::default();
            let error = Difference::of(tensor.lookahead(stretch.start), |visit| {
                // A stretch with unusual values is asked for twice.
                loss = Loss::default();
                tensor.runs(stretch.clone(), |start, run: &[T]| {
                    let rounded = &mut rounded[..run.len()];
                    let out = &mut bytes[offset(start)..offset(start + run.len() as u64)];
                    let outcome = self.encode(start, run, &mut buffers, rounded, out);
                    loss.misfits += outcome.misfits;
                    if !outcome.is_ordinary {
                        self.count_unusual(run, rounded, &mut loss);
                    }
                    if let Some(importance) = self.rounding.guidance.measured() {
                        let more = WeightedError::of_run(run, rounded, importance, start);
                        loss.weighted = Some(loss.weighted.unwrap_or_default().merge(more));
                    }
                    visit(run, rounded);
                    Ok(())
                })
            })?;
            total = total.merge(Loss { error, ..loss });
        }
        Ok(total)
    }

    /// Encodes `run` into `out`, and leaves the values that those bytes hold in `rounded`.
    fn encode<T: Element>(
        &self,
        start: u64,
        run: &[T],
        buffers: &mut RunBuffers<T>,
        rounded: &mut [T],
        out: &mut [u8],
    ) -> RunResult {
        let Rounding { to, overflow, kept_as, .. } = *self.rounding;
        let mut importance = None;
        if let Some(quantizer_weights) = &self.quantizer_weights {
            quantizer_weights.fill(start, run, &mut buffers.importance[..run.len()]);
            importance = Some(&buffers.importance[..run.len()]);
        }
        let Some(kept_as) = kept_as else { return round_run(to, run, importance, overflow, out, rounded) };
        buffers.passing.resize(to.bytes_for(run.len() as u64) as usize, 0);
        let passed = &mut buffers.passed[..run.len()];
        let mut outcome = round_run(to, run, importance, overflow, &mut buffers.passing, passed);
        let kept = round_run(kept_as, passed, None, overflow, out, rounded);
        outcome.misfits += kept.misfits;
        outcome.is_ordinary &= kept.is_ordinary;
        outcome
    }

    /// Adds the values of one run that vanish, or that are not finite, to `loss`.
    fn count_unusual<T: Element>(&self, before: &[T], after: &[T], loss: &mut Loss) {
        let dtype = self.rounding.to.dtype;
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

struct RunResult {
    misfits: Unrepresentable,
    /// Whether it is known that all values are finite, and that none has vanished.
    is_ordinary: bool,
}

/// Encodes `run` into `out`, and decodes that into `rounded`.
fn round_run<T: Element>(
    to: Encoding,
    run: &[T],
    importance: Option<&[f32]>,
    overflow: Overflow,
    out: &mut [u8],
    rounded: &mut [T],
) -> RunResult {
    if let (Some(run), Some(rounded)) = (T::singles(run), T::as_singles(rounded))
        && codec::round_ordinary(to.dtype, run, out, rounded)
    {
        return RunResult { misfits: Unrepresentable::default(), is_ordinary: true };
    }
    let misfits = codec::encode_weighted(to, run, importance, overflow, out);
    T::decode(to, out, rounded);
    RunResult { misfits, is_ordinary: false }
}

/// Returns whether no value is zero, infinite or NaN, which holds for nearly every run of weights.
#[inline(always)]
fn are_ordinary(values: &[f32]) -> bool {
    // Magnitudes compare correctly as bits. Subtracting one wraps zero around, so one test covers both ends.
    let most = values.iter().fold(0, |most, value| most.max(value.abs().to_bits().wrapping_sub(1)));
    most < f32::MAX.to_bits()
}

#[inline(always)]
fn all_finite<T: Element>(values: &[T]) -> bool {
    // `x - x` is zero for every value except NaN and infinity.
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
