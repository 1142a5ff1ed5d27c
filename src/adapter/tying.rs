//! An adapter that changes the embedding or the head of a model in which the two are one tensor.
//!
//! In PEFT and in llama.cpp, each of the two layers gets only its own part of the adapter. One tensor cannot
//! hold both results, so the view gives the head a tensor of its own.

use foldhash::HashSet;

use super::change::{Adjustment, Alteration};
use super::naming::saved_name;
use crate::checkpoint::Checkpoint;
use crate::error::{Result, bail};
use crate::family;
use crate::format::{Code, Entry, Problem};

const USUAL_HEAD: &str = "lm_head.weight";
/// PEFT heeds `ensure_weight_tying` for an embedding of this name, and of no other.
const TIED_BY_PEFT: &str = "embed_tokens.weight";
const NOT_HELD_APART: &str = "it changes one of the layers that share the base's embedding, and how this family \
    stores them apart is not known; load it with PEFT";
/// The families whose embedding has another name, and whose head is one tensor that a setting unties.
const OTHER_HEADS: &[(&str, &str)] = &[
    ("biogpt", "output_projection.weight"),
    ("bloom", USUAL_HEAD),
    ("falcon", USUAL_HEAD),
    ("falcon_mamba", USUAL_HEAD),
    ("gpt_neox", "embed_out.weight"),
    ("idefics3", USUAL_HEAD),
    ("mamba", USUAL_HEAD),
    ("mamba2", USUAL_HEAD),
    ("openai-gpt", USUAL_HEAD),
    ("opt", USUAL_HEAD),
    ("smolvlm", USUAL_HEAD),
    ("whisper", "proj_out.weight"),
];

pub(super) fn find(entries: &[Entry], is_it: fn(&str) -> bool) -> Option<&Entry> {
    entries.iter().find(|entry| is_it(&entry.name))
}

/// The name that the head needs, if `changes` part it from the embedding that it is tied to.
pub(super) fn parted_head(
    base: &Checkpoint,
    adapter: &Checkpoint,
    changes: &[Adjustment],
) -> Result<Option<&'static str>> {
    if changes_only_own_head(base, changes) {
        return Ok(None);
    }
    let changes_any = |is_it: fn(&str) -> bool| changes.iter().any(|change| is_it(&change.target));
    let keeps_tie = adapter.adapter_config()["ensure_weight_tying"] == true
        && changes_any(|name| name.ends_with(TIED_BY_PEFT));
    let has_tied_head = family::has_tied_head(base, loaded_class(adapter));
    let is_shared = has_tied_head || family::halves_share_embedding(base);
    let parts_them = changes_any(family::may_be_head) || changes_any(family::may_be_embedding) && !keeps_tie;
    if !parts_them || find(&base.entries, family::may_be_embedding).is_none() {
        if is_shared && !keeps_tie && changes_token_table(base, changes) {
            bail!("{NOT_HELD_APART}");
        }
        return Ok(None);
    }
    if family::has_gguf_names(base) {
        return parted_in_gguf(base);
    }
    if find(&base.entries, family::is_embedding).is_some() {
        let is_tied = is_shared || family::head_is_tied(base) == Some(true);
        let changes_either = changes_any(family::is_head) || changes_any(family::is_embedding);
        return Ok((is_tied && changes_either).then_some(USUAL_HEAD));
    }
    if !is_shared {
        return Ok(None);
    }
    match OTHER_HEADS.iter().find(|(model_type, _)| base.config()["model_type"] == *model_type) {
        Some((_, head)) => Ok(Some(head)),
        None => bail!("{NOT_HELD_APART}"),
    }
}

/// Whether the base has a head that is tied to nothing, and `changes` leave its other tables of tokens alone.
fn changes_only_own_head(base: &Checkpoint, changes: &[Adjustment]) -> bool {
    let has_own_head =
        family::head_is_tied(base) == Some(false) && find(&base.entries, family::may_be_head).is_some();
    has_own_head
        && !changes_token_table(base, changes.iter().filter(|change| !family::may_be_head(&change.target)))
}

