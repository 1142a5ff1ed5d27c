//! Finds the files of a model from a folder, an index or any one shard.

use std::sync::Arc;

use foldhash::HashSet;

use super::distributed::{self, RankLayout, megatron};
use super::folder::{file_names, files_of, indexes_of, is_pipeline, models_in, subfolders};
use super::parts;
use super::shards::ShardSet;
use crate::display::human;
use crate::error::{About, Error, Result, bail};
use crate::format::index::Index;
use crate::format::{Code, Content, Format, Problem, is_training_state, sniff, unsupported};
use crate::source::{Child, Locator, Source};

/// What is tried in a folder that cannot be listed, in the order of transformers.
const USUAL_NAMES: [&str; 5] = [
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
    "adapter_model.safetensors",
];

/// The files of one model, or of one stage of a diffusers pipeline.
pub(super) struct FileSet {
    pub folder: Locator,
    /// The subfolder of a pipeline stage.
    pub stage: Option<String>,
    /// The name of each file, with its source if that is open already.
    pub files: Vec<(String, Option<Arc<Source>>)>,
    pub index: Option<(Arc<Source>, Index)>,
    /// How ranks saved the files, if they did.
    pub distributed: Option<RankLayout>,
    pub problems: Vec<Problem>,
}

impl FileSet {
    pub fn new(folder: Locator, names: Vec<String>) -> Self {
        let files = names.into_iter().map(|name| (name, None)).collect();
        Self { folder, stage: None, files, index: None, distributed: None, problems: Vec::new() }
    }

    pub fn including(mut self, name: &str, source: Arc<Source>) -> Self {
        match self.files.iter_mut().find(|(known, _)| known == name) {
            Some(file) => file.1 = Some(source),
            None => self.files.push((name.into(), Some(source))),
        }
        self
    }
}

pub(super) fn locate(place: &Locator) -> Result<Vec<FileSet>> {
    if place.is_folder() { from_folder(place, 0) } else { Ok(vec![from_file(place)?]) }
}

fn from_folder(folder: &Locator, depth: usize) -> Result<Vec<FileSet>> {
    let Some(children) = folder.children() else { return Ok(vec![from_unlisted_folder(folder)?]) };
    let stages = pipeline_stages(folder, &children);
    if !stages.is_empty() {
        return stages.into_iter().map(|(stage, file)| from_stage(folder, stage, &file)).collect();
    }
    match models_in(&children)[..] {
        [] => {}
        [only] => return Ok(vec![as_transformers_loads(folder, &children, only)?]),
        ref several => return Ok(vec![as_ranks(folder, several).ok_or_else(|| choices(folder, several))?]),
    }
    megatron::refuse_folder(folder, &children)?;
    let mut below: Vec<&str> = models_below(folder, &children).into_iter().map(|(name, _)| name).collect();
    below.retain(|name| !is_training_state(name));
    let arrays: Vec<String> = files_of(&children, Format::Npy).map(Into::into).collect();
    match below[..] {
        [] if !arrays.is_empty() => Ok(vec![FileSet::new(folder.clone(), arrays)]),
        // A repository in the hub's cache.
        [] if depth == 0 && subfolders(&children).any(|name| name == "snapshots") => {
            from_folder(&folder.join("snapshots")?, 1)
        }
        [] => match children.iter().find_map(|child| Some((&child.name, unsupported::by_name(&child.name)?)))
        {
            Some((name, what)) => bail!("{folder}: by its name, {name} is {what}"),
            None => bail!(
                "{folder}: holds no safetensors, GGUF, PyTorch, ONNX or NumPy model; to open another file, name it"
            ),
        },
        [only] => from_folder(&folder.join(only)?, depth + 1),
        ref several => Err(choices(folder, several)),
    }
}

/// Returns the one model that the files `names` make up, if they are those of its ranks.
fn as_ranks(folder: &Locator, names: &[&str]) -> Option<FileSet> {
    let first = names.iter().find(|name| may_be_of_a_rank(name))?;
    let set = from_file(&folder.join(first).ok()?).ok().filter(|set| set.distributed.is_some())?;
    let members: HashSet<&str> = set.files.iter().map(|(name, _)| &**name).collect();
    names.iter().all(|name| members.contains(name)).then_some(set)
}

