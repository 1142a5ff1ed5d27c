//! The text of a model's side files, with an edit's changes in it.

use std::path::Path;

use super::Editor;
use crate::checkpoint::Checkpoint;
use crate::error::{About, Error, Result, bail};
use crate::source::Place;

impl Checkpoint {
    /// The side files that edits have changed, each with its new text, or `None` if it is deleted.
    pub fn edited_files(&self) -> impl Iterator<Item = (&str, Option<&str>)> {
        let files = self.derivation::<super::Edit>().into_iter().flat_map(|(edit, _)| &edit.files);
        files.map(|(name, text)| (name.as_str(), text.as_deref()))
    }

    /// The text of the file `name` in the model's folder, if there is one.
    pub fn side_text(&self, name: &str) -> Result<Option<String>> {
        if let Some((_, text)) = self.edited_files().find(|(edited, _)| *edited == name) {
            return Ok(text.map(Into::into));
        }
        let Some(folder) = &self.folder else { return Ok(None) };
        match read_text(&folder.join(name)?) {
            Err(Error::NotFound(_)) => Ok(None),
            other => other.map(Some),
        }
    }
}

impl Editor {
    pub(super) fn side_text(&self, name: &str) -> Result<Option<String>> {
        match self.edit.files.get(name) {
            Some(text) => Ok(text.clone()),
            None => self.view.side_text(name),
        }
    }
}

/// A value from a file. It is the same whether the file was saved on Windows or not.
pub(super) fn read_value(path: &Path) -> Result<String> {
    Ok(read_text(&Place::Local(path.into()))?.replace("\r\n", "\n"))
}

/// Without its byte-order mark, which Python's JSON reader refuses.
fn read_text(place: &Place) -> Result<String> {
    let source = place.open()?;
    let bytes = source.whole().about(place)?.into_owned();
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    if is_malformed {
        bail!("{place}: this is not UTF-8 text");
    }
    Ok(text.into())
}
