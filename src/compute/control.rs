//! The handle through which running work is cancelled, and reports its progress and what it waits for.

use std::cell::RefCell;
use std::fmt;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use crate::error::{Error, Result};

/// The longest time that a waiting thread may go without checking for cancellation.
pub const POLL: Duration = Duration::from_millis(25);
/// A wait of no known length is only mentioned once it has lasted this long.
const REPORT_WAIT_AFTER: Duration = Duration::from_secs(2);

thread_local! {
    static CURRENT: RefCell<Option<Arc<SharedState>>> = const { RefCell::new(None) };
}

/// A handle for cancelling work and following its progress, which is counted in bytes of input.
#[derive(Debug, Default)]
pub struct Control {
    shared: Arc<SharedState>,
    done: AtomicU64,
    total: AtomicU64,
}

/// The state that a [`Control`] shares with its [`Control::quiet`] copies.
#[derive(Debug, Default)]
struct SharedState {
    cancelled: AtomicBool,
    /// The waits in progress, one for each blocked thread.
    waits: Mutex<Vec<Arc<Wait>>>,
}

/// The reason why work is blocked. It displays as a phrase for a status line.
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

    /// Returns a copy that shares cancellation but not progress, for extra work that the expected total does not
    /// include.
    pub fn quiet(&self) -> Self {
        Self::sharing(self.shared.clone())
    }

    fn sharing(shared: Arc<SharedState>) -> Self {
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

    /// Returns the fraction done, from 0 to 1, or `None` until a total is known.
    pub fn share(&self) -> Option<f64> {
        let (done, total) = self.progress();
        (total > 0).then(|| done as f64 / total as f64)
    }

    /// Returns the bytes done and the bytes expected.
    pub fn progress(&self) -> (u64, u64) {
        let total = self.total.load(Relaxed);
        (self.done.load(Relaxed).min(total), total)
    }

    /// Runs `work` with this as the thread's [`Self::current`] control.
    ///
    /// Only reads from a server can block, so read functions take no control as an argument and look it up instead.
    pub fn attend<T>(&self, work: impl FnOnce() -> T) -> T {
        struct Restore(Option<Arc<SharedState>>);

        impl Drop for Restore {
            fn drop(&mut self) {
                CURRENT.set(self.0.take());
            }
        }

        let _outer = Restore(CURRENT.replace(Some(self.shared.clone())));
        work()
    }

    /// Returns a [`Self::quiet`] copy of the control that [`Self::attend`] set on this thread. If there is none,
    /// returns a control that is never cancelled.
    pub fn current() -> Self {
        Self::sharing(CURRENT.with_borrow(Clone::clone).unwrap_or_default())
    }

    /// Returns the wait that is worth telling the user about: the one that ends last, or else the oldest.
    pub fn wait(&self) -> Option<Wait> {
        let waits = self.shared.waits();
        let notable =
            waits.iter().filter(|wait| wait.until.is_some() || wait.since.elapsed() >= REPORT_WAIT_AFTER);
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

impl SharedState {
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
