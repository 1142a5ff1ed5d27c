//! llama.cpp's SentencePiece: the neighbours that make the token with the highest score merge first.
//!
//! The `tokenizers` library ranks pairs instead, which comes out differently wherever two scores are equal.

use std::cmp::Ordering;
use std::collections::BinaryHeap;
use std::ops::Range;

use foldhash::HashMap;

use crate::error::{Result, bail};
use crate::tokens::pipeline::Subword;

pub(super) struct ByScore {
    /// The id and score of each token.
    tokens: HashMap<Box<str>, (u32, f32)>,
}

/// Two neighbours that together are a token, by their offsets in the text.
#[derive(PartialEq)]
struct Bigram {
    score: f32,
    span: Range<usize>,
    middle: usize,
}

impl Eq for Bigram {}

impl Ord for Bigram {
    /// Of equal scores, the leftmost is the greatest.
    fn cmp(&self, other: &Self) -> Ordering {
        self.score.total_cmp(&other.score).then(other.span.start.cmp(&self.span.start))
    }
}

impl PartialOrd for Bigram {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl ByScore {
    pub fn new<'a>(pieces: impl Iterator<Item = Subword<'a>>) -> Self {
        // Adding 0 turns −0 into 0, which must rank the same.
        Self { tokens: pieces.map(|piece| (piece.text.into(), (piece.id, piece.score + 0.0))).collect() }
    }

    /// Returns the ids of `text`, whose spaces must already be replaced by SentencePiece's mark.
    pub fn split(&self, text: &str) -> Result<Vec<u32>> {
        let ends = self.merge(text);
        let mut ids = Vec::new();
        let mut start = 0;
        while start < text.len() {
            let symbol = &text[start..ends[start]];
            match self.tokens.get(symbol) {
                Some(&(id, _)) => ids.push(id),
                None => {
                    ids.extend(symbol.bytes().map(|byte| self.byte_id(byte)).collect::<Result<Vec<_>>>()?)
                }
            }
            start = ends[start];
        }
        Ok(ids)
    }

    /// Applies all merges. Returns a table that gives, at the start offset of each remaining symbol, its end offset.
    fn merge(&self, text: &str) -> Vec<usize> {
        // Both are indexed by the start of a symbol. One that was merged into its left neighbour ends at 0.
        let mut ends = vec![0; text.len()];
        let mut previous = vec![None; text.len() + 1];
        let pair = |start: usize, middle: usize, end: usize| {
            let &(_, score) = self.tokens.get(&text[start..end])?;
            Some(Bigram { score, span: start..end, middle })
        };
        let mut queue = BinaryHeap::new();
        for (start, letter) in text.char_indices() {
            ends[start] = start + letter.len_utf8();
            previous[ends[start]] = Some(start);
            queue.extend(previous[start].and_then(|before| pair(before, start, ends[start])));
        }
        while let Some(Bigram { span: Range { start, end }, middle, .. }) = queue.pop() {
            let is_stale = ends[start] != middle || ends[middle] != end;
            if is_stale {
                continue;
            }
            (ends[start], ends[middle], previous[end]) = (end, 0, Some(start));
            queue.extend(previous[start].and_then(|before| pair(before, start, end)));
            queue.extend(ends.get(end).and_then(|&after| pair(start, end, after)));
        }
        ends
    }

    fn byte_id(&self, byte: u8) -> Result<u32> {
        let as_itself = || self.tokens.get(str::from_utf8(&[byte]).ok()?);
        match self.tokens.get(&*format!("<0x{byte:02X}>")).or_else(as_itself) {
            Some(&(id, _)) => Ok(id),
            None => bail!("it has no token for the byte 0x{byte:02X}, on which llama.cpp aborts"),
        }
    }
}
