//! What can be wrong with a model whose architecture is not known: it is held to its own layers and experts.

use std::collections::{BTreeMap, BTreeSet};

use super::findings::{by_role, layer_problems, mismatch};
use crate::checkpoint::Checkpoint;
use crate::description::{Description, LayerKind, Place};
use crate::format::{Problem, Severity, quotable};

/// What compiling, sharding and recomputing put anywhere in a name.
const WRAPPER_PARTS: &[&str] = &["_orig_mod.", "_fsdp_wrapped_module.", "_checkpoint_wrapped_module."];
/// What data parallelism and PEFT put before every name.
const WRAPPER_STARTS: &[&str] = &["module.", PEFT_PREFIX];
const PEFT_PREFIX: &str = "base_model.model.";
/// With fewer layers or experts, one that is unlike the others may well be meant so.
const FEWEST_SIBLINGS: usize = 4;

/// For each numbered sibling, the rest of the names of its tensors.
type Siblings<'a> = BTreeMap<u64, BTreeSet<&'a str>>;

pub(super) fn problems(checkpoint: &Checkpoint, description: &Description) -> Vec<Problem> {
    let mut stacks: BTreeMap<&str, Siblings> = BTreeMap::new();
    let mut experts: BTreeMap<&str, Siblings> = BTreeMap::new();
    for (entry, facts) in checkpoint.entries.iter().zip(&description.tensors) {
        let place = Place::of(&entry.name);
        let Some(layer) = place.layer else { continue };
        let names = stacks.entry(place.stack).or_default().entry(layer).or_default();
        let of_expert = facts
            .expert
            .and_then(|expert| Some((expert, entry.name.split_once(&format!(".experts.{expert}."))?)));
        match of_expert {
            Some((expert, (start, rest))) => {
                _ = experts.entry(start).or_default().entry(expert).or_default().insert(rest)
            }
            None => _ = names.insert(place.rest),
        }
    }
    let mut problems: Vec<Problem> = wrapped_names(checkpoint).into_iter().collect();
    problems.extend(layer_count(checkpoint, description, &stacks));
    problems.extend(by_role(
        experts.iter().flat_map(|(start, experts)| lost_of_experts(start, experts)).collect(),
    ));
    let lost = by_role(stacks.iter().flat_map(|(stack, layers)| lost_of_layers(stack, layers)).collect());
    problems.extend(lost.into_iter().map(|problem| Problem { severity: Severity::Warning, ..problem }));
    problems.extend(embedding_problems(checkpoint, description));
    problems
}

/// No loader finds a tensor under such a name.
fn wrapped_names(checkpoint: &Checkpoint) -> Option<Problem> {
    let first = checkpoint.entries.first()?;
    let starts_all = |start: &&&str| checkpoint.entries.iter().all(|entry| entry.name.starts_with(**start));
    if let Some(start) = WRAPPER_PARTS.iter().chain(WRAPPER_STARTS).find(starts_all) {
        let message = format!("every name starts with `{start}`, which transformers does not expect");
        return Some(mismatch(message).of(&first.name));
    }
    checkpoint.entries.iter().find_map(|entry| {
        let part = WRAPPER_PARTS.iter().find(|part| entry.name.contains(**part))?;
        Some(mismatch(format!("its name has `{part}`, which transformers does not expect")).of(&entry.name))
    })
}

/// PEFT looks for an adapter's tensors under its own prefix, and passes over any others in silence.
pub(super) fn wrapped_adapter_names(adapter: &Checkpoint) -> Option<Problem> {
    adapter.entries.iter().find_map(|entry| {
        let before_prefix =
            entry.name.split_once(PEFT_PREFIX).map(|(before, _)| before).filter(|it| !it.is_empty());
        let part = before_prefix.or(WRAPPER_PARTS.iter().copied().find(|part| entry.name.contains(part)))?;
        Some(
            mismatch(format!("its name has `{}`, so PEFT would not load it", quotable(part))).of(&entry.name),
        )
    })
}

/// Only where there is one stack is it certain what the setting counts. Code of its own may share layers in any way.
fn layer_count(
    checkpoint: &Checkpoint,
    description: &Description,
    stacks: &BTreeMap<&str, Siblings>,
) -> Vec<Problem> {
    let is_certain = stacks.len() == 1
        && checkpoint.config()["auto_map"].is_null()
        && !checkpoint.config()["model_type"].is_null();
    let (Some(stated), Some(layers), true) =
        (description.dimensions.layers, stacks.values().next(), is_certain)
    else {
        return Vec::new();
    };
    layer_problems(
        &layers.keys().copied().collect(),
        stated,
        description.dimensions.draft_layers.unwrap_or(0),
    )
}

