//! The names in llama.cpp's importance matrices, and the header of their legacy format.
//!
//! A legacy file is a count of weights, each with its name, a count of calls and its sums, and then perhaps
//! the calibration text's length and name. It is given the tensors and keys that the GGUF form has.

use super::gguf;
use super::metadata::{Array, Value};
use super::window::Window;
use super::{Entry, Header, Name, Storage};
use crate::display::human;
use crate::dtype::DType;
use crate::error::{About, Result, bail};
use crate::limits;
use crate::source::Source;

/// The value of [`gguf::KIND`].
pub const KIND: &str = "imatrix";
pub const DATASETS: &str = "imatrix.datasets";
pub const CHUNKS: &str = "imatrix.chunk_count";
/// The suffix of the tensor with the sums of a weight's squared inputs, by expert and column.
pub const SUMS: &str = ".in_sum2";
/// The suffix of the tensor that says how many inputs each of those sums covers.
pub const COUNTS: &str = ".counts";

const LONGEST_NAME: u64 = 512;
const WORD: u64 = 4;

/// Returns whether a file starts as a legacy matrix does. The format has no magic.
pub fn is_legacy(head: &[u8]) -> bool {
    let ([count, name_len, ..], _) = head.as_chunks() else { return false };
    let [count, name_len] = [count, name_len].map(|word| u64::from(u32::from_le_bytes(*word)));
    if !(1..=limits::TENSORS).contains(&count) || !(1..=LONGEST_NAME).contains(&name_len) {
        return false;
    }
    let name = head[2 * WORD as usize..].get(..name_len as usize);
    name.is_some_and(|name| name.ends_with(b".weight") && name.iter().all(u8::is_ascii_graphic))
}

pub fn read_legacy(source: &Source) -> Result<Header> {
    let mut window = Window::new(source, 0);
    let mut header = Header::default();
    header.metadata.set(gguf::KIND, Value::Text(KIND.into()));
    let count = window.unsigned(WORD)?;
    for number in 1..=count {
        let parts = weight(&mut window).about(format_args!("weight {number} of {count}"))?;
        header.entries.extend(parts);
    }
    if window.position() < source.size() {
        header.metadata.set(CHUNKS, Value::u32(window.unsigned(WORD)? as u32));
    }
    if window.position() < source.size() {
        let name = text(&mut window, limits::HEADER_BYTES).about("the name of its calibration text")?;
        header.metadata.set(DATASETS, Value::Array(Array::of_texts([name])));
    }
    Ok(header)
}

fn text(window: &mut Window, longest: u64) -> Result<Vec<u8>> {
    let len = window.unsigned(WORD)?;
    if len > longest {
        bail!("the file is corrupt: it claims a name of {} bytes", human::grouped(len));
    }
    Ok(window.take(len)?.into())
}

/// Reads the record of one weight, and returns the entries for its count of calls and its sums.
fn weight(window: &mut Window) -> Result<[Entry; 2]> {
    let name = text(window, LONGEST_NAME)?;
    let part = |window: &mut Window, suffix: &str, dtype: DType, len: u64| {
        let name = Name::from_bytes(&[&name, suffix.as_bytes()].concat());
        let storage = Storage::RowMajor(dtype.into());
        let entry = Entry::new(name, [len][..].into(), storage, window.position(), len * WORD);
        window.skip(entry.bytes).map(|()| entry)
    };
    let calls = part(window, COUNTS, DType::I32, 1)?;
    let len = window.unsigned(WORD)?;
    Ok([calls, part(window, SUMS, DType::F32, len)?])
}
