//! The settings of a model as transformers has them once it has loaded `config.json`.

use std::sync::Arc;

use serde_json::Value as Json;

use super::entries::ConfigEntry;
use super::evaluate::{EntryScope, WorkBudget};
use super::store::{common, config_entry, model_entry};
use super::value::{CONFIG_CLASS, Dict, Value};
use crate::display::human;

/// The names under which a config holds that of the model which writes its text.
const TEXT_CONFIGS: [&str; 2] = ["text_config", "decoder"];

/// A resolved config: defaults are filled in, other spellings are followed, and nested configs are resolved too.
#[derive(Clone)]
pub struct Settings {
    pub(super) values: Arc<Dict>,
    pub(super) entry: &'static ConfigEntry,
}

impl Settings {
    /// Resolves a `config.json` by its `model_type`. Returns `None` for a type that the atlas lacks.
    pub fn of(file: &Json) -> Option<Self> {
        let stated = file["model_type"].as_str()?;
        let mut redirects = common().redirects.iter();
        let redirect = redirects.find(|rule| rule.model_type == stated && file.get(&rule.key).is_some());
        Self::of_type(redirect.map_or(stated, |rule| &rule.to), file)
    }

    /// Resolves `file` as a config of this `model_type` or class, whatever the file itself says.
    pub fn of_type(model_type: &str, file: &Json) -> Option<Self> {
        let (class, entry) = config_entry(model_type)?;
        let budget = WorkBudget::new();
        let values = EntryScope::of_file(entry, Value::from(file).as_dict()?, &budget).resolve(class, entry);
        Some(Self { values, entry })
    }

    /// Returns the settings in `value`, if it is a resolved config.
    pub fn nested(value: &Value) -> Option<Self> {
        let Value::Dict(values) = value else { return None };
        let (_, entry) = config_entry(values.get(CONFIG_CLASS)?.as_text()?)?;
        Some(Self { values: values.clone(), entry })
    }

