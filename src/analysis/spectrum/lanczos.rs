//! Restarted block Lanczos on `WᵀW`: each pass over the matrix adds the residuals of the best vectors so far to
//! the basis that they are chosen from.

use nalgebra::{DMatrix, DVector};

use super::TOLERANCE;
use crate::analysis::products::gram_times;
use crate::compute::control::Control;
use crate::error::{Result, bail};
use crate::tensor::Tensor;

const MOST_PASSES: u32 = 60;
/// The fewest passes. A start that is nearly orthogonal to a leading direction also has small residuals at first.
const FEWEST_PASSES: u32 = 4;
/// The limit on the numbers held in memory for the basis and its working matrices.
pub(super) const LARGEST_BASIS: u64 = 1 << 28;
/// The size of the basis and its working matrices, in blocks.
const BLOCKS_HELD: u64 = 14;
/// The iteration limit of the small eigenproblem, which only values that are not finite could reach.
pub(super) const MOST_SWEEPS: usize = 100_000;

#[derive(Clone, Copy, PartialEq)]
enum Products {
    Single,
    Double,
}

impl Products {
    /// Returns what rounding may add to a residual, as a share of the largest eigenvalue.
    fn noise(self) -> f64 {
        match self {
            Self::Single => 16.0 * f64::from(f32::EPSILON),
            Self::Double => 64.0 * f64::EPSILON,
        }
    }
}

/// An eigenvalue of `WᵀW` lies within `residual + noise` of `square`.
pub(super) struct RitzValue {
    square: f64,
    residual: f64,
    noise: f64,
}

impl RitzValue {
    pub fn value(&self) -> f64 {
        self.square.sqrt()
    }

    pub fn bound(&self) -> f64 {
        let reach = self.residual + self.noise;
        if reach >= self.square {
            return reach.sqrt();
        }
        // The distance to the root of `square - reach`, in a form that does not cancel.
        reach / (self.value() + (self.square - reach).sqrt())
    }

    fn is_converged(&self) -> bool {
        self.bound() <= TOLERANCE * self.value()
    }

    /// Returns whether more passes of the same precision would be wasted on it.
    fn is_final(&self) -> bool {
        self.is_converged() || self.residual <= self.noise
    }
}

pub(super) struct Lanczos<'a> {
    matrix: &'a Tensor,
    top: usize,
    /// The number of vectors in a pass. A few more than are wanted make the last wanted one converge sooner.
    block: usize,
    passes: u32,
}

/// The best approximation that a basis gives.
struct Approximation {
    estimates: Vec<RitzValue>,
    vectors: DMatrix<f64>,
    residuals: DMatrix<f64>,
}

impl<'a> Lanczos<'a> {
    pub fn new(matrix: &'a Tensor, top: usize) -> Result<Self> {
        let columns = matrix.shape()[1];
        let block = (top + (top / 4).clamp(4, 16)).min(columns as usize);
        if columns * BLOCKS_HELD * block as u64 > LARGEST_BASIS {
            bail!("{top} singular vectors of {columns} values would not fit in memory; ask for fewer");
        }
        Ok(Self { matrix, top, block, passes: 0 })
    }

    /// Returns the leading estimates and the number of passes taken.
    pub fn run(mut self, control: &Control) -> Result<(Vec<RitzValue>, u32)> {
        let start = pseudo_random(self.matrix.shape()[1] as usize, self.block);
        let rough = self.iterate(Products::Single, start, FEWEST_PASSES, control)?;
        // The directions of values that were lost in the noise are no better than a fresh start.
        let fewest = if rough.estimates.iter().all(RitzValue::is_converged) { 1 } else { FEWEST_PASSES };
        let fine = self.iterate(Products::Double, rough.vectors, fewest, control)?;
        Ok((fine.estimates, self.passes))
    }

    fn iterate(
        &mut self,
        products: Products,
        start: DMatrix<f64>,
        fewest_passes: u32,
        control: &Control,
    ) -> Result<Approximation> {
        let mut basis = KrylovBasis::empty(start.nrows());
        let mut fresh = basis.complement(start);
        let mut passes = 0;
        loop {
            passes += 1;
            self.passes += 1;
            control.expect(self.matrix.bytes());
            let images = match products {
                Products::Single => gram_times(self.matrix, &fresh.clone().cast::<f32>(), control)?.cast(),
                Products::Double => gram_times(self.matrix, &fresh, control)?,
            };
            basis.extend(&fresh, &images);
            let best = basis.best(self.top, self.block, products.noise())?;
            let is_done = passes >= fewest_passes && best.estimates.iter().all(RitzValue::is_final);
            if is_done || passes == MOST_PASSES {
                return Ok(best);
            }
            fresh = basis.complement(best.residuals.clone());
            if fresh.ncols() == 0 {
                return Ok(best);
            }
        }
    }
}

