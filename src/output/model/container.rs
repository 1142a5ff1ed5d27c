//! Which types each format has a place for, and what stands in for the others.

use super::{Filling, Piece};
use crate::analysis::rounding::Rounding;
use crate::checkpoint::Checkpoint;
use crate::codec::Encoding;
use crate::dtype::{DType, Kind};
use crate::error::{Result, bail};
use crate::format::{Entry, Format};
use crate::tensor::Tensor;

#[derive(Debug, Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Dialect {
    /// The safetensors library
    Standard,
    /// The Tenzr library: its extra types, and sub-byte values one a byte
    Tenzr,
}

#[derive(Debug, Clone, Copy)]
pub struct Container {
    pub format: Format,
    /// Without one, a tensor that is copied stays as its file has it.
    dialect: Option<Dialect>,
    /// One file for each tensor should not mean one vocabulary for each.
    pub is_one_of_many: bool,
}

/// Whether rows of `shape` are whole blocks of `dtype`.
pub fn rows_fit(dtype: DType, shape: &[u64]) -> bool {
    !dtype.is_block() || shape.last().is_some_and(|row| row.is_multiple_of(dtype.block_len() as u64))
}

impl Container {
    pub fn new(format: Format, dialect: Option<Dialect>) -> Result<Self> {
        if format == Format::Gguf && dialect.is_some() {
            bail!("--dialect applies to safetensors, not to GGUF");
        }
        Ok(Self { format, dialect, is_one_of_many: false })
    }

    /// How new values of `dtype` are stored, if it has a place here.
    pub fn encoding(self, dtype: DType) -> Option<Encoding> {
        let dtype = match (self.format, self.dialect, dtype) {
            (Format::Gguf, ..) => return dtype.ggml_id().map(|_| dtype.into()),
            (_, Some(Dialect::Tenzr), DType::F8_E8M0) => DType::F8_E8M0FNU,
            (_, Some(Dialect::Standard), DType::F8_E8M0FNU) => DType::F8_E8M0,
            (_, Some(Dialect::Tenzr), DType::C64) => return None,
            (_, Some(Dialect::Standard), _) if dtype.is_tenzr_only() => return None,
            _ if dtype.is_block() => return None,
            _ => dtype,
        };
        let spread = dtype.is_sub_byte() && (dtype.is_tenzr_only() || self.dialect == Some(Dialect::Tenzr));
        Some(Encoding { spread, ..dtype.into() })
    }

    pub fn label(self) -> &'static str {
        if self.dialect == Some(Dialect::Tenzr) { "the Tenzr dialect" } else { self.format.label() }
    }

    /// `entry` with its values unchanged. A packed weight stays packed where its parts mean something.
    pub fn keep(self, checkpoint: &Checkpoint, entry: &Entry) -> Result<Vec<Piece>> {
        let stays_packed =
            !entry.parts().is_empty() && self.format == checkpoint.format && entry.fault.is_none();
        let stored = if stays_packed { entry.parts() } else { std::slice::from_ref(entry) };
        stored
            .iter()
            .map(|entry| {
                Ok(Piece { is_part: stays_packed, ..self.place(entry, checkpoint.tensor_of(entry)?)? })
            })
            .collect()
    }

    /// `tensor`, which is `entry` or a part of it, in its own type or one that holds all of its values.
    pub fn place(self, entry: &Entry, tensor: Tensor) -> Result<Piece> {
        let (own, stored) = (tensor.dtype(), tensor.as_stored());
        let is_writable = |to: &Encoding| match own.is_block() {
            true => stored.is_some() && (tensor.shape() == &entry.shape[..] || rows_fit(own, tensor.shape())),
            false => tensor.len().is_multiple_of(to.block().0 as u64),
        };
        let same = self.encoding(own).filter(is_writable);
        let is_copyable = |spread| match same {
            _ if self.dialect.is_none() && self.format != Format::Gguf && own.is_sub_byte() => true,
            Some(to) => to.dtype == own && to.spread == spread,
            None => false,
        };
        let filling = match stored.filter(|stored| is_copyable(stored.encoding.spread)) {
            Some(stored) => Filling::Copy(stored.clone()),
            None => match same.or_else(|| wider(own).iter().find_map(|&dtype| self.encoding(dtype))) {
                Some(to) => Filling::Round(Rounding::to(to)),
                None => bail!("{}: {own} has no place in {}", entry.name, self.label()),
            },
        };
        let is_widened = same.is_none() && matches!(filling, Filling::Round(_));
        Ok(Piece {
            name: entry.name.clone(),
            shape: tensor.shape().into(),
            from: entry.type_name().into(),
            note: (is_widened || entry.dtype().is_none()).then_some("the old type has no place in this file"),
            tensor,
            filling,
            is_part: false,
        })
    }
}

/// Types that hold the values of `dtype`, narrowest first. U64 may overflow its stand-in.
fn wider(dtype: DType) -> &'static [DType] {
    match (dtype.kind(), dtype.bits()) {
        (Kind::Complex, _) => &[],
        (Kind::Bool, _) | (Kind::Signed | Kind::Unsigned, ..8) => &[DType::I8],
        (Kind::Unsigned, 8) => &[DType::I16],
        (Kind::Unsigned, 16) => &[DType::I32],
        (Kind::Unsigned, _) => &[DType::I64],
        (Kind::Narrow(_), _) => &[DType::F16],
        _ => &[DType::F32],
    }
}
