//! Keeps the requests of all threads together within what a server allows.
//!
//! A server that says "too many requests" is left alone by all of them for as long as it asks. It then gets half as
//! many at once, and one more after each round that it accepts.

use std::sync::{Arc, Condvar, LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use url::{Origin, Url};

use crate::compute::control::{Control, POLL};
use crate::error::Result;

/// The cause of a wait for bytes.
pub(super) const NO_REPLY: &str = "the server's reply has not come";

/// Requests under way, abandoned ones included. It also bounds the threads that a stalled server can tie up.
const MOST_UNDER_WAY: f64 = 64.0;

pub(super) struct Throttle {
    state: Mutex<ThrottleState>,
    freed: Condvar,
}

struct ThrottleState {
    under_way: u32,
    allowed: f64,
    quiet_until: Instant,
}

/// The right to have one request under way.
pub(super) struct Permit(Arc<Throttle>);

impl Throttle {
    /// That of the server of `url`.
    pub fn of(url: &Url) -> Arc<Self> {
        static ALL: LazyLock<Mutex<HashMap<Origin, Arc<Throttle>>>> = LazyLock::new(Mutex::default);
        let new = || {
            let state = ThrottleState { under_way: 0, allowed: MOST_UNDER_WAY, quiet_until: Instant::now() };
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
            let slot = control.wait_for(NO_REPLY, || self.take_slot())?;
            let quiet = self.state().quiet_until.saturating_duration_since(Instant::now());
            if quiet.is_zero() {
                return Ok(slot);
            }
            drop(slot);
            control.pause("the server answered 429 Too Many Requests", quiet)?;
        }
    }

    fn take_slot(self: &Arc<Self>) -> Option<Permit> {
        let is_full = |state: &mut ThrottleState| f64::from(state.under_way + 1) > state.allowed;
        let waited = self.freed.wait_timeout_while(self.state(), POLL, is_full);
        let (mut state, outcome) = waited.unwrap_or_else(PoisonError::into_inner);
        if outcome.timed_out() {
            return None;
        }
        state.under_way += 1;
        Some(Permit(self.clone()))
    }

    pub fn accepted(&self) {
        let mut state = self.state();
        state.allowed = MOST_UNDER_WAY.min(state.allowed + 1.0 / state.allowed);
    }

    /// The server has had too many requests, and wants none for `pause`.
    pub fn refused(&self, pause: Duration) {
        let mut state = self.state();
        state.allowed = (state.allowed.min(f64::from(state.under_way + 1)) / 2.0).max(1.0);
        state.quiet_until = state.quiet_until.max(Instant::now() + pause);
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.0.state().under_way -= 1;
        self.0.freed.notify_all();
    }
}
