//! Runs a mergeable computation over the chunks of a tensor, on all cores.
//!
//! Chunks and the order of merges depend on the length alone, so results do not depend on threads.

use std::ops::{Deref, DerefMut, Range};

use super::{Scanner, Tensor};
use crate::codec::Element;
use crate::compute::control::Control;
use crate::compute::prefetch::Lookahead;
use crate::error::Result;

/// Values decoded at a time: so few that they stay in the first-level cache, and that the processor's
/// prefetcher keeps running while they are reduced. Four times as many make a diff twice as slow.
pub const RUN: usize = 1024;
/// Values that one thread takes at a time.
pub const LEAF: u64 = 1 << 18;

/// Splits `range` into pieces that are short enough to sum in F32, and long enough to make that worthwhile.
pub fn stretches(range: Range<u64>) -> impl Iterator<Item = Range<u64>> {
    const STRETCH: usize = 16 * RUN;
    range.clone().step_by(STRETCH).map(move |start| start..range.end.min(start + STRETCH as u64))
}

/// A buffer for one run, aligned so that no vector load straddles two cache lines.
#[repr(align(64))]
pub struct Run<T>([T; RUN]);

impl<T: Element> Default for Run<T> {
    #[inline(always)]
    fn default() -> Self {
        Self([T::default(); RUN])
    }
}

impl<T> Deref for Run<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<T> DerefMut for Run<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.0
    }
}

/// Applies `leaf` to pieces of `range` no longer than `grain`, and merges neighbours, earlier first.
pub fn fold<A: Send>(
    range: Range<u64>,
    grain: u64,
    control: &Control,
    leaf: &(impl Fn(Range<u64>) -> Result<A> + Sync),
    merge: &(impl Fn(A, A) -> A + Sync),
) -> Result<A> {
    control.check()?;
    let pieces = (range.end - range.start).div_ceil(grain);
    if pieces <= 1 {
        return control.attend(|| leaf(range));
    }
    let middle = range.start + pieces / 2 * grain;
    let (early, late) = rayon::join(
        || fold(range.start..middle, grain, control, leaf, merge),
        || fold(middle..range.end, grain, control, leaf, merge),
    );
    Ok(merge(early?, late?))
}

impl Tensor {
    /// Runs [`fold`] over all elements, and reports progress to `control`.
    pub fn fold<A: Send>(
        &self,
        grain: u64,
        control: &Control,
        leaf: impl Fn(Range<u64>) -> Result<A> + Sync,
        merge: impl Fn(A, A) -> A + Sync,
    ) -> Result<A> {
        let counted = |range: Range<u64>| {
            let bytes = self.bytes_of(range.end - range.start);
            let found = leaf(range)?;
            control.advance(bytes);
            Ok(found)
        };
        fold(0..self.len, grain, control, &counted, &merge)
    }

    /// Decodes `range` in order, up to [`RUN`] values at a time, and calls `visit` with each run's position and
    /// values.
    pub fn runs<T: Element>(
        &self,
        range: Range<u64>,
        mut visit: impl FnMut(u64, &[T]) -> Result<()>,
    ) -> Result<()> {
        let mut buffer = Run::default();
        for start in range.clone().step_by(RUN) {
            let run = &mut buffer[..(range.end - start).min(RUN as u64) as usize];
            self.read(start, run)?;
            visit(start, run)?;
        }
        Ok(())
    }

    /// Returns a prefetcher for a kernel that reads the values in order from position `start`.
    pub fn lookahead(&self, start: u64) -> Lookahead {
        let Some(stored) = self.as_stored() else { return Lookahead::idle() };
        let (block_len, block_bytes) = stored.encoding.block();
        match stored.source.in_memory(stored.offset + stored.encoding.bytes_for(start)) {
            Some(bytes) => Lookahead::new(bytes, 8 * block_bytes / block_len),
            None => Lookahead::idle(),
        }
    }

    /// Like [`Self::runs`], but faster for a long range that is read only once.
    pub fn scan<T: Element>(
        &self,
        range: Range<u64>,
        mut visit: impl FnMut(u64, &[T]) -> Result<()>,
    ) -> Result<()> {
        let mut scanner = Scanner::new(self, range.end);
        for stretch in stretches(range) {
            scanner.at(&stretch).runs(stretch, &mut visit)?;
        }
        Ok(())
    }

    /// Returns a deterministic sample of a few thousand values from all over the tensor, or all values of a small
    /// one.
    pub fn sample<T: Element>(&self) -> Result<Vec<T>> {
        const PIECES: u64 = 128;
        const PIECE: u64 = 64;
        /// 2^64 over the golden ratio, whose multiples scatter well.
        const SCATTER: u64 = 0x9e37_79b9_7f4a_7c15;
        if self.len <= 2 * PIECES * PIECE {
            return self.values(0, self.len as usize);
        }
        let tensor = self.unordered();
        let stride = self.len / PIECES;
        let mut sample = vec![T::default(); (PIECES * PIECE) as usize];
        for (at, piece) in (0u64..).zip(sample.chunks_mut(PIECE as usize)) {
            // Without jitter, a fixed stride could hit the same columns of every row.
            let jitter = (at.wrapping_mul(SCATTER) >> 16) % (stride - PIECE);
            tensor.read(at * stride + jitter, piece)?;
        }
        Ok(sample)
    }

    /// Returns the share of [`Self::bytes`] that `elements` take.
    pub fn bytes_of(&self, elements: u64) -> u64 {
        (self.bytes as f64 * (elements as f64 / self.len.max(1) as f64)) as u64
    }
}
