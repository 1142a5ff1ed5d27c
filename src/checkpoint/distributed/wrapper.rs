//! Tells a model's own tensors from the training state that was saved with them.

use crate::format::Entry;

/// The first keys under which trainers save what is not the model.
const TRAINING_KEYS: [&str; 7] =
    ["optimizer", "optimizers", "optim", "lr_scheduler", "dataloader", "rng_state", "train_state"];
/// What `DistributedDataParallel` and `torch.compile` put before every name.
const MODULE_WRAPPERS: [&str; 2] = ["module.", "_orig_mod."];

/// Leaves the model in `entries`, under its own names, and moves the rest to `training_state`.
/// `wrapper` is what the model's names start with, if the files say.
pub(super) fn unwrap_model(
    entries: &mut Vec<Entry>,
    wrapper: Option<String>,
    training_state: &mut Vec<Entry>,
) {
    let wrapper = wrapper.unwrap_or_else(|| wrapper_by_names(entries).into());
    let is_of_model = |entry: &Entry| entry.name.starts_with(&wrapper) && !is_of_training(entry);
    if !entries.iter().any(is_of_model) {
        return;
    }
    training_state.extend(entries.extract_if(.., |entry| !is_of_model(entry)));
    strip_from_all(entries, &wrapper);
    for wrapper in MODULE_WRAPPERS {
        strip_from_all(entries, wrapper);
    }
}

fn is_of_training(entry: &Entry) -> bool {
    entry.name.split(['.', '/']).next().is_some_and(|key| TRAINING_KEYS.contains(&key))
}

/// Guesses the wrapper's prefix. Many models' own names start with `model.`, so that is a wrapper only if it comes
/// twice.
fn wrapper_by_names(entries: &[Entry]) -> &'static str {
    let mut names = entries.iter().filter(|entry| !is_of_training(entry)).map(|entry| &*entry.name);
    let are_all_inside = names.clone().all(|name| name.starts_with("model."));
    if are_all_inside && names.any(|name| name.starts_with("model.model.")) { "model." } else { "" }
}

fn strip_from_all(entries: &mut [Entry], prefix: &str) {
    if entries.iter().all(|entry| entry.name.starts_with(prefix)) {
        for entry in entries {
            entry.name = entry.name[prefix.len()..].into();
        }
    }
}
