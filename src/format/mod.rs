//! Reads the header of each kind of file.

mod entry;
mod file_names;
pub mod gguf;
pub mod imatrix;
pub mod index;
pub mod json;
mod layout;
pub mod metadata;
pub mod npy;
pub mod npz;
mod pickle;
mod problem;
pub mod pytorch;
pub mod safetensors;
mod scheme;
mod sniff;
pub mod text;
mod window;
mod zip;

use std::borrow::Cow;

pub use entry::{Entry, Name, Packed, Storage};
pub use file_names::{is_training_state, is_weights_name};
pub use metadata::Metadata;
pub use problem::{Code, Problem, Severity};
pub use scheme::{Granularity, Resolution, Scheme};
pub use sniff::{Content, sniff};
pub use zip::{UnreadHeaders, damaged_members};

use crate::human;

/// How the file starts that Git leaves in place of a large one which it has not fetched.
pub const LFS_POINTER: &str = "version https://git-lfs";

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    Safetensors,
    Gguf,
    PyTorch,
    Npz,
    Npy,
    /// Several npy files as one model.
    #[serde(rename = "npy")]
    NpyFolder,
    Text,
    /// llama.cpp's importance matrix from before GGUF.
    Imatrix,
}

impl Format {
    pub fn label(self) -> &'static str {
        match self {
            Self::Safetensors => "safetensors",
            Self::Gguf => "GGUF",
            Self::PyTorch => "PyTorch",
            Self::Npz => "npz",
            Self::Npy | Self::NpyFolder => "npy",
            Self::Text => "text",
            Self::Imatrix => "legacy imatrix",
        }
    }

    /// Whether a file of this format is one array rather than a model.
    pub fn is_dump(self) -> bool {
        matches!(self, Self::Npy | Self::Text)
    }
}

/// What one file says about itself.
#[derive(Default)]
pub struct Header {
    /// Such as `v3, big-endian`.
    pub version: String,
    pub entries: Vec<Entry>,
    pub metadata: Metadata,
    pub problems: Vec<Problem>,
    /// What the format's own library would refuse the file for.
    pub unloadable: Vec<String>,
    /// Whether the file is one tensor with no name of its own.
    pub is_bare: bool,
    pub unread: UnreadHeaders,
}

/// As much of a name as a message may repeat. One huge name can come up in any number of messages.
pub fn quotable(name: &str) -> Cow<'_, str> {
    const LONGEST: usize = 200;
    if name.len() <= LONGEST {
        name.into()
    } else {
        format!("{}…", &name[..name.floor_char_boundary(LONGEST)]).into()
    }
}

/// `heading` and the first few of `names`, if there are any.
pub fn listed_under<'a>(heading: &str, names: impl Iterator<Item = &'a str>) -> Option<String> {
    let mut names = names.peekable();
    names.peek()?;
    Some(format!("{heading}: {}", human::some_of(names.map(quotable), 4)))
}
