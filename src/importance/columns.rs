//! The importance of each value of one weight, which is that of its column and its expert.

use std::sync::Arc;

use crate::compute::simd::vectorized;
use crate::shape;

/// The mean square input for each expert and column of one weight. It is cheap to clone.
#[derive(Debug, Clone, PartialEq)]
pub struct Importance {
    means: Arc<[f32]>,
    columns: u64,
    /// The number of values in one expert, or in the whole weight if it has no experts.
    matrix_len: u64,
    /// How many consecutive values share one mean: 1, or a whole row if the weight is stored transposed.
    repeats: u64,
}

/// Returns how many means a weight of `shape` needs: one for each expert and column.
pub(super) fn count(shape: &[u64]) -> u64 {
    match shape {
        [experts @ .., _, columns] => shape::len(experts) * columns,
        _ => shape::len(shape),
    }
}

impl Importance {
    /// Returns `None` unless `means` has a mean square for each expert and column of `shape`, and at least one is
    /// positive.
    pub fn new(means: Arc<[f32]>, shape: &[u64]) -> Option<Self> {
        let &[.., rows, columns] = shape else { return None };
        let is_usable =
            rows > 0 && means.len() as u64 == count(shape) && means.iter().any(|&mean| mean > 0.0);
        is_usable.then_some(Self { means, columns, matrix_len: rows * columns, repeats: 1 })
    }

    /// Like [`Self::new`], for a matrix whose rows are its inputs, as GPT-2's are in transformers.
    pub(super) fn transposed(means: Arc<[f32]>, shape: &[u64]) -> Option<Self> {
        let &[inputs, outputs] = shape else { return None };
        Some(Self { repeats: outputs, ..Self::new(means, &[outputs, inputs])? })
    }

    /// Returns the mean squares of the first expert, or of the whole weight if it has no experts.
    pub fn first_matrix(&self) -> &[f32] {
        &self.means[..self.columns as usize]
    }

    /// Fills `out` with the importance of the values from position `start` on.
    pub fn fill(&self, start: u64, out: &mut [f32]) {
        self.fill_with(start, out, |_| |mean| mean);
    }

    /// Normalizes the importance for a quantizer, using the median of a sample of each expert's columns.
    pub fn tempered(&self) -> NormalizedImportance {
        let typical = self.means.chunks(self.columns as usize).map(typical).collect();
        NormalizedImportance { importance: self.clone(), typical }
    }

    /// Like [`Self::fill`], with each mean square passed through the function that `weigher` returns for its expert.
    #[inline(always)]
    fn fill_with<W: Fn(f32) -> f32>(&self, start: u64, mut out: &mut [f32], weigher: impl Fn(usize) -> W) {
        let is_transposed = self.repeats > 1;
        let width = if is_transposed { self.repeats } else { self.columns };
        let mut position = start;
        while !out.is_empty() {
            let column = position % width;
            let (here, rest) = out.split_at_mut((width - column).min(out.len() as u64) as usize);
            if is_transposed {
                here.fill(weigher(0)(self.means[(position / width) as usize]));
            } else {
                let expert = position / self.matrix_len;
                let weigh = weigher(expert as usize);
                for (slot, &mean) in here.iter_mut().zip(&self.means[(expert * width + column) as usize..]) {
                    *slot = weigh(mean);
                }
            }
            position += here.len() as u64;
            out = rest;
        }
    }
}

/// An [`Importance`] that is safe to quantize by: typically near 1, and never so small that a value is ignored.
pub struct NormalizedImportance {
    importance: Importance,
    /// For each expert, the mean square that counts as 1.
    typical: Vec<f32>,
}

impl NormalizedImportance {
    /// Fills `out` with the normalized importance of the values from position `start` on.
    pub fn fill(&self, start: u64, out: &mut [f32]) {
        /// Added to every weight, since other text may activate a column that the calibration text did not.
        const FLOOR: f32 = 0.05;
        /// Beyond this, F32 sums would lose the other columns of a group altogether.
        const CEILING: f32 = 1e5;
        /// A column or an expert that saw no data may matter as much as any.
        const UNSEEN: f32 = 1.0;
        let weigher = |expert: usize| {
            let typical = self.typical[expert];
            move |mean: f32| {
                let tempered = (mean / typical).min(CEILING) + FLOOR;
                if mean > 0.0 { tempered } else { UNSEEN }
            }
        };
        vectorized!(_ => self.importance.fill_with(start, out, weigher));
    }
}

/// Returns the median of a sample of the columns that saw data.
fn typical(means: &[f32]) -> f32 {
    const SAMPLE: usize = 128;
    let has_data = |mean: &f32| *mean > 0.0;
    // An odd stride does not fall into step with attention heads.
    let stride = (means.len() / SAMPLE) | 1;
    let mut sample: Vec<f32> = means.iter().copied().step_by(stride).filter(has_data).collect();
    if sample.is_empty() {
        return means.iter().copied().find(has_data).unwrap_or(1.0);
    }
    let middle = sample.len() / 2;
    *sample.select_nth_unstable_by(middle, f32::total_cmp).1
}
