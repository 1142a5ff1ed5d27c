//! Noticing that files have changed, and opening them again.

use std::sync::Arc;

use crate::analysis::compare::Comparison;
use crate::checkpoint::{Checkpoint, Options};
use crate::error::Result;
use crate::tui::app::App;
use crate::tui::drawing::theme;
use crate::tui::events::effect::{Job, JobOutcome, JobRequest, JumpTarget};
use crate::tui::screens::screen::ScreenScope;
use crate::tui::workspace::model::ready;

/// How packed weights are shown after a reload.
#[derive(Clone, Copy)]
enum PackedDisplay {
    Unchanged,
    Toggled,
}

fn reopen(old: &Checkpoint, packing: PackedDisplay) -> Result<Arc<Checkpoint>> {
    let raw = match packing {
        PackedDisplay::Unchanged => old.options().raw,
        PackedDisplay::Toggled => !old.options().raw,
    };
    old.reopen(&Options { raw, ..old.options().clone() }).map(crate::description::optimizer::named).map(ready)
}

fn model_job(old: Arc<Checkpoint>, packing: PackedDisplay) -> Job {
    let label = format!("reload {}", old.address().display());
    Job::at_once(label, move |_| Ok(JobOutcome::Reopened(old.id, reopen(&old, packing)?)))
}

fn comparison_job(old: Arc<Comparison>, packing: PackedDisplay) -> Job {
    Job::at_once("reload the comparison", move |_| {
        let sides = [reopen(&old.given()[0], packing)?, reopen(&old.given()[1], packing)?];
        Ok(JobOutcome::Paired {
            comparison: old.repeated(sides)?.into(),
            opened: None,
            jump: JumpTarget::Nowhere,
        })
    })
}

impl App {
    /// Opens again what is on the screen, and every model that has changed.
    pub(super) fn reload(&mut self) {
        self.notice_changes();
        let models = self.ui.iter().flat_map(|ui| ui.workspace.models());
        let stale: Vec<_> =
            models.filter(|model| model.stale.is_some()).map(|model| model.checkpoint.clone()).collect();
        // A job each, so that one deleted file does not hold up the others.
        for checkpoint in stale {
            self.start(JobRequest::reading(model_job(checkpoint, PackedDisplay::Unchanged), 0));
        }
        if self.ui.as_ref().is_some_and(|ui| ui.screen_info().scope == ScreenScope::Series) {
            return self.reload_series();
        }
        self.reload_shown(PackedDisplay::Unchanged);
    }

    pub(super) fn toggle_raw(&mut self) {
        self.reload_shown(PackedDisplay::Toggled);
    }

    fn reload_shown(&mut self, packing: PackedDisplay) {
        let Some(ui) = &self.ui else { return };
        let workspace = &ui.workspace;
        let job = match (ui.screen_info().scope, &workspace.compared) {
            (ScreenScope::Comparison, Some(compared)) => comparison_job(compared.comparison.clone(), packing),
            _ => model_job(workspace.model().checkpoint.clone(), packing),
        };
        self.start(JobRequest::reading(job, 0));
    }

    pub(super) fn replace_model(&mut self, old: u64, checkpoint: Arc<Checkpoint>) {
        let Some(ui) = &mut self.ui else { return };
        let Some(old) = ui.workspace.replace(old, checkpoint.clone()) else { return };
        let shown = ui.shown();
        let message = match (old.checkpoint.options().raw, checkpoint.options().raw) {
            (false, true) => "Showing tensors as they are stored; R shows the weights",
            (true, false) if checkpoint.ranks() > 0 => "Showing the model that the ranks make up",
            (true, false) => "Showing packed weights as weights",
            _ => "Reloaded",
        };
        self.say(message.into(), theme::GOOD);
        self.show(shown);
    }

    /// Checks the open files and the series. Returns whether a change or a new step was newly found.
    pub fn notice_changes(&mut self) -> bool {
        let has_changed = self.ui.as_mut().is_some_and(|ui| ui.workspace.notice_changes());
        let has_grown = self.scan_new_steps();
        has_changed || has_grown
    }
}
