//! The keys of a model beside the value of one: its header, its settings and its vocabulary.

mod value;
mod view;

use std::sync::{Arc, OnceLock};

use ratatui::layout::Rect;

use super::screen::{Screen, ScreenInfo, ScreenScope, UpdateContext, ViewContext};
use crate::checkpoint::Checkpoint;
use crate::checkpoint::edit::Change;
use crate::error::Result;
use crate::format::Name;
use crate::format::metadata::Value;
use crate::tui::dialogs::{edit, save};
use crate::tui::drawing::canvas::Canvas;
use crate::tui::drawing::theme;
use crate::tui::events::action::{Action, Pane, ScreenCommand};
use crate::tui::events::effect::{Job, JobOutcome, JobRequest};
use crate::tui::events::keymap::{Section, bind};
use crate::tui::widgets::cursor::Cursor;
use crate::tui::widgets::search::finder;
use crate::tui::workspace::Workspace;
use crate::tui::workspace::staging;

pub static INFO: ScreenInfo = ScreenInfo {
    name: "Metadata",
    help: "the metadata, settings, chat template and vocabulary",
    scope: ScreenScope::Model,
    keys: &[&KEYS],
    make: |workspace| Box::new(MetadataScreen::new(workspace.model().checkpoint.clone())),
};

#[rustfmt::skip]
static KEYS: Section = Section { title: "Metadata", bindings: &[
    bind("/", Action::Search, "search", "search the keys and values, or within one value"),
    bind("E", Action::own(&MetadataAction::Change), "edit", "edit: change this value"),
    bind("a", Action::own(&MetadataAction::Add), "add", "edit: add a key"),
    bind("X Delete", Action::own(&MetadataAction::Delete), "delete", "edit: delete this key"),
    bind("e", Action::own(&MetadataAction::Save), "save to file", "save this value, such as the chat template, to a file"),
    bind("L", Action::own(&MetadataAction::Load), "load", "edit: load this value, such as the chat template, from a file"),
]};

#[derive(Clone, Copy)]
enum MetadataAction {
    Change,
    Add,
    Delete,
    Save,
    Load,
}

impl ScreenCommand for MetadataAction {}

type KeyValue = Arc<(Name, Value)>;

/// The cursor and the search text of a pane.
#[derive(Default, Clone)]
struct PanePosition {
    cursor: Cursor,
    search: String,
}

struct MetadataScreen {
    checkpoint: Arc<Checkpoint>,
    items: Vec<KeyValue>,
    tokenizer_keys: TokenizerKeys,
    /// The indices of the items that match the search.
    shown: Vec<usize>,
    keys: PanePosition,
    value: PanePosition,
    /// The key that the cursor should go to, once it is listed.
    wanted: Option<Name>,
}

/// The keys of the tokenizer's files, which take a while to read.
enum TokenizerKeys {
    NotAsked,
    Loading(Arc<OnceLock<Vec<KeyValue>>>),
    Listed,
}

impl MetadataScreen {
    fn new(checkpoint: Arc<Checkpoint>) -> Self {
        let items: Vec<KeyValue> = checkpoint.flat_listing().0.into_iter().map(Arc::new).collect();
        let shown = (0..items.len()).collect();
        Self {
            checkpoint,
            items,
            tokenizer_keys: TokenizerKeys::NotAsked,
            shown,
            keys: PanePosition::default(),
            value: PanePosition::default(),
            wanted: None,
        }
    }

    fn current(&self) -> Option<&KeyValue> {
        self.shown.get(self.keys.cursor.at).map(|&index| &self.items[index])
    }

    /// Switches to another model, or another edit of this one. The cursor stays on its key, or goes to the one just
    /// set.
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

