//! Following a series: scanning it, keeping up with a run that goes on, and stepping through it.

use std::sync::Arc;

use crate::analysis::series::Series;
use crate::checkpoint::Checkpoint;
use crate::engine::{JobState, Ticket};
use crate::tui::app::App;
use crate::tui::events::effect::{Job, JobOutcome, JobRequest};
use crate::tui::screens;
use crate::tui::workspace::OpenSeries;
use crate::tui::workspace::{opening, staging};

impl App {
    /// Scans `series` in place of any other, and shows it.
    pub(super) fn follow(&mut self, series: Arc<Series>) {
        self.scan_series(series);
        self.show(screens::SERIES);
    }

    /// Reads the steps of `series` that are not read yet.
    pub(super) fn scan_series(&mut self, series: Arc<Series>) {
        let Some(ui) = &mut self.ui else { return };
        let is_new = ui.workspace.followed.take().is_none_or(|old| old.series.id != series.id);
        let remote = ui.workspace.models().iter().map(|model| &model.checkpoint).filter(|_| is_new);
        let download =
            remote.map(|model| model.remote_bytes(0..model.entries.len())).fold(0, u64::saturating_add);
        let filled = series.clone();
        let job = Job::queued("scan the series", move |control| {
            filled.update(control)?;
            Ok(JobOutcome::Nothing)
        });
        let ticket = job.ticket();
        self.launch(JobRequest::reading(job, download));
        if let Some(ui) = &mut self.ui {
            ui.workspace.followed = Some(OpenSeries { series, ticket, is_deferred: false });
        }
    }

    fn followed(&self) -> Option<&OpenSeries> {
        self.ui.as_ref()?.workspace.followed.as_ref()
    }

    /// Cancels a running scan of the series, which would delay a job that the user has just queued. The scan is queued
    /// again behind that job.
    pub(super) fn defer_series_scan(&mut self) {
        let Some(followed) = self.ui.as_mut().and_then(|ui| ui.workspace.followed.as_mut()) else {
            return;
        };
        if followed.ticket.state() == JobState::Running {
            followed.is_deferred = true;
            followed.ticket.cancel();
        }
    }

    pub(super) fn resume_series_after(&mut self, finished: &Ticket) {
        if let Some(followed) =
            self.followed().filter(|followed| followed.is_deferred && followed.ticket == *finished)
        {
            self.scan_series(followed.series.clone());
            self.jobs.retain(|job| job != finished);
        }
    }

    /// Scans the new steps of a run that is still training. Returns whether there were any.
    pub(super) fn scan_new_steps(&mut self) -> bool {
        let Some(followed) = self.followed() else { return false };
        if followed.ticket.state() != JobState::Done || !followed.series.has_news() {
            return false;
        }
        let (series, done) = (followed.series.clone(), followed.ticket.clone());
        self.jobs.retain(|job| *job != done);
        self.scan_series(series);
        true
    }

    /// Goes on with a scan that was stopped, or else reads every step anew.
    pub(super) fn reload_series(&mut self) {
        let Some(followed) = self.followed() else { return };
        if followed.ticket.is_over() && !followed.series.table().is_complete() {
            return self.scan_series(followed.series.clone());
        }
        let mut inputs = followed.series.inputs.clone();
        inputs.importance = self.ui.as_ref().and_then(|ui| ui.workspace.importance.clone());
        let job = Job::at_once("line up the models", move |_| {
            if let Some(old) = &inputs.reference {
                inputs.reference = Some(old.reopen(old.options())?.into());
            }
            Ok(JobOutcome::LinedUp(Series::new(inputs).into()))
        });
        self.start(JobRequest::reading(job, 0));
    }

    /// Goes `by` steps through the series, if the current model is one of them. Returns whether it is.
    pub(super) fn step_in_series(&mut self, by: isize) -> bool {
        let Some(ui) = &mut self.ui else { return false };
        let Some((series, column)) = ui.workspace.place_in_series() else { return false };
        let address = {
            let columns = &series.table().columns;
            columns[(column as isize + by).rem_euclid(columns.len() as isize) as usize].step.address.clone()
        };
        if let Some(place) = ui.workspace.place_of(&address) {
            ui.workspace.go_to(place);
            self.show_model();
        } else {
            let job = opening::step(series, address, None);
            self.start(JobRequest::reading(job, 0));
        }
        true
    }

    /// Shows a step of the series. It replaces the current step, unless that has pending changes, so that a run keeps
    /// one checkpoint open rather than hundreds.
    pub(super) fn show_step(&mut self, checkpoint: Arc<Checkpoint>, tensor: Option<String>) {
        let Some(ui) = &mut self.ui else { return };
        let workspace = &mut ui.workspace;
        if let Some(place) = workspace.place_of(checkpoint.address()) {
            workspace.go_to(place);
        } else if workspace.place_in_series().is_some()
            && staging::pending(&workspace.model().checkpoint).is_empty()
        {
            workspace.replace(workspace.model().checkpoint.id, checkpoint);
        } else {
            let place = workspace.add(checkpoint);
            workspace.go_to(place);
        }
        let model = workspace.model_mut();
        if let Some(&entry) = tensor.as_ref().and_then(|name| model.checkpoint.named(name).first()) {
            model.wanted = Some(entry);
        }
        self.show_model();
    }
}
