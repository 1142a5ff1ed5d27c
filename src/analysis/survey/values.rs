//! What is wrong with the values of one tensor, from the same pass that gives its statistics.

use std::ops::Range;

use super::place::{count_and_place, located};
use super::{Surveyed, outliers};
use crate::analysis::moments::Moments;
use crate::analysis::rows::{self, extend_runs};
use crate::analysis::spectrum::shape_as_matrix;
use crate::analysis::{as_real, find};
use crate::checkpoint::is_marker;
use crate::codec::Element;
use crate::compute::control::Control;
use crate::compute::simd::Real;
use crate::display::human::{self, counted};
use crate::error::Result;
use crate::format::{Code, Problem};
use crate::shape;
use crate::tensor::{LEAF, Scanner, Tensor, stretches};

/// The most zero rows, and runs of them, that are listed. The rest are only counted.
const LISTED: usize = 4096;
/// The most items that a message names.
const NAMED: usize = 8;

pub(super) fn survey(name: &str, tensor: &Tensor, control: &Control) -> Result<Surveyed> {
    let leaf = |range| as_real!(tensor, scan(tensor, range, control));
    let scanned = tensor.fold(LEAF, control, leaf, Scanned::merge)?;
    let moments = scanned.moments.sharpened(tensor, control)?;
    let found = [
        scanned.nan_problem(name, tensor),
        scanned.inf_problem(name, tensor),
        outliers::problem(name, tensor, &moments, &control.quiet())?,
        scanned.zero_problem(name, tensor),
    ];
    Ok(Surveyed { moments, problems: found.into_iter().flatten().map(|problem| problem.of(name)).collect() })
}

#[derive(Default)]
struct Scanned {
    moments: Moments,
    first_nan: Option<u64>,
    first_inf: Option<u64>,
    /// Indices along the first dimension that hold a NaN, for a stack of matrices.
    nan_slices: Vec<u64>,
    zero_rows: Vec<Range<u64>>,
    zero_row_count: u64,
}

/// Returns the length of a row, which is a whole filter for a convolution, or `None` if zero rows would mean nothing.
fn row_len(tensor: &Tensor) -> Option<u64> {
    let (_, len) = shape_as_matrix(tensor.shape());
    (tensor.shape().len() > 1 && len > 1 && !tensor.dtype().is_integral()).then_some(len)
}

fn scan<F: Real + Element>(tensor: &Tensor, range: Range<u64>, control: &Control) -> Result<Scanned> {
    let slice_len = (tensor.shape().len() == 3).then(|| shape::len(&tensor.shape()[1..]));
    let row_len = row_len(tensor);
    let mut all = Scanned::default();
    let mut scanner = Scanner::new(tensor, range.end);
    for stretch in stretches(range) {
        let before = all.moments;
        let visit = |start, run: &[F]| match row_len {
            Some(len) => all.note_zero_rows(tensor, start, run, len, control),
            None => Ok(()),
        };
        let moments = Moments::of(scanner.at(&stretch), stretch.clone(), &before, visit)?;
        all.moments = before.merge(moments);
        if moments.non_finite() > 0 {
            let values = tensor.values::<F>(stretch.start, (stretch.end - stretch.start) as usize)?;
            all.note_non_finite(stretch.start, &values, slice_len);
        }
    }
    Ok(all)
}

impl Scanned {
    /// Records the zero rows that start in `run`, reading past its end if a row continues there.
    fn note_zero_rows<F: Element>(
        &mut self,
        tensor: &Tensor,
        start: u64,
        run: &[F],
        row_len: u64,
        control: &Control,
    ) -> Result<()> {
        let end = start + run.len() as u64;
        for first in (start.next_multiple_of(row_len)..end).step_by(row_len as usize) {
            let here = &run[(first - start) as usize..((first + row_len).min(end) - start) as usize];
            if here.iter().all(|value| value.is_zero())
                && find::first(tensor, end..first + row_len, control, |value| value != 0.0)?.is_none()
            {
                self.zero_row_count += 1;
                self.list_zero_rows(first / row_len..first / row_len + 1);
            }
        }
        Ok(())
    }

