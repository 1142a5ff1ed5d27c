//! Values that several ranks saved. Reading them checks that the copies agree, so no result depends on which is used.

use std::ops::Range;
use std::sync::Arc;

use super::{Tensor, View};
use crate::codec::{Element, Number};
use crate::error::{Result, bail};

pub struct Replica {
    pub rank: u32,
    pub tensor: Tensor,
}

impl Tensor {
    /// Creates a view of `replicas`. There must be at least one, and all must have the same shape and type.
    pub fn replicated(replicas: Vec<Replica>) -> Self {
        let first = replicas[0].tensor.clone();
        if replicas.len() == 1 {
            return first;
        }
        Self { view: View::Replicated(Arc::from(replicas)), ..first }
    }
}

pub(super) fn read<T: Element>(replicas: &[Replica], start: u64, out: &mut [T]) -> Result<()> {
    let elements = start..start + out.len() as u64;
    let first = &replicas[0];
    for other in &replicas[1..] {
        if have_same_bytes(&first.tensor, &other.tensor, &elements)? {
            continue;
        }
        let ours = first.tensor.values::<Number>(start, out.len())?;
        let theirs = other.tensor.values::<Number>(start, out.len())?;
        // Compare as text too, so that NaN equals NaN.
        let differ = |(a, b): &(&Number, &Number)| a != b && a.to_string() != b.to_string();
        if let Some((a, b)) = ours.iter().zip(&theirs).find(differ) {
            bail!("its replicas disagree: rank {} has {b} where rank {} has {a}", other.rank, first.rank);
        }
    }
    first.tensor.read(start, out)
}

/// Compares the stored bytes of `elements`, as a fast path. Returns false for views that do not lie in order in a
/// file.
fn have_same_bytes(a: &Tensor, b: &Tensor, elements: &Range<u64>) -> Result<bool> {
    let (Some((a, in_a)), Some((b, in_b))) = (a.stored_range(elements)?, b.stored_range(elements)?) else {
        return Ok(false);
    };
    let is_comparable = a.encoding == b.encoding && a.encoding.block().0 == 1;
    Ok(is_comparable && a.blocks_to_read(in_a)? == b.blocks_to_read(in_b)?)
}
