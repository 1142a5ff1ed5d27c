//! What the inspector looks at: one tensor, or a compared pair.

use std::sync::Arc;

use super::axes::AxisLabels;
use crate::analysis::compare::{Comparison, Resized, same_shape};
use crate::analysis::filters::Kernels;
use crate::checkpoint::Checkpoint;
use crate::engine::queries::RowTokens;
use crate::engine::{Answer, Subject, SubjectId};
use crate::error::Result;
use crate::format::metadata::Array;
use crate::format::{Entry, Problem};
use crate::importance::ImportanceMatrix;
use crate::tui::drawing::canvas::Canvas;

pub const SIDES: [&str; 3] = ["A", "B", "A−B"];

pub struct Target<'a> {
    /// Identifies the tensor or the pair. It is the same for all sides of a pair.
    pub id: SubjectId,
    pub name: &'a str,
    pub checkpoint: &'a Arc<Checkpoint>,
    /// The index of `entry` in `checkpoint`.
    pub index: usize,
    pub entry: &'a Entry,
    /// The values that are shown, or why there are none.
    pub subject: Result<Subject>,
    pub axes: AxisLabels,
    pub pair: Option<InspectedPair<'a>>,
    pub problems: Vec<&'a Problem>,
    pub importance: Option<&'a Arc<ImportanceMatrix>>,
}

pub struct InspectedPair<'a> {
    pub comparison: &'a Comparison,
    /// The index among the comparison's pairs.
    pub index: usize,
    /// A, B and their difference. For a resized tensor they cover only the shared rows, and for other mismatched shapes
    /// this is `None`.
    pub subjects: Option<[Subject; 3]>,
    /// The index of the subject that is shown.
    pub side: usize,
    pub resized: Option<Resized>,
}

impl<'a> Target<'a> {
    pub fn of_entry(checkpoint: &'a Arc<Checkpoint>, index: usize) -> Self {
        let entry = &checkpoint.entries[index];
        let id = SubjectId::Entry { checkpoint: checkpoint.id, entry: index };
        let subject = checkpoint.tensor(index).map(|tensor| Subject { id, tensor });
        let is_own =
            |problem: &&Problem| entry.fault.is_none() && problem.tensor.as_deref() == Some(&entry.name);
        let problems = checkpoint.problems.iter().filter(is_own).collect();
        Self {
            id,
            name: &entry.name,
            checkpoint,
            index,
            entry,
            subject,
            axes: AxisLabels::of(checkpoint, index),
            pair: None,
            problems,
            importance: None,
        }
    }

    pub fn of_pair(comparison: &'a Comparison, index: usize, side: usize) -> Option<Self> {
        let pair = &comparison.pairs[index];
        let id = |side| SubjectId::Pair { comparison: comparison.id, pair: index, side };
        let [a, b] = [0, 1].map(|side| comparison.tensor(pair, side));
        let (alike, resized) = match (&a, &b) {
            (Some(Ok(a)), Some(Ok(b))) if same_shape(a, b) => {
                (Some([a.clone(), b.reshaped(a.shape())]), None)
            }
            (Some(Ok(a)), Some(Ok(b))) => {
                let resized = Resized::of([a, b]);
                (resized.as_ref().map(|resized| resized.shared.clone()), resized)
            }
            _ => (None, None),
        };
        let subject = |side, tensor| Subject { id: id(side), tensor };
        let subjects =
            alike.map(|[a, b]| [subject(0, a.clone()), subject(1, b.clone()), subject(2, a.minus(&b))]);
        let uses_b = a.is_none() || (side == 1 && b.is_some());
        let own = usize::from(uses_b);
        let (side, subject) = match &subjects {
            Some(subjects) => (side, Ok(subjects[side].clone())),
            None => (own, if own == 0 { a? } else { b? }.map(|tensor| subject(own, tensor))),
        };
        let (checkpoint, entry) = (&comparison.sides[own], pair.sides[own].as_ref()?.entries[0]);
        let axes = subject
            .as_ref()
            .map(|shown| AxisLabels::of_pair(comparison, pair, shown.tensor.shape()))
            .unwrap_or_default();
        Some(Self {
            id: id(0),
            name: pair.name(),
            checkpoint,
            index: entry,
            entry: &checkpoint.entries[entry],
            subject,
            axes,
            pair: Some(InspectedPair { comparison, index, subjects, side, resized }),
            problems: Vec::new(),
            importance: comparison.criteria.importance.as_ref(),
        })
    }

    /// Returns A, B and their difference, if the target is a pair that has them.
    pub fn sides(&self) -> Option<&[Subject; 3]> {
        self.pair.as_ref()?.subjects.as_ref()
    }

    /// Returns A, B and their difference, but only while the difference is the side that is shown.
    pub fn compared_sides(&self) -> Option<&[Subject; 3]> {
        self.sides().filter(|_| self.pair.as_ref().is_some_and(|pair| pair.side == 2))
    }

    /// Returns the bytes that ranking the sibling experts would download.
    pub fn remote_bytes_of_groups(&self) -> u64 {
        let siblings = self.axes.siblings.iter().flat_map(|siblings| &siblings.entries);
        self.checkpoint.remote_bytes(siblings.map(|&(_, entry)| entry))
    }

    /// Returns the query for the tensor's tokens, if one of its axes is indexed by token.
    pub fn row_tokens(&self) -> Option<RowTokens> {
        self.axes.token_axis.map(|_| RowTokens(self.checkpoint.clone(), self.index))
    }

    /// Asks for the tensor's tokens, and returns them once they are read.
    pub fn tokens(&self, canvas: &mut Canvas) -> Option<Arc<Array>> {
        match canvas.ask(self.row_tokens()?) {
            Answer::Ready(tokens) => Option::clone(&tokens),
            Answer::Pending(_) | Answer::HeldUp(_) | Answer::Failed(_) => None,
        }
    }

    /// Returns the layout of the tensor's filters, if it is a convolution.
    pub fn kernels(&self) -> Option<Kernels> {
        Kernels::of(self.subject.as_ref().ok()?.tensor.shape()).filter(|_| self.axes.split.is_none())
    }
}
