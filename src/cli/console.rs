//! What a command shows besides its result: messages and progress, on standard error.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::sync::mpsc;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};

use crate::control::Control;
use crate::format::Problem;
use crate::human;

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

/// Runs `work` on the thread pool, with a bar if it takes a while and someone is watching.
pub fn with_progress<T: Send>(work: impl FnOnce(&Control) -> T + Send) -> T {
    let control = Control::default();
    let (running, finished) = mpsc::channel::<()>();
    std::thread::scope(|scope| {
        if io::stderr().is_terminal() {
            scope.spawn(|| show_progress(&control, finished));
        }
        let _running = running;
        rayon::scope(|_| work(&control))
    })
}

fn show_progress(control: &Control, finished: mpsc::Receiver<()>) {
    let style = ProgressStyle::with_template("{bar:30} {percent:>3} %  {binary_bytes_per_sec}  {eta} left");
    let bar = ProgressBar::new(0).with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
    while finished.recv_timeout(Duration::from_millis(200)) == Err(mpsc::RecvTimeoutError::Timeout) {
        let (done, total) = control.progress();
        bar.set_length(total);
        bar.set_position(done);
    }
    bar.finish_and_clear();
}
