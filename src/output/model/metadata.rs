//! The metadata of a new file: all of the old, kept true.

use std::collections::BTreeMap;

use super::{Container, Filling, Piece};
use crate::checkpoint::{COMFY_KEY, Checkpoint, SETTINGS_KEYS, packing_settings};
use crate::dtype::DType;
use crate::format::metadata::Value;
use crate::format::{Format, Metadata, Name, gguf};
use crate::human;

const QUANTIZATION_VERSION: &str = "general.quantization_version";
/// The value of `general.file_type` when no recipe describes the file.
const GUESSED: u32 = 1024;

/// Returns the metadata, and the alignment of each tensor.
pub fn carry_over(
    checkpoint: &Checkpoint,
    container: Container,
    pieces: &[Piece],
    notes: &mut Vec<String>,
) -> (Metadata, u64) {
    let format = container.format;
    let has_place = |(key, value): &&(Name, Value)| match value.as_array() {
        Some(_) if key.starts_with(gguf::ORIGINAL_SHAPE) => true,
        Some(_) => format == Format::Gguf && !container.is_one_of_many,
        None => format != Format::Gguf || !key.is_empty(),
    };
    let (kept, left_out): (Vec<_>, Vec<_>) = checkpoint.metadata.distinct().partition(has_place);
    if !left_out.is_empty() {
        let keys = human::some_of(left_out.iter().map(|(key, _)| format!("`{key}`")), 3);
        notes.push(format!("this metadata has no place in the output, and is left out: {keys}"));
    }
    let mut metadata = Metadata(kept.into_iter().cloned().collect());
    describe_packing(&mut metadata, checkpoint, pieces);
    let shapes: foldhash::HashMap<&str, &Piece> = pieces.iter().map(|piece| (&*piece.name, piece)).collect();
    metadata.0.retain(|(key, value)| match key.strip_prefix(gguf::ORIGINAL_SHAPE) {
        Some(name) => {
            shapes.get(name).is_some_and(|piece| format == Format::Gguf && is_original(value, piece))
        }
        None => !gguf::is_split_key(key),
    });
    if format != Format::Gguf {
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

/// Parts of packed weights take along the settings that they need. Unpacked weights drop those that would
/// now be false.
fn describe_packing(metadata: &mut Metadata, checkpoint: &Checkpoint, pieces: &[Piece]) {
    if checkpoint.has_packed && !pieces.iter().any(|piece| piece.is_part) {
        metadata.0.retain(|(key, _)| &**key != COMFY_KEY && !SETTINGS_KEYS.contains(&&**key));
    } else if let Some((key, settings)) =
        packing_settings(checkpoint, "").filter(|_| checkpoint.has_packed || checkpoint.options().raw)
    {
        metadata.set(key, Value::Json(settings.clone()));
    }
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
