//! The files that go along with a model's weights into a new folder: settings, tokenizer, code and licence.
//!
//! A folder holds much else, such as training state, other formats and private things. So only kinds of file
//! that a loader or a reader needs are taken, and the rest is named in a note.

use std::path::Path;

use crate::checkpoint::Checkpoint;
use crate::display::human;
use crate::error::{Result, bail};
use crate::format::{is_training_state, is_weights_name, json};
use crate::output::atomic::is_taken;
use crate::output::old_model::{LOADED_FILES, PACKING_FILES};
use crate::output::plan::{Body, Plan, PlannedFile};
use crate::source::{Child, Locator, Source};

/// A folder with one of these files is a model folder.
const MODEL_MARKERS: [&str; 4] = ["config.json", "model_index.json", "adapter_config.json", "params.json"];

const EXTENSIONS: [&str; 14] = [
    "json",
    "jinja",
    "txt",
    "md",
    "py",
    "model",
    "tiktoken",
    "spm",
    "bpe",
    "codes",
    "vocab",
    "tokenizer",
    "yaml",
    "yml",
];
/// Files whose names start with one of these are copied, whatever their extension.
const LEGAL_NAMES: [&str; 5] = ["license", "licence", "notice", "copying", "use_policy"];

/// Whether the source lies in a folder of its own, whose other files belong to it.
pub fn is_model_folder(source: &Checkpoint) -> bool {
    let Some(folder) = &source.folder else { return false };
    if !source.format.has_side_files() {
        return false;
    }
    let has_mark =
        || folder.children().unwrap_or_default().iter().any(|child| MODEL_MARKERS.contains(&&*child.name));
    !source.stages.is_empty() || !source.config().is_null() || has_mark()
}

/// Returns the side files of a model folder, with any changes from edits or an adapter. If `is_unpacked`, the files
/// that describe packed weights are left out.
pub(super) fn list(
    source: &Checkpoint,
    is_unpacked: bool,
    notes: &mut Vec<String>,
) -> Result<Vec<PlannedFile>> {
    let Some(root) = &source.folder else { return Ok(Vec::new()) };
    let mut lister = Lister { source, root, is_unpacked, taken: Vec::new(), left: Vec::new() };
    let modules = sentence_modules(root);
    for child in children_of(root) {
        if !child.is_folder {
            lister.consider(&child.name, false)?;
        } else if modules.contains(&child.name) {
            lister.descend(&child.name, true)?;
        } else if lister.belongs(&child.name)? {
            lister.descend(&child.name, false)?;
        } else {
            lister.left.push(format!("{}/", child.name));
        }
    }
    if !lister.left.is_empty() {
        notes.push(format!("left behind in {root}: {}", human::some_of(lister.left.iter(), 8)));
    }
    let mut files = lister.taken;
    for (name, replacement) in source.replaced_side_files() {
        files.retain(|file| file.name != Path::new(name));
        let Some(replacement) = replacement else { continue };
        files.push(PlannedFile { name: name.into(), body: side_file_body(name, replacement)? });
    }
    Ok(files)
}

/// Returns the body that copies `file`, which another folder has as `name`. Symbolic links are checked as they are for
/// the source's own files.
pub(in crate::output) fn side_file_body(name: &str, file: &Source) -> Result<Body> {
    let Some(path) = file.path() else { return Ok(Body::Bytes(file.whole()?.into_owned())) };
    let root = path.ancestors().nth(Path::new(name).components().count()).unwrap_or(path);
    if !stays_inside(root, path) {
        bail!("{}: this link leads out of its folder, so it is not copied", path.display());
    }
    Ok(Body::Copy(Locator::Local(path.into())))
}

/// Adds only the side files that edits have changed, for a plan that leaves the others where they are.
pub(super) fn add_replaced(source: &Checkpoint, plan: &mut Plan) -> Result<()> {
    for (name, _) in source.replaced_side_files() {
        match source.side_file_text(name)? {
            Some(text) => plan.add(name, Body::Bytes(text.into())),
            None => plan.deleted.push(name.into()),
        }
    }
    Ok(())
}

/// Lists `folder`, without hidden files. On a server that has no listing, the usual names are tried.
fn children_of(folder: &Locator) -> Vec<Child> {
    let Some(mut children) = folder.children() else {
        let is_there = |name: &&&str| folder.join(name).and_then(|place| place.open()).is_ok();
        let found = LOADED_FILES.iter().chain(&PACKING_FILES).filter(is_there);
        return found.map(|name| Child { name: name.to_string(), is_folder: false }).collect();
    };
    children.retain(|child| !child.name.starts_with('.') && child.name != "__pycache__");
    children
}

/// The subfolders that a sentence-transformers model is made of, such as `1_Pooling`.
fn sentence_modules(root: &Locator) -> Vec<String> {
    #[derive(serde::Deserialize)]
    struct Module {
        path: String,
    }
    let is_listed = root.children().is_some_and(|all| all.iter().any(|child| child.name == "modules.json"));
    if !is_listed {
        return Vec::new();
    }
    let modules = root.join("modules.json").and_then(|place| json::read::<Vec<Module>>(&place.open()?));
    modules.unwrap_or_default().into_iter().map(|module| module.path).collect()
}

