//! Qwen 2 and 3, dense and with experts.

use super::common::*;
use crate::error::{Result, bail};
use crate::family::settings::Dim::*;
use crate::family::settings::{Settings, key};
use crate::family::table::Layers::WithExperts;
use crate::family::table::{Bias, Family, Head, ModelType, Rule, tensor};

const BIAS_2: Bias = Bias::If("qkv_bias");
const BIAS_3: Bias = Bias::If("attention_bias");

const LAYER_2: &[Rule] =
    &[QUERY.with_bias(BIAS_2), KEY.with_bias(BIAS_2), VALUE.with_bias(BIAS_2), OUTPUT, GATE, UP, DOWN];

#[rustfmt::skip]
const LAYER_3: &[Rule] = &[
    QUERY.with_bias(BIAS_3), KEY.with_bias(BIAS_3), VALUE.with_bias(BIAS_3), OUTPUT, QUERY_NORM, KEY_NORM,
    GATE, UP, DOWN,
];

const SHARED_EXPERT: &[Rule] = &[
    tensor("layers.#.mlp.shared_expert.gate_proj", "blk.#.ffn_gate_shexp", &[SharedInner, Width])
        .only_in(WithExperts),
    tensor("layers.#.mlp.shared_expert.up_proj", "blk.#.ffn_up_shexp", &[SharedInner, Width])
        .only_in(WithExperts),
    tensor("layers.#.mlp.shared_expert.down_proj", "blk.#.ffn_down_shexp", &[Width, SharedInner])
        .only_in(WithExperts),
    tensor("layers.#.mlp.shared_expert_gate", "blk.#.ffn_gate_inp_shexp", &[One, Width]).only_in(WithExperts),
];

const QWEN_2: ModelType = ModelType {
    names: &["qwen2"],
    class: "Qwen2",
    defaults: r#"{
        "vocab_size": 151936, "hidden_size": 4096, "intermediate_size": 22016, "num_hidden_layers": 32,
        "num_attention_heads": 32, "num_key_value_heads": 32, "max_position_embeddings": 32768,
        "rms_norm_eps": 1e-6, "rope_theta": 1e4, "hidden_act": "silu", "qkv_bias": true,
        "use_sliding_window": false, "sliding_window": 4096, "max_window_layers": 28,
        "tie_word_embeddings": false
    }"#,
};

const QWEN_2_MOE: ModelType = ModelType {
    names: &["qwen2_moe"],
    class: "Qwen2Moe",
    defaults: r#"{
        "vocab_size": 151936, "hidden_size": 2048, "intermediate_size": 5632, "num_hidden_layers": 24,
        "num_attention_heads": 16, "num_key_value_heads": 16, "max_position_embeddings": 32768,
        "rms_norm_eps": 1e-6, "rope_theta": 1e4, "hidden_act": "silu", "qkv_bias": true,
        "use_sliding_window": false, "sliding_window": 4096, "max_window_layers": 28,
        "num_experts": 60, "num_experts_per_tok": 4, "moe_intermediate_size": 1408,
        "shared_expert_intermediate_size": 5632, "norm_topk_prob": false, "decoder_sparse_step": 1,
        "mlp_only_layers": [], "tie_word_embeddings": false
    }"#,
};

const QWEN_3: ModelType = ModelType {
    names: &["qwen3"],
    class: "Qwen3",
    defaults: r#"{
        "vocab_size": 151936, "hidden_size": 4096, "intermediate_size": 22016, "num_hidden_layers": 32,
        "num_attention_heads": 32, "num_key_value_heads": 32, "head_dim": 128, "max_position_embeddings": 32768,
        "rms_norm_eps": 1e-6, "rope_theta": 1e4, "hidden_act": "silu", "attention_bias": false,
        "use_sliding_window": false, "sliding_window": 4096, "max_window_layers": 28,
        "tie_word_embeddings": false
    }"#,
};

const QWEN_3_MOE: ModelType = ModelType {
    names: &["qwen3_moe"],
    class: "Qwen3Moe",
    defaults: r#"{
        "vocab_size": 151936, "hidden_size": 2048, "intermediate_size": 6144, "num_hidden_layers": 24,
        "num_attention_heads": 32, "num_key_value_heads": 4, "max_position_embeddings": 32768,
        "rms_norm_eps": 1e-6, "rope_theta": 1e4, "hidden_act": "silu", "attention_bias": false,
        "use_sliding_window": false, "sliding_window": 4096,
        "num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 768, "norm_topk_prob": false,
        "decoder_sparse_step": 1, "mlp_only_layers": [], "tie_word_embeddings": false
    }"#,
};

const ALL_LAYERS_SPARSE: &str =
    r#"{"hidden_act": ["silu", "swish"], "decoder_sparse_step": [1], "mlp_only_layers": [[], null]}"#;

/// The window is named in every configuration, and used only by the layers that are told to.
fn settle(settings: &mut Settings) {
    let first_windowed = settings.count("max_window_layers").unwrap_or(0);
    let is_dense = settings.count(key::EXPERTS).is_none();
    let is_past_the_end = is_dense && Some(first_windowed) >= settings.count(key::LAYERS);
    if !settings.is_on("use_sliding_window") || is_past_the_end {
        settings.set_count(key::WINDOW, 0);
        settings.remove("max_window_layers");
    }
    settings.remove("use_sliding_window");
}

fn require_no_window(settings: &Settings) -> Result<()> {
    if narrowing_window(settings).is_some() {
        bail!("`use_sliding_window` is true, and llama.cpp has no sliding window for this family");
    }
    Ok(())
}

/// llama.cpp does as the published models of each family do, and reads no setting.
fn note_routing(settings: &Settings, is_normalized: bool, notes: &mut Vec<String>) {
    if settings.is_on("norm_topk_prob") != is_normalized {
        notes.push(format!(
            "llama.cpp runs this family as if `norm_topk_prob` were {is_normalized}, so it differs from transformers"
        ));
    }
}

pub const FAMILIES: &[Family] = &[
    Family {
        architecture: "qwen2",
        rules: &[FRAME, LAYER_2],
        model_types: &[QWEN_2],
        settle,
        limits: |settings, _| {
            require_even_heads(settings)?;
            require_no_window(settings)
        },
        ..Family::USUAL
    },
    Family {
        architecture: "qwen2moe",
        rules: &[FRAME, LAYER_2, EXPERTS, FUSED_EXPERTS, SHARED_EXPERT],
        model_types: &[QWEN_2_MOE],
        built_in: ALL_LAYERS_SPARSE,
        head: Head::Required,
        settle,
        limits: |settings, notes| {
            note_routing(settings, false, notes);
            require_even_heads(settings)?;
            require_no_window(settings)
        },
        ..Family::USUAL
    },
    Family {
        architecture: "qwen3",
        rules: &[FRAME, LAYER_3],
        model_types: &[QWEN_3],
        settle,
        limits: |settings, _| require_no_window(settings),
        ..Family::USUAL
    },
    Family {
        architecture: "qwen3moe",
        rules: &[FRAME, LAYER_3, EXPERTS, FUSED_EXPERTS],
        model_types: &[QWEN_3_MOE],
        built_in: ALL_LAYERS_SPARSE,
        settle,
        limits: |settings, notes| {
            note_routing(settings, true, notes);
            require_no_window(settings)
        },
        ..Family::USUAL
    },
];
