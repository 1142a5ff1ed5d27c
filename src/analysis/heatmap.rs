//! A matrix shrunk to a grid of cells, each of which covers all of its elements.

use std::ops::Range;

use super::as_real;
use crate::codec::Element;
use crate::compute::control::Control;
use crate::compute::simd::vectorized;
use crate::display::palette::{self, Rgb};
use crate::error::Result;
use crate::tensor::{LEAF, RUN, Run, Tensor, fold};

/// How the elements of a cell are reduced to one number. In every mode, one NaN or infinity decides the cell.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub enum Pooling {
    /// The value of largest magnitude, with its sign. Among equals the first counts, which favours neither sign.
    #[default]
    Peak,
    Mean,
    Rms,
}

impl Pooling {
    pub fn name(self) -> &'static str {
        match self {
            Self::Peak => "largest magnitude",
            Self::Mean => "mean",
            Self::Rms => "RMS",
        }
    }

    pub fn short_name(self) -> &'static str {
        match self {
            Self::Peak => "max",
            Self::Mean => "avg",
            Self::Rms => "RMS",
        }
    }

    #[inline(always)]
    fn term(self, value: f64) -> f64 {
        if self == Self::Rms { value * value } else { value }
    }

    #[inline(always)]
    fn combine(self, a: f64, b: f64) -> f64 {
        match self {
            // Without the sign, bits order by magnitude, and NaN comes after infinity.
            Self::Peak if b.to_bits() << 1 > a.to_bits() << 1 => b,
            Self::Peak => a,
            Self::Mean | Self::Rms => a + b,
        }
    }

    fn combine_all<'a>(self, start: f64, others: impl IntoIterator<Item = &'a f64>) -> f64 {
        others.into_iter().fold(start, |all, &other| self.combine(all, other))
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
    /// Divides `len` into `most` bands, or into `len` bands if that is fewer.
    pub fn new(len: u64, most: usize) -> Self {
        Self { len, count: len.min(most.max(1) as u64) as usize }
    }

    pub fn range(self, band: usize) -> Range<u64> {
        let start =
            |band: usize| (band as u128 * u128::from(self.len)).div_ceil(self.count.max(1) as u128) as u64;
        start(band)..start(band + 1)
    }

    fn size(self, band: usize) -> u64 {
        self.range(band).end - self.range(band).start
    }

    /// Returns the part of a band that lies in `span`.
    fn within(self, band: usize, span: &Range<u64>) -> Range<u64> {
        let whole = self.range(band);
        whole.start.max(span.start)..whole.end.min(span.end)
    }

    pub fn containing(self, index: u64) -> usize {
        (u128::from(index) * self.count as u128 / u128::from(self.len.max(1))) as usize
    }
}

pub struct Heatmap {
    pub rows: Bands,
    pub columns: Bands,
    pub pooling: Pooling,
    /// The pooled values, in row-major order.
    pub cells: Vec<f64>,
    /// Each band of rows, and of columns, pooled whole.
    pub row_profile: Vec<f64>,
    pub column_profile: Vec<f64>,
    /// The magnitudes that all but the most extreme cells stay between.
    typical: (f64, f64),
    /// The largest finite magnitude of a cell.
    pub largest: f64,
}

impl Heatmap {
    /// Returns the colour scale. A stretched one reaches the largest cell, and not only the typical ones.
    pub fn colour_scale(&self, is_stretched: bool) -> ColourScale {
        /// The least and the greatest ratio of the ends of a scale of magnitudes. Less would make noise look like
        /// structure, and more would leave few colours for most cells.
        const RATIOS: (f64, f64) = (1.5, 100.0);
        let (faint, strong) = self.typical;
        let high = if is_stretched { self.largest } else { strong };
        match self.pooling {
            Pooling::Rms => ColourScale { low: faint.max(high / RATIOS.1), high: high.max(faint * RATIOS.0) },
            Pooling::Peak | Pooling::Mean => ColourScale { low: -high, high },
        }
    }
}

/// Colours for the values from `low` to `high`: two hues around zero, or a log scale for magnitudes.
#[derive(Clone, Copy)]
pub struct ColourScale {
    pub low: f64,
    pub high: f64,
}

impl ColourScale {
    fn is_of_magnitudes(self) -> bool {
        self.low > 0.0
    }

    /// Returns how far `value` is from the darkest colour, from 0 to 1.
    pub fn strength(self, value: f64) -> f64 {
        let share = if self.is_of_magnitudes() {
            (value / self.low).ln() / (self.high / self.low).ln()
        } else {
            value.abs() / self.high.max(f64::MIN_POSITIVE)
        };
        share.clamp(0.0, 1.0)
    }

    pub fn colour(self, value: f64) -> Rgb {
        if self.is_of_magnitudes() && value.is_finite() {
            return palette::glow(self.strength(value));
        }
        palette::of_value(value, self.high)
    }

    /// Returns the value at `share` of the way along the scale.
    pub fn value_at(self, share: f64) -> f64 {
        if self.is_of_magnitudes() {
            self.low * (self.high / self.low).powf(share)
        } else {
            self.high * (2.0 * share - 1.0)
        }
    }
}

/// One cell in this many is left out of the usual colour scale, so that a few cannot flatten the picture.
const EXTREME_CELLS: usize = 500;

