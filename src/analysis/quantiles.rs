//! Exact quantiles without holding the tensor.
//!
//! A sample suggests a narrow window around the wanted value. One pass counts the values below the window and
//! keeps those inside, among which the wanted one is then picked. If it lies outside after all, or too many lie
//! inside, the counts give the window for another pass.

use std::ops::{Range, RangeInclusive};

use fearless_simd::prelude::*;

use super::as_real;
use super::histogram::add_counts;
use crate::codec::{Element, Number, Precision};
use crate::compute::control::Control;
use crate::compute::simd::{Lanes, Real, vectorized};
use crate::dtype::DType;
use crate::error::{Result, bail};
use crate::tensor::{LEAF, Run, Tensor};

/// A window is cut into at most 2 to this power cells.
const CELL_BITS: u32 = 12;
/// The most values that are kept for one quantile.
const MOST_KEPT: usize = 1 << 19;
/// How many quantiles share the same passes.
const BATCH: usize = 8;
/// One pass for a window that misses, and enough to narrow any window to one key.
const MOST_PASSES: u32 = 2 + u64::BITS.div_ceil(CELL_BITS);

/// Returns the quantiles at `shares`, as NumPy's `inverted_cdf` does. `finite` is the number of finite values in
/// `tensor`, and must not be 0.
pub fn quantiles(tensor: &Tensor, finite: u64, shares: &[f64], control: &Control) -> Result<Vec<Number>> {
    let tensor = tensor.unordered();
    let order = Order::of(&tensor);
    let mut sample = order.sample(&tensor)?;
    let mut searches: Vec<QuantileSearch> = shares
        .iter()
        .map(|&share| QuantileSearch::new(rank_of(share, finite), finite, &mut sample, order))
        .collect();
    for batch in searches.chunks_mut(BATCH) {
        settle(batch, &tensor, finite == tensor.len(), control)?;
    }
    Ok(searches.iter().map(|search| order.number(tensor.dtype(), *search.window.start())).collect())
}

/// Returns how many of `count` values come before the quantile.
pub(super) fn rank_of(share: f64, count: u64) -> u64 {
    ((share * count as f64).ceil() as u64).clamp(1, count) - 1
}

/// How values become keys: unsigned numbers that sort as they do.
#[derive(Clone, Copy)]
enum Order {
    Floats,
    /// For integers that F64 cannot hold.
    Integers {
        least: i128,
    },
}

impl Order {
    fn of(tensor: &Tensor) -> Self {
        match tensor.dtype().integer_range() {
            Some((least, _)) if tensor.precision() == Precision::Exact => Self::Integers { least },
            _ => Self::Floats,
        }
    }

    /// Returns the key of `value`, or `None` if it is not finite.
    fn key(self, value: Number) -> Option<u64> {
        match (self, value) {
            (Self::Integers { least }, Number::Integer(value)) => Some((value - least) as u64),
            _ => value.to_f64().is_finite().then(|| float_key(value.to_f64())),
        }
    }

    fn number(self, dtype: DType, key: u64) -> Number {
        match self {
            Self::Floats => Number::real(dtype, float_of(key)),
            Self::Integers { least } => Number::Integer(least + i128::from(key)),
        }
    }

    fn all_keys(self) -> RangeInclusive<u64> {
        match self {
            Self::Floats => float_key(f64::MIN)..=float_key(f64::MAX),
            Self::Integers { .. } => 0..=u64::MAX,
        }
    }

    fn sample(self, tensor: &Tensor) -> Result<Vec<u64>> {
        Ok(match self {
            Self::Floats => {
                tensor.sample::<f64>()?.into_iter().filter(|value| value.is_finite()).map(float_key).collect()
            }
            Self::Integers { .. } => {
                tensor.sample()?.into_iter().filter_map(|value| self.key(value)).collect()
            }
        })
    }
}

const SIGN: u64 = 1 << 63;

