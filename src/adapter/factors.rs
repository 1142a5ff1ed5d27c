//! The product of an adapter's two factors, some rows at a time.
//!
//! The right factor serves every row, so it is arranged for the kernel once. A general matrix product would do
//! that on each call, which at an adapter's small rank takes half as long again.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use fearless_simd::prelude::*;

use crate::compute::prefetch::Lookahead;
use crate::compute::simd::{Word, vectorized};
use crate::error::Result;
use crate::tensor::Tensor;

/// The number of columns in a strip: two of the widest SIMD vectors.
pub(super) const STRIP: usize = 32;
/// The number of rows in a band, which the kernel multiplies together. At two vectors a row, six fill AVX2's
/// registers.
pub(super) const BAND: usize = 6;

/// One row of a strip. It starts on a line of the cache, so that no vector straddles two.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C, align(64))]
struct StripRow([f32; STRIP]);

/// A matrix of rank × columns, strip after strip. Zeros fill the last strip.
pub(super) struct RightFactor {
    rank: usize,
    strips: Vec<StripRow>,
}

/// Some rows and columns of a product. They are whole bands and strips, so there may be more than were asked for.
#[derive(Default)]
pub(super) struct Patch {
    pub rows: Range<u64>,
    strips: Range<usize>,
    products: Vec<StripRow>,
}

impl RightFactor {
    pub fn read(right: &Tensor) -> Result<Self> {
        let rank = right.shape()[0] as usize;
        let columns = right.shape()[1] as usize;
        let mut strips = vec![StripRow::default(); rank * columns.div_ceil(STRIP)];
        let mut row = vec![0.0; columns.next_multiple_of(STRIP)];
        for depth in 0..rank {
            right.read((depth * columns) as u64, &mut row[..columns])?;
            for (strip, values) in row.as_chunks().0.iter().enumerate() {
                strips[strip * rank + depth] = StripRow(*values);
            }
        }
        Ok(Self { rank, strips })
    }

    /// Computes these `rows` and `columns` of `left · self` into `patch`. The memory bus is mostly idle meanwhile, so
    /// `lookahead` prefetches one value for each one computed.
    pub fn multiply(
        &self,
        left: &Tensor,
        rows: Range<u64>,
        columns: Range<usize>,
        mut lookahead: Lookahead,
        patch: &mut Patch,
    ) -> Result<()> {
        let bands = self.bands_of(left, &rows)?;
        patch.rows = rows;
        patch.strips = columns.start / STRIP..columns.end.div_ceil(STRIP);
        let width = patch.strips.len();
        patch.products.resize(bands.len() / self.rank * BAND * width, StripRow::default());
        let strips = &self.strips[patch.strips.start * self.rank..patch.strips.end * self.rank];
        vectorized!(simd => for (across, strip) in strips.chunks_exact(self.rank).enumerate() {
            for (down, band) in bands.chunks_exact(self.rank).enumerate() {
                let products = &mut patch.products[down * BAND * width + across..];
                band_times_strip(simd, band, strip, products, width, &mut lookahead);
            }
        });
        Ok(())
    }

    /// Returns `rows` of `left`, packed band after band and column-major within each band.
    fn bands_of(&self, left: &Tensor, rows: &Range<u64>) -> Result<Vec<[f32; BAND]>> {
        let height = (rows.end - rows.start) as usize;
        let values = left.values::<f32>(rows.start * self.rank as u64, height * self.rank)?;
        let mut bands = vec![[0.0; BAND]; height.div_ceil(BAND) * self.rank];
        for (row, values) in values.chunks_exact(self.rank).enumerate() {
            for (column, &value) in bands[row / BAND * self.rank..].iter_mut().zip(values) {
                column[row % BAND] = value;
            }
        }
        Ok(bands)
    }
}

impl Patch {
    /// Returns the products from `row` and `column` on. The patch must contain that position.
    pub fn starting_at(&self, row: u64, column: usize) -> &[f32] {
        let first = (row - self.rows.start) as usize * self.strips.len();
        &bytemuck::cast_slice::<StripRow, f32>(&self.products[first..])[column - self.strips.start * STRIP..]
    }
}

/// Multiplies one band by one strip. Row `n` of the result goes to `products[n * pitch]`.
#[inline(always)]
fn band_times_strip<S: Simd>(
    simd: S,
    band: &[[f32; BAND]],
    strip: &[StripRow],
    products: &mut [StripRow],
    pitch: usize,
    lookahead: &mut Lookahead,
) {
    let width = S::f32s::LEN;
    for first in (0..STRIP).step_by(2 * width) {
        let columns = first..first + 2 * width;
        let mut sums = [[S::f32s::splat(simd, 0.0); 2]; BAND];
        for (lefts, rights) in band.iter().zip(strip) {
            let [early, late] = f32::two_vectors(simd, &rights.0[columns.clone()]);
            for (sum, &left) in sums.iter_mut().zip(lefts) {
                *sum = [early.mul_add(left, sum[0]), late.mul_add(left, sum[1])];
            }
        }
        for (row, [early, late]) in sums.into_iter().enumerate() {
            let slots = &mut products[row * pitch].0[columns.clone()];
            early.store_slice(&mut slots[..width]);
            late.store_slice(&mut slots[width..]);
            lookahead.advance(2 * width);
        }
    }
}
