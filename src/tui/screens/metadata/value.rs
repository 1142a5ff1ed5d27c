//! One value, searched and wrapped off the UI thread: a vocabulary or an embedded tokenizer is megabytes.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use super::Item;
use crate::checkpoint::Checkpoint;
use crate::control::Control;
use crate::engine::Query;
use crate::error::Result;
use crate::format::metadata::{Array, Value};
use crate::human;
use crate::tui::widgets::search::finder;

pub struct Typesetting {
    pub checkpoint: Arc<Checkpoint>,
    pub item: Item,
    pub search: String,
    pub width: usize,
}

pub enum Typeset {
    /// The places of an array's items.
    Items(Vec<usize>),
    Lines(Vec<String>),
}

impl Typeset {
    pub fn len(&self) -> usize {
        match self {
            Self::Items(items) => items.len(),
            Self::Lines(lines) => lines.len(),
        }
    }
}

impl Hash for Typesetting {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.checkpoint.id, &*self.item.0, &self.search, self.width).hash(state);
    }
}

impl Query for Typesetting {
    type Answer = Typeset;
    const IS_KEPT: bool = false;

    fn answer(&self, _: &Control) -> Result<Typeset> {
        match &self.item.1 {
            Value::Array(array) => self.items(array).map(Typeset::Items),
            value => self.lines(value).map(Typeset::Lines),
        }
    }
}

impl Typesetting {
    /// A search finds an item by its place, its text or its meaning.
    fn items(&self, array: &Array) -> Result<Vec<usize>> {
        if self.search.is_empty() {
            return Ok((0..array.len()).collect());
        }
        let (wanted, place) = (finder(&self.search)?, self.search.parse().ok());
        let mut found = Vec::new();
        for (at, item) in array.iter().enumerate() {
            let has_gloss =
                || self.checkpoint.gloss(&self.item.0, &item).is_some_and(|gloss| wanted.is_match(&gloss));
            if place == Some(at) || wanted.is_match(&item.to_string()) || has_gloss() {
                found.push(at);
            }
        }
        Ok(found)
    }

    fn lines(&self, value: &Value) -> Result<Vec<String>> {
        let mut text = value.to_string();
        if let Ok(json @ (serde_json::Value::Object(_) | serde_json::Value::Array(_))) =
            serde_json::from_str(&text)
        {
            text = format!("{json:#}");
        }
        let wanted = finder(&self.search)?;
        let mut lines = Vec::new();
        for line in human::printable_lines(&text).lines().filter(|line| wanted.is_match(line)) {
            lines.extend(human::wrapped(if line.is_empty() { " " } else { line }, self.width));
        }
        Ok(lines)
    }
}
