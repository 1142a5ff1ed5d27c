//! Metadata values, typed as GGUF types them so that they can be written back unchanged.

use std::borrow::Cow;
use std::fmt;

use serde::{Serialize, Serializer};

use super::entry::escaped_text;
use super::{Name, json};
use crate::codec::Number;
use crate::display::human;

/// The fixed-size value types, numbered as in GGUF.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Scalar {
    U8 = 0,
    I8 = 1,
    U16 = 2,
    I16 = 3,
    U32 = 4,
    I32 = 5,
    F32 = 6,
    Bool = 7,
    U64 = 10,
    I64 = 11,
    F64 = 12,
}

impl Scalar {
    pub(super) fn from_id(id: u32) -> Option<Self> {
        use Scalar::*;
        [U8, I8, U16, I16, U32, I32, F32, Bool, U64, I64, F64].into_iter().find(|&scalar| scalar as u32 == id)
    }

    pub fn bytes(self) -> usize {
        match self {
            Self::U8 | Self::I8 | Self::Bool => 1,
            Self::U16 | Self::I16 => 2,
            Self::U32 | Self::I32 | Self::F32 => 4,
            Self::U64 | Self::I64 | Self::F64 => 8,
        }
    }

    /// Decodes a value of this type from little-endian `bytes`.
    pub(super) fn value(self, bytes: &[u8]) -> Value {
        Value::Scalar(self, bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte)))
    }

    fn number(self, bits: u64) -> Number {
        let unused = 64 - 8 * self.bytes();
        match self {
            Self::F32 => Number::Single(f32::from_bits(bits as u32)),
            Self::F64 => Number::Double(f64::from_bits(bits)),
            Self::I8 | Self::I16 | Self::I32 | Self::I64 => {
                Number::Integer(((bits << unused) as i64 >> unused).into())
            }
            _ => Number::Integer(bits.into()),
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub enum Value {
    /// A type and its bits.
    Scalar(Scalar, u64),
    /// Usually UTF-8.
    Text(Vec<u8>),
    Array(Array),
    /// From `config.json`, or from a safetensors header that holds more than strings.
    Json(serde_json::Value),
}

/// A metadata array. Vocabularies have hundreds of thousands of items, so the items share one allocation.
#[derive(Debug, Clone, PartialEq)]
pub enum Array {
    /// Little-endian.
    Scalars(Scalar, Vec<u8>),
    Texts {
        joined: Vec<u8>,
        ends: Vec<u32>,
    },
    Nested(Vec<Value>),
}

impl Array {
    /// Builds an array of strings. They must total under 4 GiB, which the limits on side files and headers ensure.
    pub fn of_texts(texts: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        let mut joined = Vec::new();
        let mut ends = Vec::new();
        for text in texts {
            joined.extend_from_slice(text.as_ref());
            ends.push(joined.len() as u32);
        }
        Self::Texts { joined, ends }
    }

    pub fn of_i32(numbers: impl IntoIterator<Item = i32>) -> Self {
        Self::Scalars(Scalar::I32, numbers.into_iter().flat_map(i32::to_le_bytes).collect())
    }

    pub fn of_f32(numbers: impl IntoIterator<Item = f32>) -> Self {
        Self::Scalars(Scalar::F32, numbers.into_iter().flat_map(f32::to_le_bytes).collect())
    }

    pub fn len(&self) -> usize {
        match self {
            Self::Scalars(scalar, bytes) => bytes.len() / scalar.bytes(),
            Self::Texts { ends, .. } => ends.len(),
            Self::Nested(items) => items.len(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn get(&self, index: usize) -> Option<Cow<'_, Value>> {
        Some(match self {
            Self::Scalars(scalar, bytes) => {
                Cow::Owned(scalar.value(bytes.chunks(scalar.bytes()).nth(index)?))
            }
            Self::Texts { .. } => Cow::Owned(Value::Text(self.bytes_at(index)?.into())),
            Self::Nested(items) => Cow::Borrowed(items.get(index)?),
        })
    }

    pub fn iter(&self) -> impl Iterator<Item = Cow<'_, Value>> {
        (0..self.len()).filter_map(|index| self.get(index))
    }

    fn bytes_at(&self, index: usize) -> Option<&[u8]> {
        let Self::Texts { joined, ends } = self else { return None };
        let end = *ends.get(index)?;
        let start = if index == 0 { 0 } else { ends[index - 1] };
        Some(&joined[start as usize..end as usize])
    }

    /// Returns item `index` of an array of strings. Bytes that are not UTF-8 read as `\xNN`.
    pub fn text(&self, index: usize) -> Option<Cow<'_, str>> {
        let bytes = self.bytes_at(index)?;
        Some(str::from_utf8(bytes).map_or_else(|_| escaped_text(bytes).into(), Cow::Borrowed))
    }

    /// Returns the items of an array of texts, as they are stored.
    pub fn texts(&self) -> impl Iterator<Item = &[u8]> {
        (0..).map_while(|index| self.bytes_at(index))
    }

    /// Returns the items of an array of numbers.
    pub fn numbers(&self) -> impl Iterator<Item = f64> {
        self.iter().map_while(|item| item.as_f64())
    }
}

impl Value {
    pub fn text(text: &str) -> Self {
        Self::Text(text.into())
    }

    pub fn flag(is_on: bool) -> Self {
        Self::Scalar(Scalar::Bool, is_on.into())
    }

    pub fn f32(value: f32) -> Self {
        Self::Scalar(Scalar::F32, value.to_bits().into())
    }

    /// Stores `count` as a `u32`, as GGUF usually does, or as a `u64` if it does not fit.
    pub fn count(count: u64) -> Self {
        u32::try_from(count).map_or(Self::Scalar(Scalar::U64, count), Self::u32)
    }

    pub fn u32(value: u32) -> Self {
        Self::Scalar(Scalar::U32, value.into())
    }

    /// Wraps a JSON value, except that a JSON string becomes plain text.
    pub fn from_json(json: serde_json::Value) -> Self {
        match json {
            serde_json::Value::String(text) => Self::Text(text.into()),
            other => Self::Json(other),
        }
    }

    /// Returns the value of a non-negative integer or boolean scalar. JSON values give `None`.
    pub fn as_u64(&self) -> Option<u64> {
        let Self::Scalar(scalar, bits) = self else { return None };
        let Number::Integer(value) = scalar.number(*bits) else { return None };
        value.try_into().ok()
    }

    /// Returns the value of a non-negative integer, whether it is a scalar or JSON. Booleans give `None`.
    pub fn whole_number(&self) -> Option<u64> {
        match self {
            Self::Json(json) => json.as_u64(),
            Self::Scalar(Scalar::Bool, _) => None,
            other => other.as_u64(),
        }
    }

    /// Returns the value of a number of any type.
    pub fn as_f64(&self) -> Option<f64> {
        match self {
            Self::Json(json) => json.as_f64(),
            Self::Scalar(Scalar::F32, bits) => Some(f32::from_bits(*bits as u32).into()),
            Self::Scalar(Scalar::F64, bits) => Some(f64::from_bits(*bits)),
            Self::Scalar(Scalar::Bool, _) | Self::Text(_) | Self::Array(_) => None,
            Self::Scalar(scalar, bits) => {
                let Number::Integer(value) = scalar.number(*bits) else { return None };
                Some(value as f64)
            }
        }
    }

    pub fn as_flag(&self) -> Option<bool> {
        match self {
            Self::Scalar(Scalar::Bool, bits) => Some(*bits != 0),
            Self::Json(json) => json.as_bool(),
            _ => None,
        }
    }

    pub fn as_str(&self) -> Option<&str> {
        if let Self::Text(bytes) = self { str::from_utf8(bytes).ok() } else { None }
    }

    pub fn as_array(&self) -> Option<&Array> {
        if let Self::Array(array) = self { Some(array) } else { None }
    }

    /// Returns the name of the type, such as `u32` or `string[49152]`.
    pub fn type_name(&self) -> String {
        let name = match self {
            Self::Scalar(scalar, _) => format!("{scalar:?}"),
            Self::Text(_) => "string".into(),
            Self::Json(_) => "json".into(),
            Self::Array(array @ Array::Scalars(scalar, _)) => format!("{scalar:?}[{}]", array.len()),
            Self::Array(array @ Array::Texts { .. }) => format!("string[{}]", array.len()),
            Self::Array(array) => format!("array[{}]", array.len()),
        };
        name.to_lowercase()
    }

    /// Returns the start of the value, escaped and cut to fit one line of `width` columns.
    pub fn preview(&self, width: usize) -> String {
        let text = match self {
            Self::Text(bytes) => escaped_text(&bytes[..bytes.len().min(4 * width + 8)]),
            Self::Array(array) => {
                let item = |item: Cow<Value>| match *item {
                    Self::Text(_) => format!("\"{}\"", item.preview(width)),
                    _ => item.preview(width / 2),
                };
                format!("[{}]", human::joined(array.iter().take(width / 3 + 1).map(item), ", "))
            }
            other => other.to_string(),
        };
        human::truncate(&human::printable(&text), width).into()
    }
}

/// Text as it is, and anything else as JSON would have it.
impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Scalar(Scalar::Bool, bits) => (*bits != 0).fmt(f),
            Self::Scalar(scalar, bits) => scalar.number(*bits).fmt(f),
            Self::Text(bytes) => f.write_str(&escaped_text(bytes)),
            Self::Json(value) => f.write_str(&json::to_line(value)),
            Self::Array(_) => f.write_str(&serde_json::to_string(self).map_err(|_| fmt::Error)?),
        }
    }
}

