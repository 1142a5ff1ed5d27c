//! Changes that wait to be written. A model that has some is shown as its edited view, on every screen.

use std::sync::Arc;

use super::effect::{Errand, Job, Outcome};
use super::model::ready;
use crate::checkpoint::Checkpoint;
use crate::checkpoint::edit::{self, Change};
use crate::engine::Ticket;
use crate::error::Result;

pub const JOB_LABEL: &str = "make the change";

pub fn is_change(job: &Ticket) -> bool {
    job.label() == JOB_LABEL
}

/// The changes that `checkpoint` has on top of its files.
pub fn pending(checkpoint: &Checkpoint) -> &[Change] {
    checkpoint.edit().map_or(&[], |(edit, _)| &edit.changes)
}

/// Fails if `change` does not apply.
pub fn staged(checkpoint: &Arc<Checkpoint>, change: Change) -> Result<Outcome> {
    Ok(Outcome::Edited(checkpoint.id, ready(edit::apply(checkpoint, &[change])?)))
}

pub fn stage(checkpoint: &Arc<Checkpoint>, change: Change) -> Errand {
    let checkpoint = checkpoint.clone();
    Errand::reading(Job::at_once(JOB_LABEL, move |_| staged(&checkpoint, change)), 0)
}

/// Takes back the last change; `None` if there is none.
pub fn undo(checkpoint: &Checkpoint) -> Option<Errand> {
    let (edit, base) = checkpoint.edit()?;
    let (id, base, earlier) = (checkpoint.id, base.clone(), edit.changes.split_last()?.1.to_vec());
    let job = Job::at_once("undo the change", move |_| {
        let before = if earlier.is_empty() { base } else { ready(edit::apply(&base, &earlier)?) };
        Ok(Outcome::Edited(id, before))
    });
    Some(Errand::reading(job, 0))
}
