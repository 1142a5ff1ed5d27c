//! Checks the files that were found against a shard index, or against a GGUF's split keys.

use foldhash::HashSet;

use super::Checkpoint;
use crate::display::human::{self, counted};
use crate::error::Error;
use crate::format::index::Index;
use crate::format::{Code, Entry, Problem, gguf, listed_under, quotable};

/// Returns the problem for a missing or unreadable shard. `lost` is the number of tensors that the index places in
/// it.
pub(super) fn missing_file(name: &str, cause: &Error, lost: Option<usize>) -> Problem {
    let what = absence(cause);
    let lost = lost.map_or(String::new(), |count| format!(", and with it {}", counted(count, "tensor")));
    Problem::error(Code::MissingShard, format!("the shard {name} {what}{lost}"))
}

pub(super) fn missing_rank(rank: u32, name: &str, cause: &Error) -> Problem {
    Problem::error(
        Code::MissingShard,
        format!("the file of rank {rank}, {}, {}", quotable(name), absence(cause)),
    )
}

fn absence(cause: &Error) -> String {
    match cause {
        Error::NotFound(_) => "is missing".into(),
        cause => format!("cannot be read ({cause})"),
    }
}

/// Compares the entries from `first_entry` on with `index`, and returns the mismatches. In a pipeline, they are those
/// of `stage`.
pub(super) fn against_index(
    checkpoint: &Checkpoint,
    index: &Index,
    first_entry: usize,
    stage: Option<&str>,
) -> Vec<Problem> {
    let folder = stage.map_or(String::new(), |stage| format!("{stage}/"));
    let entries = &checkpoint.entries[first_entry..];
    let is_placed = |entry: &&Entry| {
        let file = &checkpoint.files[entry.file as usize].name[folder.len()..];
        index.weight_map.get(&*entry.name).is_some_and(|listed| &**listed == file)
    };
    let (placed, unlisted): (Vec<_>, Vec<_>) = entries.iter().partition(is_placed);

    let mut problems = Vec::new();
    let what = format!("the index omits or misplaces {}", counted(unlisted.len(), "tensor"));
    if let Some(message) = listed_under(&what, unlisted.iter().map(|entry| &*entry.name)) {
        problems.push(Problem::warning(Code::IndexMismatch, message));
    }
    if placed.len() < index.weight_map.len() {
        let opened = checkpoint.files.iter().filter_map(|file| file.name.strip_prefix(&folder)).collect();
        problems.extend(absent_tensors(index, entries, &opened));
    }
    problems
}

/// Returns a problem for each tensor that the index places in one of the `opened` files, but that none of them has.
fn absent_tensors(index: &Index, entries: &[Entry], opened: &HashSet<&str>) -> Vec<Problem> {
    let present: HashSet<&str> = entries.iter().map(|entry| &*entry.name).collect();
    let mut absent: Vec<_> = index.weight_map.iter().map(|(name, file)| (&**name, &**file)).collect();
    absent.retain(|&(name, file)| opened.contains(file) && !present.contains(name));
    absent.sort_by(|a, b| human::natural_order(a.0, b.0));
    let problem = |(name, file): (&str, &str)| {
        let message = format!("the index places it in {}, which does not have it", quotable(file));
        Problem::error(Code::IndexMismatch, message).of(name)
    };
    absent.into_iter().map(problem).collect()
}

/// Returns a problem if a GGUF's split keys claim more parts than the number of `files` found.
pub(super) fn against_split_keys(checkpoint: &Checkpoint, files: u64) -> Option<Problem> {
    let parts = gguf::split_count(&checkpoint.metadata);
    if parts <= files {
        return None;
    }
    let claim = format!("this file says that it is one of {parts} parts, but");
    if checkpoint.metadata.number(gguf::SPLIT_TENSORS) == Some(checkpoint.entries.len() as u64) {
        let message = format!(
            "{claim} it has all of the tensors, so its split keys are stale; llama.cpp will look for the others"
        );
        return Some(Problem::warning(Code::IndexMismatch, message));
    }
    let advice = if checkpoint.problems.iter().any(|problem| problem.code == Code::TrailingBytes) {
        "the parts seem to have been joined with cat, which does not work for GGUF. Use llama-gguf-split --merge"
    } else {
        "the others were not found. Parts must be named NAME-00001-of-0000N.gguf"
    };
    Some(Problem::error(Code::MissingShard, format!("{claim} {advice}")))
}
