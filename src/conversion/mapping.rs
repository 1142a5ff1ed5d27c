//! Links the tensors of a transformers model to those of its GGUF, and accounts for those that have no link.

use std::collections::BTreeMap;

use foldhash::HashMap;
use smallvec::SmallVec;

use super::folder::SourceFolder;
use super::keys::{Keys, key};
use super::rope;
use super::step::{LayoutStep, lay_out};
use super::translator::{RuleUse, Translator};
use crate::atlas::converter::{Omission, PROJECTOR};
use crate::checkpoint::Checkpoint;
use crate::checkpoint::companions::tokenizer;
use crate::description::{GGUF_EMBEDDING, GGUF_HEAD, has_gguf_names, is_packed_transposed};
use crate::error::{About, Result, bail};
use crate::format::{Entry, gguf};
use crate::tensor::Tensor;

/// One tensor of a GGUF, and how it is made.
#[derive(Debug, Clone)]
pub struct Link {
    /// Of its first source, with `*` for the number of a stacked expert.
    pub name: String,
    /// Entries of the source.
    pub sources: SmallVec<[usize; 1]>,
    pub target: String,
    pub steps: Vec<LayoutStep>,
    /// Whether llama.cpp reads it only as F32, though it is a matrix.
    pub(super) is_f32: bool,
}

/// The links of a model, and the tensors that have none.
#[derive(Default)]
pub(super) struct Links {
    pub sound: Vec<Link>,
    /// The name of a source, and why nothing can be made of it.
    pub broken: Vec<(String, String)>,
    /// The entries that no rule reads.
    pub unplaced: Vec<usize>,
}

#[derive(Default)]
pub struct Mapping {
    pub links: Vec<Link>,
    /// Why an entry is rightly without a partner: those of the source, and those of the GGUF.
    pub expected: [HashMap<usize, &'static str>; 2],
    /// What could not be linked, though its name is known.
    pub caveats: Vec<String>,
    /// The entries of the source that the converter is known to put somewhere, so that no other place is right.
    pub placed: Vec<usize>,
    /// The entries of the source of which the GGUF lacks a part, each with the name that the part would have.
    pub partly_lost: Vec<(usize, String)>,
}

/// Links the tensors of `source`, under the names of transformers, to those that `gguf` has.
/// There are none if its architecture is not in the atlas.
pub fn mapping(source: &Checkpoint, gguf: &Checkpoint) -> Mapping {
    let folder = SourceFolder::of(source);
    let translator = Translator::between(folder.as_ref(), gguf);
    let targets: HashMap<&str, &Entry> = gguf.entries.iter().map(|entry| (&*entry.name, entry)).collect();
    let Links { mut sound, broken, unplaced } =
        translator.links(source, |name, _| targets.contains_key(name));
    for link in sound.iter_mut().filter(|link| has_token_rows(&link.target)) {
        link.steps.extend(vocabulary_step(&source.entries[link.sources[0]], gguf, targets[&*link.target]));
    }
    let architecture = &translator.conversion.architecture;
    let partly_lost = partly_lost(&translator, source, &sound, &targets);
    let mut mapping = Mapping { links: sound, partly_lost, ..Mapping::default() };
    if translator.is_own {
        mapping.placed =
            (0..source.entries.len()).filter(|entry| unplaced.binary_search(entry).is_err()).collect();
    }
    if let Some((name, fault)) = broken.first() {
        let others = if broken.len() > 1 { " and others were" } else { " was" };
        mapping.caveats.push(format!("{name}{others} not paired by name: {fault}"));
    }

    // The converter drops the pooler of a reranker as it drops any other, and the scores are then wrong.
    let needs_all_heads = folder.as_ref().is_some_and(SourceFolder::classifies);
    for entry in unplaced {
        let omission = translator.omission(&source.entries[entry].name);
        if let Some(omission) = omission.filter(|&omission| omission != Omission::Unused || !needs_all_heads)
        {
            mapping.expected[0].insert(entry, reason(omission, architecture == PROJECTOR));
        }
    }
    for entry in drafts_left_out(&translator, source, folder.as_ref(), gguf) {
        mapping.expected[0].insert(entry, reason(Omission::Draft, false));
    }
    for (entry, own) in gguf.entries.iter().enumerate() {
        if translator.omission(&own.name) == Some(Omission::Activations) {
            mapping.expected[1].insert(entry, reason(Omission::Activations, false));
        }
    }
    for name in rope::TENSORS {
        let reason = "the converter computes this from the settings";
        mapping.expected[1].extend(gguf.named(name).iter().map(|&entry| (entry, reason)));
    }
    mapping
}

/// Whether it has the names that llama.cpp's converter gives, to a model or to its projector.
pub fn is_converted(checkpoint: &Checkpoint) -> bool {
    has_gguf_names(checkpoint) || checkpoint.metadata.text(gguf::ARCHITECTURE) == Some(PROJECTOR)
}

/// Where the converter splits a tensor, a pair for one part must not hide that another is gone.
fn partly_lost(
    translator: &Translator,
    source: &Checkpoint,
    links: &[Link],
    targets: &HashMap<&str, &Entry>,
) -> Vec<(usize, String)> {
    let mut held: BTreeMap<usize, u64> = BTreeMap::new();
    for link in links.iter().filter(|link| !link.steps.is_empty()) {
        for &entry in &link.sources {
            let total = held.entry(entry).or_default();
            *total = total.saturating_add(targets[&*link.target].elements());
        }
    }
    let lost = |(entry, held): (usize, u64)| {
        let own = Some(&source.entries[entry]).filter(|own| held < own.elements())?;
        let usual = translator.uses(&own.name).into_iter().filter(|own| !translator.rule(own).is_on_request);
        let absent =
            usual.filter_map(|own| translator.target_name(&own)).find(|name| !targets.contains_key(&**name));
        Some((entry, absent?))
    };
    held.into_iter().filter_map(lost).collect()
}

fn reason(omission: Omission, is_projector: bool) -> &'static str {
    match omission {
        Omission::OtherPart if is_projector => "an mmproj file does not hold this part of the model",
        Omission::OtherPart => "the converter puts this in a separate mmproj file",
        Omission::Unused => "the converter makes no tensor of this",
        Omission::Buffer => "the converter drops this buffer",
        Omission::Activations => "this is for rounding activations, which llama.cpp does in its own way",
        Omission::Draft => "this layer only drafts further tokens, and the converter may leave it out",
    }
}

