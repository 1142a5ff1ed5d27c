//! What is known of one tensor.

use crate::atlas::transformers::{Axis, LayerKind, Projection, Sublayer};

/// An axis that runs through attention heads, one after another. In a fused weight those of the queries come first,
/// then those of the keys and the values.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Heads {
    pub axis: usize,
    pub count: u64,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct TensorFacts {
    pub kind: LayerKind,
    pub block: Option<Sublayer>,
    pub projection: Option<Projection>,
    pub layer: Option<u64>,
    /// The expert that it belongs to. A stack of all experts has an axis of [`Axis::Experts`] instead.
    pub expert: Option<u64>,
    pub heads: Option<Heads>,
    /// What its first axes count.
    pub axes: [Option<Axis>; 3],
    /// Whether the plain tensor's matrices are inputs × outputs, unlike those of a `Linear`.
    pub has_inputs_first: bool,
    /// Whether it is a packed weight that is shown with its last two axes swapped, since codes are always packed
    /// with the outputs first.
    pub is_packed_transposed: bool,
    /// Whether it is a buffer, such as a running mean, or a tensor that the model has no place for.
    pub is_no_parameter: bool,
    /// The entry that holds this same tensor under another name: the embedding, for a tied head.
    pub copy_of: Option<usize>,
}

impl TensorFacts {
    /// Returns the axis that counts `meaning`, if one does.
    pub fn axis_of(&self, meaning: Axis) -> Option<usize> {
        self.axes.iter().position(|&own| own == Some(meaning))
    }

    /// Returns whether it is a matrix with a row for each token: an embedding or a head.
    pub fn is_by_token(&self) -> bool {
        self.axes[0] == Some(Axis::Tokens) && matches!(self.kind, LayerKind::Embedding | LayerKind::Linear)
    }

    pub fn is_embedding(&self) -> bool {
        self.is_by_token() && self.kind == LayerKind::Embedding
    }

    /// Returns whether it gives the logits of the tokens.
    pub fn is_head(&self) -> bool {
        self.is_by_token() && self.kind == LayerKind::Linear
    }

    /// Returns whether it adds to the number of parameters, as transformers counts them.
    pub fn is_counted(&self) -> bool {
        !self.is_no_parameter && self.copy_of.is_none()
    }

    /// Marks `axis` as running through heads of `size` values each, if its length allows that.
    pub(super) fn set_heads(&mut self, shape: &[u64], axis: usize, size: u64) {
        let length = shape.get(axis).filter(|&&length| size > 0 && length > 0 && length.is_multiple_of(size));
        self.heads = length.map(|length| Heads { axis, count: length / size });
    }

    /// Returns the axis of heads that its projection has when the outputs come first.
    pub(super) fn usual_head_axis(&self) -> Option<usize> {
        use Projection::{Key, Kv, Output, Qkv, Query, Value};
        match (self.kind, self.projection?) {
            (LayerKind::Linear | LayerKind::Bias, Query | Key | Value | Qkv | Kv) => Some(0),
            (LayerKind::Linear, Output) => Some(1),
            _ => None,
        }
    }
}
