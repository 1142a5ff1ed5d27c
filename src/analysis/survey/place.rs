//! Says where in a tensor a problem lies.

use crate::display::human::{self, counted};
use crate::format::Problem;
use crate::shape;
use crate::tensor::Tensor;

/// Returns a phrase such as `3 NaN values, the first at [0, 7]`.
pub(super) fn count_and_place(count: u64, noun: &str, tensor: &Tensor, first: u64) -> String {
    let index = human::index(&shape::unravel(tensor.shape(), first));
    format!("{}, the first at {index}", counted(count, noun))
}

pub(super) fn located(problem: Problem, tensor: &Tensor, first: u64, count: u64) -> Problem {
    Problem { index: Some(shape::unravel(tensor.shape(), first)), count: Some(count), ..problem }
}
