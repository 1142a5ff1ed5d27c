//! Two tensors that should match, and the views that lay one out like the other.

use std::fmt;

use smallvec::SmallVec;

use crate::checkpoint::Checkpoint;
use crate::error::{Result, bail};
use crate::human;
use crate::shape::{self, Shape};
use crate::tensor::{Span, Tensor};

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Step {
    /// The side's entries, on a new first axis.
    Stack(usize),
    /// llama.cpp's order for the rows of each of this many heads.
    PermuteHeads(u64),
    AddOne,
    Transpose,
    /// The first or second half of the rows of each matrix.
    Half(u64),
    /// This many rows: cut, or padded with zeros.
    Rows(u64),
    SkipRows(u64),
    Corner(Shape),
    Reshape(Shape),
    /// An embedding that stands in for an output head.
    Tied,
}

impl Step {
    /// A tensor that the step does not suit stays as it is, and shows up as a different shape.
    fn apply(&self, tensor: Tensor) -> Tensor {
        match (self, tensor.shape()) {
            (&Self::PermuteHeads(heads), &[rows, ref rest @ ..])
                if rows > 0 && rows.is_multiple_of(heads.saturating_mul(2)) =>
            {
                let halves = tensor.reshaped(&[heads, 2, rows / heads / 2, shape::len(rest)]);
                halves.permuted(&[0, 2, 1, 3]).reshaped(tensor.shape())
            }
            (Self::AddOne, _) => tensor.plus(1.0),
            (Self::Transpose, _) => tensor.transposed(),
            (&Self::Half(half), &[experts, rows, _]) => tensor
                .sliced(&[Span::range(0..experts), Span::range(half * (rows / 2)..(half + 1) * (rows / 2))]),
            (&Self::Rows(wanted), &[rows, _]) if wanted <= rows => tensor.sliced(&[Span::range(0..wanted)]),
            (&Self::Rows(wanted), &[rows, columns]) => Tensor::joined(
                &[wanted, columns],
                vec![tensor.clone(), Tensor::constant(&[wanted - rows, columns], 0.0)],
            ),
            (&Self::SkipRows(skipped), &[rows, _]) if skipped < rows => {
                tensor.sliced(&[Span::range(skipped..rows)])
            }
            (Self::Corner(corner), whole) if corner.len() == 2 => {
                let (rows, columns) = shape::as_table(whole);
                tensor
                    .reshaped(&[rows, columns])
                    .sliced(&[Span::range(0..corner[0].min(rows)), Span::range(0..corner[1].min(columns))])
            }
            (Self::Reshape(shape), _) if shape::len(shape) == tensor.len() => tensor.reshaped(shape),
            _ => tensor,
        }
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Stack(count) => write!(f, "{count} experts stacked"),
            Self::PermuteHeads(heads) => write!(f, "rows permuted in {}", human::counted(*heads, "head")),
            Self::AddOne => write!(f, "plus 1"),
            Self::Transpose => write!(f, "transposed"),
            Self::Half(half) => write!(f, "{} half of the rows", if *half == 0 { "first" } else { "second" }),
            Self::Rows(rows) => write!(f, "vocabulary fitted to {rows} rows"),
            Self::SkipRows(rows) => write!(f, "first {rows} rows dropped"),
            Self::Corner(shape) => write!(f, "corner of {}", human::shape(shape)),
            Self::Reshape(shape) => write!(f, "read as {}", human::shape(shape)),
            Self::Tied => write!(f, "tied embedding"),
        }
    }
}

#[derive(Debug, Clone)]
pub struct Side {
    /// With `*` for the number of a stacked expert.
    pub name: String,
    pub entries: SmallVec<[usize; 1]>,
    pub(super) steps: Vec<Step>,
}

impl Side {
    pub(super) fn of(checkpoint: &Checkpoint, entry: usize) -> Self {
        Self { name: checkpoint.entries[entry].name.to_string(), entries: [entry].into(), steps: Vec::new() }
    }

    pub(super) fn then(mut self, step: impl Into<Option<Step>>) -> Self {
        self.steps.extend(step.into());
        self
    }

    pub(super) fn tensor(&self, checkpoint: &Checkpoint) -> Result<Tensor> {
        let mut tensor = checkpoint.tensor(self.entries[0])?;
        if let [Step::Stack(count), ..] = self.steps[..] {
            let experts =
                self.entries.iter().map(|&entry| checkpoint.tensor(entry)).collect::<Result<Vec<_>>>()?;
            if experts.iter().any(|expert| expert.shape() != tensor.shape()) {
                bail!("the experts of {} differ in shape", self.name);
            }
            tensor = Tensor::joined(&[&[count as u64], tensor.shape()].concat(), experts);
        }
        Ok(self.steps.iter().fold(tensor, |tensor, step| step.apply(tensor)))
    }
}

/// At least one side is there.
#[derive(Debug, Clone)]
pub struct Pair {
    pub sides: [Option<Side>; 2],
    /// Why a conversion always leaves it on one side.
    pub expected: Option<&'static str>,
}

impl Pair {
    pub(super) fn of(a: Side, b: Side) -> Self {
        Self { sides: [Some(a), Some(b)], expected: None }
    }

    /// With `own` as side number `which`.
    pub(super) fn placing(which: usize, own: Side, other: Option<Side>) -> Self {
        Self { sides: if which == 0 { [Some(own), other] } else { [other, Some(own)] }, expected: None }
    }

    /// A's name, or B's where A has none or only stands in for it.
    pub fn name(&self) -> &str {
        self.sides
            .iter()
            .flatten()
            .find(|side| !side.steps.contains(&Step::Tied))
            .map_or("", |side| &side.name)
    }

    /// How the sides were laid out to match.
    pub fn transform(&self) -> Option<String> {
        let steps = self.sides.iter().flatten().flat_map(|side| &side.steps);
        Some(human::joined(steps, ", ")).filter(|text| !text.is_empty())
    }

    /// The step that a faulty converter might skip, and the pair without it.
    pub(super) fn without_transform(&self) -> Option<(Step, Self)> {
        let mut plain = self.clone();
        let is_skippable =
            |step: &Step| matches!(step, Step::PermuteHeads(_) | Step::AddOne | Step::Transpose);
        let skipped = plain
            .sides
            .iter_mut()
            .flatten()
            .find_map(|side| Some(side.steps.remove(side.steps.iter().position(is_skippable)?)))?;
        Some((skipped, plain))
    }
}
