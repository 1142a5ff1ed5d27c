//! A model's tokens by their ids, for showing them.

use std::borrow::Cow;

use super::{Spelling, TokenKind, key, readable};
use crate::format::Metadata;
use crate::format::metadata::Array;

#[derive(Clone)]
pub struct Vocabulary<'a> {
    tokens: Cow<'a, Array>,
    kinds: Option<Cow<'a, Array>>,
    spelling: Spelling,
}

impl<'a> Vocabulary<'a> {
    /// Returns the vocabulary under the `tokenizer.` keys of `keys`, if there is one.
    pub fn of(keys: &'a Metadata) -> Option<Self> {
        let tokens = Cow::Borrowed(keys.array(key::TOKENS)?);
        Some(Self { tokens, kinds: keys.array(key::TYPES).map(Cow::Borrowed), spelling: Spelling::of(keys) })
    }

    pub fn into_owned(self) -> Vocabulary<'static> {
        let owned = |array: Cow<Array>| Cow::Owned(array.into_owned());
        Vocabulary { tokens: owned(self.tokens), kinds: self.kinds.map(owned), spelling: self.spelling }
    }

    pub fn len(&self) -> usize {
        self.tokens.len()
    }

    pub fn is_empty(&self) -> bool {
        self.tokens.is_empty()
    }

    /// Returns the token as the file spells it, such as `ĠParis`.
    pub fn stored(&self, id: usize) -> Option<Cow<'_, str>> {
        self.tokens.text(id)
    }

    pub fn kind(&self, id: usize) -> Option<TokenKind> {
        TokenKind::at(self.kinds.as_ref()?, id)
    }

    /// Returns the bytes of text that the token stands for.
    pub fn bytes(&self, id: usize) -> Option<Vec<u8>> {
        Some(self.spelling.bytes(&self.stored(id)?, self.kind(id)).into())
    }

    /// Returns the token as the text that it stands for, such as ` Paris`, escaped for one line of a terminal.
    pub fn text(&self, id: usize) -> Option<String> {
        self.bytes(id).map(|bytes| readable(&bytes))
    }

    /// Like [`Self::text`], in quotation marks that make the spaces at its ends visible.
    pub fn quoted(&self, id: usize) -> Option<String> {
        self.text(id).map(|text| format!("\"{text}\""))
    }

    /// Returns the id of the token that is stored as `token`.
    pub fn id_of_stored(&self, token: &str) -> Option<usize> {
        self.tokens.texts().position(|stored| stored == token.as_bytes())
    }

    /// Returns the id of the token that stands for the text `token`, or else of the one that is stored so.
    pub fn find(&self, token: &str) -> Option<usize> {
        // SentencePiece has `<0x41>` as well as `A`, and only uses the second.
        let is_whole = |&id: &usize| self.kind(id) != Some(TokenKind::Byte);
        let stands_for_it = |id: &usize| self.bytes(*id).is_some_and(|bytes| bytes == token.as_bytes());
        let found: Vec<usize> = (0..self.len()).filter(stands_for_it).collect();
        found.iter().copied().find(is_whole).or(found.first().copied()).or_else(|| self.id_of_stored(token))
    }
}
