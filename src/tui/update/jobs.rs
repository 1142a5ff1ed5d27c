//! Starting jobs, and applying their results.

use ratatui::style::Style;

use crate::display::human;
use crate::engine::{SubjectId, Ticket};
use crate::error::{Error, Result};
use crate::request::remedy::explained;
use crate::tui::app::App;
use crate::tui::dialogs::picker::Picker;
use crate::tui::dialogs::{Confirmed, Dialog};
use crate::tui::drawing::theme;
use crate::tui::events::action::Pane;
use crate::tui::events::effect::{Effect, JobKind, JobOutcome, JobRequest};

/// A job that would download more than this asks first.
const FREE_DOWNLOAD: u64 = 64 << 20;
/// The most bytes that are copied. Terminals silently drop a longer clipboard text.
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

    pub(super) fn launch(&mut self, job_request: JobRequest) {
        if job_request.download > FREE_DOWNLOAD {
            let question = format!(
                "This downloads {}: {}. Go on?",
                human::bytes(job_request.download),
                job_request.job.ticket().label()
            );
            self.dialogs.push(Dialog::Confirm(question, Confirmed::Download(job_request)));
        } else {
            self.start(job_request);
        }
    }

    /// Starts a job without asking. It cancels older jobs with the same label, except queued ones, unless it changes a
    /// model: a change is never dropped silently.
    pub(super) fn start(&mut self, job_request: JobRequest) {
        let ticket = job_request.job.ticket();
        for older in &self.jobs {
            let is_superseded = !older.is_queued() && older.label() == ticket.label();
            if is_superseded && job_request.job_kind != JobKind::Change {
                older.cancel();
            }
        }
        if ticket.is_queued() {
            self.defer_series_scan();
        }
        if job_request.job_kind.is_writing() {
            self.writers.push((ticket.clone(), job_request.job_kind));
        }
        if job_request.job_kind == JobKind::Change {
            self.effects.push(Effect::HoldKeys(ticket.clone()));
        }
        self.jobs.insert(0, ticket);
        self.effects.push(Effect::Run(job_request.job));
    }

    pub(super) fn cancel_running_job(&self) {
        if let Some(job) = self.running_job() {
            job.cancel();
        }
    }

    /// Updates the workspace with the partial results of the jobs that `is_chosen` accepts.
    pub(super) fn refresh_results(&mut self, is_chosen: impl Fn(&Ticket) -> bool) {
        if let Some(ui) = &mut self.ui {
            ui.workspace.refresh_results(is_chosen);
        }
    }

    pub(super) fn on_finished(&mut self, ticket: &Ticket, outcome: Result<JobOutcome>) {
        self.refresh_results(|job| job == ticket);
        self.resume_series_after(ticket);
        let was_writing = self.writers.iter().any(|(job, _)| job == ticket);
        self.writers.retain(|(job, _)| job != ticket);
        let planned_form = self.form_planned_by(ticket);
        // The list of jobs keeps the long ones, and the failures that are shown nowhere else for long.
        let has_failed =
            planned_form.is_none() && outcome.as_ref().is_err_and(|cause| *cause != Error::Cancelled);
        self.jobs.retain(|job| job != ticket || job.is_queued() || has_failed);
        if let Some(place) = planned_form {
            return self.on_planned(place, outcome);
        }
        match outcome {
            Ok(outcome) => self.apply_outcome(outcome),
            Err(Error::Cancelled) if was_writing => {
                self.say(format!("Cancelled {}; nothing was written", ticket.label()), theme::WARNING)
            }
            Err(Error::Cancelled) => {}
            Err(Error::Several { folder, choices }) => {
                self.dialogs.retain(|dialog| !matches!(dialog, Dialog::Picker(_)));
                self.dialogs.push(Dialog::Picker(Picker::among(&folder, &choices)));
            }
            Err(cause) => self.report_failure(ticket.label(), &cause),
        }
    }

    fn apply_outcome(&mut self, outcome: JobOutcome) {
        match outcome {
            // A plan arrives here only if its dialog was closed meanwhile.
            JobOutcome::Nothing | JobOutcome::Planned(_) => {}
            JobOutcome::Opened(opened) => self.add_opened(opened),
            JobOutcome::LinedUp(series) => self.follow(series),
            JobOutcome::Stepped(checkpoint, tensor) => self.show_step(checkpoint, tensor),
            JobOutcome::Reopened(old, new) => self.replace_model(old, new),
            JobOutcome::Edited(old, new) => self.apply_edit(old, new),
            JobOutcome::EditsWritten { view, written, message, notes } => {
                self.replace_and_show(view, written);
                self.report(message, &notes);
            }
            JobOutcome::Paired { comparison, opened, jump } => {
                self.start_comparison(comparison, opened, jump)
            }
            JobOutcome::Adapted(adapted) => self.offer_to_merge(adapted),
            JobOutcome::Importance(matrix) => self.use_importance(matrix),
            JobOutcome::Found(id, position) => self.show_found(id, position),
            JobOutcome::Copy(text) => self.copy(text),
            JobOutcome::Said(message, notes) => {
                // It may have added to a comparison or a series.
                self.ui.iter_mut().for_each(|ui| ui.workspace.revision += 1);
                self.report(message, &notes)
            }
        }
    }

    fn show_found(&mut self, id: SubjectId, position: u64) {
        let Some(ui) = &mut self.ui else { return };
        let is_still_shown = ui.inspector.reveal(id, position);
        if is_still_shown {
            ui.focus = Pane::Detail;
        }
    }

    fn report(&mut self, message: String, notes: &[String]) {
        if notes.is_empty() {
            return self.say(message, theme::GOOD);
        }
        let text = format!("{message}.\n\nNote: {}.", notes.join(".\nNote: "));
        self.dialogs.push(Dialog::Notice { title: "Done".into(), text, is_error: false });
    }

    fn report_failure(&mut self, what: &str, cause: &Error) {
        self.notice_changes();
        self.dialogs.push(Dialog::Notice {
            title: format!("Failed: {what}"),
            text: explained(cause),
            is_error: true,
        });
    }
}
