//! Opening, closing and comparing models.

use std::ffi::OsString;
use std::sync::Arc;

use crate::analysis::compare::{Comparison, Settings};
use crate::checkpoint::{Checkpoint, demo};
use crate::human;
use crate::tui::action::Screen;
use crate::tui::app::App;
use crate::tui::dialogs::Dialog;
use crate::tui::dialogs::picker::Picker;
use crate::tui::effect::{Errand, Job, Outcome};
use crate::tui::model::{Model, ready};
use crate::tui::screens::compare::CompareScreen;
use crate::tui::theme;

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
        let is_demo = sides[0].address() == demo::ADDRESSES[0];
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
}
