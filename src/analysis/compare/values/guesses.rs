//! Finds tensors whose layout can be guessed, from one sketch of each.
//!
//! This is the cheap search. It settles what was only renamed or transposed, and it is the only one for
//! vectors, which have no lines to search by.

use std::collections::{BTreeSet, VecDeque};
use std::hash::BuildHasher;

use foldhash::fast::FixedState;
use foldhash::{HashMap, HashSet};
use rayon::prelude::*;

use super::fit::Confidence;
use super::pool::{AcceptedLinks, LineLink, Pool};
use super::sketch::{Sketch, SketchIndex, nearest, sample};
use crate::analysis::compare::layout::{Layout, LineAxis, LineNumbers, Lines};
use crate::error::{About, Result};
use crate::shape;

/// How many tensors with a similar sketch are tried for each tensor.
const TRIED: usize = 6;
/// The most row orders that are tried for each pair of row counts.
const ORDERS: usize = 32;
/// The most vectors of one size that a longer vector may be fused from.
const FUSED: u64 = 6;

pub(super) enum Guess {
    Plain,
    Transposed,
    /// The rows, or a vector's values, are picked as these lines are.
    Like(Layout),
}

impl Guess {
    fn lines(&self, side: usize, shape: &[u64]) -> Option<Lines> {
        let len = shape::len(shape);
        match self {
            Self::Plain => Some(Lines::flat(len)),
            Self::Transposed => {
                let long: Vec<u64> = shape.iter().copied().filter(|&len| len > 1).collect();
                (long.len() >= 2).then(|| Lines::all(LineAxis::along(&long, long.len() - 2 + side)))
            }
            Self::Like(layout) => {
                let Lines { axis, picks } = &layout.0[side];
                let rows = axis.count();
                let has_rows = rows == 1 || boundaries(shape).contains(&rows);
                has_rows.then(|| Lines { axis: LineAxis::rows(rows, len / rows), picks: picks.clone() })
            }
        }
    }

    /// Returns the layouts that vectors and small matrices are likely to have. A bias goes the way of its weight's
    /// rows, and vectors of one size may lie end to end or interleaved.
    pub fn for_what_is_left(pool: &Pool, accepted: &AcceptedLinks) -> Vec<Self> {
        let unfinished = accepted.unfinished();
        let shapes =
            |side: usize| unfinished[side].iter().map(move |&at| pool.members[side][at].tensor.shape());
        let row_counts = [0, 1].map(|side| shapes(side).flat_map(boundaries).collect::<HashSet<u64>>());
        let vector_sizes = [0, 1].map(|side| {
            let vectors = shapes(side).filter(|shape| boundaries(shape).len() == 1);
            vectors.map(shape::len).collect::<BTreeSet<u64>>()
        });

        let mut orders: Vec<[(u64, LineNumbers); 2]> = Vec::new();
        for LineLink { layout, .. } in &accepted.links {
            if !layout.0.iter().all(Lines::is_all) {
                orders.push(layout.0.each_ref().map(|lines| (lines.axis.count(), lines.picks.clone())));
            }
        }
        for side in 0..2 {
            for (&len, parts) in vector_sizes[side].iter().flat_map(|len| (2..=FUSED).map(move |n| (len, n)))
            {
                if vector_sizes[1 - side].contains(&(len * parts)) {
                    orders.extend(fusions(side, len, parts));
                }
            }
        }

        let mut kept: HashMap<[u64; 2], Vec<Layout>> = HashMap::default();
        let mut guesses = Vec::new();
        for order in orders {
            let counts = [order[0].0, order[1].0];
            let layout = Layout(order.map(|(count, picks)| Lines { axis: LineAxis::rows(count, 1), picks }));
            let alike = kept.entry(counts).or_default();
            let fits_both_sides = (0..2).all(|side| row_counts[side].contains(&counts[side]));
            if fits_both_sides && alike.len() < ORDERS && !alike.contains(&layout) {
                alike.push(layout.clone());
                guesses.push(Self::Like(layout));
            }
        }
        guesses
    }
}

/// Returns each place that a vector of `len` values on `side` can have among `parts` such on the other.
fn fusions(side: usize, len: u64, parts: u64) -> impl Iterator<Item = [(u64, LineNumbers); 2]> {
    let places = (0..parts).flat_map(move |part| {
        [LineNumbers::range(part * len, len), LineNumbers::Even { start: part, step: parts, count: len }]
    });
    places.map(move |picks| {
        let mut order = [(len, LineNumbers::range(0, len)), (len * parts, picks)];
        order.rotate_left(side);
        order
    })
}

/// Returns the numbers of rows, above 1, that a tensor of `shape` can be read as having.
fn boundaries(shape: &[u64]) -> Vec<u64> {
    let mut product = 1;
    let mut all = Vec::new();
    for len in shape.iter().filter(|&&len| len > 1) {
        product *= len;
        all.push(product);
    }
    all
}

