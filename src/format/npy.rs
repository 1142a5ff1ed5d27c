//! NumPy's `.npy`: one array behind a Python dictionary.

use super::{Code, Entry, Header, Name, Storage, layout};
use crate::codec::Encoding;
use crate::display::human;
use crate::dtype::DType;
use crate::error::{Result, bail, failure};
use crate::shape;
use crate::source::Source;

pub(super) const MAGIC: &[u8] = b"\x93NUMPY";
/// The magic, the version and the longest form of the header's length.
const PREAMBLE: u64 = 12;
/// Version 1 has two bytes for the length, where later ones have four.
const SHORT_PREAMBLE: usize = 10;
const DATA_ALIGNMENT: usize = 64;
const LONGEST_HEADER: u64 = 1 << 20;

#[rustfmt::skip]
const TYPES: &[(&str, DType)] = &[
    ("b1", DType::BOOL), ("i1", DType::I8), ("u1", DType::U8), ("i2", DType::I16), ("u2", DType::U16),
    ("i4", DType::I32), ("u4", DType::U32), ("i8", DType::I64), ("u8", DType::U64),
    ("f2", DType::F16), ("f4", DType::F32), ("f8", DType::F64), ("c8", DType::C64),
];

pub fn read(source: &Source, name: Name) -> Result<Header> {
    let entry = entry(name, |count| Ok(source.head(count)?.into_owned()))?;
    if let Some(problem) = entry.fault.as_deref().cloned() {
        return Ok(Header { entries: vec![entry], problems: vec![problem], ..Header::default() });
    }
    let data = entry.offset..source.size();
    let mut header = Header { entries: vec![entry], ..Header::default() };
    layout::check(&mut header, data, 0);
    Ok(header)
}

/// Parses an npy header into an entry, which has a fault if its type is unknown. `head(n)` returns up to `n` bytes
/// from the start of the file.
pub(super) fn entry(name: Name, head: impl Fn(u64) -> Result<Vec<u8>>) -> Result<Entry> {
    let (start, length) = match *head(PREAMBLE)?.strip_prefix(MAGIC).unwrap_or_default() {
        [1, _, a, b, ..] => (SHORT_PREAMBLE as u64, u16::from_le_bytes([a, b]).into()),
        [2 | 3, _, a, b, c, d] => (PREAMBLE, u64::from(u32::from_le_bytes([a, b, c, d]))),
        _ => bail!("its npy header is truncated, or of an unknown version"),
    };
    if length > LONGEST_HEADER {
        bail!("its npy header claims {}, so it is corrupt", human::bytes(length));
    }
    let end = start + length;
    let bytes = head(end)?;
    let Some(text) = bytes.get(start as usize..end as usize) else { bail!("its npy header is truncated") };
    let text = String::from_utf8_lossy(text).replace('"', "'");

    let quoted = field(&text, "descr")?.strip_prefix('\'').and_then(|rest| rest.split('\'').next());
    let descr = quoted.unwrap_or("a record");
    let shape = shape::parse(&field(&text, "shape")?.split(')').next().unwrap_or("").replace('L', ""))?;
    let Some(encoding) = encoding(descr) else {
        let type_name = human::truncate(descr, 40);
        let mut entry = Entry::new(name, shape, Storage::unknown(&type_name), end, 0);
        entry.spoil(Code::UnknownType, unknown_type(&type_name));
        return Ok(entry);
    };
    let storage = if field(&text, "fortran_order")?.starts_with("True") {
        Storage::strided(encoding, &shape, &column_major_strides(&shape))
    } else {
        Storage::RowMajor(encoding)
    };
    let bytes = encoding.bytes_for(shape::len(&shape));
    Ok(Entry::new(name, shape, storage, end, bytes))
}

/// Returns the text after `key` in a Python dictionary.
fn field<'a>(dictionary: &'a str, key: &str) -> Result<&'a str> {
    let value =
        dictionary.split_once(&format!("'{key}'")).and_then(|(_, rest)| rest.trim_start().strip_prefix(':'));
    value.map(str::trim_start).ok_or_else(|| failure!("its npy header has no {key}"))
}

/// Parses a NumPy type description such as `<f4`.
pub(super) fn encoding(descr: &str) -> Option<Encoding> {
    let wanted = descr.trim_start_matches(['<', '>', '|', '=']);
    let &(_, dtype) = TYPES.iter().find(|(code, _)| *code == wanted)?;
    Some(Encoding { dtype, big_endian: descr.starts_with('>'), spread: false })
}

/// Returns the message for a type description that [`encoding`] does not know.
pub(super) fn unknown_type(descr: &str) -> String {
    format!("its element type ({descr}) is not supported; save it as a plain integer or float type")
}

pub(super) fn column_major_strides(shape: &[u64]) -> shape::Shape {
    (0..shape.len()).map(|axis| shape::len(&shape[..axis])).collect()
}

/// Returns `dtype` if NumPy has it, or else the nearest NumPy type that holds all of its values.
pub fn nearest_type(dtype: DType) -> DType {
    if TYPES.iter().any(|&(_, known)| known == dtype) {
        return dtype;
    }
    match dtype.integer_range() {
        Some((0, _)) => DType::U8,
        Some(_) => DType::I8,
        None => DType::F32,
    }
}

/// Returns the bytes before the data, for a type that [`nearest_type`] gave.
pub fn header(dtype: DType, shape: &[u64]) -> Vec<u8> {
    let code = TYPES.iter().find(|&&(_, known)| known == dtype).map_or("", |(code, _)| code);
    let order = if dtype.bits() == 8 { '|' } else { '<' };
    let dims = human::joined(shape, ", ") + if shape.len() == 1 { "," } else { "" };
    let text = format!("{{'descr': '{order}{code}', 'fortran_order': False, 'shape': ({dims}), }}");
    let length = (SHORT_PREAMBLE + text.len() + 1).next_multiple_of(DATA_ALIGNMENT) - SHORT_PREAMBLE;
    [MAGIC, &[1, 0], &(length as u16).to_le_bytes(), format!("{text:0$}\n", length - 1).as_bytes()].concat()
}
