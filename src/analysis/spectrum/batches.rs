//! Works on many matrices with bounded memory: small ones side by side, and a large one alone.

use rayon::prelude::*;

use super::low_rank::HELD_VALUES;
use crate::error::Result;

/// Returns what `work` makes of each of `items`, in their order. `values` gives the size of an item's matrix.
pub fn in_batches<T: Sync, R: Send>(
    mut items: &[T],
    values: impl Fn(&T) -> u64,
    work: impl Fn(&T) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    let mut results = Vec::with_capacity(items.len());
    while !items.is_empty() {
        let mut total = 0u64;
        let fits = |item: &&T| {
            total = total.saturating_add(values(item));
            total <= 2 * HELD_VALUES
        };
        let (batch, rest) = items.split_at(items.iter().take_while(fits).count().max(1));
        results.extend(batch.par_iter().map(&work).collect::<Result<Vec<R>>>()?);
        items = rest;
    }
    Ok(results)
}
