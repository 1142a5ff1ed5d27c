//! Staged changes: showing them, undoing them, and what follows their being written.

use std::sync::Arc;

use crate::checkpoint::Checkpoint;
use crate::display::human::counted;
use crate::tui::app::App;
use crate::tui::dialogs::{Dialog, edit};
use crate::tui::drawing::theme;
use crate::tui::events::effect::JobKind;
use crate::tui::workspace::staging;

const NOTHING_PENDING: &str =
    "Nothing is pending. N renames tensors, X drops them, and E changes a key under Metadata";

impl App {
    /// Shows `new` in place of the model with the id `old`, on the screen that is up.
    pub(super) fn replace_and_show(&mut self, old: u64, new: Arc<Checkpoint>) {
        let Some(ui) = &mut self.ui else { return };
        ui.workspace.replace(old, new);
        let shown = ui.shown();
        self.show(shown);
    }

    pub(super) fn apply_edit(&mut self, old: u64, new: Arc<Checkpoint>) {
        let mut models = self.ui.iter().flat_map(|ui| ui.workspace.models());
        if !models.any(|model| model.checkpoint.id == old) {
            return self.say("The model changed meanwhile; make that change again".into(), theme::WARNING);
        }
        // The write replaces the model that it started from, and would leave this change on files that are gone.
        if self.writers.iter().any(|(_, job_kind)| *job_kind == JobKind::EditedFiles) {
            return self
                .say("Wait until the changes are written, then make that one again".into(), theme::WARNING);
        }
        self.replace_and_show(old, new);
    }

    pub(super) fn undo(&mut self) {
        let Some(ui) = &self.ui else { return };
        match staging::undo(&ui.workspace.model().checkpoint) {
            Some(job_request) => self.start(job_request),
            None => self.say(NOTHING_PENDING.into(), theme::DIM),
        }
    }

    pub(super) fn offer_to_write(&mut self) {
        let Some(ui) = &self.ui else { return };
        let checkpoint = &ui.workspace.model().checkpoint;
        if staging::pending(checkpoint).is_empty() {
            return self.say(NOTHING_PENDING.into(), theme::DIM);
        }
        self.dialogs.push(Dialog::Form(edit::write::form(checkpoint)));
    }
}

/// Returns a sentence that counts the unwritten changes of `checkpoint`, or `None` if it has none.
pub(super) fn unwritten(checkpoint: &Checkpoint) -> Option<String> {
    let count = staging::pending(checkpoint).len();
    (count > 0)
        .then(|| format!("{} has {} that W has not written", checkpoint.title, counted(count, "change")))
}
