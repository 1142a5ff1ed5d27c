//! What is open: the models, and the work that spans them. Every screen is a view of this.

pub mod comparing;
pub mod model;
pub mod opening;
pub mod staging;

use std::ffi::OsStr;
use std::sync::Arc;

use super::events::effect::JumpTarget;
use crate::analysis::compare::Comparison;
use crate::analysis::series::Series;
use crate::checkpoint::Checkpoint;
use crate::conversion;
use crate::description;
use crate::engine::Ticket;
use crate::error::Error;
use crate::format::Entry;
use crate::importance::ImportanceMatrix;
use model::OpenModel;

pub struct Workspace {
    /// The open models. The list is never empty.
    models: Vec<OpenModel>,
    current: usize,
    pub compared: Option<Compared>,
    /// The job that is pairing two models for the next comparison.
    pub pairing: Option<Ticket>,
    pub followed: Option<OpenSeries>,
    /// What errors are weighted by, if the user gave one.
    pub importance: Option<Arc<ImportanceMatrix>>,
    /// A counter that grows whenever a job has added results, so that a screen knows when to refresh.
    pub revision: u64,
}

/// A comparison, and the job that fills it.
pub struct Compared {
    pub comparison: Arc<Comparison>,
    pub ticket: Ticket,
    pub jump: JumpTarget,
    pub stale: Option<Error>,
}

impl Drop for Compared {
    fn drop(&mut self) {
        self.ticket.cancel();
    }
}

/// A series, and the job that last filled it.
pub struct OpenSeries {
    pub series: Arc<Series>,
    pub ticket: Ticket,
    /// Whether that job was stopped to let another go first, and is to go on afterwards.
    pub is_deferred: bool,
}

impl Drop for OpenSeries {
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
            followed: None,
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

    /// Returns the place of the current model among [`Self::models`].
    pub fn place(&self) -> usize {
        self.current
    }

    /// Returns the series, and the current model's column in it, if it is one of its steps.
    pub fn place_in_series(&self) -> Option<(&Arc<Series>, usize)> {
        let series = &self.followed.as_ref()?.series;
        let address = self.model().checkpoint.address();
        let column = series.table().columns.iter().position(|column| column.step.address == address)?;
        Some((series, column))
    }

    /// Returns the place of the open model that is at `address`.
    pub fn place_of(&self, address: &OsStr) -> Option<usize> {
        self.models.iter().position(|model| model.checkpoint.address() == address)
    }

    /// Returns the open checkpoints besides the current one.
    pub fn others(&self) -> impl Iterator<Item = &Arc<Checkpoint>> {
        let own = self.model().checkpoint.id;
        self.models.iter().map(|model| &model.checkpoint).filter(move |other| other.id != own)
    }

    /// Adds a model, and returns its index.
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

    /// Updates the models and the revision with the partial results of the jobs that `is_chosen` accepts.
    pub fn refresh_results(&mut self, is_chosen: impl Fn(&Ticket) -> bool) {
        for model in &mut self.models {
            if model.scan_ticket().is_some_and(&is_chosen) {
                model.refresh();
                self.revision += 1;
            }
        }
        let comparing = self.compared.iter().map(|compared| &compared.ticket);
        if comparing.chain(self.followed.iter().map(|followed| &followed.ticket)).any(is_chosen) {
            self.revision += 1;
        }
    }

    /// Checks the files of the models and the comparison. Returns whether a change was newly found.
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

/// Returns the entry of `other` that corresponds to the current tensor of `model`.
fn counterpart(model: &OpenModel, other: &Checkpoint) -> Option<usize> {
    let index = model.wanted.or(model.current)?;
    let entry = &model.checkpoint.entries[index];
    if let Some(edited) = across_edits(&model.checkpoint, index, other) {
        return Some(edited);
    }
    if let Some(&namesake) = other.named(&entry.name).first() {
        return Some(namesake);
    }
    if let Some(converted) = across_formats(&model.checkpoint, index, other) {
        return Some(converted);
    }
    let bare = description::unwrapped(&entry.name);
    if let Some(wrapped) = other.entries.iter().position(|found| description::unwrapped(&found.name) == bare)
    {
        return Some(wrapped);
    }
    // One may show a packed weight, and the other its parts.
    let has_part = |whole: &Entry, part: &Entry| whole.parts().iter().any(|own| own.name == part.name);
    other.entries.iter().position(|found| has_part(found, entry) || has_part(entry, found))
}

/// Returns the entry of `other` that corresponds to `entry`, if one model has llama.cpp's names and the other not.
fn across_formats(own: &Checkpoint, entry: usize, other: &Checkpoint) -> Option<usize> {
    match (description::has_gguf_names(own), description::has_gguf_names(other)) {
        (false, true) => {
            let link = conversion::mapping(own, other)
                .links
                .into_iter()
                .find(|link| link.sources.contains(&entry))?;
            other.named(&link.target).first().copied()
        }
        (true, false) => {
            let link = conversion::mapping(other, own)
                .links
                .into_iter()
                .find(|link| link.target == *own.entries[entry].name)?;
            link.sources.first().copied()
        }
        _ => None,
    }
}

/// Returns the entry of `other` that corresponds to `entry`, if both are edits of one model. For a dropped tensor it
/// returns a neighbour by name.
fn across_edits(own: &Checkpoint, entry: usize, other: &Checkpoint) -> Option<usize> {
    let base_id = |view: &Checkpoint| view.edit().map_or(view.id, |(_, base)| base.id);
    if base_id(own) != base_id(other) {
        return None;
    }
    let in_other = |&entry: &usize| {
        let origin = own.edit().map_or(entry, |(edit, _)| edit.origins[entry]);
        other.edit().map_or(Some(origin), |(edit, _)| edit.origins.binary_search(&origin).ok())
    };
    let (before, from_here) = own.by_name().split_at(own.by_name().iter().position(|&at| at == entry)?);
    from_here.iter().chain(before.iter().rev()).find_map(in_other)
}
