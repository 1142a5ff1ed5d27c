//! The settings of two folders side by side. Every setting counts, unless the atlas knows that it changes nothing in
//! inference.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value as Json;

use crate::atlas::transformers::{Blueprint, Settings, common};
use crate::checkpoint::Checkpoint;
use crate::conversion::PairedSettings;
use crate::description::{COMMON_SETTINGS, Description, TIED};
use crate::format::json;
use crate::format::metadata::Value;

/// Each inner key repeats the outer one, so a long one would multiply the size of the file.
const LONGEST_KEY: usize = 200;

/// The settings of one side, with a key for each value of a nested object.
type Flat = BTreeMap<String, Json>;

pub(super) fn pair(sides: [&Checkpoint; 2]) -> PairedSettings {
    let blueprints = match sides.map(|side| Description::of(side).loading()) {
        [Some(a), Some(b)] => Some([&a.blueprint, &b.blueprint]),
        _ => None,
    };
    let [a, b] = sides.map(|side| settings_of(side, blueprints));
    // Two architectures have different settings, and that one row says it all.
    let is_same_known = blueprints.is_some() && a.get("architecture") == b.get("architecture");
    let mut paired = PairedSettings::default();
    for key in a.keys().chain(b.keys()).collect::<BTreeSet<_>>() {
        let values = [&a, &b].map(|side| side.get(key).filter(|value| !value.is_null()));
        let is_on_both = a.contains_key(key) && b.contains_key(key);
        if values == [None, None] || key.ends_with("os_token_id") && values.contains(&None) {
            continue;
        }
        if is_on_both || is_same_known && !is_of_side_file(key) {
            paired.rows.push((key.clone(), values.map(|value| value.cloned().map(Value::from_json))));
        } else {
            paired.uncompared.push(key.clone());
        }
    }
    paired.rows.extend(tying(sides));
    paired
}

fn settings_of(checkpoint: &Checkpoint, blueprints: Option<[&Blueprint; 2]>) -> Flat {
    let (description, file) = (Description::of(checkpoint), checkpoint.config());
    let mut flat = Flat::new();
    match (description.loading(), blueprints) {
        (Some(loading), Some(blueprints)) => {
            let settings = &loading.blueprint.whole().settings;
            add_resolved(&mut flat, "", settings, file, &|name| blueprints.iter().any(|own| own.reads(name)));
            add_implied(&mut flat, description);
            flat.insert("architecture".into(), settings.model_type().into());
        }
        _ => {
            add_written(&mut flat, "", file);
            flat.extend(file.get("model_type").map(|name| ("architecture".into(), name.clone())));
        }
    }
    let text = if file["text_config"].is_object() { &file["text_config"] } else { file };
    for name in ["bos_token_id", "eos_token_id"] {
        flat.insert(name.into(), file.get(name).filter(|ids| !ids.is_null()).unwrap_or(&text[name]).clone());
    }
    add_side_files(&mut flat, checkpoint);
    flat
}

/// Adds the settings that `is_read`. Those of the text model have no prefix, as they have none in a GGUF.
fn add_resolved(
    flat: &mut Flat,
    prefix: &str,
    settings: &Settings,
    file: &Json,
    is_read: &dyn Fn(&str) -> bool,
) {
    let mut has_unknown = false;
    let mut nested_configs = Vec::new();
    for (name, value) in settings.iter() {
        if let Some(nested) = Settings::nested(value) {
            nested_configs.push((name, nested));
        } else if settings.names_of(name).any(is_read) {
            // GPT-2's `n_embd` is everyone's `hidden_size`.
            let usual = settings.names_of(name).find(|name| shared_key(name).is_some()).unwrap_or(name);
            match value.to_json() {
                Some(json) => add_value(flat, format!("{prefix}{usual}"), &json),
                None => has_unknown = true,
            }
        }
    }
    // A setting that the atlas cannot derive is the same on both sides if all that it may come from is.
    if has_unknown {
        let may_be_source =
            |name: &str| settings.default_of(name).is_none() || settings.get(name).to_json().is_none();
        let sources = file.as_object().into_iter().flatten().filter(|(name, _)| may_be_source(name));
        for (name, value) in
            sources.filter(|(name, _)| Settings::nested(settings.get(name)).is_none() && !is_idle(name))
        {
            add_value(flat, format!("{prefix}{name}"), value);
        }
    }
    for (name, nested) in nested_configs {
        flat.insert(format!("{prefix}{name}.model_type"), nested.model_type().into());
        let inner = if prefix.is_empty() && name == "text_config" {
            String::new()
        } else {
            format!("{prefix}{name}.")
        };
        add_resolved(flat, &inner, &nested, &file[name], is_read);
    }
}

