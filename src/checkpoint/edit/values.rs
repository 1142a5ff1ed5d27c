//! Turns typed text into a value of a key's type, or says why it does not fit.

use std::fmt;

use super::json_text;
use crate::display::human;
use crate::error::{Result, bail, failure};
use crate::format::metadata::{Array, Scalar, Value};

const SCALARS: [(&str, Scalar); 11] = [
    ("u8", Scalar::U8),
    ("i8", Scalar::I8),
    ("u16", Scalar::U16),
    ("i16", Scalar::I16),
    ("u32", Scalar::U32),
    ("i32", Scalar::I32),
    ("u64", Scalar::U64),
    ("i64", Scalar::I64),
    ("f32", Scalar::F32),
    ("f64", Scalar::F64),
    ("bool", Scalar::Bool),
];

/// Columns of a value that a message repeats.
const QUOTED: usize = 40;

pub const TYPE_NAMES: &str = "u8 to u64, i8 to i64, f32, f64, bool, string, any of them with [], or json";

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum KeyType {
    Scalar(Scalar),
    Text,
    Scalars(Scalar),
    Texts,
    Json,
}

impl KeyType {
    /// Parses a type name such as `f32` or `string[]`.
    pub fn named(name: &str) -> Option<Self> {
        let name = name.to_lowercase();
        let item = name.strip_suffix("[]");
        let scalar = SCALARS.iter().find(|row| row.0 == item.unwrap_or(&name)).map(|row| row.1);
        match &*name {
            "string" | "str" => Some(Self::Text),
            "string[]" | "str[]" => Some(Self::Texts),
            "json" => Some(Self::Json),
            _ if item.is_some() => scalar.map(Self::Scalars),
            _ => scalar.map(Self::Scalar),
        }
    }

    /// Returns the type of `value`, or `None` for an array of arrays, which cannot be typed in.
    pub fn of(value: &Value) -> Option<Self> {
        match value {
            Value::Scalar(scalar, _) => Some(Self::Scalar(*scalar)),
            Value::Text(_) => Some(Self::Text),
            Value::Json(_) => Some(Self::Json),
            Value::Array(Array::Scalars(scalar, _)) => Some(Self::Scalars(*scalar)),
            Value::Array(Array::Texts { .. }) => Some(Self::Texts),
            Value::Array(Array::Nested(_)) => None,
        }
    }

    /// Parses `text` as a value of this type. An array is given as JSON.
    pub fn parse(self, text: &str) -> Result<Value> {
        let invalid =
            |cause: serde_json::Error| failure!("`{}` is not {self}: {cause}", human::truncate(text, QUOTED));
        Ok(match self {
            Self::Scalar(scalar) => Value::Scalar(scalar, bits_of(scalar, text)?),
            Self::Text => Value::Text(text.into()),
            Self::Json => Value::from_json(serde_json::from_str(text).map_err(invalid)?),
            Self::Scalars(scalar) => {
                let mut bytes = Vec::new();
                for item in
                    serde_json::from_str::<Vec<&serde_json::value::RawValue>>(text).map_err(invalid)?
                {
                    // Listings give NaN and the infinities as strings.
                    let bits = bits_of(scalar, item.get().trim_matches('"'))?;
                    bytes.extend(&bits.to_le_bytes()[..scalar.bytes()]);
                }
                Value::Array(Array::Scalars(scalar, bytes))
            }
            Self::Texts => {
                let texts: Vec<String> = serde_json::from_str(text).map_err(invalid)?;
                Value::Array(Array::of_texts(texts))
            }
        })
    }
}

impl fmt::Display for KeyType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Scalar(scalar) => f.write_str(name_of(*scalar)),
            Self::Text => f.write_str("string"),
            Self::Scalars(scalar) => write!(f, "a JSON list of {}", name_of(*scalar)),
            Self::Texts => f.write_str("a JSON list of strings"),
            Self::Json => f.write_str("JSON"),
        }
    }
}

fn name_of(scalar: Scalar) -> &'static str {
    SCALARS.iter().find(|row| row.1 == scalar).map_or("", |row| row.0)
}

