//! Keys whose values differ between two checkpoints, and what changed in each.

use std::borrow::Cow;
use std::ops::Range;
use std::time::Duration;

use foldhash::HashMap;
use similar::{ChangeTag, TextDiff};

use crate::assessment::SettingDifference;
use crate::checkpoint::Checkpoint;
use crate::checkpoint::companions::tokenizer::{Spelling, key, readable};
use crate::display::human;
use crate::format::Metadata;
use crate::format::metadata::{Array, Value};
use crate::tokens::Example;

/// The most columns of one item of an array.
const PREVIEW: usize = 200;
/// The most items of an array that a report spells out.
const LONGEST_REPORTED: usize = 256;

#[derive(Debug, Clone, serde::Serialize)]
pub struct KeyDifference {
    pub key: String,
    #[serde(serialize_with = "abridged")]
    pub a: Option<Value>,
    #[serde(serialize_with = "abridged")]
    pub b: Option<Value>,
    /// A text or chat that shows the effect of a change to a tokenizer or template.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub example: Option<Example>,
}

/// Serializes a long array as its type and length, since a vocabulary would swamp the report.
fn abridged<S: serde::Serializer>(value: &Option<Value>, serializer: S) -> Result<S::Ok, S::Error> {
    match value {
        Some(value @ Value::Array(array)) if array.len() > LONGEST_REPORTED => {
            serializer.serialize_str(&value.type_name())
        }
        _ => serde::Serialize::serialize(value, serializer),
    }
}

/// Returns the differing keys of the headers, and of `config.json` if both sides have one.
pub(super) fn changes(a: &Checkpoint, b: &Checkpoint) -> Vec<KeyDifference> {
    let with_config = !a.config().is_null() && !b.config().is_null();
    let listings = [a, b]
        .map(|side| if with_config { Cow::Owned(side.listing()) } else { Cow::Borrowed(&side.metadata) });
    between(listings.each_ref().map(|listing| &**listing))
}

/// Returns the differing defaults for generating and tokenizing, if both sides are folders. This reads side files.
pub(super) fn changes_of_usage(sides: [&Checkpoint; 2]) -> Vec<KeyDifference> {
    if sides.iter().any(|side| side.format.is_self_contained() || side.config().is_null()) {
        return Vec::new();
    }
    between(sides.map(Checkpoint::usage_listing).each_ref())
}

fn between(listings: [&Metadata; 2]) -> Vec<KeyDifference> {
    let [a, b] = listings.map(|listing| {
        listing.distinct().map(|(key, value)| (&**key, value)).collect::<HashMap<&str, &Value>>()
    });
    let mut changes = Vec::new();
    for &key in a.keys().chain(b.keys().filter(|key| !a.contains_key(*key))) {
        let (a, b) = (a.get(key).copied(), b.get(key).copied());
        if !a.zip(b).is_some_and(|(a, b)| is_same(a, b)) {
            changes.push(KeyDifference { key: key.into(), a: a.cloned(), b: b.cloned(), example: None });
        }
    }
    changes
        .sort_by(|x, y| x.is_one_sided().cmp(&y.is_one_sided()).then(human::natural_order(&x.key, &y.key)));
    changes
}

/// Returns whether two values are equal. Scalars are also compared as text, since some formats store only text.
fn is_same(a: &Value, b: &Value) -> bool {
    a == b || a.as_array().is_none() && b.as_array().is_none() && a.to_string() == b.to_string()
}

impl From<SettingDifference> for KeyDifference {
    fn from(SettingDifference { key, a, b, example }: SettingDifference) -> Self {
        Self { key, a, b, example }
    }
}

/// One row of a change, with what each side has there.
#[derive(Debug, Clone, PartialEq)]
pub enum ChangeRow {
    /// Unchanged text, or a remark.
    Both(String),
    Apart([Option<String>; 2]),
}

impl KeyDifference {
    pub fn is_one_sided(&self) -> bool {
        self.a.is_none() || self.b.is_none()
    }

    /// Returns its key, with both values if they are short.
    pub(super) fn in_brief(&self) -> String {
        const SHORT: usize = 16;
        let short = |side: &Option<Value>| {
            let text = side.as_ref().filter(|value| value.as_array().is_none())?.to_string();
            (text.len() <= SHORT).then_some(text)
        };
        match (short(&self.a), short(&self.b)) {
            (Some(a), Some(b)) => format!("{} {a} → {b}", self.key),
            _ => self.key.clone(),
        }
    }

    /// Returns whether the metadata change `stored` reports this setting: it has the same key, or the same two
    /// values.
    pub(super) fn is_like(&self, stored: &Self) -> bool {
        let agree = |own: &Option<Value>, other: &Option<Value>| {
            own.as_ref().zip(other.as_ref()).is_some_and(|(own, other)| is_same(own, other))
        };
        stored.key == self.key || agree(&self.a, &stored.a) && agree(&self.b, &stored.b)
    }

    /// Returns the change side by side, followed by its example. For an array, at most `most_items` items are shown.
    pub fn rows(&self, most_items: usize) -> Vec<ChangeRow> {
        let mut rows = self.changed_values(most_items);
        if let Some(Example { input, a, b }) = self.example.clone() {
            rows.extend([
                ChangeRow::Both(format!("For example, {input} becomes")),
                ChangeRow::Apart([Some(a), Some(b)]),
            ]);
        }
        rows
    }

