//! Holds a model to its family's table: every tensor there, and in the shape that the settings give.

use std::collections::BTreeSet;

use foldhash::{HashMap, HashSet};

use super::{layer_problems, mismatch};
use crate::checkpoint::Checkpoint;
use crate::error::Result;
use crate::family::config::Config;
use crate::family::mapping::Links;
use crate::family::names::{GGUF_EMBEDDING, GGUF_HEAD, Parts, block_of, filled, unwrapped};
use crate::family::settings::{Settings, key};
use crate::family::table::{Bias, Change, Family, Head, Layers, Rule};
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
struct Inventory<'a> {
    settings: &'a Settings,
    held: HashMap<&'a str, Held<'a>>,
    /// What the names of transformers start with. `None` for a GGUF.
    prefix: Option<&'a str>,
    /// The names that need not be there.
    excused: HashSet<String>,
}

pub(super) fn of_gguf(checkpoint: &Checkpoint, family: &Family, settings: &Settings) -> Vec<Problem> {
    let mut inventory =
        Inventory { settings, held: HashMap::default(), prefix: None, excused: HashSet::default() };
    for entry in &checkpoint.entries {
        inventory.held.insert(&entry.name, Held { name: &entry.name, shape: Ok(entry.shape.clone()) });
        for (replaced, stand_in) in STAND_INS.iter().filter(|(_, stand_in)| entry.name.contains(stand_in)) {
            inventory.excused.insert(entry.name.replace(stand_in, replaced));
        }
    }
    if family.head != Head::Required {
        inventory.excused.insert(GGUF_HEAD.into());
    }
    let mut problems = inventory.problems(family);
    let required = [key::CONTEXT, key::WIDTH, key::HEADS, key::INNER];
    for key in required.iter().filter(|key| settings.get(key).is_none()) {
        problems.push(mismatch(format!("it lacks the key {}.{key}", family.architecture)));
    }
    if settings.get(key::RMS_EPSILON).or(settings.get(key::EPSILON)).is_none() {
        problems.push(mismatch("it lacks the key for the epsilon of its norms".into()));
    }
    problems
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
    let prefix =
        in_layer.map_or("", |link| link.name.strip_suffix(unwrapped(&link.name)).unwrap_or_default());
    let mut inventory =
        Inventory { settings, held: HashMap::default(), prefix: Some(prefix), excused: HashSet::default() };
    for link in &links.sound {
        inventory.held.insert(&link.target, Held { name: &link.name, shape: link.shape(checkpoint) });
    }
    for (link, fault) in &links.broken {
        inventory
            .held
            .insert(&link.target, Held { name: &link.name, shape: Err(crate::error::failure!("{fault}")) });
    }
    let is_tied = config.is_tied() != Some(false);
    if is_tied || !config.predicts_tokens() {
        inventory.excused.insert(GGUF_HEAD.into());
    }
    if is_tied && inventory.held.contains_key(GGUF_HEAD) {
        inventory.excused.insert(GGUF_EMBEDDING.into());
    }
    inventory.problems(family)
}

/// Whether `rule` applies in `layer`.
pub(in crate::family) fn is_in_layer(rule: &Rule, settings: &Settings, layer: Option<u64>) -> bool {
    let has_experts = layer.is_some_and(|layer| settings.has_experts_in(layer));
    rule.layers == Layers::All || has_experts == (rule.layers == Layers::WithExperts)
}

impl Inventory<'_> {
    fn problems(&self, family: &Family) -> Vec<Problem> {
        let present: BTreeSet<u64> = self.held.keys().filter_map(|name| block_of(name)).collect();
        let stated = self.settings.count(key::LAYERS).unwrap_or(0);
        let mut problems = layer_problems(&present, stated, 0);
        for rule in family.rules().filter(|rule| !rule.shape.is_empty()) {
            let mut layers: Vec<u64> = vec![0];
            if rule.target.contains('#') {
                layers = present.range(..stated).copied().collect();
                layers.retain(|&layer| is_in_layer(rule, self.settings, Some(layer)));
            }
            problems.extend(self.of_rule(family, rule, "weight", &layers));
            if rule.bias != Bias::Never {
                problems.extend(self.of_rule(family, rule, "bias", &layers));
            }
        }
        problems
    }

    /// At most one problem for all `layers` that lack the tensor, and one for all that have it misshapen.
    fn of_rule(&self, family: &Family, rule: &Rule, leaf: &str, layers: &[u64]) -> Vec<Problem> {
        let is_required = match rule.bias {
            Bias::If(setting) if leaf == "bias" => self.settings.is_on(setting),
            _ => true,
        };
        let mut missing = Vec::new();
        let mut misshapen = Vec::new();
        for &layer in layers {
            let target = filled(rule.target, layer, leaf);
            if let Some(held) = self.held.get(&*target) {
                misshapen
                    .extend(self.shape_fault(rule, leaf, held).map(|fault| (held.name.to_string(), fault)));
            } else if is_required && !self.excused.contains(&target) {
                let is_head = target == GGUF_HEAD && self.prefix.is_some();
                let why = if is_head {
                    "the configuration says that the head is not tied"
                } else {
                    "its settings call for it"
                };
                missing
                    .push((self.own_name(family, rule, layer, leaf), format!("it is missing, though {why}")));
            }
        }
        [missing, misshapen].into_iter().filter_map(summary).collect()
    }

    /// What this model would call a tensor that it lacks.
    fn own_name(&self, family: &Family, rule: &Rule, layer: u64, leaf: &str) -> String {
        let Some(prefix) = self.prefix else { return filled(rule.target, layer, leaf) };
        if rule.target == "output" {
            return filled(rule.source, layer, leaf);
        }
        // Of several spellings, the one that another layer has, or else the first.
        let other_layer = self.held.get(&*filled(rule.target, u64::from(layer == 0), leaf));
        let pattern = other_layer.map(|held| Parts::of(&held.name.replace('*', "0")).pattern);
        let first =
            family.rules().find(|other| other.target == rule.target).map_or(rule.source, |it| it.source);
        format!("{prefix}{}", filled(pattern.as_deref().unwrap_or(first), layer, leaf))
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
        if shape.iter().filter(|&&length| length != 1).eq(wanted.iter().filter(|&&length| length != 1)) {
            return None;
        }
        let mut shape = shape.clone();
        if rule.change == Change::Transpose && self.prefix.is_some() {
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

/// The first of `faults`, which are names with what is wrong, and the names of the others.
fn summary(faults: Vec<(String, String)>) -> Option<Problem> {
    let ((name, fault), others) = faults.split_first()?;
    let mut message = fault.clone();
    if !others.is_empty() {
        message += &format!(". Likewise {}", human::some_of(others.iter().map(|(name, _)| name), 3));
    }
    Some(Problem { count: Some(faults.len() as u64), ..mismatch(message).of(name) })
}
