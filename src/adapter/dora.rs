//! DoRA: the adapted weight gives only a direction, and the adapter stores the length of each output's vector.

use std::sync::{Arc, Mutex, PoisonError};

use crate::compute::control::Control;
use crate::display::human;
use crate::dtype::DType;
use crate::error::{Result, bail};
use crate::tensor::{Compute, Tensor, by_rows};

/// Returns `weight` with its rows (or its columns) rescaled to the lengths in `magnitude`.
pub(super) fn with_lengths(weight: Tensor, magnitude: &Tensor, has_inputs_first: bool) -> Result<Tensor> {
    let rows = weight.shape()[0];
    let columns = weight.len() / rows;
    // kohya may keep a length for each input instead, which only the shape tells. In a convolution, an input
    // is as many columns as the kernel has taps.
    let inputs = weight.shape().get(1).copied().filter(|&inputs| inputs > 1);
    let is_by_input = inputs.is_some_and(|inputs| magnitude.shape().starts_with(&[1, inputs]));
    let by_column = has_inputs_first || is_by_input;
    let count = if by_column { inputs.unwrap_or(columns) } else { rows };
    if magnitude.len() != count {
        bail!(
            "its DoRA lengths of {} do not suit a weight of {}",
            human::shape(magnitude.shape()),
            human::shape(weight.shape())
        );
    }
    let scaled = Rescaled {
        weight: weight.clone(),
        magnitude: magnitude.clone(),
        columns,
        by_column,
        factors: Mutex::default(),
    };
    Ok(Tensor::computed(weight.shape(), DType::F32, weight.bytes(), scaled))
}

struct Rescaled {
    weight: Tensor,
    magnitude: Tensor,
    columns: u64,
    by_column: bool,
    /// The multiplier of each row or column. The first reader computes them in one pass over the weight.
    factors: Mutex<Option<Arc<[f32]>>>,
}

impl Rescaled {
    fn factors(&self) -> Result<Arc<[f32]>> {
        let mut known = self.factors.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(factors) = &*known {
            return Ok(factors.clone());
        }
        let lengths = self.magnitude.values::<f32>(0, self.magnitude.len() as usize)?;
        let squares = self.sums_of_squares()?;
        let taps = squares.len() / lengths.len();
        let mut factors = Vec::with_capacity(squares.len());
        for (length, squares) in lengths.iter().zip(squares.chunks(taps)) {
            factors.extend(std::iter::repeat_n(length / squares.iter().sum::<f64>().sqrt() as f32, taps));
        }
        Ok(Arc::clone(known.insert(factors.into())))
    }

    /// Returns the sum of squares of each column if `by_column` is set, and otherwise of each row.
    fn sums_of_squares(&self) -> Result<Vec<f64>> {
        let control = Control::current();
        let mut sums = vec![0.0; if self.by_column { self.columns } else { self.magnitude.len() } as usize];
        let mut run = Vec::new();
        self.weight.runs(0..self.weight.len(), |start, values: &[f32]| {
            control.check()?;
            run.clear();
            run.extend(values.iter().map(|&value| f64::from(value).powi(2)));
            by_rows(start, self.columns, &mut run, |row, column, squares| {
                if self.by_column {
                    for (sum, square) in sums[column as usize..].iter_mut().zip(squares) {
                        *sum += *square;
                    }
                } else {
                    sums[row as usize] += squares.iter().sum::<f64>();
                }
                Ok(())
            })
        })?;
        Ok(sums)
    }
}

impl Compute for Rescaled {
    fn read(&self, start: u64, out: &mut [f32]) -> Result<()> {
        let factors = self.factors()?;
        self.weight.read(start, out)?;
        by_rows(start, self.columns, out, |row, column, values| {
            if self.by_column {
                for (value, factor) in values.iter_mut().zip(&factors[column as usize..]) {
                    *value *= factor;
                }
            } else {
                for value in values {
                    *value *= factors[row as usize];
                }
            }
            Ok(())
        })
    }

    fn inputs(&self) -> Vec<&Tensor> {
        vec![&self.weight, &self.magnitude]
    }
}
