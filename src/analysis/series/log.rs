//! The loss, from the `trainer_state.json` that transformers' Trainer saves with each checkpoint.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use foldhash::HashMap;
use serde::Deserialize;
use serde_json::Value;

use crate::checkpoint::demo;
use crate::format::json;
use crate::source::Place;

const FILE_NAME: &str = "trainer_state.json";

#[derive(Deserialize)]
struct Log {
    global_step: u64,
    #[serde(default)]
    log_history: Vec<Record>,
}

#[derive(Deserialize)]
struct Record {
    step: Option<u64>,
    /// Absent from a record of an evaluation.
    loss: Option<Value>,
}

impl Log {
    /// A run is whole without its log, so one that cannot be read is passed over.
    fn read(folder: &Path) -> Option<Self> {
        let path = folder.join(FILE_NAME);
        let source = demo::source(path.as_os_str()).or_else(|| Place::Local(path).open().ok())?;
        json::read(&source).ok()
    }

    /// The last loss that was logged up to `step`. One that is no finite number comes back as NaN.
    fn loss_at(&self, step: u64) -> Option<f64> {
        let is_earlier =
            |record: &&Record| record.loss.is_some() && record.step.is_some_and(|own| own <= step);
        let loss = self.log_history.iter().rfind(is_earlier)?.loss.as_ref()?;
        Some(loss.as_f64().unwrap_or(f64::NAN))
    }
}

/// The logs that were read, each by the folder of its run.
#[derive(Default)]
pub(super) struct Logs(HashMap<PathBuf, Log>);

/// The folder that holds the model at `address`.
fn own_folder(address: &OsStr) -> &Path {
    let path = Path::new(address);
    if path.is_dir() { path } else { path.parent().unwrap_or(path) }
}

impl Logs {
    /// The step that a folder says it was saved at.
    pub fn recorded_step(&self, address: &OsStr) -> Option<u64> {
        Some(Log::read(Path::new(address))?.global_step)
    }

    pub fn loss_at(&mut self, address: &OsStr, step: u64) -> Option<f64> {
        let run = Path::new(address).parent()?;
        if self.0.get(run).is_none_or(|log| log.global_step < step) {
            let log = Log::read(own_folder(address)).or_else(|| Log::read(run))?;
            self.0.insert(run.into(), log);
        }
        self.0.get(run).filter(|log| log.global_step >= step)?.loss_at(step)
    }
}
