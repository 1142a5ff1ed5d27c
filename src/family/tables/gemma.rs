//! Gemma 1, 2 and 3. Their norms scale by 1 + w, and llama.cpp holds the sum.

use super::common::*;
use crate::error::{Result, bail};
use crate::family::settings::Dim::Width;
use crate::family::settings::{Settings, key};
use crate::family::table::Conversion::AddOne;
use crate::family::table::{Family, Head, ModelType, Rule, tensor};

#[rustfmt::skip]
const SHARED: &[Rule] = &[
    EMBEDDING, HEAD, LAST_NORM.changed(AddOne), ATTENTION_NORM.changed(AddOne),
    QUERY, KEY, VALUE, OUTPUT, GATE, UP, DOWN,
];

const SANDWICH_NORMS: &[Rule] = &[
    tensor("layers.#.post_attention_layernorm", "blk.#.post_attention_norm", &[Width]).changed(AddOne),
    tensor("layers.#.pre_feedforward_layernorm", "blk.#.ffn_norm", &[Width]).changed(AddOne),
    tensor("layers.#.post_feedforward_layernorm", "blk.#.post_ffw_norm", &[Width]).changed(AddOne),
];

const GEMMA_1: ModelType = ModelType {
    names: &["gemma"],
    class: "Gemma",
    defaults: r#"{
        "vocab_size": 256000, "hidden_size": 3072, "intermediate_size": 24576, "num_hidden_layers": 28,
        "num_attention_heads": 16, "num_key_value_heads": 16, "head_dim": 256, "max_position_embeddings": 8192,
        "rms_norm_eps": 1e-6, "rope_theta": 1e4, "hidden_act": "gelu_pytorch_tanh",
        "use_bidirectional_attention": false, "tie_word_embeddings": true,
        "pad_token_id": 0, "eos_token_id": 1, "bos_token_id": 2
    }"#,
};

const GEMMA_2: ModelType = ModelType {
    names: &["gemma2"],
    class: "Gemma2",
    defaults: r#"{
        "vocab_size": 256000, "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26,
        "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "max_position_embeddings": 8192,
        "rms_norm_eps": 1e-6, "rope_theta": 1e4, "hidden_activation": "gelu_pytorch_tanh",
        "query_pre_attn_scalar": 256, "sliding_window": 4096, "sliding_window_pattern": 2, "layer_types": null,
        "final_logit_softcapping": 30.0, "attn_logit_softcapping": 50.0,
        "use_bidirectional_attention": false, "tie_word_embeddings": true,
        "pad_token_id": 0, "eos_token_id": 1, "bos_token_id": 2
    }"#,
};

const GEMMA_3: ModelType = ModelType {
    names: &["gemma3_text", "gemma3"],
    class: "Gemma3",
    defaults: r#"{
        "vocab_size": 262208, "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26,
        "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "max_position_embeddings": 131072,
        "rms_norm_eps": 1e-6, "rope_theta": 1e6, "rope_local_base_freq": 1e4,
        "hidden_activation": "gelu_pytorch_tanh", "query_pre_attn_scalar": 256, "sliding_window": 4096,
        "sliding_window_pattern": 6, "layer_types": null,
        "final_logit_softcapping": null, "attn_logit_softcapping": null,
        "use_bidirectional_attention": false, "tie_word_embeddings": true,
        "pad_token_id": 0, "eos_token_id": 1, "bos_token_id": 2
    }"#,
};

/// Gemma 1 was published with `gelu`, by which it meant the approximation.
const BUILT_IN: &str = r#"{
    "hidden_act": ["gelu_pytorch_tanh", "gelu", "gelu_new"],
    "hidden_activation": ["gelu_pytorch_tanh", "gelu_new"],
    "use_bidirectional_attention": [false, null]
}"#;

const GEMMA_2_27B_LAYERS: u64 = 46;
const GEMMA_3_27B_LAYERS: u64 = 62;

/// Every so many layers, one sees past the window. Newer configurations list the layers instead.
fn settle(settings: &mut Settings) {
    let Some(types) = settings.json("layer_types").as_array() else {
        settings.remove("layer_types");
        return;
    };
    let fits = |period: &u64| {
        (1..).zip(types).all(|(layer, kind)| (layer % period == 0) == (kind == "full_attention"))
    };
    let first_full = types.iter().position(|kind| kind == "full_attention").unwrap_or(types.len());
    let stated = settings.count(key::WINDOW_PATTERN).filter(|&period| period > 0);
    if let Some(period) = stated.into_iter().chain([first_full as u64 + 1]).find(fits) {
        settings.set_count(key::WINDOW_PATTERN, period);
        settings.remove("layer_types");
    }
}

/// llama.cpp reads no scale for the queries. It knows the 27B model, which has its own, by its `large_layers`.
fn limits(settings: &Settings, large_layers: u64, notes: &mut Vec<String>) -> Result<()> {
    if !settings.json("layer_types").is_null() {
        bail!("its `layer_types` do not repeat evenly, as llama.cpp needs them to");
    }
    let is_large = settings.count(key::LAYERS) == Some(large_layers);
    let scale = if is_large { settings.width_per_head() } else { settings.count(key::KEY_LENGTH) };
    if let Some(scale) = scale
        && settings.real("query_pre_attn_scalar") != Some(scale as f64)
    {
        notes.push(format!(
            "llama.cpp runs it as if `query_pre_attn_scalar` were {scale}, so it differs from transformers"
        ));
    }
    Ok(())
}

const GEMMA: Family = Family { built_in: BUILT_IN, head: Head::Refused, ..Family::USUAL };

pub const FAMILIES: &[Family] = &[
    Family {
        architecture: "gemma",
        rules: &[SHARED, &[FORWARD_NORM.changed(AddOne)]],
        model_types: &[GEMMA_1],
        ..GEMMA
    },
    Family {
        architecture: "gemma2",
        rules: &[SHARED, SANDWICH_NORMS],
        model_types: &[GEMMA_2],
        keys: &[key::WINDOW, key::WINDOW_PATTERN, key::ATTENTION_CAP, key::LOGIT_CAP],
        implied: r#"{
            "attention.sliding_window": 4096, "attention.sliding_window_pattern": 2,
            "attn_logit_softcapping": 50.0, "final_logit_softcapping": 30.0
        }"#,
        settle,
        limits: |settings, notes| {
            if [key::ATTENTION_CAP, key::LOGIT_CAP].iter().any(|cap| settings.real(cap) == Some(0.0)) {
                bail!(
                    "llama.cpp needs both `attn_logit_softcapping` and `final_logit_softcapping` in Gemma 2"
                );
            }
            limits(settings, GEMMA_2_27B_LAYERS, notes)
        },
        ..GEMMA
    },
    Family {
        architecture: "gemma3",
        rules: &[SHARED, SANDWICH_NORMS, &[QUERY_NORM.changed(AddOne), KEY_NORM.changed(AddOne)]],
        model_types: &[GEMMA_3],
        keys: &[key::WINDOW, key::WINDOW_PATTERN, key::WINDOW_ROPE_BASE, key::LOGIT_CAP],
        implied: r#"{
            "attention.sliding_window": 0, "attention.sliding_window_pattern": 6, "rope.freq_base_swa": 1e4,
            "final_logit_softcapping": 0.0
        }"#,
        head: Head::Optional,
        settle,
        limits: |settings, notes| {
            if settings.real(key::ATTENTION_CAP) != Some(0.0) {
                bail!("llama.cpp has no `attn_logit_softcapping` in Gemma 3");
            }
            limits(settings, GEMMA_3_27B_LAYERS, notes)
        },
        ..GEMMA
    },
];
