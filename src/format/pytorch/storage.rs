//! The flat arrays that tensors are views of, and how a pickle refers to them.

use foldhash::HashMap;

use super::types::TorchType;
use crate::format::pickle::{Heap, Object, Value};
use crate::format::zip::MemberData;
use crate::limits;

/// A key is a serial number or an address.
const LONGEST_KEY: usize = 100;

/// Where the storages of a file lie.
#[derive(Default)]
pub(super) struct Storages<'a> {
    pub extents: HashMap<&'a str, MemberData>,
    pub big_endian: bool,
    /// Whether a storage may be missing because the file ends before it.
    pub is_cut: bool,
}

#[derive(Clone, Copy)]
pub(super) struct StorageReference<'a> {
    pub key: &'a str,
    pub element: TorchType,
    /// In elements.
    pub len: u64,
    /// The offset, in elements, of the part that is referred to. Only the oldest files refer to a part.
    pub skipped: u64,
}

impl<'a> StorageReference<'a> {
    /// Parses `("storage", class, key, device, length[, part])`. The device makes no difference to the bytes.
    pub fn of(heap: &'a Heap, value: Value) -> Option<Self> {
        let &Object::Persistent(id) = heap.object(value)? else { return None };
        if let Some(text) = heap.text(id) {
            return Self::of_text(text);
        }
        let &[kind, class, key, _device, len, ref part @ ..] = heap.sequence(id)? else { return None };
        if heap.text(kind)? != "storage" {
            return None;
        }
        let skipped = match part {
            [] | [Value::None] => 0,
            &[part] => heap.sequence(part)?.get(1)?.as_u64()?,
            _ => return None,
        };
        Self::new(heap.text(key)?, heap.global(class)?, len.as_u64()?, skipped)
    }

    /// Parses protocol 0's form, a printed tuple: `('storage', <class 'torch.FloatStorage'>, '0', 'cpu', 6)`.
    fn of_text(text: &'a str) -> Option<Self> {
        if text.len() > 2 * LONGEST_KEY {
            return None;
        }
        let ["(", "storage", _, class, _, key, _, _device, rest] =
            text.splitn(9, '\'').collect::<Vec<_>>()[..]
        else {
            return None;
        };
        let len = rest.strip_prefix(", ")?.strip_suffix(')')?.trim_end_matches(", None");
        Self::new(key, class, len.parse().ok()?, 0)
    }

    fn new(key: &'a str, class: &str, len: u64, skipped: u64) -> Option<Self> {
        let is_plausible = key.len() <= LONGEST_KEY && len <= limits::ELEMENTS && skipped <= len;
        is_plausible.then_some(Self { key, element: TorchType::of_storage(class)?, len, skipped })
    }

    pub fn bytes(&self) -> u64 {
        self.len * self.element.bytes
    }
}

/// Returns the first reference to each storage.
pub(super) fn references(heap: &Heap) -> HashMap<&str, StorageReference<'_>> {
    let mut found = HashMap::default();
    for index in 0..heap.objects().len() as u32 {
        if let Some(reference) = StorageReference::of(heap, Value::Object(index)) {
            found.entry(reference.key).or_insert(reference);
        }
    }
    found
}

/// Returns the size in bytes of each storage, by its key.
pub(super) fn sizes(heap: &Heap) -> HashMap<&str, u64> {
    references(heap).into_iter().map(|(key, reference)| (key, reference.bytes())).collect()
}
