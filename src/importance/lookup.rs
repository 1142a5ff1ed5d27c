//! Finds the importance of a model's tensors, under llama.cpp's names or those of transformers.

use super::{Importance, ImportanceMatrix};
use crate::checkpoint::Checkpoint;
use crate::conversion::{LayoutStep, Translator};

pub struct Lookup<'a> {
    matrix: &'a ImportanceMatrix,
    /// Maps a transformers model's names to llama.cpp's.
    translator: Option<Translator>,
}

impl ImportanceMatrix {
    pub fn lookup(&self, model: &Checkpoint) -> Lookup<'_> {
        Lookup { matrix: self, translator: Translator::for_config(model) }
    }
}

impl Lookup<'_> {
    /// Returns the importance of a tensor as its model stores it, which may be transposed or one expert of many.
    pub fn of(&self, name: &str, shape: &[u64]) -> Option<Importance> {
        if let Some(importance) = self.matrix.of(name, shape) {
            return Some(importance);
        }
        // The tensors that a fused one is split into all have its inputs, so any of them will do.
        let target = self.translator.as_ref()?.targets(name).into_iter().next()?;
        let means = self.matrix.means.get(&target.name)?;
        if let Some(expert) = target.expert {
            let columns = usize::try_from(*shape.last()?).ok().filter(|&columns| columns > 0)?;
            return Importance::new(means.chunks_exact(columns).nth(expert as usize)?.into(), shape);
        }
        if target.step == Ok(Some(LayoutStep::Transpose)) {
            return Importance::transposed(means.clone(), shape);
        }
        Importance::new(means.clone(), shape)
    }
}
