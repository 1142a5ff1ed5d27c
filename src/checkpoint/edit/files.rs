//! The text files that an edit reads: a model's side files, and values.

use std::path::Path;

use serde::de::IgnoredAny;

use super::EditInProgress;
use crate::checkpoint::Checkpoint;
use crate::error::{About, Result};
use crate::format::json;
use crate::source::Locator;

impl Checkpoint {
    /// Returns the text of the side file `name`, if there is one, for a change that must keep all the rest of it.
    pub fn side_text_to_change(&self, name: &str) -> Result<Option<String>> {
        self.side_file(name)?.map(|source| json::exact_text(&source).about(name)).transpose()
    }
}

impl EditInProgress {
    /// Returns the text of the side file `name`, with the changes so far.
    pub(super) fn side_text(&self, name: &str) -> Result<Option<String>> {
        if let Some(text) = self.edit.files.get(name) {
            return Ok(text.clone());
        }
        let text = self.view.side_text_to_change(name)?;
        if let Some(text) = text.as_ref().filter(|_| name.ends_with(".json")) {
            json::parse::<IgnoredAny>(text).about(format_args!("{name} cannot be parsed"))?;
        }
        Ok(text)
    }

    /// Reads a value from a file with its line endings normalized, and records the file as an input.
    pub(super) fn read_value(&mut self, path: &Path) -> Result<String> {
        let source = Locator::Local(path.into()).open()?;
        let text = json::exact_text(&source).about(path.display())?;
        self.view.side_files.push(source.into());
        Ok(text.replace("\r\n", "\n"))
    }
}
