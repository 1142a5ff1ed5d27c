//! The wire format of protocol buffers. A field of bytes is only located, so a large one costs nothing.

use std::borrow::Cow;
use std::ops::Range;

use super::entry::escaped_text;
use super::window::Window;
use crate::display::human;
use crate::error::{Result, bail};
use crate::limits;
use crate::source::Source;

pub enum WireValue<'a> {
    /// A varint.
    Number(u64),
    /// A number of 4 or 8 bytes, such as a float.
    Fixed(Message<'a>),
    /// Text, bytes, a packed list or a nested message.
    Bytes(Message<'a>),
}

/// A range of a source, to be read as a message or as it is.
#[derive(Clone)]
pub struct Message<'a> {
    source: &'a Source,
    pub range: Range<u64>,
}

impl<'a> Message<'a> {
    pub fn whole(source: &'a Source) -> Self {
        Self { source, range: 0..source.size() }
    }

    pub fn size(&self) -> u64 {
        self.range.end - self.range.start
    }

    pub fn bytes(&self) -> Result<Cow<'a, [u8]>> {
        if self.size() > limits::HEADER_BYTES {
            bail!("it has a field past the limit of {}", human::bytes(limits::HEADER_BYTES));
        }
        self.source.bytes(self.range.clone(), 0)
    }

    pub fn text(&self) -> Result<String> {
        Ok(escaped_text(&self.bytes()?))
    }

    pub fn reader(&self) -> FieldReader<'a> {
        FieldReader {
            source: self.source,
            window: Window::new(self.source, self.range.start),
            end: self.range.end,
        }
    }

    /// Returns the first field with the number `wanted`.
    pub fn find(&self, wanted: u64) -> Result<Option<WireValue<'a>>> {
        let mut reader = self.reader();
        while let Some((number, field)) = reader.field()? {
            if number == wanted {
                return Ok(Some(field));
            }
        }
        Ok(None)
    }
}

pub struct FieldReader<'a> {
    source: &'a Source,
    window: Window<'a>,
    end: u64,
}

impl<'a> FieldReader<'a> {
    /// Returns the next field, with its number.
    pub fn field(&mut self) -> Result<Option<(u64, WireValue<'a>)>> {
        let Some(tag) = self.packed_number()? else { return Ok(None) };
        let field = match tag & 7 {
            0 => WireValue::Number(self.varint()?),
            1 => WireValue::Fixed(self.take(8)?),
            2 => {
                let length = self.varint()?;
                WireValue::Bytes(self.take(length)?)
            }
            5 => WireValue::Fixed(self.take(4)?),
            _ => bail!("it is corrupt: no field starts at byte {}", self.window.position() - 1),
        };
        Ok(Some((tag >> 3, field)))
    }

    /// Reads the next varint of a packed list, or returns `None` at its end.
    pub fn packed_number(&mut self) -> Result<Option<u64>> {
        if self.window.position() >= self.end { Ok(None) } else { self.varint().map(Some) }
    }

    fn varint(&mut self) -> Result<u64> {
        let mut number = 0;
        for shift in (0..64).step_by(7) {
            self.require(1)?;
            let byte = self.window.take(1)?[0];
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(number);
            }
        }
        bail!("it is corrupt: a number does not end at byte {}", self.window.position())
    }

    fn take(&mut self, count: u64) -> Result<Message<'a>> {
        self.require(count)?;
        let start = self.window.position();
        self.window.skip(count)?;
        Ok(Message { source: self.source, range: start..start + count })
    }

    fn require(&self, count: u64) -> Result<()> {
        let missing = self.window.position().saturating_add(count).saturating_sub(self.end);
        if missing > 0 {
            bail!("it is cut short or corrupt: a field lacks {}", human::counted(missing, "byte"));
        }
        Ok(())
    }
}
