//! Joins the headers of a model's files into one checkpoint.

use std::ffi::OsStr;
use std::path::Path;
use std::sync::OnceLock;

use foldhash::{HashMap, HashSet, HashSetExt};

use super::distributed::{self, RankLayout, megatron};
use super::edit::interrupted;
use super::locate::{FileSet, locate};
use super::parts::{self, ModelFile};
use super::{Checkpoint, File, Options, Origin, completeness, demo, imatrix, origin, packed};
use crate::display::human;
use crate::error::{About, Result, bail, failure};
use crate::format::index::Index;
use crate::format::text::Expected;
use crate::format::{Code, Format, Header, Problem, quotable};
use crate::limits;
use crate::source::Locator;

impl Checkpoint {
    /// Opens the model at a path or URL. Only headers are read.
    pub fn open(address: &OsStr, options: &Options) -> Result<Self> {
        let opened = Self::open_as_it_is(address, options);
        let path = Path::new(address);
        let folder = if path.is_dir() { Some(path) } else { path.parent() };
        let Some(advice) = folder.and_then(interrupted::advice) else { return opened };
        let mut checkpoint = opened.map_err(|cause| match cause {
            crate::error::Error::Cancelled => cause,
            _ => failure!("{cause}; {advice}"),
        })?;
        checkpoint.problems.insert(0, Problem::error(Code::InterruptedWrite, advice));
        Ok(checkpoint)
    }

    fn open_as_it_is(address: &OsStr, options: &Options) -> Result<Self> {
        let (place, sets, doubt) = find(address)?;
        let mut checkpoint = Self::empty(place.name(), address, options);
        checkpoint.problems.extend(doubt.map(|message| Problem::warning(Code::CachedCopy, message)));
        for set in sets {
            checkpoint.add_set(set, place.is_folder())?;
        }
        if checkpoint.format.is_dump() {
            checkpoint.settle_dump(Expected::default()).about(&place)?;
        }
        checkpoint.replace_side_files(demo::side_files(address));
        checkpoint.report_repeated_names();
        if !options.raw {
            packed::combine(&mut checkpoint);
            imatrix::combine(&mut checkpoint);
        }
        checkpoint.problems.sort_by_key(|problem| (problem.severity, problem.code));
        checkpoint.verify()?;
        Ok(checkpoint)
    }

    pub(super) fn empty(title: String, address: &OsStr, options: &Options) -> Self {
        Self {
            id: origin::next_id(),
            title,
            origin: Origin::Opened { address: address.into(), options: options.clone() },
            format: Format::Safetensors,
            version: String::new(),
            is_big_endian: false,
            folder: None,
            stages: Vec::new(),
            files: Vec::new(),
            entries: Vec::new(),
            training_state: Vec::new(),
            metadata: Default::default(),
            companions: Default::default(),
            problems: Vec::new(),
            has_packed: false,
            corner_of: None,
            is_bare: false,
            unloadable: Vec::new(),
            side_files: Vec::new(),
            by_name: OnceLock::new(),
            description: OnceLock::new(),
        }
    }

    /// Adds a model, or one stage of a pipeline.
    fn add_set(&mut self, mut set: FileSet, is_from_folder: bool) -> Result<()> {
        let is_raw = self.options().raw;
        match set.distributed {
            // A `.distcp` file means nothing by itself.
            Some(layout) if layout == RankLayout::Dcp || is_from_folder || !is_raw => {
                return self.add_distributed(&set, layout);
            }
            Some(_) => set.files.retain(|(_, source)| source.is_some()),
            None => {}
        }
        let mut parts = parts::read_all(&set.folder, &set.files)?;
        if !is_raw && let Some(ranks) = as_share_of_ranks(&set, &parts)? {
            return self.add_set(ranks, is_from_folder);
        }
        keep_only_a_whole_model(&mut set, &mut parts);
        let format = self.common_format(&parts)?;
        let is_collection = parts.len() > 1 || set.index.is_some() || is_from_folder;
        if format == Format::Text && (parts.len() > 1 || set.index.is_some()) {
            bail!("{}: text dumps cannot be joined into a model; name one of them", self.address().display());
        }
        self.format = if format == Format::Npy && is_collection { Format::NpyFolder } else { format };
        if demo::source(self.address()).is_none() {
            self.folder = Some(if set.stage.is_some() { set.folder.parent() } else { set.folder.clone() });
        }
        if let (Format::Npy, Some((_, index))) = (format, &set.index) {
            name_arrays_by_index(&set, index, &mut parts);
        }

        let first_entry = self.entries.len();
        let first_problem = self.problems.len();
        self.problems.append(&mut set.problems);
        self.add_parts(&set, parts, format, is_collection)?;
        if let Some((source, index)) = set.index {
            let problems = completeness::against_index(self, &index, first_entry, set.stage.as_deref());
            self.problems.extend(problems);
            self.side_files.push(source);
        }
        if format == Format::Gguf {
            self.problems.extend(completeness::against_split_keys(self, set.files.len() as u64));
        }
        if let Some(stage) = &set.stage {
            self.name_after_stage(stage, first_entry, first_problem);
        }
        if self.has_companions(&set.files[0].0) {
            self.read_companions(&set.folder, set.stage.as_deref());
        }
        Ok(())
    }

