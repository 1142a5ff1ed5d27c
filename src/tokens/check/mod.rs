//! The faults of a model's tokenizer and chat templates, found by running them.
//!
//! Many models are published with one of these and work all the same, so only what keeps a tokenizer from
//! loading is an error.

mod chat;
mod gguf;
mod text;

pub use gguf::gguf_loading_problems;

use super::Vocabulary;
use super::probes;
use super::scope::TextScope;
use super::template::Template;
use super::tokenizer::{Splitter, Tokenizer};
use crate::checkpoint::Checkpoint;
use crate::checkpoint::companions::tokenizer::key;
use crate::error::{Result, bail};
use crate::format::{Code, Metadata, Problem};

/// The result of checking a tokenizer and its chat templates.
#[derive(Default)]
pub struct TokenizerFindings {
    pub problems: Vec<Problem>,
    /// What could not be checked, each with the reason.
    pub unchecked: Vec<String>,
}

/// A tokenizer that is ready for the probe texts, its special tokens and the probe chat.
struct CheckedTokenizer<'a> {
    tokenizer: &'a Tokenizer<'a>,
    vocabulary: &'a Vocabulary<'a>,
    splitter: Splitter,
    /// A question and its answer as the template renders them, or an empty string if it cannot.
    chat: String,
}

/// Checks the tokenizer and the chat templates of `checkpoint`, if it has any. This reads side files.
pub fn check(checkpoint: &Checkpoint) -> TokenizerFindings {
    let mut findings = TokenizerFindings::default();
    // An unreadable side file is reported elsewhere.
    let Ok(keys) = checkpoint.tokenizer() else { return findings };
    let mut runnable_template = None;
    for (key, template) in Template::all(keys) {
        match template.variables() {
            Ok(_) if key == key::TEMPLATE => runnable_template = Some(template),
            Ok(_) => {}
            Err(cause) => {
                findings
                    .problems
                    .push(Problem::warning(Code::BadConfig, format!("{key} cannot be parsed: {cause}")));
            }
        }
    }
    if !checkpoint.format.is_self_contained()
        && let Some(saved) = checkpoint.late().ok().and_then(|late| late.saved_tokenizer.as_ref())
    {
        findings.problems.extend(text::of_saved_file(saved));
    }
    match by_running(checkpoint, keys, runnable_template) {
        Ok(problems) => findings.problems.extend(problems),
        Err(cause) => findings.unchecked.push(format!("the tokenizer, which cannot be run: {cause}")),
    }
    findings
}

fn by_running(checkpoint: &Checkpoint, keys: &Metadata, template: Option<Template>) -> Result<Vec<Problem>> {
    let Some(vocabulary) = &Vocabulary::of(keys) else {
        if !checkpoint.format.is_self_contained() && checkpoint.late()?.tokenizer_config.is_object() {
            bail!(
                "beside tokenizer_config.json there is no tokenizer.json, or other vocabulary that can be read"
            );
        }
        return Ok(Vec::new());
    };
    let tokenizer = &Tokenizer::of(checkpoint)?;
    let mut problems = Vec::new();
    let chat = match template.map(|template| chat::render_probe_chat(template, tokenizer)) {
        Some(Ok(chat)) => chat,
        Some(Err(cause)) => {
            let message = format!("{} fails on a simple chat: {cause}", key::TEMPLATE);
            problems.push(Problem::warning(Code::ChatTemplate, message));
            String::new()
        }
        None => String::new(),
    };
    let (probes, special) = (probes::fixed(), text::special_texts(tokenizer));
    let texts = probes.iter().map(|probe| &*probe.text).chain(special.iter().copied()).chain([&*chat]);
    let splitter = tokenizer.splitter(TextScope::Only(&texts.collect::<Vec<_>>()))?;
    let subject = CheckedTokenizer { tokenizer, vocabulary, splitter, chat };
    problems.extend(text::lost_text(&subject, &probes)?);
    problems.extend(text::split_special_token(&subject)?);
    problems.extend(chat::double_bos(&subject)?);
    problems.extend(chat::missing_stop_token(&subject, checkpoint)?);
    Ok(problems)
}