/// The cells of consecutive bands of rows, from the one numbered `first`, combined but not yet finished.
struct CellStrip {
    first: usize,
    cells: Vec<f64>,
}

#[derive(Clone, Copy)]
struct PoolingGrid {
    rows: Bands,
    columns: Bands,
    pooling: Pooling,
}

/// Pools `matrix` into at most `height` × `width` cells. It must have two dimensions and must not be empty.
pub fn heatmap(
    matrix: &Tensor,
    height: usize,
    width: usize,
    pooling: Pooling,
    control: &Control,
) -> Result<Heatmap> {
    let rows = Bands::new(matrix.shape()[0], height);
    let columns = Bands::new(matrix.shape()[1], width);
    let grid = PoolingGrid { rows, columns, pooling };
    let leaf = |range| grid.strip(matrix, range, control);
    let whole = fold(0..rows.len, (LEAF / columns.len).max(16), control, &leaf, &|a, b| grid.join(a, b))?;
    Ok(grid.finish(whole.cells))
}

impl PoolingGrid {
    fn strip(self, matrix: &Tensor, range: Range<u64>, control: &Control) -> Result<CellStrip> {
        let first = self.rows.containing(range.start);
        let last = self.rows.containing(range.end - 1);
        let mut cells = vec![0.0; (last + 1 - first) * self.columns.count];
        for (band, cells) in (first..).zip(cells.chunks_mut(self.columns.count)) {
            as_real!(matrix, pool_rows(self, matrix, self.rows.within(band, &range), cells, control))?;
        }
        Ok(CellStrip { first, cells })
    }

    /// Joins two consecutive strips, which may share a band.
    fn join(self, mut early: CellStrip, late: CellStrip) -> CellStrip {
        let shared = &mut early.cells[(late.first - early.first) * self.columns.count..];
        let (again, new) = late.cells.split_at(shared.len());
        for (cell, &other) in shared.iter_mut().zip(again) {
            *cell = self.pooling.combine(*cell, other);
        }
        early.cells.extend(new);
        early
    }

    fn finish(self, mut cells: Vec<f64>) -> Heatmap {
        let Self { rows, columns, pooling } = self;
        let of_row = |(band, cells): (usize, &[f64])| {
            pooling.finish(pooling.combine_all(0.0, cells), rows.size(band) * columns.len)
        };
        let of_column = |band: usize| {
            let combined = pooling.combine_all(0.0, cells[band..].iter().step_by(columns.count));
            pooling.finish(combined, columns.size(band) * rows.len)
        };
        let row_profile = cells.chunks(columns.count).enumerate().map(of_row).collect();
        let column_profile = (0..columns.count).map(of_column).collect();
        for (at, cell) in cells.iter_mut().enumerate() {
            *cell = pooling.finish(*cell, rows.size(at / columns.count) * columns.size(at % columns.count));
        }
        let (typical, largest) = typical_and_largest(&cells);
        Heatmap { rows, columns, pooling, cells, row_profile, column_profile, typical, largest }
    }
}

fn typical_and_largest(cells: &[f64]) -> ((f64, f64), f64) {
    let mut magnitudes: Vec<f64> =
        cells.iter().map(|cell| cell.abs()).filter(|cell| cell.is_finite()).chain([0.0]).collect();
    let rank = magnitudes.len() - 1 - magnitudes.len() / EXTREME_CELLS;
    let typical = *magnitudes.select_nth_unstable_by(rank, f64::total_cmp).1;
    let largest = magnitudes[rank..].iter().copied().fold(0.0, f64::max);
    // One place further on, for the zero that was added.
    let faint_rank = (magnitudes.len() - rank).min(rank);
    let faint = *magnitudes.select_nth_unstable_by(faint_rank, f64::total_cmp).1;
    ((faint, if typical > 0.0 { typical } else { largest }), largest)
}

/// Combines `rows` down each column, which vectorizes, and only then across each band of columns.
fn pool_rows<F: Element>(
    PoolingGrid { columns, pooling, .. }: PoolingGrid,
    matrix: &Tensor,
    rows: Range<u64>,
    cells: &mut [f64],
    control: &Control,
) -> Result<()> {
    let mut buffer = Run::<F>::default();
    for left in (0..columns.len).step_by(RUN) {
        control.check()?;
        let span = left..columns.len.min(left + RUN as u64);
        let width = (span.end - left) as usize;
        let rows_at_once = if width as u64 == columns.len { RUN / width } else { 1 };
        let mut down = vec![0.0; width];
        let mut peaks = vec![0; width];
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
            *column = pooling.combine(*column, f32::from_bits(peak).into());
        }
        let first = columns.containing(left);
        let last = columns.containing(span.end - 1);
        for (band, cell) in (first..).zip(&mut cells[first..=last]) {
            let own = columns.within(band, &span);
            *cell = pooling.combine_all(*cell, &down[(own.start - left) as usize..(own.end - left) as usize]);
        }
    }
    Ok(())
}

/// Applies [`Pooling::Peak`] without widening to F64, which halves the work of the default view.
#[inline(always)]
fn peaks_down(values: &[f32], peaks: &mut [u32]) {
    for row in values.chunks_exact(peaks.len()) {
        for (peak, value) in peaks.iter_mut().zip(row) {
            *peak = if value.to_bits() << 1 > *peak << 1 { value.to_bits() } else { *peak };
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
