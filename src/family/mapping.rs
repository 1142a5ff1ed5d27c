//! From the tensors of a transformers model to those of its GGUF, by the family's table.

use foldhash::HashMap;
use smallvec::SmallVec;

use super::config::Config;
use super::names::{NameParts, filled, has_gguf_names};
use super::orientation::is_packed_transposed;
use super::settings::{Settings, key};
use super::step::{LayoutStep, stacked};
use super::table::{Conversion, Family, Rule};
use super::tables;
use crate::checkpoint::Checkpoint;
use crate::error::{About, Result, failure};
use crate::format::{Entry, gguf};
use crate::shape::Shape;
use crate::tensor::Tensor;

/// A name that the converter gives only on request: the gates and the ups of all experts in one tensor.
const FUSED_ON_REQUEST: &str = "ffn_gate_up_exps.weight";

/// Gives the tensors of one model their GGUF names.
pub struct Translator {
    family: Option<&'static Family>,
    rules: HashMap<&'static str, Vec<&'static Rule>>,
    heads: Option<u64>,
    key_heads: Option<u64>,
}

/// Where a tensor goes.
pub struct Target {
    pub name: String,
    /// Its place among the experts that are stacked there.
    pub expert: Option<u64>,
    /// An error if the settings that it needs are not recorded.
    pub step: Result<Option<LayoutStep>>,
    change: Conversion,
}

/// One tensor of a GGUF, and how it is made.
#[derive(Debug, Clone)]
pub struct Link {
    /// In the source, with `*` for the number of a stacked expert.
    pub name: String,
    /// Entries of the source.
    pub sources: SmallVec<[usize; 1]>,
    pub target: String,
    pub steps: Vec<LayoutStep>,
    pub(super) change: Conversion,
}

/// The links of a model, and the tensors that have none.
#[derive(Default)]
pub(super) struct Links {
    pub sound: Vec<Link>,
    /// Each with why it cannot be made.
    pub broken: Vec<(Link, String)>,
    pub unplaced: Vec<usize>,
}

pub struct Mapping {
    pub links: Vec<Link>,
    /// What could not be linked, though its name is known.
    pub caveats: Vec<String>,
}

impl Translator {
    /// By the architecture and the settings of a GGUF.
    pub fn for_gguf(gguf: &Checkpoint) -> Self {
        let family = gguf.metadata.text(gguf::ARCHITECTURE).and_then(tables::by_architecture);
        Self::new(family, &Settings::of_gguf(&gguf.metadata))
    }

    /// By the configuration of a transformers model, if that is of a known family.
    pub fn for_config(checkpoint: &Checkpoint) -> Option<Self> {
        let config = Config::of(checkpoint)?;
        Some(Self::new(Some(config.family?), &Settings::of_config(&config)))
    }

    pub(super) fn new(family: Option<&'static Family>, settings: &Settings) -> Self {
        let mut rules: HashMap<_, Vec<_>> = HashMap::default();
        for rule in family.into_iter().flat_map(Family::rules) {
            rules.entry(rule.source).or_default().push(rule);
        }
        Self { family, rules, heads: settings.count(key::HEADS), key_heads: settings.count(key::KEY_HEADS) }
    }

    pub fn is_known(&self) -> bool {
        self.family.is_some()
    }

    /// Several where the converter splits the tensor, and none for a name that is not known.
    pub fn targets(&self, name: &str) -> Vec<Target> {
        let NameParts { pattern, numbers, leaf } = NameParts::of(name);
        let target = |rule: &&Rule| Target {
            name: filled(rule.target, numbers.first().copied().unwrap_or(0), leaf),
            expert: numbers.get(1).copied(),
            step: self.step(rule.change, leaf),
            change: rule.change,
        };
        self.rules.get(&*pattern).into_iter().flatten().map(target).collect()
    }

    fn step(&self, change: Conversion, leaf: &str) -> Result<Option<LayoutStep>> {
        let permute = |heads: Option<u64>| match heads {
            Some(heads) => Ok(Some(LayoutStep::PermuteHeads(heads))),
            None => Err(failure!("the number of heads is not recorded")),
        };
        match change {
            Conversion::None | Conversion::Vocabulary | Conversion::Positions => Ok(None),
            Conversion::PermuteQueries => permute(self.heads),
            Conversion::PermuteKeys => permute(self.key_heads.or(self.heads)),
            Conversion::AddOne => Ok(Some(LayoutStep::AddOne)),
            Conversion::Transpose => Ok((leaf == "weight").then_some(LayoutStep::Transpose)),
            Conversion::Half(half) => Ok(Some(LayoutStep::Half(half))),
        }
    }

    /// The links that the converter makes when it is given no options.
    pub(super) fn usual_links(&self, source: &Checkpoint) -> Links {
        self.links(source, |target| !target.ends_with(FUSED_ON_REQUEST))
    }

