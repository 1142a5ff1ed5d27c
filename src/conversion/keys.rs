//! The keys of a GGUF that describe its model: those that a file has, and those that a config should give.

use std::collections::BTreeMap;

use serde_json::{Map, Value as Json};

use crate::atlas::converter::{Architecture, Conversion, GgufKey, GgufKeyType, KeyScope};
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
    pub const EXPERTS: &str = "expert_count";
    pub const EXPERTS_USED: &str = "expert_used_count";
    /// Layers that predict further tokens, which only some files hold.
    pub const DRAFT_LAYERS: &str = "nextn_predict_layers";
    pub const POOLING: &str = "pooling_type";
    pub const ROPE_BASE: &str = "rope.freq_base";
    pub const ROPE_LENGTH: &str = "rope.dimension_count";
    pub const SCALING: &str = "rope.scaling.type";
    pub const SCALING_FACTOR: &str = "rope.scaling.factor";
    pub const ATTENTION_FACTOR: &str = "rope.scaling.attn_factor";
}

#[derive(Clone, Default)]
pub(super) struct Keys(pub BTreeMap<String, Value>);

impl Keys {
    /// Only those that the file has.
    pub fn of_gguf(metadata: &Metadata) -> Self {
        let architecture = metadata.text(gguf::ARCHITECTURE).unwrap_or_default();
        let own = metadata.distinct().filter_map(|(key, value)| {
            Some((key.strip_prefix(architecture)?.strip_prefix('.')?.into(), value.clone()))
        });
        Self(own.collect())
    }

    /// Those that the converter writes for these settings, and the names of those that cannot be worked out.
    pub fn of_settings(conversion: &Conversion, settings: &Map<String, Json>) -> (Self, Vec<&'static str>) {
        let scope = KeyScope::new(settings);
        let mut keys = Self::default();
        let mut unknown = Vec::new();
        for key in &conversion.keys {
            match key.formula.value(&scope) {
                Some(Json::Null) => {}
                Some(value) => keys.set(key.name, typed(key, value)),
                None => unknown.push(key.name),
            }
        }
        (keys, unknown)
    }

    /// The settings of a config that these keys are copies of.
    pub fn as_settings(&self, conversion: &Conversion) -> Map<String, Json> {
        let mut keys = self.clone();
        keys.imply_heads();
        let setting =
            |key: &GgufKey| Some((key.formula.copied_setting()?.into(), keys.count(key.name)?.into()));
        conversion.keys.iter().filter_map(setting).collect()
    }

    /// Adds what llama.cpp takes for the keys that are absent, as far as that is known.
    pub fn with_defaults(mut self, architecture: &Architecture) -> Self {
        if self.get(key::LAYERS).is_none() {
            return self;
        }
        self.settle_scaling();
        if architecture.is_known() {
            self.imply_heads();
            self.imply(key::ROPE_LENGTH, self.get(key::KEY_LENGTH).cloned());
            for (key, value) in &architecture.defaults {
                self.imply(key, Some(Value::Json(value.clone())));
            }
        }
        self
    }

    fn imply_heads(&mut self) {
        let width_per_head =
            || self.count(key::WIDTH)?.checked_div(self.count(key::HEADS)?).map(Value::count);
        let length = width_per_head();
        self.imply(key::KEY_HEADS, self.get(key::HEADS).cloned());
        self.imply(key::KEY_LENGTH, length.clone());
        self.imply(key::VALUE_LENGTH, length);
    }

    /// Gives the rope scaling the form that llama.cpp takes it in: linear unless it says, and none at a factor of 1.
    fn settle_scaling(&mut self) {
        let old_factor = self.0.remove("rope.scale_linear");
        self.imply(key::SCALING_FACTOR, old_factor);
        let factor = self.get(key::SCALING_FACTOR).and_then(Value::as_f64);
        let is_scaled = factor.is_some_and(|factor| factor != 0.0 && factor != 1.0);
        if is_scaled && self.get(key::SCALING).and_then(Value::as_str) != Some("none") {
            self.imply(key::SCALING, Some(Value::text("linear")));
        } else {
            self.set(key::SCALING, Value::text("none"));
            self.0.remove(key::SCALING_FACTOR);
        }
    }

    /// How many layers a token goes through, which leaves out those that draft further tokens.
    pub fn main_layers(&self) -> Option<u64> {
        Some(self.count(key::LAYERS)?.saturating_sub(self.count(key::DRAFT_LAYERS).unwrap_or(0)))
    }

    pub fn get(&self, key: &str) -> Option<&Value> {
        self.0.get(key)
    }

    pub fn count(&self, key: &str) -> Option<u64> {
        self.get(key)?.whole_number()
    }

    pub fn set(&mut self, key: &str, value: Value) {
        self.0.insert(key.into(), value);
    }

    /// Sets `key` unless it has a value.
    pub fn imply(&mut self, key: &str, value: Option<Value>) {
        if let Some(value) = value {
            self.0.entry(key.into()).or_insert(value);
        }
    }
}

/// `value` in the type that a GGUF has for `key`, or as it is if it does not fit that type.
fn typed(key: &GgufKey, value: Json) -> Value {
    match (key.kind, value.as_f64(), value.as_bool()) {
        // A config may have 256.0 where a whole number is meant.
        (GgufKeyType::Count, Some(number), _) if number >= 0.0 && number.fract() == 0.0 => {
            Value::count(number as u64)
        }
        (GgufKeyType::Real, Some(number), _) => Value::f32(number as f32),
        (GgufKeyType::Other, _, Some(flag)) => Value::flag(flag),
        _ => Value::from_json(value),
    }
}
