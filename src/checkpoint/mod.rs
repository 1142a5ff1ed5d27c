//! An opened model: its tensors, metadata and problems, whatever files they came from.

mod assemble;
mod checksums;
pub mod companions;
mod completeness;
pub mod demo;
mod distributed;
mod dump;
pub mod edit;
mod external_data;
mod folder;
mod imatrix;
mod inventory;
mod locate;
mod origin;
mod packed;
mod parts;
pub mod select;
mod shards;
mod sharing;

use std::ffi::OsString;
use std::fmt::Display;
use std::hash::{Hash, Hasher};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use rayon::prelude::*;

pub use companions::Companions;
pub use distributed::checkpoint_of as distributed_checkpoint_of;
pub use folder::models_in;
pub use inventory::{Inventory, all_models};
pub use origin::{Derivation, Origin};
pub use packed::{COMFY_KEY, SETTINGS_KEYS, is_marker, packing_settings};
pub use shards::shard_stem;

use crate::display::human;
use crate::dtype::DType;
use crate::error::{About, Error, Remedy, Result, bail, refuse};
use crate::format::{Code, Entry, Format, Metadata, Problem, UnreadHeaders, gguf};
use crate::shape::Shape;
use crate::source::{Locator, Source};
use crate::tensor::Tensor;

/// How to read what is opened.
#[derive(Debug, Clone, Default)]
pub struct Options {
    /// Whether everything stays as it was saved: the parts of packed weights, and the state that ranks saved.
    pub raw: bool,
    /// The shape to give a text or npy dump.
    pub shape: Option<Shape>,
    /// The type to read a text or npy dump as.
    pub dtype: Option<DType>,
}

#[derive(Clone)]
pub struct File {
    /// Relative to the model's folder.
    pub name: String,
    pub source: Arc<Source>,
    /// The rank that wrote it, in a distributed checkpoint.
    pub rank: Option<u32>,
    unread: Arc<UnreadHeaders>,
}

impl File {
    fn new(name: String, source: Arc<Source>) -> Self {
        Self { name, source, rank: None, unread: Arc::default() }
    }
}

#[derive(Clone)]
pub struct Checkpoint {
    /// A unique id. Opening the same files again gives another.
    pub id: u64,
    /// A short name for the screen.
    pub title: String,
    pub origin: Origin,
    pub format: Format,
    pub version: String,
    /// Whether it is a GGUF in big-endian byte order.
    pub is_big_endian: bool,
    /// The folder that holds the model, or all stages of a pipeline. The built-in models have none.
    pub folder: Option<Locator>,
    /// The subfolders of a pipeline. Their tensors are named `STAGE.NAME`, and their files `STAGE/NAME`.
    pub stages: Vec<String>,
    pub files: Vec<File>,
    /// In the order of the files and their headers.
    pub entries: Vec<Entry>,
    /// What a distributed checkpoint holds besides the model, such as its optimizer. [`Options::raw`] lists it.
    pub training_state: Vec<Entry>,
    pub metadata: Metadata,
    pub companions: Companions,
    pub problems: Vec<Problem>,
    /// Whether any entry is a packed weight.
    pub has_packed: bool,
    /// The shape of the matrix that a capped text dump is a corner of.
    pub corner_of: Option<Shape>,
    /// Whether it is a PyTorch file of one tensor with no name.
    is_bare: bool,
    unloadable: Vec<Problem>,
    /// Files that were read but hold no values in use: the index, the configuration, a dump's text.
    side_files: Vec<Arc<Source>>,
    by_name: OnceLock<Vec<usize>>,
    description: OnceLock<Arc<dyn std::any::Any + Send + Sync>>,
}

impl Hash for Checkpoint {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.id.hash(state);
    }
}

impl Checkpoint {
    /// Opens each model among `addresses` once; those that are files of an earlier one add nothing.
    pub fn open_all(addresses: &[OsString], options: &Options) -> Result<Vec<Self>> {
        let mut opened = Vec::new();
        let mut known = foldhash::HashSet::<PathBuf>::default();
        for address in addresses {
            if !known.contains(Path::new(address)) {
                let checkpoint = Self::open(address, options)?;
                known.extend(checkpoint.inputs().filter(|&path| path != address).map(Into::into));
                opened.push(checkpoint);
            }
        }
        Ok(opened)
    }

