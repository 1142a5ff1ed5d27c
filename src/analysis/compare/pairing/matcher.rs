//! The strategies for pairing tensors. Each one works on the entries that the earlier ones left unpaired.

use std::borrow::Cow;

use foldhash::HashMap;
use smallvec::SmallVec;

use super::loaded::LoadedSide;
use crate::analysis::compare::pair::{Pair, PairedBy, Side, SideTransform};
use crate::analysis::compare::values;
use crate::checkpoint::Checkpoint;
use crate::checkpoint::edit::Rename;
use crate::compute::control::Control;
use crate::conversion::{self, LayoutStep};
use crate::description::{self, Description, unwrapped};
use crate::error::Result;
use crate::format::quotable;
use crate::shape;

/// The pairs so far, and the entries that are still without a partner.
pub(super) struct Matcher<'a> {
    sides: [&'a Checkpoint; 2],
    pub pairs: Vec<Pair>,
    pub caveats: Vec<String>,
    is_free: [Vec<bool>; 2],
    /// The side that a GGUF on the other may have been converted from.
    original: Option<usize>,
    /// What the converter does with that side, apart from the links, which have become pairs.
    mapping: conversion::Mapping,
    are_of_transformers: bool,
}

impl<'a> Matcher<'a> {
    pub fn new(sides: [&'a Checkpoint; 2]) -> Self {
        let is_free = sides.map(|side| vec![true; side.entries.len()]);
        let original = match sides.map(conversion::is_converted) {
            [false, true] => Some(0),
            [true, false] => Some(1),
            _ => None,
        };
        let are_of_transformers = sides.into_iter().all(description::is_transformers);
        Self {
            sides,
            pairs: Vec::new(),
            caveats: Vec::new(),
            is_free,
            original,
            mapping: conversion::Mapping::default(),
            are_of_transformers,
        }
    }

    /// Returns the unpaired entries of one side, with their names.
    fn free(&self, which: usize) -> impl Iterator<Item = (usize, &'a str)> + use<'a, '_> {
        let names = self.sides[which].entries.iter().map(|entry| &*entry.name);
        names.enumerate().filter(move |&(entry, _)| self.is_free[which][entry])
    }

    fn mark(&mut self, pair: &Pair, is_free: bool) {
        for (which, side) in pair.sides.iter().enumerate() {
            for &entry in side.iter().flat_map(|side| &side.entries) {
                self.is_free[which][entry] = is_free;
            }
        }
    }

    fn add(&mut self, pair: Pair) {
        self.mark(&pair, false);
        self.pairs.push(pair);
    }

    /// Pairs entries that have the same key. If several share a key, they are paired in order for exact names and
    /// otherwise left.
    fn by_key(&mut self, paired_by: PairedBy, key: impl Fn(usize, &'a str) -> Option<Cow<'a, str>>) {
        let mut groups: HashMap<Cow<str>, [SmallVec<[usize; 1]>; 2]> = HashMap::default();
        for which in 0..2 {
            for (entry, name) in self.free(which) {
                if let Some(key) = key(which, name) {
                    groups.entry(key).or_default()[which].push(entry);
                }
            }
        }
        for [a, b] in groups.into_values() {
            if paired_by == PairedBy::Name || a.len() == 1 && b.len() == 1 {
                for (a, b) in a.into_iter().zip(b) {
                    self.add(Pair::of(self.facing(0, [a, b]), self.facing(1, [a, b]), paired_by));
                }
            }
        }
    }

    /// Returns side `which` of a pair of `entries`. A plain weight is transposed if its packed partner is, since
    /// rounding is judged along the rows that were packed.
    fn facing(&self, which: usize, entries: [usize; 2]) -> Side {
        let own = self.sides[which];
        let other = self.sides[1 - which];
        let is_plain = !own.format.follows_ggml() && own.entries[entries[which]].parts().is_empty();
        let is_transposed =
            is_plain && description::is_packed_transposed(other, &other.entries[entries[1 - which]]);
        Side::of(own, entries[which])
            .then(is_transposed.then_some(SideTransform::Converted(LayoutStep::Transpose)))
    }

    /// Pairs entries by rename rules. The rules may be written for either side, and for names with or without their
    /// prefixes.
    pub fn by_rules(&mut self, rules: &[Rename]) {
        if rules.is_empty() {
            return;
        }
        type Trim = fn(&str) -> &str;
        let whole: Trim = |name| name;
        for (before, after) in [(whole, whole), (whole, unwrapped as Trim), (unwrapped, unwrapped)] {
            for renamed_side in 0..2 {
                self.by_key(PairedBy::Rename, |which, name| {
                    if which != renamed_side {
                        return Some(after(name).into());
                    }
                    let name = before(name);
                    let renamed = rules.iter().fold(name.to_owned(), |name, rule| rule.apply(&name).into());
                    (renamed != name).then(|| after(&renamed).to_owned().into())
                });
            }
        }
    }

    pub fn by_name(&mut self) {
        self.by_key(PairedBy::Name, |_, name| Some(name.into()));
        self.by_key(PairedBy::Prefix, |_, name| Some(unwrapped(name).into()));
    }

    pub fn by_convention(&mut self) {
        let Some(original) = self.original else { return };
        let source = self.sides[original];
        let converted = self.sides[1 - original];
        self.mapping = conversion::mapping(source, converted);
        let targets: HashMap<&str, usize> =
            self.free(1 - original).map(|(entry, name)| (name, entry)).collect();
        // Two links may each take half of one tensor.
        let was_free = self.is_free[original].clone();
        for conversion::Link { name, sources, target, steps, .. } in std::mem::take(&mut self.mapping.links) {
            if let Some(&target) = targets.get(&*target)
                && sources.iter().all(|&entry| was_free[entry])
            {
                let own = Side {
                    name,
                    entries: sources,
                    steps: steps.into_iter().map(SideTransform::Converted).collect(),
                };
                self.add(Pair::placing(original, own, Side::of(converted, target), PairedBy::Convention));
            }
        }
        self.caveats.append(&mut self.mapping.caveats);
        for (entry, target) in std::mem::take(&mut self.mapping.partly_lost) {
            let note =
                format!("the converter makes {} of a part of it, and that is missing", quotable(&target));
            self.add(Pair { note: Some(note), ..Pair::alone(original, Side::of(source, entry)) });
        }
    }

    /// Lists as one-sided each entry that the converter is known to put elsewhere or to drop, so that no search pairs
    /// it.
    pub fn by_known_absences(&mut self) {
        let Some(original) = self.original else { return };
        let mut settled: Vec<(usize, usize)> =
            self.mapping.placed.iter().map(|&entry| (original, entry)).collect();
        for (which, expected) in [original, 1 - original].into_iter().zip(&self.mapping.expected) {
            settled.extend(expected.keys().map(|&entry| (which, entry)));
        }
        for (which, entry) in settled {
            if self.is_free[which][entry] {
                let expected = self.expected(which, entry);
                self.add(Pair { expected, ..Pair::alone(which, Side::of(self.sides[which], entry)) });
            }
        }
    }

    /// Pairs what transformers loads into one tensor, though the files name it or lay it out otherwise.
    pub fn by_loader(&mut self) {
        let [Some(a), Some(b)] = self.sides.map(LoadedSide::of) else { return };
        for (which, own, other) in [(0, a, b), (1, b, a)] {
            if !self.is_free[which].contains(&true) {
                continue;
            }
            // Several pairs may each take a part of one tensor.
            let was_free = self.is_free.clone();
            let is_free =
                |which: usize, side: &Side| side.entries.iter().all(|&entry| was_free[which][entry]);
            for [own, other] in own.pairs_with(&other) {
                if is_free(which, &own) && is_free(1 - which, &other) {
                    self.add(Pair::placing(which, own, other, PairedBy::Loader));
                }
            }
        }
    }

    /// Pairs a tensor that only one side stores with the tensor that the other side ties it to.
    pub fn by_ties(&mut self) {
        for which in 0..2 {
            let (own, other) = (self.sides[which], self.sides[1 - which]);
            for entry in Vec::from_iter(self.free(which).map(|(entry, _)| entry)) {
                let by_loader = || LoadedSide::of(other)?.tied_stand_in(&LoadedSide::of(own)?, entry);
                let Some(stand_in) = by_loader().or_else(|| embedding_for_head(own, entry, other)) else {
                    continue;
                };
                // An unpaired stand-in may be this same tensor under a new name, so it is left for the search.
                if !self.is_free[1 - which][stand_in] {
                    let fitted =
                        conversion::vocabulary_step(&own.entries[entry], other, &other.entries[stand_in]);
                    let own = Side::of(own, entry).then(fitted.map(SideTransform::Converted));
                    self.add(Pair::placing(
                        which,
                        own,
                        Side::of(other, stand_in).then(SideTransform::Tied),
                        PairedBy::Tied,
                    ));
                }
            }
        }
    }

    /// Returns the entries of a pair that rests on names alone. The search by values may split such a pair.
    fn entries_paired_by_name(pair: &Pair) -> Option<[usize; 2]> {
        let ([Some(a), Some(b)], Some(PairedBy::Name | PairedBy::Rename | PairedBy::Prefix)) =
            (&pair.sides, pair.paired_by)
        else {
            return None;
        };
        (a.steps.is_empty() && b.steps.is_empty()).then(|| [a.entries[0], b.entries[0]])
    }

    fn shapes(&self, [a, b]: [usize; 2]) -> [&'a [u64]; 2] {
        [shape::squeezed(&self.sides[0].entries[a].shape), shape::squeezed(&self.sides[1].entries[b].shape)]
    }

    /// Returns the entries of each side that names did not settle, if a search by values could.
    pub fn unsettled(&self) -> Option<[Vec<usize>; 2]> {
        let mut all = [0, 1].map(|which| self.free(which).map(|(entry, _)| entry).collect::<Vec<_>>());
        let mut is_worth_it =
            (0..2).any(|which| self.free(which).any(|(entry, _)| self.expected(which, entry).is_none()));
        for entries in self.pairs.iter().filter_map(Self::entries_paired_by_name) {
            let [a, b] = self.shapes(entries);
            if a != b {
                // If rows were only added or removed, there is nothing to search for.
                is_worth_it |= !differ_in_rows_alone(a, b);
                all[0].push(entries[0]);
                all[1].push(entries[1]);
            }
        }
        (is_worth_it && all.iter().all(|side| !side.is_empty())).then_some(all)
    }

    pub fn by_values(&mut self, control: &Control) -> Result<()> {
        let released = self.release_same_name_pairs()?;
        let same_name_pairs: Vec<[usize; 2]> =
            released.iter().filter_map(Self::entries_paired_by_name).collect();
        let findings = values::search(self.sides, &self.is_free, &same_name_pairs, control)?;
        for (place, note) in findings.restored {
            self.add(Pair { note, ..released[place].clone() });
        }
        if findings.pairs.iter().any(|pair| pair.paired_by.is_some()) {
            self.caveats
                .push("values show where each tensor went; nothing says that it belongs there".into());
        } else if findings.was_given_up {
            self.caveats.push(
                "a sample of the unpaired tensors had no values in common, so the rest was not searched"
                    .into(),
            );
        }
        for pair in findings.pairs {
            self.add(pair);
        }
        Ok(())
    }

    /// Removes and returns the pairs that match by name but not in layout.
    fn release_same_name_pairs(&mut self) -> Result<Vec<Pair>> {
        let shapes = |pair: &Pair| Some(self.shapes(Self::entries_paired_by_name(pair)?));
        // Where some matrices are transposed the square ones are too, and only their values show it.
        let has_new_layout =
            self.pairs.iter().filter_map(shapes).any(|[a, b]| a != b && !differ_in_rows_alone(a, b));
        let mut is_released = Vec::with_capacity(self.pairs.len());
        for pair in &self.pairs {
            is_released.push(match Self::entries_paired_by_name(pair) {
                Some(entries) if self.shapes(entries)[0] != self.shapes(entries)[1] => true,
                Some([a, b]) if has_new_layout => match (self.sides[0].tensor(a), self.sides[1].tensor(b)) {
                    (Ok(a), Ok(b)) => values::look_unrelated(&a, &b)?,
                    _ => false,
                },
                _ => false,
            });
        }
        let mut released = Vec::new();
        for (pair, is_released) in std::mem::take(&mut self.pairs).into_iter().zip(is_released) {
            if is_released {
                self.mark(&pair, true);
                released.push(pair);
            } else {
                self.pairs.push(pair);
            }
        }
        Ok(released)
    }

    /// Returns why an entry needs no partner, if it does not.
    fn expected(&self, which: usize, index: usize) -> Option<&'static str> {
        let entry = &self.sides[which].entries[index];
        if self.sides[which].format.is_constant_of_graph(entry)
            && self.sides[0].format != self.sides[1].format
        {
            return Some("it is a constant of the graph, and no weight");
        }
        if let Some(original) = self.original {
            return self.mapping.expected[usize::from(which != original)].get(&index).copied();
        }
        let is_ignored = self.are_of_transformers
            && Description::of(self.sides[which]).is_stale_buffer(self.sides[which], index);
        is_ignored.then_some("transformers can make this buffer anew")
    }

    /// Returns a note for each unpaired entry that shares its storage with a paired one. Only the model's code says
    /// whether a loader would tie them, so they are not paired.
    fn notes_on_sharing(&self, which: usize) -> HashMap<usize, String> {
        let own = self.sides[which];
        let is_free = &self.is_free[which];
        let mut notes = HashMap::default();
        if !own.format.can_share_values() || !is_free.contains(&true) {
            return notes;
        }
        let twins = own.twins();
        let first_name_of = |entry: usize| twins[entry].unwrap_or(entry);
        // The earliest paired name of each tensor, by its first name.
        let mut paired = HashMap::default();
        for entry in (0..is_free.len()).filter(|&entry| !is_free[entry]) {
            paired.entry(first_name_of(entry)).or_insert(entry);
        }
        for (entry, _) in self.free(which) {
            if let Some(&twin) = paired.get(&first_name_of(entry)) {
                let name = quotable(&own.entries[twin].name);
                notes.insert(entry, format!("it is one tensor with {name}; a loader may tie the two"));
            }
        }
        notes
    }

    /// Lists each entry that is left by itself.
    pub fn leave_alone(&mut self) {
        for which in 0..2 {
            let mut notes = self.notes_on_sharing(which);
            let alone = |(entry, _)| Pair {
                expected: self.expected(which, entry),
                note: notes.remove(&entry),
                ..Pair::alone(which, Side::of(self.sides[which], entry))
            };
            let pairs: Vec<Pair> = self.free(which).map(alone).collect();
            self.pairs.extend(pairs);
        }
    }
}

/// Returns the embedding of `other`, if `entry` of `own` is a head, and `other` neither has nor needs one.
fn embedding_for_head(own: &Checkpoint, entry: usize, other: &Checkpoint) -> Option<usize> {
    let description = Description::of(other);
    let is_head = Description::of(own).tensors[entry].is_head();
    let is_tied = || description.own_head(other).is_none() && !description.needs_own_head(other);
    (is_head && is_tied()).then(|| description.embedding(other))?
}

/// Returns whether two shapes differ only in their first dimension, as an embedding does after it is resized.
pub fn differ_in_rows_alone(a: &[u64], b: &[u64]) -> bool {
    matches!((a, b), ([rows_a, rest_a @ ..], [rows_b, rest_b @ ..]) if rows_a != rows_b && rest_a == rest_b)
}
