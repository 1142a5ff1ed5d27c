//! Reads the header of each kind of file.

mod boxes;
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
pub mod onnx;
mod pickle;
mod problem;
pub mod protobuf;
pub mod pytorch;
pub mod safetensors;
mod scheme;
mod sniff;
pub mod text;
mod tiling;
pub mod unsupported;
mod window;
mod zip;

use std::borrow::Cow;

pub use boxes::{BoxContent, Boxes, RankFile, TensorBox};
pub use entry::{Entry, Name, Packed, Storage};
pub use file_names::{is_optimizer_state, is_training_state, is_weights_name};
pub use metadata::Metadata;
pub use problem::{Code, Problem, Severity};
pub use scheme::{Granularity, Resolution, Scheme};
pub use sniff::{Content, sniff};
pub use tiling::Region;
pub use zip::{UnreadHeaders, damaged_members};

use crate::display::human;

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
    /// The files that the ranks of a training run saved, in any layout, as one model.
    Distributed,
    Onnx,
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
            Self::Distributed => "distributed",
            Self::Onnx => "ONNX",
        }
    }

    /// Returns whether `entry` only serves a file's graph of operations, as a shape or a scale does.
    pub fn is_constant_of_graph(self, entry: &Entry) -> bool {
        self == Self::Onnx && onnx::is_constant(entry)
    }

    /// Returns the label to show before a tensor's alias.
    pub fn alias_label(self) -> &'static str {
        if self == Self::Onnx { "Used by" } else { "Saved as" }
    }

    /// Returns whether a file of this format is one array rather than a model.
    pub fn is_dump(self) -> bool {
        self.traits().is_dump
    }

    /// Returns whether this format follows ggml's conventions: its names, its types, and dimensions counted from the
    /// innermost.
    pub fn follows_ggml(self) -> bool {
        self.traits().follows_ggml
    }

    /// Returns whether the model's settings and its tokenizer are keys in its header.
    pub fn is_self_contained(self) -> bool {
        self.traits().is_self_contained
    }

    /// Returns whether the `config.json` and the tokenizer in its folder belong to it.
    pub fn has_side_files(self) -> bool {
        self.traits().has_side_files
    }

    /// Returns whether two of its tensors can be the same stored values, as tied weights are.
    pub fn can_share_values(self) -> bool {
        self.traits().can_share_values
    }

    /// Returns whether its values lie in zip archives, which have checksums.
    pub fn has_checksums(self) -> bool {
        self.traits().has_checksums
    }

    /// Returns whether several files of it are shards: each has whole tensors, and a copy may be divided as they are.
    pub fn has_shards(self) -> bool {
        self.traits().has_shards
    }

    /// Returns whether a file that is cut short may have had tensors that it no longer lists.
    pub fn lists_tensors_as_it_goes(self) -> bool {
        self.traits().lists_tensors_as_it_goes
    }

    /// Returns whether people save a model's activations in it, under names of their own.
    pub fn may_hold_activations(self) -> bool {
        self.traits().may_hold_activations
    }

    fn traits(self) -> Traits {
        let none = Traits::default();
        match self {
            Self::Safetensors => Traits { has_side_files: true, has_shards: true, ..none },
            Self::Gguf => Traits { follows_ggml: true, is_self_contained: true, has_shards: true, ..none },
            Self::PyTorch => Traits {
                has_side_files: true,
                can_share_values: true,
                has_checksums: true,
                has_shards: true,
                may_hold_activations: true,
                ..none
            },
            Self::Distributed => {
                Traits { has_side_files: true, can_share_values: true, has_checksums: true, ..none }
            }
            Self::Npz => Traits {
                has_checksums: true,
                has_shards: true,
                lists_tensors_as_it_goes: true,
                may_hold_activations: true,
                ..none
            },
            Self::NpyFolder => Traits { may_hold_activations: true, ..none },
            Self::Npy | Self::Text => Traits { is_dump: true, ..none },
            Self::Imatrix | Self::Onnx => none,
        }
    }
}

/// What a format can do. The methods of [`Format`] say what each field means.
#[derive(Default)]
struct Traits {
    is_dump: bool,
    follows_ggml: bool,
    is_self_contained: bool,
    has_side_files: bool,
    can_share_values: bool,
    has_checksums: bool,
    has_shards: bool,
    lists_tensors_as_it_goes: bool,
    may_hold_activations: bool,
}

/// The parsed header of one file.
#[derive(Default)]
pub struct Header {
    /// Such as `v3, big-endian`.
    pub version: String,
    /// Whether it is a GGUF in big-endian byte order.
    pub is_big_endian: bool,
    pub entries: Vec<Entry>,
    pub metadata: Metadata,
    pub problems: Vec<Problem>,
    /// What the format's own library would refuse the file for.
    pub unloadable: Vec<String>,
    /// Whether the file is one tensor with no name of its own.
    pub is_bare: bool,
    pub unread: UnreadHeaders,
    /// The key under which a PyTorch file has a model's state dictionary, such as `model`.
    pub wrapper: Option<&'static str>,
    /// For each entry that is a DTensor, its index in `entries` and where it belongs in the full tensor.
    pub placements: Vec<(usize, pytorch::ShardPlacement)>,
    /// The entries of an ONNX model whose values are in other files.
    pub external: Vec<onnx::ExternalData>,
}

/// Truncates `name` for use in a message, since one huge name could be repeated in any number of messages.
pub fn quotable(name: &str) -> Cow<'_, str> {
    const LONGEST: usize = 200;
    if name.len() <= LONGEST {
        name.into()
    } else {
        format!("{}…", &name[..name.floor_char_boundary(LONGEST)]).into()
    }
}

/// Formats `heading` followed by the first few `names`. Returns `None` if there are no names.
pub fn listed_under<'a>(heading: &str, names: impl Iterator<Item = &'a str>) -> Option<String> {
    let mut names = names.peekable();
    names.peek()?;
    Some(format!("{heading}: {}", human::some_of(names.map(quotable), 4)))
}
