//! What `torch.save` writes, in a zip archive or in the older plain form, and pickles of NumPy arrays.
//!
//! The pickle describes the tensors, and their values lie in storages outside it, where they are read in place.

mod archive;
mod arrays;
mod budget;
pub mod dcp;
mod dtensor;
mod imports;
mod legacy;
mod plain;
mod rebuilt;
mod storage;
mod tensors;
mod types;
mod walk;

use std::sync::Arc;

pub use dtensor::ShardPlacement;
pub(super) use legacy::is_pickle;
pub use walk::CLASS_KEY;

use super::pickle::{Heap, Value};
use super::zip::MEMBER_SIGNATURE;
use super::{Header, Name};
use crate::error::{Error, Result};
use crate::source::Source;
use storage::Storages;

/// The keys under which a training script saves the state dictionary of its model, beside other things.
const WRAPPERS: [&str; 4] = ["model", "module", "state_dict", "model_state_dict"];

/// A file's pickle, and what its tensors refer to.
struct Contents<'a> {
    heap: &'a Heap,
    root: Value,
    /// The file.
    source: &'a Arc<Source>,
    /// The source of the pickle when it is not directly in the file, such as an inflated zip member.
    pickle_within: Option<Arc<Source>>,
    storages: Storages<'a>,
}

/// Reads the header of a PyTorch file. If the file is a single tensor, that tensor is named `bare_name`.
pub fn read(source: &Arc<Source>, bare_name: Name) -> Result<Header> {
    let mut heap = Heap::default();
    let outcome = if source.head(4)?.starts_with(MEMBER_SIGNATURE) {
        archive::read(source, &mut heap, &bare_name)
    } else {
        legacy::read(source, &mut heap, &bare_name)
    };
    match (outcome, imports::problem(&heap)) {
        (Ok(mut header), imports) => {
            header.problems.extend(imports);
            Ok(header)
        }
        // Python runs a damaged pickle as far as the damage.
        (Err(Error::Failed(cause)), Some(imports)) => {
            Err(Error::Failed(format!("{cause}. Even so, {imports}")))
        }
        (Err(cause), _) => Err(cause),
    }
}
