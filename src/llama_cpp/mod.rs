//! Runs llama.cpp's own programs, to learn what a change to the weights does to a model's predictions.
//!
//! `program` starts and watches one of them, `perplexity` knows the arguments and output of `llama-perplexity`,
//! and `runnable` gives it a GGUF of any model. `measure` and `calibrate` are the two jobs that are built on those.

mod calibrate;
mod measure;
mod perplexity;
mod program;
mod runnable;
mod text;
mod trial_model;

pub use calibrate::Calibration;
pub use measure::Measurement;
pub use program::stop_children;
pub use text::EvaluationText;

use crate::display::human;
use crate::output::Scratch;

/// Says how much temporary disk a job needs for its models and for the reference's logits.
fn disk_note(models: u64, logits: u64) -> String {
    let parts = [(models, "GGUF"), (logits, "logits")].into_iter().filter(|&(bytes, _)| bytes > 0);
    let parts =
        human::joined(parts.map(|(bytes, what)| format!("{} of {what}", human::bytes(bytes))), " and ");
    if parts.is_empty() {
        return "llama.cpp needs no temporary model for this".into();
    }
    format!("this needs about {parts} in {}; the space is freed afterwards", Scratch::parent().display())
}
