//! Holds the tensors and the vocabulary of a model to its own settings.
//!
//! A known family is held to its table. Any other model is held only to what is true of every architecture.

mod any_family;
mod known_family;
mod llama_cpp;
mod tokens;
mod transformers;

use std::collections::BTreeSet;

pub(super) use known_family::{against_table, is_in_layer};

use super::config::Config;
use super::mapping::Translator;
use super::names::has_gguf_names;
use super::settings::Settings;
use super::tables;
use crate::checkpoint::{Checkpoint, companions, packing_settings};
use crate::format::{Code, Format, Problem, gguf};
use crate::human;

/// Leads from the fault of one tensor to the names of the others that have it.
const LIKEWISE: &str = ". Likewise ";
const NO_HEAD: &str = "it is missing, though the configuration says that the head is not tied";

/// The `model-mismatch` problems, and the `bad-config` and `unloadable` ones that opening does not find. This reads side files.
pub fn problems(checkpoint: &Checkpoint) -> Vec<Problem> {
    let mut problems = Vec::new();
    if checkpoint.format != Format::Gguf {
        problems =
            checkpoint.side_file_problems().unwrap_or_else(|cause| vec![companions::unreadable(&cause)]);
    }
    problems.extend(against_settings(checkpoint));
    problems.extend(crate::tokens::check(checkpoint).problems);
    problems
}

/// Those of the tensors and the vocabulary.
pub(super) fn against_settings(checkpoint: &Checkpoint) -> Vec<Problem> {
    if checkpoint.format == Format::Gguf {
        return of_gguf(checkpoint);
    }
    let Some(config) = Config::of(checkpoint).filter(|_| checkpoint.has_standard_name()) else {
        return Vec::new();
    };
    transformers::of_model_type(&config).into_iter().chain(of_transformers(checkpoint, &config)).collect()
}

/// `problems` in one sentence: the first, and how many follow.
pub fn summary(problems: &[Problem]) -> Option<String> {
    let (first, others) = problems.split_first()?;
    let text = first.to_string();
    let sentence = text.split_once(LIKEWISE).map_or(&*text, |(sentence, _)| sentence);
    if others.is_empty() && sentence.len() == text.len() {
        return Some(text);
    }
    Some(format!("{sentence} (and more, which `check` lists)"))
}

fn of_gguf(checkpoint: &Checkpoint) -> Vec<Problem> {
    let metadata = &checkpoint.metadata;
    // Adapters, projectors and importance matrices have the names of a model, and only some of its tensors.
    let is_model = metadata.text(gguf::KIND).is_none_or(|kind| kind == gguf::MODEL_KIND)
        && metadata.get("adapter.type").is_none();
    let mut problems = tokens::of_gguf(checkpoint, is_model);
    let settings = Settings::of_gguf(metadata);
    if !is_model || !has_gguf_names(checkpoint) || !is_whole(checkpoint) || settings.0.is_empty() {
        return problems;
    }
    problems.extend(llama_cpp::of_architecture(metadata));
    problems.extend(llama_cpp::of_key_types(metadata));
    let family = metadata.text(gguf::ARCHITECTURE).and_then(tables::by_architecture);
    let family = family.filter(|family| !family.model_types.is_empty());
    if let Some(family) = family {
        problems.extend(llama_cpp::of_known_family(checkpoint, family, &settings));
        problems.extend(known_family::of_gguf(checkpoint, family, &settings));
    } else {
        problems.extend(any_family::of_gguf(checkpoint, &settings));
    }
    problems.extend(crate::tokens::gguf_loading_problems(metadata, family.is_some()));
    problems
}

fn of_transformers(checkpoint: &Checkpoint, config: &Config) -> Vec<Problem> {
    // The parts of a packed weight have neither its name nor its shape.
    let has_parts = checkpoint.options().raw && packing_settings(checkpoint, "").is_some()
        || checkpoint.problems.iter().any(|problem| problem.code == Code::PackedLayout);
    if config.model_type().is_none() || has_parts || !is_whole(checkpoint) {
        return Vec::new();
    }
    let settings = Settings::of_config(config);
    let mut problems = match config.family {
        Some(family) => {
            let links = Translator::new(Some(family), &settings).usual_links(checkpoint);
            let of_tensors = against_table(checkpoint, config, family, &settings, &links);
            [transformers::of_settings(config, &settings), of_tensors].concat()
        }
        None => any_family::of_transformers(checkpoint, config, &settings),
    };
    problems.extend(tokens::of_transformers(checkpoint, config));
    problems.extend(transformers::of_names(checkpoint));
    problems
}

/// The loss of a whole file is reported as that.
fn is_whole(checkpoint: &Checkpoint) -> bool {
    checkpoint.require_all_files(&[]).is_ok()
}

fn mismatch(message: String) -> Problem {
    Problem::error(Code::ModelMismatch, message)
}

fn unloadable(message: String) -> Problem {
    Problem::warning(Code::Unloadable, message)
}

/// Holds the numbers of the layers that have tensors to the `stated` count. Up to `spare` more may follow.
fn layer_problems(present: &BTreeSet<u64>, stated: u64, spare: u64) -> Vec<Problem> {
    const SHOWN: usize = 5;
    let mut problems = Vec::new();
    let given = format!("its settings give {}", human::counted(stated, "layer"));
    let absent = stated - present.range(..stated).count() as u64;
    if absent > 0 {
        let first = (0..stated).filter(|layer| !present.contains(layer)).take(SHOWN);
        let more = if absent > SHOWN as u64 { ", …" } else { "" };
        let message =
            format!("{given}, but it has no tensors for layer {}{more}", human::joined(first, ", "));
        problems.push(Problem { count: Some(absent), ..mismatch(message) });
    }
    let mut extra = present.range(stated.saturating_add(spare)..).peekable();
    if extra.peek().is_some() {
        problems.push(mismatch(format!("{given}, but it also has layer {}", human::some_of(extra, SHOWN))));
    }
    problems
}
