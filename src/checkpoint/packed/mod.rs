//! Joins the codes and scales of a packed weight into one logical tensor.
//!
//! A scheme is a suffix that identifies it, and a function that describes the weight as views. A layer is decoded
//! only if the model's method is known, the scheme accounts for every tensor in the layer, and the data agrees with
//! the settings. Otherwise its tensors stay as they are stored, each with a warning in `Entry::doubt`.

mod bitsandbytes;
mod doubts;
mod float;
mod gptq;
mod groups;
mod integer;
mod layer;
mod method;
mod mlx;
mod model;

use layer::{PackedLayer, Weight};
use model::PackedModel;
use rayon::prelude::*;

use super::Checkpoint;
use crate::error::Result;
use crate::format::{Entry, Storage};
use doubts::UndecodedLayer;

/// Recognizes and decodes the schemes that name their tensors in one way.
struct SchemeDecoder {
    /// What the name of one of its tensors ends with. The layer is the name without it.
    anchor: &'static str,
    /// What follows the layer in the name of the weight. Fused experts have nothing there.
    weight: &'static str,
    /// `Ok(None)` means that the name only looked like a packed weight's.
    decode: fn(&mut PackedLayer) -> Result<Option<Weight>>,
}

const fn decoder(
    anchor: &'static str,
    weight: &'static str,
    decode: fn(&mut PackedLayer) -> Result<Option<Weight>>,
) -> SchemeDecoder {
    SchemeDecoder { anchor, weight, decode }
}

/// The known schemes. The first one whose anchor ends a tensor's name is used.
const SCHEMES: &[SchemeDecoder] = &[
    decoder(".qweight", ".weight", gptq::gptq_or_awq),
    decoder(".weight_packed", ".weight", integer::compressed_tensors),
    decoder("_blocks", "", float::gpt_oss),
    decoder(".scales", ".weight", mlx::decode),
    decoder(".weight.absmax", ".weight", bitsandbytes::four_bit),
    decoder(".absmax", "", bitsandbytes::four_bit),
    decoder(".SCB", ".weight", bitsandbytes::eight_bit),
    decoder(".weight_scale", ".weight", float::scaled),
    decoder(".weight_scale_inv", ".weight", float::scaled),
    decoder(".scale_weight", ".weight", float::scaled),
    decoder(".qscale_weight", ".weight", float::scaled),
    decoder(".scale", ".weight", float::beside_a_scale),
    decoder("_weight_scale", "", float::scaled),
    decoder("_scale_inv", "", float::scaled),
    decoder("_scale", "", float::fbgemm_experts),
];

/// Where `config.json` keeps quantization settings. A file's own metadata may have them too, as JSON text.
pub const SETTINGS_KEYS: [&str; 3] = ["quantization", "quantization_config", "compression_config"];
/// The metadata in which ComfyUI lists its packed layers.
pub const COMFY_KEY: &str = "_quantization_metadata";

/// Returns the key and the value of the quantization settings that apply to `stage` of a pipeline, or to the model.
pub fn packing_settings<'a>(
    checkpoint: &'a Checkpoint,
    stage: &str,
) -> Option<(&'static str, &'a serde_json::Value)> {
    let whole = checkpoint.config();
    let places = [whole, &whole["text_config"], &whole[stage]];
    places
        .into_iter()
        .flat_map(|place| SETTINGS_KEYS.map(|key| (key, &place[key])))
        .find(|(_, settings)| settings.is_object())
}

/// Returns whether `name` is the tensor by which ComfyUI marks a file as scaled FP8.
pub fn is_marker(name: &str) -> bool {
    name.ends_with("scaled_fp8")
}

/// A weight, and the entries of its layer.
struct Decoded {
    weight: Weight,
    parts: Vec<usize>,
    /// Scales of activations, which stay entries of their own.
    activation_scales: Vec<usize>,
}

