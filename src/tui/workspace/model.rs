//! One open checkpoint, with what the screens know and have chosen of it.

use std::sync::Arc;

use crate::adapter;
use crate::analysis::survey::Survey;
use crate::checkpoint::Checkpoint;
use crate::description::Description;
use crate::display::human::counted;
use crate::engine::{JobState, Ticket};
use crate::error::Error;
use crate::format::Problem;
use crate::tui::events::effect::{Job, JobOutcome, JobRequest};
use crate::tui::inspector::Target;

pub struct OpenModel {
    pub checkpoint: Arc<Checkpoint>,
    pub facts: Vec<String>,
    /// A summary of the kind, rank, alpha and targets, if the model is an adapter.
    pub adapter_facts: Option<String>,
    /// The tensor that a cursor was last on.
    pub current: Option<usize>,
    /// The tensor that the list should go to when it is next shown.
    pub wanted: Option<usize>,
    /// The part that the list is narrowed to.
    pub part: Option<Arc<ChosenPart>>,
    /// Whether each entry is marked.
    pub marks: Vec<bool>,
    /// The problems in the headers, and in the values that were scanned so far.
    pub problems: Vec<Problem>,
    /// The statistics that any scan has found.
    survey: Option<Arc<Survey>>,
    scan: Option<Scan>,
    /// The error that a changed file gave. No value is shown once it is set.
    pub stale: Option<Error>,
}

#[derive(PartialEq)]
pub struct ChosenPart {
    pub name: String,
    /// The part's entries, in ascending order.
    pub entries: Vec<usize>,
}

impl ChosenPart {
    pub fn has(&self, entry: usize) -> bool {
        self.entries.binary_search(&entry).is_ok()
    }
}

struct Scan {
    ticket: Ticket,
    /// Whether it checks the whole model, and does not only measure some tensors.
    is_whole: bool,
}

impl OpenModel {
    pub fn new(checkpoint: Arc<Checkpoint>) -> Self {
        Self {
            facts: checkpoint.facts_with(Description::of(&checkpoint).parameters(&checkpoint)),
            adapter_facts: adapter::AdapterSummary::of(&checkpoint)
                .map(|summary| summary.facts().join(" · ")),
            current: None,
            wanted: None,
            part: None,
            marks: vec![false; checkpoint.entries.len()],
            problems: checkpoint.problems.clone(),
            survey: None,
            scan: None,
            stale: None,
            checkpoint,
        }
    }

    /// Lists the whole model again if the list should go to a tensor outside the chosen part.
    pub fn widen_to_wanted(&mut self) {
        self.part.take_if(|part| self.wanted.is_some_and(|entry| !part.has(entry)));
    }

    /// Returns the marked entries, in the order of their names.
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
        self.survey.as_ref()
    }

    pub fn scan_ticket(&self) -> Option<&Ticket> {
        self.scan.as_ref().map(|scan| &scan.ticket)
    }

    fn whole_scan(&self) -> Option<&Ticket> {
        self.scan.as_ref().filter(|scan| scan.is_whole).map(|scan| &scan.ticket)
    }

    pub fn is_scanning(&self) -> bool {
        self.whole_scan().is_some_and(|ticket| !ticket.is_over())
    }

    pub fn is_scanned(&self) -> bool {
        self.whole_scan().is_some_and(|ticket| ticket.state() == JobState::Done)
    }

    /// Returns a job that scans every value, unless such a scan is running or done, or the files have changed.
    pub fn scan(&mut self) -> Option<JobRequest> {
        let survey = self.survey_to_fill()?;
        let download = self.download_for(0..self.checkpoint.entries.len());
        let job = Job::queued(format!("scan {}", self.checkpoint.title), move |control| {
            survey.run(control).map(|()| JobOutcome::Nothing)
        });
        self.scan = Some(Scan { ticket: job.ticket(), is_whole: true });
        Some(JobRequest::reading(job, download))
    }

    /// Returns a job that scans those of `entries` that have no results yet, in order. It replaces any other partial
    /// scan.
    pub fn scan_entries(&mut self, mut entries: Vec<usize>) -> Option<JobRequest> {
        let survey = self.survey_to_fill()?;
        entries.retain(|&entry| survey.get(entry).is_none());
        if entries.is_empty() {
            return None;
        }
        let download = self.download_for(entries.iter().copied());
        let job = Job::queued(format!("scan {}", counted(entries.len(), "tensor")), move |control| {
            survey.scan_entries(&entries, control)?;
            survey.checkpoint.verify().map(|()| JobOutcome::Nothing)
        });
        self.scan = Some(Scan { ticket: job.ticket(), is_whole: false });
        Some(JobRequest::reading(job, download))
    }

    /// Stops a scan of some tensors. What it has found is kept.
    pub fn stop_partial_scan(&mut self) {
        if self.whole_scan().is_none() {
            self.stop_scan();
        }
    }

    /// Stops a partial scan, and returns the survey for a new one. Returns `None` if a whole scan is running or done,
    /// or the files have changed.
    fn survey_to_fill(&mut self) -> Option<Arc<Survey>> {
        if self.is_scanning() || self.is_scanned() || self.stale.is_some() {
            return None;
        }
        self.stop_scan();
        Some(self.survey.get_or_insert_with(|| Survey::new(self.checkpoint.clone()).into()).clone())
    }

    fn download_for(&self, entries: impl Iterator<Item = usize>) -> u64 {
        let is_due = |entry: &usize| self.survey().is_none_or(|survey| survey.get(*entry).is_none());
        self.checkpoint.remote_bytes(entries.filter(is_due))
    }

    /// Updates the problems with what the scan has found so far.
    pub fn refresh(&mut self) {
        self.problems = match self.survey() {
            Some(survey) => survey.problems().into_iter().cloned().collect(),
            None => self.checkpoint.problems.clone(),
        };
    }

    /// Checks the model's files. Returns whether a change was newly found.
    pub fn notice_changes(&mut self) -> bool {
        if self.stale.is_some() {
            return false;
        }
        let Err(cause) = self.checkpoint.verify() else { return false };
        self.stale = Some(cause);
        self.stop_scan();
        self.survey = None;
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

/// Describes and sorts the tensors of `checkpoint` in advance, which is too slow for the UI thread, and returns it.
pub fn ready(checkpoint: Checkpoint) -> Arc<Checkpoint> {
    Description::of(&checkpoint).in_order(&checkpoint);
    checkpoint.into()
}