fn parted_in_gguf(base: &Checkpoint) -> Result<Option<&'static str>> {
    if find(&base.entries, family::is_head).is_some() {
        return Ok(None);
    }
    if !family::gguf_may_have_head(base) {
        bail!("it changes the embedding and the head apart, and llama.cpp may have one tensor for both here");
    }
    Ok(Some(family::GGUF_HEAD))
}

/// A classifier has no head to part from its embedding, but its encoder and decoder may still share that.
pub(super) fn require_unshared(base: &Checkpoint, changes: &[Adjustment]) -> Result<()> {
    if family::halves_share_embedding(base) && changes_token_table(base, changes) {
        bail!("{NOT_HELD_APART}");
    }
    Ok(())
}

/// Whether one of `changes` is for an embedding or a head, known by its name or else by its shape.
fn changes_token_table<'a>(base: &Checkpoint, changes: impl IntoIterator<Item = &'a Adjustment>) -> bool {
    let tables: HashSet<&str> = family::token_tables(base).into_iter().map(family::unwrapped).collect();
    let is_embedding = |change: &Adjustment| family::may_be_embedding(&change.target);
    changes
        .into_iter()
        .any(|change| is_embedding(change) || tables.contains(family::unwrapped(&change.target)))
}

/// The class that the adapter was trained in, or how its name ends. It need not be the one that saved the base.
fn loaded_class(adapter: &Checkpoint) -> Option<&str> {
    let settings = adapter.adapter_config();
    match settings["task_type"].as_str() {
        Some("CAUSAL_LM") => Some("ForCausalLM"),
        Some("FEATURE_EXTRACTION") => Some("Model"),
        _ => settings["auto_mapping"]["base_model_class"].as_str(),
    }
}

/// Gives the `head` an entry, if it has none.
pub(super) fn untie(view: &mut Checkpoint, head: &str) {
    if head_in(&view.entries, head).is_none()
        && let Some(embedding) = embedding_in(&view.entries)
    {
        view.entries.push(Entry { name: head.into(), ..embedding.clone() });
    }
    let message = "the adapter changes the embedding and the head apart, so they are no longer tied";
    view.problems.push(Problem::warning(Code::ModelMismatch, message.into()));
}

fn embedding_in(entries: &[Entry]) -> Option<&Entry> {
    find(entries, family::is_embedding).or_else(|| find(entries, family::may_be_embedding))
}

fn head_in<'a>(entries: &'a [Entry], head: &str) -> Option<&'a Entry> {
    entries.iter().find(|entry| &*entry.name == head || family::is_head(&entry.name))
}

/// PEFT saves the tied tensor itself under the one layer that it wraps, and loading that sets it for both.
pub(super) fn share_tied_weight(
    view: &Checkpoint,
    head: &str,
    adapter: &Checkpoint,
    changes: &mut Vec<Adjustment>,
) {
    let replacement = |is_it: fn(&str) -> bool| {
        changes.iter().find(|change| matches!(change.effect, Alteration::Replace(_)) && is_it(&change.target))
    };
    let (saved, other) = match (replacement(family::may_be_embedding), replacement(family::may_be_head)) {
        (Some(embedding), None) => (embedding, head_in(&view.entries, head)),
        (None, Some(head)) => (head, embedding_in(&view.entries)),
        _ => return,
    };
    let is_wrapped =
        |entry: &Entry| entry.name.ends_with(".base_layer.weight") && saved_name(&entry.name) == saved.target;
    if let Some(other) = other.filter(|_| adapter.entries.iter().any(is_wrapped)) {
        let shared = Adjustment { target: other.name.to_string(), ..saved.clone() };
        changes.insert(0, shared);
    }
}
