//! Many checkpoints at once: the steps of a training run, or variants of one model against a reference.
//!
//! A series holds addresses and figures. It opens a few steps at a time and lets them go, so its memory does not
//! grow with their size, and a checkpoint that the trainer deletes is not kept on the disk.

mod batch;
mod figures;
mod log;
mod steps;
mod table;
mod trend;

use std::ffi::{OsStr, OsString};
use std::hash::{BuildHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use rayon::prelude::*;

use batch::OpenStep;
pub use figures::StepFigures;
pub use log::log_paths;
pub use steps::{Step, addresses, is_run};
pub use table::{Progress, RoleRows, SeriesTable, StepColumn};
pub use trend::{FirstNonFinite, Spike};

use crate::adapter::is_adapter;
use crate::analysis::behaviour::Behaviour;
use crate::analysis::compare::{Comparison, Criteria};
use crate::checkpoint::{Checkpoint, Options, Origin};
use crate::compute::control::Control;
use crate::description::optimizer;
use crate::error::{Error, Result, bail};
use crate::format::Code;
use crate::importance::ImportanceMatrix;
use crate::source::Locator;

/// How many steps are scanned together. The step before a batch is read again, so on average each is read 1 + 1/12
/// times.
const BATCH_STEPS: usize = 12;
/// A batch also ends at this many tensors, which bounds the memory for models that have very many.
const BATCH_TENSORS: usize = 200_000;

/// The models and options that a series is made from.
#[derive(Clone, Default)]
pub struct SeriesInputs {
    /// A run's folder, or several models.
    pub paths: Vec<OsString>,
    pub options: Options,
    /// The model that every step is compared with. Without one, each step is compared with the step before.
    pub reference: Option<Arc<Checkpoint>>,
    pub importance: Option<Arc<ImportanceMatrix>>,
}

/// The figures of many checkpoints. It can be read while [`Self::update`] fills it.
pub struct Series {
    /// An identifier that is unique within the process.
    pub id: u64,
    pub inputs: SeriesInputs,
    table: RwLock<SeriesTable>,
}

impl Hash for Series {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.id.hash(state);
    }
}

