//! The settings in which two models differ, as far as those change what they compute.
//!
//! Each side is brought under GGUF's names, and a key is compared where both sides have it.

mod adapters;
mod inert;

use std::collections::BTreeMap;

use serde_json::Value as Json;

pub use adapters::start_changes_base;

use super::findings::against_settings;
use super::llama_cpp::{PairedSettings, settings_across_formats, settings_of_ggufs};
use crate::checkpoint::Checkpoint;
use crate::description::{COMMON_SETTINGS, Description};
use crate::format::metadata::Value;
use crate::format::{Code, Format, Problem, json, quotable};
use crate::{check, human, tokens};

const ARCHITECTURE: &str = "architecture";
const LONGEST_KEY: usize = 200;

/// A GGUF holds real numbers as F32. Its lists of factors were also computed in F32, so they are less exact.
const TOLERANCE: f64 = 1e-6;
const FACTOR_TOLERANCE: f64 = 1e-3;

/// A key that usually follows from another, and makes no row of its own when it only repeats that one's.
const ECHOES: &[(&str, &str)] = &[
    ("attention.value_length", "attention.key_length"),
    ("rope.dimension_count", "attention.key_length"),
    ("generation_config.eos_token_id", "eos_token_id"),
    ("generation_config.eos_token_id", "tokenizer.ggml.eos_token_id"),
    ("eos_token_id", "tokenizer.ggml.eos_token_id"),
    ("bos_token_id", "tokenizer.ggml.bos_token_id"),
];

#[derive(Debug, Clone, PartialEq)]
pub struct SettingDifference {
    pub key: String,
    pub a: Option<Value>,
    pub b: Option<Value>,
    pub example: Option<tokens::Example>,
}

impl From<tokens::Difference> for SettingDifference {
    fn from(tokens::Difference { key, a, b, example }: tokens::Difference) -> Self {
        Self { key, a, b, example }
    }
}

#[derive(Debug, Clone, Default)]
pub struct SettingsComparison {
    pub differences: Vec<SettingDifference>,
    /// How many settings both sides have.
    pub compared: usize,
    /// The names of the settings that could not be compared.
    pub uncompared: Vec<String>,
    /// What could not be compared.
    pub caveats: Vec<String>,
}

impl SettingsComparison {
    fn record(&mut self, key: &str, sides: [Option<&Value>; 2], is_same: bool) {
        self.compared += 1;
        if !is_same {
            let [a, b] = sides.map(Option::<&Value>::cloned);
            self.differences.push(SettingDifference { key: key.into(), a, b, example: None });
        }
    }

    /// Compares `key` if both sides have it.
    fn compare(&mut self, key: &str, sides: [Option<&Value>; 2]) {
        if let [Some(a), Some(b)] = sides {
            self.record(key, sides, is_same(a, b, TOLERANCE));
        }
    }

    fn add_paired(&mut self, paired: PairedSettings) {
        for (key, [a, b]) in &paired.rows {
            let tolerance =
                if a.as_ref().and_then(Value::as_array).is_some() { FACTOR_TOLERANCE } else { TOLERANCE };
            let agree = a.as_ref().zip(b.as_ref()).is_some_and(|(a, b)| is_same(a, b, tolerance));
            self.record(key, [a.as_ref(), b.as_ref()], agree);
        }
        self.uncompared.extend(paired.uncompared);
    }

    fn drop_echoes(&mut self) {
        for (echo, key) in ECHOES {
            let place = |key: &str| self.differences.iter().position(|row| row.key == key);
            if let (Some(echo), Some(original)) = (place(echo), place(key))
                && self.differences[echo].repeats(&self.differences[original])
            {
                self.differences.remove(echo);
            }
        }
    }
}

impl SettingDifference {
    fn repeats(&self, other: &Self) -> bool {
        let agree = |own: &Option<Value>, other: &Option<Value>| match (own, other) {
            (Some(own), Some(other)) => is_same(own, other, 0.0),
            _ => false,
        };
        agree(&self.a, &other.a) && agree(&self.b, &other.b)
    }
}

type Settings = BTreeMap<String, Value>;

/// This reads both tokenizers.
pub fn compare_settings(a: &Checkpoint, b: &Checkpoint) -> SettingsComparison {
    Checkpoint::read_late_of_both([a, b]);
    let mut comparison = SettingsComparison::default();
    for checkpoint in [a, b] {
        let broken = checkpoint.problems.iter().filter(|problem| problem.code == Code::BadConfig);
        comparison.caveats.extend(broken.map(|problem| format!("{}: {problem}", checkpoint.title)));
    }
    let has_config = |side: &Checkpoint| side.config().is_object();
    match [a, b].map(|side| side.format == Format::Gguf) {
        [true, true] => comparison.add_paired(settings_of_ggufs([a, b])),
        [false, true] => comparison.add_paired(settings_across_formats(a, b)),
        [true, false] => comparison.add_paired(settings_across_formats(b, a).swapped()),
        [false, false] if has_config(a) && has_config(b) => {
            let [left, right] = [a, b].map(of_folder);
            for (key, value) in &left {
                comparison.compare(key, [Some(value), right.get(key)]);
            }
            comparison.caveats.extend(one_sided_caveat(a, &left, &right));
            comparison.caveats.extend(one_sided_caveat(b, &right, &left));
            compare_tying([a, b], &mut comparison);
        }
        [false, false] => {}
    }
    adapters::compare([a, b], &mut comparison);
    let of_tokens = tokens::compare([a, b], comparison.compared > 0);
    comparison.compared += of_tokens.compared;
    comparison.differences.extend(of_tokens.differences.into_iter().map(SettingDifference::from));
    comparison.caveats.extend(of_tokens.caveats);
    comparison.drop_echoes();
    if comparison.compared > 0 && comparison.differences.is_empty() {
        comparison.caveats.extend(loading_caveat(a, b));
    }
    comparison
}

