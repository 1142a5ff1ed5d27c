//! Joins the codes and scales of a packed weight into one logical tensor.
//!
//! A scheme is a suffix that gives it away, and a function that describes the weight as views.
//! Where the tensors and `config.json` leave the layout open, the parts stay as they are.

mod bitsandbytes;
mod float;
mod integer;
mod layer;

use std::sync::Arc;

use foldhash::HashMap;
use layer::{Layer, Weight};
use rayon::prelude::*;

use super::Checkpoint;
use crate::error::Result;
use crate::format::{Code, Entry, Packed, Problem, Storage};

/// `Ok(None)` means that the name only looked like a packed weight's.
type Scheme = fn(&mut Layer) -> Result<Option<Weight>>;

/// The first suffix that a name ends with decides. The layer is the name without it.
const SCHEMES: &[(&str, Scheme)] = &[
    (".qweight", integer::gptq_or_awq),
    (".weight_packed", integer::compressed_tensors),
    ("_blocks", float::gpt_oss),
    (".scales", integer::mlx),
    (".weight.absmax", bitsandbytes::four_bit),
    (".SCB", bitsandbytes::eight_bit),
    (".weight_scale", float::scaled_weight),
    (".weight_scale_inv", float::scaled_weight),
    (".scale_weight", float::scaled_weight),
    (".qscale_weight", float::scaled_weight),
    (".scale", float::scaled_weight),
    ("_scale_inv", float::scaled_experts),
];

/// Parts that do not affect a weight, but mean nothing without its packing.
const COMPANIONS: &[&str] = &[
    ".input_scale",
    ".input_global_scale",
    ".scale_input",
    ".activation_scale",
    ".qscale_act",
    ".weight_format",
    ".comfy_quant",
];

/// Where `config.json` keeps quantization settings. A file's own metadata may have them too, as JSON text.
pub const SETTINGS_KEYS: [&str; 3] = ["quantization", "quantization_config", "compression_config"];
/// The metadata in which ComfyUI lists its packed layers.
pub const COMFY_KEY: &str = "_quantization_metadata";

/// The key and the value of the quantization settings that apply to `stage` of a pipeline, or to the model.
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

/// Whether `name` is the tensor by which ComfyUI marks a file as scaled FP8.
pub fn is_marker(name: &str) -> bool {
    name.ends_with("scaled_fp8")
}

pub(super) fn combine(checkpoint: &mut Checkpoint) {
    let find_scheme = |entry: &'_ Entry| SCHEMES.iter().find(|(suffix, _)| entry.name.ends_with(suffix));
    let anchors: Vec<_> =
        checkpoint.entries.iter().filter_map(|entry| Some((entry, find_scheme(entry)?))).collect();
    if anchors.is_empty() {
        return;
    }
    let names: HashMap<&str, usize> =
        checkpoint.entries.iter().enumerate().map(|(index, entry)| (&*entry.name, index)).collect();
    let comfy = checkpoint
        .metadata
        .text(COMFY_KEY)
        .and_then(|text| serde_json::from_str(text).ok())
        .unwrap_or_default();
    let describe = |&(anchor, &(suffix, scheme)): &(&Entry, &(&'static str, Scheme))| {
        let mut layer =
            Layer::new(checkpoint, &names, &comfy, &anchor.name[..anchor.name.len() - suffix.len()], suffix);
        match scheme(&mut layer) {
            Ok(weight) => weight.map(|weight| Ok((weight, layer.into_parts(COMPANIONS)))),
            Err(cause) => {
                let message =
                    format!("this looks like part of a packed weight, but is shown as stored: {cause}");
                Some(Err(Box::new(Problem::warning(Code::PackedLayout, message).of(&anchor.name))))
            }
        }
    };
    let found: Vec<_> = anchors.par_iter().filter_map(describe).collect();

    let mut slots: Vec<Option<Entry>> =
        std::mem::take(&mut checkpoint.entries).into_iter().map(Some).collect();
    for outcome in found {
        match outcome {
            Ok((weight, parts))
                if parts
                    .iter()
                    .all(|&part| slots[part].as_ref().is_some_and(|entry| entry.parts().is_empty())) =>
            {
                slots[parts[0]] =
                    logical(weight, parts.iter().filter_map(|&part| slots[part].take()).collect());
            }
            Ok(_) => {}
            Err(problem) => checkpoint.problems.push(*problem),
        }
    }
    checkpoint.entries = slots.into_iter().flatten().collect();
    checkpoint.has_packed = checkpoint.entries.iter().any(|entry| !entry.parts().is_empty());
}

/// The entry for a weight; it lies where its largest part does.
fn logical(Weight { name, scheme, tensor }: Weight, parts: Vec<Entry>) -> Option<Entry> {
    let (file, offset) =
        parts.iter().max_by_key(|part| part.bytes).map(|codes| (codes.file, codes.offset))?;
    let (shape, bytes) = (tensor.shape().into(), parts.iter().map(|part| part.bytes).sum());
    let storage = Storage::Packed(Arc::new(Packed { scheme, parts, tensor }));
    Some(Entry { file, ..Entry::new(name.into(), shape, storage, offset, bytes) })
}
