//! A new model: its tensors and metadata, and how they are spread over a file, shards or a folder.

mod config;
mod container;
mod in_place;
mod layout;
mod metadata;
mod part;
mod shards;
mod side_files;
mod twins;

use std::path::{Path, PathBuf};

pub use container::{Container, ReadingLibrary};
pub use layout::stem_of;
pub use side_files::is_model_folder;
pub(super) use side_files::side_file_body;

pub use super::model_format::ModelFormat;
use super::piece::Piece;
use crate::checkpoint::Checkpoint;
use crate::display::human;
use crate::dtype::DType;
use crate::error::{Result, bail};
use crate::format::{Metadata, gguf, safetensors};

/// Where a model goes.
#[derive(Debug, Clone, Default, PartialEq)]
pub enum ModelDestination {
    /// No destination: the plan is only measured.
    #[default]
    Nowhere,
    /// A single file, or the path that shards are named after.
    File(PathBuf),
    Folder(PathBuf),
    /// The source's own files, which are replaced.
    InPlace,
}

impl ModelDestination {
    pub fn at(path: &Path) -> Self {
        if super::names_a_folder(path) { Self::Folder(path.into()) } else { Self::File(path.into()) }
    }

    pub fn path(&self) -> Option<&Path> {
        match self {
            Self::File(path) | Self::Folder(path) => Some(path),
            Self::Nowhere | Self::InPlace => None,
        }
    }

    /// Whether the files around the tensors, such as `config.json`, go there too.
    pub(super) fn has_side_files(&self) -> bool {
        matches!(self, Self::Folder(_) | Self::InPlace)
    }

    pub(super) fn output_kind(&self) -> OutputKind {
        if self.has_side_files() { OutputKind::InFolder } else { OutputKind::Alone }
    }
}

#[derive(Debug, Clone, Default)]
pub struct OutputTarget {
    pub site: ModelDestination,
    /// The most bytes in one file, unless a single tensor has more.
    pub shard_size: Option<u64>,
    /// Whether an older output may be replaced.
    pub force: bool,
}

/// The context in which a file is written, which decides the metadata that it gets.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum OutputKind {
    Alone,
    /// The file is beside a `config.json`, which holds the settings of packed weights.
    InFolder,
    /// The file is one of many with one tensor each, so it does not get arrays such as the vocabulary.
    OneOfMany,
}

/// A model to be written: its tensors with their types, and the metadata that matches them.
pub(super) struct NewModel {
    pub format: ModelFormat,
    pub pieces: Vec<Piece>,
    pub metadata: Metadata,
    pub notes: Vec<String>,
    /// Whether its types were chosen, so that a config must be made to agree with them.
    pub is_cast: bool,
}

impl NewModel {
    pub fn new(
        source: &Checkpoint,
        format: ModelFormat,
        pieces: Vec<Piece>,
        output_kind: OutputKind,
    ) -> Result<Self> {
        require_sound_names(source, format, &pieces)?;
        let notes = portability_notes(format, &pieces);
        let mut model = Self { format, pieces, metadata: Metadata::default(), notes, is_cast: false };
        model.carry_metadata_over(source, output_kind);
        if output_kind != OutputKind::OneOfMany {
            model.notes.extend(source.left_behind());
            model.resolve_shared_tensors(source, output_kind == OutputKind::InFolder);
        }
        Ok(model)
    }
}

fn require_sound_names(source: &Checkpoint, format: ModelFormat, pieces: &[Piece]) -> Result<()> {
    let address = source.address().display();
    let mut names = foldhash::HashSet::default();
    names.reserve(pieces.len());
    if let Some(piece) = pieces.iter().find(|piece| !names.insert(&*piece.name)) {
        bail!("{address}: {}: two tensors have this name, which no reader would accept", piece.name);
    }
    if format == ModelFormat::Safetensors && names.contains(safetensors::METADATA_KEY) {
        bail!("{address}: safetensors does not allow a tensor named {}", safetensors::METADATA_KEY);
    }
    Ok(())
}

fn portability_notes(format: ModelFormat, pieces: &[Piece]) -> Vec<String> {
    let mut notes = Vec::new();
    let mut note = |fact: &str, applies: fn(&Piece) -> bool| {
        let names = human::some_of(pieces.iter().filter(|piece| applies(piece)).map(|piece| &piece.name), 3);
        if !names.is_empty() {
            notes.push(format!("{fact}: {names}"));
        }
    };
    match format {
        ModelFormat::Gguf => {
            note("stock ggml refuses names of more than 63 bytes", |piece| {
                piece.name.len() > gguf::LONGEST_NAME
            });
            note("stock ggml refuses more than 4 dimensions", |piece| piece.shape.len() > gguf::HIGHEST_RANK);
            note("only recent readers of GGUF know F8_E4M3", |piece| {
                piece.encoding().dtype == DType::F8_E4M3
            });
        }
        ModelFormat::Safetensors => {
            note("the Tenzr library reads these, and the safetensors library does not", |piece| {
                piece.encoding().dtype.is_tenzr_only() || piece.encoding().spread
            });
        }
    }
    notes
}
