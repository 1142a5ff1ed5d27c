//! The built-in models, and a short training run. `assets/README.md` says where they come from.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::sync::Arc;

use crate::source::Source;

pub const ADDRESSES: [&str; 2] = ["demo://base.safetensors", "demo://instruct-quantized.gguf"];
/// Opened along with that pair, to show experts, tokens and filters.
pub const OTHERS: [&str; 2] = ["demo://mixture.gguf", "demo://resnet.safetensors"];
pub const RUN: &str = "demo://run";

macro_rules! files {
    ($($name:literal),* $(,)?) => {
        &[$((concat!("demo://", $name), include_bytes!(concat!("../../assets/demo/", $name)))),*]
    };
}

const FILES: &[(&str, &[u8])] = files![
    "base.safetensors",
    "base/config.json",
    "base/tokenizer.json",
    "base/tokenizer_config.json",
    "instruct-quantized.gguf",
    "mixture.gguf",
    "resnet.safetensors",
    "run/trainer_state.json",
    "run/checkpoint-50.safetensors",
    "run/checkpoint-100.safetensors",
    "run/checkpoint-150.safetensors",
    "run/checkpoint-200.safetensors",
    "run/checkpoint-250.safetensors",
    "run/checkpoint-300.safetensors",
    "run/checkpoint-350.safetensors",
    "run/checkpoint-400.safetensors",
    "run/checkpoint-450.safetensors",
    "run/checkpoint-500.safetensors",
    "run/checkpoint-550.safetensors",
    "run/checkpoint-600.safetensors",
];

pub fn source(address: &OsStr) -> Option<Source> {
    // Each name lies beside its file in the program, so reading them all would page those in at every start.
    if !Path::new(address).starts_with("demo:") {
        return None;
    }
    // As paths, since joining one may bring in the platform's separator.
    let &(name, bytes) = FILES.iter().find(|(known, _)| Path::new(address) == Path::new(known))?;
    Some(Source::memory(name, bytes))
}

/// Returns the side files of the built-in model at `address`, by their names.
pub(super) fn side_files(address: &OsStr) -> BTreeMap<String, Option<Arc<Source>>> {
    if address != ADDRESSES[0] {
        return BTreeMap::new();
    }
    let with_source =
        |name: &str| Some((name.into(), Some(source(format!("demo://base/{name}").as_ref())?.into())));
    ["config.json", "tokenizer.json", "tokenizer_config.json"].into_iter().filter_map(with_source).collect()
}

/// Returns the checkpoints of [`RUN`].
pub fn run_addresses() -> Vec<OsString> {
    let names = FILES.iter().map(|(name, _)| name);
    names.filter(|name| name.starts_with(RUN) && name.ends_with(".safetensors")).map(Into::into).collect()
}
