//! A tensor with an identity, so that an answer can never be shown against another.

use std::hash::{Hash, Hasher};

use crate::tensor::Tensor;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum SubjectId {
    Entry {
        checkpoint: u64,
        entry: usize,
    },
    /// Side 0 or 1 as it is laid out for comparing, or 2 for their difference.
    Pair {
        comparison: u64,
        pair: usize,
        side: usize,
    },
}

#[derive(Clone)]
pub struct Subject {
    pub id: SubjectId,
    pub tensor: Tensor,
}

impl Hash for Subject {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.id.hash(state);
    }
}
