//! Exact quantiles without holding the tensor: each pass counts the next 16 bits of the wanted values.

use std::sync::atomic::{AtomicU64, Ordering};

use super::as_real;
use super::histogram::add_counts;
use crate::codec::{Element, Precision};
use crate::control::Control;
use crate::error::Result;
use crate::tensor::{LEAF, Tensor};

const DIGITS: usize = 1 << 16;
/// Up to this many values are cheaper to select among than to count.
const FEW: u64 = 1 << 16;
/// Quantiles that share passes; each may need its own table of counts.
const BATCH: usize = 8;

/// NumPy's `inverted_cdf` quantiles of the `finite` values of `tensor`, of which there must be some.
pub fn quantiles(tensor: &Tensor, finite: u64, shares: &[f64], control: &Control) -> Result<Vec<f64>> {
    let rank = |share: &f64| ((share * finite as f64).ceil() as u64).clamp(1, finite) - 1;
    let ranks: Vec<u64> = shares.iter().map(rank).collect();
    if tensor.len() <= FEW {
        let mut values = tensor.values::<f64>(0, tensor.len() as usize)?;
        values.retain(|value| value.is_finite());
        // Only a file that is changing has fewer than were counted, and that is reported later.
        values.resize(finite as usize, 0.0);
        return Ok(ranks
            .iter()
            .map(|&rank| *values.select_nth_unstable_by(rank as usize, f64::total_cmp).1)
            .collect());
    }
    let batches = ranks.chunks(BATCH).map(|ranks| as_real!(tensor, select(tensor, ranks, control)));
    Ok(batches.collect::<Result<Vec<_>>>()?.concat())
}

/// The bits of `value`, in the top of a word.
#[inline(always)]
fn bits<F: Element>(value: F) -> u64 {
    if size_of::<F>() == 4 {
        u64::from((value.to_f64() as f32).to_bits()) << 32
    } else {
        value.to_f64().to_bits()
    }
}

/// Bits that sort as the values do.
#[inline(always)]
fn sortable(bits: u64) -> u64 {
    bits ^ ((bits as i64 >> 63) as u64 | 1 << 63)
}

fn select<F: Element>(tensor: &Tensor, ranks: &[u64], control: &Control) -> Result<Vec<f64>> {
    // For each quantile: the bits found so far, and its rank among the values that start with them.
    let mut searches: Vec<(u64, u64)> = ranks.iter().map(|&rank| (0, rank)).collect();
    let (bits_in_use, mut known) = (AtomicU64::new(0), 0);
    // Narrow types leave their low bits zero, so one pass settles BF16.
    while known == 0 || known < 64 && bits_in_use.load(Ordering::Relaxed) << known != 0 {
        let mut prefixes: Vec<u64> = searches.iter().map(|search| search.0).collect();
        prefixes.sort_unstable();
        prefixes.dedup();
        let counts = count_digits::<F>(tensor, &prefixes, known, &bits_in_use, control)?;
        for (prefix, rank) in &mut searches {
            let table = &counts[prefixes.partition_point(|other| other < prefix) * DIGITS..][..DIGITS];
            let is_past = |&count: &u64| rank.checked_sub(count).inspect(|&rest| *rank = rest).is_none();
            *prefix |= (table.iter().position(is_past).unwrap_or(0) as u64) << (48 - known);
        }
        known += 16;
    }
    let value = |&(key, _): &(u64, u64)| {
        let bits = (if key >> 63 == 1 { key ^ 1 << 63 } else { !key }) & u64::MAX << (64 - known);
        match tensor.precision() {
            Precision::Single => f32::from_bits((bits >> 32) as u32).into(),
            _ => f64::from_bits(bits),
        }
    };
    Ok(searches.iter().map(value).collect())
}

/// For each prefix of `known` bits, how often each next digit follows it.
fn count_digits<F: Element>(
    tensor: &Tensor,
    prefixes: &[u64],
    known: u32,
    bits_in_use: &AtomicU64,
    control: &Control,
) -> Result<Vec<u64>> {
    let mask = !(u64::MAX >> known);
    // One lookup rules out nearly every value in the later passes.
    let mut wanted = vec![known == 0; DIGITS];
    prefixes.iter().for_each(|prefix| wanted[(prefix >> 48) as usize] = true);
    let leaf = |range| {
        let (mut counts, mut used) = (vec![0u32; prefixes.len() * DIGITS], 0);
        tensor.runs(range, |_, run: &[F]| {
            for &value in run {
                let key = sortable(bits(value));
                used |= bits(value);
                if wanted[(key >> 48) as usize]
                    && value.to_f64().is_finite()
                    && let Some(table) = prefixes.iter().position(|&prefix| prefix == key & mask)
                {
                    counts[table * DIGITS + (key << known >> 48) as usize] += 1;
                }
            }
            Ok(())
        })?;
        bits_in_use.fetch_or(used, Ordering::Relaxed);
        Ok(counts.into_iter().map(u64::from).collect())
    };
    tensor.fold(16 * LEAF, control, leaf, add_counts)
}