/// Finds a tensor that every layer but one has. The first and the last layer, and one with tensors of its own, are
/// often built otherwise.
fn lost_of_layers(stack: &str, layers: &Siblings) -> Vec<(String, String)> {
    if layers.len() < FEWEST_SIBLINGS {
        return Vec::new();
    }
    let counts = count_names(layers);
    let in_all_others: Vec<&str> =
        counts.iter().filter(|&(_, &count)| count == layers.len() - 1).map(|(name, _)| *name).collect();
    let mut lost = Vec::new();
    for (layer, names) in layers.iter().take(layers.len() - 1).skip(1) {
        if names.iter().all(|name| counts[name] > 1) {
            let lacking = in_all_others.iter().filter(|name| !names.contains(*name));
            lost.extend(lacking.map(|name| {
                (format!("{stack}.{layer}.{name}"), "it is missing, though every other layer has it".into())
            }));
        }
    }
    lost
}

/// The experts of one layer are numbered without a gap, and all have the same tensors.
fn lost_of_experts(start: &str, experts: &Siblings) -> Option<(String, String)> {
    let counts = count_names(experts);
    let usual: Vec<&str> =
        counts.iter().filter(|&(_, &count)| 2 * count > experts.len()).map(|(name, _)| *name).collect();
    let lacking =
        |expert: u64| usual.iter().find(|name| experts.get(&expert).is_none_or(|own| !own.contains(*name)));
    let (expert, name) = (0..experts.len() as u64).find_map(|expert| Some((expert, lacking(expert)?)))?;
    Some((
        format!("{start}.experts.{expert}.{name}"),
        "it is missing, though the other experts have it".into(),
    ))
}

fn count_names<'a>(siblings: &Siblings<'a>) -> BTreeMap<&'a str, usize> {
    let mut counts = BTreeMap::new();
    for &name in siblings.values().flatten() {
        *counts.entry(name).or_default() += 1;
    }
    counts
}

/// A model that continues a text has an embedding of its tokens and its width, and a head unless the two are tied.
fn embedding_problems(checkpoint: &Checkpoint, description: &Description) -> Vec<Problem> {
    let config = checkpoint.config();
    let is_causal = config["architectures"][0].as_str().is_some_and(|class| class.ends_with("ForCausalLM"));
    let Some(tokens) = config["vocab_size"].as_u64().filter(|_| is_causal) else { return Vec::new() };
    let is_untied = config["tie_word_embeddings"] == false;
    // An embedding or a head may have any name, so one is lost for certain only if too few matrices have its rows.
    let outside =
        || checkpoint.entries.iter().zip(&description.tensors).filter(|(_, facts)| facts.layer.is_none());
    let Some(embedding) = description.embedding(checkpoint).map(|entry| &checkpoint.entries[entry]) else {
        let mut by_token = outside().filter(|(entry, _)| entry.shape.iter().any(|&length| length >= tokens));
        let is_lost = by_token.all(|(_, facts)| is_untied && facts.is_head()) && config["auto_map"].is_null();
        return is_lost
            .then(|| mismatch(format!("it has no embedding for its {tokens} tokens")))
            .into_iter()
            .collect();
    };
    let &[rows, columns] = &embedding.shape[..] else { return Vec::new() };
    let mut problems = Vec::new();
    // Some classes add rows of their own, so only too few are certain.
    if rows < tokens {
        problems
            .push(mismatch(format!("it has {rows} rows, but `vocab_size` is {tokens}")).of(&embedding.name));
    }
    // Some embeddings are narrower than the model, so it takes a norm to agree.
    let norm_agrees =
        outside().any(|(entry, facts)| facts.kind == LayerKind::Norm && entry.elements() == columns);
    if let Some(width) = config["hidden_size"].as_u64().filter(|&width| width != columns && norm_agrees) {
        problems.push(
            mismatch(format!("it has {columns} columns, but the settings give a width of {width}"))
                .of(&embedding.name),
        );
    }
    let may_be_head = |name: &str, shape: &[u64]| {
        name != &*embedding.name && (shape.contains(&rows) || name.contains("head"))
    };
    if is_untied && !checkpoint.entries.iter().any(|entry| may_be_head(&entry.name, &entry.shape)) {
        problems
            .push(mismatch("it has no head, though the configuration says that the head is not tied".into()));
    }
    problems
}
