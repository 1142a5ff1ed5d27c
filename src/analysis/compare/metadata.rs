//! Which metadata differs between two checkpoints.

use std::time::Duration;

use foldhash::HashMap;
use similar::{ChangeTag, TextDiff};

use crate::checkpoint::Checkpoint;
use crate::format::metadata::Value;
use crate::human;

#[derive(Debug, Clone, serde::Serialize)]
pub struct Change {
    pub key: String,
    #[serde(serialize_with = "abridged")]
    pub a: Option<Value>,
    #[serde(serialize_with = "abridged")]
    pub b: Option<Value>,
}

/// A vocabulary would drown the report, so a long array is given by its type and length.
fn abridged<S: serde::Serializer>(value: &Option<Value>, serializer: S) -> Result<S::Ok, S::Error> {
    match value {
        Some(value @ Value::Array(array)) if array.len() > 256 => {
            serializer.serialize_str(&value.type_name())
        }
        _ => serde::Serialize::serialize(value, serializer),
    }
}

/// The header's keys, and those of `config.json` where both sides have one.
pub(super) fn changes(a: &Checkpoint, b: &Checkpoint) -> Vec<Change> {
    let with_config = !a.config().is_null() && !b.config().is_null();
    let settings = [a, b].map(|side| if with_config { side.config_items() } else { Vec::new() });
    let [a, b] = [(a, &settings[0]), (b, &settings[1])].map(|(side, settings)| {
        side.metadata
            .distinct()
            .chain(settings)
            .map(|(key, value)| (&**key, value))
            .collect::<HashMap<&str, &Value>>()
    });
    // A format without types holds the same value as text.
    let is_same = |a: &Value, b: &Value| {
        a == b || a.as_array().is_none() && b.as_array().is_none() && a.to_string() == b.to_string()
    };
    let keys = a.keys().chain(b.keys().filter(|key| !a.contains_key(*key)));
    let changed = keys.filter(|&key| !a.get(key).zip(b.get(key)).is_some_and(|(a, b)| is_same(a, b)));
    let mut changes: Vec<Change> = changed
        .map(|key| Change {
            key: (*key).into(),
            a: a.get(key).copied().cloned(),
            b: b.get(key).copied().cloned(),
        })
        .collect();
    changes
        .sort_by(|x, y| x.is_one_sided().cmp(&y.is_one_sided()).then(human::natural_order(&x.key, &y.key)));
    changes
}

impl Change {
    pub fn is_one_sided(&self) -> bool {
        self.a.is_none() || self.b.is_none()
    }

    /// The change as lines marked `-`, `+` or ` `: line by line for text, item by item for arrays.
    pub fn lines(&self) -> Vec<(char, String)> {
        const MOST_ITEMS: usize = 20;
        if let (Some(Value::Array(a)), Some(Value::Array(b))) = (&self.a, &self.b) {
            let changed: Vec<usize> =
                (0..a.len().max(b.len())).filter(|&at| a.get(at) != b.get(at)).collect();
            let items = |&at: &usize| {
                [('-', a), ('+', b)].into_iter().filter_map(move |(mark, side)| {
                    Some((mark, format!("[{at}] {}", side.get(at)?.preview(200))))
                })
            };
            let summary = format!(
                "{} changed; the lengths are {} and {}",
                human::counted(changed.len(), "item"),
                a.len(),
                b.len()
            );
            return [(' ', summary)]
                .into_iter()
                .chain(changed.iter().take(MOST_ITEMS).flat_map(items))
                .collect();
        }
        let text = |side: &Option<Value>| match side {
            Some(array @ Value::Array(_)) => format!("{} {}\n", array.type_name(), array.preview(200)),
            Some(value) => format!("{value}\n"),
            None => String::new(),
        };
        let (a, b) = (text(&self.a), text(&self.b));
        let diff = TextDiff::configure().timeout(Duration::from_secs(1)).diff_lines(&a, &b);
        let mut lines = Vec::new();
        for group in diff.grouped_ops(2) {
            lines.extend((!lines.is_empty()).then(|| (' ', "…".into())));
            lines.extend(group.iter().flat_map(|op| diff.iter_changes(op)).map(|change| {
                let mark = match change.tag() {
                    ChangeTag::Delete => '-',
                    ChangeTag::Insert => '+',
                    ChangeTag::Equal => ' ',
                };
                (mark, human::printable(change.value().trim_end_matches('\n')).into())
            }));
        }
        lines
    }
}
