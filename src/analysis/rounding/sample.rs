//! Chooses the rows on which a rounding is tried.

use std::ops::Range;

use crate::shape;
use crate::tensor::{RUN, Tensor};

/// The number of ranges sampled from a remote tensor. Each one costs a request.
const REMOTE_PLACES: u64 = 2;
/// Multiples of the golden ratio never line up with heads or experts, as an even stride would.
const GOLDEN_RATIO: f64 = 1.618_033_988_749_895;

/// Returns ranges with about `most` values of `tensor`, in whole blocks of `block_len` and in whole rows if one fits.
pub(super) fn places(tensor: &Tensor, block_len: u64, most: u64) -> Vec<Range<u64>> {
    let len = tensor.len();
    let most = most.max(1);
    if len <= most {
        return std::iter::once(0..len).collect();
    }
    let (_, columns) = shape::as_table(tensor.shape());
    let shortest = if tensor.remote_bytes() > 0 { most.div_ceil(REMOTE_PLACES) } else { RUN as u64 };
    let width = shortest.next_multiple_of(columns).min(most).next_multiple_of(block_len);
    let slots = len / width;
    let count = (most / width).max(1);
    let slots_each = slots / count;
    let place = |number: u64| {
        let jitter = ((number + 1) as f64 * GOLDEN_RATIO).fract();
        let start = (number * slots_each + (slots_each as f64 * jitter) as u64) * width;
        start..len.min(start + width)
    };
    (0..count).map(place).collect()
}
