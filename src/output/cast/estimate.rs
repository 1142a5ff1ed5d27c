//! Estimates the error of a cast from a fixed-size sample of rows, so the time does not grow with the model.

use rayon::prelude::*;

use crate::analysis::rounding::Loss;
use crate::compute::control::Control;
use crate::error::{About, Result};
use crate::output::piece::Piece;
use crate::output::plan::Plan;

/// The size of a sample: how many tensors, and how many values in total.
#[derive(Clone, Copy)]
struct Effort {
    tensors: usize,
    values: u64,
}

const LOCAL: Effort = Effort { tensors: 512, values: 1 << 21 };
/// Remote models get a smaller sample, because each sampled range costs an HTTP request.
const REMOTE: Effort = Effort { tensors: 8, values: 1 << 16 };

/// A sample of the tensors whose type a plan changes. Its size is bounded, whatever the size of the plan.
pub struct Sample {
    /// A plan of the sampled pieces alone, which is never written.
    pub plan: Plan,
    values_each: u64,
    has_every_piece: bool,
}

pub struct Estimate {
    /// The loss in the sampled values, for each piece of the sample's plan.
    pub losses: Vec<Loss>,
    /// Whether the sample happened to cover every value that the cast rounds.
    pub is_exact: bool,
}

impl Sample {
    pub fn of(whole: &Plan) -> Self {
        let effort = if whole.source.is_remote() { REMOTE } else { LOCAL };
        let rounded: Vec<&Piece> = whole.pieces.iter().filter(|piece| piece.is_retyped()).collect();
        // Take one tensor from each chunk, at a varying position, so as not to pick the same role in every layer.
        let chunks = rounded.chunks(rounded.len().div_ceil(effort.tensors).max(1)).enumerate();
        let mut plan = Plan::new(&whole.source, &whole.folder, whole.replacing);
        plan.pieces = chunks.map(|(number, chunk)| chunk[number % chunk.len()].clone()).collect();
        plan.on_overflow = whole.on_overflow;
        plan.has_destination = false;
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
