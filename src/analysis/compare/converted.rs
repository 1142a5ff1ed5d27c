//! Pairs a Hugging Face model with the GGUF that was converted from it, by the table of conventions.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::conventions::{CERTAIN, FAMILIES, ONE_SIDED, Op, Rule, unwrapped};
use super::pair::{Pair, Side, Step};
use super::pairing::Matcher;
use crate::checkpoint::Checkpoint;
use crate::format::{Entry, gguf};

fn has_gguf_names(checkpoint: &Checkpoint) -> bool {
    checkpoint
        .entries
        .iter()
        .any(|entry| entry.name.starts_with("blk.") || entry.name.starts_with("token_embd."))
}

/// A Hugging Face name taken apart: its pattern, the numbers that were in it, and `weight` or `bias`.
fn parse(name: &str) -> (String, Vec<u64>, &'static str) {
    let name = unwrapped(name);
    let (stem, kind) = match name.rsplit_once('.') {
        Some((stem, "weight" | "gamma")) => (stem, "weight"),
        Some((stem, "bias" | "beta")) => (stem, "bias"),
        _ => (name, "weight"),
    };
    let numbers = stem.split('.').filter_map(|part| part.parse().ok()).collect();
    let pattern: Vec<&str> =
        stem.split('.').map(|part| if part.parse::<u64>().is_ok() { "#" } else { part }).collect();
    (pattern.join("."), numbers, kind)
}

pub(super) fn pair(matcher: &mut Matcher) {
    let original = match matcher.sides.map(has_gguf_names) {
        [false, true] => 0,
        [true, false] => 1,
        _ => return,
    };
    let (source, converted) = (matcher.sides[original], matcher.sides[1 - original]);
    let architecture = converted.metadata.text(gguf::ARCHITECTURE).unwrap_or("unnamed");
    let family = FAMILIES.iter().find(|(names, _)| names.contains(&architecture)).map(|(_, rules)| *rules);
    let rules: Vec<&Rule> = family.into_iter().flatten().copied().flatten().chain(CERTAIN).collect();
    let targets: HashMap<&str, usize> =
        matcher.free(1 - original).map(|(entry, name)| (name, entry)).collect();

    /// Entries, each with the number of its expert.
    type Sources = Vec<(Option<u64>, usize)>;
    // By GGUF entry.
    let mut found: BTreeMap<usize, (Op, Sources)> = BTreeMap::new();
    for (entry, name) in matcher.free(original) {
        let (pattern, numbers, kind) = parse(name);
        for &&(_, target, op) in rules.iter().filter(|rule| rule.0 == pattern) {
            let target =
                format!("{}.{kind}", target.replace('#', &numbers.first().unwrap_or(&0).to_string()));
            if let Some(&target) = targets.get(&*target) {
                found.entry(target).or_insert((op, Vec::new())).1.push((numbers.get(1).copied(), entry));
            }
        }
    }
    for (target, (op, mut sources)) in found {
        sources.sort_unstable();
        // With an expert missing, the others would be stacked in the wrong places.
        if (0..).zip(&sources).any(|(place, source)| source.0.is_some_and(|expert| expert != place)) {
            continue;
        }
        let mut side = Side::of(source, sources[0].1);
        if let Some(first) = sources[0].0 {
            side.name = side.name.replace(&format!("experts.{first}."), "experts.*.");
            side.entries = sources.iter().map(|&(_, entry)| entry).collect();
            side = side.then(Step::Stack(sources.len()));
        }
        match step(
            op,
            architecture,
            (source, &source.entries[sources[0].1]),
            (converted, &converted.entries[target]),
        ) {
            Ok(step) => {
                matcher.add(Pair::placing(original, side.then(step), Some(Side::of(converted, target))))
            }
            Err(caveat) if !matcher.caveats.contains(&caveat) => matcher.caveats.push(caveat),
            Err(_) => {}
        }
    }
    mark_expected(matcher);
    if family.is_none() && matcher.free(original).next().is_some() {
        matcher.caveats.push(format!(
            "the conventions of the architecture `{architecture}` are not known, so only tensors \
             whose layout is certain were compared; --rename pairs others"
        ));
    }
}

/// The view that does what `op` did, or why it cannot be known.
fn step(
    op: Op,
    architecture: &str,
    (source, from): (&Checkpoint, &Entry),
    (converted, to): (&Checkpoint, &Entry),
) -> Result<Option<Step>, String> {
    let heads = |key: &str, setting: &str| {
        let stored = converted.metadata.get(&format!("{architecture}.attention.{key}"));
        stored.and_then(|count| count.to_string().parse().ok()).or(source.config()[setting].as_u64())
    };
    let query_heads = || heads("head_count", "num_attention_heads");
    let permute = |heads: Option<u64>| {
        heads
            .map(|heads| Some(Step::PermuteHeads(heads)))
            .ok_or("the number of heads is not recorded, so queries and keys were not compared".into())
    };
    match op {
        Op::Keep => Ok(None),
        Op::Vocabulary => Ok(vocabulary_step(from, converted, to)),
        Op::PermuteQuery => permute(query_heads()),
        Op::PermuteKey => permute(heads("head_count_kv", "num_key_value_heads").or_else(query_heads)),
        Op::AddOne => Ok(Some(Step::AddOne)),
        Op::Transpose => Ok((from.shape.len() == 2).then_some(Step::Transpose)),
        Op::Half(half) => Ok(Some(Step::Half(half))),
        Op::Positions => {
            let padding = source.config()["pad_token_id"].as_u64().map(|id| id.saturating_add(1));
            Ok(padding
                .filter(|&rows| {
                    from.shape.first().and_then(|all| all.checked_sub(rows)) == to.shape.first().copied()
                })
                .map(Step::SkipRows))
        }
    }
}

/// Rows may be padded with zeros, or cut to the tokenizer's size. Any other cut is a fault, and stays visible.
pub(super) fn vocabulary_step(from: &Entry, converted: &Checkpoint, to: &Entry) -> Option<Step> {
    let (&[rows, columns], &[wanted, wanted_columns]) = (&from.shape[..], &to.shape[..]) else { return None };
    let tokens = converted
        .metadata
        .get("tokenizer.ggml.tokens")
        .and_then(|tokens| tokens.as_array())
        .map(|tokens| tokens.len() as u64)
        .or_else(|| converted.metadata.number(&format!("{}.vocab_size", converted.architecture()?)));
    (rows != wanted
        && columns == wanted_columns
        && (wanted > rows || tokens == Some(wanted))
        && has_gguf_names(converted))
    .then_some(Step::Rows(wanted))
}

fn mark_expected(matcher: &mut Matcher) {
    for which in 0..2 {
        let expected = |(entry, name): (usize, &str)| {
            let dotted = format!(".{name}.");
            let (_, reason) = ONE_SIDED.iter().find(|(part, _)| dotted.contains(&format!(".{part}.")))?;
            Some(Pair {
                expected: Some(reason),
                ..Pair::placing(which, Side::of(matcher.sides[which], entry), None)
            })
        };
        let pairs: Vec<Pair> = matcher.free(which).filter_map(expected).collect();
        pairs.into_iter().for_each(|pair| matcher.add(pair));
    }
}
