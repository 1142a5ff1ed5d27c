//! A temporary folder for files that only another program reads.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use super::atomic::drafts;
use crate::display::human;
use crate::error::{About, Result, bail};

const PREFIX: &str = "tenzr-scratch-";
/// The name of the marker file that stays locked while its folder is in use.
const IN_USE: &str = "in-use";

/// A private folder that is deleted when this is dropped, and when a signal ends the process.
pub struct Scratch {
    path: PathBuf,
    _in_use: File,
}

impl Scratch {
    /// The folder in which scratch folders are made.
    pub fn parent() -> PathBuf {
        std::env::temp_dir()
    }

    /// Fails if the disk is known to have less than `bytes` free.
    pub fn require_room(bytes: u64) -> Result<()> {
        #[cfg(unix)]
        {
            let parent = Self::parent();
            let disk = rustix::fs::statvfs(&parent).map_err(std::io::Error::from).about(parent.display())?;
            let free = disk.f_bavail.saturating_mul(disk.f_frsize);
            if free < bytes {
                let [needed, free] = [bytes, free].map(human::bytes);
                bail!(
                    "{}: about {needed} are needed here, and {free} are free. Set TMPDIR to a folder with more room",
                    parent.display()
                );
            }
        }
        Ok(())
    }

    pub fn new() -> Result<Self> {
        let parent = std::path::absolute(Self::parent())?;
        remove_abandoned(&parent);
        let mut drafts = drafts();
        let mut builder = tempfile::Builder::new();
        #[cfg(unix)]
        builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
        let folder = builder.prefix(PREFIX).tempdir_in(&parent).about(parent.display())?;
        // The marker gets its name only once it is locked, so that no other process treats the folder as abandoned.
        let marker = tempfile::NamedTempFile::new_in(&folder).about(parent.display())?;
        _ = marker.as_file().lock();
        let in_use = marker.persist(folder.path().join(IN_USE)).map_err(|failed| failed.error)?;
        let path = folder.keep();
        drafts.insert(path.clone());
        Ok(Self { path, _in_use: in_use })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let mut drafts = drafts();
        drafts.remove(&self.path);
        _ = fs::remove_dir_all(&self.path);
    }
}

/// Deletes the scratch folders of processes that were killed, which may hold many gigabytes.
fn remove_abandoned(parent: &Path) {
    for child in fs::read_dir(parent).into_iter().flatten().flatten() {
        let is_scratch = child.file_name().to_string_lossy().starts_with(PREFIX);
        let marker = child.path().join(IN_USE);
        if is_scratch && marker.is_file() && File::open(marker).is_ok_and(|marker| marker.try_lock().is_ok())
        {
            _ = fs::remove_dir_all(child.path());
        }
    }
}
