//! Turns a few lines that two tensors share into the layout of all that they share.

use std::collections::BTreeMap;

use super::fit::Confidence;
use super::order;
use super::pool::{AcceptedLinks, LineLink, Pool};
use super::probes::Candidate;
use super::sketch::{self, Sketch, SketchIndex};
use crate::analysis::compare::layout::{Layout, LineAxis, LineNumbers, Lines};
use crate::error::{About, Result};

/// The fewest lines in a loose link. Any two trained matrices have a few lines that are roughly alike.
const FEWEST_LOOSE_LINES: u64 = 8;

/// Expands `candidates` into full links, and accepts the best of them.
pub(super) fn follow(pool: &Pool, accepted: &mut AcceptedLinks, candidates: &[Candidate]) -> Result<()> {
    let even = pool.map(candidates, |candidate| evenly_spaced(pool, candidate))?;
    accepted.claim_best(pool, even.into_iter().flatten().collect());

    let open: Vec<&Candidate> = candidates.iter().filter(|candidate| candidate.is_open(accepted)).collect();
    let checks = pool.map(&open, |candidate| candidate.is_confirmed(pool))?;
    // Candidates with the same larger tensor share one index of its lines.
    let mut by_larger: BTreeMap<(usize, usize, LineAxis), Vec<&Candidate>> = BTreeMap::new();
    for (candidate, _) in open.into_iter().zip(checks).filter(|(_, is_confirmed)| *is_confirmed) {
        let side = 1 - candidate.smaller();
        by_larger.entry((side, candidate.members[side], candidate.axes[side])).or_default().push(candidate);
    }
    let groups: Vec<_> = by_larger.into_iter().collect();
    let found = pool.map(&groups, |&((side, member, axis), ref candidates)| {
        let index = SketchIndex::of(sketches(pool, side, member, axis)?);
        candidates.iter().map(|candidate| line_by_line(pool, candidate, &index)).collect::<Result<Vec<_>>>()
    })?;
    accepted.claim_best(pool, found.into_iter().flatten().flatten().collect());
    Ok(())
}

impl Candidate {
    /// Returns the side with fewer lines, whose order the layout keeps.
    fn smaller(&self) -> usize {
        usize::from(self.axes[1].count() <= self.axes[0].count())
    }

    fn lines_of(&self, anchor: [u64; 2]) -> Layout {
        Layout([0, 1].map(|side| Lines { axis: self.axes[side], picks: LineNumbers::range(anchor[side], 1) }))
    }

    fn is_open(&self, accepted: &AcceptedLinks) -> bool {
        self.anchors.iter().any(|&anchor| {
            (0..2).all(|side| accepted.is_free(side, self.members[side], &self.lines_of(anchor).0[side]))
        })
    }

    /// Returns whether the values of one of the best anchors agree, as their sketches do.
    fn is_confirmed(&self, pool: &Pool) -> Result<bool> {
        for &anchor in self.anchors.iter().take(3) {
            if pool.link(self.members, self.lines_of(anchor))?.is_some() {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

/// Tries the common case in which a part is a range of lines, or every nth line. Two anchors determine such a part,
/// which avoids reading a whole stack of experts for each expert.
fn evenly_spaced(pool: &Pool, candidate: &Candidate) -> Result<Option<LineLink>> {
    let small = candidate.smaller();
    let large = 1 - small;
    let count = candidate.axes[small].count();
    let first = candidate.anchors[0];
    let step = match candidate.anchors.iter().find(|other| other[small] != first[small]) {
        Some(second) => first[large].abs_diff(second[large]) / first[small].abs_diff(second[small]),
        None => 1,
    };
    let Some(start) = first[large].checked_sub(step * first[small]) else { return Ok(None) };
    if step == 0 || start + step * (count - 1) >= candidate.axes[large].count() {
        return Ok(None);
    }
    let part = Lines { axis: candidate.axes[large], picks: LineNumbers::Even { start, step, count } };
    let layout = Layout::placing(large, part, Lines::all(candidate.axes[small]));
    let link = pool.link(candidate.members, layout.normalized())?;
    Ok(link.filter(|link| link.strength == Confidence::Certain))
}

fn sketches(pool: &Pool, side: usize, member: usize, axis: LineAxis) -> Result<Vec<Sketch>> {
    let member = &pool.members[side][member];
    let mut all = Vec::with_capacity(axis.count() as usize);
    sketch::of_lines(&member.tensor, axis, 0..axis.count(), |_, sketch| all.push(sketch))
        .about(&member.entry.name)?;
    Ok(all)
}

/// Looks up each line of the smaller tensor in the `index` of the larger.
fn line_by_line(pool: &Pool, candidate: &Candidate, index: &SketchIndex) -> Result<Vec<LineLink>> {
    pool.control.check()?;
    let small = candidate.smaller();
    let places =
        order::places(&sketches(pool, small, candidate.members[small], candidate.axes[small])?, index);
    let (own, others): (Vec<u32>, Vec<u32>) =
        (0..).zip(places).filter_map(|(line, place)| Some((line, place?))).unzip();
    let count = own.len() as u64;
    if count == 0 {
        return Ok(Vec::new());
    }
    let layout = Layout::placing(
        small,
        Lines { axis: candidate.axes[small], picks: LineNumbers::of(own) },
        Lines { axis: candidate.axes[1 - small], picks: LineNumbers::of(others) },
    );
    // A few scattered lines are look-alikes, such as neighbouring rows of a table of positions.
    let is_most = 2 * count >= candidate.axes[small].count();
    if !is_most && !layout.0.iter().all(|lines| lines.picks.is_regular()) {
        return Ok(Vec::new());
    }
    let link = pool.link(candidate.members, layout.clone().normalized())?;
    if link.as_ref().is_some_and(|link| link.strength == Confidence::Certain) {
        return Ok(Vec::from_iter(link));
    }
    if count < FEWEST_LOOSE_LINES || !is_most {
        return Ok(Vec::new());
    }
    Ok(Vec::from_iter(link.filter(|link| link.strength == Confidence::Loose)))
}
