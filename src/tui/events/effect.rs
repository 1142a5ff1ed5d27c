//! The side effects that an update asks the runtime for, and the results that jobs return.

use std::sync::Arc;

use crate::analysis::compare::Comparison;
use crate::analysis::series::Series;
use crate::checkpoint::Checkpoint;
use crate::engine::{self, SubjectId, Ticket};
use crate::importance::ImportanceMatrix;

pub type Job = engine::Job<JobOutcome>;

/// The result of a job, which the explorer applies to its state.
pub enum JobOutcome {
    Nothing,
    Opened(Opened),
    LinedUp(Arc<Series>),
    /// An opened step of the series, and the name of the tensor to show in it.
    Stepped(Arc<Checkpoint>, Option<String>),
    /// A reloaded checkpoint, after the id of the one that it replaces.
    Reopened(u64, Arc<Checkpoint>),
    /// A checkpoint with one pending change more or fewer, after the id of the one that it replaces.
    Edited(u64, Arc<Checkpoint>),
    EditsWritten {
        /// The id of the edited view.
        view: u64,
        written: Arc<Checkpoint>,
        message: String,
        notes: Vec<String>,
    },
    Paired {
        comparison: Arc<Comparison>,
        /// The checkpoint that was opened for it, which joins the open models.
        opened: Option<Arc<Checkpoint>>,
        jump: JumpTarget,
    },
    /// A base with its adapter, to be merged.
    Adapted(Arc<Checkpoint>),
    /// The job that a form has planned, ready to start.
    Planned(Box<JobRequest>),
    /// The importance matrix to use from now on.
    Importance(Option<Arc<ImportanceMatrix>>),
    Found(SubjectId, u64),
    Copy(String),
    /// A message for the footer, and notes. If there are notes, both are shown in a dialog instead.
    Said(String, Vec<String>),
}

/// The models, and possibly the series, that a list of paths opened.
pub struct Opened {
    pub checkpoints: Vec<Arc<Checkpoint>>,
    pub series: Option<Arc<Series>>,
}

/// Where the explorer goes once a comparison is paired.
#[derive(Debug, Clone, PartialEq)]
pub enum JumpTarget {
    /// It stays where it is.
    Nowhere,
    Top,
    Map,
    /// The pair with a tensor of this name.
    Tensor(String),
}

pub enum Effect {
    Run(Job),
    /// Holds back input until this job has ended, so that the next key acts on the changed model.
    HoldKeys(Ticket),
    Copy(String),
    Suspend,
    Quit,
}

/// A job, with what decides whether to ask before starting it or before quitting.
pub struct JobRequest {
    pub job: Job,
    pub download: u64,
    pub job_kind: JobKind,
}

/// What a job produces, which decides whether it may be replaced and whether quitting asks first.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum JobKind {
    /// A result to show. A newer job with the same label makes it unnecessary.
    Answer,
    /// A change that the user has made to a model. Keys that are typed meanwhile wait for it.
    Change,
    Files,
    /// Files that contain a model's pending changes. Once written, they replace that model in the workspace.
    EditedFiles,
}

impl JobKind {
    pub fn is_writing(self) -> bool {
        matches!(self, Self::Files | Self::EditedFiles)
    }
}

impl JobRequest {
    pub fn reading(job: Job, download: u64) -> Self {
        Self { job, download, job_kind: JobKind::Answer }
    }

    pub fn writing(job: Job, download: u64) -> Self {
        Self { job, download, job_kind: JobKind::Files }
    }
}
