//! Tells the quantizer, for each tensor of a model, which values matter.
//!
//! An importance matrix seldom covers the head, which is where it is needed most: a few of the head's
//! inputs can be hundreds of times larger than the rest. The last norm gives those inputs their scale, so
//! their importance is inferred from it.

use super::role::WeightRole;
use crate::analysis::rounding::Guidance;
use crate::checkpoint::Checkpoint;
use crate::description::{GGUF_EMBEDDING, GGUF_HEAD};
use crate::error::Result;
use crate::format::Entry;
use crate::importance::{Importance, ImportanceMatrix, layers_in_use};

/// Pairs of a weight and the norm whose output it reads, the last in a layer first. A router stands in for its experts.
const NORM_READERS: [(&str, &str); 4] = [
    ("ffn_up", "ffn_norm"),
    ("ffn_gate_inp", "ffn_norm"),
    ("attn_q", "attn_norm"),
    ("attn_qkv", "attn_norm"),
];
/// A channel is treated as switched off if its squared gain is below this fraction of the norm's mean.
const SHUT_OUT: f32 = 1e-3;

pub struct Guide<'a> {
    model: &'a Checkpoint,
    matrix: Option<&'a ImportanceMatrix>,
    /// The inferred mean square of each input of the head.
    head_inputs: Option<Vec<f32>>,
}

impl<'a> Guide<'a> {
    /// Creates the guide. This reads the values of a few norms of `model`.
    pub fn new(model: &'a Checkpoint, matrix: Option<&'a ImportanceMatrix>) -> Result<Self> {
        let mut guide = Self { model, matrix, head_inputs: None };
        guide.head_inputs = guide.infer_head_inputs()?;
        Ok(guide)
    }

    /// Returns how the quantizer should weight the values of `entry`. `is_literal` means that the user named this exact
    /// type, and so expects ggml's own rounding unless there is an importance matrix.
    pub fn guidance(&self, entry: &Entry, is_literal: bool) -> Guidance {
        if let Some(measured) = self.measured(entry) {
            return Guidance::Measured(measured);
        }
        if is_literal && self.matrix.is_none() {
            return Guidance::None;
        }
        let is_head = matches!(&*entry.name, GGUF_HEAD | GGUF_EMBEDDING)
            && WeightRole::of(self.model, &entry.name) == WeightRole::Head;
        let inputs = self.head_inputs.as_deref().filter(|_| is_head);
        let inferred = inputs.and_then(|inputs| Importance::new(inputs.into(), &entry.shape));
        inferred.map_or(Guidance::Magnitude, Guidance::Inferred)
    }

    fn measured(&self, entry: &Entry) -> Option<Importance> {
        let is_tied_head = &*entry.name == GGUF_EMBEDDING && self.model.named(GGUF_HEAD).is_empty();
        let matrix = self.matrix?;
        matrix
            .of(&entry.name, &entry.shape)
            .or_else(|| matrix.of(GGUF_HEAD, &entry.shape).filter(|_| is_tied_head))
    }

    fn infer_head_inputs(&self) -> Result<Option<Vec<f32>>> {
        let Some(mut inputs) = self.squares("output_norm.weight")? else { return Ok(None) };
        if let Some(stream) = self.last_stream()?.filter(|stream| stream.len() == inputs.len()) {
            for (input, share) in inputs.iter_mut().zip(stream) {
                *input *= share;
            }
        }
        for (input, bias) in inputs.iter_mut().zip(self.squares("output_norm.bias")?.unwrap_or_default()) {
            *input += bias;
        }
        Ok(inputs.iter().all(|input| input.is_finite()).then_some(inputs))
    }

    /// Returns the mean square of each channel of the normalized residual stream, as the last layer sees it.
    fn last_stream(&self) -> Result<Option<Vec<f32>>> {
        let (Some(matrix), Some(layers)) = (self.matrix, layers_in_use(self.model)) else { return Ok(None) };
        let last = layers.saturating_sub(1);
        for (reader, norm) in NORM_READERS {
            let Some(gains) = self.squares(&format!("blk.{last}.{norm}.weight"))? else { continue };
            let Some(seen) = matrix.of(&format!("blk.{last}.{reader}.weight"), &[1, gains.len() as u64])
            else {
                continue;
            };
            // A channel that the norm switches off says nothing about the stream, so it is assumed to be average.
            let shut = gains.iter().sum::<f32>() / gains.len() as f32 * SHUT_OUT;
            let stream = seen.first_matrix().iter().zip(gains);
            return Ok(Some(
                stream.map(|(seen, gain)| if gain > shut { seen / gain } else { 1.0 }).collect(),
            ));
        }
        Ok(None)
    }

    /// Returns the square of each value of the vector `name`, if the model has it and it can be read.
    fn squares(&self, name: &str) -> Result<Option<Vec<f32>>> {
        /// No model is nearly this wide.
        const WIDEST: u64 = 1 << 20;
        let Some(&index) = self.model.named(name).first() else { return Ok(None) };
        let Some(tensor) = self.model.tensor(index).ok().filter(|tensor| tensor.len() <= WIDEST) else {
            return Ok(None);
        };
        let values = tensor.values::<f32>(0, tensor.len() as usize)?;
        Ok(Some(values.iter().map(|value| value * value).collect()))
    }
}
