//! Finding an element: by its index, or by a search in the background.

use crate::analysis::find;
use crate::analysis::moments::moments;
use crate::codec::Number;
use crate::compute::control::Control;
use crate::display::human;
use crate::engine::queries::{MatrixBlock, verified};
use crate::engine::{Subject, SubjectId};
use crate::error::{Result, bail, failure};
use crate::shape;
use crate::tensor::Tensor;
use crate::tui::events::action::Landmark;
use crate::tui::events::effect::{Job, JobOutcome, JobRequest};

/// Parses an index such as `12,-1`, and returns its flat position. Missing trailing dimensions are 0.
pub fn position_of(shape: &[u64], text: &str) -> Result<u64> {
    let parts: Vec<&str> =
        text.split([',', ' ', ';', '[', ']', '(', ')']).filter(|part| !part.is_empty()).collect();
    if parts.len() > shape.len() {
        bail!(
            "the shape is {}, so an index has at most {}",
            human::shape(shape),
            human::counted(shape.len(), "number")
        );
    }
    let mut position = 0;
    for ((part, &dim), stride) in parts.iter().zip(shape).zip(shape::strides(shape)) {
        position += index_along(dim, part)? * stride;
    }
    Ok(position)
}

/// Parses an index into a dimension of length `dim`. A negative index counts from the end.
fn index_along(dim: u64, text: &str) -> Result<u64> {
    let typed: i64 = text.parse().map_err(|_| failure!("`{text}` is not a whole number"))?;
    let index = if typed < 0 { dim.checked_add_signed(typed) } else { Some(typed as u64) };
    index.filter(|&index| index < dim).ok_or_else(|| failure!("{typed} is outside a dimension of {dim}"))
}

pub fn find(id: SubjectId, subject: &Subject, landmark: Landmark, from: u64) -> JobRequest {
    let tensor = subject.tensor.clone();
    let download = tensor.remote_bytes();
    let job = Job::at_once("search", move |control| {
        let found = verified(&tensor, control, |tensor| locate(tensor, landmark, from, control))?;
        Ok(match (found, landmark) {
            (Some(position), _) => JobOutcome::Found(id, position),
            (None, Landmark::NextNonFinite) => {
                JobOutcome::Said("It has no NaN or infinity".into(), Vec::new())
            }
            (None, _) => JobOutcome::Said("It has no finite value".into(), Vec::new()),
        })
    });
    JobRequest::reading(job, download)
}

/// Returns a job that finds the element of largest magnitude in a heatmap cell, or its first non-finite one.
pub fn find_peak(id: SubjectId, block: MatrixBlock) -> JobRequest {
    let job = Job::at_once("search", move |control| {
        let found =
            verified(&block.tensor(), control, |cell| locate(cell, Landmark::LargestDifference, 0, control))?;
        Ok(JobOutcome::Found(id, block.place(found.unwrap_or(0))))
    });
    JobRequest::reading(job, 0)
}

pub fn copy_value(subject: &Subject, at: u64) -> JobRequest {
    let tensor = subject.tensor.clone();
    let job = Job::at_once("copy", move |control| {
        let values =
            verified(&tensor, control, |tensor| tensor.values::<Number>(at.min(tensor.len() - 1), 1))?;
        Ok(JobOutcome::Copy(values[0].to_string()))
    });
    JobRequest::reading(job, 0)
}

fn locate(tensor: &Tensor, landmark: Landmark, from: u64, control: &Control) -> Result<Option<u64>> {
    let first = |test: &(dyn Fn(f64) -> bool + Sync)| find::first(tensor, 0..tensor.len(), control, test);
    // Among infinities and NaNs alone there is no least or greatest: the bounds then match nothing.
    let first_equal = |wanted: f64| first(&|value| value.is_finite() && value == wanted);
    match landmark {
        Landmark::NextNonFinite => next_non_finite(tensor, from, control),
        Landmark::Least => first_equal(moments(tensor, control)?.min),
        Landmark::Greatest => first_equal(moments(tensor, control)?.max),
        Landmark::LargestDifference => {
            let found = moments(tensor, control)?;
            if found.non_finite() > 0 {
                return first(&|value| !value.is_finite());
            }
            first(&|value| value.abs() == found.largest_magnitude())
        }
    }
}

/// Returns the position of the next NaN or infinity after `from`, wrapping around to the start.
fn next_non_finite(tensor: &Tensor, from: u64, control: &Control) -> Result<Option<u64>> {
    let within = |range| find::first(tensor, range, control, |value| !value.is_finite());
    let next = (from + 1).min(tensor.len());
    match within(next..tensor.len())? {
        None => within(0..next),
        found => Ok(found),
    }
}

#[cfg(test)]
mod tests {
    use super::position_of;

    #[test]
    fn an_index_may_be_short_or_count_from_the_end() {
        assert_eq!(position_of(&[4, 5, 6], "[1, -1, 2]"), Ok(56));
        assert_eq!(position_of(&[4, 5, 6], "3"), Ok(90));
        assert!(["4", "0,-6", "1,1,1,1", "x"].iter().all(|text| position_of(&[4, 5, 6], text).is_err()));
    }
}
