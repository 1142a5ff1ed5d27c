//! The settings in which two adapters differ. Their ranks show in their tensors.

use serde_json::Value as Json;

use super::SettingsComparison;
use crate::checkpoint::Checkpoint;
use crate::format::metadata::Value;

/// Each key that scales an adapter, with its name in `adapter_config.json`.
const SCALES: &[(&str, &str)] = &[
    ("adapter.lora.alpha", "lora_alpha"),
    ("adapter.lora.alpha_pattern", "alpha_pattern"),
    ("adapter.lora.use_rslora", "use_rslora"),
];

/// What decides where and when PEFT applies an adapter's tensors.
#[rustfmt::skip]
const REACH: &[&str] = &[
    "target_modules", "exclude_modules", "layers_to_transform", "layers_pattern", "layer_replication",
    "alora_invocation_tokens",
];

const START: &str = "init_lora_weights";
/// Ways of starting that leave the base as it is. The others take a part out of it on every load.
const PLAIN_STARTS: &[&str] = &["eva", "gaussian", "mica", "nora", "orthogonal"];

/// Whether PEFT changes the base when it loads an adapter with this `init_lora_weights`.
pub fn start_changes_base(start: &str) -> bool {
    !PLAIN_STARTS.contains(&&*start.to_lowercase())
}

pub(super) fn compare(sides: [&Checkpoint; 2], out: &mut SettingsComparison) {
    for (key, name) in SCALES {
        let [a, b] = sides.map(|side| {
            let configured = || side.adapter_config().get(name).cloned().map(Value::from_json);
            side.metadata.get(key).cloned().or_else(configured)
        });
        out.compare(key, [a.as_ref(), b.as_ref()]);
    }
    let configs = sides.map(Checkpoint::adapter_config);
    if !configs.iter().all(|config| config.is_object()) {
        return;
    }
    for name in REACH {
        let [a, b] = configs.map(|config| Value::from_json(normalized(name, &config[name])));
        // A configuration that names no targets says nothing of them.
        let is_unsaid = *name == "target_modules" && configs.iter().any(|config| config[name].is_null());
        if !is_unsaid {
            out.record(&format!("adapter.lora.{name}"), [Some(&a), Some(&b)], a == b);
        }
    }
    let [a, b] = configs.map(|config| config[START].as_str().filter(|start| start_changes_base(start)));
    let [shown_a, shown_b] = configs.map(|config| Value::from_json(config[START].clone()));
    out.record(&format!("adapter.lora.{START}"), [Some(&shown_a), Some(&shown_b)], a == b);
}

/// PEFT saves its sets of modules in any order.
fn normalized(name: &str, setting: &Json) -> Json {
    let Some(items) = setting.as_array() else { return setting.clone() };
    let mut items = items.clone();
    if name.ends_with("_modules") {
        items.sort_by(|a, b| a.as_str().cmp(&b.as_str()));
    }
    if items.is_empty() { Json::Null } else { Json::Array(items) }
}