impl Serialize for Value {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Scalar(Scalar::Bool, bits) => serializer.serialize_bool(*bits != 0),
            Self::Scalar(scalar, bits) => match scalar.number(*bits) {
                Number::Integer(value) => serializer.serialize_i128(value),
                Number::Single(value) if value.is_finite() => serializer.serialize_f32(value),
                Number::Double(value) if value.is_finite() => serializer.serialize_f64(value),
                // JSON has no number for these, and null would hide which it was.
                other => serializer.collect_str(&other),
            },
            Self::Text(bytes) => serializer.serialize_str(&escaped_text(bytes)),
            Self::Array(array) => serializer.collect_seq(array.iter()),
            Self::Json(json) => json.serialize(serializer),
        }
    }
}

/// Keys and values in the order of the file. If a key is repeated, the first one is used.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Metadata(pub Vec<(Name, Value)>);

impl Metadata {
    pub fn get(&self, key: &str) -> Option<&Value> {
        self.0.iter().find(|(name, _)| &**name == key).map(|(_, value)| value)
    }

    pub fn number(&self, key: &str) -> Option<u64> {
        self.get(key)?.as_u64()
    }

    pub fn text(&self, key: &str) -> Option<&str> {
        self.get(key)?.as_str()
    }

    pub fn flag(&self, key: &str) -> Option<bool> {
        self.get(key)?.as_flag()
    }

    pub fn array(&self, key: &str) -> Option<&Array> {
        self.get(key)?.as_array()
    }

    pub fn set(&mut self, key: &str, value: Value) {
        match self.0.iter_mut().find(|(name, _)| &**name == key) {
            Some((_, old)) => *old = value,
            None => self.0.push((key.into(), value)),
        }
    }

    /// Iterates over the keys and values, skipping repeated keys.
    pub fn distinct(&self) -> impl Iterator<Item = &(Name, Value)> {
        let mut seen = foldhash::HashSet::default();
        self.0.iter().filter(move |(key, _)| seen.insert(&**key))
    }

    pub fn repeated_keys(&self) -> impl Iterator<Item = &str> {
        let mut seen = foldhash::HashSet::default();
        self.0.iter().map(|(key, _)| &**key).filter(move |key| !seen.insert(*key))
    }
}

impl Serialize for Metadata {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.distinct().map(|(key, value)| (&**key, value)))
    }
}