    /// Opens `addresses`, which must all belong to one model.
    pub fn open_one(addresses: &[OsString], options: &Options) -> Result<Self> {
        match <[Self; 1]>::try_from(Self::open_all(addresses, options)?) {
            Ok([checkpoint]) => Ok(checkpoint),
            Err(all) => {
                let choices =
                    all.iter().map(|checkpoint| checkpoint.address().to_string_lossy().into()).collect();
                Err(Error::Several { folder: "the command line".into(), choices })
            }
        }
    }

    /// Returns the values of entry `index`, or why there are none.
    pub fn tensor(&self, index: usize) -> Result<Tensor> {
        self.tensor_of(&self.entries[index])
    }

    pub fn tensor_of(&self, entry: &Entry) -> Result<Tensor> {
        let source = &self.files[entry.file as usize].source;
        if let Some(problem) = &entry.fault {
            if problem.code == Code::AmbiguousDump {
                refuse!(Remedy::GiveShape, "{source}: {problem}");
            }
            bail!("{}: {problem}", self.holder_of(entry));
        }
        self.confirm_header(entry)?;
        entry.tensor(source)
    }

    /// Returns what messages call the location of `entry`: its file, or the title of a distributed checkpoint.
    fn holder_of(&self, entry: &Entry) -> &dyn Display {
        let file = &self.files[entry.file as usize];
        if file.rank.is_some() { &self.title } else { &file.source }
    }

    fn confirm_header(&self, entry: &Entry) -> Result<()> {
        let File { source, unread, .. } = &self.files[entry.file as usize];
        unread.confirm(source, entry.offset).about(&entry.name).about(source)
    }

    /// Fails on a zip header that opening did not read, and that would keep a tensor from being read.
    pub fn confirm_all_headers(&self) -> Result<()> {
        self.entries.iter().try_for_each(|entry| self.confirm_header(entry))
    }

    /// Returns whether the headers give no reason why entry `index` could not be read.
    pub fn is_readable(&self, index: usize) -> bool {
        let entry = &self.entries[index];
        entry.fault.is_none() && self.confirm_header(entry).is_ok()
    }

    /// Returns whether this is a single unnamed array, which is named after its file.
    pub fn is_dump(&self) -> bool {
        self.format.is_dump() || self.is_bare
    }

