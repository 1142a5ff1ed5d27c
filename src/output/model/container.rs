//! Which types an output format can store, and which substitute is used for each of the others.

use std::sync::Arc;

use super::ModelFormat;
use crate::analysis::rounding::Rounding;
use crate::checkpoint::{Checkpoint, Origin};
use crate::codec::Encoding;
use crate::dtype::{DType, Kind};
use crate::error::{Result, bail};
use crate::format::{Entry, Format, Storage};
use crate::output::piece::{Filling, Piece};
use crate::tensor::{Stored, Tensor};

/// The library that must be able to read a safetensors file.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum ReadingLibrary {
    Safetensors,
    /// The Tenzr library, which has extra types and stores each sub-byte value in a byte of its own.
    Tenzr,
}

#[derive(Debug, Clone, Copy)]
pub struct Container {
    pub format: ModelFormat,
    /// The library that must be able to read the file. With `None`, a copied tensor keeps its encoding.
    library: Option<ReadingLibrary>,
}

impl Container {
    pub fn new(format: ModelFormat, library: Option<ReadingLibrary>) -> Result<Self> {
        if format == ModelFormat::Gguf && library.is_some() {
            bail!("a dialect applies to safetensors, not to GGUF");
        }
        Ok(Self { format, library })
    }

    pub fn is_gguf(self) -> bool {
        self.format == ModelFormat::Gguf
    }

    /// Returns how new values of `dtype` are stored, or `None` if this container cannot store that type.
    pub fn encoding(self, dtype: DType) -> Option<Encoding> {
        if self.is_gguf() {
            return dtype.ggml_id().map(|_| dtype.into());
        }
        if dtype.is_block() {
            return None;
        }
        let dtype = match (self.library, dtype) {
            (Some(ReadingLibrary::Tenzr), DType::F8_E8M0) => DType::F8_E8M0FNU,
            (Some(ReadingLibrary::Safetensors), DType::F8_E8M0FNU) => DType::F8_E8M0,
            (Some(ReadingLibrary::Tenzr), DType::C64) => return None,
            (Some(ReadingLibrary::Safetensors), _) if dtype.is_tenzr_only() => return None,
            _ => dtype,
        };
        let spread =
            dtype.is_sub_byte() && (dtype.is_tenzr_only() || self.library == Some(ReadingLibrary::Tenzr));
        Some(Encoding { spread, ..dtype.into() })
    }

