//! A DTensor as `torch.save` writes it: this rank's values, and the placements that say where they belong.

use std::ops::Range;

use smallvec::SmallVec;

use super::rebuilt::{numbers, shape_of};
use crate::display::human;
use crate::error::{Result, bail, failure};
use crate::format::Region;
use crate::format::pickle::{Heap, Value};
use crate::limits;
use crate::shape::{self, Shape};

/// The classes that a DTensor is made of, in `torch.distributed`. They only hold data.
const CLASSES: &[&str] = &[
    "DTensor",
    "DTensorSpec",
    "DeviceMesh",
    "Partial",
    "Replicate",
    "Shard",
    "ShardOrderEntry",
    "TensorMeta",
    "_FlatLayout",
    "_MeshLayout",
    "_StridedShard",
];

/// Where the tensor that one rank saved belongs in the whole.
pub struct ShardPlacement {
    pub whole: Shape,
    /// The number of ranks in the device mesh, or 0 if that is not known.
    pub mesh_size: u64,
    /// Each box of the whole that the rank holds, with the index where it starts in the rank's own tensor.
    pub boxes: Result<SmallVec<[(Region, Shape); 1]>>,
}

/// The indices that a rank holds along one axis, in the order in which it stores them.
type Runs = SmallVec<[Range<u64>; 1]>;

/// Returns the last part of a name in `torch.distributed`, whose modules have moved between releases.
fn class_name(global: &str) -> Option<&str> {
    global.strip_prefix("torch.distributed.")?.rsplit('.').next()
}

pub(super) fn is_own_class(global: &str) -> bool {
    class_name(global).is_some_and(|name| CLASSES.contains(&name))
}

/// A pickled DTensor.
pub(super) struct DTensor {
    pub local: Value,
    whole: Shape,
    spec: Value,
}

impl DTensor {
    pub fn of(heap: &Heap, value: Value) -> Option<Self> {
        let (_, &[_, class, arguments, state]) = heap.called(value)? else { return None };
        if class_name(heap.global(class)?)? != "DTensor" {
            return None;
        }
        let whole = shape_of(heap, *heap.sequence(arguments)?.get(2)?)?;
        let local = heap.state_field(state, "_local_tensor")?;
        Some(Self { local, whole, spec: heap.state_field(state, "_spec")? })
    }

    /// Works out where this rank's values belong. `local_shape` is the shape of the tensor that the rank saved.
    pub fn placement(self, heap: &Heap, local_shape: &[u64]) -> ShardPlacement {
        let mesh = heap.attribute(self.spec, "mesh").and_then(|mesh| Mesh::of(heap, mesh));
        let mesh_size = mesh.as_ref().map_or(0, |mesh| shape::len(&mesh.shape));
        let boxes = match &mesh {
            None => Err(failure!("its device mesh is in a form that is not known")),
            Some(Mesh { coordinate: None, .. }) => Ok(SmallVec::new()),
            Some(Mesh { shape, coordinate: Some(coordinate) }) => {
                self.held_indices(heap, shape, coordinate).and_then(|held| boxes_of(&held, local_shape))
            }
        };
        ShardPlacement { whole: self.whole, mesh_size, boxes }
    }

    /// Returns the indices that this rank holds along each axis. Each dimension of the mesh splits what those before
    /// it have left.
    fn held_indices(&self, heap: &Heap, mesh: &[u64], coordinate: &[u64]) -> Result<SmallVec<[Runs; 4]>> {
        let placements = heap.attribute(self.spec, "placements").and_then(|list| heap.sequence(list));
        let Some(placements) = placements.filter(|list| list.len() == mesh.len()) else {
            bail!("its placements do not match its device mesh");
        };
        if !self.is_split_in_mesh_order(heap) {
            bail!("it has a shard order of its own, which is not known");
        }
        let mut held: SmallVec<[Runs; 4]> =
            self.whole.iter().map(|&len| Runs::from_elem(0..len, 1)).collect();
        for (dimension, &placement) in placements.iter().enumerate() {
            let Some((axis, stripes)) = split_of(heap, placement)? else { continue };
            let Some(runs) = held.get_mut(axis) else {
                bail!("it is split along an axis that it does not have")
            };
            let own_share =
                |stripe| chunk(&chunk(runs, stripes, stripe), mesh[dimension], coordinate[dimension]);
            if stripes.saturating_mul(runs.len() as u64) > limits::DTENSOR_BOXES {
                bail!("it is split into more than the limit of {} boxes on a rank", limits::DTENSOR_BOXES);
            }
            *runs = (0..stripes).flat_map(own_share).collect();
        }
        Ok(held)
    }

    fn is_split_in_mesh_order(&self, heap: &Heap) -> bool {
        let order = heap.attribute(self.spec, "shard_order").and_then(|order| heap.sequence(order));
        let is_ascending = |&entry: &Value| match heap.called(entry) {
            Some((_, &[_axis, dimensions])) => numbers(heap, dimensions).is_some_and(|list| list.is_sorted()),
            _ => false,
        };
        order.is_none_or(|order| order.len() <= limits::RANK && order.iter().all(is_ascending))
    }
}

