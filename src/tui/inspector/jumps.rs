//! Finding an element: by its index, or by a search in the background.

use crate::analysis::find;
use crate::analysis::moments::moments;
use crate::codec::Number;
use crate::control::Control;
use crate::engine::queries::{Block, verified};
use crate::engine::{Subject, SubjectId};
use crate::error::{Result, bail, failure};
use crate::tensor::Tensor;
use crate::tui::action::Landmark;
use crate::tui::effect::{Errand, Job, Outcome};
use crate::{human, shape};

/// The position of an index such as `12,-1`. Dimensions that are left out are 0.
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
    let step = |((part, &dim), stride): ((&&str, &u64), u64)| {
        let index: i64 = part.parse().map_err(|_| failure!("`{part}` is not a whole number"))?;
        match if index < 0 { dim.checked_add_signed(index) } else { Some(index as u64) } {
            Some(index) if index < dim => Ok(index * stride),
            _ => bail!("{index} is outside a dimension of {dim}"),
        }
    };
    parts.iter().zip(shape).zip(shape::strides(shape)).map(step).sum()
}

pub fn find(id: SubjectId, subject: &Subject, landmark: Landmark, from: u64) -> Errand {
    let tensor = subject.tensor.clone();
    let download = tensor.remote_bytes();
    let job = Job::at_once("search", move |control| {
        let found = verified(&tensor, control, |tensor| locate(tensor, landmark, from, control))?;
        let absent = if landmark == Landmark::NextNonFinite {
            "It has no NaN or infinity"
        } else {
            "It has no finite value"
        };
        Ok(found.map_or(Outcome::Said(absent.into(), Vec::new()), |position| Outcome::Found(id, position)))
    });
    Errand::reading(job, download)
}

/// The element that decides the colour of a heatmap's cell.
pub fn find_peak(id: SubjectId, block: Block) -> Errand {
    let job = Job::at_once("search", move |control| {
        let found =
            verified(&block.tensor(), control, |cell| locate(cell, Landmark::LargestDifference, 0, control))?;
        Ok(Outcome::Found(id, block.place(found.unwrap_or(0))))
    });
    Errand::reading(job, 0)
}

pub fn copy_value(subject: &Subject, at: u64) -> Errand {
    let tensor = subject.tensor.clone();
    let job = Job::at_once("copy", move |control| {
        let values =
            verified(&tensor, control, |tensor| tensor.values::<Number>(at.min(tensor.len() - 1), 1))?;
        Ok(Outcome::Copy(values[0].to_string()))
    });
    Errand::reading(job, 0)
}

fn locate(tensor: &Tensor, landmark: Landmark, from: u64, control: &Control) -> Result<Option<u64>> {
    let first = |test: &(dyn Fn(f64) -> bool + Sync)| find::first(tensor, 0..tensor.len(), control, test);
    if landmark == Landmark::NextNonFinite {
        let within = |range| find::first(tensor, range, control, |value| !value.is_finite());
        let next = (from + 1).min(tensor.len());
        return within(next..tensor.len())?.map_or_else(|| within(0..next), |found| Ok(Some(found)));
    }
    let found = moments(tensor, control)?;
    match landmark {
        Landmark::LargestDifference if found.non_finite() > 0 => first(&|value| !value.is_finite()),
        _ if found.finite == 0 => Ok(None),
        Landmark::Least => first(&|value| value == found.min),
        Landmark::Greatest => first(&|value| value == found.max),
        _ => first(&|value| value.abs() == found.largest_magnitude()),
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
