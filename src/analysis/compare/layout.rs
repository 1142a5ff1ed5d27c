//! Tensors as lists of lines, and the views that put some lines of one beside some of another.
//!
//! A line is a row, a column, or the run along any other axis. Renaming, transposing, permuting, fusing,
//! splitting, interleaving and stacking all leave lines whole, and only change where they lie.

use std::sync::Arc;

use crate::codec::{Element, Number};
use crate::error::Result;
use crate::shape::{self, Shape};
use crate::tensor::{Compute, Span, Tensor};

/// A tensor read as `outer × len × inner`. Its lines hold `len` values, and are numbered in row-major order
/// of the other two.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct LineAxis {
    /// This field comes first so that rows sort before columns.
    pub inner: u64,
    pub outer: u64,
    pub len: u64,
}

impl LineAxis {
    pub fn along(shape: &[u64], dimension: usize) -> Self {
        Self {
            outer: shape::len(&shape[..dimension]),
            len: shape[dimension],
            inner: shape::len(&shape[dimension + 1..]),
        }
    }

    pub fn rows(count: u64, len: u64) -> Self {
        Self { outer: count, len, inner: 1 }
    }

    pub fn count(self) -> u64 {
        self.outer * self.inner
    }

    pub fn is_rows(self) -> bool {
        self.inner == 1
    }
}

/// An ordered list of line numbers.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) enum LineNumbers {
    Even { start: u64, step: u64, count: u64 },
    Listed(Arc<[u32]>),
}

impl LineNumbers {
    pub fn range(start: u64, count: u64) -> Self {
        Self::Even { start, step: 1, count }
    }

    /// Stores `lines` as an evenly spaced range if possible, so that equal lists compare as equal.
    pub fn of(lines: Vec<u32>) -> Self {
        let step = match lines[..] {
            [first, second, ..] => i64::from(second) - i64::from(first),
            _ => 1,
        };
        let is_even = lines.windows(2).all(|two| i64::from(two[1]) - i64::from(two[0]) == step);
        match lines.first() {
            Some(&start) if is_even && step > 0 => {
                Self::Even { start: start.into(), step: step as u64, count: lines.len() as u64 }
            }
            _ => Self::Listed(lines.into()),
        }
    }

    pub fn count(&self) -> u64 {
        match self {
            Self::Even { count, .. } => *count,
            Self::Listed(lines) => lines.len() as u64,
        }
    }

    pub fn at(&self, place: u64) -> u64 {
        match self {
            Self::Even { start, step, .. } => start + step * place,
            Self::Listed(lines) => lines[place as usize].into(),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = u64> {
        (0..self.count()).map(|place| self.at(place))
    }
}

/// Some lines of one tensor.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct Lines {
    pub axis: LineAxis,
    pub picks: LineNumbers,
}

impl Lines {
    pub fn all(axis: LineAxis) -> Self {
        Self { axis, picks: LineNumbers::range(0, axis.count()) }
    }

    /// Treats a whole tensor of `len` values as one line.
    pub fn flat(len: u64) -> Self {
        Self::all(LineAxis::rows(1, len))
    }

    /// Returns whether every line is picked, in any order.
    pub fn is_whole(&self) -> bool {
        self.picks.count() == self.axis.count()
    }

    /// Returns whether every line is picked, in its original order.
    pub fn is_all(&self) -> bool {
        self.picks == LineNumbers::range(0, self.axis.count())
    }

    pub fn elements(&self) -> u64 {
        self.picks.count() * self.axis.len
    }

    /// Returns how many of the picked lines lie side by side when they keep their stored direction. It is 1 for rows.
    fn abreast(&self) -> u64 {
        let count = self.picks.count();
        if count.is_multiple_of(self.axis.inner) {
            self.axis.inner
        } else if self.axis.outer == 1 {
            count
        } else {
            1
        }
    }

    /// Returns a shape for the picked lines of a tensor of `whole`, in the direction that they are stored in.
    pub fn shape_in(&self, whole: &[u64]) -> Shape {
        if self.is_whole() {
            return whole.into();
        }
        let dimensions = [self.picks.count() / self.abreast(), self.axis.len, self.abreast()];
        dimensions.into_iter().filter(|&len| len != 1).collect()
    }

    /// Returns the picked lines of `tensor`, in the direction that they are stored in.
    pub fn view(&self, tensor: &Tensor) -> Tensor {
        self.view_abreast(tensor, self.abreast()).reshaped(&self.shape_in(tensor.shape()))
    }

    /// Returns the picked lines of `tensor` as the columns of matrices that are `abreast` wide. With 1, the lines are
    /// rows.
    pub fn view_abreast(&self, tensor: &Tensor, abreast: u64) -> Tensor {
        let LineAxis { outer, len, inner } = self.axis;
        let count = self.picks.count();
        let whole = tensor.reshaped(&[outer, len, inner]);
        let rows = match self.as_slice() {
            Some([down, across]) => {
                let part = whole.sliced(&[down, Span::range(0..len), across]);
                if part.shape()[2] == abreast {
                    return part;
                }
                part.transposed()
            }
            None => {
                let picked = PickedRows { rows: whole.transposed(), len, picks: self.picks.clone() };
                Tensor::computed(&[count, len], tensor.dtype(), tensor.bytes_of(count * len), picked)
            }
        };
        rows.reshaped(&[count / abreast, abreast, len]).transposed()
    }

