//! The faults of a model's tokenizer and chat templates.

mod gguf;
mod template;

pub use gguf::gguf_loading_problems;

use crate::checkpoint::Checkpoint;
use crate::format::Problem;

/// The result of checking a tokenizer and its chat templates.
#[derive(Default)]
pub struct Findings {
    pub problems: Vec<Problem>,
    /// What could not be checked, each with the reason.
    pub unchecked: Vec<String>,
}

/// Checks the tokenizer and the chat templates of `checkpoint`, if it has any. This reads side files.
pub fn check(checkpoint: &Checkpoint) -> Findings {
    Findings { problems: template::problems(checkpoint), unchecked: Vec::new() }
}
