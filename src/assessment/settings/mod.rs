//! The settings in which two models differ, as far as those change what they compute.
//!
//! A setting has one name in every format, which is GGUF's where GGUF has it.

mod adapters;
mod configs;

use serde_json::Value as Json;

pub use adapters::start_changes_base;

use super::findings::against_settings;
use crate::checkpoint::Checkpoint;
use crate::conversion::{PairedSettings, settings_across_formats, settings_of_ggufs};
use crate::format::metadata::Value;
use crate::format::{Code, Problem};
use crate::{check, tokens};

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

impl From<tokens::TokenizerDifference> for SettingDifference {
    fn from(tokens::TokenizerDifference { key, a, b, example }: tokens::TokenizerDifference) -> Self {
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

/// This reads both tokenizers.
pub fn compare_settings(a: &Checkpoint, b: &Checkpoint) -> SettingsComparison {
    Checkpoint::read_late_of_both([a, b]);
    let mut comparison = SettingsComparison::default();
    for checkpoint in [a, b] {
        let broken = checkpoint.problems.iter().filter(|problem| problem.code == Code::BadConfig);
        comparison.caveats.extend(broken.map(|problem| format!("{}: {problem}", checkpoint.title)));
    }
    let has_config = |side: &Checkpoint| side.config().is_object();
    match [a, b].map(|side| side.format.is_self_contained()) {
        [true, true] => comparison.add_paired(settings_of_ggufs([a, b])),
        [false, true] => comparison.add_paired(settings_across_formats(a, b)),
        [true, false] => comparison.add_paired(settings_across_formats(b, a).swapped()),
        [false, false] if has_config(a) && has_config(b) => comparison.add_paired(configs::pair([a, b])),
        [false, false] => {}
    }
    adapters::compare([a, b], &mut comparison);
    let of_tokens = tokens::compare([a, b], comparison.compared > 0);
    comparison.compared += of_tokens.compared;
    comparison.differences.extend(of_tokens.differences.into_iter().map(SettingDifference::from));
    comparison.uncompared.extend(of_tokens.is_incomplete.then(|| "tokenizer".into()));
    comparison.caveats.extend(of_tokens.caveats);
    comparison.drop_echoes();
    if comparison.compared > 0 && comparison.differences.is_empty() {
        compare_loading([a, b], &mut comparison);
    }
    comparison
}

/// Two models with the same values and settings do not behave alike if only one of them loads. A warning about
/// loading one of them gets a caveat, and is no difference.
fn compare_loading(sides: [&Checkpoint; 2], comparison: &mut SettingsComparison) {
    let problems_of = |side| against_settings(side).problems;
    let problems: [_; 2] = rayon::join(|| problems_of(sides[0]), || problems_of(sides[1])).into();
    let first = |is_wanted: fn(&Problem) -> bool| {
        problems.each_ref().map(|problems| problems.iter().find(|problem| is_wanted(problem)))
    };
    let errors = first(Problem::is_error);
    let warnings = first(|problem| problem.code == Code::Unloadable);
    let (broken, problem) = match if errors.iter().any(Option::is_some) { errors } else { warnings } {
        [Some(problem), None] => (sides[0], problem),
        [None, Some(problem)] => (sides[1], problem),
        _ => return,
    };
    let cause = check::summary(std::slice::from_ref(problem)).unwrap_or_default();
    if problem.is_error() {
        comparison.caveats.push(format!("{} may not load: {cause}", broken.title));
        let [a, b] = errors.map(|error| Value::flag(error.is_none()));
        comparison.record("loads", [Some(&a), Some(&b)], false);
    } else {
        comparison.caveats.push(format!("{}: {cause}", broken.title));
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
