//! A strided traversal of a tensor: a starting offset, and a length and a stride for each axis.

use smallvec::SmallVec;

use super::{Tensor, by_rows};
use crate::codec::Element;
use crate::error::Result;

#[derive(Clone, Copy)]
pub(super) struct StridedAxis {
    pub len: u64,
    pub stride: u64,
}

/// Outermost first.
pub(super) type StridedAxes = SmallVec<[StridedAxis; 4]>;

pub(super) struct Walk {
    pub base: Tensor,
    pub offset: u64,
    /// Never empty. Neighbouring axes that are contiguous in the base are merged.
    pub axes: StridedAxes,
}

impl Walk {
    pub fn read_directly<T: Element>(&self, start: u64, out: &mut [T]) -> Result<()> {
        let inner = self.innermost();
        by_rows(start, inner.len, out, |row, column, out| {
            self.base.gather(self.place(row * inner.len + column), inner.stride, out)
        })
    }

    pub fn innermost(&self) -> StridedAxis {
        self.axes[self.axes.len() - 1]
    }

    /// Maps `position` in this view to a position in the base.
    pub fn place(&self, mut position: u64) -> u64 {
        let mut place = self.offset;
        for axis in self.axes[1..].iter().rev() {
            place += position % axis.len * axis.stride;
            position /= axis.len;
        }
        place + position * self.axes[0].stride
    }

    /// Splits the merged axes into one for each dimension of `shape`. Returns `None` if a dimension straddles two
    /// axes.
    pub fn axes_for(&self, shape: &[u64]) -> Option<StridedAxes> {
        let mut merged = self.axes.iter().rev();
        let mut rest = *merged.next()?;
        let mut axes = StridedAxes::new();
        for &len in shape.iter().rev() {
            if rest.len == 1 && len > 1 {
                rest = *merged.next()?;
            }
            if len == 0 || !rest.len.is_multiple_of(len) {
                return None;
            }
            axes.push(StridedAxis { len, stride: rest.stride });
            rest = StridedAxis { len: rest.len / len, stride: rest.stride * len };
        }
        axes.reverse();
        Some(axes)
    }
}
