//! Holds the tensors of a model in the atlas to those that transformers builds for its settings.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::{HashMap, HashSet};

use super::findings::{Findings, by_role, layer_problems, mismatch, unloadable};
use super::shapes;
use crate::atlas::transformers::{LoaderStep, Slot};
use crate::checkpoint::{Checkpoint, packing_settings};
use crate::description::{Axis, Description, LayerKind, Loading, Place};
use crate::display::human;
use crate::format::{Problem, listed_under, quotable};
use crate::shape::Shape;

struct Inspection<'a> {
    checkpoint: &'a Checkpoint,
    description: &'a Description,
    loading: &'a Loading,
    slots: &'a [Slot],
    /// The slots that would get random values.
    empty: Vec<usize>,
    /// The entries that the loader would warn of, with their names after its renames.
    unexpected: Vec<(usize, &'a str)>,
}

pub fn check(checkpoint: &Checkpoint, description: &Description, loading: &Loading, findings: &mut Findings) {
    let is_unexpected = |&(entry, name): &(usize, &str)| {
        !checkpoint.entries[entry].serves_packing && !loading.blueprint.overlooks(name)
    };
    let mut inspection = Inspection {
        checkpoint,
        description,
        loading,
        slots: &loading.blueprint.slots,
        empty: loading.empty_slots().collect(),
        unexpected: loading.homeless_entries().filter(is_unexpected).collect(),
    };
    if let Some(problem) = inspection.wrong_names() {
        return findings.problems.push(problem);
    }
    findings.unchecked.extend(inspection.set_aside_quantized_modules());
    findings.problems.extend(inspection.take_whole_layers());
    findings.problems.extend(inspection.missing());
    findings.problems.extend(inspection.misshapen());
    findings.problems.extend(inspection.incomplete_fusions());
    findings.problems.extend(inspection.extra());
    findings.unchecked.extend(inspection.gaps());
}

