//! The jobs that pair two models, and then compare them.

use std::sync::Arc;

use crate::analysis::compare::{Comparison, Criteria};
use crate::checkpoint::Checkpoint;
use crate::tui::events::effect::{Job, JobOutcome, JobRequest, JumpTarget};

/// Returns the job that pairs the tensors of two open models.
pub fn pairing(sides: [Arc<Checkpoint>; 2], criteria: Criteria, jump: JumpTarget) -> Job {
    let has_dump = sides.iter().any(|side| side.is_dump());
    Job::at_once("pair the tensors", move |_| match Comparison::new(sides, &criteria) {
        Ok(comparison) => Ok(JobOutcome::Paired { comparison: comparison.into(), opened: None, jump }),
        // Which tensor a dump belongs with is for the user to say.
        Err(_) if has_dump => Ok(JobOutcome::Said(
            "Choose a tensor, then press d to compare it with the dump".into(),
            Vec::new(),
        )),
        Err(cause) => Err(cause),
    })
}

/// Returns the job that reads the values of a paired comparison. If some tensors found no partner by name, the job
/// pairs those by value instead, and the resulting comparison replaces this one.
pub fn filling(comparison: &Arc<Comparison>) -> JobRequest {
    let own = comparison.clone();
    let title = &comparison.sides[1].title;
    let job = if comparison.can_search() {
        Job::queued(format!("pair with {title} by values"), move |control| {
            let comparison = own.searched(control)?.into();
            Ok(JobOutcome::Paired { comparison, opened: None, jump: JumpTarget::Nowhere })
        })
    } else {
        Job::queued(format!("compare with {title}"), move |control| {
            own.run(control)?;
            Ok(JobOutcome::Nothing)
        })
    };
    // The user already agreed to the download before the search, so do not ask again.
    JobRequest::reading(job, if comparison.was_searched() { 0 } else { comparison.remote_bytes() })
}
