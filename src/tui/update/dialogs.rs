//! Opening dialogs, and what keys do inside them.

use crossterm::event::Event;

use crate::engine::State;
use crate::error::Error;
use crate::tui::action::{Action, Motion, Screen};
use crate::tui::app::App;
use crate::tui::canvas::Extent;
use crate::tui::dialogs::{Confirmed, Dialog, cast, compare, export, save};
use crate::tui::effect::Effect;
use crate::tui::keymap::{self, Context};
use crate::tui::theme;
use crate::tui::widgets::input;

impl App {
    pub(super) fn open_form(&mut self, action: Action, detail: Extent) {
        let Some(model) = self.model() else { return };
        let (checkpoint, marked) = (&model.checkpoint, model.list.marked());
        let open = || self.models.iter().map(|model| model.checkpoint.clone());
        let form = match (action, self.compare.as_ref().filter(|_| self.screen == Screen::Compare)) {
            (Action::Cast, _) => cast::form(checkpoint, &marked),
            (Action::Compare, _) => compare::form(
                checkpoint,
                open().filter(|other| other.id != checkpoint.id).collect(),
                &marked,
                model.list.current(),
            ),
            (Action::SaveImage, _) => {
                let Some((target, (picture, is_stretched))) = self
                    .target()
                    .and_then(|target| Some((target.name, self.inspector.picture(&target, detail)?)))
                else {
                    return;
                };
                save::image_form(target, picture, is_stretched, open().collect())
            }
            (_, Some(compare)) if compare.ticket.state() == State::Done && compare.stale.is_none() => {
                save::report_form(&compare.comparison)
            }
            (_, Some(_)) => {
                return self.say("Only a finished comparison can be saved".into(), theme::WARNING);
            }
            _ => match self.target().and_then(|target| self.inspector.selection(&target)) {
                Some(slice) => export::form(checkpoint, model.list.under_cursor(), &slice),
                None => export::form(
                    checkpoint,
                    if marked.is_empty() { model.list.under_cursor() } else { &marked },
                    "",
                ),
            },
        };
        self.dialogs.push(Dialog::Form(form));
    }

    pub(super) fn on_dialog_key(&mut self, key: &str, event: &Event, extent: Extent) {
        let action = keymap::lookup(&[Context::Dialog], key);
        let is_sideways = matches!(action, Some(Action::Move(Motion::Left | Motion::Right)));
        let action = match (self.dialogs.last_mut(), action, key) {
            (Some(Dialog::Form(form)), ..) if form.is_typing() && (action.is_none() || is_sideways) => {
                return form.edit(event);
            }
            (Some(Dialog::Picker(picker)), None, "q") if self.models.is_empty() && !picker.is_typing() => {
                Action::Back
            }
            (Some(Dialog::Picker(picker)), ..) if action.is_none() || is_sideways && picker.is_typing() => {
                return picker.edit(event);
            }
            (Some(Dialog::Help(help)), None, "?" | "q") if help.input.value().is_empty() => Action::Back,
            (Some(Dialog::Help(help)), None, "/") if help.input.value().is_empty() => return,
            (Some(Dialog::Help(help)), None, _) => {
                input::edit(&mut help.input, event);
                return help.scroll = Default::default();
            }
            // Enter does not confirm: it may be a second press of the key that raised the question.
            (Some(Dialog::Confirm(..)), _, "y" | "Y") => return self.confirm(),
            (Some(Dialog::Confirm(..)), _, "n" | "N") => Action::Back,
            (_, Some(action), _) => action,
            _ => match keymap::lookup(&[Context::Everywhere], key) {
                Some(Action::Quit | Action::Jobs) => Action::Back,
                Some(action) => action,
                None => return,
            },
        };
        self.act_in_dialog(action, extent);
    }

    pub(super) fn act_in_dialog(&mut self, action: Action, extent: Extent) {
        match (self.dialogs.last_mut(), action) {
            (_, Action::Back)
            | (Some(Dialog::Help(_) | Dialog::Notice { .. } | Dialog::Jobs(_)), Action::Enter) => {
                self.dismiss()
            }
            (Some(Dialog::Help(help)), _) => help.scroll.scroll(action, extent.rows, extent.len),
            (Some(Dialog::Jobs(cursor)), Action::CancelJob) => {
                self.jobs.get(cursor.at).iter().for_each(|job| job.cancel())
            }
            (Some(Dialog::Jobs(cursor)), _) => cursor.apply(action, extent.rows, self.jobs.len()),
            (Some(Dialog::Form(_)), Action::Enter) => self.submit(false),
            (Some(Dialog::Form(form)), Action::Copy) => {
                form.command_line().into_iter().for_each(|line| self.copy(line))
            }
            (Some(Dialog::Form(form)), _) => form.apply(action, extent),
            (Some(Dialog::Picker(picker)), _) => {
                picker.apply(action, extent).into_iter().for_each(|addresses| self.open(addresses))
            }
            _ => {}
        }
    }

    fn dismiss(&mut self) {
        match self.dialogs.pop() {
            Some(Dialog::Confirm(_, Confirmed::Download(errand))) => errand.job.ticket().cancel(),
            Some(Dialog::Picker(_)) if self.models.is_empty() => self.quit(),
            _ => {}
        }
    }

    fn confirm(&mut self) {
        match self.dialogs.pop() {
            Some(Dialog::Confirm(_, Confirmed::Quit)) => self.effects.push(Effect::Quit),
            Some(Dialog::Confirm(_, Confirmed::Download(errand))) => self.start(errand),
            _ => self.submit(true),
        }
    }

    fn submit(&mut self, force: bool) {
        let Some(Dialog::Form(form)) = self.dialogs.last_mut() else { return };
        match form.prepare(force) {
            Ok(errand) => {
                self.dialogs.pop();
                self.launch(errand);
            }
            Err(Error::Exists(path)) => self
                .dialogs
                .push(Dialog::Confirm(format!("{} exists. Replace it?", path.display()), Confirmed::Replace)),
            Err(cause) => form.refusal = Some(cause.to_string()),
        }
    }

    /// Asks first if a file is being written; asking again is a yes.
    pub(super) fn quit(&mut self) {
        match self.writers.iter().find(|job| !job.is_over()) {
            Some(job) if !matches!(self.dialogs.last(), Some(Dialog::Confirm(_, Confirmed::Quit))) => {
                let question =
                    format!("A job is not finished: {}. Quit, and discard what it has written?", job.label());
                self.dialogs.push(Dialog::Confirm(question, Confirmed::Quit));
            }
            _ => self.effects.push(Effect::Quit),
        }
    }
}
