//! What transformers needs of a folder beyond the shapes of its tensors: their names, and settings that it accepts.

use serde_json::Value as Json;

use super::{mismatch, unloadable};
use crate::checkpoint::Checkpoint;
use crate::family::config::Config;
use crate::family::settings::{Settings, key};
use crate::format::{Problem, json, quotable};
use crate::human;

/// What compiling, sharding and recomputing put anywhere in a name.
const WRAPPER_PARTS: &[&str] = &["_orig_mod.", "_fsdp_wrapped_module.", "_checkpoint_wrapped_module."];
/// What data parallelism and PEFT put before every name.
const WRAPPER_STARTS: &[&str] = &["module.", "base_model.model."];

#[rustfmt::skip]
const ACTIVATIONS: &[&str] = &[
    "gelu", "gelu_10", "gelu_accurate", "gelu_fast", "gelu_new", "gelu_python", "gelu_python_tanh",
    "gelu_pytorch_tanh", "hardswish", "laplace", "leaky_relu", "linear", "mish", "prelu", "quick_gelu", "relu",
    "relu2", "relu6", "sigmoid", "silu", "sqrtsoftplus", "swish", "tanh", "xielu",
];
const ACTIVATION_SETTINGS: &[&str] = &["hidden_act", "hidden_activation", "activation_function"];

/// The kinds of rope scaling, by whether they need a `factor`.
const SCALINGS_WITH_FACTOR: &[&str] = &["linear", "dynamic", "llama3"];
const OTHER_SCALINGS: &[&str] = &["none", "yarn", "longrope", "proportional"];

/// transformers finds no tensor under such a name, and starts from a random one.
pub(super) fn of_names(checkpoint: &Checkpoint) -> Option<Problem> {
    let first = checkpoint.entries.first()?;
    let starts_all = |start: &&&str| checkpoint.entries.iter().all(|entry| entry.name.starts_with(**start));
    if let Some(start) = WRAPPER_PARTS.iter().chain(WRAPPER_STARTS).find(starts_all) {
        let message = format!("every name starts with `{start}`, which transformers does not expect");
        return Some(mismatch(message).of(&first.name));
    }
    checkpoint.entries.iter().find_map(|entry| {
        let part = WRAPPER_PARTS.iter().find(|part| entry.name.contains(**part))?;
        Some(mismatch(format!("its name has `{part}`, which transformers does not expect")).of(&entry.name))
    })
}

pub(super) fn of_model_type(config: &Config) -> Option<Problem> {
    let is_needed = config.class().is_some() && config.file["auto_map"].is_null();
    (is_needed && config.model_type().is_none()).then(|| {
        unloadable(
            "config.json has no `model_type`, without which transformers' Auto classes refuse it".into(),
        )
    })
}

/// Of a known family. Versions of transformers differ in what they refuse, so these are warnings.
pub(super) fn of_settings(config: &Config, settings: &Settings) -> Vec<Problem> {
    let mut faults = Vec::new();
    for (name, default) in &config.defaults {
        let value = config.get(name);
        if let Some(wanted) = unmet_kind(name, value, default) {
            let shown = json::to_line(value);
            faults.push(format!("`{name}` is {}, and must be {wanted}", human::truncate(&shown, 80)));
        }
    }
    if let Some(kind) = settings.text(key::SCALING).filter(|kind| !OTHER_SCALINGS.contains(kind)) {
        if !SCALINGS_WITH_FACTOR.contains(&kind) {
            faults.push(format!("`{}` is no kind of rope scaling", quotable(kind)));
        } else if settings.get(key::SCALING_FACTOR).is_none() {
            faults.push(format!("its `{kind}` rope scaling has no `factor`"));
        }
    }
    faults.into_iter().map(|fault| unloadable(format!("transformers refuses config.json: {fault}"))).collect()
}

/// What a setting with this `default` must be, if `value` is not that.
fn unmet_kind(name: &str, value: &Json, default: &Json) -> Option<&'static str> {
    match value {
        Json::Number(_) if default.is_u64() && value.is_f64() => Some("a whole number"),
        Json::String(_) if default.is_number() => Some("a number"),
        Json::String(_) if default.is_boolean() => Some("true or false"),
        Json::String(text) if ACTIVATION_SETTINGS.contains(&name) && !ACTIVATIONS.contains(&&**text) => {
            Some("the name of an activation")
        }
        _ => None,
    }
}
