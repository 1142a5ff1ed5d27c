//! How often each value occurs. A type of 16 bits or fewer has so few values that one count of its codes
//! answers every histogram and every quantile.

use std::ops::Range;

use super::histogram::Histogram;
use super::quantiles::rank_of;
use crate::codec::{Element, Encoding, Number};
use crate::compute::control::Control;
use crate::dtype::DType;
use crate::error::Result;
use crate::tensor::{Stored, Tensor, fold};

/// Codes are counted two bytes at a time.
const WORDS: usize = 1 << 16;
/// Bytes that one thread takes at a time: enough to be worth a table of its own.
const LEAF_BYTES: u64 = 8 << 20;
/// The fewest values worth a census. Reading a smaller tensor again is faster than clearing a table.
const FEWEST_VALUES: u64 = 1 << 15;

/// Finite values in ascending order, each once, with a count.
type Counted = Vec<(f32, u64)>;

pub struct Census {
    dtype: DType,
    /// The distinct values, each with the cumulative count up to and including it.
    values: Counted,
}

impl Census {
    /// Returns whether [`Self::of`] would return a census for `tensor`.
    pub fn suits(tensor: &Tensor) -> bool {
        countable(tensor).is_some()
    }

    pub fn of(tensor: &Tensor, control: &Control) -> Result<Option<Self>> {
        let Some(stored) = countable(tensor) else { return Ok(None) };
        let per_word = values_per_word(stored.encoding);
        let words = tensor.len() / per_word;
        let leaf = |bytes: Range<u64>| {
            control.advance(bytes.end - bytes.start);
            count(&stored, bytes)
        };
        let counted = fold(0..2 * words, LEAF_BYTES, control, &leaf, &merged)?;
        let last = tensor.unordered().values(words * per_word, (tensor.len() % per_word) as usize)?;
        let mut values = merged(counted, last.into_iter().map(|value| (value, 1)).collect());
        let mut total = 0;
        for (_, count) in &mut values {
            total += *count;
            *count = total;
        }
        values.shrink_to_fit();
        Ok(Some(Self { dtype: tensor.dtype(), values }))
    }

    /// Counts the values that pass `test`, which must hold for all values below some bound and for no others.
    fn count_leading(&self, test: impl Fn(f64) -> bool) -> u64 {
        let passing = self.values.partition_point(|&(value, _)| test(value.into()));
        self.values[..passing].last().map_or(0, |&(_, count)| count)
    }

    pub fn histogram(&self, range: (f64, f64), bins: usize) -> Histogram {
        let edges = Histogram::edges(range, bins);
        let mut before: Vec<u64> =
            edges.iter().map(|&edge| self.count_leading(|value| value < edge)).collect();
        before[bins] = self.count_leading(|value| value <= range.1);
        Histogram {
            counts: before.windows(2).map(|pair| pair[1].saturating_sub(pair[0])).collect(),
            below: before[0],
            above: self.count_leading(|_| true) - before[bins],
            edges,
        }
    }

    /// Returns the same as [`quantiles`](super::quantiles::quantiles), or nothing if no value is finite.
    pub fn quantiles(&self, shares: &[f64]) -> Vec<Number> {
        let Some(&(_, finite)) = self.values.last() else { return Vec::new() };
        let quantile = |&share: &f64| {
            let rank = rank_of(share, finite);
            let (value, _) = self.values[self.values.partition_point(|&(_, count)| count <= rank)];
            Number::real(self.dtype, value.into())
        };
        shares.iter().map(quantile).collect()
    }
}

/// Returns the stored bytes of `tensor`, if it is large enough and every two bytes hold whole values.
fn countable(tensor: &Tensor) -> Option<Stored> {
    let stored = tensor.unordered().as_stored()?.clone();
    let is_narrow = !tensor.dtype().is_block() && stored.encoding.block().1 <= 2;
    (is_narrow && tensor.len() >= FEWEST_VALUES).then_some(stored)
}

fn values_per_word(encoding: Encoding) -> u64 {
    let (values, bytes) = encoding.block();
    (2 * values / bytes) as u64
}

fn count(stored: &Stored, bytes: Range<u64>) -> Result<Counted> {
    let mut table = vec![0u32; WORDS];
    stored.scan_bytes(bytes, |bytes| {
        let table = &mut table[..WORDS];
        let (fours, rest) = bytes.as_chunks::<8>();
        for &four in fours {
            let four = u64::from_le_bytes(four);
            for shift in [0, 16, 32, 48] {
                table[usize::from((four >> shift) as u16)] += 1;
            }
        }
        for &word in rest.as_chunks().0 {
            table[usize::from(u16::from_le_bytes(word))] += 1;
        }
    })?;
    let (values_per_code, code_bytes) = stored.encoding.block();
    if code_bytes == 1 {
        table = by_byte(&table);
    }
    let mut codes = Vec::new();
    let mut counts = Vec::new();
    for (code, count) in occurring(&table) {
        codes.extend_from_slice(&code.to_le_bytes()[..code_bytes]);
        counts.extend(std::iter::repeat_n(u64::from(count), values_per_code));
    }
    if stored.encoding.big_endian {
        stored.encoding.swap_bytes(&mut codes);
    }
    let mut values = vec![0.0; counts.len()];
    f32::decode(stored.encoding, &codes, &mut values);
    Ok(values.into_iter().zip(counts).collect())
}

/// Returns the codes with a count above zero. Most stretches of a table have none.
fn occurring(table: &[u32]) -> impl Iterator<Item = (usize, u32)> {
    const STRETCH: usize = 64;
    let stretches = (0..).step_by(STRETCH).zip(table.chunks(STRETCH));
    let used = stretches.filter(|(_, counts)| counts.iter().fold(0, |any, count| any | count) != 0);
    used.flat_map(|(first, counts)| (first..).zip(counts.iter().copied())).filter(|&(_, count)| count > 0)
}

fn by_byte(words: &[u32]) -> Vec<u32> {
    let mut bytes = vec![0; 256];
    for (high, lows) in words.chunks(256).enumerate() {
        bytes[high] += lows.iter().sum::<u32>();
        for (total, count) in bytes.iter_mut().zip(lows) {
            *total += count;
        }
    }
    bytes
}

fn merged(mut all: Counted, more: Counted) -> Counted {
    all.extend(more);
    all.retain(|(value, _)| value.is_finite());
    // Codes come as a few runs that are in order already, which this sort merges.
    all.sort_by(|a, b| a.0.total_cmp(&b.0));
    all.dedup_by(|later, earlier| {
        let is_same = later.0 == earlier.0;
        if is_same {
            // Adding 0 leaves any value as it is, except that the two zeros become the plain one.
            *earlier = (earlier.0 + 0.0, earlier.1 + later.1);
        }
        is_same
    });
    all
}
