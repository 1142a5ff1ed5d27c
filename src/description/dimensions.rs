//! The main sizes of a model, in one form for a folder and for a GGUF.

use serde_json::Value as Json;

use crate::atlas::transformers::Settings;
use crate::format::{Metadata, gguf};

/// The sizes of the part of a model that reads and writes text, or of the whole if it has one part.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Dimensions {
    pub layers: Option<u64>,
    pub width: Option<u64>,
    pub heads: Option<u64>,
    pub key_value_heads: Option<u64>,
    pub head_size: Option<u64>,
    /// The routed experts of a layer, and how many of them a token goes through.
    pub experts: Option<u64>,
    pub experts_used: Option<u64>,
    /// The longest context that it was made for.
    pub context: Option<u64>,
    /// How many values a recurrent layer keeps for each of its channels.
    pub(super) state_size: Option<u64>,
    /// How many layers at the end use the keys and values of earlier ones.
    pub(super) layers_sharing_cache: Option<u64>,
    /// How many layers at the end only draft further tokens.
    pub draft_layers: Option<u64>,
}

/// A setting under its key in a GGUF, without the architecture, and under its names in configs.
pub struct SettingNames {
    pub gguf: &'static str,
    pub config: &'static [&'static str],
}

const fn names(gguf: &'static str, config: &'static [&'static str]) -> SettingNames {
    SettingNames { gguf, config }
}

const LAYERS: SettingNames = names("block_count", &["num_hidden_layers", "n_layer", "num_layers"]);
const WIDTH: SettingNames = names("embedding_length", &["hidden_size", "n_embd", "d_model"]);
const HEADS: SettingNames = names("attention.head_count", &["num_attention_heads", "n_head"]);
const KEY_VALUE_HEADS: SettingNames = names("attention.head_count_kv", &["num_key_value_heads"]);
const HEAD_SIZE: SettingNames = names("attention.key_length", &["head_dim"]);
const EXPERTS: SettingNames =
    names("expert_count", &["num_local_experts", "num_experts", "n_routed_experts"]);
const EXPERTS_USED: SettingNames = names(
    "expert_used_count",
    &["num_experts_per_tok", "top_k_experts", "num_selected_experts", "moe_topk", "moe_top_k", "moe_k"],
);
const CONTEXT: SettingNames = names("context_length", &["max_position_embeddings", "n_positions"]);
const STATE_SIZE: SettingNames =
    names("ssm.state_size", &["state_size", "mamba_d_state", "ssm_state_size", "linear_key_head_dim"]);
const SHARING_CACHE: SettingNames = names("attention.shared_kv_layers", &["num_kv_shared_layers"]);
const DRAFT_LAYERS: SettingNames =
    names("nextn_predict_layers", &["num_nextn_predict_layers", "mtp_num_hidden_layers"]);

/// The settings that a comparison reports under one name, whatever the formats of its sides.
pub const COMMON_SETTINGS: &[SettingNames] = &[
    LAYERS,
    WIDTH,
    HEADS,
    KEY_VALUE_HEADS,
    HEAD_SIZE,
    EXPERTS,
    EXPERTS_USED,
    CONTEXT,
    DRAFT_LAYERS,
    names("feed_forward_length", &["intermediate_size", "n_inner", "d_ff"]),
    names("expert_feed_forward_length", &["moe_intermediate_size"]),
    names("expert_shared_feed_forward_length", &["shared_expert_intermediate_size"]),
    names("attention.sliding_window", &["sliding_window"]),
    names("attention.sliding_window_pattern", &["sliding_window_pattern"]),
    names("attention.causal", &["is_causal"]),
    names("attention.layer_norm_rms_epsilon", &["rms_norm_eps"]),
    names("attention.layer_norm_epsilon", &["layer_norm_epsilon", "layer_norm_eps"]),
    names(
        "rope.freq_base",
        &["rope_parameters.rope_theta", "rope_parameters.full_attention.rope_theta", "rope_theta"],
    ),
    names("rope.freq_base_swa", &["rope_parameters.sliding_attention.rope_theta"]),
    names("rope.scaling.type", &["rope_parameters.rope_type", "rope_parameters.full_attention.rope_type"]),
    names("rope.scaling.factor", &["rope_parameters.factor", "rope_parameters.full_attention.factor"]),
    names("rope.scaling.attn_factor", &["rope_parameters.attention_factor"]),
    names("rope.scaling.original_context_length", &["rope_parameters.original_max_position_embeddings"]),
];

impl Dimensions {
    pub(super) fn of_settings(settings: &Settings) -> Self {
        let text = settings.of_text();
        Self::read(|setting| setting.config.iter().find_map(|name| text.get(name).as_count()))
    }

    /// Reads a config that the atlas lacks, as it is written.
    pub(super) fn of_config(config: &Json) -> Self {
        let text = if config["text_config"].is_object() { &config["text_config"] } else { config };
        Self::read(|setting| setting.config.iter().find_map(|name| text[name].as_u64()))
    }

    pub(super) fn of_gguf(metadata: &Metadata) -> Self {
        let architecture = metadata.text(gguf::ARCHITECTURE).unwrap_or_default();
        Self::read(|setting| {
            let value = metadata.get(&format!("{architecture}.{}", setting.gguf))?;
            // A model of unlike layers has a number for each, and 0 where a layer has no such part.
            let largest = || Some(value.as_array()?.numbers().reduce(f64::max)? as u64);
            value.whole_number().or_else(largest)
        })
    }

    fn read(stated: impl Fn(&SettingNames) -> Option<u64>) -> Self {
        let count = |setting: SettingNames| stated(&setting).filter(|&count| count > 0);
        let (width, heads) = (count(WIDTH), count(HEADS));
        Self {
            layers: count(LAYERS),
            width,
            heads,
            key_value_heads: count(KEY_VALUE_HEADS).or(heads),
            head_size: count(HEAD_SIZE).or(width.zip(heads).map(|(width, heads)| width / heads)),
            experts: count(EXPERTS),
            experts_used: count(EXPERTS_USED),
            context: count(CONTEXT),
            state_size: count(STATE_SIZE),
            layers_sharing_cache: count(SHARING_CACHE),
            draft_layers: count(DRAFT_LAYERS),
        }
    }
}
