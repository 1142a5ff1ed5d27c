//! Keys and clicks become actions, or text.

use crossterm::event::{Event, KeyEventKind, MouseButton, MouseEvent, MouseEventKind};

use crate::tui::app::{App, Prompt, Question};
use crate::tui::drawing::canvas::Drawn;
use crate::tui::drawing::theme;
use crate::tui::events::action::{Action, Motion, Pane};
use crate::tui::events::keymap::{self, Binding};
use crate::tui::screens::catalogue;
use crate::tui::widgets::input;

/// The number of rows that one notch of the mouse wheel scrolls.
const WHEEL: usize = 3;

/// Returns the message for a key that is not bound where it was pressed.
fn where_key_applies(key: &str) -> String {
    let sections = catalogue::chapters().into_iter().map(|chapter| chapter.section);
    let binding_it = sections.filter(|&section| keymap::binding_of(&[section], key).is_some());
    match crate::display::human::some_of(binding_it.map(|section| section.title), 3) {
        places if places.is_empty() => format!("{key} does nothing; ? lists every action"),
        places => format!("{key} does nothing here. It is a key of: {places}"),
    }
}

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
                Question::Index | Question::Size => self.on_answer_key(prompt, &key, event),
            };
        } else if let Some(binding) = keymap::binding_of(&self.keys(), &key) {
            self.act(binding.action, drawn);
            let has_own_answer = self.message.is_some() || self.prompt.is_some() || !self.effects.is_empty();
            let is_motion = matches!(binding.action, Action::Move(_));
            self.unanswered_key = Some(binding).filter(|_| !has_own_answer && !is_motion);
        } else if key.is_empty() || self.ui.as_ref().is_some_and(|ui| ui.screen().is_typing()) {
            self.take_text(event);
        } else {
            self.say(where_key_applies(&key), theme::WARNING);
        }
    }

    /// Says that the last key had nothing to act on. Call it when that key has left the screen as it was.
    pub fn explain_unused_key(&mut self, binding: &Binding) {
        self.say(format!("Nothing to do here for {}: {}", binding.first_key(), binding.help), theme::WARNING);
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
        if let (Some(ui), Some(pane @ (Pane::List | Pane::Detail))) = (&mut self.ui, spot.pane) {
            ui.focus = pane;
        }
        for action in actions {
            self.act_on_top(action, drawn);
        }
    }

    pub(super) fn start_search(&mut self) {
        let Some(ui) = &mut self.ui else { return };
        // From a view that has no search, the key means the list beside it.
        if ui.search().is_none() {
            ui.focus = Pane::List;
        }
        self.prompt =
            ui.search().map(|text| Prompt { asks: Question::Search, input: text.into(), error_text: None });
    }

    /// Handles a key in the search prompt. Returns the prompt, or `None` if the key closes it.
    fn on_search_key(
        &mut self,
        mut prompt: Prompt,
        key: &str,
        event: &Event,
        drawn: &Drawn,
    ) -> Option<Prompt> {
        let ui = self.ui.as_mut()?;
        match keymap::lookup(&[&keymap::DIALOG], key) {
            Some(end @ (Action::Enter | Action::Complete | Action::Back)) => {
                if end == Action::Back {
                    _ = ui.set_search("");
                }
                self.end_search();
                return None;
            }
            Some(action @ Action::Move(Motion::Up | Motion::Down | Motion::PageUp | Motion::PageDown)) => {
                self.act(action, drawn)
            }
            _ => {
                if input::edit(&mut prompt.input, event) {
                    prompt.error_text =
                        ui.set_search(prompt.input.value()).err().map(|cause| cause.to_string());
                }
            }
        }
        Some(prompt)
    }

    /// Handles a key in the prompt for an index or a size. Returns the prompt, or `None` if the key closes it.
    fn on_answer_key(&mut self, mut prompt: Prompt, key: &str, event: &Event) -> Option<Prompt> {
        match keymap::lookup(&[&keymap::DIALOG], key) {
            Some(Action::Back) => return None,
            Some(Action::Enter) => {
                let (ui, text) = (self.ui.as_mut()?, prompt.input.value());
                let taken =
                    if prompt.asks == Question::Size { ui.set_size(text) } else { ui.go_to_index(text) };
                prompt.error_text = Some(taken.err()?.to_string());
            }
            _ => {
                input::edit(&mut prompt.input, event);
                prompt.error_text = None;
            }
        }
        Some(prompt)
    }
}
