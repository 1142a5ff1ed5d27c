//! A file that appears whole or not at all.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use tempfile::TempPath;

use crate::checkpoint::Checkpoint;
use crate::error::{About, Error, Result, bail};

/// Temporary files that exist now. A signal ends the process without running destructors.
static DRAFTS: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());

fn drafts() -> MutexGuard<'static, BTreeSet<PathBuf>> {
    DRAFTS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Deletes every temporary file and blocks new ones, for a process that is about to end.
pub fn abandon_drafts() {
    let drafts = drafts();
    drafts.iter().for_each(|path| _ = fs::remove_file(path));
    std::mem::forget(drafts);
}

/// A path that may be written.
pub struct Destination {
    path: PathBuf,
    replaced: Option<fs::Permissions>,
}

impl Destination {
    pub fn new(path: &Path, force: bool, inputs: &[&Checkpoint]) -> Result<Self> {
        if fs::symlink_metadata(path).is_err() {
            return Ok(Self { path: path.into(), replaced: None });
        }
        // A link that leads nowhere is judged as itself.
        let existing = fs::metadata(path).or_else(|_| fs::symlink_metadata(path)).about(path.display())?;
        if !existing.is_file() {
            bail!("{}: is not a regular file, so it cannot be replaced", path.display());
        }
        let mut inputs = inputs.iter().flat_map(|input| input.inputs()).filter(|input| input.is_file());
        if inputs.any(|input| same_file::is_same_file(input, path).unwrap_or(false)) {
            bail!("{}: is an input, so it cannot be the output", path.display());
        } else if !force {
            return Err(Error::Exists(path.into()));
        }
        Ok(Self { path: path.into(), replaced: Some(existing.permissions()) })
    }

    fn folder(&self) -> &Path {
        self.path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
    }

    /// Has `fill` write a temporary file beside the destination, and syncs it.
    pub fn draft(self, fill: impl FnOnce(&Output) -> Result<()>) -> Result<Draft> {
        let (file, temporary) = {
            let mut drafts = drafts();
            let create = |path: &Path| File::options().write(true).create_new(true).open(path);
            let made =
                tempfile::Builder::new().prefix(".tenzr-").suffix(".tmp").make_in(self.folder(), create);
            let (file, temporary) =
                made.map_err(|error| io::Error::from(error.kind())).about(self.path.display())?.into_parts();
            drafts.insert(temporary.to_path_buf());
            (file, temporary)
        };
        let draft = Draft { registered: Registered(temporary.to_path_buf()), temporary, destination: self };
        let Destination { path, replaced } = &draft.destination;
        if let Some(permissions) = replaced {
            // A private file stays private. File systems without permissions refuse this.
            _ = file.set_permissions(permissions.clone());
        }
        let output = Output { file, path };
        fill(&output)?;
        output.file.sync_all().about(path.display())?;
        Ok(draft)
    }

    pub fn write(self, fill: impl FnOnce(&Output) -> Result<()>) -> Result<()> {
        self.draft(fill)?.commit()
    }
}

/// The open temporary file. Its errors name the destination.
pub struct Output<'a> {
    file: File,
    path: &'a Path,
}

impl Output<'_> {
    pub fn append(&self, bytes: &[u8]) -> Result<()> {
        io::Write::write_all(&mut &self.file, bytes).about(self.path.display())
    }

    pub fn set_len(&self, bytes: u64) -> Result<()> {
        self.file.set_len(bytes).about(self.path.display())
    }

    #[cfg(unix)]
    pub fn write_at(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        std::os::unix::fs::FileExt::write_all_at(&self.file, bytes, offset).about(self.path.display())
    }

    #[cfg(windows)]
    pub fn write_at(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        match std::os::windows::fs::FileExt::seek_write(&self.file, bytes, offset)
            .about(self.path.display())?
        {
            written if written == bytes.len() => Ok(()),
            _ => bail!("{}: the disk is full", self.path.display()),
        }
    }
}

/// A finished temporary file, which is deleted unless it is committed.
pub struct Draft {
    temporary: TempPath,
    registered: Registered,
    destination: Destination,
}

struct Registered(PathBuf);

impl Drop for Registered {
    fn drop(&mut self) {
        drafts().remove(&self.0);
    }
}

impl Draft {
    pub fn commit(self) -> Result<()> {
        let Self { temporary, registered: _registered, destination: Destination { path, replaced } } = self;
        let renamed =
            if replaced.is_some() { temporary.persist(&path) } else { temporary.persist_noclobber(&path) };
        match renamed {
            Err(failed) if failed.error.kind() == io::ErrorKind::AlreadyExists => Err(Error::Exists(path)),
            other => other.map_err(io::Error::from).about(path.display()),
        }
    }
}
