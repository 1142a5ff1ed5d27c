//! A tensor of a distributed checkpoint: a set of boxes, each at an offset in the file of some rank.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use super::tiling::{Region, Tiling, TilingError, tile};
use super::{Code, Entry, Problem, UnreadHeaders, pytorch};
use crate::display::human;
use crate::dtype::DType;
use crate::error::{About, Result, bail};
use crate::shape::{self, Shape};
use crate::source::Source;
use crate::tensor::{Replica, Span, Stored, Tensor};

/// A file that one rank wrote.
pub struct RankFile {
    pub rank: u32,
    /// The index of this file among the checkpoint's files.
    pub index: u32,
    pub source: Arc<Source>,
    pub unread: Arc<UnreadHeaders>,
}

#[derive(Clone)]
pub struct TensorBox {
    pub region: Region,
    pub file: Arc<RankFile>,
    pub content: BoxContent,
}

#[derive(Clone)]
pub enum BoxContent {
    /// These bytes of the file are what `torch.save` writes for the box alone.
    Archive(Range<u64>),
    /// The part of one of the file's tensors that starts at the index `corner`.
    Part { of: Arc<Entry>, corner: Shape },
}

impl AsRef<Region> for TensorBox {
    fn as_ref(&self) -> &Region {
        &self.region
    }
}

impl TensorBox {
    /// Returns the byte offset at which the box starts in its file.
    pub fn offset(&self) -> u64 {
        match &self.content {
            BoxContent::Archive(bytes) => bytes.start,
            BoxContent::Part { of, corner } => {
                let skipped =
                    corner.iter().zip(shape::strides(&of.shape)).map(|(index, stride)| index * stride);
                of.offset + of.dtype().map_or(0, |dtype| dtype.bytes_for(skipped.sum()))
            }
        }
    }

    /// Returns the values of the box. If the box is an archive, this reads the archive's header.
    fn open(&self, dtype: DType) -> Result<Tensor> {
        let RankFile { source, unread, rank, .. } = &*self.file;
        let opened = match &self.content {
            BoxContent::Archive(bytes) => self.open_archive(bytes, dtype),
            BoxContent::Part { of, corner } => unread.confirm(source, of.offset).and_then(|()| {
                let span = |(&start, &len): (&u64, &u64)| Span::range(start..start + len);
                let spans: Vec<Span> = corner.iter().zip(&self.region.shape).map(span).collect();
                Ok(of.tensor(source)?.sliced(&spans))
            }),
        };
        opened.about(format_args!("the box of rank {rank} in {source}"))
    }

    fn open_archive(&self, bytes: &Range<u64>, dtype: DType) -> Result<Tensor> {
        let file = &self.file.source;
        let archive = Arc::new(Source::part(file, bytes.clone()));
        let header = pytorch::read(&archive, "box".into()).about("it is corrupt")?;
        if let Some(problem) = header.problems.iter().find(|problem| problem.is_error()) {
            bail!("it is corrupt: {}", problem.message);
        }
        let is_as_listed = |entry: &Entry| entry.shape == self.region.shape && entry.dtype() == Some(dtype);
        let mut entry = match <[Entry; 1]>::try_from(header.entries) {
            Ok([entry]) if is_as_listed(&entry) => entry,
            _ => bail!(
                "it is corrupt: it is not the {dtype} {} that is listed",
                human::shape(&self.region.shape)
            ),
        };
        header.unread.confirm(&archive, entry.offset)?;
        if entry.within.is_none() {
            entry.offset += bytes.start;
        }
        entry.tensor(file)
    }
}

/// Boxes that fill a tensor exactly.
pub struct Boxes {
    pub dtype: DType,
    /// The shape that the boxes fill: the tensor's own, or just its length if it was flattened before it was split.
    space: Shape,
    boxes: Vec<TensorBox>,
    tiling: Tiling,
    joined: OnceLock<Tensor>,
}

impl Boxes {
    /// Checks that `boxes` fill `space` exactly, or fails with a problem that names the ranks. Boxes with equal
    /// regions are replicas.
    pub fn new(dtype: DType, space: Shape, mut boxes: Vec<TensorBox>) -> Result<Self, Box<Problem>> {
        boxes.retain(|it| !it.region.is_empty());
        match tile(&space, &mut boxes) {
            Ok(tiling) => Ok(Self { dtype, space, boxes, tiling, joined: OnceLock::new() }),
            Err(error) => Err(problem_of(&error, &boxes, &space).into()),
        }
    }

