//! Added tokens, the tokens that have a role, and which of those are put around every text.

use foldhash::HashSet;
use serde_json::Value as Json;

use super::token_list::{Token, TokenKind, TokenList, place};
use super::{TokenizerFiles, key, model};
use crate::error::{Result, bail, failure};
use crate::format::Metadata;
use crate::format::metadata::Value;

/// The score that llama.cpp's converter gives an added token.
const ADDED_SCORE: f32 = -1000.0;

/// What transformers calls each role, and GGUF's key for it.
const ROLES: &[(&str, &str)] = &[
    ("bos", key::BOS),
    ("eos", key::EOS),
    ("unk", key::UNKNOWN),
    ("sep", key::SEP),
    ("pad", key::PAD),
    ("mask", "tokenizer.ggml.mask_token_id"),
];

/// Returns the text of a token that is given as a string, or as an object with `content`.
fn content(token: &Json) -> Option<&str> {
    token.as_str().or(token["content"].as_str())
}

/// Returns whether `text` looks like a control token. Some models leave theirs unmarked.
fn looks_special(text: &str) -> bool {
    let is_between = |start, end| text.starts_with(start) && text.ends_with(end);
    ["<pad>", "<mask>", "<2mass>", "[@BOS@]"].contains(&text)
        || is_between("<|", "|>")
        || is_between("<｜", "｜>")
        || is_between("<unused", ">")
}

fn added(text: &str, is_special: bool) -> Token {
    if is_special || looks_special(text) {
        return Token::new(text, TokenKind::Control, ADDED_SCORE);
    }
    // llama.cpp looks for these in the text before it marks the spaces.
    Token::new(&text.replace('▁', " "), TokenKind::UserDefined, ADDED_SCORE)
}

/// Applies the three lists of added tokens, from the oldest kind to the newest. `by_text` is `added_tokens.json`.
pub(super) fn add_tokens(vocabulary: &mut TokenList, by_text: &Json, files: &TokenizerFiles) -> Result<()> {
    let is_original = vocabulary.training.is_some();
    let pieces = vocabulary.tokens.len();
    for (text, id) in by_text.as_object().into_iter().flatten() {
        let id = id.as_u64().ok_or_else(|| failure!("added_tokens.json gives `{text}` no id"))?;
        place(&mut vocabulary.tokens, id as usize, added(text, false))?;
    }
    for (id, token) in files.config["added_tokens_decoder"].as_object().into_iter().flatten() {
        let (Ok(id), Some(text)) = (id.parse(), content(token)) else {
            bail!("tokenizer_config.json has no id and text under `{id}`");
        };
        place(&mut vocabulary.tokens, id, added(text, token["special"] == true))?;
    }
    for token in &files.fast.added_tokens {
        // `tokenizer.json` repeats SentencePiece's own control tokens, which stay as they are.
        let is_repeated = |own: &Token| own.is(&token.content) && own.kind != TokenKind::Normal;
        let is_original_piece = is_original && token.id < pieces;
        let stays = is_original_piece && vocabulary.get(token.id).is_some_and(is_repeated);
        if !stays {
            place(&mut vocabulary.tokens, token.id, added(&token.content, token.special))?;
        }
    }
    mark_named_tokens(vocabulary, files);
    Ok(())
}

/// Marks each token that the settings name as a control token, as transformers does on loading.
fn mark_named_tokens(vocabulary: &mut TokenList, files: &TokenizerFiles) {
    let mut named: Vec<&str> = Vec::new();
    for settings in [files.config, &files.special_tokens_map] {
        named.extend(ROLES.iter().filter_map(|(role, _)| content(&settings[format!("{role}_token")])));
        for list in ["additional_special_tokens", "extra_special_tokens"] {
            named.extend(settings[list].as_array().into_iter().flatten().filter_map(content));
        }
    }
    if vocabulary.model == model::BYTE_PAIRS && !files.fast.is_read() {
        // The classes that read `vocab.json` have this one by default.
        named.push("<|endoftext|>");
    }
    let named: HashSet<&[u8]> = named.into_iter().map(str::as_bytes).collect();
    for token in vocabulary.tokens.iter_mut().flatten() {
        if token.kind == TokenKind::Normal && named.contains(&*token.text) {
            token.kind = TokenKind::Control;
        }
    }
}

