//! Opening dialogs, and what keys do inside them.

use crossterm::event::Event;

use super::edits::unwritten;
use crate::engine::Ticket;
use crate::error::{Error, Result};
use crate::request::remedy::explained;
use crate::tui::app::App;
use crate::tui::app::UiState;
use crate::tui::dialogs::form::Form;
use crate::tui::dialogs::{Confirmed, Dialog};
use crate::tui::drawing::canvas::Drawn;
use crate::tui::events::action::{Action, Motion, Pane};
use crate::tui::events::effect::{Effect, JobOutcome};
use crate::tui::events::keymap;

impl App {
    pub(super) fn open_form(&mut self, make: impl FnOnce(&UiState) -> Option<Form>) {
        if let Some(form) = self.ui.as_ref().and_then(make) {
            self.dialogs.push(Dialog::Form(form));
        }
    }

    pub(super) fn on_dialog_key(&mut self, key: &str, event: &Event, drawn: &Drawn) {
        let bound = keymap::lookup(&self.keys(), key);
        let is_sideways = matches!(bound, Some(Action::Move(Motion::Left | Motion::Right)));
        let has_models = self.ui.is_some();
        let Some(dialog) = self.dialogs.last_mut() else { return };
        let action = match (dialog, bound, key) {
            (Dialog::Form(form), ..) if form.is_typing() && (bound.is_none() || is_sideways) => {
                return form.edit(event);
            }
            (Dialog::Picker(picker), None, "q") if !has_models && !picker.is_typing() => Action::Back,
            (Dialog::Picker(picker), ..) if bound.is_none() || (is_sideways && picker.is_typing()) => {
                return picker.edit(event);
            }
            (Dialog::Actions(list), None, "?") if !list.is_typing() => Action::Back,
            (Dialog::Actions(list), None, "/") if !list.is_typing() => return,
            (Dialog::Actions(list), None, _) => return list.edit(event),
            // Enter does not confirm: it may be a second press of the key that raised the question.
            (Dialog::Confirm(..), _, "y" | "Y") => return self.confirm(),
            (Dialog::Confirm(..), _, "n" | "N") => Action::Back,
            (_, Some(action), _) => action,
            (_, None, _) => match keymap::lookup(&[&keymap::EVERYWHERE], key) {
                Some(Action::Quit | Action::Jobs) => Action::Back,
                Some(action) => action,
                None => return,
            },
        };
        self.act_in_dialog(action, drawn);
    }

    /// Hands `action` to the topmost dialog, or to the screen if there is none.
    pub(super) fn act_on_top(&mut self, action: Action, drawn: &Drawn) {
        if self.dialogs.is_empty() { self.act(action, drawn) } else { self.act_in_dialog(action, drawn) }
    }

    fn act_in_dialog(&mut self, action: Action, drawn: &Drawn) {
        let pane_size = drawn.pane_sizes[Pane::Dialog as usize];
        let Some(dialog) = self.dialogs.last_mut() else { return };
        match (dialog, action) {
            (_, Action::Back) | (Dialog::Notice { .. } | Dialog::Jobs(_), Action::Enter) => self.dismiss(),
            (Dialog::Notice { .. } | Dialog::Confirm(..), _) => {}
            (Dialog::Actions(list), Action::Enter) => {
                let actions = list.chosen();
                self.dialogs.pop();
                for action in actions {
                    // Navigating to an action may open a dialog, which then receives the action.
                    self.act_on_top(action, drawn);
                }
            }
            (Dialog::Actions(list), _) => list.apply(action, pane_size),
            (Dialog::Jobs(cursor), Action::CancelJob) => {
                if let Some(job) = self.jobs.get(cursor.at) {
                    job.cancel();
                }
            }
            (Dialog::Jobs(cursor), _) => cursor.apply(action, pane_size.rows, self.jobs.len()),
            (Dialog::Form(_), Action::Enter) => self.submit(false),
            (Dialog::Form(form), Action::Copy) => {
                if let Some(line) = form.command_line() {
                    self.copy(line);
                }
            }
            (Dialog::Form(form), _) => form.apply(action, pane_size),
            (Dialog::Picker(picker), _) => {
                if let Some(addresses) = picker.apply(action, pane_size) {
                    self.open(addresses);
                }
            }
        }
    }

    fn dismiss(&mut self) {
        match self.dialogs.pop() {
            Some(Dialog::Confirm(_, Confirmed::Download(job_request))) => job_request.job.ticket().cancel(),
            Some(Dialog::Form(mut form)) => form.stop_planning(),
            Some(Dialog::Picker(_)) if self.ui.is_none() => self.quit(),
            _ => {}
        }
    }

    fn confirm(&mut self) {
        let Some(Dialog::Confirm(_, confirmed)) = self.dialogs.pop() else { return };
        match confirmed {
            Confirmed::Quit => self.effects.push(Effect::Quit),
            Confirmed::Close => self.close_without_asking(),
            Confirmed::Download(job_request) => self.start(job_request),
            Confirmed::Replace => self.submit(true),
        }
    }

    fn submit(&mut self, force: bool) {
        if let Some(Dialog::Form(form)) = self.dialogs.last_mut() {
            let job_request = form.submit(force);
            self.start(job_request);
        }
    }

    /// Returns the index, among the dialogs, of the form that waits for `ticket`.
    pub(super) fn form_planned_by(&self, ticket: &Ticket) -> Option<usize> {
        self.dialogs
            .iter()
            .position(|dialog| matches!(dialog, Dialog::Form(form) if form.is_planned_by(ticket)))
    }

    /// Starts the work of the form at `place`, or shows there why it cannot start.
    pub(super) fn on_planned(&mut self, place: usize, outcome: Result<JobOutcome>) {
        match outcome {
            Ok(JobOutcome::Planned(job_request)) => {
                self.dialogs.remove(place);
                self.launch(*job_request);
            }
            Ok(_) | Err(Error::Cancelled) => {}
            Err(Error::Exists(path)) => {
                let question = format!("{} exists. Replace it?", path.display());
                self.dialogs.insert(place + 1, Dialog::Confirm(question, Confirmed::Replace));
            }
            Err(cause) => {
                if let Dialog::Form(form) = &mut self.dialogs[place] {
                    form.refusal = Some(explained(&cause));
                }
            }
        }
    }

    /// Quits, or asks first if work would be lost. Quitting again while the question is open confirms it.
    pub(super) fn quit(&mut self) {
        let was_asked = matches!(self.dialogs.last(), Some(Dialog::Confirm(_, Confirmed::Quit)));
        match self.loss_on_quitting() {
            Some(question) if !was_asked => self.dialogs.push(Dialog::Confirm(question, Confirmed::Quit)),
            _ => self.effects.push(Effect::Quit),
        }
    }

    fn loss_on_quitting(&self) -> Option<String> {
        if let Some((job, _)) = self.writers.iter().find(|(job, _)| !job.is_over()) {
            return Some(format!(
                "A job is not finished: {}. Quit, and discard what it has written?",
                job.label()
            ));
        }
        let mut models = self.ui.iter().flat_map(|ui| ui.workspace.models());
        let loss = models.find_map(|model| unwritten(&model.checkpoint))?;
        Some(format!("{loss}. Quit, and discard them?"))
    }
}
