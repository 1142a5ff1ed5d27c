//! The one way to read values: decode these elements into my buffer.
//!
//! Slices, permuted rows, stacked experts, scaled codes and differences are views behind the same
//! call, so an analysis is written once and no tensor is ever held whole.

mod affine;
mod computed;
mod fields;
mod fold;
mod scanner;
mod slice;
mod stored;
mod strided;

use std::sync::Arc;

pub use affine::Affine;
pub use computed::Compute;
pub use fields::{Fields, Packing};
pub use fold::{LEAF, RUN, Run, fold, stretches};
use scanner::Copied;
pub use scanner::Scanner;
pub use slice::{Slice, Span};
pub use stored::Stored;
use strided::Strided;

use crate::codec::{Element, Number, Precision};
use crate::dtype::DType;
use crate::error::Result;
use crate::shape::{self, Shape};
use crate::simd::vectorized;
use crate::source::Source;

/// Cheap to clone. Elements are addressed by their row-major position.
#[derive(Clone)]
pub struct Tensor {
    shape: Shape,
    len: u64,
    /// The type that holds its values: the stored one, or a float for computed values.
    dtype: DType,
    /// Roughly what reading all of it touches.
    bytes: u64,
    view: View,
}

#[derive(Clone)]
enum View {
    Stored(Stored),
    Copied(Arc<Copied>),
    Strided(Arc<Strided>),
    /// Parts end to end, each with the position where it starts.
    Joined(Arc<[(u64, Tensor)]>),
    Constant(f32),
    /// `value * factor + addend`.
    Mapped(Arc<(Tensor, f64, f64)>),
    Difference(Arc<[Tensor; 2]>),
    Fields(Arc<Fields>),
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

    /// Its bytes, if they lie in a file in order.
    pub fn as_stored(&self) -> Option<&Stored> {
        if let View::Stored(stored) = &self.view { Some(stored) } else { None }
    }

    /// The same elements under `shape`, which must have as many.
    pub fn reshaped(&self, shape: &[u64]) -> Self {
        debug_assert_eq!(shape::len(shape), self.len);
        Self { shape: shape.into(), ..self.clone() }
    }

    /// `parts` end to end, as one tensor of `shape`.
    pub fn joined(shape: &[u64], parts: Vec<Self>) -> Self {
        let dtype = match &parts[..] {
            [first, rest @ ..] if rest.iter().all(|part| part.dtype == first.dtype) => first.dtype,
            mixed if mixed.iter().all(|part| part.precision() == Precision::Single) => DType::F32,
            _ => DType::F64,
        };
        let bytes = parts.iter().map(Self::bytes).sum();
        let placed =
            parts.into_iter().scan(0, |end, part| Some((std::mem::replace(end, *end + part.len), part)));
        Self::new(shape, dtype, bytes, View::Joined(placed.collect()))
    }

    /// Each value times `factor`, in F64.
    pub fn times(&self, factor: f64) -> Self {
        Self::new(&self.shape, DType::F64, self.bytes, View::Mapped(Arc::new((self.clone(), factor, -0.0))))
    }

    /// Each value plus `addend`, rounded to F32 as a converter would.
    pub fn plus(&self, addend: f64) -> Self {
        Self::new(&self.shape, DType::F32, self.bytes, View::Mapped(Arc::new((self.clone(), 1.0, addend))))
    }

