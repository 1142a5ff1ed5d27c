//! The models in which transformers holds some weights with their inputs first.
//!
//! Codes are always packed with the outputs first, and a packed weight is shown so. In these models it is therefore
//! the transpose of the plain tensor of its name, which is what a loader expects once the weight is unpacked.

use crate::checkpoint::Checkpoint;
use crate::error::Result;
use crate::format::{Entry, Storage};
use crate::tensor::Tensor;

const WITH_CONV1D: &[&str] = &["gpt2", "openai-gpt", "imagegpt", "decision_transformer", "clvp"];
const CONV1D_WEIGHTS: &[&str] = &["c_attn.weight", "q_attn.weight", "c_proj.weight", "c_fc.weight"];
const WITH_TRANSPOSED_EXPERTS: &[&str] = &["gpt_oss", "openai_privacy_filter"];
/// Their files have the experts either way round, and transformers goes by the shape.
const WITH_EXPERTS_EITHER_WAY: &[&str] = &["qwen3_vl_moe", "qwen3_vl_moe_text"];

fn is_among(checkpoint: &Checkpoint, model_types: &[&str]) -> bool {
    checkpoint.config()["model_type"].as_str().is_some_and(|own| model_types.contains(&own))
}

/// Whether the weight `name` belongs to a `Conv1D`, and not to a `Linear`.
pub fn is_conv1d(checkpoint: &Checkpoint, name: &str) -> bool {
    // An encoder and a decoder of two families have their settings under the names of their prefixes.
    let part = name.split('.').next().unwrap_or_default();
    let part_type = checkpoint.config()[part]["model_type"].as_str();
    let has_such_layers =
        part_type.map_or(is_among(checkpoint, WITH_CONV1D), |own| WITH_CONV1D.contains(&own));
    has_such_layers && CONV1D_WEIGHTS.iter().any(|end| name.ends_with(end))
}

/// Whether [`is_conv1d`] can speak for all its layers: the model is one of transformers' own.
pub fn has_only_known_layers(checkpoint: &Checkpoint) -> bool {
    let config = checkpoint.config();
    config["model_type"].is_string() && config["auto_map"].is_null()
}

/// Whether transformers marks its stacks of experts as transposed, which PEFT heeds.
pub fn has_transposed_experts(checkpoint: &Checkpoint) -> bool {
    is_among(checkpoint, WITH_TRANSPOSED_EXPERTS)
}

pub fn may_transpose_experts_on_load(checkpoint: &Checkpoint) -> bool {
    is_among(checkpoint, WITH_EXPERTS_EITHER_WAY)
}

/// Whether `entry` is a packed weight whose plain form has its last two axes swapped.
pub fn is_packed_transposed(checkpoint: &Checkpoint, entry: &Entry) -> bool {
    let Storage::Packed(packed) = &entry.storage else { return false };
    match entry.shape.len() {
        // A quantizer puts a `Linear` of its own in place of a `Conv1D`. FP8 with a scale changes no layer.
        2 => is_conv1d(checkpoint, &entry.name) && !packed.scheme.is_scaled_fp8(),
        3 => {
            has_transposed_experts(checkpoint)
                && packed.parts.iter().any(|part| part.name.ends_with("_blocks"))
        }
        _ => false,
    }
}

/// The values of `entry`, laid out as in a model that is not packed.
pub fn plain_tensor(checkpoint: &Checkpoint, entry: &Entry) -> Result<Tensor> {
    let tensor = checkpoint.tensor_of(entry)?;
    Ok(if is_packed_transposed(checkpoint, entry) { tensor.transposed() } else { tensor })
}
