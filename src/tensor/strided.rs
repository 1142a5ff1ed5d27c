//! Views that pick and reorder elements: slices and permutations of axes.

use std::sync::Arc;

use smallvec::SmallVec;

use super::{Span, Tensor, View, by_rows};
use crate::codec::Element;
use crate::error::Result;
use crate::shape::{self, Shape};

#[derive(Clone, Copy)]
struct Axis {
    len: u64,
    stride: u64,
}

pub(super) struct Strided {
    pub base: Tensor,
    offset: u64,
    /// Innermost first.
    outer: SmallVec<[Axis; 4]>,
    inner: Axis,
}

impl Strided {
    pub fn read<T: Element>(&self, start: u64, out: &mut [T]) -> Result<()> {
        by_rows(start, self.inner.len, out, |mut row, column, out| {
            let mut position = self.offset + column * self.inner.stride;
            for axis in &self.outer {
                position += row % axis.len * axis.stride;
                row /= axis.len;
            }
            self.base.gather(position, self.inner.stride, out)
        })
    }
}

impl Tensor {
    /// Axis `i` of the result is axis `order[i]` of `self`.
    pub fn permuted(&self, order: &[usize]) -> Self {
        let strides = shape::strides(&self.shape);
        let axes: Vec<Axis> =
            order.iter().map(|&axis| Axis { len: self.shape[axis], stride: strides[axis] }).collect();
        self.strided(0, &axes)
    }

    /// The elements of `self` that lie `strides` apart along each axis of `shape`. They must all be in range.
    pub fn with_strides(&self, shape: &[u64], strides: &[u64]) -> Self {
        let axes: Vec<Axis> = shape.iter().zip(strides).map(|(&len, &stride)| Axis { len, stride }).collect();
        self.strided(0, &axes)
    }

    /// With its last two axes swapped; itself when it has fewer.
    pub fn transposed(&self) -> Self {
        let mut order: Vec<usize> = (0..self.shape.len()).collect();
        if let [.., rows, columns] = &mut order[..] {
            std::mem::swap(rows, columns);
        }
        self.permuted(&order)
    }

    /// `spans`, which must be in range, of the leading axes, and all of the others.
    pub fn sliced(&self, spans: &[Span]) -> Self {
        let strides = shape::strides(&self.shape);
        let whole = self.shape[spans.len()..].iter().map(|&len| Span::range(0..len));
        let (mut offset, mut axes) = (0, Vec::new());
        for (span, stride) in spans.iter().copied().chain(whole).zip(strides) {
            offset += span.start * stride;
            axes.extend(span.len.map(|len| Axis { len, stride: stride * span.step }));
        }
        self.strided(offset, &axes)
    }

    fn strided(&self, offset: u64, axes: &[Axis]) -> Self {
        let shape: Shape = axes.iter().map(|axis| axis.len).collect();
        let len = shape::len(&shape);
        // Fewer, longer axes mean longer reads.
        let mut merged = SmallVec::<[Axis; 4]>::new();
        for &axis in axes.iter().rev().filter(|axis| axis.len != 1) {
            match merged.last_mut() {
                Some(inner) if inner.len * inner.stride == axis.stride => inner.len *= axis.len,
                _ => merged.push(axis),
            }
        }
        let inner = if merged.is_empty() { Axis { len: 1, stride: 1 } } else { merged.remove(0) };
        if merged.is_empty() && inner.stride == 1 && len > 0 {
            if len == self.len {
                return self.reshaped(&shape);
            } else if let Some(part) = self.as_stored().and_then(|stored| stored.part(offset..offset + len)) {
                return Self::stored(&shape, part);
            }
        }
        let view = View::Strided(Arc::new(Strided { base: self.clone(), offset, outer: merged, inner }));
        Self::new(&shape, self.dtype, self.bytes_of(len), view)
    }
}
