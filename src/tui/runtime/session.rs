//! The explorer joined to its engine, with no terminal: events in, frames out.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use ratatui::buffer::{Buffer, Cell};
use ratatui::layout::{Position, Rect};

use crate::engine::{self, Engine, Ticket};
use crate::error::{Error, Result};
use crate::importance::ImportanceMatrix;
use crate::request::reading::Reading;
use crate::tui::app::App;
use crate::tui::dialogs::Dialog;
use crate::tui::dialogs::picker::Picker;
use crate::tui::drawing::canvas::{Canvas, Drawn};
use crate::tui::drawing::theme::Colors;
use crate::tui::events::action::Action;
use crate::tui::events::effect::{Effect, JobOutcome};
use crate::tui::events::keymap;
use crate::tui::update::AppMessage;
use crate::tui::view;
use crate::tui::workspace::opening;

pub enum SessionEvent {
    Input(crossterm::event::Event),
    /// An input that has waited for a change to the model, and is now due.
    Held(crossterm::event::Event),
    Engine(engine::Event<JobOutcome>),
    Tick,
    Request(TerminalRequest),
}

/// What only the owner of the terminal can do.
#[derive(Debug, PartialEq)]
pub enum TerminalRequest {
    Copy(String),
    Suspend,
    /// Sets the terminal up again and redraws, after something else may have written to it.
    Restart,
    Quit,
}

/// A drawn frame, and where the caret of a text field stands in it.
pub type DrawnFrame = (Buffer, Option<Position>);

pub struct Session {
    app: App,
    engine: Engine<JobOutcome>,
    colors: Colors,
    drawn: Drawn,
    /// The last frame without its footer, to tell whether a key changed anything.
    last_frame: Vec<Cell>,
    /// The number of submitted jobs whose results have not been handled yet.
    unfinished: usize,
    /// The running jobs that change a model. While there are any, input waits in `held`.
    changes: Vec<Ticket>,
    held: VecDeque<crossterm::event::Event>,
    sender: Sender<SessionEvent>,
    events: Receiver<SessionEvent>,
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
        let engine = Engine::new(move |event| _ = notify.send(SessionEvent::Engine(event)))?;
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
        session.handle(SessionEvent::Tick);
        Ok(session)
    }

    pub fn sender(&self) -> Sender<SessionEvent> {
        self.sender.clone()
    }

    pub fn next_event(&mut self, timeout: Duration) -> Option<SessionEvent> {
        if self.changes.is_empty()
            && let Some(input) = self.held.pop_front()
        {
            return Some(SessionEvent::Held(input));
        }
        self.events.recv_timeout(timeout).ok()
    }

    /// Returns whether a preview in the last frame has no answer yet.
    pub fn is_waiting(&self) -> bool {
        self.drawn.is_waiting
    }

    pub fn is_busy(&self) -> bool {
        self.is_waiting() || self.unfinished > 0 || !self.held.is_empty()
    }

    /// Checks the open files. Returns whether a change was newly found.
    pub fn notice_changes(&mut self) -> bool {
        self.app.notice_changes()
    }

    pub fn handle(&mut self, event: SessionEvent) -> Vec<TerminalRequest> {
        let message = match event {
            SessionEvent::Input(input) if self.must_hold(&input) => {
                self.held.push_back(input);
                return Vec::new();
            }
            SessionEvent::Input(input) | SessionEvent::Held(input) => AppMessage::Input(input),
            SessionEvent::Engine(engine::Event::Finished(ticket, outcome)) => {
                self.unfinished -= 1;
                self.changes.retain(|change| *change != ticket);
                AppMessage::Finished(ticket, outcome)
            }
            SessionEvent::Engine(engine::Event::Answered) => return Vec::new(),
            SessionEvent::Tick => AppMessage::Tick,
            SessionEvent::Request(request) => return vec![request],
        };
        let mut requests = Vec::new();
        for effect in self.app.update(message, &self.drawn) {
            match effect {
                Effect::Run(job) => {
                    self.unfinished += 1;
                    self.engine.jobs.submit(job);
                }
                Effect::HoldKeys(change) => self.changes.push(change),
                Effect::Copy(text) => requests.push(TerminalRequest::Copy(text)),
                Effect::Suspend => requests.push(TerminalRequest::Suspend),
                Effect::Quit => requests.push(TerminalRequest::Quit),
            }
        }
        requests
    }

    /// Returns whether `input` has to wait for a change, or behind others that did. The key that interrupts never
    /// waits.
    fn must_hold(&self, input: &crossterm::event::Event) -> bool {
        let action =
            input.as_key_event().and_then(|key| keymap::lookup(&[&keymap::EVERYWHERE], &keymap::name(key)));
        let is_changing = !self.changes.is_empty() || !self.held.is_empty();
        is_changing && !matches!(action, Some(Action::Interrupt))
    }

    /// Draws a frame, and starts the previews that it asked for and that have no answer yet.
    pub fn render(&mut self, area: Rect) -> DrawnFrame {
        let drawn_frame = self.draw(area);
        let cells = &drawn_frame.0.content;
        let above_footer = &cells[..cells.len().saturating_sub(area.width.into())];
        if let Some(binding) = self.app.unanswered_key.take()
            && above_footer == self.last_frame
            && !self.drawn.is_waiting
        {
            self.app.explain_unused_key(binding);
            return self.draw(area);
        }
        above_footer.clone_into(&mut self.last_frame);
        drawn_frame
    }

    fn draw(&mut self, area: Rect) -> DrawnFrame {
        let mut buffer = Buffer::empty(area);
        let mut canvas = Canvas::new(&mut buffer, &self.engine.previews, self.colors, self.app.active_pane());
        view::draw(&self.app, &mut canvas, area);
        self.drawn = canvas.drawn;
        self.engine.previews.pursue(std::mem::take(&mut self.drawn.wants));
        self.colors.reduce(&mut buffer);
        (buffer, self.drawn.caret)
    }
}
