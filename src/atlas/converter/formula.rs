//! The converter's formulas, which are Jinja expressions of a model's settings.

use std::sync::LazyLock;

use minijinja::value::{Rest, Serde, merge_maps};
use minijinja::{Environment, UndefinedBehavior, Value};
use serde_json::{Map, Value as Json};

/// A layout step is written as a call, and evaluates to a list of its name and its arguments.
#[rustfmt::skip]
const STEPS: &[&str] = &[
    "source", "join", "reshape", "squeeze", "permute", "transpose", "permute_heads", "slice", "half", "plus",
    "times", "times_rows", "exp",
];

/// A list has an item for each layer at most, but a config may state any number of layers.
const LONGEST_LIST: usize = 1 << 16;

static ENVIRONMENT: LazyLock<Environment<'static>> = LazyLock::new(|| {
    let mut environment = Environment::empty();
    environment.set_undefined_behavior(UndefinedBehavior::Chainable);
    for &name in STEPS {
        environment.add_function(name, move |arguments: Rest<Value>| -> Vec<Value> {
            std::iter::once(Value::from(name)).chain(arguments.0).collect()
        });
    }
    environment.add_function("given", |value: Value| !value.is_none() && !value.is_undefined());
    environment.add_function("int", |number: f64| number as i64);
    environment.add_function("where", |items: Vec<Value>, wanted: Value, then: Value, otherwise: Value| {
        Vec::from_iter(items.iter().map(|item| if *item == wanted { &then } else { &otherwise }.clone()))
    });
    environment.add_function("len", |items: Vec<Value>| items.len());
    environment.add_function("leading", |items: Vec<Value>, kind: Value| {
        items.iter().take_while(|item| **item == kind).count()
    });
    environment.add_function("period", period);
    environment.add_function("any_value", |map: Value| map.get_item(&map.try_iter().ok()?.next()?).ok());
    environment
});

/// The `n` for which every `n`th of the layers has full attention and no other has, preferring the `usual` one.
fn period(layer_types: Vec<Value>, usual: usize) -> Option<usize> {
    let is_full = |kind: &Value| kind.as_str() == Some("full_attention");
    let fits =
        |period: &usize| (1..).zip(&layer_types).all(|(layer, kind)| (layer % period == 0) == is_full(kind));
    let first_full = layer_types.iter().position(is_full).unwrap_or(layer_types.len());
    [usual, first_full + 1].into_iter().find(fits)
}

/// The values that a formula may name.
#[derive(Clone)]
pub struct KeyScope(Value);

impl KeyScope {
    pub fn new(values: &Map<String, Json>) -> Self {
        // A setting that is named like a function would hide it.
        let is_function = |name: &str| ENVIRONMENT.globals().any(|(function, _)| function == name);
        let values = values.iter().filter(|(name, _)| !is_function(name));
        Self(Value::from_pairs(values.map(|(name, value)| (name.as_str(), Value::from(Serde(value))))))
    }

    /// This scope with more values, which hide any of the same names.
    pub fn with(&self, values: &Json) -> Self {
        Self(merge_maps([self.0.clone(), Value::from(Serde(values))]))
    }
}

/// Empty where no formula was found.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct KeyFormula(pub(super) &'static str);

impl KeyFormula {
    pub fn is_empty(self) -> bool {
        self.0.is_empty()
    }

    pub fn is_valid(self) -> bool {
        ENVIRONMENT.compile_expression(self.0).is_ok()
    }

    /// Null for a setting that is absent, and `None` if the formula cannot be worked out from these settings.
    pub fn value(self, scope: &KeyScope) -> Option<Json> {
        let value = ENVIRONMENT.compile_expression(self.0).ok()?.eval(scope.0.clone()).ok()?;
        if value.len().is_some_and(|length| length > LONGEST_LIST) {
            return None;
        }
        serde_json::to_value(&value).ok()
    }

    /// The settings that it reads, such as `hidden_size` and `rope_parameters.rope_theta`.
    pub fn settings(self) -> impl Iterator<Item = String> {
        let expression = ENVIRONMENT.compile_expression(self.0).ok();
        let names = expression.into_iter().flat_map(|expression| expression.undeclared_variables(true));
        names.filter(|name| ENVIRONMENT.globals().all(|(function, _)| function != name))
    }

    /// The setting that it only copies, if that is all it does.
    pub fn copied_setting(self) -> Option<&'static str> {
        let is_name = self.0.starts_with(char::is_alphabetic)
            && self.0.chars().all(|letter| letter.is_alphanumeric() || letter == '_');
        is_name.then_some(self.0)
    }
}
