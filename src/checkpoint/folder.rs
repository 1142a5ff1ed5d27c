//! Finds the models in a folder from the names of its files.

use foldhash::HashSet;

use super::distributed;
use super::shards::ShardSet;
use crate::format::{Format, is_training_state};
use crate::source::Child;

/// Returns the names of the files that are not hidden. macOS leaves `._model.safetensors` beside the model.
pub(super) fn file_names(children: &[Child]) -> impl Iterator<Item = &str> + Clone {
    children.iter().filter(|child| !child.is_folder && !child.name.starts_with('.')).map(|child| &*child.name)
}

pub(super) fn subfolders(children: &[Child]) -> impl Iterator<Item = &str> {
    children.iter().filter(|child| child.is_folder && !child.name.starts_with('.')).map(|child| &*child.name)
}

pub(super) fn is_pipeline(children: &[Child]) -> bool {
    file_names(children).any(|name| name == "model_index.json")
}

/// Returns the files that may be a model in `format`, or a part of one.
pub(super) fn files_of(children: &[Child], format: Format) -> impl Iterator<Item = &str> {
    // Trainers save their state with PyTorch. An array or a safetensors file of such a name is somebody's own.
    let is_step_of_verl = subfolders(children).any(|name| name == "actor");
    let is_of_loader = move |name| is_step_of_verl && name == "data.pt";
    let is_state = move |name| format == Format::PyTorch && (is_training_state(name) || is_of_loader(name));
    file_names(children).filter(move |&name| Format::of_file_name(name) == Some(format) && !is_state(name))
}

pub(super) fn indexes_of(children: &[Child], format: Format) -> impl Iterator<Item = &str> {
    file_names(children).filter(move |name| Format::of_index_name(name) == Some(format))
}

/// Returns whether a library gave this name to weights. Many other programs end their files with `.bin`.
pub(super) fn is_usual_pytorch_name(name: &str) -> bool {
    ["pytorch_model", "diffusion_pytorch_model", "adapter_model"].iter().any(|start| name.starts_with(start))
}

/// Returns one file name for each model among `children`, of the most preferred kind that is there: an index before
/// loose files, and safetensors and GGUF before PyTorch, ONNX and npz.
pub fn models_in(children: &[Child]) -> Vec<&str> {
    let kinds: [Vec<&str>; 9] = [
        indexes_of(children, Format::Safetensors).collect(),
        file_names(children).filter(|name| Format::of_model_name(name).is_some()).collect(),
        indexes_of(children, Format::PyTorch).collect(),
        files_of(children, Format::PyTorch).filter(|name| is_usual_pytorch_name(name)).collect(),
        files_of(children, Format::Distributed).collect(),
        files_of(children, Format::PyTorch)
            .filter(|name| distributed::checkpoint_of(name).is_some())
            .collect(),
        files_of(children, Format::PyTorch).collect(),
        files_of(children, Format::Onnx).collect(),
        files_of(children, Format::Npz).collect(),
    ];
    // Where only these are left of a distributed checkpoint, opening them says what is missing.
    let remains = || {
        let names = children.iter().filter(|child| !child.is_folder).map(|child| &*child.name);
        names.filter(|name| distributed::checkpoint_of(name).is_some()).collect()
    };
    let mut names = kinds.into_iter().find(|names| !names.is_empty()).unwrap_or_else(remains);
    // mlx-lm keeps the adapter of each step beside the last one.
    if names.contains(&"adapters.safetensors") {
        names.retain(|name| !name.ends_with("_adapters.safetensors"));
    }
    let mut seen = HashSet::default();
    let mut seen_ranks = HashSet::default();
    names.retain(|&name| match distributed::checkpoint_of(name) {
        Some(checkpoint) => seen_ranks.insert(checkpoint),
        None => ShardSet::of(name).is_none_or(|(shards, _)| seen.insert(shards)),
    });
    names
}