pub(super) fn combine(checkpoint: &mut Checkpoint) {
    if checkpoint.is_dump() {
        return;
    }
    let model = PackedModel::new(checkpoint);
    let (decoded, mut doubts) = decode_all(&model);
    doubts.extend(doubts::unclaimed_codes(&model, &decoded, &doubts));
    doubts.extend(doubts::rotated_in_gguf(checkpoint));
    let cache_scales = if decoded.is_empty() { Vec::new() } else { method::cache_scales(checkpoint) };

    doubts::record(checkpoint, doubts);
    for index in decoded.iter().flat_map(|found| &found.activation_scales).chain(&cache_scales) {
        checkpoint.entries[*index].serves_packing = true;
    }
    if !decoded.is_empty() {
        join_parts(checkpoint, decoded);
    }
}

fn decode_all(model: &PackedModel) -> (Vec<Decoded>, Vec<UndecodedLayer>) {
    let mut anchors = Vec::new();
    for (index, entry) in model.checkpoint.entries.iter().enumerate() {
        if let Some(decoder) = SCHEMES.iter().find(|decoder| entry.name.ends_with(decoder.anchor)) {
            anchors.push((index, decoder));
        }
    }
    if anchors.is_empty() {
        return Default::default();
    }
    model.sort_names();
    // On a server, checking values against the settings costs a request for each layer. So only the first layer is
    // checked there, unless it fails.
    let mut tried = anchors.iter().filter_map(|&(index, decoder)| decode_layer(model, index, decoder, true));
    let checks_values = !model.checkpoint.is_remote() || matches!(tried.next(), Some(Err(_)));
    let outcomes: Vec<_> = anchors
        .par_iter()
        .filter_map(|&(index, decoder)| decode_layer(model, index, decoder, checks_values))
        .collect();

    let mut decoded = Vec::new();
    let mut doubts = Vec::new();
    for outcome in outcomes {
        match outcome {
            Ok(found) => decoded.push(found),
            Err(doubt) => doubts.push(doubt),
        }
    }
    (decoded, doubts)
}

fn decode_layer(
    model: &PackedModel,
    anchor: usize,
    decoder: &'static SchemeDecoder,
    checks_values: bool,
) -> Option<Result<Decoded, UndecodedLayer>> {
    let mut layer = PackedLayer::new(model, anchor, decoder, checks_values);
    let outcome = (decoder.decode)(&mut layer).transpose()?;
    // An unknown method explains any other failure, so it is told first.
    let outcome =
        model.check_method(model.stage_of(anchor)).and(outcome).and_then(|weight| layer.account(weight));
    Some(outcome.map_err(|cause| UndecodedLayer {
        anchor,
        entries: layer.members(),
        cause: cause.to_string(),
    }))
}

fn join_parts(checkpoint: &mut Checkpoint, decoded: Vec<Decoded>) {
    let mut slots: Vec<Option<Entry>> =
        std::mem::take(&mut checkpoint.entries).into_iter().map(Some).collect();
    for Decoded { weight, parts, .. } in decoded {
        let is_free = |&part: &usize| {
            slots[part].as_ref().is_some_and(|entry| entry.parts().is_empty() && entry.doubt.is_none())
        };
        if parts.iter().all(is_free) {
            slots[parts[0]] = logical(weight, parts.iter().filter_map(|&part| slots[part].take()).collect());
        }
    }
    checkpoint.entries = slots.into_iter().flatten().collect();
    checkpoint.has_packed = checkpoint.entries.iter().any(|entry| !entry.parts().is_empty());
    for entry in checkpoint.entries.iter_mut().filter(|entry| is_marker(&entry.name)) {
        entry.serves_packing = true;
    }
}

/// Returns the entry for a weight; it lies where its largest part does.
fn logical(Weight { name, scheme, tensor }: Weight, parts: Vec<Entry>) -> Option<Entry> {
    let &Entry { file, offset, .. } = parts.iter().max_by_key(|part| part.bytes)?;
    let shape = tensor.shape().into();
    let bytes = parts.iter().map(|part| part.bytes).fold(0, u64::saturating_add);
    let storage = Storage::packed(scheme, parts, tensor);
    Some(Entry { file, ..Entry::new(name.into(), shape, storage, offset, bytes) })
}
