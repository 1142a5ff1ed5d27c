//! Holds a folder's vocabulary and special ids to the rows of its embedding.

use serde_json::Value as Json;

use super::findings::mismatch;
use crate::checkpoint::Checkpoint;
use crate::checkpoint::companions::tokenizer::{TokenKind, key};
use crate::description::Description;
use crate::display::human;
use crate::format::{Metadata, Problem};

/// Some tokenizers have it even for the models that take no images.
const SPARE_TOKEN: &str = "<image_soft_token>";

pub(super) fn problems(checkpoint: &Checkpoint, description: &Description) -> Vec<Problem> {
    let (Some(embedding), Ok(late)) = (description.embedding(checkpoint), checkpoint.late()) else {
        return Vec::new();
    };
    let embedding = &checkpoint.entries[embedding];
    let file = checkpoint.config();
    // The embedding of another kind of model may be of sounds or of pictures.
    let continues_text =
        file["architectures"][0].as_str().is_some_and(|class| class.ends_with("ForCausalLM"));
    let embeddings = description.tensors.iter().filter(|facts| facts.is_embedding() && facts.is_counted());
    // A model of several parts may embed some tokens in another of them.
    let is_text_only =
        description.loading().is_some() && !file["text_config"].is_object() && embeddings.count() == 1;
    let (&[rows, _], true) = (&embedding.shape[..], continues_text || is_text_only) else {
        return Vec::new();
    };

    let mut problems = Vec::new();
    let homeless = tokens_without_rows(&late.tokenizer, rows, is_text_only && continues_text);
    if !homeless.is_empty() {
        let names = human::some_of(homeless.iter(), 3);
        let message = format!("it has {rows} rows, and so none for the tokenizer's {names}");
        problems
            .push(Problem { count: Some(homeless.len() as u64), ..mismatch(message).of(&embedding.name) });
    }
    // In other models, only an end that can never be produced is certain to be a fault.
    let has_tokenizer = late.tokenizer.get(key::TOKENS).is_some();
    let names: &[&str] = match (continues_text, is_text_only, has_tokenizer) {
        (true, true, _) => &["bos_token_id", "eos_token_id", "pad_token_id"],
        (true, false, true) => &["eos_token_id"],
        _ => &[],
    };
    for name in names {
        let places =
            [("config.json", &file[name]), ("generation_config.json", &late.generation_config[name])];
        // A class's default is saved along, whether or not the model uses it.
        let default = description.settings.as_ref().and_then(|settings| settings.default_of(name)?.to_json());
        let mut chosen = places.into_iter().filter(|(_, value)| default.as_ref() != Some(value));
        if let Some((file, id)) = chosen.find_map(|(file, ids)| Some((file, id_beyond(ids, rows)?))) {
            problems.push(mismatch(format!("{name} is {id} in {file}, but the embedding has {rows} rows")));
        }
    }
    problems
}

/// Added tokens count only if `count_added`. Padding is never embedded.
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
