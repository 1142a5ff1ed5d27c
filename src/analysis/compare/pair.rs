//! Two tensors that should match, and the views that lay one out like the other.

use std::fmt;

use smallvec::SmallVec;

use super::formula::ValueTransform;
use super::layout::{CommonLayout, Lines};
use crate::checkpoint::Checkpoint;
use crate::conversion;
use crate::display::human;
use crate::error::{Result, failure};
use crate::shape::{self, Shape};
use crate::tensor::{Span, Tensor};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum PairedBy {
    Name,
    Rename,
    Prefix,
    Loader,
    Tied,
    Convention,
    Values,
}

impl PairedBy {
    /// Returns the words that follow "paired", such as `by name`.
    pub fn phrase(self) -> &'static str {
        match self {
            Self::Name => "by name",
            Self::Rename => "by a rename rule",
            Self::Prefix => "across a prefix",
            Self::Loader => "as transformers loads them",
            Self::Tied => "with a tied embedding",
            Self::Convention => "by llama.cpp's conventions",
            Self::Values => "by values",
        }
    }
}

impl fmt::Display for PairedBy {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        serde::Serialize::serialize(self, f)
    }
}

#[derive(Debug, Clone, PartialEq)]
pub(super) enum SideTransform {
    /// What the atlas says that the converter does.
    Converted(conversion::LayoutStep),
    /// The entries on a new first axis, as transformers' loader stacks experts. [`Side::lay_out`] does it.
    Stacked,
    /// One of several equal parts along an axis. A negative axis counts from the end.
    Chunk {
        axis: i64,
        part: usize,
        of: usize,
    },
    /// Two axes are swapped.
    Swapped([i64; 2]),
    /// An embedding that stands in for an output head.
    Tied,
    /// The part that a capped dump shows.
    Corner(Shape),
    /// The shape of the other side, for a text dump that lost its dimensions.
    Reshape(Shape),
    /// Lines that were found by their values, arranged as the other side's are.
    Lines(Box<(Lines, CommonLayout)>),
    Formula(ValueTransform),
    /// Lines that were not found.
    Part(Lines),
}

impl SideTransform {
    fn apply(&self, tensor: Tensor) -> Result<Tensor> {
        let rank = tensor.shape().len();
        let place = |axis: i64| match axis.rem_euclid(rank.max(1) as i64) as usize {
            place if place < rank => Ok(place),
            _ => Err(failure!("its shape {} has no axis {axis}", human::shape(tensor.shape()))),
        };
        Ok(match self {
            Self::Converted(step) => step.apply(&tensor)?,
            Self::Stacked | Self::Tied => tensor,
            &Self::Chunk { axis, part, of } => {
                let (axis, part, of) = (place(axis)?, part as u64, of as u64);
                let length = tensor.shape()[axis];
                let mut spans: Vec<Span> =
                    tensor.shape().iter().map(|&whole| Span::range(0..whole)).collect();
                spans[axis] = Span::range(length * part / of..length * (part + 1) / of);
                tensor.sliced(&spans)
            }
            &Self::Swapped([first, second]) => {
                let mut order: Vec<usize> = (0..rank).collect();
                order.swap(place(first)?, place(second)?);
                tensor.permuted(&order)
            }
            Self::Corner(corner) => {
                let (rows, columns) = shape::as_table(tensor.shape());
                let (down, across) = shape::as_table(corner);
                let spans = [Span::range(0..down.min(rows)), Span::range(0..across.min(columns))];
                tensor.reshaped(&[rows, columns]).sliced(&spans)
            }
            Self::Reshape(shape) => tensor.reshaped(shape),
            Self::Lines(arranged) => arranged.1.view(&arranged.0, &tensor),
            Self::Formula(formula) => formula.view(&tensor),
            Self::Part(lines) => lines.view(&tensor),
        })
    }

    /// Describes the transform, or returns `None` if it makes sense only together with the other side's steps.
    fn words(&self) -> Option<String> {
        match self {
            Self::Converted(step) => Some(step.to_string()),
            Self::Stacked => Some("experts stacked".into()),
            Self::Chunk { part, of, .. } => Some(format!("part {} of {of}", part + 1)),
            Self::Swapped(_) => Some("transposed".into()),
            Self::Tied => Some("tied embedding".into()),
            Self::Corner(shape) => Some(format!("corner of {}", human::shape(shape))),
            Self::Reshape(shape) => Some(format!("read as {}", human::shape(shape))),
            Self::Lines(_) | Self::Formula(_) | Self::Part(_) => None,
        }
    }
}

#[derive(Debug, Clone)]
pub struct Side {
    /// The tensor's name, with `*` for the expert's number if experts are stacked.
    pub name: String,
    pub entries: SmallVec<[usize; 1]>,
    pub(super) steps: Vec<SideTransform>,
}

impl Side {
    pub(super) fn of(checkpoint: &Checkpoint, entry: usize) -> Self {
        Self { name: checkpoint.entries[entry].name.to_string(), entries: [entry].into(), steps: Vec::new() }
    }

    pub(super) fn then(mut self, step: impl Into<Option<SideTransform>>) -> Self {
        self.steps.extend(step.into());
        self
    }

    /// Returns its entries' values as they are stored.
    pub(super) fn parts(&self, checkpoint: &Checkpoint) -> Result<SmallVec<[Tensor; 1]>> {
        self.entries.iter().map(|&entry| checkpoint.tensor(entry)).collect()
    }

