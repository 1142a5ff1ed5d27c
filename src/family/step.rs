//! The steps that lay a tensor out as llama.cpp holds it. Each is a view, and one that does not fit is an error.

use std::fmt;

use crate::error::{Result, bail};
use crate::tensor::{Span, Tensor};
use crate::{human, shape};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum LayoutStep {
    /// This many tensors on a new first axis, which [`stacked`] has done before any step is applied.
    Stack(usize),
    /// llama.cpp's order for the rows of each of this many heads.
    PermuteHeads(u64),
    AddOne,
    /// Of each matrix.
    Transpose,
    /// The first or second half of the rows of each matrix.
    Half(u64),
    /// This many rows: cut, or padded with zeros.
    Rows(u64),
    SkipRows(u64),
}

impl LayoutStep {
    /// Whether a converter that forgot it would still write a file that loads.
    pub fn is_easily_skipped(&self) -> bool {
        matches!(self, Self::PermuteHeads(_) | Self::AddOne | Self::Transpose)
    }

    pub fn apply(&self, tensor: &Tensor) -> Result<Tensor> {
        Ok(match (*self, tensor.shape()) {
            (Self::Stack(_), _) => tensor.clone(),
            (Self::PermuteHeads(heads), &[rows, ref rest @ ..])
                if rows > 0 && rows.is_multiple_of(heads.saturating_mul(2)) =>
            {
                let halves = tensor.reshaped(&[heads, 2, rows / heads / 2, shape::len(rest)]);
                halves.permuted(&[0, 2, 1, 3]).reshaped(tensor.shape())
            }
            (Self::AddOne, _) => tensor.plus(1.0),
            (Self::Transpose, [_, _] | [_, _, _]) => tensor.transposed(),
            (Self::Half(half), &[experts, rows, _]) if rows.is_multiple_of(2) => {
                let first = half * (rows / 2);
                tensor.sliced(&[Span::range(0..experts), Span::range(first..first + rows / 2)])
            }
            (Self::Rows(wanted), &[rows, _]) if wanted <= rows => tensor.sliced(&[Span::range(0..wanted)]),
            (Self::Rows(wanted), &[rows, columns]) => {
                let padding = Tensor::constant(&[wanted - rows, columns], 0.0);
                Tensor::joined(&[wanted, columns], vec![tensor.clone(), padding])
            }
            (Self::SkipRows(skipped), &[rows, _]) if skipped < rows => {
                tensor.sliced(&[Span::range(skipped..rows)])
            }
            (_, shape) => bail!("its shape {} does not suit the step `{self}`", human::shape(shape)),
        })
    }
}

impl fmt::Display for LayoutStep {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Stack(count) => write!(f, "{count} experts stacked"),
            Self::PermuteHeads(heads) => write!(f, "rows permuted in {}", human::counted(*heads, "head")),
            Self::AddOne => write!(f, "plus 1"),
            Self::Transpose => write!(f, "transposed"),
            Self::Half(half) => write!(f, "{} half of the rows", if *half == 0 { "first" } else { "second" }),
            Self::Rows(rows) => write!(f, "vocabulary fitted to {rows} rows"),
            Self::SkipRows(rows) => write!(f, "first {rows} rows dropped"),
        }
    }
}

/// `experts` on a new first axis.
pub fn stacked(experts: Vec<Tensor>) -> Result<Tensor> {
    let Some(first) = experts.first() else { bail!("there are no experts to stack") };
    if experts.iter().any(|expert| expert.shape() != first.shape()) {
        bail!("its experts differ in shape");
    }
    let shape = [&[experts.len() as u64], first.shape()].concat();
    shape::checked_len(&shape)?;
    Ok(Tensor::joined(&shape, experts))
}
