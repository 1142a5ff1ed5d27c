//! What a model is, from its headers alone: its parts, its parameters and the memory that it takes.

pub mod memory;
mod parts;
mod tensors;

pub use parts::{Part, outline, unfolded};
pub use tensors::{PartKind, Size, ranks};

use memory::{MemoryFit, Weights};
use tensors::Tensors;

use crate::checkpoint::Checkpoint;
use crate::description::{Description, LayerCache};
use crate::display::human;

pub struct ModelSummary {
    pub name: String,
    pub architecture: Option<String>,
    /// Parameters as transformers counts them: a tied weight once, and no buffer.
    pub size: Size,
    /// The parameters without the experts that a token skips, or `None` if it is not known how many experts it uses.
    pub active_parameters: Option<u64>,
    pub parts: Vec<Part>,
    /// The longest context that the model was made for.
    pub context_length: Option<u64>,
    /// The size of the weights as stored, and then in the usual smaller types.
    pub weights: Vec<Weights>,
    /// The cache of each layer. It is empty if the model keeps nothing between tokens, and `None` if that is unknown.
    cache: Option<Vec<LayerCache>>,
}

/// Returns the parts of a group of tensors whose names share their first `shared` bytes.
pub fn parts_of_group(checkpoint: &Checkpoint, entries: &[usize], shared: usize) -> Vec<Part> {
    parts::parts_of(&Tensors::of(checkpoint), entries, shared)
}

impl ModelSummary {
    pub fn of(checkpoint: &Checkpoint) -> Self {
        let description = Description::of(checkpoint);
        let cache = description.cache(checkpoint);
        let tensors = Tensors::of(checkpoint);
        let parts = parts::parts_of(&tensors, &Vec::from_iter(0..checkpoint.entries.len()), 0);
        let size = Size::of(&parts);
        Self {
            name: checkpoint.model_name(),
            architecture: checkpoint.architecture().map(Into::into),
            size,
            active_parameters: tensors.active_parameters(size.parameters),
            parts,
            // A vision model may have a table of positions too, but no context.
            context_length: description
                .dimensions
                .context
                .filter(|_| description.embedding(checkpoint).is_some()),
            weights: memory::weights(
                checkpoint,
                size.bytes,
                cache.as_ref().is_some_and(|layers| !layers.is_empty()),
            ),
            cache,
        }
    }

    /// Returns short phrases for display, such as `qwen3_moe`, `30.5 B parameters, 3.4 B active` and `56.9 GiB`.
    pub fn facts(&self) -> Vec<String> {
        let mut parameters = format!("{} parameters", human::magnitude(self.size.parameters));
        if let Some(active) = self.active_parameters.filter(|&active| active < self.size.parameters) {
            parameters += &format!(", {} active", human::magnitude(active));
        }
        let architecture = self.architecture.as_ref().map(|name| human::truncate(name, 24).into_owned());
        let context = self.context_length.map(|tokens| format!("{} context", memory::context_text(tokens)));
        [architecture, Some(parameters), Some(human::bytes(self.size.bytes)), context]
            .into_iter()
            .flatten()
            .collect()
    }

    /// Returns the bytes of 16-bit keys and values and of recurrent state for one sequence of `context` tokens, if
    /// known.
    pub fn cache_bytes(&self, context: u64) -> Option<u64> {
        Some(self.cache.as_ref()?.iter().map(|layer| layer.bytes(context)).fold(0, u64::saturating_add))
    }

    fn has_cache(&self) -> bool {
        self.cache.as_ref().is_some_and(|layers| !layers.is_empty())
    }

    /// Returns at most `most` lengths of context that are worth showing; none without a cache that is known.
    pub fn usual_contexts(&self, most: usize) -> Vec<u64> {
        if !self.has_cache() {
            return Vec::new();
        }
        memory::usual_contexts(self.context_length, most)
    }

    /// Returns at most `most` sizes of the weights, preferring the main ones.
    pub fn main_weights(&self, most: usize) -> Vec<&Weights> {
        let mut shown: Vec<&Weights> = self.weights.iter().collect();
        while shown.len() > most {
            // Drop the minor sizes first, and then the second: the first is the model as stored, and the last is the
            // usual choice.
            shown.remove(shown.iter().position(|weights| !weights.is_main).unwrap_or(1).min(shown.len() - 1));
        }
        shown
    }

    pub fn fit(&self, weights: u64, memory: u64) -> MemoryFit {
        MemoryFit::of(weights, memory, |context| self.cache_bytes(context).filter(|_| self.has_cache()))
    }

    /// Returns the words before a size of memory, above what fits in it.
    pub fn fit_heading(&self) -> String {
        if self.has_cache() { "longest in " } else { "in " }.into()
    }

    /// Returns what the figures of memory count, and what they leave out.
    pub fn memory_note(&self) -> String {
        let counted = match self.cache.as_deref() {
            None => "Weights only: a cache is not known".into(),
            Some([]) => "Weights only: it keeps no cache".into(),
            Some(layers) => memory::cache_text(layers),
        };
        counted + ". A runtime's own buffers are left out."
    }
}
