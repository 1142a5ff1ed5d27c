//! Lists every model in a folder and below it, with the variants that opening the folder passes over.

use std::ffi::{OsStr, OsString};

use foldhash::HashSet;

use super::folder::{file_names, files_of, indexes_of, is_usual_pytorch_name, subfolders};
use super::locate::{self, FileSet};
use crate::compute::control::Control;
use crate::error::Result;
use crate::format::{Content, Format, is_optimizer_state, sniff};
use crate::source::{Child, Locator};

/// Deep enough for a variant of a stage in a snapshot in the hub's cache. It also ends a loop of links.
const DEEPEST: usize = 4;
/// The formats in which a file is a model by itself.
const FORMATS: [Format; 5] =
    [Format::Safetensors, Format::Gguf, Format::PyTorch, Format::Distributed, Format::Onnx];

/// Returns an address for each model and each optimizer's state at or below `address`. For a file, or a folder with
/// just one model, it returns `address` itself.
pub fn all_models(address: &OsStr) -> Result<Vec<OsString>> {
    let (place, _) = Locator::resolve(address)?;
    let mut inventory = Inventory::default();
    if place.is_folder() {
        inventory.add_folder(&place, 0)?;
    }
    if inventory.models.len() <= 1 && (inventory.models.is_empty() || locate::locate(&place).is_ok()) {
        return Ok(vec![address.into()]);
    }
    Ok(inventory.models)
}

/// Finds the models of one folder after another, each once.
#[derive(Default)]
pub struct Inventory {
    models: Vec<OsString>,
    /// The files of those models.
    covered: HashSet<String>,
}

impl Inventory {
    fn add_folder(&mut self, folder: &Locator, depth: usize) -> Result<()> {
        Control::current().check()?;
        let children = folder.children().unwrap_or_default();
        self.models_in_folder(folder, &children)?;
        let is_optimizer = |name: &&str| is_optimizer_state(name) && Format::of_file_name(name).is_some();
        self.add_files(
            folder,
            file_names(&children).filter(is_optimizer).filter(|name| !is_pipe(folder, name)),
        )?;
        if depth < DEEPEST {
            for name in subfolders(&children) {
                self.add_folder(&folder.join(name)?, depth + 1)?;
            }
        }
        Ok(())
    }

    /// Returns the addresses of the models among `children` of `folder`, but for parts of a model that was found
    /// before.
    pub fn models_in_folder(&mut self, folder: &Locator, children: &[Child]) -> Result<&[OsString]> {
        let known = self.models.len();
        // A pipeline counts as one model.
        let is_pipeline = !locate::pipeline_stages(folder, children).is_empty();
        if is_pipeline && let Ok(stages) = locate::locate(folder) {
            self.add(folder, &stages);
        }
        self.add_files(folder, candidates(folder, children))?;
        Ok(&self.models[known..])
    }

    /// Adds the model of each of the files `names`, unless it is part of one that was found before.
    fn add_files<'a>(&mut self, folder: &Locator, names: impl IntoIterator<Item = &'a str>) -> Result<()> {
        for name in names {
            let file = folder.join(name)?;
            if !self.covered.contains(&file.to_string()) {
                // One that cannot be located is listed all the same, so that opening it says why.
                self.add(&file, locate::from_file(&file).ok().as_slice());
            }
        }
        Ok(())
    }

    fn add(&mut self, place: &Locator, sets: &[FileSet]) {
        self.models.push(match place {
            Locator::Local(path) => path.into(),
            remote => remote.to_string().into(),
        });
        for set in sets {
            let files = set.files.iter().filter_map(|(name, _)| set.folder.join(name).ok());
            self.covered.extend(files.map(|file| file.to_string()));
            self.covered.extend(set.index.iter().map(|(source, _)| source.to_string()));
        }
    }
}

/// Returns the files that may be models. Indexes come first, so that their shards are known when those come up.
fn candidates<'a>(folder: &Locator, children: &'a [Child]) -> Vec<&'a str> {
    let indexes = FORMATS.into_iter().flat_map(|format| indexes_of(children, format));
    let files = FORMATS.into_iter().flat_map(|format| files_of(children, format));
    let may_be_model = |name: &&str| !is_pipe(folder, name) && !is_foreign_binary(folder, name);
    let models: Vec<&str> = indexes.chain(files).filter(may_be_model).collect();
    // Beside a model, archives of arrays are its inputs or its results.
    if models.is_empty() { files_of(children, Format::Npz).collect() } else { models }
}

/// Returns whether `name` is not a regular file. Reading a pipe or a device could block for ever.
fn is_pipe(folder: &Locator, name: &str) -> bool {
    matches!(folder, Locator::Local(path) if path.join(name).metadata().is_ok_and(|found| !found.is_file()))
}

/// Returns whether this is a `.bin` of some other program.
fn is_foreign_binary(folder: &Locator, name: &str) -> bool {
    if !name.to_lowercase().ends_with(".bin") || is_usual_pytorch_name(name) {
        return false;
    }
    let content = folder.join(name).and_then(|file| sniff(&file.open()?));
    !matches!(content, Ok(Content::Tensors(format)) if FORMATS.contains(&format))
}
