//! Exact counts in equal bins.

use super::as_real;
use super::moments::Moments;
use crate::codec::Element;
use crate::control::Control;
use crate::error::Result;
use crate::simd::vectorized;
use crate::tensor::{LEAF, RUN, Tensor};

/// As in NumPy, a bin includes its lower edge, and the last one its upper edge too.
#[derive(Debug, Clone, PartialEq, serde::Serialize)]
pub struct Histogram {
    pub edges: Vec<f64>,
    pub counts: Vec<u64>,
    /// Finite values outside the edges.
    #[serde(skip)]
    pub below: u64,
    #[serde(skip)]
    pub above: u64,
}

/// From the least finite value to the greatest, widened if they are one.
pub fn full_range(moments: &Moments) -> (f64, f64) {
    let margin = if moments.min < moments.max { 0.0 } else { (moments.min.abs() * 1e-9).max(0.5) };
    ((moments.min - margin).max(f64::MIN), (moments.max + margin).min(f64::MAX))
}

/// A range without the far tails, so that one outlier cannot flatten the picture. A sample is enough to
/// choose it.
pub fn body_range(tensor: &Tensor, moments: &Moments) -> Result<(f64, f64)> {
    const PIECES: u64 = 128;
    let stride = tensor.len().div_ceil(PIECES).max(1);
    let mut sample = Vec::new();
    for start in (0..tensor.len()).step_by(stride as usize) {
        sample.extend(tensor.values::<f64>(start, stride.min(128).min(tensor.len() - start) as usize)?);
    }
    sample.retain(|value| value.is_finite());
    let Some(last) = sample.len().checked_sub(1) else { return Ok(full_range(moments)) };
    let mut at = |rank: usize| *sample.select_nth_unstable_by(rank, f64::total_cmp).1;
    let tail = last.div_ceil(200).min(last / 4);
    let (low, high) = (at(tail), at(last - tail));
    let margin = high * 0.25 - low * 0.25;
    Ok(if low < high {
        ((low - margin).max(moments.min), (high + margin).min(moments.max))
    } else {
        full_range(moments)
    })
}

pub fn histogram(
    tensor: &Tensor,
    (low, high): (f64, f64),
    bins: usize,
    control: &Control,
) -> Result<Histogram> {
    // Halves keep the width of the range finite.
    let half_step = (high / 2.0 - low / 2.0) / bins as f64;
    let edge = |bin: usize| if bin == bins { high } else { (low / 2.0 + half_step * bin as f64) * 2.0 };
    let edges: Vec<f64> = (0..=bins).map(edge).collect();
    let slots = as_real!(tensor, count(tensor, &edges, control))?;
    Ok(Histogram { counts: slots[1..=bins].into(), below: slots[0], above: slots[bins + 1], edges })
}

/// Counts for: below, each bin, above, and not finite.
fn count<F: Element>(tensor: &Tensor, edges: &[f64], control: &Control) -> Result<Vec<u64>> {
    /// Neighbours often share a bin; separate counters spare them waiting on each other.
    const COPIES: usize = 4;
    let bins = edges.len() - 1;
    // Sparse tensors and masks put most of their values exactly on an edge.
    let common = [0.0, edges[0], edges[bins]].map(|value| (value, exact_slot(value, edges) as u32));
    let leaf = |range| {
        let mut counters = vec![[0u32; COPIES]; bins + 3];
        let mut slots = [0; RUN];
        tensor.runs(range, |_, run: &[F]| {
            vectorized!(_ => estimate_slots(run, edges, common, &mut slots));
            for (at, (&slot, value)) in slots.iter().zip(run).enumerate() {
                match counters.get_mut(slot as usize) {
                    Some(counter) => counter[at % COPIES] += 1,
                    None => counters[exact_slot(value.to_f64(), edges)][at % COPIES] += 1,
                }
            }
            Ok(())
        })?;
        Ok(counters.iter().map(|copies| copies.iter().sum::<u32>().into()).collect())
    };
    tensor.fold(LEAF.max(16 * bins as u64), control, leaf, add_counts)
}

pub(super) fn add_counts(mut all: Vec<u64>, more: Vec<u64>) -> Vec<u64> {
    all.iter_mut().zip(more).for_each(|(count, more)| *count += more);
    all
}

/// The slot of each value, or `u32::MAX` where it is too near an edge for arithmetic to tell.
#[inline(always)]
fn estimate_slots<F: Element>(run: &[F], edges: &[f64], common: [(f64, u32); 3], slots: &mut [u32]) {
    /// Adding this leaves the nearest whole number in the low bits.
    const ROUNDER: f64 = (3u64 << 51) as f64;
    let bins = (edges.len() - 1) as f64;
    let (low, high) = (edges[0], edges[edges.len() - 1]);
    let per_unit = bins / (high - low);
    let doubt = 1e-9 + 8.0 * f64::EPSILON * low.abs().max(high.abs()) * per_unit;
    for (slot, value) in slots.iter_mut().zip(run) {
        let place = (value.to_f64() - low) * per_unit + 0.5;
        let held = if place < 0.0 {
            0.0
        } else if place > bins + 1.0 {
            bins + 1.0
        } else {
            place
        };
        let rounded = held + ROUNDER;
        let is_sure = ((held - (rounded - ROUNDER)).abs() < 0.5 - doubt) & (place.abs() < f64::INFINITY);
        *slot = if is_sure { rounded.to_bits() as u32 } else { u32::MAX };
        for (known, own) in common {
            *slot = if value.to_f64() == known { own } else { *slot };
        }
    }
}

fn exact_slot(value: f64, edges: &[f64]) -> usize {
    match edges.len() - 1 {
        bins if !value.is_finite() => bins + 2,
        bins if value == edges[bins] => bins,
        _ => edges.partition_point(|&edge| edge <= value),
    }
}
