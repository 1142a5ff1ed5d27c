//! The heads or the experts of a tensor, and the figures of each.

use std::ops::Range;

use rayon::prelude::*;

use super::compare::{Comparison, Pair, same_shape};
use super::moments::moments;
use crate::checkpoint::Checkpoint;
use crate::compute::control::Control;
use crate::description::{Axis, Description, Dimensions, Heads, Projection};
use crate::error::Result;
use crate::tensor::{Span, Tensor};

/// The limit on heads or experts in a layer. No model comes near it, but a file could claim billions.
const MOST_GROUPS: u64 = 1 << 13;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum GroupBy {
    Head,
    Expert,
}

impl GroupBy {
    pub fn noun(self) -> &'static str {
        match self {
            Self::Head => "head",
            Self::Expert => "expert",
        }
    }
}

/// How one axis of a tensor divides into heads or experts, all of one size.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct AxisSplit {
    pub by: GroupBy,
    pub axis: usize,
    pub count: u64,
    /// How many indices of the axis each has.
    pub size: u64,
    /// For a fused weight: its runs of heads in order, each with a letter such as `Q` and its length.
    pub runs: Vec<(char, u64)>,
}

impl AxisSplit {
    pub fn range(&self, group: u64) -> Range<u64> {
        group * self.size..(group + 1) * self.size
    }

    /// For a fused weight, returns the letter of the run that `group` is in and its number within that run.
    fn place_in_run(&self, mut group: u64) -> Option<(char, u64)> {
        for &(letter, len) in &self.runs {
            if group < len {
                return Some((letter, group));
            }
            group -= len;
        }
        None
    }

    /// Returns a name such as `head 3`, `K head 1` or `expert 17`.
    pub fn name(&self, group: u64) -> String {
        match self.place_in_run(group) {
            Some((letter, number)) => format!("{letter} head {number}"),
            None => format!("{} {group}", self.by.noun()),
        }
    }

    /// Returns a name such as `h3`, `K1` or `e17`.
    pub fn short_name(&self, group: u64) -> String {
        match self.place_in_run(group) {
            Some((letter, number)) => format!("{letter}{number}"),
            None => format!("{}{group}", &self.by.noun()[..1]),
        }
    }

    /// Returns the values of one head or expert.
    pub fn part(&self, tensor: &Tensor, group: u64) -> Tensor {
        let mut spans: Vec<Span> =
            tensor.shape()[..self.axis].iter().map(|&len| Span::range(0..len)).collect();
        spans.push(Span::range(self.range(group)));
        tensor.sliced(&spans)
    }
}

/// Divides the `count` heads of a fused QKV weight into Q, K and V. The list is empty if the settings do not add up.
fn fused_runs(count: u64, dimensions: &Dimensions) -> Vec<(char, u64)> {
    match dimensions.heads.zip(dimensions.key_value_heads) {
        Some((heads, shared)) if heads.saturating_add(shared.saturating_mul(2)) == count => {
            vec![('Q', heads), ('K', shared), ('V', shared)]
        }
        _ => Vec::new(),
    }
}

/// How a tensor belongs to heads or experts.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Grouping {
    Split(AxisSplit),
    /// The whole tensor belongs to the expert with this number.
    Expert(u64),
}

impl Grouping {
    pub fn of(checkpoint: &Checkpoint, entry: usize) -> Option<Self> {
        let description = Description::of(checkpoint);
        let (facts, shape) = (&description.tensors[entry], &checkpoint.entries[entry].shape);
        let split = |by, axis: usize, count: u64, runs| {
            let len = shape
                .get(axis)
                .filter(|&&len| len > 0 && count <= MOST_GROUPS && len.is_multiple_of(count))?;
            Some(Self::Split(AxisSplit { by, axis, count, size: len / count, runs }))
        };
        if let Some(axis) = facts.axis_of(Axis::Experts) {
            return split(GroupBy::Expert, axis, *shape.get(axis)?, Vec::new());
        }
        if let Some(number) = facts.expert {
            return (number < MOST_GROUPS).then_some(Self::Expert(number));
        }
        let Heads { axis, count } = facts.heads?;
        let is_fused = facts.projection == Some(Projection::Qkv);
        split(
            GroupBy::Head,
            axis,
            count,
            if is_fused { fused_runs(count, &description.dimensions) } else { Vec::new() },
        )
    }

    pub fn of_pair(comparison: &Comparison, pair: usize) -> Option<Self> {
        let pair = &comparison.pairs[pair];
        let shape = comparison.shape(pair, 0)?;
        let mut sides =
            described_sides(comparison, pair).filter(|&(model, entry)| model.entries[entry].shape == shape);
        sides.find_map(|(model, entry)| Self::of(model, entry))
    }

