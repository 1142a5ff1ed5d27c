//! An adapter that makes a classifier of its base. It brings a head that the base lacks, or one with other labels.

use std::sync::Arc;

use serde_json::{Map, Value as Json, json};

use super::change::{Adjustment, ChangeKind};
use crate::checkpoint::Checkpoint;
use crate::description::{Axis, Description, Loading};
use crate::display::human;
use crate::error::{Result, bail};
use crate::format::{Entry, Storage};
use crate::tensor::Tensor;

/// The limit on a head's labels, each of which is listed in the config.
const MOST_LABELS: u64 = 1 << 18;

/// Moves a head that does not fit `base` from `changes` into `view`, in place of the base's own. `loading` is that of
/// the class that the adapter was trained in. Returns the settings that describe the head, and none if there is none.
pub(super) fn take_head(
    view: &mut Checkpoint,
    base: &Checkpoint,
    loading: &Loading,
    changes: &mut Vec<Adjustment>,
) -> Result<Map<String, Json>> {
    let (loader, slots) = (loading.loader(), &loading.blueprint.slots);
    // A head is saved whole, and lies outside the base model.
    let slot_in_head = |change: &Adjustment| {
        let slot = *loader.place(&change.target).slots.first()?;
        let is_in_head = loading.blueprint.is_in_head(slot) && slots[slot].axis(0) != Some(Axis::Tokens);
        (is_in_head && matches!(change.effect, ChangeKind::Replace(_))).then_some(slot)
    };
    let head: Vec<(usize, &Tensor)> =
        changes.iter().filter_map(|it| Some((slot_in_head(it)?, replacement(it)?))).collect();
    let is_in_base = |&(slot, tensor): &(usize, &Tensor)| {
        loading.filler_of(slot).is_some_and(|entry| base.entries[entry].shape[..] == *tensor.shape())
    };
    let mut settings = Map::new();
    if head.iter().all(is_in_base) {
        return Ok(settings);
    }
    settings.insert("architectures".into(), json!([loading.class()]));
    let by_label = head.iter().find(|(slot, _)| slots[*slot].axis(0) == Some(Axis::Labels));
    if let Some(&labels) = by_label.and_then(|(_, tensor)| tensor.shape().first()) {
        settings.extend(numbered_labels(labels)?);
        // Few configurations have these. Without a problem type, transformers goes by the labels.
        let of_old_head = [("num_labels", Json::from(labels)), ("problem_type", Json::Null)];
        for (key, value) in of_old_head.into_iter().filter(|(key, _)| !view.config()[key].is_null()) {
            settings.insert(key.into(), value);
        }
    } else if slots.iter().any(|slot| slot.axis(0) == Some(Axis::Labels)) {
        bail!("how many labels its head has is not known; merge it with PEFT");
    }

    let is_kept = |entry: usize| match loading.slot_of(entry) {
        Some(slot) => head.iter().all(|&(own, _)| own != slot),
        None => !is_in_own_head(base, entry),
    };
    let kept = (0..base.entries.len()).filter(|&entry| is_kept(entry));
    view.entries = kept.map(|entry| base.entries[entry].clone()).collect();
    for (slot, tensor) in head {
        let storage = Storage::Computed(Arc::new(tensor.clone()));
        let entry =
            Entry::new(slots[slot].name.as_str().into(), tensor.shape().into(), storage, 0, tensor.bytes());
        view.entries.push(Entry { replaced_type: Some(tensor.dtype()), ..entry });
    }
    changes.retain(|change| slot_in_head(change).is_none());
    Ok(settings)
}

fn replacement(change: &Adjustment) -> Option<&Tensor> {
    if let ChangeKind::Replace(tensor) = &change.effect { Some(tensor) } else { None }
}

fn is_in_own_head(base: &Checkpoint, entry: usize) -> bool {
    let own = Description::of(base).loading();
    own.is_some_and(|own| own.slot_of(entry).is_some_and(|slot| own.blueprint.is_in_head(slot)))
}

/// Returns `id2label` and `label2id` with transformers' default names, since an adapter does not record its labels.
fn numbered_labels(count: u64) -> Result<[(String, Json); 2]> {
    if count > MOST_LABELS {
        bail!("its head has more than the limit of {} labels", human::grouped(MOST_LABELS));
    }
    let names = (0..count).map(|id| (id.to_string(), format!("LABEL_{id}")));
    let ids = (0..count).map(|id| (format!("LABEL_{id}"), id));
    Ok([("id2label".into(), Json::from_iter(names)), ("label2id".into(), Json::from_iter(ids))])
}
