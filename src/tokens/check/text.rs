//! Checks for the problems that appear when a text is tokenized.

use foldhash::HashSet;

use super::CheckedTokenizer;
use crate::checkpoint::companions::tokenizer::{SavedVocabulary, Spelling, byte_of};
use crate::error::Result;
use crate::format::{Code, Problem};
use crate::tokens::pipeline::{join_merge, merge_pairs};
use crate::tokens::probes::{Difficulty, Probe};
use crate::tokens::tokenizer::{LoadedTokenizer, Special, Tokenizer};
use crate::tokens::trial::quoted;

fn warning(message: String) -> Problem {
    Problem::warning(Code::Tokenizer, message)
}

/// Returns the problems of `tokenizer.json` itself.
pub(super) fn of_saved_file(saved: &SavedVocabulary) -> Vec<Problem> {
    let mut problems = Vec::new();
    if let Some(length) = saved.rules["truncation"]["max_length"].as_u64() {
        let message = format!(
            "tokenizer.json has truncation on, so the tokenizers library cuts every text to {length} tokens"
        );
        problems.push(warning(message));
    }
    if !saved.rules["padding"].is_null() {
        problems.push(warning("tokenizer.json has padding on, so the tokenizers library pads texts".into()));
    }
    if let Some(merge) = merge_without_token(saved) {
        let message = format!(
            "the merge {} needs a token that the vocabulary lacks, so it does not load",
            quoted(&merge)
        );
        problems.push(Problem::error(Code::Tokenizer, message));
    }
    problems
}

fn merge_without_token(saved: &SavedVocabulary) -> Option<String> {
    let merges = saved.merges.as_ref()?;
    let tokens: HashSet<&[u8]> = saved.tokens.texts().collect();
    let prefix = saved.rules["model"]["continuing_subword_prefix"].as_str().unwrap_or_default();
    // In the list of merges, a space within a token has its byte-level spelling.
    let has = |token: &[u8]| {
        tokens.contains(token) || tokens.contains(String::from_utf8_lossy(token).replace('Ġ', " ").as_bytes())
    };
    let mut product = Vec::new();
    let (left, right) = merge_pairs(merges.texts()).find(|&(left, right)| {
        join_merge((left, right), prefix, &mut product);
        !(has(left) && has(right) && has(&product))
    })?;
    Some(String::from_utf8_lossy(&[left, b" ", right].concat()).into())
}

/// Reports a text that changes when it is encoded and decoded, if the tokenizer should be lossless.
pub(super) fn lost_text(subject: &CheckedTokenizer, probes: &[Probe]) -> Result<Option<Problem>> {
    let is_lossless = match &subject.tokenizer.loader {
        LoadedTokenizer::Transformers(loaded) => loaded.rules.merges_plain_text(),
        LoadedTokenizer::LlamaCpp(loaded) => loaded.is_lossless(),
    };
    if !is_lossless || !has_all_bytes(subject) {
        return Ok(None);
    }
    for Probe { text, .. } in probes.iter().filter(|probe| probe.difficulty < Difficulty::Hard) {
        let decoded = match subject.splitter.pipeline() {
            Some(pipeline) => pipeline.round_trip(text)?,
            None => {
                let ids = subject.splitter.split(text, Special::Ignore)?;
                let bytes: Vec<u8> =
                    ids.iter().filter_map(|&id| subject.vocabulary.bytes(id as usize)).flatten().collect();
                String::from_utf8_lossy(&bytes).into()
            }
        };
        // Many tokenizers put a space before the text.
        if decoded.trim_start() != text {
            let by = match &subject.tokenizer.loader {
                LoadedTokenizer::Transformers(loaded) => loaded.class,
                LoadedTokenizer::LlamaCpp(_) => "llama.cpp",
            };
            let message = format!(
                "{} does not survive a round trip: {by} gives back {}",
                quoted(text),
                quoted(&decoded)
            );
            return Ok(Some(warning(message)));
        }
    }
    Ok(None)
}

/// Whether the vocabulary has a token for nearly every byte. Some leave out those that no text has.
fn has_all_bytes(subject: &CheckedTokenizer) -> bool {
    const NEARLY_ALL: usize = 230;
    let tokens = (0..subject.vocabulary.len()).filter_map(|id| subject.vocabulary.stored(id));
    let is_letter = |token: &str| token.chars().nth(1).is_none() && Spelling::is_byte_level(token);
    let (mut letters, mut bytes) = (0, 0);
    for token in tokens {
        letters += usize::from(is_letter(&token));
        bytes += usize::from(byte_of(token.as_bytes()).is_some());
        if letters.max(bytes) >= NEARLY_ALL {
            return true;
        }
    }
    false
}

/// Returns the texts of the tokens that must never be split: those with a role, and those marked as special.
pub(super) fn special_texts<'a>(tokenizer: &'a Tokenizer) -> Vec<&'a str> {
    let marked: Vec<&str> = match &tokenizer.loader {
        LoadedTokenizer::Transformers(loaded) => {
            loaded.added.iter().filter(|it| it.special).map(|it| &*it.content).collect()
        }
        LoadedTokenizer::LlamaCpp(loaded) => {
            loaded.special.iter().filter(|it| it.is_control).map(|it| &*it.text).collect()
        }
    };
    tokenizer
        .named_tokens
        .values()
        .map(String::as_str)
        .chain(marked)
        .filter(|text| !text.is_empty())
        .collect()
}

/// Reports a special token that comes out in pieces, alone or where the template puts it.
pub(super) fn split_special_token(subject: &CheckedTokenizer) -> Result<Option<Problem>> {
    let CheckedTokenizer { splitter, vocabulary, chat, .. } = subject;
    let report = |token: &str, place: &str| {
        Ok(Some(warning(format!("the special token {} is split {place}", quoted(token)))))
    };
    let in_chat = splitter.split(chat, Special::Read)?;
    for token in special_texts(subject.tokenizer).into_iter().chain(markers(chat)) {
        let is_in_chat = chat.contains(token);
        let alone = splitter.split(token, Special::Read)?;
        if alone.len() == 1 && !is_in_chat {
            continue;
        }
        // A marker that is no token at all is meant as plain text.
        let Some(id) = vocabulary.id_of_stored(token).map(|id| id as u32) else { continue };
        let is_within =
            |&other: &u32| vocabulary.stored(other as usize).is_some_and(|other| other.contains(token));
        if !alone.contains(&id) {
            return report(token, &format!("into {} tokens", alone.len()));
        } else if is_in_chat && !in_chat.iter().any(is_within) {
            return report(token, "where the chat template puts it");
        }
    }
    Ok(None)
}

/// Returns the parts of `text` that look like `<|this|>`.
fn markers(text: &str) -> impl Iterator<Item = &str> {
    text.match_indices("<|")
        .filter_map(|(start, _)| Some(&text[start..start + text[start..].find("|>")? + 2]))
}
