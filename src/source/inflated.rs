//! A deflated member of an archive, as bytes that can be read in any order.
//!
//! A deflate stream can only be read from its start. So it is inflated once, as far as has been asked:
//! into memory while there is room, and otherwise into a mapped temporary file that has no name.

use std::fs::File;
use std::io::Write;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use flate2::{Crc, Decompress, FlushDecompress};
use memmap2::Mmap;

use super::Source;
use crate::compute::control::Control;
use crate::error::{About, Error, Result, failure};

/// The bytes that are inflated at a time. This bounds how long another reader has to wait.
const STEP: u64 = 256 << 10;
/// Bytes of all members together that may be held in memory.
const MOST_HELD: u64 = 32 << 20;
/// A member no larger than a page or two is not worth a map, of which a process may have only so many.
const ALWAYS_HELD: u64 = 8 << 10;
static HELD: AtomicU64 = AtomicU64::new(0);

/// A deflate stream, and what the archive says of its contents.
#[derive(Clone)]
pub struct Deflated {
    pub archive: Arc<Source>,
    pub stream: Range<u64>,
    pub size: u64,
    pub checksum: u32,
}

impl Deflated {
    /// Returns up to `count` bytes from the start of the member, without caching them.
    pub fn head(&self, count: u64) -> Result<Vec<u8>> {
        Inflater::new().next(self, count.min(self.size))
    }
}

struct Inflater {
    state: Decompress,
    checksum: Crc,
    /// Bytes that have been handed out.
    returned_bytes: u64,
    /// The piece being inflated. It outlasts a read that is cancelled or fails, so that a later one can go on.
    piece: Vec<u8>,
    /// The error that stopped inflation for good, such as corrupt data.
    fatal_error: Option<Error>,
}

impl Inflater {
    fn new() -> Self {
        Self {
            state: Decompress::new(false),
            checksum: Crc::new(),
            returned_bytes: 0,
            piece: Vec::new(),
            fatal_error: None,
        }
    }

    fn give_up<T>(&mut self, cause: Error) -> Result<T> {
        Err(self.fatal_error.insert(cause).clone())
    }

    /// Inflates and returns the next `count` bytes. A retry after a failure must pass the same `count`.
    fn next(&mut self, member: &Deflated, count: u64) -> Result<Vec<u8>> {
        if let Some(fatal_error) = &self.fatal_error {
            return Err(fatal_error.clone());
        }
        self.piece.resize(count as usize, 0);
        while self.state.total_out() < self.returned_bytes + count {
            let before = (self.state.total_in(), self.state.total_out());
            let start = member.stream.start + self.state.total_in();
            let end = member.stream.end.min(start + count.clamp(1 << 10, STEP));
            let input = member.archive.bytes(start..end, member.stream.end)?;
            let output = &mut self.piece[(self.state.total_out() - self.returned_bytes) as usize..];
            let outcome = self.state.decompress(&input, output, FlushDecompress::None);
            if outcome.is_err() || before == (self.state.total_in(), self.state.total_out()) {
                return self.give_up(failure!("its compressed data is corrupt"));
            }
        }
        self.checksum.update(&self.piece);
        self.returned_bytes += count;
        if self.returned_bytes == member.size && self.checksum.sum() != member.checksum {
            return self.give_up(failure!(
                "its data does not have the checksum that the archive gives, so it is corrupt"
            ));
        }
        Ok(std::mem::take(&mut self.piece))
    }
}

pub(super) struct Inflated {
    pub member: Deflated,
    store: OnceLock<InflatedStorage>,
    /// Locked while `store` is being initialized, which may fail and be tried again.
    init_lock: Mutex<()>,
}

enum InflatedStorage {
    Memory(Vec<u8>),
    Spilled(Box<Spill>),
}

struct Spill {
    map: Mmap,
    /// How much of the map has been written.
    ready: AtomicU64,
    /// `None` once the whole member has been written.
    writer: Mutex<Option<(Inflater, File)>>,
}

impl Inflated {
    pub fn new(member: Deflated) -> Self {
        Self { member, store: OnceLock::new(), init_lock: Mutex::new(()) }
    }

