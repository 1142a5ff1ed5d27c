//! The type that each recipe wants for each weight, before rows are checked against its blocks.
//!
//! A recipe's name is a promise to those who download a model, so these are llama-quantize's outcomes
//! exactly, with its exceptions for particular models.

use super::as_is::needs_as_is;
use super::recipe::Recipe::{self, *};
use super::role::WeightRole;
use crate::checkpoint::Checkpoint;
use crate::conversion::block_of;
use crate::description::Dimensions;
use crate::dtype::DType;
use crate::format::{Entry, gguf};
use crate::importance::setting;

/// Weights that always get Q8_0: the start of an architecture's name, and parts of tensor names.
const ALWAYS_EIGHT_BITS: [(&str, &[&str]); 2] = [
    ("glm5", &["attn_q_a", "attn_q_b", "nextn.eh_proj"]),
    ("muse-spark", &["ffn_latent", "attn_gate.weight"]),
];

/// A place among the layers, or among the weights of one role.
#[derive(Clone, Copy)]
struct Depth {
    index: u64,
    count: u64,
}

impl Depth {
    fn is_in_first(self, parts: u64) -> bool {
        self.index < self.count / parts
    }

    /// Returns whether llama-quantize gives more bits here: in the first and last eighths, and at every third position
    /// between them.
    fn is_favoured(self) -> bool {
        let eighth = self.count / 8;
        self.index < eighth
            || self.index >= self.count.saturating_mul(7) / 8
            || (self.index - eighth) % 3 == 2
    }
}

pub(super) struct RecipeRules<'a> {
    recipe: Recipe,
    has_matrix: bool,
    architecture: &'a str,
    layers: u64,
    experts: u64,
    /// Four or more query heads share each value head, which makes the values small and sensitive.
    shares_values_widely: bool,
    /// One of the models that llama.cpp labels 70B.
    is_70b: bool,
}

/// Returns the type that `recipe` wants for each entry, or `None` for an entry that is not quantized.
pub(super) fn wanted_types(model: &Checkpoint, recipe: Recipe, has_matrix: bool) -> Vec<Option<DType>> {
    let rules = RecipeRules::new(model, recipe, has_matrix);
    let roles: Vec<WeightRole> =
        model.entries.iter().map(|entry| WeightRole::of(model, &entry.name)).collect();
    let mut order: Vec<usize> = (0..roles.len()).collect();
    order.sort_by_cached_key(|&index| (block_of(&model.entries[index].name), &*model.entries[index].name));

    let mut values =
        Depth { index: 0, count: roles.iter().filter(|&&role| role == WeightRole::Value).count() as u64 };
    let mut downs = Depth { index: 0, count: rules.layers };
    let mut wanted = vec![None; roles.len()];
    for index in order {
        let entry = &model.entries[index];
        if needs_as_is(model, entry) {
            continue;
        }
        let dtype = rules.type_of(roles[index], &entry.shape, values, rules.depth_of_down(entry, downs));
        wanted[index] = Some(if rules.is_always_eight_bits(&entry.name) { DType::Q8_0 } else { dtype });
        values.index += u64::from(roles[index] == WeightRole::Value);
        downs.index += u64::from(roles[index] == WeightRole::Down);
    }
    wanted
}

impl<'a> RecipeRules<'a> {
    fn new(model: &'a Checkpoint, recipe: Recipe, has_matrix: bool) -> Self {
        let stated = |key| setting(model, key);
        let sizes =
            ["block_count", "attention.head_count", "attention.head_count_kv", "expert_count"].map(stated);
        Self::of_sizes(model.metadata.text(gguf::ARCHITECTURE).unwrap_or(""), sizes, recipe, has_matrix)
    }

    /// Creates the rules for a model that has not been converted yet, assuming no importance matrix.
    pub(super) fn of_dimensions(architecture: &'a str, dimensions: &Dimensions, recipe: Recipe) -> Self {
        let sizes = [dimensions.layers, dimensions.heads, dimensions.key_value_heads, dimensions.experts];
        Self::of_sizes(architecture, sizes, recipe, false)
    }

    fn of_sizes(architecture: &'a str, sizes: [Option<u64>; 4], recipe: Recipe, has_matrix: bool) -> Self {
        let [layers, heads, value_heads, experts] = sizes;
        let (layers, heads) = (layers.unwrap_or(0), heads.unwrap_or(0));
        let value_heads = value_heads.unwrap_or(heads);
        let is_70b = match architecture {
            "llama" => layers == 80 && heads != value_heads,
            "qwen2" | "deci" | "olmo" => layers == 80,
            "jais2" => layers == 68,
            _ => false,
        };
        Self {
            recipe,
            has_matrix,
            architecture,
            layers,
            experts: experts.unwrap_or(0),
            shares_values_widely: heads.checked_div(value_heads).is_some_and(|sharing| sharing >= 4),
            is_70b,
        }
    }

    /// The type of a weight in a model where each layer has one weight of each role.
    pub(super) fn type_in_layer(&self, role: WeightRole, shape: &[u64], layer: u64) -> DType {
        let depth = Depth { index: layer, count: self.layers };
        self.type_of(role, shape, depth, depth)
    }

