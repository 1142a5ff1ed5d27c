//! Reads the numbers, strings and values of a GGUF header, never trusting a length.

use std::borrow::Cow;

use super::{ARRAY_ID, TEXT_ID};
use crate::error::{Result, bail, failure};
use crate::format::metadata::{Array, Scalar, Value};
use crate::source::Source;
use crate::{human, limits};

const WINDOW: u64 = 64 << 10;

pub(super) struct Cursor<'a> {
    source: &'a Source,
    /// The bytes from `window_start` on. A header's length is not known until it has been read.
    window: Cow<'a, [u8]>,
    window_start: u64,
    pub position: u64,
    pub big_endian: bool,
    /// Bytes of a length or a dimension: 4 in version 1, then 8.
    pub length_bytes: u64,
}

impl<'a> Cursor<'a> {
    pub fn new(source: &'a Source) -> Self {
        Self {
            source,
            window: Cow::default(),
            window_start: 0,
            position: 0,
            big_endian: false,
            length_bytes: 8,
        }
    }

    /// Fails unless `count` more things of at least `each` bytes could follow.
    pub fn expect(&self, count: u64, each: u64) -> Result<()> {
        let end = count.saturating_mul(each).saturating_add(self.position);
        if end > self.source.size() {
            let (size, end) = (human::grouped(self.source.size()), human::grouped(end));
            bail!(
                "the file is truncated or corrupt: it ends after {size} bytes, inside a header that \
                 needs at least {end}"
            );
        } else if end > limits::HEADER_BYTES {
            bail!("its header is past the limit of {}", human::bytes(limits::HEADER_BYTES));
        }
        Ok(())
    }

    #[inline]
    pub fn take(&mut self, count: u64) -> Result<&[u8]> {
        if count > self.window_start + self.window.len() as u64 - self.position {
            self.expect(count, 1)?;
            let end = (self.position + count).next_multiple_of(WINDOW).min(self.source.size());
            (self.window, self.window_start) =
                (self.source.bytes(self.position..end, u64::MAX)?, self.position);
        }
        let start = (self.position - self.window_start) as usize;
        self.position += count;
        Ok(&self.window[start..start + count as usize])
    }

    #[inline]
    pub fn unsigned(&mut self, bytes: u64) -> Result<u64> {
        let mut word = [0; 8];
        word[..bytes as usize].copy_from_slice(self.take(bytes)?);
        Ok(if self.big_endian {
            u64::from_be_bytes(word) >> (64 - 8 * bytes)
        } else {
            u64::from_le_bytes(word)
        })
    }

    pub fn u32(&mut self) -> Result<u32> {
        Ok(self.unsigned(4)? as u32)
    }

    pub fn length(&mut self) -> Result<u64> {
        if self.length_bytes == 8 { self.unsigned(8) } else { self.unsigned(4) }
    }

    pub fn text(&mut self) -> Result<&[u8]> {
        let count = self.length()?;
        self.take(count)
    }

    pub fn value(&mut self) -> Result<Value> {
        match self.u32()? {
            TEXT_ID => Ok(Value::Text(self.text()?.into())),
            ARRAY_ID => self.array(1),
            id => Ok(Value::Scalar(scalar(id)?, self.unsigned(scalar(id)?.bytes() as u64)?)),
        }
    }

    fn array(&mut self, depth: usize) -> Result<Value> {
        if depth > limits::NESTING {
            bail!("its arrays nest deeper than the limit of {}", limits::NESTING);
        }
        let (id, count) = (self.u32()?, self.length()?);
        Ok(Value::Array(match id {
            TEXT_ID => {
                self.expect(count, self.length_bytes)?;
                let (mut joined, mut ends) = (Vec::new(), Vec::new());
                for _ in 0..count {
                    joined.extend_from_slice(self.text()?);
                    ends.push(joined.len() as u32);
                }
                Array::Texts { joined, ends }
            }
            ARRAY_ID => {
                self.expect(count, 4 + self.length_bytes)?;
                Array::Nested((0..count).map(|_| self.array(depth + 1)).collect::<Result<_>>()?)
            }
            id => {
                let scalar = scalar(id)?;
                let mut bytes = self.take(count.saturating_mul(scalar.bytes() as u64))?.to_vec();
                if self.big_endian {
                    bytes.chunks_mut(scalar.bytes()).for_each(<[u8]>::reverse);
                }
                Array::Scalars(scalar, bytes)
            }
        }))
    }
}

fn scalar(id: u32) -> Result<Scalar> {
    Scalar::from_id(id)
        .ok_or_else(|| failure!("its value type {id} does not exist, so the header is corrupt"))
}
