//! Finds the tensors of a PyTorch or npz archive whose bytes have changed since they were saved.

use super::Checkpoint;
use crate::control::Control;
use crate::error::{About, Result};
use crate::format::{self, Code, Format, Problem, listed_under};
use crate::human::counted;

impl Checkpoint {
    /// This reads the files whole, so it leaves out those on a server.
    pub fn checksum_problems(&self, control: &Control) -> Result<Vec<Problem>> {
        let mut problems = Vec::new();
        if !matches!(self.format, Format::PyTorch | Format::Npz) {
            return Ok(problems);
        }
        for (number, file) in self.files.iter().enumerate().filter(|(_, file)| !file.source.is_remote()) {
            let damaged = format::damaged_members(&file.source, control).about(&file.source)?;
            if damaged.is_empty() {
                continue;
            }
            let is_damaged = |offset: u64| {
                let member = damaged.get(damaged.partition_point(|member| member.end <= offset));
                member.is_some_and(|member| member.contains(&offset))
            };
            let own =
                self.entries.iter().filter(|entry| entry.file as usize == number && entry.within.is_none());
            let names = own.filter(|entry| is_damaged(entry.offset)).map(|entry| &*entry.name);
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
