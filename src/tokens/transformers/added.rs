//! The tokens that transformers adds to a vocabulary on loading, from the four files that can list them.

use std::collections::BTreeMap;

use foldhash::HashMap;
use serde::Deserialize;
use serde_json::{Map, Value as Json};

use super::class::Class;
use crate::checkpoint::companions::tokenizer::{AddedToken, SavedVocabulary, TokenKind};

/// The roles that every tokenizer has, in the order in which transformers gives ids to their tokens.
const ROLES: [&str; 7] =
    ["bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"];
const LISTS: [&str; 2] = ["extra_special_tokens", "additional_special_tokens"];
const BY_ID: &str = "added_tokens_decoder";

pub(super) struct Added {
    /// The added tokens, with their final ids.
    pub tokens: Vec<AddedToken>,
    /// The text of the token in each role, such as `bos_token`.
    pub named: BTreeMap<String, String>,
}

impl Added {
    /// Collects the added tokens. `keeps_file` means that the class starts from `tokenizer.json`, including its added
    /// tokens.
    pub fn of(saved: &SavedVocabulary, config: &Json, class: &Class, keeps_file: bool) -> Self {
        let settings = special_settings(saved, config);
        let named = named_tokens(&settings, class, saved);
        let mut extra: Vec<AddedToken> = match &saved.training {
            Some(_) if settings.get(LISTS[0]).is_none() => whole_pieces(saved),
            _ => Vec::new(),
        };
        let listed = LISTS.iter().find_map(|list| settings.get(*list)?.as_array());
        extra.extend(listed.into_iter().flatten().filter_map(|token| special_token(token, "", class)));

        let mut tokens = AddedTokens::default();
        if keeps_file {
            saved.added_tokens.iter().for_each(|token| tokens.set(token.clone()));
        }
        let is_named = |text: &str| named.iter().any(|(_, token)| token.content == text);
        let is_special = |text: &str| is_named(text) || extra.iter().any(|token| token.content == text);
        for token in numbered_tokens(saved, config, is_special).into_values() {
            let normalized = Some(token.normalized.unwrap_or(!token.special));
            tokens.set(AddedToken {
                special: token.special || is_named(&token.content),
                normalized,
                ..token
            });
        }
        for token in named.iter().map(|(_, token)| token).chain(&extra) {
            if !tokens.places.contains_key(&token.content) {
                tokens.set(token.clone());
            }
        }
        let named = named.into_iter().map(|(role, token)| (role, token.content)).collect();
        Self { tokens: tokens.numbered(saved), named }
    }

    pub fn id_of(&self, text: &str) -> Option<u32> {
        self.tokens.iter().find(|token| token.content == text).map(|token| token.id as u32)
    }
}

/// Added tokens in the order in which they were first added.
#[derive(Default)]
struct AddedTokens {
    list: Vec<AddedToken>,
    places: HashMap<String, usize>,
}

impl AddedTokens {
    fn set(&mut self, mut token: AddedToken) {
        if token.content.is_empty() {
            return;
        }
        token.normalized.get_or_insert(!token.special);
        match self.places.get(&token.content) {
            Some(&place) => self.list[place] = token,
            None => {
                self.places.insert(token.content.clone(), self.list.len());
                self.list.push(token);
            }
        }
    }

    /// Assigns the ids. A token of the vocabulary keeps its id, and the others get the next free ones, whatever a file
    /// says.
    fn numbered(mut self, saved: &SavedVocabulary) -> Vec<AddedToken> {
        let places: HashMap<&[u8], usize> =
            self.places.iter().map(|(text, &at)| (text.as_bytes(), at)).collect();
        let mut ids = vec![None; self.list.len()];
        let mut next_id = 0;
        for (id, text) in saved.tokens.texts().enumerate().filter(|(_, text)| !text.is_empty()) {
            next_id += 1;
            if let Some(&place) = places.get(text) {
                ids[place] = Some(id);
            }
        }
        for (token, id) in self.list.iter_mut().zip(ids) {
            token.id = id.unwrap_or(next_id);
            next_id = next_id.max(token.id + 1);
        }
        self.list
    }
}

