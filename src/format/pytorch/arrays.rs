//! NumPy's arrays and scalars, whose bytes lie inside the pickle.

use std::ops::Range;
use std::sync::Arc;

use super::Contents;
use super::rebuilt::{Rebuilt, shape_of};
use crate::codec::{Element, Encoding, Number};
use crate::format::pickle::{Heap, Object, Value};
use crate::format::{Code, Entry, Name, Storage, npy};
use crate::shape::{self, Shape};
use crate::source::Source;

const RECONSTRUCT: &str = "numpy._core.multiarray._reconstruct";
const FROM_BUFFER: &str = "numpy._core.numeric._frombuffer";
const SCALAR: &str = "numpy._core.multiarray.scalar";
/// How protocols before 3 write bytes: as the text whose Latin-1 they are.
const ENCODE: &str = "_codecs.encode";

pub(super) const GLOBALS: &[&str] = &[
    RECONSTRUCT,
    FROM_BUFFER,
    SCALAR,
    ENCODE,
    "numpy.dtype",
    "numpy.ndarray",
    "builtins.bytearray",
    "builtins.bytes",
];

/// The bytes of a Python value.
pub(super) enum Data<'a> {
    InPickle(Range<u64>),
    Latin1(&'a str),
    /// A string of Python 2 that happens to be UTF-8.
    Text(&'a str),
}

impl<'a> Data<'a> {
    /// Returns the contents of a `bytes` or `bytearray` value, or `None` for anything else, including a string.
    pub fn of_bytes(heap: &'a Heap, value: Value) -> Option<Self> {
        let value = match heap.called(value) {
            Some(("builtins.bytearray" | "builtins.bytes", [])) => return Some(Self::Text("")),
            Some(("builtins.bytearray", &[bytes])) => bytes,
            _ => value,
        };
        if let Object::Bytes(range) = heap.object(value)? {
            return Some(Self::InPickle(range.clone()));
        }
        match heap.called(value)? {
            (ENCODE, &[text, codec]) if heap.text(codec)? == "latin1" => heap.text(text).map(Self::Latin1),
            _ => None,
        }
    }

    fn of(heap: &'a Heap, value: Value) -> Option<Self> {
        heap.text(value).map(Self::Text).or_else(|| Self::of_bytes(heap, value))
    }

    pub fn len(&self) -> u64 {
        match self {
            Self::InPickle(range) => range.end - range.start,
            Self::Latin1(text) => text.chars().count() as u64,
            Self::Text(text) => text.len() as u64,
        }
    }

    /// Returns how many bytes of the pickle's strings must be decoded to read this data.
    pub fn text_bytes(&self) -> usize {
        match self {
            Self::InPickle(_) => 0,
            Self::Latin1(text) | Self::Text(text) => text.len(),
        }
    }

    pub fn read(&self, contents: &Contents) -> Option<Vec<u8>> {
        match self {
            Self::InPickle(range) => {
                contents.pickle_within.as_ref().unwrap_or(contents.source).copied(range.clone()).ok()
            }
            Self::Latin1(text) => text.chars().map(|c| u8::try_from(c).ok()).collect(),
            Self::Text(text) => Some(text.as_bytes().into()),
        }
    }
}

struct PickledArray {
    dtype: Value,
    shape: Shape,
    strides: Shape,
    data: Value,
}

impl PickledArray {
    fn of(heap: &Heap, value: Value) -> Option<Self> {
        let (dtype, shape, is_column_major, data, axes) = match heap.called(value)? {
            (RECONSTRUCT, _) => {
                let &[.., shape, dtype, is_fortran, data] = heap.sequence(heap.call(value)?.state)? else {
                    return None;
                };
                (dtype, shape, matches!(is_fortran, Value::Bool(true) | Value::Integer(1)), data, None)
            }
            (FROM_BUFFER, &[data, dtype, shape, order, ref axes @ ..]) => (
                dtype,
                shape,
                heap.text(order)? == "F",
                data,
                axes.first().filter(|&&axes| axes != Value::None),
            ),
            _ => return None,
        };
        let shape = shape_of(heap, shape)?;
        let strides =
            if is_column_major { npy::column_major_strides(&shape) } else { shape::strides(&shape) };
        let array = Self { dtype, shape, strides, data };
        match axes {
            Some(&axes) => array.transposed(&shape_of(heap, axes)?),
            None => Some(array),
        }
    }

    fn transposed(self, axes: &[u64]) -> Option<Self> {
        let rank = self.shape.len();
        if axes.len() != rank || !(0..rank as u64).all(|axis| axes.contains(&axis)) {
            return None;
        }
        let reordered = |values: &Shape| axes.iter().map(|&axis| values[axis as usize]).collect();
        Some(Self { shape: reordered(&self.shape), strides: reordered(&self.strides), ..self })
    }
}

/// Returns a type description such as `<f4`, from `numpy.dtype("f4", …)` and the byte order in its state.
fn description(heap: &Heap, dtype: Value) -> Option<String> {
    let ("numpy.dtype", &[code, ..]) = heap.called(dtype)? else { return None };
    let order = *heap.sequence(heap.call(dtype)?.state)?.get(1)?;
    Some(heap.text(order)?.chars().take(1).chain(heap.text(code)?.chars().take(16)).collect())
}

/// Returns the list that an array of Python objects holds.
pub(super) fn objects(heap: &Heap, value: Value) -> Option<Value> {
    PickledArray::of(heap, value).map(|array| array.data).filter(|&data| heap.sequence(data).is_some())
}

pub(super) fn is_array(heap: &Heap, value: Value) -> bool {
    matches!(heap.called(value), Some((RECONSTRUCT | FROM_BUFFER, _))) && objects(heap, value).is_none()
}

/// Returns the length of the string that an array must be decoded from, or 0 if it is read in place.
pub(super) fn text_bytes(heap: &Heap, value: Value) -> usize {
    PickledArray::of(heap, value)
        .and_then(|array| Data::of(heap, array.data))
        .map_or(0, |data| data.text_bytes())
}

pub(super) fn find(contents: &Contents, name: Name, value: Value) -> Rebuilt {
    let heap = contents.heap;
    let Some(array) = PickledArray::of(heap, value) else {
        return Rebuilt::unreadable(
            name,
            Shape::new(),
            "UNKNOWN",
            "it is a NumPy array in a form that is not known",
        );
    };
    let description = description(heap, array.dtype).unwrap_or_else(|| "UNKNOWN".into());
    let (Some(encoding), Some(data)) = (npy::encoding(&description), Data::of(heap, array.data)) else {
        return Rebuilt::unreadable(name, array.shape, &description, &npy::unknown_type(&description));
    };
    let bytes = encoding.bytes_for(shape::len(&array.shape));
    let storage = Storage::strided(encoding, &array.shape, &array.strides);
    let mut entry = Entry::new(name, array.shape, storage, 0, bytes);
    if data.len() != bytes {
        return Rebuilt::spoiled(
            entry,
            Code::SizeMismatch,
            format!("it takes {bytes} bytes, but has {}", data.len()),
        );
    }
    if let Data::InPickle(range) = data {
        entry.offset = range.start;
        entry.within = contents.pickle_within.clone();
    } else if let Some(decoded) = data.read(contents) {
        entry.within = Some(Arc::new(Source::memory(contents.source.to_string(), decoded)));
    } else {
        return Rebuilt::spoiled(
            entry,
            Code::BadText,
            "its bytes are not Latin-1, as the pickle says".into(),
        );
    }
    Rebuilt::sound(entry)
}

/// Returns the value of a NumPy scalar such as `np.float32(0.5)`.
pub(super) fn scalar(contents: &Contents, value: Value) -> Option<(Encoding, Number)> {
    let (SCALAR, &[dtype, data]) = contents.heap.called(value)? else { return None };
    let encoding = npy::encoding(&description(contents.heap, dtype)?)?;
    let data = Data::of(contents.heap, data)?;
    if data.text_bytes() > 16 || data.len() != encoding.bytes_for(1) {
        return None;
    }
    let mut bytes = data.read(contents)?;
    if encoding.big_endian {
        encoding.swap_bytes(&mut bytes);
    }
    let mut number = [Number::default()];
    Number::decode(encoding, &bytes, &mut number);
    Some((encoding, number[0]))
}
