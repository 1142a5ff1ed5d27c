//! The layers that PEFT's settings choose. PEFT loads no factor of any other layer.

use regex::Regex;
use serde_json::{Map, Value};

/// The value of `target_modules` that means every linear layer except the head.
const ALL_LINEAR: &str = "all-linear";

const GATE_AND_UP: &str = "gate_up_proj";
/// The tensors in which transformers 5 holds all experts of a layer, in the order in which their module has them.
const STACKS: &[&str] = &[GATE_AND_UP, "gate_proj", "up_proj", "down_proj"];
const WRAPPED: &str = ".base_layer";

pub(super) struct Targets {
    chosen: ModuleNames,
    excluded: ModuleNames,
    /// `target_parameters`: tensors that are adapted directly instead of through a layer.
    parameters: ModuleNames,
    /// `layers_to_transform`: the numbers of the adapted layers. Empty means all of them.
    depths: Vec<u64>,
    /// `layers_pattern`: the words that may precede a layer's number. If it is empty, the first number after two
    /// components is used.
    stacks: Vec<String>,
}

enum ModuleNames {
    /// The setting is absent, is `all-linear`, or is a pattern that only Python understands.
    Unknown,
    /// Whole names, or their last parts.
    Endings(foldhash::HashSet<String>),
    Pattern(Regex),
}

impl Targets {
    pub fn new(settings: &Map<String, Value>) -> Self {
        let setting = |key: &str| settings.get(key).unwrap_or(&Value::Null);
        let texts = |key: &str| one_or_many(setting(key)).iter().filter_map(Value::as_str).map(String::from);
        Self {
            chosen: ModuleNames::new(setting("target_modules")),
            excluded: ModuleNames::new(setting("exclude_modules")),
            parameters: ModuleNames::new(setting("target_parameters")),
            depths: one_or_many(setting("layers_to_transform")).iter().filter_map(Value::as_u64).collect(),
            stacks: texts("layers_pattern").collect(),
        }
    }

    /// Returns the tensor that the factors named `layer` adapt, if it is one of `target_parameters`.
    pub fn parameter(&self, layer: &str) -> Option<String> {
        // PEFT wraps a module once for each of its tensors, so the factors of the last are outermost.
        let module = layer.trim_end_matches(WRAPPED);
        let wrappers = (layer.len() - module.len()) / WRAPPED.len();
        let leaves = if module.ends_with("experts") { STACKS } else { &["weight"] };
        let own = leaves.iter().rev().map(|leaf| format!("{module}.{leaf}"));
        own.filter(|name| self.parameters.has(name) == Some(true)).nth(wrappers)
    }

    /// Returns the name of the setting that excludes `layer`, if one certainly does.
    pub fn excluding_setting(&self, layer: &str) -> Option<&'static str> {
        if self.parameters.has(layer) == Some(true) {
            return None;
        }
        if self.excluded.has(layer) == Some(true) {
            return Some("exclude_modules");
        }
        if self.chosen.has(layer) == Some(false) {
            return Some("target_modules");
        }
        // A pattern, or the layer's whole name, chooses it at any depth.
        let is_by_ending = matches!(&self.chosen, ModuleNames::Endings(endings) if !endings.contains(layer));
        let is_at_other_depth = self.depth_of(layer).is_some_and(|depth| !self.depths.contains(&depth));
        (is_by_ending && !self.depths.is_empty() && is_at_other_depth).then_some("layers_to_transform")
    }

    fn depth_of(&self, layer: &str) -> Option<u64> {
        let words: Vec<&str> = layer.split('.').collect();
        if self.stacks.is_empty() {
            return words.iter().skip(2).find_map(|word| word.parse().ok());
        }
        let depth_in = |stack: &String| {
            words.windows(2).filter(|two| two[0] == stack).find_map(|two| two[1].parse().ok())
        };
        self.stacks.iter().find_map(depth_in)
    }
}

impl ModuleNames {
    fn new(setting: &Value) -> Self {
        match setting {
            Value::String(pattern) if pattern != ALL_LINEAR => {
                Regex::new(&format!("^(?:{pattern})$")).map_or(Self::Unknown, Self::Pattern)
            }
            Value::Array(names) if !names.is_empty() => {
                Self::Endings(names.iter().filter_map(Value::as_str).map(String::from).collect())
            }
            _ => Self::Unknown,
        }
    }

    fn has(&self, layer: &str) -> Option<bool> {
        match self {
            Self::Unknown => None,
            Self::Pattern(pattern) => Some(pattern.is_match(layer)),
            Self::Endings(endings) => {
                let mut own = layer.match_indices('.').map(|(dot, _)| &layer[dot + 1..]).chain([layer]);
                Some(own.any(|ending| endings.contains(ending)))
            }
        }
    }
}

/// Returns whether a name from [`Targets::parameter`] is certainly a stack of experts.
pub(super) fn is_stack(parameter: &str) -> bool {
    parameter.rsplit('.').next().is_some_and(|leaf| STACKS.contains(&leaf))
}

fn one_or_many(setting: &Value) -> &[Value] {
    setting.as_array().map_or(std::slice::from_ref(setting), Vec::as_slice)
}
