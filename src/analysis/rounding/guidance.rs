//! What a block type is told about which values matter.

use crate::codec::Element;
use crate::compute::simd::vectorized;
use crate::dtype::DType;
use crate::importance::{Importance, NormalizedImportance};

#[derive(Debug, Clone, Default, PartialEq)]
pub enum Guidance {
    /// Every value counts alike, and the types that have reference bytes in ggml give those.
    #[default]
    None,
    /// Large values count for more, since a trained model tends to have them where its inputs are large.
    Magnitude,
    /// As `Magnitude`, times a guess at the importance of each column.
    Inferred(Importance),
    /// From an importance matrix. The loss then has a weighted error.
    Measured(Importance),
}

impl Guidance {
    pub(super) fn measured(&self) -> Option<&Importance> {
        if let Self::Measured(importance) = self { Some(importance) } else { None }
    }

    /// Returns the weights for the quantizer of `dtype`, or `None` if it should run unweighted.
    pub(super) fn quantizer_weights(&self, dtype: DType) -> Option<ImportanceWeights> {
        if !dtype.is_block() {
            return None;
        }
        match self {
            Self::None => None,
            // The K types are no more accurate with it, and Q8_0 gains too little to pay for a search.
            Self::Magnitude if dtype.is_k_quant() || dtype == DType::Q8_0 => None,
            Self::Magnitude => Some(ImportanceWeights { columns: None, by_magnitude: true }),
            Self::Inferred(guess) => {
                Some(ImportanceWeights { columns: Some(guess.tempered()), by_magnitude: true })
            }
            Self::Measured(known) => {
                Some(ImportanceWeights { columns: Some(known.tempered()), by_magnitude: false })
            }
        }
    }
}

pub(super) struct ImportanceWeights {
    columns: Option<NormalizedImportance>,
    by_magnitude: bool,
}

impl ImportanceWeights {
    /// Fills `out` with how much each of `values`, from position `start` on, counts.
    pub fn fill<T: Element>(&self, start: u64, values: &[T], out: &mut [f32]) {
        match &self.columns {
            Some(columns) => columns.fill(start, out),
            None => out.fill(1.0),
        }
        if self.by_magnitude {
            vectorized!(_ => favour_large_values(values, out));
        }
    }
}

#[inline(always)]
fn favour_large_values<T: Element>(values: &[T], importance: &mut [f32]) {
    /// What a value of the mean magnitude gains over a zero. More than this does harm.
    const FAVOUR: f32 = 0.3;
    const LANES: usize = 32;
    let mut sums = [0.0; LANES];
    for chunk in values.as_chunks::<LANES>().0 {
        for (sum, value) in sums.iter_mut().zip(chunk) {
            *sum += (value.to_f64() as f32).abs();
        }
    }
    let per_mean = FAVOUR * values.len() as f32 / sums.iter().sum::<f32>();
    // There is no usable mean if all values are zero, or if one is NaN or infinite.
    if !per_mean.is_normal() {
        return;
    }
    for (importance, value) in importance.iter_mut().zip(values) {
        *importance *= 1.0 + (value.to_f64() as f32).abs() * per_mean;
    }
}
