//! The filters and functions that transformers gives a template, with Python's results.

use std::fmt::Write;
use std::sync::LazyLock;
use std::time::SystemTime;

use minijinja::value::{Kwargs, ValueKind};
use minijinja::{Environment, Error, ErrorKind, State, Value};

use crate::limits;

#[rustfmt::skip]
const MONTHS: [&str; 12] = [
    "January", "February", "March", "April", "May", "June", "July", "August", "September", "October", "November",
    "December",
];
const DAYS: [&str; 7] = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"];

pub(super) fn add_to(environment: &mut Environment) {
    environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    environment.add_filter("tojson", to_json);
    environment.add_function("raise_exception", |message: String| Err::<Value, _>(invalid(message)));
    environment.add_function("strftime_now", strftime_now);
    environment.add_test("iterable", |value: &Value| !value.is_none() && value.try_iter().is_ok());
    environment.add_test("sequence", |value: &Value| {
        use ValueKind::{Iterable, Map, Seq, String, Undefined};
        matches!(value.kind(), Undefined | String | Seq | Map | Iterable)
    });
    // Jinja has no `debug`, and neither has a bound on what it prints.
    environment.remove_global("debug");
    environment.remove_filter("pprint");
}

pub(super) fn invalid(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidOperation, message.into())
}

/// The arguments of Python's `json.dumps`.
struct JsonStyle {
    ensure_ascii: bool,
    indent: Option<String>,
    separators: [String; 2],
    sort_keys: bool,
}

fn to_json(
    state: &State,
    value: &Value,
    ensure_ascii: Option<bool>,
    options: Kwargs,
) -> Result<String, Error> {
    const WIDEST_INDENT: usize = 64;
    let indent = options.get::<Option<Value>>("indent")?.map(|indent| match indent.as_usize() {
        Some(width) => " ".repeat(width.min(WIDEST_INDENT)),
        None => indent.to_string(),
    });
    let usual = [if indent.is_some() { "," } else { ", " }, ": "].map(String::from);
    let separators = options.get::<Option<Vec<String>>>("separators")?;
    let style = JsonStyle {
        ensure_ascii: ensure_ascii.or(options.get("ensure_ascii")?).unwrap_or(false),
        separators: separators.and_then(|both| both.try_into().ok()).unwrap_or(usual),
        indent,
        sort_keys: options.get::<Option<bool>>("sort_keys")?.unwrap_or(false),
    };
    options.assert_all_used()?;
    let mut text = String::new();
    style.write(state, value, 0, &mut text)?;
    Ok(text)
}

impl JsonStyle {
    fn write(&self, state: &State, value: &Value, depth: usize, text: &mut String) -> Result<(), Error> {
        if depth > limits::TEMPLATE_NESTING {
            return Err(invalid("a value is nested too deeply"));
        }
        let is_map = match value.kind() {
            ValueKind::Map => true,
            ValueKind::Seq | ValueKind::Iterable => false,
            _ => return push(state, text, &self.scalar(value)?),
        };
        let mut items: Vec<Value> = value.try_iter()?.take(limits::TEMPLATE_STEPS as usize).collect();
        if is_map && self.sort_keys {
            items.sort();
        }
        push(state, text, if is_map { "{" } else { "[" })?;
        for (place, item) in items.iter().enumerate() {
            push(state, text, if place > 0 { &self.separators[0] } else { "" })?;
            self.start_line(state, depth + 1, text)?;
            if is_map {
                let key = if item.as_str().is_some() { item.clone() } else { self.scalar(item)?.into() };
                push(state, text, &(self.scalar(&key)? + &self.separators[1]))?;
            }
            self.write(state, &if is_map { value.get_item(item)? } else { item.clone() }, depth + 1, text)?;
        }
        if !items.is_empty() {
            self.start_line(state, depth, text)?;
        }
        push(state, text, if is_map { "}" } else { "]" })
    }

    fn start_line(&self, state: &State, depth: usize, text: &mut String) -> Result<(), Error> {
        let Some(indent) = &self.indent else { return Ok(()) };
        text.push('\n');
        (0..depth).try_for_each(|_| push(state, text, indent))
    }

    fn scalar(&self, value: &Value) -> Result<String, Error> {
        let json = match value.kind() {
            ValueKind::None => "null".into(),
            ValueKind::Bool => value.is_true().to_string(),
            ValueKind::Number => value.to_string(),
            ValueKind::String => serde_json::Value::from(value.as_str()).to_string(),
            other => return Err(invalid(format!("a value of type {other} cannot be written as JSON"))),
        };
        if !self.ensure_ascii {
            return Ok(json);
        }
        let mut ascii = String::new();
        for unit in json.encode_utf16() {
            match u8::try_from(unit) {
                Ok(byte @ ..0x7f) => ascii.push(byte.into()),
                _ => _ = write!(ascii, "\\u{unit:04x}"),
            }
        }
        Ok(ascii)
    }
}

/// Appends `more`, and counts it against the template's limit.
fn push(state: &State, text: &mut String, more: &str) -> Result<(), Error> {
    state.consume_fuel(1 + more.len() as u64 / limits::TEMPLATE_BYTES_PER_STEP)?;
    text.push_str(more);
    Ok(())
}

/// Formats the current time in UTC. The time is fixed at the first call, so that two templates which are compared get
/// the same.
fn strftime_now(format: &str) -> Result<String, Error> {
    // Such as `Sun, 06 Nov 1994 08:49:37 GMT`.
    static NOW: LazyLock<String> = LazyLock::new(|| httpdate::fmt_http_date(SystemTime::now()));
    let month = MONTHS.iter().position(|month| month.starts_with(&NOW[8..11])).unwrap_or(0);
    let month_number = format!("{:02}", month + 1);
    let mut text = String::new();
    let mut rest = format;
    while let Some((before, after)) = rest.split_once('%') {
        let code = after.strip_prefix('-').unwrap_or(after);
        let field = match code.chars().next() {
            Some('a') => &NOW[..3],
            Some('A') => DAYS.iter().find(|day| day.starts_with(&NOW[..3])).unwrap_or(&""),
            Some('d') => &NOW[5..7],
            Some('b') => &NOW[8..11],
            Some('B') => MONTHS[month],
            Some('m') => &month_number,
            Some('Y') => &NOW[12..16],
            Some('y') => &NOW[14..16],
            Some('H') => &NOW[17..19],
            Some('M') => &NOW[20..22],
            Some('S') => &NOW[23..25],
            Some('%') => "%",
            _ => return Err(invalid("`strftime_now` was given a code that is not known")),
        };
        let is_unpadded = after.starts_with('-');
        text.extend([before, field.strip_prefix('0').filter(|_| is_unpadded).unwrap_or(field)]);
        rest = &code[1..];
    }
    Ok(text + rest)
}
