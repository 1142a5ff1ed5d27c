//! The operations of a formula, with Python's meaning. Each returns `None` where Python would raise an error, or
//! where the result depends on something unknown.
//!
//! `scripts/atlas/transformers/operations.py` has the same operations.

use std::cmp::Ordering;
use std::sync::Arc;

use super::value::{Dict, Value};

/// No list that a formula makes is longer. The longest real ones have an item for each layer.
pub(super) const LONGEST_LIST: usize = 1 << 16;

pub(super) fn apply(operation: &str, arguments: &[Value]) -> Option<Value> {
    match (operation, arguments) {
        ("list", items) => Some(Value::List(items.into())),
        ("dict", parts) => dict_of(parts.chunks(2)),
        ("get", [holder, key]) => item(holder, key, &Value::Unknown),
        ("get", [holder, key, default]) => item(holder, key, default),
        ("with", [holder, key, item]) => with_item(holder, key, item),
        ("slice", [Value::List(items), start, stop, step]) => slice(items, start, stop, step),
        (_, [Value::List(items)]) if operation != "not" && operation != "kind" => of_list(operation, items),
        (_, [only]) => unary(operation, only),
        (_, [first, second]) => binary(operation, first, second),
        _ => None,
    }
}

fn unary(operation: &str, value: &Value) -> Option<Value> {
    let whole = |number: f64| number.is_finite().then_some(Value::Int(number as i64));
    match (operation, value) {
        ("not", _) => Some(Value::Bool(!value.truth()?)),
        ("kind", _) => value.kind().map(Value::text),
        ("len", Value::Dict(dict)) => Some(Value::Int(dict.len() as i64)),
        ("len", Value::Text(text)) => Some(Value::Int(text.chars().count() as i64)),
        ("keys", Value::Dict(dict)) => Some(Value::List(dict.keys().cloned().map(Value::Text).collect())),
        ("str", _) => value.as_key().map(Value::Text),
        ("lower", Value::Text(text)) => Some(Value::text(&text.to_lowercase())),
        ("rope", Value::Dict(rope)) => Some(standard_rope(rope)),
        ("rope", Value::None) => Some(Value::None),
        ("int", Value::Text(text)) => text.parse().ok().map(Value::Int),
        ("int" | "round" | "ceil" | "floor", Value::Int(_)) => Some(value.clone()),
        ("abs", Value::Int(number)) => number.checked_abs().map(Value::Int),
        ("int", _) => whole(value.as_float()?.trunc()),
        ("round", _) => whole(value.as_float()?.round_ties_even()),
        ("ceil", _) => whole(value.as_float()?.ceil()),
        ("floor", _) => whole(value.as_float()?.floor()),
        ("float", _) => value.as_float().map(Value::Float),
        ("abs", _) => Some(Value::Float(value.as_float()?.abs())),
        ("sqrt", _) => Some(Value::Float(value.as_float()?.sqrt())),
        ("log", _) => Some(Value::Float(value.as_float()?.ln())),
        ("log2", _) => Some(Value::Float(value.as_float()?.log2())),
        _ => None,
    }
}

fn of_list(operation: &str, items: &[Value]) -> Option<Value> {
    let truths = || items.iter().map(Value::truth).collect::<Option<Vec<bool>>>();
    let total =
        |step, start| items.iter().try_fold(Value::Int(start), |so_far, item| binary(step, &so_far, item));
    match operation {
        "len" => Some(Value::Int(items.len() as i64)),
        "sum" => total("+", 0),
        "prod" => total("*", 1),
        "any" => Some(Value::Bool(truths()?.contains(&true))),
        "all" => Some(Value::Bool(!truths()?.contains(&false))),
        "min" => sorted(items)?.first().cloned(),
        "max" => sorted(items)?.last().cloned(),
        "sorted" => Some(Value::List(sorted(items)?.into())),
        "set" => {
            let mut distinct = sorted(items)?;
            distinct.dedup_by(|a, b| a.equals(b) == Some(true));
            Some(Value::List(distinct.into()))
        }
        "flatten" => joined(items.iter().map(Value::as_list).collect::<Option<_>>()?),
        "pairs" => dict_of(items.iter().map(Value::as_list).collect::<Option<Vec<_>>>()?.into_iter()),
        _ => None,
    }
}

