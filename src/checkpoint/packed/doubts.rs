//! Stored tensors that may not be the weights that they seem to be.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use serde_json::Value;

use super::layer::is_beside_the_weight;
use super::model::PackedModel;
use super::{Decoded, method, packing_settings};
use crate::checkpoint::Checkpoint;
use crate::display::human::counted;
use crate::dtype::DType;
use crate::format::{Code, Entry, Problem, quotable};

/// The keys under which a GGUF names the weights that llama.cpp rotates the inputs of.
const ROTATED_IN_GGUF: [&str; 2] = ["prism.hadamard.weight_names", "prism.hadamard.inverse_weight_names"];

/// How the names of codes end whose methods keep their settings outside `config.json`.
const FOREIGN_CODES: &[(&str, &str)] = &[("._data", "optimum-quanto"), (".W_q", "HQQ")];

/// A layer that is not decoded.
pub(super) struct UndecodedLayer {
    /// The entry whose name or type suggested that the layer is packed.
    pub anchor: usize,
    pub entries: Vec<usize>,
    /// The reason. It names no layer, so that layers with the same cause can be reported together.
    pub cause: String,
}

fn is_small_float(dtype: DType) -> bool {
    !dtype.is_integral() && !dtype.is_block() && dtype.bits() <= 8
}

/// Finds the tensors that no scheme decoded, but that look like codes from the settings or their neighbours.
pub(super) fn unclaimed_codes(
    model: &PackedModel,
    decoded: &[Decoded],
    doubts: &[UndecodedLayer],
) -> Vec<UndecodedLayer> {
    let checkpoint = model.checkpoint;
    let claimed: HashSet<usize> = decoded
        .iter()
        .flat_map(|found| found.parts.iter().chain(&found.activation_scales))
        .chain(doubts.iter().flat_map(|doubt| &doubt.entries))
        .copied()
        .collect();
    let stages = checkpoint.stages.iter().map(String::as_str).chain([""]);
    let by_stage: HashMap<&str, Implications> =
        stages.map(|stage| (stage, Implications::of(checkpoint, stage))).collect();
    let by_file: Vec<&Implications> =
        checkpoint.files.iter().map(|file| &by_stage[checkpoint.stage_of(file).unwrap_or("")]).collect();
    let mut found = Vec::new();
    for (index, entry) in checkpoint.entries.iter().enumerate() {
        if entry.shape.len() < 2 || claimed.contains(&index) {
            continue;
        }
        if let Some(cause) = why_codes(model, entry, by_file[entry.file as usize]) {
            found.push(UndecodedLayer { anchor: index, entries: vec![index], cause });
        }
    }
    found
}

/// What the settings of one model, or of one stage, mean for tensors that no scheme took.
struct Implications {
    are_given: bool,
    rotate: bool,
    refusal: Option<String>,
}

impl Implications {
    fn of(checkpoint: &Checkpoint, stage: &str) -> Self {
        let settings = packing_settings(checkpoint, stage).map_or(&Value::Null, |(_, settings)| settings);
        Self {
            are_given: settings.as_object().is_some_and(|settings| !settings.is_empty()),
            rotate: method::rotation(settings).is_some(),
            refusal: method::check(settings).err().map(|cause| cause.to_string()),
        }
    }
}

fn why_codes(model: &PackedModel, entry: &Entry, settings: &Implications) -> Option<String> {
    if settings.rotate {
        return settings.refusal.clone();
    }
    // Masks and positions are integers too, and 64 bits are too many for codes.
    let dtype = entry.dtype().filter(|&dtype| dtype != DType::BOOL && dtype.bits() <= 32)?;
    if !is_small_float(dtype) && !dtype.is_integral() {
        return None;
    }
    let (layer, last) = entry.name.rsplit_once('.').unwrap_or(("", &entry.name));
    if settings.refusal.is_some() {
        return settings.refusal.clone().filter(|_| last != "bias");
    }
    if let Some((_, method)) = FOREIGN_CODES.iter().find(|(end, _)| entry.name.ends_with(end)) {
        return Some(format!("it holds codes of {method}, which is not decoded"));
    }
    if settings.are_given && (is_small_float(dtype) || last.contains("weight")) {
        return Some(format!(
            "the model is quantized, and no scale that is known goes with these {dtype} values"
        ));
    }
    if last != "weight" {
        return None;
    }
    if model.has_broken_config {
        return Some(format!("what its {dtype} values mean may be in config.json, which cannot be read"));
    }
    // Without settings, small floats are often the weights themselves. A wider neighbour suggests otherwise.
    let is_stray = |&(name, index): &(&str, usize)| {
        let rest = &name[layer.len()..];
        let is_own = !rest[1..].contains('.') || rest.starts_with(".weight.");
        let is_wider = model.checkpoint.entries[index]
            .dtype()
            .is_some_and(|own| own.bits() > dtype.bits() || dtype.is_integral());
        rest != ".weight" && is_own && is_wider && !is_beside_the_weight(rest)
    };
    let (stray, _) = model.under(&format!("{layer}.")).into_iter().find(is_stray)?;
    Some(format!("the meaning of its {} is not known", quotable(&stray[layer.len() + 1..])))
}

pub(super) fn rotated_in_gguf(checkpoint: &Checkpoint) -> Vec<UndecodedLayer> {
    let lists = ROTATED_IN_GGUF.iter().filter_map(|key| checkpoint.metadata.array(key));
    let names: HashSet<&[u8]> = lists.flat_map(|list| list.texts()).collect();
    if names.is_empty() {
        return Vec::new();
    }
    let mut doubts = Vec::new();
    for (index, entry) in checkpoint.entries.iter().enumerate() {
        if names.contains(entry.name.as_written()) {
            let cause = "it is stored rotated, so it only works with the same rotation at run time".into();
            doubts.push(UndecodedLayer { anchor: index, entries: vec![index], cause });
        }
    }
    doubts
}

/// Reports one problem for each cause, and attaches it to the entries of the affected layers.
pub(super) fn record(checkpoint: &mut Checkpoint, doubts: Vec<UndecodedLayer>) {
    let mut by_cause: BTreeMap<&str, Vec<&UndecodedLayer>> = BTreeMap::new();
    for doubt in &doubts {
        by_cause.entry(&doubt.cause).or_default().push(doubt);
    }
    for (cause, layers) in by_cause {
        let others = match layers.len() - 1 {
            0 => String::new(),
            more => format!(". The same goes for {}", counted(more, "more layer")),
        };
        let message =
            format!("this looks like part of a packed weight, but is shown as stored: {cause}{others}");
        let problem =
            Problem::warning(Code::PackedLayout, message).of(&checkpoint.entries[layers[0].anchor].name);
        let problem = Arc::new(Problem { count: Some(layers.len() as u64), ..problem });
        for &index in layers.iter().flat_map(|doubt| &doubt.entries) {
            checkpoint.entries[index].doubt = Some(problem.clone());
        }
        checkpoint.problems.push(Problem::clone(&problem));
    }
}
