//! What a cast would lose, judged from some rows of some tensors, in a time that no model's size changes.

use rayon::prelude::*;

use crate::analysis::rounding::Loss;
use crate::compute::control::Control;
use crate::error::{About, Result};
use crate::output::piece::Piece;
use crate::output::plan::Plan;

/// How much is looked at.
#[derive(Clone, Copy)]
struct Effort {
    tensors: usize,
    values: u64,
}

const LOCAL: Effort = Effort { tensors: 512, values: 1 << 21 };
/// Every place that is sampled on a server is a request.
const REMOTE: Effort = Effort { tensors: 8, values: 1 << 16 };

/// Some of the pieces that a plan rounds. It is small, whatever the plan's size.
pub struct Sample {
    /// A plan of the sampled pieces alone, which is never written.
    pub plan: Plan,
    values_each: u64,
    has_every_piece: bool,
}

pub struct Estimate {
    /// In the sampled values of each of the sample's pieces.
    pub losses: Vec<Loss>,
    /// Whether those happen to be every value that is rounded.
    pub is_exact: bool,
}

impl Sample {
    pub fn of(whole: &Plan) -> Self {
        let effort = if whole.source.is_remote() { REMOTE } else { LOCAL };
        let rounded: Vec<&Piece> = whole.pieces.iter().filter(|piece| piece.is_retyped()).collect();
        // One from each stretch, at a place that moves on, so that it does not fall on one role in every layer.
        let stretches = rounded.chunks(rounded.len().div_ceil(effort.tensors).max(1)).enumerate();
        let mut plan = Plan::new(&whole.source, &whole.folder, whole.replacing);
        plan.pieces = stretches.map(|(number, stretch)| stretch[number % stretch.len()].clone()).collect();
        plan.on_overflow = whole.on_overflow;
        plan.is_sited = false;
        let values_each = effort.values / plan.pieces.len().max(1) as u64;
        Self { has_every_piece: plan.pieces.len() == rounded.len(), plan, values_each }
    }

    pub fn estimate(&self, control: &Control) -> Result<Estimate> {
        let pieces = &self.plan.pieces;
        let estimate = |piece: &Piece| match piece.rounding() {
            Some(rounding) => rounding.estimate(&piece.tensor, self.values_each, control).about(&piece.name),
            None => Ok(Loss::default()),
        };
        let losses = pieces.par_iter().map(estimate).collect::<Result<Vec<_>>>();
        self.plan.source.verify()?;
        let is_exact =
            self.has_every_piece && pieces.iter().all(|piece| piece.tensor.len() <= self.values_each);
        Ok(Estimate { losses: losses?, is_exact })
    }
}
