//! The jobs that pair two models, and then compare them.

use std::sync::Arc;

use crate::analysis::compare::{Comparison, Criteria};
use crate::checkpoint::Checkpoint;
use crate::tui::events::effect::{Job, JobOutcome, JobRequest, JumpTarget};

/// Pairs two models that were opened together.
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

/// Reads the values of a comparison that is paired. If names have left tensors over, it first pairs those by
/// their values, and the comparison that results takes the place of this one.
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
    // Whoever agreed to the search agreed to all that follows from it.
    JobRequest::reading(job, if comparison.was_searched() { 0 } else { comparison.remote_bytes() })
}
