//! What every GGUF of one architecture has. In the names of tensors, `#` is the number of a layer.

use foldhash::{HashMap, HashSet};
use serde_json::Value as Json;

use super::formula::KeyFormula;
use super::text;

#[derive(Default)]
pub struct Architecture {
    /// A list of lengths, with null for one that is not known. It names the GGUF's keys with `_` in place of `.`.
    pub shapes: HashMap<&'static str, KeyFormula>,
    /// The tensors that every model has, in every layer.
    pub always: Vec<&'static str>,
    /// Groups of tensors of which a layer has all or none.
    pub together: Vec<Vec<&'static str>>,
    /// The tensors that llama.cpp has a place for, and may do without.
    pub optional: HashSet<&'static str>,
    /// A tensor that the converter makes on request, and one whose place it takes.
    pub stand_ins: Vec<(&'static str, &'static str)>,
    /// The tensors that other architectures have, and that llama.cpp has no place for in this one.
    pub refused: Vec<&'static str>,
    pub required_keys: Vec<&'static str>,
    /// Those of the required keys that the converter itself drops where a config leaves them to transformers.
    pub dropped_keys: Vec<&'static str>,
    /// What llama.cpp takes for a key that is absent.
    pub defaults: Vec<(&'static str, Json)>,
}

impl Architecture {
    /// For an architecture that is not in the atlas, only what holds in all of them.
    pub fn of(name: &str) -> Self {
        let mut own = Self::default();
        for line in text::architecture_lines(name) {
            match line {
                ["shape", tensor, formula, ..] => _ = own.shapes.insert(tensor, KeyFormula(formula)),
                ["always", tensors, ..] => own.always.extend(tensors.split(' ')),
                ["together", tensors, ..] => own.together.push(tensors.split(' ').collect()),
                ["optional", tensors, ..] => own.optional.extend(tensors.split(' ')),
                ["stand_in", tensor, replaced, ..] => {
                    own.stand_ins.extend(replaced.split(' ').map(|replaced| (tensor, replaced)));
                }
                ["refused", tensor, ..] => own.refused.push(tensor),
                ["required", key, note, ..] => {
                    own.required_keys.push(key);
                    own.dropped_keys.extend((!note.is_empty()).then_some(key));
                }
                ["default", key, value, ..] => {
                    own.defaults.retain(|(old, _)| *old != key);
                    own.defaults.extend(value.parse().ok().map(|value| (key, value)));
                }
                _ => {}
            }
        }
        own
    }

    pub fn is_known(&self) -> bool {
        !self.shapes.is_empty()
    }
}
