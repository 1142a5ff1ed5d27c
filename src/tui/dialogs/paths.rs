//! Expansion and completion of paths that the user types.

use std::ffi::OsStr;
use std::path::{Path, is_separator};

use crate::source::Locator;

/// Returns `text` with a leading `~` replaced by the home folder, as a shell would.
pub fn expanded(text: &str) -> String {
    let rest = text.strip_prefix('~').filter(|rest| rest.is_empty() || rest.starts_with(is_separator));
    match (rest, std::env::home_dir()) {
        (Some(rest), Some(home)) => format!("{}{rest}", home.display()),
        _ => text.into(),
    }
}

/// Splits `text` after its last separator, into a folder and the start of a name: `a/b` gives `("a/", "b")`.
pub fn split(text: &str) -> (&str, &str) {
    text.split_at(text.rfind(is_separator).map_or(0, |at| at + 1))
}

/// Returns the files in the same folder as `address` whose lower-cased names `is_wanted` accepts.
pub fn beside(address: &OsStr, is_wanted: impl Fn(&str) -> bool) -> Vec<String> {
    let folder = Path::new(address).parent().unwrap_or(Path::new(""));
    let children = Locator::Local(folder.into()).children().unwrap_or_default();
    let wanted = children.iter().filter(|child| !child.is_folder && is_wanted(&child.name.to_lowercase()));
    wanted.map(|child| folder.join(&child.name).display().to_string()).collect()
}

/// Returns the local paths that start with `text`. A folder ends in `/`.
pub fn completions(text: &str) -> Vec<String> {
    let (folder, start) = split(text);
    let place = Locator::Local(expanded(if folder.is_empty() { "." } else { folder }).into());
    let mut paths = Vec::new();
    for child in place.children().unwrap_or_default() {
        let is_hidden = start.is_empty() && child.name.starts_with('.');
        if child.name.starts_with(start) && !is_hidden {
            let end = if child.is_folder { "/" } else { "" };
            paths.push(format!("{folder}{}{end}", child.name));
        }
    }
    paths
}

pub fn common_start(paths: &[String]) -> &str {
    let first = paths.first().map_or("", |first| first);
    let starts = first.char_indices().rev().map(|(at, c)| &first[..at + c.len_utf8()]);
    starts.into_iter().find(|start| paths.iter().all(|path| path.starts_with(start))).unwrap_or("")
}