    /// Returns the picks as spans of the outer and the inner axis, where they are that simple.
    fn as_slice(&self) -> Option<[Span; 2]> {
        let LineNumbers::Even { start, step, count } = self.picks else { return None };
        let LineAxis { outer, inner, .. } = self.axis;
        let stepping = Span::stepping(start..start + (count - 1) * step + 1, step);
        if inner == 1 {
            Some([stepping, Span::range(0..1)])
        } else if outer == 1 {
            Some([Span::range(0..1), stepping])
        } else if step == 1 && start.is_multiple_of(inner) && count.is_multiple_of(inner) {
            Some([Span::range(start / inner..(start + count) / inner), Span::range(0..inner)])
        } else if inner.is_multiple_of(step) && start < step && count * step == outer * inner {
            Some([Span::range(0..outer), Span::stepping(start..inner, step)])
        } else {
            None
        }
    }
}

/// Lines of A, and the lines of B that hold the same values, in the same order.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct Layout(pub [Lines; 2]);

impl Layout {
    /// Returns the layout of two tensors of `len` values that are both read as stored.
    pub fn plain(len: u64) -> Self {
        Self([Lines::flat(len), Lines::flat(len)])
    }

    /// Returns a layout with `own` on side `which`, and `other` on the opposite side.
    pub fn placing(which: usize, own: Lines, other: Lines) -> Self {
        Self(if which == 0 { [own, other] } else { [other, own] })
    }

    /// Returns the canonical form of a layout that could be stated by rows or by columns, so that layouts of
    /// different layers can be compared.
    pub fn normalized(self) -> Self {
        let [a, b] = &self.0;
        if !a.is_all() || !b.is_all() {
            return self;
        }
        if a.axis == b.axis {
            return Self::plain(a.elements());
        }
        if a.axis.is_rows() && !b.axis.is_rows() {
            let LineAxis { outer, len, inner } = b.axis;
            let columns = LineAxis { outer, len: inner, inner: len };
            return Self([Lines::all(columns), Lines::all(LineAxis::rows(outer * len, inner))]);
        }
        self
    }

    /// Returns the common layout in which side `anchor`, of shape `whole`, is read in storage order.
    pub fn frame(&self, anchor: usize, whole: &[u64]) -> CommonLayout {
        CommonLayout { abreast: self.0[anchor].abreast(), shape: self.0[anchor].shape_in(whole) }
    }
}

/// The arrangement that both sides of a pair are given.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct CommonLayout {
    abreast: u64,
    shape: Shape,
}

impl CommonLayout {
    pub fn view(&self, lines: &Lines, tensor: &Tensor) -> Tensor {
        lines.view_abreast(tensor, self.abreast).reshaped(&self.shape)
    }

    /// Returns whether [`Self::view`] would give a tensor of `shape` back as it is.
    pub fn leaves_alone(&self, lines: &Lines, shape: &[u64]) -> bool {
        lines.is_all() && lines.axis.inner == self.abreast && *self.shape == *shape
    }
}

/// Rows of `len` values, in the order of `picks`.
struct PickedRows {
    rows: Tensor,
    len: u64,
    picks: LineNumbers,
}

impl PickedRows {
    fn fill<T: Element>(&self, start: u64, mut out: &mut [T]) -> Result<()> {
        let mut place = start / self.len;
        let mut column = start % self.len;
        while !out.is_empty() {
            let (here, rest) = out.split_at_mut((self.len - column).min(out.len() as u64) as usize);
            self.rows.read(self.picks.at(place) * self.len + column, here)?;
            out = rest;
            place += 1;
            column = 0;
        }
        Ok(())
    }
}

impl Compute for PickedRows {
    fn read(&self, start: u64, out: &mut [f32]) -> Result<()> {
        self.fill(start, out)
    }

    fn read_exact(&self, start: u64, out: &mut [Number]) -> Result<()> {
        self.fill(start, out)
    }

    fn inputs(&self) -> Vec<&Tensor> {
        vec![&self.rows]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_way_to_view_lines_agrees_with_plain_indexing() {
        let shape = [4, 3, 6];
        let values: Vec<f32> = (0..72).map(|at| at as f32).collect();
        let tensor = Tensor::of_values(&shape, &values);
        for axis in (0..3).map(|dimension| LineAxis::along(&shape, dimension)) {
            let choices = [
                LineNumbers::range(0, axis.count()),
                LineNumbers::range(6, 6),
                LineNumbers::range(1, 4),
                LineNumbers::Even { start: 1, step: 2, count: axis.count() / 2 },
                LineNumbers::of(vec![7, 0, 3, 11]),
            ];
            for picks in choices {
                let lines = Lines { axis, picks };
                let count = lines.picks.count();
                for abreast in (1..=count).filter(|&abreast| count.is_multiple_of(abreast)) {
                    let got = lines.view_abreast(&tensor, abreast);
                    let got = got.values::<f32>(0, lines.elements() as usize).unwrap();
                    for (place, line) in (0..).zip(lines.picks.iter()) {
                        for at in 0..axis.len {
                            let from = (line / axis.inner * axis.len + at) * axis.inner + line % axis.inner;
                            let to = (place / abreast * axis.len + at) * abreast + place % abreast;
                            assert_eq!(got[to as usize], from as f32, "{lines:?} by {abreast}");
                        }
                    }
                }
            }
        }
    }
}