impl Inspection<'_> {
    fn name(&self, entry: usize) -> &str {
        &self.checkpoint.entries[entry].name
    }

    /// Finds a file that has its tensors, but under names that the loader does not look for.
    fn wrong_names(&self) -> Option<Problem> {
        let is_mostly_lost = 2 * self.empty.len() > self.slots.len()
            && 2 * self.unexpected.len() > self.checkpoint.entries.len();
        let wanted = &self.slots[*self.empty.first().filter(|_| is_mostly_lost)?].name;
        let shared_words =
            |name: &str| name.rsplit('.').zip(wanted.rsplit('.')).take_while(|(a, b)| a == b).count();
        let found = self
            .unexpected
            .iter()
            .map(|&(entry, _)| self.name(entry))
            .max_by_key(|name| shared_words(name))?;
        let loss = format!(
            "transformers would start {} of its {} tensors at random",
            self.empty.len(),
            self.slots.len()
        );
        let prefix = self
            .loading
            .blueprint
            .spellings(wanted)
            .filter_map(|own| found.strip_suffix(&*own))
            .min_by_key(|it| it.len());
        let starts_all =
            |prefix: &&str| self.checkpoint.entries.iter().all(|entry| entry.name.starts_with(*prefix));
        let message = match prefix.filter(starts_all) {
            Some(prefix) => format!("every name starts with `{}`, so {loss}", quotable(prefix)),
            None => format!("{loss}, since it looks for other names, such as `{wanted}`"),
        };
        Some(Problem { count: Some(self.empty.len() as u64), ..mismatch(message).of(found) })
    }

    /// A quantizer may put a module of its own, with other tensors, in place of the model's.
    fn set_aside_quantized_modules(&mut self) -> Option<String> {
        packing_settings(self.checkpoint, "")?;
        let mut replaced: HashSet<&str> = HashSet::default();
        for &(_, name) in &self.unexpected {
            replaced.extend(name.match_indices('.').map(|(end, _)| &name[..end]));
        }
        let slots = self.slots;
        self.empty.retain(|&slot| {
            slots[slot].name.rsplit_once('.').is_none_or(|(module, _)| !replaced.contains(module))
        });
        let set_aside = std::mem::take(&mut self.unexpected);
        listed_under("the quantizer's own tensors", set_aside.iter().map(|&(entry, _)| self.name(entry)))
    }

    /// Reports the layers that are wholly missing or beyond the count, and leaves their tensors out of the rest.
    fn take_whole_layers(&mut self) -> Vec<Problem> {
        let (blueprint, slots) = (&self.loading.blueprint, self.slots);
        let layer_of = |name: &'_ str| {
            let place = Place::of(name);
            Some((blueprint.lists.get_key_value(place.stack)?.0.as_str(), place.layer?))
        };
        let filled = (0..slots.len()).filter(|&slot| self.loading.filler_of(slot).is_some());
        let filled: HashSet<(&str, u64)> = filled.filter_map(|slot| layer_of(&slots[slot].name)).collect();
        let mut absent: BTreeMap<&str, BTreeSet<u64>> = BTreeMap::new();
        for slot in std::mem::take(&mut self.empty) {
            match layer_of(&slots[slot].name).filter(|layer| !filled.contains(layer)) {
                Some((stack, layer)) => _ = absent.entry(stack).or_default().insert(layer),
                None => self.empty.push(slot),
            }
        }
        let mut beyond: BTreeMap<&str, BTreeSet<u64>> = BTreeMap::new();
        for (entry, name) in std::mem::take(&mut self.unexpected) {
            let layer = blueprint.spellings(name).find_map(|spelling| layer_of(&spelling));
            match layer.filter(|(stack, layer)| *layer >= blueprint.lists[*stack]) {
                Some((stack, layer)) => _ = beyond.entry(stack).or_default().insert(layer),
                None => self.unexpected.push((entry, name)),
            }
        }
        let drafts = self.description.dimensions.draft_layers.unwrap_or(0);
        let mut problems = Vec::new();
        for stack in absent.keys().chain(beyond.keys()).collect::<BTreeSet<_>>() {
            let stated = blueprint.lists[*stack];
            let mut present: BTreeSet<u64> =
                (0..stated).chain(beyond.get(stack).into_iter().flatten().copied()).collect();
            present.retain(|layer| absent.get(stack).is_none_or(|absent| !absent.contains(layer)));
            problems.extend(
                layer_problems(&present, stated, drafts).into_iter().map(|problem| problem.of(stack)),
            );
        }
        problems
    }

    fn missing(&self) -> Vec<Problem> {
        // The file may spell a name otherwise than the model does. Another layer shows how.
        let mut stored_like: HashMap<(&str, &str), &str> = HashMap::default();
        for (slot, sources) in self.slots.iter().zip(&self.loading.sources).filter(|_| !self.empty.is_empty())
        {
            if let (place, &[entry]) = (Place::of(&slot.name), &sources[..]) {
                stored_like.insert((place.stack, place.rest), self.name(entry));
            }
        }
        let fault = |&slot: &usize| {
            let (own, place) = (&self.slots[slot], Place::of(&self.slots[slot].name));
            let name = match (
                place.layer,
                stored_like.get(&(place.stack, place.rest)).map(|name| Place::of(name)),
            ) {
                (Some(layer), Some(like)) if like.layer.is_some() => {
                    format!("{}.{layer}.{}", like.stack, like.rest)
                }
                _ => own.name.clone(),
            };
            let is_untied_head = own.kind() == LayerKind::Linear && own.axis(0) == Some(Axis::Tokens);
            let cause = if is_untied_head {
                "the configuration says that the head is not tied"
            } else {
                "the settings call for it"
            };
            (name, format!("it is missing, though {cause}"))
        };
        by_role(self.empty.iter().map(fault).collect())
    }

    fn misshapen(&self) -> Vec<Problem> {
        // MLX keeps the channels of a convolution last.
        let is_of_mlx = self.checkpoint.metadata.text("format") == Some("mlx");
        let mut faults = Vec::new();
        for &index in self.checkpoint.by_name() {
            let (entry, facts) = (&self.checkpoint.entries[index], &self.description.tensors[index]);
            let Some(wanted) = shapes::wanted_shape(self.loading, index, entry) else { continue };
            let mut shape = Shape::clone(&entry.shape);
            if let (true, [.., rows, columns]) = (facts.is_packed_transposed, &mut shape[..]) {
                std::mem::swap(rows, columns);
            }
            let fault = shapes::fault(&shape, &wanted)
                .filter(|_| !(is_of_mlx && facts.kind == LayerKind::Convolution));
            faults.extend(
                fault.or_else(|| self.second_name(index)).map(|fault| (entry.name.to_string(), fault)),
            );
        }
        by_role(faults)
    }

    /// Finds that two entries fill one slot, of which the loader takes either.
    fn second_name(&self, entry: usize) -> Option<String> {
        let first = self.loading.sources[self.loading.slot_of(entry)?][0];
        let is_alone = self.loading.placements[entry].fusion.is_none() && first != entry;
        is_alone.then(|| format!("{} is the same tensor under another name", self.name(first)))
    }

    /// Finds the slots that are made of several tensors and have too few or too many of them.
    fn incomplete_fusions(&self) -> Vec<Problem> {
        let mut faults = Vec::new();
        for (slot, entries) in self.slots.iter().zip(&self.loading.sources) {
            let Some(fusion) = entries.first().and_then(|&entry| self.loading.placements[entry].fusion)
            else {
                continue;
            };
            if fusion.steps.contains(&LoaderStep::Other) {
                continue;
            }
            for source in 0..fusion.sources {
                let is_of_source = |entry: &&usize| {
                    self.loading.placements[**entry].fusion.is_some_and(|it| it.source == source)
                };
                let own: Vec<usize> = entries.iter().filter(is_of_source).copied().collect();
                if own.is_empty() {
                    let fault = format!(
                        "one of the {} tensors that the loader joins into it is missing",
                        fusion.sources
                    );
                    faults.push((slot.name.clone(), fault));
                } else if fusion.steps.contains(&LoaderStep::Stack) {
                    faults.extend(self.expert_fault(slot, &own));
                }
            }
        }
        by_role(faults)
    }

    /// `entries` are the same matrix of each expert.
    fn expert_fault(&self, stack: &Slot, entries: &[usize]) -> Option<(String, String)> {
        let stated = (*stack.shape.as_ref()?.first()?)?;
        let numbers: BTreeSet<u64> =
            entries.iter().map(|&entry| self.description.tensors[entry].expert).collect::<Option<_>>()?;
        let (first, number) = (self.name(entries[0]), self.description.tensors[entries[0]].expert?);
        let of_expert =
            |expert: u64| first.replacen(&format!("experts.{number}."), &format!("experts.{expert}."), 1);
        let experts = human::counted(stated, "expert");
        if let Some(absent) = (0..stated).find(|expert| !numbers.contains(expert)) {
            return Some((
                of_expert(absent),
                format!("expert {absent} is missing, though the settings give {experts}"),
            ));
        }
        let beyond = numbers.range(stated..).next()?;
        Some((of_expert(*beyond), format!("the settings give only {experts}")))
    }

    /// transformers warns of these and loads the rest. Many published models have the head of another task.
    fn extra(&self) -> Option<Problem> {
        let heading = format!(
            "{} has no place for these tensors, so transformers leaves them out",
            self.loading.class()
        );
        let message = listed_under(&heading, self.unexpected.iter().map(|&(entry, _)| self.name(entry)))?;
        Some(Problem { count: Some(self.unexpected.len() as u64), ..unloadable(message) })
    }

    /// Returns what the atlas does not know of this model.
    fn gaps(&self) -> Vec<String> {
        let entries = || self.checkpoint.by_name().iter().copied();
        let is_shape_known = |entry: usize| {
            let wanted = shapes::wanted_shape(self.loading, entry, &self.checkpoint.entries[entry]);
            wanted.is_some_and(|lengths| lengths.iter().all(Option::is_some))
        };
        let undescribed = entries().filter(|&entry| self.loading.undescribed(entry).is_some());
        let of_any_shape =
            entries().filter(|&entry| self.loading.slot_of(entry).is_some() && !is_shape_known(entry));
        let optional = (0..self.slots.len())
            .filter(|&slot| !self.slots[slot].is_certain && self.loading.filler_of(slot).is_none());
        let class = format!(
            "its head (config.json names no class of transformers, and it was held to {})",
            self.loading.class()
        );
        let gaps = [
            (!self.loading.is_class_stated).then_some(class),
            listed_under(
                "the tensors that the atlas does not describe",
                undescribed.map(|entry| self.name(entry)),
            ),
            listed_under("the shapes of some tensors", of_any_shape.map(|entry| self.name(entry))),
            listed_under("whether it needs some tensors", optional.map(|slot| &*self.slots[slot].name)),
        ];
        gaps.into_iter().flatten().collect()
    }
}
