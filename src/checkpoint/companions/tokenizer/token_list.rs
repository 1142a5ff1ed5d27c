//! Tokens by their ids, whichever file they came from.

use foldhash::HashSet;
use smallvec::SmallVec;

use super::key;
use crate::display::human;
use crate::error::{Result, bail};
use crate::format::Metadata;
use crate::format::metadata::{Array, Value};

/// The limit on token ids, four times the largest vocabulary in use. An id sizes an allocation, so it needs a limit.
pub const MOST_TOKENS: usize = 1 << 22;

/// The type of a token, numbered as in GGUF and SentencePiece.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum TokenKind {
    Normal = 1,
    Unknown = 2,
    Control = 3,
    UserDefined = 4,
    Unused = 5,
    Byte = 6,
}

impl TokenKind {
    pub fn from_id(id: u64) -> Option<Self> {
        let all = [Self::Normal, Self::Unknown, Self::Control, Self::UserDefined, Self::Unused, Self::Byte];
        all.into_iter().find(|&kind| kind as u64 == id)
    }

    /// Returns the kind of token `id`. `kinds` is the array under [`key::TYPES`].
    pub fn at(kinds: &Array, id: usize) -> Option<Self> {
        Self::from_id(kinds.get(id)?.as_u64()?)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Normal => "normal",
            Self::Unknown => "unknown",
            Self::Control => "control",
            Self::UserDefined => "user-defined",
            Self::Unused => "unused",
            Self::Byte => "byte",
        }
    }
}

pub const FILLER_SCORE: f32 = -10000.0;

/// Returns the placeholder that llama.cpp's converter gives a row with no token, such as `[PAD32001]`.
pub fn filler_text(id: usize) -> String {
    format!("[PAD{id}]")
}

pub fn is_filler(text: &[u8]) -> bool {
    let number = text.strip_prefix(b"[PAD").and_then(|rest| rest.strip_suffix(b"]"));
    number.is_some_and(|digits| !digits.is_empty() && digits.iter().all(u8::is_ascii_digit))
}

#[derive(Clone)]
pub(super) struct Token {
    /// The token's bytes. Nearly all tokens are short, so storing them inline saves an allocation for each.
    pub text: SmallVec<[u8; 16]>,
    pub kind: TokenKind,
    pub score: f32,
}

impl Token {
    pub fn new(text: &str, kind: TokenKind, score: f32) -> Self {
        Self { text: SmallVec::from_slice(text.as_bytes()), kind, score }
    }

    pub fn normal(text: &str) -> Self {
        Self::new(text, TokenKind::Normal, 0.0)
    }

    pub fn is(&self, text: &str) -> bool {
        *self.text == *text.as_bytes()
    }
}

/// Puts `token` at `id`, leaving a gap before it if need be.
pub(super) fn place(tokens: &mut Vec<Option<Token>>, id: usize, token: Token) -> Result<()> {
    if id >= MOST_TOKENS {
        bail!("the token id {id} is past the limit of {}", human::grouped(MOST_TOKENS as u64));
    }
    if id < tokens.len() {
        tokens[id] = Some(token);
    } else {
        tokens.resize_with(id, || None);
        tokens.push(Some(token));
    }
    Ok(())
}

/// How a SentencePiece model was made, as far as that changes how it splits a text.
#[derive(Clone, Default, PartialEq)]
pub struct Training {
    pub algorithm: &'static str,
    /// The name of its normalizer, whose rules `charsmap` holds in compiled form.
    pub normalizer: String,
    pub charsmap: Vec<u8>,
    pub byte_fallback: bool,
    /// The id and kind of each piece that is not a normal one.
    pub unusual_pieces: Vec<(usize, TokenKind)>,
}

pub(super) struct TokenList {
    pub model: &'static str,
    pub tokens: Vec<Option<Token>>,
    pub has_scores: bool,
    pub merges: Option<Array>,
    /// Present only for a vocabulary from SentencePiece's own file.
    pub training: Option<Training>,
}

impl TokenList {
    pub fn new(model: &'static str, tokens: Vec<Option<Token>>) -> Self {
        Self { model, tokens, has_scores: false, merges: None, training: None }
    }

    pub fn get(&self, id: usize) -> Option<&Token> {
        self.tokens.get(id)?.as_ref()
    }

    pub fn id_of(&self, text: &str) -> Option<usize> {
        self.tokens.iter().position(|token| token.as_ref().is_some_and(|token| token.is(text)))
    }

    /// Returns whether `copy` has these tokens, apart from those that were `added` to it. A copy may spell bytes out.
    pub fn is_origin_of(&self, copy: &Self, added: &HashSet<usize>) -> bool {
        (0..self.tokens.len().max(copy.tokens.len())).all(|id| match (self.get(id), copy.get(id)) {
            (Some(own), Some(other)) if own.text == other.text || own.kind == TokenKind::Byte => true,
            _ => added.contains(&id),
        })
    }

    pub fn into_keys(self, keys: &mut Metadata) {
        let fill = |(id, token): (usize, Option<Token>)| {
            token.unwrap_or_else(|| Token::new(&filler_text(id), TokenKind::Unused, FILLER_SCORE))
        };
        let tokens: Vec<Token> = self.tokens.into_iter().enumerate().map(fill).collect();
        keys.set(key::TOKENS, Value::Array(Array::of_texts(tokens.iter().map(|token| &token.text))));
        if self.has_scores {
            keys.set(key::SCORES, Value::Array(Array::of_f32(tokens.iter().map(|token| token.score))));
        }
        keys.set(key::TYPES, Value::Array(Array::of_i32(tokens.iter().map(|token| token.kind as i32))));
        if let Some(merges) = self.merges {
            keys.set(key::MERGES, Value::Array(merges));
        }
        if let Some(training) = self.training {
            keys.set(key::PIECE_ALGORITHM, Value::text(training.algorithm));
            keys.set(key::PIECE_NORMALIZER, Value::text(&training.normalizer));
        }
    }
}
