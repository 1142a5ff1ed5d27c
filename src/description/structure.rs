//! What can be told of a tensor without knowing its architecture: from its shape, and from what its name usually
//! means in the architectures of the atlas.

use super::dimensions::Dimensions;
use super::facts::TensorFacts;
use super::place::module_and_leaf;
use crate::atlas::transformers::{Axis, LayerKind, Projection, Sublayer, common, word};
use crate::format::Entry;

/// What torch's and PEFT's wrappers put before every name, and what a model of several parts puts before its main one.
const WRAPPERS: [&str; 5] = ["module", "_orig_mod", "base_model", "diffusion_model", "language_model"];

/// Returns `name` without the prefixes that wrapping a model adds, such as `_orig_mod.` and `model.`.
pub fn unwrapped(mut name: &str) -> &str {
    while let Some((first, rest)) = name.split_once('.')
        && (WRAPPERS.contains(&first) || common().prefixes.contains(first))
    {
        name = rest;
    }
    name
}

pub(super) fn facts_of(entry: &Entry, dimensions: &Dimensions) -> TensorFacts {
    let (module, leaf) = module_and_leaf(&entry.name);
    let usual = word(module);
    let is_of_experts = entry.name.contains(".experts.");
    let kind = match (entry.shape.len(), leaf) {
        (_, "bias") if usual.is_some_and(|usual| usual.kind == LayerKind::Norm) => LayerKind::Norm,
        (1, "bias") => LayerKind::Bias,
        (1, "weight" | "running_mean" | "running_var") => LayerKind::Norm,
        (2, "weight") if usual.is_some_and(|usual| usual.kind == LayerKind::Embedding) => {
            LayerKind::Embedding
        }
        (2, "weight") => LayerKind::Linear,
        (3, _) if is_of_experts => LayerKind::Experts,
        (3..=5, "weight") => LayerKind::Convolution,
        _ => LayerKind::Other,
    };
    let is_by_token = usual.is_some_and(|usual| usual.by_token) && entry.shape.len() == 2;
    let axes = match kind {
        LayerKind::Convolution => [Some(Axis::Channels), Some(Axis::Channels), None],
        LayerKind::Experts => [Some(Axis::Experts), None, None],
        _ => [is_by_token.then_some(Axis::Tokens), None, None],
    };
    let mut facts = TensorFacts {
        kind,
        block: if is_of_experts { Some(Sublayer::Experts) } else { usual.and_then(|usual| usual.block) },
        projection: usual
            .and_then(|usual| usual.projection)
            .filter(|_| matches!(kind, LayerKind::Linear | LayerKind::Bias)),
        axes,
        is_no_parameter: word(leaf).is_some_and(|usual| usual.buffer) && leaf != "bias"
            || is_stale_buffer(entry),
        ..TensorFacts::default()
    };
    // The parts of a fused weight may be interleaved in any way.
    let is_fused = matches!(facts.projection, Some(Projection::Qkv | Projection::Kv));
    if let (Some(axis), Some(size), false) = (facts.usual_head_axis(), dimensions.head_size, is_fused) {
        facts.set_heads(&entry.shape, axis, size);
    }
    facts
}

/// Returns whether it is a mask, or a table of positions or frequencies, that an older transformers saved.
pub(super) fn is_stale_buffer(entry: &Entry) -> bool {
    let (_, leaf) = module_and_leaf(&entry.name);
    // A mask has four axes. A vector of that name is a layer's bias.
    let is_usual_parameter = leaf == "weight" || leaf == "bias" && entry.shape.len() != 4;
    let may_be_one =
        !is_usual_parameter && (leaf.ends_with("bias") || leaf.ends_with("_ids") || leaf.ends_with("_freq"));
    may_be_one && common().stale_buffers.iter().any(|pattern| pattern.is_in(&entry.name))
}
