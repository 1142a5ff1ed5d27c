//! Whether a path may be written, and the one-file case for reports and pictures.

use std::fs;
use std::path::{Path, PathBuf};

use foldhash::HashMap;

use super::atomic::{Draft, Output, is_taken};
use crate::checkpoint::Checkpoint;
use crate::error::{About, Error, Result, bail};

/// Whether `path` is a folder, or asks for one by ending in a separator.
pub fn names_a_folder(path: &Path) -> bool {
    path.is_dir() || path.to_string_lossy().ends_with(std::path::is_separator)
}

/// The folder of a file, and its name there.
pub(super) fn split(path: &Path) -> Result<(&Path, &Path)> {
    match (path.parent(), path.file_name()) {
        (Some(folder), Some(name)) if !names_a_folder(path) => Ok((folder, Path::new(name))),
        _ => bail!("{}: this names no file", path.display()),
    }
}

/// Files that are being read, by size, so that few have to be opened to recognize one under another name.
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

    /// Fails unless what is at `path` is a plain file that is not being read.
    pub fn require_replaceable(&self, path: &Path) -> Result<()> {
        // A link that leads nowhere is judged as itself.
        let existing = fs::metadata(path).or_else(|_| fs::symlink_metadata(path)).about(path.display())?;
        if !existing.is_file() {
            bail!("{}: is not a regular file, so it cannot be replaced", path.display());
        }
        let mut suspects = self.0.get(&existing.len()).into_iter().flatten();
        if suspects.any(|input| same_file::is_same_file(input, path).unwrap_or(false)) {
            bail!("{}: is an input, so it cannot be the output", path.display());
        }
        Ok(())
    }
}

/// One file that may be written.
pub struct Destination {
    path: PathBuf,
    force: bool,
}

impl Destination {
    pub fn new(path: &Path, force: bool, inputs: &[&Checkpoint]) -> Result<Self> {
        if is_taken(path) {
            Inputs::new(inputs.iter().flat_map(|input| input.files_read())).require_replaceable(path)?;
            if !force {
                return Err(Error::Exists(path.into()));
            }
        }
        split(path)?;
        Ok(Self { path: path.into(), force })
    }

    pub fn write(self, fill: impl FnOnce(&Output) -> Result<()>) -> Result<()> {
        let (folder, name) = split(&self.path)?;
        let draft = Draft::new(folder)?;
        draft.write(name, fill)?;
        draft.commit(self.force, &[])
    }
}
