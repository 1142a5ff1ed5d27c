//! The text files that an edit reads: a model's side files, and values.

use std::path::Path;

use serde::de::IgnoredAny;

use super::Editor;
use crate::error::{About, Result, bail};
use crate::format::json;
use crate::source::Place;

impl Editor {
    /// The side file `name`, with the changes so far.
    pub(super) fn side_text(&self, name: &str) -> Result<Option<String>> {
        if let Some(text) = self.edit.files.get(name) {
            return Ok(text.clone());
        }
        let text = self.view.side_file_text(name)?;
        if let Some(text) = text.as_ref().filter(|_| name.ends_with(".json")) {
            json::parse::<IgnoredAny>(text).about(format_args!("{name} cannot be parsed"))?;
        }
        Ok(text)
    }
}

/// A value from a file. It is the same whether the file was saved on Windows or not.
pub(super) fn read_value(path: &Path) -> Result<String> {
    let source = Place::Local(path.into()).open()?;
    let bytes = source.whole().about(path.display())?.into_owned();
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    if is_malformed {
        bail!("{}: this is not UTF-8 text", path.display());
    }
    Ok(text.replace("\r\n", "\n"))
}
