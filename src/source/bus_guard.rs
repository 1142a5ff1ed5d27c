//! Survives the SIGBUS that reading a mapped file raises after the file was cut short.
//!
//! The handler swaps the mapping for zeros and marks it, so the read finishes and its result is
//! thrown away. Windows needs no handler: it refuses to truncate a mapped file.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Mutex, OnceLock, PoisonError};

/// A node of a list that only grows, which lets the handler walk it without a lock.
#[derive(Default)]
struct Slot {
    start: AtomicUsize,
    len: AtomicUsize,
    faulted: AtomicBool,
    next: OnceLock<&'static Slot>,
}

static FIRST: OnceLock<&'static Slot> = OnceLock::new();

struct Registry {
    tail: &'static OnceLock<&'static Slot>,
    free: Vec<&'static Slot>,
}

static REGISTRY: Mutex<Registry> = Mutex::new(Registry { tail: &FIRST, free: Vec::new() });

pub(super) struct Guard(&'static Slot);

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
        slot.start.store(mapping.as_ptr().addr(), SeqCst);
        slot.len.store(mapping.len(), SeqCst);
        Self(slot)
    }

    pub(super) fn has_faulted(&self) -> bool {
        self.0.faulted.load(SeqCst)
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        self.0.len.store(0, SeqCst);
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
            let (start, len) = (slot.start.load(SeqCst), slot.len.load(SeqCst));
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
