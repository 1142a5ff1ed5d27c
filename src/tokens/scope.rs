//! Which tokens a tokenizer needs for given texts.
//!
//! Building the tables for a whole vocabulary takes far longer than splitting a few pages with them. But merging
//! only ever makes tokens that occur in the text, so a tokenizer for known texts can leave out all the others.

use crate::checkpoint::companions::tokenizer::{SPACE_MARK, Spelling, byte_of};

/// The texts that a [`super::Splitter`] is built for.
#[derive(Clone, Copy)]
pub enum TextScope<'a> {
    AnyText,
    /// Only these texts. The splitter may give wrong ids for a text that is not a substring of one of them.
    Only(&'a [&'a str]),
}

/// The longest run of bytes that is recorded.
const WINDOW: usize = 4;
const HASH_BITS: u32 = 20;

/// A Bloom filter of the short runs of bytes in some texts.
pub(super) struct TokenFilter {
    bits: Vec<u64>,
    spelling: Spelling,
    bytes: Vec<u8>,
}

impl TokenFilter {
    pub fn new<'t>(texts: impl IntoIterator<Item = &'t str>, spelling: Spelling) -> Self {
        let mut bits = vec![0; 1 << (HASH_BITS - 6)];
        for text in texts {
            let text = if spelling == Spelling::SpaceMarks { &text.replace(SPACE_MARK, " ") } else { text };
            for run in (2..=WINDOW).flat_map(|length| text.as_bytes().windows(length)) {
                let (word, bit) = place(run);
                bits[word] |= bit;
            }
        }
        Self { bits, spelling, bytes: Vec::new() }
    }

    /// Returns false only if `token` occurs in none of the texts. Single characters and byte tokens always pass.
    pub fn may_need(&mut self, token: &str) -> bool {
        if token.chars().nth(1).is_none() || byte_of(token.as_bytes()).is_some() {
            return true;
        }
        self.bytes.clear();
        self.spelling.append_bytes(token, &mut self.bytes);
        // A tokenizer may put spaces before a text.
        let bytes = &self.bytes[self.bytes.iter().take_while(|&&byte| byte == b' ').count()..];
        let occurs = |run| {
            let (word, bit) = place(run);
            self.bits[word] & bit != 0
        };
        bytes.len() < 2 || bytes.windows(WINDOW.min(bytes.len())).all(occurs)
    }
}

/// Returns the word index and the bit mask that record `run` in the filter.
fn place(run: &[u8]) -> (usize, u64) {
    let key = run.iter().fold(1_u64, |key, &byte| key << 8 | u64::from(byte));
    let hash = key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - HASH_BITS);
    (hash as usize / 64, 1 << (hash % 64))
}
