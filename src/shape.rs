//! Shapes and indices, outermost dimension first.

use smallvec::SmallVec;

use crate::display::human;
use crate::error::{Result, bail, failure};
use crate::limits;

pub type Shape = SmallVec<[u64; 4]>;

/// Returns the number of elements of an untrusted shape. Fails if its rank or size is past the limits.
pub fn checked_len(shape: &[u64]) -> Result<u64> {
    if shape.len() > limits::RANK {
        bail!("its rank of {} is past the limit of {}", shape.len(), limits::RANK);
    }
    // Zeros are left out, so that every partial product of an accepted shape fits too.
    let bound = shape.iter().try_fold(1u64, |product, &dim| product.checked_mul(dim.max(1)));
    if bound.is_none_or(|bound| bound > limits::ELEMENTS) {
        bail!("its shape {} has more elements than any file could hold", human::shape(shape));
    }
    Ok(len(shape))
}

pub fn len(shape: &[u64]) -> u64 {
    shape.iter().product()
}

/// Returns the row-major strides of `shape`, in elements: `[12, 4, 1]` for `[2, 3, 4]`.
pub fn strides(shape: &[u64]) -> Shape {
    (1..=shape.len()).map(|from| len(&shape[from..])).collect()
}

/// Returns the index of the element at row-major position `flat`.
pub fn unravel(shape: &[u64], mut flat: u64) -> Shape {
    let mut index = Shape::from(shape);
    for dim in index.iter_mut().rev() {
        let len = (*dim).max(1);
        *dim = flat % len;
        flat /= len;
    }
    index
}

/// Returns `shape` without its leading dimensions of 1, which ggml's writer drops.
pub fn squeezed(shape: &[u64]) -> &[u64] {
    &shape[shape.iter().take_while(|&&dim| dim == 1).count()..]
}

/// Returns the rows and columns of `shape` flattened to a matrix: `(6, 4)` for `[2, 3, 4]`.
pub fn as_table(shape: &[u64]) -> (u64, u64) {
    shape.split_last().map_or((1, 1), |(&columns, leading)| (len(leading), columns))
}

/// Reads `6x4`, `6,4`, `(6, 4)` or `6 × 4`.
pub fn parse(text: &str) -> Result<Shape> {
    let separators = |c: char| c.is_whitespace() || ",;xX×*()[]".contains(c);
    let dims = text.split(separators).filter(|dim| !dim.is_empty()).map(str::parse);
    let shape: Shape =
        dims.collect::<Result<_, _>>().map_err(|_| failure!("`{text}` is not a shape such as 6x4"))?;
    checked_len(&shape)?;
    Ok(shape)
}
