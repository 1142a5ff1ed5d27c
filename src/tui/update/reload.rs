//! Noticing that files have changed, and opening them again.

use std::sync::Arc;

use crate::checkpoint::select::Filter;
use crate::checkpoint::{Checkpoint, Options};
use crate::error::Result;
use crate::format::Entry;
use crate::tui::action::Screen;
use crate::tui::app::App;
use crate::tui::effect::{Errand, Job, Outcome};
use crate::tui::model::{Model, ready};
use crate::tui::theme;

fn reopen(old: &Checkpoint, toggles_raw: bool) -> Result<Arc<Checkpoint>> {
    let options = Options { raw: old.options().raw ^ toggles_raw, ..old.options().clone() };
    old.reopen(&options).map(ready)
}

impl App {
    /// Opens again what is on the screen, and every model that has changed.
    pub(super) fn reload(&mut self, toggles_raw: bool) {
        self.notice_changes();
        let compare = self.compare.as_ref().filter(|_| self.screen == Screen::Compare);
        let mut jobs = Vec::from_iter(compare.map(|compare| compare.comparison.clone()).map(|old| {
            Job::at_once("reload the comparison", move |_| {
                let sides = [reopen(&old.sides[0], toggles_raw)?, reopen(&old.sides[1], toggles_raw)?];
                Ok(Outcome::Paired(old.repeated(sides)?.into(), None))
            })
        }));
        // A job each, so that one deleted file does not hold up the others.
        for (at, model) in self.models.iter().enumerate() {
            if at == self.current && compare.is_none() || model.stale.is_some() && !toggles_raw {
                let old = model.checkpoint.clone();
                let label = format!("reload {}", old.title);
                jobs.push(Job::at_once(label, move |_| {
                    Ok(Outcome::Reopened(old.id, reopen(&old, toggles_raw)?))
                }));
            }
        }
        jobs.into_iter().for_each(|job| self.start(Errand::reading(job, 0)));
    }

    /// Keeps the filter, and the cursor on the same tensor or a part of it.
    pub(super) fn replace_model(&mut self, old: u64, checkpoint: Arc<Checkpoint>) {
        let Some(slot) = self.models.iter_mut().find(|model| model.checkpoint.id == old) else { return };
        let mut old = std::mem::replace(slot, Model::new(checkpoint.clone()));
        old.stop_scan();
        slot.list.set_filter(Filter::parse(&old.list.filter.text).unwrap_or_default());
        if let Some(was) = old.list.current().map(|entry| &old.checkpoint.entries[entry]) {
            let is_same = |entry: &Entry| {
                entry
                    .parts()
                    .iter()
                    .chain([entry])
                    .any(|part| was.parts().iter().chain([was]).any(|old| old.name == part.name))
            };
            checkpoint.entries.iter().position(is_same).inspect(|&entry| slot.list.reveal(entry));
        }
        let message = match (old.checkpoint.options().raw, checkpoint.options().raw) {
            (false, true) => "Showing tensors as they are stored; R shows the weights",
            (true, false) => "Showing packed weights as weights",
            _ => "Reloaded",
        };
        self.say(message.into(), theme::GOOD);
        if self.screen != Screen::Compare && self.screen != Screen::Tensors {
            self.show(self.screen);
        }
    }

    /// Looks at the files. Returns whether any has just turned out to be changed.
    pub fn notice_changes(&mut self) -> bool {
        let mut has_changed = self.models.iter_mut().fold(false, |any, model| model.notice_changes() | any);
        if let Some(compare) = self.compare.as_mut().filter(|compare| compare.stale.is_none()) {
            compare.stale = compare.comparison.sides.iter().find_map(|side| side.verify().err());
            has_changed |= compare.stale.is_some();
        }
        has_changed
    }
}
