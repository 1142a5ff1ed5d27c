//! Everything that a model says about itself as keys and values, and what those mean.

use serde_json::{Map, Value as Json};

use super::tokenizer::{TokenKind, Vocabulary, key};
use super::unreadable;
use crate::checkpoint::Checkpoint;
use crate::display::human;
use crate::format::metadata::Value;
use crate::format::{Metadata, Name, Problem, gguf, json};

/// How keys that hold an enumeration end, and the names of its values from 0 on.
const ENUMERATIONS: &[(&str, &[&str])] = &[
    (".pooling_type", &["none", "mean", "cls", "last", "rank"]),
    (".expert_gating_func", &["none", "softmax", "sigmoid", "softmax of the chosen"]),
];

const MOST_TOKENS_GLOSSED: usize = 8;

fn items(prefix: &str, settings: &Json) -> Vec<(Name, Value)> {
    let settings = settings.as_object().into_iter().flatten();
    settings.map(|(key, value)| (format!("{prefix}{key}").into(), Value::from_json(value.clone()))).collect()
}

/// Adds `value` to `all`, flattening a JSON object into dotted keys. An object stays whole if it is a long table,
/// such as of labels, or if its keys would be ambiguous or long.
fn add_members(all: &mut Metadata, key: Name, value: Value) {
    const MOST_MEMBERS: usize = 100;
    const LONGEST_KEY: usize = 200;
    let is_settings = |members: &Map<String, Json>| {
        (1..=MOST_MEMBERS).contains(&members.len())
            && !json::is_float(members)
            && members.keys().all(|name| !name.contains('.'))
    };
    match value {
        Value::Json(Json::Object(members)) if key.len() <= LONGEST_KEY && is_settings(&members) => {
            for (name, member) in members {
                add_members(all, format!("{key}.{name}").into(), Value::from_json(member));
            }
        }
        value => all.0.push((key, value)),
    }
}

impl Checkpoint {
    /// Like [`Self::listing`], with a key for each member of an object: `config.rope_parameters.rope_theta`.
    pub fn flat_listing(&self) -> Metadata {
        let mut all = Metadata::default();
        for (key, value) in self.listing().0 {
            if key.starts_with("config.") || key.starts_with("adapter_config.") {
                add_members(&mut all, key, value);
            } else {
                all.0.push((key, value));
            }
        }
        all
    }

    /// Returns the keys of the header, `config.json` and `adapter_config.json`. This reads no file.
    pub fn listing(&self) -> Metadata {
        let mut all: Vec<_> = self.metadata.distinct().cloned().collect();
        all.extend(items("config.", self.config()));
        all.extend(items("adapter_config.", self.adapter_config()));
        Metadata(all)
    }

    /// Returns the keys of `generation_config.json` and `tokenizer_config.json`. This reads side files.
    pub fn usage_listing(&self) -> Metadata {
        let Ok(late) = self.late() else { return Metadata::default() };
        let of_generation = items("generation_config.", &late.generation_config);
        Metadata([of_generation, items("tokenizer_config.", &late.tokenizer_config)].concat())
    }

    /// Reads the other side files, and returns their keys and their problems.
    pub fn late_listing(&self) -> (Metadata, Vec<Problem>) {
        if self.format.is_self_contained() {
            return Default::default();
        }
        let late = match self.late() {
            Ok(late) => late,
            Err(cause) => return (Metadata::default(), vec![unreadable(&cause)]),
        };
        let mut all = items("generation_config.", &late.generation_config);
        all.extend(late.tokenizer.0.iter().cloned());
        all.extend(items("tokenizer_config.", &late.tokenizer_config));
        (Metadata(all), late.problems.clone())
    }

    /// Explains `value`, or an item of it, under `key`: it returns a token's text or the name of an enumeration's
    /// value.
    ///
    /// This reads no file, so the tokens of a folder are known only after [`Self::late_listing`].
    pub fn gloss(&self, key: &str, value: &Value) -> Option<String> {
        if ["_token_id", "_token_ids", "_token_index", "suppress_tokens"].iter().any(|end| key.ends_with(end))
        {
            return self.token_texts(value);
        }
        let number = value.whole_number()?;
        let name = match key {
            gguf::FILE_TYPE => gguf::file_type_name(number)?,
            key::TYPES => TokenKind::from_id(number)?.name(),
            _ => ENUMERATIONS.iter().find(|(end, _)| key.ends_with(end))?.1.get(number as usize)?,
        };
        Some(name.into())
    }

    fn token_texts(&self, ids: &Value) -> Option<String> {
        let of_folder = self.companions.late.get().map(|late| &late.tokenizer);
        let vocabulary = Vocabulary::of(&self.metadata).or_else(|| Vocabulary::of(of_folder?))?;
        let ids: Vec<u64> = match ids {
            Value::Json(Json::Array(ids)) => ids.iter().filter_map(Json::as_u64).collect(),
            Value::Array(ids) => ids.iter().filter_map(|id| id.as_u64()).collect(),
            id => vec![id.whole_number()?],
        };
        let texts =
            ids.iter().map(|&id| vocabulary.quoted(id as usize).unwrap_or_else(|| "no such token".into()));
        (!ids.is_empty()).then(|| human::some_of(texts, MOST_TOKENS_GLOSSED))
    }
}
