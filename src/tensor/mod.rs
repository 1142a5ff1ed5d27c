//! Reading values: [`Tensor::read`] decodes a range of elements into the caller's buffer.
//!
//! Slices, permuted rows, stacked experts, scaled codes and differences are views behind the same
//! call, so an analysis is written once and no tensor is ever held whole. Copies and the fastest kernels first ask for a
//! tensor's stored bytes ([`Tensor::as_stored`], [`Scanner::words`]), and use `read` when it is a view.

mod affine;
mod arithmetic;
mod computed;
mod deferred;
mod fields;
mod fold;
mod joined;
mod location;
mod panel;
mod replicated;
mod scanner;
mod slice;
mod stored;
mod strided;
#[cfg(test)]
mod tests;
mod walk;

use std::sync::Arc;

pub use affine::Affine;
use arithmetic::Linear;
pub use computed::Compute;
use deferred::Deferred;
pub use fields::{PackedFields, Packing};
pub use fold::{LEAF, RUN, Run, fold, stretches};
use joined::Joined;
pub use replicated::Replica;
use scanner::Copied;
pub use scanner::{Excerpt, RawValues, Scanner};
pub use slice::{Slice, Span};
pub use stored::Stored;
use strided::Strided;

use crate::codec::{Element, Number, Precision};
use crate::dtype::DType;
use crate::error::Result;
use crate::shape::{self, Shape};
use crate::source::Source;

/// A lazy view of values, which is cheap to clone. Elements are addressed by their row-major position.
#[derive(Clone)]
pub struct Tensor {
    shape: Shape,
    len: u64,
    /// The type that holds its values: the stored one, or a float for computed values.
    dtype: DType,
    /// An estimate of the input bytes that reading the whole tensor takes.
    bytes: u64,
    view: View,
}

#[derive(Clone)]
enum View {
    Stored(Stored),
    Copied(Arc<Copied>),
    Strided(Arc<Strided>),
    Joined(Arc<Joined>),
    Deferred(Arc<Deferred>),
    Replicated(Arc<[Replica]>),
    Constant(f32),
    Linear(Arc<Linear>),
    Difference(Arc<[Tensor; 2]>),
    Fields(Arc<PackedFields>),
    Affine(Arc<Affine>),
    Computed(Arc<dyn Compute>),
}

impl Tensor {
    fn new(shape: &[u64], dtype: DType, bytes: u64, view: View) -> Self {
        Self { shape: shape.into(), len: shape::len(shape), dtype, bytes, view }
    }

    pub fn stored(shape: &[u64], stored: Stored) -> Self {
        Self::new(shape, stored.encoding.dtype, stored.bytes, View::Stored(stored))
    }

    pub fn of_values(shape: &[u64], values: &[f32]) -> Self {
        let bytes: Vec<u8> = values.iter().flat_map(|value| value.to_le_bytes()).collect();
        let source = Arc::new(Source::memory("computed values", bytes));
        Self::stored(shape, Stored { offset: 0, bytes: source.size(), source, encoding: DType::F32.into() })
    }

    pub fn constant(shape: &[u64], value: f32) -> Self {
        Self::new(shape, DType::F32, 0, View::Constant(value))
    }

