//! The leading singular values of a matrix, by restarted block Lanczos on `WᵀW`.

use nalgebra::{DMatrix, DVector};

use super::moments::moments;
use super::products::{gram_times, times};
use crate::control::Control;
use crate::error::{Result, bail};
use crate::human::significant;
use crate::shape;
use crate::simd::unit_near;
use crate::tensor::Tensor;

pub const MOST_VALUES: usize = 512;
const MOST_PASSES: u32 = 60;
/// The relative error bound at which a value counts as converged.
pub const TOLERANCE: f64 = 1e-3;
/// Values this far below the first are judged against that level, which F32 can still resolve.
const FLOOR: f64 = 1e-2;
/// Numbers in the basis, which is held in memory.
const LARGEST_BASIS: u64 = 1 << 28;

#[derive(Debug, Clone, Default, PartialEq, serde::Serialize)]
pub struct Spectrum {
    pub singular_values: Vec<f64>,
    /// For each value, a bound on its distance from a true singular value.
    pub error_bounds: Vec<f64>,
    pub converged: bool,
    pub passes: u32,
    pub frobenius: f64,
    /// `‖W‖² / σ₁²`; 0 for a matrix of zeros.
    pub stable_rank: f64,
}

impl Spectrum {
    /// How far the values can be trusted.
    pub fn accuracy(&self) -> String {
        let bound = significant(self.error_bounds.iter().copied().fold(0.0, f64::max), 1);
        format!("{}, ± {bound}", if self.converged { "converged" } else { "not converged" })
    }
}

/// A convolution counts as one row a filter; a stack of matrices as one tall matrix.
pub fn as_matrix(tensor: &Tensor) -> Tensor {
    let (rows, columns) = match *tensor.shape() {
        [filters, _, .., 0..32] if tensor.shape().len() > 2 => (filters, shape::len(&tensor.shape()[1..])),
        _ => shape::as_table(tensor.shape()),
    };
    tensor.reshaped(&[rows, columns])
}

pub fn spectrum(tensor: &Tensor, top: usize, control: &Control) -> Result<Spectrum> {
    let mut matrix = as_matrix(tensor);
    let stats = moments(&matrix, control)?;
    let top = top.min(matrix.shape()[0].min(matrix.shape()[1]) as usize);
    if stats.non_finite() > 0 {
        bail!("it holds NaN or infinite values, so it has no singular values");
    } else if stats.zeros == matrix.len() {
        return Ok(Spectrum {
            singular_values: vec![0.0; top],
            error_bounds: vec![0.0; top],
            converged: true,
            ..Spectrum::default()
        });
    }
    // Squares of residuals must stay within F32.
    let unit = if (1e-3..1e6).contains(&stats.l2()) { 1.0 } else { unit_near(stats.l2()) };
    if unit != 1.0 {
        matrix = matrix.times(unit.recip());
    }
    let block = top + (top / 4).clamp(4, 16);
    if matrix.shape()[1] * 12 * block as u64 > LARGEST_BASIS {
        bail!(
            "its rows of {} values are too long for {top} singular values; ask for fewer",
            matrix.shape()[1]
        );
    }
    let (vectors, bounds, passes) = leading_vectors(&matrix, top, block, control)?;
    // The norm of `W·v` keeps the digits of a small value, which squaring lost.
    let images = times(&matrix, &vectors, control)?.transpose();
    let norms =
        images.column_iter().map(|image| image.iter().map(|&x| f64::from(x).powi(2)).sum::<f64>().sqrt());
    let mut found: Vec<(f64, f64)> =
        norms.zip(bounds).map(|(value, bound)| (value * unit, bound * unit)).collect();
    found.sort_by(|a, b| b.0.total_cmp(&a.0));
    found.resize(top, (0.0, 0.0));
    let (singular_values, error_bounds): (Vec<f64>, Vec<f64>) = found.into_iter().unzip();
    let (converged, stable_rank) = (passes < MOST_PASSES, (stats.l2() / singular_values[0]).powi(2));
    Ok(Spectrum { singular_values, error_bounds, converged, passes, frobenius: stats.l2(), stable_rank })
}

