//! Reads [`Settings`] from a configuration or a GGUF header, with what their loaders take for granted.

use serde_json::Value as Json;

use super::config::{Config, table_object};
use super::settings::{DENSE_LAYERS, Settings, key};
use super::table::Family;
use super::{rope, tables};
use crate::checkpoint::companions::tokenizer;
use crate::format::metadata::Value;
use crate::format::{Metadata, gguf};

/// Whole numbers, each with the names that configurations have for it.
const COUNTS: &[(&str, &[&str])] = &[
    (key::LAYERS, &["num_hidden_layers", "n_layer", "n_layers", "num_layers"]),
    (key::CONTEXT, &["max_position_embeddings", "n_positions"]),
    (key::WIDTH, &["hidden_size", "n_embd", "d_model"]),
    (key::INNER, &["intermediate_size", "n_inner", "d_ff"]),
    (key::TOKENS, &["vocab_size"]),
    (key::HEADS, &["num_attention_heads", "n_head", "n_heads"]),
    (key::KEY_HEADS, &["num_key_value_heads"]),
    (key::KEY_LENGTH, &["head_dim"]),
    (key::WINDOW, &["sliding_window"]),
    (key::WINDOW_PATTERN, &["sliding_window_pattern"]),
    (key::EXPERTS, &["num_local_experts", "num_experts", "n_routed_experts"]),
    (key::EXPERTS_USED, &["num_experts_per_tok"]),
    (key::EXPERT_INNER, &["moe_intermediate_size"]),
    (key::SHARED_INNER, &["shared_expert_intermediate_size"]),
    (key::DRAFT_LAYERS, &["num_nextn_predict_layers"]),
];

const REALS: &[(&str, &[&str])] = &[
    (key::RMS_EPSILON, &["rms_norm_eps"]),
    (key::EPSILON, &["layer_norm_epsilon", "layer_norm_eps"]),
    (key::ATTENTION_CAP, &["attn_logit_softcapping"]),
    (key::LOGIT_CAP, &["final_logit_softcapping"]),
];

/// Where a configuration turns a feature off with null, a GGUF has 0.
const ZERO_WHEN_NULL: &[&str] = &[key::WINDOW, key::ATTENTION_CAP, key::LOGIT_CAP];

/// What transformers works out for every family, so that the tables give no default for it.
const DERIVED: &[&str] = &[key::KEY_HEADS, key::KEY_LENGTH, key::INNER];

/// transformers heeds it in every family, whether or not the family's class names it.
const IS_CAUSAL: &str = "is_causal";

/// llama.cpp's base where a GGUF names none.
const USUAL_ROPE_BASE: f64 = 10_000.0;

impl Settings {
    /// Of a known family, only the settings that transformers reads for it.
    pub fn of_config(config: &Config) -> Self {
        let mut settings = Self::default();
        let is_read = |name: &&str| config.family.is_none() || config.defaults.contains_key(*name);
        let mut taken: Vec<&str> = [rope::SETTINGS, &[IS_CAUSAL]].concat();
        for (table, is_count) in [(COUNTS, true), (REALS, false)] {
            for (key, names) in table {
                taken.extend(*names);
                if DERIVED.contains(key) || names.iter().any(is_read) {
                    settings.take(config, key, names, is_count);
                }
            }
        }
        for name in config.values.keys().chain(config.defaults.keys()).map(String::as_str) {
            if !taken.contains(&name) && (is_read(&name) || name == "vision_config") {
                settings.set(name, Value::from_json(config.get(name).clone()));
            }
        }
        if let Some(Value::Json(Json::Array(layers))) = settings.0.get_mut(DENSE_LAYERS) {
            layers.sort_by_key(Json::as_u64);
        }
        let is_decoder = config.family.is_some() || config.is_causal();
        let looks_both_ways = *config.get("use_bidirectional_attention") == true;
        let is_causal = config.get(IS_CAUSAL).as_bool().or(is_decoder.then_some(!looks_both_ways));
        settings.imply(key::CAUSAL, is_causal.map(Value::flag));
        rope::read(config, &mut settings);
        if let Some(family) = config.family {
            (family.settle)(&mut settings);
            settings.derive_heads();
            rope::derive_length(config, &mut settings);
        }
        settings
    }

    fn take(&mut self, config: &Config, key: &str, names: &[&str], is_count: bool) {
        let given = names.iter().filter_map(|name| config.values.get(*name));
        let default = || names.iter().find_map(|name| config.defaults.get(*name));
        let Some(json) = given.min_by_key(|json| json.is_null()).or_else(default) else { return };
        let number = json.as_f64().or((json.is_null() && ZERO_WHEN_NULL.contains(&key)).then_some(0.0));
        match number {
            Some(number) if !is_count => self.set_real(key, number),
            Some(number) if number >= 0.0 && number.fract() == 0.0 => self.set_count(key, number as u64),
            _ if json.is_null() => {}
            _ => self.set(key, Value::Json(json.clone())),
        }
    }

    /// With what llama.cpp takes for the keys that are absent, as far as that is known.
    pub fn of_gguf(metadata: &Metadata) -> Self {
        let architecture = metadata.text(gguf::ARCHITECTURE).unwrap_or_default();
        let mut settings = Self::default();
        for (key, value) in metadata.distinct() {
            if let Some(key) = key.strip_prefix(architecture).and_then(|rest| rest.strip_prefix('.')) {
                settings.set(key, value.clone());
            }
        }
        if let Some(tokens) = metadata.array(tokenizer::key::TOKENS) {
            settings.set_count(key::TOKENS, tokens.len() as u64);
        }
        if settings.get(key::LAYERS).is_some() {
            settings.add_implied(tables::by_architecture(architecture));
        }
        settings
    }

    pub fn add_implied(&mut self, family: Option<&Family>) {
        rope::settle_gguf_scaling(self);
        let Some(family) = family.filter(|family| !family.model_types.is_empty()) else { return };
        self.derive_heads();
        self.imply(key::CAUSAL, Some(Value::flag(true)));
        for (key, json) in table_object(family.implied) {
            self.0.entry(key).or_insert(Value::Json(json));
        }
        if !family.scalings.is_empty() {
            self.imply(key::ROPE_BASE, Some(Value::f32(USUAL_ROPE_BASE as f32)));
            self.imply(key::ATTENTION_FACTOR, Some(Value::f32(1.0)));
            self.imply(key::ROPE_LENGTH, self.get(key::KEY_LENGTH).cloned());
        }
    }

    fn derive_heads(&mut self) {
        self.imply(key::KEY_HEADS, self.get(key::HEADS).cloned());
        self.imply(key::KEY_LENGTH, self.width_per_head().map(Value::count));
        self.imply(key::VALUE_LENGTH, self.get(key::KEY_LENGTH).cloned());
    }
}
