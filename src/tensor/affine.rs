//! `(code - zero) * scale + bias` with one scale for each block: the formula of nearly every packed weight.

use std::sync::{Arc, OnceLock};

use smallvec::SmallVec;

use super::{Tensor, View, by_rows};
use crate::compute::simd::vectorized;
use crate::display::human;
use crate::dtype::DType;
use crate::error::{Result, bail};
use crate::shape;

pub struct Affine {
    pub codes: Tensor,
    /// One scale for each block, in row-major order. `zeros` and `biases` have the same layout.
    pub scales: Tensor,
    pub zeros: Option<Tensor>,
    pub biases: Option<Tensor>,
    /// Rows and columns of a block. The last blocks of each matrix may be partial.
    pub block: (u64, u64),
    /// The block of each column, where columns were reordered.
    pub column_blocks: Option<Tensor>,
    /// Whether values are divided by the scale instead of multiplied.
    pub divides: bool,
    /// `column_blocks`, once it has been read; `None` if it has the columns in order, as most files do.
    pub reordering: OnceLock<Option<Vec<u32>>>,
}

impl Affine {
    pub fn new(codes: Tensor, scales: Tensor, block: (u64, u64)) -> Self {
        let block = (block.0.max(1), block.1.max(1));
        Self {
            codes,
            scales,
            zeros: None,
            biases: None,
            block,
            column_blocks: None,
            divides: false,
            reordering: OnceLock::new(),
        }
    }

    /// Creates a view with one scale for the whole tensor, or one for each matrix of a stack.
    pub fn uniform(codes: Tensor, scales: Tensor) -> Self {
        let (rows, columns) = shape::as_table(codes.shape());
        Self::new(codes, scales, (rows, columns))
    }

    pub fn divided(values: Tensor, divisor: f32) -> Result<Tensor> {
        Self { divides: true, ..Self::uniform(values, Tensor::constant(&[], divisor)) }.tensor()
    }

    /// Checks that the sizes of the parts agree, and returns the view as a tensor.
    pub fn tensor(self) -> Result<Tensor> {
        shape::checked_len(self.codes.shape())?;
        let (rows, columns) = shape::as_table(self.codes.shape());
        let blocks =
            rows.checked_sub(1).map_or(0, |last| self.block_row(last) + 1) * columns.div_ceil(self.block.1);
        if let Some(odd) = self.terms().into_iter().flatten().find(|term| term.len() != blocks) {
            let (weight, scales) = (human::shape(self.codes.shape()), human::shape(odd.shape()));
            bail!("a weight of {weight} needs {blocks} scales, not {scales}");
        }
        if self.column_blocks.as_ref().is_some_and(|blocks| blocks.len() != columns) {
            bail!("its group index does not have one entry for each of its {columns} columns");
        }
        let shape = self.codes.shape.clone();
        let bytes = self.inputs().map(Tensor::bytes).fold(0, u64::saturating_add);
        Ok(Tensor::new(&shape, DType::F32, bytes, View::Affine(Arc::new(self))))
    }

    pub(super) fn inputs(&self) -> impl Iterator<Item = &Tensor> {
        [&self.codes, &self.scales]
            .into_iter()
            .chain(&self.zeros)
            .chain(&self.biases)
            .chain(&self.column_blocks)
    }

    fn terms(&self) -> [Option<&Tensor>; 3] {
        [Some(&self.scales), self.zeros.as_ref(), self.biases.as_ref()]
    }

    /// Returns the row of blocks that holds `row`. Blocks restart in each matrix of a stack, unless one block spans
    /// them all.
    fn block_row(&self, row: u64) -> u64 {
        match *self.codes.shape() {
            [_, .., matrix_rows, _] if self.scales.len() > 1 => {
                row / matrix_rows * matrix_rows.div_ceil(self.block.0) + row % matrix_rows / self.block.0
            }
            _ => row / self.block.0,
        }
    }

    fn reordering(&self, across: u64) -> Result<Option<&[u32]>> {
        let Some(index) = &self.column_blocks else { return Ok(None) };
        if let Some(known) = self.reordering.get() {
            return Ok(known.as_deref());
        }
        let blocks = index.values::<f64>(0, index.len() as usize)?;
        // compressed-tensors fills an index that was never used with -1.
        let is_unused = blocks.iter().all(|&block| block == -1.0);
        let is_in_order = (0..).zip(&blocks).all(|(column, &block)| (column / self.block.1) as f64 == block);
        if is_unused || is_in_order {
            return Ok(self.reordering.get_or_init(|| None).as_deref());
        }
        if let Some(block) = blocks.iter().find(|block| !(0.0..across as f64).contains(block)) {
            bail!("its group index names group {block} of {across}");
        }
        Ok(self
            .reordering
            .get_or_init(|| Some(blocks.into_iter().map(|block| block as u32).collect()))
            .as_deref())
    }

    pub(super) fn read(&self, start: u64, out: &mut [f32]) -> Result<()> {
        self.codes.read(start, out)?;
        let columns = shape::as_table(self.codes.shape()).1;
        let width = self.block.1;
        let across = columns.div_ceil(width);
        let reordering = self.reordering(across)?;
        let mut terms = <[SmallVec<[f32; 64]>; 3]>::default();
        by_rows(start, columns, out, |row, column, values| {
            let blocks = match reordering {
                Some(_) => 0..across,
                None => column / width..(column + values.len() as u64).div_ceil(width),
            };
            // Subtracting 0 and adding -0 change nothing, not even the sign of a zero.
            for ((term, part), neutral) in terms.iter_mut().zip(self.terms()).zip([1.0, 0.0, -0.0]) {
                term.resize((blocks.end - blocks.start) as usize, neutral);
                if let Some(part) = part {
                    part.read(self.block_row(row) * across + blocks.start, term)?;
                }
            }
            let [scales, zeros, biases] = &terms;
            if let Some(blocks) = reordering {
                for (value, &block) in values.iter_mut().zip(&blocks[column as usize..]) {
                    let block = block as usize;
                    apply(
                        std::slice::from_mut(value),
                        zeros[block],
                        scales[block],
                        biases[block],
                        self.divides,
                    );
                }
                return Ok(());
            }
            let (head, rest) =
                values.split_at_mut((width - column % width).min(values.len() as u64) as usize);
            vectorized!(_ => {
                for (block, values) in std::iter::once(head).chain(rest.chunks_mut(width as usize)).enumerate() {
                    apply(values, zeros[block], scales[block], biases[block], self.divides);
                }
            });
            Ok(())
        })
    }
}

#[inline(always)]
fn apply(values: &mut [f32], zero: f32, scale: f32, bias: f32, divides: bool) {
    if divides {
        for value in values {
            *value = (*value - zero) / scale + bias;
        }
        return;
    }
    // Blocks are often 16 or 32 wide, too short for a loop that the compiler unrolls.
    let (body, tail) = values.as_chunks_mut::<16>();
    for sixteen in body {
        *sixteen = std::array::from_fn(
            #[inline(always)]
            |lane| (sixteen[lane] - zero) * scale + bias,
        );
    }
    for value in tail {
        *value = (*value - zero) * scale + bias;
    }
}
