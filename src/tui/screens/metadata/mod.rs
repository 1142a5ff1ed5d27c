//! The keys of a model beside the value of one: its header, its settings and its vocabulary.

mod value;
mod view;

use std::sync::{Arc, OnceLock};

use ratatui::layout::Rect;

use crate::checkpoint::Checkpoint;
use crate::checkpoint::edit::Change;
use crate::error::Result;
use crate::format::Name;
use crate::format::metadata::Value;
use crate::tui::action::{Action, Pane, ScreenCommand};
use crate::tui::canvas::Canvas;
use crate::tui::dialogs::{edit, save};
use crate::tui::effect::{Errand, Job, Outcome};
use crate::tui::keymap::{Section, bind};
use crate::tui::screen::{Listing, Scene, Scope, Screen, Turn};
use crate::tui::widgets::cursor::Cursor;
use crate::tui::widgets::search::finder;
use crate::tui::workspace::Workspace;
use crate::tui::{staging, theme};

pub static LISTING: Listing = Listing {
    name: "Metadata",
    help: "the metadata, settings, chat template and vocabulary",
    scope: Scope::Model,
    keys: &[&KEYS],
    make: |workspace| Box::new(MetadataScreen::new(workspace.model().checkpoint.clone())),
};

#[rustfmt::skip]
static KEYS: Section = Section { title: "Metadata", bindings: &[
    bind("/", Action::Search, "search", "search the keys and values, or within one value"),
    bind("E", Action::own(&Command::Change), "edit", "edit: change this value"),
    bind("a", Action::own(&Command::Add), "add", "edit: add a key"),
    bind("X Delete", Action::own(&Command::Delete), "delete", "edit: delete this key"),
    bind("e", Action::own(&Command::Save), "save to file", "save this value, such as the chat template, to a file"),
    bind("L", Action::own(&Command::Load), "load", "edit: load this value, such as the chat template, from a file"),
]};

#[derive(Clone, Copy)]
enum Command {
    Change,
    Add,
    Delete,
    Save,
    Load,
}

impl ScreenCommand for Command {}

type Item = Arc<(Name, Value)>;

/// A pane's place and what it is searched for.
#[derive(Default, Clone)]
struct Place {
    cursor: Cursor,
    search: String,
}

struct MetadataScreen {
    checkpoint: Arc<Checkpoint>,
    items: Vec<Item>,
    late: Late,
    /// The items that the search of the keys finds.
    shown: Vec<usize>,
    keys: Place,
    value: Place,
    /// The key that the cursor should go to, once it is listed.
    wanted: Option<Name>,
}

/// The keys of the tokenizer's files, which take a while to read.
enum Late {
    NotAsked,
    Coming(Arc<OnceLock<Vec<Item>>>),
    Listed,
}

impl MetadataScreen {
    fn new(checkpoint: Arc<Checkpoint>) -> Self {
        let items: Vec<Item> = checkpoint.flat_listing().0.into_iter().map(Arc::new).collect();
        let shown = (0..items.len()).collect();
        Self {
            checkpoint,
            items,
            late: Late::NotAsked,
            shown,
            keys: Place::default(),
            value: Place::default(),
            wanted: None,
        }
    }

    fn current(&self) -> Option<&Item> {
        self.shown.get(self.keys.cursor.at).map(|&index| &self.items[index])
    }

    /// Goes on to another model, or another state of this one, at the same key or the one that was just set.
    fn move_to(&mut self, checkpoint: Arc<Checkpoint>) {
        let has_new_change = staging::pending(&checkpoint).len() > staging::pending(&self.checkpoint).len();
        let just_set = checkpoint.edit().and_then(|(edit, _)| edit.keys.last()).filter(|_| has_new_change);
        let wanted =
            just_set.map(|change| change.key.as_str().into()).or(self.current().map(|item| item.0.clone()));
        *self = Self { keys: self.keys.clone(), wanted, ..Self::new(checkpoint) };
        self.list();
    }

    /// Lists the items that the search finds.
    fn list(&mut self) {
        let Ok(wanted) = finder(&self.keys.search) else { return };
        let is_found = |&index: &usize| {
            let (key, value) = &*self.items[index];
            let has_text = || value.as_array().is_none() && wanted.is_match(&value.to_string());
            let has_gloss = || self.checkpoint.gloss(key, value).is_some_and(|gloss| wanted.is_match(&gloss));
            wanted.is_match(key) || has_text() || has_gloss()
        };
        self.shown = (0..self.items.len()).filter(is_found).collect();
        if let Some(at) =
            self.shown.iter().position(|&index| Some(&self.items[index].0) == self.wanted.as_ref())
        {
            self.keys.cursor.at = at;
            self.wanted = None;
        }
    }

