//! Lets all cores write to one file without waiting for each other.
//!
//! A file system takes one write to a file at a time, and a second writer spins in the kernel. So a thread
//! that finds another one writing leaves its bytes to that one, and goes back to its own work.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::compute::spares::BorrowedBuffer;
use crate::error::Result;

/// The maximum size of the queue. Beyond it the file system is the bottleneck, so queueing more gains nothing.
const MOST_BYTES: usize = 8 << 20;
/// A copied chunk smaller than this is usually a norm or a bias, between tensors that need encoding.
const LONG_COPY: usize = 256 << 10;

/// Bytes to write, either copied from the source or newly encoded.
pub(super) enum Chunk<'a> {
    Copied(Cow<'a, [u8]>),
    Made(BorrowedBuffer<'a>),
}

impl Chunk<'_> {
    fn bytes(&self) -> &[u8] {
        match self {
            Self::Copied(bytes) => bytes,
            Self::Made(bytes) => bytes,
        }
    }

    /// Returns whether to queue this chunk for another thread. A thread in a long copy has no other work to return to,
    /// and would only fill the queue.
    fn is_worth_queueing(&self) -> bool {
        match self {
            Self::Copied(bytes) => bytes.len() < LONG_COPY,
            Self::Made(_) => true,
        }
    }
}

/// A queue of pending writes to one file. Once every call of [`Self::store`] has returned `Ok`, the queue is empty.
pub(super) struct Backlog<'a, W> {
    write_at: W,
    state: Mutex<BacklogState<'a>>,
}

#[derive(Default)]
struct BacklogState<'a> {
    /// The queued chunks with their file offsets, oldest first.
    chunks: VecDeque<(u64, Chunk<'a>)>,
    bytes: usize,
    writers: usize,
}

impl<'a, W: Fn(u64, &[u8]) -> Result<()>> Backlog<'a, W> {
    pub fn new(write_at: W) -> Self {
        Self { write_at, state: Mutex::default() }
    }

    /// Writes `chunk` at `offset`, or queues it for the thread that is writing. An error may concern a chunk that
    /// another thread queued.
    pub fn store(&self, offset: u64, chunk: Chunk<'a>) -> Result<()> {
        let mut state = self.lock();
        if chunk.is_worth_queueing() && state.writers > 0 && state.bytes < MOST_BYTES {
            state.bytes += chunk.bytes().len();
            state.chunks.push_back((offset, chunk));
            return Ok(());
        }
        state.writers += 1;
        drop(state);
        (self.write_at)(offset, chunk.bytes())?;
        // Release the buffer now, so that it is reused while it is still in the CPU cache.
        drop(chunk);
        while let Some((offset, chunk)) = self.next_or_stop_writing() {
            (self.write_at)(offset, chunk.bytes())?;
        }
        Ok(())
    }

    /// Returns the next queued chunk if this thread is the only writer. Otherwise, or if the queue is empty, it stops
    /// counting this thread as a writer. Both happen under one lock, so no chunk is left without a writer.
    fn next_or_stop_writing(&self) -> Option<(u64, Chunk<'a>)> {
        let mut state = self.lock();
        if state.writers == 1
            && let Some((offset, chunk)) = state.chunks.pop_front()
        {
            state.bytes -= chunk.bytes().len();
            return Some((offset, chunk));
        }
        state.writers -= 1;
        None
    }

    fn lock(&self) -> MutexGuard<'_, BacklogState<'a>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;
    use std::thread;

    use super::*;
    use crate::compute::spares::Spares;
    use crate::error::bail;

    #[test]
    fn every_chunk_is_written_once() {
        const THREADS: u64 = 8;
        const EACH: u64 = 100;
        let written = Mutex::new(Vec::new());
        let spares = Spares::default();
        let backlog = Backlog::new(|offset, _: &[u8]| {
            thread::yield_now();
            written.lock().unwrap().push(offset);
            Ok(())
        });
        let store_own = |number: u64| {
            for offset in number * EACH..(number + 1) * EACH {
                let bytes = if offset % 7 == 0 {
                    Chunk::Copied(b"copied".into())
                } else {
                    Chunk::Made(spares.lend(MOST_BYTES / 3))
                };
                backlog.store(offset, bytes).unwrap();
            }
        };
        thread::scope(|scope| {
            for number in 0..THREADS {
                scope.spawn(move || store_own(number));
            }
        });
        let mut written = written.into_inner().unwrap();
        written.sort_unstable();
        assert_eq!(written, Vec::from_iter(0..THREADS * EACH));
    }

    #[test]
    fn the_writer_reports_the_failure_of_what_was_left_to_it() {
        let [has_begun, may_end] = [Barrier::new(2), Barrier::new(2)];
        let spares = Spares::default();
        let backlog = Backlog::new(|offset, _: &[u8]| {
            if offset > 0 {
                bail!("the disk is full");
            }
            has_begun.wait();
            may_end.wait();
            Ok(())
        });
        thread::scope(|scope| {
            let writer = scope.spawn(|| backlog.store(0, Chunk::Made(spares.lend(1))));
            has_begun.wait();
            let left = backlog.store(1, Chunk::Made(spares.lend(2)));
            may_end.wait();
            assert_eq!(left, Ok(()));
            assert_eq!(writer.join().unwrap().unwrap_err().to_string(), "the disk is full");
        });
    }
}
