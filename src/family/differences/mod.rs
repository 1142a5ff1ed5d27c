//! The settings in which two models differ, as far as those change what they compute.
//!
//! Each side is brought under GGUF's names, and a key is compared where both sides have it.

mod adapters;
mod inert;

use serde_json::Value as Json;

pub use adapters::start_changes_base;

use super::check;
use super::config::{Config, TIED};
use super::convert::architecture_keys;
use super::names::is_head;
use super::rope_scaling::{self, RopeScaling};
use super::settings::{Settings, key};
use crate::checkpoint::Checkpoint;
use crate::format::metadata::{Array, Value};
use crate::format::{Code, Format, Problem, gguf, json, quotable};
use crate::{human, tokens};

const ARCHITECTURE: &str = "architecture";
const LONGEST_KEY: usize = 200;

/// A GGUF holds real numbers as F32. Its lists of factors were also computed in F32, so they are less exact.
const TOLERANCE: f64 = 1e-6;
const FACTOR_TOLERANCE: f64 = 1e-3;

/// What the converter copies unchanged in every architecture that has it.
#[rustfmt::skip]
const CERTAIN: &[&str] = &[
    key::LAYERS, key::WIDTH, key::HEADS, key::RMS_EPSILON, key::EPSILON, key::EXPERTS, key::EXPERTS_USED,
    key::ROPE_BASE,
];

