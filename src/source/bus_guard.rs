//! Survives the SIGBUS that reading a mapped file raises after the file was cut short.
//!
//! The handler swaps the mapping for zeros and marks it, so the read finishes and its result is
//! thrown away. Windows needs no handler: it refuses to truncate a mapped file.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Mutex, OnceLock, PoisonError};

/// A node of a list that only grows, which lets the handler walk it without a lock.
#[derive(Default)]
struct GuardedRange {
    /// Odd while the range is being changed, and never the same for two ranges.
    version: AtomicUsize,
    start: AtomicUsize,
    len: AtomicUsize,
    faulted: AtomicBool,
    next: OnceLock<&'static GuardedRange>,
}

impl GuardedRange {
    /// Sets the guarded range. Only the one [`Guard`] that owns this slot may call it.
    fn set(&self, start: usize, len: usize) {
        self.version.fetch_add(1, SeqCst);
        self.start.store(start, SeqCst);
        self.len.store(len, SeqCst);
        self.version.fetch_add(1, SeqCst);
    }

    /// Returns the start and length of one mapping; `None` if another thread changed them meanwhile. A mapping that
    /// is being read cannot be dropped, so the slot of a fault always gives its range.
    #[cfg(unix)]
    fn range(&self) -> Option<(usize, usize)> {
        let version = self.version.load(SeqCst);
        let start = self.start.load(SeqCst);
        let len = self.len.load(SeqCst);
        (version.is_multiple_of(2) && self.version.load(SeqCst) == version).then_some((start, len))
    }
}

static FIRST: OnceLock<&'static GuardedRange> = OnceLock::new();

struct Registry {
    tail: &'static OnceLock<&'static GuardedRange>,
    free: Vec<&'static GuardedRange>,
}

static REGISTRY: Mutex<Registry> = Mutex::new(Registry { tail: &FIRST, free: Vec::new() });

pub(super) struct Guard(&'static GuardedRange);

impl Guard {
    pub(super) fn new(mapping: &[u8]) -> Self {
        #[cfg(unix)]
        handler::install();
        let mut registry = REGISTRY.lock().unwrap_or_else(PoisonError::into_inner);
        let slot = registry.free.pop().unwrap_or_else(|| {
            let slot = *registry.tail.get_or_init(|| Box::leak(Box::default()));
            registry.tail = &slot.next;
            slot
        });
        slot.faulted.store(false, SeqCst);
        slot.set(mapping.as_ptr().addr(), mapping.len());
        Self(slot)
    }

    pub(super) fn has_faulted(&self) -> bool {
        self.0.faulted.load(SeqCst)
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        self.0.set(0, 0);
        REGISTRY.lock().unwrap_or_else(PoisonError::into_inner).free.push(self.0);
    }
}

#[cfg(unix)]
#[allow(unsafe_code)]
mod handler {
    use std::sync::Once;

    use libc::{
        MAP_ANONYMOUS, MAP_FAILED, MAP_FIXED, MAP_PRIVATE, PROT_READ, SIGBUS, c_int, c_void, siginfo_t,
    };

    use super::{FIRST, SeqCst};

    pub(super) fn install() {
        static ONCE: Once = Once::new();
        // SAFETY: A zeroed `sigaction` is valid, and `on_fault` has the signature that SA_SIGINFO asks for.
        ONCE.call_once(|| unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            action.sa_sigaction = on_fault as *const () as usize;
            action.sa_flags = libc::SA_SIGINFO;
            libc::sigaction(SIGBUS, &action, std::ptr::null_mut());
        });
    }

    extern "C" fn on_fault(_: c_int, info: *mut siginfo_t, _: *mut c_void) {
        // SAFETY: The kernel passes a valid `siginfo_t`.
        let address = unsafe { (*info).si_addr() }.addr();
        for slot in std::iter::successors(FIRST.get(), |slot| slot.next.get()) {
            let Some((start, len)) = slot.range() else { continue };
            if address.wrapping_sub(start) < len {
                slot.faulted.store(true, SeqCst);
                let flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED;
                // SAFETY: The range is a live mapping of ours, which the faulting thread is borrowing.
                if unsafe { libc::mmap(start as *mut c_void, len, PROT_READ, flags, -1, 0) } != MAP_FAILED {
                    return;
                }
            }
        }
        // SAFETY: Restoring the default lets a fault that is not ours end the process when it recurs.
        unsafe { libc::signal(SIGBUS, libc::SIG_DFL) };
    }
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    #[test]
    fn a_slot_never_pairs_one_start_with_another_length() {
        let slot = GuardedRange::default();
        std::thread::scope(|scope| {
            let writer = scope.spawn(|| {
                for both in 0..200_000 {
                    slot.set(both, both);
                }
            });
            while !writer.is_finished() {
                assert!(slot.range().is_none_or(|(start, len)| start == len));
            }
        });
        assert_eq!(slot.range(), Some((199_999, 199_999)));
    }
}