    fn navigate(&mut self, action: Action, context: &UpdateContext) {
        if context.focus == Pane::Detail {
            return self.value.cursor.scroll(action, context.pane_size.rows, context.pane_size.len);
        }
        let before = self.keys.cursor.at;
        self.keys.cursor.apply(action, context.pane_size.rows, self.shown.len());
        if self.keys.cursor.at != before {
            self.value = PanePosition::default();
            self.wanted = None;
        }
    }

    fn run_command(&self, command: MetadataAction, context: &mut UpdateContext) {
        let checkpoint = &self.checkpoint;
        match (command, self.current().map(|item| &**item)) {
            (MetadataAction::Add, _) => context.open(edit::key::add_form(checkpoint)),
            (_, None) => {}
            (MetadataAction::Change, Some((key, value))) => match edit::key::as_typed(value) {
                Some(text) => context.open(edit::key::change_form(checkpoint, key, &text)),
                None => context.say(
                    "This is more than a line: e saves it to a file, and L loads it back",
                    theme::ACCENT,
                ),
            },
            (MetadataAction::Delete, Some((key, _))) => {
                context.launch(staging::stage(checkpoint, Change::Unset { key: key.to_string() }))
            }
            (MetadataAction::Save, Some((key, value))) => {
                context.open(save::value_form(checkpoint, key, value))
            }
            (MetadataAction::Load, Some((key, _))) => context.open(edit::key::load_form(checkpoint, key)),
        }
    }
}

impl Screen for MetadataScreen {
    fn sync(&mut self, workspace: &Workspace) {
        if workspace.model().checkpoint.id != self.checkpoint.id {
            self.move_to(workspace.model().checkpoint.clone());
        }
        if let TokenizerKeys::Loading(loading) = &self.tokenizer_keys
            && let Some(items) = loading.get()
        {
            self.items.extend(items.iter().cloned());
            self.tokenizer_keys = TokenizerKeys::Listed;
            self.list();
        }
        // Until the tokenizer's keys are listed, the cursor may be on one of them, so it is not clamped.
        if matches!(self.tokenizer_keys, TokenizerKeys::Listed) {
            self.keys.cursor.at = self.keys.cursor.at.min(self.shown.len().saturating_sub(1));
        }
    }

    fn entered(&mut self, context: &mut UpdateContext) {
        if matches!(self.tokenizer_keys, TokenizerKeys::Listed) {
            return;
        }
        let (checkpoint, loading) = (self.checkpoint.clone(), Arc::new(OnceLock::new()));
        self.tokenizer_keys = TokenizerKeys::Loading(loading.clone());
        let job = Job::at_once("read the tokenizer", move |_| {
            loading.get_or_init(|| checkpoint.late_listing().0.0.into_iter().map(Arc::new).collect());
            Ok(JobOutcome::Nothing)
        });
        context.launch(JobRequest::reading(job, 0));
    }

    fn keys(&self) -> Vec<&'static Section> {
        vec![&KEYS]
    }

    fn act(&mut self, action: Action, context: &mut UpdateContext) {
        match action.as_own() {
            Some(command) => self.run_command(command, context),
            None => self.navigate(action, context),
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
        let searched = PanePosition { cursor: Cursor::default(), search: text.into() };
        if pane == Pane::Detail {
            self.value = searched;
            return Ok(());
        }
        // Leaving a search keeps the key that it found.
        self.wanted = self.current().filter(|_| text.is_empty()).map(|item| item.0.clone());
        self.keys = searched;
        self.value = PanePosition::default();
        self.list();
        Ok(())
    }

    fn text_under_cursor(&self, _: &Workspace, pane: Pane) -> Option<String> {
        let (key, value) = &**self.current()?;
        Some(if pane == Pane::Detail { value.to_string() } else { key.to_string() })
    }

    fn draw(&self, context: &ViewContext, canvas: &mut Canvas, area: Rect) {
        let panes = context.panes(area, 55);
        if let Some(area) = panes.list {
            self.draw_keys(canvas, area);
        }
        if let Some(area) = panes.detail {
            self.draw_value(canvas, area);
        }
    }
}
