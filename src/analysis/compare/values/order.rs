//! Finds, for each line of one tensor, its place among the lines of another.
//!
//! Sketches place most lines. The pattern of those places then gives the rest: zero rows, duplicates and damaged
//! lines.

use super::sketch::{MARGIN, NEAR, Sketch, SketchIndex};

/// One line in this many may be damaged, and still be compared with the line that belongs there.
const DAMAGED: usize = 8;

/// Returns, for each of `lines`, its index in `among` if it was found. No index is given twice.
pub(super) fn places(lines: &[Sketch], among: &SketchIndex) -> Vec<Option<u32>> {
    let mut taken = vec![false; among.sketches.len()];
    let mut places = vec![None; lines.len()];
    for (line, place) in lines.iter().zip(&mut places) {
        if let Some(found) = clearly_nearest(line, among)
            && !taken[found]
        {
            taken[found] = true;
            *place = Some(found as u32);
        }
    }
    let fits = |line: usize, place: usize| lines[line].distance(&among.sketches[place]) <= NEAR;
    let periods = (1..=lines.len() / 2).filter(|&period| lines.len().is_multiple_of(period));
    for period in periods {
        if let Some(all) = periodic(&places, period, taken.len()) {
            let misfits =
                all.iter().enumerate().filter(|&(line, &place)| !fits(line, place as usize)).count();
            if misfits <= lines.len() / DAMAGED {
                return all.into_iter().map(Some).collect();
            }
        }
    }
    extend(&mut places, &mut taken, fits);
    if places.iter().filter(|place| place.is_none()).count() <= lines.len() / DAMAGED {
        extend(&mut places, &mut taken, |_, _| true);
    }
    places
}

fn clearly_nearest(line: &Sketch, among: &SketchIndex) -> Option<usize> {
    match among.near(line)[..] {
        [(_, only)] => Some(only),
        [(best, place), (next, _), ..] if best + MARGIN <= next || best == 0 && next > 0 => Some(place),
        _ => None,
    }
}

/// Extends the `known` places to a pattern that repeats every `period` lines with a shift and stays below `end`.
/// Returns `None` unless almost all known places follow it. The few others are overruled, so that two swapped rows
/// show as a difference.
fn periodic(known: &[Option<u32>], period: usize, end: usize) -> Option<Vec<u32>> {
    let place = |line: usize| known[line].map(i64::from);
    let shift =
        majority((period..known.len()).filter_map(|line| Some(place(line)? - place(line - period)?)))?;
    let shifted = |line: usize| (line / period) as i64 * shift;
    let first_period = (0..period).map(|first| {
        majority((first..known.len()).step_by(period).filter_map(|line| Some(place(line)? - shifted(line))))
    });
    let first_period: Vec<i64> = first_period.collect::<Option<_>>()?;

    let count = known.iter().flatten().count();
    let mut spare = (count / 100).max(2).min(count / DAMAGED);
    let mut taken = vec![false; end];
    let mut all = Vec::with_capacity(known.len());
    for (line, found) in known.iter().enumerate() {
        let wanted = u32::try_from(first_period[line % period] + shifted(line)).ok()?;
        let is_taken = taken.get_mut(wanted as usize)?;
        if *is_taken {
            return None;
        }
        *is_taken = true;
        if found.is_some_and(|found| found != wanted) {
            spare = spare.checked_sub(1)?;
        }
        all.push(wanted);
    }
    Some(all)
}

/// Returns the value that more than half of `votes` have, or an arbitrary one if there is none (Boyer–Moore voting).
fn majority(votes: impl Iterator<Item = i64>) -> Option<i64> {
    let mut leader = None;
    let mut lead = 0;
    for vote in votes {
        if lead == 0 {
            leader = Some(vote);
        }
        lead += if leader == Some(vote) { 1 } else { -1 };
    }
    leader
}

/// Gives each unplaced line the place next to its neighbour's, in a forward pass and then a backward one.
fn extend(places: &mut [Option<u32>], taken: &mut [bool], fits: impl Fn(usize, usize) -> bool) {
    let forwards = (1..places.len()).map(|line| (line, line - 1, 1));
    let backwards = (1..places.len()).rev().map(|line| (line - 1, line, -1));
    for (line, neighbour, step) in forwards.chain(backwards) {
        if places[line].is_none()
            && let Some(place) = places[neighbour].and_then(|place| place.checked_add_signed(step))
            && taken.get(place as usize) == Some(&false)
            && fits(line, place as usize)
        {
            taken[place as usize] = true;
            places[line] = Some(place);
        }
    }
}
