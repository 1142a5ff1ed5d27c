//! A transformers model's settings as the converter reads them.

use serde_json::{Map, Value as Json};

use super::keys::{Keys, key};
use super::rope::Rope;
use crate::atlas::converter::{Conversion, PROJECTOR, conversions};
use crate::atlas::transformers::{Blueprint, Settings};
use crate::checkpoint::Checkpoint;
use crate::error::{Result, bail};
use crate::format::metadata::Value;

const TEXT: &str = "text_config";

/// The modes of sentence-transformers, in the old spelling and the new, and their numbers in a GGUF.
const POOLINGS: &[(&str, &str, u32)] = &[
    ("pooling_mode_mean_tokens", "mean", 1),
    ("pooling_mode_cls_token", "cls", 2),
    ("pooling_mode_lasttoken", "lasttoken", 3),
];

pub(super) struct SourceFolder<'a> {
    checkpoint: &'a Checkpoint,
    /// `None` for a model that transformers does not have.
    resolved: Option<Settings>,
    /// With defaults filled in, and with those of the text model laid over those of the whole.
    pub settings: Map<String, Json>,
}

impl<'a> SourceFolder<'a> {
    /// `None` without a config, and for a GGUF, whose header is all that counts.
    pub fn of(checkpoint: &'a Checkpoint) -> Option<Self> {
        let file = checkpoint.config();
        if checkpoint.format.is_self_contained() || !file.is_object() {
            return None;
        }
        let resolved = Settings::of(file);
        let mut settings = Map::new();
        let whole = resolved.as_ref().map_or_else(|| file.clone(), Settings::to_json);
        // The file's own value stands in for one that transformers derives in a way that is not known.
        for level in [file, &whole, &file[TEXT], &whole[TEXT]] {
            settings.extend(level.as_object().cloned().unwrap_or_default());
        }
        if resolved.is_none() && settings.contains_key("rope_theta") {
            let scaling = settings.get("rope_scaling").and_then(Json::as_object);
            let mut rope = scaling.cloned().unwrap_or_default();
            rope.extend(rope.get("type").cloned().map(|kind| ("rope_type".into(), kind)));
            rope.insert("rope_theta".into(), settings["rope_theta"].clone());
            settings.entry("rope_parameters").or_insert(rope.into());
        }
        settings.insert("model_class".into(), file["architectures"][0].clone());
        Some(Self { checkpoint, resolved, settings })
    }

    /// Adds how its images are prepared, which an mmproj file records. This reads a side file.
    pub fn with_preprocessor(mut self) -> Self {
        let older = self.checkpoint.side_json("preprocessor_config.json").ok().filter(Json::is_object);
        let newer =
            || Some(self.checkpoint.side_json("processor_config.json").ok()?["image_processor"].take());
        self.settings.insert("preprocessor".into(), older.or_else(newer).into());
        self
    }

    pub fn get(&self, name: &str) -> &Json {
        self.settings.get(name).unwrap_or(&Json::Null)
    }

