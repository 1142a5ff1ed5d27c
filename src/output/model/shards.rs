//! Divides tensors among shards, and says what ties the shards together: an index, or GGUF's split keys.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::path::PathBuf;

use super::ModelFormat;
use crate::display::human;
use crate::error::{Result, bail};
use crate::format::metadata::{Scalar, Value};
use crate::format::{Metadata, gguf};
use crate::output::header;
use crate::output::piece::Piece;
use crate::{limits, shape};

/// An upper bound on the header bytes for one tensor, apart from its name and its dimensions.
const RECORD_BYTES: u64 = 100;
/// The digits of a u64, and a comma.
const DIMENSION_BYTES: u64 = 21;
/// An upper bound on the size of the split keys.
const SPLIT_KEYS_BYTES: u64 = 128;

/// Divides `pieces` among shards, in order, filling each with as many as keep it within `most_bytes`.
pub fn by_size(
    pieces: Vec<Piece>,
    format: ModelFormat,
    metadata: &Metadata,
    most_bytes: u64,
) -> Result<Vec<Vec<Piece>>> {
    let alignment = format.alignment(metadata);
    let (first_header, later_header) = match format {
        ModelFormat::Safetensors => {
            let bytes = header::safetensors(metadata, &[]).len() as u64;
            (bytes, bytes)
        }
        ModelFormat::Gguf => {
            let later = SPLIT_KEYS_BYTES + alignment;
            (header::gguf(metadata, &[], alignment).len() as u64 + later, later)
        }
    };
    let mut shards = Vec::new();
    let mut shard: Vec<Piece> = Vec::new();
    let mut bytes = first_header;
    for weight in by_weight(pieces) {
        let cost = |piece: &Piece| {
            let record = RECORD_BYTES + piece.name.len() as u64 + DIMENSION_BYTES * piece.shape.len() as u64;
            record + piece.bytes().next_multiple_of(alignment)
        };
        let added = weight.iter().map(cost).fold(0, u64::saturating_add);
        // A GGUF's first part may hold the vocabulary alone.
        let is_worth_a_file =
            !shard.is_empty() || (bytes > later_header && later_header.saturating_add(added) <= most_bytes);
        if bytes.saturating_add(added) > most_bytes && is_worth_a_file {
            shards.push(std::mem::take(&mut shard));
            bytes = later_header;
        }
        bytes = bytes.saturating_add(added);
        shard.extend(weight);
    }
    shards.push(shard);
    let limit = if format == ModelFormat::Gguf { u16::MAX.into() } else { limits::SHARDS - 1 };
    if shards.len() as u64 > limit {
        let count = human::counted(shards.len(), "shard");
        bail!("that size makes {count}, past the limit of {}", human::grouped(limit));
    }
    Ok(shards)
}

/// Groups the parts of each packed weight. They must stay together, since bitsandbytes looks for them in one shard.
fn by_weight(pieces: Vec<Piece>) -> impl Iterator<Item = Vec<Piece>> {
    let mut pieces = pieces.into_iter().peekable();
    std::iter::from_fn(move || {
        let mut weight = vec![pieces.next()?];
        while let Some(part) = pieces.next_if(|piece| piece.is_later_part) {
            weight.push(part);
        }
        Some(weight)
    })
}

/// Groups `pieces` by the index of the source file that they come from.
pub fn by_source_file(pieces: Vec<Piece>) -> BTreeMap<u32, Vec<Piece>> {
    let mut shards = BTreeMap::<u32, Vec<Piece>>::new();
    for piece in pieces {
        shards.entry(piece.file).or_default().push(piece);
    }
    shards
}

pub fn file_names(stem: &str, extension: &str, count: usize) -> Vec<PathBuf> {
    if count == 1 {
        return vec![format!("{stem}.{extension}").into()];
    }
    (1..=count).map(|number| format!("{stem}-{number:05}-of-{count:05}.{extension}").into()).collect()
}

/// What every part of a split GGUF says about the whole.
pub struct SplitInfo {
    pub parts: usize,
    pub tensors: usize,
}

impl SplitInfo {
    /// Returns the metadata of part `number`, which holds `pieces`. Only the first part gets the model's own keys.
    pub fn metadata(&self, whole: &Metadata, number: usize, pieces: &[Piece]) -> Metadata {
        let names: foldhash::HashSet<&str> = pieces.iter().map(|piece| &*piece.name).collect();
        let belongs = |key: &str| match key.strip_prefix(gguf::ORIGINAL_SHAPE) {
            Some(name) => names.contains(name),
            None => number == 0 || key == gguf::ALIGNMENT,
        };
        let mut part = Metadata(whole.0.iter().filter(|(key, _)| belongs(key)).cloned().collect());
        part.set("split.no", Value::Scalar(Scalar::U16, number as u64));
        part.set(gguf::SPLIT_COUNT, Value::Scalar(Scalar::U16, self.parts as u64));
        part.set(gguf::SPLIT_TENSORS, Value::Scalar(Scalar::I32, self.tensors as u64));
        part
    }
}

/// Returns the index JSON for safetensors shards with these `names`, as transformers writes it.
pub fn index(shards: &[Vec<Piece>], names: &[PathBuf]) -> String {
    let mut weight_map = BTreeMap::<&str, Cow<str>>::new();
    let mut parameters = 0u64;
    let mut bytes = 0u64;
    for (shard, name) in shards.iter().zip(names) {
        for piece in shard {
            weight_map.insert(&piece.name, name.to_string_lossy());
            parameters = parameters.saturating_add(shape::len(&piece.shape));
            bytes = bytes.saturating_add(piece.bytes());
        }
    }
    let totals = serde_json::json!({ "total_parameters": parameters, "total_size": bytes });
    format!("{:#}\n", serde_json::json!({ "metadata": totals, "weight_map": weight_map }))
}
