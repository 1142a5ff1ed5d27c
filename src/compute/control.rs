//! The handle through which running work is cancelled, and reports its progress and what it waits for.

use std::cell::RefCell;
use std::fmt;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use crate::error::{Error, Result};

/// How long a wait may go without looking whether it was cancelled.
pub const POLL: Duration = Duration::from_millis(25);
/// A wait of no known length is only mentioned once it has lasted this long.
const PATIENCE: Duration = Duration::from_secs(2);

thread_local! {
    static ATTENDED: RefCell<Option<Arc<Interruptions>>> = const { RefCell::new(None) };
}

/// Progress is counted in bytes of input.
#[derive(Debug, Default)]
pub struct Control {
    shared: Arc<Interruptions>,
    done: AtomicU64,
    total: AtomicU64,
}

/// What a control shares with its quiet copies.
#[derive(Debug, Default)]
struct Interruptions {
    cancelled: AtomicBool,
    /// One for each thread that waits.
    waits: Mutex<Vec<Arc<Wait>>>,
}

/// Why work stands still. It displays as a phrase for a status line.
#[derive(Debug, Clone)]
pub struct Wait {
    pub cause: String,
    since: Instant,
    until: Option<Instant>,
}

impl Control {
    pub fn cancel(&self) {
        self.shared.cancelled.store(true, Relaxed);
    }

    /// Shares cancellation but not progress, for a side pass that the total did not foresee.
    pub fn quiet(&self) -> Self {
        Self::sharing(self.shared.clone())
    }

    fn sharing(shared: Arc<Interruptions>) -> Self {
        Self { shared, done: AtomicU64::new(0), total: AtomicU64::new(0) }
    }

    pub fn check(&self) -> Result<()> {
        if self.shared.cancelled.load(Relaxed) { Err(Error::Cancelled) } else { Ok(()) }
    }

    pub fn expect(&self, bytes: u64) {
        self.total.fetch_add(bytes, Relaxed);
    }

    pub fn advance(&self, bytes: u64) {
        self.done.fetch_add(bytes, Relaxed);
    }

    /// How much is done, from 0 to 1, once a total is known.
    pub fn share(&self) -> Option<f64> {
        let (done, total) = self.progress();
        (total > 0).then(|| done as f64 / total as f64)
    }

    /// Bytes done and bytes expected.
    pub fn progress(&self) -> (u64, u64) {
        let total = self.total.load(Relaxed);
        (self.done.load(Relaxed).min(total), total)
    }

    /// Runs `work` with this as the thread's [`Self::current`] control.
    ///
    /// Only a read from a server can block, so reads take no control of their own: they find it here.
    pub fn attend<T>(&self, work: impl FnOnce() -> T) -> T {
        struct Restore(Option<Arc<Interruptions>>);

        impl Drop for Restore {
            fn drop(&mut self) {
                ATTENDED.set(self.0.take());
            }
        }

        let _outer = Restore(ATTENDED.replace(Some(self.shared.clone())));
        work()
    }

    /// A [`Self::quiet`] copy of the control that this thread attends, or one that nobody cancels.
    pub fn current() -> Self {
        Self::sharing(ATTENDED.with_borrow(Clone::clone).unwrap_or_default())
    }

    /// The wait that is worth telling the user about: the one that ends last, or else the oldest.
    pub fn wait(&self) -> Option<Wait> {
        let waits = self.shared.waits();
        let notable = waits.iter().filter(|wait| wait.until.is_some() || wait.since.elapsed() >= PATIENCE);
        notable.max_by_key(|wait| (wait.until, std::cmp::Reverse(wait.since))).map(|wait| Wait::clone(wait))
    }

    /// Sleeps for `time`, unless it is cancelled first.
    pub fn pause(&self, cause: &str, time: Duration) -> Result<()> {
        let until = Instant::now() + time;
        self.poll(cause, Some(until), || {
            std::thread::sleep(until.saturating_duration_since(Instant::now()).min(POLL));
            (Instant::now() >= until).then_some(())
        })
    }

    /// Calls `attempt`, which should block for at most [`POLL`], until it succeeds or the work is cancelled.
    pub fn wait_for<T>(&self, cause: &str, attempt: impl FnMut() -> Option<T>) -> Result<T> {
        self.poll(cause, None, attempt)
    }

    fn poll<T>(
        &self,
        cause: &str,
        until: Option<Instant>,
        mut attempt: impl FnMut() -> Option<T>,
    ) -> Result<T> {
        let wait = Arc::new(Wait { cause: cause.into(), since: Instant::now(), until });
        self.shared.waits().push(wait.clone());
        let outcome = loop {
            if let Err(cancelled) = self.check() {
                break Err(cancelled);
            }
            if let Some(found) = attempt() {
                break Ok(found);
            }
        };
        self.shared.waits().retain(|other| !Arc::ptr_eq(other, &wait));
        outcome
    }
}

impl Interruptions {
    fn waits(&self) -> MutexGuard<'_, Vec<Arc<Wait>>> {
        self.waits.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl fmt::Display for Wait {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.until {
            Some(until) => {
                let left = until.saturating_duration_since(Instant::now()).as_secs_f64().ceil();
                write!(f, "waiting {left} s: {}", self.cause)
            }
            None => write!(f, "waited {} s: {}", self.since.elapsed().as_secs(), self.cause),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pause_is_reported_until_a_cancel_ends_it() {
        let control = Control::default();
        std::thread::scope(|scope| {
            let pause = || Control::current().pause("too many requests", Duration::from_secs(3600));
            let quiet = control.quiet();
            let paused = scope.spawn(move || quiet.attend(pause));
            let said = loop {
                match control.wait() {
                    Some(wait) => break wait.to_string(),
                    None => std::thread::yield_now(),
                }
            };
            assert!(said.starts_with("waiting 3") && said.ends_with(" s: too many requests"), "{said}");
            control.cancel();
            assert_eq!(paused.join().unwrap(), Err(Error::Cancelled));
        });
        assert!(control.wait().is_none());
        assert_eq!(control.attend(|| Control::current().check()), Err(Error::Cancelled));
        assert_eq!(Control::current().check(), Ok(()));
    }
}
