//! The directory at the end of an archive.

use std::io;

use rawzip::{ReaderAt, ZipArchiveEntryWayfinder, ZipLocator};

use super::{DESCRIPTOR_LENGTHS, LOCAL_HEADER, STORED, ZipMember};
use crate::display::human;
use crate::error::{Error, Result, bail, failure};
use crate::format::entry::escaped_text;
use crate::limits;
use crate::source::Source;

/// The record that ends an archive, and the longest comment that may follow it.
const LONGEST_TAIL: u64 = 22 + u16::MAX as u64;
/// PyTorch pads each member's header so that its data starts at a multiple of this.
const TORCH_ALIGNMENT: u64 = 64;
/// The extra fields of such a header without their padding: 64-bit sizes, and the padding's own tag.
const TORCH_EXTRA_FIELDS: u64 = 28 + 4;

struct ZipSource<'a>(&'a Source);

impl ReaderAt for ZipSource<'_> {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        let end = offset.saturating_add(buffer.len() as u64).min(self.0.size());
        let bytes = self.0.copied(offset.min(end)..end).map_err(io::Error::other)?;
        buffer[..bytes.len()].copy_from_slice(&bytes);
        Ok(bytes.len())
    }
}

/// A member whose own header, which tells where its data starts, is yet to be read.
struct Listed {
    member: ZipMember,
    header: u64,
    stored_bytes: u64,
    has_descriptor: bool,
    wayfinder: ZipArchiveEntryWayfinder,
}

fn corrupt(cause: rawzip::Error) -> Error {
    failure!("its zip directory cannot be read: {cause}")
}

pub(super) fn check_count(members: usize) -> Result<()> {
    if members as u64 >= limits::TENSORS {
        bail!("it has more than the limit of {} members", human::grouped(limits::TENSORS));
    }
    Ok(())
}

/// Lists the members from the directory, or returns `None` if there is none. For `defers_header`, see
/// [`Archive::open_sparing`](super::Archive::open_sparing).
pub(super) fn read(source: &Source, defers_header: fn(&str) -> bool) -> Result<Option<Vec<ZipMember>>> {
    // Fetched first, so that a server's failure is not taken for a missing directory.
    source.bytes(source.size().saturating_sub(LONGEST_TAIL)..source.size(), 0)?;
    let mut buffer = vec![0; rawzip::RECOMMENDED_BUFFER_SIZE];
    let locator = ZipLocator::new().max_search_space(LONGEST_TAIL);
    let Ok(archive) = locator.locate_in_reader(ZipSource(source), &mut buffer, source.size()) else {
        return Ok(None);
    };
    if source.size().saturating_sub(archive.directory_offset()) > limits::HEADER_BYTES {
        bail!("its zip directory is past the limit of {}", human::bytes(limits::HEADER_BYTES));
    }

    let mut listed = Vec::new();
    let mut records = archive.entries(&mut buffer);
    while let Some(record) = records.next_entry().map_err(corrupt)? {
        check_count(listed.len())?;
        let member = ZipMember {
            name: escaped_text(record.file_path().as_bytes()),
            method: record.compression_method().as_u16(),
            is_encrypted: record.flags().is_encrypted(),
            data: 0..0,
            unread_header: None,
            size: record.uncompressed_size_hint(),
            checksum: record.crc32(),
        };
        listed.push(Listed {
            member,
            header: record.local_header_offset(),
            stored_bytes: record.compressed_size_hint(),
            has_descriptor: record.flags().has_data_descriptor(),
            wayfinder: record.wayfinder(),
        });
    }
    listed.sort_by_key(|item| item.header);

    let ends: Vec<u64> =
        listed.iter().skip(1).map(|item| item.header).chain([archive.directory_offset()]).collect();
    let start_by_header =
        |item: &Listed| Ok(archive.get_entry(item.wayfinder).map_err(corrupt)?.compressed_data_range().0);
    let goes_by_alignment = is_as_torch_writes(&listed, &ends, start_by_header)?;
    let mut members = Vec::with_capacity(listed.len());
    for (item, end) in listed.into_iter().zip(ends) {
        let (start, unread_header) = match aligned_start(&item, end) {
            Some(start) if goes_by_alignment && defers_header(&item.member.name) => {
                (start, Some(item.header))
            }
            _ => (start_by_header(&item)?, None),
        };
        // Members that share their bytes would let a small file pose as a huge one.
        if start.saturating_add(item.stored_bytes) > end {
            bail!("its member {} runs into what follows it, so the archive is corrupt", item.member.name);
        }
        members.push(ZipMember { data: start..start + item.stored_bytes, unread_header, ..item.member });
    }
    Ok(Some(members))
}

/// Returns whether [`aligned_start`] is right for this archive. A member from another writer fits it now and then by
/// chance, so all must fit, and the headers of the first and the last must agree.
fn is_as_torch_writes(
    listed: &[Listed],
    ends: &[u64],
    start_by_header: impl Fn(&Listed) -> Result<u64>,
) -> Result<bool> {
    // An empty member has no descriptor.
    let filled = || listed.iter().zip(ends).filter(|(item, _)| item.stored_bytes > 0);
    if filled().any(|(item, &end)| aligned_start(item, end).is_none()) {
        return Ok(false);
    }
    for (item, &end) in [filled().next(), filled().next_back()].into_iter().flatten() {
        if aligned_start(item, end) != Some(start_by_header(item)?) {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Returns where a member's data starts if PyTorch wrote it, counting back from the `end` of its descriptor.
fn aligned_start(item: &Listed, end: u64) -> Option<u64> {
    if !item.has_descriptor || item.member.method != STORED {
        return None;
    }
    let earliest = item.header.checked_add(LOCAL_HEADER + item.member.name.len() as u64)?;
    let possible = earliest..earliest.checked_add(TORCH_EXTRA_FIELDS + TORCH_ALIGNMENT)?;
    let descriptor_and_header = end.checked_sub(item.stored_bytes)?;
    let mut starts =
        DESCRIPTOR_LENGTHS.into_iter().filter_map(|length| descriptor_and_header.checked_sub(length));
    starts.find(|start| start.is_multiple_of(TORCH_ALIGNMENT) && possible.contains(start))
}