/// The leading right singular vectors, the error bounds of their values, and the passes taken.
fn leading_vectors(
    matrix: &Tensor,
    top: usize,
    block: usize,
    control: &Control,
) -> Result<(DMatrix<f32>, Vec<f64>, u32)> {
    let columns = matrix.shape()[1] as usize;
    let (mut basis, mut images) = (DMatrix::zeros(columns, 0), DMatrix::zeros(columns, 0));
    let mut fresh = orthonormal(&basis, scattered(columns, block));
    let mut passes = 0;
    loop {
        passes += 1;
        control.expect(matrix.bytes());
        images = beside(images, &gram_times(matrix, &fresh, control)?);
        basis = beside(basis, &fresh);

        let Some(eigen) = (basis.transpose() * &images).cast::<f64>().try_symmetric_eigen(1e-12, 100_000)
        else {
            bail!("its singular values could not be found");
        };
        let mut order: Vec<usize> = (0..basis.ncols()).collect();
        order.sort_by(|&a, &b| eigen.eigenvalues[b].total_cmp(&eigen.eigenvalues[a]));
        let leading =
            |count: usize| eigen.eigenvectors.select_columns(&order[..count.min(order.len())]).cast::<f32>();
        let squares: Vec<f64> = order.iter().take(block).map(|&at| eigen.eigenvalues[at].max(0.0)).collect();
        let vectors = &basis * leading(block);
        let residuals = &images * leading(block)
            - &vectors * DMatrix::from_diagonal(&DVector::from_vec(squares.clone()).cast::<f32>());

        let level = |square: f64| square.sqrt().max(FLOOR * squares[0].sqrt());
        let bound = |(residual, &square): (nalgebra::DVectorView<f32>, &f64)| {
            f64::from(residual.norm()) / (2.0 * level(square))
        };
        let bounds: Vec<f64> = (0..top.min(squares.len()))
            .map(|at| bound((residuals.column(at).as_view(), &squares[at])))
            .collect();
        let converged = passes > 1
            && bounds.iter().zip(&squares).all(|(bound, &square)| *bound <= TOLERANCE * level(square));
        if basis.ncols() > 4 * block {
            (basis, images) = (basis * leading(2 * block), images * leading(2 * block));
        }
        fresh = orthonormal(&basis, residuals);
        if converged || fresh.ncols() == 0 || passes == MOST_PASSES {
            return Ok((vectors.columns(0, bounds.len()).into(), bounds, passes));
        }
    }
}

fn beside(left: DMatrix<f32>, right: &DMatrix<f32>) -> DMatrix<f32> {
    let known = left.ncols();
    let mut both = left.resize_horizontally(known + right.ncols(), 0.0);
    both.columns_mut(known, right.ncols()).copy_from(right);
    both
}

/// What `candidates` add to `basis`, as orthonormal columns.
fn orthonormal(basis: &DMatrix<f32>, candidates: DMatrix<f32>) -> DMatrix<f32> {
    let mut kept = DMatrix::zeros(basis.nrows(), 0);
    for candidate in candidates.column_iter() {
        let mut vector = candidate.try_normalize(0.0);
        // One pass leaves rounding errors along the basis; a vector that shrinks again was nothing else.
        for least in [1e-5, 0.5] {
            vector = vector.and_then(|vector| {
                (&vector - basis * basis.tr_mul(&vector) - &kept * kept.tr_mul(&vector)).try_normalize(least)
            });
        }
        if let Some(vector) = vector {
            kept = beside(kept, &DMatrix::from_column_slice(basis.nrows(), 1, vector.as_slice()));
        }
    }
    kept
}

/// The same patternless start on every run.
fn scattered(rows: usize, columns: usize) -> DMatrix<f32> {
    let mut state = 1u64;
    DMatrix::from_fn(rows, columns, |_, _| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (state >> 32) as i32 as f32 / i32::MAX as f32
    })
}
