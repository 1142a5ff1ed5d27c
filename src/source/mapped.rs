//! A memory-mapped file that notices when it is changed underneath.

use std::fs::{self, File, Metadata};
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::SystemTime;

use memmap2::Mmap;

use super::bus_guard::Guard;
use super::fault_cost;

/// Files past this many are closed once mapped, so a model may have more shards than a process has descriptors.
const MOST_OPEN: usize = 128;
static MAPPED: AtomicUsize = AtomicUsize::new(0);

pub(super) struct Mapped {
    // Dropped first: the range must stop being guarded before it can be reused.
    guard: Guard,
    map: Mmap,
    file: Option<File>,
    path: PathBuf,
    stamp: FileStamp,
    is_cheap_to_fault: OnceLock<bool>,
}

#[derive(PartialEq)]
struct FileStamp {
    size: u64,
    modified: Option<SystemTime>,
    #[cfg(unix)]
    inode: u64,
}

impl From<Metadata> for FileStamp {
    fn from(metadata: Metadata) -> Self {
        Self {
            size: metadata.len(),
            modified: metadata.modified().ok(),
            #[cfg(unix)]
            inode: std::os::unix::fs::MetadataExt::ino(&metadata),
        }
    }
}

impl Mapped {
    #[allow(unsafe_code)]
    pub(super) fn new(file: File, path: &Path) -> io::Result<Self> {
        let stamp = file.metadata()?.into();
        // SAFETY: Another process may write to the file. Its bytes are only decoded as numbers, with
        // checked indices, or copied before they are parsed. `Guard` survives a truncation, and results
        // are dropped unless `is_unchanged` holds after they were computed.
        let map = unsafe { Mmap::map(&file) }?;
        let file = (MAPPED.fetch_add(1, Ordering::Relaxed) < MOST_OPEN).then_some(file);
        Ok(Self {
            guard: Guard::new(&map),
            map,
            file,
            path: path.into(),
            stamp,
            is_cheap_to_fault: OnceLock::new(),
        })
    }

    pub(super) fn bytes(&self) -> &[u8] {
        &self.map
    }

    pub(super) fn is_cheap_to_fault(&self) -> bool {
        *self.is_cheap_to_fault.get_or_init(|| fault_cost::is_low(&self.map, |range| self.copy(range)))
    }

    /// Copies `range` with a positional read. Returns `None` if that is not possible, and the caller then uses the
    /// map.
    pub(super) fn copy(&self, range: Range<u64>) -> Option<Vec<u8>> {
        let file = self.file.as_ref().filter(|_| range.start < range.end)?;
        let len = (range.end - range.start) as usize;
        let mut bytes = Vec::with_capacity(len);
        #[cfg(unix)]
        rustix::io::pread(file, rustix::buffer::spare_capacity(&mut bytes), range.start).ok()?;
        #[cfg(not(unix))]
        let _ = (file, &mut bytes);
        (bytes.len() == len).then_some(bytes)
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    pub(super) fn has_faulted(&self) -> bool {
        self.guard.has_faulted()
    }

    pub(super) fn is_unchanged(&self) -> bool {
        !self.has_faulted() && fs::metadata(&self.path).is_ok_and(|now| self.stamp == now.into())
    }
}

impl Drop for Mapped {
    fn drop(&mut self) {
        MAPPED.fetch_sub(1, Ordering::Relaxed);
    }
}
