//! The tensors that a model class builds for its settings.

use foldhash::HashMap;
use smallvec::SmallVec;

use super::entries::{Axis, LayerKind, ListItem, ModelEntry, Node, Projection, Sublayer, Tie};
use super::evaluate::{EntryScope, WorkBudget};
use super::formula::Formula;
use super::pattern::NamePattern;
use super::settings::{Settings, refusal_in_words};
use super::store::{common, model_entry};
use super::value::Value;
use crate::error::{Result, bail};
use crate::limits;

/// Real models nest four deep.
const DEEPEST_MODEL: usize = 12;
/// What a tensor costs of the budget, which so allows some 250,000 of them. A stack of experts is one tensor.
const STEPS_PER_SLOT: u64 = 32;

/// A shape in which a length may be unknown.
pub type Lengths = SmallVec<[Option<u64>; 4]>;

/// A tensor of the loaded model, which the loader fills from the file.
pub struct Slot {
    pub name: String,
    /// `None` if not even the number of its axes is known.
    pub shape: Option<Lengths>,
    /// Whether the model is known to have it. Otherwise it only may.
    pub is_certain: bool,
    /// The axis that runs through heads, and how many values each head has along it.
    pub heads: Option<(usize, u64)>,
    /// The slot that this one is tied to.
    pub tied_to: Option<usize>,
    /// Sorts the slots as `named_parameters()` does.
    pub order_of_definition: SmallVec<[u32; 8]>,
    node: &'static Node,
}

impl Slot {
    pub fn kind(&self) -> LayerKind {
        self.node.kind
    }

    pub fn block(&self) -> Option<Sublayer> {
        self.node.block
    }

    pub fn projection(&self) -> Option<Projection> {
        self.node.projection
    }

    pub fn axis(&self, axis: usize) -> Option<Axis> {
        *self.node.axes.get(axis)?
    }

    /// Returns whether its matrices are inputs × outputs, unlike those of a `Linear`.
    pub fn has_inputs_first(&self) -> bool {
        self.node.transposed
    }

    pub fn is_parameter(&self) -> bool {
        !self.node.buffer
    }
}

/// The whole model, or a model inside it such as a vision tower.
pub struct Submodel {
    /// Empty for the whole.
    pub name: String,
    pub class: &'static str,
    pub settings: Settings,
    pub(super) entry: &'static ModelEntry,
    /// Those that hold under its own settings.
    ties: Vec<&'static Tie>,
}

#[derive(Default)]
pub struct Blueprint {
    /// In the order of execution.
    pub slots: Vec<Slot>,
    /// The whole comes first.
    pub submodels: Vec<Submodel>,
    /// The number of modules in each numbered list, such as `model.layers`.
    pub lists: HashMap<String, u64>,
    /// The modules whose tensors are not known, each with the slot that follows it.
    pub opaque: Vec<(String, usize)>,
    /// Why a constructor would refuse the settings.
    pub objections: Vec<String>,
    by_name: HashMap<String, usize>,
}

/// Where in the model a node is being built.
#[derive(Clone, Default)]
struct BuildPosition {
    name: String,
    is_uncertain: bool,
    order_of_definition: SmallVec<[u32; 8]>,
    depth: usize,
}

impl BuildPosition {
    fn child(&self, name: &str, place: u32) -> Self {
        let mut order_of_definition = self.order_of_definition.clone();
        order_of_definition.push(place);
        Self { name: dotted(&self.name, name), order_of_definition, ..*self }
    }
}

pub(super) fn dotted(prefix: &str, name: &str) -> String {
    let dot = if prefix.is_empty() || name.is_empty() { "" } else { "." };
    [prefix, dot, name].concat()
}

/// Returns the rest of `name`, if it is that of the module `prefix` or of something in it.
pub(super) fn within<'a>(name: &'a str, prefix: &str) -> Option<&'a str> {
    let rest = name.strip_prefix(prefix)?;
    if prefix.is_empty() || rest.is_empty() { Some(rest) } else { rest.strip_prefix('.') }
}

impl Blueprint {
    pub fn of(class: &str, settings: &Settings) -> Result<Self> {
        let Some(entry) = model_entry(class) else { bail!("transformers has no class {class}") };
        let mut blueprint = Self::default();
        let budget = WorkBudget::new();
        blueprint.add_model(entry, settings.clone(), Vec::new(), &BuildPosition::default(), &budget);
        if budget.is_spent() {
            bail!("its settings call for more layers or tensors than any model has");
        }
        blueprint.by_name = blueprint.slots.iter().map(|slot| slot.name.clone()).zip(0..).collect();
        blueprint.tie();
        Ok(blueprint)
    }

    pub fn whole(&self) -> &Submodel {
        &self.submodels[0]
    }

    pub fn slot_named(&self, name: &str) -> Option<usize> {
        self.by_name.get(name).copied()
    }

