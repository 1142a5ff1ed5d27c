//! Predicts what rounding one tensor adds to a model's KL divergence from its original.
//!
//! The figures come from the Fisher information of GPT-2 and SmolLM2-135M, summed over the rounding errors
//! of each tensor. A role costs nearly the same in both, whatever the size of its tensors, so a small
//! tensor is the cheap place for more bits. `scripts/measure_roles.py` measures them on any model.

use super::Guide;
use super::role::WeightRole;
use crate::analysis::rounding::{Guidance, Loss, Rounding};
use crate::checkpoint::Checkpoint;
use crate::compute::control::Control;
use crate::conversion::block_of;
use crate::description::GGUF_EMBEDDING;
use crate::dtype::DType;
use crate::error::Result;
use crate::format::Entry;
use crate::importance::layers_in_use;
use crate::shape;
use crate::tensor::Tensor;

/// Divergence for each unit of variance that the head adds to a logit. In theory it is at most a half.
const COST_OF_LOGIT_NOISE: f64 = 0.3;
/// The first and last feed-forward layers carry the largest activations.
const OUTER_LAYER_FACTOR: f64 = 2.0;

/// Returns the KL divergence for each unit of squared relative error in a weight of this role.
fn cost_of(role: WeightRole) -> f64 {
    match role {
        WeightRole::Query | WeightRole::Key | WeightRole::AttentionOutput => 0.06,
        WeightRole::Gate => 0.1,
        WeightRole::Up | WeightRole::Down | WeightRole::Other => 0.15,
        WeightRole::Value => 0.2,
        WeightRole::Embedding => 0.5,
        // This is used only if the scale of the head's inputs is not known.
        WeightRole::Head => 6.0,
    }
}

/// Tries types on some rows of one tensor.
pub(super) struct RowSample {
    tensor: Tensor,
    guidance: Guidance,
    /// The divergence for each unit of squared relative error.
    cost: f64,
    /// Whether the weighted error is the noise in the logits.
    gives_logits: bool,
}

impl RowSample {
    pub fn new(model: &Checkpoint, entry: &Entry, guide: &Guide) -> Result<Self> {
        let role = WeightRole::of(model, &entry.name);
        let guidance = match guide.guidance(entry, false) {
            // `Rounding` reports no weighted error for inferred importance, but here it is the best estimate available.
            Guidance::Inferred(inputs) => Guidance::Measured(inputs),
            other => other,
        };
        let gives_logits = role == WeightRole::Head && matches!(guidance, Guidance::Measured(_));
        let mut cost = cost_of(role);
        if gives_logits {
            cost = if &*entry.name == GGUF_EMBEDDING { cost_of(WeightRole::Embedding) } else { 0.0 };
        } else if matches!(role, WeightRole::Gate | WeightRole::Up | WeightRole::Down)
            && is_in_outer_layer(model, entry)
        {
            cost *= OUTER_LAYER_FACTOR;
        }
        Ok(Self { tensor: model.tensor_of(entry)?, guidance, cost, gives_logits })
    }

    /// Returns the predicted divergence from storing the tensor as `dtype`, estimated from about `sample` values.
    pub fn damage(&self, dtype: DType, sample: u64, control: &Control) -> Result<f64> {
        let rounding = Rounding { guidance: self.guidance.clone(), ..Rounding::to(dtype) };
        let loss = rounding.estimate(&self.tensor, sample, control)?;
        let plain = loss.error.rel_l2().powi(2);
        if self.gives_logits {
            return Ok(self.cost * plain + COST_OF_LOGIT_NOISE * self.noise_in_a_row(&loss));
        }
        // A few tokens with huge activations can fill a matrix, and hide the harm to all the others.
        // So the result is the mean of the plain and the weighted error.
        let weighted =
            loss.weighted_rel_l2().filter(|error| error.is_finite()).map_or(plain, |error| error * error);
        Ok(self.cost * (plain + weighted) / 2.0)
    }

    fn noise_in_a_row(&self, loss: &Loss) -> f64 {
        let (_, columns) = shape::as_table(self.tensor.shape());
        loss.weighted.unwrap_or_default().noise * columns as f64 / loss.error.elements.max(1) as f64
    }
}

fn is_in_outer_layer(model: &Checkpoint, entry: &Entry) -> bool {
    block_of(&entry.name)
        .is_some_and(|layer| layer == 0 || Some(layer.saturating_add(1)) == layers_in_use(model))
}
