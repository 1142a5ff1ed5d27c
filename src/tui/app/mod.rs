//! All the state of the explorer, and what can be read from it.

mod ui_state;

pub use ui_state::UiState;

use std::sync::Arc;

use ratatui::style::Style;

use super::dialogs::{Dialog, picker};
use super::events::action::Pane;
use super::events::effect::{Effect, JobKind};
use super::events::keymap::{self, Binding, Section};
use super::widgets::input::Input;
use crate::engine::Ticket;
use crate::importance::ImportanceMatrix;
use crate::request::reading::Reading;

#[derive(Default)]
pub struct App {
    pub reading: Reading,
    /// The importance matrix from the command line, which applies once the first model is opened.
    pub first_importance: Option<Arc<ImportanceMatrix>>,
    /// The workspace and its screens. It is `None` until a model is open.
    pub ui: Option<UiState>,
    /// The open dialogs, with the topmost last.
    pub dialogs: Vec<Dialog>,
    pub prompt: Option<Prompt>,
    /// A message that the footer shows until the next key.
    pub message: Option<(String, Style)>,
    /// The key just pressed, if only a change on the screen can tell the user that it did something.
    pub unanswered_key: Option<&'static Binding>,
    /// The jobs that the Jobs dialog lists, newest first.
    pub jobs: Vec<Ticket>,
    /// The jobs that are writing a file.
    pub writers: Vec<(Ticket, JobKind)>,
    pub effects: Vec<Effect>,
}

/// A line that is typed in the footer.
pub struct Prompt {
    pub asks: Question,
    pub input: Input,
    pub error_text: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Question {
    /// A search or filter, which is applied as it is typed.
    Search,
    Index,
    Size,
}

impl Prompt {
    pub fn asking(asks: Question) -> Self {
        Self { asks, input: Input::default(), error_text: None }
    }
}

impl App {
    /// Returns the pane that keys go to.
    pub fn active_pane(&self) -> Pane {
        match &self.ui {
            Some(ui) if self.dialogs.is_empty() => ui.focus,
            _ => Pane::Dialog,
        }
    }

    /// Returns the job that the footer shows and `x` cancels: the oldest that is not over.
    pub fn running_job(&self) -> Option<&Ticket> {
        self.jobs.iter().rfind(|job| !job.is_over())
    }

    /// Returns the key bindings that apply now. If two sections bind a key, the earlier one wins.
    pub fn keys(&self) -> Vec<&'static Section> {
        match &self.ui {
            _ if matches!(self.dialogs.last(), Some(Dialog::Picker(_))) => {
                vec![&picker::KEYS, &keymap::DIALOG]
            }
            _ if !self.dialogs.is_empty() => vec![&keymap::DIALOG],
            Some(ui) => ui.keys(),
            None => vec![&keymap::EVERYWHERE],
        }
    }
}