    /// Returns whether `slot` belongs to the head of a task, and not to the base model under it.
    pub fn is_in_head(&self, slot: usize) -> bool {
        let base = &self.whole().entry.prefix;
        let has_base = self.submodels[1..].iter().any(|model| model.name == *base);
        has_base && within(&self.slots[slot].name, base).is_none()
    }

    /// Returns whether the class can generate, and so keeps a cache.
    pub fn generates(&self) -> bool {
        self.whole().entry.generates
    }

    /// Returns whether a setting of this name, in the config or in a nested one, can change what the model computes.
    pub fn reads(&self, setting: &str) -> bool {
        let is_read = |model: &Submodel| model.entry.reads.contains(setting);
        !common().idle.contains(setting)
            && (common().reads.contains(setting) || self.submodels.iter().any(is_read))
    }

    /// Returns whether a file may lack this tensor: the loader overlooks it, or inference never reads it.
    pub fn may_lack(&self, name: &str) -> bool {
        let is_unused = || common().unused_tensors.iter().any(|pattern| pattern.is_in(name));
        self.any_lists(name, |model| &model.may_be_missing) || is_unused()
    }

    /// Returns whether the loader passes over a tensor of this name without a warning.
    pub fn overlooks(&self, name: &str) -> bool {
        let is_stale = || common().stale_buffers.iter().any(|pattern| pattern.is_in(name));
        self.any_lists(name, |model| &model.may_be_extra) || is_stale()
    }

    /// Returns whether the loader keeps the slot in F32 when it is asked for BF16.
    pub fn is_f32_in_bf16(&self, slot: &Slot) -> bool {
        slot.node.f32 || self.any_lists(&slot.name, |model| &model.f32)
    }

    /// Returns whether the loader keeps the slot in F32 when it is asked for F16.
    pub fn is_f32_in_f16(&self, slot: &Slot) -> bool {
        self.is_f32_in_bf16(slot) || self.any_lists(&slot.name, |model| &model.f32_in_f16)
    }