    /// Returns the format of the first file that could be read.
    fn common_format(&self, parts: &[Result<ModelFile>]) -> Result<Format> {
        if let Some(part) = parts.iter().flatten().next() {
            return Ok(part.format);
        }
        match parts.first() {
            Some(Err(cause)) => Err(cause.clone()),
            _ => Err(failure!("{}: the index lists no files", self.address().display())),
        }
    }

    /// Returns whether side files such as `config.json` in the same folder describe the file `name`.
    fn has_companions(&self, name: &str) -> bool {
        let is_of_trainer = self.format == Format::PyTorch && crate::format::is_training_state(name);
        self.format.has_side_files() && !self.is_bare && !is_of_trainer
    }

    fn add_parts(
        &mut self,
        set: &FileSet,
        parts: Vec<Result<ModelFile>>,
        format: Format,
        is_collection: bool,
    ) -> Result<()> {
        let listed = set.index.as_ref().map(|(_, index)| index.counts()).unwrap_or_default();
        let mut keys: HashSet<Box<str>> = self.metadata.0.iter().map(|(key, _)| (**key).into()).collect();
        let is_only_file = parts.len() == 1 && self.files.is_empty();
        for ((name, _), part) in set.files.iter().zip(parts) {
            let mut part = match part.and_then(|part| in_format(part, format)) {
                Ok(part) => part,
                Err(cause) => {
                    self.problems.push(completeness::missing_file(
                        name,
                        &cause,
                        listed.get(&**name).copied(),
                    ));
                    continue;
                }
            };
            let path = match &set.stage {
                Some(stage) => format!("{stage}/{name}"),
                None => name.clone(),
            };
            finish_problems(&mut part.header, is_collection.then_some(&path));
            if !is_only_file {
                drop_known_keys(&mut part.header, &mut keys);
            }
            self.is_bare = part.header.is_bare && is_only_file;
            let (first_entry, external) = (self.entries.len(), std::mem::take(&mut part.header.external));
            self.add_part(path.clone(), part)?;
            self.add_external_data(&set.folder, &path, first_entry, external)?;
        }
        Ok(())
    }

    fn add_part(&mut self, name: String, ModelFile { source, mut header, format }: ModelFile) -> Result<()> {
        if (self.entries.len() + header.entries.len()) as u64 > limits::TENSORS {
            let limit = human::grouped(limits::TENSORS);
            bail!("{}: it has more than the limit of {limit} tensors", self.address().display());
        }
        for entry in &mut header.entries {
            entry.file = self.files.len() as u32;
        }
        if self.files.is_empty() {
            self.entries = header.entries;
            self.version = header.version;
            self.is_big_endian = header.is_big_endian;
        } else {
            self.entries.append(&mut header.entries);
        }
        self.metadata.0.append(&mut header.metadata.0);
        self.problems.append(&mut header.problems);
        if !header.unloadable.is_empty() {
            let loader = if format == Format::Gguf { "stock ggml" } else { "the safetensors library" };
            let message = format!("{loader} refuses {name}, for {}", header.unloadable.join("; "));
            self.unloadable.push(Problem::warning(Code::Unloadable, message));
        }
        self.files.push(File { unread: header.unread.into(), ..File::new(name, source) });
        Ok(())
    }

