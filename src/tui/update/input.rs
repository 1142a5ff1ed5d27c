//! Keys and clicks become actions, or text.

use crossterm::event::{Event, KeyEventKind, MouseButton, MouseEvent, MouseEventKind};

use crate::checkpoint::select::Filter;
use crate::error::Result;
use crate::tui::action::{Action, Motion, Pane, Screen};
use crate::tui::app::{self, App, Prompt};
use crate::tui::canvas::Drawn;
use crate::tui::keymap::{self, Context};
use crate::tui::widgets::input;

/// Rows for one notch of the wheel.
const WHEEL: usize = 3;

impl App {
    pub(super) fn on_input(&mut self, event: &Event, drawn: &Drawn) {
        let key = match event {
            Event::Key(key) if key.kind != KeyEventKind::Release => keymap::name(*key),
            Event::Paste(_) => String::new(),
            Event::Mouse(mouse) => return self.on_mouse(*mouse, drawn),
            _ => return,
        };
        self.message = None;
        let extent = drawn.extents[self.active_pane() as usize];
        match keymap::lookup(&[Context::Everywhere], &key) {
            Some(action @ (Action::Interrupt | Action::Suspend)) => self.act(action, drawn),
            _ if !self.dialogs.is_empty() => self.on_dialog_key(&key, event, extent),
            _ if self.prompt.is_some() => self.on_prompt_key(&key, event, drawn),
            _ => {
                keymap::lookup(&self.contexts(), &key).into_iter().for_each(|action| self.act(action, drawn))
            }
        }
    }

    fn on_mouse(&mut self, mouse: MouseEvent, drawn: &Drawn) {
        let under = drawn.hotspots.iter().rfind(|spot| spot.area.contains((mouse.column, mouse.row).into()));
        let Some(spot) = under else { return };
        let actions = match mouse.kind {
            MouseEventKind::Down(MouseButton::Left) => spot.action.into_iter().collect(),
            MouseEventKind::ScrollUp => vec![Action::Move(Motion::Up); WHEEL],
            MouseEventKind::ScrollDown => vec![Action::Move(Motion::Down); WHEEL],
            MouseEventKind::ScrollLeft => vec![Action::Move(Motion::Left)],
            MouseEventKind::ScrollRight => vec![Action::Move(Motion::Right)],
            _ => return,
        };
        (self.message, self.prompt) = (None, None);
        if let Some(pane) = spot.pane.filter(|&pane| pane != Pane::Dialog) {
            self.focus = pane;
        }
        for action in actions {
            match self.dialogs.is_empty() {
                true => self.act(action, drawn),
                false => self.act_in_dialog(action, drawn.extents[Pane::Dialog as usize]),
            }
        }
    }

    pub(super) fn start_filter(&mut self) {
        let text = match (self.screen, self.model(), &self.compare) {
            (Screen::Compare, _, Some(compare)) if compare.is_list() => compare.filter.text.clone(),
            (Screen::Metadata, Some(model), _) => model.metadata.search(self.focus).into(),
            (Screen::Tensors, Some(model), _) => model.list.filter.text.clone(),
            _ => return,
        };
        if self.screen != Screen::Metadata {
            self.focus = Pane::List;
        }
        self.prompt = Some(Prompt { is_index: false, input: text.into(), complaint: None });
    }

    pub(super) fn set_filter(&mut self, text: &str) -> Result<()> {
        match (self.screen, self.models.get_mut(self.current), &mut self.compare) {
            (Screen::Compare, _, Some(compare)) => compare.set_filter(Filter::parse(text)?),
            (Screen::Metadata, Some(model), _) => model.metadata.set_search(self.focus, text)?,
            (_, Some(model), _) => model.list.set_filter(Filter::parse(text)?),
            _ => {}
        }
        Ok(())
    }

    fn on_prompt_key(&mut self, key: &str, event: &Event, drawn: &Drawn) {
        let Some(mut prompt) = self.prompt.take() else { return };
        let outcome = match (keymap::lookup(&[Context::Dialog], key), prompt.is_index) {
            (Some(Action::Back), true) | (Some(Action::Enter | Action::Complete), false) => return,
            (Some(Action::Back), false) => return self.set_filter("").unwrap_or_default(),
            (Some(Action::Enter), true) => {
                let target = app::target(
                    self.screen,
                    self.models.get(self.current),
                    self.compare.as_ref(),
                    self.inspector.side,
                );
                let Some(Err(cause)) =
                    target.map(|target| self.inspector.go_to(&target, prompt.input.value()))
                else {
                    return;
                };
                Err(cause)
            }
            (
                Some(action @ Action::Move(Motion::Up | Motion::Down | Motion::PageUp | Motion::PageDown)),
                false,
            ) => {
                self.act(action, drawn);
                Ok(())
            }
            _ if input::edit(&mut prompt.input, event) && !prompt.is_index => {
                self.set_filter(prompt.input.value())
            }
            _ => Ok(()),
        };
        self.prompt = Some(Prompt { complaint: outcome.err().map(|cause| cause.to_string()), ..prompt });
    }
}
