//! The `.metadata` file of PyTorch's distributed checkpoints: a pickle that lists every box, and where it is saved.

use std::ops::Range;

use foldhash::HashMap;

use super::rebuilt::{numbers, shape_of};
use super::types::TorchType;
use super::{WRAPPERS, imports};
use crate::display::human;
use crate::dtype::DType;
use crate::error::{Result, bail, failure};
use crate::format::pickle::{Heap, Value};
use crate::format::{Problem, Region, quotable};
use crate::limits;
use crate::shape::Shape;
use crate::source::Source;

#[derive(Default)]
pub struct DcpMetadata {
    /// The names of the files that hold the boxes.
    pub files: Vec<String>,
    pub tensors: Vec<ListedTensor>,
    /// What was saved besides tensors, such as the step, by name.
    pub objects: Vec<(String, Location)>,
    /// The prefix of the model's own state dictionary, such as `app.model.`. It is empty if the model is at the top
    /// level, and `None` if the file does not say how its names were put together.
    pub wrapper: Option<String>,
    pub imports: Option<Problem>,
}

pub struct ListedTensor {
    pub name: String,
    pub shape: Shape,
    /// `None` for a type that is not read.
    pub dtype: Option<DType>,
    pub boxes: Vec<(Region, Option<Location>)>,
}

/// Where the `torch.save` archive of a box lies.
#[derive(Clone)]
pub struct Location {
    /// An index into [`DcpMetadata::files`].
    pub file: usize,
    pub bytes: Range<u64>,
    /// Whether the archive was compressed or encrypted when it was saved.
    pub is_transformed: bool,
}

pub fn read(source: &Source) -> Result<DcpMetadata> {
    let mut heap = Heap::with_limit(limits::DCP_OBJECTS);
    let (root, _) = heap.read(source, 0)?;
    let heap = &heap;
    let table = |name| heap.attribute(root, name).map(|table| heap.pairs(table));
    let (Some(items), Some(locations)) = (table("state_dict_metadata"), table("storage_data")) else {
        bail!("it is a pickle, but not the metadata of a distributed checkpoint");
    };
    let mut reader = DcpReader { heap, listing: DcpMetadata::default(), text_bytes: 0, boxes: 0 };
    reader.add_tensors(items)?;
    reader.add_locations(locations)?;
    let wrapper =
        table("planner_data").filter(|paths| !paths.is_empty()).map(|paths| wrapper_in(heap, paths));
    Ok(DcpMetadata { wrapper, imports: imports::problem(heap), ..reader.listing })
}

struct DcpReader<'a> {
    heap: &'a Heap,
    listing: DcpMetadata,
    /// Bytes of names so far. A pickle can reuse one name or list of boxes any number of times, so both are counted.
    text_bytes: u64,
    boxes: u64,
}

impl<'a> DcpReader<'a> {
    fn name(&mut self, value: Option<Value>) -> Result<&'a str> {
        let name =
            value.and_then(|value| self.heap.text(value)).ok_or_else(|| failure!("a name is not text"))?;
        self.text_bytes += name.len() as u64;
        if self.text_bytes > limits::DCP_NAME_BYTES {
            bail!("its names unfold past the limit of {}", human::bytes(limits::DCP_NAME_BYTES));
        }
        Ok(name)
    }

    fn add_tensors(&mut self, items: &[(Value, Value)]) -> Result<()> {
        for &(name, item) in items {
            // Only a tensor has chunks.
            let Some(chunks) = self.heap.attribute(item, "chunks") else { continue };
            let chunks = self.heap.sequence(chunks).unwrap_or_default();
            self.boxes += chunks.len().max(1) as u64;
            if self.boxes > limits::BOXES {
                bail!("it has more than the limit of {} boxes", human::grouped(limits::BOXES));
            }
            let name = self.name(Some(name))?;
            let tensor = listed_tensor(self.heap, name, item, chunks);
            let invalid = || failure!("{}: its shape or its boxes are not valid", quotable(name));
            self.listing.tensors.push(tensor.ok_or_else(invalid)?);
        }
        Ok(())
    }

    fn add_locations(&mut self, locations: &[(Value, Value)]) -> Result<()> {
        let heap = self.heap;
        let names = self.listing.tensors.iter().map(|tensor| tensor.name.clone());
        let tensors: HashMap<String, usize> = names.zip(0..).collect();
        let mut files: HashMap<&str, usize> = HashMap::default();
        for &(index, info) in locations {
            let name = self.name(heap.attribute(index, "fqn"))?;
            let path = self.name(heap.attribute(info, "relative_path"))?;
            let file = *files.entry(path).or_insert_with(|| {
                self.listing.files.push(path.into());
                self.listing.files.len() - 1
            });
            let Some(location) = location(heap, info, file) else {
                bail!("{}: its place in {} is not valid", quotable(name), quotable(path));
            };
            let Some(&tensor) = tensors.get(name) else {
                self.listing.objects.push((name.into(), location));
                continue;
            };
            let start = heap.attribute(index, "offset").and_then(|start| numbers(heap, start));
            let boxes = &mut self.listing.tensors[tensor].boxes;
            if let Ok(found) = boxes.binary_search_by(|(region, _)| Some(&region.start).cmp(&start.as_ref()))
            {
                boxes[found].1 = Some(location);
            }
        }
        if files.len() as u64 > limits::SHARDS {
            bail!("it names more than the limit of {} files", human::grouped(limits::SHARDS));
        }
        Ok(())
    }
}

