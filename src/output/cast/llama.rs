//! What llama.cpp needs of the types in a GGUF.

use crate::checkpoint::Checkpoint;
use crate::dtype::DType;
use crate::format::{Entry, Format, gguf};
use crate::shape;

/// Parts of the names of tensors that its kernels read as F32, whatever the rest of the model is.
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

/// The same, for the architectures whose names start so.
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
];

pub fn needs_as_is(checkpoint: &Checkpoint, entry: &Entry) -> bool {
    let architecture = checkpoint.metadata.text(gguf::ARCHITECTURE).unwrap_or("");
    let own = BY_ARCHITECTURE.iter().filter(|row| architecture.starts_with(row.0)).flat_map(|row| row.1);
    let name = &*entry.name;
    let is_extra = name.ends_with(".bias")
        || name.contains('.') && checkpoint.format == Format::Gguf && !name.ends_with("weight");
    let is_vector = shape::squeezed(&entry.shape).len() < 2;
    is_vector || is_extra || SENSITIVE.iter().chain(own).any(|part| name.contains(part))
}

/// What it gives rows that are not whole blocks of `dtype`.
pub fn fallback(dtype: DType) -> DType {
    match dtype {
        DType::Q2_K | DType::Q3_K => DType::Q4_0,
        DType::Q4_K => DType::Q5_0,
        DType::Q5_K => DType::Q5_1,
        DType::Q6_K => DType::Q8_0,
        _ => DType::F16,
    }
}
