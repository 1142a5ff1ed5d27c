//! A view that concatenates tensors.

use std::sync::Arc;

use super::{Tensor, View, by_rows};
use crate::codec::{Element, Precision};
use crate::dtype::DType;
use crate::error::Result;
use crate::shape;

/// Rows of `width` elements. Each part has a piece of every row.
pub(super) struct Joined {
    width: u64,
    pub parts: Vec<ColumnPart>,
}

pub(super) struct ColumnPart {
    first_column: u64,
    width: u64,
    pub tensor: Tensor,
}

impl Tensor {
    /// Joins the elements of `parts` end to end, as one tensor of `shape`.
    pub fn joined(shape: &[u64], parts: Vec<Self>) -> Self {
        Self::concatenated(shape, 0, parts)
    }

    /// Concatenates `parts` along `axis`, as one tensor of `shape`.
    pub fn concatenated(shape: &[u64], axis: usize, parts: Vec<Self>) -> Self {
        let dtype = match &parts[..] {
            [first, rest @ ..] if rest.iter().all(|part| part.dtype == first.dtype) => first.dtype,
            mixed if mixed.iter().all(|part| part.precision() == Precision::Single) => DType::F32,
            _ => DType::F64,
        };
        let bytes = parts.iter().map(Self::bytes).fold(0, u64::saturating_add);
        let rows = shape::len(&shape[..axis]).max(1);
        let mut joined = Joined { width: 0, parts: Vec::with_capacity(parts.len()) };
        for tensor in parts {
            let width = tensor.len / rows;
            joined.parts.push(ColumnPart { first_column: joined.width, width, tensor });
            joined.width += width;
        }
        Self::new(shape, dtype, bytes, View::Joined(Arc::new(joined)))
    }
}

impl Joined {
    pub fn read<T: Element>(&self, start: u64, out: &mut [T]) -> Result<()> {
        by_rows(start, self.width, out, |row, mut column, mut out| {
            for part in &self.parts[self.part_with(column)..] {
                let skipped = column - part.first_column;
                let (here, rest) = out.split_at_mut((part.width - skipped).min(out.len() as u64) as usize);
                part.tensor.read(row * part.width + skipped, here)?;
                column += here.len() as u64;
                out = rest;
                if out.is_empty() {
                    break;
                }
            }
            Ok(())
        })
    }

    /// Returns the part that holds the `count` elements from position `start` on, and where they start in it. `None`
    /// if they lie in several.
    pub fn part_holding(&self, start: u64, count: u64) -> Option<(&Tensor, u64)> {
        let row = start.checked_div(self.width)?;
        let column = start % self.width;
        let part = &self.parts[self.part_with(column)];
        let skipped = column - part.first_column;
        (skipped + count <= part.width).then_some((&part.tensor, row * part.width + skipped))
    }

    fn part_with(&self, column: u64) -> usize {
        self.parts.partition_point(|part| part.first_column <= column) - 1
    }
}
