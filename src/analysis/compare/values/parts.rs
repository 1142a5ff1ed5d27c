//! Turns a few lines that two tensors share into the layout of all that they share.

use std::collections::BTreeMap;

use super::fit::Confidence;
use super::order;
use super::pool::{AcceptedLinks, LineLink, Pool};
use super::probes::Candidate;
use super::sketch::{self, Sketch, SketchIndex};
use crate::analysis::compare::layout::{Layout, LineAxis, LineNumbers, Lines};
use crate::error::{About, Result};

/// A few lines that are only roughly alike turn up in any two trained matrices.
const FEWEST_LOOSE_LINES: u64 = 8;

/// Follows `leads`, and claims what they lead to.
pub(super) fn follow(pool: &Pool, ledger: &mut AcceptedLinks, leads: &[Candidate]) -> Result<()> {
    let even = pool.map(leads, |lead| evenly_spaced(pool, lead))?;
    ledger.claim_best(pool, even.into_iter().flatten().collect());

    let open: Vec<&Candidate> = leads.iter().filter(|lead| lead.is_open(ledger)).collect();
    let checks = pool.map(&open, |lead| lead.is_borne_out(pool))?;
    // Leads into one tensor share the index of its lines.
    let mut by_larger: BTreeMap<(usize, usize, LineAxis), Vec<&Candidate>> = BTreeMap::new();
    for (lead, _) in open.into_iter().zip(checks).filter(|(_, is_borne_out)| *is_borne_out) {
        let side = 1 - lead.smaller();
        by_larger.entry((side, lead.members[side], lead.axes[side])).or_default().push(lead);
    }
    let groups: Vec<_> = by_larger.into_iter().collect();
    let found = pool.map(&groups, |&((side, member, axis), ref leads)| {
        let index = SketchIndex::of(sketches(pool, side, member, axis)?);
        leads.iter().map(|lead| line_by_line(pool, lead, &index)).collect::<Result<Vec<_>>>()
    })?;
    ledger.claim_best(pool, found.into_iter().flatten().flatten().collect());
    Ok(())
}

impl Candidate {
    /// The side with fewer lines, whose order the layout keeps.
    fn smaller(&self) -> usize {
        usize::from(self.axes[1].count() <= self.axes[0].count())
    }

    fn lines_of(&self, anchor: [u64; 2]) -> Layout {
        Layout([0, 1].map(|side| Lines { axis: self.axes[side], picks: LineNumbers::range(anchor[side], 1) }))
    }

    fn is_open(&self, ledger: &AcceptedLinks) -> bool {
        self.anchors.iter().any(|&anchor| {
            (0..2).all(|side| ledger.is_free(side, self.members[side], &self.lines_of(anchor).0[side]))
        })
    }

    /// Whether the values of its best anchors agree as their sketches do.
    fn is_borne_out(&self, pool: &Pool) -> Result<bool> {
        for &anchor in self.anchors.iter().take(3) {
            if pool.link(self.members, self.lines_of(anchor))?.is_some() {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

/// Most parts are a range of lines, or every second one. Two anchors give those away, with no need to read
/// all lines of a stack of experts for each expert.
fn evenly_spaced(pool: &Pool, lead: &Candidate) -> Result<Option<LineLink>> {
    let small = lead.smaller();
    let large = 1 - small;
    let count = lead.axes[small].count();
    let first = lead.anchors[0];
    let step = match lead.anchors.iter().find(|other| other[small] != first[small]) {
        Some(second) => first[large].abs_diff(second[large]) / first[small].abs_diff(second[small]),
        None => 1,
    };
    let Some(start) = first[large].checked_sub(step * first[small]) else { return Ok(None) };
    if step == 0 || start + step * (count - 1) >= lead.axes[large].count() {
        return Ok(None);
    }
    let part = Lines { axis: lead.axes[large], picks: LineNumbers::Even { start, step, count } };
    let layout = Layout::placing(large, part, Lines::all(lead.axes[small]));
    let link = pool.link(lead.members, layout.normalized())?;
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
fn line_by_line(pool: &Pool, lead: &Candidate, index: &SketchIndex) -> Result<Vec<LineLink>> {
    pool.control.check()?;
    let small = lead.smaller();
    let places = order::places(&sketches(pool, small, lead.members[small], lead.axes[small])?, index);
    let (own, others): (Vec<u32>, Vec<u32>) =
        (0..).zip(places).filter_map(|(line, place)| Some((line, place?))).unzip();
    let count = own.len() as u64;
    if count == 0 {
        return Ok(Vec::new());
    }
    let layout = Layout::placing(
        small,
        Lines { axis: lead.axes[small], picks: LineNumbers::of(own) },
        Lines { axis: lead.axes[1 - small], picks: LineNumbers::of(others) },
    );
    // A few scattered lines are look-alikes, such as neighbouring rows of a table of positions.
    let is_most = 2 * count >= lead.axes[small].count();
    if !is_most && !layout.0.iter().all(|lines| lines.picks.is_regular()) {
        return Ok(Vec::new());
    }
    let link = pool.link(lead.members, layout.clone().normalized())?;
    if link.as_ref().is_some_and(|link| link.strength == Confidence::Certain) {
        return Ok(Vec::from_iter(link));
    }
    if count < FEWEST_LOOSE_LINES || !is_most {
        return Ok(Vec::new());
    }
    Ok(Vec::from_iter(link.filter(|link| link.strength == Confidence::Loose)))
}
