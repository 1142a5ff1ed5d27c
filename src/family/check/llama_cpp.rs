//! What llama.cpp needs of a model beyond the shapes of its tensors: its keys, their types, and no tensor more.

use foldhash::HashSet;

use super::{mismatch, unloadable};
use crate::checkpoint::Checkpoint;
use crate::dtype::DType;
use crate::family::config::table_object;
use crate::family::names::{GGUF_HEAD, NameParts, runs_in_f32};
use crate::family::settings::{Settings, key};
use crate::family::table::{Family, Head};
use crate::family::tables;
use crate::format::metadata::Value;
use crate::format::{Entry, Metadata, Problem, gguf, listed_under, quotable};

/// llama.cpp loads no model of a known family without these.
const REQUIRED_KEYS: &[&str] = &[key::LAYERS, key::CONTEXT, key::WIDTH, key::HEADS, key::INNER];

/// Parts of the names of tensors that llama.cpp may take beyond a family's table.
#[rustfmt::skip]
const OPTIONAL: &[&str] = &[
    "rope_", "cls", "dense_", "attn_qkv", "attn_q.", "attn_k.", "attn_v.", "ffn_gate_up_exps", "_shexp", "scale",
];

/// Of any architecture.
pub(super) fn of_key_types(metadata: &Metadata) -> Vec<Problem> {
    let architecture = metadata.text(gguf::ARCHITECTURE).unwrap_or_default();
    let mut problems = Vec::new();
    for (key, value) in metadata.distinct().filter(|(_, value)| value.as_array().is_none()) {
        let Some(scalar) = gguf::required_type(architecture, key) else { continue };
        if !matches!(value, Value::Scalar(own, _) if *own == scalar) {
            let required = Value::Scalar(scalar, 0).type_name();
            problems
                .push(mismatch(format!("{key} is {}, and llama.cpp needs {required}", value.type_name())));
        }
    }
    problems
}

pub(super) fn of_architecture(metadata: &Metadata) -> Option<Problem> {
    let name = metadata.text(gguf::ARCHITECTURE)?;
    let known = tables::by_architecture(&name.trim().to_lowercase())?.architecture;
    (name != known)
        .then(|| mismatch(format!("its architecture is `{}`, and llama.cpp knows `{known}`", quotable(name))))
}

pub(super) fn of_known_family(checkpoint: &Checkpoint, family: &Family, settings: &Settings) -> Vec<Problem> {
    let has_rms_norms =
        family.model_types.iter().any(|it| table_object(it.defaults).contains_key("rms_norm_eps"));
    let epsilon = if has_rms_norms { key::RMS_EPSILON } else { key::EPSILON };
    let mut problems = Vec::new();
    for key in REQUIRED_KEYS.iter().chain([&epsilon]).filter(|key| settings.get(key).is_none()) {
        problems.push(mismatch(format!("it lacks the key {}.{key}", family.architecture)));
    }
    let experts = settings.count(key::EXPERTS).unwrap_or(0);
    let used = settings.get(key::EXPERTS_USED).map_or(Some(0), Value::whole_number);
    if let Some(used) = used.filter(|&used| used > experts || used == 0 && experts > 0) {
        problems.push(mismatch(format!("it uses {used} of {experts} experts")));
    }
    if let (Some(rotated), Some(whole)) = (settings.count(key::ROPE_LENGTH), settings.count(key::KEY_LENGTH))
        && family.architecture == "llama"
        && rotated != whole
    {
        problems.push(mismatch(format!(
            "its rope turns {rotated} of a head's {whole} values, and must turn all"
        )));
    }
    if family.head == Head::Refused && !checkpoint.named(GGUF_HEAD).is_empty() {
        problems.push(
            mismatch("llama.cpp has only the embedding as a head for this family".into()).of(GGUF_HEAD),
        );
    }
    problems.extend(of_tensor_types(checkpoint));
    problems.extend(of_unknown_tensors(checkpoint, family));
    problems
}

fn of_tensor_types(checkpoint: &Checkpoint) -> Option<Problem> {
    let is_unusable = |entry: &&Entry| match entry.dtype() {
        Some(dtype) if runs_in_f32(&entry.name) => dtype != DType::F32,
        Some(dtype) => dtype == DType::F64 || dtype.is_integral(),
        None => false,
    };
    let names = checkpoint.entries.iter().filter(is_unusable).map(|entry| &*entry.name);
    listed_under("ggml aborts on integers, on F64, and on a norm or bias that is not F32", names)
        .map(mismatch)
}

/// A newer llama.cpp may have a place for one, so it is only worth a warning.
fn of_unknown_tensors(checkpoint: &Checkpoint, family: &Family) -> Option<Problem> {
    let known: HashSet<&str> = family.rules().map(|rule| rule.target).collect();
    let is_unknown = |name: &&str| {
        !known.contains(&*NameParts::of(name).pattern) && !OPTIONAL.iter().any(|part| name.contains(part))
    };
    let names = checkpoint.entries.iter().map(|entry| &*entry.name).filter(is_unknown);
    listed_under("llama.cpp refuses a model with tensors that its family has no place for", names)
        .map(unloadable)
}
