//! What the inspector looks at: one tensor, or a compared pair.

use std::sync::Arc;

use crate::analysis::compare::{Comparison, Resized, same_shape};
use crate::checkpoint::Checkpoint;
use crate::engine::{Subject, SubjectId};
use crate::error::Result;
use crate::format::metadata::Array;
use crate::format::{Entry, Problem};
use crate::importance::ImportanceMatrix;

pub const SIDES: [&str; 3] = ["A", "B", "A−B"];

pub struct Target<'a> {
    /// The same for all sides of a pair.
    pub id: SubjectId,
    pub name: &'a str,
    pub checkpoint: &'a Arc<Checkpoint>,
    /// Of `entry` in `checkpoint`.
    pub index: usize,
    pub entry: &'a Entry,
    /// The values that are on show, or why there are none.
    pub subject: Result<Subject>,
    pub pair: Option<Pair<'a>>,
    pub problems: Vec<&'a Problem>,
    pub importance: Option<&'a Arc<ImportanceMatrix>>,
}

pub struct Pair<'a> {
    pub comparison: &'a Comparison,
    /// Among the comparison's pairs.
    pub index: usize,
    /// A, B and their difference, if they have one shape; or else the rows that they share.
    pub subjects: Option<[Subject; 3]>,
    /// Which of those is on show.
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
        let own = usize::from(a.is_none() || side == 1 && b.is_some());
        let (side, subject) = match &subjects {
            Some(subjects) => (side, Ok(subjects[side].clone())),
            None => (own, if own == 0 { a? } else { b? }.map(|tensor| subject(own, tensor))),
        };
        let (checkpoint, entry) = (&comparison.sides[own], pair.sides[own].as_ref()?.entries[0]);
        Some(Self {
            id: id(0),
            name: pair.name(),
            checkpoint,
            index: entry,
            entry: &checkpoint.entries[entry],
            subject,
            pair: Some(Pair { comparison, index, subjects, side, resized }),
            problems: Vec::new(),
            importance: comparison.criteria.importance.as_ref(),
        })
    }

    /// A, B and their difference.
    pub fn sides(&self) -> Option<&[Subject; 3]> {
        self.pair.as_ref()?.subjects.as_ref()
    }

    /// The vocabulary, if each row is a token's.
    pub fn tokens(&self) -> Option<&'a Array> {
        let is_embedding = ["token_embd.weight", "output.weight", "per_layer_token_embd.weight"]
            .contains(&&*self.entry.name);
        let tokens = self.checkpoint.metadata.get("tokenizer.ggml.tokens")?.as_array();
        tokens.filter(|_| is_embedding && self.entry.shape.len() == 2)
    }
}
