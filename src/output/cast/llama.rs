//! What llama.cpp needs of the types in a GGUF.

use crate::dtype::DType;
use crate::format::Entry;
use crate::shape;

/// Parts of the names of tensors that its kernels read as F32, whatever the rest of the model is.
#[rustfmt::skip]
const SENSITIVE: &[&str] = &[
    "_norm.weight", "ffn_gate_inp", "position_embd", "token_types", "ssm_conv1d", "shortconv.conv", "altup",
    "laurel", "per_layer_model_proj", "time_mix_first", "time_mix_w0", "time_mix_w1", "time_mix_w2", "time_mix_v0",
    "time_mix_v1", "time_mix_v2", "time_mix_a0", "time_mix_a1", "time_mix_a2", "time_mix_g1", "time_mix_g2",
    "time_mix_decay_w", "time_mix_lerp_fused", "attn_rel_b", ".rel_pos", ".patch_embd", "conv_dw",
];

pub fn needs_as_is(entry: &Entry) -> bool {
    let name = &*entry.name;
    let is_extra = name.ends_with(".bias") || name.contains("blk.") && !name.ends_with("weight");
    let is_vector = shape::squeezed(&entry.shape).len() < 2;
    is_vector || is_extra || SENSITIVE.iter().any(|part| name.contains(part))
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
