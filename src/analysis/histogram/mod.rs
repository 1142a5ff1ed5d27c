//! Exact counts in equal bins.
//!
//! Each value has a slot: 0 below the edges, then one for each bin, one above, and one if it is not finite.

mod paired;

use std::ops::Range;

use paired::Paired;

use super::as_real;
use super::moments::Moments;
use crate::codec::Element;
use crate::compute::control::Control;
use crate::compute::simd::vectorized;
use crate::error::Result;
use crate::tensor::{LEAF, Tensor};

/// Values whose slots are worked out together.
const BATCH: usize = 256;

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

impl Histogram {
    pub(super) fn edges((low, high): (f64, f64), bins: usize) -> Vec<f64> {
        // Halving both ends keeps the width of the range finite.
        let half_step = (high / 2.0 - low / 2.0) / bins as f64;
        (0..bins).map(|bin| (low / 2.0 + half_step * bin as f64) * 2.0).chain([high]).collect()
    }
}

/// Returns the range from the least finite value to the greatest, widened if they are equal.
pub fn full_range(moments: &Moments) -> (f64, f64) {
    let margin = if moments.min < moments.max { 0.0 } else { (moments.min.abs() * 1e-9).max(0.5) };
    ((moments.min - margin).max(f64::MIN), (moments.max + margin).min(f64::MAX))
}

/// Returns a range without the far tails, so that one outlier cannot flatten the picture. It is chosen from a sample.
pub fn body_range(tensor: &Tensor, moments: &Moments) -> Result<(f64, f64)> {
    /// One value in this many lies in each tail.
    const TAIL: usize = 200;
    let mut sample = tensor.sample::<f64>()?;
    sample.retain(|value| value.is_finite());
    let Some(last) = sample.len().checked_sub(1) else { return Ok(full_range(moments)) };
    let tail = last.div_ceil(TAIL).min(last / 4);
    let [low, high] = [tail, last - tail].map(|rank| *sample.select_nth_unstable_by(rank, f64::total_cmp).1);
    if low >= high {
        return Ok(full_range(moments));
    }
    let margin = high * 0.25 - low * 0.25;
    Ok(((low - margin).max(moments.min), (high + margin).min(moments.max)))
}

pub fn histogram(tensor: &Tensor, range: (f64, f64), bins: usize, control: &Control) -> Result<Histogram> {
    let tensor = tensor.unordered();
    let edges = Histogram::edges(range, bins);
    let leaf = |range| as_real!(tensor, count(&tensor, range, &edges));
    let slots = tensor.fold((4 * LEAF).max(16 * bins as u64), control, leaf, add_counts)?;
    Ok(Histogram { counts: slots[1..=bins].into(), below: slots[0], above: slots[bins + 1], edges })
}

/// Returns the count in each slot.
fn count<F: Element>(tensor: &Tensor, range: Range<u64>, edges: &[f64]) -> Result<Vec<u64>> {
    let mut quick = Paired::for_edges(edges, range.end - range.start);
    let mut general = Counters::new(edges);
    tensor.scan(range, |_, run: &[F]| {
        for batch in run.chunks(BATCH) {
            let singles = F::singles(batch).and_then(|singles| singles.as_array());
            if let (Some(quick), Some(singles)) = (&mut quick, singles)
                && quick.try_add(singles)
            {
                continue;
            }
            general.add(batch);
        }
        Ok(())
    })?;
    Ok(add_counts(general.totals(), quick.map(Paired::totals).unwrap_or_default()))
}

pub(super) fn add_counts(mut all: Vec<u64>, more: Vec<u64>) -> Vec<u64> {
    for (count, more) in all.iter_mut().zip(more) {
        *count += more;
    }
    all
}

/// The number of counters per slot. Neighbouring values often share a bin, and would stall on a single counter.
const COPIES: usize = 4;

/// Counts values of any type between any edges.
struct Counters<'a> {
    edges: &'a [f64],
    /// Sparse tensors and masks put most of their values exactly on an edge. These are the slots of such values.
    common: [(f64, u32); 3],
    by_slot: Vec<[u32; COPIES]>,
}

impl<'a> Counters<'a> {
    fn new(edges: &'a [f64]) -> Self {
        let bins = edges.len() - 1;
        let common = [0.0, edges[0], edges[bins]].map(|value| (value, exact_slot(value, edges) as u32));
        Self { edges, common, by_slot: vec![[0; COPIES]; bins + 3] }
    }

    fn add<F: Element>(&mut self, batch: &[F]) {
        let mut slots = [0; BATCH];
        vectorized!(_ => self.estimate_slots(batch, &mut slots));
        for (at, (&slot, value)) in slots.iter().zip(batch).enumerate() {
            match self.by_slot.get_mut(slot as usize) {
                Some(copies) => copies[at % COPIES] += 1,
                None => self.by_slot[exact_slot(value.to_f64(), self.edges)][at % COPIES] += 1,
            }
        }
    }

    /// Fills `slots` with the slot of each value, or `u32::MAX` if it is too near an edge for arithmetic to decide.
    #[inline(always)]
    fn estimate_slots<F: Element>(&self, batch: &[F], slots: &mut [u32]) {
        /// Adding this leaves the nearest whole number in the low bits.
        const ROUNDER: f64 = (3u64 << 51) as f64;
        let bins = (self.edges.len() - 1) as f64;
        let (low, high) = (self.edges[0], self.edges[self.edges.len() - 1]);
        let per_unit = bins / (high - low);
        let uncertainty = 1e-9 + 8.0 * f64::EPSILON * low.abs().max(high.abs()) * per_unit;
        for (slot, value) in slots.iter_mut().zip(batch) {
            let place = (value.to_f64() - low) * per_unit + 0.5;
            let held = place.clamp(0.0, bins + 1.0);
            let rounded = held + ROUNDER;
            let is_sure =
                ((held - (rounded - ROUNDER)).abs() < 0.5 - uncertainty) & (place.abs() < f64::INFINITY);
            *slot = if is_sure { rounded.to_bits() as u32 } else { u32::MAX };
            for (known, own) in self.common {
                *slot = if value.to_f64() == known { own } else { *slot };
            }
        }
    }

    fn totals(&self) -> Vec<u64> {
        self.by_slot.iter().map(|copies| copies.iter().sum::<u32>().into()).collect()
    }
}

fn exact_slot(value: f64, edges: &[f64]) -> usize {
    let bins = edges.len() - 1;
    if !value.is_finite() {
        bins + 2
    } else if value == edges[bins] {
        bins
    } else {
        edges.partition_point(|&edge| edge <= value)
    }
}
