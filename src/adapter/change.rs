//! What an adapter does to one tensor.

use crate::tensor::Tensor;

/// `scale · up · down`, for a weight of outputs × inputs.
#[derive(Clone)]
pub(super) struct LoraFactors {
    /// Outputs × rank.
    pub up: Tensor,
    /// Rank × inputs, where a convolution's inputs include its kernel.
    pub down: Tensor,
    pub scale: f64,
    pub magnitude: Option<Tensor>,
    pub orientation: Orientation,
}

impl LoraFactors {
    pub fn outputs(&self) -> u64 {
        self.up.shape()[0]
    }

    pub fn inputs(&self) -> u64 {
        self.down.shape()[1]
    }
}

/// Which way round the base has the weight.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Orientation {
    OutputsFirst,
    /// GPT-2's `Conv1D` has its inputs first. An adapter may say so of all its layers when only some are.
    Either,
    InputsFirst,
    /// The product has the layout of the tensor in transformers, whatever its layer does with that.
    AsStored,
}

#[derive(Clone)]
pub(super) enum ChangeKind {
    LowRank(LoraFactors),
    Add(Tensor, f64),
    Replace(Tensor),
}

#[derive(Clone)]
pub(super) struct Adjustment {
    /// As the adapter calls that tensor.
    pub target: String,
    /// Its place in a stack of experts.
    pub expert: Option<u64>,
    pub effect: ChangeKind,
}
