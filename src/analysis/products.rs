//! A matrix of any type times a batch of vectors, in F32, reading the weights once.

use std::ops::Range;

use fearless_simd::prelude::*;
use nalgebra::{DMatrix, DMatrixView};

use crate::control::Control;
use crate::error::Result;
use crate::shape;
use crate::simd::vectorized;
use crate::tensor::{LEAF, RUN, Tensor, fold};

/// From this many vectors on, a blocked matrix product beats a dot product for each.
const BATCHED: usize = 6;

/// `(weights · vectors)ᵀ`: one column in, one row out. The last dimension of `weights` runs across.
pub fn times(weights: &Tensor, vectors: &DMatrix<f32>, control: &Control) -> Result<DMatrix<f32>> {
    let leaf = |rows: Range<u64>| {
        let mut products = Vec::with_capacity((rows.end - rows.start) as usize * vectors.ncols());
        for_blocks(weights, rows, vectors.ncols(), control, |block| {
            block_product(block, vectors, &mut products)
        })?;
        Ok(products)
    };
    let rows = shape::as_table(weights.shape()).0;
    let products =
        fold(0..rows, (LEAF / vectors.nrows() as u64).max(1), control, &leaf, &|mut all: Vec<f32>, more| {
            all.extend(more);
            all
        })?;
    Ok(DMatrix::from_vec(vectors.ncols(), rows as usize, products))
}

/// `weightsᵀ · weights · vectors`, with each block of rows decoded once for both products.
pub fn gram_times(weights: &Tensor, vectors: &DMatrix<f32>, control: &Control) -> Result<DMatrix<f32>> {
    let leaf = |rows: Range<u64>| {
        let mut sum = DMatrix::zeros(vectors.nrows(), vectors.ncols());
        for_blocks(weights, rows, BATCHED, control, |block| {
            let transposed = DMatrixView::from_slice(block, vectors.nrows(), block.len() / vectors.nrows());
            let mut products = Vec::new();
            block_product(block, vectors, &mut products);
            sum.gemm(
                1.0,
                &transposed,
                &DMatrix::from_row_slice(transposed.ncols(), vectors.ncols(), &products),
                1.0,
            );
        })?;
        Ok(sum)
    };
    fold(
        0..shape::as_table(weights.shape()).0,
        (LEAF / vectors.nrows() as u64).max(128),
        control,
        &leaf,
        &|a, b| a + b,
    )
}

/// Hands `visit` whole rows, as many at a time as suits a batch of this size.
fn for_blocks(
    weights: &Tensor,
    rows: Range<u64>,
    batch: usize,
    control: &Control,
    mut visit: impl FnMut(&[f32]),
) -> Result<()> {
    let columns = shape::as_table(weights.shape()).1;
    let at_once =
        if batch < BATCHED { (RUN as u64).div_ceil(columns) } else { (LEAF / columns).clamp(1, 128) };
    let mut room = vec![0.0; (at_once.min(rows.end - rows.start) * columns) as usize + 16];
    // No vector load should straddle two cache lines.
    let skipped = room.as_ptr().align_offset(64).min(16);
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
        let block = DMatrixView::from_slice_with_strides(block, rows, columns, columns, 1);
        let mut found = DMatrix::zeros(rows, batch);
        found.gemm(1.0, &block, vectors, 0.0);
        return products.extend(found.transpose().iter());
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
