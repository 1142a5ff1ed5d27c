//! Everything that a model's headers and side files show to be wrong with it, in any format.

use super::llama_cpp::check_gguf;
use crate::check::{self, Findings};
use crate::checkpoint::{Checkpoint, companions};
use crate::format::{Format, Problem};
use crate::tokens;

/// The `model-mismatch` problems, and the `bad-config` and `unloadable` ones that opening does not find. This reads side files.
pub fn problems(checkpoint: &Checkpoint) -> Vec<Problem> {
    let mut problems = Vec::new();
    if checkpoint.format != Format::Gguf {
        problems =
            checkpoint.side_file_problems().unwrap_or_else(|cause| vec![companions::unreadable(&cause)]);
    }
    problems.extend(against_settings(checkpoint).problems);
    problems.extend(tokens::check(checkpoint).problems);
    problems
}

/// Holds the tensors and the vocabulary to a GGUF's keys, or to a folder's config.
pub fn against_settings(checkpoint: &Checkpoint) -> Findings {
    if checkpoint.format == Format::Gguf { check_gguf(checkpoint) } else { check::against_config(checkpoint) }
}
