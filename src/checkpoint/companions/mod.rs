//! What goes with a model's tensors: its settings, its vocabulary and the other files around them.

use super::{Checkpoint, packed};
use crate::format::metadata::Value;
use crate::format::{Name, json};
use crate::source::Place;

#[derive(Clone, Default)]
pub struct Companions {
    config: serde_json::Value,
}

impl Checkpoint {
    /// The `config.json` beside it, or null.
    pub fn config(&self) -> &serde_json::Value {
        &self.companions.config
    }

    /// The settings of `config.json`, as metadata keys that start with `config.`.
    pub fn config_items(&self) -> Vec<(Name, Value)> {
        let settings = self.config().as_object().into_iter().flatten();
        settings
            .map(|(key, value)| (format!("config.{key}").into(), Value::from_json(value.clone())))
            .collect()
    }

    /// A model is whole without its configuration, so one that cannot be read is passed over.
    pub(super) fn read_companions(&mut self, folder: &Place, stage: Option<&str>) {
        let children = folder.children();
        let mut read = |name: &str| {
            let is_there = children
                .as_ref()
                .map_or(name == "config.json", |all| all.iter().any(|child| child.name == name));
            let source = is_there.then(|| folder.join(name).ok()?.open().ok())??;
            let json: serde_json::Map<_, _> = json::read(&source).ok()?;
            self.side_files.push(source.into());
            Some(serde_json::Value::from(json))
        };
        let mut config = read("config.json").unwrap_or_default();
        if config["quantization_config"].is_null()
            && let Some(gptq) = read("quantize_config.json")
        {
            config["quantization_config"] = gptq;
        }
        // An export carries the settings that its packed weights need, and they outrank a neighbour's.
        for key in packed::SETTINGS_KEYS {
            if let Some(Ok(settings @ serde_json::Value::Object(_))) =
                self.metadata.text(key).map(serde_json::from_str)
            {
                packed::SETTINGS_KEYS
                    .iter()
                    .for_each(|other| _ = config.as_object_mut().map(|config| config.remove(*other)));
                config[key] = settings;
            }
        }
        match stage {
            Some(stage) => self.companions.config[stage] = config,
            None => self.companions.config = config,
        }
    }
}
