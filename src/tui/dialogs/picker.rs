//! Chooses what to open: from a folder, the Hugging Face cache, the demo, or a typed address.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crossterm::event::Event;
use ratatui::layout::Rect;
use ratatui::text::{Line, Span};

use super::paths;
use crate::analysis::series;
use crate::checkpoint::{Checkpoint, demo, models_in};
use crate::format::Format;
use crate::human;
use crate::source::{Child, Place, hub_cache};
use crate::tui::action::{Action, Motion, Pane};
use crate::tui::canvas::{Canvas, Cut, Extent};
use crate::tui::theme;
use crate::tui::widgets::cursor::Cursor;
use crate::tui::widgets::input::{self, Input};
use crate::tui::widgets::table::{Column, Table, fitted};

const TEXT_DUMPS: [&str; 3] = [".txt", ".csv", ".tsv"];

#[derive(Clone)]
enum Way {
    Into(PathBuf),
    Open(Vec<OsString>),
}

#[derive(Clone)]
struct Item {
    label: String,
    detail: String,
    way: Way,
}

pub struct Picker {
    folder: PathBuf,
    /// Instead of the folder's contents: the models that an address could mean.
    choices: Vec<String>,
    /// The folder of the model that is open, and the demo and the hub's cache. They go once a folder is entered.
    shortcuts: Vec<Item>,
    input: Input,
    items: Vec<Item>,
    cursor: Cursor,
}

impl Picker {
    pub fn new(choices: Vec<String>) -> Self {
        let mut picker = Self {
            folder: std::env::current_dir().unwrap_or_default(),
            choices,
            shortcuts: shortcuts(),
            input: Input::default(),
            items: Vec::new(),
            cursor: Cursor::default(),
        };
        picker.list();
        picker
    }

    /// Also offers the folder of `model`, where a trainer's other files are.
    pub fn near(model: &Checkpoint) -> Self {
        let mut picker = Self::new(Vec::new());
        let path = picker.folder.join(model.address());
        let home = if path.is_dir() { Some(&*path) } else { path.parent().filter(|_| path.is_file()) };
        if let Some(home) = home.filter(|&home| home != picker.folder) {
            let label = format!("{}/", address_of(home).to_string_lossy().trim_end_matches('/'));
            picker
                .shortcuts
                .insert(0, Item { detail: "the open model's".into(), ..Item::folder(label, home.into()) });
            picker.list();
        }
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
        self.folder = folder;
        self.choices.clear();
        self.shortcuts.clear();
        self.input = Input::default();
        self.list();
    }

    fn list(&mut self) {
        let typed = paths::expanded(self.input.value().trim());
        let (mut items, wanted) = if self.choices.is_empty() {
            let (folder, wanted) = paths::split(&typed);
            let mut items = contents(&self.folder.join(folder));
            if folder.is_empty() {
                items.extend_from_slice(&self.shortcuts);
            }
            (items, wanted)
        } else {
            (self.listed_choices(), &*typed)
        };
        items.retain(|item| item.label.to_lowercase().contains(&wanted.to_lowercase()));
        items.sort_by_key(|item| item.label.trim_end_matches('/') != wanted);
        // A folder that is named in full is more likely wanted as a model than as a place to look in.
        if !wanted.is_empty()
            && let Some(whole) = folder_as_a_whole(&self.folder.join(&typed))
        {
            items.insert(0, Item { label: wanted.into(), detail: whole.label, ..whole });
        }
        if items.is_empty() && !typed.is_empty() {
            let address =
                if typed.contains("://") { typed.clone().into() } else { self.folder.join(&typed).into() };
            items.push(Item::opening(&typed, "as typed", vec![address]));
        }
        self.items = items;
        self.cursor = Cursor::default();
    }

