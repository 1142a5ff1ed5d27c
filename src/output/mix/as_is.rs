//! Which tensors llama.cpp needs in the type that they have.

use crate::checkpoint::Checkpoint;
use crate::format::{Entry, gguf};
use crate::importance::setting;
use crate::shape;

/// Substrings of the names of tensors that llama.cpp's kernels read as F32, whatever the rest of the model is.
#[rustfmt::skip]
const SENSITIVE: &[&str] = &[
    "_norm.weight", "ffn_gate_inp", "position_embd", "token_types", "ssm_conv1d", "shortconv.conv", "altup",
    "laurel", "per_layer_model_proj", "time_mix_first", "time_mix_w0", "time_mix_w1", "time_mix_w2",
    "time_mix_v0", "time_mix_v1", "time_mix_v2", "time_mix_a0", "time_mix_a1", "time_mix_a2", "time_mix_g1",
    "time_mix_g2", "time_mix_decay_w", "time_mix_lerp_fused", "attn_rel_b", ".rel_pos", ".patch_embd",
    "conv_dw", ".patch_merger", "ffn_gate_tid2eid", "engram_gate", "a.conv1d.", "conv2d_spatial",
    "a.gen.wav.quant.", "a.rvq.codebook", "mm.a.code_embd", "sam.pos_embd", "sam.neck.", "sam.net_",
    "indexer.k_proj", "indexer.q_proj",
];

/// More such substrings, each list for the architectures whose names have the given prefix.
#[rustfmt::skip]
const BY_ARCHITECTURE: &[(&str, &[&str])] = &[
    ("limite", &["attn_gate.weight", "attn_ve_gate", "mudd_"]),
    ("inkling2", &["_conv.weight", "_clip.weight", "_res_query", "attn_rel_bias", ".loop_"]),
    ("zaya1", &["ffn_router_", "cca_conv_grp"]),
    ("metis16", &["depth_mem_", "cont_", "stream_embd", "attn_pass_lora", "ffn_exp_embd", "hc_"]),
    ("kimi", &["indexer.attn_q_b", "indexer.attn_k", "indexer.proj"]),
    ("glm5", &[
        "hc_", "indexer.attn_q_b", "indexer.attn_k", "indexer.proj", "indexer_compressor_", "ssm_f_",
        "ssm_g_", "ssm_beta", "attn_kv_a_mqa", "attn_k_b", "attn_v_b",
    ]),
    ("xing4", &["hc_"]),
    ("vllm-decision", &["decision."]),
];

/// How the names of a GGUF's matrices end: those of a model, and the two factors of an adapter.
const MATRIX_ENDINGS: [&str; 3] = ["weight", ".lora_a", ".lora_b"];

/// Tells stacked experts, whose rows are at least one block long, from convolution kernels, which are a few taps wide.
const NARROWEST_MATRIX: u64 = 32;

/// Returns whether `checkpoint` is a language model with llama.cpp's keys, so that recipes apply to it.
pub fn is_for_llama_cpp(checkpoint: &Checkpoint) -> bool {
    setting(checkpoint, "block_count").is_some()
}

/// Returns whether llama.cpp needs `entry` to keep its type, as it does for norms, biases and routers.
pub fn needs_as_is(checkpoint: &Checkpoint, entry: &Entry) -> bool {
    let name = &*entry.name;
    if shape::squeezed(&entry.shape).len() < 2 || name.ends_with(".bias") {
        return true;
    }
    let is_other_parameter =
        name.contains('.') && !MATRIX_ENDINGS.iter().any(|ending| name.ends_with(ending));
    if is_other_parameter && (checkpoint.format.follows_ggml() || is_for_llama_cpp(checkpoint)) {
        return true;
    }
    let architecture = checkpoint.metadata.text(gguf::ARCHITECTURE).unwrap_or("");
    let own = BY_ARCHITECTURE.iter().filter(|(start, _)| architecture.starts_with(start));
    SENSITIVE.iter().chain(own.flat_map(|(_, parts)| *parts)).any(|part| name.contains(part))
}

/// Returns whether ggml restricts the type of `entry`.
pub fn is_special_to_ggml(model: &Checkpoint, entry: &Entry) -> bool {
    needs_as_is(model, entry) || is_kernel(entry)
}

/// Returns whether `entry` is a convolution kernel.
pub fn is_kernel(entry: &Entry) -> bool {
    let is_narrow = entry.shape.last().is_some_and(|&taps| taps < NARROWEST_MATRIX);
    let is_stack_of_factors = entry.name.contains("_exps");
    entry.shape.len() > 2 && !is_stack_of_factors && (is_narrow || entry.name.contains("conv"))
}
