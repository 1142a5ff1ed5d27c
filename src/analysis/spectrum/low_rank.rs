//! The best approximation of a matrix at a given rank, by a randomized SVD, and the share of its energy (its squared
//! norm) that each rank keeps.
//!
//! A block of random vectors is multiplied by `WᵀW` until it stops gaining energy. The matrix is only read, a block of
//! rows at a time.

use nalgebra::DMatrix;

use super::lanczos::{LARGEST_BASIS, MOST_SWEEPS, pseudo_random};
use super::{WIDEST, as_matrix};
use crate::analysis::moments::moments;
use crate::analysis::products::{gram_times, times};
use crate::compute::control::Control;
use crate::dtype::DType;
use crate::error::{Result, bail};
use crate::shape;
use crate::tensor::Tensor;

/// A matrix of at most this many values is decoded once, and not on every pass.
pub const HELD_VALUES: u64 = 1 << 25;
/// With at most this many rows or columns, every singular value is found.
const SMALL: u64 = 1024;
/// How many ranks are computed for a larger matrix.
const MOST_RANKS: usize = 256;
/// The passes end when one adds less than this share to the energy that is kept.
const SETTLED: f64 = 2e-3;
const MOST_PASSES: usize = 30;

/// `left · right` approximates a matrix.
pub struct LowRank {
    /// Rows × rank.
    pub left: DMatrix<f32>,
    /// Rank × columns.
    pub right: DMatrix<f32>,
    pub energy: EnergyByRank,
}

/// The share of a matrix's energy that ranks 1, 2, 3 and so on keep, as far as they are known.
#[derive(Debug, Clone, PartialEq)]
pub struct EnergyByRank {
    kept: Vec<f64>,
    pub full_rank: usize,
}

impl EnergyByRank {
    /// Accumulates `squares`, which are the leading squared singular values as shares of the energy.
    fn of(squares: impl Iterator<Item = f64>, full_rank: usize) -> Self {
        let mut sum = 0.0;
        let running = |square: f64| {
            sum += square.max(0.0);
            f64::min(sum, 1.0)
        };
        Self { kept: squares.take(full_rank).map(running).collect(), full_rank }
    }

    pub fn known_ranks(&self) -> usize {
        self.kept.len()
    }

    /// Returns what `rank` keeps, or what the highest known rank does.
    pub fn at(&self, rank: usize) -> f64 {
        self.kept[..rank.min(self.kept.len())].last().copied().unwrap_or(0.0)
    }

    /// Returns the least rank that keeps `share`, if that is among the known ones.
    pub fn rank_for(&self, share: f64) -> Option<usize> {
        self.kept.iter().position(|&kept| kept >= share).map(|place| place + 1)
    }
}

/// A matrix that is not all zero, ready for many passes.
pub struct Matrix {
    values: Tensor,
    /// Its Frobenius norm.
    pub norm: f64,
}

impl Matrix {
    /// Returns `None` for a tensor of zeros.
    pub fn of(tensor: &Tensor, control: &Control) -> Result<Option<Self>> {
        if tensor.dtype() == DType::C64 {
            bail!("it holds complex values, and only real matrices have a rank here");
        }
        let mut values = as_matrix(tensor);
        if values.len() <= HELD_VALUES {
            values = Tensor::of_values(values.shape(), &values.values(0, values.len() as usize)?);
        }
        let found = moments(&values, &control.quiet())?;
        if found.non_finite() > 0 {
            bail!("it holds NaN or infinite values, so it has no singular values");
        }
        Ok((found.zeros < values.len()).then(|| Self { values, norm: found.l2() }))
    }

    fn full_rank(&self) -> usize {
        let (rows, columns) = shape::as_table(self.values.shape());
        rows.min(columns) as usize
    }

    /// Returns the energy at every rank of a small matrix, and at the first few hundred of a large one.
    pub fn energy_by_rank(&self, control: &Control) -> Result<EnergyByRank> {
        let full_rank = self.full_rank();
        if full_rank as u64 > SMALL {
            return Ok(self.approximate(MOST_RANKS, control)?.energy);
        }
        let is_wide = self.values.shape()[1] > full_rank as u64;
        let tall = if is_wide { self.values.transposed() } else { self.values.clone() };
        let gram = self.gram_times(&tall, &DMatrix::identity(full_rank, full_rank), control)?;
        let mut squares: Vec<f64> = gram.symmetric_eigenvalues().iter().copied().collect();
        squares.sort_by(|a, b| b.total_cmp(a));
        Ok(EnergyByRank::of(squares.into_iter(), full_rank))
    }