    pub fn all(&self) -> &[TensorBox] {
        &self.boxes
    }

    /// Returns how many ranks hold a part of the tensor.
    pub fn ranks(&self) -> usize {
        self.boxes.iter().map(|it| it.file.rank).collect::<foldhash::HashSet<_>>().len()
    }

    /// Returns whether both are the very same stored values, as tied weights are.
    pub fn are_shared_with(&self, other: &Self) -> bool {
        let is_shared = |(a, b): (&TensorBox, &TensorBox)| {
            let is_in_order = |it: &TensorBox| match &it.content {
                BoxContent::Archive(_) => true,
                BoxContent::Part { of, .. } => of.lies_in_order(),
            };
            let has_same_place = a.file.index == b.file.index && a.offset() == b.offset();
            has_same_place && a.region == b.region && is_in_order(a) && is_in_order(b)
        };
        self.boxes.len() == other.boxes.len() && self.boxes.iter().zip(&other.boxes).all(is_shared)
    }

    /// Returns the boxes joined into one tensor, in the shape of `space`.
    pub fn tensor(&self) -> Result<Tensor> {
        if let Some(tensor) = self.joined.get() {
            return Ok(tensor.clone());
        }
        let tensor = match &self.boxes[..] {
            [] => self.empty(),
            // A tensor that is simply stored can be copied without being decoded.
            [only] if !only.file.source.is_remote() => only.open(self.dtype)?,
            _ => self.join(&self.tiling),
        };
        Ok(self.joined.get_or_init(|| tensor).clone())
    }

    fn empty(&self) -> Tensor {
        let source = Arc::new(Source::memory("no values", Vec::new()));
        Tensor::stored(&self.space, Stored { source, offset: 0, bytes: 0, encoding: self.dtype.into() })
    }

    fn join(&self, tiling: &Tiling) -> Tensor {
        match tiling {
            Tiling::Filled(replicas) => {
                Tensor::replicated(self.boxes[replicas.clone()].iter().map(|it| self.replica(it)).collect())
            }
            Tiling::Cut { axis, parts } => {
                let parts: Vec<Tensor> = parts.iter().map(|part| self.join(part)).collect();
                let mut shape = Shape::from_slice(parts[0].shape());
                shape[*axis] = parts.iter().map(|part| part.shape()[*axis]).sum();
                Tensor::concatenated(&shape, *axis, parts)
            }
        }
    }

    fn replica(&self, of: &TensorBox) -> Replica {
        let (own, dtype) = (of.clone(), self.dtype);
        let tensor =
            Tensor::deferred(&of.region.shape, dtype, of.file.source.clone(), move || own.open(dtype));
        Replica { rank: of.file.rank, tensor }
    }
}

fn problem_of(error: &TilingError, boxes: &[TensorBox], space: &[u64]) -> Problem {
    let described = |at: usize| format!("{} of rank {}", as_slice(&boxes[at].region), boxes[at].file.rank);
    match error {
        TilingError::Outside(at) => {
            let message =
                format!("the box {} lies outside its shape, {}", described(*at), human::shape(space));
            Problem::error(Code::SizeMismatch, message)
        }
        TilingError::Gap { region, beside } => {
            let beside = beside.map_or(String::new(), |at| format!(", next to the box {}", described(at)));
            Problem::error(Code::Gap, format!("no rank here holds {}{beside}", as_slice(region)))
        }
        TilingError::Overlap(a, b) => Problem::error(
            Code::Overlap,
            format!("the boxes {} and {} overlap", described(*a), described(*b)),
        ),
        TilingError::Interlocked => {
            let ranks = human::some_of(boxes.iter().map(|it| it.file.rank), 8);
            Problem::error(
                Code::Placement,
                format!("no straight cuts separate the boxes of the ranks {ranks}"),
            )
        }
    }
}

/// Formats `region` as a slice, such as `[35:70, 0:32]`.
fn as_slice(region: &Region) -> String {
    let range = |(start, len): (&u64, &u64)| format!("{start}:{}", start.saturating_add(*len));
    format!("[{}]", human::joined(region.start.iter().zip(&region.shape).map(range), ", "))
}
