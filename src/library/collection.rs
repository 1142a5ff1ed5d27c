//! Tells a folder of several models from a folder that is one model or one training run.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::find::has_model;
use crate::analysis::series;
use crate::checkpoint::{Checkpoint, Options, models_in};
use crate::source::{Child, Locator};

/// A folder with one of these is a model, whatever else lies in it.
const SETTINGS_FILES: [&str; 3] = ["config.json", "adapter_config.json", "model_index.json"];

fn children_of(folder: &Path) -> Vec<Child> {
    Locator::Local(folder.into()).children().unwrap_or_default()
}

fn subfolders(folder: &Path, children: &[Child]) -> Vec<PathBuf> {
    let visible = children.iter().filter(|child| child.is_folder && !child.name.starts_with('.'));
    visible.map(|child| folder.join(&child.name)).collect()
}

/// Returns the models that are files of `folder`, and its subfolders that have such files.
pub fn nearest_models(folder: &Path) -> Vec<PathBuf> {
    let children = children_of(folder);
    let files = models_in(&children).into_iter().map(|name| folder.join(name));
    let has_files = |subfolder: &PathBuf| !models_in(&children_of(subfolder)).is_empty();
    files.chain(subfolders(folder, &children).into_iter().filter(has_files)).collect()
}

/// Returns whether opening `folder` as one model or as a run would pass over other models in it.
pub fn is_collection(folder: &Path) -> bool {
    if !folder.is_dir() {
        return false;
    }
    if series::is_run(&[folder.into()]) {
        return has_strangers(folder);
    }
    let children = children_of(folder);
    let has_settings = children.iter().any(|child| SETTINGS_FILES.contains(&&*child.name));
    !has_settings && !models_in(&children).is_empty() && nearest_models(folder).len() > 1
}

/// Returns whether all the models under `folder` lie too deep for opening it to find them.
pub fn has_only_deep_models(folder: &Path) -> bool {
    nearest_models(folder).is_empty()
        && subfolders(folder, &children_of(folder)).iter().any(|it| has_model(it))
}

/// Returns whether the folder of a run also holds a model whose tensors differ from its steps'. A `best.pt` with the
/// same tensors does not count.
pub fn has_strangers(run: &Path) -> bool {
    let steps: Vec<OsString> = series::addresses(&[run.into()]);
    let mut others = nearest_models(run);
    others.retain(|other| !steps.iter().any(|step| step == other));
    if others.is_empty() {
        return false;
    }
    let open = |path: &Path| Checkpoint::open(path.as_os_str(), &Options::default()).ok();
    let Some(step) = steps.iter().find_map(|step| open(step.as_ref())) else { return true };
    others.iter().filter_map(|other| open(other)).any(|other| !has_mostly_tensors_of(&other, &step))
}

fn has_mostly_tensors_of(model: &Checkpoint, step: &Checkpoint) -> bool {
    let is_shared = |entry: &&crate::format::Entry| {
        step.named(&entry.name).iter().any(|&twin| step.entries[twin].shape == entry.shape)
    };
    2 * model.entries.iter().filter(is_shared).count() > model.entries.len()
}
