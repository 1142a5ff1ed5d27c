//! Everything that a model's headers and side files show to be wrong with it, in any format.

use crate::check::{self, Findings};
use crate::checkpoint::{Checkpoint, companions};
use crate::conversion::check_gguf;
use crate::tokens;

/// Returns the problems that opening does not find, and what could not be checked. This reads side files.
pub fn findings(checkpoint: &Checkpoint) -> Findings {
    let mut findings = against_settings(checkpoint);
    if !checkpoint.format.is_self_contained() {
        let of_files =
            checkpoint.side_file_problems().unwrap_or_else(|cause| vec![companions::unreadable(&cause)]);
        findings.problems.splice(0..0, of_files);
    }
    let of_tokens = tokens::check(checkpoint);
    findings.problems.extend(of_tokens.problems);
    findings.unchecked.extend(of_tokens.unchecked);
    findings
}

/// Holds the tensors and the vocabulary to a GGUF's keys, or to a folder's config.
pub fn against_settings(checkpoint: &Checkpoint) -> Findings {
    if checkpoint.format.is_self_contained() {
        check_gguf(checkpoint)
    } else {
        check::against_config(checkpoint)
    }
}
