//! An adapter that changes the embedding or the head of a model in which the two are one tensor.
//!
//! In PEFT and in llama.cpp, each of the two layers gets only its own part of the adapter. One tensor cannot
//! hold both results, so the view gives the head a tensor of its own.

use std::collections::BTreeMap;

use super::contents::{Adjustment, Alteration};
use super::naming::saved_name;
use crate::checkpoint::Checkpoint;
use crate::error::{Result, bail};
use crate::family;
use crate::format::{Code, Entry, Problem, json};

/// The new text of side files, by their names.
pub(super) type SideFiles = BTreeMap<String, Option<String>>;

const CONFIG: &str = "config.json";
/// The files that an adapter with more tokens brings for them.
const TOKENIZER_FILES: &[&str] =
    &["tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"];

fn find(entries: &[Entry], is_it: fn(&str) -> bool) -> Option<&Entry> {
    entries.iter().find(|entry| is_it(&entry.name))
}

/// Whether `changes` part an embedding from a head that is tied to it.
pub(super) fn must_untie(base: &Checkpoint, adapter: &Checkpoint, changes: &[Adjustment]) -> bool {
    let is_tied = if family::has_gguf_names(base) {
        find(&base.entries, family::is_head).is_none()
    } else {
        family::head_is_tied(base) == Some(true)
    };
    let changes_any = |is_it: fn(&str) -> bool| changes.iter().any(|change| is_it(&change.target));
    let stays_tied = adapter.adapter_config()["ensure_weight_tying"] == true;
    let has_embedding = find(&base.entries, family::is_embedding).is_some();
    is_tied
        && has_embedding
        && (changes_any(family::is_head) || changes_any(family::is_embedding) && !stays_tied)
}

/// Gives the head an entry, if it has none.
pub(super) fn untie(view: &mut Checkpoint) {
    if find(&view.entries, family::is_head).is_none()
        && let Some(embedding) = find(&view.entries, family::is_embedding)
    {
        let name = if family::has_gguf_names(view) { family::GGUF_HEAD } else { "lm_head.weight" };
        view.entries.push(Entry { name: name.into(), ..embedding.clone() });
    }
    let message = "the adapter changes the embedding and the head apart, so they are no longer tied";
    view.problems.push(Problem::warning(Code::ModelMismatch, message.into()));
}

/// PEFT saves the tied tensor itself under the one layer that it wraps, and loading that sets it for both.
pub(super) fn share_tied_weight(view: &Checkpoint, adapter: &Checkpoint, changes: &mut Vec<Adjustment>) {
    let replacement = |is_it: fn(&str) -> bool| {
        changes.iter().find(|change| matches!(change.effect, Alteration::Replace(_)) && is_it(&change.target))
    };
    let (saved, other) = match (replacement(family::is_embedding), replacement(family::is_head)) {
        (Some(embedding), None) => (embedding, find(&view.entries, family::is_head)),
        (None, Some(head)) => (head, find(&view.entries, family::is_embedding)),
        _ => return,
    };
    let is_wrapped =
        |entry: &Entry| entry.name.ends_with(".base_layer.weight") && saved_name(&entry.name) == saved.target;
    if let Some(other) = other.filter(|_| adapter.entries.iter().any(is_wrapped)) {
        let shared = Adjustment { target: other.name.to_string(), ..saved.clone() };
        changes.insert(0, shared);
    }
}

/// The side files that `view` needs anew, if it was untied or has another number of tokens than `base`.
pub(super) fn side_files(
    view: &Checkpoint,
    base: &Checkpoint,
    adapter: &Checkpoint,
    is_untied: bool,
) -> Result<SideFiles> {
    let mut files = SideFiles::new();
    let new_tokens = new_token_count(view, base)?;
    if !is_untied && new_tokens.is_none() || !base.config().is_object() {
        return Ok(files);
    }
    let mut config = base.side_json(CONFIG)?;
    if !config.is_object() {
        return Ok(files);
    }
    if is_untied {
        set(&mut config, "tie_word_embeddings", false.into());
    }
    if let Some(tokens) = new_tokens {
        set(&mut config, "vocab_size", tokens.into());
        for &name in TOKENIZER_FILES {
            if let Some(text) = adapter.side_file_text(name)? {
                files.insert(name.into(), Some(text));
            }
        }
    }
    files.insert(CONFIG.into(), Some(json::to_line(&config)));
    Ok(files)
}

fn new_token_count(view: &Checkpoint, base: &Checkpoint) -> Result<Option<u64>> {
    let rows = |checkpoint: &Checkpoint, is_it| find(&checkpoint.entries, is_it)?.shape.first().copied();
    let embedding = rows(view, family::is_embedding);
    let head = rows(view, family::is_head);
    let is_resized =
        |now: Option<u64>, before: Option<u64>| now.is_some() && before.is_some() && now != before;
    let before = rows(base, family::is_embedding);
    if !is_resized(embedding, before) && !is_resized(head, rows(base, family::is_head).or(before)) {
        return Ok(None);
    }
    if head.is_some() && head != embedding {
        bail!("it leaves the embedding and the head with different numbers of tokens");
    }
    if family::has_gguf_names(base) {
        bail!(
            "it changes the number of tokens, which a GGUF's vocabulary cannot follow; apply it to the original model"
        );
    }
    Ok(embedding)
}

/// A model with more than text has its text's settings one level down.
fn set(config: &mut serde_json::Value, key: &str, value: serde_json::Value) {
    if config["text_config"].is_object() {
        config["text_config"][key] = value.clone();
    }
    config[key] = value;
}
