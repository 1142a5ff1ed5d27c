//! Detects a write that was killed while renaming files, and tells the user how to get the old files back.

use std::fs::{self, File, TryLockError};
use std::path::{Component, Path, PathBuf};

use crate::display::human;

/// The file that a write holds locked while it renames files in a folder.
pub const LOCK_FILE: &str = ".tenzr-lock";
/// The subfolder in which replaced files wait, under their own names, until all new ones are in place.
pub const OLD_FILES: &str = ".tenzr-old";
/// The file in [`OLD_FILES`] that lists, as JSON, the new names that replace no old file.
pub const NEW_NAMES: &str = ".new-names.json";

/// Returns instructions for restoring `folder`, if a write left it half done and is no longer running.
pub fn advice(folder: &Path) -> Option<String> {
    let advice = advice_under_lock(folder)?;
    let lock = File::open(folder.join(LOCK_FILE));
    let is_running = lock.is_ok_and(|lock| matches!(lock.try_lock_shared(), Err(TryLockError::WouldBlock)));
    (!is_running).then_some(advice)
}

/// Like [`advice`], for the holder of the folder's lock.
pub fn advice_under_lock(folder: &Path) -> Option<String> {
    // A leading `./` also keeps a name from passing for an option.
    let folder = Path::new(".").join(folder);
    let old = folder.join(OLD_FILES);
    let saved: Vec<_> =
        fs::read_dir(&old).ok()?.flatten().filter(|file| file.file_name() != NEW_NAMES).collect();
    if saved.is_empty() || old.is_symlink() {
        return None;
    }
    let [from, to] = [&old, &folder].map(|path| quoted(path));
    let mut commands = Vec::new();
    let arrived = new_files(&folder);
    if !arrived.is_empty() {
        commands.push(format!("rm {}", human::joined(arrived.iter().map(|path| quoted(path)), " ")));
    }
    // `mv` does not merge a subfolder into one that exists.
    let has_subfolders = saved.iter().any(|file| file.path().is_dir());
    commands.push(format!("{} {from}/* {to}", if has_subfolders { "cp -RPp" } else { "mv -f" }));
    commands.push(format!("rm -r {from}"));
    Some(format!(
        "a write to this folder was killed half way, and the files that it replaced are in {}. To get them back, run: {}",
        old.display(),
        commands.join(" && ")
    ))
}

/// Returns the files that the write had added. The list may come with a download, so only names inside `folder`
/// count.
fn new_files(folder: &Path) -> Vec<PathBuf> {
    let list = fs::read(folder.join(OLD_FILES).join(NEW_NAMES)).unwrap_or_default();
    let names: Vec<PathBuf> = serde_json::from_slice(&list).unwrap_or_default();
    let is_inside = |name: &&PathBuf| {
        name.components().all(|part| matches!(part, Component::Normal(_)))
            && name.ancestors().all(|part| !folder.join(part).is_symlink() || part.as_os_str().is_empty())
    };
    names.iter().filter(is_inside).map(|name| folder.join(name)).filter(|path| path.is_file()).collect()
}

fn quoted(path: &Path) -> String {
    shlex::try_quote(&path.to_string_lossy()).unwrap_or_default().into_owned()
}
