//! Whether transformers would load a folder as the model that it is meant to be, judged by its headers and side files.
//!
//! A model in the atlas is held to every tensor that its settings call for. Any other is held to its own layers and
//! experts. What could not be checked is named, and never passed in silence.

mod findings;
mod projector;
mod settings;
mod shapes;
mod structure;
mod tensors;
mod vocabulary;

pub use findings::{Findings, by_role, layer_problems, mismatch, summary, unloadable};
pub use projector::projector_problem;
pub use tensors::check as check_tensors;

use crate::checkpoint::{Checkpoint, packing_settings};
use crate::description::Description;
use crate::format::{Code, quotable};

/// Holds the tensors and the vocabulary of a checkpoint that is no GGUF to its `config.json`. This reads side files.
pub fn against_config(checkpoint: &Checkpoint) -> Findings {
    let mut findings = Findings::default();
    if !checkpoint.adapter_config().is_null() && !checkpoint.has_standard_name() {
        findings.problems.extend(structure::wrapped_adapter_names(checkpoint));
        findings.unchecked.push("whether the adapter fits its base".into());
        return findings;
    }
    // An array is no model, and the loss of a whole file is an error of its own.
    if checkpoint.is_dump() || checkpoint.require_all_files(&[]).is_err() {
        return findings;
    }
    if let Some(cause) = why_not_held_to_config(checkpoint) {
        findings.unchecked.push(format!("whether it is a whole model ({cause})"));
        return findings;
    }
    let description = Description::of(checkpoint);
    findings.problems.extend(description.failure.iter().map(|cause| mismatch(cause.to_string())));
    match description.loading() {
        Some(loading) => check_tensors(checkpoint, description, loading, &mut findings),
        None => {
            findings.problems.extend(structure::problems(checkpoint, description));
            let architecture = checkpoint.architecture().map_or("its architecture".into(), quotable);
            let cause =
                if description.settings.is_some() { "has code of its own" } else { "is not in the atlas" };
            findings
                .unchecked
                .push(format!("which tensors it needs, and their shapes ({architecture} {cause})"));
        }
    }
    findings.problems.extend(settings::problems(checkpoint, description));
    findings.problems.extend(vocabulary::problems(checkpoint, description));
    findings
}

fn why_not_held_to_config(checkpoint: &Checkpoint) -> Option<&'static str> {
    // The parts of a packed weight have neither its name nor its shape.
    let has_parts = checkpoint.options().raw && packing_settings(checkpoint, "").is_some()
        || checkpoint.problems.iter().any(|problem| problem.code == Code::PackedLayout);
    let causes = [
        (!checkpoint.config().is_object(), "it has no config.json"),
        (checkpoint.is_pipeline(), "it is a pipeline"),
        (!checkpoint.has_standard_name(), "transformers loads no file of this name"),
        (has_parts, "its packed weights are not decoded"),
    ];
    causes.into_iter().find_map(|(applies, cause)| applies.then_some(cause))
}
