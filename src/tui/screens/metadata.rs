//! The keys of a model beside the value of one. Both can be searched.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use ratatui::layout::Rect;
use ratatui::text::{Line, Span};
use regex::Regex;

use crate::checkpoint::Checkpoint;
use crate::control::Control;
use crate::engine::Query;
use crate::error::Result;
use crate::format::Name;
use crate::format::metadata::Value;
use crate::human;
use crate::tui::action::{Action, Pane};
use crate::tui::canvas::{Canvas, Extent};
use crate::tui::keymap::{Section, bind};
use crate::tui::screen::{Listing, Scene, Scope, Screen, Turn};
use crate::tui::theme;
use crate::tui::widgets::cursor::Cursor;
use crate::tui::widgets::search::finder;
use crate::tui::widgets::table::{Column, Table, fitted, scrollbar};
use crate::tui::workspace::Workspace;

/// The header's keys, then those of `config.json`.
struct Items {
    checkpoint: Arc<Checkpoint>,
    config: Vec<(Name, Value)>,
}

impl Items {
    fn len(&self) -> usize {
        self.checkpoint.metadata.0.len() + self.config.len()
    }

    fn get(&self, index: usize) -> &(Name, Value) {
        let own = &self.checkpoint.metadata.0;
        own.get(index).unwrap_or_else(|| &self.config[index - own.len()])
    }
}

pub static LISTING: Listing = Listing {
    name: "Metadata",
    help: "the metadata, settings and vocabulary",
    scope: Scope::Model,
    keys: &[&KEYS],
    make: |workspace| Box::new(MetadataScreen::new(workspace.model().checkpoint.clone())),
};

#[rustfmt::skip]
static KEYS: Section = Section { title: "Metadata", bindings: &[
    bind("/", Action::Search, "search", "search the keys and values, or within one value"),
]};

impl Screen for MetadataScreen {
    fn sync(&mut self, workspace: &Workspace) {
        if workspace.model().checkpoint.id != self.items.checkpoint.id {
            *self = Self::new(workspace.model().checkpoint.clone());
        }
    }
    fn keys(&self) -> Vec<&'static Section> {
        vec![&KEYS]
    }
    fn act(&mut self, action: Action, turn: &mut Turn) {
        self.apply(action, turn.focus, turn.extent);
    }
    fn has_own_detail(&self) -> bool {
        self.current().is_some()
    }
    fn search(&self, pane: Pane) -> Option<&str> {
        Some(self.searched(pane))
    }
    fn set_search(&mut self, pane: Pane, text: &str) -> Result<()> {
        self.search_for(pane, text)
    }
    fn text_under_cursor(&self, _: &Workspace, pane: Pane) -> Option<String> {
        let (key, value) = self.current()?;
        Some(if pane == Pane::Detail { value.to_string() } else { key.to_string() })
    }
    fn draw(&self, scene: &Scene, canvas: &mut Canvas, area: Rect) {
        let panes = scene.panes(area, 50);
        if let Some(area) = panes.list {
            self.draw_keys(canvas, area);
        }
        if let Some(area) = panes.detail {
            self.draw_value(canvas, area);
        }
    }
}

pub struct MetadataScreen {
    items: Arc<Items>,
    shown: Vec<usize>,
    /// For the keys, and within the value.
    cursors: [Cursor; 2],
    searches: [String; 2],
}

impl MetadataScreen {
    pub fn new(checkpoint: Arc<Checkpoint>) -> Self {
        let items = Arc::new(Items { config: checkpoint.config_items(), checkpoint });
        Self {
            shown: (0..items.len()).collect(),
            items,
            cursors: Default::default(),
            searches: Default::default(),
        }
    }

    pub fn current(&self) -> Option<&(Name, Value)> {
        self.shown.get(self.cursors[0].at).map(|&index| self.items.get(index))
    }

    fn searched(&self, pane: Pane) -> &str {
        &self.searches[usize::from(pane == Pane::Detail)]
    }

    fn search_for(&mut self, pane: Pane, text: &str) -> Result<()> {
        let wanted = finder(text)?;
        self.cursors[1] = Cursor::default();
        if pane == Pane::Detail {
            self.searches[1] = text.into();
            return Ok(());
        }
        let has = |&index: &usize| {
            let (key, value) = self.items.get(index);
            wanted.is_match(key) || value.as_array().is_none() && wanted.is_match(&value.to_string())
        };
        self.shown = (0..self.items.len()).filter(has).collect();
        (self.searches, self.cursors[0]) = ([text.into(), String::new()], Cursor::default());
        Ok(())
    }

    pub fn apply(&mut self, action: Action, pane: Pane, extent: Extent) {
        let before = self.cursors[0].at;
        match pane {
            Pane::Detail => self.cursors[1].scroll(action, extent.rows, extent.len),
            _ => self.cursors[0].apply(action, extent.rows, self.shown.len()),
        }
        if self.cursors[0].at != before {
            (self.cursors[1], self.searches[1]) = Default::default();
        }
    }