    pub fn label(self) -> &'static str {
        if self.library == Some(ReadingLibrary::Tenzr) {
            "the Tenzr dialect"
        } else {
            self.format.as_read().label()
        }
    }

    /// Returns the pieces that write `entry` with its values unchanged. A packed weight stays packed if the output
    /// format can represent its parts. A weight with a merged adapter gets the type that it had before the merge.
    pub fn keep(self, checkpoint: &Checkpoint, entry: &Entry) -> Result<Vec<Piece>> {
        if let Some(piece) = self.keep_unknown(checkpoint, entry) {
            return Ok(vec![piece]);
        }
        if let Some(to) =
            entry.replaced_type.filter(|dtype| !dtype.is_block()).and_then(|dtype| self.encoding(dtype))
        {
            let rounding = Filling::Round(Arc::new(Rounding::to(to)));
            return Ok(vec![Piece::new(entry, checkpoint.tensor_of(entry)?, rounding)]);
        }
        // Every format but GGUF holds packed weights as PyTorch names them.
        let parts_mean_something = self.is_gguf() == stored_format(checkpoint).follows_ggml();
        if entry.parts().is_empty() || entry.fault.is_some() || !parts_mean_something {
            return Ok(vec![self.place(entry, checkpoint.tensor_of(entry)?)?]);
        }
        let mut pieces = Vec::new();
        for part in entry.parts() {
            let piece = self.place(part, checkpoint.tensor_of(part)?)?;
            pieces.push(Piece { is_part: true, is_later_part: !pieces.is_empty(), ..piece });
        }
        Ok(pieces)
    }

    /// Returns a piece that copies the raw bytes of an entry of unknown type. That is only possible if the output has
    /// the same format and byte order as the source.
    pub fn keep_unknown(self, checkpoint: &Checkpoint, entry: &Entry) -> Option<Piece> {
        let Storage::Unknown { ggml_id, .. } = entry.storage else { return None };
        let source = checkpoint.files[entry.file as usize].source.clone();
        // Nobody knows which of its bytes would have to be swapped.
        if self.format.as_read() != checkpoint.format
            || checkpoint.is_big_endian
            || entry.end() > source.size()
        {
            return None;
        }
        let stored = Stored { source, offset: entry.offset, bytes: entry.bytes, encoding: DType::U8.into() };
        let piece =
            Piece::new(entry, Tensor::stored(&[entry.bytes], stored), Filling::CopyUnknown { ggml_id });
        Some(Piece { shape: entry.shape.clone(), ..piece })
    }

    /// Returns a piece for `tensor`, which is `entry` or a slice of it, in its own type or else in a wider one.
    pub fn place(self, entry: &Entry, tensor: Tensor) -> Result<Piece> {
        let own = tensor.dtype();
        let same = self.encoding(own).filter(|&to| fills_whole_blocks(entry, &tensor, to));
        let mut is_widened = entry.dtype().is_none();
        let filling = if tensor.as_stored().is_some_and(|stored| self.can_copy(stored.encoding, same)) {
            Filling::Copy
        } else {
            is_widened |= same.is_none();
            let Some(to) = same.or_else(|| self.encoding(wider(own)?)) else {
                bail!("{}: {own} has no place in {}", entry.name, self.label());
            };
            Filling::Round(Arc::new(Rounding::to(to)))
        };
        let note = is_widened.then_some("the old type has no place in this file");
        Ok(Piece { note, ..Piece::new(entry, tensor, filling) })
    }

    /// Returns whether bytes in the `stored` encoding can be copied. `same` is how this container would store new
    /// values of that type.
    fn can_copy(self, stored: Encoding, same: Option<Encoding>) -> bool {
        // If no library was specified, sub-byte values may be either packed or stored one in each byte.
        if !self.is_gguf() && self.library.is_none() && stored.dtype.is_sub_byte() {
            return true;
        }
        same.is_some_and(|to| to.dtype == stored.dtype && to.spread == stored.spread)
    }
}

/// Returns the format of the files on disk, beneath any derived views of `checkpoint`.
pub(super) fn stored_format(checkpoint: &Checkpoint) -> Format {
    match &checkpoint.origin {
        Origin::Opened { .. } => checkpoint.format,
        Origin::Derived { base, .. } => stored_format(base),
    }
}

/// Returns whether `tensor` can be stored as `to` in whole blocks. A block type qualifies only if its stored blocks can
/// be copied, since encoding them again would round a second time.
fn fills_whole_blocks(entry: &Entry, tensor: &Tensor, to: Encoding) -> bool {
    if !to.dtype.is_block() {
        return tensor.len().is_multiple_of(to.block().0 as u64);
    }
    tensor.as_stored().is_some() && (tensor.shape() == &entry.shape[..] || to.dtype.fits_rows(tensor.shape()))
}

/// Returns the narrowest widely supported type that holds the values of `dtype`. U64 gets I64, which may overflow.
fn wider(dtype: DType) -> Option<DType> {
    Some(match (dtype.kind(), dtype.bits()) {
        (Kind::Complex, _) => return None,
        (Kind::Bool, _) | (Kind::Signed | Kind::Unsigned, ..8) => DType::I8,
        (Kind::Unsigned, 8) => DType::I16,
        (Kind::Unsigned, 16) => DType::I32,
        (Kind::Unsigned, _) => DType::I64,
        (Kind::Narrow(_), _) => DType::F16,
        _ => DType::F32,
    })
}
