//! The formats that a model can be written in.

use std::path::Path;

use crate::format::{Format, Metadata, gguf};

/// What a model can be written as. [`Format`] is all that can be read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ModelFormat {
    Safetensors,
    Gguf,
}

impl ModelFormat {
    /// Returns the writable counterpart of `format`, or `None` if it can only be read.
    pub fn of(format: Format) -> Option<Self> {
        [Self::Safetensors, Self::Gguf].into_iter().find(|written| written.as_read() == format)
    }

    /// The format that a file's extension asks for.
    pub fn of_path(path: &Path) -> Option<Self> {
        Self::of(Format::of_model_name(&path.file_name()?.to_string_lossy())?)
    }

    pub fn as_read(self) -> Format {
        match self {
            Self::Safetensors => Format::Safetensors,
            Self::Gguf => Format::Gguf,
        }
    }

    pub fn extension(self) -> &'static str {
        match self {
            Self::Safetensors => "safetensors",
            Self::Gguf => "gguf",
        }
    }

    /// Returns the alignment of tensor offsets in bytes.
    pub(super) fn alignment(self, metadata: &Metadata) -> u64 {
        match self {
            Self::Safetensors => 1,
            Self::Gguf => metadata.number(gguf::ALIGNMENT).unwrap_or(gguf::DEFAULT_ALIGNMENT),
        }
    }
}
