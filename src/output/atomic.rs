//! Atomic writes: a set of new files appears complete and all together, or not at all.
//!
//! They are written inside one hidden folder on the destination's file system, and renamed into place once
//! all are done. Missing folders are made in there too, so giving up is one deletion.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::{Component, Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::ownership;
use crate::checkpoint::edit::interrupted::{self, LOCK_FILE, NEW_NAMES, OLD_FILES};
use crate::error::{About, Error, Result, bail};

/// The hidden folders that exist now. A signal ends the process without running destructors.
///
/// The lock is held while a file is created and throughout a commit, so a signal waits for either.
static DRAFTS: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());

pub(super) fn drafts() -> MutexGuard<'static, BTreeSet<PathBuf>> {
    DRAFTS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Deletes every unfinished file and blocks new ones, for a process that is about to end.
pub fn abandon_drafts() {
    let drafts = drafts();
    for hidden in drafts.iter() {
        _ = fs::remove_dir_all(hidden);
    }
    std::mem::forget(drafts);
}

/// Returns whether anything exists at `path`, even a dangling symbolic link.
pub(super) fn is_taken(path: &Path) -> bool {
    fs::symlink_metadata(path).is_ok()
}

/// New files for one folder, which are deleted unless they are committed.
pub(super) struct Draft {
    folder: PathBuf,
    /// The nearest ancestor of `folder` that exists.
    anchor: PathBuf,
    /// The relative path from `anchor` to `folder`, which has yet to be created.
    missing: PathBuf,
    hidden: PathBuf,
    /// Whether each file is synced to disk before the commit.
    pub is_synced: bool,
    /// A new file copies its owner, group and mode from this file, unless it replaces a file of its own name.
    pub template: Option<PathBuf>,
}

impl Draft {
    /// Starts a draft for `folder`. An empty path means the current directory.
    pub fn new(folder: &Path) -> Result<Self> {
        let anchor = folder.ancestors().find(|path| is_taken(path)).unwrap_or(Path::new(""));
        let missing = folder.strip_prefix(anchor).unwrap_or(folder);
        if !missing.components().all(|part| matches!(part, Component::Normal(_))) {
            bail!("{}: this path leads through a folder that does not exist", folder.display());
        }
        if let Some(advice) = interrupted::advice(folder) {
            bail!("{}: {advice}", Path::new(".").join(folder).display());
        }
        let mut drafts = drafts();
        let made = tempfile::Builder::new().prefix(".tenzr-").suffix(".tmp").tempdir_in(anchor);
        // The full error would name the hidden folder, which means nothing to the reader.
        let made = made.map_err(|error| io::Error::from(error.kind()));
        let hidden = made.about(Path::new(".").join(anchor).display())?.keep();
        drafts.insert(hidden.clone());
        Ok(Self {
            folder: folder.into(),
            anchor: anchor.into(),
            missing: missing.into(),
            hidden,
            is_synced: true,
            template: None,
        })
    }

    /// Returns the staging folder. It has the layout of `anchor`, but holds only the new files.
    fn staging_dir(&self) -> PathBuf {
        self.hidden.join("new")
    }

    /// Creates the file `name`, which may be in a subfolder, and calls `fill` to write its contents.
    pub fn write<T>(&self, name: &Path, fill: impl FnOnce(&Output) -> Result<T>) -> Result<T> {
        let path = self.folder.join(name);
        let file = self.create(name).about(path.display())?;
        if let Some(old) = [&path].into_iter().chain(&self.template).find_map(|old| fs::metadata(old).ok()) {
            ownership::inherit(&file, &old);
        }
        let output = Output { file, path };
        let filled = fill(&output)?;
        if self.is_synced {
            output.file.sync_all().about(output.path.display())?;
        }
        Ok(filled)
    }

    fn create(&self, name: &Path) -> io::Result<File> {
        let path = self.staging_dir().join(&self.missing).join(name);
        let _no_signal = drafts();
        if let Some(parent) = path.parent() {
            fs::create_dir_all(parent)?;
        }
        File::create_new(path)
    }