    fn listed_choices(&self) -> Vec<Item> {
        let mut items: Vec<Item> =
            self.choices.iter().map(|choice| Item::opening(choice, "", vec![choice.into()])).collect();
        items.push(Item::opening(
            "all of them",
            "side by side",
            self.choices.iter().map(Into::into).collect(),
        ));
        items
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
        let columns = [Column::text("", 20, 0), Column::number("", 17, 1)];
        let table =
            Table { columns: &columns, len: self.items.len(), cursor: Some(self.cursor), sorted: None };
        table.draw(canvas, area, |row, column, width| match (&self.items[row], column) {
            (Item { label, way: Way::Into(_), .. }, 0) => Line::styled(fitted(label, width), theme::ACCENT),
            (item, 0) => fitted(&item.label, width).into(),
            (item, _) => Line::styled(&*item.detail, theme::DIM),
        });
    }
}

impl Item {
    fn opening(label: &str, detail: &str, addresses: Vec<OsString>) -> Self {
        Self { label: label.into(), detail: detail.into(), way: Way::Open(addresses) }
    }

    fn folder(label: String, path: PathBuf) -> Self {
        Self { label, detail: String::new(), way: Way::Into(path) }
    }

    fn file(path: &Path) -> Self {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let size = path.metadata().map_or(String::new(), |found| human::bytes(found.len()));
        Self::opening(
            &name,
            if name.ends_with(".json") { "all shards" } else { &size },
            vec![address_of(path)],
        )
    }
}

/// Relative to the current folder where it can be, since it goes into titles and commands.
fn address_of(path: &Path) -> OsString {
    let here = std::env::current_dir().unwrap_or_default();
    match path.strip_prefix(here) {
        Ok(rest) if rest.as_os_str().is_empty() => ".".into(),
        Ok(rest) => rest.into(),
        Err(_) => path.into(),
    }
}

/// The folder as a whole first, then models, folders and dumps.
fn contents(folder: &Path) -> Vec<Item> {
    let mut children = Place::Local(folder.into()).children().unwrap_or_default();
    children.retain(|child| !child.name.starts_with('.'));
    let models = models_in(&children);
    let mut items = Vec::from_iter(as_a_whole(folder, &children, &models));
    items.extend(models.iter().map(|name| Item::file(&folder.join(name))));
    for child in children.iter().filter(|child| child.is_folder) {
        items.push(Item::folder(format!("{}/", child.name), folder.join(&child.name)));
    }
    for Child { name, .. } in
        children.iter().filter(|child| !child.is_folder && !models.contains(&&*child.name))
    {
        if Format::of_file_name(name).is_some() || TEXT_DUMPS.iter().any(|end| name.ends_with(end)) {
            items.push(Item::file(&folder.join(name)));
        }
    }
    items.extend(folder.parent().map(|parent| Item::folder("../".into(), parent.into())));
    items
}

fn folder_as_a_whole(folder: &Path) -> Option<Item> {
    let children = Place::Local(folder.into()).children()?;
    as_a_whole(folder, &children, &models_in(&children))
}

/// What opening the folder itself gives, where that is more than one of its files.
fn as_a_whole(folder: &Path, children: &[Child], models: &[&str]) -> Option<Item> {
    let has = |name: &str| children.iter().any(|child| child.name == name);
    let address = vec![address_of(folder)];
    let (label, detail) = if series::is_run(&address) {
        ("this training run", "all checkpoints")
    } else if has("model_index.json") {
        ("this pipeline", "all stages")
    } else if models.len() == 1 && (has("config.json") || has("adapter_config.json")) {
        ("this model", "with its settings")
    } else if models.is_empty() && children.iter().filter(|child| child.name.ends_with(".npy")).count() > 1 {
        ("these arrays", "as one model")
    } else {
        return None;
    };
    Some(Item::opening(label, detail, address))
}

/// The demo, and the models in the hub's cache.
fn shortcuts() -> Vec<Item> {
    let mut items = vec![Item::opening("demo", "built in", demo::ADDRESSES.map(Into::into).into())];
    let cache = hub_cache();
    for child in Place::Local(cache.clone()).children().unwrap_or_default() {
        if let Some(name) = child.name.strip_prefix("models--") {
            items.push(Item::opening(
                &name.replace("--", "/"),
                "in the hub cache",
                vec![cache.join(&child.name).into()],
            ));
        }
    }
    items
}
