//! A pool of buffers, reused between the threads that fill them and the thread that writes them.
//!
//! A new buffer for each piece of a file would be zeroed twice, by the system and by us, and faulted in page by page.

use std::ops::{Deref, DerefMut, Range};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// Borrowed buffers are aligned to this, so that no vector store crosses a cache line.
const CACHE_LINE: usize = 64;

#[derive(Default)]
pub struct Spares {
    /// The buffers not in use, as a stack: the last one is the likeliest to be in a cache.
    idle: Mutex<Vec<Vec<u8>>>,
}

impl Spares {
    /// Borrows a buffer of `len` bytes from the pool. It may still hold an earlier user's data.
    pub fn lend(&self, len: usize) -> BorrowedBuffer<'_> {
        let mut buffer = self.idle().pop().unwrap_or_default();
        if buffer.len() < len + CACHE_LINE {
            buffer = vec![0; len + CACHE_LINE];
        }
        let start = buffer.as_ptr().addr().wrapping_neg() % CACHE_LINE;
        BorrowedBuffer { spares: self, buffer, lent: start..start + len }
    }

    fn idle(&self) -> MutexGuard<'_, Vec<Vec<u8>>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A buffer that returns to its pool when it is dropped.
pub struct BorrowedBuffer<'a> {
    spares: &'a Spares,
    buffer: Vec<u8>,
    lent: Range<usize>,
}

impl Drop for BorrowedBuffer<'_> {
    fn drop(&mut self) {
        // Each thread has one buffer in use. More are only needed while writing falls behind.
        let most = 2 * rayon::current_num_threads() + 4;
        let mut idle = self.spares.idle();
        if idle.len() < most {
            idle.push(std::mem::take(&mut self.buffer));
        }
    }
}

impl Deref for BorrowedBuffer<'_> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.buffer[self.lent.clone()]
    }
}

impl DerefMut for BorrowedBuffer<'_> {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.buffer[self.lent.clone()]
    }
}