/// Reads the description of one tensor, with its boxes sorted by their start.
fn listed_tensor(heap: &Heap, name: &str, item: Value, chunks: &[Value]) -> Option<ListedTensor> {
    let mut boxes = Vec::with_capacity(chunks.len());
    for &chunk in chunks {
        let start = numbers(heap, heap.attribute(chunk, "offsets")?)?;
        let region = Region { start, shape: shape_of(heap, heap.attribute(chunk, "sizes")?)? };
        if !region.is_empty() {
            boxes.push((region, None));
        }
    }
    boxes.sort_by(|a, b| a.0.start.cmp(&b.0.start));
    boxes.dedup_by(|a, b| a.0 == b.0);
    let shape = shape_of(heap, heap.attribute(item, "size")?)?;
    Some(ListedTensor { name: name.into(), shape, dtype: dtype_of(heap, item), boxes })
}

fn dtype_of(heap: &Heap, item: Value) -> Option<DType> {
    let properties = heap.attribute(item, "properties")?;
    let first_of_state = || heap.sequence(heap.call(properties)?.state)?.first().copied();
    let dtype = heap.attribute(properties, "dtype").or_else(first_of_state)?;
    let element = TorchType::of_dtype(heap.global(dtype)?)?;
    (!element.is_pair()).then_some(element.dtype)
}

fn location(heap: &Heap, info: Value, file: usize) -> Option<Location> {
    let start = heap.attribute(info, "offset")?.as_u64()?;
    let end = start.checked_add(heap.attribute(info, "length")?.as_u64()?)?;
    let transforms = heap.attribute(info, "transform_descriptors").and_then(|list| heap.sequence(list));
    Some(Location {
        file,
        bytes: start..end,
        is_transformed: transforms.is_some_and(|list| !list.is_empty()),
    })
}

/// Finds the prefix of the model's tensors, such as `app.model.`. `paths` gives the keys that each name was joined
/// from, and one of [`WRAPPERS`] must be the first or second of them.
fn wrapper_in(heap: &Heap, paths: &[(Value, Value)]) -> String {
    let wrapper_of = |depth: usize, path: Value| {
        let keys = heap.sequence(path).filter(|keys| keys.len() > depth + 1)?;
        heap.text(keys[depth]).filter(|key| WRAPPERS.contains(key))?;
        keys[..=depth].iter().map(|&key| Some(format!("{}.", heap.text(key)?))).collect::<Option<String>>()
    };
    let at_depth = |depth| paths.iter().find_map(|&(_, path)| wrapper_of(depth, path));
    let has_own_names = |&(_, path): &(Value, Value)| match heap.sequence(path) {
        Some(&[key]) => heap.text(key).is_some_and(|key| key.ends_with(".weight")),
        _ => false,
    };
    if paths.iter().any(has_own_names) {
        return String::new();
    }
    at_depth(0).or_else(|| at_depth(1)).unwrap_or_default()
}
