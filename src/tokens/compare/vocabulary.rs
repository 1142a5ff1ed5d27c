//! The differences between two vocabularies. Each fault makes one row: a changed token is not also a changed
//! kind or score.

use super::Comparison;
use super::tokenizer::Tokenizers;
use crate::checkpoint::companions::tokenizer::{TokenKind, is_filler, key, model};
use crate::format::metadata::{Array, Value};

/// What the kind of a token means for splitting a text.
#[derive(PartialEq)]
enum Found {
    ByMerging,
    Whole,
    WholeOnRequest,
}

fn found(kinds: &Array, id: usize) -> Found {
    match TokenKind::at(kinds, id) {
        Some(TokenKind::Control | TokenKind::Unknown) => Found::WholeOnRequest,
        Some(TokenKind::UserDefined) => Found::Whole,
        _ => Found::ByMerging,
    }
}

/// transformers marks a piece that continues a word, and llama.cpp one that starts it.
fn bare_piece(text: &[u8]) -> &[u8] {
    let text = text.strip_prefix("▁".as_bytes()).unwrap_or(text);
    text.strip_prefix(b"##").unwrap_or(text)
}

/// Without the fillers that pad it to the rows of the embedding, which would drown the tokens that changed.
fn unpadded(texts: &[&[u8]]) -> Value {
    let count = texts.iter().rposition(|text| !is_filler(text)).map_or(0, |last| last + 1);
    Value::Array(Array::of_texts(&texts[..count]))
}

impl Tokenizers<'_> {
    pub(super) fn compare_vocabularies(&self, out: &mut Comparison) {
        // Byte pairs cannot do without merges, and no vocabulary without its kind.
        let merges = self.values(key::MERGES);
        if self.are_both(model::BYTE_PAIRS) || self.is_alike && self.arrays(key::MERGES).is_some() {
            out.record(key::MERGES, merges, merges[0] == merges[1]);
        }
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
        a.iter().zip(b).all(is_same) && self.is_idle_tail(0, a, shared) && self.is_idle_tail(1, b, shared)
    }

    /// Whether the tokens of `side` from id `first` on, which the other side lacks, change nothing.
    fn is_idle_tail(&self, side: usize, texts: &[&[u8]], first: usize) -> bool {
        // A conversion leaves out the added tokens for which the embedding has no row.
        let kinds = self.sides[side].array(key::TYPES).filter(|_| self.is_across() && !self.is_gguf[side]);
        let is_added = |id| kinds.is_some_and(|kinds| found(kinds, id) != Found::ByMerging);
        !self.is_alike || (first..texts.len()).all(|id| is_filler(texts[id]) || is_added(id))
    }

    /// Of the tokens with the `shared` ids. Only the score of a token that is found by merging decides anything.
    fn compare_kinds_and_scores(&self, shared: &[usize], out: &mut Comparison) {
        let Some([a, b]) = self.arrays(key::TYPES) else { return };
        let is_same = shared.iter().all(|&id| found(a, id) == found(b, id));
        out.record(key::TYPES, self.values(key::TYPES), is_same);
        if let Some([x, y]) = self.arrays(key::SCORES)
            && !self.are_both(model::BYTE_PAIRS)
        {
            let is_merged = |id| found(a, id) == Found::ByMerging && found(b, id) == Found::ByMerging;
            let is_same = shared.iter().all(|&id| !is_merged(id) || x.get(id) == y.get(id));
            out.record(key::SCORES, self.values(key::SCORES), is_same);
        }
    }
}
