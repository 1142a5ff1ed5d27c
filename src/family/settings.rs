//! The settings of a model under one set of names, GGUF's, whether they came from a header or a configuration.

use std::collections::BTreeMap;

use serde_json::Value as Json;

use super::config::{Config, table_object};
use super::table::{Dim, Family};
use super::{rope, tables};
use crate::checkpoint::companions::tokenizer;
use crate::format::metadata::Value;
use crate::format::{Metadata, gguf};

/// GGUF's keys, without the architecture that they start with.
pub(super) mod key {
    pub const LAYERS: &str = "block_count";
    pub const CONTEXT: &str = "context_length";
    pub const WIDTH: &str = "embedding_length";
    pub const INNER: &str = "feed_forward_length";
    pub const TOKENS: &str = "vocab_size";
    pub const HEADS: &str = "attention.head_count";
    pub const KEY_HEADS: &str = "attention.head_count_kv";
    pub const KEY_LENGTH: &str = "attention.key_length";
    pub const VALUE_LENGTH: &str = "attention.value_length";
    pub const RMS_EPSILON: &str = "attention.layer_norm_rms_epsilon";
    pub const EPSILON: &str = "attention.layer_norm_epsilon";
    pub const WINDOW: &str = "attention.sliding_window";
    pub const WINDOW_PATTERN: &str = "attention.sliding_window_pattern";
    pub const ATTENTION_CAP: &str = "attn_logit_softcapping";
    pub const LOGIT_CAP: &str = "final_logit_softcapping";
    pub const EXPERTS: &str = "expert_count";
    pub const EXPERTS_USED: &str = "expert_used_count";
    pub const EXPERT_INNER: &str = "expert_feed_forward_length";
    pub const SHARED_INNER: &str = "expert_shared_feed_forward_length";
    /// Layers that predict further tokens, which only some files hold.
    pub const DRAFT_LAYERS: &str = "nextn_predict_layers";
    pub const ROPE_BASE: &str = "rope.freq_base";
    pub const WINDOW_ROPE_BASE: &str = "rope.freq_base_swa";
    pub const ROPE_LENGTH: &str = "rope.dimension_count";
    pub const SCALING: &str = "rope.scaling.type";
    pub const SCALING_FACTOR: &str = "rope.scaling.factor";
    pub const ATTENTION_FACTOR: &str = "rope.scaling.attn_factor";
    pub const ORIGINAL_CONTEXT: &str = "rope.scaling.original_context_length";
}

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

/// llama.cpp's base where a GGUF names none.
const USUAL_ROPE_BASE: f64 = 10_000.0;

/// A setting that GGUF has no key for keeps the name and the JSON that its configuration has.
#[derive(Clone, Default)]
pub(super) struct Settings(pub BTreeMap<String, Value>);

impl Settings {
    /// Of a known family, only the settings that transformers reads for it.
    pub fn of_config(config: &Config) -> Self {
        let mut settings = Self::default();
        let is_read = |name: &&str| config.family.is_none() || config.defaults.contains_key(*name);
        let mut taken: Vec<&str> = rope::SETTINGS.into();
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

    /// Sets `key` unless it has a value.
    pub fn imply(&mut self, key: &str, value: Option<Value>) {
        if let Some(value) = value {
            self.0.entry(key.into()).or_insert(value);
        }
    }

    pub fn get(&self, key: &str) -> Option<&Value> {
        self.0.get(key)
    }

    pub fn count(&self, key: &str) -> Option<u64> {
        self.get(key)?.whole_number()
    }

    pub fn real(&self, key: &str) -> Option<f64> {
        self.get(key)?.as_f64()
    }

    pub fn text(&self, key: &str) -> Option<&str> {
        self.get(key)?.as_str()
    }

    pub fn json(&self, key: &str) -> &Json {
        if let Some(Value::Json(json)) = self.get(key) { json } else { &Json::Null }
    }

    pub fn is_on(&self, key: &str) -> bool {
        self.get(key).and_then(Value::as_flag) == Some(true)
    }

    pub fn set(&mut self, key: &str, value: Value) {
        self.0.insert(key.into(), value);
    }

    pub fn set_count(&mut self, key: &str, count: u64) {
        self.set(key, Value::count(count));
    }

    pub fn set_real(&mut self, key: &str, real: f64) {
        self.set(key, Value::f32(real as f32));
    }

    pub fn set_text(&mut self, key: &str, text: &str) {
        self.set(key, Value::text(text));
    }

    pub fn remove(&mut self, key: &str) {
        self.0.remove(key);
    }

    /// Of its norms, whichever kind they are.
    pub fn epsilon(&self) -> Option<&Value> {
        self.get(key::RMS_EPSILON).or(self.get(key::EPSILON))
    }

    pub fn width_per_head(&self) -> Option<u64> {
        self.count(key::WIDTH)?.checked_div(self.count(key::HEADS)?)
    }

    /// `None` where the settings do not say, or say it layer by layer.
    pub fn dim(&self, dim: Dim) -> Option<u64> {
        match dim {
            Dim::Width => self.count(key::WIDTH),
            Dim::Tokens => self.count(key::TOKENS),
            Dim::Positions => self.count(key::CONTEXT),
            Dim::OneHead => self.count(key::KEY_LENGTH),
            Dim::Queries => self.dim(Dim::OneHead)?.checked_mul(self.count(key::HEADS)?),
            Dim::Keys => self.dim(Dim::OneHead)?.checked_mul(self.count(key::KEY_HEADS)?),
            Dim::QueriesKeysValues => {
                self.dim(Dim::Keys)?.checked_mul(2)?.checked_add(self.dim(Dim::Queries)?)
            }
            Dim::Inner => self.count(key::INNER),
            Dim::TwiceInner => self.dim(Dim::Inner)?.checked_mul(2),
            Dim::Experts => self.count(key::EXPERTS),
            Dim::ExpertInner => self.count(key::EXPERT_INNER).or(self.dim(Dim::Inner)),
            Dim::SharedInner => self.count(key::SHARED_INNER).or(self.dim(Dim::Inner)),
        }
    }

    pub fn has_experts_in(&self, layer: u64) -> bool {
        let step = self.count("decoder_sparse_step").unwrap_or(1);
        let dense = self.json("mlp_only_layers").as_array();
        self.count(key::EXPERTS).unwrap_or(0) > 0
            && layer.saturating_add(1).is_multiple_of(step)
            && !dense.into_iter().flatten().any(|listed| listed == layer)
    }
}
