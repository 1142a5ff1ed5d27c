//! Checks that boxes fill a tensor exactly, and finds how to join them.
//!
//! Every way of sharding cuts a tensor straight through, and then cuts the pieces again. So this looks for an axis
//! along which the boxes fall into groups, and does the same within each group.

use std::ops::Range;

use crate::limits;
use crate::shape::Shape;

/// Boxes that are tried against all the others, to name two that overlap.
const OVERLAP_SEARCH: usize = 64;

/// A rectangular part of a tensor.
#[derive(Debug, Clone, PartialEq)]
pub struct Region {
    pub start: Shape,
    pub shape: Shape,
}

impl Region {
    pub fn whole(shape: &[u64]) -> Self {
        Self { start: Shape::from_elem(0, shape.len()), shape: Shape::from_slice(shape) }
    }

    /// Returns the region that `range` covers in a flattened tensor.
    pub fn flat(range: Range<u64>) -> Self {
        Self { start: Shape::from_elem(range.start, 1), shape: Shape::from_elem(range.end - range.start, 1) }
    }

    pub fn is_empty(&self) -> bool {
        self.shape.contains(&0)
    }

    fn along(&self, axis: usize) -> Range<u64> {
        self.start[axis]..self.start[axis].saturating_add(self.shape[axis])
    }

    fn lies_within(&self, shape: &[u64]) -> bool {
        let has_same_axes = self.start.len() == shape.len() && self.shape.len() == shape.len();
        has_same_axes && (0..shape.len()).all(|axis| self.along(axis).end <= shape[axis])
    }

    fn overlaps(&self, other: &Self) -> bool {
        let meet = |a: Range<u64>, b: Range<u64>| a.start < b.end && b.start < a.end;
        (0..self.start.len()).all(|axis| meet(self.along(axis), other.along(axis)))
    }

    fn narrowed(&self, axis: usize, range: Range<u64>) -> Self {
        let mut narrowed = self.clone();
        narrowed.start[axis] = range.start;
        narrowed.shape[axis] = range.end - range.start;
        narrowed
    }
}

pub(super) enum Tiling {
    /// These boxes, by their positions in the list, each fill the region. More than one are replicas.
    Filled(Range<usize>),
    /// The region is these parts, one after another along `axis`.
    Cut { axis: usize, parts: Vec<Tiling> },
}

/// Why boxes do not make a tensor. A box is given by its position in the list.
pub(super) enum TilingError {
    Outside(usize),
    /// No box holds the region. `beside` is next to it, if there is any box at all.
    Gap {
        region: Region,
        beside: Option<usize>,
    },
    Overlap(usize, usize),
    /// No straight cuts separate the boxes, or too many are needed.
    Interlocked,
}

/// Works out how `boxes`, none of them empty, fill `shape`. It reorders them, and the result's indices refer to the
/// new order.
pub(super) fn tile<B: AsRef<Region>>(shape: &[u64], boxes: &mut [B]) -> Result<Tiling, TilingError> {
    if let Some(outside) = boxes.iter().position(|it| !it.as_ref().lies_within(shape)) {
        return Err(TilingError::Outside(outside));
    }
    let region = Region::whole(shape);
    if boxes.is_empty() && !region.is_empty() {
        return Err(TilingError::Gap { region, beside: None });
    }
    fill(&region, boxes, 0..boxes.len(), 0)
}

/// Tiles `region` recursively with the boxes at the indices `members`, which lie inside it.
fn fill<B: AsRef<Region>>(
    region: &Region,
    boxes: &mut [B],
    members: Range<usize>,
    depth: usize,
) -> Result<Tiling, TilingError> {
    if boxes[members.clone()].iter().all(|it| it.as_ref() == region) {
        return Ok(Tiling::Filled(members));
    }
    if depth == limits::NESTED_CUTS {
        return Err(TilingError::Interlocked);
    }
    for axis in 0..region.shape.len() {
        boxes[members.clone()].sort_by_key(|it| it.as_ref().start[axis]);
        let groups = groups_along(axis, region, boxes, members.clone())?;
        if groups.len() > 1 {
            let part = |(range, group)| fill(&region.narrowed(axis, range), boxes, group, depth + 1);
            return Ok(Tiling::Cut { axis, parts: groups.into_iter().map(part).collect::<Result<_, _>>()? });
        }
    }
    Err(overlap_among(boxes, members).unwrap_or(TilingError::Interlocked))
}

/// The indices that some boxes cover on one axis, and their positions in the list.
type AxisInterval = (Range<u64>, Range<usize>);

/// Splits `members`, which are in order along `axis`, wherever no box reaches across.
fn groups_along<B: AsRef<Region>>(
    axis: usize,
    region: &Region,
    boxes: &[B],
    members: Range<usize>,
) -> Result<Vec<AxisInterval>, TilingError> {
    let gap = |range, beside| TilingError::Gap { region: region.narrowed(axis, range), beside: Some(beside) };
    let mut groups: Vec<AxisInterval> = Vec::new();
    let mut covered = region.start[axis];
    for member in members.clone() {
        let own = boxes[member].as_ref().along(axis);
        if own.start > covered {
            return Err(gap(covered..own.start, member));
        }
        let starts_group = own.start == covered;
        covered = covered.max(own.end);
        match groups.last_mut() {
            Some((range, group)) if !starts_group => {
                range.end = covered;
                group.end = member + 1;
            }
            _ => groups.push((own, member..member + 1)),
        }
    }
    if covered < region.along(axis).end {
        return Err(gap(covered..region.along(axis).end, members.end - 1));
    }
    Ok(groups)
}

fn overlap_among<B: AsRef<Region>>(boxes: &[B], members: Range<usize>) -> Option<TilingError> {
    for a in members.clone().take(OVERLAP_SEARCH) {
        let own = boxes[a].as_ref();
        let collides = |&b: &usize| boxes[b].as_ref() != own && boxes[b].as_ref().overlaps(own);
        if let Some(b) = members.clone().find(collides) {
            return Some(TilingError::Overlap(a, b));
        }
    }
    None
}