/// Returns the axis that `placement` splits, and into how many stripes it cuts that first. `None` for a replica.
fn split_of(heap: &Heap, placement: Value) -> Result<Option<(usize, u64)>> {
    let class = heap.called(placement).map_or("none", |(class, _)| class);
    let number = |name| heap.attribute(placement, name).and_then(Value::as_u64);
    match (class_name(class), number("dim"), number("split_factor")) {
        (Some("Replicate"), ..) => Ok(None),
        (Some("Shard"), Some(axis), _) => Ok(Some((axis as usize, 1))),
        (Some("_StridedShard"), Some(axis), Some(stripes @ 1..)) => Ok(Some((axis as usize, stripes))),
        (Some("Partial"), ..) => bail!("it is Partial: the ranks hold terms that are yet to be reduced"),
        _ => bail!("its placement {class} is not known"),
    }
}

fn total(runs: &Runs) -> u64 {
    runs.iter().map(|run| run.end - run.start).sum()
}

/// Returns piece `index` of `count`, split as by `torch.chunk`: 5 indices in 4 pieces have the lengths 2, 2, 1 and 0.
fn chunk(runs: &Runs, count: u64, index: u64) -> Runs {
    let mut wanted = total(runs).div_ceil(count);
    let mut skipped = wanted * index;
    let mut piece = Runs::new();
    for run in runs {
        let start = run.end.min(run.start + skipped);
        let end = run.end.min(start + wanted);
        skipped -= start - run.start;
        wanted -= end - start;
        if start < end {
            piece.push(start..end);
        }
    }
    piece
}

/// Returns one box for each combination of runs, with its start in the rank's own tensor.
fn boxes_of(held: &[Runs], local_shape: &[u64]) -> Result<SmallVec<[(Region, Shape); 1]>> {
    let expected: Shape = held.iter().map(total).collect();
    let are_both_empty = shape::len(&expected) == 0 && shape::len(local_shape) == 0;
    if expected[..] != *local_shape && !are_both_empty {
        let (expected, found) = (human::shape(&expected), human::shape(local_shape));
        bail!("its placements give the rank {expected} values, but it saved {found}");
    }
    let counts: Shape = held.iter().map(|runs| runs.len() as u64).collect();
    if shape::len(&counts) > limits::DTENSOR_BOXES {
        bail!("it is split into more than the limit of {} boxes on a rank", limits::DTENSOR_BOXES);
    }
    let nth_box = |number| {
        let mut region = Region::whole(&[]);
        let mut corner = Shape::new();
        for (runs, choice) in held.iter().zip(shape::unravel(&counts, number)) {
            let (earlier, rest) = runs.split_at(choice as usize);
            region.start.push(rest[0].start);
            region.shape.push(rest[0].end - rest[0].start);
            corner.push(earlier.iter().map(|run| run.end - run.start).sum());
        }
        (region, corner)
    };
    Ok((0..shape::len(&counts)).map(nth_box).collect())
}

struct Mesh {
    shape: Shape,
    /// This rank's position in the mesh, or `None` if it is not part of the mesh.
    coordinate: Option<Shape>,
}

impl Mesh {
    fn of(heap: &Heap, mesh: Value) -> Option<Self> {
        let shape = Self::shape(heap, mesh).filter(|shape| shape::checked_len(shape).is_ok())?;
        let coordinate = match heap.attribute(mesh, "_coordinate_on_dim")? {
            Value::None => return Some(Self { shape, coordinate: None }),
            list => numbers(heap, list)?,
        };
        let is_inside =
            coordinate.len() == shape.len() && coordinate.iter().zip(&shape).all(|(at, len)| at < len);
        is_inside.then_some(Self { shape, coordinate: Some(coordinate) })
    }

    /// Reads the shape of a mesh. Older releases of PyTorch keep a tensor of the ranks. Newer ones keep a layout, in
    /// which each dimension has one or more factors.
    fn shape(heap: &Heap, mesh: Value) -> Option<Shape> {
        if let Some(ranks) = heap.attribute(mesh, "mesh") {
            return shape_of(heap, *heap.called(ranks)?.1.get(2)?);
        }
        let layout = heap.attribute(mesh, "_layout")?;
        let dimensions = heap.attribute(layout, "axes").or_else(|| heap.attribute(layout, "shape"))?;
        let size = |&dimension: &Value| {
            let factors = heap.attribute(dimension, "shape").unwrap_or(dimension);
            factors.as_u64().or_else(|| Some(shape::len(&shape_of(heap, factors)?)))
        };
        match heap.sequence(dimensions) {
            Some(list) => list.iter().take(limits::RANK + 1).map(size).collect(),
            None => Some(Shape::from_elem(dimensions.as_u64()?, 1)),
        }
    }
}
