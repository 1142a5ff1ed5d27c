//! Tells from a sample whether two sides with very many tensors share any values, before all are searched.

use std::cmp::Reverse;
use std::hash::BuildHasher;

use foldhash::fast::FixedState;

use super::find_links;
use super::fit::Confidence;
use super::pool::Pool;
use crate::checkpoint::Checkpoint;
use crate::compute::control::Control;
use crate::error::Result;

/// The most tensors per side that are searched without sampling first. Sampling would save little below this.
const FEW: usize = 4096;
/// How many tensors should have their partners in the samples too, if all have partners. Sides that share only a
/// tenth of their tensors are then still found 24 times in 25.
const EXPECTED_PAIRS: usize = 32;
/// The largest tensors are always sampled, since an embedding may be all that two models share.
const LARGEST: usize = 8;

pub(super) fn may_be_related(
    sides: [&Checkpoint; 2],
    open: &[Vec<bool>; 2],
    control: &Control,
) -> Result<bool> {
    let members = open.each_ref().map(|side| Vec::from_iter((0..side.len()).filter(|&entry| side[entry])));
    let most = members[0].len().max(members[1].len());
    if most <= FEW {
        return Ok(true);
    }
    // By the birthday paradox, two samples of about the square root's size overlap.
    let size = (EXPECTED_PAIRS * most).isqrt();
    let sampled = [0, 1].map(|side| {
        let mut entries = members[side].clone();
        entries.sort_by_key(|&entry| Reverse(sides[side].entries[entry].elements()));
        let rest = entries.get_mut(LARGEST..).unwrap_or_default();
        rest.sort_by_cached_key(|entry| FixedState::default().hash_one((side, entry)));
        let mut is_sampled = vec![false; open[side].len()];
        for &entry in entries.iter().take(size) {
            is_sampled[entry] = true;
        }
        is_sampled
    });
    let links = find_links(&Pool::new(sides, &sampled, control))?;
    Ok(links.iter().any(|link| link.strength != Confidence::Faint))
}
