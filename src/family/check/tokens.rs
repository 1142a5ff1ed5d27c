//! Holds a vocabulary to the rows of the embedding, and the special ids to both.

use serde_json::Value as Json;

use super::mismatch;
use crate::checkpoint::Checkpoint;
use crate::checkpoint::companions::tokenizer::{TokenKind, key};
use crate::family::config::Config;
use crate::family::names::is_embedding;
use crate::format::{Metadata, Problem};
use crate::human;

/// Gemma 3's tokenizer has it even for the models that take no images.
const SPARE_TOKEN: &str = "<image_soft_token>";

pub(super) fn of_gguf(checkpoint: &Checkpoint, is_model: bool) -> Vec<Problem> {
    let keys = &checkpoint.metadata;
    let Some(tokens) = keys.array(key::TOKENS).filter(|_| is_model).map(|tokens| tokens.len()) else {
        return Vec::new();
    };
    let mut problems = Vec::new();
    for key in [key::TYPES, key::SCORES] {
        if let Some(items) = keys.array(key).filter(|items| items.len() < tokens) {
            problems.push(mismatch(format!("{key} has {} items for {tokens} tokens", items.len())));
        }
    }
    for (key, value) in
        keys.distinct().filter(|(key, _)| key.starts_with("tokenizer.") && key.ends_with("_token_id"))
    {
        // The largest id is −1, which stands for none.
        if let Some(id) = value.as_u64().filter(|&id| id >= tokens as u64 && id != u64::from(u32::MAX)) {
            problems.push(mismatch(format!("{key} is {id}, but the vocabulary has {tokens} tokens")));
        }
    }
    problems
}

pub(super) fn of_transformers(checkpoint: &Checkpoint, config: &Config) -> Vec<Problem> {
    let embedding =
        checkpoint.entries.iter().find(|entry| is_embedding(&entry.name) && entry.shape.len() == 2);
    let (Some(embedding), Ok(late)) = (embedding, checkpoint.late()) else { return Vec::new() };
    let rows = embedding.shape[0];
    let is_known = config.family.is_some();
    // Its embedding may be of sounds or of pictures.
    if !is_known && !config.is_causal() {
        return Vec::new();
    }
    let mut problems = Vec::new();
    let homeless = tokens_without_rows(&late.tokenizer, rows, is_known);
    if !homeless.is_empty() {
        let names = human::some_of(homeless.iter(), 3);
        let message = format!("it has {rows} rows, and so none for the tokenizer's {names}");
        problems
            .push(Problem { count: Some(homeless.len() as u64), ..mismatch(message).of(&embedding.name) });
    }
    // In another family, only an end that the model can never produce is certain to be a fault.
    let has_tokenizer = late.tokenizer.get(key::TOKENS).is_some();
    let names: &[&str] = match (is_known, has_tokenizer) {
        (true, _) => &["bos_token_id", "eos_token_id", "pad_token_id"],
        (false, true) => &["eos_token_id"],
        (false, false) => &[],
    };
    for name in names {
        let places =
            [("config.json", config.get(name)), ("generation_config.json", &late.generation_config[name])];
        // A class's default is saved along, whether or not the model uses it.
        let chosen = places.into_iter().filter(|(_, value)| config.defaults.get(*name) != Some(value));
        if let Some((file, id)) = chosen.filter_map(|(file, ids)| Some((file, id_beyond(ids, rows)?))).next()
        {
            problems.push(mismatch(format!("{name} is {id} in {file}, but the embedding has {rows} rows")));
        }
    }
    problems
}

/// Added tokens count only in a known family: another may embed them elsewhere. Padding is never embedded.
fn tokens_without_rows(keys: &Metadata, rows: u64, count_added: bool) -> Vec<String> {
    let (Some(tokens), Some(kinds)) = (keys.array(key::TOKENS), keys.array(key::TYPES)) else {
        return Vec::new();
    };
    let needs_row = |&id: &usize| match TokenKind::at(kinds, id) {
        Some(TokenKind::Unused) => false,
        Some(TokenKind::Control | TokenKind::UserDefined) => {
            count_added && keys.number(key::PAD) != Some(id as u64)
        }
        _ => true,
    };
    let texts = (rows as usize..tokens.len()).filter(needs_row).filter_map(|id| tokens.text(id));
    texts.filter(|text| text != SPARE_TOKEN).map(|text| format!("`{text}`")).collect()
}

/// `ids` is one id or a list of them.
fn id_beyond(ids: &Json, rows: u64) -> Option<u64> {
    let listed = ids.as_array().into_iter().flatten();
    listed.chain([ids]).filter_map(Json::as_u64).find(|&id| id >= rows)
}
