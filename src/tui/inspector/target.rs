//! What the inspector looks at: one tensor, or a compared pair.

use std::sync::Arc;

use crate::analysis::compare::{Comparison, Outcome, same_shape};
use crate::checkpoint::Checkpoint;
use crate::engine::{Subject, SubjectId};
use crate::error::{Result, failure};
use crate::format::metadata::Array;
use crate::format::{Entry, Problem};
use crate::importance::ImportanceMatrix;

pub const SIDES: [&str; 3] = ["A", "B", "A−B"];

pub struct Target<'a> {
    /// The same for all sides of a pair.
    pub id: SubjectId,
    pub name: &'a str,
    pub checkpoint: &'a Checkpoint,
    pub entry: &'a Entry,
    /// The values that are on show, or why there are none.
    pub subject: Result<Subject>,
    pub pair: Option<Pair<'a>>,
    pub problems: Vec<&'a Problem>,
    pub importance: Option<&'a Arc<ImportanceMatrix>>,
}

pub struct Pair<'a> {
    pub entries: [Option<&'a Entry>; 2],
    /// A, B and their difference, if they have one shape.
    pub subjects: Option<[Subject; 3]>,
    /// Which of those is on show.
    pub side: usize,
    pub outcome: Option<&'a Outcome>,
    pub transform: Option<String>,
}

impl<'a> Target<'a> {
    pub fn of_entry(checkpoint: &'a Checkpoint, index: usize) -> Self {
        let (entry, id) =
            (&checkpoint.entries[index], SubjectId::Entry { checkpoint: checkpoint.id, entry: index });
        let subject = checkpoint.tensor(index).map(|tensor| Subject { id, tensor });
        let is_own =
            |problem: &&Problem| entry.fault.is_none() && problem.tensor.as_deref() == Some(&entry.name);
        let problems = checkpoint.problems.iter().filter(is_own).collect();
        Self { id, name: &entry.name, checkpoint, entry, subject, pair: None, problems, importance: None }
    }

    pub fn of_pair(comparison: &'a Comparison, index: usize, side: usize) -> Option<Self> {
        let pair = &comparison.pairs[index];
        let id = |side| SubjectId::Pair { comparison: comparison.id, pair: index, side };
        let [a, b] = [0, 1]
            .map(|side| Some(comparison.tensor(pair, side)?.map(|tensor| Subject { id: id(side), tensor })));
        let subjects = match (&a, &b) {
            (Some(Ok(a)), Some(Ok(b))) if same_shape(&a.tensor, &b.tensor) => {
                let b = Subject { id: b.id, tensor: b.tensor.reshaped(a.tensor.shape()) };
                Some([a.clone(), b.clone(), Subject { id: id(2), tensor: a.tensor.minus(&b.tensor) }])
            }
            _ => None,
        };
        let own = if a.is_none() || side == 1 && b.is_some() { 1 } else { 0 };
        let (side, subject) = match &subjects {
            Some(subjects) => (side, Ok(subjects[side].clone())),
            None => (own, if own == 0 { a } else { b }.unwrap_or_else(|| Err(failure!("it has no values")))),
        };
        let entries = [0, 1].map(|side| comparison.entry(pair, side));
        Some(Self {
            id: id(0),
            name: pair.name(),
            checkpoint: &comparison.sides[own],
            entry: entries[own]?,
            subject,
            pair: Some(Pair {
                entries,
                subjects,
                side,
                outcome: comparison.outcome(index),
                transform: pair.transform(),
            }),
            problems: Vec::new(),
            importance: None,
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
