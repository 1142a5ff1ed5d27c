//! The form before PyTorch 1.6, and plain pickles.
//!
//! It is five pickles in a row: a magic number, a version, facts about the machine, the object, and the keys
//! of its storages. Each storage follows, behind its length, and little-endian on any machine.

use std::sync::Arc;

use super::storage::{self, Storages};
use super::{Contents, walk};
use crate::display::human;
use crate::error::{Result, bail};
use crate::format::pickle::{Heap, Object, Value};
use crate::format::zip::MemberData;
use crate::format::{Code, Header, Name, Problem, layout};
use crate::source::Source;

const MAGIC: &str = "119547037146038801333356";
const VERSION: Value = Value::Integer(1001);
const LENGTH_BYTES: u64 = 8;

/// Returns whether `head` starts a pickle. Protocols 0 and 1 have no marker, so they are recognized only by PyTorch's
/// magic number.
pub(in crate::format) fn is_pickle(head: &[u8]) -> bool {
    match head {
        [0x80, 2..=5, ..] => true,
        [b'L', digits @ ..] => digits.starts_with(MAGIC.as_bytes()),
        _ => false,
    }
}

pub(super) fn read(source: &Arc<Source>, heap: &mut Heap, bare_name: &Name) -> Result<Header> {
    let (first, end) = heap.read(source, 0)?;
    if heap.object(first) != Some(&Object::LargeInteger(MAGIC.into())) {
        let contents =
            Contents { heap, root: first, source, pickle_within: None, storages: Storages::default() };
        let mut header = walk::flatten(&contents, bare_name)?;
        header.version = "pickle".into();
        report_tail(&mut header, source, end);
        return Ok(header);
    }
    let (version, end) = heap.read(source, end)?;
    if version != VERSION {
        bail!("it is a PyTorch file of an unknown version");
    }
    let (_machine, end) = heap.read(source, end)?;
    let (root, end) = heap.read(source, end)?;
    let (keys, end) = heap.read(source, end)?;

    let (storages, end) = place_storages(source, heap, keys, end)?;
    let mut header =
        walk::flatten(&Contents { heap, root, source, pickle_within: None, storages }, bare_name)?;
    header.version = "legacy".into();
    layout::report_truncation(&mut header, source.size(), end);
    report_tail(&mut header, source, end);
    Ok(header)
}

/// Returns the storages that start at `position`, and where they end.
fn place_storages<'a>(
    source: &Source,
    heap: &'a Heap,
    keys: Value,
    mut position: u64,
) -> Result<(Storages<'a>, u64)> {
    let Some(keys) = heap.sequence(keys) else { bail!("its list of storages is corrupt") };
    let references = storage::references(heap);
    let mut storages = Storages::default();
    for &key in keys {
        let Some(reference) = heap.text(key).and_then(|key| references.get(key)) else {
            bail!("it lists a storage whose type and size it does not give");
        };
        let start = position + LENGTH_BYTES;
        // Skip this check for a remote file: each length would cost a request, and the pickle has given them already.
        if !source.is_remote()
            && start <= source.size()
            && source.copied(position..start)? != reference.len.to_le_bytes()
        {
            bail!(
                "its storage {} does not have the length that its pickle gives, so it is corrupt",
                reference.key
            );
        }
        storages.extents.insert(reference.key, MemberData { within: None, start, bytes: reference.bytes() });
        position = (start + reference.bytes()).min(u64::MAX / 2);
    }
    Ok((storages, position))
}

fn report_tail(header: &mut Header, source: &Source, end: u64) {
    if end < source.size() {
        let tail = human::counted(source.size() - end, "byte");
        let message = format!("the file goes on for {tail} after its pickle; they were not read");
        header.problems.push(Problem::warning(Code::TrailingBytes, message));
    }
}
