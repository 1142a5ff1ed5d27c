//! The keys of a converted model, apart from its vocabulary.

use serde_json::Value as Json;

use super::keys::{Keys, key};
use crate::checkpoint::Checkpoint;
use crate::display::human;
use crate::error::{Result, bail};
use crate::format::metadata::{Scalar, Value};
use crate::format::{Metadata, gguf};

/// llama.cpp runs no language model in which one of these is 0.
const POSITIVE: &[&str] = &[key::LAYERS, key::CONTEXT, key::WIDTH, key::INNER, key::HEADS];

/// The defaults for sampling: their names in `generation_config.json`, and in a GGUF.
const SAMPLING: &[(&str, &str)] = &[
    ("top_p", "top_p"),
    ("min_p", "min_p"),
    ("temperature", "temp"),
    ("repetition_penalty", "penalty_repeat"),
];

pub(super) fn header(source: &Checkpoint, architecture: &str, own: Keys) -> Result<Metadata> {
    require_sound(&own)?;
    let mut keys = Metadata::default();
    keys.set(gguf::ARCHITECTURE, Value::text(architecture));
    keys.set(gguf::KIND, Value::text(gguf::MODEL_KIND));
    super::card::add(source, &mut keys)?;
    keys.set("general.size_label", Value::text(&human::magnitude(source.parameters()).replace(' ', "")));
    add_sampling(&source.late()?.generation_config, &mut keys);
    for (key, value) in own.0 {
        keys.set(&format!("{architecture}.{key}"), value);
    }
    Ok(keys)
}

fn require_sound(keys: &Keys) -> Result<()> {
    for (key, value) in &keys.0 {
        let is_text = key == key::SCALING && value.as_str().is_some();
        if !is_text && !matches!(value, Value::Scalar(Scalar::U32 | Scalar::F32 | Scalar::Bool, _)) {
            bail!("its setting for {key} is {}, which llama.cpp cannot take", value.preview(80));
        }
    }
    if let Some(key) = POSITIVE.iter().find(|key| keys.count(key).unwrap_or(0) == 0) {
        bail!("its config.json gives no positive whole number for {key}");
    }
    if keys.get(key::RMS_EPSILON).or(keys.get(key::EPSILON)).is_none() {
        bail!("its config.json gives no epsilon for the norms");
    }
    if keys.get(key::SCALING_FACTOR).and_then(Value::as_f64).is_some_and(|factor| factor <= 0.0) {
        bail!("its rope scaling needs a positive `factor`");
    }
    let experts = keys.count(key::EXPERTS);
    if experts.is_some_and(|all| !(1..=all).contains(&keys.count(key::EXPERTS_USED).unwrap_or(0))) {
        bail!("its `num_experts_per_tok` is not between 1 and the number of experts");
    }
    Ok(())
}

fn add_sampling(generation: &Json, keys: &mut Metadata) {
    if let Some(count) = generation["top_k"].as_u64().and_then(|count| i32::try_from(count).ok()) {
        keys.set("general.sampling.top_k", Value::Scalar(Scalar::I32, count as u64));
    }
    for (name, key) in SAMPLING {
        if let Some(number) = generation[name].as_f64() {
            keys.set(&format!("general.sampling.{key}"), Value::f32(number as f32));
        }
    }
}
