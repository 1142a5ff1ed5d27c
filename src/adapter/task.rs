//! An adapter that makes a classifier of a language model. It brings a head that the base lacks.

use std::sync::Arc;

use serde_json::{Map, Value as Json, json};

use super::change::{Adjustment, Alteration};
use crate::checkpoint::Checkpoint;
use crate::error::{Result, bail};
use crate::format::{Entry, Format, Storage};
use crate::human;

/// PEFT's `task_type`, and how the classes of transformers for it end.
const TASKS: &[(&str, &str)] = &[
    ("SEQ_CLS", "ForSequenceClassification"),
    ("TOKEN_CLS", "ForTokenClassification"),
    ("QUESTION_ANS", "ForQuestionAnswering"),
];
/// How the names in a head for those start.
const TASK_HEADS: &[&str] =
    &["score.", "classifier.", "pre_classifier.", "classification_head.", "qa_outputs."];
/// The layers that have a row for each label.
const LAST_LAYERS: &[&str] = &[
    "score.weight",
    "classifier.weight",
    "classifier.out_proj.weight",
    "classification_head.out_proj.weight",
];
/// How the names in a head that predicts tokens start.
const TOKEN_HEADS: &[&str] = &["lm_head.", "embed_out.", "cls.", "vocab_"];
/// Each is listed in the configuration.
const MOST_LABELS: u64 = 1 << 18;

/// Moves a head that the base lacks from `changes` into `view`, in place of the base's own. Returns the settings
/// that describe it, and none if there is no such head.
pub(super) fn take_head(
    view: &mut Checkpoint,
    adapter: &Checkpoint,
    changes: &mut Vec<Adjustment>,
) -> Result<Map<String, Json>> {
    let starts_with_any = |name: &str, starts: &[&str]| starts.iter().any(|start| name.starts_with(start));
    let is_in_head = |change: &Adjustment| {
        matches!(change.effect, Alteration::Replace(_)) && starts_with_any(&change.target, TASK_HEADS)
    };
    let mut settings = Map::new();
    let has_own = view.entries.iter().any(|entry| starts_with_any(&entry.name, TASK_HEADS));
    if has_own || !changes.iter().any(is_in_head) {
        return Ok(settings);
    }
    let Some(class) = new_class(view, adapter) else { return Ok(settings) };
    settings.insert("architectures".into(), json!([class]));
    view.entries.retain(|entry| !starts_with_any(&entry.name, TOKEN_HEADS));
    for change in changes.extract_if(.., |change| is_in_head(change)) {
        let Alteration::Replace(tensor) = change.effect else { continue };
        if LAST_LAYERS.contains(&&*change.target)
            && let &[labels, _] = tensor.shape()
        {
            settings.extend(numbered_labels(labels)?);
        }
        let storage = Storage::Computed(Arc::new(tensor.clone()));
        let entry = Entry::new(change.target.into(), tensor.shape().into(), storage, 0, tensor.bytes());
        view.entries.push(Entry { replaced_type: Some(tensor.dtype()), ..entry });
    }
    Ok(settings)
}

fn new_class(base: &Checkpoint, adapter: &Checkpoint) -> Option<String> {
    let (_, ending) = TASKS.iter().find(|(task, _)| adapter.adapter_config()["task_type"] == *task)?;
    let class = base.config()["architectures"][0].as_str().filter(|_| base.format != Format::Gguf)?;
    let family = class.rsplit_once("For").map(|(family, _)| family);
    let family = family.or(class.strip_suffix("LMHeadModel")).or(class.strip_suffix("Model"))?;
    Some(format!("{family}{ending}"))
}

/// An adapter does not record what its labels are called, so they get the names that transformers would give.
fn numbered_labels(count: u64) -> Result<[(String, Json); 2]> {
    if count > MOST_LABELS {
        bail!("its head has more than the limit of {} labels", human::grouped(MOST_LABELS));
    }
    let names = (0..count).map(|id| (id.to_string(), format!("LABEL_{id}")));
    let ids = (0..count).map(|id| (format!("LABEL_{id}"), id));
    Ok([("id2label".into(), Json::from_iter(names)), ("label2id".into(), Json::from_iter(ids))])
}
