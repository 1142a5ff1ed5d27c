//! The tokens that llama.cpp finds whole in a text, and those at which it stops generating.

use std::cmp::Reverse;

use foldhash::HashSet;

use super::table::TABLE;
use crate::checkpoint::companions::tokenizer::{TokenKind, key};
use crate::format::metadata::Array;
use crate::format::{Metadata, gguf};

/// The keys of the tokens that end a generation.
const END_KEYS: [&str; 3] = [key::EOS, key::EOT, "tokenizer.ggml.eom_token_id"];

#[derive(Clone, PartialEq)]
pub struct SpecialToken {
    pub id: u32,
    pub text: String,
    /// A control token is recognized in a text only on request. A user-defined token always is.
    pub is_control: bool,
    pub lstrip: bool,
    pub rstrip: bool,
}

/// A part of a text.
pub(super) enum Fragment<'t> {
    Text(&'t str),
    Token(u32),
}

/// Returns the special tokens of a GGUF, longest first.
pub(super) fn special_tokens(keys: &Metadata, tokens: &Array) -> Vec<SpecialToken> {
    let by_text: HashSet<&[u8]> =
        TABLE.control.iter().chain(&TABLE.user_defined).map(String::as_bytes).collect();
    let mut kinds = keys.array(key::TYPES).into_iter().flat_map(Array::numbers);
    let mut found = Vec::new();
    for (id, text) in tokens.texts().enumerate() {
        let kind = kinds.next().and_then(|kind| TokenKind::from_id(kind as u64));
        let is_marked =
            matches!(kind, Some(TokenKind::Control | TokenKind::Unknown | TokenKind::UserDefined));
        if (is_marked || by_text.contains(text))
            && let Ok(text) = str::from_utf8(text)
            && !text.is_empty()
        {
            let is_listed = |list: &[String]| list.iter().any(|listed| listed == text);
            let is_control = !is_listed(&TABLE.user_defined)
                && (kind != Some(TokenKind::UserDefined) || is_listed(&TABLE.control));
            found.push(SpecialToken {
                id: id as u32,
                text: text.into(),
                is_control,
                lstrip: false,
                rstrip: false,
            });
        }
    }
    add_exceptions(keys, &mut found);
    found.sort_by_key(|token| Reverse(token.text.len()));
    found
}

/// Applies llama.cpp's special cases for a few models, which it recognizes by a name or by a token.
fn add_exceptions(keys: &Metadata, tokens: &mut Vec<SpecialToken>) {
    let has =
        |tokens: &[SpecialToken], texts: &[&str]| tokens.iter().any(|token| texts.contains(&&*token.text));
    if has(tokens, &["<|tool_response>", "<|plamo:eos|>"]) {
        tokens.retain(|token| token.text != "</s>");
    }
    let is_harmony = has(tokens, &["<|call|>", "<|calls|>"]) && has(tokens, &["<|return|>", "<|flush|>"]);
    let mentions = |key: &str, names: &[&str]| {
        let value = keys.text(key).unwrap_or_default().to_ascii_lowercase();
        names.iter().any(|name| value.contains(name))
    };
    let strips_mask = mentions(key::PRE, &["jina-v2-de", "jina-v2-es", "jina-v2-code"])
        || mentions(gguf::ARCHITECTURE, &["nomic-bert-moe", "jina-bert-v3"]);
    let is_phi_3 = !strips_mask && mentions("general.name", &["phi-3", "phi3"]);
    let is_modern_bert = mentions("general.name", &["modern-bert"]);
    for token in tokens {
        token.is_control &= !(is_harmony && token.text == "<|end|>");
        token.lstrip = strips_mask && token.text == "<mask>" || is_modern_bert && token.text == "[MASK]";
        token.rstrip = is_phi_3 && !["<unk>", "<s>", "<|endoftext|>"].contains(&&*token.text);
    }
}

/// The ids at which llama.cpp stops generating.
pub(super) fn end_ids(keys: &Metadata, tokens: &[SpecialToken], eos: Option<u32>) -> Vec<u32> {
    let by_key = END_KEYS.iter().filter_map(|key| keys.number(key)?.try_into().ok());
    let by_text =
        tokens.iter().filter(|token| token.is_control && TABLE.ends_of_generation.contains(&token.text));
    by_key.chain(eos).chain(by_text.map(|token| token.id)).collect()
}

/// Cuts `text` at each of the `tokens` in turn, so that a longer token wins over one that starts earlier.
pub(super) fn partition<'t>(
    text: &'t str,
    tokens: &[SpecialToken],
    reads_control: bool,
) -> Vec<Fragment<'t>> {
    let mut fragments = Vec::from_iter((!text.is_empty()).then_some(Fragment::Text(text)));
    for token in
        tokens.iter().filter(|token| (reads_control || !token.is_control) && text.contains(&token.text))
    {
        let mut cut = Vec::with_capacity(fragments.len());
        for fragment in fragments {
            match fragment {
                Fragment::Text(text) => cut_at(token, text, &mut cut),
                found => cut.push(found),
            }
        }
        fragments = cut;
    }
    fragments
}

fn cut_at<'t>(token: &SpecialToken, mut rest: &'t str, fragments: &mut Vec<Fragment<'t>>) {
    let is_space = |letter: char| matches!(letter, ' ' | '\t'..='\r');
    while let Some((before, after)) = rest.split_once(&token.text) {
        let before = if token.lstrip { before.trim_end_matches(is_space) } else { before };
        fragments.extend((!before.is_empty()).then_some(Fragment::Text(before)));
        fragments.push(Fragment::Token(token.id));
        rest = if token.rstrip { after.trim_start_matches(is_space) } else { after };
    }
    fragments.extend((!rest.is_empty()).then_some(Fragment::Text(rest)));
}
