//! Rotary position embeddings: their settings, in the old and the new spelling.

use serde_json::{Map, Value as Json};

use super::config::Config;
use super::settings::{Settings, key};
use crate::format::metadata::Value;

/// The names in a configuration that [`read`] takes care of.
pub(super) const SETTINGS: &[&str] = &[
    "rope_parameters",
    "rope_scaling",
    "rope_theta",
    "rope_local_base_freq",
    "partial_rotary_factor",
    ORIGINAL_CONTEXT,
];

const ORIGINAL_CONTEXT: &str = "original_max_position_embeddings";
const PARTIAL: &str = "partial_rotary_factor";
pub(super) const PREFIX: &str = "rope.scaling.";
pub(super) const NONE: &str = "none";

/// Of YaRN: its name in a configuration, in a GGUF, and the only value with which llama.cpp runs these families.
pub(super) const YARN: &[(&str, &str, f64)] = &[
    ("beta_fast", "yarn_beta_fast", 32.0),
    ("beta_slow", "yarn_beta_slow", 1.0),
    ("extrapolation_factor", "yarn_ext_factor", 1.0),
];

/// The parameters of the layers that see everything, and of those that have a window.
fn parameters(config: &Config) -> [Map<String, Json>; 2] {
    let mut full = Map::new();
    let mut windowed = Map::new();
    for given in [config.get("rope_parameters"), config.get("rope_scaling")] {
        let is_by_layer = given["full_attention"].is_object() || given["sliding_attention"].is_object();
        let own = if is_by_layer { &given["full_attention"] } else { given };
        let mut own = own.as_object().cloned().unwrap_or_default();
        if let Some(kind) = own.remove("type") {
            own.entry("rope_type").or_insert(kind);
        }
        full.extend(own);
        windowed.extend(given["sliding_attention"].as_object().cloned().unwrap_or_default());
    }
    full.retain(|_, value| !value.is_null());
    windowed.retain(|_, value| !value.is_null() && value != "default");
    [full, windowed]
}

pub(super) fn read(config: &Config, settings: &mut Settings) {
    if config.family.is_some_and(|family| family.scalings.is_empty()) {
        return;
    }
    let [mut full, mut windowed] = parameters(config);
    let bases = [
        (key::ROPE_BASE, &mut full, "rope_theta"),
        (key::WINDOW_ROPE_BASE, &mut windowed, "rope_local_base_freq"),
    ];
    for (key, parameters, old_name) in bases {
        let base = parameters.remove("rope_theta").unwrap_or_else(|| config.get(old_name).clone());
        set_number(settings, key, base);
    }
    if settings.get(key::ROPE_BASE).is_none() && full.is_empty() {
        return;
    }
    let partial = full.remove(PARTIAL).unwrap_or_else(|| config.get(PARTIAL).clone());
    set_number(settings, PARTIAL, partial);
    read_scaling(config, full, settings);
    for (name, value) in windowed {
        settings.set(&format!("{PREFIX}sliding_attention.{name}"), Value::from_json(value));
    }
}

fn read_scaling(config: &Config, mut parameters: Map<String, Json>, settings: &mut Settings) {
    let kind = parameters.remove("rope_type").unwrap_or_default();
    let kind = match &*kind.as_str().unwrap_or("default").to_lowercase() {
        "default" => NONE.to_string(),
        "su" => "longrope".into(),
        other => other.into(),
    };
    settings.set_text(key::SCALING, &kind);
    let inner = parameters.remove(ORIGINAL_CONTEXT).and_then(|length| length.as_u64());
    let is_stretched = ["yarn", "llama3", "longrope"].contains(&&*kind);
    let unstretched = inner.or(settings.count(key::CONTEXT)).filter(|_| is_stretched);
    if let Some(length) = config.get(ORIGINAL_CONTEXT).as_u64().or(unstretched) {
        settings.set_count(key::ORIGINAL_CONTEXT, length);
    }
    for (name, value) in parameters {
        let name = YARN.iter().find(|known| known.0 == name).map_or(&*name, |known| known.1);
        set_number(settings, &format!("{PREFIX}{name}"), value);
    }
}

/// Anything but a number is kept as it is, so that it can be compared, and refused.
fn set_number(settings: &mut Settings, key: &str, json: Json) {
    match json.as_f64() {
        Some(number) => settings.set_real(key, number),
        None if json.is_null() => {}
        None => settings.set(key, Value::from_json(json)),
    }
}

/// Sets how much of each head is rotated, in a known family. Most of them rotate all, whatever they are told.
pub(super) fn derive_length(config: &Config, settings: &mut Settings) {
    let share = settings.real(PARTIAL).filter(|_| config.defaults.contains_key(PARTIAL)).unwrap_or(1.0);
    settings.remove(PARTIAL);
    if let (Some(length), Some(_)) = (settings.count(key::KEY_LENGTH), settings.get(key::ROPE_BASE)) {
        // In F32, where the product of 0.4 and 80 is not just short of 32.
        settings.set_count(key::ROPE_LENGTH, (length as f32 * share as f32) as u64);
    }
}

/// Gives the scaling of a GGUF the form that llama.cpp takes it in: linear unless it says, and none at 1.
pub(super) fn settle_gguf_scaling(settings: &mut Settings) {
    let old_factor = settings.0.remove("rope.scale_linear");
    settings.imply(key::SCALING_FACTOR, old_factor);
    let is_scaled = settings.real(key::SCALING_FACTOR).is_some_and(|factor| factor != 0.0 && factor != 1.0);
    if is_scaled && settings.text(key::SCALING) != Some(NONE) {
        settings.imply(key::SCALING, Some(Value::text("linear")));
    } else {
        settings.set_text(key::SCALING, NONE);
        settings.remove(key::SCALING_FACTOR);
    }
}