/// Orthonormal vectors, and `WᵀW` times each.
struct KrylovBasis {
    vectors: DMatrix<f64>,
    images: DMatrix<f64>,
}

impl KrylovBasis {
    fn empty(len: usize) -> Self {
        Self { vectors: DMatrix::zeros(len, 0), images: DMatrix::zeros(len, 0) }
    }

    fn extend(&mut self, vectors: &DMatrix<f64>, images: &DMatrix<f64>) {
        for (own, more) in [(&mut self.vectors, vectors), (&mut self.images, images)] {
            let known = own.ncols();
            own.resize_horizontally_mut(known + more.ncols(), 0.0);
            own.columns_mut(known, more.ncols()).copy_from(more);
        }
    }

    /// Returns the leading `block` vectors, with estimates for the first `top`. This also restarts a basis that has
    /// grown large.
    fn best(&mut self, top: usize, block: usize, noise: f64) -> Result<Approximation> {
        let projected = self.vectors.transpose() * &self.images;
        let Some(eigen) = projected.try_symmetric_eigen(f64::EPSILON, MOST_SWEEPS) else {
            bail!("its singular values could not be found");
        };
        let mut order: Vec<usize> = (0..self.vectors.ncols()).collect();
        order.sort_by(|&a, &b| eigen.eigenvalues[b].total_cmp(&eigen.eigenvalues[a]));
        let leading = |count: usize| eigen.eigenvectors.select_columns(&order[..count.min(order.len())]);
        let squares: Vec<f64> = order.iter().take(block).map(|&at| eigen.eigenvalues[at].max(0.0)).collect();

        let vectors = &self.vectors * leading(block);
        let mut residuals = &self.images * leading(block);
        let mut estimates = Vec::new();
        for (at, &square) in squares.iter().enumerate() {
            let mut residual = residuals.column_mut(at);
            residual.axpy(-square, &vectors.column(at), 1.0);
            estimates.push(RitzValue { square, residual: residual.norm(), noise: noise * squares[0] });
        }
        estimates.truncate(top);
        if order.len() > 4 * block {
            self.vectors = &self.vectors * leading(2 * block);
            self.images = &self.images * leading(2 * block);
        }
        Ok(Approximation { estimates, vectors, residuals })
    }

    /// Returns orthonormal columns for the directions that `fresh` adds to the basis.
    fn complement(&self, mut fresh: DMatrix<f64>) -> DMatrix<f64> {
        for mut candidate in fresh.column_iter_mut() {
            candidate.try_normalize_mut(0.0);
        }
        let transposed = self.vectors.transpose();
        // One round leaves rounding errors along the basis. A vector that shrinks in the second round was only such
        // error.
        for least in [1e-10, 0.5] {
            let along = &transposed * &fresh;
            fresh.gemm(-1.0, &self.vectors, &along, 1.0);
            fresh = orthonormal(fresh, least);
        }
        fresh
    }
}

/// Orthonormalizes the columns of `candidates` by Gram–Schmidt, and drops those whose remaining norm is at most
/// `least`.
fn orthonormal(mut candidates: DMatrix<f64>, least: f64) -> DMatrix<f64> {
    let mut kept = 0;
    for at in 0..candidates.ncols() {
        let mut vector: DVector<f64> = candidates.column(at).into();
        let earlier = candidates.columns(0, kept);
        vector -= earlier * earlier.tr_mul(&vector);
        if let Some(unit) = vector.try_normalize(least) {
            candidates.set_column(kept, &unit);
            kept += 1;
        }
    }
    candidates.resize_horizontally(kept, 0.0)
}

/// Returns a pseudo-random matrix that is the same on every run.
pub(super) fn pseudo_random(rows: usize, columns: usize) -> DMatrix<f64> {
    let mut state = 1u64;
    DMatrix::from_fn(rows, columns, |_, _| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        state as i64 as f64 / i64::MAX as f64
    })
}
