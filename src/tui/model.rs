//! One open checkpoint, with the state of its screens.

use std::sync::Arc;

use super::effect::{Errand, Job, Outcome};
use super::inspector::Target;
use super::screens::check::Findings;
use super::screens::map::ModelMap;
use super::screens::metadata::MetadataScreen;
use super::screens::tensors::TensorList;
use crate::analysis::survey::Survey;
use crate::checkpoint::Checkpoint;
use crate::engine::{State, Ticket};
use crate::error::Error;

pub struct Model {
    pub checkpoint: Arc<Checkpoint>,
    pub facts: Vec<String>,
    pub list: TensorList,
    /// Made when it is first shown.
    pub map: Option<ModelMap>,
    pub metadata: MetadataScreen,
    pub findings: Findings,
    scan: Option<(Arc<Survey>, Ticket)>,
    /// Set once a file has changed. No value is shown from then on.
    pub stale: Option<Error>,
}

impl Model {
    pub fn new(checkpoint: Arc<Checkpoint>) -> Self {
        let mut model = Self {
            facts: checkpoint.facts(),
            list: TensorList::new(checkpoint.clone()),
            map: None,
            metadata: MetadataScreen::new(checkpoint.clone()),
            findings: Findings::default(),
            scan: None,
            stale: None,
            checkpoint,
        };
        model.refresh();
        model
    }

    pub fn target(&self) -> Option<Target<'_>> {
        let index = self.list.current()?;
        let mut target = Target::of_entry(&self.checkpoint, index);
        target
            .problems
            .extend(self.scan.iter().filter_map(|scan| scan.0.get(index)).flat_map(|found| &found.problems));
        if let Some(cause) = &self.stale {
            target.subject = Err(cause.clone());
        }
        Some(target)
    }

    pub fn is_scanning(&self) -> bool {
        self.scan.as_ref().is_some_and(|scan| !scan.1.is_over())
    }

    pub fn scan_ticket(&self) -> Option<&Ticket> {
        self.scan.as_ref().map(|scan| &scan.1)
    }

    fn is_scanned(&self) -> bool {
        self.scan.as_ref().is_some_and(|scan| scan.1.state() == State::Done)
    }

    /// A scan of every value, unless one is running or done.
    pub fn scan(&mut self) -> Option<Errand> {
        if self.is_scanning() || self.is_scanned() || self.stale.is_some() {
            return None;
        }
        let survey = Arc::new(Survey::new(self.checkpoint.clone()));
        let filled = survey.clone();
        let job = Job::queued(format!("scan {}", self.checkpoint.title), move |control| {
            filled.run(control).map(|()| Outcome::Nothing)
        });
        self.scan = Some((survey, job.ticket()));
        self.refresh();
        Some(Errand::reading(job, self.checkpoint.remote_bytes(0..self.checkpoint.entries.len())))
    }

    pub fn make_map(&mut self) {
        let survey = self.scan.as_ref().map(|scan| &*scan.0);
        self.map.get_or_insert_with(|| ModelMap::new(self.checkpoint.clone(), survey));
    }

    /// Takes in what the scan has found so far.
    pub fn refresh(&mut self) {
        let survey = self.scan.as_ref().map(|scan| scan.0.clone());
        self.findings.refresh(&self.checkpoint, survey.as_deref(), self.is_scanned());
        self.map.iter_mut().for_each(|map| map.refresh(survey.as_deref()));
        self.list.set_survey(survey);
    }

    /// Looks at its files. Returns whether they have just turned out to be changed.
    pub fn notice_changes(&mut self) -> bool {
        let Some(cause) = self.stale.is_none().then(|| self.checkpoint.verify().err()).flatten() else {
            return false;
        };
        self.stale = Some(cause);
        self.stop_scan();
        self.refresh();
        true
    }

    pub fn stop_scan(&mut self) {
        self.scan.take().inspect(|scan| scan.1.cancel());
    }
}

/// With its names sorted, which is too slow for the UI thread.
pub fn ready(checkpoint: Checkpoint) -> Arc<Checkpoint> {
    checkpoint.by_name();
    checkpoint.into()
}
