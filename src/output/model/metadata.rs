//! Builds the metadata of a new model from the source's keys that the output can store and that are still true.

use foldhash::HashMap;

use super::{ModelFormat, NewModel, OutputKind};
use crate::analysis::digests::DATA_HASH_KEYS;
use crate::checkpoint::edit::is_sound_alignment;
use crate::checkpoint::{COMFY_KEY, Checkpoint, SETTINGS_KEYS, packing_settings};
use crate::display::human;
use crate::format::metadata::Value;
use crate::format::{Format, Metadata, Name, gguf, safetensors};
use crate::importance;
use crate::output::piece::Piece;

const QUANTIZATION_VERSION: &str = "general.quantization_version";
/// The layout of ggml's block types since 2023.
const CURRENT_QUANTIZATION: u32 = 2;

/// Loaders refuse a safetensors file unless this key names one of these frameworks.
const FRAMEWORK_KEY: &str = "format";
const FRAMEWORKS: [&str; 5] = ["pt", "tf", "flax", "mlx", "np"];

/// A hash of the bytes at a fixed place in the file, which any change to the header moves.
const POSITIONAL_HASH: &str = "sshs_legacy_hash";

impl NewModel {
    pub(super) fn carry_metadata_over(&mut self, source: &Checkpoint, output_kind: OutputKind) {
        let has_place = |(key, value): &&(Name, Value)| match value.as_array() {
            Some(_) if key.starts_with(gguf::ORIGINAL_SHAPE) => true,
            Some(_) => self.format == ModelFormat::Gguf && output_kind != OutputKind::OneOfMany,
            None => self.format != ModelFormat::Gguf || !key.is_empty(),
        };
        let (kept, left_out): (Vec<_>, Vec<_>) = source.metadata.distinct().partition(has_place);
        if !left_out.is_empty() {
            let keys = human::some_of(left_out.iter().map(|(key, _)| format!("`{key}`")), 3);
            self.notes.push(format!("this metadata has no place in the output, and is left out: {keys}"));
        }
        self.metadata =
            Metadata(kept.into_iter().filter(|(key, _)| !gguf::is_split_key(key)).cloned().collect());
        self.describe_packing(source, output_kind);
        self.drop_stale_shapes();
        match self.format {
            ModelFormat::Safetensors => self.adapt_to_safetensors(source),
            ModelFormat::Gguf => self.adapt_to_gguf(source),
        }
    }

    fn drop_keys(&mut self, is_dropped: impl Fn(&str) -> bool) {
        self.metadata.0.retain(|(key, _)| !is_dropped(key));
    }

    /// Adds the quantization settings that packed weights need if no `config.json` goes with them, and removes those
    /// settings if the weights are unpacked.
    fn describe_packing(&mut self, source: &Checkpoint, output_kind: OutputKind) {
        if self.unpacks(source) {
            self.drop_keys(|key| key == COMFY_KEY || SETTINGS_KEYS.contains(&key));
        } else if output_kind != OutputKind::InFolder
            && (source.has_packed || source.options().raw)
            && let Some((key, settings)) = packing_settings(source, "")
        {
            self.metadata.set(key, Value::Json(settings.clone()));
        }
    }

    /// Whether the source has packed weights, and this model has none.
    pub fn unpacks(&self, source: &Checkpoint) -> bool {
        source.has_packed && !self.pieces.iter().any(|piece| piece.is_part)
    }

    /// Removes ComfyUI's record of a tensor's original shape if the tensor is dropped or sliced, or the output is not a
    /// GGUF.
    fn drop_stale_shapes(&mut self) {
        if gguf::reshaped_tensors(&self.metadata).is_empty() {
            return;
        }
        let pieces: HashMap<&str, &Piece> = self.pieces.iter().map(|piece| (&*piece.name, piece)).collect();
        self.metadata.0.retain(|(key, value)| {
            let Some(name) = key.strip_prefix(gguf::ORIGINAL_SHAPE) else { return true };
            let (Some(piece), Some(dims)) = (pieces.get(name), value.as_array()) else { return false };
            let is_true = dims.iter().map(|dim| dim.as_u64()).eq(piece.shape.iter().copied().map(Some));
            is_true && self.format == ModelFormat::Gguf
        });
    }

