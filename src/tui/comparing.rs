//! The jobs that pair two models, and then compare them.

use std::sync::Arc;

use super::effect::{Errand, Job, Landing, Outcome};
use crate::analysis::compare::Comparison;
use crate::checkpoint::Checkpoint;
use crate::importance::ImportanceMatrix;

/// Pairs two models that were opened together.
pub fn pairing(
    sides: [Arc<Checkpoint>; 2],
    _importance: Option<Arc<ImportanceMatrix>>,
    landing: Landing,
) -> Job {
    let has_dump = sides.iter().any(|side| side.format.is_dump());
    Job::at_once("pair the tensors", move |_| match Comparison::new(sides, &Default::default()) {
        Ok(comparison) => Ok(Outcome::Paired { comparison: comparison.into(), opened: None, landing }),
        // Which tensor a dump belongs with is for the user to say.
        Err(_) if has_dump => {
            Ok(Outcome::Said("Choose a tensor, then press d to compare it with the dump".into(), Vec::new()))
        }
        Err(cause) => Err(cause),
    })
}

/// Reads the values of a comparison that is paired.
pub fn filling(comparison: &Arc<Comparison>) -> Errand {
    let [a, b] = &comparison.sides;
    let download =
        a.remote_bytes(comparison.entries_read(0)).saturating_add(b.remote_bytes(comparison.entries_read(1)));
    let filled = comparison.clone();
    let job = Job::queued(format!("compare with {}", b.title), move |control| {
        filled.run(control)?;
        Ok(Outcome::Nothing)
    });
    Errand::reading(job, download)
}
