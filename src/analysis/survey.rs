//! One scan of a whole model: statistics for each tensor, and what is wrong with its values.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use rayon::prelude::*;

use super::moments::Moments;
use super::{as_real, find};
use crate::checkpoint::{Checkpoint, is_marker};
use crate::codec::Element;
use crate::control::Control;
use crate::error::{About, Result};
use crate::format::{Code, Problem};
use crate::human::{self, counted};
use crate::shape;
use crate::simd::Real;
use crate::tensor::{LEAF, Scanner, Tensor, stretches};

/// Zero rows that are listed by index; the rest are counted.
const LISTED_ROWS: usize = 4096;

pub struct Surveyed {
    pub moments: Moments,
    pub problems: Vec<Problem>,
}

/// It can be read while it is being filled.
pub struct Survey {
    pub checkpoint: Arc<Checkpoint>,
    results: Vec<OnceLock<Surveyed>>,
    filled: AtomicUsize,
}

impl Survey {
    pub fn new(checkpoint: Arc<Checkpoint>) -> Self {
        Self {
            results: checkpoint.entries.iter().map(|_| OnceLock::new()).collect(),
            filled: 0.into(),
            checkpoint,
        }
    }

    /// Scans every tensor that has values.
    pub fn run(&self, control: &Control) -> Result<()> {
        let checkpoint = &self.checkpoint;
        let readable =
            || checkpoint.entries.par_iter().enumerate().filter(|(_, entry)| entry.fault.is_none());
        control.expect(readable().map(|(_, entry)| entry.bytes).sum());
        readable().try_for_each(|(index, entry)| {
            let tensor = checkpoint.tensor(index)?;
            let scanned = as_real!(tensor, scan(&tensor, control)).about(checkpoint.describe(index))?;
            let problems = scanned.problems(&entry.name, &tensor);
            self.results[index].get_or_init(|| Surveyed { moments: scanned.moments, problems });
            self.filled.fetch_add(1, Ordering::Relaxed);
            Ok::<_, crate::error::Error>(())
        })?;
        checkpoint.verify()
    }

    pub fn get(&self, entry: usize) -> Option<&Surveyed> {
        self.results[entry].get()
    }

    /// Tensors scanned so far.
    pub fn filled(&self) -> usize {
        self.filled.load(Ordering::Relaxed)
    }

    /// Such as `2 errors and 1 warning; 272 tensors checked`.
    pub fn verdict(&self) -> String {
        let problems = self.problems();
        let errors = problems.iter().filter(|problem| problem.is_error()).count();
        let found = match (errors, problems.len() - errors) {
            (0, 0) => "no problems".into(),
            (0, warnings) => format!("no errors and {}", counted(warnings, "warning")),
            (_, 0) => counted(errors, "error"),
            (_, warnings) => format!("{} and {}", counted(errors, "error"), counted(warnings, "warning")),
        };
        let all = self.checkpoint.entries.len();
        let part = if self.filled() < all { format!("{} of ", self.filled()) } else { String::new() };
        format!("{found}; {part}{} checked", counted(all, "tensor"))
    }

    /// The problems of the headers and of the values, errors first.
    pub fn problems(&self) -> Vec<&Problem> {
        let found = self
            .checkpoint
            .by_name()
            .iter()
            .filter_map(|&entry| self.get(entry))
            .flat_map(|result| &result.problems);
        let mut problems: Vec<&Problem> = self.checkpoint.problems.iter().chain(found).collect();
        problems.sort_by_key(|problem| (problem.severity, problem.code));
        problems
    }
}

#[derive(Default)]
struct Scanned {
    moments: Moments,
    first_nan: Option<u64>,
    first_inf: Option<u64>,
    /// Indices along the first dimension that hold a NaN, for a stack of matrices.
    nan_slices: Vec<u64>,
    zero_rows: Vec<u64>,
    zero_row_count: u64,
}

/// The length of a row: for a convolution, a whole filter. `None` where zero rows would mean nothing.
fn row_len(tensor: &Tensor) -> Option<u64> {
    let len = match *tensor.shape() {
        [_, columns] => columns,
        [_, _, columns] if columns >= 32 => columns,
        [_, ref filter @ ..] => shape::len(filter),
        [] => 0,
    };
    (len > 1 && !tensor.dtype().is_integral()).then_some(len)
}

