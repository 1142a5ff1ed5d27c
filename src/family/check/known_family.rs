//! Holds a model to its family's table: every tensor there, and in the shape that the settings give.

use std::collections::BTreeSet;

use foldhash::{HashMap, HashSet};

use super::{LIKEWISE, NO_HEAD, layer_problems, mismatch};
use crate::checkpoint::Checkpoint;
use crate::error::{Result, failure};
use crate::family::config::Config;
use crate::family::mapping::Links;
use crate::family::names::{GGUF_EMBEDDING, GGUF_HEAD, NameParts, block_of, filled, unwrapped};
use crate::family::settings::{Settings, key};
use crate::family::table::{Bias, Conversion, Family, Head, Layers, Rule};
use crate::format::Problem;
use crate::human;
use crate::shape::Shape;

/// llama.cpp takes either side in place of the other.
const STAND_INS: &[(&str, &str)] = &[
    ("attn_q.", "attn_qkv."),
    ("attn_k.", "attn_qkv."),
    ("attn_v.", "attn_qkv."),
    ("attn_qkv.", "attn_q."),
    ("ffn_gate_exps.", "ffn_gate_up_exps."),
    ("ffn_up_exps.", "ffn_gate_up_exps."),
];

/// A tensor of the model: its own name, and its shape as llama.cpp holds it.
struct Held<'a> {
    name: &'a str,
    shape: Result<Shape>,
}

/// A model in either format, under GGUF's names.
struct Holdings<'a> {
    family: &'a Family,
    settings: &'a Settings,
    held: HashMap<&'a str, Held<'a>>,
    /// What the names of transformers start with. `None` for a GGUF.
    prefix: Option<&'a str>,
    /// The names that need not be there.
    excused: HashSet<String>,
}

pub(super) fn of_gguf(checkpoint: &Checkpoint, family: &Family, settings: &Settings) -> Vec<Problem> {
    let mut holdings = Holdings::new(family, settings, None);
    for entry in &checkpoint.entries {
        holdings.add(&entry.name, &entry.name, Ok(entry.shape.clone()));
        for (replaced, stand_in) in STAND_INS.iter().filter(|(_, stand_in)| entry.name.contains(stand_in)) {
            holdings.excused.insert(entry.name.replace(stand_in, replaced));
        }
    }
    if family.head != Head::Required {
        holdings.excused.insert(GGUF_HEAD.into());
    }
    holdings.problems()
}

/// Of a transformers model, with its `links` to GGUF's names.
pub(in crate::family) fn against_table(
    checkpoint: &Checkpoint,
    config: &Config,
    family: &Family,
    settings: &Settings,
    links: &Links,
) -> Vec<Problem> {
    let in_layer = links.sound.iter().find(|link| block_of(&link.target).is_some());
    let prefix = in_layer.and_then(|link| link.name.strip_suffix(unwrapped(&link.name)));
    let mut holdings = Holdings::new(family, settings, Some(prefix.unwrap_or_default()));
    for link in &links.sound {
        holdings.add(&link.target, &link.name, link.shape(checkpoint));
    }
    for (link, fault) in &links.broken {
        holdings.add(&link.target, &link.name, Err(failure!("{fault}")));
    }
    let is_tied = config.is_tied() != Some(false);
    if is_tied || !config.predicts_tokens() {
        holdings.excused.insert(GGUF_HEAD.into());
    }
    if is_tied && holdings.held.contains_key(GGUF_HEAD) {
        holdings.excused.insert(GGUF_EMBEDDING.into());
    }
    holdings.problems()
}

/// Whether `rule` applies in `layer`.
pub(in crate::family) fn is_in_layer(rule: &Rule, settings: &Settings, layer: Option<u64>) -> bool {
    let has_experts = layer.is_some_and(|layer| settings.has_experts_in(layer));
    rule.layers == Layers::All || has_experts == (rule.layers == Layers::WithExperts)
}

impl<'a> Holdings<'a> {
    fn new(family: &'a Family, settings: &'a Settings, prefix: Option<&'a str>) -> Self {
        Self { family, settings, held: HashMap::default(), prefix, excused: HashSet::default() }
    }

    fn add(&mut self, target: &'a str, name: &'a str, shape: Result<Shape>) {
        self.held.insert(target, Held { name, shape });
    }

