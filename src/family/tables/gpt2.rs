//! GPT-2, whose projections are stored transposed.

use super::common::HEAD;
use crate::family::settings::Dim::*;
use crate::family::settings::{Settings, key};
use crate::family::table::Bias::Always;
use crate::family::table::Conversion::{Transpose, Vocabulary};
use crate::family::table::{Family, ModelType, Rule, tensor};

const RULES: &[Rule] = &[
    tensor("wte", "token_embd", &[Tokens, Width]).changed(Vocabulary),
    tensor("wpe", "position_embd", &[Positions, Width]),
    HEAD,
    tensor("ln_f", "output_norm", &[Width]).with_bias(Always),
    tensor("h.#.ln_1", "blk.#.attn_norm", &[Width]).with_bias(Always),
    tensor("h.#.ln_2", "blk.#.ffn_norm", &[Width]).with_bias(Always),
    tensor("h.#.attn.c_attn", "blk.#.attn_qkv", &[QueriesKeysValues, Width])
        .changed(Transpose)
        .with_bias(Always),
    tensor("h.#.attn.c_proj", "blk.#.attn_output", &[Width, Width]).changed(Transpose).with_bias(Always),
    tensor("h.#.mlp.c_fc", "blk.#.ffn_up", &[Inner, Width]).changed(Transpose).with_bias(Always),
    tensor("h.#.mlp.c_proj", "blk.#.ffn_down", &[Width, Inner]).changed(Transpose).with_bias(Always),
];

const GPT_2: ModelType = ModelType {
    names: &["gpt2"],
    class: "GPT2",
    defaults: r#"{
        "vocab_size": 50257, "n_positions": 1024, "n_embd": 768, "n_layer": 12, "n_head": 12,
        "layer_norm_epsilon": 1e-5, "activation_function": "gelu_new", "scale_attn_weights": true,
        "scale_attn_by_inverse_layer_idx": false, "add_cross_attention": false, "tie_word_embeddings": true,
        "bos_token_id": 50256, "eos_token_id": 50256
    }"#,
};

fn settle(settings: &mut Settings) {
    if let (None, Some(width)) = (settings.count(key::INNER), settings.count(key::WIDTH)) {
        settings.set_count(key::INNER, width.saturating_mul(4));
    }
}

pub const FAMILIES: &[Family] = &[Family {
    architecture: "gpt2",
    rules: &[RULES],
    model_types: &[GPT_2],
    built_in: r#"{
        "activation_function": ["gelu_new", "gelu_pytorch_tanh", "gelu_fast"], "scale_attn_weights": [true],
        "scale_attn_by_inverse_layer_idx": [false], "add_cross_attention": [false]
    }"#,
    scalings: &[],
    settle,
    ..Family::USUAL
}];