fn scan<F: Real + Element>(tensor: &Tensor, control: &Control) -> Result<Scanned> {
    let slice_len = (tensor.shape().len() == 3).then(|| shape::len(&tensor.shape()[1..]));
    let row_len = row_len(tensor);
    let leaf = |range: Range<u64>| {
        let (mut all, mut scanner) = (Scanned::default(), Scanner::new(tensor, range.end));
        for stretch in stretches(range) {
            let before = all.moments;
            let visit = |start, run: &[F]| {
                row_len.map_or(Ok(()), |len| all.note_zero_rows(tensor, start, run, len, control))
            };
            let moments = Moments::of(scanner.at(&stretch), stretch.clone(), &before, visit)?;
            all.moments = before.merge(moments);
            if moments.non_finite() > 0 {
                let values = tensor.values::<F>(stretch.start, (stretch.end - stretch.start) as usize)?;
                all.note_non_finite(stretch.start, &values, slice_len);
            }
        }
        Ok(all)
    };
    tensor.fold(LEAF, control, leaf, Scanned::merge)
}

impl Scanned {
    /// A row belongs to the run that it starts in, which reads on if it must.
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
                self.zero_rows.extend((self.zero_rows.len() < LISTED_ROWS).then_some(first / row_len));
            }
        }
        Ok(())
    }

    fn note_non_finite<F: Element>(&mut self, start: u64, run: &[F], slice_len: Option<u64>) {
        for (position, value) in (start..).zip(run) {
            if value.to_f64().is_infinite() {
                self.first_inf.get_or_insert(position);
            } else if value.to_f64().is_nan() {
                self.first_nan.get_or_insert(position);
                let is_new =
                    |len: &u64| self.nan_slices.last().is_none_or(|last| position >= (last + 1) * len);
                self.nan_slices.extend(slice_len.filter(is_new).map(|len| position / len));
            }
        }
    }

    fn merge(mut self, later: Self) -> Self {
        let last = self.nan_slices.last().copied();
        self.nan_slices.extend(later.nan_slices.into_iter().filter(|&slice| Some(slice) != last));
        self.zero_rows.extend(later.zero_rows.into_iter().take(LISTED_ROWS - self.zero_rows.len()));
        Self {
            moments: self.moments.merge(later.moments),
            first_nan: self.first_nan.or(later.first_nan),
            first_inf: self.first_inf.or(later.first_inf),
            zero_row_count: self.zero_row_count + later.zero_row_count,
            ..self
        }
    }

    fn problems(&self, name: &str, tensor: &Tensor) -> Vec<Problem> {
        let shape = tensor.shape();
        let at = |problem: Problem, first: u64, count| Problem {
            index: Some(shape::unravel(shape, first)),
            count: Some(count),
            ..problem
        };
        let first_at = |first| human::index(&shape::unravel(shape, first));
        let mut problems = Vec::new();
        if let Some(first) = self.first_nan {
            let mut message =
                format!("{}, the first at {}", counted(self.moments.nan, "NaN value"), first_at(first));
            if !self.nan_slices.is_empty() {
                let noun = if name.contains("exp") { "expert" } else { "slice" };
                message += &format!(
                    "; in {} of {}: {}",
                    counted(self.nan_slices.len(), noun),
                    shape[0],
                    human::some_of(self.nan_slices.iter(), 8)
                );
            }
            problems.push(at(Problem::error(Code::Nan, message), first, self.moments.nan));
        }
        if let Some(first) = self.first_inf {
            let message =
                format!("{}, the first at {}", counted(self.moments.inf, "infinite value"), first_at(first));
            problems.push(at(Problem::warning(Code::Inf, message), first, self.moments.inf));
        }
        if tensor.is_empty() && !is_marker(name) {
            problems.push(Problem::warning(
                Code::Empty,
                format!("it has no values: its shape is {}", human::shape(shape)),
            ));
        } else if tensor.len() > 1 && self.moments.zeros == tensor.len() {
            problems.push(Problem::warning(
                Code::AllZero,
                format!("all {} are zero", counted(tensor.len(), "value")),
            ));
        } else if let (Some(&first), Some(row_len)) = (self.zero_rows.first(), row_len(tensor)) {
            let more = if self.zero_row_count > 8 { " …" } else { "" };
            let (count, rows) = (human::grouped(self.zero_row_count), counted(tensor.len() / row_len, "row"));
            let message = format!(
                "all zero in {count} of {rows}: {}{more}",
                human::joined(self.zero_rows.iter().take(8), ", ")
            );
            let problem =
                Problem { rows: self.zero_rows.clone(), ..Problem::warning(Code::ZeroRows, message) };
            problems.push(at(problem, first * row_len, self.zero_row_count));
        }
        problems.into_iter().map(|problem| problem.of(name)).collect()
    }
}
