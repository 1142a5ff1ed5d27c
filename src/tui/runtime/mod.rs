//! The loop: take in all waiting events, then draw once.

pub mod session;
mod terminal;

use std::io::{self, BufWriter, Stdout};
use std::ops::ControlFlow;
use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};

use crossterm::clipboard::CopyToClipboard;
use ratatui::Terminal;
use ratatui::backend::CrosstermBackend;

use crate::engine::signals;
use crate::error::Result;
use session::{DrawnFrame, Session, SessionEvent, TerminalRequest};

/// How long a frame waits for its previews, so that quick ones never flicker.
const GRACE: Duration = Duration::from_millis(6);
/// The time between frames while work runs.
const TICK: Duration = Duration::from_millis(100);
/// The time between checks of the open files while the explorer is idle.
const WATCH: Duration = Duration::from_secs(2);
/// Room for a whole frame, so that it reaches the terminal in one write.
const FRAME_BYTES: usize = 1 << 20;

pub fn run(mut session: Session) -> Result<()> {
    terminal::leave_on_panic();
    signals::on_termination(|| {
        // Keep the lock until the process ends, so that no more frames are drawn.
        std::mem::forget(io::stdout().lock());
        terminal::leave();
    })?;
    let outcome = serve(&mut session);
    signals::clean_up();
    terminal::leave();
    // The system frees a large model faster than its destructors would.
    std::mem::forget(session);
    outcome
}

fn serve(session: &mut Session) -> Result<()> {
    terminal::enter()?;
    let output = BufWriter::with_capacity(FRAME_BYTES, io::stdout());
    let terminal = Terminal::new(CrosstermBackend::new(output))?;
    listen_to_signals(session.sender())?;
    listen_to_keys(session.sender())?;
    let mut runtime = Runtime { session, terminal, is_suspended: false, last_tick: Instant::now() };
    let mut event = None;
    while let Some(drawn_frame) = runtime.catch_up(event)? {
        runtime.show(drawn_frame)?;
        event = Some(runtime.wait_for_event());
    }
    Ok(())
}

struct Runtime<'a> {
    session: &'a mut Session,
    terminal: Terminal<CrosstermBackend<BufWriter<Stdout>>>,
    is_suspended: bool,
    last_tick: Instant,
}

impl Runtime<'_> {
    /// Handles `next` and the events queued behind it. Returns the resulting frame, or `None` to quit.
    fn catch_up(&mut self, mut next: Option<SessionEvent>) -> Result<Option<DrawnFrame>> {
        let began = Instant::now();
        loop {
            if let Some(event) = next
                && self.handle(event)?.is_break()
            {
                return Ok(None);
            }
            // Render after each event, since the next key depends on what is in view.
            let drawn_frame = self.session.render(self.terminal.size()?.into());
            // A flood of events must not keep the screen from changing.
            if began.elapsed() >= TICK {
                return Ok(Some(drawn_frame));
            }
            let grace = if self.session.is_waiting() { GRACE } else { Duration::ZERO };
            next = self.session.next_event(grace.saturating_sub(began.elapsed()));
            if next.is_none() {
                return Ok(Some(drawn_frame));
            }
        }
    }

    fn handle(&mut self, event: SessionEvent) -> Result<ControlFlow<()>> {
        for request in self.session.handle(event) {
            match request {
                TerminalRequest::Copy(text) => {
                    crossterm::execute!(io::stdout(), CopyToClipboard::to_clipboard_from(text))?
                }
                TerminalRequest::Suspend => self.is_suspended = suspend(),
                TerminalRequest::Restart => self.restart()?,
                TerminalRequest::Quit => return Ok(ControlFlow::Break(())),
            }
        }
        Ok(ControlFlow::Continue(()))
    }

    fn restart(&mut self) -> Result<()> {
        terminal::leave();
        terminal::enter()?;
        // Forgets the last frame, so that the next is drawn whole.
        self.terminal.swap_buffers();
        self.is_suspended = false;
        Ok(())
    }

    fn show(&mut self, (buffer, caret): DrawnFrame) -> Result<()> {
        if self.is_suspended {
            return Ok(());
        }
        self.terminal.draw(|frame| {
            // After a resize in between, its event brings a frame of the right size.
            if frame.area() != buffer.area {
                return;
            }
            *frame.buffer_mut() = buffer;
            if let Some(caret) = caret {
                frame.set_cursor_position(caret);
            }
        })?;
        Ok(())
    }

    /// Blocks until there is an event. Meanwhile it checks the open files, and sends ticks while work runs.
    fn wait_for_event(&mut self) -> SessionEvent {
        loop {
            let timeout = if self.session.is_busy() { TICK } else { WATCH };
            let event = self.session.next_event(timeout);
            if self.last_tick.elapsed() >= TICK {
                self.tick();
            }
            if let Some(event) = event {
                return event;
            }
        }
    }

    fn tick(&mut self) {
        self.last_tick = Instant::now();
        let has_changed = self.session.notice_changes();
        if has_changed || self.session.is_busy() {
            _ = self.session.sender().send(SessionEvent::Tick);
        }
    }
}

#[cfg(unix)]
fn listen_to_signals(sender: Sender<SessionEvent>) -> Result<()> {
    use signal_hook::consts::{SIGCONT, SIGTSTP};
    let mut signals = signal_hook::iterator::Signals::new([SIGTSTP, SIGCONT])?;
    std::thread::Builder::new().spawn(move || {
        for signal in signals.forever() {
            let request = if signal == SIGTSTP { TerminalRequest::Suspend } else { TerminalRequest::Restart };
            if sender.send(SessionEvent::Request(request)).is_err() {
                break;
            }
        }
    })?;
    Ok(())
}

#[cfg(not(unix))]
fn listen_to_signals(_: Sender<SessionEvent>) -> Result<()> {
    Ok(())
}

fn listen_to_keys(sender: Sender<SessionEvent>) -> Result<()> {
    std::thread::Builder::new().spawn(move || {
        while let Ok(input) = crossterm::event::read() {
            if sender.send(SessionEvent::Input(input)).is_err() {
                return;
            }
        }
        // The terminal is gone.
        _ = sender.send(SessionEvent::Request(TerminalRequest::Quit));
    })?;
    Ok(())
}

/// Restores the terminal and stops the process, on Unix only. Returns whether it did. SIGCONT resumes the explorer.
fn suspend() -> bool {
    #[cfg(unix)]
    {
        terminal::leave();
        // Stop the whole process group, as the terminal would: `cargo run` or a wrapper script must stop too.
        _ = rustix::process::kill_current_process_group(rustix::process::Signal::STOP);
    }
    cfg!(unix)
}