    /// Puts the new files in place and deletes `obsolete`, or else changes nothing. Other writers are locked out
    /// from before `check` is called until that is done.
    pub fn commit(
        self,
        may_replace: bool,
        obsolete: &[PathBuf],
        check: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let _no_signal = drafts();
        let _lock = FolderLock::new(&self.anchor)?;
        check()?;
        let mut renames = Vec::new();
        if self.staging_dir().exists() {
            collect_renames(&self.staging_dir(), &self.anchor, &mut renames).about(self.folder.display())?;
        }
        let (taken, free): (Vec<_>, Vec<_>) =
            renames.iter().map(|step| &step.to).partition(|to| is_taken(to));
        for path in &taken {
            if !may_replace || (path.is_dir() && !path.is_symlink()) {
                return Err(Error::Exists(path.into()));
            }
        }
        // A single file is replaced atomically by one rename. With several, all old files are moved away first, so that
        // even a power cut cannot leave a mix of old and new shards that would load together.
        let outgoing: Vec<&PathBuf> = taken.into_iter().chain(obsolete).collect();
        let is_single_rename = renames.len() == 1 && obsolete.is_empty();
        if outgoing.is_empty() || is_single_rename {
            return self.rename_all(&renames);
        }
        if let Some(advice) = interrupted::advice_under_lock(&self.anchor) {
            bail!("{}: {advice}", self.folder.display());
        }
        let mut steps = self.make_room_for_old_files(&outgoing, &free).about(self.folder.display())?;
        let outgoing_count = steps.len();
        steps.append(&mut renames);
        let renamed = self.rename_all(&steps);
        let is_half_done = renamed.is_err() && steps[..outgoing_count].iter().any(|step| is_taken(&step.to));
        if !is_half_done {
            // Deleting large files takes a while, and they must not look like a write that was killed meanwhile.
            _ = fs::rename(self.anchor.join(OLD_FILES), self.hidden.join("old"));
        }
        renamed
    }

    /// Creates the backup folder for the files that are replaced or deleted, and returns the renames that move them
    /// there.
    fn make_room_for_old_files(
        &self,
        outgoing: &[&PathBuf],
        added: &[&PathBuf],
    ) -> io::Result<Vec<PendingRename>> {
        let old = self.anchor.join(OLD_FILES);
        let name_of = |path: &PathBuf| path.strip_prefix(&self.anchor).unwrap_or(path).to_owned();
        // A backup folder that remains from an earlier write holds no old files at this point.
        _ = fs::remove_dir_all(&old);
        fs::create_dir(&old)?;
        let added: Vec<String> = added.iter().map(|path| name_of(path).to_string_lossy().into()).collect();
        fs::write(old.join(NEW_NAMES), serde_json::to_vec(&added)?)?;
        let mut steps = Vec::new();
        for &from in outgoing {
            let to = old.join(name_of(from));
            fs::create_dir_all(to.parent().unwrap_or(&old))?;
            steps.push(PendingRename { from: from.clone(), to });
        }
        Ok(steps)
    }

    /// Performs all the renames in `steps`. If one fails, tries to undo those before it.
    fn rename_all(&self, steps: &[PendingRename]) -> Result<()> {
        for (done, step) in steps.iter().enumerate() {
            let Err(cause) = fs::rename(&step.from, &step.to) else { continue };
            let path = if step.from.starts_with(&self.hidden) { &step.to } else { &step.from };
            if undo(&steps[..done]).is_err()
                && let Some(advice) = interrupted::advice_under_lock(&self.anchor)
            {
                bail!("{}: {cause}; {advice}", path.display());
            }
            bail!("{}: {cause}", path.display());
        }
        Ok(())
    }
}

/// Keeps other writers out of a folder until it is dropped.
struct FolderLock {
    path: PathBuf,
    _file: same_file::Handle,
}

impl FolderLock {
    fn new(folder: &Path) -> Result<Self> {
        let path = folder.join(LOCK_FILE);
        loop {
            let file = File::options().append(true).create(true).open(&path).about(path.display())?;
            // Some network file systems have no locks, and must still be writable.
            _ = file.lock();
            let file = same_file::Handle::from_file(file).about(path.display())?;
            // Whoever held the lock before has deleted this file, and a later writer would lock a new one.
            if same_file::Handle::from_path(&path).is_ok_and(|current| current == file) {
                return Ok(Self { path, _file: file });
            }
        }
    }
}

