//! What llama.cpp needs of a GGUF of any architecture.

use std::collections::BTreeSet;

use super::keys::{Keys, key};
use super::{block_of, runs_in_f32};
use crate::atlas::converter::Architecture;
use crate::check::{layer_problems, mismatch};
use crate::checkpoint::Checkpoint;
use crate::checkpoint::companions::tokenizer;
use crate::description::GGUF_EMBEDDING;
use crate::dtype::DType;
use crate::format::metadata::Value;
use crate::format::{Entry, Metadata, Problem, gguf, listed_under, quotable};

pub(super) fn of_keys(metadata: &Metadata, keys: &Keys) -> Vec<Problem> {
    let architecture = metadata.text(gguf::ARCHITECTURE).unwrap_or_default();
    let mut faults = Vec::new();
    let tidied = architecture.trim().to_lowercase();
    if tidied != architecture && Architecture::of(&tidied).is_known() {
        faults.push(format!(
            "its architecture is `{}`, and llama.cpp knows `{tidied}`",
            quotable(architecture)
        ));
    }
    for (key, value) in metadata.distinct().filter(|(_, value)| value.as_array().is_none()) {
        let Some(scalar) = gguf::required_type(architecture, key) else { continue };
        if !matches!(value, Value::Scalar(own, _) if *own == scalar) {
            let required = Value::Scalar(scalar, 0).type_name();
            faults.push(format!("{key} is {}, and llama.cpp needs {required}", value.type_name()));
        }
    }
    let experts = keys.count(key::EXPERTS).unwrap_or(0);
    let used = keys.get(key::EXPERTS_USED).map_or(Some(0), Value::whole_number);
    if let Some(used) = used.filter(|&used| used > experts || used == 0 && experts > 0) {
        faults.push(format!("it uses {used} of {experts} experts"));
    }
    if let (Some(rotated), Some(whole)) = (keys.count(key::ROPE_LENGTH), keys.count(key::KEY_LENGTH))
        && architecture == "llama"
        && rotated != whole
    {
        faults.push(format!("its rope turns {rotated} of a head's {whole} values, and must turn all"));
    }
    faults.into_iter().map(mismatch).collect()
}

pub(super) fn of_tensor_types(checkpoint: &Checkpoint) -> Option<Problem> {
    let is_unusable = |entry: &&Entry| match entry.dtype() {
        Some(dtype) if runs_in_f32(&entry.name) => dtype != DType::F32,
        Some(dtype) => dtype == DType::F64 || dtype.is_integral(),
        None => false,
    };
    let names = checkpoint.entries.iter().filter(is_unusable).map(|entry| &*entry.name);
    listed_under("ggml aborts on integers, on F64, and on a norm or bias that is not F32", names)
        .map(mismatch)
}

/// Holds the numbers of the layers that have tensors to the count in the keys.
pub(super) fn of_layers(checkpoint: &Checkpoint, keys: &Keys, is_known: bool) -> Vec<Problem> {
    let present: BTreeSet<u64> =
        checkpoint.entries.iter().filter_map(|entry| block_of(&entry.name)).collect();
    let (Some(all), Some(stated), Some(&last)) =
        (keys.count(key::LAYERS), keys.main_layers(), present.last())
    else {
        return Vec::new();
    };
    let held = present.len() as u64;
    // A model that gives its heads layer by layer may have layers that do nothing.
    let is_uneven = keys.get(key::HEADS).is_some_and(|heads| heads.as_array().is_some());
    // A model may go through its layers several times, which in a known architecture a key then says.
    let counts_passes = keys.0.keys().any(|name| name.contains("cycles") || name.contains("loop"));
    let is_looped =
        (counts_passes || !is_known && stated.is_multiple_of(held)) && last == held - 1 && stated > held;
    let has_only_drafts = held <= all - stated && last >= stated;
    if is_uneven || is_looped || has_only_drafts {
        return Vec::new();
    }
    layer_problems(&present, stated, all - stated)
}

/// For an architecture whose shapes are not known.
pub(super) fn of_embedding(checkpoint: &Checkpoint, keys: &Keys) -> Vec<Problem> {
    let named = |name: &str| checkpoint.named(name).first().map(|&entry| &checkpoint.entries[entry]);
    let Some(&[rows, columns]) = named(GGUF_EMBEDDING).map(|entry| &entry.shape[..]) else {
        return Vec::new();
    };
    let mut faults = Vec::new();
    // Some architectures pad the rows, so only too few are certain.
    let tokens = checkpoint.metadata.array(tokenizer::key::TOKENS).map(|tokens| tokens.len() as u64);
    if let Some(tokens) = tokens.filter(|&tokens| tokens > rows) {
        faults.push(format!("it has {rows} rows, but the vocabulary has {tokens} tokens"));
    }
    // Some embeddings are narrower than the model, so it takes a norm to agree.
    let norm_agrees = named("blk.0.attn_norm.weight").is_some_and(|norm| norm.elements() == columns);
    if let Some(width) = keys.count(key::WIDTH).filter(|&width| width != columns && norm_agrees) {
        faults.push(format!("it has {columns} columns, but the settings give a width of {width}"));
    }
    faults.into_iter().map(|fault| mismatch(fault).of(GGUF_EMBEDDING)).collect()
}

/// Holds the special ids and the lists of a vocabulary to its number of tokens.
pub(super) fn of_vocabulary(keys: &Metadata) -> Vec<Problem> {
    let Some(tokens) = keys.array(tokenizer::key::TOKENS).map(|tokens| tokens.len()) else {
        return Vec::new();
    };
    let mut problems = Vec::new();
    for key in [tokenizer::key::TYPES, tokenizer::key::SCORES] {
        if let Some(items) = keys.array(key).filter(|items| items.len() < tokens) {
            problems.push(mismatch(format!("{key} has {} items for {tokens} tokens", items.len())));
        }
    }
    for (key, value) in
        keys.distinct().filter(|(key, _)| key.starts_with("tokenizer.") && key.ends_with("_token_id"))
    {
        // The largest id is −1, which stands for none.
        if let Some(id) = value.as_u64().filter(|&id| id >= tokens as u64 && id != u64::from(u32::MAX)) {
            problems.push(mismatch(format!("{key} is {id}, but the vocabulary has {tokens} tokens")));
        }
    }
    problems
}
