//! Decides each GGUF tensor's type and size.
//!
//! A record has no byte length, and forks reuse type ids for other layouts. So the size that an id implies is
//! compared with the space before the next tensor, and a type is only decoded if they agree.

use std::ops::Range;

use foldhash::HashMap;

use crate::codec::{Encoding, blocks};
use crate::dtype::{DType, forks};
use crate::format::{Code, Entry, Header, Name, Storage};
use crate::shape::{self, Shape};

/// Forks chose their ids from here up.
const FIRST_CONTESTED_ID: u32 = 36;

pub(super) struct Declared {
    pub name: Name,
    pub shape: Shape,
    pub type_id: u32,
    pub offset: u64,
}

/// The bytes between a tensor's start and whatever comes next.
#[derive(Clone, Copy)]
struct AvailableBytes {
    bytes: u64,
    alignment: u64,
    /// Whether the space ends at the end of the file, which may be truncated or have trailing bytes, and not at a
    /// tensor.
    is_last: bool,
}

impl AvailableBytes {
    fn fits(self, bytes: u64) -> bool {
        self.bytes.checked_sub(bytes).is_some_and(|spare| spare < self.alignment)
    }
}

/// What the tensors of one type id show about its layout.
#[derive(Default)]
struct Evidence {
    mainline_fits: bool,
    fork: Option<forks::Foreign>,
}

pub(super) fn resolve(
    header: &mut Header,
    declared: Vec<Declared>,
    data: &Range<u64>,
    alignment: u64,
    big_endian: bool,
) {
    let mut starts: Vec<u64> =
        declared.iter().filter(|tensor| shape::len(&tensor.shape) > 0).map(|tensor| tensor.offset).collect();
    starts.sort_unstable();
    let room_at = |offset: u64| {
        let next = starts.get(starts.partition_point(|&start| start <= offset));
        let end = next.copied().unwrap_or(data.end.saturating_sub(data.start));
        AvailableBytes { bytes: end.saturating_sub(offset), alignment, is_last: next.is_none() }
    };

    let mut evidence: HashMap<u32, Evidence> = HashMap::default();
    for tensor in &declared {
        evidence.entry(tensor.type_id).or_default().add(tensor, room_at(tensor.offset));
    }
    for Declared { name, shape, type_id, offset } in declared {
        let elements = shape::len(&shape);
        let taken = evidence[&type_id].interpret(type_id, elements, room_at(offset), big_endian);
        let bytes = if elements == 0 { 0 } else { taken.bytes };
        let mut entry = Entry::new(name, shape, taken.storage, data.start.saturating_add(offset), bytes);
        if let Some((code, cause)) = taken.fault {
            header.problems.push(entry.spoil(code, cause));
        }
        header.entries.push(entry);
    }
}

/// The storage and size that were decided for one tensor, and why it cannot be read, if so.
struct Interpretation {
    storage: Storage,
    bytes: u64,
    fault: Option<(Code, String)>,
}

impl Evidence {
    fn add(&mut self, tensor: &Declared, room: AvailableBytes) {
        let elements = shape::len(&tensor.shape);
        if DType::from_ggml_id(tensor.type_id).is_some_and(|dtype| room.fits(dtype.bytes_for(elements))) {
            self.mainline_fits = true;
        } else if self.fork.is_none() && !(room.is_last && self.mainline_fits) {
            self.fork = forks::identify(tensor.type_id, elements, |bytes| room.fits(bytes));
        }
    }

    fn interpret(&self, id: u32, elements: u64, room: AvailableBytes, big_endian: bool) -> Interpretation {
        let mainline = DType::from_ggml_id(id);
        let undecoded = |name: &str, bytes, fault| Interpretation {
            storage: Storage::Unknown { name: name.into(), ggml_id: Some(id) },
            bytes,
            fault: Some(fault),
        };
        if let Some(forks::Foreign { name, origin, .. }) = &self.fork {
            let exact = forks::identify(id, elements, |bytes| room.fits(bytes)).and_then(|fork| fork.bytes);
            let what = format!("{name} from {origin}, which is not decoded here");
            let fault = match mainline {
                Some(dtype) => (
                    Code::SizeMismatch,
                    format!("type {id} is {dtype} in llama.cpp, but its size is that of {what}"),
                ),
                None => (Code::UnknownType, format!("type {id} is {what}")),
            };
            return undecoded(name, exact.unwrap_or(room.bytes), fault);
        }
        let Some(dtype) = mainline else {
            let fault = (Code::UnknownType, format!("type {id} is not one that this version knows"));
            return undecoded(&format!("TYPE_{id}"), room.bytes, fault);
        };
        let encoding = Encoding { dtype, big_endian, spread: false };
        let fault = mainline_fault(encoding, id, elements, room, self);
        Interpretation { storage: Storage::RowMajor(encoding), bytes: dtype.bytes_for(elements), fault }
    }
}

fn mainline_fault(
    encoding: Encoding,
    id: u32,
    elements: u64,
    room: AvailableBytes,
    seen: &Evidence,
) -> Option<(Code, String)> {
    let dtype = encoding.dtype;
    if !elements.is_multiple_of(dtype.block_len() as u64) {
        let cause = format!("its {elements} values do not fill {dtype} blocks of {}", dtype.block_len());
        return Some((Code::SizeMismatch, cause));
    }
    let bytes = encoding.bytes_for(elements);
    let overruns = bytes > room.bytes && !room.is_last;
    let falls_short = bytes < room.bytes && !room.fits(bytes) && !(room.is_last && seen.mainline_fits);
    let may_be_smaller_fork_type = falls_short && id >= FIRST_CONTESTED_ID;
    if elements > 0 && (overruns || may_be_smaller_fork_type) {
        let cause = format!(
            "as {dtype} it takes {bytes} bytes, but it has {}; a fork may use type {id} for another layout",
            room.bytes
        );
        return Some((Code::SizeMismatch, cause));
    }
    if encoding.big_endian && !blocks::has_big_endian_layout(dtype) {
        return Some((Code::UnknownType, format!("{dtype} has no defined big-endian layout")));
    }
    None
}
