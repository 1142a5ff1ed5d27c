//! Work in the background: requests in, events out. It knows no terminal.
//!
//! A preview is a question whose answer is cached, and which is cancelled once nobody asks it.
//! A job runs to its end unless it is cancelled, and always reports how it ended. The number of threads is fixed,
//! and work that is superseded before it starts is never done.

mod jobs;
mod previews;
pub mod queries;
pub mod signals;
mod subject;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

pub use jobs::{Job, JobState, Jobs, Ticket};
pub use previews::{Answer, AskedQuery, Previews, Query};
pub use subject::{Subject, SubjectId};

use crate::compute::control::Control;
use crate::error::{Result, bail};

pub enum Event<T> {
    /// A preview has an answer.
    Answered,
    Finished(Ticket, Result<T>),
}

pub struct Engine<T> {
    pub previews: Previews,
    pub jobs: Jobs<T>,
}

impl<T: Send + 'static> Engine<T> {
    pub fn new(notify: impl Fn(Event<T>) + Send + Sync + 'static) -> Result<Self> {
        let notify = Arc::new(notify);
        let answered = notify.clone();
        Ok(Self {
            previews: Previews::new(move || answered(Event::Answered))?,
            jobs: Jobs::new(move |ticket, outcome| notify(Event::Finished(ticket, outcome))),
        })
    }
}

/// Runs `work` under `control`, and turns a panic into an error so that other work continues.
fn catch_panic<T>(control: &Control, work: impl FnOnce(&Control) -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(|| control.attend(|| work(control)))).unwrap_or_else(|panic| {
        let text =
            panic.downcast_ref::<String>().map(|text| &**text).or(panic.downcast_ref::<&str>().copied());
        bail!("a bug in tenzr-tui stopped this: {}", text.unwrap_or("no message"))
    })
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests;