impl Drop for FolderLock {
    fn drop(&mut self) {
        _ = fs::remove_file(&self.path);
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        let mut drafts = drafts();
        if drafts.remove(&self.hidden) {
            _ = fs::remove_dir_all(&self.hidden);
        }
    }
}

struct PendingRename {
    from: PathBuf,
    to: PathBuf,
}

/// Collects the fewest renames that merge `staging_dir` into `folder`. A new subfolder is moved as a whole.
fn collect_renames(staging_dir: &Path, folder: &Path, renames: &mut Vec<PendingRename>) -> io::Result<()> {
    for child in fs::read_dir(staging_dir)? {
        let child = child?;
        let from = child.path();
        let to = folder.join(child.file_name());
        if child.file_type()?.is_dir() && to.is_dir() {
            collect_renames(&from, &to, renames)?;
        } else {
            renames.push(PendingRename { from, to });
        }
    }
    Ok(())
}

fn undo(done: &[PendingRename]) -> io::Result<()> {
    for step in done.iter().rev() {
        fs::rename(&step.to, &step.from)?;
    }
    Ok(())
}

/// An open file of a draft. Its errors name the final path rather than the temporary one.
pub struct Output {
    file: File,
    path: PathBuf,
}

impl Output {
    pub fn append(&self, bytes: &[u8]) -> Result<()> {
        io::Write::write_all(&mut &self.file, bytes).about(self.path.display())
    }

    pub(super) fn set_len(&self, bytes: u64) -> Result<()> {
        self.file.set_len(bytes).about(self.path.display())
    }

    /// Copies `bytes` of `source` to `offset`. It moves the position of both files, so it is for one thread.
    pub(super) fn copy_at(&self, offset: u64, mut source: &File, bytes: Range<u64>) -> Result<()> {
        let mut file = &self.file;
        let len = bytes.end - bytes.start;
        let mut copy = || {
            source.seek(SeekFrom::Start(bytes.start))?;
            file.seek(SeekFrom::Start(offset))?;
            io::copy(&mut source.take(len), &mut file)
        };
        if copy().about(self.path.display())? < len {
            bail!("{}: its source ended early", self.path.display());
        }
        Ok(())
    }

    #[cfg(unix)]
    pub(super) fn write_at(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        std::os::unix::fs::FileExt::write_all_at(&self.file, bytes, offset).about(self.path.display())
    }

    #[cfg(windows)]
    pub(super) fn write_at(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        let written = std::os::windows::fs::FileExt::seek_write(&self.file, bytes, offset);
        if written.about(self.path.display())? < bytes.len() {
            bail!("{}: the disk is full", self.path.display());
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn draft_of(folder: &Path, names: &[&str]) -> Draft {
        let draft = Draft::new(folder).unwrap();
        for name in names {
            draft.write(Path::new(name), |output| output.append(b"new")).unwrap();
        }
        draft
    }

    #[test]
    fn a_commit_that_fails_half_way_puts_the_old_files_back() {
        let top = tempfile::tempdir().unwrap();
        let [kept, obsolete, vanished] = ["a", "b", "c"].map(|name| top.path().join(name));
        fs::write(&kept, "old").unwrap();
        fs::write(&obsolete, "old").unwrap();
        let draft = draft_of(top.path(), &["a", "sub/d"]);
        assert!(draft.commit(true, &[obsolete.clone(), vanished], || Ok(())).is_err());
        assert_eq!([kept, obsolete].map(|path| fs::read(path).unwrap()), [b"old", b"old"]);
        assert_eq!(fs::read_dir(top.path()).unwrap().count(), 2);
    }

    #[test]
    fn a_file_that_appears_meanwhile_is_not_replaced() {
        let top = tempfile::tempdir().unwrap();
        let (draft, path) = (draft_of(top.path(), &["a", "b"]), top.path().join("b"));
        fs::write(&path, "theirs").unwrap();
        assert_eq!(draft.commit(false, &[], || Ok(())), Err(Error::Exists(path)));
        assert_eq!(fs::read_dir(top.path()).unwrap().count(), 1);
    }
}
