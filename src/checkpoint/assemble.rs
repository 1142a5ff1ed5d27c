//! Reads the headers of a model's files, in parallel, and joins them into one checkpoint.

use std::ffi::OsStr;
use std::sync::{Arc, OnceLock};

use foldhash::{HashMap, HashSet, HashSetExt};
use rayon::prelude::*;

use super::locate::{Model, locate};
use super::{Checkpoint, File, Options, Origin, demo, origin, packed};
use crate::error::{About, Error, Result, bail, failure};
use crate::format::index::Index;
use crate::format::text::Expected;
use crate::format::{Code, Content, Format, Header, Problem, gguf, npy, safetensors, sniff};
use crate::human::{self, counted};
use crate::limits;
use crate::source::{Place, Source};

/// Requests in flight while the headers of a remote model are fetched.
const REMOTE_READERS: usize = 16;

struct Part {
    source: Arc<Source>,
    format: Format,
    header: Header,
}

impl Checkpoint {
    /// Opens the model at a path or URL. Only headers are read.
    pub fn open(address: &OsStr, options: &Options) -> Result<Self> {
        let (place, models) = match demo::source(address) {
            Some(source) => {
                let place = Place::Local(address.into());
                let model =
                    Model::of_files(place.parent(), Vec::new()).including(&place.name(), source.into());
                (place, vec![model])
            }
            None => Place::parse(address).and_then(|place| Ok((place.clone(), locate(&place)?)))?,
        };
        let mut checkpoint = Self::empty(place.name(), address, options);
        for model in models {
            checkpoint.add_model(model, place.is_folder())?;
        }
        if checkpoint.format.is_dump() {
            checkpoint.settle_dump(Expected::default()).about(&place)?;
        }
        checkpoint.report_repeated_names();
        if !options.raw {
            packed::combine(&mut checkpoint);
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
            files: Vec::new(),
            entries: Vec::new(),
            metadata: Default::default(),
            companions: Default::default(),
            problems: Vec::new(),
            has_packed: false,
            corner_of: None,
            side_files: Vec::new(),
            by_name: OnceLock::new(),
        }
    }

    fn add_model(&mut self, mut model: Model, from_folder: bool) -> Result<()> {
        let mut parts = read_parts(&model)?;
        // A merged GGUF may keep a shard's name, and is whole all the same.
        if let Some(named) = model.files.iter().position(|(_, source)| source.is_some())
            && parts[named].as_ref().is_ok_and(|part| {
                part.format != Format::Safetensors && gguf::split_count(&part.header.metadata) <= 1
            })
        {
            (parts, model.files) = (vec![parts.swap_remove(named)], vec![model.files.swap_remove(named)]);
        }
        let Some(format) = parts.iter().flatten().map(|part| part.format).next() else {
            let cause = parts.into_iter().find_map(Result::err);
            return Err(
                cause.unwrap_or_else(|| failure!("{}: the index lists no files", self.address().display()))
            );
        };
        self.format = format;
        self.problems.append(&mut model.problems);
        let (is_sharded, first_entry) = (parts.len() > 1, self.entries.len());
        let prefix =
            |separator| model.stage.as_ref().map_or(String::new(), |stage| format!("{stage}{separator}"));
        for ((name, _), part) in model.files.iter().zip(parts) {
            let part = part.and_then(|part| match part.format == format {
                true => Ok(part),
                false => bail!("{}: it is {}, unlike the other shards", part.source, part.format.label()),
            });
            match part {
                Ok(part) => self.add_part(prefix('/') + name, part, is_sharded || from_folder),
                Err(Error::NotFound(_)) => {
                    self.problems.push(missing_shard(name, "is missing", model.index.as_ref()))
                }
                Err(cause) => self.problems.push(missing_shard(
                    name,
                    &format!("cannot be read ({cause})"),
                    model.index.as_ref(),
                )),
            }
            if self.entries.len() as u64 > limits::TENSORS {
                bail!(
                    "{}: it has more than the limit of {} tensors",
                    self.address().display(),
                    human::grouped(limits::TENSORS)
                );
            }
        }
        if let Some((source, index)) = model.index {
            self.check_index(&index, first_entry, &prefix('/'));
            self.side_files.push(source);
        }
        if format == Format::Gguf {
            self.check_split_keys(model.files.len() as u64);
        }
        if model.stage.is_some() {
            let prefix = prefix('.');
            self.entries[first_entry..]
                .iter_mut()
                .for_each(|entry| entry.name = format!("{prefix}{}", entry.name).into());
        }
        if format == Format::Safetensors {
            self.read_companions(&model.folder, model.stage.as_deref());
        }
        Ok(())
    }

    fn add_part(&mut self, name: String, Part { source, mut header, .. }: Part, name_the_file: bool) {
        for key in header.metadata.repeated_keys() {
            let message = format!("the key {key} appears more than once; the first is used");
            header.problems.push(Problem::warning(Code::DuplicateKey, message));
        }
        for problem in header.problems.iter_mut().filter(|problem| name_the_file && problem.tensor.is_none())
        {
            problem.message = format!("{name}: {}", problem.message);
        }
        header.entries.iter_mut().for_each(|entry| entry.file = self.files.len() as u32);
        if self.files.is_empty() {
            (self.entries, self.version) = (header.entries, header.version);
        } else {
            self.entries.append(&mut header.entries);
            let keys: HashSet<&str> = self.metadata.0.iter().map(|(key, _)| &**key).collect();
            header.metadata.0.retain(|(key, _)| !keys.contains(&**key));
        }
        self.metadata.0.append(&mut header.metadata.0);
        self.problems.append(&mut header.problems);
        self.files.push(File { name, source });
    }

