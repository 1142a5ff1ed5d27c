//! What an adapter does to one tensor.

use crate::tensor::Tensor;

/// The low-rank update `scale · up · down`, for a weight of outputs × inputs.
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

/// Whether the base stores the weight as outputs × inputs or transposed.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Orientation {
    OutputsFirst,
    /// The shapes decide. GPT-2's `Conv1D` has its inputs first, and an adapter may claim that for all of its layers
    /// when it is true of only some.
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
    /// The name of the changed tensor, as the adapter spells it.
    pub target: String,
    /// The index of the changed expert, if the tensor is a stack of experts.
    pub expert: Option<u64>,
    pub effect: ChangeKind,
}
