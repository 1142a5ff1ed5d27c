//! Works out formulas, and with them the settings that transformers derives from a `config.json`.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::sync::Arc;

use smallvec::SmallVec;

use super::entries::{ConfigEntry, Definitions};
use super::formula::Formula;
use super::operations::{self, LONGEST_LIST};
use super::store::{common, config_entry};
use super::value::{CONFIG_CLASS, Dict, Value};

/// Real configs nest three deep.
const DEEPEST_CONFIG: usize = 8;
/// A model of 128 layers takes some 20,000 steps.
const MOST_STEPS: u64 = 1 << 23;

/// Bounds the work that the numbers in a config can ask for. Once it is spent, every formula is unknown.
pub(super) struct WorkBudget(Cell<u64>);

impl WorkBudget {
    pub fn new() -> Self {
        Self(MOST_STEPS.into())
    }

    pub fn spend(&self, steps: u64) -> Option<()> {
        self.0.set(self.0.get().saturating_sub(steps));
        (!self.is_spent()).then_some(())
    }

    pub fn is_spent(&self) -> bool {
        self.0.get() == 0
    }
}

/// What the names in the formulas of one entry stand for.
pub(super) struct EntryScope<'a> {
    config: Arc<Dict>,
    definitions: &'static Definitions,
    /// The arguments, the variables of the loops, and the definitions that have been worked out.
    variables: Vec<(&'static str, Value)>,
    pub budget: &'a WorkBudget,
    depth: usize,
}

impl<'a> EntryScope<'a> {
    pub fn new(config: Arc<Dict>, definitions: &'static Definitions, budget: &'a WorkBudget) -> Self {
        Self { config, definitions, variables: Vec::new(), budget, depth: 0 }
    }

    pub fn set(&mut self, name: &'static str, value: Value) {
        match self.variables.iter_mut().find(|(own, _)| *own == name) {
            Some((_, old)) => *old = value,
            None => self.variables.push((name, value)),
        }
    }

    pub fn value(&mut self, formula: &'static Formula) -> Value {
        match formula {
            Formula::Constant(value) => value.clone(),
            Formula::Name(name) => self.named(name),
            Formula::Call(operation, arguments) => self.call(operation, arguments).unwrap_or_default(),
        }
    }

    /// Returns whether `condition` holds, if that is known. An absent one does.
    pub fn holds(&mut self, condition: &'static Option<Formula>) -> Option<bool> {
        condition.as_ref().map_or(Some(true), |condition| self.value(condition).truth())
    }

    fn named(&mut self, name: &'static str) -> Value {
        if let Some((_, value)) = self.variables.iter().find(|(own, _)| *own == name) {
            return value.clone();
        }
        if let Some(definition) = self.definitions.get(name) {
            let value = self.value(definition);
            self.set(name, value.clone());
            return value;
        }
        match name {
            "config" => Value::Dict(self.config.clone()),
            "$activations" => common().activations.clone(),
            _ if name.starts_with(['?', '#', '$']) => Value::Unknown,
            _ => self.config.get(name).cloned().unwrap_or_default(),
        }
    }

    fn call(&mut self, operation: &str, arguments: &'static [Formula]) -> Option<Value> {
        self.budget.spend(1)?;
        match (operation, arguments) {
            ("if", [condition, then, otherwise]) => {
                let chosen = if self.value(condition).truth()? { then } else { otherwise };
                Some(self.value(chosen))
            }
            ("and" | "or", [first, second]) => {
                let first = self.value(first);
                Some(if first.truth()? == (operation == "and") { self.value(second) } else { first })
            }
            ("for", [index, count, item]) => {
                let mut items = Vec::new();
                self.repeat(index.as_name()?, count, &[], |scope| {
                    items.push(scope.value(item));
                    Some(())
                })?;
                Some(Value::List(items.into()))
            }
            ("fold", [index, count, result, carried @ ..]) => {
                self.repeat(index.as_name()?, count, carried, |_| Some(()))?;
                Some(self.value(result))
            }
            ("config", [class, written]) if self.depth < DEEPEST_CONFIG => {
                let (class, entry) = config_entry(self.value(class).as_text()?)?;
                let written = self.value(written);
                let mut scope = EntryScope::of_file(entry, written.as_dict()?, self.budget);
                scope.depth = self.depth + 1;
                Some(Value::Dict(scope.resolve(class, entry)))
            }
            _ => {
                let values: SmallVec<[Value; 3]> =
                    arguments.iter().map(|argument| self.value(argument)).collect();
                // All but a look-up take time in proportion to the size of what they are given.
                if operation != "get" {
                    self.budget.spend(values.iter().map(size_of_value).sum())?;
                }
                operations::apply(operation, &values)
            }
        }
    }

