//! Changes that wait to be written. A model that has some is shown as its edited view, on every screen.

use std::sync::Arc;

use super::model::ready;
use crate::checkpoint::Checkpoint;
use crate::checkpoint::edit::{self, Change};
use crate::error::Result;
use crate::tui::events::effect::{Job, JobKind, JobOutcome, JobRequest};

/// Returns the changes that `checkpoint` has on top of its files.
pub fn pending(checkpoint: &Checkpoint) -> &[Change] {
    checkpoint.edit().map_or(&[], |(edit, _)| &edit.changes)
}

/// Applies `change` to `checkpoint`, and returns the outcome that shows the result. Fails if it does not apply.
pub fn staged(checkpoint: &Arc<Checkpoint>, change: Change) -> Result<JobOutcome> {
    Ok(JobOutcome::Edited(checkpoint.id, ready(edit::apply(checkpoint, &[change])?)))
}

pub fn stage(checkpoint: &Arc<Checkpoint>, change: Change) -> JobRequest {
    let checkpoint = checkpoint.clone();
    job_request(move || staged(&checkpoint, change))
}

/// Returns a job that runs `work` as a change to a model, so that keys wait for it.
pub fn job_request(work: impl FnOnce() -> Result<JobOutcome> + Send + 'static) -> JobRequest {
    JobRequest { job: Job::at_once("make the change", |_| work()), download: 0, job_kind: JobKind::Change }
}

/// Returns a job that undoes the last change, or `None` if there is none.
pub fn undo(checkpoint: &Checkpoint) -> Option<JobRequest> {
    let (edit, base) = checkpoint.edit()?;
    let (id, base, earlier) = (checkpoint.id, base.clone(), edit.changes.split_last()?.1.to_vec());
    Some(job_request(move || {
        let before = if earlier.is_empty() { base } else { ready(edit::apply(&base, &earlier)?) };
        Ok(JobOutcome::Edited(id, before))
    }))
}
