//! Rotary position embeddings: their settings in the old and the new spelling, and what a GGUF makes of them.

use std::f64::consts::TAU;

use serde_json::{Map, Value as Json};

use super::config::Config;
use super::settings::{Settings, key};
use super::table::Family;
use crate::error::{Result, bail, failure};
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
const PREFIX: &str = "rope.scaling.";
const NONE: &str = "none";

/// The tensors in which a GGUF holds a factor for each frequency.
pub(super) const TENSORS: [&str; 3] =
    ["rope_freqs.weight", "rope_factors_long.weight", "rope_factors_short.weight"];

/// Of YaRN: its name in a configuration, in a GGUF, and the only value with which llama.cpp runs these families.
const YARN: &[(&str, &str, f64)] = &[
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

/// A scaling as a GGUF holds it.
#[derive(Default)]
pub(super) struct Scaling {
    pub keys: Vec<(String, Value)>,
    pub tensors: Vec<(&'static str, Vec<f32>)>,
}

/// Takes the parameters of a scaling one by one, so that those which nothing took can be refused.
struct Parameters<'a> {
    settings: &'a Settings,
    taken: Vec<String>,
}

impl<'a> Parameters<'a> {
    fn take(&mut self, name: &str) -> Option<&'a Value> {
        let key = format!("{PREFIX}{name}");
        let value = self.settings.get(&key);
        self.taken.push(key);
        value
    }

    fn positive(&mut self, name: &str) -> Result<f64> {
        let number = self.take(name).and_then(Value::as_f64).filter(|&number| number > 0.0);
        number.ok_or_else(|| failure!("its rope scaling needs a positive `{name}`"))
    }

    fn frequencies(&self) -> u64 {
        self.settings.count(key::ROPE_LENGTH).unwrap_or(0) / 2
    }
}

impl Scaling {
    /// Fails for a scaling that llama.cpp would not follow.
    pub fn of(family: &Family, settings: &Settings) -> Result<Self> {
        let mut scaling = Self::default();
        let mut parameters =
            Parameters { settings, taken: vec![key::SCALING.into(), key::ORIGINAL_CONTEXT.into()] };
        let kind = settings.text(key::SCALING).unwrap_or(NONE);
        match kind {
            // transformers ignores a factor that has no kind.
            NONE => _ = parameters.take("factor"),
            _ if !family.scalings.contains(&kind) => {
                bail!("llama.cpp does not have `{kind}` rope scaling for this family")
            }
            "linear" => scaling.add_factor(kind, parameters.positive("factor")?),
            "yarn" => scaling.add_yarn(&mut parameters)?,
            "llama3" => scaling.add_llama_3(&mut parameters)?,
            _ => scaling.add_long(&mut parameters)?,
        }
        let is_left = |key: &&String| key.starts_with(PREFIX) && !parameters.taken.contains(key);
        if let Some(left) = settings.0.keys().find(is_left) {
            bail!("its rope has the setting `{}`, which is not known", &left[PREFIX.len()..]);
        }
        Ok(scaling)
    }

    fn add(&mut self, key: &str, value: Value) {
        self.keys.push((key.into(), value));
    }

    fn add_factor(&mut self, kind: &str, factor: f64) {
        self.add(key::SCALING, Value::text(kind));
        self.add(key::SCALING_FACTOR, Value::f32(factor as f32));
    }

    fn add_yarn(&mut self, parameters: &mut Parameters) -> Result<()> {
        let factor = parameters.positive("factor")?;
        self.add_factor("yarn", factor);
        self.add(key::ORIGINAL_CONTEXT, Value::count(parameters.positive("original_context_length")? as u64));
        let usual_attention = ("attention_factor", "yarn_attn_factor", 0.1 * factor.max(1.0).ln() + 1.0);
        for (name, gguf_name, usual) in YARN.iter().copied().chain([usual_attention]) {
            let Some(value) = parameters.take(gguf_name).or(parameters.take(name)) else { continue };
            if value.as_f64().is_none_or(|given| (given - usual).abs() > 1e-4 * usual) {
                bail!("its rope has `{name}` {value}, and llama.cpp runs this family only with {usual:.4}");
            }
            self.add(&format!("{PREFIX}{gguf_name}"), value.clone());
        }
        if let Some(truncates) = parameters.take("truncate") {
            if truncates.as_flag() != Some(true) {
                bail!("its rope has `truncate` off, and llama.cpp runs this family only with it on");
            }
            self.add("rope.scaling.yarn_truncate", Value::flag(true));
        }
        // A record of how it was trained.
        parameters.take("finetuned");
        Ok(())
    }

    /// Long waves are slowed by the factor, short ones are kept, and those between are blended.
    fn add_llama_3(&mut self, parameters: &mut Parameters) -> Result<()> {
        const MOST_FREQUENCIES: u64 = 1 << 16;
        let factor = parameters.positive("factor")?;
        let low = parameters.positive("low_freq_factor")?;
        let high = parameters.positive("high_freq_factor")?;
        let context = parameters.positive("original_context_length")?;
        let base = parameters.settings.real(key::ROPE_BASE).unwrap_or_default();
        let count = parameters.frequencies();
        if count > MOST_FREQUENCIES {
            bail!("its `head_dim` is past the limit of {}", 2 * MOST_FREQUENCIES);
        }
        let slowing = |index: u64| {
            let turns = context / (TAU * base.powf(index as f64 / count as f64));
            let kept = if turns >= high { 1.0 } else { ((turns - low) / (high - low)).clamp(0.0, 1.0) };
            (1.0 / ((1.0 - kept) / factor + kept)) as f32
        };
        self.tensors.push((TENSORS[0], (0..count).map(slowing).collect()));
        Ok(())
    }

    fn add_long(&mut self, parameters: &mut Parameters) -> Result<()> {
        let count = parameters.frequencies();
        for (name, tensor) in [("long_factor", TENSORS[1]), ("short_factor", TENSORS[2])] {
            let listed = match parameters.take(name) {
                Some(Value::Json(Json::Array(list))) => &list[..],
                _ => &[],
            };
            let factors: Vec<f32> =
                listed.iter().filter_map(Json::as_f64).map(|factor| factor as f32).collect();
            if factors.len() as u64 != count {
                bail!("its rope scaling needs {count} numbers as `{name}`, and has {}", factors.len());
            }
            self.tensors.push((tensor, factors));
        }
        let original = parameters.positive("original_context_length")?;
        let by_length = parameters.settings.real(key::CONTEXT).unwrap_or(original) / original;
        let stretch = parameters.take("factor").and_then(Value::as_f64).unwrap_or(by_length);
        let usual = (1.0 + stretch.max(1.0).ln() / original.ln()).sqrt();
        let attention = parameters.take("attention_factor").and_then(Value::as_f64).unwrap_or(usual);
        self.add(key::ATTENTION_FACTOR, Value::f32(attention as f32));
        Ok(())
    }
}
