//! Tensors that are one and the same in a PyTorch file. The formats that are written cannot share bytes.

use foldhash::HashSet;

use super::{ModelFormat, NewModel};
use crate::checkpoint::Checkpoint;
use crate::{family, human};

impl NewModel {
    /// Leaves out a head that the loader will tie to the embedding again, as transformers does when it saves.
    /// Every other twin is written in full, which any loader accepts.
    pub(super) fn settle_twins(&mut self, source: &Checkpoint, gets_config: bool) {
        let is_tied_again = gets_config
            && self.format == ModelFormat::Safetensors
            && family::is_transformers(source)
            && family::head_is_tied(source) != Some(false);
        let mut pairs = Vec::new();
        for (entry, twin) in source.entries.iter().zip(source.twins()) {
            pairs.extend(twin.map(|twin| (&*entry.name, &*source.entries[twin].name)));
        }
        let is_head = |&(name, twin): &(&str, &str)| family::is_head(name) && family::is_embedding(twin);
        if let Some(place) = pairs.iter().position(is_head).filter(|_| is_tied_again) {
            let (head, embedding) = pairs[place];
            let stored_as =
                |name: &str| self.pieces.iter().find(|piece| &*piece.name == name).map(|piece| piece.to());
            if stored_as(head) == stored_as(embedding) {
                self.pieces.retain(|piece| &*piece.name != head);
                self.notes
                    .push(format!("{head} is left out: it is {embedding}, and transformers ties them again"));
                pairs.remove(place);
            }
        }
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
}
