//! Settings that transformers refuses, or that promise what the folder does not have. Versions of transformers differ
//! in what they refuse, so most of these are warnings.

use super::findings::{mismatch, unloadable};
use crate::atlas::transformers::generation_objections;
use crate::checkpoint::companions::WEIGHTS_KEY;
use crate::checkpoint::{Checkpoint, packing_settings};
use crate::description::{Description, Loading};
use crate::display::human;
use crate::format::{Entry, Problem, quotable};

pub(super) fn problems(checkpoint: &Checkpoint, description: &Description) -> Vec<Problem> {
    let mut messages: Vec<String> =
        [no_model_type(checkpoint), adapter_left_behind(checkpoint)].into_iter().flatten().collect();
    if let (Some(settings), Some(loading)) = (&description.settings, description.loading()) {
        let mut objections = settings.objections(checkpoint.config());
        objections.extend(loading.blueprint.objections.iter().cloned());
        objections.dedup();
        messages.extend(
            objections.iter().map(|objection| format!("transformers refuses config.json: {objection}")),
        );
        messages.extend(refused_generation_config(checkpoint, loading));
        messages.extend(stale_quantization(checkpoint, loading));
        messages.extend(lost_draft_layers(description, loading));
    }
    messages.into_iter().map(unloadable).chain(other_weights(checkpoint)).collect()
}

/// Only a class that generates reads the file.
fn refused_generation_config(checkpoint: &Checkpoint, loading: &Loading) -> Option<String> {
    let late = checkpoint.late().ok().filter(|_| loading.blueprint.generates())?;
    let objection = generation_objections(&late.generation_config).into_iter().next()?;
    Some(format!("transformers refuses generation_config.json: {objection}"))
}

fn other_weights(checkpoint: &Checkpoint) -> Option<Problem> {
    let named = checkpoint.named_weights()?;
    let setting = format!("`{WEIGHTS_KEY}` in config.json names {}", quotable(named));
    if !checkpoint.side_file_names("").contains(named) {
        return Some(mismatch(format!("{setting}, which is not in the folder; remove that setting")));
    }
    let stem = named.split('.').next().unwrap_or_default();
    let is_these = checkpoint.files.iter().all(|file| file.name.starts_with(stem));
    (!is_these)
        .then(|| unloadable(format!("{setting}, so transformers loads that file and not these weights")))
}

fn no_model_type(checkpoint: &Checkpoint) -> Option<String> {
    let config = checkpoint.config();
    let is_needed = config["architectures"][0].is_string() && config["auto_map"].is_null();
    (is_needed && config["model_type"].is_null())
        .then(|| "config.json has no `model_type`, without which transformers' Auto classes refuse it".into())
}

fn adapter_left_behind(checkpoint: &Checkpoint) -> Option<String> {
    checkpoint.side_file_names("").contains("adapter_config.json").then(|| {
        "its folder also has adapter_config.json, so transformers applies that adapter when it loads the folder; \
         if the adapter is already merged, move its files out"
            .into()
    })
}

/// A merge in 16 bits often keeps the settings of its quantized base.
fn stale_quantization(checkpoint: &Checkpoint, loading: &Loading) -> Option<String> {
    let (key, _) = packing_settings(checkpoint, "")?;
    let is_plain = |entry: &Entry| entry.dtype().is_some_and(|dtype| dtype.bits() >= 16);
    let is_unpacked = checkpoint.entries.iter().all(is_plain) && loading.homeless_entries().next().is_none();
    is_unpacked.then(|| format!("config.json has a `{key}`, but no tensor is quantized; remove that setting"))
}

/// transformers leaves these layers out when it saves a fine-tune, and keeps the setting.
fn lost_draft_layers(description: &Description, loading: &Loading) -> Option<String> {
    let layers = human::counted(description.dimensions.draft_layers?, "layer");
    loading.homeless_entries().next().is_none().then(|| {
        format!("its settings give {layers} for multi-token prediction (MTP), but it has no such tensors; a converter or a server that drafts tokens looks for them")
    })
}