    pub fn model_type(&self) -> &'static str {
        &self.entry.model_type
    }

    /// Returns the setting under any of its names. One that the config does not have is unknown.
    pub fn get(&self, name: &str) -> &Value {
        self.values.get(name).unwrap_or(&Value::Unknown)
    }

    /// Returns each setting once, under its own name.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Value)> {
        let is_own = |name: &str| name != CONFIG_CLASS && self.own_name(name) == name;
        self.values.iter().map(|(name, value)| (&**name, value)).filter(move |(name, _)| is_own(name))
    }

    /// Returns the name that the config class has for a setting: `n_embd` for GPT-2's `hidden_size`.
    pub fn own_name<'a>(&self, name: &'a str) -> &'a str {
        self.entry.aliases.get(name).map_or(name, |own| own)
    }

    /// Returns every name of the setting whose own name is `own`.
    pub fn names_of<'a>(&self, own: &'a str) -> impl Iterator<Item = &'a str> {
        let aliases = self.entry.aliases.iter().filter(move |(_, name)| &***name == own);
        aliases.map(|(alias, _)| &**alias).chain([own])
    }

    /// Returns the default of a field, before anything is derived from it.
    pub fn default_of(&self, name: &str) -> Option<&'static Value> {
        self.entry.fields.get(name).map(|(default, _)| default)
    }

    /// Returns the settings of the part that reads and writes text, which are its own unless it has several parts.
    pub fn of_text(&self) -> Self {
        let inner = TEXT_CONFIGS.iter().find_map(|name| Self::nested(self.get(name)));
        inner.map_or_else(|| self.clone(), |inner| inner.of_text())
    }

    /// Returns the settings that are known, as `to_dict()` would give them.
    pub fn to_json(&self) -> Json {
        let known = |(name, value): (&str, &Value)| {
            let json = Self::nested(value).map(|nested| nested.to_json()).or_else(|| value.to_json())?;
            Some((name.to_owned(), json))
        };
        Json::Object(self.iter().filter_map(known).collect())
    }

    /// Returns the model classes that take this config.
    pub fn classes(&self) -> impl Iterator<Item = &'static str> + use<> {
        self.entry.models.iter().map(String::as_str)
    }

    /// Returns the class that PEFT loads this model as for an adapter of this `task_type`.
    pub fn class_for_task(&self, task: &str) -> Option<&'static str> {
        self.entry.auto.get(common().peft_tasks.get(task)?).map(String::as_str)
    }

    /// Returns the settings that `class` is built with. A class for one part of a model takes that part's config.
    pub fn for_class(&self, class: &str) -> Option<Self> {
        let (_, wanted) = config_entry(&model_entry(class)?.1.config)?;
        let mut candidates = [self.clone()].into_iter().chain(self.values.values().filter_map(Self::nested));
        // Some types have no class of their own, and are built by that of a type like them.
        let is_borrowed = self.entry.models.is_empty() || self.entry.auto.values().any(|own| own == class);
        candidates
            .find(|settings| std::ptr::eq(settings.entry, wanted))
            .or_else(|| is_borrowed.then(|| self.clone()))
    }

    /// Returns why transformers would refuse `file`, which these settings were made of.
    pub fn objections(&self, file: &Json) -> Vec<String> {
        let written = Value::from(file);
        let Some(written) = written.as_dict() else { return Vec::new() };
        let mut objections = self.wrong_kinds(written);
        let budget = WorkBudget::new();
        let of_any = &common().config;
        let mut refusals = EntryScope::of_file(self.entry, written, &budget).refusals(&self.entry.refused);
        refusals.extend(
            EntryScope::new(self.values.clone(), &of_any.definitions, &budget).refusals(&of_any.refused),
        );
        objections.extend(refusals.iter().map(refusal_in_words));
        objections.extend(self.rope_objection());
        objections.extend(dtype_objection(file));
        for (name, value) in self.iter().filter(|(name, _)| file[name].is_object()) {
            let inner = Self::nested(value).map(|nested| nested.objections(&file[name])).unwrap_or_default();
            objections.extend(inner.iter().map(|objection| format!("in `{name}`, {objection}")));
        }
        objections
    }

    fn wrong_kinds(&self, written: &Dict) -> Vec<String> {
        let mut objections = Vec::new();
        for (name, (_, accepted)) in self.entry.fields.iter().filter(|(_, (_, kinds))| !kinds.is_empty()) {
            let Some((value, kind)) =
                written.get(name.as_str()).and_then(|value| Some((value, value.kind()?)))
            else {
                continue;
            };
            if !accepted.split('|').any(|own| own == kind) {
                let wanted = human::joined(accepted.split('|').map(kind_in_words), " or ");
                objections.push(format!("`{name}` is {}, and must be {wanted}", shown(value)));
            }
        }
        objections
    }

    fn rope_objection(&self) -> Option<String> {
        let rope = self.get("rope_parameters").as_dict()?;
        let kind = rope.get("rope_type")?;
        let Some(required) = common().rope_keys.get(kind.as_text()?) else {
            // A few classes have a kind of their own.
            let is_own = self.values.contains_key("mrope_section") || rope.contains_key("mrope_section");
            let of_defaults = Self::of_type(self.model_type(), &Json::Object(Default::default()))?;
            let is_default = of_defaults.get("rope_parameters").as_dict()?.get("rope_type")?.equals(kind)?;
            return (!is_own && !is_default).then(|| format!("{} is no kind of rope scaling", shown(kind)));
        };
        let lacking = required.iter().find(|key| !rope.contains_key(&***key))?;
        Some(format!("its {} rope scaling has no `{lacking}`", shown(kind)))
    }
}

/// Returns why transformers would refuse `file` as a `generation_config.json`, and the model along with it.
pub fn generation_objections(file: &Json) -> Vec<String> {
    let entry = &common().generation_config;
    let mut values: Dict =
        entry.fields.iter().map(|(name, (default, _))| (name.as_str().into(), default.clone())).collect();
    values.extend(Value::from(file).as_dict().cloned().unwrap_or_default());
    let budget = WorkBudget::new();
    let refusals = EntryScope::new(values.into(), &entry.definitions, &budget).refusals(&entry.refused);
    refusals.iter().map(refusal_in_words).collect()
}

fn dtype_objection(file: &Json) -> Option<String> {
    let key = ["dtype", "torch_dtype"].into_iter().find(|key| !file[key].is_null())?;
    let is_known = common().dtypes.contains(file[key].as_str()?);
    (!is_known).then(|| {
        format!("`{key}` is {}, and PyTorch has no type of that name", shown(&Value::from(&file[key])))
    })
}

/// `settings` are those that the condition of a refusal reads.
pub(super) fn refusal_in_words(settings: &Dict) -> String {
    let parts = settings.iter().map(|(name, value)| format!("`{name}` is {}", shown(value)));
    format!("it does not accept that {}", human::joined(parts, " and "))
}

fn shown(value: &Value) -> String {
    human::truncate(&value.to_json().unwrap_or_default().to_string(), 80).into()
}

fn kind_in_words(kind: &str) -> &str {
    match kind {
        "int" => "a whole number",
        "float" => "a number with a decimal point",
        "bool" => "true or false",
        "str" => "text",
        "list" => "a list",
        "dict" => "an object",
        _ => "null",
    }
}
