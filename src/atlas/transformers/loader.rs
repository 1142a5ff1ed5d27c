//! Where `from_pretrained` puts each tensor of a file: its renames, its fusions, and the prefix of the base model.

use std::borrow::Cow;

use smallvec::SmallVec;

use super::blueprint::{Blueprint, Submodel, dotted, within};
use super::entries::{LoaderRename, LoaderStep};
use super::store::common;

/// What becomes of one tensor of a file.
pub struct Placement {
    /// The slots that it fills: none if the model has no place for it, and several if the loader cuts it up.
    pub slots: SmallVec<[usize; 1]>,
    pub fusion: Option<Fusion>,
    /// Its name after the renames, if it fills no slot.
    pub homeless_as: Option<String>,
}

/// How the loader makes slots of tensors that are laid out otherwise, such as one tensor for each expert.
#[derive(Clone, Copy)]
pub struct Fusion {
    pub steps: &'static [LoaderStep],
    /// Which of the fusion's sources this tensor is: 0 for a gate and 1 for an up projection, for example.
    pub source: usize,
    pub sources: usize,
}

/// A rename that applies only inside one submodel.
struct ScopedRename {
    rename: &'static LoaderRename,
    /// The starts of the names that it applies to. The first that fits is left as it is.
    scopes: SmallVec<[String; 2]>,
}

pub struct Loader<'a> {
    blueprint: &'a Blueprint,
    /// Those of the model's own classes. The common ones follow them.
    own_rules: usize,
    rules: Vec<ScopedRename>,
}

impl<'a> Loader<'a> {
    /// `names` are all those of the file, since some renames apply only if it has a certain one.
    pub fn new<'n>(blueprint: &'a Blueprint, names: impl Iterator<Item = &'n str> + Clone) -> Self {
        let mut rules = Vec::new();
        for (place, model) in blueprint.submodels.iter().enumerate() {
            let is_covered = |renames| {
                let mut outer =
                    blueprint.submodels[..place].iter().filter(|it| within(&model.name, &it.name).is_some());
                outer.any(|outer| renames_of(outer).is_some_and(|own| std::ptr::eq(own, renames)))
            };
            let renames = renames_of(model).filter(|&renames| !is_covered(renames));
            let scopes = scopes_of(model, &blueprint.whole().entry.prefix);
            rules.extend(
                renames.into_iter().flatten().map(|rename| ScopedRename { rename, scopes: scopes.clone() }),
            );
        }
        let has_first = |rule: &ScopedRename| {
            names.clone().any(|name| rule.apply(name).is_some_and(|(_, source)| source == 0))
        };
        rules.retain(|rule| !rule.rename.group || has_first(rule));
        let own_rules = rules.len();
        rules.extend(
            common()
                .renames
                .iter()
                .map(|rename| ScopedRename { rename, scopes: [String::new()].into_iter().collect() }),
        );
        Self { blueprint, own_rules, rules }
    }

    pub fn place(&self, name: &str) -> Placement {
        let as_it_is = |slot| Placement { slots: [slot].into(), fusion: None, homeless_as: None };
        // The common renames are for old spellings, which no slot has. This spares compiling them.
        let (own_rules, all_rules) = (&self.rules[..self.own_rules], &self.rules[..]);
        let mut last_name = String::new();
        for rules in [own_rules, all_rules] {
            let (renamed, fused) = renamed(name, rules);
            match (self.slot_for(&renamed), fused) {
                (Some(slot), None) => return as_it_is(slot),
                (Some(slot), Some((rename, source))) => return self.fused(slot, rename, source),
                (None, _) => last_name = renamed.into_owned(),
            }
            if let Some(slot) = self.blueprint.slot_named(name) {
                return as_it_is(slot);
            }
        }
        Placement { slots: SmallVec::new(), fusion: None, homeless_as: Some(last_name) }
    }

    /// Returns the slot of a name that is spelled as the loaded model has it, with or without the base's prefix.
    pub fn slot_for(&self, name: &str) -> Option<usize> {
        self.blueprint.spellings(name).find_map(|spelling| self.blueprint.slot_named(&spelling))
    }

    fn fused(&self, first: usize, rename: &'static LoaderRename, source: usize) -> Placement {
        let name = &self.blueprint.slots[first].name;
        let others = rename.to[1..].iter().map(|target| name.replace(&rename.to[0], target));
        Placement {
            slots: [first]
                .into_iter()
                .chain(others.filter_map(|name| self.blueprint.slot_named(&name)))
                .collect(),
            fusion: Some(Fusion { steps: &rename.steps, source, sources: rename.from.len() }),
            homeless_as: None,
        }
    }
}

impl Blueprint {
    /// Returns the names under which the loader looks for `name`, in its order: a file of the base model loads into
    /// a class with a head, and the other way round.
    pub fn spellings<'n>(&self, name: &'n str) -> impl Iterator<Item = Cow<'n, str>> {
        let prefix = &self.whole().entry.prefix;
        let without = within(name, prefix).map(Cow::from);
        without.into_iter().chain([dotted(prefix, name).into(), name.into()])
    }
}

fn renames_of(model: &Submodel) -> Option<&'static Vec<LoaderRename>> {
    model.entry.renames.as_ref().or(model.settings.entry.renames.as_ref())
}

fn scopes_of(model: &Submodel, base_prefix: &str) -> SmallVec<[String; 2]> {
    if model.name.is_empty() {
        return [String::new()].into_iter().collect();
    }
    let inner = model.name.strip_prefix(base_prefix).unwrap_or(&model.name).trim_start_matches('.');
    let with_dot = |name: String| if name.is_empty() { name } else { name + "." };
    [with_dot(dotted(base_prefix, inner)), with_dot(inner.into())].into()
}

/// Applies every plain rename in turn, and then the first fusion that fits, which it returns with its source.
fn renamed<'n>(
    name: &'n str,
    rules: &[ScopedRename],
) -> (Cow<'n, str>, Option<(&'static LoaderRename, usize)>) {
    let mut name = Cow::from(name);
    for rule in rules.iter().filter(|rule| rule.rename.steps.is_empty()) {
        if let Some((new, _)) = rule.apply(&name) {
            name = new.into();
        }
    }
    for rule in rules.iter().filter(|rule| !rule.rename.steps.is_empty()) {
        if let Some((new, source)) = rule.apply(&name) {
            return (new.into(), Some((rule.rename, source)));
        }
    }
    (name, None)
}

impl ScopedRename {
    /// Returns the new name, and which of the rule's patterns matched.
    fn apply(&self, name: &str) -> Option<(String, usize)> {
        let (scope, rest) =
            self.scopes.iter().find_map(|scope| Some((scope, name.strip_prefix(&**scope)?)))?;
        let patterns = self.rename.from.iter().enumerate();
        let matches = patterns.filter_map(|(source, pattern)| Some((source, pattern, pattern.find(rest)?)));
        let (source, pattern, found) = matches.min_by_key(|(_, _, found)| found.start)?;
        let mut replacement = self.rename.to.get(if self.rename.group { source } else { 0 })?.clone();
        for (number, reference) in [(1, r"\1"), (2, r"\2")] {
            if replacement.contains(reference) {
                replacement = replacement.replace(reference, pattern.group(rest, number)?);
            }
        }
        Some(([scope, &*rest.replacen(found.text, &replacement, 1)].concat(), source))
    }
}
