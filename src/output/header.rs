//! The headers of the two formats that are written: safetensors, and little-endian GGUF v3.

use std::io::Write;

use crate::dtype::DType;
use crate::format::metadata::{Array, Value};
use crate::format::{Metadata, Name, gguf, safetensors};
use crate::shape;

/// The row length to which ComfyUI reshapes a tensor, so that every block type fits.
pub const RESHAPED_ROW: u64 = 256;

/// A type as a header gives it: by name in safetensors, and by number in GGUF.
#[derive(Debug, Clone, Copy)]
pub enum TypeTag<'a> {
    Known(DType),
    Unknown { name: &'a str, ggml_id: Option<u32> },
}

impl<'a> TypeTag<'a> {
    pub fn name(self) -> &'a str {
        match self {
            Self::Known(dtype) => dtype.name(),
            Self::Unknown { name, .. } => name,
        }
    }

    fn ggml_id(self) -> Option<u32> {
        match self {
            Self::Known(dtype) => dtype.ggml_id(),
            Self::Unknown { ggml_id, .. } => ggml_id,
        }
    }
}

/// One tensor of a header.
pub struct Record<'a> {
    pub name: &'a Name,
    pub shape: &'a [u64],
    pub tag: TypeTag<'a>,
    /// The offset from the start of the data section.
    pub offset: u64,
    pub bytes: u64,
}

/// Returns a safetensors header, padded so that the data is aligned. Every metadata value is written as text.
pub fn safetensors(metadata: &Metadata, records: &[Record]) -> Vec<u8> {
    const LENGTH_BYTES: usize = size_of::<u64>();
    let mut out = vec![0; LENGTH_BYTES];
    out.push(b'{');
    if !metadata.0.is_empty() {
        put_json_key(&mut out, safetensors::METADATA_KEY);
        out.push(b'{');
        for (key, value) in metadata.distinct() {
            put_json_key(&mut out, key);
            put_json(&mut out, &value.to_string());
        }
        out.push(b'}');
    }
    for record in records {
        put_json_key(&mut out, record.name);
        out.extend(br#"{"dtype":"#);
        put_json(&mut out, record.tag.name());
        out.extend(br#","shape":"#);
        put_json(&mut out, record.shape);
        out.extend(br#","data_offsets":"#);
        put_json(&mut out, &[record.offset, record.offset + record.bytes]);
        out.push(b'}');
    }
    out.push(b'}');
    out.resize(out.len().next_multiple_of(LENGTH_BYTES), b' ');
    let length = (out.len() - LENGTH_BYTES) as u64;
    out[..LENGTH_BYTES].copy_from_slice(&length.to_le_bytes());
    out
}

fn put_json_key(out: &mut Vec<u8>, key: &str) {
    if out.last() != Some(&b'{') {
        out.push(b',');
    }
    put_json(out, key);
    out.push(b':');
}

fn put_json(out: &mut impl Write, value: &(impl serde::Serialize + ?Sized)) {
    // Text and numbers always serialize, and a vector always has room.
    _ = serde_json::to_writer(out, value);
}

/// Returns a GGUF header, padded to `alignment`. Every record's type must have a ggml id.
pub fn gguf(metadata: &Metadata, records: &[Record], alignment: u64) -> Vec<u8> {
    let mut out = b"GGUF\x03\0\0\0".to_vec();
    put_length(&mut out, records.len());
    put_length(&mut out, metadata.distinct().count());
    for (key, value) in metadata.distinct() {
        put_text(&mut out, key.as_written());
        out.extend(value_type_id(value).to_le_bytes());
        put_value(&mut out, value);
    }
    let reshaped = gguf::reshaped_tensors(metadata);
    for record in records {
        put_text(&mut out, record.name.as_written());
        match rows_of_whole_blocks(record).filter(|_| reshaped.contains(&**record.name)) {
            Some(shape) => put_shape(&mut out, &shape),
            None => put_shape(&mut out, record.shape),
        }
        out.extend(record.tag.ggml_id().unwrap_or(u32::MAX).to_le_bytes());
        out.extend(record.offset.to_le_bytes());
    }
    out.resize(out.len().next_multiple_of(alignment as usize), 0);
    out
}

/// Returns a substitute shape for a tensor whose rows are not whole blocks. ComfyUI's metadata key holds the true
/// shape.
fn rows_of_whole_blocks(record: &Record) -> Option<[u64; 2]> {
    let block_len = match record.tag {
        TypeTag::Known(dtype) => dtype.block_len() as u64,
        TypeTag::Unknown { .. } => RESHAPED_ROW,
    };
    let len = shape::len(record.shape);
    let row = if len.is_multiple_of(RESHAPED_ROW) { RESHAPED_ROW } else { block_len };
    let needs_another = !record.shape.last()?.is_multiple_of(block_len) && len.is_multiple_of(row);
    needs_another.then_some([len / row, row])
}

fn put_shape(out: &mut Vec<u8>, shape: &[u64]) {
    out.extend((shape.len() as u32).to_le_bytes());
    out.extend(shape.iter().rev().flat_map(|dim| dim.to_le_bytes()));
}

fn value_type_id(value: &Value) -> u32 {
    match value {
        Value::Scalar(scalar, _) => *scalar as u32,
        Value::Text(_) | Value::Json(_) => gguf::TEXT_ID,
        Value::Array(_) => gguf::ARRAY_ID,
    }
}

fn put_value(out: &mut Vec<u8>, value: &Value) {
    match value {
        Value::Scalar(scalar, bits) => out.extend(&bits.to_le_bytes()[..scalar.bytes()]),
        Value::Text(bytes) => put_text(out, bytes),
        Value::Json(json) => put_text(out, json.to_string().as_bytes()),
        Value::Array(array) => put_array(out, array),
    }
}

fn put_array(out: &mut Vec<u8>, array: &Array) {
    let item_id = match array {
        Array::Scalars(scalar, _) => *scalar as u32,
        Array::Texts { .. } => gguf::TEXT_ID,
        Array::Nested(_) => gguf::ARRAY_ID,
    };
    out.extend(item_id.to_le_bytes());
    put_length(out, array.len());
    // A vocabulary has hundreds of thousands of items, which are not worth a `Value` each.
    match array {
        Array::Scalars(_, bytes) => out.extend_from_slice(bytes),
        Array::Texts { .. } => {
            for text in array.texts() {
                put_text(out, text);
            }
        }
        Array::Nested(arrays) => {
            for inner in arrays {
                put_value(out, inner);
            }
        }
    }
}

fn put_length(out: &mut Vec<u8>, length: usize) {
    out.extend((length as u64).to_le_bytes());
}

fn put_text(out: &mut Vec<u8>, text: &[u8]) {
    put_length(out, text.len());
    out.extend_from_slice(text);
}
