//! The keys of a converted model, apart from its vocabulary.

use serde_json::Value as Json;

use crate::checkpoint::Checkpoint;
use crate::error::{Result, bail};
use crate::family::config::{Config, table_object};
use crate::family::rope_scaling::RopeScaling;
use crate::family::settings::{Settings, key};
use crate::family::table::Family;
use crate::format::metadata::{Scalar, Value};
use crate::format::{Metadata, gguf, json};
use crate::human;

/// llama.cpp loads no model without these.
const REQUIRED: &[&str] = &[key::LAYERS, key::CONTEXT, key::WIDTH, key::INNER, key::HEADS, key::TOKENS];

#[rustfmt::skip]
const WHERE_SET: &[&str] = &[
    key::KEY_HEADS, key::KEY_LENGTH, key::VALUE_LENGTH, key::RMS_EPSILON, key::EPSILON, key::ROPE_BASE,
    key::ROPE_LENGTH, key::EXPERTS, key::EXPERTS_USED, key::EXPERT_INNER, key::SHARED_INNER,
];

/// The defaults for sampling: their names in `generation_config.json`, and in a GGUF.
const SAMPLING: &[(&str, &str)] = &[
    ("top_p", "top_p"),
    ("min_p", "min_p"),
    ("temperature", "temp"),
    ("repetition_penalty", "penalty_repeat"),
];

/// The modes of sentence-transformers, in the old spelling and the new, and their numbers in a GGUF.
const POOLINGS: &[(&str, &str, u32)] = &[
    ("pooling_mode_mean_tokens", "mean", 1),
    ("pooling_mode_cls_token", "cls", 2),
    ("pooling_mode_lasttoken", "lasttoken", 3),
];

pub(super) fn require_built_in(family: &Family, config: &Config) -> Result<()> {
    for (name, allowed) in table_object(family.built_in) {
        let value = config.get(&name);
        if config.defaults.contains_key(&name) && !allowed.as_array().is_some_and(|all| all.contains(value)) {
            let value = human::truncate(&json::to_line(value), 80).into_owned();
            bail!("its `{name}` is {value}, and llama.cpp runs this family only with {}", allowed[0]);
        }
    }
    Ok(())
}

/// The settings that a GGUF of this family holds, under keys that lack the architecture.
pub(in crate::family) fn architecture_keys(family: &Family, settings: &Settings) -> Vec<(String, Value)> {
    let keys = REQUIRED.iter().chain(WHERE_SET).chain(family.keys);
    // A GGUF is causal unless it says otherwise.
    let keys = keys.chain((!settings.is_on(key::CAUSAL)).then_some(&key::CAUSAL));
    keys.filter_map(|&key| Some((key.into(), settings.get(key)?.clone()))).collect()
}

pub(super) fn all(
    source: &Checkpoint,
    family: &Family,
    settings: &Settings,
    scaling: &RopeScaling,
) -> Result<Metadata> {
    let mut keys = Metadata::default();
    keys.set(gguf::ARCHITECTURE, Value::text(family.architecture));
    keys.set(gguf::KIND, Value::text(gguf::MODEL_KIND));
    super::card::add(source, &mut keys)?;
    keys.set("general.size_label", Value::text(&human::magnitude(source.parameters()).replace(' ', "")));
    add_sampling(&source.late()?.generation_config, &mut keys);
    require_sound(settings)?;
    let mut own = architecture_keys(family, settings);
    for (key, value) in &own {
        if !matches!(value, Value::Scalar(Scalar::U32 | Scalar::F32 | Scalar::Bool, _)) {
            bail!("its setting for {key} is {}, which llama.cpp cannot take", value.preview(80));
        }
    }
    own.extend(scaling.keys.iter().cloned());
    own.extend(pooling(source)?.map(|pooling| ("pooling_type".into(), Value::u32(pooling))));
    for (key, value) in own {
        keys.set(&format!("{}.{key}", family.architecture), value);
    }
    Ok(keys)
}

fn require_sound(settings: &Settings) -> Result<()> {
    if let Some(key) = REQUIRED.iter().find(|key| settings.count(key).unwrap_or(0) == 0) {
        bail!("its config.json gives no positive whole number for {key}");
    }
    if settings.epsilon().is_none() {
        bail!("its config.json gives no epsilon for the norms");
    }
    let experts = settings.count(key::EXPERTS);
    if experts.is_some_and(|all| !(1..=all).contains(&settings.count(key::EXPERTS_USED).unwrap_or(0))) {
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

/// How a model of sentence-transformers makes one vector of a text.
fn pooling(source: &Checkpoint) -> Result<Option<u32>> {
    let mut pooling = None;
    for module in source.side_json("modules.json")?.as_array().into_iter().flatten() {
        let class = module["type"].as_str().unwrap_or_default();
        match class.rsplit('.').next() {
            Some("Transformer" | "Normalize") => {}
            Some("Pooling") => {
                let path = format!("{}/config.json", module["path"].as_str().unwrap_or_default());
                let config = source.side_json(&path)?;
                let mode = POOLINGS
                    .iter()
                    .find(|(old, new, _)| config[old] == true || config["pooling_mode"] == *new);
                let Some(&(_, _, number)) = mode else { bail!("{path} names no pooling that llama.cpp has") };
                pooling = Some(number);
            }
            _ => bail!("its modules.json has the module `{class}`, which is not known"),
        }
    }
    Ok(pooling)
}
