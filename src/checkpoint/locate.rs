//! Finds the files of a model from a folder, an index or any one shard.

use std::sync::Arc;

use foldhash::HashSet;

use super::shards::Family;
use crate::error::{About, Error, Result, bail};
use crate::format::index::Index;
use crate::format::{Code, Content, Format, Problem, sniff};
use crate::human;
use crate::source::{Child, Place, Source};

/// The files of one model, or of one stage of a diffusers pipeline.
pub(super) struct Model {
    pub folder: Place,
    /// The subfolder of a pipeline stage.
    pub stage: Option<String>,
    /// Each with its source, if that is open already.
    pub files: Vec<(String, Option<Arc<Source>>)>,
    pub index: Option<(Arc<Source>, Index)>,
    pub problems: Vec<Problem>,
}

impl Model {
    pub fn of_files(folder: Place, names: Vec<String>) -> Self {
        let files = names.into_iter().map(|name| (name, None)).collect();
        Self { folder, stage: None, files, index: None, problems: Vec::new() }
    }

    pub fn including(mut self, name: &str, source: Arc<Source>) -> Self {
        match self.files.iter_mut().find(|(known, _)| known == name) {
            Some(file) => file.1 = Some(source),
            None => self.files.push((name.into(), Some(source))),
        }
        self
    }
}

pub(super) fn locate(place: &Place) -> Result<Vec<Model>> {
    if place.is_folder() { from_folder(place, 0) } else { Ok(vec![from_file(place)?]) }
}

fn is_index(name: &str) -> bool {
    let name = name.to_lowercase();
    name.contains(".safetensors.index") && name.ends_with(".json")
}

/// Hidden files are left out: macOS leaves `._model.safetensors` beside the model.
fn file_names(children: &[Child]) -> impl Iterator<Item = &str> + Clone {
    children.iter().filter(|child| !child.is_folder && !child.name.starts_with('.')).map(|child| &*child.name)
}

fn weight_names(children: &[Child]) -> impl Iterator<Item = &str> + Clone {
    file_names(children).filter(|name| Format::of_model_name(name).is_some())
}

/// One file name for each model among `children`: the indexes if there are any, else a shard of each.
pub fn models_in(children: &[Child]) -> Vec<&str> {
    let indexes: Vec<&str> = file_names(children).filter(|name| is_index(name)).collect();
    let mut families = HashSet::default();
    let firsts = weight_names(children)
        .filter(|&name| Family::of(name).is_none_or(|(family, _)| families.insert(family)));
    if indexes.is_empty() { firsts.collect() } else { indexes }
}

fn from_folder(folder: &Place, depth: usize) -> Result<Vec<Model>> {
    let Some(children) = folder.children() else {
        let guesses = ["model.safetensors.index.json", "model.safetensors"].into_iter();
        let found = guesses
            .map(|name| from_file(&folder.join(name)?))
            .find(|model| !matches!(model, Err(Error::NotFound(_))));
        return Ok(vec![
            found
                .unwrap_or_else(|| bail!("{folder}: this folder cannot be listed; name the model's file"))?,
        ]);
    };
    let several = |names: &[&str]| Error::Several {
        folder: folder.to_string(),
        choices: names.iter().filter_map(|name| Some(folder.join(name).ok()?.to_string())).collect(),
    };
    let is_pipeline = file_names(&children).any(|name| name == "model_index.json");
    let here = models_in(&children);
    let below = if is_pipeline || here.is_empty() { models_below(folder, &children) } else { Vec::new() };
    if !below.is_empty()
        && (is_pipeline || below.iter().any(|(_, file)| file.starts_with("diffusion_pytorch_model")))
    {
        let stage = |(stage, file): (&str, String)| {
            Ok(Model { stage: Some(stage.into()), ..from_file(&folder.join(stage)?.join(&file)?)? })
        };
        return below.into_iter().map(stage).collect();
    }
    match (&here[..], &below[..]) {
        ([only], _) => Ok(vec![from_file(&folder.join(only)?)?]),
        ([_, _, ..], _) => Err(several(&here)),
        ([], [(only, _)]) => from_folder(&folder.join(only)?, depth + 1),
        ([], [_, _, ..]) => Err(several(&below.iter().map(|&(name, _)| name).collect::<Vec<_>>())),
        // A repository in the hub's cache.
        ([], []) if depth == 0 && children.iter().any(|child| child.name == "snapshots") => {
            from_folder(&folder.join("snapshots")?, 1)
        }
        ([], [])
            if file_names(&children)
                .any(|name| [".bin", ".pt", ".pth", ".ckpt"].iter().any(|end| name.ends_with(end))) =>
        {
            bail!(
                "{folder}: holds no .safetensors or .gguf file. PyTorch files must be converted \
                 first; to open another file, name it"
            )
        }
        ([], []) => bail!("{folder}: holds no safetensors or GGUF model"),
    }
}

