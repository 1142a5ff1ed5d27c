//! Values as they lie in a file.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use crate::codec::{Element, Encoding};
use crate::compute::prefetch::{prefetch, prefetch_after};
use crate::dtype::MAX_BLOCK_LEN;
use crate::error::Result;
use crate::source::Source;

/// A read of at least this many values is taken for part of a scan: no screen shows as many in a row.
const SCAN: u64 = 256;
/// The words of a remote file that are copied at a time during a strided read.
const REMOTE_SPAN: usize = 4096;

#[derive(Clone)]
pub struct Stored {
    pub source: Arc<Source>,
    pub offset: u64,
    pub bytes: u64,
    pub encoding: Encoding,
}

impl Stored {
    /// Returns the stored bytes in `range`, which is relative to the start of the tensor.
    #[inline(always)]
    pub fn raw(&self, range: Range<u64>) -> Result<Cow<'_, [u8]>> {
        let end = self.offset + self.bytes;
        self.source.bytes(self.offset + range.start..end.min(self.offset + range.end), end)
    }

    /// Returns the bytes of whole blocks, little-endian.
    #[inline(always)]
    pub fn blocks(&self, blocks: Range<u64>) -> Result<Cow<'_, [u8]>> {
        let block_bytes = self.encoding.block().1 as u64;
        let mut bytes = self.raw(blocks.start * block_bytes..blocks.end * block_bytes)?;
        if self.encoding.big_endian {
            self.encoding.swap_bytes(bytes.to_mut());
        }
        Ok(bytes)
    }

    /// Like [`Self::blocks`], but a long read is taken for a scan, and lets a remote source read ahead.
    #[inline(always)]
    pub(super) fn blocks_to_read(&self, blocks: Range<u64>) -> Result<Cow<'_, [u8]>> {
        let (block_len, block_bytes) = self.encoding.block();
        if (blocks.end - blocks.start) * block_len as u64 >= SCAN {
            let last_byte = blocks.end * block_bytes as u64 - 1;
            self.source.will_scan(self.offset + last_byte..self.offset + self.bytes)?;
        }
        self.blocks(blocks)
    }

    pub(super) fn is_whole_blocks(&self, elements: Range<u64>) -> bool {
        // Block lengths are powers of two.
        (elements.start | elements.end) & (self.encoding.block().0 as u64 - 1) == 0
    }

    /// Returns the part that holds `elements`, unless it starts or ends inside a block.
    pub(super) fn part(&self, elements: Range<u64>) -> Option<Self> {
        self.is_whole_blocks(elements.clone()).then(|| Self {
            offset: self.offset + self.encoding.bytes_for(elements.start),
            bytes: self.encoding.bytes_for(elements.end - elements.start),
            ..self.clone()
        })
    }

    /// Fills `out` with equal pieces of whole blocks, one from each of `starts`.
    pub(super) fn read_pieces<T: Element>(&self, starts: &[u64], out: &mut [T]) -> Result<()> {
        let shift = self.encoding.block().0.trailing_zeros();
        let blocks = (out.len() / starts.len()) as u64 >> shift;
        // The next call is likely to want pieces that lie as far apart, after these.
        let apart = starts.get(1).map_or(0, |second| second.saturating_sub(starts[0]) >> shift);
        let ahead = apart as usize * starts.len() * self.encoding.block().1;
        let mut bytes = Vec::with_capacity(starts.len() * blocks as usize * self.encoding.block().1);
        for start in starts {
            let first = start >> shift;
            let piece = self.blocks(first..first + blocks)?;
            prefetch(&piece, ahead);
            bytes.extend_from_slice(&piece);
        }
        T::decode(self.encoding, &bytes, out);
        Ok(())
    }

    pub(super) fn read<T: Element>(&self, start: u64, out: &mut [T]) -> Result<()> {
        let block_len = self.encoding.block().0;
        // Block lengths are powers of two, and a division would show in a scan.
        let shift = block_len.trailing_zeros();
        let mask = block_len - 1;
        let skipped = start as usize & mask;
        let (head, rest) = out.split_at_mut(((block_len - skipped) & mask).min(out.len()));
        let (body, tail) = rest.split_at_mut(rest.len() & !mask);
        let first = (start + mask as u64) >> shift;
        let end = first + (body.len() >> shift) as u64;
        if !head.is_empty() {
            self.read_within_block(start >> shift, skipped, head)?;
        }
        if !body.is_empty() {
            let bytes = self.blocks_to_read(first..end)?;
            prefetch_after(&bytes);
            T::decode(self.encoding, &bytes, body);
        }
        if !tail.is_empty() {
            self.read_within_block(end, 0, tail)?;
        }
        Ok(())
    }

    #[inline(never)]
    fn read_within_block<T: Element>(&self, block: u64, skipped: usize, out: &mut [T]) -> Result<()> {
        let mut whole = [T::default(); MAX_BLOCK_LEN];
        T::decode(self.encoding, &self.blocks(block..block + 1)?, &mut whole[..self.encoding.block().0]);
        out.copy_from_slice(&whole[skipped..skipped + out.len()]);
        Ok(())
    }

    /// Fills `out` with every `stride`-th element from `start` on. The type's blocks must be single values.
    pub(super) fn gather<T: Element>(&self, start: u64, stride: u64, out: &mut [T]) -> Result<()> {
        let mut bytes = match self.encoding.block().1 {
            1 => self.words::<1>(start, stride, out.len())?.into_flattened(),
            2 => self.words::<2>(start, stride, out.len())?.into_flattened(),
            4 => self.words::<4>(start, stride, out.len())?.into_flattened(),
            _ => self.words::<8>(start, stride, out.len())?.into_flattened(),
        };
        if self.encoding.big_endian {
            self.encoding.swap_bytes(&mut bytes);
        }
        T::decode(self.encoding, &bytes, out);
        Ok(())
    }

    /// Reads `count` words of `N` bytes, `stride` words apart, from word `start` on.
    pub(super) fn words<const N: usize>(
        &self,
        start: u64,
        stride: u64,
        count: usize,
    ) -> Result<Vec<[u8; N]>> {
        // A local span costs nothing to borrow; a remote one is copied, gaps and all.
        let batch =
            if self.source.is_remote() { (REMOTE_SPAN / stride as usize).max(1) } else { count.max(1) };
        let mut words = vec![[0; N]; count];
        for (first, words) in (start..).step_by(batch * stride as usize).zip(words.chunks_mut(batch)) {
            let span =
                self.raw(first * N as u64..(first + (words.len() as u64 - 1) * stride + 1) * N as u64)?;
            for (word, stored) in words.iter_mut().zip(span.as_chunks().0.iter().step_by(stride as usize)) {
                *word = *stored;
            }
        }
        Ok(words)
    }
}
