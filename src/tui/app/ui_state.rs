//! The workspace with its screens, once there is a model to look at.

use crate::error::Result;
use crate::tui::drawing::canvas::PaneSize;
use crate::tui::events::action::{Action, Pane};
use crate::tui::events::effect::JobRequest;
use crate::tui::events::keymap::{self, Section};
use crate::tui::inspector::{Inspector, Target};
use crate::tui::screens;
use crate::tui::screens::screen::{Intent, Screen, ScreenInfo, ScreenScope, UpdateContext, ViewContext};
use crate::tui::workspace::Workspace;

pub struct UiState {
    pub workspace: Workspace,
    pub inspector: Inspector,
    pub focus: Pane,
    pub is_enlarged: bool,
    /// The index of the current screen in `screens::ALL`.
    shown: usize,
    screen: Box<dyn Screen>,
    /// The other screens that have been shown, indexed like `screens::ALL`. They keep their state while hidden.
    hidden_screens: Vec<Option<Box<dyn Screen>>>,
}

impl UiState {
    pub fn new(workspace: Workspace) -> Self {
        Self {
            inspector: Inspector::default(),
            focus: Pane::List,
            is_enlarged: false,
            shown: screens::TENSORS,
            screen: (screens::ALL[screens::TENSORS].make)(&workspace),
            hidden_screens: screens::ALL.iter().map(|_| None).collect(),
            workspace,
        }
    }

    pub fn shown(&self) -> usize {
        self.shown
    }

    pub fn screen_info(&self) -> &'static ScreenInfo {
        screens::ALL[self.shown]
    }

    pub fn screen(&self) -> &dyn Screen {
        &*self.screen
    }

    pub fn context(&self) -> ViewContext<'_> {
        ViewContext {
            workspace: &self.workspace,
            inspector: &self.inspector,
            focus: self.focus,
            is_enlarged: self.is_enlarged,
        }
    }

    pub fn target(&self) -> Option<Target<'_>> {
        self.screen.target(&self.workspace, self.inspector.side)
    }

    /// Returns whether a second pane can take the focus.
    pub fn has_detail(&self) -> bool {
        self.screen.has_own_detail() || self.target().is_some()
    }

    pub fn is_in_inspector(&self) -> bool {
        self.focus == Pane::Detail && !self.screen.has_own_detail()
    }

    /// Returns the key bindings that apply now. If two sections bind a key, the earlier one wins.
    pub fn keys(&self) -> Vec<&'static Section> {
        if self.screen.is_typing() {
            return self.screen.keys();
        }
        let is_inside = self.is_in_inspector();
        let inspector = self.target().map(|target| self.inspector.keys(&target)).unwrap_or_default();
        let mut models = vec![&keymap::MODELS];
        if self.screen_info().scope == ScreenScope::Model {
            models.push(&keymap::CHANGES);
        }
        let ordered = if is_inside {
            [inspector, self.screen.keys(), models]
        } else {
            [self.screen.keys(), models, inspector]
        };
        [ordered.concat(), vec![&screens::KEYS, &keymap::EVERYWHERE]].concat()
    }

    pub fn show(&mut self, place: usize) -> Vec<Intent> {
        if place != self.shown {
            let next = self.hidden_screens[place]
                .take()
                .unwrap_or_else(|| (screens::ALL[place].make)(&self.workspace));
            self.hidden_screens[self.shown] = Some(std::mem::replace(&mut self.screen, next));
            self.shown = place;
            self.focus = Pane::List;
        }
        self.sync();
        self.update_screen(PaneSize::default(), |screen, context| screen.entered(context))
    }

    /// Brings the screen, the inspector and the focus in line with the workspace.
    pub fn sync(&mut self) {
        self.workspace.model_mut().widen_to_wanted();
        self.screen.sync(&self.workspace);
        if let Some(entry) = self.screen.current_entry() {
            let model = self.workspace.model_mut();
            model.current = Some(entry);
            model.wanted = None;
        }
        if let Some(target) = self.screen.target(&self.workspace, self.inspector.side) {
            self.inspector.follow(&target);
        }
        if !self.has_detail() {
            self.focus = Pane::List;
        }
    }

    /// Calls `act` with the current screen and an update context. Returns the intents that the screen added.
    pub fn update_screen(
        &mut self,
        pane_size: PaneSize,
        act: impl FnOnce(&mut dyn Screen, &mut UpdateContext),
    ) -> Vec<Intent> {
        let mut context = UpdateContext {
            workspace: &mut self.workspace,
            inspector: &self.inspector,
            focus: self.focus,
            pane_size,
            intents: Vec::new(),
        };
        act(&mut *self.screen, &mut context);
        context.intents
    }

    /// Passes `action` to the inspector. Returns a job if the action needs one, such as a search for a value.
    pub fn inspect(&mut self, action: Action, pane_size: PaneSize) -> Option<JobRequest> {
        let target = self.screen.target(&self.workspace, self.inspector.side)?;
        if let Some(sibling) = self.inspector.sibling_for(action, &target, pane_size) {
            self.workspace.model_mut().wanted = Some(sibling);
            return None;
        }
        self.inspector.apply(action, &target, pane_size)
    }

    pub fn go_to_index(&mut self, index: &str) -> Result<()> {
        match self.screen.target(&self.workspace, self.inspector.side) {
            Some(target) => self.inspector.go_to(&target, index),
            None => Ok(()),
        }
    }

    pub fn set_size(&mut self, text: &str) -> Result<()> {
        self.screen.set_size(text)
    }

    /// Returns the search text of the focused pane, or `None` if that pane has no search.
    pub fn search(&self) -> Option<&str> {
        if self.is_in_inspector() { self.inspector.search() } else { self.screen.search(self.focus) }
    }

    pub fn set_search(&mut self, text: &str) -> Result<()> {
        if self.is_in_inspector() {
            return self.inspector.set_search(text);
        }
        self.screen.set_search(self.focus, text)
    }
}
