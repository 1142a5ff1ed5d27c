//! Checks for the problems that appear when a chat is rendered and tokenized.

use serde_json::Value as Json;

use super::CheckedTokenizer;
use crate::checkpoint::Checkpoint;
use crate::checkpoint::companions::tokenizer::TokenKind;
use crate::display::human;
use crate::error::Result;
use crate::format::{Code, Problem};
use crate::tokens::probes;
use crate::tokens::template::Template;
use crate::tokens::tokenizer::{LoadedTokenizer, Special, Tokenizer};

/// Renders a question and its answer with `template`. Fails only if it cannot render even a question.
pub(super) fn render_probe_chat(template: Template, tokenizer: &Tokenizer) -> Result<String> {
    let render = |chat| template.render(&chat, &tokenizer.named_tokens);
    // Templates for images may take a message only as a list of parts.
    render(probes::simplest_chat()).or_else(|cause| render(probes::chat_in_parts()).map_err(|_| cause))?;
    Ok(render(probes::answered_chat()).unwrap_or_default())
}

/// Reports a text or a chat that would start with BOS twice.
pub(super) fn double_bos(subject: &CheckedTokenizer) -> Result<Option<Problem>> {
    let of_chat = subject.splitter.split(&subject.chat, Special::Read)?;
    let added = &subject.tokenizer.frame.before;
    let bos = subject.tokenizer.named_tokens.get("bos_token");
    let is_bos =
        |id: u32| bos.is_some_and(|bos| subject.vocabulary.stored(id as usize).is_some_and(|it| it == *bos));
    let (code, cause) = match (&added[..], &of_chat[..]) {
        ([first, second, ..], _) if first == second => {
            (Code::Tokenizer, "the tokenizer puts two before every text")
        }
        (_, &[first, second, ..]) if first == second && is_bos(first) => {
            (Code::ChatTemplate, "the chat template starts with two")
        }
        ([first], [second, ..]) if first == second => (
            Code::ChatTemplate,
            "the chat template writes one, and the tokenizer adds another if the laid-out chat is passed to it as \
             an ordinary prompt",
        ),
        _ => return Ok(None),
    };
    Ok(Some(Problem::warning(code, format!("BOS is added twice: {cause}"))))
}

/// Reports an answer that ends in a token at which generation does not stop.
pub(super) fn missing_stop_token(
    subject: &CheckedTokenizer,
    checkpoint: &Checkpoint,
) -> Result<Option<Problem>> {
    let Some((_, after_answer)) = subject.chat.rsplit_once(probes::ANSWER) else { return Ok(None) };
    let is_special = |&id: &u32| {
        matches!(subject.vocabulary.kind(id as usize), Some(TokenKind::Control | TokenKind::UserDefined))
    };
    let end = subject.splitter.split(after_answer, Special::Read)?.into_iter().find(is_special);
    let (source, stops) = stopping_ids(subject.tokenizer, checkpoint)?;
    let Some(end) = end.filter(|end| !stops.is_empty() && !stops.contains(end)) else { return Ok(None) };
    let name = |&id: &u32| format!("{} ({id})", subject.vocabulary.quoted(id as usize).unwrap_or_default());
    let message = format!(
        "answers may not stop: the chat template ends a turn with {}, but {source} stops only at {}",
        name(&end),
        human::some_of(stops.iter().map(name), 4)
    );
    Ok(Some(Problem::warning(Code::ChatTemplate, message)))
}

/// Returns the name of the file or program that decides where generation stops, and the ids at which it does.
fn stopping_ids(tokenizer: &Tokenizer, checkpoint: &Checkpoint) -> Result<(&'static str, Vec<u32>)> {
    const KEY: &str = "eos_token_id";
    if let LoadedTokenizer::LlamaCpp(loaded) = &tokenizer.loader {
        return Ok(("llama.cpp", loaded.ends.clone()));
    }
    let (generation, config) = (&checkpoint.late()?.generation_config, checkpoint.config());
    let places = [
        ("generation_config.json", &generation[KEY]),
        ("config.json", &config[KEY]),
        ("config.json", &config["text_config"][KEY]),
    ];
    let (file, ids) = places.into_iter().find(|(_, ids)| !ids.is_null()).unwrap_or(places[0]);
    let listed = ids.as_array().into_iter().flatten().chain([ids]);
    Ok((file, listed.filter_map(Json::as_u64).map(|id| id as u32).collect()))
}
