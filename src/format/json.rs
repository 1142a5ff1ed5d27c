//! JSON side files.

use crate::error::{Result, failure};
use crate::source::Source;

/// A JSON side file, such as an index or `config.json`.
pub fn read<T: serde::de::DeserializeOwned>(source: &Source) -> Result<T> {
    let bytes = source.whole()?.into_owned();
    serde_json::from_str(&encoding_rs::UTF_8.decode(&bytes).0).map_err(|cause| failure!("{cause}"))
}