    fn check_index(&mut self, index: &Index, first_entry: usize, folder: &str) {
        let entries = &self.entries[first_entry..];
        let file_of = |file: u32| &self.files[file as usize].name[folder.len()..];
        let is_placed = |entry: &&crate::format::Entry| {
            index.weight_map.get(&*entry.name).is_some_and(|file| &**file == file_of(entry.file))
        };
        let (placed, unlisted): (Vec<_>, Vec<_>) = entries.iter().partition(is_placed);
        if !unlisted.is_empty() {
            let names = human::some_of(unlisted.iter().map(|entry| &entry.name), 4);
            let message =
                format!("the index omits or misplaces {}: {names}", counted(unlisted.len(), "tensor"));
            self.problems.push(Problem::warning(Code::IndexMismatch, message));
        }
        if placed.len() == index.weight_map.len() {
            return;
        }
        let present: HashSet<&str> = entries.iter().map(|entry| &*entry.name).collect();
        let opened: HashSet<&str> =
            self.files.iter().filter_map(|file| file.name.strip_prefix(folder)).collect();
        let absent = index
            .weight_map
            .iter()
            .filter(|&(name, file)| opened.contains(&**file) && !present.contains(&**name));
        let mut absent: Vec<_> = absent.collect();
        absent.sort_by(|a, b| human::natural_order(a.0, b.0));
        for (name, file) in absent {
            self.problems.push(
                Problem::error(
                    Code::IndexMismatch,
                    format!("the index places it in {file}, which does not have it"),
                )
                .of(name),
            );
        }
    }

    /// Split keys that the files on hand do not bear out.
    fn check_split_keys(&mut self, files: u64) {
        let parts = gguf::split_count(&self.metadata);
        let is_whole = self.metadata.number(gguf::SPLIT_TENSORS) == Some(self.entries.len() as u64);
        let has_tail = self.problems.iter().any(|problem| problem.code == Code::TrailingBytes);
        let advice = match (is_whole, has_tail) {
            _ if parts <= files => return,
            (true, _) => {
                "it has all of the tensors, so its split keys are stale; llama.cpp will look for the others"
            }
            (_, true) => {
                "the parts seem to have been joined with cat, which does not work for GGUF. Use \
                 llama-gguf-split --merge"
            }
            _ => "the others were not found. Parts must be named NAME-00001-of-0000N.gguf",
        };
        let message = format!("this file says that it is one of {parts} parts, but {advice}");
        self.problems.push(if is_whole {
            Problem::warning(Code::IndexMismatch, message)
        } else {
            Problem::error(Code::MissingShard, message)
        });
    }

    fn report_repeated_names(&mut self) {
        let mut seen = HashSet::with_capacity(self.entries.len());
        let mut repeats: HashMap<&str, u64> = HashMap::default();
        for entry in self.entries.iter().filter(|entry| !seen.insert(&*entry.name)) {
            *repeats.entry(&entry.name).or_insert(1) += 1;
        }
        let mut repeats: Vec<_> = repeats.into_iter().collect();
        repeats.sort_unstable();
        for (name, count) in repeats {
            let message = format!("{count} tensors have this name; a loader takes one or refuses the file");
            self.problems.push(Problem::error(Code::DuplicateName, message).of(name));
        }
    }
}

fn missing_shard(name: &str, cause: &str, index: Option<&(Arc<Source>, Index)>) -> Problem {
    let lost = index.map(|(_, index)| index.weight_map.values().filter(|file| &***file == name).count());
    let lost = lost.map_or(String::new(), |count| format!(", and with it {}", counted(count, "tensor")));
    Problem::error(Code::MissingShard, format!("the shard {name} {cause}{lost}"))
}

fn read_parts(model: &Model) -> Result<Vec<Result<Part>>> {
    let read = |(name, source): &(String, Option<Arc<Source>>)| {
        let source = source.clone().map_or_else(|| model.folder.join(name)?.open().map(Arc::new), Ok)?;
        read_part(name, source.clone()).about(&source)
    };
    let read_all = || model.files.par_iter().with_max_len(1).map(read).collect();
    Ok(match (&model.folder, &model.files[..]) {
        (_, [only]) => vec![read(only)],
        (Place::Local(_), _) => read_all(),
        _ => rayon::ThreadPoolBuilder::new()
            .num_threads(REMOTE_READERS)
            .build()
            .map_err(|cause| failure!("{cause}"))?
            .install(read_all),
    })
}

fn read_part(name: &str, source: Arc<Source>) -> Result<Part> {
    let Content::Tensors(format) = sniff(&source)? else { bail!("this is JSON, not a file of tensors") };
    let header = match format {
        Format::Safetensors => safetensors::read(&source)?,
        Format::Gguf => gguf::read(&source)?,
        Format::Npy => npy::read(&source, super::dump::tensor_name(name))?,
        // A model's name on a file of words is a failed download, not a dump.
        Format::Text
            if Format::of_model_name(name).is_some()
                && crate::format::text::read(&source, Expected::default()).is_err() =>
        {
            bail!(
                "this is text, not a model; it starts `{}`",
                String::from_utf8_lossy(&source.head(60)?).trim()
            )
        }
        Format::Text => Header::default(),
    };
    Ok(Part { source, format, header })
}
