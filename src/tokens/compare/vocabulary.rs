//! Compares two vocabularies. Each difference is reported once: a changed token is not also reported as a changed kind
//! or score.

use super::{ComparedTokenizer, TokenizerComparison};
use crate::checkpoint::companions::tokenizer::{TokenKind, is_filler, key, model};
use crate::format::Metadata;
use crate::format::metadata::{Array, Value};

/// What the kind of a token means for splitting a text.
#[derive(PartialEq)]
enum TokenUse {
    ByMerging,
    Whole,
    WholeOnRequest,
}

fn token_use(kinds: &Array, id: usize) -> TokenUse {
    match TokenKind::at(kinds, id) {
        Some(TokenKind::Control | TokenKind::Unknown) => TokenUse::WholeOnRequest,
        Some(TokenKind::UserDefined) => TokenUse::Whole,
        _ => TokenUse::ByMerging,
    }
}

/// Strips the WordPiece mark from a token. transformers marks a piece that continues a word, and llama.cpp one that
/// starts it.
fn bare_piece(text: &[u8]) -> &[u8] {
    let text = text.strip_prefix("▁".as_bytes()).unwrap_or(text);
    text.strip_prefix(b"##").unwrap_or(text)
}

/// Returns `texts` without the trailing fillers that pad a vocabulary to the size of the embedding. They would hide the
/// tokens that changed.
fn unpadded(texts: &[&[u8]]) -> Value {
    let count = texts.iter().rposition(|text| !is_filler(text)).map_or(0, |last| last + 1);
    Value::Array(Array::of_texts(&texts[..count]))
}

pub(super) fn compare(sides: [&ComparedTokenizer; 2], out: &mut TokenizerComparison) {
    let is_gguf = sides.map(ComparedTokenizer::is_gguf);
    let kinds = sides.map(|side| side.keys.text(key::MODEL));
    let is_copied =
        kinds[0] == kinds[1] && matches!(kinds[0], Some(model::BYTE_PAIRS | model::SENTENCEPIECE));
    let both = Vocabularies {
        sides: sides.map(|side| side.keys),
        is_gguf,
        is_alike: is_gguf[0] == is_gguf[1] || is_copied,
    };
    match sides.map(ComparedTokenizer::merges) {
        [Some(a), Some(b)] if a == b => out.compared += 1,
        // SentencePiece goes by scores, so only byte pairs cannot do without merges.
        [None, _] | [_, None] if !both.are_both(model::BYTE_PAIRS) => {}
        [None, None] => {}
        merges => {
            let [a, b] = merges.map(|merges| merges.cloned().map(Value::Array));
            out.record(key::MERGES, [a.as_ref(), b.as_ref()], false);
        }
    }
    both.compare_tokens(out);
}

struct Vocabularies<'a> {
    sides: [&'a Metadata; 2],
    is_gguf: [bool; 2],
    /// Whether both sides list their tokens by the same rules. The converter reworks some kinds of vocabulary.
    is_alike: bool,
}

impl<'a> Vocabularies<'a> {
    fn values(&self, key: &str) -> [Option<&'a Value>; 2] {
        self.sides.map(|keys| keys.get(key))
    }

    fn arrays(&self, key: &str) -> Option<[&'a Array; 2]> {
        Some([self.sides[0].array(key)?, self.sides[1].array(key)?])
    }

    fn are_both(&self, model: &str) -> bool {
        self.sides.iter().all(|keys| keys.text(key::MODEL) == Some(model))
    }

    /// Whether one side is a folder and the other a GGUF.
    fn is_across(&self) -> bool {
        self.is_gguf[0] != self.is_gguf[1]
    }

    fn compare_tokens(&self, out: &mut TokenizerComparison) {
        let kinds = self.values(key::MODEL);
        if self.is_alike {
            out.record(key::MODEL, kinds, kinds[0] == kinds[1]);
        }
        // The usual case, which needs no look at single tokens.
        let is_identical = |key: &&str| self.sides[0].get(key) == self.sides[1].get(key);
        if [key::TOKENS, key::TYPES, key::SCORES].iter().all(is_identical) {
            out.record(key::TOKENS, [None, None], true);
            return;
        }
        let Some(tokens) = self.arrays(key::TOKENS) else { return };
        let [a, b] = tokens.map(|tokens| tokens.texts().collect::<Vec<_>>());
        if self.have_same_tokens(&a, &b) {
            out.record(key::TOKENS, [None, None], true);
        } else {
            out.record(key::TOKENS, [Some(&unpadded(&a)), Some(&unpadded(&b))], false);
        }
        if self.is_alike {
            let is_shared = |&id: &usize| a[id] == b[id] && !is_filler(a[id]);
            let shared: Vec<usize> = (0..a.len().min(b.len())).filter(is_shared).collect();
            self.compare_kinds_and_scores(&shared, out);
        }
    }

    fn have_same_tokens(&self, a: &[&[u8]], b: &[&[u8]]) -> bool {
        let has_pieces = self.is_across() && self.are_both(model::WORD_PIECES);
        let is_same = |(a, b): (&&[u8], &&[u8])| {
            let is_left_out = !self.is_alike && (is_filler(a) || is_filler(b));
            let is_same_piece = has_pieces && bare_piece(a) == bare_piece(b);
            a == b || is_filler(a) && is_filler(b) || is_left_out || is_same_piece
        };
        let shared = a.len().min(b.len());
        a.iter().zip(b).all(is_same)
            && self.is_harmless_tail(0, a, shared)
            && self.is_harmless_tail(1, b, shared)
    }

    /// Whether the tokens of `side` from id `first` on, which the other side lacks, change nothing.
    fn is_harmless_tail(&self, side: usize, texts: &[&[u8]], first: usize) -> bool {
        // A conversion leaves out the added tokens for which the embedding has no row.
        let kinds = self.sides[side].array(key::TYPES).filter(|_| self.is_across() && !self.is_gguf[side]);
        let is_added = |id| kinds.is_some_and(|kinds| token_use(kinds, id) != TokenUse::ByMerging);
        !self.is_alike || (first..texts.len()).all(|id| is_filler(texts[id]) || is_added(id))
    }

    /// Compares the kinds and scores of the `shared` ids. A score matters only for a token that is produced by merging.
    fn compare_kinds_and_scores(&self, shared: &[usize], out: &mut TokenizerComparison) {
        let Some([a, b]) = self.arrays(key::TYPES) else { return };
        let is_same = shared.iter().all(|&id| token_use(a, id) == token_use(b, id));
        out.record(key::TYPES, self.values(key::TYPES), is_same);
        if let Some([x, y]) = self.arrays(key::SCORES)
            && !self.are_both(model::BYTE_PAIRS)
        {
            let is_merged =
                |id| token_use(a, id) == TokenUse::ByMerging && token_use(b, id) == TokenUse::ByMerging;
            let is_same = shared.iter().all(|&id| !is_merged(id) || x.get(id) == y.get(id));
            out.record(key::SCORES, self.values(key::SCORES), is_same);
        }
    }
}
