//! Checkpoints that many ranks saved together, opened as one model and read in place.
//!
//! Each layout has a file here that says which boxes make up each tensor. What comes after that is the same for all.

mod dcp;
mod dtensors;
pub(super) mod megatron;
mod names;
mod safetensors;
mod whole;
mod wrapper;
mod zero;

use std::borrow::Cow;
use std::sync::Arc;

pub(super) use names::RankLayout;
use names::{Numbered, RankName};

use super::locate::FileSet;
use super::parts::{self, ModelFile};
use super::{Checkpoint, File, completeness};
use crate::display::human;
use crate::error::{About, Result, bail};
use crate::format::{
    Boxes, Code, Entry, Format, Header, Metadata, Problem, RankFile, UnreadHeaders, is_optimizer_state,
    is_training_state,
};
use crate::limits;
use crate::source::{Locator, Source};

/// The file of one rank, and what it holds.
struct Rank {
    name: String,
    file: Arc<RankFile>,
    header: Header,
}

/// The result of joining the files of all ranks.
#[derive(Default)]
struct JoinedRanks {
    /// Names the layout, such as `ZeRO 3`.
    version: &'static str,
    /// The joined tensors, under the names that they were saved with.
    entries: Vec<Entry>,
    /// What the names of the model's own tensors start with, if the files say.
    wrapper: Option<String>,
    /// Tensors that are known to be no part of the model.
    training_state: Vec<Entry>,
    metadata: Metadata,
    problems: Vec<Problem>,
}

/// Returns a key that is equal for all file names of one distributed checkpoint, or `None` for any other name.
pub fn checkpoint_of(name: &str) -> Option<(RankLayout, &str)> {
    RankName::of(name).map(|name| name.checkpoint())
}

/// Returns the files of the distributed checkpoint that `name` belongs to by its name, if it does.
pub(super) fn files_by_name(folder: &Locator, name: &str) -> Result<Option<FileSet>> {
    let Some(own @ (layout, _)) = checkpoint_of(name) else { return Ok(None) };
    let children = folder.children();
    let listed = children.iter().flatten().map(|child| &*child.name);
    let mut present: Vec<String> =
        listed.filter(|it| checkpoint_of(it) == Some(own)).map(Into::into).collect();
    if children.is_none() {
        if layout == RankLayout::Safetensors {
            bail!("this is one rank's part of a model, and its folder cannot be listed to find the others");
        }
        present.push(name.into());
    }
    // Without ZeRO, DeepSpeed saves the whole model under this name.
    if present == [names::ZERO_MODEL] {
        return Ok(None);
    }
    let names = names::of_all_ranks(name).unwrap_or(present);
    Ok(Some(FileSet { distributed: Some(layout), ..FileSet::new(folder.clone(), names) }))
}

/// Returns the files of all ranks, if `part`, which is the file `name`, turns out to hold only its share of some
/// tensor.
pub(super) fn files_by_content(folder: &Locator, name: &str, part: &ModelFile) -> Option<FileSet> {
    let (layout, names) = if let Some(ranks) = dtensors::ranks_needed(&part.header) {
        let children = folder.children().unwrap_or_default();
        (RankLayout::DTensors, Numbered::siblings(name, ranks, children.iter().map(|child| &*child.name)))
    } else if safetensors::is_later_share(&part.header) {
        (RankLayout::Safetensors, vec![name.into()])
    } else {
        return None;
    };
    let set = FileSet { distributed: Some(layout), ..FileSet::new(folder.clone(), names) };
    Some(set.including(name, part.source.clone()))
}