/// Returns the special-token settings of `tokenizer_config.json`. `special_tokens_map.json` overrides them only in
/// older folders, which have no `added_tokens_decoder`.
fn special_settings(saved: &SavedVocabulary, config: &Json) -> Map<String, Json> {
    let old_map = saved.special_tokens_map.as_object().filter(|_| config.get(BY_ID).is_none());
    let both = config.as_object().into_iter().chain(old_map).flatten();
    let is_about_tokens = |key: &str| key.ends_with("_token") || LISTS.contains(&key);
    both.filter(|(key, _)| is_about_tokens(key)).map(|(key, value)| (key.clone(), value.clone())).collect()
}

/// Parses a special token, which is given either as its text or as an object with flags.
fn special_token(token: &Json, role: &str, class: &Class) -> Option<AddedToken> {
    match token {
        Json::String(content) => Some(class.special_token(role, content)),
        object => Some(AddedToken { special: true, ..AddedToken::deserialize(object).ok()? }),
    }
}

/// The token of each role that has one. A model may have roles of its own, such as `image_token`.
fn named_tokens(
    settings: &Map<String, Json>,
    class: &Class,
    saved: &SavedVocabulary,
) -> Vec<(String, AddedToken)> {
    let of_pieces =
        saved.training.as_ref().filter(|_| class.tokens.is_empty()).map(|_| sentencepiece_roles(saved));
    let defaults = of_pieces.as_ref().unwrap_or(&class.tokens);
    let usual = ROLES.iter().filter_map(|&role| Some((role, settings.get(role).or(defaults.get(role))?)));
    let in_list = settings.get(LISTS[0]).and_then(Json::as_object);
    let is_own = |role: &str| !ROLES.contains(&role) && !LISTS.contains(&role);
    let own = settings.iter().chain(in_list.into_iter().flatten()).filter(|(role, _)| is_own(role));
    let of_class = defaults.iter().filter(|(role, _)| is_own(role) && !settings.contains_key(*role));
    let all = usual.chain(own.chain(of_class).map(|(role, token)| (role.as_str(), token)));
    all.filter_map(|(role, token)| Some((role.into(), special_token(token, role, class)?))).collect()
}

/// SentencePiece's own names for the roles, as far as the model has such pieces.
fn sentencepiece_roles(saved: &SavedVocabulary) -> Map<String, Json> {
    let usual = [("bos_token", "<s>"), ("eos_token", "</s>"), ("unk_token", "<unk>")].into_iter();
    let present = usual.filter(|(_, piece)| saved.tokens.texts().any(|text| text == piece.as_bytes()));
    present.map(|(role, piece)| (role.into(), piece.into())).collect()
}

/// The control and user-defined pieces of a SentencePiece model.
fn whole_pieces(saved: &SavedVocabulary) -> Vec<AddedToken> {
    let pieces = saved.training.iter().flat_map(|training| &training.unusual_pieces);
    let token = |&(id, kind): &(usize, TokenKind)| {
        let content = saved.tokens.text(id)?.into();
        let special = kind == TokenKind::Control;
        Some(AddedToken { content, special, normalized: Some(false), ..AddedToken::default() })
    };
    pieces
        .filter(|(_, kind)| matches!(kind, TokenKind::Control | TokenKind::UserDefined))
        .filter_map(token)
        .collect()
}

/// Returns the added tokens that the files list with ids. If `tokenizer_config.json` has such a list, only that is
/// used.
fn numbered_tokens(
    saved: &SavedVocabulary,
    config: &Json,
    is_special: impl Fn(&str) -> bool,
) -> BTreeMap<usize, AddedToken> {
    if let Some(by_id) = config[BY_ID].as_object() {
        let token =
            |(id, token): (&String, &Json)| Some((id.parse().ok()?, AddedToken::deserialize(token).ok()?));
        return by_id.iter().filter_map(token).collect();
    }
    let of_old_file = saved.ids_by_text.as_object().into_iter().flatten().filter_map(|(text, id)| {
        let token = AddedToken { content: text.clone(), special: is_special(text), ..AddedToken::default() };
        Some((id.as_u64()? as usize, token))
    });
    of_old_file.chain(saved.added_tokens.iter().map(|token| (token.id, token.clone()))).collect()
}