    /// Applies this side's steps to `parts`. Fails if a step does not suit their shape.
    pub(super) fn lay_out(&self, parts: SmallVec<[Tensor; 1]>) -> Result<Tensor> {
        let mut tensor = match self.steps[..] {
            [SideTransform::Stacked, ..] => conversion::stacked(parts.into_vec())?,
            _ => conversion::lay_out(&parts, self.converter_steps())?,
        };
        for step in &self.steps[self.converter_steps().count()..] {
            tensor = step.apply(tensor)?;
        }
        Ok(tensor)
    }

    /// Returns the converter's steps, which come before any other.
    fn converter_steps(&self) -> impl Iterator<Item = conversion::LayoutStep> {
        self.steps
            .iter()
            .map_while(|step| if let SideTransform::Converted(step) = step { Some(*step) } else { None })
    }

    pub(super) fn tensor(&self, checkpoint: &Checkpoint) -> Result<Tensor> {
        self.lay_out(self.parts(checkpoint)?)
    }

    /// Returns whether it is one entry, in the layout that its file has.
    pub fn is_as_stored(&self) -> bool {
        self.steps.is_empty()
    }

    /// Returns whether it is only some lines of its entry.
    pub fn is_part(&self) -> bool {
        self.steps.iter().any(|step| match step {
            SideTransform::Lines(arranged) => !arranged.0.is_whole(),
            SideTransform::Part(_) | SideTransform::Chunk { .. } => true,
            _ => false,
        })
    }
}

/// What the search by values has to say of a pair.
#[derive(Debug, Clone)]
pub(super) struct ValueMatch {
    pub words: Option<String>,
    /// Whether the pair is a fault even if its values agree.
    pub is_refused: bool,
}

/// A tensor of A and its partner in B. At least one side is present.
#[derive(Debug, Clone)]
pub struct Pair {
    pub sides: [Option<Side>; 2],
    /// How the sides were paired, or `None` if only one is present.
    pub paired_by: Option<PairedBy>,
    /// The reason why this tensor is expected on only one side, if it is.
    pub expected: Option<&'static str>,
    /// What the pairing noticed, to be said if the sides turn out to differ.
    pub(super) note: Option<String>,
    pub(super) found: Option<ValueMatch>,
}

impl Pair {
    pub(super) fn of(a: Side, b: Side, paired_by: PairedBy) -> Self {
        Self {
            sides: [Some(a), Some(b)],
            paired_by: Some(paired_by),
            expected: None,
            note: None,
            found: None,
        }
    }

    /// Returns a pair with `own` on side `which`, and `other` on the opposite side.
    pub(super) fn placing(which: usize, own: Side, other: Side, paired_by: PairedBy) -> Self {
        if which == 0 { Self::of(own, other, paired_by) } else { Self::of(other, own, paired_by) }
    }

    pub(super) fn alone(which: usize, own: Side) -> Self {
        let mut sides = [None, None];
        sides[which] = Some(own);
        Self { sides, paired_by: None, expected: None, note: None, found: None }
    }

    /// Returns the name to show. That is A's, unless A is absent, is a tied stand-in, or is part of a fused tensor.
    pub fn name(&self) -> &str {
        match &self.sides {
            [Some(a), Some(b)] if a.steps.contains(&SideTransform::Tied) || a.is_part() && !b.is_part() => {
                &b.name
            }
            [Some(side), _] | [_, Some(side)] => &side.name,
            [None, None] => "",
        }
    }

    /// Returns the other side's name, if it differs from [`Self::name`].
    pub fn other_name(&self) -> Option<&str> {
        self.sides.iter().flatten().map(|side| &*side.name).find(|&name| name != self.name())
    }

    fn steps(&self) -> impl Iterator<Item = &SideTransform> {
        self.sides.iter().flatten().flat_map(|side| &side.steps)
    }

    /// Describes how the sides were laid out to match, or returns `None` if they are compared as stored.
    pub fn transform(&self) -> Option<String> {
        if let Some(found) = &self.found {
            return found.words.clone();
        }
        let mut words: Vec<String> = Vec::new();
        for word in self.steps().filter_map(SideTransform::words) {
            if !words.contains(&word) {
                words.push(word);
            }
        }
        (!words.is_empty()).then(|| words.join(", "))
    }

    /// Returns whether one side goes through arithmetic whose last bit two libraries may round differently.
    pub(super) fn is_computed(&self) -> bool {
        let is_inexact = |side: &Side| side.converter_steps().any(|step| step.is_inexact());
        self.formula().is_some() || self.sides.iter().flatten().any(is_inexact)
    }

    pub(super) fn formula(&self) -> Option<ValueTransform> {
        self.steps()
            .find_map(|step| if let SideTransform::Formula(formula) = step { Some(*formula) } else { None })
    }

    /// Finds a step that a faulty converter might skip, and returns its description and the pair without it.
    pub(super) fn without_transform(&self) -> Option<(String, Self)> {
        let is_skippable =
            |step: &SideTransform| matches!(step, SideTransform::Converted(step) if step.is_easily_skipped());
        let mut plain = self.clone();
        let steps = plain
            .sides
            .iter_mut()
            .flatten()
            .map(|side| &mut side.steps)
            .find(|steps| steps.iter().any(is_skippable))?;
        let skipped = steps.remove(steps.iter().position(is_skippable)?);
        Some((skipped.words()?, plain))
    }

    /// Returns the prefix of each side's name, if the sides were paired by ignoring prefixes.
    pub(super) fn prefixes(&self) -> Option<[&str; 2]> {
        let ([Some(a), Some(b)], Some(PairedBy::Prefix)) = (&self.sides, self.paired_by) else { return None };
        let words = a.name.rsplit('.').zip(b.name.rsplit('.')).take_while(|(a, b)| a == b);
        let shared = words.map(|(word, _)| word.len() + 1).sum::<usize>().saturating_sub(1);
        Some([a, b].map(|side| &side.name[..side.name.len() - shared]))
    }
}
