//! `tokenizer.json`. Its two long lists are read straight into their final form.

use std::{fmt, mem, slice};

use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value as Json;
use serde_json::value::RawValue;

use super::token_list::{Token, TokenKind, TokenList, place};
use super::{byte_of, model};
use crate::format::json::{self, JsonString};
use crate::format::metadata::Array;

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(super) struct FastTokenizer {
    pub version: Option<String>,
    pub added_tokens: Vec<AddedToken>,
    #[serde(deserialize_with = "rules")]
    pub normalizer: Json,
    #[serde(deserialize_with = "rules")]
    pub pre_tokenizer: Json,
    #[serde(deserialize_with = "rules")]
    pub post_processor: Json,
    #[serde(deserialize_with = "rules")]
    pub decoder: Json,
    #[serde(deserialize_with = "rules")]
    pub truncation: Json,
    #[serde(deserialize_with = "rules")]
    pub padding: Json,
    pub model: Option<FastModel>,
}

/// A token that is found in a text as a whole, before the rest is split.
#[derive(Debug, Clone, Default, PartialEq, Deserialize, Serialize)]
pub struct AddedToken {
    #[serde(default)]
    pub id: usize,
    pub content: String,
    #[serde(default)]
    pub special: bool,
    #[serde(default)]
    pub lstrip: bool,
    #[serde(default)]
    pub rstrip: bool,
    #[serde(default)]
    pub single_word: bool,
    /// Whether it is looked for after the text was normalized. By default a special token is not.
    pub normalized: Option<bool>,
}

/// The `model` of `tokenizer.json`. It is serialized without its vocabulary and merges.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default)]
pub(super) struct FastModel {
    /// Absent from early files.
    #[serde(rename = "type")]
    kind: Option<String>,
    #[serde(skip_serializing)]
    vocab: FastVocabulary,
    #[serde(skip_serializing)]
    merges: Option<Merges>,
    unk_token: Option<String>,
    unk_id: Option<u32>,
    dropout: Option<f64>,
    fuse_unk: Option<bool>,
    byte_fallback: Option<bool>,
    ignore_merges: Option<bool>,
    continuing_subword_prefix: Option<String>,
    end_of_word_suffix: Option<String>,
    max_input_chars_per_word: Option<u64>,
}

/// Deserializes a part of the tokenizer's rules. These are small in any real file, so the limit on settings applies.
fn rules<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Json, D::Error> {
    let text = <&RawValue>::deserialize(deserializer)?;
    json::parse_settings(text.get()).map_err(de::Error::custom)
}

/// Returns the steps of a stage that is null, one step, or a sequence under `list`.
pub fn steps<'a>(stage: &'a Json, list: &str) -> Vec<&'a Json> {
    match stage[list].as_array() {
        Some(inner) => inner.iter().flat_map(|step| steps(step, list)).collect(),
        None => slice::from_ref(stage).iter().filter(|step| !step.is_null()).collect(),
    }
}

impl FastTokenizer {
    pub fn is_read(&self) -> bool {
        self.model.is_some()
    }

    pub fn normalizers(&self) -> impl Iterator<Item = &Json> {
        steps(&self.normalizer, "normalizers").into_iter()
    }

    pub fn pre_tokenizers(&self) -> impl Iterator<Item = &Json> {
        steps(&self.pre_tokenizer, "pretokenizers").into_iter()
    }

    pub fn post_processors(&self) -> impl Iterator<Item = &Json> {
        steps(&self.post_processor, "processors").into_iter()
    }

    /// Returns whether SentencePiece's mark for a space is put before the text.
    pub fn adds_space(&self) -> Option<bool> {
        let prepends = |step: &Json| {
            step["type"] == "Metaspace"
                && step["prepend_scheme"] != "never"
                && step["add_prefix_space"] != false
        };
        self.is_read().then(|| {
            self.normalizers().any(|step| step["type"] == "Prepend") || self.pre_tokenizers().any(prepends)
        })
    }

