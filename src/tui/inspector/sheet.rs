//! How a tensor of any rank is laid out as rows of cells, and how a value fits in a cell.

use std::ops::Range;

use crate::codec::{Element, Number};
use crate::display::human::{self, significant};
use crate::dtype::DType;
use crate::shape;

/// A vector wraps at one of these, so that its row labels are round numbers.
const ROUND_WIDTHS: [u64; 5] = [20, 10, 5, 4, 2];

/// A tensor laid out as a matrix. The last dimension runs across and all others down. A vector is wrapped.
pub struct MatrixShape<'a> {
    pub rows: u64,
    pub columns: u64,
    pub len: u64,
    /// The dimensions that run down; none for a vector.
    leading: &'a [u64],
}

impl<'a> MatrixShape<'a> {
    /// Lays out `shape`. `fit` is the number of cells that fit in a row, which decides where a vector wraps.
    pub fn new(shape: &'a [u64], fit: usize) -> Self {
        // A 1×1 convolution is a matrix.
        let shape = &shape[..shape.iter().rposition(|&dim| dim != 1).map_or(0, |last| last + 1)];
        let len = shape::len(shape);
        match shape.split_last() {
            Some((&columns, leading)) if shape::len(leading) > 1 => {
                Self { rows: shape::len(leading), columns, len, leading }
            }
            _ => {
                let round = ROUND_WIDTHS.into_iter().find(|&columns| columns <= fit as u64);
                let columns = round.unwrap_or(1).min(len.max(1));
                Self { rows: len.div_ceil(columns), columns, len, leading: &[] }
            }
        }
    }

    pub fn is_wrapped(&self) -> bool {
        self.leading.is_empty()
    }

    /// Returns the number of rows in one 2-D slice.
    pub fn slice_rows(&self) -> u64 {
        self.leading.last().copied().unwrap_or(1)
    }

    pub fn row_label(&self, row: u64) -> String {
        if self.is_wrapped() {
            (row * self.columns).to_string()
        } else {
            human::joined(shape::unravel(self.leading, row), ",")
        }
    }

    pub fn column_label(&self, column: u64) -> String {
        format!("{}{column}", if self.is_wrapped() { "+" } else { "" })
    }

    pub fn positions(&self, row: u64, columns: &Range<u64>) -> Range<u64> {
        (row * self.columns + columns.start).min(self.len)..(row * self.columns + columns.end).min(self.len)
    }
}

/// Returns position `at` moved by `by` slices, or `at` itself if there is no such slice.
pub fn in_other_slice(at: u64, by: i64, slice_len: u64, len: u64) -> u64 {
    at.checked_add_signed(by * slice_len as i64).filter(|&to| to < len).unwrap_or(at)
}

/// Returns the width of a cell for a value of `dtype`, including the space before it.
pub fn cell_width(dtype: DType) -> u16 {
    match dtype.integer_range() {
        Some((least, most)) => least.to_string().len().max(most.to_string().len()).max(5) as u16 + 1,
        None if dtype == DType::C64 => 20,
        None => 10,
    }
}

/// Formats `number` for a cell. Floats get a number of decimals chosen from `largest`, so that columns line up.
pub fn cell_text(number: Number, largest: f64) -> String {
    match number {
        Number::Integer(_) => number.to_string(),
        Number::Complex(real, imaginary) => {
            let sign = if imaginary < 0.0 { '-' } else { '+' };
            format!("{}{sign}{}j", significant(real.into(), 3), significant(imaginary.abs().into(), 3))
        }
        _ => float_text(number.to_f64(), largest),
    }
}

fn float_text(value: f64, largest: f64) -> String {
    let decimals: i32 = match largest {
        0.01..10.0 => 4,
        10.0..1000.0 => 2,
        // An exponent of three digits takes the room of a digit.
        _ if (1e-99..1e99).contains(&value.abs()) => return significant(value, 3),
        _ => return significant(value, 2),
    };
    let shows_in_decimals = value.is_finite() && value.abs() >= 10f64.powi(-decimals);
    if shows_in_decimals { format!("{value:.*}", decimals as usize) } else { significant(value, 2) }
}
