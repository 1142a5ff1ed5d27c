//! Pairs the tensors of a base and its fine-tune under the names that PEFT will find in the loaded model.

use std::collections::BTreeMap;

use crate::checkpoint::Checkpoint;
use crate::description::{Description, LayerKind, Sublayer, has_gguf_names, plain_tensor};
use crate::display::human;
use crate::error::{Remedy, Result, bail, refuse};
use crate::tensor::Tensor;

/// How PEFT can adapt a tensor.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum AdaptableLayer {
    Linear,
    /// GPT-2's linear layer, whose weight has its inputs first.
    Conv1d,
    Embedding,
    /// One expert's matrix. transformers stacks those of a layer as it loads, and PEFT does the same to their factors.
    Expert,
    /// A tensor that cannot have factors, so the adapter holds it whole.
    Other,
    /// A tensor that transformers rearranges on loading, so no part of the loaded model has its name.
    Rearranged,
}

/// One tensor of the loaded model.
pub(super) struct LoadedParameter {
    /// The parameter's name in the loaded model.
    pub name: String,
    /// Its name in the fine-tune's file. A tied parameter has none of its own, so this is then `name`.
    pub stored_name: String,
    pub layer: AdaptableLayer,
    /// Its entry indices in the base and in the fine-tune. Tied parameters share these.
    pub entries: [usize; 2],
    pub values: [Tensor; 2],
    pub is_selected: bool,
}

impl LoadedParameter {
    /// Returns the name of the module that holds it, which is empty for the model itself.
    pub fn module(&self) -> &str {
        self.name.rsplit_once('.').map_or("", |(module, _)| module)
    }

    pub fn is_resized(&self) -> bool {
        self.values[0].shape() != self.values[1].shape()
    }
}

/// Where a checkpoint has one parameter.
struct ParameterLocation {
    entry: usize,
    layer: AdaptableLayer,
    /// Whether the entry is that of a parameter that this one is tied to.
    is_tied: bool,
}

/// Returns all parameters that both models have, by name. Those that `patterns` choose must be in both.
pub(super) fn pair(models: [&Checkpoint; 2], patterns: &[String]) -> Result<Vec<LoadedParameter>> {
    for model in models {
        let address = model.address().display();
        if model.format.follows_ggml() || has_gguf_names(model) {
            bail!(
                "{address}: a PEFT adapter needs the names and layouts of transformers, which a GGUF does not have"
            );
        }
        model.require_all_files(&[])?;
    }
    let [base, tuned] = models;
    let mut is_selected = vec![false; tuned.entries.len()];
    tuned.select(patterns)?.into_iter().for_each(|entry| is_selected[entry] = true);
    if let Some(doubt) = models.iter().find_map(|model| model.packing_doubts(model.entries.iter())) {
        bail!("{}: the weights are not known: {doubt}", tuned.address().display());
    }
    let (mut of_base, mut parameters) = (locations(base), Vec::new());
    for (name, parameter) in locations(tuned) {
        let is_selected = is_selected[parameter.entry];
        let stored_name =
            if parameter.is_tied { name.clone() } else { tuned.entries[parameter.entry].name.to_string() };
        let Some(original) = of_base.remove(&name) else {
            if is_selected {
                let [a, b] = models.map(|model| model.address().display());
                refuse!(
                    Remedy::LeaveOut,
                    "{b}: {stored_name}: {a} has no such tensor, and an adapter cannot add one"
                );
            }
            continue;
        };
        let entries = [original.entry, parameter.entry];
        let [a, b] = [0, 1].map(|side| plain_tensor(models[side], &models[side].entries[entries[side]]));
        parameters.push(LoadedParameter {
            name,
            stored_name,
            layer: original.layer,
            entries,
            values: [a?, b?],
            is_selected,
        });
    }
    if !of_base.is_empty() && patterns.is_empty() {
        let (address, names) = (tuned.address().display(), human::some_of(of_base.keys(), 3));
        refuse!(
            Remedy::ChooseTensors,
            "{address}: it lacks {names} of the base, and an adapter cannot take any away"
        );
    }
    parameters.sort_by(|a, b| human::natural_order(&a.name, &b.name));
    Ok(parameters)
}

fn locations(model: &Checkpoint) -> BTreeMap<String, ParameterLocation> {
    let description = Description::of(model);
    let loading = description.loading();
    let mut locations = BTreeMap::new();
    for (entry, facts) in description.tensors.iter().enumerate() {
        let stored = &model.entries[entry];
        let layer_of = |kind: LayerKind, name: &str| match kind {
            _ if stored.shape.len() != 2 || !name.ends_with(".weight") => AdaptableLayer::Other,
            // Most routers are modules of their own kind, which PEFT cannot wrap.
            LayerKind::Linear if facts.block == Some(Sublayer::Router) => AdaptableLayer::Other,
            // The kernels of Mamba read this weight themselves, so PEFT refuses to wrap it.
            LayerKind::Linear
                if facts.block == Some(Sublayer::Mixer) && name.ends_with(".out_proj.weight") =>
            {
                AdaptableLayer::Other
            }
            LayerKind::Linear if facts.has_inputs_first => AdaptableLayer::Conv1d,
            LayerKind::Linear => AdaptableLayer::Linear,
            LayerKind::Embedding => AdaptableLayer::Embedding,
            _ => AdaptableLayer::Other,
        };
        let Some((loading, slot)) = loading.and_then(|loading| Some((loading, loading.slot_of(entry)?)))
        else {
            let is_loaded = loading.is_none_or(|loading| loading.undescribed(entry).is_some());
            if is_loaded && !description.is_stale_buffer(model, entry) {
                let layer = layer_of(facts.kind, &stored.name);
                locations.insert(stored.name.to_string(), ParameterLocation { entry, layer, is_tied: false });
            }
            continue;
        };
        if loading.placements[entry].fusion.is_some() {
            let is_expert =
                facts.expert.is_some() && layer_of(facts.kind, &stored.name) == AdaptableLayer::Linear;
            let layer = if is_expert { AdaptableLayer::Expert } else { AdaptableLayer::Rearranged };
            locations.insert(stored.name.to_string(), ParameterLocation { entry, layer, is_tied: false });
            continue;
        }
        for other in loading.tied_with(slot).filter(|&other| loading.filler_of(other) == Some(entry)) {
            let parameter = &loading.blueprint.slots[other];
            locations.insert(
                parameter.name.clone(),
                ParameterLocation {
                    entry,
                    layer: layer_of(parameter.kind(), &parameter.name),
                    is_tied: other != slot,
                },
            );
        }
    }
    locations
}
