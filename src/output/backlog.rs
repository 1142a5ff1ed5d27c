//! Lets all cores write to one file without waiting for each other.
//!
//! A file system takes one write to a file at a time, and a second writer spins in the kernel. So a thread
//! that finds another one writing leaves its bytes to that one, and goes back to its own work.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::error::Result;

/// With this much left behind, the file is the bottleneck, and nothing is gained by leaving more.
const MOST_BYTES: usize = 8 << 20;

/// Once every call of [`Self::store`] has returned without an error, everything is written.
pub(super) struct Backlog<W> {
    write_at: W,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Each with its offset, oldest first.
    chunks: VecDeque<(u64, Vec<u8>)>,
    bytes: usize,
    writers: usize,
}

impl<W: Fn(u64, &[u8]) -> Result<()>> Backlog<W> {
    pub fn new(write_at: W) -> Self {
        Self { write_at, state: Mutex::default() }
    }

    /// Borrowed bytes are never left behind: their thread only copies, so it has no better work to go back to.
    /// An error may concern bytes that another thread left.
    pub fn store(&self, offset: u64, bytes: Cow<[u8]>) -> Result<()> {
        let mut state = self.lock();
        if matches!(bytes, Cow::Owned(_)) && state.writers > 0 && state.bytes < MOST_BYTES {
            state.bytes += bytes.len();
            state.chunks.push_back((offset, bytes.into_owned()));
            return Ok(());
        }
        state.writers += 1;
        drop(state);
        (self.write_at)(offset, &bytes)?;
        while let Some((offset, bytes)) = self.next_or_resign() {
            (self.write_at)(offset, &bytes)?;
        }
        Ok(())
    }

    /// The last writer takes what was left. It resigns in the same step in which it finds nothing more, so no
    /// chunk can be left to a writer that has gone.
    fn next_or_resign(&self) -> Option<(u64, Vec<u8>)> {
        let mut state = self.lock();
        if state.writers == 1
            && let Some((offset, bytes)) = state.chunks.pop_front()
        {
            state.bytes -= bytes.len();
            return Some((offset, bytes));
        }
        state.writers -= 1;
        None
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;
    use std::thread;

    use super::*;
    use crate::error::bail;

    #[test]
    fn every_chunk_is_written_once() {
        const THREADS: u64 = 8;
        const EACH: u64 = 100;
        let written = Mutex::new(Vec::new());
        let backlog = Backlog::new(|offset, _: &[u8]| {
            thread::yield_now();
            written.lock().unwrap().push(offset);
            Ok(())
        });
        let store_own = |number: u64| {
            for offset in number * EACH..(number + 1) * EACH {
                let bytes = if offset % 7 == 0 { b"copied".into() } else { vec![0; MOST_BYTES / 3].into() };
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
        let backlog = Backlog::new(|offset, _: &[u8]| {
            if offset > 0 {
                bail!("the disk is full");
            }
            has_begun.wait();
            may_end.wait();
            Ok(())
        });
        thread::scope(|scope| {
            let writer = scope.spawn(|| backlog.store(0, vec![1].into()));
            has_begun.wait();
            let left = backlog.store(1, vec![2].into());
            may_end.wait();
            assert_eq!(left, Ok(()));
            assert_eq!(writer.join().unwrap().unwrap_err().to_string(), "the disk is full");
        });
    }
}