#[inline(always)]
fn float_key(value: f64) -> u64 {
    // Adding 0 turns −0 into +0.
    let bits = (value + 0.0).to_bits();
    bits ^ ((bits as i64 >> 63) as u64 | SIGN)
}

fn float_of(key: u64) -> f64 {
    f64::from_bits(if key & SIGN == 0 { !key } else { key ^ SIGN })
}

struct QuantileSearch {
    rank: u64,
    /// Where the key of that rank is thought to be. Once it is found, only that key.
    window: RangeInclusive<u64>,
    is_found: bool,
}

impl QuantileSearch {
    fn new(rank: u64, finite: u64, sample: &mut [u64], order: Order) -> Self {
        /// The window's half-width in standard errors. It is generous because neighbours in a sample are correlated.
        const MARGIN: f64 = 3.5;
        let len = sample.len();
        let mut key_at = |place: usize| *sample.select_nth_unstable(place).1;
        if len as u64 == finite {
            let key = key_at(rank as usize);
            return Self { rank, window: key..=key, is_found: true };
        }
        let share = rank as f64 / finite as f64;
        let middle = (share * len as f64) as usize;
        let margin = (MARGIN * (share * (1.0 - share) * len as f64).sqrt() + MARGIN) as usize;
        let (least, greatest) = order.all_keys().into_inner();
        let low = if middle >= margin { key_at(middle - margin) } else { least };
        let high = if middle + margin < len { key_at(middle + margin) } else { greatest };
        Self { rank, window: low..=high, is_found: false }
    }

    fn narrow(&mut self, tally: Tally, order: Order) {
        let (least, greatest) = order.all_keys().into_inner();
        let Some(rank) = self.rank.checked_sub(tally.below) else {
            self.window = least..=tally.low.saturating_sub(1).max(least);
            return;
        };
        let Some((cell, rank)) = tally.cell_of(rank) else {
            self.window = tally.high.saturating_add(1).min(greatest)..=greatest;
            return;
        };
        self.window = cell;
        if let Some(mut kept) = tally.kept {
            kept.retain(|key| self.window.contains(key));
            let key = *kept.select_nth_unstable(rank as usize).1;
            self.window = key..=key;
        }
        self.is_found = self.window.start() == self.window.end();
    }
}

fn settle(
    searches: &mut [QuantileSearch],
    tensor: &Tensor,
    is_all_finite: bool,
    control: &Control,
) -> Result<()> {
    let order = Order::of(tensor);
    for _ in 0..=MOST_PASSES {
        let open: Vec<&mut QuantileSearch> = searches.iter_mut().filter(|search| !search.is_found).collect();
        if open.is_empty() {
            return Ok(());
        }
        let leaf = |range| {
            let mut tallies: Vec<Tally> = open.iter().map(|search| Tally::new(&search.window)).collect();
            match order {
                Order::Floats if is_all_finite => as_real!(tensor, sift(tensor, range, &mut tallies))?,
                _ => tally_each(tensor, range, order, &mut tallies)?,
            }
            Ok(tallies)
        };
        let merge = |all: Vec<Tally>, more| all.into_iter().zip(more).map(|(a, b)| a.merge(b)).collect();
        let tallies = tensor.fold(4 * LEAF, control, leaf, merge)?;
        for (search, tally) in open.into_iter().zip(tallies) {
            search.narrow(tally, order);
        }
    }
    bail!("its values changed while they were read")
}

fn tally_each(tensor: &Tensor, range: Range<u64>, order: Order, tallies: &mut [Tally]) -> Result<()> {
    tensor.scan(range, |_, run: &[Number]| {
        for key in run.iter().filter_map(|&value| order.key(value)) {
            for tally in tallies.iter_mut() {
                tally.add(key);
            }
        }
        Ok(())
    })
}

