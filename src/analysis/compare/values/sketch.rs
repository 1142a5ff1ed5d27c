//! Sketches of lines, and an index that finds similar ones. A sketch is 128 bits, each of which compares two values.
//!
//! The order of values survives rounding, any factor or offset, and one damaged value. A negative factor, or −exp,
//! flips every bit.

use std::hash::BuildHasher;
use std::ops::Range;

use foldhash::fast::FixedState;

use crate::analysis::compare::layout::LineAxis;
use crate::error::Result;
use crate::tensor::Tensor;

/// The most values that a sketch is made from.
pub(super) const WIDTH: usize = 64;
/// The largest distance between similar sketches. Unrelated lines are about 64 bits apart, give or take 7, and
/// two-bit quantization moves a line by about 20.
pub(super) const NEAR: u32 = 38;
/// A sketch that is this many bits further away than the nearest is not a plausible alternative to it.
pub(super) const MARGIN: u32 = 8;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Sketch {
    order: u128,
    /// A hash of the values themselves.
    exact: u64,
    /// Only sketches of one kind can be alike.
    pub kind: u64,
    /// Whether the line has so few values that some bits are redundant.
    is_short: bool,
}

impl Sketch {
    /// Sketches from 1 to [`WIDTH`] values.
    pub fn of(values: &[f32], kind: u64) -> Self {
        let len = values.len();
        let mut twice = [0.0; 2 * WIDTH];
        for (slot, value) in twice.iter_mut().zip(values) {
            // Adding zero makes a negative zero positive.
            *slot = value + 0.0;
        }
        twice.copy_within(..len, len);
        let mut order = 0;
        for (round, first_bit) in (0..u128::BITS).step_by(len).enumerate() {
            // Far neighbours first: near ones are almost equal in smooth data, so that noise would decide.
            let reach = 1 + (len / 3 + round) % (len - 1).max(1);
            let mut bits = 0u64;
            for (at, (own, other)) in values.iter().zip(&twice[reach..]).enumerate() {
                bits |= u64::from(own > other) << at;
            }
            order |= u128::from(bits) << first_bit;
        }
        let exact = FixedState::default().hash_one(bytemuck::cast_slice::<f32, u8>(&twice[..len]));
        Self { order, exact, kind, is_short: len < SHORT }
    }

    /// Returns whether all values are equal, so that the sketch says nothing about where they came from.
    pub fn is_blank(&self) -> bool {
        self.order == 0
    }

    /// Returns 0 for identical values, and otherwise 1 plus the Hamming distance to `other` or to its inverse,
    /// whichever is less. Sketches of different kinds are `u32::MAX` apart.
    pub fn distance(&self, other: &Self) -> u32 {
        if self.kind != other.kind {
            return u32::MAX;
        }
        if self.exact == other.exact {
            return 0;
        }
        let differing = (self.order ^ other.order).count_ones();
        1 + differing.min(u128::BITS - differing)
    }
}

/// Calls `visit` with the number and the sketch of each of `lines`. Sketches are taken from the middle of a line,
/// since an embedding starts and ends with rows that were never trained.
pub(super) fn of_lines(
    tensor: &Tensor,
    axis: LineAxis,
    lines: Range<u64>,
    mut visit: impl FnMut(u64, Sketch),
) -> Result<()> {
    /// How many columns are read together.
    const ABREAST: u64 = 256;
    let width = axis.len.min(WIDTH as u64);
    let skipped = (axis.len - width) / 2 / width * width;
    let mut tile = vec![0.0; (width * axis.inner.min(ABREAST).min(lines.end - lines.start)) as usize];
    let mut line = lines.start;
    while line < lines.end {
        let outer = line / axis.inner;
        let inner = line % axis.inner;
        let start = (outer * axis.len + skipped) * axis.inner + inner;
        let abreast = (axis.inner - inner).min(ABREAST).min(lines.end - line) as usize;
        let tile = &mut tile[..width as usize * abreast];
        if abreast as u64 == axis.inner {
            tensor.read(start, tile)?;
        } else {
            for (down, row) in (0..).zip(tile.chunks_mut(abreast)) {
                tensor.read(start + down * axis.inner, row)?;
            }
        }
        let mut values = [0.0; WIDTH];
        for across in 0..abreast {
            for (slot, value) in values.iter_mut().zip(tile[across..].iter().step_by(abreast)) {
                *slot = *value;
            }
            visit(line, Sketch::of(&values[..width as usize], axis.len));
            line += 1;
        }
    }
    Ok(())
}

