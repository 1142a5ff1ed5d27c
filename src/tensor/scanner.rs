//! Reading a tensor from end to end, where copying its bytes in bulk beats faulting in the map.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use super::{Stored, Tensor, View};
use crate::codec::Element;
use crate::dtype::DType;
use crate::error::Result;

/// Bytes in one read: enough to dwarf the system call, and few enough to stay in the second-level cache.
const BULK: u64 = 256 << 10;
/// Fewer bytes are not worth a system call.
const LEAST_BULK: u64 = 16 << 10;

/// A stored tensor, with some of its bytes at hand.
pub(super) struct Copied {
    pub stored: Stored,
    elements: Range<u64>,
    bytes: Vec<u8>,
}

impl Copied {
    pub fn read<T: Element>(&self, start: u64, out: &mut [T]) -> Result<()> {
        let Some(bytes) = self.at_hand(&(start..start + out.len() as u64)) else {
            return self.stored.read(start, out);
        };
        T::decode(self.stored.encoding, bytes, out);
        Ok(())
    }

    fn at_hand(&self, elements: &Range<u64>) -> Option<&[u8]> {
        let width = self.stored.encoding.dtype.block_bytes();
        let first = elements.start.checked_sub(self.elements.start)? as usize;
        self.bytes.get(first * width..(first + (elements.end - elements.start) as usize) * width)
    }
}

/// Values as a file has them, in a type that a kernel loads without decoding.
pub enum Words<'a> {
    /// Of [`Bf16Word`](crate::simd::Bf16Word)s.
    Bf16(Cow<'a, [u8]>),
    /// Of [`F32Word`](crate::simd::F32Word)s.
    F32(Cow<'a, [u8]>),
}

impl Tensor {
    /// The bytes of `elements`, if it is a stored tensor of such a type.
    pub fn words(&self, elements: &Range<u64>) -> Result<Option<Words<'_>>> {
        if cfg!(target_endian = "big") {
            return Ok(None);
        }
        let typed = match self.dtype {
            DType::BF16 => Words::Bf16,
            DType::F32 => Words::F32,
            _ => return Ok(None),
        };
        let bytes = match &self.view {
            View::Copied(copied) => copied.at_hand(elements).map(Cow::Borrowed),
            View::Stored(stored) => Some(stored.blocks_to_read(elements.clone())?),
            _ => None,
        };
        Ok(bytes.map(typed))
    }
}

impl Stored {
    /// Hands `visit` the bytes of `range` as the file has them, in order, an even number at a time.
    pub fn scan_bytes(&self, range: Range<u64>, mut visit: impl FnMut(&[u8])) -> Result<()> {
        for start in range.clone().step_by(BULK as usize) {
            let end = range.end.min(start + BULK);
            match self.source.bulk_copy(self.offset + start..self.offset + end) {
                Some(bytes) => visit(&bytes),
                None => visit(&self.raw(start..end)?),
            }
        }
        Ok(())
    }
}

/// Hands out the tensor for one stretch after another.
pub struct Scanner<'a> {
    tensor: &'a Tensor,
    end: u64,
    /// A view with bytes at hand, and the element where those end.
    current: Option<(Tensor, u64)>,
}

impl<'a> Scanner<'a> {
    /// `end` is where the scan will stop.
    pub fn new(tensor: &'a Tensor, end: u64) -> Self {
        Self { tensor, end, current: None }
    }

    pub fn at(&mut self, stretch: &Range<u64>) -> &Tensor {
        if self.current.as_ref().is_none_or(|(_, end)| *end < stretch.end) {
            // Dropped first, so that the next copy reuses its memory.
            self.current = None;
            self.current = self.copy_from(stretch.start);
        }
        self.current.as_ref().map_or(self.tensor, |(view, _)| view)
    }

    fn copy_from(&self, start: u64) -> Option<(Tensor, u64)> {
        let stored = self.tensor.as_stored()?;
        // Narrower types are bound by decoding, which a copy would only add to.
        if stored.encoding.big_endian || stored.encoding.dtype.bits() < 16 {
            return None;
        }
        let width = stored.encoding.dtype.block_bytes() as u64;
        let end = self.end.min(start + BULK / width);
        if (end - start) * width < LEAST_BULK {
            return None;
        }
        let bytes = stored.source.bulk_copy(stored.offset + start * width..stored.offset + end * width)?;
        let copied = Copied { stored: stored.clone(), elements: start..end, bytes };
        Some((Tensor { view: View::Copied(Arc::new(copied)), ..self.tensor.clone() }, end))
    }
}
