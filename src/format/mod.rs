//! The headers of each kind of file: read and written.

mod entry;
pub mod gguf;
pub mod index;
pub mod json;
mod layout;
pub mod metadata;
pub mod npy;
mod problem;
pub mod safetensors;
mod sniff;
pub mod text;

pub use entry::{Entry, Name, Packed, Record, Storage};
pub use metadata::Metadata;
pub use problem::{Code, Problem, Severity};
pub use sniff::{Content, sniff};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    Safetensors,
    Gguf,
    Npy,
    Text,
}

impl Format {
    pub fn label(self) -> &'static str {
        match self {
            Self::Safetensors => "safetensors",
            Self::Gguf => "GGUF",
            Self::Npy => "npy",
            Self::Text => "text",
        }
    }

    /// Whether a file of this format is one array rather than a model.
    pub fn is_dump(self) -> bool {
        matches!(self, Self::Npy | Self::Text)
    }

    /// The model format that a file name suggests.
    pub fn of_model_name(name: &str) -> Option<Self> {
        match &*name.rsplit_once('.')?.1.to_lowercase() {
            "safetensors" | "sft" => Some(Self::Safetensors),
            "gguf" => Some(Self::Gguf),
            _ => None,
        }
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
}