    fn adapt_to_safetensors(&mut self, source: &Checkpoint) {
        if source.format.is_self_contained() {
            // These describe the GGUF's storage, not the model.
            self.drop_keys(|key| [gguf::ALIGNMENT, QUANTIZATION_VERSION].contains(&key));
            self.drop_mix_labels();
        }
        if !self.metadata.text(FRAMEWORK_KEY).is_some_and(|name| FRAMEWORKS.contains(&name)) {
            self.metadata.set(FRAMEWORK_KEY, Value::Text("pt".into()));
        }
    }

    fn adapt_to_gguf(&mut self, source: &Checkpoint) {
        if !source.format.is_self_contained() {
            let note = "this GGUF holds tensors only, with no architecture or vocabulary, so llama.cpp cannot run it";
            self.notes.push(note.into());
        }
        if let Some(stated) = self.metadata.get(gguf::ALIGNMENT) {
            let alignment = stated.as_u64().filter(|&bytes| is_sound_alignment(bytes));
            self.metadata
                .set(gguf::ALIGNMENT, Value::u32(alignment.unwrap_or(gguf::DEFAULT_ALIGNMENT) as u32));
        }
        if !self.pieces.iter().any(Piece::is_retyped) {
            return;
        }
        self.drop_mix_labels();
        if self.pieces.iter().any(|piece| piece.encoding().dtype.is_block()) {
            self.metadata.set(QUANTIZATION_VERSION, Value::u32(CURRENT_QUANTIZATION));
        }
    }

    /// Removes the keys for the recipe and for the importance matrix. A cast sets them again.
    fn drop_mix_labels(&mut self) {
        self.drop_keys(|key| key == gguf::FILE_TYPE || key.starts_with(importance::RECORD_PREFIX));
    }

    /// Removes the hashes that would be false in the output. Hashes of the data are kept if there is only one file and
    /// its data is unchanged. Returns whether that is so, in which case the pieces must stay in their present order.
    pub(super) fn drop_stale_hashes(
        &mut self,
        source: &Checkpoint,
        only_file: Option<&mut Vec<Piece>>,
    ) -> bool {
        let has_hash = DATA_HASH_KEYS.iter().any(|key| self.metadata.get(key).is_some());
        let mut keeps_data = false;
        if let Some(pieces) = only_file
            && has_hash
            && self.format == ModelFormat::Safetensors
        {
            pieces.sort_by_key(|piece| piece.copied().map(|stored| (stored.offset, stored.bytes)));
            keeps_data = are_all_the_data(pieces, source);
        }
        let is_stale = |key: &str| key == POSITIONAL_HASH || (DATA_HASH_KEYS.contains(&key) && !keeps_data);
        let keys =
            human::joined(self.metadata.0.iter().map(|(key, _)| key).filter(|key| is_stale(key)), ", ");
        if !keys.is_empty() {
            self.notes.push(format!("these hashes would be false, and are left out: {keys}"));
            self.drop_keys(is_stale);
        }
        keeps_data
    }
}

/// Whether `pieces`, end to end, are the data of a source that is one safetensors file.
fn are_all_the_data(pieces: &[Piece], source: &Checkpoint) -> bool {
    let ([file], Format::Safetensors) = (&source.files[..], source.format) else { return false };
    let Ok(mut end) = safetensors::data_start(&file.source) else { return false };
    for piece in pieces {
        match piece.copied() {
            Some(stored) if stored.offset == end => end += stored.bytes,
            _ => return false,
        }
    }
    end == file.source.size()
}
