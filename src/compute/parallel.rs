//! Maps a list on all cores, if it is long enough to pay for starting their threads.

use rayon::prelude::*;

/// With about a microsecond of work for each item, a shorter list is done before the threads would have started.
const FEWEST_IN_PARALLEL: usize = 4096;

/// Returns `work` of each item and its index, in order.
pub fn map_indexed<T: Sync, R: Send>(items: &[T], work: impl Fn(usize, &T) -> R + Sync) -> Vec<R> {
    let apply = |(index, item)| work(index, item);
    if items.len() < FEWEST_IN_PARALLEL {
        return items.iter().enumerate().map(apply).collect();
    }
    items.par_iter().enumerate().map(apply).collect()
}
