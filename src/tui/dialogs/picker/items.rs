//! The rows of the picker, and how they are made from the file names in a folder.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use crate::analysis::series;
use crate::checkpoint::{models_in, shard_stem};
use crate::format::Format;
use crate::library::{LibraryEntry, Store, has_strangers};
use crate::source::{Child, Locator};

const TEXT_DUMPS: [&str; 3] = [".txt", ".csv", ".tsv"];

/// What Enter does on a row.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum EnterAction {
    Into(PathBuf),
    Open(Vec<OsString>),
}

#[derive(Clone)]
pub struct PickerItem {
    pub label: String,
    /// A short description, for a row that is not a model of the library.
    pub detail: &'static str,
    pub on_enter: EnterAction,
    pub model: Option<Arc<LibraryEntry>>,
    /// Whether it opens the folder being shown, as a training run for example.
    pub is_whole_folder: bool,
}

impl PickerItem {
    pub fn opening(label: &str, detail: &'static str, addresses: Vec<OsString>) -> Self {
        Self {
            label: label.into(),
            detail,
            on_enter: EnterAction::Open(addresses),
            model: None,
            is_whole_folder: false,
        }
    }

    pub fn folder(label: String, detail: &'static str, path: PathBuf) -> Self {
        Self { label, detail, on_enter: EnterAction::Into(path), model: None, is_whole_folder: false }
    }

    pub fn model(model: Arc<LibraryEntry>) -> Self {
        let item = Self::opening(&model.name, "", vec![address_of(&model.path)]);
        Self { model: Some(model), ..item }
    }

    /// Returns whether each of the lower-case `words` is in its name, family, type, format or store.
    pub fn has_words(&self, words: &str) -> bool {
        if words.is_empty() {
            return true;
        }
        let mut text = self.label.clone();
        if let Some(model) = &self.model {
            text += &format!(" {}", model.store.map_or("", Store::label));
        }
        if let Some(headers) = self.model.as_ref().and_then(|model| model.headers()) {
            let format = headers.format.map_or("", |format| format.label());
            text += &format!(" {} {} {format}", headers.family(), headers.dtype.as_deref().unwrap_or(""));
        }
        let text = text.to_lowercase();
        words.split_whitespace().all(|word| text.contains(word))
    }
}

/// Returns `path` relative to the current folder if it is inside it, since it appears in titles and commands.
pub fn address_of(path: &Path) -> OsString {
    static HERE: LazyLock<PathBuf> = LazyLock::new(|| std::env::current_dir().unwrap_or_default());
    match path.strip_prefix(&*HERE) {
        Ok(rest) if rest.as_os_str().is_empty() => ".".into(),
        Ok(rest) => rest.into(),
        Err(_) => path.into(),
    }
}

/// Returns rows for the folder as a whole, its tensor files, its subfolders and its parent.
pub fn contents(folder: &Path) -> Vec<PickerItem> {
    let mut children = Locator::Local(folder.into()).children().unwrap_or_default();
    children.retain(|child| !child.name.starts_with('.'));
    let mut items = Vec::from_iter(as_a_whole(folder, &children));
    let (folders, files): (Vec<&Child>, Vec<&Child>) = children.iter().partition(|child| child.is_folder);
    for Child { name, .. } in files {
        let has_tensors =
            Format::of_file_name(name).is_some() || TEXT_DUMPS.iter().any(|end| name.ends_with(end));
        // The library lists the model that a shard is part of.
        if has_tensors && shard_stem(name).is_none() {
            items.push(PickerItem::opening(name, "", vec![address_of(&folder.join(name))]));
        }
    }
    for Child { name, .. } in folders {
        items.push(PickerItem::folder(format!("{name}/"), "", folder.join(name)));
    }
    items.extend(folder.parent().map(|parent| PickerItem::folder("../".into(), "", parent.into())));
    items
}

pub fn folder_as_a_whole(folder: &Path) -> Option<PickerItem> {
    as_a_whole(folder, &Locator::Local(folder.into()).children()?)
}

/// Returns the row that opens the folder itself, if it is a training run, a pipeline, a model or a set of arrays.
fn as_a_whole(folder: &Path, children: &[Child]) -> Option<PickerItem> {
    let has = |name: &str| children.iter().any(|child| child.name == name);
    let models = models_in(children);
    let address = vec![address_of(folder)];
    let (label, detail, addresses) = if series::is_run(&address) {
        // If the folder holds other models too, opening it would lead back to the picker, so name the steps.
        let steps = series::addresses(&address);
        ("this training run", "all checkpoints", if has_strangers(folder) { steps } else { address })
    } else if has("model_index.json") {
        ("this pipeline", "all stages", address)
    } else if models.len() == 1 && (has("config.json") || has("adapter_config.json")) {
        ("this model", "with its settings", address)
    } else if models.is_empty() && children.iter().filter(|child| child.name.ends_with(".npy")).count() > 1 {
        ("these arrays", "as one model", address)
    } else {
        return None;
    };
    Some(PickerItem { is_whole_folder: true, ..PickerItem::opening(label, detail, addresses) })
}
