//! Phi-3 and Phi-4, whose projections are fused and stay so.

use super::common::*;
use crate::family::settings::Dim::*;
use crate::family::settings::{Settings, key};
use crate::family::table::{Family, ModelType, Rule, tensor};

const LAYER: &[Rule] = &[
    tensor("layers.#.self_attn.qkv_proj", "blk.#.attn_qkv", &[QueriesKeysValues, Width]),
    OUTPUT,
    tensor("layers.#.mlp.gate_up_proj", "blk.#.ffn_up", &[TwiceInner, Width]),
    DOWN,
];

const PHI_3: ModelType = ModelType {
    names: &["phi3"],
    class: "Phi3",
    defaults: r#"{
        "vocab_size": 32064, "hidden_size": 3072, "intermediate_size": 8192, "num_hidden_layers": 32,
        "num_attention_heads": 32, "max_position_embeddings": 4096, "original_max_position_embeddings": 4096,
        "rms_norm_eps": 1e-5, "rope_theta": 1e4, "partial_rotary_factor": 1.0, "sliding_window": null,
        "hidden_act": "silu", "tie_word_embeddings": false,
        "bos_token_id": 1, "eos_token_id": 32000, "pad_token_id": 32000
    }"#,
};

/// Its first releases said `yarn` for what is now `longrope`.
fn settle(settings: &mut Settings) {
    if settings.text(key::SCALING) == Some("yarn") {
        settings.set_text(key::SCALING, "longrope");
    }
}

pub const FAMILIES: &[Family] = &[Family {
    architecture: "phi3",
    rules: &[FRAME, LAYER],
    model_types: &[PHI_3],
    keys: &[key::WINDOW, key::ORIGINAL_CONTEXT],
    scalings: &["longrope"],
    settle,
    limits: |settings, notes| {
        note_unused_window(settings, notes);
        require_even_heads(settings)
    },
    ..Family::USUAL
}];
