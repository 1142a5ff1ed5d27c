//! What a command shows besides its result: messages and progress, on standard error.

use std::fmt::Display;
use std::io::{self, Write};
use std::sync::mpsc;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};

use crate::compute::control::Control;
use crate::display::human;
use crate::format::Problem;

pub fn say(kind: impl Display, message: impl Display) {
    // With standard error gone there is nobody left to tell.
    _ = writeln!(io::stderr(), "{kind}: {}", human::printable_lines(&message.to_string()));
}

pub fn say_problems(problems: &[Problem]) {
    const MOST: usize = 12;
    for problem in problems.iter().take(MOST) {
        say(problem.severity, human::printable(&problem.to_string()));
    }
    if problems.len() > MOST {
        say("note", format!("{} more; `check` lists them", problems.len() - MOST));
    }
}

/// Runs `work` on the thread pool. Shows a progress bar if it takes a while and standard error is a terminal.
pub fn with_progress<T: Send>(work: impl FnOnce(&Control) -> T + Send) -> T {
    watched(|control| rayon::scope(|_| control.attend(|| work(control))))
}

/// Runs `work` on this thread, and prints a note when it has to wait for a server.
pub fn with_wait_notes<T>(work: impl FnOnce() -> T) -> T {
    watched(|control| control.attend(work))
}

fn watched<T>(work: impl FnOnce(&Control) -> T) -> T {
    let control = Control::default();
    let (running, finished) = mpsc::channel::<()>();
    std::thread::scope(|scope| {
        // If the thread cannot be spawned, the work runs without a progress bar.
        _ = std::thread::Builder::new().spawn_scoped(scope, || show_progress(&control, finished));
        let _running = running;
        work(&control)
    })
}

/// Updates the progress bar until `finished` is closed. The bar is hidden if standard error is not a terminal.
fn show_progress(control: &Control, finished: mpsc::Receiver<()>) {
    let mut bar = None;
    let mut last_cause = None;
    while finished.recv_timeout(Duration::from_millis(200)) == Err(mpsc::RecvTimeoutError::Timeout) {
        if let Some(wait) = control.wait().filter(|wait| last_cause.as_ref() != Some(&wait.cause)) {
            bar.get_or_insert_with(new_bar).suspend(|| say("note", &wait));
            last_cause = Some(wait.cause);
        }
        let (done, total) = control.progress();
        if total > 0 {
            let bar = bar.get_or_insert_with(new_bar);
            bar.set_length(total);
            bar.set_position(done);
        }
    }
    if let Some(bar) = bar {
        bar.finish_and_clear();
    }
}

fn new_bar() -> ProgressBar {
    let style = ProgressStyle::with_template("{bar:30} {percent:>3} %  {binary_bytes_per_sec}  {eta} left");
    ProgressBar::new(0).with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
}
