//! Bounds the memory and time that flattening a pickle may take. A few bytes can refer to one object under any number
//! of names.

use crate::display::human;
use crate::error::{Result, bail};
use crate::format::pickle::Heap;
use crate::limits;

/// Roughly the memory that one more tensor or key takes, besides its text.
pub(super) const RECORD: usize = 128;
/// The charge for looking at a value, which bounds the time.
pub(super) const VISIT: usize = 8;

pub(super) struct TextBudget(u64);

impl TextBudget {
    /// Creates the budget for a pickle: the fixed limit, plus enough to use each of its strings once.
    pub fn new(heap: &Heap) -> Self {
        Self(limits::PICKLE_UNFOLDED + heap.text_bytes())
    }

    pub fn spend(&mut self, bytes: usize) -> Result<()> {
        let Some(left) = self.0.checked_sub(bytes as u64) else {
            bail!(
                "its names and plain values unfold past the limit of {}",
                human::bytes(limits::PICKLE_UNFOLDED)
            );
        };
        self.0 = left;
        Ok(())
    }
}
