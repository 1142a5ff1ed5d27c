//! The quick way to count F32 values in a few bins.
//!
//! One multiplication and one addition put a value's slot, and its place within the slot, in the bits of a
//! float. Counting cannot be vectorized, so two values share each increment, in a table of pairs of slots.

use fearless_simd::prelude::*;

use super::BATCH;
use crate::compute::simd::vectorized;

/// From here to twice as much, an F32 has 8 bits for the slot and [`FRACTION_BITS`] below them.
const ORIGIN: f64 = 256.0;
const FRACTION_BITS: u32 = 15;
const STEPS_PER_SLOT: f64 = (1 << FRACTION_BITS) as f64;
/// The largest acceptable rounding error, in steps. With more, too many batches would have an uncertain value.
const LARGEST_ERROR: f64 = 16.0;

pub(super) struct Paired {
    scale: f32,
    /// The offset includes the largest error, so that all uncertain values land just after an edge.
    offset: f32,
    /// How many steps after an edge are uncertain.
    uncertainty: i32,
    slots: usize,
    /// A count for each pair of slots.
    counts: Vec<u32>,
}

impl Paired {
    /// Returns `None` if F32 cannot tell the bins apart, or if there are too few `values` to repay building the
    /// table.
    pub fn for_edges(edges: &[f64], values: u64) -> Option<Self> {
        let bins = edges.len() - 1;
        let slots = bins + 2;
        let (low, high) = (edges[0], edges[bins]);
        let scale = bins as f64 / (high - low);
        let offset = ORIGIN + 1.0 - low * scale;
        // The scale, the product and the offset are each rounded to F32, and the sum to half a step.
        let largest_product = low.abs().max(high.abs()) * scale + 1.0;
        let rounding = f64::from(f32::EPSILON) / 2.0 * (2.0 * largest_product + offset.abs());
        let error = (rounding * STEPS_PER_SLOT + 0.6).ceil();
        let is_usable = slots <= ORIGIN as usize && (scale as f32).is_normal() && error <= LARGEST_ERROR;
        (is_usable && values >= (slots * slots) as u64).then(|| Self {
            scale: scale as f32,
            offset: (offset + error / STEPS_PER_SLOT) as f32,
            uncertainty: 2 * error as i32,
            slots,
            counts: vec![0; slots * slots],
        })
    }

    /// Counts all of `batch` and returns true, or counts none of it if a value is uncertain or not finite.
    pub fn try_add(&mut self, batch: &[f32; BATCH]) -> bool {
        let mut pairs = [0; BATCH / 2];
        if !vectorized!(simd => self.find_pairs(simd, batch, &mut pairs)) {
            return false;
        }
        let counts = &mut self.counts[..];
        for eight in pairs.as_chunks::<8>().0 {
            for &pair in eight {
                counts[pair as u32 as usize] += 1;
            }
        }
        true
    }

    /// Fills `pairs` with the table index of each two values. Returns whether every slot is certain.
    #[inline(always)]
    fn find_pairs<S: Simd>(&self, simd: S, batch: &[f32; BATCH], pairs: &mut [i32; BATCH / 2]) -> bool {
        let width = S::f32s::LEN;
        let bits_at = |slot: f64| ((ORIGIN + slot) as f32).to_bits() as i32;
        // Values out of range are moved to the middle of the first or the last slot.
        let (lowest, highest) = (bits_at(0.5), bits_at(self.slots as f64 - 0.5));
        // What the exponents of two places add to their pair.
        let excess = (bits_at(0.0) >> FRACTION_BITS) * (self.slots as i32 + 1);
        let mut nearest_to_edge = S::i32s::splat(simd, i32::MAX);
        // Zero times a value is zero, unless the value is not finite.
        let mut zeros = [S::f32s::splat(simd, 0.0); 2];
        for (pairs, values) in pairs.chunks_exact_mut(width).zip(batch.chunks_exact(2 * width)) {
            let mut slots = [nearest_to_edge; 2];
            for half in 0..2 {
                let values = S::f32s::from_slice(simd, &values[half * width..][..width]);
                let place: S::i32s = values.mul_add(self.scale, self.offset).bitcast();
                let place = place.max(lowest).min(highest);
                nearest_to_edge = nearest_to_edge.min(place & ((1 << FRACTION_BITS) - 1));
                zeros[half] = values.mul_add(0.0, zeros[half]);
                slots[half] = place >> FRACTION_BITS;
            }
            (slots[0] * self.slots as i32 + slots[1] - excess).store_slice(pairs);
        }
        nearest_to_edge.simd_ge(self.uncertainty).all_true() && (zeros[0] + zeros[1]).simd_eq(0.0).all_true()
    }

    /// Returns the count in each slot.
    pub fn totals(self) -> Vec<u64> {
        let mut totals = vec![0; self.slots];
        for (first, seconds) in self.counts.chunks(self.slots).enumerate() {
            totals[first] += u64::from(seconds.iter().sum::<u32>());
            for (total, &count) in totals.iter_mut().zip(seconds) {
                *total += u64::from(count);
            }
        }
        totals
    }
}