/// What the library's shared code takes for a setting that a config does not have.
fn add_implied(flat: &mut Flat, description: &Description) {
    let implied = [
        ("is_causal", Some(Json::from(true))),
        ("head_dim", description.dimensions.head_size.map(Json::from)),
        ("rope_parameters.partial_rotary_factor", Some(Json::from(1.0))),
    ];
    for (name, value) in implied {
        let known = flat.entry(shared_key(name).unwrap_or(name).into()).or_default();
        if known.is_null() {
            *known = value.unwrap_or_default();
        }
    }
}

fn add_written(flat: &mut Flat, prefix: &str, object: &Json) {
    for (name, value) in object.as_object().into_iter().flatten().filter(|(name, _)| !is_idle(name)) {
        add_value(flat, format!("{prefix}{name}"), value);
    }
}

fn add_value(flat: &mut Flat, mut key: String, value: &Json) {
    if value.as_object().is_some_and(|inner| !json::is_float(inner)) && key.len() <= LONGEST_KEY {
        return add_written(flat, &format!("{key}."), value);
    }
    // Two settings may come to one key, such as the width of the whole and that of its text model. Both count.
    key = shared_key(&key).map_or(key, String::from);
    if let Some(earlier) = flat.insert(key.clone(), value.clone()).filter(|earlier| earlier != value) {
        flat.insert(format!("config.{key}"), earlier);
    }
}

/// Returns the key under which this setting is reported in every format, which is GGUF's.
fn shared_key(name: &str) -> Option<&'static str> {
    COMMON_SETTINGS.iter().find(|setting| setting.config.contains(&name)).map(|setting| setting.gguf)
}

/// Returns whether a setting of this name is idle in any model. Libraries record their versions and private notes so.
fn is_idle(name: &str) -> bool {
    name.starts_with('_') || name.ends_with("ers_version") || common().idle.contains(name)
}

/// The files beside config.json have no defaults that the atlas knows.
fn is_of_side_file(key: &str) -> bool {
    ["scheduler.", "sentence_transformers.", "pooling_type"].iter().any(|start| key.starts_with(start))
}

fn add_side_files(flat: &mut Flat, checkpoint: &Checkpoint) {
    // The scheduler has no tensors, so it is no stage of its pipeline.
    if checkpoint.is_pipeline() {
        add_written(
            flat,
            "scheduler.",
            &checkpoint.side_json("scheduler/scheduler_config.json").unwrap_or_default(),
        );
    }
    if let Ok(late) = checkpoint.late() {
        flat.insert("generation_config.eos_token_id".into(), late.generation_config["eos_token_id"].clone());
    }
    add_sentence_modules(flat, checkpoint);
}

/// sentence-transformers lists in modules.json the steps that make one vector of a text.
fn add_sentence_modules(flat: &mut Flat, checkpoint: &Checkpoint) {
    let text = checkpoint.side_file_text("modules.json").ok().flatten();
    let Some(modules) = text.and_then(|text| json::parse::<Vec<Json>>(&text).ok()) else { return };
    let mut kinds = Vec::new();
    for module in &modules {
        let kind = module["type"].as_str().and_then(|class| class.rsplit('.').next()).unwrap_or_default();
        if let ("Pooling", Some(folder)) = (kind, module["path"].as_str()) {
            let pooling = checkpoint.side_json(&format!("{folder}/config.json")).unwrap_or_default();
            flat.insert("pooling_type".into(), pooling_modes(&pooling).join(" and ").into());
            flat.insert(
                "sentence_transformers.include_prompt".into(),
                (pooling["include_prompt"] != false).into(),
            );
        }
        kinds.push(kind);
    }
    flat.insert("sentence_transformers.modules".into(), kinds.join(", ").into());
}

/// Older versions have a flag for each mode, such as `pooling_mode_mean_tokens`, and newer ones name it: `mean`.
fn pooling_modes(pooling: &Json) -> Vec<&str> {
    let flags = pooling.as_object().into_iter().flatten().filter(|(_, is_on)| **is_on == true);
    let flagged = flags.filter_map(|(name, _)| name.strip_prefix("pooling_mode_"));
    let named = pooling["pooling_mode"]
        .as_array()
        .into_iter()
        .flatten()
        .chain([&pooling["pooling_mode"]])
        .filter_map(Json::as_str);
    let modes = flagged.chain(named).map(|mode| mode.trim_end_matches("_tokens").trim_end_matches("_token"));
    modes.collect::<BTreeSet<_>>().into_iter().collect()
}

/// Tying shows in the tensors, unless neither side has a head. An untied one then gets a random head.
fn tying(sides: [&Checkpoint; 2]) -> Option<(String, [Option<Value>; 2])> {
    let values = sides.map(|side| {
        let description = Description::of(side);
        let stated = || side.config()[TIED].as_bool().filter(|_| description.loading().is_none());
        description
            .is_head_tied()
            .or_else(stated)
            .filter(|_| description.own_head(side).is_none())
            .map(Value::flag)
    });
    values.iter().all(Option::is_some).then(|| (TIED.into(), values))
}
