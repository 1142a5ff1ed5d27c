//! Noticing that files have changed, and opening them again.

use std::sync::Arc;

use crate::analysis::compare::Comparison;
use crate::checkpoint::{Checkpoint, Options};
use crate::error::Result;
use crate::tui::app::App;
use crate::tui::effect::{Errand, Job, Landing, Outcome};
use crate::tui::model::ready;
use crate::tui::screen::Scope;
use crate::tui::theme;

/// How packed weights are shown after a reload.
#[derive(Clone, Copy)]
enum Packing {
    AsBefore,
    TheOtherWay,
}

fn reopen(old: &Checkpoint, packing: Packing) -> Result<Arc<Checkpoint>> {
    let raw = match packing {
        Packing::AsBefore => old.options().raw,
        Packing::TheOtherWay => !old.options().raw,
    };
    old.reopen(&Options { raw, ..old.options().clone() }).map(crate::optimizer::named).map(ready)
}

fn model_job(old: Arc<Checkpoint>, packing: Packing) -> Job {
    let label = format!("reload {}", old.address().display());
    Job::at_once(label, move |_| Ok(Outcome::Reopened(old.id, reopen(&old, packing)?)))
}

fn comparison_job(old: Arc<Comparison>, packing: Packing) -> Job {
    Job::at_once("reload the comparison", move |_| {
        let sides = [reopen(&old.given()[0], packing)?, reopen(&old.given()[1], packing)?];
        Ok(Outcome::Paired {
            comparison: old.repeated(sides)?.into(),
            opened: None,
            landing: Landing::Nowhere,
        })
    })
}

impl App {
    /// Opens again what is on the screen, and every model that has changed.
    pub(super) fn reload(&mut self) {
        self.notice_changes();
        let models = self.desk.iter().flat_map(|desk| desk.workspace.models());
        let stale: Vec<_> =
            models.filter(|model| model.stale.is_some()).map(|model| model.checkpoint.clone()).collect();
        // A job each, so that one deleted file does not hold up the others.
        for checkpoint in stale {
            self.start(Errand::reading(model_job(checkpoint, Packing::AsBefore), 0));
        }
        if self.desk.as_ref().is_some_and(|desk| desk.listing().scope == Scope::Series) {
            return self.reload_series();
        }
        self.reload_shown(Packing::AsBefore);
    }

    pub(super) fn toggle_raw(&mut self) {
        self.reload_shown(Packing::TheOtherWay);
    }

    fn reload_shown(&mut self, packing: Packing) {
        let Some(desk) = &self.desk else { return };
        let workspace = &desk.workspace;
        let job = match (desk.listing().scope, &workspace.compared) {
            (Scope::Comparison, Some(compared)) => comparison_job(compared.comparison.clone(), packing),
            _ => model_job(workspace.model().checkpoint.clone(), packing),
        };
        self.start(Errand::reading(job, 0));
    }

    pub(super) fn replace_model(&mut self, old: u64, checkpoint: Arc<Checkpoint>) {
        let Some(desk) = &mut self.desk else { return };
        let Some(old) = desk.workspace.replace(old, checkpoint.clone()) else { return };
        let shown = desk.shown();
        let message = match (old.checkpoint.options().raw, checkpoint.options().raw) {
            (false, true) => "Showing tensors as they are stored; R shows the weights",
            (true, false) if checkpoint.ranks() > 0 => "Showing the model that the ranks make up",
            (true, false) => "Showing packed weights as weights",
            _ => "Reloaded",
        };
        self.say(message.into(), theme::GOOD);
        self.show(shown);
    }

    /// Looks at the files. Returns whether any has just turned out to be changed.
    pub fn notice_changes(&mut self) -> bool {
        let has_changed = self.desk.as_mut().is_some_and(|desk| desk.workspace.notice_changes());
        let has_grown = self.keep_up_with_series();
        has_changed || has_grown
    }
}
