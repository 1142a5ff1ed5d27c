//! Decides which tensor of A belongs with which of B.

mod dump;
mod loaded;
mod matcher;

use std::sync::Arc;

use rayon::slice::ParallelSliceMut;

use self::matcher::Matcher;
pub(super) use self::matcher::differ_in_rows_alone;
use super::Criteria;
use super::pair::Pair;
use crate::checkpoint::Checkpoint;
use crate::checkpoint::select::{self, PatternMatch};
use crate::compute::control::Control;
use crate::display::human;
use crate::error::Result;

#[derive(Default)]
pub(super) struct Pairing {
    /// The pairs, in the natural order of their names.
    pub pairs: Vec<Pair>,
    /// What could not be done.
    pub caveats: Vec<String>,
    /// The entries of each side that a search by values would read, if one is still worth making.
    pub unsettled: Option<[Vec<usize>; 2]>,
    /// Whether a side lacks a shard, so that some tensors may be on neither.
    pub is_partial: bool,
}

/// Pairs the tensors of both sides. They are searched by value only if `search` is given. A text dump in `sides` may
/// be replaced by a new parse of it.
pub(super) fn pair(
    sides: &mut [Arc<Checkpoint>; 2],
    criteria: &Criteria,
    search: Option<&Control>,
) -> Result<Pairing> {
    if let Some(which) = (0..2).rev().find(|&which| sides[which].is_dump()) {
        return dump::pair(sides, which, &criteria.patterns);
    }
    let sides = [&*sides[0], &*sides[1]];
    let choices = select::choices(sides, &criteria.patterns)?;

    let mut matcher = Matcher::new(sides);
    matcher.by_rules(&criteria.renames);
    matcher.by_name();
    matcher.by_convention();
    matcher.by_loader();
    matcher.by_ties();
    matcher.by_known_absences();
    let is_wanted = |entries: &[Vec<usize>; 2]| {
        (0..2).any(|which| entries[which].iter().any(|&entry| choices[which][entry] == PatternMatch::Chosen))
    };
    let mut unsettled = matcher.unsettled().filter(is_wanted);
    if let Some(control) = search
        && unsettled.is_some()
    {
        matcher.by_values(control)?;
        unsettled = None;
    }
    matcher.leave_alone();

    let Matcher { mut pairs, mut caveats, .. } = matcher;
    pairs.retain(|pair| is_chosen(pair, &choices));
    pairs.par_sort_by(|a, b| human::natural_order(a.name(), b.name()));
    let absences: Vec<_> =
        sides.iter().filter_map(|side| side.require_all_files(&criteria.patterns).err()).collect();
    caveats.extend(absences.iter().map(ToString::to_string));
    Ok(Pairing { pairs, caveats, unsettled, is_partial: !absences.is_empty() })
}

/// Returns whether a pattern selects either side of `pair`, and no pattern excludes one.
fn is_chosen(pair: &Pair, choices: &[Vec<PatternMatch>; 2]) -> bool {
    let choice = |which: usize| {
        pair.sides[which].iter().flat_map(|side| &side.entries).map(|&entry| choices[which][entry]).max()
    };
    choice(0).max(choice(1)) == Some(PatternMatch::Chosen)
}
