//! An adapter that changes one of several layers that share a tensor, such as a tied embedding and head.
//!
//! In PEFT and in llama.cpp, each of those layers gets only its own part of the adapter. One tensor cannot hold both
//! results, so the view gives each layer a tensor of its own.

use serde_json::Value as Json;

use super::change::{Adjustment, ChangeKind};
use super::naming::saved_name;
use crate::atlas::transformers::{Blueprint, Settings};
use crate::checkpoint::Checkpoint;
use crate::conversion::{self, Translator};
use crate::description::{Basis, Description, GGUF_EMBEDDING, GGUF_HEAD, Loading, TIED, unwrapped};
use crate::error::{Result, bail};
use crate::format::{Code, Entry, Problem};

/// PEFT heeds `ensure_weight_tying` for an embedding of this name, and of no other.
const TIED_BY_PEFT: &str = "embed_tokens.weight";
const SHARED: &str = "it changes one of the layers that share the base's embedding";

/// Gives each tied layer its own entry in `view`, if `changes` make them differ. Returns whether it did.
pub(super) fn untie(
    view: &mut Checkpoint,
    description: &Description,
    adapter: &Checkpoint,
    changes: &mut Vec<Adjustment>,
) -> Result<bool> {
    let is_untied = match &description.basis {
        Basis::Atlas(loading) => untie_known(view, loading, adapter, changes)?,
        Basis::Gguf => untie_gguf(view, changes)?,
        Basis::Structure => return require_untied(view, description, changes).map(|()| false),
    };
    if is_untied {
        let message = "the adapter changes the embedding and the head apart, so they are no longer tied";
        view.problems.push(Problem::warning(Code::ModelMismatch, message.into()));
    }
    Ok(is_untied)
}

fn untie_known(
    view: &mut Checkpoint,
    loading: &Loading,
    adapter: &Checkpoint,
    changes: &mut Vec<Adjustment>,
) -> Result<bool> {
    let (loader, slots) = (loading.loader(), &loading.blueprint.slots);
    let slot_of = |change: &Adjustment| loader.place(&change.target).slots.first().copied();
    let is_tied = |slot: &usize| loading.tied_with(*slot).count() > 1;
    let changed: Vec<usize> = changes.iter().filter_map(slot_of).filter(is_tied).collect();
    let keeps_tie = adapter.adapter_config()["ensure_weight_tying"] == true
        && changed.iter().all(|&slot| slots[slot].name.ends_with(TIED_BY_PEFT));
    if changed.is_empty() || keeps_tie {
        return Ok(false);
    }
    if !can_be_untied(view.config(), &loading.blueprint) {
        // transformers does not tie tensors that a file stores separately, whatever the settings say.
        let is_stored_apart =
            |&slot: &usize| slots[slot].tied_to.is_some() && !loading.sources[slot].is_empty();
        if changed.iter().all(is_stored_apart) {
            return Ok(false);
        }
        bail!("{SHARED}, and no setting of this model holds them apart; load it with PEFT");
    }
    for slot in (0..slots.len()).filter(|slot| is_tied(slot) && loading.sources[*slot].is_empty()) {
        if let Some(shared) = loading.filler_of(slot) {
            view.entries
                .push(Entry { name: slots[slot].name.as_str().into(), ..view.entries[shared].clone() });
        }
    }
    // PEFT saves the tied tensor itself under the one layer that it wraps, and loading that sets it for all.
    let is_replacement = |change: &&Adjustment| matches!(change.effect, ChangeKind::Replace(_));
    let replaced: Vec<(usize, &Adjustment)> =
        changes.iter().filter(is_replacement).filter_map(|change| Some((slot_of(change)?, change))).collect();
    let mut shared = Vec::new();
    for &(slot, change) in replaced.iter().filter(|(_, change)| is_of_wrapped_layer(adapter, change)) {
        let others = loading.tied_with(slot).filter(|other| replaced.iter().all(|(own, _)| own != other));
        shared.extend(others.map(|other| Adjustment { target: slots[other].name.clone(), ..change.clone() }));
    }
    changes.splice(0..0, shared);
    Ok(true)
}

fn is_of_wrapped_layer(adapter: &Checkpoint, change: &Adjustment) -> bool {
    let is_it = |entry: &Entry| {
        entry.name.ends_with(".base_layer.weight") && saved_name(&entry.name) == change.target
    };
    adapter.entries.iter().any(is_it)
}

/// Returns whether turning the setting off leaves no tensor tied.
fn can_be_untied(config: &Json, blueprint: &Blueprint) -> bool {
    let mut config = config.clone();
    set_for_text(&mut config, TIED, false.into());
    let class = blueprint.whole().class;
    let untied =
        Settings::of(&config).and_then(|settings| Blueprint::of(class, &settings.for_class(class)?).ok());
    untied.is_some_and(|untied| untied.slots.iter().all(|slot| slot.tied_to.is_none()))
}

/// Sets `key` in `config`, and also in its `text_config`, where a multimodal model keeps its text settings.
pub(super) fn set_for_text(config: &mut Json, key: &str, value: Json) {
    if config["text_config"].is_object() {
        config["text_config"][key] = value.clone();
    }
    config[key] = value;
}

/// Adds a head to a tied GGUF, which is one without a head, if `changes` touch either end. Returns whether it did.
fn untie_gguf(view: &mut Checkpoint, changes: &[Adjustment]) -> Result<bool> {
    let named = |name: &str| view.entries.iter().find(|entry| &*entry.name == name);
    let (Some(embedding), None) = (named(GGUF_EMBEDDING), named(GGUF_HEAD)) else { return Ok(false) };
    let translator = Translator::for_gguf(view);
    let is_either = |name: &str| name == GGUF_EMBEDDING || name == GGUF_HEAD;
    let changes_either = |change: &Adjustment| {
        is_either(&change.target)
            || translator.targets(&change.target).iter().any(|target| is_either(&target.name))
    };
    if !changes.iter().any(changes_either) {
        return Ok(false);
    }
    if !conversion::gguf_may_have_head(view) {
        bail!("it changes the embedding and the head apart, and llama.cpp may have one tensor for both here");
    }
    let head = Entry { name: GGUF_HEAD.into(), ..embedding.clone() };
    view.entries.push(head);
    Ok(true)
}

/// Fails if `changes` touch an embedding that may be tied. For an unknown model, the only signs of a tie are its
/// settings and the lack of a head.
fn require_untied(view: &Checkpoint, description: &Description, changes: &[Adjustment]) -> Result<()> {
    let config = view.config();
    let may_be_tied = config[TIED]
        .as_bool()
        .unwrap_or(config["model_type"].is_string() && description.own_head(view).is_none());
    let has_row_for_each_token =
        |entry: &Entry| entry.shape.len() == 2 && config["vocab_size"] == entry.shape[0];
    let tensors = view.entries.iter().zip(&description.tensors);
    let mut by_token = tensors.filter(|(entry, facts)| {
        facts.is_by_token() || facts.layer.is_none() && has_row_for_each_token(entry)
    });
    let is_changed =
        |entry: &Entry| changes.iter().any(|change| unwrapped(&change.target) == unwrapped(&entry.name));
    if may_be_tied && by_token.any(|(entry, _)| is_changed(entry)) {
        bail!("{SHARED}, and how this model stores them apart is not known; load it with PEFT");
    }
    Ok(())
}
