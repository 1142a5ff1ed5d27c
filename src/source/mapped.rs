//! A memory-mapped file that notices when it is changed underneath.

use std::fs::{self, File, Metadata};
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use memmap2::Mmap;

use super::bus_guard::Guard;

/// The file is closed once mapped, so a model may have more shards than a process has descriptors.
pub(super) struct Mapped {
    // Dropped first: the range must stop being guarded before it can be reused.
    guard: Guard,
    map: Mmap,
    path: PathBuf,
    stamp: Stamp,
}

#[derive(PartialEq)]
struct Stamp {
    size: u64,
    modified: Option<SystemTime>,
    #[cfg(unix)]
    inode: u64,
}

impl From<Metadata> for Stamp {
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
    pub(super) fn new(file: &File, path: &Path) -> io::Result<Self> {
        let stamp = file.metadata()?.into();
        // SAFETY: Another process may write to the file. Its bytes are only decoded as numbers, with
        // checked indices, or copied before they are parsed. `Guard` survives a truncation, and results
        // are dropped unless `is_unchanged` holds after they were computed.
        let map = unsafe { Mmap::map(file) }?;
        Ok(Self { guard: Guard::new(&map), map, path: path.into(), stamp })
    }

    pub(super) fn bytes(&self) -> &[u8] {
        &self.map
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