    fn any_lists(&self, name: &str, patterns: fn(&'static ModelEntry) -> &'static Vec<NamePattern>) -> bool {
        self.submodels.iter().flat_map(|model| patterns(model.entry)).any(|pattern| pattern.is_in(name))
    }

    /// If the model may have a tensor of this name that the atlas does not describe, returns the slot after it.
    pub fn undescribed(&self, name: &str) -> Option<usize> {
        if let Some((_, next)) = self.opaque.iter().find(|(module, _)| within(name, module).is_some()) {
            return Some(*next);
        }
        let is_unforeseen = |model: &Submodel| {
            let rest = within(name, &model.name).filter(|_| !model.entry.unforeseen.is_empty())?;
            let words = rest.split('.').map(|word| if word.parse::<u64>().is_ok() { "#" } else { word });
            model.entry.unforeseen.contains(&words.collect::<Vec<_>>().join(".")).then_some(self.slots.len())
        };
        self.submodels.iter().find_map(is_unforeseen)
    }

    fn add_model(
        &mut self,
        (class, entry): (&'static str, &'static ModelEntry),
        settings: Settings,
        arguments: Vec<(&'static str, Value)>,
        site: &BuildPosition,
        budget: &WorkBudget,
    ) {
        let mut scope = EntryScope::new(settings.values.clone(), &entry.definitions, budget);
        let defaults = entry.arguments.iter().map(|(name, default)| (&**name, default.clone()));
        defaults.chain(arguments).for_each(|(name, value)| scope.set(name, value));
        self.objections.extend(scope.refusals(&entry.refused).iter().map(refusal_in_words));
        let is_tied = settings.values.get("tie_word_embeddings").is_some_and(|it| it.truth() != Some(false));
        let ties = entry.ties.iter().filter(|tie| is_tied && scope.holds(&tie.when) != Some(false)).collect();
        self.submodels.push(Submodel { name: site.name.clone(), class, settings, entry, ties });
        self.add_nodes(&entry.nodes, &mut scope, &BuildPosition { depth: site.depth + 1, ..site.clone() });
    }

    fn add_nodes(&mut self, nodes: &'static [Node], scope: &mut EntryScope, parent: &BuildPosition) {
        for (place, node) in (0..).zip(nodes) {
            let is_there = scope.holds(&node.when);
            if is_there == Some(false) || scope.budget.is_spent() {
                continue;
            }
            let mut site = parent.child(&node.name, node.defined.unwrap_or(place));
            site.is_uncertain |= is_there.is_none();
            let outcome = match (&node.shape, &node.items) {
                (Some(shape), _) => self.add_slot(node, shape, scope, &site),
                (_, Some(items)) => self.add_list(items, scope, &site),
                _ => self.add_inner_model(node, scope, &site),
            };
            if outcome.is_none() {
                self.opaque.push((site.name, self.slots.len()));
            }
        }
    }

    fn add_slot(
        &mut self,
        node: &'static Node,
        shape: &'static Option<Vec<Formula>>,
        scope: &mut EntryScope,
        site: &BuildPosition,
    ) -> Option<()> {
        scope.budget.spend(STEPS_PER_SLOT)?;
        let heads =
            node.heads.as_ref().and_then(|heads| Some((heads.axis, scope.value(&heads.size).as_count()?)));
        self.slots.push(Slot {
            name: site.name.clone(),
            shape: shape.as_ref().map(|formulas| lengths(formulas, scope)),
            is_certain: !site.is_uncertain,
            heads,
            tied_to: None,
            order_of_definition: site.order_of_definition.clone(),
            node,
        });
        Some(())
    }

    fn add_list(
        &mut self,
        items: &'static [ListItem],
        scope: &mut EntryScope,
        site: &BuildPosition,
    ) -> Option<()> {
        let mut count = 0;
        self.add_items(items, scope, site, &mut count)?;
        if !site.is_uncertain {
            self.lists.insert(site.name.clone(), count.into());
        }
        Some(())
    }

    /// Returns `None` once the number of the next module is not known.
    fn add_items(
        &mut self,
        items: &'static [ListItem],
        scope: &mut EntryScope,
        list: &BuildPosition,
        number: &mut u32,
    ) -> Option<()> {
        for item in items {
            if !scope.holds(&item.when)? {
                continue;
            }
            if let Some(count) = &item.count {
                scope.repeat(&item.index, count, &item.carried, |scope| {
                    self.add_items(&item.items, scope, list, number)
                })?;
                continue;
            }
            let name = match &item.key {
                Some(key) => scope.value(key).as_text()?.to_owned(),
                None => number.to_string(),
            };
            self.add_nodes(&item.nodes, scope, &list.child(&name, *number));
            *number += 1;
        }
        Some(())
    }

    fn add_inner_model(
        &mut self,
        node: &'static Node,
        scope: &mut EntryScope,
        site: &BuildPosition,
    ) -> Option<()> {
        static OWN_CONFIG: std::sync::LazyLock<Formula> =
            std::sync::LazyLock::new(|| Formula::Name("config".into()));
        let settings = Settings::nested(&scope.value(node.config.as_ref().unwrap_or(&OWN_CONFIG)))?;
        let class = node.model.as_ref().or_else(|| settings.entry.auto.get(node.auto.as_ref()?))?;
        let entry = model_entry(class).filter(|_| !site.is_uncertain && site.depth < DEEPEST_MODEL)?;
        let arguments =
            node.arguments.iter().map(|(name, formula)| (&**name, scope.value(formula))).collect();
        self.add_model(entry, settings, arguments, site, scope.budget);
        Some(())
    }

    fn tie(&mut self) {
        let mut pairs = Vec::new();
        for model in &self.submodels {
            for Tie { targets, sources, .. } in &model.ties {
                let sources = self.slots_matching(&model.name, sources);
                pairs.extend(
                    self.slots_matching(&model.name, targets).into_iter().zip(sources.into_iter().cycle()),
                );
            }
        }
        for (target, source) in pairs {
            let (target, source) = (self.tie_root(target), self.tie_root(source));
            if target != source {
                self.slots[target].tied_to = Some(source);
            }
        }
        for slot in 0..self.slots.len() {
            self.slots[slot].tied_to = Some(self.tie_root(slot)).filter(|&root| root != slot);
        }
    }

    fn tie_root(&self, mut slot: usize) -> usize {
        while let Some(source) = self.slots[slot].tied_to {
            slot = source;
        }
        slot
    }

    /// `pattern` is a whole name, or matches the start of several. Those pair up in the order of their names.
    fn slots_matching(&self, model: &str, pattern: &NamePattern) -> Vec<usize> {
        if let Some(slot) = self.slot_named(&dotted(model, pattern.as_str())) {
            return vec![slot];
        }
        let starts_with_it = |name: &str| pattern.find(name).is_some_and(|found| found.start == 0);
        let mut slots: Vec<usize> = (0..self.slots.len()).collect();
        slots.retain(|&slot| within(&self.slots[slot].name, model).is_some_and(starts_with_it));
        slots.sort_by_key(|&slot| &self.slots[slot].name);
        slots
    }
}

/// A formula whose value is a list stands for as many axes.
fn lengths(formulas: &'static [Formula], scope: &mut EntryScope) -> Lengths {
    let mut lengths = Lengths::new();
    for formula in formulas {
        match scope.value(formula) {
            Value::List(items) => lengths.extend(items.iter().take(limits::RANK).map(Value::as_count)),
            length => lengths.push(length.as_count()),
        }
    }
    lengths
}
