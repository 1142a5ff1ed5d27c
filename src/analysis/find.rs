//! Where, and how often, values pass a test.

use std::ops::Range;

use super::as_real;
use crate::codec::Element;
use crate::compute::control::Control;
use crate::compute::simd::vectorized;
use crate::error::Result;
use crate::tensor::{LEAF, RUN, Tensor, fold};

/// Returns the first position in `range` whose value passes `test`.
pub fn first(
    tensor: &Tensor,
    range: Range<u64>,
    control: &Control,
    test: impl Fn(f64) -> bool + Sync,
) -> Result<Option<u64>> {
    fn within<F: Element>(
        tensor: &Tensor,
        range: Range<u64>,
        test: impl Fn(f64) -> bool,
    ) -> Result<Option<u64>> {
        let mut found = None;
        tensor.runs(range, |start, run: &[F]| {
            if found.is_none() && passing(run, &test) > 0 {
                found = run.iter().position(|value| test(value.to_f64())).map(|at| start + at as u64);
            }
            Ok(())
        })?;
        Ok(found)
    }
    // Growing stretches stop soon after an early find, and still fill the cores on a long search.
    let mut start = range.start;
    let mut stretch = RUN as u64;
    while start < range.end {
        let end = range.end.min(start + stretch);
        let leaf = |range| as_real!(tensor, within(tensor, range, &test));
        if let Some(found) = fold(start..end, LEAF, control, &leaf, &Option::or)? {
            return Ok(Some(found));
        }
        start = end;
        stretch *= 2;
    }
    Ok(None)
}

pub fn count(tensor: &Tensor, control: &Control, test: impl Fn(f64) -> bool + Sync) -> Result<u64> {
    fn within<F: Element>(tensor: &Tensor, range: Range<u64>, test: impl Fn(f64) -> bool) -> Result<u64> {
        let mut count = 0;
        tensor.scan(range, |_, run: &[F]| {
            count += u64::from(passing(run, &test));
            Ok(())
        })?;
        Ok(count)
    }
    let tensor = tensor.unordered();
    tensor.fold(LEAF, control, |range| as_real!(tensor, within(&tensor, range, &test)), |a, b| a + b)
}

fn passing<F: Element>(run: &[F], test: impl Fn(f64) -> bool) -> u32 {
    vectorized!(_ => run.iter().map(|value| u32::from(test(value.to_f64()))).sum())
}