impl Checkpoint {
    pub(super) fn add_distributed(&mut self, set: &FileSet, layout: RankLayout) -> Result<()> {
        self.format = Format::Distributed;
        if set.files.iter().any(|(name, _)| *name == self.title) {
            self.title = set.folder.name();
        }
        let joined = self.join(set, layout).about(&set.folder)?;
        let has_lost_a_file =
            self.problems.iter().chain(&joined.problems).any(|it| it.code == Code::MissingShard);
        self.version = joined.version.into();
        self.metadata = joined.metadata;
        self.problems.extend(joined.problems);
        self.entries = joined.entries;
        self.training_state = joined.training_state;
        if self.options().raw {
            self.entries.append(&mut self.training_state);
        } else {
            wrapper::unwrap_model(&mut self.entries, joined.wrapper, &mut self.training_state);
        }
        self.report_faults(has_lost_a_file);

        let config_folder = config_folder_of(&set.folder, layout);
        if !set.files.iter().all(|(name, _)| is_training_state(name)) {
            self.read_companions(&config_folder, None);
        }
        self.folder = Some(config_folder);
        Ok(())
    }

    fn join(&mut self, set: &FileSet, layout: RankLayout) -> Result<JoinedRanks> {
        let is_raw = self.options().raw;
        match layout {
            RankLayout::Dcp => dcp::join(self, set),
            RankLayout::Safetensors | RankLayout::DTensors if is_raw => Ok(as_saved(self.read_ranks(set)?)),
            RankLayout::Safetensors => Ok(safetensors::join(self.read_ranks(set)?)),
            RankLayout::DTensors => Ok(dtensors::join(self.read_ranks(set)?)),
            RankLayout::Zero if is_raw => {
                let ranks = self.read_ranks(set)?;
                // The moments are saved as flat buffers, in which nobody could find a parameter.
                let training_state = zero::join(&ranks).map(|it| it.training_state).unwrap_or_default();
                Ok(JoinedRanks { training_state, ..as_saved(ranks) })
            }
            RankLayout::Zero => {
                megatron::refuse_deepspeed(&set.folder)?;
                zero::join(&self.read_ranks(set)?)
            }
        }
    }

    /// Reads the header of each file. One that cannot be read becomes a problem.
    fn read_ranks(&mut self, set: &FileSet) -> Result<Vec<Rank>> {
        let mut ranks = Vec::new();
        let mut boxes = 0;
        for ((name, _), part) in set.files.iter().zip(parts::read_all(&set.folder, &set.files)?) {
            let rank = RankName::of(name).map(|it| it.rank).or_else(|| Numbered::rank_in(name)).unwrap_or(0);
            let ModelFile { source, mut header, .. } = match part {
                Ok(part) => part,
                Err(cause) => {
                    self.problems.push(completeness::missing_rank(rank, name, &cause));
                    continue;
                }
            };
            let placed = header.placements.iter().filter_map(|(_, placement)| placement.boxes.as_ref().ok());
            boxes += placed.map(|own| own.len()).sum::<usize>().max(header.entries.len()) as u64;
            if boxes > limits::BOXES {
                bail!("it has more than the limit of {} boxes", human::grouped(limits::BOXES));
            }
            self.add_problems_of_file(name, std::mem::take(&mut header.problems));
            let file = self.add_rank_file(name, rank, source, std::mem::take(&mut header.unread));
            ranks.push(Rank { name: name.clone(), file, header });
        }
        Ok(ranks)
    }

    fn add_rank_file(
        &mut self,
        name: &str,
        rank: u32,
        source: Arc<Source>,
        unread: UnreadHeaders,
    ) -> Arc<RankFile> {
        let file = RankFile { rank, index: self.files.len() as u32, source, unread: unread.into() };
        let (source, unread) = (file.source.clone(), file.unread.clone());
        self.files.push(File { name: name.into(), source, rank: Some(rank), unread });
        file.into()
    }

    /// Records the problems of the file `name`. Those of single tensors are skipped, since they recur on the joined
    /// tensor.
    fn add_problems_of_file(&mut self, name: &str, problems: Vec<Problem>) {
        for problem in problems {
            let is_fault_of_tensor = problem.tensor.is_some() && problem.code != Code::Overlap;
            if problem.code == Code::PickleCode {
                // Every rank imports the same.
                if !self.problems.contains(&problem) {
                    self.problems.push(problem);
                }
            } else if !is_fault_of_tensor {
                self.problems.push(Problem { message: format!("{name}: {}", problem.message), ..problem });
            }
        }
    }

