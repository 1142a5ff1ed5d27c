//! A plan lists the files to write and their contents. Building one reads no values and touches no output.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::array::ArrayOutput;
use super::header::{self, Record};
use super::model_format::ModelFormat;
use super::old_model::OldModel;
use super::piece::Piece;
use crate::checkpoint::Checkpoint;
use crate::display::human;
use crate::error::Remedy;
use crate::format::{Metadata, safetensors};
use crate::source::Locator;

pub struct Plan {
    /// The tensors of all its model files, in the order of the files.
    pub pieces: Vec<Piece>,
    /// What the output will lack, or who will be unable to read it.
    pub notes: Vec<String>,
    pub(super) source: Arc<Checkpoint>,
    /// Input files other than the source's, which must not be replaced either.
    pub(super) other_inputs: Vec<PathBuf>,
    pub(super) folder: PathBuf,
    /// Whether the plan has an output path. If not, its file names are placeholders.
    pub(super) has_destination: bool,
    /// The alignment of the tensors in its model files, in bytes.
    pub(super) alignment: u64,
    pub(super) files: Vec<PlannedFile>,
    pub(super) replacing: Replacing,
    /// Models whose files, where they are not overwritten, would be mistaken for a part of the new one.
    pub(super) old_models: Vec<OldModel>,
    /// Other files to delete in the same commit, relative to `folder`.
    pub(super) deleted: Vec<PathBuf>,
    pub(super) on_overflow: OnOverflow,
    /// Whether copied values are also scanned, so that every NaN can be reported.
    pub(super) inspects_copies: bool,
    /// Whether the plan changes no value, so that writing it should be as fast as copying its source.
    pub(super) is_a_copy: bool,
}

/// Which existing files may be replaced.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Replacing {
    Nothing,
    AllButInputs,
    TheSource,
}

impl Replacing {
    pub fn if_forced(force: bool) -> Self {
        if force { Self::AllButInputs } else { Self::Nothing }
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum OnOverflow {
    Proceed,
    Refuse(Remedy),
}

pub(super) struct PlannedFile {
    /// Relative to the plan's folder.
    pub name: PathBuf,
    pub body: Body,
}

pub(super) enum Body {
    Tensors(TensorFile),
    /// One tensor as text or npy, with the name that error messages use for it.
    Array(Box<ArrayOutput>, String),
    Bytes(Vec<u8>),
    Copy(Locator),
}

/// A safetensors or GGUF file, laid out so that all cores can fill it at once.
pub(super) struct TensorFile {
    pub header: Vec<u8>,
    /// The range of `Plan::pieces` that this file holds.
    pub pieces: Range<usize>,
    /// The offset of each piece from the start of the file.
    pub offsets: Vec<u64>,
    pub bytes: u64,
}

impl Plan {
    pub(super) fn new(source: &Arc<Checkpoint>, folder: &Path, replacing: Replacing) -> Self {
        Self {
            pieces: Vec::new(),
            notes: Vec::new(),
            source: source.clone(),
            other_inputs: Vec::new(),
            folder: folder.into(),
            has_destination: true,
            alignment: 1,
            files: Vec::new(),
            replacing,
            old_models: Vec::new(),
            deleted: Vec::new(),
            on_overflow: OnOverflow::Refuse(Remedy::LeaveOut),
            inspects_copies: false,
            is_a_copy: false,
        }
    }

    pub(super) fn add(&mut self, name: impl Into<PathBuf>, body: Body) {
        self.files.push(PlannedFile { name: name.into(), body });
    }

    /// Adds a file that holds `pieces` in this order.
    pub(super) fn add_tensors(
        &mut self,
        name: &Path,
        format: ModelFormat,
        metadata: &Metadata,
        pieces: Vec<Piece>,
    ) {
        let alignment = format.alignment(metadata);
        self.alignment = alignment;
        let mut records = Vec::with_capacity(pieces.len());
        let mut end = 0u64;
        for piece in &pieces {
            let bytes = piece.bytes();
            records.push(Record {
                name: &piece.name,
                shape: &piece.shape,
                tag: piece.tag(),
                offset: end,
                bytes,
            });
            // No disk holds half the range, and stopping there keeps every later sum from overflowing.
            end = end.saturating_add(bytes.next_multiple_of(alignment)).min(u64::MAX / 2);
        }
        let header = match format {
            ModelFormat::Gguf => header::gguf(metadata, &records, alignment),
            ModelFormat::Safetensors => header::safetensors(metadata, &records),
        };
        let start = header.len() as u64;
        if format == ModelFormat::Safetensors && header.len() > safetensors::LONGEST_PORTABLE_HEADER {
            let size = human::bytes(start);
            self.notes.push(format!("its header of {size} is more than the safetensors library reads"));
        }
        let offsets = records.iter().map(|record| start + record.offset).collect();
        let range = self.pieces.len()..self.pieces.len() + pieces.len();
        if self.pieces.is_empty() {
            self.pieces = pieces;
        } else {
            self.pieces.extend(pieces);
        }
        self.add(name, Body::Tensors(TensorFile { header, pieces: range, offsets, bytes: start + end }));
    }

    /// The checkpoint whose tensors it writes: for a conversion, the converted view.
    pub fn source(&self) -> &Arc<Checkpoint> {
        &self.source
    }

    /// Returns the path of each output file, or none if the plan has no destination.
    pub fn paths(&self) -> impl Iterator<Item = PathBuf> {
        self.files.iter().filter(|_| self.has_destination).map(|file| self.folder.join(&file.name))
    }

    /// Returns the total size of the files that hold tensors, as `Checkpoint::file_bytes` counts it.
    pub fn bytes(&self) -> u64 {
        self.tensor_files().map(|file| file.bytes).fold(0, u64::saturating_add)
    }

    pub(super) fn tensor_files(&self) -> impl Iterator<Item = &TensorFile> {
        self.files.iter().filter_map(|file| match &file.body {
            Body::Tensors(tensors) => Some(tensors),
            Body::Array(..) | Body::Bytes(_) | Body::Copy(_) => None,
        })
    }

    /// Returns each array output, with the name that error messages use for it.
    pub(super) fn arrays(&self) -> impl Iterator<Item = (&ArrayOutput, &str)> {
        self.files.iter().filter_map(|file| match &file.body {
            Body::Array(array, subject) => Some((&**array, subject.as_str())),
            Body::Tensors(_) | Body::Bytes(_) | Body::Copy(_) => None,
        })
    }

    /// Returns how many bytes of tensor data the plan reads.
    pub fn input_bytes(&self) -> u64 {
        let arrays = self.arrays().map(|(array, _)| array.tensor());
        let tensors = self.pieces.iter().map(|piece| &piece.tensor).chain(arrays);
        tensors.map(|tensor| tensor.bytes()).fold(0, u64::saturating_add)
    }

    /// Returns how many bytes writing the plan would download.
    pub fn remote_bytes(&self) -> u64 {
        if self.source.is_remote() { self.input_bytes() } else { 0 }
    }
}