    /// Runs `body` for each round of a loop. Returns `None` if the count is unknown, or as soon as `body` does.
    pub fn repeat(
        &mut self,
        index: &'static str,
        count: &'static Formula,
        carried: &'static [Formula],
        mut body: impl FnMut(&mut Self) -> Option<()>,
    ) -> Option<()> {
        let count = self.value(count).as_int()?;
        if count > LONGEST_LIST as i64 {
            return self.budget.spend(MOST_STEPS);
        }
        self.carry(carried, 1)?;
        for round in 0..count {
            self.budget.spend(1)?;
            self.set(index, Value::Int(round));
            body(self)?;
            self.carry(carried, 2)?;
        }
        Some(())
    }

    /// Sets all carried variables at once, each to the formula at `place` in its triple.
    fn carry(&mut self, carried: &'static [Formula], place: usize) -> Option<()> {
        let values: Vec<Value> = carried.chunks_exact(3).map(|triple| self.value(&triple[place])).collect();
        for (triple, value) in carried.chunks_exact(3).zip(values) {
            self.set(triple[0].as_name()?, value);
        }
        Some(())
    }

    /// For each of `conditions` that is known to hold, returns the settings that it reads, with their values.
    pub fn refusals(&mut self, conditions: &'static [Formula]) -> Vec<Dict> {
        let mut refusals = Vec::new();
        for condition in conditions {
            if self.value(condition).truth() == Some(true) {
                let mut names = BTreeSet::new();
                self.gather_names(condition, &mut names);
                let read = self.config.iter().filter(|(name, _)| names.contains(&***name));
                refusals.push(read.map(|(name, value)| (name.clone(), value.clone())).collect());
            }
        }
        refusals
    }

    fn gather_names(&self, formula: &'static Formula, names: &mut BTreeSet<&'static str>) {
        match formula {
            Formula::Constant(value) => names.extend(value.as_text()),
            Formula::Name(name) => {
                if let (true, Some(definition)) = (names.insert(name), self.definitions.get(name)) {
                    self.gather_names(definition, names);
                }
            }
            Formula::Call(_, arguments) => arguments.iter().for_each(|inner| self.gather_names(inner, names)),
        }
    }

    /// The scope of a config's own formulas. A name there is a field, as the file or else its default gives it.
    pub fn of_file(entry: &'static ConfigEntry, written: &Dict, budget: &'a WorkBudget) -> Self {
        let fields = common().config.fields.iter().chain(&entry.fields);
        let mut given: Dict =
            fields.map(|(name, (default, _))| (name.as_str().into(), default.clone())).collect();
        let mut others = Dict::new();
        for (name, value) in written {
            let home = if given.contains_key(name) { &mut given } else { &mut others };
            home.insert(name.clone(), value.clone());
        }
        let mut scope = Self::new(given.into(), &entry.definitions, budget);
        scope.set("$kwargs", Value::Dict(others.into()));
        scope
    }

    /// Returns every attribute that the loaded config has, under each of its names.
    pub fn resolve(&mut self, class: &str, entry: &'static ConfigEntry) -> Arc<Dict> {
        let others = self.named("$kwargs");
        let extras = entry.extras.as_ref().map(|extras| self.value(extras)).unwrap_or_default();
        let mut config = extras.as_dict().or(others.as_dict()).cloned().unwrap_or_default();
        match self.config.get("id2label").and_then(Value::as_dict) {
            Some(labels) => _ = config.insert("num_labels".into(), Value::Int(labels.len() as i64)),
            None => _ = config.entry("num_labels".into()).or_insert(Value::Int(2)),
        }
        config.extend(Dict::clone(&self.config));
        for (name, formula) in &entry.derived {
            config.insert(name.as_str().into(), self.value(formula));
        }
        for (alias, name) in &entry.aliases {
            if let Some(value) = config.get(name.as_str()) {
                config.insert(alias.as_str().into(), value.clone());
            }
        }
        config.insert("model_type".into(), Value::text(&entry.model_type));
        config.insert(CONFIG_CLASS.into(), Value::text(class));
        config.into()
    }
}

fn size_of_value(value: &Value) -> u64 {
    match value {
        Value::List(items) => items.len() as u64,
        Value::Dict(dict) => dict.len() as u64,
        Value::Text(text) => text.len() as u64 / 64,
        _ => 0,
    }
}
