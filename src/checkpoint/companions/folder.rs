//! The folder of a model, as a place to read side files from. An edit may stand in for any of them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use serde::de::DeserializeOwned;
use serde_json::{Map, Value as Json};

use crate::error::{About, Error, Result};
use crate::format::{Code, Problem, json};
use crate::source::{Locator, Source};

#[derive(Clone, Default)]
pub(super) struct Folder {
    pub place: Option<Locator>,
    /// Replacements for side files, by their paths in the folder. `None` is a deleted file.
    pub replaced: BTreeMap<String, Option<Arc<Source>>>,
    /// Each file as it was first read, by this model or any view of it, so that a later change to it is noticed.
    opened: Arc<Mutex<BTreeMap<String, Arc<Source>>>>,
}

impl Folder {
    pub fn opened(&self) -> MutexGuard<'_, BTreeMap<String, Arc<Source>>> {
        self.opened.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns the file at `path` in the folder, if there is one.
    pub fn open(&self, path: &str) -> Result<Option<Arc<Source>>> {
        if let Some(replacement) = self.replaced.get(path) {
            return Ok(replacement.clone());
        }
        if let Some(source) = self.opened().get(path) {
            return Ok(Some(source.clone()));
        }
        let Some(folder) = &self.place else { return Ok(None) };
        let place = folder.join(path)?;
        let is_there = match &place {
            Locator::Local(path) => path.is_file() || path.is_symlink(),
            Locator::Hub(..) => names_in(&place.parent()).contains(&place.name()),
            Locator::Web(_) => true,
        };
        if !is_there {
            return Ok(None);
        }
        match place.open() {
            Ok(source) => Ok(Some(self.opened().entry(path.into()).or_insert(source.into()).clone())),
            // A server that lists nothing may answer a request for an absent file with any error.
            Err(cause) if matches!(place, Locator::Web(_)) && cause != Error::Cancelled => Ok(None),
            Err(cause) => Err(cause),
        }
    }

    /// Returns the names of the files in `subfolder`, or with `""` in the folder itself, where they can be listed.
    pub fn names(&self, subfolder: &str) -> BTreeSet<String> {
        let place = match &self.place {
            Some(place) if !subfolder.is_empty() => place.join(subfolder).ok(),
            other => other.clone(),
        };
        let mut names = place.as_ref().map(names_in).unwrap_or_default();
        for (path, replacement) in &self.replaced {
            let (parent, name) = path.rsplit_once('/').unwrap_or(("", path));
            if parent == subfolder && replacement.is_some() {
                names.insert(name.into());
            } else if parent == subfolder {
                names.remove(name);
            }
        }
        names
    }
}

fn names_in(folder: &Locator) -> BTreeSet<String> {
    let children = folder.children().unwrap_or_default();
    children.into_iter().filter(|child| !child.is_folder).map(|child| child.name).collect()
}

/// Reads side files. One that cannot be parsed becomes a problem and counts as absent; one that cannot be
/// fetched is an error, since another try may succeed.
pub(super) struct SideFileReader<'a> {
    pub folder: &'a Folder,
    pub problems: Vec<Problem>,
    pub sources: Vec<Arc<Source>>,
}

impl<'a> SideFileReader<'a> {
    pub fn new(folder: &'a Folder) -> Self {
        Self { folder, problems: Vec::new(), sources: Vec::new() }
    }

    pub fn open(&mut self, path: &str) -> Result<Option<Arc<Source>>> {
        let source = self.folder.open(path)?;
        self.sources.extend(source.clone());
        Ok(source)
    }

    pub fn text(&mut self, path: &str) -> Result<Option<String>> {
        let Some(source) = self.open(path)? else { return Ok(None) };
        json::with_text(&source, str::to_owned).about(path).map(Some)
    }

    pub fn json<T: DeserializeOwned>(&mut self, path: &str) -> Result<Option<T>> {
        let Some(source) = self.open(path)? else { return Ok(None) };
        let outcome = json::with_text(&source, json::parse).about(path)?;
        Ok(self.parsed(path, outcome))
    }

    /// Reads the JSON object at `path`. Returns null if the file is absent or cannot be parsed.
    pub fn settings(&mut self, path: &str) -> Result<Json> {
        let Some(text) = self.text(path)? else { return Ok(Json::Null) };
        Ok(self.parsed(path, json::parse_settings::<Map<_, _>>(&text)).into())
    }

    pub fn parsed<T>(&mut self, path: &str, outcome: Result<T>) -> Option<T> {
        if let Err(cause) = &outcome {
            let problem = Problem::error(Code::BadConfig, format!("{path} cannot be parsed: {cause}"));
            self.problems.push(problem.of_side_file(path));
        }
        outcome.ok()
    }
}
