//! What the axes of the inspected tensor count, such as heads or tokens, and the ticks that label them.

use std::ops::Range;
use std::sync::Arc;

use crate::analysis::compare::{Comparison, Pair};
use crate::analysis::groups::{AxisSplit, GroupBy, Grouping, described_sides};
use crate::checkpoint::Checkpoint;
use crate::description::{Axis, Description, LayerKind, Place, TensorFacts};
use crate::display::human;
use crate::format::metadata::Array;
use crate::shape;

/// What the description of its model says of a tensor's axes.
#[derive(Clone, Default)]
pub struct AxisLabels {
    /// How an axis divides into heads or stacked experts, if one does.
    pub split: Option<AxisSplit>,
    pub siblings: Option<SiblingExperts>,
    /// The axis that is indexed by token id.
    pub token_axis: Option<usize>,
    /// What each axis counts, in the plural, where that is known.
    pub nouns: Vec<Option<&'static str>>,
}

/// The same weight in each of a layer's numbered experts.
#[derive(Clone)]
pub struct SiblingExperts {
    /// The number of each expert, and its entry.
    pub entries: Vec<(u64, usize)>,
    /// The index of the inspected tensor in `entries`.
    pub own: usize,
}

impl SiblingExperts {
    fn of(checkpoint: &Checkpoint, entry: usize) -> Option<Self> {
        let all = &Description::of(checkpoint).tensors;
        let role = |entry: usize| {
            let place = Place::of(&checkpoint.entries[entry].name);
            (place.stack, place.role())
        };
        let own_role = role(entry);
        let is_alike = |&other: &usize| {
            (all[other].layer, all[other].projection) == (all[entry].layer, all[entry].projection)
                && role(other) == own_role
        };
        let mut entries: Vec<(u64, usize)> =
            (0..all.len()).filter(is_alike).filter_map(|other| Some((all[other].expert?, other))).collect();
        entries.sort_unstable();
        Some(Self { own: entries.iter().position(|&(_, other)| other == entry)?, entries })
    }
}

/// Returns the plural noun for what `axis` counts in a tensor with `rank` dimensions, such as `inputs`.
fn noun(facts: &TensorFacts, axis: usize, rank: usize) -> Option<&'static str> {
    let has_inputs_first = facts.has_inputs_first && !facts.is_packed_transposed;
    let sides = if has_inputs_first { ["inputs", "outputs"] } else { ["outputs", "inputs"] };
    match (facts.axes.get(axis).copied().flatten(), facts.kind) {
        (Some(Axis::Tokens), _) => Some("tokens"),
        (Some(Axis::Experts), _) => Some("experts"),
        (Some(Axis::Positions), _) => Some("positions"),
        (Some(Axis::Labels), _) => Some("labels"),
        (Some(Axis::Channels), _) | (None, LayerKind::Embedding | LayerKind::Norm) => Some("channels"),
        (None, LayerKind::Linear | LayerKind::Experts) => sides.get((axis + 2).checked_sub(rank)?).copied(),
        (None, LayerKind::Convolution | LayerKind::Bias | LayerKind::Other) => None,
    }
}

impl AxisLabels {
    pub fn of(checkpoint: &Checkpoint, entry: usize) -> Self {
        let facts = &Description::of(checkpoint).tensors[entry];
        let rank = checkpoint.entries[entry].shape.len();
        let (split, siblings) = match Grouping::of(checkpoint, entry) {
            Some(Grouping::Split(split)) => (Some(split), None),
            Some(Grouping::Expert(_)) => (None, SiblingExperts::of(checkpoint, entry)),
            None => (None, None),
        };
        Self {
            split,
            siblings,
            token_axis: (facts.is_by_token() && rank == 2).then_some(0),
            nouns: (0..rank).map(|axis| noun(facts, axis, rank)).collect(),
        }
    }

    /// Returns the labels of a side of `pair` whose stored shape is `shape`, preferring one with heads or experts.
    pub fn of_pair(comparison: &Comparison, pair: &Pair, shape: &[u64]) -> Self {
        let sides =
            described_sides(comparison, pair).filter(|&(model, entry)| *model.entries[entry].shape == *shape);
        sides
            .map(|(model, entry)| Self::of(model, entry))
            .min_by_key(|axes| axes.split.is_none())
            .unwrap_or_default()
    }

    /// Returns whether the tensor is grouped by head or by expert, or `None` if it has neither.
    pub fn by(&self) -> Option<GroupBy> {
        self.split.as_ref().map(|split| split.by).or(self.siblings.as_ref().map(|_| GroupBy::Expert))
    }