/// Two models with the same values and settings do not behave alike if only one of them loads.
fn loading_caveat(a: &Checkpoint, b: &Checkpoint) -> Option<String> {
    let first_error = |side| against_settings(side).problems.into_iter().find(Problem::is_error);
    match rayon::join(|| first_error(a), || first_error(b)) {
        (Some(problem), None) => Some(format!("{} may not load: {}", a.title, check::summary(&[problem])?)),
        (None, Some(problem)) => Some(format!("{} may not load: {}", b.title, check::summary(&[problem])?)),
        _ => None,
    }
}

/// For the settings in `own` that `other` leaves to a default which is not known here.
fn one_sided_caveat(checkpoint: &Checkpoint, own: &Settings, other: &Settings) -> Option<String> {
    let is_alone = |(key, value): &(&String, &Value)| {
        !other.contains_key(*key) && **value != Value::Json(Json::Null) && !key.ends_with("_token_id")
    };
    let keys = human::some_of(own.iter().filter(is_alone).map(|(key, _)| quotable(key)), 4);
    let title = &checkpoint.title;
    (!other.is_empty() && !keys.is_empty()).then(|| {
        format!("not compared, since only {title} has them and their defaults are not known: {keys}")
    })
}

/// Tying shows in the tensors, unless neither side has a head. An untied one then gets a random head.
fn compare_tying(sides: [&Checkpoint; 2], comparison: &mut SettingsComparison) {
    let [a, b] = sides.map(|side| {
        let description = Description::of(side);
        description.is_head_tied().filter(|_| description.own_head(side).is_none()).map(Value::flag)
    });
    comparison.compare("tie_word_embeddings", [a.as_ref(), b.as_ref()]);
}

fn of_folder(checkpoint: &Checkpoint) -> Settings {
    let resolved = Description::of(checkpoint).settings.as_ref().map(|settings| settings.to_json());
    let mut config =
        resolved.as_ref().unwrap_or(checkpoint.config()).as_object().cloned().unwrap_or_default();
    if let Some(Json::Object(text)) = config.remove("text_config") {
        config.extend(text);
    }
    config.entry("is_causal").or_insert(true.into());
    let mut settings = Settings::new();
    for (key, value) in config {
        add_flattened(&mut settings, key, Value::from_json(value));
    }
    for names in COMMON_SETTINGS {
        if let Some(value) = names.config.iter().find_map(|name| settings.remove(*name)) {
            let real = value.as_f64().filter(|_| value.whole_number().is_none());
            settings.insert(names.gguf.into(), real.map_or(value, |real| Value::f32(real as f32)));
        }
    }
    // It has no tensors, so it is no stage of its pipeline.
    if checkpoint.is_pipeline()
        && let Ok(scheduler @ Json::Object(_)) = checkpoint.side_json("scheduler/scheduler_config.json")
    {
        add_flattened(&mut settings, "scheduler".into(), Value::Json(scheduler));
    }
    settings.extend(
        checkpoint.config()["model_type"].as_str().map(|own| (ARCHITECTURE.into(), Value::text(own))),
    );
    settings.retain(|key, value| !key.ends_with("_token_id") || *value != Value::Json(Json::Null));
    if let Ok(late) = checkpoint.late()
        && let Some(ends) = late.generation_config.get("eos_token_id").filter(|ends| !ends.is_null())
    {
        settings.insert("generation_config.eos_token_id".into(), Value::Json(ends.clone()));
    }
    settings
}

/// An object becomes one key for each of its settings that is not inert.
fn add_flattened(settings: &mut Settings, key: String, value: Value) {
    if inert::is_inert(key.rsplit('.').next().unwrap_or_default()) {
        return;
    }
    // Each inner key repeats this one, so a long one would multiply the size of the file.
    let is_short = key.len() <= LONGEST_KEY;
    match value {
        Value::Json(Json::Object(inner)) if is_short && !json::is_float(&inner) => {
            for (name, value) in inner {
                add_flattened(settings, format!("{key}.{name}"), Value::from_json(value));
            }
        }
        value => _ = settings.insert(key, value),
    }
}

/// Numbers are compared by value, whatever their types, to a relative `tolerance`.
fn is_same(a: &Value, b: &Value, tolerance: f64) -> bool {
    if let (Some(a), Some(b)) = (a.whole_number(), b.whole_number()) {
        return a == b;
    }
    if let (Some(a), Some(b)) = (a.as_f64(), b.as_f64()) {
        return (a - b).abs() <= tolerance * a.abs().max(b.abs()) || a.to_bits() == b.to_bits();
    }
    if a == b {
        return true;
    }
    match (a, b) {
        (Value::Array(a), Value::Array(b)) => {
            a.len() == b.len() && a.iter().zip(b.iter()).all(|(a, b)| is_same(&a, &b, tolerance))
        }
        (Value::Json(Json::Array(a)), Value::Json(Json::Array(b))) => {
            let same =
                |(a, b): (&Json, &Json)| is_same(&Value::Json(a.clone()), &Value::Json(b.clone()), tolerance);
            a.len() == b.len() && a.iter().zip(b).all(same)
        }
        // One id, and a list of just that one.
        (Value::Json(Json::Array(list)), single) | (single, Value::Json(Json::Array(list))) => {
            matches!(&list[..], [only] if only.as_u64().is_some() && only.as_u64() == single.whole_number())
        }
        _ => a.as_flag().is_some() && a.as_flag() == b.as_flag(),
    }
}
