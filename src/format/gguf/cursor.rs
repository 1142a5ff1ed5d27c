//! Reads the numbers, strings and values of a GGUF header, never trusting a length.

use super::{ARRAY_ID, TEXT_ID};
use crate::display::human;
use crate::error::{Result, bail, failure};
use crate::format::metadata::{Array, Scalar, Value};
use crate::format::window::Window;
use crate::limits;
use crate::source::Source;

pub(super) struct HeaderCursor<'a> {
    pub window: Window<'a>,
    pub big_endian: bool,
    /// Bytes of a length or a dimension: 4 in version 1, then 8.
    pub length_bytes: u64,
    /// The number of nested arrays read so far.
    inner_arrays: u64,
}

impl<'a> HeaderCursor<'a> {
    pub fn new(source: &'a Source, position: u64) -> Self {
        Self { window: Window::new(source, position), big_endian: false, length_bytes: 8, inner_arrays: 0 }
    }

    #[inline]
    pub fn unsigned(&mut self, bytes: u64) -> Result<u64> {
        let word = self.window.unsigned(bytes)?;
        Ok(if self.big_endian { word.swap_bytes() >> (64 - 8 * bytes) } else { word })
    }

    pub fn u32(&mut self) -> Result<u32> {
        Ok(self.unsigned(4)? as u32)
    }

    pub fn length(&mut self) -> Result<u64> {
        // Each branch reads a constant number of bytes, which is measurably faster on a vocabulary.
        if self.length_bytes == 8 { self.unsigned(8) } else { self.unsigned(4) }
    }

    pub fn text(&mut self) -> Result<&[u8]> {
        let count = self.length()?;
        self.window.take(count)
    }

    pub fn value(&mut self) -> Result<Value> {
        match self.u32()? {
            TEXT_ID => Ok(Value::Text(self.text()?.into())),
            ARRAY_ID => self.array(1),
            id => {
                let scalar = scalar(id)?;
                Ok(Value::Scalar(scalar, self.unsigned(scalar.bytes() as u64)?))
            }
        }
    }

    fn array(&mut self, depth: usize) -> Result<Value> {
        if depth > limits::NESTING {
            bail!("its arrays nest deeper than the limit of {}", limits::NESTING);
        }
        let id = self.u32()?;
        let count = self.length()?;
        Ok(Value::Array(match id {
            TEXT_ID => self.texts(count)?,
            ARRAY_ID => self.arrays(count, depth)?,
            id => self.scalars(scalar(id)?, count)?,
        }))
    }

    fn texts(&mut self, count: u64) -> Result<Array> {
        /// The typical size of a token with its length prefix.
        const USUAL_BYTES: u64 = 16;
        self.window.expect(count, self.length_bytes)?;
        self.window.anticipate(count * USUAL_BYTES);
        let mut joined = Vec::new();
        let mut ends = Vec::new();
        for _ in 0..count {
            joined.extend_from_slice(self.text()?);
            ends.push(joined.len() as u32);
        }
        Ok(Array::Texts { joined, ends })
    }

    fn arrays(&mut self, count: u64, depth: usize) -> Result<Array> {
        self.window.expect(count, 4 + self.length_bytes)?;
        self.inner_arrays += count;
        if self.inner_arrays > limits::INNER_ARRAYS {
            bail!(
                "it has more than the limit of {} arrays within arrays",
                human::grouped(limits::INNER_ARRAYS)
            );
        }
        let mut items = Vec::with_capacity(count as usize);
        for _ in 0..count {
            items.push(self.array(depth + 1)?);
        }
        Ok(Array::Nested(items))
    }

    fn scalars(&mut self, scalar: Scalar, count: u64) -> Result<Array> {
        let mut bytes = self.window.take(count.saturating_mul(scalar.bytes() as u64))?.to_vec();
        if self.big_endian {
            for item in bytes.chunks_mut(scalar.bytes()) {
                item.reverse();
            }
        }
        Ok(Array::Scalars(scalar, bytes))
    }
}

fn scalar(id: u32) -> Result<Scalar> {
    Scalar::from_id(id)
        .ok_or_else(|| failure!("its value type {id} does not exist, so the header is corrupt"))
}
