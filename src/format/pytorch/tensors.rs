//! Recognizes the calls by which PyTorch rebuilds a tensor, and turns them into entries.

use std::sync::Arc;

use super::budget::TextBudget;
use super::rebuilt::{Rebuilt, numbers, shape_of};
use super::storage::StorageReference;
use super::types::TorchType;
use super::{Contents, arrays};
use crate::codec::Encoding;
use crate::display::human;
use crate::dtype::DType;
use crate::error::Result;
use crate::format::pickle::{Heap, Value};
use crate::format::{Code, Entry, Name, Problem, Storage};
use crate::limits;
use crate::shape::{self, Shape};
use crate::source::{SignFlip, Source};

/// A parameter of a subclass, saved from another device, is three calls deep.
const DEEPEST_WRAPPING: usize = 8;
/// A function that loads a second pickle, which could call anything.
const NESTED_LOAD: &str = "torch.storage._load_from_bytes";

#[derive(Clone, Copy)]
pub(super) enum Rebuild {
    /// `(storage, offset, shape, strides[, requires_grad, hooks[, flags]])`
    Dense,
    /// `(storage, offset, shape, strides, requires_grad, hooks, dtype[, flags])`
    DenseWithType,
    /// `(tensor, …)`
    Wrapper,
    /// `(function, class, arguments, fields)`
    Subclass,
    /// A kind of tensor that is not read: the type name to show, the reason, and which argument is its shape.
    Other(&'static str, &'static str, usize),
}

impl Rebuild {
    pub fn named(global: &str) -> Option<Self> {
        const OPAQUE: &str = "it is a tensor subclass whose values only its own code knows";
        if global == "numpy.ma.core._mareconstruct" {
            let reason = "it is a masked array, which is not read; save its filled()";
            return Some(Self::Other("MASKED", reason, usize::MAX));
        }
        Some(match global.strip_prefix("torch.")? {
            "_utils._rebuild_tensor" | "_utils._rebuild_tensor_v2" => Self::Dense,
            "_utils._rebuild_tensor_v3" => Self::DenseWithType,
            "_utils._rebuild_parameter"
            | "_utils._rebuild_parameter_with_state"
            | "_utils._rebuild_device_tensor_from_cpu_tensor"
            | "_utils._rebuild_device_tensor_from_numpy"
            | "_utils._rebuild_xla_tensor"
            | "nn.parameter.Parameter" => Self::Wrapper,
            "_tensor._rebuild_from_type" | "_tensor._rebuild_from_type_v2" => Self::Subclass,
            "_utils._rebuild_sparse_tensor" | "_utils._rebuild_sparse_csr_tensor" => {
                Self::Other("SPARSE", "it is a sparse tensor, which is not read; save its to_dense()", 1)
            }
            "_utils._rebuild_qtensor" => Self::Other(
                "QUANTIZED",
                "it is a quantized tensor, which is not read; save its dequantize()",
                2,
            ),
            "_utils._rebuild_nested_tensor" | "nested._internal.nested_tensor._rebuild_njt" => Self::Other(
                "NESTED",
                "it is a nested tensor, which has no one shape; save its unbind()",
                usize::MAX,
            ),
            "_utils._rebuild_meta_tensor_no_storage" => {
                Self::Other("META", "it was on the meta device, so no values were saved", 1)
            }
            "_utils._rebuild_wrapper_subclass" => Self::Other("SUBCLASS", OPAQUE, 2),
            _ => return None,
        })
    }
}

/// Returns whether `value` is a tensor, a storage or a NumPy array of numbers.
pub(super) fn is_tensor(heap: &Heap, value: Value) -> bool {
    match heap.called(value) {
        Some((function, _)) => Rebuild::named(function).is_some() || arrays::is_array(heap, value),
        None => StorageReference::of(heap, value).is_some(),
    }
}

