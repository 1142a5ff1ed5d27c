//! Finds the transformers class that PEFT loads the base as. The adapter's tensor names are those of that class.

use super::contents::AdapterChanges;
use crate::checkpoint::Checkpoint;
use crate::description::{Description, Loading};

/// Returns the class that the adapter was trained in, if the atlas has the base. It need not be the class that saved
/// the base, and an adapter records it only in part, so the candidate with a place for the most changes wins.
pub(super) fn trained_class(
    base: &Checkpoint,
    adapter: &Checkpoint,
    changes: &AdapterChanges,
) -> Option<&'static str> {
    let description = Description::of(base);
    let (settings, own) = (description.settings.as_ref()?, description.loading()?);
    let config = adapter.adapter_config();
    // PEFT has no task for images and sound, and then records the class itself.
    let recorded = config["auto_mapping"]["base_model_class"].as_str();
    let of_task = config["task_type"].as_str().and_then(|task| settings.class_for_task(task));
    let unplaced_changes = |loading: &Loading| {
        let targets = changes
            .adjustments
            .iter()
            .map(|it| &it.target)
            .chain(changes.experts.iter().map(|it| &it.target));
        let loader = loading.loader();
        targets.filter(|target| loader.place(target).slots.is_empty()).count()
    };
    let candidates = [recorded, of_task, Some(own.class())].into_iter().flatten();
    let loadings = candidates.filter_map(|class| Loading::as_class(&[], settings, class)?.ok());
    loadings.min_by_key(unplaced_changes).map(|loading| loading.class())
}
