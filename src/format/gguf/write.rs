//! Writes a little-endian GGUF v3 header.

use super::{ARRAY_ID, TEXT_ID, reshaped_tensors};
use crate::format::metadata::{Array, Value};
use crate::format::{Metadata, Record};
use crate::shape;

/// The bytes before the data, padded to `alignment`. Every record's type must have a ggml id.
pub fn header(metadata: &Metadata, records: &[Record], alignment: u64) -> Vec<u8> {
    let mut out = b"GGUF\x03\0\0\0".to_vec();
    put_length(&mut out, records.len());
    put_length(&mut out, metadata.distinct().count());
    for (key, value) in metadata.distinct() {
        put_text(&mut out, key.as_written());
        out.extend(type_id(value).to_le_bytes());
        put_value(&mut out, value);
    }
    let recorded = reshaped_tensors(metadata);
    for record in records {
        put_text(&mut out, record.name.as_written());
        let block_len = record.dtype.block_len() as u64;
        // Rows must be whole blocks; ComfyUI's key holds the true shape of those that are not.
        let row = if shape::len(record.shape).is_multiple_of(256) { 256 } else { block_len };
        let reshaped = [shape::len(record.shape) / row, row];
        let rows_fit = record.shape.last().is_none_or(|row| row.is_multiple_of(block_len));
        let is_reshaped = !rows_fit && recorded.contains(&**record.name);
        let shape = if is_reshaped { &reshaped[..] } else { record.shape };
        out.extend((shape.len() as u32).to_le_bytes());
        out.extend(shape.iter().rev().flat_map(|dim| dim.to_le_bytes()));
        out.extend(record.dtype.ggml_id().unwrap_or(u32::MAX).to_le_bytes());
        out.extend(record.offset.to_le_bytes());
    }
    out.resize(out.len().next_multiple_of(alignment as usize), 0);
    out
}

fn type_id(value: &Value) -> u32 {
    match value {
        Value::Scalar(scalar, _) => *scalar as u32,
        Value::Text(_) | Value::Json(_) => TEXT_ID,
        Value::Array(_) => ARRAY_ID,
    }
}

fn put_value(out: &mut Vec<u8>, value: &Value) {
    match value {
        Value::Scalar(scalar, bits) => out.extend(&bits.to_le_bytes()[..scalar.bytes()]),
        Value::Text(bytes) => put_text(out, bytes),
        Value::Json(json) => put_text(out, json.to_string().as_bytes()),
        Value::Array(array) => {
            let item_id = match array {
                Array::Scalars(scalar, _) => *scalar as u32,
                Array::Texts { .. } => TEXT_ID,
                Array::Nested(_) => ARRAY_ID,
            };
            out.extend(item_id.to_le_bytes());
            put_length(out, array.len());
            array.iter().for_each(|item| put_value(out, &item));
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
