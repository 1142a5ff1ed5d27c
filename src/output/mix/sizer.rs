//! The size that a recipe would give a model, from its headers alone. No conversion is planned for this, so it also
//! answers for a folder that cannot be converted.

use super::as_is::is_for_llama_cpp;
use super::role::WeightRole;
use super::rules::RecipeRules;
use super::{Choice, Recipe, by_recipe, fitting};
use crate::checkpoint::Checkpoint;
use crate::description::{Description, LayerKind, Projection, Sublayer, TensorFacts};
use crate::dtype::DType;
use crate::format::Entry;

pub struct Sizer<'a> {
    model: &'a Checkpoint,
    description: &'a Description,
    /// The entry that gives the logits.
    head: Option<usize>,
}

impl<'a> Sizer<'a> {
    pub fn of(model: &'a Checkpoint) -> Self {
        let description = Description::of(model);
        let own_head =
            description.own_head(model).filter(|&head| description.tensors[head].copy_of.is_none());
        Self { model, description, head: own_head.or_else(|| description.embedding(model)) }
    }

    /// Returns the size of the model's tensors in bytes, with every float stored in 16 bits.
    pub fn in_half_precision(&self) -> u64 {
        self.total(|_, entry| match entry.dtype() {
            Some(dtype) if dtype.is_integral() => entry.bytes,
            _ => DType::F16.bytes_for(entry.elements()),
        })
    }

    /// Returns the size of the model's tensors in bytes, with the types of `recipe`.
    pub fn in_recipe(&self, recipe: Recipe) -> u64 {
        if is_for_llama_cpp(self.model) {
            let choices = by_recipe(self.model, recipe, false);
            let bytes = |entry: &Entry, choice: Choice| choice.dtype.bytes_for(entry.elements());
            return self
                .total(|index, entry| choices[index].map_or(entry.bytes, |choice| bytes(entry, choice)));
        }
        let rules = RecipeRules::of_dimensions(
            self.model.architecture().unwrap_or(""),
            &self.description.dimensions,
            recipe,
        );
        self.total(|index, entry| self.type_after_conversion(index, &rules).bytes_for(entry.elements()))
    }

    /// Sums `bytes_of` over the entries, except tied copies and stale buffers, which no runtime loads.
    fn total(&self, bytes_of: impl Fn(usize, &Entry) -> u64) -> u64 {
        let entries = self.model.entries.iter().enumerate();
        let own = entries.filter(|&(index, _)| {
            self.description.tensors[index].copy_of.is_none()
                && !self.description.is_stale_buffer(self.model, index)
        });
        own.map(|(index, entry)| bytes_of(index, entry)).fold(0, u64::saturating_add)
    }

    fn type_after_conversion(&self, index: usize, rules: &RecipeRules) -> DType {
        let (entry, facts) = (&self.model.entries[index], &self.description.tensors[index]);
        let is_position_table = facts.kind == LayerKind::Embedding && !facts.is_by_token();
        let stays_wide = facts.block == Some(Sublayer::Router) || is_position_table;
        match (&entry.shape[..], entry.dtype()) {
            (_, Some(own)) if own.is_integral() || facts.is_no_parameter => own,
            (&[.., rows, columns], _) if !stays_wide => {
                let has_inputs_first = facts.has_inputs_first && !facts.is_packed_transposed;
                let row = [if has_inputs_first { rows } else { columns }];
                let role = if self.head == Some(index) { WeightRole::Head } else { role_of(facts) };
                fitting(rules.type_in_layer(role, &row, facts.layer.unwrap_or(0)), &row).dtype
            }
            _ => DType::F32,
        }
    }
}

fn role_of(facts: &TensorFacts) -> WeightRole {
    match facts.projection {
        Some(Projection::Value | Projection::Qkv | Projection::Kv) => WeightRole::Value,
        Some(Projection::Key) => WeightRole::Key,
        Some(Projection::Output) => WeightRole::AttentionOutput,
        Some(Projection::Down) => WeightRole::Down,
        _ => WeightRole::Other,
    }
}
