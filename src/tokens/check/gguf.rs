//! What llama.cpp needs of a GGUF's tokenizer before it loads the model.

use foldhash::{HashSet, HashSetExt};

use crate::checkpoint::companions::tokenizer::{key, model};
use crate::format::{Code, Metadata, Problem, quotable};
use crate::tokens::llama_cpp::table::TABLE;

/// The values of `tokenizer.ggml.model` for a model that takes ids and no text.
const WITHOUT_TOKENS: &[&str] = &["none", "no_vocab"];
/// The pre-tokenizer with which llama.cpp accepts a file that has no merges.
const WITHOUT_MERGES: &str = "kimi-k2";

/// Returns the problems for which llama.cpp would refuse the tokenizer in `keys`.
///
/// A model that `must_have_one` is known to be for llama.cpp. Others may keep their tokenizer elsewhere.
pub fn gguf_loading_problems(keys: &Metadata, must_have_one: bool) -> Vec<Problem> {
    let lacks = |key: &str| mismatch(format!("it lacks the key {key}"));
    let tokens = keys.array(key::TOKENS);
    let kind = match keys.text(key::MODEL) {
        Some(kind) if !WITHOUT_TOKENS.contains(&kind) => kind,
        None if must_have_one || tokens.is_some() => return vec![lacks(key::MODEL)],
        _ => return Vec::new(),
    };
    let Some(tokens) = tokens else { return vec![lacks(key::TOKENS)] };
    let mut problems = Vec::new();
    if !TABLE.models.contains_key(kind) {
        problems.push(unknown_name(key::MODEL, kind));
    }
    if kind == model::BYTE_PAIRS {
        let splitting = keys.text(key::PRE).filter(|name| !name.is_empty());
        if keys.array(key::MERGES).is_none() && splitting != Some(WITHOUT_MERGES) {
            problems.push(lacks(key::MERGES));
        }
        if let Some(name) = splitting.filter(|name| !TABLE.names.contains_key(*name)) {
            problems.push(unknown_name(key::PRE, name));
        }
    }
    let mut seen = HashSet::with_capacity(tokens.len());
    // llama.cpp gives each empty token a text of its own.
    if let Some(id) = tokens.texts().position(|text| !text.is_empty() && !seen.insert(text)) {
        let text = tokens.text(id).unwrap_or_default();
        problems
            .push(mismatch(format!("token {id} repeats `{}`, on which llama.cpp aborts", quotable(&text))));
    }
    problems
}

fn mismatch(message: String) -> Problem {
    Problem::error(Code::ModelMismatch, message)
}

/// llama.cpp gains a name every few weeks, so one that is not known is only worth a warning.
fn unknown_name(key: &str, name: &str) -> Problem {
    Problem::warning(
        Code::Unloadable,
        format!("{key} is `{}`, and llama.cpp refuses a name that it does not know", quotable(name)),
    )
}
