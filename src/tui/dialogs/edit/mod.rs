//! The dialogs that stage a change to a model, and the one that writes the changes.

pub mod key;
pub mod rename;
pub mod write;

use std::sync::Arc;

use crate::checkpoint::Checkpoint;
use crate::checkpoint::edit::Change;
use crate::error::Result;
use crate::tui::events::effect::JobRequest;
use crate::tui::workspace::staging;

/// Makes the change while its dialog is still open, so that a refusal is shown there.
fn prepared(checkpoint: &Arc<Checkpoint>, change: Change) -> Result<JobRequest> {
    let outcome = staging::staged(checkpoint, change)?;
    Ok(staging::job_request(|| Ok(outcome)))
}
