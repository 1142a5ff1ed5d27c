//! The model that a cast works on: its source, or that source as llama.cpp would hold it.

use std::sync::Arc;

use super::CastOptions;
use crate::checkpoint::Checkpoint;
use crate::conversion::{self, Converted, Fidelity};
use crate::description;
use crate::error::{Remedy, Result, refuse};
use crate::format::Entry;
use crate::output::model::Container;

pub struct CastInput {
    pub model: Arc<Checkpoint>,
    pub notes: Vec<String>,
    /// The source checkpoint, if `model` is its conversion for llama.cpp.
    original: Option<Arc<Checkpoint>>,
}

impl CastInput {
    pub fn new(source: &Arc<Checkpoint>, container: Container, options: &CastOptions) -> Result<Self> {
        if !container.is_gguf() || options.keeps_names || !description::is_transformers(source) {
            return Ok(Self { model: source.clone(), notes: Vec::new(), original: None });
        }
        require_known_packing(source, source.entries.iter())?;
        let fidelity = if options.may_approximate { Fidelity::Approximate } else { Fidelity::Exact };
        let Converted { checkpoint, notes } = conversion::for_llama_cpp(source, fidelity)?;
        Ok(Self { model: Arc::new(checkpoint), notes, original: Some(source.clone()) })
    }

    /// Rewrites `patterns` for the converted model. A pattern that matches only names of the original becomes the list
    /// of the converted names.
    pub fn translate(&self, patterns: &[String]) -> Result<Vec<String>> {
        let Some(original) = self.original.as_ref().filter(|_| !patterns.is_empty()) else {
            return Ok(patterns.into());
        };
        let mut targets = vec![Vec::new(); original.entries.len()];
        let links = conversion::mapping(original, &self.model).links;
        for link in &links {
            for &source in &link.sources {
                targets[source].push(&link.target);
            }
        }
        let mut translated = Vec::new();
        for pattern in patterns {
            let is_exclusion = pattern.starts_with('!') && !pattern.contains(char::is_whitespace);
            let (sign, term) = pattern.split_at(usize::from(is_exclusion));
            let sources =
                if self.model.matching(term)?.is_empty() { original.matching(term)? } else { Vec::new() };
            let before = translated.len();
            translated.extend(
                sources.iter().flat_map(|&source| &targets[source]).map(|name| format!("{sign}{name}")),
            );
            if translated.len() == before {
                translated.push(pattern.clone());
            }
        }
        Ok(translated)
    }
}

/// Fails if one of `entries` may be a part of a packed weight that is not understood.
pub fn require_known_packing<'a>(
    source: &'a Checkpoint,
    entries: impl Iterator<Item = &'a Entry>,
) -> Result<()> {
    match source.packing_doubts(entries) {
        Some(doubt) => refuse!(Remedy::UseParts, "{}: {doubt}", source.address().display()),
        None => Ok(()),
    }
}
