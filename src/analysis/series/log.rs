//! The loss, from the `trainer_state.json` that transformers' Trainer saves with each checkpoint.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use foldhash::HashMap;
use serde::Deserialize;
use serde_json::Value;

use crate::checkpoint::demo;
use crate::format::json;
use crate::source::Locator;

const FILE_NAME: &str = "trainer_state.json";

#[derive(Deserialize)]
struct Log {
    global_step: u64,
    #[serde(default)]
    log_history: Vec<LogRecord>,
}

#[derive(Deserialize)]
struct LogRecord {
    step: Option<u64>,
    /// The training loss, which evaluation records lack.
    loss: Option<Value>,
}

impl Log {
    /// Reads the log in `folder`. A log is optional, so any failure gives `None`.
    fn read(folder: &Path) -> Option<Self> {
        let path = folder.join(FILE_NAME);
        let source = demo::source(path.as_os_str()).or_else(|| Locator::Local(path).open().ok())?;
        json::read(&source).ok()
    }

    /// Returns the last loss that was logged up to `step`. One that is no finite number comes back as NaN.
    fn loss_at(&self, step: u64) -> Option<f64> {
        let is_earlier =
            |record: &&LogRecord| record.loss.is_some() && record.step.is_some_and(|own| own <= step);
        let loss = self.log_history.iter().rfind(is_earlier)?.loss.as_ref()?;
        Some(loss.as_f64().unwrap_or(f64::NAN))
    }
}

/// Returns the paths where the log of the step at `address` may be.
pub fn log_paths(address: &Path) -> impl Iterator<Item = PathBuf> {
    address.ancestors().take(2).map(|folder| folder.join(FILE_NAME))
}

/// Returns the step that a folder says it was saved at.
pub(super) fn recorded_step(address: &OsStr) -> Option<u64> {
    Some(Log::read(Path::new(address))?.global_step)
}

/// The logs that were read, one for each run.
#[derive(Default)]
pub(super) struct Logs(HashMap<PathBuf, Log>);

impl Logs {
    /// Returns the loss at `step` for the model at `address`. `run` must be the same for all models that share a log.
    pub fn loss_at(&mut self, address: &Path, run: &Path, step: u64) -> Option<f64> {
        if self.0.get(run).is_none_or(|log| log.global_step < step) {
            let log = Log::read(address).or_else(|| Log::read(address.parent()?))?;
            self.0.insert(run.into(), log);
        }
        self.0.get(run).filter(|log| log.global_step >= step)?.loss_at(step)
    }
}
