//! Background jobs. A job is either queued on a low-priority pool, or started at once on threads of its own.

use std::cell::LazyCell;
use std::sync::{Arc, Mutex, OnceLock, mpsc};
use std::thread;
use std::time::Instant;

use super::{catch_panic, locked};
use crate::compute::control::{Control, Wait};
use crate::error::{Error, Result, failure};
use crate::source;

/// The number of threads for jobs that start at once. With two, one slow server does not block everything else.
const AT_ONCE_THREADS: usize = 2;
/// The nice value of the threads for scans and writes, which lets previews go first.
#[cfg(target_os = "linux")]
const NICENESS: i32 = 10;

#[derive(Debug, Clone, Default, PartialEq)]
pub enum JobState {
    #[default]
    Waiting,
    Running,
    Done,
    Cancelled,
    Failed(String),
}

/// A handle for watching or cancelling a job.
#[derive(Clone)]
pub struct Ticket(Arc<SharedJob>);

#[derive(Default)]
struct SharedJob {
    label: String,
    is_queued: bool,
    control: Control,
    state: Mutex<JobState>,
    started: OnceLock<Instant>,
}

impl Ticket {
    pub fn label(&self) -> &str {
        &self.0.label
    }

    pub fn is_queued(&self) -> bool {
        self.0.is_queued
    }

    pub fn state(&self) -> JobState {
        locked(&self.0.state).clone()
    }

    pub fn is_over(&self) -> bool {
        !matches!(self.state(), JobState::Waiting | JobState::Running)
    }

    pub fn cancel(&self) {
        self.0.control.cancel();
        let mut state = locked(&self.0.state);
        if *state == JobState::Waiting {
            *state = JobState::Cancelled;
        }
    }

    /// Returns what the job is waiting for, such as a server that asked for a pause.
    pub fn wait(&self) -> Option<Wait> {
        self.0.control.wait()
    }

    /// Returns the fraction that is done and the rate in bytes per second, once they are known.
    pub fn progress(&self) -> Option<(f64, u64)> {
        /// The least elapsed time to divide by, in seconds. A rate over less would be noise.
        const SHORTEST_TIME: f64 = 1e-3;
        let seconds = self.0.started.get()?.elapsed().as_secs_f64();
        let (bytes_done, _) = self.0.control.progress();
        Some((self.0.control.share()?, (bytes_done as f64 / seconds.max(SHORTEST_TIME)) as u64))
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
    /// Creates a job that waits for its turn. Use it for scans and writes, which would only slow each other down.
    pub fn queued(
        label: impl Into<String>,
        work: impl FnOnce(&Control) -> Result<T> + Send + 'static,
    ) -> Self {
        Self::new(label.into(), true, Box::new(work))
    }

    /// Creates a job that skips the queue. Use it for work that the user is waiting on.
    pub fn at_once(
        label: impl Into<String>,
        work: impl FnOnce(&Control) -> Result<T> + Send + 'static,
    ) -> Self {
        Self::new(label.into(), false, Box::new(work))
    }

    fn new(label: String, is_queued: bool, work: Work<T>) -> Self {
        Self { ticket: Ticket(Arc::new(SharedJob { label, is_queued, ..SharedJob::default() })), work }
    }

    pub fn ticket(&self) -> Ticket {
        self.ticket.clone()
    }

    /// Runs the job, unless it was cancelled while it waited.
    fn run(self) -> Result<T> {
        let SharedJob { control, state, started, is_queued, .. } = &*self.ticket.0;
        control.check()?;
        *locked(state) = JobState::Running;
        started.get_or_init(Instant::now);
        let result = catch_panic(control, self.work)?;
        // A queued job may have committed a file, so its result stands. Any other result is dropped if it was
        // cancelled.
        if !is_queued {
            control.check()?;
        }
        Ok(result)
    }
}

type Notify<T> = Arc<dyn Fn(Ticket, Result<T>) + Send + Sync>;

/// The channel to threads that take jobs in order of arrival. The threads start with the first job.
type Lane<T> = OnceLock<mpsc::Sender<Job<T>>>;

pub struct Jobs<T> {
    queued: Lane<T>,
    at_once: Lane<T>,
    finish: Notify<T>,
}

impl<T: Send + 'static> Jobs<T> {
    pub(super) fn new(notify: impl Fn(Ticket, Result<T>) + Send + Sync + 'static) -> Self {
        let finish = move |ticket: Ticket, outcome: Result<T>| {
            *locked(&ticket.0.state) = match &outcome {
                Ok(_) => JobState::Done,
                Err(Error::Cancelled) => JobState::Cancelled,
                Err(cause) => JobState::Failed(cause.to_string()),
            };
            notify(ticket, outcome);
        };
        Self { queued: Lane::new(), at_once: Lane::new(), finish: Arc::new(finish) }
    }

    pub fn submit(&self, job: Job<T>) {
        let ticket = job.ticket();
        let lane = if ticket.is_queued() {
            self.queued.get_or_init(|| spawn_queue_worker(self.finish.clone()))
        } else {
            self.at_once.get_or_init(|| spawn_immediate_workers(&self.finish))
        };
        // If no thread could be started, nothing holds the other end.
        if lane.send(job).is_err() {
            (self.finish)(ticket, Err(failure!("the system would not start a thread for it")));
        }
    }
}

fn spawn_queue_worker<T: Send + 'static>(finish: Notify<T>) -> mpsc::Sender<Job<T>> {
    let (sender, jobs) = mpsc::channel::<Job<T>>();
    if let Some(local) = background_pool(0) {
        _ = thread::Builder::new().spawn(move || {
            let remote = LazyCell::new(|| background_pool(source::remote_threads()));
            for job in jobs {
                let pool =
                    if source::is_any_remote_open() { remote.as_ref().unwrap_or(&local) } else { &local };
                finish(job.ticket(), pool.install(|| job.run()));
            }
        });
    }
    sender
}

/// Builds a low-priority pool of `threads` threads, or of one per core if `threads` is 0.
fn background_pool(threads: usize) -> Option<rayon::ThreadPool> {
    let builder = rayon::ThreadPoolBuilder::new().num_threads(threads);
    // Only Linux gives each thread a priority of its own.
    #[cfg(target_os = "linux")]
    let builder = builder.start_handler(|_| _ = rustix::process::nice(NICENESS));
    builder.build().ok()
}

fn spawn_immediate_workers<T: Send + 'static>(finish: &Notify<T>) -> mpsc::Sender<Job<T>> {
    let (sender, jobs) = mpsc::channel::<Job<T>>();
    let jobs = Arc::new(Mutex::new(jobs));
    for _ in 0..AT_ONCE_THREADS {
        let jobs = jobs.clone();
        let finish = finish.clone();
        // A closure of its own, so that the lock is given back before the job runs.
        let next = move || locked(&jobs).recv();
        _ = thread::Builder::new().spawn(move || {
            while let Ok(job) = next() {
                finish(job.ticket(), job.run());
            }
        });
    }
    sender
}
