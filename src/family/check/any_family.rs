//! What is true of a sound model of any architecture.

use std::collections::BTreeSet;

use super::{NO_HEAD, layer_problems, mismatch};
use crate::checkpoint::Checkpoint;
use crate::checkpoint::companions::tokenizer;
use crate::family::config::Config;
use crate::family::names::{GGUF_EMBEDDING, block_of, is_embedding, is_head, unwrapped};
use crate::family::settings::{Settings, key};
use crate::format::{Entry, Problem};

/// How the names in the one stack of layers start, in a model that has only one.
const STACKS: &[&str] = &["layers.", "h.", "encoder.layer.", "backbone.layers.", "gpt_neox.layers."];

pub(super) fn of_gguf(checkpoint: &Checkpoint, settings: &Settings) -> Vec<Problem> {
    let mut problems = block_problems(checkpoint, settings);
    let named = |name: &str| checkpoint.entries.iter().find(|entry| &*entry.name == name);
    let Some(embedding) = named(GGUF_EMBEDDING) else { return problems };
    let &[rows, columns] = &embedding.shape[..] else { return problems };
    // Some architectures pad the rows, so only too few are certain.
    let has_tokens = checkpoint.metadata.array(tokenizer::key::TOKENS).is_some();
    if let Some(tokens) = settings.count(key::TOKENS).filter(|&tokens| has_tokens && tokens > rows) {
        let message = format!("it has {rows} rows, but the vocabulary has {tokens} tokens");
        problems.push(mismatch(message).of(GGUF_EMBEDDING));
    }
    problems.extend(wrong_width(embedding, columns, named("blk.0.attn_norm.weight"), settings));
    problems
}

/// Some embeddings are narrower than the model, so it takes a `norm` to agree.
fn wrong_width(
    embedding: &Entry,
    columns: u64,
    norm: Option<&Entry>,
    settings: &Settings,
) -> Option<Problem> {
    let width = settings.count(key::WIDTH)?;
    (width != columns && norm?.elements() == columns).then(|| {
        mismatch(format!("it has {columns} columns, but the settings give a width of {width}"))
            .of(&embedding.name)
    })
}

fn block_problems(checkpoint: &Checkpoint, settings: &Settings) -> Vec<Problem> {
    let present: BTreeSet<u64> =
        checkpoint.entries.iter().filter_map(|entry| block_of(&entry.name)).collect();
    let (Some(stated), Some(&last)) = (settings.count(key::LAYERS), present.last()) else {
        return Vec::new();
    };
    let held = present.len() as u64;
    let drafts = settings.count(key::DRAFT_LAYERS).unwrap_or(0);
    // A model that gives its heads layer by layer may have layers that do nothing.
    let is_uneven = settings.get(key::HEADS).is_some_and(|heads| heads.as_array().is_some());
    // A file may hold the draft layers alone, and a model may go through its layers several times.
    let is_looped = last == held - 1 && stated > held && stated.is_multiple_of(held);
    if is_uneven || held <= drafts || is_looped {
        return Vec::new();
    }
    layer_problems(&present, stated.saturating_sub(drafts), drafts)
}

pub(super) fn of_transformers(checkpoint: &Checkpoint, config: &Config, settings: &Settings) -> Vec<Problem> {
    // Of a model in several parts, it cannot be told which part a setting describes.
    let is_part = |(name, value): (&String, &serde_json::Value)| {
        value["model_type"].is_string() && name != "text_config"
    };
    if config.values.iter().any(is_part) || config.file["text_config"].is_object() {
        return Vec::new();
    }
    let mut problems = Vec::new();
    // A class may count its layers in two ways, and then either may be the number of its modules.
    let other_count = config.get("num_layers").as_u64();
    let stated = config.get("num_hidden_layers").as_u64().or(config.get("n_layer").as_u64());
    if let Some(stated) = stated.filter(|&stated| other_count.is_none_or(|other| other == stated)) {
        problems = stack_problems(checkpoint, config, stated, settings);
    }
    let Some(tokens) = settings.count(key::TOKENS) else { return problems };
    let Some(embedding) = checkpoint.entries.iter().find(|entry| is_embedding(&entry.name)) else {
        problems.extend(lost_embedding(checkpoint, config, tokens));
        return problems;
    };
    let &[rows, columns] = &embedding.shape[..] else { return problems };
    let last_norm = checkpoint.entries.iter().find(|entry| unwrapped(&entry.name) == "norm.weight");
    problems.extend(wrong_width(embedding, columns, last_norm, settings));
    // Some classes add rows of their own, so only too few are certain.
    if rows < tokens {
        let message = format!("it has {rows} rows, but `vocab_size` is {tokens}");
        problems.push(mismatch(message).of(&embedding.name));
    }
    let could_be_head = |entry: &Entry| entry.name != embedding.name && entry.shape.contains(&rows);
    let has_head = checkpoint.entries.iter().any(|entry| could_be_head(entry) || entry.name.contains("head"));
    if config.is_causal() && config.is_tied() == Some(false) && !has_head {
        problems.push(mismatch(NO_HEAD.into()).of("lm_head.weight"));
    }
    problems
}

/// An embedding may have any name, so it is certainly lost only if, outside the layers, no tensor but the head
/// has its rows.
fn lost_embedding(checkpoint: &Checkpoint, config: &Config, tokens: u64) -> Option<Problem> {
    let (in_layers, outside): (Vec<&Entry>, Vec<&Entry>) =
        checkpoint.entries.iter().partition(|entry| unwrapped(&entry.name).starts_with("layers."));
    let mut by_token = outside.iter().filter(|entry| entry.shape.iter().any(|&length| length >= tokens));
    let is_tied = config.is_tied()?;
    let is_lost = by_token.all(|entry| !is_tied && is_head(&entry.name));
    (is_lost && !in_layers.is_empty() && config.is_causal() && config.get("auto_map").is_null())
        .then(|| mismatch(format!("it has no embedding for its {tokens} tokens")))
}

fn stack_problems(
    checkpoint: &Checkpoint,
    config: &Config,
    stated: u64,
    settings: &Settings,
) -> Vec<Problem> {
    let layer_of = |entry: &Entry| {
        let rest = STACKS.iter().find_map(|stack| unwrapped(&entry.name).strip_prefix(stack))?;
        rest.split_once('.')?.0.parse().ok()
    };
    let present: BTreeSet<u64> = checkpoint.entries.iter().filter_map(layer_of).collect();
    // Code of its own may number or share its layers in any way.
    if present.is_empty() || !config.get("auto_map").is_null() {
        return Vec::new();
    }
    let has_drafts =
        config.values.keys().any(|name| name.contains("mtp")) || settings.get(key::DRAFT_LAYERS).is_some();
    layer_problems(&present, stated, if has_drafts { u64::MAX } else { 0 })
}