    pub fn take_vocabulary(&mut self) -> TokenList {
        let is_byte_level = self.pre_tokenizers().any(|step| step["type"] == "ByteLevel");
        let Some(fast_model) = &mut self.model else { return TokenList::new(model::OTHER, Vec::new()) };
        let mut tokens = mem::take(&mut fast_model.vocab.0);
        let merges =
            fast_model.merges.take().map(|merges| Array::Texts { joined: merges.joined, ends: merges.ends });
        let has_scores = tokens.iter().flatten().any(|token| token.score != 0.0);
        let implied = match (&merges, &fast_model.continuing_subword_prefix) {
            (Some(_), _) => "BPE",
            (None, Some(_)) => "WordPiece",
            (None, None) if has_scores => "Unigram",
            (None, None) => "WordLevel",
        };
        let model = match fast_model.kind.get_or_insert_with(|| implied.into()).as_str() {
            _ if merges.is_some() && is_byte_level => model::BYTE_PAIRS,
            _ if merges.is_some() && fast_model.byte_fallback == Some(true) => model::SENTENCEPIECE,
            "Unigram" => model::UNIGRAM,
            "WordPiece" => model::WORD_PIECES,
            _ => model::OTHER,
        };
        if model == model::SENTENCEPIECE {
            for token in tokens.iter_mut().flatten().filter(|token| byte_of(&token.text).is_some()) {
                token.kind = TokenKind::Byte;
            }
        }
        TokenList { has_scores, merges, ..TokenList::new(model, tokens) }
    }
}

/// The vocabulary by id, read from a map of texts to ids or from a list of texts with their scores.
#[derive(Clone, Default)]
pub(super) struct FastVocabulary(pub Vec<Option<Token>>);

impl<'de> Deserialize<'de> for FastVocabulary {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

impl<'de> Visitor<'de> for FastVocabulary {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a vocabulary")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((JsonString(text), id)) = map.next_entry()? {
            place(&mut self.0, id, Token::normal(&text)).map_err(de::Error::custom)?;
        }
        Ok(self)
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut list: A) -> Result<Self, A::Error> {
        while let Some((JsonString(text), score)) = list.next_element()? {
            let id = self.0.len();
            place(&mut self.0, id, Token { score, ..Token::normal(&text) }).map_err(de::Error::custom)?;
        }
        Ok(self)
    }
}

/// The merges, each as `left right`, in the layout of [`Array::Texts`].
#[derive(Clone, Default)]
struct Merges {
    joined: Vec<u8>,
    ends: Vec<u32>,
}

impl<'de> Deserialize<'de> for Merges {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Self::default())
    }
}

impl<'de> Visitor<'de> for Merges {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a list of merges")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut list: A) -> Result<Self, A::Error> {
        while list.next_element_seed(AppendMerge(&mut self.joined))?.is_some() {
            self.ends.push(self.joined.len() as u32);
        }
        Ok(self)
    }
}

/// Appends one merge, which is given as `"left right"` or as `["left", "right"]`.
struct AppendMerge<'a>(&'a mut Vec<u8>);

impl AppendMerge<'_> {
    /// Appends one side of a merge. A space separates the two sides, so a space within one is written as `Ġ`.
    fn add_part(&mut self, part: &str) {
        for &byte in part.as_bytes() {
            if byte == b' ' {
                self.0.extend("Ġ".as_bytes());
            } else {
                self.0.push(byte);
            }
        }
    }
}

impl<'de> DeserializeSeed<'de> for AppendMerge<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for AppendMerge<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("two tokens to merge")
    }

    fn visit_str<E>(self, text: &str) -> Result<(), E> {
        self.0.extend(text.as_bytes());
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut pair: A) -> Result<(), A::Error> {
        let (Some(JsonString(left)), Some(JsonString(right))) = (pair.next_element()?, pair.next_element()?)
        else {
            return Err(de::Error::invalid_length(1, &self));
        };
        self.add_part(&left);
        self.0.push(b' ');
        self.add_part(&right);
        Ok(())
    }
}
