//! Holds a GGUF to its own keys, and to what llama.cpp needs of its architecture.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use serde_json::{Map, Value as Json};

use super::keys::{Keys, key};
use super::loading;
use crate::atlas::converter::{Architecture, KeyFormula, KeyScope};
use crate::check::{Findings, by_role, mismatch, unloadable};
use crate::checkpoint::Checkpoint;
use crate::checkpoint::companions::tokenizer;
use crate::description::{GGUF_EMBEDDING, has_gguf_names};
use crate::display::human;
use crate::format::{Entry, Problem, gguf, listed_under, quotable};
use crate::tokens;

/// The tensors of each role, such as `blk.#.attn_q.weight`, by their layer. Those outside the layers count as layer 0.
type Roles<'a> = BTreeMap<String, BTreeMap<u64, &'a Entry>>;

struct CheckedGguf<'a> {
    checkpoint: &'a Checkpoint,
    name: &'a str,
    architecture: Architecture,
    keys: Keys,
    roles: Roles<'a>,
}

/// This reads only the header.
pub fn check_gguf(checkpoint: &Checkpoint) -> Findings {
    let metadata = &checkpoint.metadata;
    let mut findings = Findings::default();
    // Adapters, projectors and importance matrices have the names of a model, and only some of its tensors.
    let is_model = metadata.text(gguf::KIND).is_none_or(|kind| kind == gguf::MODEL_KIND)
        && metadata.get("adapter.type").is_none();
    if !is_model {
        return findings;
    }
    findings.problems.extend(loading::of_vocabulary(metadata));
    let keys = Keys::of_gguf(metadata);
    // The loss of a whole file is an error of its own.
    if keys.0.is_empty() || !has_gguf_names(checkpoint) || checkpoint.require_all_files(&[]).is_err() {
        return findings;
    }
    let name = metadata.text(gguf::ARCHITECTURE).unwrap_or_default();
    let architecture = Architecture::of(name);
    let keys = keys.with_defaults(&architecture);
    findings.problems.extend(loading::of_keys(metadata, &keys));
    findings.problems.extend(loading::of_layers(checkpoint, &keys, architecture.is_known()));
    findings.problems.extend(tokens::gguf_loading_problems(metadata, architecture.is_known()));
    if !architecture.is_known() {
        findings.problems.extend(loading::of_embedding(checkpoint, &keys));
        let name = quotable(name);
        findings
            .unchecked
            .push(format!("which keys and tensors it needs, and their shapes ({name} is not in the atlas)"));
        return findings;
    }
    findings.problems.extend(loading::of_tensor_types(checkpoint));
    let model = CheckedGguf { checkpoint, name, roles: roles(checkpoint, &keys), architecture, keys };
    let strangers = model.strangers();
    findings.problems.extend(model.missing_keys());
    findings.problems.extend(model.missing_tensors(strangers.is_some()));
    findings.problems.extend(model.refused_tensors().chain(strangers));
    model.check_shapes(&mut findings);
    findings
}

/// Layers that draft further tokens have tensors of their own, and llama.cpp runs a model without them.
fn roles<'a>(checkpoint: &'a Checkpoint, keys: &Keys) -> Roles<'a> {
    let first_draft = keys.main_layers().filter(|_| keys.count(key::DRAFT_LAYERS) > Some(0));
    let mut roles = Roles::new();
    for entry in &checkpoint.entries {
        let in_layer = entry.name.split_once("blk.").and_then(|(stack, rest)| {
            let (layer, role) = rest.split_once('.')?;
            Some((format!("{stack}blk.#.{role}"), layer.parse().ok()?))
        });
        let (role, layer) = in_layer.unwrap_or((entry.name.to_string(), 0));
        if first_draft.is_none_or(|first| layer < first) {
            roles.entry(role).or_default().insert(layer, entry);
        }
    }
    roles
}

