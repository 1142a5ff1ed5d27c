//! One scan of a whole model: statistics for each tensor, and everything that is wrong with it.

mod outliers;
mod place;
mod values;

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use rayon::prelude::*;

use super::digests::Digests;
use super::moments::Moments;
use crate::check::Findings;
use crate::checkpoint::Checkpoint;
use crate::compute::control::Control;
use crate::display::human::counted;
use crate::error::{About, Error, Result};
use crate::format::{Code, Entry, Problem};
use crate::{adapter, assessment};

/// Findings that are normal in an optimizer's state. Moments are zero for a token that has not come up, and squared
/// gradients differ by many orders of magnitude.
const USUAL_IN_OPTIMIZERS: &[Code] = &[Code::AllZero, Code::ZeroRows, Code::Outlier, Code::Empty];

pub struct Surveyed {
    pub moments: Moments,
    pub problems: Vec<Problem>,
}

/// The statistics and problems of a checkpoint. It can be read while [`Self::run`] fills it.
pub struct Survey {
    pub checkpoint: Arc<Checkpoint>,
    /// What a loader would object to. It needs no values, so it is known first.
    of_structure: OnceLock<Findings>,
    results: Vec<OnceLock<Surveyed>>,
    filled: AtomicUsize,
    /// The problems that involve more than one tensor's values.
    of_whole: OnceLock<Vec<Problem>>,
}

impl Survey {
    pub fn new(checkpoint: Arc<Checkpoint>) -> Self {
        Self {
            of_structure: OnceLock::new(),
            results: checkpoint.entries.iter().map(|_| OnceLock::new()).collect(),
            filled: 0.into(),
            of_whole: OnceLock::new(),
            checkpoint,
        }
    }

    /// Checks the model against its own settings, scans every tensor that has values, and verifies any hashes.
    pub fn run(&self, control: &Control) -> Result<()> {
        let checkpoint = &*self.checkpoint;
        let digests = Digests::of(checkpoint)?;
        control.expect(digests.bytes());

        let mut of_structure = assessment::findings(checkpoint);
        of_structure.problems.extend(checkpoint.unloadable());
        self.of_structure.get_or_init(|| of_structure);
        self.scan_entries(&Vec::from_iter(0..checkpoint.entries.len()), control)?;
        let mut of_whole = digests.mismatches(control)?;
        of_whole.extend(self.scan_training_state(control)?);
        of_whole.extend(checkpoint.checksum_problems(control)?);
        of_whole.extend(adapter::problems(checkpoint, &control.quiet())?);
        checkpoint.verify()?;
        self.of_whole.get_or_init(|| of_whole);
        Ok(())
    }

    /// Scans those of `entries` that have values and are not scanned yet, starting with the first.
    pub fn scan_entries(&self, entries: &[usize], control: &Control) -> Result<()> {
        let checkpoint = &*self.checkpoint;
        let is_due = |index: &usize| checkpoint.entries[*index].fault.is_none() && self.get(*index).is_none();
        let due: Vec<usize> = entries.iter().copied().filter(is_due).collect();
        control.expect(due.iter().map(|&index| checkpoint.entries[index].bytes).fold(0, u64::saturating_add));
        let expected = expected_in(checkpoint);
        due.into_iter().par_bridge().try_for_each(|index| self.scan(index, expected, control))
    }

    fn scan(&self, index: usize, expected: &[Code], control: &Control) -> Result<()> {
        let found = self.surveyed(&self.checkpoint.entries[index], expected, control)?;
        if self.results[index].set(found).is_ok() {
            self.filled.fetch_add(1, Ordering::Relaxed);
        }
        Ok(())
    }

    /// Scans the training state that ranks saved beside the model, since a run resumes from it. A remote one is
    /// skipped.
    fn scan_training_state(&self, control: &Control) -> Result<Vec<Problem>> {
        let is_at_hand = |entry: &&Entry| entry.fault.is_none() && !self.checkpoint.is_remote();
        let state: Vec<&Entry> = self.checkpoint.training_state.iter().filter(is_at_hand).collect();
        control.expect(state.iter().map(|entry| entry.bytes).fold(0, u64::saturating_add));
        let problems_of = |entry: &&Entry| Ok(self.surveyed(entry, USUAL_IN_OPTIMIZERS, control)?.problems);
        Ok(state.par_iter().map(problems_of).collect::<Result<Vec<_>>>()?.concat())
    }