    pub fn shape(&self) -> &[u64] {
        &self.shape
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn dtype(&self) -> DType {
        self.dtype
    }

    pub fn precision(&self) -> Precision {
        Precision::of(self.dtype)
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// Returns the stored bytes, if the tensor lies in a file in row-major order.
    pub fn as_stored(&self) -> Option<&Stored> {
        if let View::Stored(stored) = &self.view { Some(stored) } else { None }
    }

    /// Returns the same elements with another `shape`, which must have the same number of elements.
    pub fn reshaped(&self, shape: &[u64]) -> Self {
        debug_assert_eq!(shape::len(shape), self.len);
        Self { shape: shape.into(), ..self.clone() }
    }

    /// Fills `out` with the elements from position `start` on.
    pub fn read<T: Element>(&self, start: u64, out: &mut [T]) -> Result<()> {
        debug_assert!(start + out.len() as u64 <= self.len);
        if out.is_empty() {
            return Ok(());
        }
        match &self.view {
            View::Stored(stored) => stored.read(start, out),
            View::Copied(copied) => copied.read(start, out),
            View::Strided(strided) => strided.read(start, out),
            View::Joined(joined) => joined.read(start, out),
            View::Deferred(deferred) => deferred.open()?.read(start, out),
            View::Replicated(replicas) => replicated::read(replicas, start, out),
            View::Constant(value) => {
                out.fill(T::from_number(Number::Single(*value)));
                Ok(())
            }
            View::Linear(linear) => linear.read(self.dtype, start, out),
            View::Difference(pair) => arithmetic::read_difference(pair, start, out),
            View::Fields(fields) => through_singles(out, |singles| fields.read(start, singles)),
            View::Affine(affine) => through_singles(out, |singles| affine.read(start, singles)),
            View::Computed(compute) => computed::read(&**compute, self.dtype, start, out),
        }
    }

    /// Reads `count` elements from position `start` into a new vector. It is meant for small counts.
    pub fn values<T: Element>(&self, start: u64, count: usize) -> Result<Vec<T>> {
        let mut values = vec![T::default(); count];
        self.read(start, &mut values)?;
        Ok(values)
    }

    /// Fills `out` with every `stride`-th element from position `start` on.
    fn gather<T: Element>(&self, start: u64, stride: u64, out: &mut [T]) -> Result<()> {
        if stride == 1 {
            return self.read(start, out);
        }
        if stride == 0 {
            out.fill(self.values(start, 1)?[0]);
            return Ok(());
        }
        if let View::Stored(stored) = &self.view
            && stored.encoding.block().0 == 1
        {
            return stored.gather(start, stride, out);
        }
        // Values that lie this close are cheaper to read with all that is between them.
        const CLOSE: u64 = 128;
        let at_once = if stride <= CLOSE { RUN / stride as usize } else { 1 };
        let mut span = Vec::new();
        for (first, picked) in (start..).step_by(at_once * stride as usize).zip(out.chunks_mut(at_once)) {
            span.resize((picked.len() - 1) * stride as usize + 1, T::default());
            self.read(first, &mut span)?;
            for (slot, &value) in picked.iter_mut().zip(span.iter().step_by(stride as usize)) {
                *slot = value;
            }
        }
        Ok(())
    }

    /// Fills `out` with pieces of equal length, one from each of `starts`.
    fn read_pieces<T: Element>(&self, starts: &[u64], out: &mut [T]) -> Result<()> {
        let len = out.len() / starts.len();
        if let View::Stored(stored) = &self.view
            && starts.iter().all(|&start| stored.is_whole_blocks(start..start + len as u64))
        {
            return stored.read_pieces(starts, out);
        }
        for (&start, piece) in starts.iter().zip(out.chunks_mut(len)) {
            self.read(start, piece)?;
        }
        Ok(())
    }

    /// Fails if a file that this tensor reads has changed. Call it after reading, before trusting a result.
    pub fn verify(&self) -> Result<()> {
        Self::verify_all([self])
    }

    /// Like [`Self::verify`] for several tensors, checking each file once.
    pub fn verify_all<'a>(tensors: impl IntoIterator<Item = &'a Self>) -> Result<()> {
        let mut outcome = Ok(());
        let mut seen = foldhash::HashSet::default();
        for tensor in tensors {
            tensor.visit_sources(&mut |source| {
                let is_new = seen.insert(std::ptr::from_ref(source));
                if is_new && outcome.is_ok() {
                    outcome = source.verify();
                }
            });
        }
        outcome
    }

    /// Returns the bytes that reading the whole tensor would download: 0 if it is local.
    pub fn remote_bytes(&self) -> u64 {
        let mut remote = false;
        self.visit_sources(&mut |source| remote |= source.is_remote());
        if remote { self.bytes } else { 0 }
    }

    fn visit_sources(&self, visit: &mut dyn FnMut(&Source)) {
        match &self.view {
            View::Stored(stored) => visit(&stored.source),
            View::Copied(copied) => copied.base.visit_sources(visit),
            View::Deferred(deferred) => visit(&deferred.source),
            View::Fields(fields) => visit(&fields.stored.source),
            View::Strided(strided) => strided.walk.base.visit_sources(visit),
            View::Linear(linear) => linear.base.visit_sources(visit),
            View::Joined(joined) => {
                for part in &joined.parts {
                    part.tensor.visit_sources(visit);
                }
            }
            View::Replicated(replicas) => {
                for replica in replicas.iter() {
                    replica.tensor.visit_sources(visit);
                }
            }
            View::Difference(pair) => {
                pair[0].visit_sources(visit);
                pair[1].visit_sources(visit);
            }
            View::Affine(affine) => {
                for input in affine.inputs() {
                    input.visit_sources(visit);
                }
            }
            View::Computed(compute) => {
                for input in compute.inputs() {
                    input.visit_sources(visit);
                }
            }
            View::Constant(_) => {}
        }
    }
}

/// Lets a view that computes in F32 serve any element type.
fn through_singles<T: Element>(out: &mut [T], read: impl FnOnce(&mut [f32]) -> Result<()>) -> Result<()> {
    if let Some(singles) = T::as_singles(out) {
        return read(singles);
    }
    let mut singles = vec![0.0; out.len()];
    read(&mut singles)?;
    for (slot, value) in out.iter_mut().zip(singles) {
        *slot = T::from_number(Number::Single(value));
    }
    Ok(())
}

/// Splits `out`, which starts at position `start`, where rows of `width` end.
/// `read` gets the row, the first column and that part of `out`.
pub fn by_rows<T>(
    start: u64,
    width: u64,
    mut out: &mut [T],
    mut read: impl FnMut(u64, u64, &mut [T]) -> Result<()>,
) -> Result<()> {
    let mut row = start / width;
    let mut column = start % width;
    while !out.is_empty() {
        let (here, rest) = out.split_at_mut((width - column).min(out.len() as u64) as usize);
        read(row, column, here)?;
        row += 1;
        column = 0;
        out = rest;
    }
    Ok(())
}