    /// Returns the stage of a pipeline that `file` belongs to.
    pub fn stage_of<'a>(&self, file: &'a File) -> Option<&'a str> {
        let (folder, _) = file.name.split_once('/')?;
        self.stages.iter().any(|stage| stage == folder).then_some(folder)
    }

    /// Returns a warning for each file that this program reads but the format's own library would refuse.
    pub fn unloadable(&self) -> Vec<Problem> {
        self.unloadable.clone()
    }

    /// Returns what messages call entry `index`, such as `model.safetensors: lm_head.weight`.
    pub fn describe(&self, index: usize) -> String {
        self.describe_entry(&self.entries[index])
    }

    pub fn describe_entry(&self, entry: &Entry) -> String {
        format!("{}: {}", self.holder_of(entry), entry.name)
    }

    /// Returns the indices of all entries, in the natural order of their names.
    pub fn by_name(&self) -> &[usize] {
        // Sorted outside the cell: a worker that waits in there could steal a task that needs it too.
        self.by_name.get().unwrap_or_else(|| {
            let mut order: Vec<usize> = (0..self.entries.len()).collect();
            order.par_sort_by(|&a, &b| human::natural_order(&self.entries[a].name, &self.entries[b].name));
            self.by_name.get_or_init(|| order)
        })
    }

    /// Iterates over the entries, skipping those that share their values with an earlier one.
    fn distinct_entries(&self) -> impl Iterator<Item = &Entry> {
        let twins = if self.format.can_share_values() { self.twins() } else { Vec::new() };
        let entries = self.entries.iter().enumerate();
        entries
            .filter(move |&(index, _)| twins.get(index).is_none_or(Option::is_none))
            .map(|(_, entry)| entry)
    }

    /// Returns the number of logical values. A packed weight counts its weights, not its codes and scales, and tied
    /// weights count once.
    pub fn parameters(&self) -> u64 {
        self.distinct_entries().map(Entry::elements).fold(0, u64::saturating_add)
    }

    pub fn tensor_bytes(&self) -> u64 {
        self.distinct_entries().map(|entry| entry.bytes).fold(0, u64::saturating_add)
    }

    pub fn architecture(&self) -> Option<&str> {
        self.metadata.text(gguf::ARCHITECTURE).or(self.config()["model_type"].as_str())
    }

    /// Returns short phrases for the format, architecture and size, such as `134.5 M params`.
    pub fn facts(&self) -> Vec<String> {
        self.facts_with(self.parameters())
    }

    /// Like [`Self::facts`], with a count of `parameters` from a caller that knows the model's buffers and ties.
    pub fn facts_with(&self, parameters: u64) -> Vec<String> {
        let values = self.parameters();
        let bytes = self.tensor_bytes();
        let mut facts = vec![format!("{} {}", self.format.label(), self.version).trim_end().into()];
        facts.extend(self.architecture().map(|name| human::truncate(name, 24).into()));
        facts.push(format!("{} params", human::magnitude(parameters)));
        facts.push(human::bytes(bytes));
        if values > 0 {
            facts.push(format!("{:.1} bits/weight", bytes as f64 * 8.0 / values as f64));
        }
        facts.extend(self.metadata.number(gguf::FILE_TYPE).and_then(gguf::file_type_name).map(Into::into));
        if self.ranks() > 0 {
            facts.push(human::counted(self.ranks(), "rank"));
        } else if self.files.len() > 1 {
            facts.push(human::counted(self.files.len(), "file"));
        }
        if !self.training_state.is_empty() {
            facts.push(format!(
                "{} of training state",
                human::counted(self.training_state.len(), "more tensor")
            ));
        }
        facts
    }

    /// Returns the total size of the files that hold the tensors.
    pub fn file_bytes(&self) -> u64 {
        self.files.iter().map(|file| file.source.size()).fold(0, u64::saturating_add)
    }

    /// Returns the first warning that one of `entries` may be part of a packed weight that is not decoded.
    pub fn packing_doubts<'a>(&'a self, mut entries: impl Iterator<Item = &'a Entry>) -> Option<&'a Problem> {
        entries.find_map(|entry| entry.doubt.as_deref())
    }

    pub fn is_remote(&self) -> bool {
        self.files.iter().any(|file| file.source.is_remote())
    }

    /// Returns the bytes that reading `entries` would download.
    pub fn remote_bytes(&self, entries: impl IntoIterator<Item = usize>) -> u64 {
        let remote = entries
            .into_iter()
            .map(|index| &self.entries[index])
            .filter(|entry| self.files[entry.file as usize].source.is_remote());
        remote.map(|entry| entry.bytes).fold(0, u64::saturating_add)
    }

    fn sources(&self) -> impl Iterator<Item = &Arc<Source>> {
        self.files.iter().map(|file| &file.source).chain(&self.side_files)
    }

    /// Makes the files of `other` inputs of this view too.
    pub fn also_reads(&mut self, other: &Self) {
        self.side_files.extend(other.sources().cloned().chain(other.opened_side_files()));
    }

    /// Returns the local files that opening it has read.
    pub fn inputs(&self) -> impl Iterator<Item = &Path> {
        self.sources().filter_map(|source| source.path())
    }

    /// Returns [`Self::inputs`] and the side files that were read later, such as a tokenizer's. No output may replace
    /// one.
    pub fn files_read(&self) -> Vec<PathBuf> {
        let later = self.opened_side_files();
        self.inputs().chain(later.iter().filter_map(|source| source.path())).map(Into::into).collect()
    }

    /// Fails if any of its files has changed since it was opened.
    pub fn verify(&self) -> Result<()> {
        self.sources().chain(&self.opened_side_files()).try_for_each(|source| source.verify())
    }

    /// Fails if tensors may be missing, so that an incomplete copy cannot pass for the model. It passes if every
    /// pattern is the exact name of a tensor that is present, since those cannot match a missing one.
    pub fn require_all_files(&self, patterns: &[String]) -> Result<()> {
        if !patterns.is_empty() && patterns.iter().all(|pattern| !self.named(pattern).is_empty()) {
            return Ok(());
        }
        let hides_tensors = |problem: &&Problem| match problem.code {
            Code::MissingShard | Code::IndexMismatch => problem.is_error(),
            // Other formats list all their tensors before any data.
            Code::Truncated => self.format.lists_tensors_as_it_goes(),
            _ => false,
        };
        match self.problems.iter().find(hides_tensors) {
            Some(problem) => bail!("{}: {problem}", self.address().display()),
            None => Ok(()),
        }
    }
}
