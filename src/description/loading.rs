//! How transformers would load a checkpoint: the class that it builds, and the slot that each tensor fills.

use serde_json::Value as Json;
use smallvec::SmallVec;

use super::facts::TensorFacts;
use super::place::{Place, module_and_leaf};
use crate::atlas::transformers::{
    Blueprint, Fusion, LayerKind, Loader, LoaderStep, Placement, Projection, Settings, Slot, Sublayer, word,
};
use crate::checkpoint::Checkpoint;
use crate::compute::parallel;
use crate::error::Result;
use crate::format::{Entry, Scheme, Storage};

pub struct Loading {
    pub blueprint: Blueprint,
    /// Whether `config.json` names the class. Otherwise it is the one of its `model_type` that fits the tensors best.
    pub is_class_stated: bool,
    /// For each entry.
    pub placements: Vec<Placement>,
    /// For each slot, the entries that fill it.
    pub sources: Vec<SmallVec<[usize; 1]>>,
    /// For each slot that others are tied to, those others.
    tied_slots: foldhash::HashMap<usize, Vec<usize>>,
}

impl Loading {
    /// Returns `None` if the config has no class in the atlas.
    pub(super) fn of(checkpoint: &Checkpoint, settings: &Settings) -> Option<Result<Self>> {
        let stated =
            checkpoint.config()["architectures"].as_array().into_iter().flatten().filter_map(Json::as_str);
        // The first Llama files have `LLaMAForCausalLM`.
        let spelled = |class| settings.classes().find(|own| own.eq_ignore_ascii_case(class)).unwrap_or(class);
        let mut stated =
            stated.map(spelled).filter_map(|class| Self::as_class(&checkpoint.entries, settings, class));
        stated.next().or_else(|| {
            let all =
                settings.classes().filter_map(|class| Self::as_class(&checkpoint.entries, settings, class));
            let best = all.min_by_key(|loading| {
                loading.as_ref().map_or([usize::MAX; 2], |it| it.misfits(&checkpoint.entries))
            })?;
            Some(best.map(|loading| Self { is_class_stated: false, ..loading }))
        })
    }

    /// Returns `None` if `class` does not take a config of this kind.
    pub fn as_class(entries: &[Entry], settings: &Settings, class: &str) -> Option<Result<Self>> {
        let blueprint = Blueprint::of(class, &settings.for_class(class)?);
        Some(blueprint.map(|blueprint| Self::with_blueprint(entries, blueprint)))
    }

    fn with_blueprint(entries: &[Entry], blueprint: Blueprint) -> Self {
        let loader = Loader::new(&blueprint, entries.iter().map(|entry| &*entry.name));
        let placements = parallel::map_indexed(entries, |_, entry| loader.place(&entry.name));
        let mut sources = vec![SmallVec::new(); blueprint.slots.len()];
        for (entry, placement) in placements.iter().enumerate() {
            placement.slots.iter().for_each(|&slot| sources[slot].push(entry));
        }
        let mut tied_slots: foldhash::HashMap<usize, Vec<usize>> = Default::default();
        for (slot, own) in blueprint.slots.iter().enumerate() {
            if let Some(root) = own.tied_to {
                tied_slots.entry(root).or_default().push(slot);
            }
        }
        Self { blueprint, is_class_stated: true, placements, sources, tied_slots }
    }

