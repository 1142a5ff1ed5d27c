//! The metadata of a new file: all of the old, kept true.

use std::collections::BTreeMap;

use super::{Filling, Piece};
use crate::checkpoint::Checkpoint;
use crate::dtype::DType;
use crate::format::metadata::Value;
use crate::format::{Format, Metadata, gguf};
use crate::human;

const QUANTIZATION_VERSION: &str = "general.quantization_version";
/// The value of `general.file_type` when no recipe describes the file.
const GUESSED: u32 = 1024;

/// Returns the metadata, and the alignment of each tensor.
pub fn carry_over(
    checkpoint: &Checkpoint,
    format: Format,
    pieces: &[Piece],
    notes: &mut Vec<String>,
) -> (Metadata, u64) {
    let mut metadata = Metadata(checkpoint.metadata.distinct().cloned().collect());
    let shapes: foldhash::HashMap<&str, &Piece> = pieces.iter().map(|piece| (&*piece.name, piece)).collect();
    metadata.0.retain(|(key, value)| match key.strip_prefix(gguf::ORIGINAL_SHAPE) {
        Some(name) => {
            shapes.get(name).is_some_and(|piece| format == Format::Gguf && is_original(value, piece))
        }
        None => !gguf::is_split_key(key),
    });
    if format != Format::Gguf {
        let arrays: Vec<_> = metadata.0.extract_if(.., |(_, value)| value.as_array().is_some()).collect();
        if !arrays.is_empty() {
            let keys = human::some_of(arrays.iter().map(|(key, _)| key), 3);
            notes.push(format!("safetensors metadata is text, so arrays are left out: {keys}"));
        }
        if checkpoint.format == Format::Gguf {
            // These describe the GGUF's storage, not the model.
            metadata.0.retain(|(key, _)| {
                ![gguf::FILE_TYPE, gguf::ALIGNMENT, QUANTIZATION_VERSION].contains(&&**key)
            });
        }
        return (metadata, 1);
    }
    if checkpoint.format != Format::Gguf {
        notes.push(
            "this GGUF holds tensors only, with no architecture or vocabulary, so llama.cpp cannot run it"
                .into(),
        );
    }
    let is_sound = |alignment: &u64| alignment.is_power_of_two() && (8..=1 << 20).contains(alignment);
    let alignment = metadata.number(gguf::ALIGNMENT).filter(is_sound).unwrap_or(gguf::DEFAULT_ALIGNMENT);
    if metadata.get(gguf::ALIGNMENT).is_some() {
        metadata.set(gguf::ALIGNMENT, Value::u32(alignment as u32));
    }
    if pieces.iter().any(|piece| matches!(piece.filling, Filling::Round(_))) {
        label_types(&mut metadata, pieces);
    }
    (metadata, alignment)
}

/// Whether ComfyUI's record of a shape still describes `piece`, which a slice would end.
fn is_original(shape: &Value, piece: &Piece) -> bool {
    let dims = shape.as_array().map(|dims| dims.iter().map(|dim| dim.as_u64()));
    dims.is_some_and(|dims| dims.eq(piece.shape.iter().copied().map(Some)))
}

fn label_types(metadata: &mut Metadata, pieces: &[Piece]) {
    let mut values = BTreeMap::<DType, u64>::new();
    for piece in pieces {
        *values.entry(piece.encoding().dtype).or_default() += piece.tensor.len();
    }
    let commonest =
        values.iter().max_by_key(|(_, count)| **count).and_then(|(&dtype, _)| gguf::file_type_of(dtype));
    metadata.set(gguf::FILE_TYPE, Value::u32(commonest.unwrap_or(GUESSED)));
    if values.keys().any(|dtype| dtype.is_block()) {
        metadata.set(QUANTIZATION_VERSION, Value::u32(2));
    }
}
