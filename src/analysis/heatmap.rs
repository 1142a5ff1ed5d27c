//! A matrix shrunk to a grid of cells, each of which covers all of its elements.

use std::ops::Range;

use super::as_real;
use crate::codec::Element;
use crate::control::Control;
use crate::error::Result;
use crate::simd::vectorized;
use crate::tensor::{LEAF, RUN, Run, Tensor, fold};

/// How a cell sums up its elements. In each, one NaN or infinity decides the cell.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub enum Pooling {
    /// The value of largest magnitude, with its sign.
    #[default]
    Peak,
    Mean,
    Rms,
}

impl Pooling {
    #[inline(always)]
    fn term(self, value: f64) -> f64 {
        if self == Self::Rms { value * value } else { value }
    }

    #[inline(always)]
    fn combine(self, a: f64, b: f64) -> f64 {
        match self {
            // With the sign moved last, bits order by magnitude, and NaN comes after infinity.
            Self::Peak => {
                f64::from_bits(a.to_bits().rotate_left(1).max(b.to_bits().rotate_left(1)).rotate_right(1))
            }
            Self::Mean | Self::Rms => a + b,
        }
    }

    fn finish(self, combined: f64, count: u64) -> f64 {
        match self {
            Self::Peak => combined,
            Self::Mean => combined / count as f64,
            Self::Rms => (combined / count as f64).sqrt(),
        }
    }
}

/// `len` rows or columns, shared among `count` cells as evenly as can be.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Bands {
    pub len: u64,
    pub count: usize,
}

impl Bands {
    /// No more bands than there are rows or columns.
    pub fn new(len: u64, most: usize) -> Self {
        Self { len, count: len.min(most.max(1) as u64) as usize }
    }

    pub fn range(self, band: usize) -> Range<u64> {
        let start =
            |band: usize| (band as u128 * u128::from(self.len)).div_ceil(self.count.max(1) as u128) as u64;
        start(band)..start(band + 1)
    }

    pub fn containing(self, index: u64) -> usize {
        (u128::from(index) * self.count as u128 / u128::from(self.len.max(1))) as usize
    }
}

pub struct Heatmap {
    pub rows: Bands,
    pub columns: Bands,
    /// Row-major.
    pub cells: Vec<f64>,
    /// Each band of rows, and of columns, pooled whole.
    pub row_profile: Vec<f64>,
    pub column_profile: Vec<f64>,
    /// The magnitude that all but the most extreme cells stay within.
    pub typical: f64,
    /// The largest finite magnitude of a cell.
    pub largest: f64,
}

impl Heatmap {
    /// Where its colour scale ends.
    pub fn limit(&self, is_stretched: bool) -> f64 {
        if is_stretched { self.largest } else { self.typical }
    }
}

/// Consecutive bands of rows, from the one numbered first.
type Strip = (usize, Vec<f64>);

