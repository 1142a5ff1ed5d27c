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

/// Values as a file has them, in a type that a kernel loads without decoding.
pub enum RawValues<'a> {
    /// The bytes of [`Bf16Word`](crate::compute::simd::Bf16Word)s.
    Bf16(Cow<'a, [u8]>),
    /// The bytes of [`F32Word`](crate::compute::simd::F32Word)s.
    F32(Cow<'a, [u8]>),
}

impl<'a> RawValues<'a> {
    fn exist_for(dtype: DType) -> bool {
        matches!(dtype, DType::BF16 | DType::F32) && cfg!(target_endian = "little")
    }

    /// Wraps `bytes` of `dtype`, for which [`Self::exist_for`] must be true.
    fn of(dtype: DType, bytes: Cow<'a, [u8]>) -> Self {
        if dtype == DType::BF16 { Self::Bf16(bytes) } else { Self::F32(bytes) }
    }
}

/// A copy of some of a stored tensor's bytes. It does not keep their file open.
pub struct Excerpt {
    dtype: DType,
    first: u64,
    bytes: Vec<u8>,
}

impl Excerpt {
    /// Returns the raw values of `elements`, or `None` unless the excerpt holds them all as [`RawValues`].
    pub fn words(&self, elements: &Range<u64>) -> Option<RawValues<'_>> {
        let bytes = self.bytes_of(elements).filter(|_| RawValues::exist_for(self.dtype))?;
        Some(RawValues::of(self.dtype, bytes.into()))
    }

    /// Fills `out` with the elements from position `start` on, and returns whether it holds them.
    pub fn read<T: Element>(&self, start: u64, out: &mut [T]) -> bool {
        let Some(bytes) = self.bytes_of(&(start..start + out.len() as u64)) else { return false };
        T::decode(self.dtype.into(), bytes, out);
        true
    }

    fn bytes_of(&self, elements: &Range<u64>) -> Option<&[u8]> {
        let width = self.dtype.block_bytes();
        let skipped = elements.start.checked_sub(self.first)? as usize;
        self.bytes.get(skipped * width..(skipped + (elements.end - elements.start) as usize) * width)
    }
}

/// A tensor with a copy of some of its bytes, which reads use when they can.
pub(super) struct Copied {
    pub base: Tensor,
    excerpt: Excerpt,
}

impl Copied {
    pub fn read<T: Element>(&self, start: u64, out: &mut [T]) -> Result<()> {
        if self.excerpt.read(start, out) { Ok(()) } else { self.base.read(start, out) }
    }
}

impl Tensor {
    /// Returns the raw values of `elements`, if they lie in order in a file and have a type of [`RawValues`].
    pub fn words(&self, elements: &Range<u64>) -> Result<Option<RawValues<'_>>> {
        if !RawValues::exist_for(self.dtype) {
            return Ok(None);
        }
        if let View::Copied(copied) = &self.view {
            return Ok(copied.excerpt.words(elements));
        }
        match self.stored_range(elements)? {
            Some((stored, own)) if stored.encoding.dtype == self.dtype => {
                Ok(Some(RawValues::of(self.dtype, stored.blocks_to_read(own)?)))
            }
            _ => Ok(None),
        }
    }

    /// Copies the bytes of `elements`. Returns `None` unless that is faster than reading them from the map.
    pub fn excerpt(&self, elements: Range<u64>) -> Option<Excerpt> {
        let (stored, own) = self.stored_range(&elements).ok()??;
        let dtype = stored.encoding.dtype;
        // Narrower types are bound by decoding, which a copy would only add to.
        if stored.encoding.big_endian || dtype.bits() < 16 || dtype != self.dtype {
            return None;
        }
        let width = dtype.block_bytes() as u64;
        let place = stored.offset + own.start * width..stored.offset + own.end * width;
        if place.end - place.start < LEAST_BULK {
            return None;
        }
        Some(Excerpt { dtype, first: elements.start, bytes: stored.source.bulk_copy(place)? })
    }
}

impl Stored {
    /// Calls `visit` with the stored bytes of `range`, in order. Every piece but the last has an even length.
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

/// Serves a scan that moves forward through a tensor, copying the next bytes in bulk where that is faster.
pub struct Scanner<'a> {
    tensor: &'a Tensor,
    end: u64,
    /// A view with copied bytes, and the position at which the copy ends.
    current: Option<(Tensor, u64)>,
}

impl<'a> Scanner<'a> {
    /// Starts a scan of `tensor` that will stop at position `end`.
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
        let end = self.end.min(start + BULK / self.tensor.dtype.block_bytes() as u64);
        let excerpt = self.tensor.excerpt(start..end)?;
        let copied = Copied { base: self.tensor.clone(), excerpt };
        Some((Tensor { view: View::Copied(Arc::new(copied)), ..self.tensor.clone() }, end))
    }
}
