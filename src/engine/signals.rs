//! Ends the process tidily when it is told to end.

use crate::error::Result;
use crate::llama_cpp::stop_children;
use crate::output::abandon_drafts;

/// Ends the programs that this process has started and deletes its unfinished files, as it is about to end.
pub fn clean_up() {
    stop_children();
    abandon_drafts();
}

/// Installs a handler for SIGINT, SIGTERM, SIGHUP and SIGQUIT that cleans up, calls `before_exit`, and then lets the
/// signal end the process.
#[cfg(unix)]
pub fn on_termination(before_exit: impl FnOnce() + Send + 'static) -> Result<()> {
    use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGXFSZ};

    // Caught, SIGXFSZ turns into a failed write, which cleans up like any other.
    let wanted =
        [SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGXFSZ].into_iter().filter(|&signal| !is_ignored(signal));
    let mut signals = signal_hook::iterator::Signals::new(wanted)?;
    std::thread::Builder::new().spawn(move || {
        if let Some(signal) = signals.forever().find(|&signal| signal != SIGXFSZ) {
            clean_up();
            before_exit();
            _ = signal_hook::low_level::emulate_default_handler(signal);
        }
    })?;
    Ok(())
}

/// Returns whether `signal` is ignored, as SIGHUP is under `nohup` so that a long cast outlives the connection.
#[cfg(unix)]
#[allow(unsafe_code)]
fn is_ignored(signal: i32) -> bool {
    // SAFETY: all zeros is a valid `sigaction`, and with a null new action the call only reads the current one.
    unsafe {
        let mut current: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut current) == 0 && current.sa_sigaction == libc::SIG_IGN
    }
}

#[cfg(not(unix))]
pub fn on_termination(before_exit: impl FnOnce() + Send + 'static) -> Result<()> {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicBool, Ordering};

    let interrupted = Arc::new(AtomicBool::new(false));
    signal_hook::flag::register(signal_hook::consts::SIGINT, interrupted.clone())?;
    std::thread::Builder::new().spawn(move || {
        while !interrupted.load(Ordering::Relaxed) {
            std::thread::sleep(std::time::Duration::from_millis(200));
        }
        clean_up();
        before_exit();
        std::process::exit(130);
    })?;
    Ok(())
}
