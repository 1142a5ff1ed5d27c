//! What is open: the models, and the work that spans them. Every screen is a view of this.

use std::sync::Arc;

use super::effect::Landing;
use super::model::OpenModel;
use crate::analysis::compare::Comparison;
use crate::checkpoint::Checkpoint;
use crate::engine::Ticket;
use crate::error::Error;
use crate::format::Entry;
use crate::importance::ImportanceMatrix;

pub struct Workspace {
    /// Never empty.
    models: Vec<OpenModel>,
    current: usize,
    pub compared: Option<Compared>,
    /// The job that is pairing two models for the next comparison.
    pub pairing: Option<Ticket>,
    /// What errors are weighted by, if the user gave one.
    pub importance: Option<Arc<ImportanceMatrix>>,
    /// Grows whenever a job has added to what it fills, so that a screen knows when to look again.
    pub revision: u64,
}

/// A comparison, and the job that fills it.
pub struct Compared {
    pub comparison: Arc<Comparison>,
    pub ticket: Ticket,
    pub landing: Landing,
    pub stale: Option<Error>,
}

impl Drop for Compared {
    fn drop(&mut self) {
        self.ticket.cancel();
    }
}

impl Workspace {
    pub fn new(first: Arc<Checkpoint>) -> Self {
        Self {
            models: vec![OpenModel::new(first)],
            current: 0,
            compared: None,
            pairing: None,
            importance: None,
            revision: 0,
        }
    }

    pub fn model(&self) -> &OpenModel {
        &self.models[self.current]
    }

    pub fn model_mut(&mut self) -> &mut OpenModel {
        &mut self.models[self.current]
    }

    pub fn models(&self) -> &[OpenModel] {
        &self.models
    }

    /// The place of the current model among [`Self::models`].
    pub fn place(&self) -> usize {
        self.current
    }

    /// The open checkpoints besides the current one.
    pub fn others(&self) -> impl Iterator<Item = &Arc<Checkpoint>> {
        let own = self.model().checkpoint.id;
        self.models.iter().map(|model| &model.checkpoint).filter(move |other| other.id != own)
    }

    /// Returns its place.
    pub fn add(&mut self, checkpoint: Arc<Checkpoint>) -> usize {
        self.models.push(OpenModel::new(checkpoint));
        self.models.len() - 1
    }

    /// Goes to another model, and to the same tensor in it.
    pub fn go_to(&mut self, place: usize) {
        if let Some(entry) = counterpart(self.model(), &self.models[place].checkpoint) {
            self.models[place].wanted = Some(entry);
        }
        self.current = place;
    }

    /// Puts `checkpoint` in the place of the model with the id `old`, which is returned.
    pub fn replace(&mut self, old: u64, checkpoint: Arc<Checkpoint>) -> Option<OpenModel> {
        let slot = self.models.iter_mut().find(|model| model.checkpoint.id == old)?;
        let mut new = OpenModel::new(checkpoint);
        new.wanted = counterpart(slot, &new.checkpoint);
        Some(std::mem::replace(slot, new))
    }

    /// Closes the current model, which must not be the only one.
    pub fn close_model(&mut self) {
        self.models.remove(self.current);
        self.current %= self.models.len();
    }

    /// Takes in what the chosen jobs have filled so far.
    pub fn take_in_results(&mut self, is_chosen: impl Fn(&Ticket) -> bool) {
        for model in &mut self.models {
            if model.scan_ticket().is_some_and(&is_chosen) {
                model.refresh();
                self.revision += 1;
            }
        }
        if self.compared.as_ref().is_some_and(|compared| is_chosen(&compared.ticket)) {
            self.revision += 1;
        }
    }

    /// Looks at the files. Returns whether any has just turned out to be changed.
    pub fn notice_changes(&mut self) -> bool {
        let mut has_changed = false;
        for model in &mut self.models {
            has_changed |= model.notice_changes();
        }
        if let Some(compared) = self.compared.as_mut().filter(|compared| compared.stale.is_none()) {
            compared.stale = compared.comparison.sides.iter().find_map(|side| side.verify().err());
            has_changed |= compared.stale.is_some();
        }
        self.revision += u64::from(has_changed);
        has_changed
    }
}

/// The entry of `other` that stands for the tensor that `model` is on.
fn counterpart(model: &OpenModel, other: &Checkpoint) -> Option<usize> {
    let entry = &model.checkpoint.entries[model.wanted.or(model.current)?];
    if let Some(&namesake) = other.named(&entry.name).first() {
        return Some(namesake);
    }
    // One may show a packed weight, and the other its parts.
    let has_part = |whole: &Entry, part: &Entry| whole.parts().iter().any(|own| own.name == part.name);
    other.entries.iter().position(|found| has_part(found, entry) || has_part(entry, found))
}
