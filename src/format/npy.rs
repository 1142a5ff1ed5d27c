//! NumPy's `.npy`: one array behind a Python dictionary.

use super::{Entry, Header, Name, Storage, layout};
use crate::codec::Encoding;
use crate::dtype::DType;
use crate::error::{Result, bail, failure};
use crate::source::Source;
use crate::{human, shape};

const MAGIC: &[u8] = b"\x93NUMPY";
const LONGEST_HEADER: u64 = 1 << 20;

#[rustfmt::skip]
const TYPES: &[(&str, DType)] = &[
    ("b1", DType::BOOL), ("i1", DType::I8), ("u1", DType::U8), ("i2", DType::I16), ("u2", DType::U16),
    ("i4", DType::I32), ("u4", DType::U32), ("i8", DType::I64), ("u8", DType::U64),
    ("f2", DType::F16), ("f4", DType::F32), ("f8", DType::F64), ("c8", DType::C64),
];

pub fn read(source: &Source, name: Name) -> Result<Header> {
    let (start, length) = match source.head(12)?[MAGIC.len()..] {
        [1, _, a, b, ..] => (10, u16::from_le_bytes([a, b]).into()),
        [2 | 3, _, a, b, c, d] => (12, u64::from(u32::from_le_bytes([a, b, c, d]))),
        _ => bail!("its npy header is truncated, or of an unknown version"),
    };
    if length > LONGEST_HEADER {
        bail!("its npy header claims {}, so it is corrupt", human::bytes(length));
    }
    let text = String::from_utf8_lossy(&source.bytes(start..start + length, 0)?).replace('"', "'");
    let field = |key: &str| {
        let value =
            text.split_once(&format!("'{key}'")).and_then(|(_, rest)| rest.trim_start().strip_prefix(':'));
        value.map(str::trim_start).ok_or_else(|| failure!("its npy header has no {key}"))
    };
    let descr =
        field("descr")?.strip_prefix('\'').and_then(|rest| rest.split('\'').next()).unwrap_or("a record");
    let Some(&(_, dtype)) =
        TYPES.iter().find(|(code, _)| *code == descr.trim_start_matches(['<', '>', '|', '=']))
    else {
        bail!("its element type ({descr}) is not supported; save it as a plain integer or float type");
    };
    let shape = shape::parse(&field("shape")?.split(')').next().unwrap_or("").replace('L', ""))?;
    let encoding = Encoding { dtype, big_endian: descr.starts_with('>'), spread: false };
    let storage = if field("fortran_order")?.starts_with("True") {
        let strides = (0..shape.len()).map(|axis| shape::len(&shape[..axis]));
        Storage::Strided(encoding, strides.collect())
    } else {
        Storage::RowMajor(encoding)
    };
    let bytes = dtype.bytes_for(shape::len(&shape));
    let mut header = Header {
        entries: vec![Entry::new(name, shape, storage, start + length, bytes)],
        ..Header::default()
    };
    layout::check(&mut header, start + length..source.size(), 0);
    Ok(header)
}

/// NumPy's own type for `dtype`, or the nearest that holds all of its values.
pub fn nearest_type(dtype: DType) -> DType {
    match dtype.integer_range() {
        _ if TYPES.iter().any(|&(_, known)| known == dtype) => dtype,
        Some((0, _)) => DType::U8,
        Some(_) => DType::I8,
        None => DType::F32,
    }
}

/// The bytes before the data, for a type that [`nearest_type`] gave.
pub fn header(dtype: DType, shape: &[u64]) -> Vec<u8> {
    let code = TYPES.iter().find(|&&(_, known)| known == dtype).map_or("", |(code, _)| code);
    let order = if dtype.bits() == 8 { '|' } else { '<' };
    let dims = human::joined(shape, ", ") + if shape.len() == 1 { "," } else { "" };
    let text = format!("{{'descr': '{order}{code}', 'fortran_order': False, 'shape': ({dims}), }}");
    let length = (10 + text.len() + 1).next_multiple_of(64) - 10;
    [MAGIC, &[1, 0], &(length as u16).to_le_bytes(), format!("{text:0$}\n", length - 1).as_bytes()].concat()
}
