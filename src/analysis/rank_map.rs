//! How much of the change in each matrix of a comparison a low rank keeps.

use std::sync::{Arc, OnceLock};

use super::compare::{Comparison, same_shape};
use super::spectrum::{EnergyByRank, Matrix, in_batches, shape_as_matrix};
use crate::compute::control::Control;
use crate::error::{Error, Result};
use crate::tensor::Tensor;

/// The ranks that a map can show. They are the usual ones of adapters.
pub const RANKS: [usize; 5] = [4, 8, 16, 32, 64];

/// What is known of the change in one matrix.
pub enum MatrixChange {
    None,
    Found { energy: EnergyByRank, norm: f64 },
    Unreadable(Error),
}

/// The change in each matrix of a comparison, by rank. It can be read while [`Self::run`] fills it.
pub struct RankMap {
    comparison: Arc<Comparison>,
    /// Each pair of matrices, with its difference.
    matrices: Vec<(usize, Tensor)>,
    changes: Vec<OnceLock<MatrixChange>>,
}

impl RankMap {
    /// Lists the matrices of `comparison`, without reading any values.
    pub fn new(comparison: &Arc<Comparison>) -> Self {
        let difference = |pair| match [0, 1].map(|side| comparison.tensor(pair, side)) {
            [Some(Ok(a)), Some(Ok(b))] if same_shape(&a, &b) => Some(b.minus(&a)),
            _ => None,
        };
        let is_matrix = |tensor: &Tensor| matches!(shape_as_matrix(tensor.shape()), (2.., 2..));
        let pairs = comparison.pairs.iter().enumerate();
        let matrices: Vec<_> =
            pairs.filter_map(|(at, pair)| Some((at, difference(pair).filter(is_matrix)?))).collect();
        Self {
            comparison: comparison.clone(),
            changes: matrices.iter().map(|_| OnceLock::new()).collect(),
            matrices,
        }
    }

    /// Returns the pair of each matrix.
    pub fn pairs(&self) -> impl Iterator<Item = usize> {
        self.matrices.iter().map(|&(pair, _)| pair)
    }

    pub fn pair_of(&self, matrix: usize) -> usize {
        self.matrices[matrix].0
    }

    pub fn change(&self, matrix: usize) -> Option<&MatrixChange> {
        self.changes[matrix].get()
    }

    /// Returns the share of all the change so far that `rank` keeps, unless none was found.
    pub fn overall(&self, rank: usize) -> Option<f64> {
        let (mut kept, mut all) = (0.0, 0.0);
        for change in self.changes.iter().filter_map(OnceLock::get) {
            if let MatrixChange::Found { energy, norm } = change {
                kept += energy.at(rank) * norm * norm;
                all += norm * norm;
            }
        }
        (all > 0.0).then(|| kept / all)
    }

    pub fn run(&self, control: &Control) -> Result<()> {
        let slots: Vec<_> = self.matrices.iter().map(|(_, tensor)| tensor).zip(&self.changes).collect();
        control.expect(slots.iter().map(|(tensor, _)| tensor.bytes()).fold(0, u64::saturating_add));
        let fill = |&(tensor, slot): &(&Tensor, &OnceLock<MatrixChange>)| {
            let change = change_in(tensor, control).unwrap_or_else(MatrixChange::Unreadable);
            control.check()?;
            slot.get_or_init(|| change);
            control.advance(tensor.bytes());
            Ok(())
        };
        in_batches(&slots, |(tensor, _)| tensor.len(), fill)?;
        self.comparison.sides.iter().try_for_each(|side| side.verify())
    }
}

fn change_in(difference: &Tensor, control: &Control) -> Result<MatrixChange> {
    let Some(matrix) = Matrix::of(difference, control)? else { return Ok(MatrixChange::None) };
    Ok(MatrixChange::Found {
        energy: matrix.approximate(RANKS[RANKS.len() - 1], control)?.energy,
        norm: matrix.norm,
    })
}