    fn type_of(&self, role: WeightRole, shape: &[u64], among_values: Depth, among_downs: Depth) -> DType {
        let special = match role {
            WeightRole::Head => Some(self.head(shape)),
            WeightRole::Value => self.value(among_values),
            WeightRole::Key => self.has_eight_experts().then_some(DType::Q8_0),
            WeightRole::AttentionOutput => self.attention_output(),
            WeightRole::Down => self.down(among_downs),
            WeightRole::Embedding
            | WeightRole::Query
            | WeightRole::Gate
            | WeightRole::Up
            | WeightRole::Other => None,
        };
        special.unwrap_or(self.recipe.main_type())
    }

    fn is_falcon(&self) -> bool {
        self.architecture == "falcon"
    }

    /// Returns whether the model has eight experts, like Mixtral. Attention is then so small a part of the model that
    /// more bits there cost little.
    fn has_eight_experts(&self) -> bool {
        self.experts == 8
    }

    fn is_always_eight_bits(&self, name: &str) -> bool {
        let own = ALWAYS_EIGHT_BITS.iter().filter(|(start, _)| self.architecture.starts_with(start));
        own.flat_map(|(_, parts)| *parts).any(|part| name.contains(part))
    }

    fn head(&self, shape: &[u64]) -> DType {
        if self.recipe == Q8_0 || self.is_falcon() || !self.recipe.main_type().fits_rows(shape) {
            return DType::Q8_0;
        }
        DType::Q6_K
    }

    fn value(&self, depth: Depth) -> Option<DType> {
        if self.has_eight_experts() {
            return Some(DType::Q8_0);
        }
        let dtype = match self.recipe {
            Q2_K if self.shares_values_widely => DType::Q4_K,
            Q2_K => DType::Q3_K,
            Q3_K_M if depth.index < 2 => DType::Q5_K,
            Q3_K_M => DType::Q4_K,
            Q3_K_L => DType::Q5_K,
            IQ4_NL | IQ4_XS if self.shares_values_widely => DType::Q5_K,
            Q4_K_S if depth.index < 4 => DType::Q5_K,
            Q4_K_M | Q5_K_M if depth.is_favoured() => DType::Q6_K,
            other => other.main_type(),
        };
        let is_raised = self.is_70b && matches!(dtype, DType::Q3_K | DType::Q4_K);
        Some(if is_raised { DType::Q5_K } else { dtype })
    }

    fn attention_output(&self) -> Option<DType> {
        if self.is_falcon() {
            return (self.recipe == Q3_K_L).then_some(DType::Q4_K);
        }
        if self.has_eight_experts() {
            let is_raised = matches!(self.recipe, Q2_K | Q3_K_S | Q3_K_M | Q4_K_S | Q4_K_M | IQ4_NL | IQ4_XS);
            return is_raised.then_some(DType::Q5_K);
        }
        match self.recipe {
            Q2_K => Some(DType::Q3_K),
            Q3_K_M => Some(DType::Q4_K),
            Q3_K_L => Some(DType::Q5_K),
            _ => None,
        }
    }

    /// Returns the depth of a down projection. A layer with experts may have several, so there the depth comes from the
    /// name rather than from counting.
    fn depth_of_down(&self, entry: &Entry, counted: Depth) -> Depth {
        match block_of(&entry.name) {
            Some(layer) if self.experts > 1 => Depth { index: layer, count: self.layers },
            _ => counted,
        }
    }

    fn down(&self, depth: Depth) -> Option<DType> {
        if self.is_falcon() && matches!(self.recipe, Q3_K_M | Q3_K_L | Q4_K_S | Q4_K_M) {
            return self.falcon_down(depth);
        }
        match self.recipe {
            Q2_K => Some(DType::Q3_K),
            Q3_K_M if depth.is_in_first(16) => Some(DType::Q5_K),
            Q3_K_M => Some(DType::Q4_K),
            Q3_K_L => Some(DType::Q5_K),
            Q4_K_S if depth.is_in_first(8) => Some(DType::Q5_K),
            Q4_K_M | Q5_K_M if depth.is_favoured() => Some(DType::Q6_K),
            IQ4_NL | IQ4_XS if depth.is_in_first(8) && !self.has_matrix => Some(DType::Q5_K),
            Q4_0 if depth.is_in_first(8) && self.has_matrix => Some(DType::Q4_1),
            Q5_0 if depth.is_in_first(8) && self.has_matrix => Some(DType::Q5_1),
            _ => None,
        }
    }

    fn falcon_down(&self, depth: Depth) -> Option<DType> {
        match self.recipe {
            Q3_K_M if depth.is_in_first(16) => Some(DType::Q5_K),
            Q3_K_M if depth.is_favoured() => Some(DType::Q4_K),
            Q3_K_L => Some(DType::Q4_K),
            Q4_K_M if depth.is_in_first(16) => Some(DType::Q6_K),
            Q4_K_M if depth.is_favoured() => Some(DType::Q5_K),
            _ => None,
        }
    }
}