/// Returns the entry for a value that [`is_tensor`].
pub(super) fn find(
    contents: &Contents,
    name: Name,
    value: Value,
    budget: &mut TextBudget,
) -> Result<Rebuilt> {
    let heap = contents.heap;
    let view = match unwrapped(heap, value) {
        Some(Unwrapped::Array(array)) => {
            budget.spend(arrays::text_bytes(heap, array))?;
            return Ok(arrays::find(contents, name, array));
        }
        Some(Unwrapped::Storage(storage)) => Some(DenseView::of_storage(storage)),
        Some(Unwrapped::Call(Rebuild::Other(type_name, cause, shape_at), arguments)) => {
            let shape = arguments.get(shape_at).and_then(|&value| shape_within(heap, value));
            return Ok(Rebuilt::unreadable(name, shape.unwrap_or_default(), type_name, cause));
        }
        Some(Unwrapped::Call(_, &[storage, _, shape, ..]))
            if matches!(heap.called(storage), Some((NESTED_LOAD, _))) =>
        {
            let cause = "it was saved by pickle itself, as a file within the file; save it with torch.save";
            return Ok(Rebuilt::unreadable(
                name,
                shape_of(heap, shape).unwrap_or_default(),
                "PICKLED",
                cause,
            ));
        }
        Some(Unwrapped::Call(rebuild, arguments)) => DenseView::of_call(heap, rebuild, arguments),
        None => None,
    };
    Ok(match view {
        Some(view) => view.place(contents, name),
        None => Rebuilt::unreadable(
            name,
            Shape::new(),
            "UNKNOWN",
            "its type, shape or storage is not one that is known",
        ),
    })
}

enum Unwrapped<'a> {
    Call(Rebuild, &'a [Value]),
    Storage(StorageReference<'a>),
    Array(Value),
}

/// Returns the innermost of the calls that make a tensor.
fn unwrapped(heap: &Heap, value: Value) -> Option<Unwrapped<'_>> {
    if let Some(storage) = StorageReference::of(heap, value) {
        return Some(Unwrapped::Storage(storage));
    }
    let mut value = value;
    let (mut function, mut arguments) = heap.called(value)?;
    for _ in 0..DEEPEST_WRAPPING {
        match Rebuild::named(function) {
            Some(Rebuild::Wrapper) => {
                value = *arguments.first()?;
                (function, arguments) = heap.called(value)?;
            }
            Some(Rebuild::Subclass) => {
                function = heap.global(*arguments.first()?)?;
                arguments = heap.sequence(*arguments.get(2)?)?;
            }
            Some(rebuild) => return Some(Unwrapped::Call(rebuild, arguments)),
            None => return arrays::is_array(heap, value).then_some(Unwrapped::Array(value)),
        }
    }
    None
}

/// Reads a shape from `value`, or from among the parts of a sparse tensor.
fn shape_within(heap: &Heap, value: Value) -> Option<Shape> {
    shape_of(heap, value)
        .or_else(|| heap.sequence(value)?.iter().take(4).find_map(|&part| shape_of(heap, part)))
}

/// A dense tensor. Its offset and strides count elements of its own type.
struct DenseView<'a> {
    storage: StorageReference<'a>,
    element: TorchType,
    offset: u64,
    shape: Shape,
    strides: Shape,
    is_negated: bool,
    is_conjugate: bool,
}

impl<'a> DenseView<'a> {
    fn of_storage(storage: StorageReference<'a>) -> Self {
        Self {
            storage,
            element: storage.element,
            offset: 0,
            shape: Shape::from_slice(&[storage.len - storage.skipped]),
            strides: Shape::from_slice(&[1]),
            is_negated: false,
            is_conjugate: false,
        }
    }

    fn of_call(heap: &'a Heap, rebuild: Rebuild, arguments: &[Value]) -> Option<Self> {
        let &[storage, offset, shape, strides, ref rest @ ..] = arguments else { return None };
        let storage = StorageReference::of(heap, storage)?;
        let (element, flags) = match rebuild {
            Rebuild::DenseWithType => (TorchType::of_dtype(heap.global(*rest.get(2)?)?)?, rest.get(3)),
            _ => (storage.element, rest.get(2)),
        };
        let flags = flags.map_or(&[][..], |&flags| heap.pairs(flags));
        // Other flags are a device's own, and may mean that the bytes are in another order.
        if flags.len() > 2 || flags.iter().any(|&(key, _)| !matches!(heap.text(key), Some("neg" | "conj"))) {
            return None;
        }
        let is_set = |flag| heap.field(flags, flag) == Some(Value::Bool(true));
        let view = Self {
            storage,
            element,
            offset: offset.as_u64()?,
            shape: shape_of(heap, shape)?,
            strides: numbers(heap, strides)?,
            is_negated: is_set("neg"),
            is_conjugate: is_set("conj") && element.is_complex(),
        };
        (view.shape.len() == view.strides.len()).then_some(view)
    }

    /// Returns the view's byte offset in its storage and how many bytes it spans, or `None` on overflow.
    fn bytes_used(&self) -> Option<(u64, u64)> {
        if shape::len(&self.shape) == 0 {
            return Some((0, 0));
        }
        let mut span = 1u64;
        for (len, stride) in self.shape.iter().zip(&self.strides) {
            span = span.checked_add((len - 1).checked_mul(*stride)?)?;
        }
        let first = self.offset.checked_mul(self.element.bytes)?;
        Some((
            first.checked_add(self.storage.skipped * self.storage.element.bytes)?,
            span.checked_mul(self.element.bytes)?,
        ))
    }