fn binary(operation: &str, first: &Value, second: &Value) -> Option<Value> {
    let matches = |items: &[Value], wanted: &Value| -> Option<Vec<bool>> {
        items.iter().map(|item| item.equals(wanted)).collect()
    };
    match (operation, first, second) {
        ("==", ..) => first.equals(second).map(Value::Bool),
        ("<", ..) => Some(Value::Bool(order(first, second)?.is_lt())),
        ("<=", ..) => Some(Value::Bool(order(first, second)?.is_le())),
        ("in", _, Value::List(items)) => Some(Value::Bool(matches(items, first)?.contains(&true))),
        ("in", _, Value::Dict(dict)) => Some(Value::Bool(dict.contains_key(&first.as_key()?))),
        ("in", Value::Text(part), Value::Text(text)) => Some(Value::Bool(text.contains(&**part))),
        ("count", Value::List(items), _) => {
            Some(Value::Int(matches(items, second)?.into_iter().map(i64::from).sum()))
        }
        ("index", Value::List(items), _) => {
            matches(items, second)?.iter().position(|&is_it| is_it).map(|place| Value::Int(place as i64))
        }
        ("along", Value::List(_), _) => item(first, second, &Value::Unknown),
        ("along", ..) => Some(first.clone()),
        ("update", Value::Dict(old), Value::Dict(new)) => Some(updated(old, new)),
        ("without", Value::Dict(dict), Value::Text(key)) => {
            Some(Value::dict(Dict::clone(dict).into_iter().filter(|(own, _)| own != key)))
        }
        ("layer", Value::Dict(config), Value::Int(layer)) => layer_config(config, *layer),
        ("split", Value::Text(text), Value::Text(separator)) if !separator.is_empty() => {
            Some(Value::List(text.split(&**separator).map(Value::text).collect()))
        }
        ("startswith", Value::Text(text), Value::Text(start)) => {
            Some(Value::Bool(text.starts_with(&**start)))
        }
        ("+", Value::Text(a), Value::Text(b)) => Some(Value::text(&format!("{a}{b}"))),
        ("+", Value::List(a), Value::List(b)) => joined(vec![a, b]),
        ("*", Value::List(items), Value::Int(times)) | ("*", Value::Int(times), Value::List(items)) => {
            joined(vec![items; usize::try_from(*times).unwrap_or(0).min(LONGEST_LIST + 1)])
        }
        _ => match (first.as_int(), second.as_int()) {
            (Some(a), Some(b)) if operation != "/" && (operation != "**" || b >= 0) => {
                integer_arithmetic(operation, a, b).map(Value::Int)
            }
            _ => float_arithmetic(operation, first.as_float()?, second.as_float()?).map(Value::Float),
        },
    }
}

/// Python rounds a quotient down, and gives a remainder the sign of the divisor.
fn integer_arithmetic(operation: &str, a: i64, b: i64) -> Option<i64> {
    let remainder = || a.checked_rem(b)?.checked_add(b)?.checked_rem(b);
    match operation {
        "+" => a.checked_add(b),
        "-" => a.checked_sub(b),
        "*" => a.checked_mul(b),
        "//" => a.checked_sub(remainder()?)?.checked_div(b),
        "%" => remainder(),
        "**" => a.checked_pow(b.try_into().ok()?),
        _ => None,
    }
}

fn float_arithmetic(operation: &str, a: f64, b: f64) -> Option<f64> {
    match operation {
        "+" => Some(a + b),
        "-" => Some(a - b),
        "*" => Some(a * b),
        "**" => Some(a.powf(b)),
        _ if b == 0.0 => None,
        "/" => Some(a / b),
        "//" => Some((a / b).floor()),
        "%" => Some(a - b * (a / b).floor()),
        _ => None,
    }
}

fn order(first: &Value, second: &Value) -> Option<Ordering> {
    match (first, second) {
        (Value::Text(a), Value::Text(b)) => Some(a.cmp(b)),
        _ => first.as_float()?.partial_cmp(&second.as_float()?),
    }
}

