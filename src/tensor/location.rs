//! Where in a file the elements of a tensor lie, also when it is joined from several.

use std::ops::Range;

use super::{Stored, Tensor, View};
use crate::error::Result;

impl Tensor {
    /// Returns the stored tensor that holds all of `elements` in order, and which of its own elements they are.
    pub(super) fn stored_range(&self, elements: &Range<u64>) -> Result<Option<(&Stored, Range<u64>)>> {
        let count = elements.end - elements.start;
        match &self.view {
            View::Stored(stored) => Ok(Some((stored, elements.clone()))),
            View::Deferred(deferred) => deferred.open()?.stored_range(elements),
            View::Joined(joined) => match joined.part_holding(elements.start, count) {
                Some((part, start)) => part.stored_range(&(start..start + count)),
                None => Ok(None),
            },
            _ => Ok(None),
        }
    }

    /// Returns the stored tensor that holds the element at `position`, and its position there. `None` for a computed
    /// value. This reads nothing, so it is also `None` in a box that has not been read yet.
    pub fn locate(&self, position: u64) -> Option<(&Stored, u64)> {
        match &self.view {
            View::Stored(stored) => Some((stored, position)),
            View::Deferred(deferred) => deferred.opened.get()?.locate(position),
            View::Replicated(replicas) => replicas[0].tensor.locate(position),
            View::Strided(strided) => strided.walk.base.locate(strided.walk.place(position)),
            View::Joined(joined) => {
                let (part, position) = joined.part_holding(position, 1)?;
                part.locate(position)
            }
            _ => None,
        }
    }
}