    /// Returns the head or expert of the element at `position`.
    pub fn group_at(&self, shape: &[u64], position: u64) -> Option<(&AxisSplit, u64)> {
        let split = self.split.as_ref()?;
        Some((split, shape::unravel(shape, position)[split.axis] / split.size))
    }

    /// Returns the name of the head or expert at `position`, such as `head 3 of 9`. Numbered and stacked experts are
    /// named alike.
    pub fn place_name(&self, shape: &[u64], position: u64) -> Option<String> {
        match (self.group_at(shape, position), &self.siblings) {
            (Some((split, group)), _) if !split.runs.is_empty() => Some(split.name(group)),
            (Some((split, group)), _) => Some(format!("{} of {}", split.name(group), split.count)),
            (None, Some(SiblingExperts { entries, own })) => {
                Some(format!("expert {} of {}", entries[*own].0, entries.len()))
            }
            (None, None) => None,
        }
    }

    /// Returns `position` moved by `by` heads, experts or tokens, or unchanged if that would leave the tensor. Returns
    /// `None` if the tensor has no such axis.
    pub fn stepped(&self, shape: &[u64], position: u64, by: i64) -> Option<u64> {
        let (axis, size) = match &self.split {
            Some(split) => (split.axis, split.size),
            None => (self.token_axis?, 1),
        };
        let index = shape::unravel(shape, position)[axis];
        let stride = shape::strides(shape)[axis];
        Some(match index.checked_add_signed(by * size as i64).filter(|&next| next < shape[axis]) {
            Some(next) => position - index * stride + next * stride,
            None => position,
        })
    }

    /// Returns what `axis`, of length `len`, counts. Pass `None` for several axes that are flattened into one.
    pub fn meaning(&self, axis: Option<usize>, len: u64, tokens: Option<&Arc<Array>>) -> AxisKind {
        AxisKind {
            len,
            noun: axis.and_then(|axis| *self.nouns.get(axis)?),
            split: self.split.clone().filter(|split| Some(split.axis) == axis),
            tokens: tokens.filter(|_| axis.is_some() && axis == self.token_axis).cloned(),
        }
    }
}

/// What one axis of a heatmap or a grid counts.
#[derive(Clone, Default)]
pub struct AxisKind {
    pub len: u64,
    pub noun: Option<&'static str>,
    pub split: Option<AxisSplit>,
    pub tokens: Option<Arc<Array>>,
}

impl AxisKind {
    /// Returns a title such as `9 heads of 64` or `576 inputs`. `plain` is the noun for an axis of unknown meaning.
    pub fn title(&self, plain: &str) -> String {
        match &self.split {
            Some(split) if split.size > 1 => {
                format!("{} of {}", human::counted(split.count, split.by.noun()), split.size)
            }
            Some(split) => human::counted(split.count, split.by.noun()),
            None => format!("{} {}", human::grouped(self.len), self.noun.unwrap_or(plain)),
        }
    }

    /// Returns the token at `index`, in at most `width` columns.
    pub fn token(&self, index: u64, width: usize) -> Option<String> {
        let token = self.tokens.as_ref()?.text(index as usize)?;
        // Make spaces visible, since a leading space distinguishes a word from the end of one.
        Some(human::truncate(&human::printable(&token).replace(' ', "·"), width).into())
    }

    /// Returns about `most` labelled indices within `shown`: at the starts of heads, or otherwise at round numbers.
    pub fn ticks(&self, shown: &Range<u64>, most: usize) -> Vec<(u64, String)> {
        let rough = (shown.end - shown.start).div_ceil(most.max(1) as u64);
        if let Some(split) = self.heads_in(shown) {
            let step = rough.div_ceil(split.size).next_power_of_two();
            let groups = shown.start / split.size..shown.end.div_ceil(split.size);
            let labelled = (groups.start.next_multiple_of(step)..groups.end).step_by(step as usize);
            return labelled
                .map(|group| (split.range(group).start.max(shown.start), split.short_name(group)))
                .collect();
        }
        let step = round_step(rough);
        let indices = (shown.start.next_multiple_of(step)..shown.end).step_by(step as usize);
        indices.map(|index| (index, index.to_string())).collect()
    }

    /// Returns the split into heads, if `shown` is longer than one head. Within a head, plain indices are more useful.
    pub fn heads_in(&self, shown: &Range<u64>) -> Option<&AxisSplit> {
        self.split.as_ref().filter(|split| shown.end - shown.start > split.size)
    }
}

/// Returns the least of 1, 2, 5, 10, 20 and so on that reaches `rough`.
fn round_step(rough: u64) -> u64 {
    let power = 10u64.pow(rough.max(1).ilog10());
    [1, 2, 5]
        .map(|factor| factor * power)
        .into_iter()
        .find(|&step| step >= rough)
        .unwrap_or(power.saturating_mul(10))
}