/// Returns whether it is worth reading a file's header early, to see if it is one rank's share of a model.
fn may_be_of_a_rank(name: &str) -> bool {
    name.contains("rank") && Format::of_file_name(name) == Some(Format::PyTorch)
}

/// Finds the model of the file `name`. If that is an index and `model.safetensors` or the like is there too, it takes
/// the single file, as transformers does.
fn as_transformers_loads(folder: &Locator, children: &[Child], name: &str) -> Result<FileSet> {
    let model = from_file(&folder.join(name)?)?;
    let single = name.strip_suffix(".index.json").filter(|single| USUAL_NAMES.contains(single));
    let is_passed_over = |single: &&str| {
        file_names(children).any(|file| file == *single) && model.files.iter().all(|(file, _)| file != single)
    };
    let Some(single) = single.filter(is_passed_over) else { return Ok(model) };
    let mut model = from_file(&folder.join(single)?)?;
    let message = format!("{single} is opened, as transformers does, and not {name} with its shards");
    model.problems.push(Problem::warning(Code::IndexMismatch, message));
    Ok(model)
}

fn from_unlisted_folder(folder: &Locator) -> Result<FileSet> {
    for name in USUAL_NAMES {
        match from_file(&folder.join(name)?) {
            Err(Error::NotFound(_)) => {}
            found => return found,
        }
    }
    bail!("{folder}: this folder cannot be listed; name the model's file")
}

fn choices(folder: &Locator, names: &[&str]) -> Error {
    Error::Several {
        folder: folder.to_string(),
        choices: names.iter().filter_map(|name| Some(folder.join(name).ok()?.to_string())).collect(),
    }
}

/// Returns each stage of a diffusers pipeline with its file, or nothing if the folder is not a pipeline.
pub(super) fn pipeline_stages<'a>(folder: &Locator, children: &'a [Child]) -> Vec<(&'a str, String)> {
    if is_pipeline(children) {
        return without_exports(models_below(folder, children));
    }
    if !models_in(children).is_empty() {
        return Vec::new();
    }
    let below = models_below(folder, children);
    let has_a_stage = below.iter().any(|(_, file)| file.starts_with("diffusion_pytorch_model"));
    if has_a_stage { without_exports(below) } else { Vec::new() }
}

/// Drops subfolders with only an ONNX export of another stage, such as `vae_decoder`, unless all stages are ONNX.
fn without_exports(mut stages: Vec<(&str, String)>) -> Vec<(&str, String)> {
    let is_export = |(_, file): &(&str, String)| Format::of_file_name(file) == Some(Format::Onnx);
    if !stages.iter().all(is_export) {
        stages.retain(|stage| !is_export(stage));
    }
    stages
}

fn from_stage(folder: &Locator, stage: &str, file: &str) -> Result<FileSet> {
    Ok(FileSet { stage: Some(stage.into()), ..from_file(&folder.join(stage)?.join(file)?)? })
}

/// Returns each subfolder with a model, and that model's file. Of variants such as `.fp16`, the plain one is taken.
fn models_below<'a>(folder: &Locator, children: &'a [Child]) -> Vec<(&'a str, String)> {
    let plainest = |name: &'a str| {
        let inside = folder.join(name).ok()?.children()?;
        Some((name, models_in(&inside).into_iter().min_by_key(|file| file.len())?.into()))
    };
    subfolders(children).filter_map(plainest).collect()
}

