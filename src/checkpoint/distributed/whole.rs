//! Collects the boxes of each tensor from the files of the ranks.

use std::sync::Arc;

use foldhash::HashMap;

use crate::display::human;
use crate::dtype::DType;
use crate::format::{BoxContent, Boxes, Code, Entry, Name, Problem, RankFile, Region, Storage, TensorBox};
use crate::shape::{self, Shape};

/// A tensor whose boxes are being collected.
pub(super) struct Whole {
    pub name: Name,
    pub shape: Shape,
    /// Whether it was flattened before it was split, so that each box is a run of its elements.
    pub is_flat: bool,
    pub dtype: Option<DType>,
    boxes: Vec<TensorBox>,
    /// The first thing that was found wrong.
    fault: Option<Problem>,
}

impl Whole {
    pub fn new(name: Name, shape: Shape) -> Self {
        Self { name, shape, is_flat: false, dtype: None, boxes: Vec::new(), fault: None }
    }

    pub fn spoil(&mut self, code: Code, rank: u32, cause: &str) {
        self.fault.get_or_insert_with(|| Problem::error(code, format!("on rank {rank}, {cause}")));
    }

    pub fn add(&mut self, region: Region, file: &Arc<RankFile>, content: BoxContent) {
        self.boxes.push(TensorBox { region, file: file.clone(), content });
    }

    /// Notes the type of `saved`, which is a tensor in `file`, and whether it can be read.
    pub fn take_type_of(&mut self, file: &RankFile, saved: &Entry) {
        if let Some(problem) = &saved.fault {
            self.spoil(problem.code, file.rank, &problem.message);
        }
        match (self.dtype, saved.dtype()) {
            (Some(known), Some(own)) if known != own => {
                self.spoil(Code::Placement, file.rank, &format!("it is {own}, and on earlier ranks {known}"));
            }
            (known, own) => self.dtype = known.or(own),
        }
    }

    /// Adds a box that covers `region`, whose values are the part of `saved` that starts at the index `corner`.
    pub fn add_part(&mut self, region: Region, file: &Arc<RankFile>, saved: &Arc<Entry>, corner: Shape) {
        self.take_type_of(file, saved);
        self.add(region, file, BoxContent::Part { of: saved.clone(), corner });
    }

    /// Adds a box that covers the whole tensor, whose values are `saved` in `file`.
    pub fn add_replica(&mut self, file: &Arc<RankFile>, saved: &Arc<Entry>) {
        self.require_shape(file.rank, &saved.shape);
        let region = Region::whole(&saved.shape);
        let corner = region.start.clone();
        self.add_part(region, file, saved, corner);
    }

    pub fn require_shape(&mut self, rank: u32, shape: &[u64]) {
        if self.shape[..] != *shape {
            let cause = format!("its shape is {}, not {}", human::shape(shape), human::shape(&self.shape));
            self.spoil(Code::Placement, rank, &cause);
        }
    }

    /// Returns the tensor's entry, which has a fault unless the boxes fill it exactly.
    pub fn finish(self) -> Entry {
        let len = shape::len(&self.shape);
        let space = if self.is_flat { Shape::from_elem(len, 1) } else { self.shape.clone() };
        let (file, offset) = self.boxes.first().map_or((0, 0), |first| (first.file.index, first.offset()));
        let boxes = match (self.fault, self.dtype) {
            (Some(fault), _) => Err(fault.into()),
            (None, Some(dtype)) => Boxes::new(dtype, space, self.boxes),
            (None, None) => Err(Problem::error(Code::UnknownType, "its type is not known".into()).into()),
        };
        let (storage, fault) = match boxes {
            Ok(boxes) => (Storage::Boxes(boxes.into()), None),
            Err(problem) => {
                let storage =
                    self.dtype.map_or(Storage::unknown("UNKNOWN"), |dtype| Storage::RowMajor(dtype.into()));
                (storage, Some(Arc::new(problem.of(&self.name))))
            }
        };
        let bytes = self.dtype.map_or(0, |dtype| dtype.bytes_for(len));
        Entry { file, fault, ..Entry::new(self.name, self.shape, storage, offset, bytes) }
    }
}

/// Tensors in the order in which they first came up.
#[derive(Default)]
pub(super) struct Wholes {
    pub list: Vec<Whole>,
    positions: HashMap<Box<str>, usize>,
}

impl Wholes {
    /// Returns the tensor called `name`, which gets `shape` if it is new.
    pub fn named(&mut self, name: &str, shape: &[u64]) -> &mut Whole {
        if let Some(&position) = self.positions.get(name) {
            return &mut self.list[position];
        }
        self.positions.insert(name.into(), self.list.len());
        self.list.push_mut(Whole::new(name.into(), shape.into()))
    }

    pub fn finish(self) -> Vec<Entry> {
        self.list.into_iter().map(Whole::finish).collect()
    }
}
