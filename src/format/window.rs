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
    /// Where the header passes its limit. Bytes that are skipped do not count.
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

    /// Says that about `bytes` are to be read next, which saves a server the small requests that lead up to that.
    pub fn anticipate(&mut self, bytes: u64) {
        self.likely_end = self.position + bytes.min(MOST_ANTICIPATED);
    }

    /// Fails unless `count` more things of at least `each` bytes could follow.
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
        if count > self.at_hand().len() as u64 {
            self.fetch(count)?;
        }
        let from = (self.position - self.start) as usize;
        self.position += count;
        Ok(&self.bytes[from..from + count as usize])
    }

    /// Puts at least `count` bytes at hand.
    #[cold]
    fn fetch(&mut self, count: u64) -> Result<()> {
        self.expect(count, 1)?;
        let end = (self.position + count).max(self.likely_end).next_multiple_of(STEP).min(self.source.size());
        self.bytes = self.source.bytes(self.position..end, OPEN_ENDED)?;
        self.start = self.position;
        Ok(())
    }

    /// A little-endian number of at most 8 bytes.
    #[inline]
    pub fn unsigned(&mut self, bytes: u64) -> Result<u64> {
        Ok(little_endian(self.take(bytes)?))
    }

    /// Passes over `count` bytes without reading them.
    pub fn skip(&mut self, count: u64) -> Result<()> {
        self.expect_in_file(self.position.saturating_add(count))?;
        if count > self.at_hand().len() as u64 {
            self.bytes = Cow::default();
            self.start = self.position + count;
        }
        self.position += count;
        self.limit = self.limit.saturating_add(count);
        Ok(())
    }

    /// The bytes before the next newline, which is taken too.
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
    fn at_hand(&self) -> &[u8] {
        &self.bytes[(self.position - self.start) as usize..]
    }
}

/// The number in at most 8 bytes.
#[inline]
pub(super) fn little_endian(bytes: &[u8]) -> u64 {
    // A copy of so few bytes would be a call, and reading it back as one word a stall.
    bytes.iter().rfold(0, |number, &byte| number << 8 | u64::from(byte))
}
