//! The GGUF header: versions 1 to 3, in either byte order.

mod cursor;
mod file_type;
mod key_types;
mod read;
mod sizes;
mod stock;

pub use file_type::{file_type_name, file_type_of};
pub use key_types::required_type;
pub use read::read;
pub use stock::{HIGHEST_RANK, LONGEST_NAME};

use super::Metadata;

pub const ARCHITECTURE: &str = "general.architecture";
/// What the file is: a model unless this says otherwise, such as an adapter or an importance matrix.
pub const KIND: &str = "general.type";
pub const MODEL_KIND: &str = "model";
pub const ALIGNMENT: &str = "general.alignment";
pub const FILE_TYPE: &str = "general.file_type";
pub const SPLIT_COUNT: &str = "split.count";
pub const SPLIT_TENSORS: &str = "split.tensors.count";
/// ComfyUI reshapes some tensors to fit K blocks, and records the true shape under this prefix.
pub const ORIGINAL_SHAPE: &str = "comfy.gguf.orig_shape.";

pub const DEFAULT_ALIGNMENT: u64 = 32;
pub const TEXT_ID: u32 = 8;
pub const ARRAY_ID: u32 = 9;

/// Returns how many files the model is split into, according to its metadata.
pub fn split_count(metadata: &Metadata) -> u64 {
    metadata.number(SPLIT_COUNT).or(metadata.number("general.split_count")).unwrap_or(1)
}

/// Returns the names of the tensors whose true shape is under [`ORIGINAL_SHAPE`].
pub fn reshaped_tensors(metadata: &Metadata) -> foldhash::HashSet<&str> {
    metadata.0.iter().filter_map(|(key, _)| key.strip_prefix(ORIGINAL_SHAPE)).collect()
}

pub fn is_split_key(key: &str) -> bool {
    matches!(key, "split.no" | SPLIT_COUNT | SPLIT_TENSORS | "general.split" | "general.split_count")
}