/// A key that usually follows from another, and makes no row of its own when it only repeats that one's.
const ECHOES: &[(&str, &str)] = &[
    (key::VALUE_LENGTH, key::KEY_LENGTH),
    (key::ROPE_LENGTH, key::KEY_LENGTH),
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

/// What one side says about itself.
enum Side<'a> {
    Gguf(&'a Checkpoint),
    Transformers(&'a Checkpoint, Config<'a>),
    Silent,
}

impl<'a> Side<'a> {
    fn of(checkpoint: &'a Checkpoint) -> Self {
        match Config::of(checkpoint) {
            Some(config) => Self::Transformers(checkpoint, config),
            None if checkpoint.format == Format::Gguf => Self::Gguf(checkpoint),
            None => Self::Silent,
        }
    }
}

/// This reads both tokenizers.
pub fn compare_settings(a: &Checkpoint, b: &Checkpoint) -> SettingsComparison {
    Checkpoint::read_late_of_both([a, b]);
    let mut comparison = SettingsComparison::default();
    for checkpoint in [a, b] {
        let broken = checkpoint.problems.iter().filter(|problem| problem.code == Code::BadConfig);
        comparison.caveats.extend(broken.map(|problem| format!("{}: {problem}", checkpoint.title)));
    }
    let sides = [a, b].map(Side::of);
    let [left, right] = match &sides {
        [Side::Gguf(a), Side::Gguf(b)] => [a, b].map(|side| of_gguf(side)),
        [Side::Transformers(a, x), Side::Transformers(b, y)] => [of_folder(a, x), of_folder(b, y)],
        [Side::Transformers(_, config), Side::Gguf(gguf)]
        | [Side::Gguf(gguf), Side::Transformers(_, config)] => {
            let mut both = across_formats(config, gguf, &mut comparison.caveats);
            if a.format == Format::Gguf {
                both.reverse();
            }
            both
        }
        _ => Default::default(),
    };
    for (key, value) in &left.0 {
        let Some(other) = right.get(key) else { continue };
        let tolerance = if value.as_array().is_some() { FACTOR_TOLERANCE } else { TOLERANCE };
        comparison.record(key, [Some(value), Some(other)], is_same(value, other, tolerance));
    }
    if (a.format == Format::Gguf) == (b.format == Format::Gguf) {
        comparison.caveats.extend(one_sided_caveat(a, &left, &right));
        comparison.caveats.extend(one_sided_caveat(b, &right, &left));
    }
    compare_tying(&sides, &mut comparison);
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
    let first_error = |side| check::against_settings(side).into_iter().find(Problem::is_error);
    match rayon::join(|| first_error(a), || first_error(b)) {
        (Some(problem), None) => Some(format!("{} may not load: {}", a.title, check::summary(&[problem])?)),
        (None, Some(problem)) => Some(format!("{} may not load: {}", b.title, check::summary(&[problem])?)),
        _ => None,
    }
}

/// For the settings in `own` that `other` leaves to a default which is not known here.
fn one_sided_caveat(checkpoint: &Checkpoint, own: &Settings, other: &Settings) -> Option<String> {
    let is_alone = |(key, value): &(&String, &Value)| {
        other.get(key).is_none() && **value != Value::Json(Json::Null) && !key.ends_with("_token_id")
    };
    let keys = human::some_of(own.0.iter().filter(is_alone).map(|(key, _)| quotable(key)), 4);
    let title = &checkpoint.title;
    (!other.0.is_empty() && !keys.is_empty()).then(|| {
        format!("not compared, since only {title} has them and their defaults are not known: {keys}")
    })
}

/// Tying shows in the tensors, unless neither side has a head. An untied one then gets a random head.
fn compare_tying(sides: &[Side; 2], comparison: &mut SettingsComparison) {
    let [a, b] = sides.each_ref().map(|side| {
        let Side::Transformers(checkpoint, config) = side else { return None };
        let lacks_head =
            config.predicts_tokens() && !checkpoint.entries.iter().any(|entry| is_head(&entry.name));
        config.is_tied().filter(|_| lacks_head).map(Value::flag)
    });
    comparison.compare(TIED, [a.as_ref(), b.as_ref()]);
}

fn of_gguf(checkpoint: &Checkpoint) -> Settings {
    let mut settings = Settings::of_gguf(&checkpoint.metadata);
    // The tokens and the embedding each show a difference in size.
    settings.remove(key::TOKENS);
    // A file that only holds tensors names an architecture too, but nothing runs it.
    if !settings.0.is_empty() {
        settings.imply(ARCHITECTURE, checkpoint.metadata.get(gguf::ARCHITECTURE).cloned());
    }
    settings
}

fn of_folder(checkpoint: &Checkpoint, config: &Config) -> Settings {
    let mut settings = Settings::default();
    for (key, value) in Settings::of_config(config).0 {
        add_flattened(&mut settings, key, value);
    }
    // It has no tensors, so it is no stage of its pipeline.
    if checkpoint.is_pipeline()
        && let Ok(scheduler @ Json::Object(_)) = checkpoint.side_json("scheduler/scheduler_config.json")
    {
        add_flattened(&mut settings, "scheduler".into(), Value::Json(scheduler));
    }
    settings.imply(ARCHITECTURE, config.model_type().map(Value::text));
    for name in ["bos_token_id", "eos_token_id"] {
        match config.get(name) {
            Json::Null => settings.remove(name),
            ids => settings.set(name, Value::Json(ids.clone())),
        }
    }
    if let Ok(late) = checkpoint.late()
        && let Some(ends) = late.generation_config.get("eos_token_id").filter(|ends| !ends.is_null())
    {
        settings.set("generation_config.eos_token_id", Value::Json(ends.clone()));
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
        value => settings.set(&key, value),
    }
}

/// The settings that a right conversion of `config` has, and those that `gguf` has.
fn across_formats(config: &Config, gguf: &Checkpoint, caveats: &mut Vec<String>) -> [Settings; 2] {
    let mut found = of_gguf(gguf);
    let settings = Settings::of_config(config);
    if found.get(key::LAYERS).is_none() {
        return Default::default();
    }
    let Some(family) = config.family else {
        caveats.push(format!(
            "the settings of the family `{}` are not known, so only those that all families share were compared",
            config.model_type().unwrap_or("unnamed")
        ));
        return [certain(&settings, &found), found];
    };
    let mut expected = Settings(architecture_keys(family, &settings).into_iter().collect());
    match RopeScaling::of(family, &settings) {
        Ok(scaling) => {
            expected.0.extend(scaling.keys);
            expected.add_implied(Some(family));
            add_factors(&scaling.tensors, gguf, [&mut expected, &mut found]);
        }
        Err(cause) => caveats.push(format!("the rope scaling was not compared: {cause}")),
    }
    expected.set_text(ARCHITECTURE, family.architecture);
    // With no windowed layer, the converter leaves the window out.
    if expected.count(key::WINDOW_PATTERN) == Some(1) {
        expected.remove(key::WINDOW);
        expected.remove(key::WINDOW_PATTERN);
    }
    [expected, found]
}

/// Some scalings are settings in a configuration and tensors in a GGUF. No tensor is a factor of 1 throughout.
fn add_factors(wanted: &[(&str, Vec<f32>)], gguf: &Checkpoint, [expected, found]: [&mut Settings; 2]) {
    const MOST_FACTORS: u64 = 1 << 16;
    for name in rope_scaling::TENSORS {
        let stored =
            gguf.entries.iter().find(|entry| &*entry.name == name && entry.elements() <= MOST_FACTORS);
        let stored =
            stored.and_then(|entry| gguf.tensor_of(entry).ok()?.values(0, entry.elements() as usize).ok());
        let wanted = wanted.iter().find(|(own, _)| *own == name).map(|(_, factors)| factors.clone());
        let Some(count) = wanted.as_ref().or(stored.as_ref()).map(Vec::len) else { continue };
        for (side, factors) in [(&mut *expected, wanted), (&mut *found, stored)] {
            let factors = Array::of_f32(factors.unwrap_or_else(|| vec![1.0; count]));
            side.set(name.trim_end_matches(".weight"), Value::Array(factors));
        }
    }
}

/// The part of `settings` that a GGUF of any architecture must repeat.
fn certain(settings: &Settings, found: &Settings) -> Settings {
    let mut certain = Settings::default();
    // The converter writes 0, or a list, for what an architecture has none of, or has in only some layers.
    for key in CERTAIN.iter().filter(|key| found.real(key).is_some_and(|number| number != 0.0)) {
        certain.imply(key, settings.get(key).filter(|value| value.as_f64().is_some()).cloned());
    }
    // A GGUF counts draft layers, and each pass of a model that goes through its layers several times.
    let counts = settings.count(key::LAYERS).zip(found.count(key::LAYERS));
    let is_looped = counts.is_some_and(|(own, counted)| counted > own && counted.is_multiple_of(own));
    if is_looped || found.get(key::DRAFT_LAYERS).is_some() {
        certain.remove(key::LAYERS);
    }
    // Dynamic scaling may be folded into the base.
    if settings.text(key::SCALING) == Some("dynamic") {
        certain.remove(key::ROPE_BASE);
    }
    // Configurations have several names for the epsilon, whichever norm it belongs to.
    if let Some(epsilon) = settings.epsilon() {
        let is_alone = found.get(key::RMS_EPSILON).is_some() != found.get(key::EPSILON).is_some();
        if is_alone {
            certain.imply(key::RMS_EPSILON, Some(epsilon.clone()));
            certain.imply(key::EPSILON, Some(epsilon.clone()));
        }
    }
    certain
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
