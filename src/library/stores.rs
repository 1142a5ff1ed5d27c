//! The folders in which other programs keep models, and the names that they know them by.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::Root;
use crate::display::human;
use crate::format::{Content, Format, json, sniff};
use crate::source::{Child, Locator, hub_cache};

/// A manifest is at `manifests/HOST/NAMESPACE/MODEL/TAG`.
const MANIFEST_DEPTH: usize = 4;
/// Ollama leaves these out of a model's name.
const USUAL_HOST: &str = "registry.ollama.ai/";
const USUAL_NAMESPACE: &str = "library/";
const SHORT_COMMIT: usize = 7;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Store {
    Hub,
    Ollama,
    LmStudio,
}

impl Store {
    pub fn label(self) -> &'static str {
        match self {
            Self::Hub => "hub cache",
            Self::Ollama => "Ollama",
            Self::LmStudio => "LM Studio",
        }
    }
}

/// Returns the stores that exist on this machine.
pub fn stores() -> Vec<Root> {
    let home = std::env::home_dir().unwrap_or_default();
    let ollama = match std::env::var_os("OLLAMA_MODELS").filter(|folder| !folder.is_empty()) {
        Some(folder) => vec![folder.into()],
        // The second is where its Linux service keeps them.
        None => vec![home.join(".ollama/models"), "/usr/share/ollama/.ollama/models".into()],
    };
    let lm_studio = [".lmstudio/models", ".cache/lm-studio/models"].map(|folder| home.join(folder));
    let mut folders = vec![(hub_cache(), Store::Hub)];
    folders.extend(ollama.into_iter().map(|folder| (folder, Store::Ollama)));
    folders.extend(lm_studio.map(|folder| (folder, Store::LmStudio)));
    folders.retain(|(folder, _)| folder.is_dir());
    folders.into_iter().map(|(folder, store)| Root { folder, store: Some(store) }).collect()
}

/// Returns `OWNER/REPO/FILE` for `models--OWNER--REPO/snapshots/COMMIT/FILE` in the hub's cache. A commit other than
/// the main branch's is shown too, as in `OWNER/REPO@abc1234/FILE`.
pub(super) fn hub_name(path: &Path) -> Option<String> {
    let snapshot =
        path.ancestors().find(|folder| folder.parent().is_some_and(|up| up.ends_with("snapshots")))?;
    let repository = snapshot.parent()?.parent()?;
    let mut name = repository.file_name()?.to_str()?.strip_prefix("models--")?.replace("--", "/");
    let commit = snapshot.file_name()?.to_str()?;
    if !fs::read_to_string(repository.join("refs/main")).is_ok_and(|main| main.trim() == commit) {
        name += &format!("@{}", &commit[..commit.floor_char_boundary(SHORT_COMMIT)]);
    }
    for part in path.strip_prefix(snapshot).ok()? {
        name += &format!("/{}", part.display());
    }
    Some(name)
}

#[derive(Deserialize)]
struct Manifest {
    layers: Vec<ManifestLayer>,
}

#[derive(Deserialize)]
struct ManifestLayer {
    #[serde(rename = "mediaType")]
    media_type: String,
    digest: String,
}

/// Returns each blob that is a model, with the names that the manifests give it. The list is empty unless `folder` is
/// Ollama's store.
pub(super) fn ollama_models(folder: &Path, children: &[Child]) -> Vec<(PathBuf, Option<String>)> {
    if !children.iter().any(|child| child.is_folder && child.name == "blobs") {
        return Vec::new();
    }
    let mut names = names_of_blobs(&folder.join("manifests"));
    let mut models = Vec::new();
    for blob in Locator::Local(folder.join("blobs")).children().unwrap_or_default() {
        let path = folder.join("blobs").join(&blob.name);
        // A download in progress has a suffix after its digest.
        let is_whole = blob.name.strip_prefix("sha256-").is_some_and(|digest| !digest.contains('-'));
        match names.remove(&blob.name) {
            Some(names) => models.push((path, Some(human::joined(names, ", ")))),
            None if is_whole && is_gguf(&path) => models.push((path, None)),
            None => {}
        }
    }
    // A manifest whose blob is gone is listed too, and opening it says so.
    for (blob, names) in names {
        models.push((folder.join("blobs").join(blob), Some(human::joined(names, ", "))));
    }
    models
}

fn is_gguf(path: &Path) -> bool {
    let content = || sniff(&Locator::Local(path.into()).open()?);
    path.is_file() && matches!(content(), Ok(Content::Tensors(Format::Gguf)))
}

/// Returns the names of the models that use each blob of weights, by the blob's file name.
fn names_of_blobs(manifests: &Path) -> BTreeMap<String, Vec<String>> {
    let mut names = BTreeMap::<String, Vec<String>>::new();
    for relative in files_at_depth(manifests, MANIFEST_DEPTH) {
        let manifest = Locator::Local(manifests.join(&relative)).open().and_then(|file| json::read(&file));
        let (Ok(Manifest { layers }), Some((model, tag))) = (manifest, relative.rsplit_once('/')) else {
            continue;
        };
        let model = match model.strip_prefix(USUAL_HOST) {
            Some(rest) => rest.strip_prefix(USUAL_NAMESPACE).unwrap_or(rest),
            None => model,
        };
        for layer in layers {
            let name = match layer.media_type.strip_prefix("application/vnd.ollama.image.") {
                Some("model") => format!("{model}:{tag}"),
                Some(kind @ ("projector" | "adapter")) => format!("{model}:{tag} {kind}"),
                _ => continue,
            };
            // The digest becomes a file name, so it must not be able to lead anywhere else.
            let digits = layer.digest.strip_prefix("sha256:");
            if let Some(digits) = digits.filter(|digits| digits.bytes().all(|byte| byte.is_ascii_hexdigit()))
            {
                names.entry(format!("sha256-{digits}")).or_default().push(name);
            }
        }
    }
    names
}

/// Returns the paths, relative to `folder`, of the regular files that are exactly `depth` levels below it.
fn files_at_depth(folder: &Path, depth: usize) -> Vec<String> {
    let mut paths = Vec::new();
    for child in Locator::Local(folder.into()).children().unwrap_or_default() {
        let path = folder.join(&child.name);
        if depth > 1 && child.is_folder {
            let below = files_at_depth(&path, depth - 1);
            paths.extend(below.into_iter().map(|rest| format!("{}/{rest}", child.name)));
        } else if depth == 1 && path.is_file() {
            paths.push(child.name);
        }
    }
    paths
}
