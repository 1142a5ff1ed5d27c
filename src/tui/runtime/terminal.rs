//! Taking over the terminal, and giving it back whatever happens.

use std::io::{self, Write};

use crossterm::event::{
    DisableBracketedPaste, DisableMouseCapture, EnableBracketedPaste, EnableMouseCapture,
};
use crossterm::terminal::{self, Clear, ClearType, EnterAlternateScreen, LeaveAlternateScreen};
use crossterm::{cursor, execute, style};

/// Turns off reports of mouse movement, which would keep a slow link and an idle explorer busy.
const REPORT_CLICKS_ONLY: &[u8] = b"\x1b[?1003l\x1b[?1000h";

pub fn enter() -> io::Result<()> {
    terminal::enable_raw_mode()?;
    execute!(
        io::stdout(),
        EnterAlternateScreen,
        Clear(ClearType::All),
        EnableMouseCapture,
        EnableBracketedPaste
    )?;
    if cfg!(unix) {
        io::stdout().write_all(REPORT_CLICKS_ONLY)?;
    }
    Ok(())
}

/// Restores the terminal. Errors are ignored, because the terminal may be gone.
pub fn leave() {
    _ = execute!(
        io::stdout(),
        DisableBracketedPaste,
        DisableMouseCapture,
        style::ResetColor,
        LeaveAlternateScreen,
        cursor::Show
    );
    _ = terminal::disable_raw_mode();
}

/// Installs a hook that restores the terminal before reporting a panic on this thread. A panic on a worker is shown as
/// a failed job instead.
pub fn leave_on_panic() {
    let report = std::panic::take_hook();
    let own = std::thread::current().id();
    std::panic::set_hook(Box::new(move |panic| {
        if std::thread::current().id() == own {
            crate::output::abandon_drafts();
            leave();
            report(panic);
        }
    }));
}