/// Returns whether one shape only merges or splits axes of the other. 3 × 5 and 5 × 3 are a transposition, not a
/// reshape.
fn is_reshape(a: &[u64], b: &[u64]) -> bool {
    let (a, b) = (boundaries(a), boundaries(b));
    a.iter().all(|x| b.iter().all(|y| x.is_multiple_of(*y) || y.is_multiple_of(*x)))
}

struct SketchedLines {
    member: usize,
    lines: Lines,
    sketch: Sketch,
}

/// Returns the links that `guess` gives between the members `among`. A member may be in several.
pub(super) fn links(pool: &Pool, among: &[Vec<usize>; 2], guess: &Guess) -> Result<Vec<LineLink>> {
    if among.iter().any(Vec::is_empty) {
        return Ok(Vec::new());
    }
    let sketches = [sketch_members(pool, 0, &among[0], guess)?, sketch_members(pool, 1, &among[1], guess)?];
    let try_all = |candidates: &[[&SketchedLines; 2]]| {
        let found = pool.map(candidates, |[a, b]| {
            let members = [a.member, b.member];
            let [shape_a, shape_b] = pool.ends(members).map(|member| member.tensor.shape());
            if matches!(guess, Guess::Plain) && !is_reshape(shape_a, shape_b) {
                return Ok(None);
            }
            pool.link(members, Layout([a.lines.clone(), b.lines.clone()]))
        });
        found.map(|links| links.into_iter().flatten().collect::<Vec<LineLink>>())
    };
    let mut links = try_all(&identical_samples(pool, &sketches))?;
    let settled = [0, 1].map(|side| {
        let same = links.iter().filter(|link| link.strength != Confidence::Loose);
        same.map(|link| link.members[side]).collect::<HashSet<usize>>()
    });
    let [a, b] = [0, 1].map(|side| {
        sketches[side].iter().filter(|item| !settled[side].contains(&item.member)).collect::<Vec<_>>()
    });
    links.extend(try_all(&neighbours(&a, &b))?);
    Ok(links)
}

fn sketch_members(pool: &Pool, side: usize, members: &[usize], guess: &Guess) -> Result<Vec<SketchedLines>> {
    let sketches = pool.map(members, |&member| {
        let own = &pool.members[side][member];
        let Some(lines) = guess.lines(side, own.tensor.shape()) else { return Ok(None) };
        let values = sample(&lines.view_abreast(&own.tensor, 1), 8, 8).about(&own.entry.name)?;
        let kind = FixedState::default().hash_one((lines.picks.count(), lines.axis.len));
        Ok(Some(SketchedLines { member, lines, sketch: Sketch::of(&values, kind) }))
    })?;
    Ok(sketches.into_iter().flatten().collect())
}

/// Pairs the candidates whose samples are identical. Among several, those of the same layer are preferred, and then
/// the order of their names decides.
fn identical_samples<'a>(pool: &Pool, sketches: &'a [Vec<SketchedLines>; 2]) -> Vec<[&'a SketchedLines; 2]> {
    let keys = |side: usize, item: &SketchedLines| {
        [(item.sketch, Some(pool.members[side][item.member].role.layer)), (item.sketch, None)]
    };
    let mut alike: HashMap<_, VecDeque<&SketchedLines>> = HashMap::default();
    for item in &sketches[0] {
        for key in keys(0, item) {
            alike.entry(key).or_default().push_back(item);
        }
    }
    let mut found = Vec::new();
    for item in &sketches[1] {
        let mut partners: Vec<&SketchedLines> = Vec::new();
        for (key, most) in keys(1, item).into_iter().zip([TRIED, 1]) {
            if let Some(queue) = alike.get_mut(&key) {
                partners.extend(queue.iter().take(most));
                queue.rotate_left(1);
            }
        }
        partners.dedup_by_key(|partner| partner.member);
        found.extend(partners.into_iter().map(|partner| [partner, item]));
    }
    found
}

fn neighbours<'a>(a: &[&'a SketchedLines], b: &[&'a SketchedLines]) -> Vec<[&'a SketchedLines; 2]> {
    let index = SketchIndex::of(a.iter().map(|item| item.sketch).collect());
    let mut by_kind: HashMap<u64, Vec<usize>> = HashMap::default();
    for (number, item) in a.iter().enumerate() {
        by_kind.entry(item.sketch.kind).or_default().push(number);
    }
    let near = |&item: &&'a SketchedLines| {
        // A sample tells more than a sketch, so where only a few have its size, all are tried.
        let numbers = match by_kind.get(&item.sketch.kind) {
            Some(few) if few.len() <= TRIED => few.clone(),
            _ => nearest(index.near(&item.sketch)).take(TRIED).map(|(_, number)| number).collect(),
        };
        numbers.into_iter().map(move |number| [a[number], item])
    };
    b.par_iter().flat_map_iter(near).collect()
}