fn sorted(items: &[Value]) -> Option<Vec<Value>> {
    let mut sorted = items.to_vec();
    // Items that can each be compared with the first are all text or all numbers.
    items.iter().try_for_each(|item| order(item, &items[0]).map(drop))?;
    sorted.sort_by(|a, b| order(a, b).unwrap_or(Ordering::Equal));
    Some(sorted)
}

fn joined(lists: Vec<&[Value]>) -> Option<Value> {
    let length: usize = lists.iter().map(|list| list.len()).sum();
    (length <= LONGEST_LIST).then(|| Value::List(lists.concat().into()))
}

fn dict_of<'a>(pairs: impl Iterator<Item = &'a [Value]>) -> Option<Value> {
    let pairs = pairs.map(|pair| Some((pair.first()?.as_key()?, pair.get(1)?.clone())));
    pairs.collect::<Option<Dict>>().map(Value::dict)
}

fn updated(old: &Dict, new: &Dict) -> Value {
    Value::dict(old.clone().into_iter().chain(new.clone()))
}

/// A negative index counts from the end.
fn place_in(length: usize, index: &Value) -> Option<usize> {
    let index = index.as_int()?;
    usize::try_from(if index < 0 { index + length as i64 } else { index })
        .ok()
        .filter(|&place| place < length)
}

fn item(holder: &Value, key: &Value, default: &Value) -> Option<Value> {
    match holder {
        Value::Dict(dict) => Some(dict.get(&key.as_key()?).unwrap_or(default).clone()),
        Value::List(items) => Some(items[place_in(items.len(), key)?].clone()),
        _ => None,
    }
}

fn with_item(holder: &Value, key: &Value, item: &Value) -> Option<Value> {
    match holder {
        Value::Dict(dict) => Some(updated(dict, &[(key.as_key()?, item.clone())].into())),
        Value::List(items) => {
            let mut items = items.to_vec();
            let place = place_in(items.len(), key)?;
            items[place] = item.clone();
            Some(Value::List(items.into()))
        }
        _ => None,
    }
}

/// Follows a step forwards, and the reversal of a whole list.
fn slice(items: &[Value], start: &Value, stop: &Value, step: &Value) -> Option<Value> {
    if let (Value::None, Value::None, Value::Int(-1)) = (start, stop, step) {
        return Some(Value::List(items.iter().rev().cloned().collect()));
    }
    let length = items.len() as i64;
    let bound = |bound: &Value, default: i64| {
        let index = if let Value::None = bound { default } else { bound.as_int()? };
        Some((if index < 0 { index + length } else { index }).clamp(0, length) as usize)
    };
    let step = if let Value::None = step { 1 } else { step.as_count().filter(|&step| step > 0)? };
    let (start, stop) = (bound(start, 0)?, bound(stop, length)?);
    Some(Value::List(items[start..stop.max(start)].iter().step_by(step as usize).cloned().collect()))
}

/// Returns `config` with what its `per_layer_config` changes in `layer`.
fn layer_config(config: &Dict, layer: i64) -> Option<Value> {
    let none = Dict::new();
    let by_layer = match config.get("per_layer_config") {
        None | Some(Value::None) => &none,
        Some(other) => other.as_dict()?,
    };
    let changes = by_layer.iter().find(|(key, _)| key.parse() == Ok(layer));
    Some(updated(config, changes.map_or(Some(&none), |(_, changes)| changes.as_dict())?))
}

/// Spells the kind of rope as `rope_type`, in one set of parameters or in one for each type of layer.
fn standard_rope(rope: &Dict) -> Value {
    let mut rope = rope.clone();
    let has_sets = rope.values().any(|value| value.as_dict().is_some());
    if has_sets {
        for value in rope.values_mut() {
            *value = value.as_dict().map_or(value.clone(), standard_rope);
        }
    } else if !rope.is_empty() {
        let kind = rope.remove("type").unwrap_or(Value::text("default"));
        rope.entry("rope_type".into()).or_insert(kind);
    }
    Value::Dict(Arc::new(rope))
}
