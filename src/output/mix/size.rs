//! The mix that does least damage within a number of bytes.
//!
//! Each type is tried on some rows of each tensor. Its damage is the squared relative error there, times
//! what such an error is known to cost in that role.

use rayon::prelude::*;

use super::knapsack::{self, Offer};
use super::role::Role;
use super::{Choice, Guide};
use crate::analysis::rounding::Rounding;
use crate::checkpoint::Checkpoint;
use crate::control::Control;
use crate::dtype::DType::{self, *};
use crate::error::{About, Result, bail};
use crate::format::Entry;
use crate::human;

/// For rows that are whole blocks of 256. The types with blocks of 32 are no better at any size.
const LONG_BLOCKS: &[DType] = &[Q2_K, Q3_K, IQ4_XS, Q4_K, Q5_K, Q6_K, Q8_0, F16];
const SHORT_BLOCKS: &[DType] = &[IQ4_NL, Q4_1, Q5_0, Q5_1, Q8_0, F16];

/// The values that are sampled from one tensor, and from a whole model.
const SAMPLE: u64 = 1 << 15;
const ALL_SAMPLES: u64 = 1 << 24;

#[derive(Debug, Clone, Copy)]
pub struct Budget {
    pub file_bytes: u64,
    /// By the header, and by the tensors whose types are settled.
    pub taken: u64,
    /// Each tensor is padded to a multiple of this.
    pub alignment: u64,
}

/// Chooses for the entries that `free` lists.
pub fn within(
    model: &Checkpoint,
    free: &[usize],
    budget: Budget,
    guide: &Guide,
    control: &Control,
) -> Result<Vec<Option<Choice>>> {
    let entries: Vec<&Entry> = free.iter().map(|&index| &model.entries[index]).collect();
    let bytes =
        |entry: &Entry, dtype: DType| dtype.bytes_for(entry.elements()).next_multiple_of(budget.alignment);
    let smallest =
        entries.iter().filter_map(|entry| candidates(entry).map(|dtype| bytes(entry, dtype)).min());
    let least = smallest.fold(budget.taken, u64::saturating_add);
    if least > budget.file_bytes {
        bail!(
            "{}: it does not fit in {} bytes; its smallest mix takes {} ({})",
            model.address().display(),
            human::grouped(budget.file_bytes),
            human::grouped(least),
            human::bytes(least)
        );
    }

    let sample = (ALL_SAMPLES / entries.len().max(1) as u64).min(SAMPLE);
    let offers_for = |entry: &&Entry| {
        let tensor = model.tensor_of(entry)?;
        let guidance = guide.guidance(entry, false);
        let offer = |dtype: DType| {
            let mut damage = 0.0;
            if entry.dtype() != Some(dtype) {
                let rounding = Rounding { guidance: guidance.clone(), ..Rounding::to(dtype) };
                let loss = rounding.estimate(&tensor, sample, control).about(&entry.name)?;
                let error = loss.weighted_rel_l2().unwrap_or(loss.error.rel_l2());
                damage = error * error * if Role::of(model, &entry.name) == Role::Head { 30.0 } else { 1.0 };
            }
            Ok(Offer { bytes: bytes(entry, dtype), damage })
        };
        candidates(entry).map(offer).collect::<Result<Vec<Offer>>>()
    };
    let offers: Vec<_> = entries.par_iter().map(offers_for).collect::<Result<_>>()?;
    model.verify()?;

    let picks = knapsack::solve(&offers, budget.file_bytes - budget.taken).unwrap_or_default();
    let mut choices = vec![None; model.entries.len()];
    for (&index, pick) in free.iter().zip(picks) {
        choices[index] =
            candidates(&model.entries[index]).nth(pick).map(|dtype| Choice { dtype, note: None });
    }
    Ok(choices)
}

/// The types to try for `entry`. Its own comes first, since keeping that does no damage.
fn candidates(entry: &Entry) -> impl Iterator<Item = DType> {
    let own = entry.dtype().filter(|dtype| dtype.is_block() || matches!(dtype, F32 | F16 | BF16));
    let others = if Q4_K.fits_rows(&entry.shape) { LONG_BLOCKS } else { SHORT_BLOCKS };
    let is_smaller =
        move |dtype: DType| own.is_none_or(|own| dtype.bits_per_weight() < own.bits_per_weight());
    own.into_iter().chain(
        others.iter().copied().filter(move |&dtype| dtype.fits_rows(&entry.shape) && is_smaller(dtype)),
    )
}
