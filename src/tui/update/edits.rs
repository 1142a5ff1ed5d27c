//! Staged changes: showing them, undoing them, and what follows their being written.

use std::sync::Arc;

use crate::checkpoint::Checkpoint;
use crate::human::counted;
use crate::tui::app::App;
use crate::tui::dialogs::{Dialog, edit};
use crate::tui::effect::Stake;
use crate::tui::{staging, theme};

const NOTHING_PENDING: &str =
    "Nothing is pending. N renames tensors, X drops them, and E changes a key under Metadata";

impl App {
    /// Shows `new` in place of the model with the id `old`, on the screen that is up.
    pub(super) fn put_in_place(&mut self, old: u64, new: Arc<Checkpoint>) {
        let Some(desk) = &mut self.desk else { return };
        desk.workspace.replace(old, new);
        let shown = desk.shown();
        self.show(shown);
    }

    pub(super) fn take_in_edit(&mut self, old: u64, new: Arc<Checkpoint>) {
        let mut models = self.desk.iter().flat_map(|desk| desk.workspace.models());
        if !models.any(|model| model.checkpoint.id == old) {
            return self.say("The model changed meanwhile; make that change again".into(), theme::WARNING);
        }
        // The write replaces the model that it started from, and would leave this change on files that are gone.
        if self.writers.iter().any(|(_, stake)| *stake == Stake::EditedFiles) {
            return self
                .say("Wait until the changes are written, then make that one again".into(), theme::WARNING);
        }
        self.put_in_place(old, new);
    }

    pub(super) fn undo(&mut self) {
        let Some(desk) = &self.desk else { return };
        match staging::undo(&desk.workspace.model().checkpoint) {
            Some(errand) => self.start(errand),
            None => self.say(NOTHING_PENDING.into(), theme::DIM),
        }
    }

    pub(super) fn offer_to_write(&mut self) {
        let Some(desk) = &self.desk else { return };
        let checkpoint = &desk.workspace.model().checkpoint;
        if staging::pending(checkpoint).is_empty() {
            return self.say(NOTHING_PENDING.into(), theme::DIM);
        }
        self.dialogs.push(Dialog::Form(edit::write::form(checkpoint)));
    }
}

/// Says what would be lost with `checkpoint`, if anything.
pub(super) fn unwritten(checkpoint: &Checkpoint) -> Option<String> {
    let count = staging::pending(checkpoint).len();
    (count > 0)
        .then(|| format!("{} has {} that W has not written", checkpoint.title, counted(count, "change")))
}
