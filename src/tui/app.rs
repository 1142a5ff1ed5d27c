//! All the state of the explorer, and what can be read from it.

use std::sync::Arc;

use ratatui::style::Style;

use super::action::{Aspect, Pane, Screen};
use super::dialogs::Dialog;
use super::effect::Effect;
use super::inspector::{Inspector, Target};
use super::keymap::Context;
use super::model::Model;
use super::screens::compare::CompareScreen;
use super::widgets::input::Input;
use crate::checkpoint::{Checkpoint, Options};
use crate::engine::Ticket;

#[derive(Default)]
pub struct App {
    pub options: Options,
    pub models: Vec<Model>,
    pub current: usize,
    pub compare: Option<CompareScreen>,
    pub screen: Screen,
    pub focus: Pane,
    pub is_enlarged: bool,
    pub inspector: Inspector,
    /// Topmost last.
    pub dialogs: Vec<Dialog>,
    pub prompt: Option<Prompt>,
    /// In the footer until the next key.
    pub message: Option<(String, Style)>,
    /// Newest first.
    pub jobs: Vec<Ticket>,
    /// The jobs that are writing a file.
    pub writers: Vec<Ticket>,
    /// The first of two tensors to compare.
    pub pinned: Option<(Arc<Checkpoint>, usize)>,
    pub effects: Vec<Effect>,
}

/// A line that is typed in the footer.
pub struct Prompt {
    pub is_index: bool,
    pub input: Input,
    pub complaint: Option<String>,
}

/// What the inspector shows on `screen`. It borrows only these fields, so the inspector can change.
pub fn target<'a>(
    screen: Screen,
    model: Option<&'a Model>,
    compare: Option<&'a CompareScreen>,
    side: usize,
) -> Option<Target<'a>> {
    match screen {
        Screen::Tensors => model?.target(),
        Screen::Compare => {
            let compare = compare.filter(|compare| compare.is_list() && compare.stale.is_none())?;
            Target::of_pair(&compare.comparison, compare.current()?, side)
        }
        _ => None,
    }
}

impl App {
    pub fn model(&self) -> Option<&Model> {
        self.models.get(self.current)
    }

    pub fn model_mut(&mut self) -> Option<&mut Model> {
        self.models.get_mut(self.current)
    }

    pub fn target(&self) -> Option<Target<'_>> {
        target(self.screen, self.model(), self.compare.as_ref(), self.inspector.side)
    }

    /// Whether a second pane can take the focus.
    pub fn has_detail(&self) -> bool {
        self.target().is_some()
            || self.screen == Screen::Metadata
                && self.model().is_some_and(|model| model.metadata.current().is_some())
    }

    /// The pane that keys go to.
    pub fn active_pane(&self) -> Pane {
        if self.dialogs.is_empty() { self.focus } else { Pane::Dialog }
    }

    /// The job that the footer shows and `x` cancels: the oldest that is not over.
    pub fn running_job(&self) -> Option<&Ticket> {
        self.jobs.iter().rfind(|job| !job.is_over())
    }

    /// Which keys apply; earlier contexts win.
    pub fn contexts(&self) -> Vec<Context> {
        if !self.dialogs.is_empty() {
            return vec![Context::Dialog];
        }
        let is_inside = self.focus == Pane::Detail;
        let inspector = if self.target().is_some() { self.inspector.contexts(is_inside) } else { Vec::new() };
        let own = match (self.screen, self.compare.as_ref().map(|compare| compare.aspect)) {
            (Screen::Tensors, _) if is_inside => {
                [inspector, vec![Context::Models, Context::Tensors]].concat()
            }
            (Screen::Tensors, _) => [vec![Context::Tensors, Context::Models], inspector].concat(),
            (Screen::Map, _) => vec![Context::Map, Context::Models],
            (Screen::Metadata, _) => vec![Context::Metadata, Context::Models],
            (Screen::Check, _) => vec![Context::Check, Context::Models],
            (Screen::Compare, None) => vec![Context::Models],
            (Screen::Compare, Some(Aspect::Map)) => vec![Context::Map, Context::Compare, Context::Models],
            (Screen::Compare, _) if is_inside => {
                [vec![Context::Pair], inspector, vec![Context::Compare, Context::Models]].concat()
            }
            (Screen::Compare, _) => {
                [vec![Context::Compare, Context::Pair], inspector, vec![Context::Models]].concat()
            }
        };
        [own, vec![Context::Everywhere]].concat()
    }
}
