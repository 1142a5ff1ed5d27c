//! Handles tensors that share storage in a PyTorch file. Safetensors and GGUF cannot share bytes between tensors.

use foldhash::HashSet;

use super::{ModelFormat, NewModel};
use crate::checkpoint::Checkpoint;
use crate::description::Description;
use crate::display::human;

impl NewModel {
    /// Leaves out a head that the loader will tie to the embedding again, as transformers does when it saves.
    /// Every other twin is written in full, which any loader accepts.
    pub(super) fn resolve_shared_tensors(&mut self, source: &Checkpoint, gets_config: bool) {
        let twins = source.twins().into_iter().enumerate();
        let mut pairs: Vec<[usize; 2]> = twins.filter_map(|(entry, twin)| Some([entry, twin?])).collect();
        if gets_config && self.format == ModelFormat::Safetensors {
            pairs.retain(|&pair| !self.leave_out_if_tied(source, pair));
        }
        let mut pairs: Vec<(&str, &str)> = pairs
            .iter()
            .map(|&[entry, twin]| (&*source.entries[entry].name, &*source.entries[twin].name))
            .collect();
        if pairs.is_empty() {
            return;
        }
        let written: HashSet<&str> = self.pieces.iter().map(|piece| &*piece.name).collect();
        pairs.retain(|(name, twin)| written.contains(name) && written.contains(twin));
        if !pairs.is_empty() {
            let names = human::some_of(pairs.iter().map(|(name, _)| name), 3);
            self.notes
                .push(format!("these shared their values with another tensor, and now have a copy: {names}"));
        }
    }

    /// Leaves out one of the pair if it is a head that transformers will tie to the other. Returns whether it did.
    fn leave_out_if_tied(&mut self, source: &Checkpoint, [entry, twin]: [usize; 2]) -> bool {
        let facts = &Description::of(source).tensors;
        let is_copy =
            |&[copy, original]: &[usize; 2]| facts[copy].copy_of == Some(original) && facts[copy].is_head();
        let is_tied = Description::of(source).is_head_tied() == Some(true);
        let Some(tied) = [[entry, twin], [twin, entry]].into_iter().find(is_copy).filter(|_| is_tied) else {
            return false;
        };
        let [head, embedding] = tied.map(|entry| &*source.entries[entry].name);
        let stored_as =
            |name: &str| self.pieces.iter().find(|piece| &*piece.name == name).map(|piece| piece.to());
        if stored_as(head) != stored_as(embedding) {
            return false;
        }
        self.pieces.retain(|piece| &*piece.name != head);
        self.notes.push(format!("{head} is left out: it is {embedding}, and transformers ties them again"));
        true
    }
}