    /// Prefixes `stage` to the tensor names in the entries and problems that the stage added.
    fn name_after_stage(&mut self, stage: &str, first_entry: usize, first_problem: usize) {
        for entry in &mut self.entries[first_entry..] {
            entry.name = format!("{stage}.{}", entry.name).into();
        }
        for tensor in self.problems[first_problem..].iter_mut().filter_map(|problem| problem.tensor.as_mut())
        {
            *tensor = format!("{stage}.{tensor}");
        }
        self.stages.push(stage.into());
    }

    fn report_repeated_names(&mut self) {
        let mut seen = HashSet::with_capacity(self.entries.len());
        let mut repeats: HashMap<&str, u64> = HashMap::default();
        for entry in &self.entries {
            if !seen.insert(&*entry.name) {
                *repeats.entry(&entry.name).or_insert(1) += 1;
            }
        }
        let mut repeats: Vec<_> = repeats.into_iter().collect();
        repeats.sort_unstable();
        for (name, count) in repeats {
            let message = format!("{count} tensors have this name; a loader takes one or refuses the file");
            self.problems.push(Problem::error(Code::DuplicateName, message).of(name));
        }
    }
}

/// Resolves `address`. Returns its location, its files, and a warning if they are a cached copy that may be old.
fn find(address: &OsStr) -> Result<(Locator, Vec<FileSet>, Option<String>)> {
    if let Some(source) = demo::source(address) {
        let place = Locator::Local(address.into());
        let set = FileSet::new(place.parent(), Vec::new()).including(&place.name(), source.into());
        return Ok((place, vec![set], None));
    }
    let (place, doubt) = Locator::resolve(address)?;
    let sets = locate(&place)?;
    Ok((place, sets, doubt))
}

/// Returns the files of all ranks, if one of `parts` turns out to be a rank's share of a model.
fn as_share_of_ranks(set: &FileSet, parts: &[Result<ModelFile>]) -> Result<Option<FileSet>> {
    for ((name, _), part) in set.files.iter().zip(parts) {
        let Ok(part) = part else { continue };
        megatron::refuse_file(&set.folder, name, &part.header.metadata).about(&part.source)?;
        if let Some(ranks) = distributed::files_by_content(&set.folder, name, part) {
            return Ok(Some(ranks));
        }
    }
    Ok(None)
}

/// Drops the presumed sibling shards if the file that the user named turns out to be a whole model.
fn keep_only_a_whole_model(set: &mut FileSet, parts: &mut Vec<Result<ModelFile>>) {
    let Some(named) = set.files.iter().position(|(_, source)| source.is_some()) else { return };
    if set.index.is_none() && parts[named].as_ref().is_ok_and(|part| part.stands_alone(&set.files[named].0)) {
        *parts = vec![parts.swap_remove(named)];
        set.files = vec![set.files.swap_remove(named)];
    }
}

fn in_format(part: ModelFile, format: Format) -> Result<ModelFile> {
    if part.format != format {
        bail!("{}: it is {}, unlike the other shards", part.source, part.format.label());
    }
    Ok(part)
}

/// Names the array in each npy file as the index does, since the file itself has no name for it.
fn name_arrays_by_index(set: &FileSet, index: &Index, parts: &mut [Result<ModelFile>]) {
    let mut names: HashMap<&str, &str> = HashMap::default();
    for (name, file) in &index.weight_map {
        let first = names.entry(file).or_insert(name);
        *first = (*first).min(name);
    }
    for ((file, _), part) in set.files.iter().zip(parts) {
        if let (Ok(part), Some(&name)) = (part, names.get(&**file))
            && let [entry] = &mut part.header.entries[..]
        {
            entry.name = name.into();
        }
    }
}

/// Adds the problems that any format can have, and says which of several files each is about.
fn finish_problems(header: &mut Header, file: Option<&String>) {
    for key in header.metadata.repeated_keys() {
        let message = format!("the key {} appears more than once; the first is used", quotable(key));
        header.problems.push(Problem::warning(Code::DuplicateKey, message));
    }
    let Some(file) = file else { return };
    for problem in header.problems.iter_mut().filter(|problem| problem.tensor.is_none()) {
        problem.message = format!("{file}: {}", problem.message);
    }
}

/// Removes the metadata keys that an earlier shard has already, and adds the others to `known`.
fn drop_known_keys(header: &mut Header, known: &mut HashSet<Box<str>>) {
    header.metadata.0.retain(|(key, _)| !known.contains(&**key));
    known.extend(header.metadata.0.iter().map(|(key, _)| (**key).into()));
}
