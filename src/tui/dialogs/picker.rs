//! Chooses what to open: from a folder, the Hugging Face cache, the demo, or a typed address.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crossterm::event::Event;
use ratatui::layout::Rect;
use ratatui::text::{Line, Span};

use super::paths;
use crate::checkpoint::{demo, models_in};
use crate::format::Format;
use crate::human;
use crate::source::{Place, hub_cache};
use crate::tui::action::{Action, Motion, Pane};
use crate::tui::canvas::{Canvas, Cut, Extent};
use crate::tui::theme;
use crate::tui::widgets::cursor::Cursor;
use crate::tui::widgets::input::{self, Input};
use crate::tui::widgets::table::{Column, Table, fitted};

const DUMPS: [&str; 4] = [".npy", ".txt", ".csv", ".tsv"];

#[derive(Clone)]
enum Way {
    Into(PathBuf),
    Open(Vec<OsString>),
}

struct Item {
    label: String,
    detail: String,
    way: Way,
}

pub struct Picker {
    folder: PathBuf,
    /// Instead of the folder's contents: the models that an address could mean.
    choices: Vec<String>,
    input: Input,
    items: Vec<Item>,
    cursor: Cursor,
}

impl Picker {
    pub fn new(choices: Vec<String>) -> Self {
        let (input, items, cursor) = Default::default();
        let mut picker =
            Self { folder: std::env::current_dir().unwrap_or_default(), choices, input, items, cursor };
        picker.list();
        picker
    }

    pub fn is_typing(&self) -> bool {
        !self.input.value().is_empty()
    }

    pub fn edit(&mut self, event: &Event) {
        if input::edit(&mut self.input, event) {
            self.list();
        }
    }

    /// Returns what to open, once that is chosen.
    pub fn apply(&mut self, action: Action, extent: Extent) -> Option<Vec<OsString>> {
        let way = self.items.get(self.cursor.at).map(|item| item.way.clone());
        match (action, way) {
            (Action::Enter, Some(Way::Open(addresses))) => return Some(addresses),
            (Action::Enter | Action::Complete | Action::Move(Motion::Right), Some(Way::Into(folder))) => {
                self.enter(folder)
            }
            (Action::Move(Motion::Left), _) => {
                self.enter(self.folder.parent().unwrap_or(&self.folder).into())
            }
            _ => self.cursor.apply(action, extent.rows, self.items.len()),
        }
        None
    }

    fn enter(&mut self, folder: PathBuf) {
        (self.folder, self.choices, self.input) = (folder, Vec::new(), Input::default());
        self.list();
    }

    fn list(&mut self) {
        let typed = paths::expanded(self.input.value().trim());
        let open = |label: &str, detail: &str, address: &str| Item {
            label: label.into(),
            detail: detail.into(),
            way: Way::Open(vec![address.into()]),
        };
        let (folder, wanted) = if self.choices.is_empty() { paths::split(&typed) } else { ("", &*typed) };
        let mut items = match self.choices.is_empty() {
            true => contents(&self.folder.join(folder)),
            false => self.choices.iter().map(|choice| open(choice, "", choice)).collect(),
        };
        if folder.is_empty() && self.choices.is_empty() {
            items.extend(shortcuts());
        }
        items.retain(|item| item.label.to_lowercase().contains(&wanted.to_lowercase()));
        items.sort_by_key(|item| item.label.trim_end_matches('/') != wanted);
        if items.is_empty() && !typed.is_empty() {
            let address = if typed.contains("://") {
                typed.clone()
            } else {
                self.folder.join(&typed).display().to_string()
            };
            items.push(open(&typed, "as typed", &address));
        }
        (self.items, self.cursor) = (items, Cursor::default());
    }

    pub fn draw(&self, canvas: &mut Canvas, area: Rect) {
        let title = if self.choices.is_empty() {
            format!("Open · {}", self.folder.display())
        } else {
            "There are several models; choose one".into()
        };
        let mut area = canvas.pane(area, Pane::Dialog, &title, &[]);
        let mut row = area.cut_top(1);
        canvas.line(row.cut_left(2), Span::styled("›", theme::KEY));
        input::draw(canvas, row, &self.input, "type to filter, or a path, hf://OWNER/REPO or a URL", true);
        let columns = [Column::text("", 20, 0), Column::number("", 16, 1)];
        let table =
            Table { columns: &columns, len: self.items.len(), cursor: Some(self.cursor), sorted: None };
        table.draw(canvas, area, |row, column, width| match (&self.items[row], column) {
            (Item { label, way: Way::Into(_), .. }, 0) => Line::styled(fitted(label, width), theme::ACCENT),
            (item, 0) => fitted(&item.label, width).into(),
            (item, _) => Line::styled(&*item.detail, theme::DIM),
        });
    }
}

/// Models first, then folders, then dumps.
fn contents(folder: &Path) -> Vec<Item> {
    let mut children = Place::Local(folder.into()).children().unwrap_or_default();
    children.retain(|child| !child.name.starts_with('.'));
    let here = std::env::current_dir().unwrap_or_default();
    let address = |path: &Path| {
        Way::Open(vec![path.strip_prefix(&here).ok().filter(|rest| rest != &"").unwrap_or(path).into()])
    };
    let file = |name: &str| {
        let path = folder.join(name);
        let detail = if name.ends_with(".json") {
            "all shards".into()
        } else {
            path.metadata().map_or(String::new(), |found| human::bytes(found.len()))
        };
        Item { label: name.into(), detail, way: address(&path) }
    };
    let models = models_in(&children);
    let is_pipeline = children.iter().any(|child| child.name == "model_index.json");
    let mut items: Vec<Item> = is_pipeline
        .then(|| Item { label: "this pipeline".into(), detail: "all stages".into(), way: address(folder) })
        .into_iter()
        .collect();
    items.extend(models.iter().map(|name| file(name)));
    let (folders, files): (Vec<_>, Vec<_>) = children.iter().partition(|child| child.is_folder);
    items.extend(folders.iter().map(|child| Item {
        label: format!("{}/", child.name),
        detail: String::new(),
        way: Way::Into(folder.join(&child.name)),
    }));
    let is_other = |name: &&str| {
        !models.contains(name)
            && (Format::of_model_name(name).is_some() || DUMPS.iter().any(|end| name.ends_with(end)))
    };
    items.extend(files.iter().map(|child| &*child.name).filter(is_other).map(file));
    items.extend(folder.parent().map(|parent| Item {
        label: "../".into(),
        detail: String::new(),
        way: Way::Into(parent.into()),
    }));
    items
}

fn shortcuts() -> Vec<Item> {
    let cache = hub_cache();
    let cached = |child: crate::source::Child| {
        let label = child.name.strip_prefix("models--")?.replace("--", "/");
        Some(Item {
            label,
            detail: "in the hub cache".into(),
            way: Way::Open(vec![cache.join(child.name).into()]),
        })
    };
    let demo = Item {
        label: "demo".into(),
        detail: "built in".into(),
        way: Way::Open(demo::ADDRESSES.map(Into::into).into()),
    };
    [demo]
        .into_iter()
        .chain(Place::Local(cache.clone()).children().into_iter().flatten().filter_map(cached))
        .collect()
}