/// `matrix` must have two dimensions, and elements.
pub fn heatmap(
    matrix: &Tensor,
    height: usize,
    width: usize,
    pooling: Pooling,
    control: &Control,
) -> Result<Heatmap> {
    let (rows, columns) = (Bands::new(matrix.shape()[0], height), Bands::new(matrix.shape()[1], width));
    let leaf = |range: Range<u64>| {
        let first = rows.containing(range.start);
        let mut cells = vec![0.0; (rows.containing(range.end - 1) + 1 - first) * columns.count];
        for (band, cells) in (first..).zip(cells.chunks_mut(columns.count)) {
            let own = rows.range(band).start.max(range.start)..rows.range(band).end.min(range.end);
            as_real!(matrix, pool_rows(matrix, own, columns, pooling, cells, control))?;
        }
        Ok((first, cells))
    };
    let join = |(first, mut cells): Strip, (next, later): Strip| {
        let shared = cells.len() - (next - first) * columns.count;
        let start = cells.len() - shared;
        cells[start..]
            .iter_mut()
            .zip(&later)
            .for_each(|(cell, &other)| *cell = pooling.combine(*cell, other));
        cells.extend(&later[shared..]);
        (first, cells)
    };
    let (_, mut cells) = fold(0..rows.len, (LEAF / columns.len).max(16), control, &leaf, &join)?;

    let size = |bands: Bands, band: usize| bands.range(band).end - bands.range(band).start;
    let pooled = |cells: &mut dyn Iterator<Item = &f64>, count| {
        pooling.finish(cells.fold(0.0, |all, &cell| pooling.combine(all, cell)), count)
    };
    let row_profile = (0..rows.count)
        .map(|row| {
            pooled(&mut cells[row * columns.count..][..columns.count].iter(), size(rows, row) * columns.len)
        })
        .collect();
    let column_profile = (0..columns.count)
        .map(|column| {
            pooled(&mut cells[column..].iter().step_by(columns.count), size(columns, column) * rows.len)
        })
        .collect();
    for (at, cell) in cells.iter_mut().enumerate() {
        *cell = pooling.finish(*cell, size(rows, at / columns.count) * size(columns, at % columns.count));
    }
    let mut magnitudes: Vec<f64> =
        cells.iter().map(|cell| cell.abs()).filter(|cell| cell.is_finite()).chain([0.0]).collect();
    let rank = magnitudes.len() - 1 - magnitudes.len() / 500;
    let typical = *magnitudes.select_nth_unstable_by(rank, f64::total_cmp).1;
    let largest = magnitudes[rank..].iter().copied().fold(0.0, f64::max);
    Ok(Heatmap {
        rows,
        columns,
        cells,
        row_profile,
        column_profile,
        typical: if typical > 0.0 { typical } else { largest },
        largest,
    })
}

/// Combines `rows` down each column, which vectorizes, and only then across each band of columns.
fn pool_rows<F: Element>(
    matrix: &Tensor,
    rows: Range<u64>,
    columns: Bands,
    pooling: Pooling,
    cells: &mut [f64],
    control: &Control,
) -> Result<()> {
    let mut buffer = Run::<F>::default();
    for left in (0..columns.len).step_by(RUN) {
        control.check()?;
        let width = (columns.len - left).min(RUN as u64) as usize;
        let rows_at_once = if width as u64 == columns.len { RUN / width } else { 1 };
        let (mut down, mut peaks) = (vec![0.0; width], vec![0; width]);
        for row in rows.clone().step_by(rows_at_once) {
            let values = &mut buffer[..width * (rows.end - row).min(rows_at_once as u64) as usize];
            matrix.read(row * columns.len + left, values)?;
            vectorized!(_ => match (pooling, F::singles(values)) {
                (Pooling::Peak, Some(singles)) => peaks_down(singles, &mut peaks),
                (Pooling::Peak, None) => pool_down(Pooling::Peak, values, &mut down),
                (Pooling::Mean, _) => pool_down(Pooling::Mean, values, &mut down),
                (Pooling::Rms, _) => pool_down(Pooling::Rms, values, &mut down),
            });
        }
        for (column, peak) in down.iter_mut().zip(peaks) {
            *column = pooling.combine(*column, f32::from_bits(peak.rotate_right(1)).into());
        }
        let right = left + width as u64;
        for (band, cell) in cells
            .iter_mut()
            .enumerate()
            .take(columns.containing(right - 1) + 1)
            .skip(columns.containing(left))
        {
            let own = (columns.range(band).start.max(left) - left) as usize
                ..(columns.range(band).end.min(right) - left) as usize;
            *cell = down[own].iter().fold(*cell, |all, &column| pooling.combine(all, column));
        }
    }
    Ok(())
}

/// [`Pooling::Peak`] without widening, which halves the work of the usual view.
#[inline(always)]
fn peaks_down(values: &[f32], peaks: &mut [u32]) {
    for row in values.chunks_exact(peaks.len()) {
        for (peak, value) in peaks.iter_mut().zip(row) {
            *peak = value.to_bits().rotate_left(1).max(*peak);
        }
    }
}

#[inline(always)]
fn pool_down<F: Element>(pooling: Pooling, values: &[F], down: &mut [f64]) {
    for row in values.chunks_exact(down.len()) {
        for (column, value) in down.iter_mut().zip(row) {
            *column = pooling.combine(*column, pooling.term(value.to_f64()));
        }
    }
}