    fn surveyed(&self, entry: &Entry, expected: &[Code], control: &Control) -> Result<Surveyed> {
        let name = &entry.name;
        let (surveyed, is_local) = match self.checkpoint.tensor_of(entry) {
            Ok(tensor) => {
                (control.attend(|| values::survey(name, &tensor, control)), tensor.remote_bytes() == 0)
            }
            Err(cause) => (Err(cause), true),
        };
        let mut found = match surveyed {
            Ok(found) => found,
            // A failed local read means a fault in the file, so it is reported for this tensor and the scan goes on.
            Err(Error::Failed(cause)) if is_local => {
                let problem = Problem::error(Code::Unloadable, format!("its values cannot be read: {cause}"));
                Surveyed { moments: Moments::default(), problems: vec![problem.of(name)] }
            }
            Err(cause) => return Err(cause).about(self.checkpoint.describe_entry(entry)),
        };
        found.problems.retain(|problem| !expected.contains(&problem.code));
        Ok(found)
    }

    pub fn get(&self, entry: usize) -> Option<&Surveyed> {
        self.results[entry].get()
    }

    /// Returns the number of tensors scanned so far.
    pub fn filled(&self) -> usize {
        self.filled.load(Ordering::Relaxed)
    }

    /// Returns a line such as `2 errors and 1 warning; 272 tensors checked`.
    pub fn verdict(&self) -> String {
        format!("{}{}", summary(self.problems()), self.coverage())
    }

    /// Returns the end of the verdict, such as `; 272 tensors checked`.
    pub fn coverage(&self) -> String {
        let all = self.checkpoint.entries.len();
        let part = if self.filled() < all { format!("{} of ", self.filled()) } else { String::new() };
        let unfinished = if self.of_whole.get().is_none() { " so far" } else { "" };
        format!("{unfinished}; {part}{} checked", counted(all, "tensor"))
    }

    /// Returns what could not be checked, each in words that can follow "not checked:".
    pub fn unchecked(&self) -> &[String] {
        self.of_structure.get().map_or(&[], |found| &found.unchecked)
    }

    /// Returns the problems that are known by now, errors first.
    pub fn problems(&self) -> Vec<&Problem> {
        let mut problems: Vec<&Problem> = self.checkpoint.problems.iter().collect();
        problems.extend(self.of_structure.get().into_iter().flat_map(|found| &found.problems));
        problems.extend(self.of_whole.get().into_iter().flatten());
        for &entry in self.checkpoint.by_name() {
            if let Some(found) = self.get(entry) {
                problems.extend(&found.problems);
            }
        }
        problems.sort_by_key(|problem| (problem.severity, problem.code));
        problems
    }
}

/// Returns the findings that would be problems in a model, but are normal in this kind of file.
fn expected_in(checkpoint: &Checkpoint) -> &'static [Code] {
    if checkpoint.is_optimizer_state() {
        return USUAL_IN_OPTIMIZERS;
    }
    if checkpoint.is_importance_matrix() {
        // It holds squared activations, of which a few are huge in every model.
        return &[Code::Outlier];
    }
    // Its factors start as zeros, and the adapter's own checks say once that it is untrained.
    if adapter::is_adapter(checkpoint) { &[Code::AllZero] } else { &[] }
}

/// Counts `problems` in words, such as `2 errors and 1 warning`.
pub fn summary<'a>(problems: impl IntoIterator<Item = &'a Problem>) -> String {
    let (errors, warnings): (Vec<_>, Vec<_>) = problems.into_iter().partition(|problem| problem.is_error());
    match (errors.len(), warnings.len()) {
        (0, 0) => "no problems".into(),
        (0, warnings) => format!("no errors and {}", counted(warnings, "warning")),
        (errors, 0) => counted(errors, "error"),
        (errors, warnings) => format!("{} and {}", counted(errors, "error"), counted(warnings, "warning")),
    }
}