/// Like [`tally_each`] for finite floats. Only the few values near a window are looked at one by one.
fn sift<F: Real + Element>(tensor: &Tensor, range: Range<u64>, tallies: &mut [Tally]) -> Result<()> {
    let mut near = Run::<F>::default();
    tensor.scan(range, |_, run: &[F]| {
        for tally in tallies.iter_mut() {
            let bounds = [tally.low, tally.high].map(|key| F::nearest(float_of(key)));
            let (below, count) = vectorized!(simd => split(simd, run, bounds, &mut near));
            tally.below += below;
            for value in &near[..count] {
                tally.add(float_key(value.to_f64()));
            }
        }
        Ok(())
    })
}

/// Puts at least the values from `low` to `high` at the start of `near`. Returns how many of the others are
/// lower, and how many it put there.
#[inline(always)]
fn split<S: Simd, F: Real>(simd: S, run: &[F], [low, high]: [F; 2], near: &mut [F]) -> (u64, usize) {
    let width = Lanes::<F, S>::LEN;
    let vectors = run.chunks_exact(width);
    let rest = vectors.remainder();
    let mut below = 0;
    let mut count = 0;
    for values in vectors {
        let values = Lanes::<F, S>::from_slice(simd, values);
        let is_below = values.simd_lt(low);
        let is_near = values.simd_le(high) ^ is_below;
        values.compress(is_near).store_slice(&mut near[count..count + width]);
        below += u64::from(is_below.to_bitmask().count_ones());
        count += is_near.to_bitmask().count_ones() as usize;
    }
    near[count..count + rest.len()].copy_from_slice(rest);
    (below, count + rest.len())
}

/// What one pass finds out about the window from `low` to `high`.
struct Tally {
    low: u64,
    high: u64,
    /// Each cell covers `1 << shift` keys.
    shift: u32,
    below: u64,
    cells: Vec<u64>,
    /// The least and greatest key inside. They end the search at once when many values are equal.
    least: u64,
    greatest: u64,
    /// All keys inside, unless they are too many.
    kept: Option<Vec<u64>>,
}

impl Tally {
    fn new(window: &RangeInclusive<u64>) -> Self {
        let (low, high) = (*window.start(), *window.end());
        let shift = (u64::BITS - (high - low).leading_zeros()).saturating_sub(CELL_BITS);
        let cells = vec![0; ((high - low) >> shift) as usize + 1];
        Self { low, high, shift, below: 0, cells, least: high, greatest: low, kept: Some(Vec::new()) }
    }

    #[inline(always)]
    fn add(&mut self, key: u64) {
        if key < self.low {
            self.below += 1;
        } else if key <= self.high {
            self.cells[((key - self.low) >> self.shift) as usize] += 1;
            self.least = self.least.min(key);
            self.greatest = self.greatest.max(key);
            match &mut self.kept {
                Some(kept) if kept.len() < MOST_KEPT => kept.push(key),
                _ => self.kept = None,
            }
        }
    }

    fn merge(self, other: Self) -> Self {
        let kept = match (self.kept, other.kept) {
            (Some(mut kept), Some(more)) if kept.len() + more.len() <= MOST_KEPT => {
                kept.extend(more);
                Some(kept)
            }
            _ => None,
        };
        Self {
            below: self.below + other.below,
            cells: add_counts(self.cells, other.cells),
            least: self.least.min(other.least),
            greatest: self.greatest.max(other.greatest),
            kept,
            ..self
        }
    }

    /// Returns the keys of the cell that holds the value of this rank in the window, and its rank in that cell.
    fn cell_of(&self, mut rank: u64) -> Option<(RangeInclusive<u64>, u64)> {
        for (cell, &count) in (0u64..).zip(&self.cells) {
            if rank < count {
                let first = self.low + (cell << self.shift);
                let last = first.saturating_add((1 << self.shift) - 1);
                return Some((first.max(self.least)..=last.min(self.greatest), rank));
            }
            rank -= count;
        }
        None
    }
}
