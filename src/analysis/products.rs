//! A matrix of any type times a batch of vectors, reading the weights once.

use std::ops::Range;

use fearless_simd::prelude::*;
use nalgebra::{DMatrix, DMatrixView, DMatrixViewMut, RealField};

use crate::codec::Element;
use crate::compute::control::Control;
use crate::compute::simd::vectorized;
use crate::error::Result;
use crate::shape;
use crate::tensor::{LEAF, RUN, Tensor, fold};

/// From this many vectors on, a blocked matrix product beats a dot product for each. It is also the least size
/// at which nalgebra multiplies strided views soundly.
const BATCHED: usize = 6;

/// The number of rows that repays the setup cost of a blocked product or of a leaf.
const ENOUGH_ROWS: u64 = 128;

/// Returns `(weights · vectors)ᵀ` in F32: each column of `vectors` gives one row. `weights` is read as rows of its
/// last dimension.
pub fn times(weights: &Tensor, vectors: &DMatrix<f32>, control: &Control) -> Result<DMatrix<f32>> {
    let (rows, columns) = shape::as_table(weights.shape());
    let at_once =
        if vectors.ncols() < BATCHED { (RUN as u64).div_ceil(columns) } else { block_rows(columns) };
    let leaf = |rows: Range<u64>| {
        let mut products = Vec::with_capacity((rows.end - rows.start) as usize * vectors.ncols());
        for_blocks(weights, rows, at_once, control, |block| block_product(block, vectors, &mut products))?;
        Ok(products)
    };
    let append = |mut all: Vec<f32>, more| {
        all.extend(more);
        all
    };
    let products = fold(0..rows, (LEAF / columns).max(1), control, &leaf, &append)?;
    Ok(DMatrix::from_vec(vectors.ncols(), rows as usize, products))
}

/// Returns `weightsᵀ · weights · vectors` in `F`. Each block of rows is decoded once for both products.
pub fn gram_times<F: Element + RealField>(
    weights: &Tensor,
    vectors: &DMatrix<F>,
    control: &Control,
) -> Result<DMatrix<F>> {
    let (rows, columns) = shape::as_table(weights.shape());
    let (width, batch) = vectors.shape();
    let turned_vectors = vectors.transpose();
    let at_once = block_rows(columns);
    let leaf = |rows: Range<u64>| {
        let mut sum = DMatrix::zeros(width, batch);
        for_blocks(weights, rows, at_once, control, |block: &[F]| {
            // Row-major values, seen column-major, are the transpose.
            let turned = DMatrixView::from_slice(block, width, block.len() / width);
            let images = (&turned_vectors * turned).transpose();
            sum.gemm(F::one(), &turned, &images, F::one());
        })?;
        Ok(sum)
    };
    // Each leaf clears and adds a whole result, so it should have many rows to show for that.
    fold(0..rows, (LEAF / columns).max(ENOUGH_ROWS), control, &leaf, &|a, b| a + b)
}

/// Returns the number of rows in one blocked product.
fn block_rows(columns: u64) -> u64 {
    (LEAF / columns).clamp(1, ENOUGH_ROWS)
}

/// Calls `visit` with blocks of whole rows, `at_once` rows at a time.
fn for_blocks<F: Element>(
    weights: &Tensor,
    rows: Range<u64>,
    at_once: u64,
    control: &Control,
    mut visit: impl FnMut(&[F]),
) -> Result<()> {
    const SLACK: usize = 16;
    let columns = shape::as_table(weights.shape()).1;
    let mut room = vec![F::default(); (at_once.min(rows.end - rows.start) * columns) as usize + SLACK];
    // No vector load should straddle two cache lines.
    let skipped = room.as_ptr().align_offset(64).min(SLACK);
    let buffer = &mut room[skipped..];
    for first in rows.clone().step_by(at_once as usize) {
        let block = &mut buffer[..(at_once.min(rows.end - first) * columns) as usize];
        weights.read(first * columns, block)?;
        visit(block);
    }
    control.advance(weights.bytes_of((rows.end - rows.start) * columns));
    Ok(())
}

/// Appends the products of each row of `block` with every vector.
fn block_product(block: &[f32], vectors: &DMatrix<f32>, products: &mut Vec<f32>) {
    let (columns, batch) = vectors.shape();
    let rows = block.len() / columns;
    if batch >= BATCHED && rows >= BATCHED && columns >= BATCHED {
        let known = products.len();
        products.resize(known + rows * batch, 0.0);
        let mut found =
            DMatrixViewMut::from_slice_with_strides_mut(&mut products[known..], rows, batch, batch, 1);
        found.gemm(
            1.0,
            &DMatrixView::from_slice_with_strides(block, rows, columns, columns, 1),
            vectors,
            0.0,
        );
        return;
    }
    vectorized!(simd => {
        for row in block.chunks_exact(columns) {
            for vector in vectors.as_slice().chunks_exact(columns) {
                products.push(dot(simd, row, vector));
            }
        }
    });
}

#[inline(always)]
fn dot<S: Simd>(simd: S, a: &[f32], b: &[f32]) -> f32 {
    let width = S::f32s::LEN;
    let mut sums = [S::f32s::splat(simd, 0.0); 4];
    let (a, b) = (a.chunks_exact(4 * width), b.chunks_exact(4 * width));
    let tail: f32 = a.remainder().iter().zip(b.remainder()).map(|(a, b)| a * b).sum();
    for (a, b) in a.zip(b) {
        for (chain, sum) in sums.iter_mut().enumerate() {
            let lanes = chain * width..(chain + 1) * width;
            *sum = S::f32s::from_slice(simd, &a[lanes.clone()])
                .mul_add(S::f32s::from_slice(simd, &b[lanes]), *sum);
        }
    }
    ((sums[0] + sums[1]) + (sums[2] + sums[3])).reduce_sum() + tail
}