struct Lister<'a> {
    source: &'a Checkpoint,
    root: &'a Locator,
    is_unpacked: bool,
    taken: Vec<PlannedFile>,
    left: Vec<String>,
}

impl Lister<'_> {
    /// Whether `subfolder` is a stage of the pipeline, one of its parts without weights, or more templates.
    fn belongs(&self, subfolder: &str) -> Result<bool> {
        let stages = &self.source.stages;
        if subfolder == "additional_chat_templates" || stages.iter().any(|stage| stage == subfolder) {
            return Ok(true);
        }
        let is_foreign = |child: &Child| child.name == "model_index.json" || is_weights_name(&child.name);
        Ok(!stages.is_empty() && !children_of(&self.root.join(subfolder)?).iter().any(is_foreign))
    }

    fn descend(&mut self, subfolder: &str, takes_weights: bool) -> Result<()> {
        for child in children_of(&self.root.join(subfolder)?) {
            let name = format!("{subfolder}/{}", child.name);
            if child.is_folder {
                self.left.push(name + "/");
            } else {
                self.consider(&name, takes_weights)?;
            }
        }
        Ok(())
    }

    /// Adds the file `name` to those that are copied, or to those that are left behind.
    fn consider(&mut self, name: &str, takes_weights: bool) -> Result<()> {
        let base = name.rsplit('/').next().unwrap_or(name).to_lowercase();
        let is_index = base.contains(".index.") && base.ends_with(".json");
        let is_replaced = is_index || self.source.files.iter().any(|file| file.name == name);
        if is_replaced || (self.is_unpacked && PACKING_FILES.contains(&&*base)) {
            return Ok(());
        }
        let is_wanted = if is_weights_name(&base) {
            takes_weights
        } else if base == "adapter_config.json" {
            // Beside a whole model, it would send transformers looking for weights that stay behind.
            !self.source.adapter_config().is_null()
        } else {
            is_side_file(&base)
        };
        match self.root.join(name) {
            Ok(place) if is_wanted && self.stays_with_the_model(&place) => {
                self.taken.push(PlannedFile { name: name.into(), body: Body::Copy(place) });
            }
            _ => self.left.push(name.into()),
        }
        Ok(())
    }

    fn stays_with_the_model(&self, place: &Locator) -> bool {
        let (Locator::Local(root), Locator::Local(path)) = (self.root, place) else { return true };
        stays_inside(root, path)
    }
}

/// Returns whether `path` is safe to copy. A link in a downloaded folder may point to any private file, and the new
/// folder may be uploaded. So the target must be inside `root`, be a blob of the hub cache, or be a standard model file
/// with the same name as the link.
fn stays_inside(root: &Path, path: &Path) -> bool {
    let (Ok(root), Ok(real)) = (Path::new(".").join(root).canonicalize(), path.canonicalize()) else {
        return false;
    };
    let is_blob = root.ancestors().any(|folder| real.parent() == Some(&folder.join("blobs")));
    let is_shared = real.file_name() == path.file_name() && is_loaded(&real);
    real.is_file() && (real.starts_with(&root) || is_blob || is_shared)
}

fn is_loaded(path: &Path) -> bool {
    LOADED_FILES.iter().any(|name| path.ends_with(name))
}

/// Returns whether a file is of a kind that is copied with a model. `name` must be in lower case.
fn is_side_file(name: &str) -> bool {
    let has_known_extension = name.rsplit_once('.').is_some_and(|(_, end)| EXTENSIONS.contains(&end));
    !is_training_state(name) && (has_known_extension || name.starts_with("tokenizer.") || is_legal(name))
}

fn is_legal(name: &str) -> bool {
    LEGAL_NAMES.iter().any(|start| name.starts_with(start))
}

/// Whether only people read the file at `path`: a model card, a licence, notes or results.
fn is_document(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let is_vocabulary = name.contains("vocab") || name.contains("merges") || name.starts_with("dict");
    name.ends_with(".md")
        || name.ends_with("results.json")
        || name.ends_with(".txt") && !is_vocabulary
        || is_legal(&name)
}

/// Removes from `files` the documents that `folder` already has, so that the owner's versions are not overwritten.
pub(super) fn keep_existing_documents(files: &mut Vec<PlannedFile>, folder: &Path, notes: &mut Vec<String>) {
    let is_spared = |file: &mut PlannedFile| is_document(&file.name) && is_taken(&folder.join(&file.name));
    let spared: Vec<PlannedFile> = files.extract_if(.., is_spared).collect();
    if !spared.is_empty() {
        let names = human::some_of(spared.iter().map(|file| file.name.display()), 8);
        notes.push(format!("kept as {} has them, and not copied from the source: {names}", folder.display()));
    }
}