    /// Returns the view's shape and storage in terms of a [`DType`], or `None` if it cannot be expressed so.
    fn layout(&self, big_endian: bool) -> Option<(Shape, Storage)> {
        let encoding = Encoding { dtype: self.element.dtype, big_endian, spread: false };
        let mut shape = self.shape.clone();
        let mut strides = self.strides.clone();
        if self.element.is_pair() {
            strides = strides.iter().map(|stride| stride.saturating_mul(2)).collect();
            strides.push(1);
            shape.push(2);
        }
        // Two values in a byte double the last dimension, as they do in safetensors.
        if let (DType::F4, [.., columns, _], [.., stride, _]) = (self.element.dtype, &shape[..], &strides[..])
        {
            if *columns > 1 && *stride != 2 {
                return None;
            }
            let last = shape.len() - 2;
            shape[last] *= 2;
            shape.pop();
            strides.remove(last);
        }
        shape::checked_len(&shape).ok()?;
        let storage = Storage::strided(encoding, &shape, &strides);
        Some((shape, storage))
    }

    fn place(self, contents: &Contents, name: Name) -> Rebuilt {
        let storages = &contents.storages;
        let layout = self.layout(storages.big_endian).filter(|_| !self.is_negated || self.has_sign_bits());
        let Some((shape, storage)) = layout else {
            let cause = format!("this kind of view of {} is not read; save its clone()", self.element.name);
            return Rebuilt::unreadable(name, self.shape, self.element.name, &cause);
        };
        let mut entry = Entry::new(name, shape, storage, 0, 0);

        let extent = storages.extents.get(self.storage.key);
        let room = self.storage.bytes().min(extent.map_or(u64::MAX, |extent| extent.bytes));
        let Some((first, bytes)) =
            self.bytes_used().filter(|&(first, bytes)| first.saturating_add(bytes) <= room)
        else {
            let cause =
                format!("it reaches past the end of its storage, which has {}", human::counted(room, "byte"));
            return Rebuilt::spoiled(entry, Code::SizeMismatch, cause);
        };
        entry.bytes = bytes;
        if entry.elements() > bytes.saturating_mul(2).max(limits::REPEATED_ELEMENTS) {
            let limit = human::grouped(limits::REPEATED_ELEMENTS);
            return Rebuilt::spoiled(
                entry,
                Code::SizeMismatch,
                format!("it repeats its values past the limit of {limit}"),
            );
        }
        match extent {
            Some(extent) => {
                entry.offset = extent.start + first;
                entry.within = extent.within.clone();
            }
            None if storages.is_cut => entry.offset = contents.source.size(),
            None => {
                return Rebuilt::spoiled(entry, Code::SizeMismatch, "its storage is not in the file".into());
            }
        }
        if (self.is_negated || self.is_conjugate) && !entry.lies_past(contents.source.size()) {
            entry.within = Some(self.with_signs_applied(&entry, contents));
        }
        let problem = self.element.is_split().then(|| {
            let (torch, ours) = (self.element.name, self.element.dtype);
            let message = format!(
                "{torch} is shown as {ours}, with its real and imaginary parts along a last dimension"
            );
            Problem::warning(Code::UnknownType, message).of(&entry.name)
        });
        Rebuilt { entry, problem }
    }

    fn has_sign_bits(&self) -> bool {
        matches!(self.element.dtype, DType::F64 | DType::F32 | DType::F16 | DType::BF16 | DType::C64)
    }

    /// Returns a source that flips the signs of a negated or conjugate view. PyTorch saves such a view as the
    /// original values and a flag.
    fn with_signs_applied(&self, entry: &Entry, contents: &Contents) -> Arc<Source> {
        let parts = if self.element.is_complex() { 2 } else { 1 };
        let width = self.element.bytes / parts;
        let sign_byte = if contents.storages.big_endian { 0 } else { width - 1 };
        let mut positions = Vec::new();
        if self.is_negated {
            positions.push(sign_byte);
        }
        if parts == 2 && self.is_negated != self.is_conjugate {
            positions.push(width + sign_byte);
        }
        let base = entry.within.clone().unwrap_or_else(|| contents.source.clone());
        Source::with_signs_flipped(SignFlip {
            base,
            origin: entry.offset,
            period: self.element.bytes,
            positions,
        })
        .into()
    }
}