    /// Reports each tensor that cannot be read, unless a missing or truncated file explains it. Such a file affects
    /// nearly every tensor, and is reported once.
    fn report_faults(&mut self, has_lost_a_file: bool) {
        let is_explained = |fault: &Problem| match fault.code {
            Code::Gap | Code::UnknownType => has_lost_a_file,
            Code::Truncated | Code::MissingShard => true,
            _ => false,
        };
        for entry in self.entries.iter().chain(&self.training_state) {
            if let Some(fault) = entry.fault.as_deref().filter(|fault| !is_explained(fault)) {
                self.problems.push(fault.clone().of(&entry.name));
            }
        }
    }

    /// Returns whether its files, or their folder, are named as those of an optimizer.
    pub fn is_optimizer_state(&self) -> bool {
        let is_in_own_folder = self.ranks() > 0 && is_optimizer_state(&self.title);
        is_in_own_folder || self.files.iter().all(|file| is_optimizer_state(&file.name))
    }

    /// Returns how many ranks saved this checkpoint, judging by its files, or 0 if it is not distributed.
    pub fn ranks(&self) -> usize {
        self.files.iter().filter_map(|file| file.rank).collect::<foldhash::HashSet<_>>().len()
    }

    /// Returns the name of the file that holds `entry`, or how many ranks share it.
    pub fn whereabouts(&self, entry: &Entry) -> Cow<'_, str> {
        match entry.boxes().map(Boxes::ranks) {
            Some(ranks @ 2..) => human::counted(ranks, "rank").into(),
            _ => self.files[entry.file as usize].name.as_str().into(),
        }
    }

    /// Returns whether its files would look complete without those of the last ranks.
    pub fn could_lack_last_rank(&self) -> bool {
        self.ranks() > 0 && self.version == safetensors::VERSION
    }

    /// Returns a warning if there is no way to tell whether the files of all ranks are present.
    pub fn unknown_extent(&self) -> Option<&'static str> {
        (self.could_lack_last_rank() && self.config().is_null()).then_some(
            "these files do not say how many ranks there were, and no config.json gives the shapes, \
             so a lost last rank would go unnoticed",
        )
    }

    /// Returns the file of a distributed checkpoint that `source` is, with the rank that wrote it.
    pub fn rank_file(&self, source: &Arc<Source>) -> Option<(u32, &File)> {
        let file = self.files.iter().find(|file| Arc::ptr_eq(&file.source, source))?;
        Some((file.rank?, file))
    }
}

/// Lists each rank's tensors and metadata without joining them, prefixed with the stem of the file's name.
fn as_saved(ranks: Vec<Rank>) -> JoinedRanks {
    let mut joined = JoinedRanks { version: "as saved", ..JoinedRanks::default() };
    for Rank { name, file, header } in ranks {
        let stem = name.rsplit_once('.').map_or(&*name, |(stem, _)| stem);
        for entry in header.entries {
            joined.entries.push(Entry {
                name: format!("{stem}.{}", entry.name).into(),
                file: file.index,
                ..entry
            });
        }
        let keys = header.metadata.0.into_iter();
        joined.metadata.0.extend(keys.map(|(key, value)| (format!("{stem}.{key}").into(), value)));
    }
    joined
}

/// Returns the folder with the model's `config.json` and tokenizer, for ranks that saved into `folder`.
fn config_folder_of(folder: &Locator, layout: RankLayout) -> Locator {
    let has_config =
        |place: &Locator| place.children().is_some_and(|all| all.iter().any(|it| it.name == "config.json"));
    // verl keeps them in a subfolder. DeepSpeed and accelerate make a subfolder for the ranks.
    let is_subfolder = layout == RankLayout::Zero || folder.name().starts_with("pytorch_model_fsdp");
    let above = match folder {
        Locator::Local(path) if path.file_name().is_none() => Locator::Local(path.join("..")),
        _ => folder.parent(),
    };
    let candidates = [Some(folder.clone()), folder.join("huggingface").ok(), is_subfolder.then_some(above)];
    candidates.into_iter().flatten().find(has_config).unwrap_or_else(|| folder.clone())
}