/// Each subfolder with a model, and that model's file. Of variants such as `.fp16`, the plain one is taken.
fn models_below<'a>(folder: &Place, children: &'a [Child]) -> Vec<(&'a str, String)> {
    let plainest = |child: &'a Child| {
        let inside = folder.join(&child.name).ok()?.children()?;
        Some((&*child.name, models_in(&inside).into_iter().min_by_key(|name| name.len())?.into()))
    };
    children
        .iter()
        .filter(|child| child.is_folder && !child.name.starts_with('.'))
        .filter_map(plainest)
        .collect()
}

fn from_file(place: &Place) -> Result<Model> {
    let (folder, name) = (place.parent(), place.name());
    if let Some((whole, part)) = name.rsplit_once(".part")
        && part
            .split_once("of")
            .is_some_and(|(number, total)| number.parse::<u32>().and(total.parse::<u32>()).is_ok())
    {
        bail!(
            "{place}: this is one piece of a file that was split by bytes. Concatenate the pieces \
             in order: cat {whole}.part*of* > {whole}"
        );
    }
    let source = Arc::new(place.open()?);
    let family = Family::of(&name).map(|(family, _)| family);
    let content = sniff(&source).about(place);
    if matches!(content, Ok(Content::Json)) {
        return from_index(folder, source).about(place);
    }
    let is_safetensors = matches!(content, Ok(Content::Tensors(Format::Safetensors)));
    let children = if is_safetensors || family.is_some() { folder.children() } else { None };
    let indexes: Vec<&str> = match &children {
        _ if Format::of_model_name(&name) != Some(Format::Safetensors) => Vec::new(),
        Some(children) => file_names(children).filter(|name| is_index(name)).collect(),
        None => family.iter().map(|_| "model.safetensors.index.json").collect(),
    };
    for index in indexes {
        if let Ok(model) =
            folder.join(index).and_then(|index| from_index(folder.clone(), index.open()?.into()))
            && model.files.iter().any(|(file, _)| *file == name)
        {
            return Ok(model.including(&name, source));
        }
    }
    let children = children.unwrap_or_default();
    let members = family.map(|family| family.members(file_names(&children).chain([&*name])));
    Ok(Model::of_files(folder, members.unwrap_or_default()).including(&name, source))
}

fn from_index(folder: Place, source: Arc<Source>) -> Result<Model> {
    let index = Index::read(&source)?;
    let mut model = Model::of_files(folder, index.files());
    let children = model.folder.children().unwrap_or_default();
    let listed: HashSet<&str> = model.files.iter().map(|(name, _)| &**name).collect();
    let shards =
        weight_names(&children).filter(|name| Format::of_model_name(name) == Some(Format::Safetensors));
    let (used, strays): (Vec<&str>, Vec<&str>) = shards.partition(|name| listed.contains(name));
    let unindexed: Vec<Child> =
        strays.iter().map(|&name| Child { name: name.into(), is_folder: false }).collect();

    if let ([], [only]) = (&used[..], &models_in(&unindexed)[..])
        && !listed.iter().any(|name| name.contains('/'))
    {
        let names = Family::of(only)
            .map_or(vec![only.to_string()], |(family, _)| family.members(strays.iter().copied()));
        let message = format!(
            "the index is stale: none of the files that it names is here, so {only} is opened without it"
        );
        return Ok(Model {
            problems: vec![Problem::warning(Code::IndexMismatch, message)],
            ..Model::of_files(model.folder, names)
        });
    }
    if !strays.is_empty() {
        let message = format!("not in the index, so not opened: {}", human::some_of(strays.iter(), 5));
        model.problems.push(Problem::warning(Code::IndexMismatch, message));
    }
    model.index = Some((source, index));
    Ok(model)
}
