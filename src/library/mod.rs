//! The models under some folders, with what their headers say. It only ever reads.

mod collection;
mod copies;
mod find;
mod stores;

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

pub use collection::{has_only_deep_models, has_strangers, is_collection, nearest_models};
pub use copies::{Copies, copies};
pub use stores::{Store, stores};

use crate::adapter;
use crate::checkpoint::{Checkpoint, Options};
use crate::compute::control::Control;
use crate::description::Description;
use crate::error::{Error, Result};
use crate::format::{Format, gguf};
use crate::source::Listings;

/// A folder to search, and the program that keeps its models there, if any.
#[derive(Debug, Clone, PartialEq)]
pub struct Root {
    pub folder: PathBuf,
    pub store: Option<Store>,
}

/// A list of models that can be read while [`Self::scan`] fills it.
pub struct Library {
    pub roots: Vec<Root>,
    models: Mutex<Vec<Arc<LibraryEntry>>>,
}

pub struct LibraryEntry {
    /// What to open: a file, an index or a folder.
    pub path: PathBuf,
    /// The name that its store knows it by, or else its path below the root.
    pub name: String,
    pub store: Option<Store>,
    headers: OnceLock<Headers>,
}

/// What opening a model showed. A model that does not open has only its size and its problem.
#[derive(Default)]
pub struct Headers {
    pub format: Option<Format>,
    pub architecture: Option<String>,
    pub is_adapter: bool,
    pub parameters: Option<u64>,
    /// The recipe of a GGUF, or else the type that takes the most bytes.
    pub dtype: Option<String>,
    /// The size of the files that hold its tensors.
    pub bytes: u64,
    pub problem: Option<String>,
    files: Vec<PathBuf>,
}

impl Root {
    pub fn of_folder(folder: impl Into<PathBuf>) -> Self {
        Self { folder: folder.into(), store: None }
    }
}

impl Library {
    pub fn new(roots: Vec<Root>) -> Self {
        Self { roots, models: Mutex::default() }
    }

    /// Returns the models found so far, those nearest to a root first.
    pub fn models(&self) -> Vec<Arc<LibraryEntry>> {
        self.locked().clone()
    }

    /// Finds the models, and reads the headers of each as soon as it is found.
    pub fn scan(&self, control: &Control) -> Result<()> {
        self.locked().clear();
        let listings = &Listings::default();
        rayon::in_place_scope(|scope| {
            let mut add = |model: LibraryEntry| {
                let model = Arc::new(model);
                self.locked().push(model.clone());
                scope.spawn(move |_| {
                    if control.check().is_ok() {
                        _ = model.headers.set(listings.attend(|| Headers::read(&model.path)));
                    }
                });
            };
            listings.attend(|| find::each_model(&self.roots, control, &mut add))
        })?;
        control.check()
    }

    fn locked(&self) -> MutexGuard<'_, Vec<Arc<LibraryEntry>>> {
        self.models.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl LibraryEntry {
    /// Returns the model's headers, or `None` until the scan has read them.
    pub fn headers(&self) -> Option<&Headers> {
        self.headers.get()
    }
}

impl Headers {
    fn read(path: &Path) -> Self {
        match Checkpoint::open(path.as_os_str(), &Options::default()) {
            Ok(checkpoint) => Self::of(&checkpoint),
            Err(cause) => Self::unreadable(path, &cause),
        }
    }

    fn of(checkpoint: &Checkpoint) -> Self {
        let recipe = checkpoint.metadata.number(gguf::FILE_TYPE).and_then(gguf::file_type_name);
        let first_error = checkpoint.problems.iter().find(|problem| problem.is_error());
        Self {
            format: Some(checkpoint.format),
            architecture: checkpoint.architecture().map(Into::into),
            is_adapter: adapter::is_adapter(checkpoint),
            parameters: Some(Description::of(checkpoint).parameters(checkpoint)),
            dtype: recipe.or_else(|| main_type(checkpoint)).map(Into::into),
            bytes: checkpoint.file_bytes(),
            problem: first_error.map(ToString::to_string),
            files: checkpoint.files.iter().filter_map(|file| Some(file.source.path()?.into())).collect(),
        }
    }

    fn unreadable(path: &Path, cause: &Error) -> Self {
        let cause = cause.to_string();
        let without_path = cause.strip_prefix(&format!("{}: ", path.display())).unwrap_or(&cause);
        let file = path.metadata().ok().filter(|found| found.is_file());
        Self {
            bytes: file.map_or(0, |file| file.len()),
            problem: Some(without_path.into()),
            ..Self::default()
        }
    }

    /// Returns the architecture, and whether it is an adapter: `llama`, `llama adapter`, `adapter`.
    pub fn family(&self) -> String {
        let words = self.architecture.as_deref().into_iter().chain(self.is_adapter.then_some("adapter"));
        crate::display::human::joined(words, " ")
    }
}

fn main_type(checkpoint: &Checkpoint) -> Option<&str> {
    let mut totals = std::collections::BTreeMap::<&str, u64>::new();
    for entry in &checkpoint.entries {
        let total = totals.entry(entry.type_name()).or_default();
        *total = total.saturating_add(entry.bytes);
    }
    totals.into_iter().max_by_key(|&(_, bytes)| bytes).map(|(name, _)| name)
}
