//! An adapter that makes a classifier of its base. It brings a head that the base lacks, or one with other labels.

use std::sync::Arc;

use serde_json::{Map, Value as Json, json};

use super::change::{Adjustment, Alteration};
use crate::checkpoint::Checkpoint;
use crate::error::{Result, bail};
use crate::format::{Entry, Format, Storage};
use crate::human;
use crate::tensor::Tensor;

/// PEFT's `task_type`, and how the classes of transformers for it end.
const TASKS: &[(&str, &str)] = &[
    ("SEQ_CLS", "ForSequenceClassification"),
    ("TOKEN_CLS", "ForTokenClassification"),
    ("QUESTION_ANS", "ForQuestionAnswering"),
];
/// How the names in a head for those start.
const TASK_HEADS: &[&str] =
    &["score.", "classifier.", "pre_classifier.", "classification_head.", "qa_outputs.", "projector."];
/// The first of these that a head has is the layer with a row for each label.
const LAST_LAYERS: &[&str] = &[
    "score.weight",
    "classifier.weight",
    "classifier.linear.weight",
    "classifier.linear_out.weight",
    "classifier.out_proj.weight",
    "classification_head.out_proj.weight",
    "classifier.dense.weight",
];
/// It has a start and an end for each token, and no labels.
const ANSWER_HEAD: &str = "qa_outputs.weight";
/// How the names in a head that predicts tokens start.
const TOKEN_HEADS: &[&str] = &["lm_head.", "embed_out.", "cls.", "vocab_"];
/// Each is listed in the configuration.
const MOST_LABELS: u64 = 1 << 18;

/// Moves a head that does not fit the base from `changes` into `view`, in place of the base's own. Returns the
/// settings that describe it, and none if there is no such head.
pub(super) fn take_head(
    view: &mut Checkpoint,
    adapter: &Checkpoint,
    changes: &mut Vec<Adjustment>,
) -> Result<Map<String, Json>> {
    let head: Vec<(&str, &Tensor)> = changes.iter().filter_map(in_head).collect();
    let is_in_base = |&(name, tensor): &(&str, &Tensor)| {
        view.entries.iter().any(|entry| &*entry.name == name && entry.shape[..] == *tensor.shape())
    };
    let mut settings = Map::new();
    let Some(class) = new_class(view, adapter).filter(|_| !head.iter().all(is_in_base)) else {
        return Ok(settings);
    };
    settings.insert("architectures".into(), json!([class]));
    let part = |wanted: &str| head.iter().find(|(name, _)| *name == wanted).map(|(_, tensor)| tensor.shape());
    match LAST_LAYERS.iter().find_map(|name| part(name)) {
        Some(&[labels, _]) => {
            settings.extend(numbered_labels(labels)?);
            // Few configurations have these. Without a problem type, transformers goes by the labels.
            let of_old_head = [("num_labels", Json::from(labels)), ("problem_type", Json::Null)];
            for (key, value) in of_old_head.into_iter().filter(|(key, _)| !view.config()[key].is_null()) {
                settings.insert(key.into(), value);
            }
        }
        None if part(ANSWER_HEAD).is_some() => {}
        _ => bail!("how many labels its head has is not known for this family; merge it with PEFT"),
    }

    view.entries.retain(|entry| !starts_with_any(&entry.name, TOKEN_HEADS) && part(&entry.name).is_none());
    for (name, tensor) in head {
        let storage = Storage::Computed(Arc::new(tensor.clone()));
        let entry = Entry::new(name.into(), tensor.shape().into(), storage, 0, tensor.bytes());
        view.entries.push(Entry { replaced_type: Some(tensor.dtype()), ..entry });
    }
    changes.retain(|change| in_head(change).is_none());
    Ok(settings)
}

fn starts_with_any(name: &str, starts: &[&str]) -> bool {
    starts.iter().any(|start| name.starts_with(start))
}

/// The name and the values of a part of a head that is saved whole.
fn in_head(change: &Adjustment) -> Option<(&str, &Tensor)> {
    match &change.effect {
        Alteration::Replace(tensor) if starts_with_any(&change.target, TASK_HEADS) => {
            Some((&change.target, tensor))
        }
        _ => None,
    }
}

fn new_class(base: &Checkpoint, adapter: &Checkpoint) -> Option<String> {
    let class = base.config()["architectures"][0].as_str().filter(|_| base.format != Format::Gguf)?;
    let settings = adapter.adapter_config();
    let Some((_, ending)) = TASKS.iter().find(|(task, _)| settings["task_type"] == *task) else {
        // PEFT has no task for images and sound, and then records the class itself.
        let recorded = settings["auto_mapping"]["base_model_class"].as_str();
        return recorded.filter(|class| class.ends_with("Classification")).map(String::from);
    };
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
