//! What rounding to another type costs.

use std::fmt;
use std::ops::Range;

use super::difference::Difference;
use super::moments::Moments;
use super::{as_exact, find};
use crate::codec::{self, Element, Encoding, Misfits, Overflow, Precision};
use crate::control::Control;
use crate::dtype::{DType, Kind};
use crate::error::Result;
use crate::human::{counted, significant};
use crate::simd::vectorized;
use crate::tensor::{LEAF, Run, Tensor, stretches};

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Loss {
    pub error: Difference,
    pub misfits: Misfits,
    /// Values that were not zero and became zero. In a block type, where that is ordinary rounding,
    /// only those of a block that became all zero.
    pub underflow: u64,
}

impl Loss {
    pub fn merge(mut self, other: Self) -> Self {
        self.misfits += other.misfits;
        Self { error: self.error.merge(other.error), underflow: self.underflow + other.underflow, ..self }
    }

    pub fn total(losses: &[Self]) -> Self {
        losses.iter().copied().fold(Self::default(), Self::merge)
    }

    /// Overflows first, then by relative error.
    pub fn worst_first(&self, other: &Self) -> std::cmp::Ordering {
        other
            .misfits
            .overflow
            .cmp(&self.misfits.overflow)
            .then(other.error.rel_l2().total_cmp(&self.error.rel_l2()))
    }

    /// In decibels; infinite when nothing changed.
    pub fn signal_to_noise(&self) -> f64 {
        -20.0 * self.error.rel_l2().log10()
    }
}

impl fmt::Display for Loss {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.error.differing == 0 {
            return f.write_str("nothing is lost to rounding");
        }
        let (overflows, underflows) =
            (counted(self.misfits.overflow, "overflow"), counted(self.underflow, "underflow"));
        write!(f, "relative error {}, {overflows}, {underflows}", significant(self.error.rel_l2(), 3))
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Rounding {
    pub to: Encoding,
    pub overflow: Overflow,
    /// Store the rounded values in this type instead.
    pub kept_as: Option<Encoding>,
}

impl Rounding {
    pub fn to(encoding: impl Into<Encoding>) -> Self {
        Self { to: encoding.into(), overflow: Overflow::Saturate, kept_as: None }
    }

    pub fn stored_as(&self) -> Encoding {
        self.kept_as.unwrap_or(self.to)
    }

    /// Rounds all of `tensor`, and hands `store` each stretch of bytes with its offset.
    pub fn apply(
        &self,
        tensor: &Tensor,
        control: &Control,
        store: impl Fn(u64, &[u8]) -> Result<()> + Sync,
    ) -> Result<Loss> {
        // An inexact result of a wide type must be measured in a type that tells it from the original.
        let precision = match tensor.precision().max(Precision::of(self.to.dtype)) {
            Precision::Double if tensor.precision() == Precision::Single && self.to.dtype == DType::F64 => {
                Precision::Single
            }
            precision => precision,
        };
        let leaf = |range: Range<u64>| {
            let offset = self.stored_as().bytes_for(range.start);
            let (bytes, loss) = as_exact!(precision, round(self, tensor, range))?;
            store(offset, &bytes).map(|()| loss)
        };
        tensor.fold(LEAF, control, leaf, Loss::merge)
    }

    pub fn measure(&self, tensor: &Tensor, control: &Control) -> Result<Loss> {
        self.apply(tensor, control, |_, _| Ok(()))
    }
}

fn round<T: Element>(rounding: &Rounding, tensor: &Tensor, range: Range<u64>) -> Result<(Vec<u8>, Loss)> {
    let (Rounding { to, overflow, kept_as }, stored_as) = (*rounding, rounding.stored_as());
    let mut bytes = vec![0; stored_as.bytes_for(range.end - range.start) as usize];
    let (mut all, mut rounded, mut passing) = (Loss::default(), Run::<T>::default(), Vec::new());
    for stretch in stretches(range.clone()) {
        let mut loss = Loss::default();
        let error = Difference::of(|visit| {
            loss = Loss::default();
            tensor.runs(stretch.clone(), |start, run: &[T]| {
                let (rounded, count) = (&mut rounded[..run.len()], run.len() as u64);
                let out = &mut bytes[stored_as.bytes_for(start - range.start) as usize..]
                    [..stored_as.bytes_for(count) as usize];
                if kept_as.is_some() {
                    passing.resize(to.bytes_for(count) as usize, 0);
                    loss.misfits += codec::encode(to, run, overflow, &mut passing);
                    T::decode(to, &passing, rounded);
                }
                loss.misfits +=
                    codec::encode(stored_as, if kept_as.is_some() { rounded } else { run }, overflow, out);
                T::decode(stored_as, out, rounded);
                loss.underflow += vectorized!(_ => underflows(to.dtype, run, rounded));
                visit(run, rounded);
                Ok(())
            })
        })?;
        all = all.merge(Loss { error, ..loss });
    }
    Ok((bytes, all))
}

#[inline(always)]
fn underflows<T: Element>(dtype: DType, before: &[T], after: &[T]) -> u64 {
    #[inline(always)]
    fn vanished<T: Element>(before: &[T], after: &[T]) -> u64 {
        before
            .iter()
            .zip(after)
            .map(|(old, new)| u32::from(!old.is_zero() & new.is_zero()))
            .sum::<u32>()
            .into()
    }
    if !dtype.is_block() {
        return vanished(before, after);
    }
    let blocks = before.chunks(dtype.block_len()).zip(after.chunks(dtype.block_len()));
    let is_lost = |after: &[T]| {
        after.first_chunk::<4>().is_some_and(|start| start.iter().fold(true, |all, new| all & new.is_zero()))
            && after.iter().all(|new| new.is_zero())
    };
    blocks.filter(|(_, after)| is_lost(after)).map(|(before, after)| vanished(before, after)).sum()
}

/// How far a tensor could be scaled up before a narrow float overflows: the question behind loss scaling.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Headroom {
    /// The largest power of two; negative when the tensor overflows as it is.
    pub exponent: i32,
    /// Values that underflow now, and would not then.
    pub rescued: u64,
}

pub fn headroom(
    tensor: &Tensor,
    moments: &Moments,
    dtype: DType,
    loss: &Loss,
    control: &Control,
) -> Result<Option<Headroom>> {
    let (Kind::Narrow(format), largest @ f64::MIN_POSITIVE..) = (dtype.kind(), moments.largest_magnitude())
    else {
        return Ok(None);
    };
    let overflows = |exponent: i32| {
        let scaled = [largest * 2f64.powi(exponent)];
        codec::encode(dtype.into(), &scaled, Overflow::Saturate, &mut [0; 2][..dtype.bytes_for(1) as usize])
            .overflow
            > 0
    };
    // A value just past the largest may still round down to it.
    let above = (codec::largest(dtype).log2() - largest.log2()).floor() as i32 + 1;
    let exponent = (above - 2..=above).rev().find(|&exponent| !overflows(exponent)).unwrap_or(above - 2);
    let vanishing = f64::from(format.smallest()) / 2.0;
    let still_vanishing = vanishing / 2f64.powi(exponent);
    let rescued = match loss.underflow {
        0 => 0,
        _ => find::count(tensor, control, |value| {
            (value.abs() <= vanishing) & (value.abs() > still_vanishing)
        })?,
    };
    Ok(Some(Headroom { exponent, rescued }))
}
