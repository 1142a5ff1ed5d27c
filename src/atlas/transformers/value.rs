//! The value of a setting or a formula. It follows Python's rules, and may be unknown in whole or in part.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::Value as Json;

/// The key that tells a resolved config from a plain dict. Its value is the name of the config's class.
pub(super) const CONFIG_CLASS: &str = "__class__";

pub type Dict = BTreeMap<Arc<str>, Value>;

#[derive(Debug, Clone, Default, serde::Deserialize)]
#[serde(from = "Json")]
pub enum Value {
    #[default]
    Unknown,
    None,
    Bool(bool),
    Int(i64),
    Float(f64),
    Text(Arc<str>),
    List(Arc<[Value]>),
    Dict(Arc<Dict>),
}

impl From<Json> for Value {
    fn from(json: Json) -> Self {
        Self::from(&json)
    }
}

impl From<&Json> for Value {
    fn from(json: &Json) -> Self {
        match json {
            Json::Null => Self::None,
            Json::Bool(flag) => Self::Bool(*flag),
            Json::Number(number) if number.is_f64() => number.as_f64().map_or(Self::Unknown, Self::Float),
            Json::Number(number) => number.as_i64().map_or(Self::Unknown, Self::Int),
            Json::String(text) => Self::text(text),
            Json::Array(items) => Self::List(items.iter().map(Self::from).collect()),
            // This is how transformers writes infinity and NaN.
            Json::Object(object) => {
                match object.get("__float__").and_then(|name| name.as_str()?.parse().ok()) {
                    Some(float) => Self::Float(float),
                    None => Self::dict(object.iter().map(|(key, value)| (Arc::from(&**key), value.into()))),
                }
            }
        }
    }
}

impl Value {
    pub fn text(text: &str) -> Self {
        Self::Text(text.into())
    }

    pub(super) fn dict(pairs: impl IntoIterator<Item = (Arc<str>, Value)>) -> Self {
        Self::Dict(Arc::new(pairs.into_iter().collect()))
    }

    /// Returns `None` if any part of the value is unknown.
    pub fn to_json(&self) -> Option<Json> {
        Some(match self {
            Self::Unknown => return None,
            Self::None => Json::Null,
            Self::Bool(flag) => Json::from(*flag),
            Self::Int(number) => Json::from(*number),
            Self::Float(number) if number.is_finite() => Json::from(*number),
            Self::Float(number) => {
                serde_json::json!({"__float__": number.to_string().replace("inf", "Infinity")})
            }
            Self::Text(text) => Json::from(&**text),
            Self::List(items) => Json::Array(items.iter().map(Self::to_json).collect::<Option<_>>()?),
            Self::Dict(dict) => {
                let pairs = dict.iter().map(|(key, value)| Some((key.to_string(), value.to_json()?)));
                Json::Object(pairs.collect::<Option<_>>()?)
            }
        })
    }

    /// Returns whether Python takes the value for true, if that is known.
    pub fn truth(&self) -> Option<bool> {
        Some(match self {
            Self::Unknown => return None,
            Self::None => false,
            Self::Bool(flag) => *flag,
            Self::Int(number) => *number != 0,
            Self::Float(number) => *number != 0.0,
            Self::Text(text) => !text.is_empty(),
            Self::List(items) => !items.is_empty(),
            Self::Dict(dict) => !dict.is_empty(),
        })
    }

    /// Returns whether the two values are equal, if that is known. As in Python, `1`, `1.0` and `true` are equal.
    pub fn equals(&self, other: &Self) -> Option<bool> {
        let all_equal = |pairs: &mut dyn Iterator<Item = (&Self, &Self)>| {
            let outcomes: Vec<Option<bool>> = pairs.map(|(a, b)| a.equals(b)).collect();
            let differs = outcomes.contains(&Some(false));
            (differs || !outcomes.contains(&None)).then_some(!differs)
        };
        match (self, other) {
            (Self::Unknown, _) | (_, Self::Unknown) => None,
            (Self::None, Self::None) => Some(true),
            (Self::Int(a), Self::Int(b)) => Some(a == b),
            (Self::Text(a), Self::Text(b)) => Some(a == b),
            (Self::List(a), Self::List(b)) if a.len() == b.len() => all_equal(&mut a.iter().zip(b.iter())),
            (Self::Dict(a), Self::Dict(b)) if a.keys().eq(b.keys()) => {
                all_equal(&mut a.values().zip(b.values()))
            }
            _ => Some(self.as_float().is_some() && self.as_float() == other.as_float()),
        }
    }

    pub fn as_int(&self) -> Option<i64> {
        match self {
            Self::Bool(flag) => Some(i64::from(*flag)),
            Self::Int(number) => Some(*number),
            _ => None,
        }
    }

    /// Returns a whole number that is not negative. A person may have written it as `256.0`.
    pub fn as_count(&self) -> Option<u64> {
        match self {
            Self::Float(number) if number.fract() == 0.0 => u64::try_from(*number as i64).ok(),
            _ => u64::try_from(self.as_int()?).ok(),
        }
    }

    pub fn as_float(&self) -> Option<f64> {
        if let Self::Float(number) = self { Some(*number) } else { self.as_int().map(|number| number as f64) }
    }

    pub fn as_text(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    pub fn as_list(&self) -> Option<&[Value]> {
        if let Self::List(items) = self { Some(items) } else { None }
    }

    pub fn as_dict(&self) -> Option<&Dict> {
        if let Self::Dict(dict) = self { Some(dict) } else { None }
    }

    /// Returns the value as the key of a dict. JSON has only text for keys, so a number becomes its digits.
    pub(super) fn as_key(&self) -> Option<Arc<str>> {
        match self {
            Self::Text(text) => Some(text.clone()),
            Self::Int(number) => Some(number.to_string().into()),
            _ => None,
        }
    }

    /// Returns Python's name for its type, or `config` for a resolved config.
    pub(super) fn kind(&self) -> Option<&'static str> {
        Some(match self {
            Self::Unknown => return None,
            Self::None => "none",
            Self::Bool(_) => "bool",
            Self::Int(_) => "int",
            Self::Float(_) => "float",
            Self::Text(_) => "str",
            Self::List(_) => "list",
            Self::Dict(dict) if dict.contains_key(CONFIG_CLASS) => "config",
            Self::Dict(_) => "dict",
        })
    }
}
