//! Folders, shards and edits, and the dialogs that write.

mod card;
mod dialogs;
mod edits;
mod folders;
mod mixes;
#[cfg(unix)]
mod user_files;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use safetensors::SafeTensors;
use serde_json::Value;

use crate::support::{items, names_in, samples, tenzr};

/// A copy, in `top`, of a small Qwen 2 folder with a tokenizer and a chat template.
fn qwen_in(top: &Path) -> PathBuf {
    copy_folder(&samples().join("models/qwen2/hf"), &top.join("in"))
}

fn copy_folder(from: &Path, to: &Path) -> PathBuf {
    fs::create_dir_all(to).unwrap();
    for name in names_in(from) {
        fs::copy(from.join(&name), to.join(name)).unwrap();
    }
    to.into()
}

fn json_in(path: &Path) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

/// The bytes of each file in `folder`.
fn contents(folder: &Path) -> BTreeMap<String, Vec<u8>> {
    names_in(folder).into_iter().map(|name| (name.clone(), fs::read(folder.join(name)).unwrap())).collect()
}

/// The bytes of each tensor, as the safetensors library reads them.
fn tensors_in(path: &Path) -> BTreeMap<String, Vec<u8>> {
    let bytes = fs::read(path).unwrap();
    let tensors = SafeTensors::deserialize(&bytes).unwrap().tensors();
    tensors.into_iter().map(|(name, tensor)| (name, tensor.data().into())).collect()
}

fn types_in(path: &Path) -> BTreeMap<String, String> {
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let listing = tenzr!("ls", path).json(0);
    items(&listing["tensors"]).iter().map(|row| (text(&row["name"]), text(&row["dtype"]))).collect()
}
