//! One value, searched and wrapped off the UI thread: a vocabulary or an embedded tokenizer is megabytes.

use std::hash::{Hash, Hasher};
use std::ops::Range;
use std::sync::Arc;

use ratatui::style::Style;
use ratatui::text::{Line, Span};

use super::KeyValue;
use crate::checkpoint::Checkpoint;
use crate::checkpoint::companions::tokenizer::key;
use crate::compute::control::Control;
use crate::display::human;
use crate::engine::Query;
use crate::error::Result;
use crate::format::metadata::{Array, Value};
use crate::tokens::{self, Syntax, Vocabulary};
use crate::tui::drawing::theme;
use crate::tui::widgets::search::finder;

pub struct WrapQuery {
    pub checkpoint: Arc<Checkpoint>,
    pub item: KeyValue,
    pub search: String,
    pub width: usize,
}

pub enum WrappedValue {
    /// The indices of the array items that match the search.
    Items(Vec<usize>),
    Lines(Vec<Line<'static>>),
}

impl WrappedValue {
    pub fn len(&self) -> usize {
        match self {
            Self::Items(items) => items.len(),
            Self::Lines(lines) => lines.len(),
        }
    }
}

impl Hash for WrapQuery {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.checkpoint.id, &*self.item.0, &self.search, self.width).hash(state);
    }
}

impl Query for WrapQuery {
    type Answer = WrappedValue;
    const IS_KEPT: bool = false;

    fn answer(&self, _: &Control) -> Result<WrappedValue> {
        match &self.item.1 {
            Value::Array(array) => self.items(array).map(WrappedValue::Items),
            value => self.lines(value).map(WrappedValue::Lines),
        }
    }
}

impl WrapQuery {
    /// Returns the indices of the items that match the search by index, token text, value or explanation.
    fn items(&self, array: &Array) -> Result<Vec<usize>> {
        if self.search.is_empty() {
            return Ok((0..array.len()).collect());
        }
        let (wanted, place) = (finder(&self.search)?, self.search.parse().ok());
        let tokens = vocabulary(&self.checkpoint, &self.item.0);
        let mut found = Vec::new();
        for (at, item) in array.iter().enumerate() {
            let has_gloss =
                || self.checkpoint.gloss(&self.item.0, &item).is_some_and(|gloss| wanted.is_match(&gloss));
            let has_text = || {
                tokens.as_ref().and_then(|tokens| tokens.text(at)).is_some_and(|text| wanted.is_match(&text))
            };
            if place == Some(at) || has_text() || wanted.is_match(&item.to_string()) || has_gloss() {
                found.push(at);
            }
        }
        Ok(found)
    }

    fn lines(&self, value: &Value) -> Result<Vec<Line<'static>>> {
        let mut text = value.to_string();
        if let Ok(json @ (serde_json::Value::Object(_) | serde_json::Value::Array(_))) =
            serde_json::from_str(&text)
        {
            text = format!("{json:#}");
        }
        let wanted = finder(&self.search)?;
        let mut lines = Vec::new();
        let text = human::printable_lines(&text).replace('\t', "  ");
        let is_template = self.item.0.contains("chat_template");
        let parts = if is_template { tokens::highlight(&text) } else { vec![(0..text.len(), Syntax::Code)] };
        let mut line_start = 0;
        for line in text.split_inclusive('\n') {
            let mut start = line_start;
            line_start += line.len();
            if !wanted.is_match(line.trim_end_matches('\n')) {
                continue;
            }
            for row in human::wrapped(line, self.width) {
                lines.push(highlighted(&text, start..start + row.len(), &parts));
                start += row.len();
            }
        }
        Ok(lines)
    }
}

/// Returns the vocabulary if `key` is the key of the tokens. This does not block, since a folder's tokenizer has been
/// read by the time that key is listed.
pub fn vocabulary<'a>(checkpoint: &'a Checkpoint, key: &str) -> Option<Vocabulary<'a>> {
    Vocabulary::of((key == key::TOKENS).then(|| checkpoint.tokenizer().ok())??)
}

/// Returns the `row` of `text`, in the colours of its `parts`.
fn highlighted(text: &str, row: Range<usize>, parts: &[(Range<usize>, Syntax)]) -> Line<'static> {
    let first = parts.partition_point(|(part, _)| part.end <= row.start);
    let within = parts[first..].iter().take_while(|(part, _)| part.start < row.end);
    let span = |(part, syntax): &(Range<usize>, Syntax)| {
        Span::styled(text[part.start.max(row.start)..part.end.min(row.end)].to_owned(), style(*syntax))
    };
    within.map(span).collect()
}

fn style(syntax: Syntax) -> Style {
    match syntax {
        // Both end up in the prompt.
        Syntax::Text | Syntax::String => theme::GOOD,
        Syntax::Comment => theme::DIM,
        Syntax::Delimiter => theme::SECOND,
        Syntax::Keyword => theme::KEY,
        Syntax::Code => theme::PLAIN,
    }
}
