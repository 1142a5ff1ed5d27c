//! The loop: take in all waiting events, then draw once.

use std::io::{self, BufWriter};
use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};

use crossterm::clipboard::CopyToClipboard;
use ratatui::backend::CrosstermBackend;
use ratatui::{Frame, Terminal};

use super::session::{Event, Request, Session};
use super::terminal;
use crate::error::Result;
use crate::output::abandon_drafts;
use crate::signals;

/// How long a frame waits for its previews, so that quick ones never flicker.
const GRACE: Duration = Duration::from_millis(6);
/// Between frames while work runs.
const TICK: Duration = Duration::from_millis(100);
/// Between looks at the open files while nothing happens.
const WATCH: Duration = Duration::from_secs(2);

pub fn run(mut session: Session) -> Result<()> {
    terminal::leave_on_panic();
    signals::on_termination(|| {
        // Held until the process ends, so that no frame follows.
        std::mem::forget(io::stdout().lock());
        terminal::leave();
    })?;
    let outcome = terminal::enter().map_err(Into::into).and_then(|()| serve(&mut session));
    abandon_drafts();
    terminal::leave();
    // The system frees a large model faster than its destructors would.
    std::mem::forget(session);
    outcome
}

fn serve(session: &mut Session) -> Result<()> {
    let mut screen = Terminal::new(CrosstermBackend::new(BufWriter::with_capacity(1 << 20, io::stdout())))?;
    listen(session.sender())?;
    let (mut next, mut last_tick, mut is_suspended) = (None, Instant::now(), false);
    loop {
        let began = Instant::now();
        // Each event meets a fresh frame, since keys depend on what is in view.
        let (buffer, caret) = loop {
            for request in next.take().map(|event| session.handle(event)).unwrap_or_default() {
                match request {
                    Request::Copy(text) => {
                        crossterm::execute!(io::stdout(), CopyToClipboard::to_clipboard_from(text))?
                    }
                    Request::Suspend => is_suspended = suspend(),
                    Request::Restart => {
                        terminal::leave();
                        terminal::enter()?;
                        screen.swap_buffers();
                        is_suspended = false;
                    }
                    Request::Quit => return Ok(()),
                }
            }
            let frame = session.render(screen.size()?.into());
            let patience =
                if session.is_waiting() { GRACE.saturating_sub(began.elapsed()) } else { Duration::ZERO };
            next = if began.elapsed() < TICK { session.next_event(patience) } else { None };
            if next.is_none() {
                break frame;
            }
        };
        let show = |frame: &mut Frame| {
            // After a resize in between, its event brings a frame of the right size.
            if frame.area() == buffer.area {
                *frame.buffer_mut() = buffer;
                caret.inspect(|&caret| frame.set_cursor_position(caret));
            }
        };
        if !is_suspended {
            screen.draw(show)?;
        }
        while next.is_none() {
            next = session.next_event(if session.is_busy() { TICK } else { WATCH });
            if last_tick.elapsed() >= TICK {
                last_tick = Instant::now();
                if session.notice_changes() || session.is_busy() {
                    _ = session.sender().send(Event::Tick);
                }
            }
        }
    }
}

fn listen(sender: Sender<Event>) -> Result<()> {
    #[cfg(unix)]
    {
        use signal_hook::consts::{SIGCONT, SIGTSTP};
        let (mut signals, sender) =
            (signal_hook::iterator::Signals::new([SIGTSTP, SIGCONT])?, sender.clone());
        let request =
            |signal| Event::Request(if signal == SIGTSTP { Request::Suspend } else { Request::Restart });
        std::thread::Builder::new()
            .spawn(move || signals.forever().try_for_each(|signal| sender.send(request(signal))).is_ok())?;
    }
    std::thread::Builder::new().spawn(move || {
        while crossterm::event::read().is_ok_and(|input| sender.send(Event::Input(input)).is_ok()) {}
        _ = sender.send(Event::Request(Request::Quit));
    })?;
    Ok(())
}

/// Returns whether the terminal was given back. SIGCONT takes it again.
fn suspend() -> bool {
    #[cfg(unix)]
    {
        terminal::leave();
        // The whole group, as the terminal would: `cargo run` or a wrapper script must stop too.
        _ = rustix::process::kill_current_process_group(rustix::process::Signal::STOP);
    }
    cfg!(unix)
}