pub(super) fn from_file(place: &Locator) -> Result<FileSet> {
    let folder = place.parent();
    let name = place.name();
    refuse_byte_split(&name).about(place)?;
    let source = Arc::new(place.open()?);
    if let Some(ranks) = distributed::files_by_name(&folder, &name).about(place)? {
        return Ok(ranks.including(&name, source));
    }
    if may_be_of_a_rank(&name)
        && let Ok(part) = parts::read(&name, source.clone())
        && let Some(ranks) = distributed::files_by_content(&folder, &name, &part)
    {
        return Ok(ranks);
    }
    // A file that cannot be read says why later, as one shard among the others.
    let format = match sniff(&source) {
        Ok(Content::Json) => return from_index(folder, source).about(place),
        Ok(Content::Tensors(format)) => Some(format),
        Err(_) => None,
    };
    let shards = ShardSet::of(&name).map(|(shards, _)| shards);
    if shards.is_none() && !matches!(format, Some(Format::Safetensors | Format::PyTorch)) {
        return Ok(FileSet::new(folder, Vec::new()).including(&name, source));
    }
    let children = folder.children();
    if let Some(indexed) = from_index_that_lists(&folder, children.as_deref(), &name) {
        return Ok(indexed.including(&name, source));
    }
    let children = children.unwrap_or_default();
    let members = shards.map(|shards| shards.members(file_names(&children).chain([&*name])));
    Ok(FileSet::new(folder, members.unwrap_or_default()).including(&name, source))
}

fn refuse_byte_split(name: &str) -> Result<()> {
    if let Some((whole, part)) = name.rsplit_once(".part")
        && let Some((number, total)) = part.split_once("of")
        && number.parse::<u32>().is_ok()
        && total.parse::<u32>().is_ok()
    {
        bail!(
            "this is one piece of a file that was split by bytes. Concatenate the pieces in order: \
             cat {whole}.part*of* > {whole}"
        );
    }
    Ok(())
}

/// Returns the model of the index in `folder` that names the file `name`.
fn from_index_that_lists(folder: &Locator, children: Option<&[Child]>, name: &str) -> Option<FileSet> {
    let format = Format::of_file_name(name)?;
    let indexes: Vec<&str> = match children {
        Some(children) => indexes_of(children, format).collect(),
        None if ShardSet::of(name).is_some() => {
            USUAL_NAMES.into_iter().filter(|usual| Format::of_index_name(usual) == Some(format)).collect()
        }
        None => Vec::new(),
    };
    let read = |index: &str| from_index(folder.clone(), folder.join(index).ok()?.open().ok()?.into()).ok();
    indexes.into_iter().filter_map(read).find(|model| model.files.iter().any(|(file, _)| file == name))
}

fn from_index(folder: Locator, source: Arc<Source>) -> Result<FileSet> {
    let index = Index::read(&source)?;
    let names = index.files()?;
    let format = names.first().and_then(|name| Format::of_file_name(name)).unwrap_or(Format::Safetensors);
    let children = folder.children().unwrap_or_default();
    let listed: HashSet<&str> = names.iter().map(String::as_str).collect();
    let (present, strays): (Vec<&str>, Vec<&str>) =
        files_of(&children, format).partition(|name| listed.contains(name));

    let is_stale = present.is_empty() && !names.iter().any(|name| name.contains('/'));
    if is_stale && let Some(model) = without_index(&folder, &strays) {
        return Ok(model);
    }
    let mut model = FileSet::new(folder, names);
    if !strays.is_empty() {
        let message = format!("not in the index, so not opened: {}", human::some_of(strays.iter(), 5));
        model.problems.push(Problem::warning(Code::IndexMismatch, message));
    }
    model.index = Some((source, index));
    Ok(model)
}

/// Returns the one model that `files` make up, in place of an index that names none of them.
fn without_index(folder: &Locator, files: &[&str]) -> Option<FileSet> {
    let children: Vec<Child> =
        files.iter().map(|&name| Child { name: name.into(), is_folder: false }).collect();
    let [only] = models_in(&children)[..] else { return None };
    let names = match ShardSet::of(only) {
        Some((shards, _)) => shards.members(files.iter().copied()),
        None => vec![only.into()],
    };
    let message = format!(
        "the index is stale: none of the files that it names is here, so {only} is opened without it"
    );
    let problems = vec![Problem::warning(Code::IndexMismatch, message)];
    Some(FileSet { problems, ..FileSet::new(folder.clone(), names) })
}
