//! Everything that a model says about itself as keys and values, and what those mean.

use serde_json::Value as Json;

use super::tokenizer::{TokenKind, key};
use super::unreadable;
use crate::checkpoint::Checkpoint;
use crate::format::metadata::Value;
use crate::format::{Format, Metadata, Name, Problem, gguf};
use crate::human;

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

impl Checkpoint {
    /// The header, `config.json` and `adapter_config.json`. This reads nothing.
    pub fn listing(&self) -> Metadata {
        let mut all: Vec<_> = self.metadata.distinct().cloned().collect();
        all.extend(items("config.", self.config()));
        all.extend(items("adapter_config.", self.adapter_config()));
        Metadata(all)
    }

    /// The keys of the other side files, which this reads, and what was wrong with them.
    pub fn late_listing(&self) -> (Metadata, Vec<Problem>) {
        if self.format == Format::Gguf {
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

    /// What `value`, or an item of it, means under `key`: a token's text, or the name of an enumeration's value.
    ///
    /// This reads nothing, so the tokens of a folder are known only after [`Self::late_listing`].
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
        let keys = self.companions.late.get().map(|late| &late.tokenizer);
        let tokens = self.metadata.array(key::TOKENS).or_else(|| keys?.array(key::TOKENS))?;
        let ids: Vec<u64> = match ids {
            Value::Json(Json::Array(ids)) => ids.iter().filter_map(Json::as_u64).collect(),
            Value::Array(ids) => ids.iter().filter_map(|id| id.as_u64()).collect(),
            id => vec![id.whole_number()?],
        };
        let texts = ids.iter().map(|&id| match tokens.text(id as usize) {
            Some(text) => format!("\"{}\"", human::printable(&text)),
            None => "no such token".into(),
        });
        (!ids.is_empty()).then(|| human::some_of(texts, MOST_TOKENS_GLOSSED))
    }
}