    /// Of the whole model.
    pub fn model_type(&self) -> &'a str {
        self.checkpoint.config()["model_type"].as_str().unwrap_or("unnamed")
    }

    pub fn class(&self) -> Option<&str> {
        self.get("model_class").as_str()
    }

    /// Whether its class is one of transformers' own for this config. The first Llama files spell it `LLaMA`.
    pub fn has_own_class(&self) -> bool {
        let parts = self.resolved.iter().flat_map(|whole| [whole.clone(), whole.of_text()]);
        let mut classes = parts.flat_map(|part| part.classes());
        classes.any(|own| self.class().is_some_and(|class| class.eq_ignore_ascii_case(own)))
    }

    pub fn classifies(&self) -> bool {
        self.class().is_some_and(|class| class.ends_with("Classification"))
    }

    /// The whole model's `model_type`, and its text model's.
    fn model_types(&self) -> [&str; 2] {
        [self.model_type(), self.get("model_type").as_str().unwrap_or_default()]
    }

    /// How the converter turns this model into `architecture`, if it does.
    pub fn conversion_to(&self, architecture: &str) -> Option<Conversion> {
        let [whole, text] = self.model_types();
        Conversion::of(&[whole, text][..if whole == text { 1 } else { 2 }], architecture)
    }

    /// The conversion of its language model.
    pub fn usual_conversion(&self) -> Option<Conversion> {
        let architecture_of = |model_type| {
            conversions().find(|&(own, architecture)| own == model_type && architecture != PROJECTOR)
        };
        let (_, architecture) = self.model_types().into_iter().rev().find_map(architecture_of)?;
        self.conversion_to(architecture)
    }

    /// The keys that its GGUF should have, and the names of those that cannot be worked out.
    pub fn keys(&self, conversion: &Conversion) -> (Keys, Vec<&'static str>) {
        let (mut keys, unknown) = Keys::of_settings(conversion, &self.settings);
        // The converter writes this one while it computes the factors, where no probe sees it.
        if conversion.scalings_in_tensors.contains(&"longrope") && !conversion.cast_types.is_empty() {
            let factor = Rope::of(&self.settings).attention_factor();
            keys.imply(key::ATTENTION_FACTOR, factor.map(|factor| Value::f32(factor as f32)));
        }
        (keys, unknown)
    }

    /// How a model of sentence-transformers makes one vector of a text, as a GGUF numbers the ways.
    pub fn pooling(&self) -> Result<Option<u32>> {
        let mut pooling = None;
        for module in self.checkpoint.side_json("modules.json")?.as_array().into_iter().flatten() {
            let class = module["type"].as_str().unwrap_or_default();
            match class.rsplit('.').next() {
                Some("Transformer" | "Normalize") => {}
                Some("Pooling") => {
                    let path = format!("{}/config.json", module["path"].as_str().unwrap_or_default());
                    let config = self.checkpoint.side_json(&path)?;
                    let mode = POOLINGS
                        .iter()
                        .find(|(old, new, _)| config[old] == true || config["pooling_mode"] == *new);
                    let Some(&(_, _, number)) = mode else {
                        bail!("{path} names no pooling that llama.cpp has")
                    };
                    pooling = Some(number);
                }
                _ => bail!("its modules.json has the module `{class}`, which is not known"),
            }
        }
        Ok(pooling)
    }

    /// Those of the `is_wanted` settings that can change a result and are not at their usual values. They are the
    /// text model's, or with `of_towers` all others. A nested one is named like `rope_parameters.factor`.
    pub fn unusual_settings(&self, of_towers: bool, is_wanted: &dyn Fn(&str) -> bool) -> Vec<String> {
        let Some(whole) = &self.resolved else { return Vec::new() };
        let text = whole.of_text();
        let mut parts = vec![(String::new(), if of_towers { whole.clone() } else { text.clone() })];
        if of_towers {
            let towers = whole.iter().filter(|(name, _)| *name != TEXT);
            parts.extend(
                towers.filter_map(|(name, value)| Some((format!("{name}."), Settings::nested(value)?))),
            );
        }
        let mut candidates = Vec::new();
        for (prefix, part) in parts {
            let own = part.to_json();
            for (name, _) in part.iter().filter(|(_, value)| Settings::nested(value).is_none()) {
                if is_wanted(&format!("{prefix}{name}")) {
                    let mut unusual = Vec::new();
                    differing(
                        format!("{prefix}{name}"),
                        &own[name],
                        &usual_value(&part, &own, name),
                        &mut unusual,
                    );
                    candidates.extend(
                        unusual
                            .into_iter()
                            .filter(|path| is_wanted(path))
                            .map(|path| (name.to_owned(), path)),
                    );
                }
            }
        }
        if candidates.is_empty() {
            return Vec::new();
        }
        let class = self.class().or_else(|| whole.classes().next().map(|class| class as &str));
        let blueprint = class.and_then(|class| Blueprint::of(class, whole).ok());
        let is_read = |name: &str| blueprint.as_ref().is_none_or(|blueprint| blueprint.reads(name));
        candidates.into_iter().filter(|(name, _)| is_read(name)).map(|(_, path)| path).collect()
    }
}

/// What transformers would take for the setting `name` if the config, whose other settings are `all`, left it out.
fn usual_value(settings: &Settings, all: &Json, name: &str) -> Json {
    if settings.default_of(name).and_then(|default| default.to_json()).as_ref() == Some(&all[name]) {
        return all[name].clone();
    }
    let mut others = all.as_object().cloned().unwrap_or_default();
    others.remove(name);
    let without = Settings::of_type(settings.model_type(), &others.into());
    without.and_then(|without| without.get(name).to_json()).unwrap_or_default()
}

/// Adds the paths under which `own` holds something else than `usual` does.
fn differing(path: String, own: &Json, usual: &Json, found: &mut Vec<String>) {
    match own {
        Json::Object(inner) if path.matches('.').count() < 3 => {
            for (name, value) in inner {
                differing(format!("{path}.{name}"), value, &usual[name], found);
            }
        }
        _ if own == usual || own.is_number() && own.as_f64() == usual.as_f64() => {}
        _ => found.push(path),
    }
}