    pub fn by(&self) -> GroupBy {
        match self {
            Self::Split(split) => split.by,
            Self::Expert(_) => GroupBy::Expert,
        }
    }

    /// Returns the numbers of its heads or experts.
    pub fn groups(&self) -> Range<u64> {
        match *self {
            Self::Split(AxisSplit { count, .. }) => 0..count,
            Self::Expert(number) => number..number.saturating_add(1),
        }
    }

    /// Returns a name such as `head 3`, `K head 1` or `expert 17`.
    pub fn name(&self, group: u64) -> String {
        match self {
            Self::Split(split) => split.name(group),
            Self::Expert(_) => format!("expert {group}"),
        }
    }
}

/// The figures of one head or expert. A NaN or an infinity among its values makes them NaN.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct GroupFigures {
    pub elements: u64,
    pub l2: f64,
    pub max_abs: f64,
    /// In a comparison, the norm of the difference. The figures above are then of side A.
    pub change: f64,
    pub largest_change: f64,
}

impl GroupFigures {
    /// Measures `values`, and their `difference` from another model if there is one.
    pub fn of(values: &Tensor, difference: Option<&Tensor>, control: &Control) -> Result<Self> {
        let norms = |tensor: &Tensor| -> Result<(f64, f64)> {
            let found = moments(tensor, control)?;
            Ok(if found.non_finite() > 0 {
                (f64::NAN, f64::NAN)
            } else {
                (found.l2(), found.largest_magnitude())
            })
        };
        let (l2, max_abs) = norms(values)?;
        let (change, largest_change) = difference.map(norms).transpose()?.unwrap_or_default();
        Ok(Self { elements: values.len(), l2, max_abs, change, largest_change })
    }

    pub fn merge(self, other: Self) -> Self {
        Self {
            elements: self.elements + other.elements,
            l2: self.l2.hypot(other.l2),
            // Unlike `max`, this keeps a NaN.
            max_abs: std::cmp::max_by(self.max_abs, other.max_abs, f64::total_cmp),
            change: self.change.hypot(other.change),
            largest_change: std::cmp::max_by(self.largest_change, other.largest_change, f64::total_cmp),
        }
    }

    pub fn rms(self) -> f64 {
        self.l2 / (self.elements.max(1) as f64).sqrt()
    }

    /// Returns `‖A − B‖ / ‖A‖`, or 0 if nothing changed.
    pub fn rel_l2(self) -> f64 {
        if self.change == 0.0 { 0.0 } else { self.change / self.l2 }
    }
}

/// Returns the figures of each group that a tensor has. `difference` has the shape of `values`.
pub fn by_group(
    values: &Tensor,
    difference: Option<&Tensor>,
    grouping: &Grouping,
    control: &Control,
) -> Result<Vec<GroupFigures>> {
    let Grouping::Split(split) = grouping else {
        return Ok(vec![GroupFigures::of(values, difference, control)?]);
    };
    let of_group = |group| {
        let difference = difference.map(|whole| split.part(whole, group));
        control.attend(|| GroupFigures::of(&split.part(values, group), difference.as_ref(), control))
    };
    (0..split.count).into_par_iter().map(of_group).collect()
}

/// A compared pair that has heads or experts, laid out so that its grouping fits.
pub struct PairValues {
    pub a: Tensor,
    difference: Tensor,
    pub grouping: Grouping,
}

impl PairValues {
    /// Returns `None` if the pair has no heads or experts, or lacks two tensors of the same shape.
    pub fn of(comparison: &Comparison, pair: usize) -> Option<Self> {
        let grouping = Grouping::of_pair(comparison, pair)?;
        let [a, b] = [0, 1].map(|side| comparison.tensor(&comparison.pairs[pair], side)?.ok());
        let (a, b) = a.zip(b).filter(|(a, b)| same_shape(a, b))?;
        Some(Self { difference: a.minus(&b), a, grouping })
    }

    pub fn figures(&self, control: &Control) -> Result<Vec<GroupFigures>> {
        let figures = by_group(&self.a, Some(&self.difference), &self.grouping, control);
        self.difference.verify().and(figures)
    }
}

/// Returns the models and entries of those sides of `pair` that are compared as they are stored. A layout step may
/// move the axes, so the description of any other side does not fit.
pub fn described_sides<'a>(
    comparison: &'a Comparison,
    pair: &'a Pair,
) -> impl Iterator<Item = (&'a Checkpoint, usize)> {
    let sides = comparison.sides.iter().zip(&pair.sides);
    sides.filter_map(|(model, side)| {
        Some((&**model, side.as_ref().filter(|side| side.is_as_stored())?.entries[0]))
    })
}