    fn titled(&self, pane: Pane, title: &str) -> String {
        if self.searched(pane).is_empty() {
            title.into()
        } else {
            format!("{title} · /{}", self.searched(pane))
        }
    }

    pub fn draw_keys(&self, canvas: &mut Canvas, area: Rect) {
        let area = canvas.pane(
            area,
            Pane::List,
            &self.titled(Pane::List, &format!("Metadata {}", self.shown.len())),
            &[],
        );
        if self.shown.is_empty() {
            return canvas.note(
                area,
                if self.items.len() == 0 { "This file has no metadata." } else { "Nothing matches." },
                theme::DIM,
            );
        }
        let keys =
            self.shown.iter().take(1000).map(|&index| self.items.get(index).0.len()).max().unwrap_or(0);
        let columns = [
            Column::text("key", keys.min(usize::from(area.width) * 3 / 5).max(3) as u16, 1),
            Column::text("value", 8, 0),
        ];
        let table =
            Table { columns: &columns, len: self.shown.len(), cursor: Some(self.cursors[0]), sorted: None };
        table.draw(canvas, area, |row, column, width| match (self.items.get(self.shown[row]), column) {
            ((key, _), 0) => fitted(key, width).into(),
            ((_, value @ Value::Array(array)), _) if array.len() > 8 => {
                Line::styled(value.type_name(), theme::DIM)
            }
            ((_, value), _) => Line::styled(
                value.preview(width),
                if matches!(value, Value::Text(_)) { theme::GOOD } else { theme::ACCENT },
            ),
        });
    }

    pub fn draw_value(&self, canvas: &mut Canvas, area: Rect) {
        let title =
            self.current().map_or(String::new(), |(key, value)| format!("{key} · {}", value.type_name()));
        let area = canvas.pane(area, Pane::Detail, &self.titled(Pane::Detail, &title), &[]);
        let Some(&index) = self.shown.get(self.cursors[0].at) else { return };
        let query = Layout {
            items: self.items.clone(),
            index,
            search: self.searches[1].clone(),
            width: area.width.into(),
        };
        let Some(found) = canvas.answer(area, query) else { return };
        let len = found.lines.len() + found.items.len();
        canvas.report(Extent { rows: area.height.into(), columns: 0, len });
        let rows = self.cursors[1].window(area.height.into(), len);
        scrollbar(canvas, area, rows.start, len);
        let array = self.items.get(index).1.as_array();
        for (row, line) in rows.zip(area.rows()) {
            match array.zip(found.items.get(row)) {
                Some((array, &item)) => {
                    let number = format!("{item:>0$}  ", array.len().to_string().len());
                    let text =
                        array.get(item).map(|item| item.preview(area.width.into())).unwrap_or_default();
                    canvas.line(line, vec![Span::styled(number, theme::DIM), text.into()]);
                }
                None => canvas.line(line, &*found.lines[row]),
            }
        }
        if len == 0 {
            canvas.line(
                area,
                Line::styled(
                    if self.searches[1].is_empty() { "It is empty." } else { "Nothing matches." },
                    theme::DIM,
                ),
            );
        }
    }
}

/// One value, searched and wrapped off the UI thread: a vocabulary or an embedded tokenizer is megabytes.
struct Layout {
    items: Arc<Items>,
    index: usize,
    search: String,
    width: usize,
}

#[derive(Default)]
struct LaidOut {
    /// Of an array.
    items: Vec<usize>,
    /// Of anything else.
    lines: Vec<String>,
}

impl Hash for Layout {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.items.checkpoint.id, self.index, &self.search, self.width).hash(state);
    }
}

impl Query for Layout {
    type Answer = LaidOut;
    const IS_KEPT: bool = false;

    fn answer(&self, _: &Control) -> Result<LaidOut> {
        let (wanted, value): (Regex, _) = (finder(&self.search)?, &self.items.get(self.index).1);
        if let Some(array) = value.as_array() {
            let is_wanted = |&item: &usize| {
                self.search.is_empty()
                    || self.search.parse() == Ok(item)
                    || array.get(item).is_some_and(|item| wanted.is_match(&item.to_string()))
            };
            return Ok(LaidOut { items: (0..array.len()).filter(is_wanted).collect(), ..LaidOut::default() });
        }
        let text = value.to_string();
        let json = serde_json::from_str::<serde_json::Value>(&text)
            .ok()
            .filter(|json| json.is_object() || json.is_array());
        let text = json.map_or(text, |json| format!("{json:#}"));
        let text = human::printable_lines(&text);
        let lines = text.lines().filter(|line| wanted.is_match(line));
        let lines =
            lines.flat_map(|line| human::wrapped(if line.is_empty() { " " } else { line }, self.width));
        Ok(LaidOut { lines: lines.collect(), ..LaidOut::default() })
    }
}
