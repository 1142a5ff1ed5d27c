//! Writes one tensor as text or npy. Values are formatted on all cores and written in order.

use std::ops::Range;

use rayon::prelude::*;

use super::short_floats::{ShortFloats, is_short};
use crate::analysis::find;
use crate::codec::{self, Digits, Element, Number, Overflow, Precision};
use crate::compute::control::Control;
use crate::display::human;
use crate::dtype::DType;
use crate::error::{Remedy, Result, bail, refuse};
use crate::format::npy;
use crate::shape;
use crate::tensor::{Span, Tensor};

/// Values that one thread formats at a time.
const CHUNK: u64 = 1 << 13;
/// This and `MOST_THREADS` limit how much formatted text can be waiting to be written.
const CHUNKS_A_THREAD: u64 = 16;
const MOST_THREADS: usize = 16;
/// How many values are formatted before their text is copied to the output.
const GROUP: usize = 32;
/// The usual length in bytes of an F32 as text, with its separator.
const USUAL_CELL: usize = 14;
/// The magic, the version and the length that come before the text of an npy header.
const NPY_PREFIX: usize = 10;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum ArrayLayout {
    Flat,
    /// A matrix as text, with the maximum numbers of rows and columns to show. Zero means no limit.
    Matrix(u64, u64),
    Separated(u8),
    Npy,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum ValueType {
    /// F32, or F64 where that would lose digits
    Float,
    /// I32, truncated toward zero
    Int,
    /// I8, truncated toward zero
    Int8,
}

pub struct ArrayOutput {
    tensor: Tensor,
    /// The type that values are written as.
    dtype: DType,
    /// Whether values may have to be truncated to fit `dtype`.
    truncates: bool,
    /// What follows a value inside a row; `None` for binary.
    separator: Option<u8>,
    preamble: Vec<u8>,
}

fn written_type(tensor: &Tensor, value_type: Option<ValueType>) -> Result<DType> {
    let Some(value_type) = value_type else { return Ok(npy::nearest_type(tensor.dtype())) };
    if tensor.dtype() == DType::C64 {
        bail!("its values are complex, so they can only be written as they are");
    }
    Ok(match value_type {
        ValueType::Float if tensor.precision() == Precision::Single => DType::F32,
        ValueType::Float => DType::F64,
        ValueType::Int => DType::I32,
        ValueType::Int8 => DType::I8,
    })
}

impl ArrayOutput {
    pub fn new(mut tensor: Tensor, layout: ArrayLayout, value_type: Option<ValueType>) -> Result<Self> {
        let dtype = written_type(&tensor, value_type)?;
        let (separator, preamble) = match (layout, tensor.shape()) {
            (ArrayLayout::Flat, _) => (Some(b'\n'), Vec::new()),
            (ArrayLayout::Separated(separator), _) => (Some(separator), Vec::new()),
            (ArrayLayout::Npy, shape) => (None, npy::header(dtype, shape)),
            (ArrayLayout::Matrix(most_rows, most_columns), &[rows, columns]) => {
                let capped = |len: u64, most| if most == 0 { len } else { len.min(most) };
                let height = capped(rows, most_rows);
                let width = capped(columns, most_columns);
                tensor = tensor.sliced(&[Span::range(0..height), Span::range(0..width)]);
                let comment = format!("# shape: {rows}x{columns}, showing: {height}x{width}\n");
                (Some(b' '), if (height, width) == (rows, columns) { Vec::new() } else { comment.into() })
            }
            (ArrayLayout::Matrix(..), shape) => {
                refuse!(
                    Remedy::Slice,
                    "a matrix has two dimensions, and this shape is {}",
                    human::shape(shape)
                )
            }
        };
        let truncates = value_type.is_some() && dtype.is_integral();
        Ok(Self { tensor, dtype, truncates, separator, preamble })
    }

    pub fn is_binary(&self) -> bool {
        self.separator.is_none()
    }

    pub fn tensor(&self) -> &Tensor {
        &self.tensor
    }

    /// Returns the first lines as they will be written, and the estimated size of the whole output in bytes.
    pub fn sample(&self, most_lines: u64) -> Result<(Vec<String>, u64)> {
        const VALUES_A_LINE: u64 = 64;
        /// How many values are formatted to estimate the size of the output.
        const VALUES_COUNTED: u64 = 4096;
        let len = self.tensor.len();
        let Some(separator) = self.separator else {
            let header = String::from_utf8_lossy(&self.preamble[NPY_PREFIX..]).trim_end().into();
            return Ok((vec![header], self.preamble.len() as u64 + self.dtype.bytes_for(len)));
        };
        let width = if separator == b'\n' { 1 } else { shape::as_table(self.tensor.shape()).1.max(1) };
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim_end().replace('\t', "  ");
        let mut lines = Vec::new();
        if !self.preamble.is_empty() {
            lines.push(text(&self.preamble));
        }
        let rows = (most_lines as usize).saturating_sub(lines.len());
        for start in (0..len).step_by(width as usize).take(rows) {
            lines.push(text(&self.chunk(start..start + width.min(VALUES_A_LINE))?));
        }
        let counted = len.min(VALUES_COUNTED);
        let per_value = self.chunk(0..counted)?.len() as f64 / counted.max(1) as f64;
        Ok((lines, self.preamble.len() as u64 + (per_value * len as f64) as u64))
    }

    pub fn write(&self, control: &Control, sink: &mut (dyn FnMut(&[u8]) -> Result<()> + Send)) -> Result<()> {
        self.require_fit(control)?;
        let len = self.tensor.len();
        let batch = CHUNK * CHUNKS_A_THREAD * rayon::current_num_threads().min(MOST_THREADS) as u64;
        let mut write_all = |chunks: &[Vec<u8>]| -> Result<()> {
            for chunk in chunks {
                sink(chunk)?;
            }
            Ok(())
        };
        // Each batch is formatted while the one before it is written.
        let mut ready = vec![self.preamble.clone()];
        for start in (0..len).step_by(batch as usize) {
            control.check()?;
            let end = len.min(start + batch);
            let chunk = |first: u64| self.chunk(first..end.min(first + CHUNK));
            let firsts: Vec<u64> = (start..end).step_by(CHUNK as usize).collect();
            let (written, next) = rayon::join(
                || write_all(&ready),
                || firsts.into_par_iter().map(chunk).collect::<Result<_>>(),
            );
            written?;
            ready = next?;
            // What reaches a pipe cannot be taken back, so it is verified first.
            self.tensor.verify()?;
            control.advance(self.tensor.bytes_of(end - start));
        }
        write_all(&ready)
    }

    fn require_fit(&self, control: &Control) -> Result<()> {
        let Some((least, most)) = self.dtype.integer_range().filter(|_| self.truncates) else {
            return Ok(());
        };
        // Truncation brings a value that is less than 1 outside back in.
        let below = least as f64 - 1.0;
        let above = most as f64 + 1.0;
        let is_misfit = |value: f64| !((value > below) & (value < above));
        let Some(at) = find::first(&self.tensor, 0..self.tensor.len(), control, is_misfit)? else {
            return Ok(());
        };
        let value = self.tensor.values::<Number>(at, 1)?[0];
        let index = shape::unravel(self.tensor.shape(), at);
        bail!("the value {value} at {} is outside {least} to {most}", human::index(&index))
    }

    /// Returns the encoded bytes of the values in `range`.
    fn chunk(&self, range: Range<u64>) -> Result<Vec<u8>> {
        if self.truncates {
            self.encode(range, |value: f64| Number::Integer((value as i32).into()))
        } else if self.dtype.is_integral() || self.dtype == DType::C64 {
            self.encode(range, |value: Number| value)
        } else if self.tensor.precision() == Precision::Single {
            self.encode(range, |value: f32| value)
        } else {
            self.encode(range, |value: f64| value)
        }
    }

    fn encode<T: Element, U: Element>(&self, range: Range<u64>, convert: impl Fn(T) -> U) -> Result<Vec<u8>> {
        let count = (range.end - range.start) as usize;
        let values: Vec<U> = self.tensor.values(range.start, count)?.into_iter().map(convert).collect();
        let Some(separator) = self.separator else {
            let mut bytes = vec![0; self.dtype.bytes_for(count as u64) as usize];
            codec::encode(self.dtype.into(), &values, Overflow::Inf, &mut bytes);
            return Ok(bytes);
        };
        let width = shape::as_table(self.tensor.shape()).1.max(1);
        let mut text = Vec::with_capacity(count * USUAL_CELL);
        let mut column = range.start % width;
        let mut end_cell = |text: &mut Vec<u8>| {
            column = if column + 1 == width { 0 } else { column + 1 };
            text.push(if column == 0 { b'\n' } else { separator });
        };
        if let Some(singles) =
            U::singles(&values).filter(|singles| singles.iter().take(GROUP).all(|&value| is_short(value)))
        {
            ShortFloats::with(|table| {
                for &value in singles {
                    table.write(value, &mut text);
                    end_cell(&mut text);
                }
            });
            return Ok(text);
        }
        // Copying digits that were only just written stalls the processor, so several are written first.
        let mut room: [Digits; GROUP] = Default::default();
        for group in values.chunks(GROUP) {
            let mut cells = [""; GROUP];
            for ((cell, digits), value) in cells.iter_mut().zip(&mut room).zip(group) {
                *cell = value.to_number().text(digits);
            }
            for cell in &cells[..group.len()] {
                text.extend_from_slice(cell.as_bytes());
                end_cell(&mut text);
            }
        }
        Ok(text)
    }
}
