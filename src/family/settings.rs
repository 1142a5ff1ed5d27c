//! The settings of a model under one set of names, GGUF's, whether they came from a header or a configuration.

use std::collections::BTreeMap;

use serde_json::Value as Json;

use crate::format::metadata::Value;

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
    pub const CAUSAL: &str = "attention.causal";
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

/// The layers that have no experts, in order.
pub(super) const DENSE_LAYERS: &str = "mlp_only_layers";

/// A setting that GGUF has no key for keeps the name and the JSON that its configuration has.
#[derive(Clone, Default)]
pub(super) struct Settings(pub BTreeMap<String, Value>);

/// A length that follows from the settings.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Dim {
    One,
    Width,
    Tokens,
    Positions,
    OneHead,
    Queries,
    /// And as many values.
    Keys,
    QueriesKeysValues,
    Inner,
    TwiceInner,
    Experts,
    ExpertInner,
    SharedInner,
}

impl Settings {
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
            Dim::One => Some(1),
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
        let dense = self.json(DENSE_LAYERS).as_array().map_or(&[][..], Vec::as_slice);
        self.count(key::EXPERTS).unwrap_or(0) > 0
            && layer.saturating_add(1).is_multiple_of(step)
            && dense.binary_search_by_key(&Some(layer), Json::as_u64).is_err()
    }
}
