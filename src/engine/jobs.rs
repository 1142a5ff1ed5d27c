//! Work that runs to its end: one after another on a pool that yields to previews, or at once.

use std::sync::{Arc, Mutex, OnceLock, mpsc};
use std::thread;
use std::time::Instant;

use super::{contained, locked};
use crate::control::Control;
use crate::error::{Error, Result, failure};

#[derive(Debug, Clone, Default, PartialEq)]
pub enum State {
    #[default]
    Waiting,
    Running,
    Done,
    Cancelled,
    Failed(String),
}

/// A job as others see it.
#[derive(Clone)]
pub struct Ticket(Arc<Shared>);

#[derive(Default)]
struct Shared {
    label: String,
    is_queued: bool,
    control: Control,
    state: Mutex<State>,
    started: OnceLock<Instant>,
}

impl Ticket {
    pub fn label(&self) -> &str {
        &self.0.label
    }

    pub fn is_queued(&self) -> bool {
        self.0.is_queued
    }

    pub fn state(&self) -> State {
        locked(&self.0.state).clone()
    }

    pub fn is_over(&self) -> bool {
        !matches!(self.state(), State::Waiting | State::Running)
    }

    pub fn cancel(&self) {
        self.0.control.cancel();
        let mut state = locked(&self.0.state);
        if *state == State::Waiting {
            *state = State::Cancelled;
        }
    }

    /// The share that is done and the bytes a second, once they are known.
    pub fn progress(&self) -> Option<(f64, u64)> {
        let seconds = self.0.started.get()?.elapsed().as_secs_f64();
        Some((self.0.control.share()?, (self.0.control.progress().0 as f64 / seconds.max(1e-3)) as u64))
    }
}

impl PartialEq for Ticket {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

type Work<T> = Box<dyn FnOnce(&Control) -> Result<T> + Send>;

pub struct Job<T> {
    ticket: Ticket,
    work: Work<T>,
}

impl<T> Job<T> {
    /// For scans and writes, which would only slow each other down.
    pub fn queued(
        label: impl Into<String>,
        work: impl FnOnce(&Control) -> Result<T> + Send + 'static,
    ) -> Self {
        Self::new(label.into(), true, Box::new(work))
    }

    /// For what the user is waiting on.
    pub fn at_once(
        label: impl Into<String>,
        work: impl FnOnce(&Control) -> Result<T> + Send + 'static,
    ) -> Self {
        Self::new(label.into(), false, Box::new(work))
    }

    fn new(label: String, is_queued: bool, work: Work<T>) -> Self {
        Self { ticket: Ticket(Arc::new(Shared { label, is_queued, ..Shared::default() })), work }
    }

    pub fn ticket(&self) -> Ticket {
        self.ticket.clone()
    }

    fn run(self) -> Result<T> {
        let Shared { control, state, started, .. } = &*self.ticket.0;
        control.check()?;
        *locked(state) = State::Running;
        started.get_or_init(Instant::now);
        contained(|| (self.work)(control))
    }
}

type Notify<T> = Arc<dyn Fn(Ticket, Result<T>) + Send + Sync>;

pub struct Jobs<T> {
    queue: OnceLock<mpsc::Sender<Job<T>>>,
    finish: Notify<T>,
}

impl<T: Send + 'static> Jobs<T> {
    pub(super) fn new(notify: impl Fn(Ticket, Result<T>) + Send + Sync + 'static) -> Self {
        let finish = move |ticket: Ticket, outcome: Result<T>| {
            *locked(&ticket.0.state) = match &outcome {
                Ok(_) => State::Done,
                Err(Error::Cancelled) => State::Cancelled,
                Err(cause) => State::Failed(cause.to_string()),
            };
            notify(ticket, outcome);
        };
        Self { queue: OnceLock::new(), finish: Arc::new(finish) }
    }

    pub fn submit(&self, job: Job<T>) {
        let (ticket, finish) = (job.ticket(), self.finish.clone());
        let is_accepted = match ticket.is_queued() {
            true => self.queue.get_or_init(|| serve(finish)).send(job).is_ok(),
            false => thread::Builder::new().spawn(move || finish(job.ticket(), job.run())).is_ok(),
        };
        if !is_accepted {
            (self.finish)(ticket, Err(failure!("the system would not start a thread for it")));
        }
    }
}

/// If the threads cannot be started, sending fails.
fn serve<T: Send + 'static>(finish: Notify<T>) -> mpsc::Sender<Job<T>> {
    let (sender, queue) = mpsc::channel::<Job<T>>();
    let builder = rayon::ThreadPoolBuilder::new();
    // Only Linux gives each thread a priority of its own.
    #[cfg(target_os = "linux")]
    let builder = builder.start_handler(|_| _ = rustix::process::nice(10));
    if let Ok(pool) = builder.build() {
        let work = move || queue.into_iter().for_each(|job| finish(job.ticket(), pool.install(|| job.run())));
        _ = thread::Builder::new().spawn(work);
    }
    sender
}