fn bits_of(scalar: Scalar, text: &str) -> Result<u64> {
    let text = text.trim();
    match scalar {
        Scalar::Bool => flag(text).map(u64::from),
        Scalar::F32 | Scalar::F64 => float_bits(scalar, text),
        Scalar::I8 | Scalar::I16 | Scalar::I32 | Scalar::I64 => integer_bits(scalar, true, text),
        Scalar::U8 | Scalar::U16 | Scalar::U32 | Scalar::U64 => integer_bits(scalar, false, text),
    }
}

fn flag(text: &str) -> Result<bool> {
    match &*text.to_lowercase() {
        "true" | "1" => Ok(true),
        "false" | "0" => Ok(false),
        _ => bail!("`{}` is neither true nor false", human::truncate(text, QUOTED)),
    }
}

fn float_bits(scalar: Scalar, text: &str) -> Result<u64> {
    let shown = human::truncate(text, QUOTED);
    let name = name_of(scalar);
    let (Ok(single), Ok(double)) = (text.parse::<f32>(), text.parse::<f64>()) else {
        bail!("`{shown}` is not a number, and the key is {name}");
    };
    let is_single = scalar == Scalar::F32;
    let kept = if is_single { f64::from(single) } else { double };
    let overflows = kept.is_infinite() && text.contains(|c: char| c.is_ascii_digit());
    let mantissa = text.split(['e', 'E']).next().unwrap_or(text);
    let underflows = kept == 0.0 && mantissa.contains(|digit| ('1'..='9').contains(&digit));
    if overflows || underflows {
        bail!("{shown} is outside the range of {name}");
    }
    Ok(if is_single { single.to_bits().into() } else { double.to_bits() })
}

fn integer_bits(scalar: Scalar, is_signed: bool, text: &str) -> Result<u64> {
    let width = 8 * scalar.bytes() as u32;
    let least: i128 = if is_signed { -(1 << (width - 1)) } else { 0 };
    let most = least + (1 << width) - 1;
    match text.parse::<i128>() {
        Ok(number) if (least..=most).contains(&number) => Ok(number as u64 & (u64::MAX >> (64 - width))),
        _ => {
            let shown = human::truncate(text, QUOTED);
            bail!("`{shown}` is not a {}, a whole number from {least} to {most}", name_of(scalar))
        }
    }
}

/// Converts `text` to JSON for a key of a side file, keeping the type of its `old` value. Unlike in a GGUF header, a
/// `stated` type overrides the old one, since loaders often accept several.
pub fn as_json(text: &str, stated: Option<KeyType>, old: Option<&str>) -> Result<String> {
    let parsed = serde_json::from_str::<serde_json::Value>(text).ok();
    let trimmed = text.trim();
    let Some(old) = old.filter(|old| stated.is_none() && *old != "null") else {
        return match stated {
            Some(stated) => serde_json::to_string(&stated.parse(text)?).map_err(|cause| failure!("{cause}")),
            None if parsed.is_some() => Ok(trimmed.into()),
            None => Ok(json_text::quoted(text)),
        };
    };
    let is_number = parsed.as_ref().is_some_and(serde_json::Value::is_number);
    let is_whole = |number: &str| number.parse::<i128>().is_ok();
    let (expected, json) = match old.chars().next() {
        Some('"') => ("text", Some(json_text::quoted(text))),
        Some('[') => ("a list", parsed.filter(|json| json.is_array()).map(|_| trimmed.into())),
        Some('{') => ("an object", parsed.filter(|json| json.is_object()).map(|_| trimmed.into())),
        Some('t' | 'f') => ("true or false", Some(flag(trimmed)?.to_string())),
        _ if is_whole(old) => ("a whole number", (is_number && is_whole(trimmed)).then(|| trimmed.into())),
        // Python tells 5 from 5.0, and some settings are checked for it.
        _ if is_whole(trimmed) => ("a number", is_number.then(|| format!("{trimmed}.0"))),
        _ => ("a number", is_number.then(|| trimmed.into())),
    };
    let shown = human::truncate(text, QUOTED);
    json.ok_or_else(|| {
        failure!("it holds {expected}, which `{shown}` is not. End the key with :json to change its type")
    })
}
