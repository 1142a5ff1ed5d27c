//! Keeps the requests of all threads together within what a server allows.
//!
//! After a "too many requests" reply, all threads wait for as long as the server asks. The limit on concurrent
//! requests is then halved, and grows by one after each round of accepted requests.

use std::sync::{Arc, Condvar, LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use url::{Origin, Url};

use crate::compute::control::{Control, POLL};
use crate::error::Result;

/// The cause that is shown while waiting for a server.
pub(super) const NO_REPLY: &str = "the server's reply has not come";

/// The most requests in flight, including abandoned ones. It also bounds the threads that a stalled server can tie
/// up.
const MOST_IN_FLIGHT: f64 = 64.0;

pub(super) struct Throttle {
    state: Mutex<ThrottleState>,
    freed: Condvar,
}

struct ThrottleState {
    in_flight: u32,
    allowed: f64,
    quiet_until: Instant,
}

/// Permission to have one request in flight. Dropping it releases the permission.
pub(super) struct Permit(Arc<Throttle>);

impl Throttle {
    /// Returns the throttle that all requests to the server of `url` share.
    pub fn of(url: &Url) -> Arc<Self> {
        static ALL: LazyLock<Mutex<HashMap<Origin, Arc<Throttle>>>> = LazyLock::new(Mutex::default);
        let new = || {
            let state = ThrottleState { in_flight: 0, allowed: MOST_IN_FLIGHT, quiet_until: Instant::now() };
            Arc::new(Self { state: state.into(), freed: Condvar::new() })
        };
        ALL.lock().unwrap_or_else(PoisonError::into_inner).entry(url.origin()).or_insert_with(new).clone()
    }

    fn state(&self) -> MutexGuard<'_, ThrottleState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits until the server may be sent another request, or the work is cancelled.
    pub fn admit(self: &Arc<Self>) -> Result<Permit> {
        let control = Control::current();
        loop {
            let permit = control.wait_for(NO_REPLY, || self.take_permit())?;
            let quiet = self.state().quiet_until.saturating_duration_since(Instant::now());
            if quiet.is_zero() {
                return Ok(permit);
            }
            drop(permit);
            control.pause("the server answered 429 Too Many Requests", quiet)?;
        }
    }

    fn take_permit(self: &Arc<Self>) -> Option<Permit> {
        let is_full = |state: &mut ThrottleState| f64::from(state.in_flight + 1) > state.allowed;
        let waited = self.freed.wait_timeout_while(self.state(), POLL, is_full);
        let (mut state, outcome) = waited.unwrap_or_else(PoisonError::into_inner);
        if outcome.timed_out() {
            return None;
        }
        state.in_flight += 1;
        Some(Permit(self.clone()))
    }

    pub fn accepted(&self) {
        let mut state = self.state();
        state.allowed = MOST_IN_FLIGHT.min(state.allowed + 1.0 / state.allowed);
    }

    /// Records a "too many requests" reply: halves the concurrency, and holds back all requests for `pause`.
    pub fn refused(&self, pause: Duration) {
        let mut state = self.state();
        state.allowed = (state.allowed.min(f64::from(state.in_flight + 1)) / 2.0).max(1.0);
        state.quiet_until = state.quiet_until.max(Instant::now() + pause);
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.0.state().in_flight -= 1;
        self.0.freed.notify_all();
    }
}
