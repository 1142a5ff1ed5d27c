//! The leading singular values of a matrix, as the roots of the leading eigenvalues of `WᵀW`.
//!
//! Squaring costs small values half their digits. So F32 products only find the directions, and the values and
//! their bounds come from F64 products, which go on for as long as a value needs them.

mod batches;
mod lanczos;
mod low_rank;

pub use batches::in_batches;
use lanczos::{Lanczos, RitzValue};
pub use low_rank::{EnergyByRank, LowRank, Matrix};

use super::moments::moments;
use crate::compute::control::Control;
use crate::compute::simd::unit_near;
use crate::display::human::significant;
use crate::dtype::DType;
use crate::error::{Result, bail};
use crate::shape;
use crate::tensor::Tensor;

pub const MOST_VALUES: usize = 512;
/// The relative error bound at which a value counts as converged.
pub const TOLERANCE: f64 = 1e-3;
/// Norms whose fourth powers, and those of their last digits, F32 can hold.
const SAFE_NORMS: std::ops::Range<f64> = 1e-3..1e6;
/// A matrix that is this much wider than it is high is read transposed, for the sake of shorter vectors.
const WIDEST: u64 = 8;

#[derive(Debug, Clone, Default, PartialEq, serde::Serialize)]
pub struct Spectrum {
    pub singular_values: Vec<f64>,
    /// For each value, a bound on its distance from a true singular value.
    pub error_bounds: Vec<f64>,
    /// Whether every bound is within [`TOLERANCE`] of its value.
    pub converged: bool,
    pub passes: u32,
    pub frobenius: f64,
    /// `‖W‖² / σ₁²`; 0 for a matrix of zeros.
    pub stable_rank: f64,
}

impl Spectrum {
    pub fn is_converged(&self, at: usize) -> bool {
        self.error_bounds[at] <= TOLERANCE * self.singular_values[at]
    }

    /// Says how far the values can be trusted.
    pub fn accuracy(&self) -> String {
        let count = self.singular_values.len();
        let sure = (0..count).take_while(|&at| self.is_converged(at)).count();
        let largest = |figures: &[f64]| figures.iter().copied().fold(0.0, f64::max);
        if sure == count {
            return format!("converged, ± {}", significant(largest(&self.error_bounds), 1));
        }
        let bound = significant(largest(&self.error_bounds[sure..]), 1);
        format!("{sure} of {count} converged, the rest ± {bound}")
    }
}

/// Reshapes `tensor` to a matrix. A convolution gets one row per filter, and a stack of matrices becomes one tall
/// matrix.
pub fn as_matrix(tensor: &Tensor) -> Tensor {
    let (rows, columns) = shape_as_matrix(tensor.shape());
    tensor.reshaped(&[rows, columns])
}

pub fn shape_as_matrix(shape: &[u64]) -> (u64, u64) {
    /// A last dimension shorter than this is a convolution's kernel.
    const SHORTEST_ROW: u64 = 32;
    match *shape {
        [filters, _, .., 0..SHORTEST_ROW] => (filters, shape::len(&shape[1..])),
        _ => shape::as_table(shape),
    }
}

pub fn spectrum(tensor: &Tensor, top: usize, control: &Control) -> Result<Spectrum> {
    if tensor.dtype() == DType::C64 {
        bail!("it holds complex values, and only real matrices have a spectrum here");
    }
    let mut matrix = as_matrix(tensor);
    let (rows, columns) = shape::as_table(matrix.shape());
    let top = top.min(rows.min(columns) as usize);
    let stats = moments(&matrix, control)?;
    if stats.non_finite() > 0 {
        bail!("it holds NaN or infinite values, so it has no singular values");
    }
    if stats.zeros == matrix.len() {
        let zeros = vec![0.0; top];
        let singular_values = zeros.clone();
        return Ok(Spectrum { singular_values, error_bounds: zeros, converged: true, ..Spectrum::default() });
    }
    if columns / WIDEST > rows {
        matrix = matrix.transposed();
    }
    let mut unit = 1.0;
    if !SAFE_NORMS.contains(&stats.l2()) {
        unit = unit_near(stats.l2().min(f64::MAX / 4.0));
        matrix = matrix.times(unit.recip());
    }

    let (estimates, passes) = Lanczos::new(&matrix, top)?.run(control)?;
    let in_units =
        |figure: fn(&RitzValue) -> f64| estimates.iter().map(|found| figure(found) * unit).collect();
    let mut found = Spectrum {
        singular_values: in_units(RitzValue::value),
        error_bounds: in_units(RitzValue::bound),
        converged: false,
        passes,
        frobenius: stats.l2(),
        stable_rank: (stats.l2() / unit / estimates[0].value()).powi(2),
    };
    found.converged = (0..top).all(|at| found.is_converged(at));
    Ok(found)
}
