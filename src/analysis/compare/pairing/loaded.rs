//! Pairs the tensors of two transformers models by the slots that the loader puts them in.
//!
//! One file may have the names and the layout of the loaded model, as `state_dict()` gives them, and the other those
//! of `save_pretrained`: older names, a tensor for each expert, and a tied tensor only once.

use smallvec::SmallVec;

use crate::analysis::compare::pair::{Side, SideTransform};
use crate::atlas::transformers::{Fusion, LoaderStep};
use crate::checkpoint::Checkpoint;
use crate::description::{Description, Loading};

/// One side of a comparison.
#[derive(Clone, Copy)]
pub(super) struct LoadedSide<'a> {
    checkpoint: &'a Checkpoint,
    description: &'a Description,
    loading: &'a Loading,
}

impl<'a> LoadedSide<'a> {
    pub fn of(checkpoint: &'a Checkpoint) -> Option<Self> {
        let description = Description::of(checkpoint);
        Some(Self { checkpoint, description, loading: description.loading()? })
    }

    /// Returns this side's slot that corresponds to `slot` in `other`.
    fn slot_like(&self, other: &Self, slot: usize) -> Option<usize> {
        let blueprint = &self.loading.blueprint;
        blueprint
            .spellings(&other.loading.blueprint.slots[slot].name)
            .find_map(|name| blueprint.slot_named(&name))
    }

    /// Returns the entry that this side uses in place of `other`'s `entry`, because it ties the two tensors.
    pub fn tied_stand_in(&self, other: &Self, entry: usize) -> Option<usize> {
        let slot = self.slot_like(other, other.loading.slot_of(entry)?)?;
        let stand_in = self.loading.filler_of(slot).filter(|_| self.loading.sources[slot].is_empty())?;
        (self.checkpoint.entries[stand_in].shape == other.checkpoint.entries[entry].shape).then_some(stand_in)
    }

    /// Returns the sides of each pair in which `other` has a slot as one tensor: its own side, then the other's.
    pub fn pairs_with(&self, other: &Self) -> Vec<[Side; 2]> {
        let mut pairs = Vec::new();
        for (slot, sources) in
            self.loading.sources.iter().enumerate().filter(|(_, sources)| !sources.is_empty())
        {
            let Some(&[whole]) = other.slot_like(self, slot).map(|theirs| &other.loading.sources[theirs][..])
            else {
                continue;
            };
            if other.loading.placements[whole].fusion.is_some() {
                continue;
            }
            let whole = Side::of(other.checkpoint, whole);
            match self.loading.placements[sources[0]].fusion {
                None => pairs.push([Side::of(self.checkpoint, sources[0]), whole]),
                Some(fusion) => pairs.extend(self.unfused(slot, fusion, &whole).into_iter().flatten()),
            }
        }
        pairs
    }

    /// Pairs each source of a fused `slot` with its part of `whole`. Returns `None` for a step that has no view here.
    fn unfused(&self, slot: usize, fusion: Fusion, whole: &Side) -> Option<Vec<[Side; 2]>> {
        let pair_of_source = |source: usize| {
            let (mut own, mut part) = (self.side_of_source(slot, source)?, whole.clone());
            let first = own.entries[0];
            for step in fusion.steps {
                match *step {
                    LoaderStep::Stack => own.steps.push(SideTransform::Stacked),
                    LoaderStep::Concatenate { axis } => {
                        part.steps.push(SideTransform::Chunk { axis, part: source, of: fusion.sources })
                    }
                    LoaderStep::Chunk { axis } => {
                        let slots = &self.loading.placements[first].slots;
                        let part = slots.iter().position(|&own| own == slot)?;
                        own.steps.push(SideTransform::Chunk { axis, part, of: slots.len() });
                    }
                    LoaderStep::Transpose { axes, if_needed } => {
                        let is_turned = self.description.tensors[first].has_inputs_first
                            != self.loading.blueprint.slots[slot].has_inputs_first();
                        own.steps.extend((is_turned || !if_needed).then_some(SideTransform::Swapped(axes)));
                    }
                    LoaderStep::Permute | LoaderStep::Other => return None,
                }
            }
            Some([own, part])
        };
        (0..fusion.sources).map(pair_of_source).collect()
    }

    /// Returns the entries that are one source of `slot`: a single one, or one for each expert in their order.
    fn side_of_source(&self, slot: usize, source: usize) -> Option<Side> {
        let is_of_source =
            |entry: &usize| self.loading.placements[*entry].fusion.is_some_and(|it| it.source == source);
        let mut entries: SmallVec<[usize; 1]> =
            self.loading.sources[slot].iter().copied().filter(is_of_source).collect();
        let expert = |entry: &usize| self.description.tensors[*entry].expert;
        entries.sort_by_key(expert);
        // With an expert missing, the others would be stacked in the wrong places.
        let is_complete = (0..).zip(&entries).all(|(place, entry)| expert(entry).unwrap_or(0) == place);
        let name = self.checkpoint.entries[*entries.first().filter(|_| is_complete)?]
            .name
            .replace("experts.0.", "experts.*.");
        Some(Side { name, entries, steps: Vec::new() })
    }
}