    pub fn class(&self) -> &'static str {
        self.blueprint.whole().class
    }

    /// Returns a loader for names from elsewhere, such as an adapter's.
    pub fn loader(&self) -> Loader<'_> {
        Loader::new(&self.blueprint, std::iter::empty())
    }

    /// Returns how many tensors are missing or extra, and then how many the file and the class name differently.
    fn misfits(&self, entries: &[Entry]) -> [usize; 2] {
        let respelled = entries.iter().filter(|entry| self.blueprint.slot_named(&entry.name).is_none());
        [self.empty_slots().count() + self.homeless_entries().count(), respelled.count()]
    }

    /// Returns the first slot that `entry` fills.
    pub fn slot_of(&self, entry: usize) -> Option<usize> {
        self.placements[entry].slots.first().copied()
    }

    /// Returns the slots that are one tensor with `slot`, itself among them. The one they are tied to comes first.
    pub fn tied_with(&self, slot: usize) -> impl Iterator<Item = usize> {
        let root = self.blueprint.slots[slot].tied_to.unwrap_or(slot);
        [root].into_iter().chain(self.tied_slots.get(&root).into_iter().flatten().copied())
    }

    /// Returns the entry that gives `slot` its values: its own, or else that of a slot that it is tied with.
    pub fn filler_of(&self, slot: usize) -> Option<usize> {
        [slot].into_iter().chain(self.tied_with(slot)).find_map(|slot| self.sources[slot].first().copied())
    }

    /// Returns the slots that transformers would fill with random values.
    pub fn empty_slots(&self) -> impl Iterator<Item = usize> {
        let is_empty = |(slot, own): &(usize, &Slot)| {
            own.is_certain
                && own.tied_to.is_none()
                && self.filler_of(*slot).is_none()
                && !self.blueprint.may_lack(&own.name)
        };
        self.blueprint.slots.iter().enumerate().filter(is_empty).map(|(slot, _)| slot)
    }

    /// Returns the entries that the model is known to have no place for, with their names after the loader's renames.
    pub fn homeless_entries(&self) -> impl Iterator<Item = (usize, &str)> {
        let unplaced = self.placements.iter().enumerate();
        let named =
            unplaced.filter_map(|(entry, placement)| Some((entry, placement.homeless_as.as_deref()?)));
        named.filter(|&(entry, _)| self.undescribed(entry).is_none())
    }

    /// If `entry` belongs to a part of the model that the atlas does not describe, returns the slot after that part.
    pub fn undescribed(&self, entry: usize) -> Option<usize> {
        let name = self.placements[entry].homeless_as.as_deref()?;
        self.blueprint.spellings(name).find_map(|spelling| self.blueprint.undescribed(&spelling))
    }

    /// Returns the facts of an entry that fills a slot.
    pub(super) fn facts_of(&self, index: usize, entry: &Entry) -> Option<TensorFacts> {
        let placement = &self.placements[index];
        let first = *placement.slots.first()?;
        let slot = &self.blueprint.slots[first];
        let holder = self.tied_with(first).find_map(|slot| self.sources[slot].first().copied());
        let mut facts = TensorFacts {
            kind: slot.kind(),
            block: slot.block(),
            projection: slot.projection(),
            axes: [0, 1, 2].map(|axis| slot.axis(axis)),
            has_inputs_first: slot.has_inputs_first(),
            is_no_parameter: !slot.is_parameter(),
            copy_of: holder.filter(|&holder| holder != index && placement.fusion.is_none()),
            ..TensorFacts::default()
        };
        // Some layers hold the matrices of their MLP themselves, with no module around them to tell by.
        if let (None, Some(usual)) = (facts.block, word(module_and_leaf(&slot.name).0))
            && usual.block == Some(Sublayer::Mlp)
            && Place::of(&slot.name).layer.is_some()
        {
            (facts.block, facts.projection) = (usual.block, usual.projection);
        }
        if let Some(fusion) = placement.fusion {
            unfuse(&mut facts, fusion, slot, entry, placement.slots.len());
        }
        facts.is_packed_transposed = facts.has_inputs_first && is_packed_outputs_first(entry);
        if let Some((axis, size)) = slot.heads {
            let is_turned = facts.is_packed_transposed || facts.has_inputs_first != slot.has_inputs_first();
            facts.set_heads(&entry.shape, if is_turned { 1 - axis.min(1) } else { axis }, size);
        }
        Some(facts)
    }
}

/// Turns the facts of `slot` into those of one of the tensors that the loader makes it of.
fn unfuse(facts: &mut TensorFacts, fusion: Fusion, slot: &Slot, entry: &Entry, slots_filled: usize) {
    use Projection::{Gate, GateUp, Key, Qkv, Query, Up, Value};
    for step in fusion.steps {
        match *step {
            LoaderStep::Stack if facts.kind == LayerKind::Experts => {
                (facts.kind, facts.axes) = (LayerKind::Linear, [None; 3])
            }
            LoaderStep::Transpose { if_needed, .. } => {
                let fits =
                    |shape: &[Option<u64>]| shape.iter().copied().eq(entry.shape.iter().copied().map(Some));
                facts.has_inputs_first ^= !(if_needed && slot.shape.as_deref().is_some_and(fits));
            }
            _ => {}
        }
    }
    facts.projection = match (facts.projection, fusion.sources, slots_filled) {
        (Some(GateUp), 2, _) => [Gate, Up].get(fusion.source).copied(),
        (Some(Qkv), 3, _) => [Query, Key, Value].get(fusion.source).copied(),
        (Some(Gate | Up), _, 2) => Some(GateUp),
        (Some(Query | Key | Value), _, 3) => Some(Qkv),
        (same, ..) => same,
    };
}

/// A quantizer puts a layer of its own in place of the model's. FP8 with a scale leaves the layer as it is.
fn is_packed_outputs_first(entry: &Entry) -> bool {
    let Storage::Packed(packed) = &entry.storage else { return false };
    match entry.shape.len() {
        2 => !matches!(packed.scheme, Scheme::Codes(dtype, _) if !dtype.is_integral()),
        3 => packed.parts.iter().any(|part| part.name.ends_with("_blocks")),
        _ => false,
    }
}