/// Returns the GGUF keys for the ids of special tokens, and for whether BOS, EOS and SEP are added to a text.
pub(super) fn keys(vocabulary: &TokenList, files: &TokenizerFiles) -> Metadata {
    let mut keys = Metadata::default();
    for (role, key) in ROLES {
        if let Some(id) = id_of_role(role, vocabulary, files).and_then(|id| id.try_into().ok()) {
            keys.set(key, Value::u32(id));
        }
    }
    let around = PostProcessorTokens::of(files);
    let id_of = |text| Some(Value::u32(vocabulary.id_of(text)? as u32));
    if let Some(first) = around.first.and_then(id_of) {
        keys.set(key::BOS, first);
    }
    if let Some(last) = around.last.and_then(id_of) {
        // llama.cpp can only append its EOS, so the token that ends an answer becomes EOT.
        if let Some(end) = keys.get(key::EOS).filter(|&end| *end != last).cloned() {
            keys.set(key::EOT, end);
        }
        keys.set(key::EOS, last);
    }
    for (key, setting, token) in
        [(key::ADD_BOS, "add_bos_token", around.first), (key::ADD_EOS, "add_eos_token", around.last)]
    {
        // transformers ignores the setting where there is a `tokenizer.json`.
        if files.fast.is_read() {
            keys.set(key, Value::flag(token.is_some()));
        } else if let Some(is_added) = files.config[setting].as_bool() {
            keys.set(key, Value::flag(is_added));
        }
    }
    if let Some(between) = around.between {
        let ends = [key::SEP, key::EOS].map(|key| keys.get(key).cloned());
        let is_separator = id_of(between).is_some_and(|id| ends.contains(&Some(id)));
        keys.set(key::ADD_SEP, Value::flag(is_separator));
    }
    keys
}

/// Returns the id of the token with `role`, such as `bos`. It looks where llama.cpp's converter does, in the same
/// order, and then in the rest of the vocabulary.
fn id_of_role(role: &str, vocabulary: &TokenList, files: &TokenizerFiles) -> Option<usize> {
    let name = format!("{role}_token");
    let text = content(&files.config[&name]);
    if let Some(token) = files.fast.added_tokens.iter().find(|token| Some(&*token.content) == text) {
        return Some(token.id);
    }
    let setting = format!("{role}_token_id");
    let ids = [&files.model_config[&setting], &files.model_config["text_config"][&setting]];
    let by_id = ids.iter().find_map(|id| id.as_u64());
    let by_text = || vocabulary.id_of(text.or(content(&files.special_tokens_map[&name]))?);
    let first_listed = || Some(ids.iter().find_map(|list| list[0].as_u64())? as usize);
    by_id.map(|id| id as usize).or_else(by_text).or_else(first_listed)
}

/// What the post-processor of `tokenizer.json` puts around a text.
#[derive(Default)]
struct PostProcessorTokens<'a> {
    first: Option<&'a str>,
    last: Option<&'a str>,
    /// What it puts between the texts of a pair, beyond the `last` of the first.
    between: Option<&'a str>,
}

impl<'a> PostProcessorTokens<'a> {
    fn of(files: &'a TokenizerFiles) -> Self {
        let mut around = Self::default();
        let special = |part: &'a Json| part["SpecialToken"]["id"].as_str();
        for step in files.fast.post_processors() {
            if let Some([first, .., last]) = step["single"].as_array().map(Vec::as_slice) {
                around.first = special(first);
                around.last = special(last);
                let pair = step["pair"].as_array().into_iter().flatten().map(special);
                let after_first = pair.skip_while(Option::is_some).skip(1).map_while(|token| token);
                around.between = after_first.skip(usize::from(around.last.is_some())).last();
            } else if step["cls"].is_array() {
                around.first = step["cls"][0].as_str();
                around.last = step["sep"][0].as_str();
                around.between = around.last.filter(|_| step["type"] == "RobertaProcessing");
            }
        }
        around
    }
}