    fn problems(&self) -> Vec<Problem> {
        let present: BTreeSet<u64> = self.held.keys().filter_map(|name| block_of(name)).collect();
        let Some(stated) = self.settings.count(key::LAYERS) else { return Vec::new() };
        let mut problems = layer_problems(&present, stated, 0);
        for rule in self.family.rules().filter(|rule| !rule.shape.is_empty()) {
            // A tensor outside the layers is looked for once.
            let mut layers: Vec<u64> = vec![0];
            if rule.target.contains('#') {
                layers = present.range(..stated).copied().collect();
                layers.retain(|&layer| is_in_layer(rule, self.settings, Some(layer)));
            }
            problems.extend(self.of_rule(rule, "weight", &layers));
            if rule.bias != Bias::Never {
                problems.extend(self.of_rule(rule, "bias", &layers));
            }
        }
        problems
    }

    /// At most one problem for all `layers` that lack the tensor, and one for all that have it misshapen.
    fn of_rule(&self, rule: &Rule, leaf: &str, layers: &[u64]) -> Vec<Problem> {
        let is_required = leaf == "weight" || rule.has_bias(self.settings);
        let mut missing = Vec::new();
        let mut misshapen = Vec::new();
        for &layer in layers {
            let target = filled(rule.target, layer, leaf);
            if let Some(held) = self.held.get(&*target) {
                if let Some(fault) = self.shape_fault(rule, leaf, held) {
                    misshapen.push((held.name.to_string(), fault));
                }
            } else if is_required && !self.excused.contains(&target) {
                let is_untied_head = target == GGUF_HEAD && self.prefix.is_some();
                let fault =
                    if is_untied_head { NO_HEAD } else { "it is missing, though the settings call for it" };
                missing.push((self.own_name(rule, layer, leaf), fault.into()));
            }
        }
        [missing, misshapen].into_iter().filter_map(as_one).collect()
    }

    /// What this model would call a tensor that it lacks.
    fn own_name(&self, rule: &Rule, layer: u64, leaf: &str) -> String {
        let target = filled(rule.target, layer, leaf);
        let Some(prefix) = self.prefix else { return target };
        if target == GGUF_HEAD {
            return filled(rule.source, layer, leaf);
        }
        // Of several spellings, the one that another layer has, or else the family's first.
        let other_layer = if layer == 0 { 1 } else { 0 };
        let pattern = match self.held.get(&*filled(rule.target, other_layer, leaf)) {
            Some(held) => NameParts::of(&held.name.replace('*', "0")).pattern,
            None => {
                self.family.rules().find(|other| other.target == rule.target).unwrap_or(rule).source.into()
            }
        };
        format!("{prefix}{}", filled(&pattern, layer, leaf))
    }

    fn shape_fault(&self, rule: &Rule, leaf: &str, held: &Held) -> Option<String> {
        let shape = match &held.shape {
            Ok(shape) => shape,
            Err(fault) => return Some(fault.to_string()),
        };
        let dims = if leaf == "bias" { &rule.shape[..1] } else { rule.shape };
        // A length that the settings do not give is taken as it is found.
        let found = |axis: usize| shape.get(axis).copied().filter(|_| shape.len() == dims.len());
        let lengths = dims.iter().enumerate().map(|(axis, &dim)| self.settings.dim(dim).or(found(axis)));
        let mut wanted: Shape = lengths.collect::<Option<_>>()?;
        // ggml gives every tensor four axes, by putting ones before its own.
        let is_same_to_ggml = without_leading_ones(shape) == without_leading_ones(&wanted);
        if *shape == wanted || self.prefix.is_none() && is_same_to_ggml {
            return None;
        }
        let mut shape = shape.clone();
        if rule.change == Conversion::Transpose && self.prefix.is_some() {
            shape.reverse();
            wanted.reverse();
        }
        Some(format!(
            "its shape is {}, but the settings give {}",
            human::shape(&shape),
            human::shape(&wanted)
        ))
    }
}

fn without_leading_ones(shape: &[u64]) -> &[u64] {
    &shape[shape.iter().take_while(|&&length| length == 1).count()..]
}

/// The first of `faults`, which are names with what is wrong, and the names of the others.
fn as_one(faults: Vec<(String, String)>) -> Option<Problem> {
    let ((name, fault), others) = faults.split_first()?;
    let mut message = fault.clone();
    if !others.is_empty() {
        message += &format!("{LIKEWISE}{}", human::some_of(others.iter().map(|(name, _)| name), 3));
    }
    Some(Problem { count: Some(faults.len() as u64), ..mismatch(message).of(name) })
}