    fn navigate(&mut self, action: Action, turn: &Turn) {
        if turn.focus == Pane::Detail {
            return self.value.cursor.scroll(action, turn.extent.rows, turn.extent.len);
        }
        let before = self.keys.cursor.at;
        self.keys.cursor.apply(action, turn.extent.rows, self.shown.len());
        if self.keys.cursor.at != before {
            self.value = Place::default();
            self.wanted = None;
        }
    }

    fn obey(&self, command: Command, turn: &mut Turn) {
        let checkpoint = &self.checkpoint;
        match (command, self.current().map(|item| &**item)) {
            (Command::Add, _) => turn.open(edit::key::add_form(checkpoint)),
            (_, None) => {}
            (Command::Change, Some((key, value))) => match edit::key::as_typed(value) {
                Some(text) => turn.open(edit::key::change_form(checkpoint, key, &text)),
                None => turn.say(
                    "This is more than a line: e saves it to a file, and L loads it back",
                    theme::ACCENT,
                ),
            },
            (Command::Delete, Some((key, _))) => {
                turn.launch(staging::stage(checkpoint, Change::Unset { key: key.to_string() }))
            }
            (Command::Save, Some((key, value))) => turn.open(save::value_form(checkpoint, key, value)),
            (Command::Load, Some((key, _))) => turn.open(edit::key::load_form(checkpoint, key)),
        }
    }
}

impl Screen for MetadataScreen {
    fn sync(&mut self, workspace: &Workspace) {
        if workspace.model().checkpoint.id != self.checkpoint.id {
            self.move_to(workspace.model().checkpoint.clone());
        }
        if let Late::Coming(coming) = &self.late
            && let Some(items) = coming.get()
        {
            self.items.extend(items.iter().cloned());
            self.late = Late::Listed;
            self.list();
        }
        // Until the late keys are in, the cursor may be among them.
        if matches!(self.late, Late::Listed) {
            self.keys.cursor.at = self.keys.cursor.at.min(self.shown.len().saturating_sub(1));
        }
    }

    fn entered(&mut self, turn: &mut Turn) {
        if matches!(self.late, Late::Listed) {
            return;
        }
        let (checkpoint, coming) = (self.checkpoint.clone(), Arc::new(OnceLock::new()));
        self.late = Late::Coming(coming.clone());
        let job = Job::at_once("read the tokenizer", move |_| {
            coming.get_or_init(|| checkpoint.late_listing().0.0.into_iter().map(Arc::new).collect());
            Ok(Outcome::Nothing)
        });
        turn.launch(Errand::reading(job, 0));
    }

    fn keys(&self) -> Vec<&'static Section> {
        vec![&KEYS]
    }

    fn act(&mut self, action: Action, turn: &mut Turn) {
        match action.as_own() {
            Some(command) => self.obey(command, turn),
            None => self.navigate(action, turn),
        }
    }

    fn has_own_detail(&self) -> bool {
        self.current().is_some()
    }

    fn search(&self, pane: Pane) -> Option<&str> {
        Some(if pane == Pane::Detail { &self.value.search } else { &self.keys.search })
    }

    fn set_search(&mut self, pane: Pane, text: &str) -> Result<()> {
        finder(text)?;
        let searched = Place { cursor: Cursor::default(), search: text.into() };
        if pane == Pane::Detail {
            self.value = searched;
            return Ok(());
        }
        // Leaving a search keeps the key that it found.
        self.wanted = self.current().filter(|_| text.is_empty()).map(|item| item.0.clone());
        self.keys = searched;
        self.value = Place::default();
        self.list();
        Ok(())
    }

    fn text_under_cursor(&self, _: &Workspace, pane: Pane) -> Option<String> {
        let (key, value) = &**self.current()?;
        Some(if pane == Pane::Detail { value.to_string() } else { key.to_string() })
    }

    fn draw(&self, scene: &Scene, canvas: &mut Canvas, area: Rect) {
        let panes = scene.panes(area, 55);
        if let Some(area) = panes.list {
            self.draw_keys(canvas, area);
        }
        if let Some(area) = panes.detail {
            self.draw_value(canvas, area);
        }
    }
}
