//! One tensor, as a header describes it.

use std::fmt::{self, Write};
use std::ops::Deref;
use std::sync::Arc;

use super::{Boxes, Code, Problem, Scheme};
use crate::codec::Encoding;
use crate::dtype::DType;
use crate::error::{Result, bail};
use crate::shape::{self, Shape};
use crate::source::Source;
use crate::tensor::{Stored, Tensor};

/// A tensor name or metadata key. Bytes that are not UTF-8 read as `\xNN`, and are written back as they were.
#[derive(Debug, Clone, PartialEq)]
pub struct Name {
    text: Box<str>,
    raw: Option<Box<[u8]>>,
}

impl Name {
    pub fn from_bytes(bytes: &[u8]) -> Self {
        let text = escaped_text(bytes);
        Self { raw: (text.as_bytes() != bytes).then(|| bytes.into()), text: text.into() }
    }

    pub fn as_written(&self) -> &[u8] {
        self.raw.as_deref().unwrap_or(self.text.as_bytes())
    }
}

/// Decodes `bytes` as UTF-8, writing each invalid byte as `\xNN` rather than losing it.
pub(super) fn escaped_text(bytes: &[u8]) -> String {
    // Copied first: the bytes of a mapped file could change after they were found valid.
    let bytes = match String::from_utf8(bytes.to_vec()) {
        Ok(text) => return text,
        Err(invalid) => invalid.into_bytes(),
    };
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        for byte in chunk.invalid() {
            _ = write!(text, "\\x{byte:02x}");
        }
    }
    text
}

impl<T: Into<Box<str>>> From<T> for Name {
    fn from(text: T) -> Self {
        Self { text: text.into(), raw: None }
    }
}

impl Deref for Name {
    type Target = str;

    fn deref(&self) -> &str {
        &self.text
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(&self.text)
    }
}

#[derive(Clone)]
pub enum Storage {
    RowMajor(Encoding),
    /// Values with a stride, in elements, for each dimension. The entry's byte range spans all of them.
    Strided(Encoding, Arc<[u64]>),
    /// Values that a view makes of other tensors. The entry's file and offset are those of the main one.
    Computed(Arc<Tensor>),
    Packed(Arc<Packed>),
    /// Pieces in the files of several ranks. The entry's file and offset are those of the first piece.
    Boxes(Arc<Boxes>),
    /// A type that cannot be decoded.
    Unknown {
        name: Arc<str>,
        ggml_id: Option<u32>,
    },
}

impl Storage {
    pub fn unknown(name: &str) -> Self {
        Self::Unknown { name: name.into(), ggml_id: None }
    }

    pub fn packed(scheme: Scheme, parts: Vec<Entry>, tensor: Tensor) -> Self {
        Self::Packed(Arc::new(Packed { scheme, type_name: scheme.to_string(), parts, tensor }))
    }

    /// Returns strided storage, or row-major storage if `strides` are equivalent to that.
    pub(super) fn strided(encoding: Encoding, shape: &[u64], strides: &[u64]) -> Self {
        let in_order = shape::strides(shape);
        let is_in_order = (0..shape.len()).all(|axis| shape[axis] == 1 || strides[axis] == in_order[axis]);
        if is_in_order || shape::len(shape) == 0 {
            return Self::RowMajor(encoding);
        }
        // The stride of a dimension of 1 is never taken, and may be anything.
        let taken = shape.iter().zip(strides).map(|(&len, &stride)| if len == 1 { 0 } else { stride });
        Self::Strided(encoding, taken.collect())
    }
}

/// A weight that is stored as several tensors.
#[derive(Clone)]
pub struct Packed {
    pub scheme: Scheme,
    /// The scheme as it is displayed.
    pub type_name: String,
    pub parts: Vec<Entry>,
    pub tensor: Tensor,
}

#[derive(Clone)]
pub struct Entry {
    pub name: Name,
    /// Another name that selects this tensor: the number of an optimizer's state, or the ONNX node that uses it.
    pub alias: Option<Box<Name>>,
    pub shape: Shape,
    pub storage: Storage,
    /// The index of the tensor's file among the checkpoint's files.
    pub file: u32,
    /// The source of the tensor's bytes when they are not directly in that file, such as an inflated zip member.
    pub within: Option<Arc<Source>>,
    /// The byte offset in `within`, or else in the file.
    pub offset: u64,
    pub bytes: u64,
    /// For computed values, the type of the stored tensor that they take the place of.
    pub replaced_type: Option<DType>,
    /// Whether the computed values replace a packed weight, which has no single type.
    pub replaces_packed: bool,
    /// Why the tensor's values cannot be read.
    pub fault: Option<Arc<Problem>>,
    /// Why the values may be quantization codes, or otherwise differ from the weights that a loader would produce.
    pub doubt: Option<Arc<Problem>>,
    /// Whether the tensor is only meaningful beside packed weights, as an activation scale is.
    pub serves_packing: bool,
}

