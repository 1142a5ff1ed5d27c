//! Llama, Mistral and Mixtral, and the architectures that have their names and layouts.

use super::common::*;
use crate::family::table::{Bias, Conversion, Family, ModelType, Rule, spelling};

const ATTENTION_BIAS: Bias = Bias::If("attention_bias");
const FORWARD_BIAS: Bias = Bias::If("mlp_bias");

const LAYER: &[Rule] = &[
    QUERY.changed(Conversion::PermuteQueries).with_bias(ATTENTION_BIAS),
    KEY.changed(Conversion::PermuteKeys).with_bias(ATTENTION_BIAS),
    VALUE.with_bias(ATTENTION_BIAS),
    OUTPUT.with_bias(ATTENTION_BIAS),
    GATE.with_bias(FORWARD_BIAS),
    UP.with_bias(FORWARD_BIAS),
    DOWN.with_bias(FORWARD_BIAS),
];

/// Meta's and Mistral's own files, whose rows are in llama.cpp's order already.
const CONSOLIDATED: &[Rule] = &[
    spelling("tok_embeddings", "token_embd").changed(Conversion::Vocabulary),
    spelling("output", "output").changed(Conversion::Vocabulary),
    spelling("layers.#.attention_norm", "blk.#.attn_norm"),
    spelling("layers.#.ffn_norm", "blk.#.ffn_norm"),
    spelling("layers.#.attention.wq", "blk.#.attn_q"),
    spelling("layers.#.attention.wk", "blk.#.attn_k"),
    spelling("layers.#.attention.wv", "blk.#.attn_v"),
    spelling("layers.#.attention.wo", "blk.#.attn_output"),
    spelling("layers.#.feed_forward.w1", "blk.#.ffn_gate"),
    spelling("layers.#.feed_forward.w2", "blk.#.ffn_down"),
    spelling("layers.#.feed_forward.w3", "blk.#.ffn_up"),
    spelling("layers.#.feed_forward.gate", "blk.#.ffn_gate_inp"),
    spelling("layers.#.feed_forward.experts.#.w1", "blk.#.ffn_gate_exps"),
    spelling("layers.#.feed_forward.experts.#.w2", "blk.#.ffn_down_exps"),
    spelling("layers.#.feed_forward.experts.#.w3", "blk.#.ffn_up_exps"),
];

const RULES: &[&[Rule]] = &[FRAME, LAYER, NUMBERED_EXPERTS, EXPERTS, FUSED_EXPERTS, CONSOLIDATED];

const LLAMA: ModelType = ModelType {
    names: &["llama"],
    class: "Llama",
    defaults: r#"{
        "vocab_size": 32000, "hidden_size": 4096, "intermediate_size": 11008, "num_hidden_layers": 32,
        "num_attention_heads": 32, "max_position_embeddings": 2048, "rms_norm_eps": 1e-6, "rope_theta": 1e4,
        "hidden_act": "silu", "attention_bias": false, "mlp_bias": false, "tie_word_embeddings": false,
        "bos_token_id": 1, "eos_token_id": 2
    }"#,
};

const MISTRAL: ModelType = ModelType {
    names: &["mistral"],
    class: "Mistral",
    defaults: r#"{
        "vocab_size": 32000, "hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32,
        "num_attention_heads": 32, "num_key_value_heads": 8, "max_position_embeddings": 131072,
        "rms_norm_eps": 1e-6, "rope_theta": 1e4, "sliding_window": 4096, "hidden_act": "silu",
        "tie_word_embeddings": false, "bos_token_id": 1, "eos_token_id": 2
    }"#,
};

const MIXTRAL: ModelType = ModelType {
    names: &["mixtral"],
    class: "Mixtral",
    defaults: r#"{
        "vocab_size": 32000, "hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32,
        "num_attention_heads": 32, "num_key_value_heads": 8, "max_position_embeddings": 131072,
        "rms_norm_eps": 1e-5, "rope_theta": 1e6, "sliding_window": null, "hidden_act": "silu",
        "num_local_experts": 8, "num_experts_per_tok": 2, "tie_word_embeddings": false,
        "bos_token_id": 1, "eos_token_id": 2
    }"#,
};

pub const FAMILIES: &[Family] = &[
    Family {
        architecture: "llama",
        rules: RULES,
        model_types: &[LLAMA, MISTRAL, MIXTRAL],
        scalings: &["linear", "yarn", "llama3"],
        limits: |settings, notes| {
            note_unused_window(settings, notes);
            Ok(())
        },
        ..Family::USUAL
    },
    Family { architecture: "mistral3", rules: RULES, ..Family::USUAL },
    Family { architecture: "smollm3", rules: RULES, ..Family::USUAL },
    Family { architecture: "granite", rules: RULES, ..Family::USUAL },
    Family { architecture: "arcee", rules: RULES, ..Family::USUAL },
];
