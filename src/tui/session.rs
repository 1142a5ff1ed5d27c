//! The explorer joined to its engine, with no terminal: events in, frames out.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use ratatui::buffer::{Buffer, Cell};
use ratatui::layout::{Position, Rect};

use super::action::Action;
use super::app::App;
use super::canvas::{Canvas, Drawn};
use super::dialogs::Dialog;
use super::dialogs::picker::Picker;
use super::effect::{Effect, Outcome};
use super::theme::Colors;
use super::update::Message;
use super::{keymap, opening, view};
use crate::engine::{self, Engine, Ticket};
use crate::error::{Error, Result};
use crate::importance::ImportanceMatrix;
use crate::request::reading::Reading;

pub enum Event {
    Input(crossterm::event::Event),
    /// An input that has waited for a change to the model, and is now due.
    Held(crossterm::event::Event),
    Engine(engine::Event<Outcome>),
    Tick,
    Request(Request),
}

/// What only the owner of the terminal can do.
#[derive(Debug, PartialEq)]
pub enum Request {
    Copy(String),
    Suspend,
    /// After something else may have written to the terminal.
    Restart,
    Quit,
}

/// A drawn frame, and where the caret of a text field stands in it.
pub type Picture = (Buffer, Option<Position>);

pub struct Session {
    app: App,
    engine: Engine<Outcome>,
    colors: Colors,
    drawn: Drawn,
    /// The last frame without its footer, to tell whether a key changed anything.
    last_frame: Vec<Cell>,
    /// Jobs whose end has not been taken in.
    unfinished: usize,
    /// The changes to a model that are being made, and the inputs that wait for them.
    changes: Vec<Ticket>,
    held: VecDeque<crossterm::event::Event>,
    sender: Sender<Event>,
    events: Receiver<Event>,
}

impl Session {
    pub fn open(
        addresses: &[OsString],
        reading: &Reading,
        importance: Option<ImportanceMatrix>,
        colors: Colors,
    ) -> Result<Self> {
        let importance = importance.map(Arc::new);
        let mut app =
            App { reading: reading.clone(), first_importance: importance.clone(), ..App::default() };
        match opening::open(addresses, reading, importance) {
            Ok(_) if addresses.is_empty() => app.dialogs.push(Dialog::Picker(Picker::new())),
            Ok(opened) => app.add_opened(opened),
            Err(Error::Several { folder, choices }) if addresses.len() == 1 => {
                app.dialogs.push(Dialog::Picker(Picker::among(&folder, &choices)))
            }
            Err(cause) => return Err(cause),
        }
        let (sender, events) = mpsc::channel();
        let notify = sender.clone();
        let engine = Engine::new(move |event| _ = notify.send(Event::Engine(event)))?;
        let mut session = Self {
            app,
            engine,
            colors,
            drawn: Drawn::default(),
            last_frame: Vec::new(),
            unfinished: 0,
            changes: Vec::new(),
            held: VecDeque::new(),
            sender,
            events,
        };
        session.handle(Event::Tick);
        Ok(session)
    }

    pub fn sender(&self) -> Sender<Event> {
        self.sender.clone()
    }

    pub fn next_event(&mut self, patience: Duration) -> Option<Event> {
        if self.changes.is_empty()
            && let Some(input) = self.held.pop_front()
        {
            return Some(Event::Held(input));
        }
        self.events.recv_timeout(patience).ok()
    }

    /// Whether a preview in the last frame has no answer yet.
    pub fn is_waiting(&self) -> bool {
        self.drawn.is_waiting
    }

    pub fn is_busy(&self) -> bool {
        self.is_waiting() || self.unfinished > 0 || !self.held.is_empty()
    }

    /// Looks at the open files. Returns whether any has just turned out to be changed.
    pub fn notice_changes(&mut self) -> bool {
        self.app.notice_changes()
    }

    pub fn handle(&mut self, event: Event) -> Vec<Request> {
        let message = match event {
            Event::Input(input) if self.must_hold(&input) => {
                self.held.push_back(input);
                return Vec::new();
            }
            Event::Input(input) | Event::Held(input) => Message::Input(input),
            Event::Engine(engine::Event::Finished(ticket, outcome)) => {
                self.unfinished -= 1;
                self.changes.retain(|change| *change != ticket);
                Message::Finished(ticket, outcome)
            }
            Event::Engine(engine::Event::Answered) => return Vec::new(),
            Event::Tick => Message::Tick,
            Event::Request(request) => return vec![request],
        };
        let mut requests = Vec::new();
        for effect in self.app.update(message, &self.drawn) {
            match effect {
                Effect::Run(job) => {
                    self.unfinished += 1;
                    self.engine.jobs.submit(job);
                }
                Effect::HoldKeys(change) => self.changes.push(change),
                Effect::Copy(text) => requests.push(Request::Copy(text)),
                Effect::Suspend => requests.push(Request::Suspend),
                Effect::Quit => requests.push(Request::Quit),
            }
        }
        requests
    }

    /// Whether `input` has to wait for a change, or behind others that did. The key that interrupts never waits.
    fn must_hold(&self, input: &crossterm::event::Event) -> bool {
        let action =
            input.as_key_event().and_then(|key| keymap::lookup(&[&keymap::EVERYWHERE], &keymap::name(key)));
        let is_changing = !self.changes.is_empty() || !self.held.is_empty();
        is_changing && !matches!(action, Some(Action::Interrupt))
    }

    /// Draws a frame, and sets the engine to work on what that frame lacks.
    pub fn render(&mut self, area: Rect) -> Picture {
        let picture = self.draw(area);
        let cells = &picture.0.content;
        let above_footer = &cells[..cells.len().saturating_sub(area.width.into())];
        if let Some(binding) = self.app.unanswered_key.take()
            && above_footer == self.last_frame
            && !self.drawn.is_waiting
        {
            self.app.explain_idle_key(binding);
            return self.draw(area);
        }
        above_footer.clone_into(&mut self.last_frame);
        picture
    }

    fn draw(&mut self, area: Rect) -> Picture {
        let mut buffer = Buffer::empty(area);
        let mut canvas = Canvas::new(&mut buffer, &self.engine.previews, self.colors, self.app.active_pane());
        view::draw(&self.app, &mut canvas, area);
        self.drawn = canvas.drawn;
        self.engine.previews.pursue(std::mem::take(&mut self.drawn.wants));
        self.colors.reduce(&mut buffer);
        (buffer, self.drawn.caret)
    }
}