impl Entry {
    pub fn new(name: Name, shape: Shape, storage: Storage, offset: u64, bytes: u64) -> Self {
        Self {
            name,
            alias: None,
            shape,
            storage,
            file: 0,
            within: None,
            offset,
            bytes,
            replaced_type: None,
            replaces_packed: false,
            fault: None,
            doubt: None,
            serves_packing: false,
        }
    }

    pub fn elements(&self) -> u64 {
        shape::len(&self.shape)
    }

    pub fn end(&self) -> u64 {
        self.offset.saturating_add(self.bytes)
    }

    /// Returns whether the tensor extends past the end of a file of `size` bytes.
    pub(super) fn lies_past(&self, size: u64) -> bool {
        self.within.is_none() && self.bytes > 0 && self.end() > size
    }

    /// Returns the values of an entry that has no fault. `file` is the file whose header listed it.
    pub fn tensor(&self, file: &Arc<Source>) -> Result<Tensor> {
        let source = self.within.as_ref().unwrap_or(file);
        let stored =
            |encoding| Stored { source: source.clone(), offset: self.offset, bytes: self.bytes, encoding };
        Ok(match &self.storage {
            Storage::RowMajor(encoding) => Tensor::stored(&self.shape, stored(*encoding)),
            Storage::Strided(encoding, strides) => {
                let (block_len, block_bytes) = encoding.block();
                let span = self.bytes / block_bytes as u64 * block_len as u64;
                Tensor::stored(&[span], stored(*encoding)).with_strides(&self.shape, strides)
            }
            Storage::Packed(packed) => packed.tensor.clone(),
            Storage::Computed(tensor) => Tensor::clone(tensor),
            Storage::Boxes(boxes) => boxes.tensor()?.reshaped(&self.shape),
            Storage::Unknown { name, .. } => bail!("{source}: {}: its type {name} is unknown", self.name),
        })
    }

    /// Returns whether the values lie directly in the file, in row-major order.
    pub(super) fn lies_in_order(&self) -> bool {
        matches!(self.storage, Storage::RowMajor(_)) && self.within.is_none()
    }

    /// Returns the tensor's boxes, if it is from a distributed checkpoint.
    pub fn boxes(&self) -> Option<&Boxes> {
        if let Storage::Boxes(boxes) = &self.storage { Some(boxes) } else { None }
    }

    /// Returns the element type, or `None` for a packed weight or an unknown type.
    pub fn dtype(&self) -> Option<DType> {
        match &self.storage {
            Storage::RowMajor(encoding) | Storage::Strided(encoding, _) => Some(encoding.dtype),
            Storage::Computed(tensor) => Some(tensor.dtype()),
            Storage::Boxes(boxes) => Some(boxes.dtype),
            _ => None,
        }
    }

    pub fn type_name(&self) -> &str {
        match &self.storage {
            Storage::RowMajor(encoding) | Storage::Strided(encoding, _) => encoding.dtype.name(),
            Storage::Computed(tensor) => tensor.dtype().name(),
            Storage::Boxes(boxes) => boxes.dtype.name(),
            Storage::Packed(packed) => &packed.type_name,
            Storage::Unknown { name, .. } => name,
        }
    }

    pub fn bits_per_weight(&self) -> f64 {
        self.bytes as f64 * 8.0 / self.elements().max(1) as f64
    }

    /// Returns the stored tensors of a packed weight, or an empty slice for any other entry.
    pub fn parts(&self) -> &[Entry] {
        if let Storage::Packed(packed) = &self.storage { &packed.parts } else { &[] }
    }

    /// Marks the entry as unreadable, and returns the problem to report.
    pub fn spoil(&mut self, code: Code, cause: String) -> Problem {
        let problem = Problem::error(code, cause).of(&self.name);
        self.fault = Some(Arc::new(problem.clone()));
        problem
    }
}
