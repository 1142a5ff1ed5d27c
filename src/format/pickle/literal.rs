//! The numbers and strings of a pickle, in the spellings of its protocols.

use super::{Heap, Object, Value};
use crate::error::{Result, failure};
use crate::format::entry::escaped_text;

/// Parses a number that protocol 0 wrote as text.
pub(super) fn parsed<T: std::str::FromStr>(line: &[u8]) -> Result<T> {
    let number = str::from_utf8(line).ok().and_then(|text| text.trim().parse().ok());
    number.ok_or_else(|| failure!("a number is not valid"))
}

impl Heap {
    /// Parses a decimal integer. Protocols 0 and 1 write the booleans as `00` and `01`.
    pub(super) fn decimal(&mut self, line: &[u8]) -> Result<Value> {
        let digits = line.strip_suffix(b"L").unwrap_or(line);
        match digits {
            b"00" => Ok(Value::Bool(false)),
            b"01" => Ok(Value::Bool(true)),
            _ => match parsed(digits) {
                Ok(value) => Ok(Value::Integer(value)),
                Err(_) => self.add(Object::LargeInteger(escaped_text(digits).into())),
            },
        }
    }

    /// Parses a little-endian two's complement integer of any length.
    pub(super) fn twos_complement(&mut self, bytes: &[u8]) -> Result<Value> {
        let is_negative = bytes.last().is_some_and(|&top| top >= 0x80);
        let mut word = [if is_negative { 0xff } else { 0 }; 16];
        let Some(low) = word.get_mut(..bytes.len()) else {
            return self.add(Object::LargeInteger(format!("an integer of {} bytes", bytes.len()).into()));
        };
        low.copy_from_slice(bytes);
        let value = i128::from_le_bytes(word);
        match i64::try_from(value) {
            Ok(value) => Ok(Value::Integer(value)),
            Err(_) => self.add(Object::LargeInteger(value.to_string().into())),
        }
    }
}

/// Decodes protocol 0's text: Latin-1, with `\uXXXX` and `\UXXXXXXXX` for everything else.
pub(super) fn unescaped_unicode(mut line: &[u8]) -> String {
    let mut text = String::new();
    while let Some((&first, rest)) = line.split_first() {
        let digits = match line {
            [b'\\', b'u', ..] => 4,
            [b'\\', b'U', ..] => 8,
            _ => 0,
        };
        if let Some(code) = line.get(2..2 + digits).and_then(hexadecimal) {
            text.push(char::from_u32(code).unwrap_or(char::REPLACEMENT_CHARACTER));
            line = &line[2 + digits..];
        } else {
            text.push(first.into());
            line = rest;
        }
    }
    text
}

/// Decodes a Python 2 string as its `repr` quotes it.
pub(super) fn unquoted(line: &[u8]) -> Result<String> {
    let ([b'\'', quoted @ .., b'\''] | [b'"', quoted @ .., b'"']) = line else {
        return Err(failure!("a string has no quotes"));
    };
    let mut rest = quoted;
    let mut bytes = Vec::new();
    while !rest.is_empty() {
        let (byte, length) = match *rest {
            [b'\\', b'x', high, low, ..] if let Some(code) = hexadecimal(&[high, low]) => (code as u8, 4),
            [b'\\', b'n', ..] => (b'\n', 2),
            [b'\\', b'r', ..] => (b'\r', 2),
            [b'\\', b't', ..] => (b'\t', 2),
            [b'\\', itself, ..] => (itself, 2),
            _ => (rest[0], 1),
        };
        bytes.push(byte);
        rest = &rest[length..];
    }
    Ok(escaped_text(&bytes))
}

fn hexadecimal(digits: &[u8]) -> Option<u32> {
    u32::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
}