impl Series {
    /// Finds the steps; [`Self::update`] reads their values.
    pub fn new(inputs: SeriesInputs) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let series = Self { id: NEXT_ID.fetch_add(1, Ordering::Relaxed), inputs, table: RwLock::default() };
        series.list_steps();
        series
    }

    pub fn table(&self) -> RwLockReadGuard<'_, SeriesTable> {
        self.table.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn table_mut(&self) -> RwLockWriteGuard<'_, SeriesTable> {
        self.table.write().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns the name of the run's folder, or `None` if several models were given.
    pub fn title(&self) -> Option<String> {
        let [folder] = &self.inputs.paths[..] else { return None };
        Some(Locator::Local(folder.into()).name())
    }

    /// Opens the model of one step, and fails if any file of it is missing or truncated.
    pub fn open_step(&self, address: &OsStr) -> Result<Checkpoint> {
        let checkpoint = optimizer::open(address, &self.inputs.options)?;
        checkpoint.require_all_files(&[])?;
        checkpoint.confirm_all_headers()?;
        match checkpoint.problems.iter().find(|problem| problem.code == Code::Truncated) {
            Some(problem) => bail!("{}: {problem}", address.display()),
            None => Ok(checkpoint),
        }
    }

    /// Like [`Self::open_step`], but an adapter is applied to the reference.
    pub fn open_as_measured(&self, address: &OsStr) -> Result<Arc<Checkpoint>> {
        let step = Arc::new(self.open_step(address)?);
        let Some(reference) = self.inputs.reference.as_ref().filter(|_| is_adapter(&step)) else {
            return Ok(step);
        };
        Ok(Comparison::new([reference.clone(), step], &Criteria::default())?.sides[1].clone())
    }

    /// Returns the address of each step.
    pub fn addresses(&self) -> Vec<OsString> {
        self.table().columns.iter().map(|column| column.step.address.clone()).collect()
    }

    /// Returns whether the step at `address` is the reference itself, which the explorer may list among the steps.
    pub fn is_reference(&self, address: &OsStr) -> bool {
        let is_as_opened = |reference: &&Checkpoint| matches!(reference.origin, Origin::Opened { .. });
        self.inputs
            .reference
            .as_deref()
            .filter(is_as_opened)
            .is_some_and(|reference| reference.address() == address)
    }

    /// Records what llama.cpp measured for the step at `address`.
    pub fn set_behaviour(&self, address: &OsStr, measured: Result<Behaviour>) {
        if let Some(column) =
            self.table_mut().columns.iter_mut().find(|column| column.step.address == address)
        {
            column.behaviour = Some(measured.map_err(|cause| cause.to_string()));
        }
    }

    /// Returns whether the run has gained a checkpoint, or one that was being written has changed.
    pub fn has_news(&self) -> bool {
        let table = self.table();
        let is_known =
            |address: &OsString| table.columns.iter().any(|column| column.step.address == *address);
        !steps::addresses(&self.inputs.paths).iter().all(is_known) || !rewritten(&table).is_empty()
    }

    /// Picks up new and changed checkpoints, and scans every waiting step. Only one call may run at a time.
    pub fn update(&self, control: &Control) -> Result<()> {
        if self.has_news() {
            self.list_steps();
        }
        let mut is_first_batch = true;
        while let Some(first) = self.first_waiting() {
            let batch = self.open_batch(first, control)?;
            if is_first_batch {
                self.expect_like(&batch, control);
                is_first_batch = false;
            }
            let before = self.open_one_before(first);
            self.scan_batch(&batch, before.as_ref(), control)?;
        }
        if let Some(reference) = &self.inputs.reference {
            reference.verify()?;
        }
        Ok(())
    }

    fn first_waiting(&self) -> Option<usize> {
        self.table().columns.iter().position(|column| column.progress == Progress::Waiting)
    }

    /// Adds the steps that are new. A deleted step keeps its figures, or is removed if it was never scanned.
    fn list_steps(&self) {
        let found = steps::find(&self.inputs.paths);
        let mut table = self.table_mut();
        for column in rewritten(&table) {
            self.wait_again(&mut table, column);
        }
        let is_listed = |column: &StepColumn| found.iter().any(|step| step.address == column.step.address);
        table.columns.retain(|column| column.progress == Progress::Scanned || is_listed(column));
        let mut place = 0;
        for step in found {
            match table.columns.iter().position(|column| column.step.address == step.address) {
                Some(known) => {
                    table.columns[known].step.loss = step.loss;
                    place = known + 1;
                }
                None => {
                    let is_earlier =
                        |column: &&StepColumn| column.step.number.is_some_and(|own| Some(own) < step.number);
                    place += table.columns[place..].iter().take_while(is_earlier).count();
                    table.columns.insert(place, StepColumn::waiting(step));
                    self.wait_again(&mut table, place);
                    place += 1;
                }
            }
        }
    }

    /// Marks `column` to be scanned again, and the next one too if its changes are measured from there.
    fn wait_again(&self, table: &mut SeriesTable, column: usize) {
        let count = if self.inputs.reference.is_some() { 1 } else { 2 };
        for column in table.columns[column..].iter_mut().take(count) {
            let is_gone = column.stamp.is_some() && stamp(&column.step.address).is_none();
            if !is_gone {
                *column = StepColumn::waiting(column.step.clone());
            }
        }
    }

    /// Opens the waiting steps from `first` on. Those that cannot be opened are marked as failed and left out.
    fn open_batch(&self, first: usize, control: &Control) -> Result<Vec<OpenStep>> {
        let waiting = self.waiting_from(first);
        let mut batch: Vec<OpenStep> = Vec::new();
        for few in waiting.chunks(rayon::current_num_threads()) {
            let opened = few.par_iter().map(|(column, address)| self.open_column(*column, address, control));
            batch.extend(opened.collect::<Result<Vec<_>>>()?.into_iter().flatten());
            if batch.iter().map(|step| step.checkpoint.entries.len()).sum::<usize>() > BATCH_TENSORS {
                break;
            }
        }
        Ok(batch)
    }

    /// Returns the column and the address of each step of the next batch. A step that is scanned already ends it.
    fn waiting_from(&self, first: usize) -> Vec<(usize, OsString)> {
        let mut waiting = Vec::new();
        for (place, column) in self.table().columns.iter().enumerate().skip(first) {
            if column.progress == Progress::Scanned || waiting.len() == BATCH_STEPS {
                break;
            }
            if column.progress == Progress::Waiting {
                waiting.push((place, column.step.address.clone()));
            }
        }
        waiting
    }

    fn open_column(&self, column: usize, address: &OsStr, control: &Control) -> Result<Option<OpenStep>> {
        control.check()?;
        let stamp = stamp(address);
        let opened = control.attend(|| self.open_step(address));
        let mut table = self.table_mut();
        table.columns[column].stamp = stamp;
        match opened {
            Ok(checkpoint) => return Ok(Some(OpenStep { column, checkpoint: checkpoint.into() })),
            Err(Error::Cancelled) => return Err(Error::Cancelled),
            Err(cause) => table.columns[column].mark_failed(cause.to_string()),
        }
        Ok(None)
    }

    /// Opens the nearest scanned step before `column` that still exists. Returns `None` if there is a reference.
    fn open_one_before(&self, column: usize) -> Option<OpenStep> {
        if self.inputs.reference.is_some() {
            return None;
        }
        (0..column).rev().find_map(|column| {
            let address = {
                let found = &self.table().columns[column];
                (found.progress == Progress::Scanned).then(|| found.step.address.clone())?
            };
            Some(OpenStep { column, checkpoint: self.open_step(&address).ok()?.into() })
        })
    }

    /// Sets the expected progress, assuming that the unopened steps are as large as those of `batch`.
    fn expect_like(&self, batch: &[OpenStep], control: &Control) {
        let waiting =
            self.table().columns.iter().filter(|column| column.progress == Progress::Waiting).count();
        let bytes = batch.iter().map(|step| step.checkpoint.tensor_bytes()).fold(0, u64::saturating_add);
        control.expect((bytes / batch.len().max(1) as u64).saturating_mul(waiting as u64));
    }
}