    fn links(&self, source: &Checkpoint, is_wanted: impl Fn(&str) -> bool) -> Links {
        let mut links = Links::default();
        let mut groups: Vec<Vec<(Target, usize)>> = Vec::new();
        let mut group_of: HashMap<String, usize> = HashMap::default();
        for (index, entry) in source.entries.iter().enumerate() {
            let targets = self.targets(&entry.name);
            if targets.is_empty() {
                links.unplaced.push(index);
            }
            for target in targets.into_iter().filter(|target| is_wanted(&target.name)) {
                let group = *group_of.entry(target.name.clone()).or_insert(groups.len());
                groups.resize_with(groups.len().max(group + 1), Vec::new);
                groups[group].push((target, index));
            }
        }
        for group in groups {
            match Link::of_group(source, group) {
                (link, None) => links.sound.push(link),
                (link, Some(fault)) => links.broken.push((link, fault)),
            }
        }
        links
    }
}

impl Link {
    /// From the entries that go to one target, with what is wrong with them.
    fn of_group(source: &Checkpoint, mut group: Vec<(Target, usize)>) -> (Self, Option<String>) {
        group.sort_by_key(|(target, _)| target.expert);
        let (first, entry) = &group[0];
        let mut link = Self {
            name: source.entries[*entry].name.to_string(),
            sources: group.iter().map(|(_, entry)| *entry).collect(),
            target: first.name.clone(),
            steps: Vec::new(),
            change: first.change,
        };
        let mut fault = first.step.as_ref().err().map(ToString::to_string);
        if let Some(expert) = first.expert {
            link.name = link.name.replace(&format!("experts.{expert}."), "experts.*.");
            link.steps.push(LayoutStep::Stack(group.len()));
            // With an expert missing, the others would be stacked in the wrong places.
            if let Some((place, _)) = (0..).zip(&group).find(|(place, (own, _))| own.expert != Some(*place)) {
                fault = Some(format!("expert {place} is missing"));
            }
        } else if let Some((_, other)) = group.get(1) {
            fault = Some(format!("{} is the same tensor under another name", source.entries[*other].name));
        }
        let is_transposed_already =
            first.change == Conversion::Transpose && is_packed_transposed(source, &source.entries[*entry]);
        if !is_transposed_already {
            link.steps.extend(first.step.iter().flatten());
        }
        (link, fault)
    }

    /// Its values, laid out as the target has them.
    pub fn tensor(&self, source: &Checkpoint) -> Result<Tensor> {
        let parts = self.sources.iter().map(|&entry| source.tensor(entry)).collect::<Result<_>>()?;
        self.lay_out(parts).about(&self.name)
    }

    /// The shape of [`Self::tensor`], even where the values cannot be read.
    pub(super) fn shape(&self, source: &Checkpoint) -> Result<Shape> {
        let blank = |&entry: &usize| Tensor::constant(&source.entries[entry].shape, 0.0);
        Ok(self.lay_out(self.sources.iter().map(blank).collect())?.shape().into())
    }

    fn lay_out(&self, mut parts: Vec<Tensor>) -> Result<Tensor> {
        let is_stacked = matches!(self.steps[..], [LayoutStep::Stack(_), ..]);
        let mut tensor = if is_stacked { stacked(parts)? } else { parts.swap_remove(0) };
        for step in &self.steps {
            tensor = step.apply(&tensor)?;
        }
        Ok(tensor)
    }
}

/// Links the tensors of `source`, under the names of transformers, to those that `gguf` has.
/// There are none if its architecture has no table.
pub fn mapping(source: &Checkpoint, gguf: &Checkpoint) -> Mapping {
    let mut translator = Translator::for_gguf(gguf);
    if let Some(config) = Config::of(source).filter(|_| translator.heads.is_none()) {
        translator = Translator::new(translator.family, &Settings::of_config(&config));
    }
    let targets: HashMap<&str, &Entry> = gguf.entries.iter().map(|entry| (&*entry.name, entry)).collect();
    let Links { mut sound, broken, .. } = translator.links(source, |name| targets.contains_key(name));
    for link in &mut sound {
        let from = &source.entries[link.sources[0]];
        let to = targets[&*link.target];
        link.steps.extend(match link.change {
            Conversion::Vocabulary => vocabulary_step(from, gguf, to),
            Conversion::Positions => positions_step(source, from, to),
            _ => None,
        });
    }
    let mut caveats = Vec::new();
    if let Some((link, fault)) = broken.first() {
        let others = if broken.len() > 1 { " and others were" } else { " was" };
        caveats.push(format!("{}{others} not paired by name: {fault}", link.name));
    }
    Mapping { links: sound, caveats }
}

/// Rows may be padded with zeros, or cut to the tokenizer's size. Any other cut is a fault, and stays visible.
pub fn vocabulary_step(from: &Entry, gguf: &Checkpoint, to: &Entry) -> Option<LayoutStep> {
    let (&[rows, columns], &[wanted, wanted_columns]) = (&from.shape[..], &to.shape[..]) else { return None };
    if rows == wanted || columns != wanted_columns || !has_gguf_names(gguf) {
        return None;
    }
    let tokens = Settings::of_gguf(&gguf.metadata).count(key::TOKENS);
    (wanted > rows || tokens == Some(wanted)).then_some(LayoutStep::Rows(wanted))
}

fn positions_step(source: &Checkpoint, from: &Entry, to: &Entry) -> Option<LayoutStep> {
    let skipped = source.config()["pad_token_id"].as_u64()?.saturating_add(1);
    (from.shape.first()?.checked_sub(skipped)? == *to.shape.first()?).then_some(LayoutStep::SkipRows(skipped))
}
