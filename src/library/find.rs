//! Walks folders for models, level by level, so that the nearest are found first.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use foldhash::HashSet;

use super::{LibraryEntry, Root, stores};
use crate::checkpoint::{Inventory, models_in};
use crate::compute::control::Control;
use crate::error::Result;
use crate::source::{Child, Locator};

/// How many levels of folders below a root are searched.
const DEEPEST: usize = 8;

/// Hands `found` each model under `roots`. A folder that several links lead to is searched once.
pub(super) fn each_model(
    roots: &[Root],
    control: &Control,
    found: &mut dyn FnMut(LibraryEntry),
) -> Result<()> {
    let mut inventory = Inventory::default();
    let mut seen = HashSet::default();
    let mut waiting: VecDeque<(&Root, PathBuf, usize)> =
        roots.iter().map(|root| (root, root.folder.clone(), 0)).collect();
    while let Some((root, folder, depth)) = waiting.pop_front() {
        control.check()?;
        if !folder.canonicalize().is_ok_and(|real| seen.insert(real)) {
            continue;
        }
        let place = Locator::Local(folder.clone());
        let children = place.children().unwrap_or_default();
        let mut add = |path: PathBuf, name: Option<String>| {
            let name = name.or_else(|| stores::hub_name(&path)).unwrap_or_else(|| name_below(root, &path));
            found(LibraryEntry { path, name, store: root.store, headers: OnceLock::new() });
        };
        let own_model = file_that_the_folder_opens(&children).map(|name| folder.join(name));
        for address in inventory.models_in_folder(&place, &children)? {
            let path = PathBuf::from(address);
            add(if own_model.as_ref() == Some(&path) { folder.clone() } else { path }, None);
        }
        for (blob, name) in stores::ollama_models(&folder, &children) {
            add(blob, name);
        }
        if depth < DEEPEST {
            let below = children.iter().filter(|child| child.is_folder && !child.name.starts_with('.'));
            waiting.extend(below.map(|child| (root, folder.join(&child.name), depth + 1)));
        }
    }
    Ok(())
}

/// Returns whether there is any model under `folder`.
pub(super) fn has_model(folder: &Path) -> bool {
    let control = Control::default();
    // The first model cancels the search.
    _ = each_model(&[Root::of_folder(folder)], &control, &mut |_| control.cancel());
    control.check().is_err()
}

/// Returns the file name of the only model in a folder that also has a config. Such a model is listed by its folder.
fn file_that_the_folder_opens(children: &[Child]) -> Option<&str> {
    let is_settings = |child: &Child| matches!(&*child.name, "config.json" | "adapter_config.json");
    match models_in(children)[..] {
        [only] if children.iter().any(is_settings) => Some(only),
        _ => None,
    }
}

fn name_below(root: &Root, path: &Path) -> String {
    match path.strip_prefix(&root.folder) {
        Ok(rest) if !rest.as_os_str().is_empty() => rest.to_string_lossy().into(),
        _ => Locator::Local(path.into()).name(),
    }
}
