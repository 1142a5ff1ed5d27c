//! What GGUF's standard names say. They are the same in every architecture of llama.cpp.

use super::dimensions::Dimensions;
use super::facts::TensorFacts;
use super::place::module_and_leaf;
use crate::atlas::transformers::{Axis, LayerKind, Projection, Sublayer};
use crate::checkpoint::Checkpoint;
use crate::format::Entry;

pub const GGUF_EMBEDDING: &str = "token_embd.weight";
pub const GGUF_HEAD: &str = "output.weight";

/// How the standard names start, in the order of execution. A name takes the longest start that fits.
#[rustfmt::skip]
const NAMES: &[(&str, Option<Sublayer>, Option<Projection>)] = {
    use Sublayer::{Attention, CrossAttention, Experts, Mixer, Mlp, Router};
    use Projection::*;
    &[
        ("token_embd", None, None),
        ("patch_embd", None, None),
        ("class_embd", None, None),
        ("token_types", None, None),
        ("position_embd", None, None),
        ("token_embd_norm", None, None),
        ("per_layer", None, None),
        ("rope_", None, None),
        ("pre_ln", None, None),
        ("enc", None, None),
        ("dec", None, None),
        ("blk", None, None),
        ("ln1", None, None),
        ("attn_norm", None, None),
        ("attn_qkv", Some(Attention), Some(Qkv)),
        ("attn_q_a", Some(Attention), Some(QueryLatent)),
        ("attn_q", Some(Attention), Some(Query)),
        ("attn_kv_a", Some(Attention), Some(KvLatent)),
        ("attn_kv", Some(Attention), Some(Kv)),
        ("attn_k", Some(Attention), Some(Key)),
        ("attn_v", Some(Attention), Some(Value)),
        ("attn_", Some(Attention), None),
        ("attn_o", Some(Attention), Some(Output)),
        ("ssm_in", Some(Mixer), None),
        ("ssm_conv", Some(Mixer), None),
        ("ssm_", Some(Mixer), None),
        ("ssm_out", Some(Mixer), None),
        ("shortconv", Some(Mixer), None),
        ("time_mix", Some(Mixer), None),
        ("attn_output_norm", None, None),
        ("post_attention_norm", None, None),
        ("cross_attn_", Some(CrossAttention), None),
        ("cross_attn_q", Some(CrossAttention), Some(Query)),
        ("cross_attn_k", Some(CrossAttention), Some(Key)),
        ("cross_attn_v", Some(CrossAttention), Some(Value)),
        ("cross_attn_o", Some(CrossAttention), Some(Output)),
        ("ln2", None, None),
        ("ffn_norm", None, None),
        ("ffn_gate_inp", Some(Router), None),
        ("exp_probs_b", Some(Router), None),
        ("ffn_gate_up_exps", Some(Experts), Some(GateUp)),
        ("ffn_gate_exps", Some(Experts), Some(Gate)),
        ("ffn_up_exps", Some(Experts), Some(Up)),
        ("ffn_down_exps", Some(Experts), Some(Down)),
        ("ffn_gate", Some(Mlp), Some(Gate)),
        ("ffn_up", Some(Mlp), Some(Up)),
        ("ffn_down", Some(Mlp), Some(Down)),
        ("channel_mix", Some(Mlp), None),
        ("post_ffw_norm", None, None),
        ("layer_output_norm", None, None),
        ("nextn", None, None),
        ("post_ln", None, None),
        ("output_norm", None, None),
        ("mm", None, None),
        ("cls", None, None),
        ("output", None, None),
    ]
};

pub fn has_gguf_names(checkpoint: &Checkpoint) -> bool {
    checkpoint
        .entries
        .iter()
        .any(|entry| entry.name.starts_with("blk.") || entry.name.starts_with("token_embd."))
}

/// Returns the row of [`NAMES`] for one word of a name.
fn row_of(word: &str) -> Option<usize> {
    (0..NAMES.len()).filter(|&row| word.starts_with(NAMES[row].0)).max_by_key(|&row| NAMES[row].0.len())
}

/// Returns where a module of this name runs among its siblings: 0 is first, and 1 is last.
pub(super) fn place_of(word: &str) -> Option<f32> {
    row_of(word).map(|row| row as f32 / NAMES.len() as f32)
}

pub(super) fn facts_of(entry: &Entry, dimensions: &Dimensions) -> TensorFacts {
    let (module, leaf) = module_and_leaf(&entry.name);
    // Some tensors, such as `ssm_a`, have no ending.
    let module = if module == "blk" || module.is_empty() { leaf } else { module };
    let (_, block, projection) = row_of(module).map_or(("", None, None), |row| NAMES[row]);
    let is_of_experts = block == Some(Sublayer::Experts);
    let kind = match (&entry.shape[..], leaf) {
        _ if module.ends_with("norm") || module.starts_with("ln") || module.ends_with("_ln") => {
            LayerKind::Norm
        }
        (_, "bias") => LayerKind::Bias,
        _ if module.contains("conv1d") || module == "conv" || module == "patch_embd" => {
            LayerKind::Convolution
        }
        ([_, _], _) if module.ends_with("_embd") || module == "token_types" => LayerKind::Embedding,
        ([_, _], "weight") => LayerKind::Linear,
        ([_, _, _], _) if is_of_experts => LayerKind::Experts,
        _ => LayerKind::Other,
    };
    let first_axis = match module {
        "token_embd" | "per_layer_token_embd" => Some(Axis::Tokens),
        "output" if entry.name.starts_with("output.") => Some(Axis::Tokens),
        "position_embd" => Some(Axis::Positions),
        "ffn_gate_inp" => Some(Axis::Experts),
        _ => is_of_experts.then_some(Axis::Experts),
    };
    let mut facts = TensorFacts {
        kind,
        block,
        projection: projection.filter(|_| kind != LayerKind::Norm),
        axes: [first_axis, None, None],
        is_no_parameter: module.starts_with("rope_"),
        ..TensorFacts::default()
    };
    if let Some(axis) = facts.usual_head_axis() {
        let size = head_size(entry.shape.get(axis).copied().unwrap_or(0), &facts, dimensions);
        facts.set_heads(&entry.shape, axis, size.unwrap_or(0));
    }
    facts
}

/// Queries and outputs have all heads, whatever their size is in this layer.
fn head_size(length: u64, facts: &TensorFacts, dimensions: &Dimensions) -> Option<u64> {
    let of_all_heads =
        dimensions.heads.filter(|&heads| length.is_multiple_of(heads)).map(|heads| length / heads);
    match facts.projection? {
        Projection::Query | Projection::Output | Projection::Kv => of_all_heads,
        _ => dimensions.head_size,
    }
}
