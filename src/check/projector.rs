//! Holds an mmproj file to the models that it is given with.

use crate::checkpoint::Checkpoint;
use crate::description::Description;
use crate::format::{Code, Problem, gguf};

/// Returns a warning if `projector` is one, and what it gives for each token fits none of the GGUFs among `models`.
pub fn projector_problem<'a>(
    projector: &Checkpoint,
    models: impl Iterator<Item = &'a Checkpoint>,
) -> Option<Problem> {
    let given = ["vision", "audio"]
        .iter()
        .find_map(|part| projector.metadata.number(&format!("clip.{part}.projection_dim")))?;
    let with_width = |model: &'a Checkpoint| {
        model.metadata.get(gguf::ARCHITECTURE)?;
        Some((model, Description::of(model).dimensions.width?))
    };
    let widths: Vec<_> = models.filter_map(with_width).collect();
    let (model, width) = widths.first().filter(|_| widths.iter().all(|&(_, width)| width != given))?;
    let message = format!(
        "it gives {given} values for each token, and {} takes {width}; it is another model's projector",
        model.title
    );
    Some(Problem::warning(Code::ModelMismatch, message))
}
