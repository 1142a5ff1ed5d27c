//! One tensor of a new model, and how its bytes are made.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use super::backlog::Chunk;
use super::header::TypeTag;
use crate::analysis::rounding::{Loss, Rounding};
use crate::codec::Encoding;
use crate::compute::control::Control;
use crate::compute::simd::are_within;
use crate::compute::spares::Spares;
use crate::error::{About, Result};
use crate::format::{Entry, Name};
use crate::shape::Shape;
use crate::tensor::{Stored, Tensor, fold};

/// Bytes that one thread copies at a time.
const COPIED: u64 = 1 << 20;

#[derive(Clone)]
pub enum Filling {
    /// Copy the tensor's stored bytes.
    Copy,
    /// Copy the bytes of a type that cannot be decoded. The piece's tensor then holds those bytes as U8.
    CopyUnknown {
        ggml_id: Option<u32>,
    },
    Round(Arc<Rounding>),
}

#[derive(Clone)]
pub struct Piece {
    pub name: Name,
    pub shape: Shape,
    /// The name of the type that the tensor has in the source.
    pub from: Cow<'static, str>,
    /// Whether an adapter has changed its values.
    pub is_merged: bool,
    pub tensor: Tensor,
    pub filling: Filling,
    /// Why it does not get the type that was asked for.
    pub note: Option<&'static str>,
    /// Whether it is a stored part of a packed weight.
    pub is_part: bool,
    /// Whether it is a part of the same packed weight as the piece before it.
    pub is_later_part: bool,
    /// Which of the source's files it comes from.
    pub file: u32,
}

impl Piece {
    /// Creates a piece for `tensor`, which is `entry` or a slice of it.
    pub(super) fn new(entry: &Entry, tensor: Tensor, filling: Filling) -> Self {
        let from = match entry.replaced_type.or(entry.dtype()) {
            Some(_) if entry.replaces_packed => "packed".into(),
            Some(dtype) => dtype.name().into(),
            None => entry.type_name().to_owned().into(),
        };
        Self {
            name: entry.name.clone(),
            shape: tensor.shape().into(),
            from,
            is_merged: entry.replaced_type.is_some() || entry.replaces_packed,
            tensor,
            filling,
            note: None,
            is_part: false,
            is_later_part: false,
            file: entry.file,
        }
    }

    pub fn rounding(&self) -> Option<&Rounding> {
        if let Filling::Round(rounding) = &self.filling { Some(rounding) } else { None }
    }

    /// Returns the location of the piece's bytes in the source, if they are copied unchanged.
    pub(super) fn copied(&self) -> Option<&Stored> {
        self.tensor.as_stored().filter(|_| self.rounding().is_none())
    }

    /// Returns the encoding of the piece in the new file.
    pub fn encoding(&self) -> Encoding {
        match (self.rounding(), self.tensor.as_stored()) {
            (Some(rounding), _) => rounding.stored_as(),
            (None, Some(stored)) => stored.encoding,
            (None, None) => self.tensor.dtype().into(),
        }
    }

    pub(super) fn tag(&self) -> TypeTag<'_> {
        match self.filling {
            Filling::CopyUnknown { ggml_id } => TypeTag::Unknown { name: &self.from, ggml_id },
            Filling::Copy | Filling::Round(_) => TypeTag::Known(self.encoding().dtype),
        }
    }

    /// Returns the name of the type that the values are rounded to.
    pub fn to(&self) -> &str {
        self.rounding().map_or(self.tag().name(), |rounding| rounding.to.dtype.name())
    }

    /// Like [`Self::to`], but also names the storage type if that differs, as in `Q4_K, stored as F32`.
    pub(super) fn outcome(&self) -> Cow<'_, str> {
        let to = self.to();
        let stored = self.tag().name();
        if to == stored { to.into() } else { format!("{to}, stored as {stored}").into() }
    }

    /// Returns whether the piece's type changes, so that its values may change. Reordering a transposed view does not
    /// count.
    pub fn is_retyped(&self) -> bool {
        self.rounding()
            .is_some_and(|rounding| self.from != self.to() || self.tensor.dtype() != rounding.to.dtype)
    }

    pub fn is_quantized(&self) -> bool {
        self.rounding().is_some_and(|rounding| rounding.to.dtype.is_block())
    }

    pub fn bytes(&self) -> u64 {
        self.encoding().bytes_for(self.tensor.len())
    }

    /// Returns the rounding error that writing the piece would cause, without writing it.
    pub(super) fn measure(&self, control: &Control) -> Result<Loss> {
        let Some(rounding) = self.rounding() else {
            control.advance(self.tensor.bytes());
            return Ok(Loss::default());
        };
        rounding.measure(&self.tensor, control).about(&self.name)
    }

    /// Calls `store` with each chunk of the piece's bytes and its offset, and returns the rounding error. Copied values
    /// are checked for NaN and infinities only if `inspects_copies`.
    pub(super) fn fill<'a>(
        &'a self,
        inspects_copies: bool,
        control: &Control,
        spares: &'a Spares,
        store: impl Fn(u64, Chunk<'a>) -> Result<()> + Sync,
    ) -> Result<Loss> {
        let Some(stored) = self.copied() else {
            let same_type = Rounding::to(self.encoding());
            let rounding = self.rounding().unwrap_or(&same_type);
            return rounding
                .apply(&self.tensor, control, spares, |offset, bytes| store(offset, Chunk::Made(bytes)));
        };
        let (block_len, block_bytes) = stored.encoding.block();
        let block_len = block_len as u64;
        let block_bytes = block_bytes as u64;
        let is_inspected = inspects_copies && !self.tensor.dtype().is_integral();
        let copy = |blocks: Range<u64>| {
            let bytes = stored.blocks(blocks.clone())?;
            control.advance(bytes.len() as u64);
            // Inspect before storing. That takes the page faults on this thread, and not on the one that writes.
            let elements = blocks.start * block_len..self.tensor.len().min(blocks.end * block_len);
            let loss = if is_inspected { count_non_finite(&self.tensor, elements)? } else { Loss::default() };
            store(blocks.start * block_bytes, Chunk::Copied(bytes))?;
            Ok(loss)
        };
        fold(0..stored.bytes.div_ceil(block_bytes), COPIED / block_bytes, control, &copy, &Loss::merge)
    }
}

fn count_non_finite(tensor: &Tensor, range: Range<u64>) -> Result<Loss> {
    let mut loss = Loss::default();
    tensor.runs(range, |start, run: &[f32]| {
        if are_within(run, f32::MAX) {
            return Ok(());
        }
        // A large F64 is infinite only as an F32.
        for value in tensor.values::<f64>(start, run.len())? {
            loss.nan += u64::from(value.is_nan());
            loss.inf += u64::from(value.is_infinite());
        }
        Ok(())
    })?;
    Ok(loss)
}
