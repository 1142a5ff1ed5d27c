//! Keys and clicks become actions, or text.

use crossterm::event::{Event, KeyEventKind, MouseButton, MouseEvent, MouseEventKind};

use crate::tui::action::{Action, Motion, Pane};
use crate::tui::app::{App, Prompt, Question};
use crate::tui::canvas::Drawn;
use crate::tui::keymap;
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
        if let Some(action @ (Action::Interrupt | Action::Suspend)) =
            keymap::lookup(&[&keymap::EVERYWHERE], &key)
        {
            self.act(action, drawn);
        } else if !self.dialogs.is_empty() {
            self.on_dialog_key(&key, event, drawn);
        } else if let Some(prompt) = self.prompt.take() {
            self.prompt = match prompt.asks {
                Question::Search => self.on_search_key(prompt, &key, event, drawn),
                Question::Index => self.on_index_key(prompt, &key, event),
            };
        } else if let Some(action) = keymap::lookup(&self.keys(), &key) {
            self.act(action, drawn);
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
        self.message = None;
        self.prompt = None;
        if let (Some(desk), Some(pane @ (Pane::List | Pane::Detail))) = (&mut self.desk, spot.pane) {
            desk.focus = pane;
        }
        for action in actions {
            if self.dialogs.is_empty() {
                self.act(action, drawn);
            } else {
                self.act_in_dialog(action, drawn);
            }
        }
    }

    pub(super) fn start_search(&mut self) {
        let Some(desk) = &mut self.desk else { return };
        // From a view that has no search, the key means the list beside it.
        if desk.search().is_none() {
            desk.focus = Pane::List;
        }
        self.prompt =
            desk.search().map(|text| Prompt { asks: Question::Search, input: text.into(), complaint: None });
    }

    /// Returns the prompt, unless the key ends it.
    fn on_search_key(
        &mut self,
        mut prompt: Prompt,
        key: &str,
        event: &Event,
        drawn: &Drawn,
    ) -> Option<Prompt> {
        let desk = self.desk.as_mut()?;
        match keymap::lookup(&[&keymap::DIALOG], key) {
            Some(Action::Enter | Action::Complete) => return None,
            Some(Action::Back) => {
                _ = desk.set_search("");
                return None;
            }
            Some(action @ Action::Move(Motion::Up | Motion::Down | Motion::PageUp | Motion::PageDown)) => {
                self.act(action, drawn)
            }
            _ => {
                if input::edit(&mut prompt.input, event) {
                    prompt.complaint =
                        desk.set_search(prompt.input.value()).err().map(|cause| cause.to_string());
                }
            }
        }
        Some(prompt)
    }

    /// Returns the prompt, unless the key ends it.
    fn on_index_key(&mut self, mut prompt: Prompt, key: &str, event: &Event) -> Option<Prompt> {
        match keymap::lookup(&[&keymap::DIALOG], key) {
            Some(Action::Back) => return None,
            Some(Action::Enter) => match self.desk.as_mut()?.go_to_index(prompt.input.value()) {
                Ok(()) => return None,
                Err(cause) => prompt.complaint = Some(cause.to_string()),
            },
            _ => {
                input::edit(&mut prompt.input, event);
                prompt.complaint = None;
            }
        }
        Some(prompt)
    }
}
