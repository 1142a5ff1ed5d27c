//! Views that pick and reorder elements: slices and permutations of axes.

use std::cmp::Reverse;
use std::sync::Arc;

use super::panel::TransposedView;
use super::walk::{StridedAxes, StridedAxis, Walk};
use super::{Span, Tensor, View};
use crate::codec::Element;
use crate::error::Result;
use crate::shape::{self, Shape};

pub(super) struct Strided {
    pub walk: Walk,
    transposed: Option<TransposedView>,
}

impl Strided {
    pub fn read<T: Element>(&self, start: u64, out: &mut [T]) -> Result<()> {
        match &self.transposed {
            Some(transposed) => transposed.read(&self.walk, start, out),
            None => self.walk.read_directly(start, out),
        }
    }
}

impl Tensor {
    /// Returns a view whose axis `i` is axis `order[i]` of `self`.
    pub fn permuted(&self, order: &[usize]) -> Self {
        let (base, offset, axes) = self.walk();
        let reordered: StridedAxes = order.iter().map(|&axis| axes[axis]).collect();
        base.strided(offset, &reordered)
    }

    /// Returns the elements of `self` that lie `strides` apart along each axis of `shape`. They must all be in range.
    pub fn with_strides(&self, shape: &[u64], strides: &[u64]) -> Self {
        self.strided(0, &axes_of(shape, strides))
    }

    /// Returns a view with the last two axes swapped. A tensor with fewer axes is unchanged.
    pub fn transposed(&self) -> Self {
        let mut order: Vec<usize> = (0..self.shape.len()).collect();
        if let [.., rows, columns] = &mut order[..] {
            std::mem::swap(rows, columns);
        }
        self.permuted(&order)
    }

    /// Returns a view of `spans` along the leading axes, keeping the other axes whole. The spans must be in range.
    pub fn sliced(&self, spans: &[Span]) -> Self {
        let (base, mut offset, axes) = self.walk();
        let whole = self.shape[spans.len()..].iter().map(|&len| Span::range(0..len));
        let mut kept = StridedAxes::new();
        for (span, axis) in spans.iter().copied().chain(whole).zip(axes) {
            offset += span.start * axis.stride;
            if let Some(len) = span.len {
                kept.push(StridedAxis { len, stride: axis.stride * span.step });
            }
        }
        base.strided(offset, &kept)
    }

    /// Returns the same values in the order that is fastest to read, for a computation that does not depend on order.
    pub fn unordered(&self) -> Self {
        let View::Strided(strided) = &self.view else { return self.clone() };
        let axes: StridedAxes =
            storage_order(&strided.walk.axes).into_iter().map(|axis| strided.walk.axes[axis]).collect();
        strided.walk.base.strided(strided.walk.offset, &axes)
    }

    /// Reorders two tensors of equal length in the same way, if that makes the pair faster to read.
    pub fn unordered_pair(a: &Self, b: &Self) -> [Self; 2] {
        let cost = |pair: &[Self; 2]| pair.iter().map(Self::out_of_order_cost).sum::<usize>();
        let mut best = [a.clone(), b.clone()];
        for side in [a, b] {
            if let View::Strided(strided) = &side.view
                && cost(&best) > 0
            {
                let shape: Shape = strided.walk.axes.iter().map(|axis| axis.len).collect();
                let order = storage_order(&strided.walk.axes);
                let reordered_pair = [a, b].map(|side| side.reshaped(&shape).permuted(&order));
                if cost(&reordered_pair) < cost(&best) {
                    best = reordered_pair;
                }
            }
        }
        best
    }

    /// Scores the cost of reading out of storage order, which is higher for block types and computed values.
    fn out_of_order_cost(&self) -> usize {
        let View::Strided(strided) = &self.view else { return 0 };
        let beneath = strided.walk.base.out_of_order_cost();
        if strided.walk.innermost().stride <= 1 {
            return beneath;
        }
        let has_plain_words =
            strided.walk.base.as_stored().is_some_and(|stored| stored.encoding.block().0 == 1);
        beneath + if has_plain_words { 1 } else { 2 }
    }

    /// Returns the base tensor, the offset in it, and a stride for each dimension. Going back to the base collapses a
    /// view of a view, so that transposing twice costs nothing.
    fn walk(&self) -> (&Self, u64, StridedAxes) {
        if let View::Strided(strided) = &self.view
            && let Some(axes) = strided.walk.axes_for(&self.shape)
        {
            return (&strided.walk.base, strided.walk.offset, axes);
        }
        (self, 0, axes_of(&self.shape, &shape::strides(&self.shape)))
    }

    fn strided(&self, offset: u64, axes: &[StridedAxis]) -> Self {
        let shape: Shape = axes.iter().map(|axis| axis.len).collect();
        let len = shape::len(&shape);
        let axes = merged(axes);
        if matches!(axes[..], [StridedAxis { stride: 1, .. }]) && len > 0 {
            if len == self.len {
                return self.reshaped(&shape);
            }
            if let Some(part) = self.as_stored().and_then(|stored| stored.part(offset..offset + len)) {
                return Self::stored(&shape, part);
            }
        }
        let transposed = TransposedView::of(&axes);
        let strided = Strided { walk: Walk { base: self.clone(), offset, axes }, transposed };
        Self::new(&shape, self.dtype, self.bytes_of(len), View::Strided(Arc::new(strided)))
    }
}

fn axes_of(shape: &[u64], strides: &[u64]) -> StridedAxes {
    shape.iter().zip(strides).map(|(&len, &stride)| StridedAxis { len, stride }).collect()
}

/// Merges neighbouring axes that are contiguous and drops axes of length 1, which allows longer reads.
fn merged(axes: &[StridedAxis]) -> StridedAxes {
    let mut merged = StridedAxes::new();
    for &axis in axes.iter().filter(|axis| axis.len != 1) {
        match merged.last_mut() {
            Some(outer) if axis.len.checked_mul(axis.stride) == Some(outer.stride) => {
                *outer = StridedAxis { len: outer.len * axis.len, stride: axis.stride };
            }
            _ => merged.push(axis),
        }
    }
    if merged.is_empty() {
        merged.push(StridedAxis { len: 1, stride: 1 });
    }
    merged
}

/// Returns the axes from the longest stride to the shortest. Axes with a stride of 0 come first.
fn storage_order(axes: &[StridedAxis]) -> Vec<usize> {
    let mut order: Vec<usize> = (0..axes.len()).collect();
    order.sort_by_key(|&axis| (axes[axis].stride != 0, Reverse(axes[axis].stride)));
    order
}