/// The entries of the layers for multi-token prediction, if the GGUF has none of those layers.
fn drafts_left_out(
    translator: &Translator,
    source: &Checkpoint,
    folder: Option<&SourceFolder>,
    gguf: &Checkpoint,
) -> Vec<usize> {
    let Some(layers) = folder.and_then(|folder| folder.get("num_hidden_layers").as_u64()) else {
        return Vec::new();
    };
    let first_draft = format!("blk.{layers}.");
    if gguf.entries.iter().any(|entry| entry.name.starts_with(&first_draft)) {
        return Vec::new();
    }
    let has_numbered_drafts =
        folder.is_some_and(|folder| folder.get("num_nextn_predict_layers").as_u64() > Some(0));
    let is_draft = |entry: &usize| {
        let name = translator.bare(&source.entries[*entry].name);
        let layer = name.strip_prefix("layers.").and_then(|rest| rest.split_once('.')?.0.parse().ok());
        name.starts_with("mtp.") || has_numbered_drafts && layer >= Some(layers)
    };
    (0..source.entries.len()).filter(is_draft).collect()
}

fn has_token_rows(target: &str) -> bool {
    target == GGUF_HEAD || target.ends_with(GGUF_EMBEDDING)
}

/// Rows may be padded with zeros, or cut to the tokenizer's size. Any other cut is a fault, and stays visible.
pub fn vocabulary_step(from: &Entry, gguf: &Checkpoint, to: &Entry) -> Option<LayoutStep> {
    let (&[rows, columns], &[wanted, wanted_columns]) = (&from.shape[..], &to.shape[..]) else { return None };
    if rows == wanted || columns != wanted_columns || !has_token_rows(&to.name) {
        return None;
    }
    let listed = gguf.metadata.array(tokenizer::key::TOKENS).map(|tokens| tokens.len() as u64);
    let tokens = listed.or_else(|| Keys::of_gguf(&gguf.metadata).count(key::TOKENS));
    (wanted > rows || tokens == Some(wanted)).then_some(LayoutStep::Rows(wanted))
}

impl Translator {
    /// Why the converter makes nothing of a tensor that no rule reads, if the atlas knows.
    pub(super) fn omission(&self, name: &str) -> Option<Omission> {
        let name = self.bare(name);
        let words: Vec<&str> = name.split('.').collect();
        let agree = |(own, word): (&str, &&str)| own == *word || own == "#" && word.parse::<u64>().is_ok();
        let matches = |pattern: &str| match pattern.strip_prefix('*') {
            Some(end) => name.strip_suffix(end).is_some_and(|rest| rest.is_empty() || rest.ends_with('.')),
            None => pattern.split('.').count() <= words.len() && pattern.split('.').zip(&words).all(agree),
        };
        self.conversion.left_out.iter().find(|(pattern, _)| matches(pattern)).map(|(_, omission)| *omission)
    }

