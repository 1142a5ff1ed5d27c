//! Finds the mix of types that does the least damage within a given file size.
//!
//! Each type is tried on some rows of each tensor. `damage` says what its error there would cost the
//! model, and `knapsack` spends the bytes.

use rayon::prelude::*;

use super::damage::RowSample;
use super::knapsack::{self, StorageOption};
use super::{Choice, Costs, Guide};
use crate::checkpoint::Checkpoint;
use crate::compute::control::Control;
use crate::display::human;
use crate::dtype::DType::{self, *};
use crate::error::{About, Result, bail};
use crate::format::Entry;

/// Q4_0 is left out, because IQ4_NL does better in the same bytes.
const TYPES: [DType; 12] = [Q2_K, Q3_K, IQ4_XS, IQ4_NL, Q4_K, Q4_1, Q5_0, Q5_K, Q5_1, Q6_K, Q8_0, F16];

/// The maximum number of values sampled from one tensor. `ALL_SAMPLES` is the maximum for the whole model.
const SAMPLE: u64 = 1 << 15;
const ALL_SAMPLES: u64 = 1 << 23;

#[derive(Debug, Clone, Copy)]
pub struct SizeBudget {
    pub file_bytes: u64,
    /// The bytes used by the header and by the tensors whose types are already decided.
    pub taken: u64,
    /// Each tensor is padded to a multiple of this.
    pub alignment: u64,
}

/// Chooses types for the entries in `free` that fit `budget`. `costs` are the measured costs of this model, if any.
pub fn within(
    model: &Checkpoint,
    free: &[usize],
    budget: SizeBudget,
    guide: &Guide,
    costs: Option<&Costs>,
    control: &Control,
) -> Result<Vec<Option<Choice>>> {
    let entries: Vec<&Entry> = free.iter().map(|&index| &model.entries[index]).collect();
    require_room(model, &entries, budget)?;

    let sample = (ALL_SAMPLES / entries.len().max(1) as u64).min(SAMPLE);
    let predict = |name: &str, dtype| match model.named(name).first() {
        Some(&entry) => RowSample::new(model, &model.entries[entry], guide)?.damage(dtype, sample, control),
        None => Ok(0.0),
    };
    let corrections = costs.map(|costs| costs.corrections(predict)).transpose()?;
    let options_for = |entry: &&Entry| {
        let probe = RowSample::new(model, entry, guide)?;
        let mut options = Vec::new();
        for dtype in candidates(entry) {
            let is_kept = entry.dtype() == Some(dtype);
            let damage =
                if is_kept { 0.0 } else { probe.damage(dtype, sample, control).about(&entry.name)? };
            let correction = corrections.as_ref().map_or(1.0, |all| all.of(&entry.name, dtype));
            options.push(StorageOption { bytes: budget.bytes_of(entry, dtype), damage: correction * damage });
        }
        Ok(options)
    };
    let options: Result<Vec<_>> = entries.par_iter().map(options_for).collect();
    model.verify()?;

    let Some(picks) = knapsack::solve(&options?, budget.file_bytes - budget.taken) else {
        bail!("{}: no mix of types fits in that size", model.address().display());
    };
    let mut choices = vec![None; model.entries.len()];
    for (&index, pick) in free.iter().zip(picks) {
        let dtype = candidates(&model.entries[index]).nth(pick);
        choices[index] = dtype.map(|dtype| Choice { dtype, note: None });
    }
    Ok(choices)
}

impl SizeBudget {
    fn bytes_of(self, entry: &Entry, dtype: DType) -> u64 {
        dtype.bytes_for(entry.elements()).next_multiple_of(self.alignment)
    }
}

fn require_room(model: &Checkpoint, entries: &[&Entry], budget: SizeBudget) -> Result<()> {
    let mut least = budget.taken;
    for entry in entries {
        let smallest = candidates(entry).map(|dtype| budget.bytes_of(entry, dtype)).min();
        least = least.saturating_add(smallest.unwrap_or(0));
    }
    if least > budget.file_bytes {
        bail!(
            "{}: it does not fit in {} bytes; its smallest mix takes {} ({})",
            model.address().display(),
            human::grouped(budget.file_bytes),
            human::grouped(least),
            human::bytes(least)
        );
    }
    Ok(())
}

/// Returns the types to try for `entry`: its own, which does no damage, and the smaller ones that fit its rows.
fn candidates(entry: &Entry) -> impl Iterator<Item = DType> {
    let own = entry.dtype().filter(|dtype| dtype.runs_in_ggml());
    let own_bits = own.map_or(f64::INFINITY, DType::bits_per_weight);
    let is_useful = move |dtype: &DType| dtype.fits_rows(&entry.shape) && dtype.bits_per_weight() < own_bits;
    own.into_iter().chain(TYPES.into_iter().filter(is_useful))
}