    /// Returns the inflated bytes in `range`, which must lie within the member.
    pub fn bytes(&self, range: Range<u64>) -> Result<&[u8]> {
        let all: &[u8] = match self.store()? {
            InflatedStorage::Memory(bytes) => bytes,
            InflatedStorage::Spilled(spill) => spill.filled_to(&self.member, range.end)?,
        };
        Ok(&all[range.start as usize..range.end as usize])
    }

    fn store(&self) -> Result<&InflatedStorage> {
        if let Some(store) = self.store.get() {
            return Ok(store);
        }
        let _guard = self.init_lock.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(store) = self.store.get() {
            return Ok(store);
        }
        let store = self.make_store()?;
        Ok(self.store.get_or_init(|| store))
    }

    fn make_store(&self) -> Result<InflatedStorage> {
        let size = self.member.size;
        let reserve = |held: u64| (size <= ALWAYS_HELD || held + size <= MOST_HELD).then_some(held + size);
        if HELD.fetch_update(Ordering::Relaxed, Ordering::Relaxed, reserve).is_err() {
            return Ok(InflatedStorage::Spilled(Box::new(Spill::new(size).about(TEMPORARY)?)));
        }
        let bytes = Inflater::new().next(&self.member, size);
        if bytes.is_err() {
            HELD.fetch_sub(size, Ordering::Relaxed);
        }
        bytes.map(InflatedStorage::Memory)
    }
}

impl Drop for Inflated {
    fn drop(&mut self) {
        if let Some(InflatedStorage::Memory(bytes)) = self.store.get() {
            HELD.fetch_sub(bytes.len() as u64, Ordering::Relaxed);
        }
    }
}

const TEMPORARY: &str = "it cannot be inflated into the temporary folder (TMPDIR)";

impl Spill {
    #[allow(unsafe_code)]
    fn new(size: u64) -> Result<Self> {
        let file = tempfile::tempfile()?;
        file.set_len(size)?;
        // SAFETY: The file has no name, so only `write_step` writes to it. That writes each byte once, and
        // no byte is read before it has been written.
        let map = unsafe { Mmap::map(&file) }?;
        Ok(Self { map, ready: AtomicU64::new(0), writer: Mutex::new(Some((Inflater::new(), file))) })
    }

    fn filled_to(&self, member: &Deflated, end: u64) -> Result<&[u8]> {
        while self.ready.load(Ordering::Acquire) < end {
            Control::current().check()?;
            let mut writer = self.writer.lock().unwrap_or_else(PoisonError::into_inner);
            let Some((inflater, file)) = &mut *writer else { break };
            if self.write_step(member, inflater, file)? == member.size {
                *writer = None;
            }
        }
        Ok(&self.map[..end as usize])
    }

    /// Inflates one more step into the temporary file, and returns the total number of bytes that are ready.
    fn write_step(&self, member: &Deflated, inflater: &mut Inflater, file: &mut File) -> Result<u64> {
        let ready = self.ready.load(Ordering::Acquire);
        let bytes = inflater.next(member, STEP.min(member.size - ready))?;
        if let Err(cause) = file.write_all(&bytes) {
            return inflater.give_up(failure!("{TEMPORARY}: {cause}"));
        }
        let ready = ready + bytes.len() as u64;
        self.ready.store(ready, Ordering::Release);
        Ok(ready)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn inflating_goes_on_after_a_read_has_failed() {
        let bytes: Vec<u8> = (0..1_000_000u32).map(|at| (at.wrapping_mul(at) >> 7) as u8).collect();
        let mut encoder = flate2::write::DeflateEncoder::new(Vec::new(), flate2::Compression::none());
        encoder.write_all(&bytes).unwrap();
        let stream = encoder.finish().unwrap();
        let mut checksum = Crc::new();
        checksum.update(&bytes);
        let with_bytes_at_hand = |count: usize| Deflated {
            archive: Arc::new(Source::memory("archive", stream[..count].to_vec())),
            stream: 0..stream.len() as u64,
            size: bytes.len() as u64,
            checksum: checksum.sum(),
        };
        let mut inflater = Inflater::new();
        assert!(inflater.next(&with_bytes_at_hand(600_000), 1_000_000).is_err());
        assert!(inflater.next(&with_bytes_at_hand(stream.len()), 1_000_000).unwrap() == bytes);
    }
}
