//! What a change of state asks of the world, and what comes back.

use std::sync::Arc;

use crate::analysis::compare::Comparison;
use crate::analysis::series::Series;
use crate::checkpoint::Checkpoint;
use crate::engine::{self, SubjectId, Ticket};
use crate::importance::ImportanceMatrix;

pub type Job = engine::Job<JobOutcome>;

/// What a job leaves for the explorer.
pub enum JobOutcome {
    Nothing,
    Opened(Opened),
    LinedUp(Arc<Series>),
    /// A step of the series, to show at the tensor of this name.
    Stepped(Arc<Checkpoint>, Option<String>),
    /// With the id of the checkpoint that it replaces.
    Reopened(u64, Arc<Checkpoint>),
    /// With the id of the checkpoint that has one change more or fewer.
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
    /// What the dialog on top was asked to do, ready to start.
    Planned(Box<JobRequest>),
    /// The importance matrix to use from now on.
    Importance(Option<Arc<ImportanceMatrix>>),
    Found(SubjectId, u64),
    Copy(String),
    /// A line for the footer, and notes that must be read.
    Said(String, Vec<String>),
}

/// What some paths came to.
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
    /// Keys wait until this job has ended, so that each meets the model as the one before left it.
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

/// What would be lost with a job.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum JobKind {
    /// An answer, which a newer job of the same name makes needless.
    Answer,
    /// A change that the user has made to a model. Keys that are typed meanwhile wait for it.
    Change,
    Files,
    /// Files with a model's pending changes, which then take the place of that model.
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
