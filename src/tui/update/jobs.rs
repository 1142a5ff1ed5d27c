//! Starting jobs, and taking in what they leave.

use ratatui::style::Style;

use crate::engine::Ticket;
use crate::error::{Error, Result};
use crate::human;
use crate::tui::action::{Pane, Screen};
use crate::tui::app::App;
use crate::tui::dialogs::picker::Picker;
use crate::tui::dialogs::{Confirmed, Dialog};
use crate::tui::effect::{Effect, Errand, Outcome};
use crate::tui::model::Model;
use crate::tui::theme;

/// A job that would download more than this asks first.
const FREE_DOWNLOAD: u64 = 64 << 20;
/// Terminals drop a longer clipboard without a word.
const LONGEST_COPY: usize = 1 << 16;

impl App {
    pub(super) fn say(&mut self, message: String, style: Style) {
        self.message = Some((message, style));
    }

    pub(super) fn copy(&mut self, text: String) {
        if text.len() > LONGEST_COPY {
            return self.say(
                format!("{} is too much for a terminal's clipboard", human::bytes(text.len() as u64)),
                theme::WARNING,
            );
        }
        self.say(format!("Copied {}", human::truncate(&text, 200)), theme::GOOD);
        self.effects.push(Effect::Copy(text));
    }

    pub(super) fn launch(&mut self, errand: Errand) {
        if errand.download > FREE_DOWNLOAD {
            let question = format!(
                "This downloads {}: {}. Go on?",
                human::bytes(errand.download),
                errand.job.ticket().label()
            );
            self.dialogs.push(Dialog::Confirm(question, Confirmed::Download(errand)));
        } else {
            self.start(errand);
        }
    }

    pub(super) fn start(&mut self, errand: Errand) {
        self.jobs.insert(0, errand.job.ticket());
        self.writers.extend(errand.writes.then(|| errand.job.ticket()));
        self.effects.push(Effect::Run(errand.job));
    }

    /// Brings up to date what the chosen jobs are filling.
    pub(super) fn take_in_results(&mut self, is_chosen: impl Fn(&Ticket) -> bool) {
        self.models
            .iter_mut()
            .filter(|model| model.scan_ticket().is_some_and(&is_chosen))
            .for_each(|model| model.refresh());
        self.compare
            .iter_mut()
            .filter(|compare| is_chosen(&compare.ticket))
            .for_each(|compare| compare.refresh());
    }

    pub(super) fn on_finished(&mut self, ticket: &Ticket, outcome: Result<Outcome>) {
        self.take_in_results(|job| job == ticket);
        self.jobs.retain(|job| job != ticket || job.is_queued() || outcome.is_err());
        let was_writing = self.writers.extract_if(.., |job| job == ticket).count() > 0;
        match outcome {
            Ok(Outcome::Nothing) => {}
            Ok(Outcome::Opened(checkpoints)) => self.add_models(checkpoints),
            Ok(Outcome::Reopened(old, new)) => self.replace_model(old, new),
            Ok(Outcome::Paired(comparison, opened)) => {
                self.models.extend(opened.map(Model::new));
                self.start_comparison(comparison);
                self.show(Screen::Compare);
            }
            Ok(Outcome::Found(id, position)) => {
                if self.inspector.reveal(id, position) {
                    self.focus = Pane::Detail;
                }
            }
            Ok(Outcome::Copy(text)) => self.copy(text),
            Ok(Outcome::Said(message, notes)) if notes.is_empty() => self.say(message, theme::GOOD),
            Ok(Outcome::Said(message, notes)) => {
                let text = format!("{message}.\n\nNote: {}.", notes.join(".\nNote: "));
                self.dialogs.push(Dialog::Notice { title: "Done".into(), text, is_error: false });
            }
            Err(Error::Cancelled) if was_writing => {
                self.say(format!("Cancelled {}; nothing was written", ticket.label()), theme::WARNING)
            }
            Err(Error::Cancelled) => {}
            Err(Error::Several { choices, .. }) => {
                self.dialogs.retain(|dialog| !matches!(dialog, Dialog::Picker(_)));
                self.dialogs.push(Dialog::Picker(Picker::new(choices)));
            }
            Err(cause) => self.report_failure(ticket.label(), &cause),
        }
    }

    pub(super) fn report_failure(&mut self, what: &str, cause: &Error) {
        self.notice_changes();
        self.dialogs.push(Dialog::Notice {
            title: format!("Failed: {what}"),
            text: cause.to_string(),
            is_error: true,
        });
    }
}