/// A locality-sensitive hash table. Each sketch is filed under several bands of its bits, and a similar sketch is
/// likely to agree with it in at least one whole band.
pub(super) struct SketchIndex {
    pub sketches: Vec<Sketch>,
    band_bits: u32,
    /// For each bucket, the first slot of its chain. Slot `n * KEYS + key` is that key of sketch `n`.
    heads: Vec<u32>,
    next: Vec<u32>,
}

/// A sketch of fewer values than this counts as short.
const SHORT: usize = 32;
/// Up to this many sketches, even short ones do not crowd the buckets.
const FEW: usize = 4096;
const BANDS: usize = 8;
/// The keys of each sketch: one for each band, and one for its exact values.
const KEYS: usize = BANDS + 1;
const END: u32 = u32::MAX;
/// The most slots that a lookup reads in one bucket. Reading crowded buckets whole would take quadratic time.
const LONGEST_CHAIN: usize = 24;

impl SketchIndex {
    pub fn of(sketches: Vec<Sketch>) -> Self {
        let slots = sketches.len() * KEYS;
        let mut index = Self {
            // Enough bits that few sketches share a band by chance, and no more, since each one may flip.
            band_bits: (sketches.len().max(1).ilog2() + 2).max(8),
            heads: vec![END; slots.next_power_of_two()],
            next: vec![END; slots],
            sketches,
        };
        // Backwards, so that chains start with the earliest.
        for slot in (0..slots).rev() {
            let sketch = &index.sketches[slot / KEYS];
            if !sketch.is_blank() {
                let bucket = index.bucket(sketch, slot % KEYS);
                index.next[slot] = std::mem::replace(&mut index.heads[bucket], slot as u32);
            }
        }
        index
    }

    fn bucket(&self, sketch: &Sketch, key: usize) -> usize {
        let content = if key < BANDS {
            let bits = sketch.order.rotate_right(key as u32 * u128::BITS / BANDS as u32) as u64;
            // A sketch and its opposite share their buckets.
            let upright = if bits & 1 == 0 { bits } else { !bits };
            upright & ((1 << self.band_bits_for(sketch)) - 1)
        } else {
            sketch.exact
        };
        FixedState::default().hash_one((content, sketch.kind, key)) as usize & (self.heads.len() - 1)
    }

    /// Returns the width of a band. Short sketches have redundant bits, so a large index needs wider bands for them.
    fn band_bits_for(&self, sketch: &Sketch) -> u32 {
        let is_crowded = sketch.is_short && self.sketches.len() > FEW;
        if is_crowded { self.band_bits * 5 / 3 } else { self.band_bits }
    }

    /// Returns the distance and the index of each sketch that is near `sketch`, nearest first.
    pub fn near(&self, sketch: &Sketch) -> Vec<(u32, usize)> {
        let mut found = Vec::new();
        if sketch.is_blank() {
            return found;
        }
        for key in 0..KEYS {
            let mut slot = self.heads[self.bucket(sketch, key)];
            for _ in 0..LONGEST_CHAIN {
                if slot == END {
                    break;
                }
                let number = slot as usize / KEYS;
                let distance = sketch.distance(&self.sketches[number]);
                if distance <= NEAR {
                    found.push((distance, number));
                }
                slot = self.next[slot as usize];
            }
        }
        found.sort_unstable();
        found.dedup();
        found
    }
}

/// Returns the items of `found` that are within [`MARGIN`] of the nearest. `found` must be sorted by distance.
pub(super) fn nearest(found: Vec<(u32, usize)>) -> impl Iterator<Item = (u32, usize)> {
    let best = found.first().map_or(0, |&(distance, _)| distance);
    found.into_iter().take_while(move |&(distance, _)| distance < best + MARGIN)
}

/// Returns a position in part `number` of `parts` equal parts of `0..len`. The offset varies from part to part, so
/// that the positions do not line up with the heads of a matrix.
pub(super) fn spread(number: u64, parts: u64, len: u64) -> u64 {
    const GOLDEN_RATIO: f64 = 0.618_033_988_749_895;
    let within = ((number + 1) as f64 * GOLDEN_RATIO).fract();
    (((number as f64 + within) / parts as f64 * len as f64) as u64).min(len - 1)
}

/// Returns `pieces` runs of `piece` values from all over `tensor`, or the whole tensor if it is no larger than that.
pub(super) fn sample(tensor: &Tensor, pieces: usize, piece: usize) -> Result<Vec<f32>> {
    if tensor.len() <= (pieces * piece) as u64 {
        return tensor.values(0, tensor.len() as usize);
    }
    let mut values = vec![0.0; pieces * piece];
    let places = tensor.len() / piece as u64;
    for (number, out) in (0..).zip(values.chunks_mut(piece)) {
        tensor.read(spread(number, pieces as u64, places) * piece as u64, out)?;
    }
    Ok(values)
}