    /// `self - other`, which must have as many elements.
    pub fn minus(&self, other: &Self) -> Self {
        let dtype = match self.precision().max(other.precision()) {
            Precision::Single => DType::F32,
            _ if self.dtype == DType::C64 || other.dtype == DType::C64 => DType::C64,
            _ => DType::F64,
        };
        Self::new(
            &self.shape,
            dtype,
            self.bytes + other.bytes,
            View::Difference(Arc::new([self.clone(), other.clone()])),
        )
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
            View::Joined(parts) => read_joined(parts, start, out),
            View::Constant(value) => {
                out.fill(T::from_number(Number::Single(*value)));
                Ok(())
            }
            View::Mapped(mapped) => {
                let (base, factor, addend) = &**mapped;
                let values =
                    base.values::<f64>(start, out.len())?.into_iter().map(|value| value * factor + addend);
                let number = |value| {
                    if self.dtype == DType::F32 {
                        Number::Single(value as f32)
                    } else {
                        Number::Double(value)
                    }
                };
                out.iter_mut().zip(values).for_each(|(slot, value)| *slot = T::from_number(number(value)));
                Ok(())
            }
            View::Difference(pair) => read_difference(pair, start, out),
            View::Fields(fields) => through_singles(out, |singles| fields.read(start, singles)),
            View::Affine(affine) => through_singles(out, |singles| affine.read(start, singles)),
            View::Computed(compute) => computed::read(&**compute, self.dtype, start, out),
        }
    }

    /// `count` elements from position `start`, for when they are few.
    pub fn values<T: Element>(&self, start: u64, count: usize) -> Result<Vec<T>> {
        let mut values = vec![T::default(); count];
        self.read(start, &mut values)?;
        Ok(values)
    }

    /// Fills `out` with every `stride`-th element from position `start` on.
    fn gather<T: Element>(&self, start: u64, stride: u64, out: &mut [T]) -> Result<()> {
        match &self.view {
            _ if stride == 1 => self.read(start, out),
            _ if stride == 0 => {
                out.fill(self.values(start, 1)?[0]);
                Ok(())
            }
            View::Stored(stored) if stored.encoding.block().0 == 1 => stored.gather(start, stride, out),
            _ => (0..)
                .zip(out.chunks_mut(1))
                .try_for_each(|(step, slot)| self.read(start + step * stride, slot)),
        }
    }

    /// Fails if a file that it reads has changed. Call it after reading, before trusting a result.
    pub fn verify(&self) -> Result<()> {
        Self::verify_all([self])
    }

    /// As [`Self::verify`], looking at each file once.
    pub fn verify_all<'a>(tensors: impl IntoIterator<Item = &'a Self>) -> Result<()> {
        let (mut outcome, mut seen) = (Ok(()), foldhash::HashSet::default());
        for tensor in tensors {
            tensor.visit_sources(&mut |source| {
                if outcome.is_ok() && seen.insert(std::ptr::from_ref(source)) {
                    outcome = source.verify();
                }
            });
        }
        outcome
    }

    /// What reading all of it would download.
    pub fn remote_bytes(&self) -> u64 {
        let mut remote = false;
        self.visit_sources(&mut |source| remote |= source.is_remote());
        if remote { self.bytes } else { 0 }
    }

    fn visit_sources(&self, visit: &mut dyn FnMut(&Source)) {
        match &self.view {
            View::Stored(stored) => visit(&stored.source),
            View::Copied(copied) => visit(&copied.stored.source),
            View::Fields(fields) => visit(&fields.stored.source),
            View::Strided(strided) => strided.base.visit_sources(visit),
            View::Mapped(mapped) => mapped.0.visit_sources(visit),
            View::Joined(parts) => parts.iter().for_each(|(_, part)| part.visit_sources(visit)),
            View::Difference(pair) => pair.iter().for_each(|side| side.visit_sources(visit)),
            View::Affine(affine) => affine.inputs().for_each(|input| input.visit_sources(visit)),
            View::Computed(compute) => {
                for input in compute.inputs() {
                    input.visit_sources(visit);
                }
            }
            View::Constant(_) => {}
        }
    }
}

fn read_joined<T: Element>(parts: &[(u64, Tensor)], mut start: u64, mut out: &mut [T]) -> Result<()> {
    let first = parts.partition_point(|(from, _)| *from <= start) - 1;
    for (from, part) in &parts[first..] {
        let (here, rest) = out.split_at_mut((from + part.len - start).min(out.len() as u64) as usize);
        part.read(start - from, here)?;
        (start, out) = (start + here.len() as u64, rest);
        if out.is_empty() {
            break;
        }
    }
    Ok(())
}

fn read_difference<T: Element>([a, b]: &[Tensor; 2], start: u64, out: &mut [T]) -> Result<()> {
    if a.precision().max(b.precision()) == Precision::Single {
        return through_singles(out, |singles| {
            a.read(start, singles)?;
            let others = b.values::<f32>(start, singles.len())?;
            vectorized!(_ => singles.iter_mut().zip(others).for_each(|(value, other)| *value = value.minus(other)));
            Ok(())
        });
    }
    let pairs = a.values::<Number>(start, out.len())?.into_iter().zip(b.values(start, out.len())?);
    out.iter_mut().zip(pairs).for_each(|(slot, (a, b))| *slot = T::from_number(a.minus(b)));
    Ok(())
}

/// Lets a view that computes in F32 serve any element type.
fn through_singles<T: Element>(out: &mut [T], read: impl FnOnce(&mut [f32]) -> Result<()>) -> Result<()> {
    if let Some(singles) = T::as_singles(out) {
        return read(singles);
    }
    let mut singles = vec![0.0; out.len()];
    read(&mut singles)?;
    out.iter_mut().zip(singles).for_each(|(slot, value)| *slot = T::from_number(Number::Single(value)));
    Ok(())
}

/// Splits `out`, which starts at position `start`, where rows of `width` end.
/// `read` gets the row, the first column and that part of `out`.
fn by_rows<T>(
    start: u64,
    width: u64,
    mut out: &mut [T],
    mut read: impl FnMut(u64, u64, &mut [T]) -> Result<()>,
) -> Result<()> {
    let (mut row, mut column) = (start / width, start % width);
    while !out.is_empty() {
        let (here, rest) = out.split_at_mut((width - column).min(out.len() as u64) as usize);
        read(row, column, here)?;
        (row, column, out) = (row + 1, 0, rest);
    }
    Ok(())
}
