//! Checks whether a path may be written, and writes single files such as reports and images.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use foldhash::HashMap;

use super::atomic::{Draft, Output, is_taken};
use super::old_model::LOADED_FILES;
use crate::checkpoint::Checkpoint;
use crate::error::{About, Error, Result, bail, failure};
use crate::source::Locator;

/// Whether `path` is a folder, or asks for one by ending in a separator.
pub fn names_a_folder(path: &Path) -> bool {
    path.is_dir() || path.to_string_lossy().ends_with(std::path::is_separator)
}

/// Splits `path` into its folder and its file name. Fails if it names a folder.
pub(super) fn split(path: &Path) -> Result<(&Path, &Path)> {
    match (path.parent(), path.file_name()) {
        (Some(folder), Some(name)) if !names_a_folder(path) => Ok((folder, Path::new(name))),
        _ => bail!("{}: this names no file", path.display()),
    }
}

/// Returns the local files that `model` has read, plus the config and tokenizer files that it may read later.
pub(super) fn files_of(model: &Checkpoint) -> Vec<PathBuf> {
    let mut files = model.files_read();
    if let Some(Locator::Local(folder)) = &model.folder
        && !model.format.is_self_contained()
        && !model.config().is_null()
    {
        files.extend(LOADED_FILES.map(|name| folder.join(name)));
    }
    files
}

/// The state of some paths at one moment, used to detect whether another program has written to them since.
pub(super) struct Snapshot(Vec<(PathBuf, Option<Identity>)>);

/// A file's size, the time that it was changed, and its inode.
type Identity = (u64, Option<SystemTime>, u64);

fn identity(path: &Path) -> Option<Identity> {
    let file = fs::symlink_metadata(path).ok()?;
    #[cfg(unix)]
    let inode = std::os::unix::fs::MetadataExt::ino(&file);
    #[cfg(not(unix))]
    let inode = 0;
    Some((file.len(), file.modified().ok(), inode))
}

impl Snapshot {
    pub fn of(paths: impl IntoIterator<Item = PathBuf>) -> Self {
        Self(paths.into_iter().map(|path| (path.clone(), identity(&path))).collect())
    }

    pub fn require_unchanged(&self) -> Result<()> {
        match self.0.iter().find(|(path, before)| identity(path) != *before) {
            Some((path, _)) => Err(written_meanwhile(path)),
            None => Ok(()),
        }
    }
}

pub(super) fn written_meanwhile(path: &Path) -> Error {
    failure!("{}: another program wrote it meanwhile, so nothing was replaced", path.display())
}

/// A set of input files. They are grouped by size, so that few have to be opened to recognize one under another name.
pub(super) struct Inputs(HashMap<u64, Vec<PathBuf>>);

impl Inputs {
    pub fn new(paths: impl Iterator<Item = PathBuf>) -> Self {
        let mut by_size = HashMap::<u64, Vec<PathBuf>>::default();
        for path in paths {
            if let Some(file) = fs::metadata(&path).ok().filter(fs::Metadata::is_file) {
                by_size.entry(file.len()).or_default().push(path);
            }
        }
        Self(by_size)
    }

    pub fn contain(&self, path: &Path) -> bool {
        let same_size = fs::metadata(path).ok().and_then(|file| self.0.get(&file.len()));
        let mut suspects = same_size.into_iter().flatten();
        suspects.clone().any(|input| input == path)
            || suspects.any(|input| same_file::is_same_file(input, path).unwrap_or(false))
    }

    /// Fails unless what is at `path` is a plain file that is not being read.
    pub fn require_replaceable(&self, path: &Path) -> Result<()> {
        // For a dangling symbolic link, use the metadata of the link itself.
        let existing = fs::metadata(path).or_else(|_| fs::symlink_metadata(path)).about(path.display())?;
        if !existing.is_file() {
            bail!("{}: is not a regular file, so it cannot be replaced", path.display());
        }
        if self.contain(path) {
            bail!("{}: is an input, so it cannot be the output", path.display());
        }
        Ok(())
    }
}

/// One file that may be written.
pub struct Destination {
    path: PathBuf,
    force: bool,
    before: Snapshot,
}

impl Destination {
    pub fn new(path: &Path, force: bool, inputs: &[&Checkpoint]) -> Result<Self> {
        Self::sparing(path, force, inputs.iter().flat_map(|input| files_of(input)))
    }

    /// Like [`Self::new`], but takes the inputs as paths. They are only examined if `path` exists.
    pub(super) fn sparing(path: &Path, force: bool, inputs: impl Iterator<Item = PathBuf>) -> Result<Self> {
        if is_taken(path) {
            Inputs::new(inputs).require_replaceable(path)?;
            if !force {
                return Err(Error::Exists(path.into()));
            }
        }
        split(path)?;
        Ok(Self { path: path.into(), force, before: Snapshot::of([path.into()]) })
    }

    pub fn write(self, fill: impl FnOnce(&Output) -> Result<()>) -> Result<()> {
        let (folder, name) = split(&self.path)?;
        let draft = Draft::new(folder)?;
        draft.write(name, fill)?;
        draft.commit(self.force, &[], || self.before.require_unchanged())
    }
}