    /// Compares text line by line, and arrays item by item.
    fn changed_values(&self, most_items: usize) -> Vec<ChangeRow> {
        if let (Some(Value::Array(a)), Some(Value::Array(b))) = (&self.a, &self.b) {
            return changed_items([a, b], most_items, self.key == key::TOKENS);
        }
        let text = |side: &Option<Value>| match side {
            Some(array @ Value::Array(_)) => format!("{} {}\n", array.type_name(), array.preview(PREVIEW)),
            Some(value) => format!("{value}\n"),
            None => String::new(),
        };
        changed_lines(&text(&self.a), &text(&self.b))
    }

    /// Returns [`Self::rows`] as the lines of a unified diff, each marked `-`, `+` or ` `.
    pub fn lines(&self, most_items: usize) -> Vec<(char, String)> {
        let mut lines = Vec::new();
        for row in self.rows(most_items) {
            match row {
                ChangeRow::Both(text) => lines.push((' ', text)),
                ChangeRow::Apart([a, b]) => {
                    lines.extend(a.map(|text| ('-', text)));
                    lines.extend(b.map(|text| ('+', text)));
                }
            }
        }
        lines
    }
}

fn changed_items([a, b]: [&Array; 2], most: usize, are_tokens: bool) -> Vec<ChangeRow> {
    let changed: Vec<usize> = (0..a.len().max(b.len())).filter(|&at| a.get(at) != b.get(at)).collect();
    let mut summary = format!("{} changed", human::counted(changed.len(), "item"));
    if a.len() != b.len() {
        let [a, b] = [a, b].map(|side| human::grouped(side.len() as u64));
        summary += &format!("; A has {a} and B {b}");
    }
    if changed.len() > most {
        summary += &format!("; the first {} are shown", human::grouped(most as u64));
    }
    let sides = [a, b].map(|side| (side, are_tokens.then(|| Spelling::guess(side))));
    let row = |&at: &usize| {
        ChangeRow::Apart(sides.map(|(side, spelling)| {
            let stored = side.get(at)?.preview(PREVIEW);
            let text = spelling.map(|spelling| readable(&spelling.bytes(&stored, None)));
            Some(match text.filter(|text| *text != stored) {
                Some(text) => format!("[{at}] \"{text}\"  {stored}"),
                None => format!("[{at}] {stored}"),
            })
        }))
    };
    std::iter::once(ChangeRow::Both(summary)).chain(changed.iter().take(most).map(row)).collect()
}

fn changed_lines(a: &str, b: &str) -> Vec<ChangeRow> {
    const CONTEXT: usize = 2;
    let diff = TextDiff::configure().timeout(Duration::from_secs(1)).diff_lines(a, b);
    let shown = |line: &str| human::printable(line.trim_end_matches('\n')).into_owned();
    let mut rows = Vec::new();
    for group in diff.grouped_ops(CONTEXT) {
        if !rows.is_empty() {
            rows.push(ChangeRow::Both("…".into()));
        }
        for operation in group {
            let mut sides = [Vec::new(), Vec::new()];
            for change in diff.iter_changes(&operation) {
                match change.tag() {
                    ChangeTag::Equal => rows.push(ChangeRow::Both(shown(change.value()))),
                    ChangeTag::Delete => sides[0].push(shown(change.value())),
                    ChangeTag::Insert => sides[1].push(shown(change.value())),
                }
            }
            for at in 0..sides[0].len().max(sides[1].len()) {
                rows.push(ChangeRow::Apart(match [sides[0].get(at), sides[1].get(at)] {
                    [Some(a), Some(b)] => around_change([a, b]).map(Some),
                    one_side => one_side.map(Option::<&String>::cloned),
                }));
            }
        }
    }
    rows
}

/// Returns the byte range of each line that remains once their common prefix and suffix are removed.
pub fn changed_part([a, b]: [&str; 2]) -> [Range<usize>; 2] {
    fn shared(a: impl Iterator<Item = char>, b: impl Iterator<Item = char>) -> usize {
        a.zip(b).take_while(|(x, y)| x == y).map(|(x, _)| x.len_utf8()).sum()
    }
    let start = shared(a.chars(), b.chars());
    let end = shared(a[start..].chars().rev(), b[start..].chars().rev());
    [a, b].map(|line| start..line.len() - end)
}

/// Trims both lines to the text around their change. A template is often one long line, in which a change would be
/// lost.
fn around_change(lines: [&str; 2]) -> [String; 2] {
    const CONTEXT: usize = 40;
    let changed = changed_part(lines);
    [0, 1].map(|side| {
        let line = lines[side];
        let start = line.floor_char_boundary(changed[side].start.saturating_sub(CONTEXT));
        let end = line.ceil_char_boundary((changed[side].end + CONTEXT).min(line.len()));
        let cut = |is_cut: bool| if is_cut { "…" } else { "" };
        format!("{}{}{}", cut(start > 0), &line[start..end], cut(end < line.len()))
    })
}
