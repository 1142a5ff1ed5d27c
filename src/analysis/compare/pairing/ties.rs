//! Tensors that one model stores, and that transformers gives the other by tying them to one that it has.
//!
//! A PyTorch file lists a tied tensor under each of its names, and safetensors under one. That two tensors share
//! their storage in such a file does not show that a loader would tie them, so only the settings count.

use crate::checkpoint::Checkpoint;
use crate::family;
use crate::format::Entry;

pub(super) struct Ties<'a> {
    /// The model that lacks some of the tensors.
    other: &'a Checkpoint,
    own_tables: Vec<&'a str>,
    embedding: Option<usize>,
    has_tied_head: bool,
    has_tied_halves: bool,
}

impl<'a> Ties<'a> {
    pub fn new(own: &'a Checkpoint, other: &'a Checkpoint) -> Self {
        let mut tables = family::token_tables(other);
        if tables.len() > 1 {
            tables.retain(|name| family::may_be_embedding(name));
        }
        Self {
            other,
            own_tables: family::token_tables(own),
            embedding: if let [only] = tables[..] { other.named(only).first().copied() } else { None },
            has_tied_head: family::has_tied_head(other, None),
            has_tied_halves: family::has_tied_halves(other),
        }
    }

    /// The entry of the other model that takes the place of `entry` there.
    pub fn stand_in(&self, entry: &Entry) -> Option<usize> {
        self.by_name(&entry.name).filter(|&stand_in| self.other.entries[stand_in].shape == entry.shape)
    }

    fn by_name(&self, name: &str) -> Option<usize> {
        // BERT and its kin have the bias of their head twice.
        if let Some(head) = name.strip_suffix(".decoder.bias").filter(|_| self.has_tied_head) {
            return self.other.named(&format!("{head}.bias")).first().copied();
        }
        let is_tied = if family::may_be_embedding(name) { self.has_tied_halves } else { self.has_tied_head };
        self.embedding.filter(|_| is_tied && self.own_tables.contains(&name))
    }
}