    /// Returns factors of exactly `rank`. Those beyond the matrix's own rank are zero.
    pub fn approximate(&self, rank: usize, control: &Control) -> Result<LowRank> {
        let (rows, columns) = shape::as_table(self.values.shape());
        if rows.saturating_add(8 * columns).saturating_mul(rank as u64) > LARGEST_BASIS {
            bail!("factors of rank {rank} would not fit in memory; ask for a lower one");
        }
        // The transpose of a wide matrix has shorter vectors, which are cheaper to orthogonalize.
        if columns / WIDEST > rows {
            let LowRank { left, right, energy } =
                Self { values: self.values.transposed(), norm: self.norm }.approximate(rank, control)?;
            return Ok(LowRank { left: right.transpose(), right: left.transpose(), energy });
        }
        let directions = self.leading_directions(rank.min(self.full_rank()), control)?.cast::<f32>();
        let mut left = times(&self.values, &directions, &control.quiet())?.transpose();
        let mut right = directions.transpose();
        let mut squares = Vec::new();
        for (mut column, mut row) in left.column_iter_mut().zip(right.row_iter_mut()) {
            let square: f64 = column.iter().map(|&value| f64::from(value).powi(2)).sum();
            squares.push(square / self.norm.powi(2));
            // Each factor gets the root of the singular value, so that neither is tiny if it is trained further.
            let root = square.powf(0.25) as f32;
            if root.is_normal() {
                column /= root;
                row *= root;
            }
        }
        Ok(LowRank {
            left: left.resize_horizontally(rank, 0.0),
            right: right.resize_vertically(rank, 0.0),
            energy: EnergyByRank::of(squares.into_iter(), self.full_rank()),
        })
    }

    /// Returns at most `count` leading right singular vectors, as columns.
    fn leading_directions(&self, count: usize, control: &Control) -> Result<DMatrix<f64>> {
        let columns = self.values.shape()[1] as usize;
        // Some more than are wanted make the last of those converge sooner.
        let block = (count + (count / 2).clamp(8, 32)).min(columns);
        let mut basis = orthonormal(pseudo_random(columns, block))?;
        let (mut kept_before, mut passes) = (0.0, 0);
        loop {
            let images = self.gram_times(&self.values, &basis, control)?;
            let (squares, rotation) = eigenpairs(basis.transpose() * &images)?;
            let kept: f64 = squares.iter().take(count).sum();
            passes += 1;
            if kept - kept_before <= SETTLED * kept || passes == MOST_PASSES {
                return Ok(basis * rotation.columns(0, count.min(rotation.ncols())));
            }
            kept_before = kept;
            // Shifting by half of the last eigenvalue shrinks all that lie below it, and so saves passes.
            let shift = squares.last().map_or(0.0, |last| last.max(0.0) / 2.0);
            basis = orthonormal((images - basis * shift) * rotation)?;
        }
    }

    /// Returns `WᵀW · vectors` for `values` scaled to a norm of 1. F32 holds those products for values of any size.
    fn gram_times(&self, values: &Tensor, vectors: &DMatrix<f64>, control: &Control) -> Result<DMatrix<f64>> {
        let scaled = vectors.map(|value| (value / self.norm) as f32);
        Ok(gram_times(values, &scaled, &control.quiet())?.map(|value| f64::from(value) / self.norm))
    }
}

/// Returns the eigenvalues of a symmetric matrix, largest first, and their vectors as columns.
fn eigenpairs(symmetric: DMatrix<f64>) -> Result<(Vec<f64>, DMatrix<f64>)> {
    let Some(eigen) = symmetric.try_symmetric_eigen(f64::EPSILON, MOST_SWEEPS) else {
        bail!("its singular values could not be found");
    };
    let mut order: Vec<usize> = (0..eigen.eigenvalues.len()).collect();
    order.sort_by(|&a, &b| eigen.eigenvalues[b].total_cmp(&eigen.eigenvalues[a]));
    Ok((order.iter().map(|&at| eigen.eigenvalues[at]).collect(), eigen.eigenvectors.select_columns(&order)))
}

/// Returns orthonormal columns that span those of `vectors`, less the directions that only rounding gave them.
fn orthonormal(mut vectors: DMatrix<f64>) -> Result<DMatrix<f64>> {
    const LEAST_SQUARE: f64 = 1e-10;
    for mut column in vectors.column_iter_mut() {
        column.try_normalize_mut(0.0);
    }
    let (squares, directions) = eigenpairs(vectors.transpose() * &vectors)?;
    let count = squares.iter().take_while(|&&square| square > LEAST_SQUARE).count();
    if count == 0 {
        bail!("its singular values could not be found");
    }
    let mut mixture = directions.resize_horizontally(count, 0.0);
    for (mut column, square) in mixture.column_iter_mut().zip(squares) {
        column /= square.sqrt();
    }
    Ok(vectors * mixture)
}