    /// `is_wanted` is given the name of a target, and whether the converter makes it only on request.
    pub(super) fn links(&self, source: &Checkpoint, is_wanted: impl Fn(&str, bool) -> bool) -> Links {
        let mut links = Links::default();
        let mut groups: Vec<Vec<(RuleUse, usize)>> = Vec::new();
        let mut group_of: HashMap<(usize, u64), usize> = HashMap::default();
        for (entry, own) in source.entries.iter().enumerate() {
            let uses = self.uses(&own.name);
            if uses.is_empty() {
                links.unplaced.push(entry);
            }
            for own in uses {
                let group = *group_of.entry((own.rule, own.layer)).or_insert(groups.len());
                groups.resize_with(groups.len().max(group + 1), Vec::new);
                groups[group].push((own, entry));
            }
        }
        let mut maker_of: HashMap<String, usize> = HashMap::default();
        for mut group in groups {
            group.sort_by_key(|(own, _)| (own.input, own.expert));
            let (first, entry) = group[0];
            let is_on_request = self.rule(&first).is_on_request;
            let Some(target) = self.target_name(&first).filter(|name| is_wanted(name, is_on_request)) else {
                continue;
            };
            let mut name = source.entries[entry].name.to_string();
            if let Some(expert) = first.expert
                && let Some((start, end)) = name.rsplit_once(&format!(".{expert}."))
            {
                name = format!("{start}.*.{end}");
            }
            let steps = match maker_of.insert(target.clone(), entry) {
                Some(other) => same_twice(&source.entries[other]),
                None => self.steps_of_group(source, &group),
            };
            match steps {
                Ok(steps) => {
                    let sources = group.iter().map(|(_, entry)| *entry).collect();
                    links.sound.push(Link { name, sources, target, steps, is_f32: self.rule(&first).is_f32 });
                }
                Err(fault) => links.broken.push((name, fault.to_string())),
            }
        }
        links
    }

    /// For the entries that go to one target, in the order of their inputs and experts.
    fn steps_of_group(&self, source: &Checkpoint, group: &[(RuleUse, usize)]) -> Result<Vec<LayoutStep>> {
        let rule = self.rule(&group[0].0);
        let inputs: Vec<_> = group.chunk_by(|(a, _), (b, _)| a.input == b.input).collect();
        if inputs.len() != rule.sources.len() || inputs.iter().any(|input| input.len() != inputs[0].len()) {
            bail!("a tensor that is joined with it is missing");
        }
        let experts = group[0].0.expert.map(|_| inputs[0].len());
        for input in &inputs {
            // With an expert missing, the others would be stacked in the wrong places.
            match (0..).zip(*input).find(|(place, (own, _))| own.expert.unwrap_or(0) != *place) {
                Some((place, _)) if experts.is_some() => bail!("expert {place} is missing"),
                Some((_, (_, other))) => return same_twice(&source.entries[*other]),
                None => {}
            }
        }
        let is_transposed = is_packed_transposed(source, &source.entries[group[0].1]);
        let plain_shape = |input: &&[(RuleUse, usize)]| {
            let mut shape = Vec::from_iter(experts.map(|count| count as u64));
            shape.extend(&source.entries[input[0].1].shape);
            if let ([.., rows, columns], true) = (&mut shape[..], is_transposed) {
                std::mem::swap(rows, columns);
            }
            shape
        };
        let mut steps = self.steps(rule, &inputs.iter().map(plain_shape).collect::<Vec<_>>())?;
        match steps.first() {
            Some(LayoutStep::Transpose) if is_transposed => _ = steps.remove(0),
            _ if is_transposed => steps.insert(0, LayoutStep::Transpose),
            _ => {}
        }
        Ok(experts.map(LayoutStep::Stack).into_iter().chain(steps).collect())
    }
}

fn same_twice<T>(other: &Entry) -> Result<T> {
    bail!("{} is the same tensor under another name", other.name)
}

impl Link {
    /// Its values, laid out as the target has them.
    pub fn tensor(&self, source: &Checkpoint) -> Result<Tensor> {
        let parts: Vec<Tensor> =
            self.sources.iter().map(|&entry| source.tensor(entry)).collect::<Result<_>>()?;
        lay_out(&parts, self.steps.iter().copied()).about(&self.name)
    }
}
