//! JSON that is also safe to print on a terminal.

use std::io::{self, Write};

use serde::Serialize;
use serde_json::ser::Formatter;

use crate::display::human::is_unprintable;
use crate::error::Result;

/// A formatter that also escapes DEL, the C1 controls and direction marks, which JSON allows unescaped.
struct Escaping;

impl Formatter for Escaping {
    fn write_string_fragment<W: ?Sized + Write>(&mut self, out: &mut W, text: &str) -> io::Result<()> {
        if text.bytes().all(|byte| byte < 0x7f) {
            return out.write_all(text.as_bytes());
        }
        for c in text.chars() {
            if is_unprintable(c) {
                write!(out, "\\u{:04x}", c as u32)?;
            } else {
                write!(out, "{c}")?;
            }
        }
        Ok(())
    }
}

/// Writes `value` as one line of JSON.
pub fn write(mut out: impl Write, value: &impl Serialize) -> Result<()> {
    value
        .serialize(&mut serde_json::Serializer::with_formatter(&mut out, Escaping))
        .map_err(io::Error::from)?;
    Ok(out.write_all(b"\n")?)
}
