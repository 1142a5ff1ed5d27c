//! One open checkpoint, with what the screens know and have chosen of it.

use std::sync::Arc;

use super::effect::{Errand, Job, Outcome};
use super::inspector::Target;
use crate::adapter;
use crate::analysis::survey::Survey;
use crate::checkpoint::Checkpoint;
use crate::engine::{State, Ticket};
use crate::error::Error;
use crate::format::Problem;

pub struct OpenModel {
    pub checkpoint: Arc<Checkpoint>,
    pub facts: Vec<String>,
    /// Its kind, rank, alpha and targets, if it is an adapter.
    pub adapter_facts: Option<String>,
    /// The tensor that a cursor was last on.
    pub current: Option<usize>,
    /// The tensor that the list should go to when it is next shown.
    pub wanted: Option<usize>,
    /// By entry.
    pub marks: Vec<bool>,
    /// Of the headers, and of the values that were scanned so far.
    pub problems: Vec<Problem>,
    scan: Option<Scan>,
    /// Set once a file has changed. No value is shown from then on.
    pub stale: Option<Error>,
}

struct Scan {
    survey: Arc<Survey>,
    ticket: Ticket,
}

impl OpenModel {
    pub fn new(checkpoint: Arc<Checkpoint>) -> Self {
        Self {
            facts: checkpoint.facts(),
            adapter_facts: adapter::Summary::of(&checkpoint).map(|summary| summary.facts().join(" · ")),
            current: None,
            wanted: None,
            marks: vec![false; checkpoint.entries.len()],
            problems: checkpoint.problems.clone(),
            scan: None,
            stale: None,
            checkpoint,
        }
    }

    /// In the order of their names.
    pub fn marked(&self) -> Vec<usize> {
        self.checkpoint.by_name().iter().copied().filter(|&entry| self.marks[entry]).collect()
    }

    pub fn target(&self, entry: usize) -> Target<'_> {
        let mut target = Target::of_entry(&self.checkpoint, entry);
        if let Some(found) = self.survey().and_then(|survey| survey.get(entry)) {
            target.problems.extend(&found.problems);
        }
        if let Some(cause) = &self.stale {
            target.subject = Err(cause.clone());
        }
        target
    }

    pub fn survey(&self) -> Option<&Arc<Survey>> {
        self.scan.as_ref().map(|scan| &scan.survey)
    }

    pub fn scan_ticket(&self) -> Option<&Ticket> {
        self.scan.as_ref().map(|scan| &scan.ticket)
    }

    pub fn is_scanning(&self) -> bool {
        self.scan_ticket().is_some_and(|ticket| !ticket.is_over())
    }

    pub fn is_scanned(&self) -> bool {
        self.scan_ticket().is_some_and(|ticket| ticket.state() == State::Done)
    }

    /// A scan of every value, unless one is running or done.
    pub fn scan(&mut self) -> Option<Errand> {
        if self.is_scanning() || self.is_scanned() || self.stale.is_some() {
            return None;
        }
        let survey = Arc::new(Survey::new(self.checkpoint.clone()));
        let filled = survey.clone();
        let job = Job::queued(format!("scan {}", self.checkpoint.title), move |control| {
            filled.run(control)?;
            Ok(Outcome::Nothing)
        });
        self.scan = Some(Scan { survey, ticket: job.ticket() });
        Some(Errand::reading(job, self.checkpoint.remote_bytes(0..self.checkpoint.entries.len())))
    }

    /// Takes in what the scan has found so far.
    pub fn refresh(&mut self) {
        self.problems = match self.survey() {
            Some(survey) => survey.problems().into_iter().cloned().collect(),
            None => self.checkpoint.problems.clone(),
        };
    }

    /// Looks at its files. Returns whether they have just turned out to be changed.
    pub fn notice_changes(&mut self) -> bool {
        if self.stale.is_some() {
            return false;
        }
        let Err(cause) = self.checkpoint.verify() else { return false };
        self.stale = Some(cause);
        self.stop_scan();
        self.refresh();
        true
    }

    fn stop_scan(&mut self) {
        if let Some(scan) = self.scan.take() {
            scan.ticket.cancel();
        }
    }
}

impl Drop for OpenModel {
    fn drop(&mut self) {
        self.stop_scan();
    }
}

/// With its names sorted, which is too slow for the UI thread.
pub fn ready(checkpoint: Checkpoint) -> Arc<Checkpoint> {
    checkpoint.by_name();
    checkpoint.into()
}
