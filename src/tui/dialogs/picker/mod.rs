//! The library: chooses what to open among the models under a folder, those of other programs, the demo, or a typed
//! address.

mod items;
mod order;
mod view;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use crossterm::event::Event;

use items::{EnterAction, PickerItem};
use order::SortField;

use super::paths;
use crate::checkpoint::{Checkpoint, demo};
use crate::library::{self, Copies, Library, Root};
use crate::tui::drawing::canvas::PaneSize;
use crate::tui::events::action::{Action, Motion, ScreenCommand, cycled};
use crate::tui::events::keymap::{Section, bind};
use crate::tui::widgets::cursor::Cursor;
use crate::tui::widgets::input::{self, Input};

#[rustfmt::skip]
pub static KEYS: Section = Section { title: "Library", bindings: &[
    bind("Enter", Action::Enter, "open", "open the model, or go into the folder"),
    bind("Ctrl-S", Action::own(&PickerAction::Sort), "sort", "sort the models by the next column"),
    bind("Ctrl-R", Action::own(&PickerAction::Reverse), "reverse", "reverse the order of the models"),
    bind("Ctrl-D", Action::own(&PickerAction::FindCopies), "find copies", "list only duplicates: models with the same weight files"),
]};

#[derive(Clone, Copy)]
enum PickerAction {
    Sort,
    Reverse,
    FindCopies,
}

impl ScreenCommand for PickerAction {}

pub struct Picker {
    folder: PathBuf,
    /// Whether the model stores of other programs and the demo are listed too. That ends once a folder is entered.
    is_at_start: bool,
    /// Extra rows above the models, such as the possible meanings of the address that opened the picker.
    offers: Vec<PickerItem>,
    /// Whether the offers are all that there is to list, as for a folder on a server.
    has_only_offers: bool,
    input: Input,
    /// The models under the folder that is shown, which typing a path changes.
    library: Arc<Library>,
    /// The rows for that folder's contents, judged by file names alone.
    contents: Vec<PickerItem>,
    /// The row for the typed text itself, when it names a folder that can be opened as a whole.
    typed_in_full: Option<PickerItem>,
    sort: (SortField, bool),
    /// Set while only duplicate models are listed. The cell is filled once they have been found.
    copies: Option<Arc<OnceLock<Copies>>>,
    cursor: Cursor,
    /// The row that the user moved the cursor to. The cursor stays on it as more models arrive.
    chosen: Option<EnterAction>,
}

impl Picker {
    /// Creates a picker for the current folder.
    pub fn new() -> Self {
        Self::starting(std::env::current_dir().unwrap_or_default(), true, Vec::new())
    }

    /// Creates a picker for the current folder that also offers the folder of `model`, where related files often are.
    pub fn near(model: &Checkpoint) -> Self {
        let here = std::env::current_dir().unwrap_or_default();
        let path = here.join(model.address());
        let home = if path.is_dir() { Some(&*path) } else { path.parent().filter(|_| path.is_file()) };
        let offer = home.filter(|&home| home != here).map(|home| {
            let label = format!("{}/", items::address_of(home).to_string_lossy().trim_end_matches('/'));
            PickerItem::folder(label, "the open model's folder", home.into())
        });
        Self::starting(here, true, Vec::from_iter(offer))
    }

    /// Creates a picker for a `folder` that holds several models, of which `choices` are the least deeply nested.
    pub fn among(folder: &str, choices: &[String]) -> Self {
        let all = choices.iter().map(Into::into).collect();
        let all = (choices.len() > 1).then(|| PickerItem::opening("all of them", "side by side", all));
        if Path::new(folder).is_dir() {
            let label = format!("the {} models at this level", choices.len());
            let mut picker =
                Self::starting(std::path::absolute(folder).unwrap_or_default(), false, Vec::new());
            picker.contents.extend(all.map(|all| PickerItem { label, ..all }));
            return picker;
        }
        let each = choices.iter().map(|choice| PickerItem::opening(choice, "", vec![choice.into()]));
        let mut picker = Self::starting(std::env::current_dir().unwrap_or_default(), false, Vec::new());
        picker.offers = each.chain(all).collect();
        picker.has_only_offers = true;
        picker
    }

    fn starting(folder: PathBuf, is_at_start: bool, offers: Vec<PickerItem>) -> Self {
        let mut picker = Self {
            folder,
            is_at_start,
            offers,
            has_only_offers: false,
            input: Input::default(),
            library: Library::new(Vec::new()).into(),
            contents: Vec::new(),
            typed_in_full: None,
            sort: (SortField::Name, false),
            copies: None,
            cursor: Cursor::default(),
            chosen: None,
        };
        picker.follow_input();
        picker
    }

    pub fn is_typing(&self) -> bool {
        !self.input.value().is_empty()
    }

    pub fn edit(&mut self, event: &Event) {
        if input::edit(&mut self.input, event) {
            self.follow_input();
        }
    }

