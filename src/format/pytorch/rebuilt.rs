//! What tensors and NumPy arrays have in common: the entry that each becomes, and how a shape is pickled.

use crate::format::pickle::{Heap, Value};
use crate::format::{Code, Entry, Name, Problem, Storage};
use crate::limits;
use crate::shape::{self, Shape};

/// The entry for a pickled tensor, and any problem that was found with it.
pub(super) struct Rebuilt {
    pub entry: Entry,
    pub problem: Option<Problem>,
}

impl Rebuilt {
    pub fn sound(entry: Entry) -> Self {
        Self { entry, problem: None }
    }

    pub fn spoiled(mut entry: Entry, code: Code, cause: String) -> Self {
        let problem = Some(entry.spoil(code, cause));
        Self { entry, problem }
    }

    pub fn unreadable(name: Name, shape: Shape, type_name: &str, cause: &str) -> Self {
        Self::spoiled(
            Entry::new(name, shape, Storage::unknown(type_name), 0, 0),
            Code::UnknownType,
            cause.into(),
        )
    }
}

/// Reads a `torch.Size`, or a tuple of non-negative integers.
pub(super) fn numbers(heap: &Heap, value: Value) -> Option<Shape> {
    let items = match heap.called(value) {
        Some(("torch.Size", &[tuple])) => heap.sequence(tuple)?,
        _ => heap.sequence(value)?,
    };
    if items.len() > limits::RANK {
        return None;
    }
    items.iter().map(|item| item.as_u64()).collect()
}

pub(super) fn shape_of(heap: &Heap, value: Value) -> Option<Shape> {
    numbers(heap, value).filter(|shape| shape::checked_len(shape).is_ok())
}