/// Returns the columns whose files changed since they were read, among those that may still be being written.
fn rewritten(table: &SeriesTable) -> Vec<usize> {
    let is_rewritten = |&at: &usize| {
        let column = &table.columns[at];
        let is_watched = column.trouble().is_some()
            || at + 1 == table.columns.len() && column.progress == Progress::Scanned;
        is_watched && stamp(&column.step.address).is_some_and(|now| Some(now) != column.stamp)
    };
    (0..table.columns.len()).filter(is_rewritten).collect()
}

/// Returns a hash of the sizes and times of the files at `address`; `None` if there are none on this machine.
fn stamp(address: &OsStr) -> Option<u64> {
    let path = Path::new(address);
    let own = path.metadata().ok()?;
    // Ranks save into a subfolder of the checkpoint.
    let below = inside(path).flat_map(|child| inside(&child).chain([child]));
    let files: Vec<_> =
        if own.is_dir() { below.filter_map(|file| file.metadata().ok()).collect() } else { vec![own] };
    let mut facts: Vec<_> = files.iter().map(|file| (file.len(), file.modified().ok())).collect();
    facts.sort_unstable();
    Some(foldhash::fast::FixedState::default().hash_one(facts))
}

fn inside(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    folder.read_dir().into_iter().flatten().flatten().map(|child| child.path())
}
