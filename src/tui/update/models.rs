//! Opening, closing, reloading and comparing models.

use std::ffi::OsString;
use std::sync::Arc;

use crate::analysis::compare::{Comparison, Settings};
use crate::checkpoint::{Checkpoint, Options, demo};
use crate::format::Entry;
use crate::human;
use crate::tui::action::Screen;
use crate::tui::app::App;
use crate::tui::dialogs::Dialog;
use crate::tui::dialogs::picker::Picker;
use crate::tui::effect::{Errand, Job, Outcome};
use crate::tui::model::Model;
use crate::tui::screens::compare::CompareScreen;
use crate::tui::theme;
use crate::tui::widgets::filter::Filter;

/// Sorted already, which is too slow for the UI thread.
fn ready(checkpoint: Checkpoint) -> Arc<Checkpoint> {
    checkpoint.by_name();
    checkpoint.into()
}

impl App {
    pub(super) fn open(&mut self, addresses: Vec<OsString>) {
        let (label, options) =
            (human::joined(addresses.iter().map(|address| address.display()), " "), self.options.clone());
        let job = Job::at_once(format!("open {label}"), move |_| {
            Ok(Outcome::Opened(Checkpoint::open_all(&addresses, &options)?.into_iter().map(ready).collect()))
        });
        self.start(Errand::reading(job, 0));
    }

    /// Shows the first. Two that come together are also compared.
    pub fn add_models(&mut self, checkpoints: Vec<Arc<Checkpoint>>) {
        self.dialogs.retain(|dialog| !matches!(dialog, Dialog::Picker(_)));
        self.current = self.models.len();
        self.models.extend(checkpoints.iter().cloned().map(Model::new));
        self.show(Screen::Tensors);
        let Ok(sides) = <[_; 2]>::try_from(checkpoints) else { return };
        let has_dump = sides.iter().any(|side| side.format.is_dump());
        let is_demo = sides[0].address == demo::ADDRESSES[0];
        match Comparison::new(sides, &Settings::default()) {
            Ok(comparison) => self.start_comparison(comparison.into()),
            // Which tensor a dump belongs with is for the user to say.
            Err(_) if has_dump => {
                return self
                    .say("Choose a tensor, then press d to compare it with the dump".into(), theme::ACCENT);
            }
            Err(cause) => return self.report_failure("compare", &cause),
        }
        if !is_demo {
            self.show(Screen::Compare);
        }
    }

    pub(super) fn start_comparison(&mut self, comparison: Arc<Comparison>) {
        let [a, b] = &comparison.sides;
        let download = a
            .remote_bytes(comparison.entries_read(0))
            .saturating_add(b.remote_bytes(comparison.entries_read(1)));
        let filled = comparison.clone();
        let job = Job::queued(format!("compare with {}", b.title), move |control| {
            filled.run(control).map(|()| Outcome::Nothing)
        });
        self.compare.replace(CompareScreen::new(comparison, job.ticket())).inspect(|old| old.ticket.cancel());
        self.launch(Errand::reading(job, download));
    }

    pub(super) fn pin(&mut self) {
        let Some((checkpoint, entry)) =
            self.model().and_then(|model| Some((model.checkpoint.clone(), model.list.current()?)))
        else {
            return;
        };
        let Some((first, first_entry)) = self.pinned.take() else {
            self.say(
                format!("A is {}. Press = on another tensor, in any model", checkpoint.entries[entry].name),
                theme::ACCENT,
            );
            return self.pinned = Some((checkpoint, entry));
        };
        self.start_comparison(Comparison::of_entries([first, checkpoint], [first_entry, entry]).into());
        self.show(Screen::Compare);
    }

    pub(super) fn scan(&mut self) {
        if let Some(errand) = self.model_mut().and_then(Model::scan) {
            self.launch(errand);
        }
    }

    pub(super) fn step_model(&mut self, by: isize) {
        self.current = (self.current as isize + by).rem_euclid(self.models.len().max(1) as isize) as usize;
        self.show(if self.screen == Screen::Compare { Screen::Tensors } else { self.screen });
    }

    pub(super) fn close_model(&mut self) {
        if self.screen == Screen::Compare {
            self.compare.take().inspect(|compare| compare.ticket.cancel());
        } else if self.current < self.models.len() {
            self.models.remove(self.current).stop_scan();
        }
        self.step_model(0);
        if self.models.is_empty() {
            self.dialogs.push(Dialog::Picker(Picker::new(Vec::new())));
        }
    }

    /// Opens again the current model, those that changed, and the comparison if it is out of date or unfinished.
    pub(super) fn reload(&mut self, toggles_raw: bool) {
        self.notice_changes();
        let chosen = self
            .models
            .iter()
            .enumerate()
            .filter(|(at, model)| *at == self.current || model.stale.is_some() && !toggles_raw);
        let chosen: Vec<_> = chosen.map(|(_, model)| model.checkpoint.clone()).collect();
        let reopen = move |old: &Checkpoint| {
            Checkpoint::open(
                &old.address,
                &Options { raw: old.options.raw ^ toggles_raw, ..old.options.clone() },
            )
            .map(ready)
        };
        // A job each, so that one deleted file does not hold up the others.
        for old in chosen {
            let job = Job::at_once(format!("reload {}", old.title), move |_| {
                Ok(Outcome::Reopened(old.id, reopen(&old)?))
            });
            self.start(Errand::reading(job, 0));
        }
        let Some(comparison) = self
            .compare
            .as_ref()
            .filter(|_| self.screen == Screen::Compare)
            .map(|compare| compare.comparison.clone())
        else {
            return;
        };
        let job = Job::at_once("reload the comparison", move |_| {
            let sides = [reopen(&comparison.sides[0])?, reopen(&comparison.sides[1])?];
            let again = match &comparison.settings {
                Some(settings) => Comparison::new(sides, settings)?,
                None => {
                    let entry = |side: usize| {
                        sides[side].select_one(&Vec::from_iter(
                            comparison.pairs[0].sides[side].iter().map(|side| side.name.clone()),
                        ))
                    };
                    Comparison::of_entries(sides.clone(), [entry(0)?, entry(1)?])
                }
            };
            Ok(Outcome::Paired(again.into(), None))
        });
        self.start(Errand::reading(job, 0));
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
        let message = match (old.checkpoint.options.raw, checkpoint.options.raw) {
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
