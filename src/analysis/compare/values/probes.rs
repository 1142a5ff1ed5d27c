//! Finds tensors that share lines, wherever those lie.
//!
//! A few lines of each tensor go into an index as probes, and every line of the other side is looked up in
//! it. So memory grows with the number of tensors, and time with the number of lines.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};

use super::pool::{AcceptedLinks, Pool};
use super::sketch::{self, MARGIN, Sketch, SketchIndex, spread};
use crate::analysis::compare::layout::{LineAxis, Lines};
use crate::error::{About, Result};

/// A shorter line resembles too many others.
const SHORTEST_LINE: u64 = 8;
/// The most matches that are kept for one probe.
const HITS: usize = 3;
/// The most lines along any axis but the two longest, where each costs far more than a row does.
const MOST_SHORT_LINES: u64 = 1 << 16;

/// Two tensors that seem to share lines along these axes.
pub(super) struct Candidate {
    pub members: [usize; 2],
    pub axes: [LineAxis; 2],
    /// Pairs of lines that are alike, the nearest first.
    pub anchors: Vec<[u64; 2]>,
}

/// One axis of a member, and the lines along it that no link accounts for.
struct OpenLines {
    member: usize,
    left: Lines,
}

/// Finds candidates by searching the other side for `probes` lines along each axis of each unfinished tensor.
pub(super) fn candidates(pool: &Pool, accepted: &AcceptedLinks, probes: u64) -> Result<Vec<Candidate>> {
    let unfinished = accepted.unfinished();
    let mut readings = [0, 1].map(|side| readings(pool, accepted, side, &unfinished[side]));
    for side in 0..2 {
        let lengths: HashSet<u64> = readings[1 - side].iter().map(|other| other.left.axis.len).collect();
        readings[side].retain(|own| lengths.contains(&own.left.axis.len));
    }
    let mut anchors: BTreeMap<[usize; 2], Vec<(u32, [u64; 2])>> = BTreeMap::new();
    for side in 0..2 {
        for mut hit in hits(pool, &readings, side, probes)? {
            hit.readings.rotate_left(side);
            hit.lines.rotate_left(side);
            anchors.entry(hit.readings).or_default().push((hit.distance, hit.lines));
        }
    }
    let candidate = |([a, b], mut anchors): ([usize; 2], Vec<(u32, [u64; 2])>)| {
        anchors.sort_unstable();
        anchors.dedup();
        let ends = [&readings[0][a], &readings[1][b]];
        // Among many short lines, one that is roughly alike is chance. Tensors that share lines share several.
        let is_vector = ends.iter().any(|reading| reading.left.picks.count() == 1);
        (anchors.len() > 1 || anchors[0].0 < MARGIN || is_vector).then(|| Candidate {
            members: ends.map(|reading| reading.member),
            axes: ends.map(|reading| reading.left.axis),
            anchors: anchors.into_iter().map(|(_, lines)| lines).collect(),
        })
    };
    Ok(anchors.into_iter().filter_map(candidate).collect())
}

fn readings(pool: &Pool, accepted: &AcceptedLinks, side: usize, members: &[usize]) -> Vec<OpenLines> {
    let mut all = Vec::new();
    for &member in members {
        let choices = match accepted.rest(side, member) {
            Some(rest) => vec![rest],
            None => axes(pool.members[side][member].tensor.shape()).map(Lines::all).collect(),
        };
        // Lines are listed by 32-bit numbers, several times over in an index.
        let is_usable = |left: &Lines| left.axis.len >= SHORTEST_LINE && left.axis.count() < 1 << 28;
        all.extend(choices.into_iter().filter(is_usable).map(|left| OpenLines { member, left }));
    }
    all
}

fn axes(shape: &[u64]) -> impl Iterator<Item = LineAxis> {
    let all = (0..shape.len()).rev().map(|dimension| LineAxis::along(shape, dimension));
    all.filter(|axis| {
        let longer = shape.iter().filter(|&&len| len > axis.len).count();
        longer < 2 || axis.count() <= MOST_SHORT_LINES
    })
}

/// A line that matches a probe. In each array, the probe's side comes first.
#[derive(Clone, Copy)]
struct Hit {
    probe: usize,
    distance: u32,
    readings: [usize; 2],
    lines: [u64; 2],
}

/// Returns the best hits of the probes of `side`.
fn hits(pool: &Pool, readings: &[Vec<OpenLines>; 2], side: usize, probes: u64) -> Result<Vec<Hit>> {
    let sent = pool.map(&readings[side], |reading| probes_of(pool, side, reading, probes))?;
    let origins: Vec<(usize, u64)> = (0..)
        .zip(&sent)
        .flat_map(|(reading, lines)| lines.iter().map(move |(line, _)| (reading, *line)))
        .collect();
    let index = SketchIndex::of(sent.into_iter().flatten().map(|(_, sketch)| sketch).collect());

    let others: Vec<(usize, &OpenLines)> = readings[1 - side].iter().enumerate().collect();
    let found = pool.map(&others, |&(other, OpenLines { member, left })| {
        let member = &pool.members[1 - side][*member];
        let mut nearest: HashMap<usize, (u32, u64)> = HashMap::default();
        sketch::of_lines(&member.tensor, left.axis, 0..left.axis.count(), |line, sketch| {
            for (distance, probe) in index.near(&sketch).into_iter().take(HITS) {
                let best = nearest.entry(probe).or_insert((distance, line));
                *best = (distance, line).min(*best);
            }
        })
        .about(&member.entry.name)?;
        let hit = |(probe, (distance, line)): (usize, (u32, u64))| {
            let (reading, own_line) = origins[probe];
            Hit { probe, distance, readings: [reading, other], lines: [own_line, line] }
        };
        Ok(nearest.into_iter().map(hit).collect::<Vec<_>>())
    })?;

    let mut hits: Vec<Hit> = found.into_iter().flatten().collect();
    hits.sort_unstable_by_key(|hit| (hit.probe, hit.distance, hit.readings));
    let mut best = Vec::new();
    for of_one_probe in hits.chunk_by(|a, b| a.probe == b.probe) {
        let rivals = of_one_probe.iter().take_while(|hit| hit.distance < of_one_probe[0].distance + MARGIN);
        best.extend(rivals.take(HITS));
    }
    Ok(best)
}

fn probes_of(pool: &Pool, side: usize, reading: &OpenLines, most: u64) -> Result<Vec<(u64, Sketch)>> {
    let member = &pool.members[side][reading.member];
    let Lines { axis, picks } = &reading.left;
    let count = most.min(picks.count());
    let mut probes = Vec::new();
    for line in (0..count).map(|number| picks.at(spread(number, count, picks.count()))) {
        sketch::of_lines(&member.tensor, *axis, line..line + 1, |line, sketch| probes.push((line, sketch)))
            .about(&member.entry.name)?;
    }
    Ok(probes)
}