    /// Applies `action`. Returns the addresses to open if it chose some.
    pub fn apply(&mut self, action: Action, pane_size: PaneSize) -> Option<Vec<OsString>> {
        let items = self.items();
        self.cursor = self.cursor_in(&items);
        match (action.as_own(), action, items.get(self.cursor.at).map(|item| item.on_enter.clone())) {
            (Some(PickerAction::Sort), ..) => self.sort_by(cycled(&SortField::SORTED, self.sort.0, 1)),
            (Some(PickerAction::Reverse), ..) => self.sort_by(self.sort.0),
            (Some(PickerAction::FindCopies), ..) => {
                self.copies = if self.copies.is_some() { None } else { Some(Arc::default()) };
                self.chosen = None;
            }
            (_, Action::SortBy(column), _) => self.sort_by(SortField::ALL[column]),
            (_, Action::Enter, Some(EnterAction::Open(addresses))) => return Some(addresses),
            (
                _,
                Action::Enter | Action::Complete | Action::Move(Motion::Right),
                Some(EnterAction::Into(folder)),
            ) => self.enter(folder),
            (_, Action::Move(Motion::Left), _) => {
                self.enter(self.folder.parent().unwrap_or(&self.folder).into())
            }
            _ => {
                self.cursor.apply(action, pane_size.rows, items.len());
                self.chosen = items.get(self.cursor.at).map(|item| item.on_enter.clone());
            }
        }
        None
    }

    /// Sorts by `field`. Sorting by the same field again reverses the order.
    fn sort_by(&mut self, field: SortField) {
        self.sort = (field, if field == self.sort.0 { !self.sort.1 } else { field.leads_with_largest() });
        self.chosen = None;
    }

    fn enter(&mut self, folder: PathBuf) {
        *self = Self { sort: self.sort, ..Self::starting(folder, false, Vec::new()) };
    }

    fn typed(&self) -> String {
        paths::expanded(self.input.value().trim())
    }

    /// Goes to the folder that is typed so far. The rest of the text is a filter.
    fn follow_input(&mut self) {
        let typed = self.typed();
        let (folder, wanted) = paths::split(&typed);
        // `Qwen/Qwen3` is no path, and filters the names of the hub's cache.
        let folder = Some(folder).filter(|folder| self.folder.join(folder).is_dir()).unwrap_or("");
        let shown: PathBuf = self.folder.join(folder).components().collect();
        let mut roots = vec![Root::of_folder(&shown)];
        if self.is_at_start && folder.is_empty() {
            roots.extend(library::stores());
        }
        if roots != self.library.roots {
            self.library = Library::new(roots).into();
            self.contents = items::contents(&shown);
            self.copies = None;
        }
        // A folder that is named in full is more likely wanted as a model than as a place to look in.
        let whole = items::folder_as_a_whole(&self.folder.join(&typed)).filter(|_| !wanted.is_empty());
        self.typed_in_full = whole.map(|whole| PickerItem { label: wanted.into(), ..whole });
        self.chosen = None;
        self.cursor = Cursor::default();
    }

    /// Returns the part of the typed text that is not the folder being shown.
    fn filter(&self) -> String {
        let typed = self.typed();
        let (folder, wanted) = paths::split(&typed);
        let is_path = !self.has_only_offers && self.folder.join(folder).is_dir();
        if is_path { wanted.into() } else { typed }
    }

    /// Returns the rows that pass the filter, in display order.
    fn items(&self) -> Vec<PickerItem> {
        let filter = self.filter();
        let mut items = if self.has_only_offers { self.offers.clone() } else { self.unfiltered() };
        let words = filter.to_lowercase();
        items.retain(|item| item.has_words(&words));
        items.sort_by_key(|item| item.label.trim_end_matches('/') != filter);
        if let Some(whole) = &self.typed_in_full {
            items.retain(|item| item.on_enter != whole.on_enter);
            items.insert(0, whole.clone());
        }
        let typed = self.typed();
        if items.is_empty() && !typed.is_empty() {
            let address =
                if typed.contains("://") { (&typed).into() } else { self.folder.join(&typed).into() };
            items.push(PickerItem::opening(&typed, "as typed", vec![address]));
        }
        items
    }

    fn unfiltered(&self) -> Vec<PickerItem> {
        let mut models = self.library.models();
        order::sort(&mut models, self.sort);
        if let Some(copies) = self.copies.as_ref().and_then(|copies| copies.get()) {
            return order::grouped_with_copies(models, copies).into_iter().map(PickerItem::model).collect();
        }
        let models: Vec<PickerItem> = models.into_iter().map(PickerItem::model).collect();
        let listed: foldhash::HashSet<&EnterAction> = models.iter().map(|item| &item.on_enter).collect();
        let others = self.contents.iter().filter(|item| !listed.contains(&item.on_enter)).cloned();
        let (whole, others): (Vec<PickerItem>, Vec<PickerItem>) =
            others.partition(|item| item.is_whole_folder);
        let mut items = whole;
        if self.is_at_start && !self.typed().contains(std::path::is_separator) {
            items.push(PickerItem::opening("demo", "built in", demo::ADDRESSES.map(Into::into).into()));
            items.extend_from_slice(&self.offers);
        }
        [items, models, others].concat()
    }

    fn cursor_in(&self, items: &[PickerItem]) -> Cursor {
        let mut cursor = self.cursor;
        cursor.at = items.iter().position(|item| Some(&item.on_enter) == self.chosen.as_ref()).unwrap_or(0);
        cursor
    }
}
