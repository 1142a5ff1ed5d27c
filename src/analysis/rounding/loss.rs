//! What a tensor loses when it is rounded.

use std::cmp::Ordering;
use std::fmt;

use crate::analysis::difference::Difference;
use crate::analysis::weighted::WeightedError;
use crate::codec::Unrepresentable;
use crate::display::human::{counted, significant};

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Loss {
    pub error: Difference,
    /// The weighted error, if an importance matrix covers the tensor.
    pub weighted: Option<WeightedError>,
    pub misfits: Unrepresentable,
    /// Values that were not zero and became zero. In a block type, where that is ordinary rounding,
    /// only those of a block that became all zero.
    pub underflow: u64,
    /// Values that were NaN, and still are.
    pub nan: u64,
    /// Values that were infinite, and still are.
    pub inf: u64,
}

impl Loss {
    /// Joins the losses of two parts of one tensor.
    pub fn merge(mut self, other: Self) -> Self {
        self.error = self.error.merge(other.error);
        if let Some(more) = other.weighted {
            self.weighted = Some(self.weighted.unwrap_or_default().merge(more));
        }
        self.misfits += other.misfits;
        self.underflow += other.underflow;
        self.nan += other.nan;
        self.inf += other.inf;
        self
    }

    /// Returns the combined loss of several tensors. The weighted error is the root mean square of theirs: inputs
    /// differ in scale by orders of magnitude, so a few tensors would dominate a plain sum.
    pub fn total(losses: &[Self]) -> Self {
        let mut total = Self::default();
        for loss in losses {
            let relative =
                loss.weighted_rel_l2().map(|error| WeightedError { noise: error * error, signal: 1.0 });
            total = total.merge(Self { weighted: relative, ..*loss });
        }
        total
    }

    pub fn weighted_rel_l2(&self) -> Option<f64> {
        self.weighted.map(|weighted| weighted.rel_l2())
    }

    /// Orders losses by their overflows, and then by the weighted error if there is one, or else the relative error.
    pub fn worst_first(&self, other: &Self) -> Ordering {
        let error = |loss: &Self| loss.weighted_rel_l2().unwrap_or(loss.error.rel_l2());
        other.misfits.overflow.cmp(&self.misfits.overflow).then(error(other).total_cmp(&error(self)))
    }

    /// Returns the signal-to-noise ratio in decibels, which is infinite when nothing changed.
    pub fn signal_to_noise(&self) -> f64 {
        -20.0 * self.error.rel_l2().log10()
    }
}

impl fmt::Display for Loss {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.error.differing == 0 {
            return f.write_str("nothing is lost to rounding");
        }
        match self.weighted_rel_l2() {
            Some(weighted) => write!(f, "weighted error {}", significant(weighted, 3))?,
            None => write!(f, "relative error {}", significant(self.error.rel_l2(), 3))?,
        }
        write!(
            f,
            ", {}, {}",
            counted(self.misfits.overflow, "overflow"),
            counted(self.underflow, "underflow")
        )
    }
}
