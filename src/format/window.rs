//! Reads a header in order, when its length is not known until it has been read.

use std::borrow::Cow;

use crate::display::human;
use crate::error::{Result, bail};
use crate::limits;
use crate::source::{OPEN_ENDED, Source};

/// Bytes that are asked of the source at a time.
const STEP: u64 = 64 << 10;
const MOST_ANTICIPATED: u64 = 8 << 20;

pub(super) struct Window<'a> {
    source: &'a Source,
    /// The bytes from `start` on.
    bytes: Cow<'a, [u8]>,
    start: u64,
    position: u64,
    /// The offset at which the header would exceed the size limit. Skipped bytes do not count.
    limit: u64,
    /// Where what is being read is likely to end.
    likely_end: u64,
}

impl<'a> Window<'a> {
    pub fn new(source: &'a Source, position: u64) -> Self {
        let limit = position.saturating_add(limits::HEADER_BYTES);
        Self { source, bytes: Cow::default(), start: position, position, limit, likely_end: 0 }
    }

    pub fn position(&self) -> u64 {
        self.position
    }

    /// Hints that about `bytes` will be read next, so that a remote source fetches them at once.
    pub fn anticipate(&mut self, bytes: u64) {
        self.likely_end = self.position + bytes.min(MOST_ANTICIPATED);
    }

    /// Fails unless `count` items of at least `each` bytes fit in the rest of the file and within the header limit.
    pub fn expect(&self, count: u64, each: u64) -> Result<()> {
        let end = count.saturating_mul(each).saturating_add(self.position);
        self.expect_in_file(end)?;
        if end > self.limit {
            bail!("its header is past the limit of {}", human::bytes(limits::HEADER_BYTES));
        }
        Ok(())
    }

    fn expect_in_file(&self, end: u64) -> Result<()> {
        if end > self.source.size() {
            bail!(
                "the file is truncated or corrupt: it ends after {} bytes, inside a header that needs at least {}",
                human::grouped(self.source.size()),
                human::grouped(end)
            );
        }
        Ok(())
    }

    #[inline]
    pub fn take(&mut self, count: u64) -> Result<&[u8]> {
        if count > self.buffered().len() as u64 {
            self.fetch(count)?;
        }
        let from = (self.position - self.start) as usize;
        self.position += count;
        Ok(&self.bytes[from..from + count as usize])
    }

    /// Buffers at least `count` bytes from the current position.
    #[cold]
    fn fetch(&mut self, count: u64) -> Result<()> {
        self.expect(count, 1)?;
        let end = (self.position + count).max(self.likely_end).next_multiple_of(STEP).min(self.source.size());
        self.bytes = self.source.bytes(self.position..end, OPEN_ENDED)?;
        self.start = self.position;
        Ok(())
    }

    /// Reads a little-endian integer of `bytes` bytes, at most 8.
    #[inline]
    pub fn unsigned(&mut self, bytes: u64) -> Result<u64> {
        Ok(little_endian(self.take(bytes)?))
    }

    /// Passes over `count` bytes without reading them.
    pub fn skip(&mut self, count: u64) -> Result<()> {
        self.expect_in_file(self.position.saturating_add(count))?;
        if count > self.buffered().len() as u64 {
            self.bytes = Cow::default();
            self.start = self.position + count;
        }
        self.position += count;
        self.limit = self.limit.saturating_add(count);
        Ok(())
    }

    /// Reads through the next newline, and returns the bytes before it.
    pub fn line(&mut self) -> Result<Vec<u8>> {
        let mut line = Vec::new();
        loop {
            match self.take(1)?[0] {
                b'\n' => return Ok(line),
                byte => line.push(byte),
            }
        }
    }

    #[inline]
    fn buffered(&self) -> &[u8] {
        &self.bytes[(self.position - self.start) as usize..]
    }
}

/// Decodes a little-endian integer of at most 8 bytes.
#[inline]
pub(super) fn little_endian(bytes: &[u8]) -> u64 {
    // A fold avoids a call to `memcpy`, and the stall from reading its result back as one word.
    bytes.iter().rfold(0, |number, &byte| number << 8 | u64::from(byte))
}