impl CheckedGguf<'_> {
    fn layers_with(&self, role: &str) -> impl Iterator<Item = u64> {
        self.roles.get(role).into_iter().flat_map(BTreeMap::keys).copied()
    }

    fn has(&self, role: &str, layer: u64) -> bool {
        self.roles.get(role).is_some_and(|layers| layers.contains_key(&layer))
    }

    fn missing_keys(&self) -> Vec<Problem> {
        // llama.cpp takes 0 for these, and then refuses the tensors whose shapes they give.
        let gives_a_shape = |key: &&str| {
            let variable = key.replace('.', "_");
            let mut shapes = self.roles.keys().filter_map(|role| self.architecture.shapes.get(&**role));
            self.keys.get(key).is_none() && shapes.any(|shape| shape.settings().any(|name| name == variable))
        };
        let sizes = [key::HEADS, key::INNER].into_iter().filter(gives_a_shape);
        let required =
            self.architecture.required_keys.iter().copied().filter(|key| self.keys.get(key).is_none());
        let missing = BTreeSet::from_iter(required.chain(sizes));
        let problem = |key| {
            let message = format!("it lacks the key {}.{key}", self.name);
            // The file is then as the converter wrote it, and the fault lies between that and llama.cpp.
            if self.architecture.dropped_keys.contains(&key) {
                return unloadable(format!("{message}, without which llama.cpp refuses it"));
            }
            mismatch(message)
        };
        missing.into_iter().map(problem).collect()
    }

    /// With `has_strangers`, a tensor that no layer has may be there in a form that an older converter wrote.
    fn missing_tensors(&self, has_strangers: bool) -> Vec<Problem> {
        let mut needs: Vec<(&str, BTreeSet<u64>)> = Vec::new();
        for &role in &self.architecture.always {
            let layers = match role.split_once('#') {
                Some((stack, _)) => {
                    let in_stack = self.roles.keys().filter(|own| own.starts_with(stack));
                    in_stack.flat_map(|own| self.layers_with(own)).collect()
                }
                None => BTreeSet::from([0]),
            };
            needs.push((role, layers));
        }
        for group in &self.architecture.together {
            let layers: BTreeSet<u64> = group.iter().flat_map(|role| self.layers_with(role)).collect();
            needs.extend(group.iter().map(|&role| (role, layers.clone())));
        }
        let mut faults: BTreeMap<&str, Vec<(String, String)>> = BTreeMap::new();
        for (role, layers) in needs {
            let may_be_absent =
                self.architecture.optional.contains(role) || has_strangers && role.contains('#');
            if may_be_absent && !self.roles.contains_key(role) {
                continue;
            }
            let stand_ins = self.architecture.stand_ins.iter().filter(|(_, replaced)| *replaced == role);
            let is_missing = |&layer: &u64| {
                !self.has(role, layer) && !stand_ins.clone().any(|(stand_in, _)| self.has(stand_in, layer))
            };
            let fault = |layer: u64| {
                (
                    role.replace('#', &layer.to_string()),
                    "it is missing, though the settings call for it".into(),
                )
            };
            faults.insert(role, layers.into_iter().filter(is_missing).map(fault).collect());
        }
        by_role(faults.into_values().flatten().collect())
    }

    fn refused_tensors(&self) -> impl Iterator<Item = Problem> {
        let present = self.architecture.refused.iter().filter(|role| self.roles.contains_key(**role));
        present.map(|role| {
            mismatch("llama.cpp has only the embedding as a head for this family".into()).of(role)
        })
    }

    /// The tensors that neither the converter nor llama.cpp knows. A newer llama.cpp may, so this is only a warning.
    fn strangers(&self) -> Option<Problem> {
        let Architecture { shapes, optional, stand_ins, refused, .. } = &self.architecture;
        let known =
            shapes.keys().chain(optional).chain(refused).chain(stand_ins.iter().flat_map(|(a, b)| [a, b]));
        // A weight may come with a bias or with scales, and llama.cpp looks for those in any architecture.
        let stem = |role: &str| role.rsplit_once('.').map_or(role, |(stem, _)| stem).to_owned();
        let stems: BTreeSet<String> = known.map(|role| stem(role)).collect();
        let unknown = self.roles.iter().filter(|(role, _)| !stems.contains(&stem(role)));
        let names = unknown.flat_map(|(_, layers)| layers.values()).map(|entry| &*entry.name);
        listed_under("llama.cpp refuses a model with tensors that its family has no place for", names)
            .map(unloadable)
    }

    fn check_shapes(&self, findings: &mut Findings) {
        let mut scopes: HashMap<u64, KeyScope> = HashMap::default();
        let mut unchecked = Vec::new();
        for (role, layers) in &self.roles {
            let mut faults = Vec::new();
            let mut is_checked = true;
            for (&layer, entry) in layers {
                let scope = scopes.entry(layer).or_insert_with(|| self.sizes(layer));
                let formula = self.architecture.shapes.get(&**role);
                let wanted = formula.and_then(|formula| wanted_shape(*formula, scope)).unwrap_or_default();
                is_checked &= !wanted.is_empty() && !wanted.contains(&None);
                faults
                    .extend(shape_fault(&entry.shape, &wanted).map(|fault| (entry.name.to_string(), fault)));
            }
            findings.problems.extend(by_role(faults));
            // A comparison with the model's config checks the factors of a rope.
            if !is_checked && !super::rope::TENSORS.contains(&&**role) {
                unchecked.push(quotable(role));
            }
        }
        if !unchecked.is_empty() {
            findings.unchecked.push(format!("the shapes of {}", human::some_of(unchecked.iter(), 4)));
        }
    }

    /// The keys that are whole numbers, each at its value for `layer`, under the names that shapes use.
    fn sizes(&self, layer: u64) -> KeyScope {
        let mut sizes = Map::new();
        for (name, value) in &self.keys.0 {
            let of_layer = || value.as_array()?.get(layer as usize)?.whole_number();
            sizes.extend(
                value.whole_number().or_else(of_layer).map(|size| (name.replace('.', "_"), size.into())),
            );
        }
        let tokens = self.checkpoint.metadata.array(tokenizer::key::TOKENS).map(|tokens| tokens.len() as u64);
        let rows = || self.roles.get(GGUF_EMBEDDING)?.get(&0)?.shape.first().copied();
        let tokens = tokens.or(self.keys.count(key::TOKENS)).or_else(rows);
        sizes.extend(tokens.map(|tokens| (key::TOKENS.into(), tokens.into())));
        KeyScope::new(&sizes)
    }
}

fn wanted_shape(formula: KeyFormula, sizes: &KeyScope) -> Option<Vec<Option<u64>>> {
    Some(formula.value(sizes)?.as_array()?.iter().map(Json::as_u64).collect())
}

/// A length that is not known is taken as it is found.
fn shape_fault(shape: &[u64], wanted: &[Option<u64>]) -> Option<String> {
    if wanted.is_empty() {
        return None;
    }
    // ggml gives every tensor four axes, by putting ones before its own.
    let found = |from_end: usize| shape.iter().rev().nth(from_end).copied().unwrap_or(1);
    let mut full: Vec<u64> =
        wanted.iter().rev().enumerate().map(|(from_end, length)| length.unwrap_or(found(from_end))).collect();
    full.reverse();
    let ones = |shape: &[u64]| shape.iter().take_while(|&&length| length == 1).count();
    (shape[ones(shape)..] != full[ones(&full)..]).then(|| {
        format!("its shape is {}, but the settings give {}", human::shape(shape), human::shape(&full))
    })
}
