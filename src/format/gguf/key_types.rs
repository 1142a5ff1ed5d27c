//! The types that llama.cpp insists on for its settings. It refuses a model that has one in any other.

use crate::format::metadata::Scalar;

/// Keys that follow the architecture's name, as in `llama.block_count`. Some may instead be a list with an item for
/// each layer.
#[rustfmt::skip]
const OF_ARCHITECTURE: &[(Scalar, &[&str])] = &[
    (Scalar::U32, &[
        "block_count", "context_length", "embedding_length", "feed_forward_length", "expert_count",
        "expert_used_count", "pooling_type", "attention.head_count", "attention.head_count_kv",
        "attention.key_length", "attention.value_length", "attention.sliding_window", "rope.dimension_count",
        "rope.scaling.original_context_length",
    ]),
    (Scalar::F32, &[
        "attention.layer_norm_epsilon", "attention.layer_norm_rms_epsilon", "attention.scale",
        "attn_logit_softcapping", "final_logit_softcapping", "rope.freq_base", "rope.freq_base_swa",
        "rope.scale_linear", "rope.scaling.factor", "rope.scaling.attn_factor",
    ]),
    (Scalar::Bool, &["attention.causal", "rope.scaling.finetuned"]),
];

#[rustfmt::skip]
const OF_TOKENIZER: &[(Scalar, &[&str])] = &[
    (Scalar::U32, &[
        "bos_token_id", "eos_token_id", "eot_token_id", "eom_token_id", "unknown_token_id", "seperator_token_id",
        "padding_token_id", "mask_token_id",
    ]),
    (Scalar::Bool, &["add_bos_token", "add_eos_token", "add_sep_token", "add_space_prefix"]),
];

/// Returns the type that llama.cpp requires for `key` in a model of `architecture`, if it is known.
pub fn required_type(architecture: &str, key: &str) -> Option<Scalar> {
    let (table, name) = match key.strip_prefix("tokenizer.ggml.") {
        Some(name) => (OF_TOKENIZER, name),
        None => (OF_ARCHITECTURE, key.strip_prefix(architecture)?.strip_prefix('.')?),
    };
    table.iter().find(|(_, names)| names.contains(&name)).map(|(scalar, _)| *scalar)
}