    fn list_zero_rows(&mut self, rows: Range<u64>) {
        extend_runs(&mut self.zero_rows, rows);
        self.zero_rows.truncate(LISTED);
    }

    fn note_non_finite<F: Element>(&mut self, start: u64, run: &[F], slice_len: Option<u64>) {
        for (position, value) in (start..).zip(run) {
            if value.to_f64().is_infinite() {
                self.first_inf.get_or_insert(position);
            } else if value.to_f64().is_nan() {
                self.first_nan.get_or_insert(position);
                if let Some(len) = slice_len
                    && self.nan_slices.last().is_none_or(|last| position >= (last + 1) * len)
                {
                    self.nan_slices.push(position / len);
                }
            }
        }
    }

    fn merge(mut self, later: Self) -> Self {
        let last = self.nan_slices.last().copied();
        self.nan_slices.extend(later.nan_slices.into_iter().filter(|&slice| Some(slice) != last));
        for rows in later.zero_rows {
            self.list_zero_rows(rows);
        }
        Self {
            moments: self.moments.merge(later.moments),
            first_nan: self.first_nan.or(later.first_nan),
            first_inf: self.first_inf.or(later.first_inf),
            zero_row_count: self.zero_row_count + later.zero_row_count,
            ..self
        }
    }

    fn nan_problem(&self, name: &str, tensor: &Tensor) -> Option<Problem> {
        let first = self.first_nan?;
        let mut message = count_and_place(self.moments.nan, "NaN value", tensor, first);
        if !self.nan_slices.is_empty() {
            let slices = counted(
                self.nan_slices.len(),
                if name.contains("expert") || name.contains("_exps") { "expert" } else { "slice" },
            );
            let which = human::some_of(self.nan_slices.iter(), NAMED);
            message += &format!("; in {slices} of {}: {which}", tensor.shape()[0]);
        }
        Some(located(Problem::error(Code::Nan, message), tensor, first, self.moments.nan))
    }

    fn inf_problem(&self, name: &str, tensor: &Tensor) -> Option<Problem> {
        let first = self.first_inf?;
        let message = count_and_place(self.moments.inf, "infinite value", tensor, first);
        // A lone number is often a record, such as the best loss so far, which starts at infinity.
        let may_be_infinite = tensor.shape().is_empty() || self.is_mask(name, tensor);
        let problem = if may_be_infinite { Problem::warning } else { Problem::error };
        Some(located(problem(Code::Inf, message), tensor, first, self.moments.inf))
    }

    /// Returns whether it is a mask by its name, or a buffer that holds only zeros and infinities.
    fn is_mask(&self, name: &str, tensor: &Tensor) -> bool {
        let Moments { zeros, inf, .. } = self.moments;
        let is_additive_mask = tensor.shape().len() > 1 && zeros > 0 && zeros + inf == tensor.len();
        name.ends_with("mask")
            || name.ends_with("masked_bias")
            || is_additive_mask && !name.ends_with("weight")
    }

    fn zero_problem(&self, name: &str, tensor: &Tensor) -> Option<Problem> {
        if tensor.is_empty() && !is_marker(name) {
            let message = format!("it has no values: its shape is {}", human::shape(tensor.shape()));
            return Some(Problem::warning(Code::Empty, message));
        }
        if tensor.len() > 1 && self.moments.zeros == tensor.len() {
            let message = format!("all {} are zero", counted(tensor.len(), "value"));
            return Some(Problem::warning(Code::AllZero, message));
        }
        let row_len = row_len(tensor)?;
        let first = self.zero_rows.first()?.start * row_len;
        let message = format!(
            "all zero in {} of {}: {}",
            human::grouped(self.zero_row_count),
            counted(tensor.len() / row_len, "row"),
            rows::some_runs(&self.zero_rows, NAMED)
        );
        let problem = Problem {
            rows: self.zero_rows.iter().cloned().flatten().take(LISTED).collect(),
            ranges: self.zero_rows.iter().map(|run| [run.start, run.end - 1]).collect(),
            ..Problem::warning(Code::ZeroRows, message)
        };
        Some(located(problem, tensor, first, self.zero_row_count))
    }
}
