//! A folder's tokenizer as its files have it, before transformers or a converter has made anything of it.

use std::ffi::OsStr;

use serde_json::{Value as Json, json};

use super::token_list::{TokenList, Training};
use super::{AddedToken, FAST, SENTENCEPIECE, TokenizerFiles};
use crate::checkpoint::{Checkpoint, Options};
use crate::error::Result;
use crate::format::metadata::Array;
use crate::source::Locator;

/// The files that can hold a vocabulary.
const VOCABULARY_FILES: [&str; 5] = [FAST, SENTENCEPIECE, "spiece.model", "vocab.json", "vocab.txt"];

#[derive(PartialEq)]
pub struct SavedVocabulary {
    /// The vocabulary by id, without the added tokens. An id that no token has is an empty text.
    pub tokens: Array,
    /// Empty unless the vocabulary has a score for each token.
    pub scores: Vec<f32>,
    /// The merges, each as `left right`.
    pub merges: Option<Array>,
    /// `tokenizer.json` without its three long lists, or null if the vocabulary is from another file.
    pub rules: Json,
    /// The `added_tokens` of `tokenizer.json`.
    pub added_tokens: Vec<AddedToken>,
    /// Present if the vocabulary is from SentencePiece's own file.
    pub training: Option<Training>,
    pub special_tokens_map: Json,
    /// The content of `added_tokens.json`.
    pub ids_by_text: Json,
}

impl SavedVocabulary {
    pub(super) fn new(vocabulary: &TokenList, files: &TokenizerFiles, ids_by_text: Json) -> Self {
        let fast = &files.fast;
        let tokens = || vocabulary.tokens.iter().map(Option::as_ref);
        let scores = tokens().map(|token| token.map_or(0.0, |token| token.score));
        let rules = fast.model.as_ref().map(|model| {
            json!({
                "version": fast.version, "normalizer": fast.normalizer, "pre_tokenizer": fast.pre_tokenizer,
                "post_processor": fast.post_processor, "decoder": fast.decoder, "truncation": fast.truncation,
                "padding": fast.padding, "model": model,
            })
        });
        Self {
            tokens: Array::of_texts(tokens().map(|token| token.map_or(&[][..], |token| &token.text))),
            scores: if vocabulary.has_scores { scores.collect() } else { Vec::new() },
            merges: vocabulary.merges.clone(),
            rules: rules.unwrap_or_default(),
            added_tokens: fast.added_tokens.clone(),
            training: vocabulary.training.clone(),
            special_tokens_map: files.special_tokens_map.clone(),
            ids_by_text,
        }
    }
}

impl Checkpoint {
    /// Opens the folder at `address` as a model without tensors, or returns `None` if it has no tokenizer. `address`
    /// may also name the tokenizer's file.
    pub fn open_tokenizer(address: &OsStr) -> Result<Option<Self>> {
        let (place, _) = Locator::resolve(address)?;
        let is_vocabulary = |name: &str| VOCABULARY_FILES.contains(&name);
        let folder = if is_vocabulary(&place.name()) { place.parent() } else { place };
        let children = folder.is_folder().then(|| folder.children()).flatten().unwrap_or_default();
        if !children.iter().any(|child| is_vocabulary(&child.name)) {
            return Ok(None);
        }
        let mut checkpoint = Self::empty(folder.name(), address, &Options::default());
        checkpoint.read_companions(&folder, None);
        Ok(Some(checkpoint))
    }
}
