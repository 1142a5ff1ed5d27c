//! Finds the tensors in zip archives whose bytes have changed since they were saved.

use std::sync::Arc;

use rayon::prelude::*;

use super::Checkpoint;
use crate::compute::control::Control;
use crate::display::human::counted;
use crate::error::{About, Result};
use crate::format::{self, BoxContent, Code, Entry, Problem, TensorBox, listed_under};
use crate::source::Source;

impl Checkpoint {
    /// Verifies the zip checksums and returns the failures. This reads whole files, so it skips remote ones.
    pub fn checksum_problems(&self, control: &Control) -> Result<Vec<Problem>> {
        let mut problems = Vec::new();
        if !self.format.has_checksums() {
            return Ok(problems);
        }
        let all = self.entries.par_iter().chain(&self.training_state);
        problems = all.filter_map(|entry| damaged_box(entry, control).transpose()).collect::<Result<_>>()?;
        for (number, file) in self.files.iter().enumerate().filter(|(_, file)| !file.source.is_remote()) {
            if format::Format::of_file_name(&file.name) == Some(format::Format::Distributed) {
                continue;
            }
            let damaged = format::damaged_members(&file.source, control).about(&file.source)?;
            if damaged.is_empty() {
                continue;
            }
            let is_damaged = |offset: u64| {
                let member = damaged.get(damaged.partition_point(|member| member.end <= offset));
                member.is_some_and(|member| member.contains(&offset))
            };
            let is_spoiled = |entry: &&Entry| match entry.boxes() {
                Some(boxes) => {
                    boxes.all().iter().any(|it| it.file.index as usize == number && is_damaged(it.offset()))
                }
                None => entry.file as usize == number && entry.within.is_none() && is_damaged(entry.offset),
            };
            let names =
                self.entries.iter().chain(&self.training_state).filter(is_spoiled).map(|entry| &*entry.name);
            let what = format!(
                "{}: the archive's checksum fails for {}",
                file.name,
                counted(damaged.len(), "member")
            );
            let message = listed_under(&format!("{what}, which spoils"), names).unwrap_or(what);
            problems.push(Problem::error(Code::HashMismatch, message));
        }
        Ok(problems)
    }
}

/// Returns a problem for the first box of `entry` that is an archive of its own and fails its checksum. A box that
/// cannot be opened is reported when it is read.
fn damaged_box(entry: &Entry, control: &Control) -> Result<Option<Problem>> {
    for TensorBox { file, content, .. } in entry.boxes().map_or(&[][..], |boxes| boxes.all()) {
        let BoxContent::Archive(bytes) = content else { continue };
        control.check()?;
        let archive = Arc::new(Source::part(&file.source, bytes.clone()));
        if !archive.is_remote() && format::damaged_members(&archive, control).is_ok_and(|it| !it.is_empty()) {
            let message = format!("the checksum fails for its box on rank {}, in {}", file.rank, file.source);
            return Ok(Some(Problem::error(Code::HashMismatch, message).of(&entry.name)));
        }
    }
    control.check().map(|()| None)
}
