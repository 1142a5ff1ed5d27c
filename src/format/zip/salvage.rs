//! Finds the members of an archive that has lost its directory, from the header before each.

use super::{DESCRIPTOR_LENGTHS, LOCAL_HEADER, MEMBER_SIGNATURE, STORED, ZipMember};
use crate::error::Result;
use crate::format::entry::escaped_text;
use crate::format::window::little_endian;
use crate::source::Source;

const DESCRIPTOR_SIGNATURE: &[u8] = b"PK\x07\x08";
const ENCRYPTED_FLAG: u64 = 1;
/// The sizes are not in the header, but in a descriptor after the data.
const DESCRIPTOR_FLAG: u64 = 1 << 3;
const ZIP64_FIELD: u64 = 1;
/// Bytes that are searched at a time for a descriptor.
const SEARCHED: u64 = 64 << 10;
/// The size given to a member whose end was not found: more than any file has, yet safe to add to.
const ENDLESS: u64 = 1 << 60;

/// Fields of the header before a member: where each starts, and its bytes.
mod field {
    pub const FLAGS: (usize, usize) = (6, 2);
    pub const METHOD: (usize, usize) = (8, 2);
    pub const CHECKSUM: (usize, usize) = (14, 4);
    pub const STORED_BYTES: (usize, usize) = (18, 4);
    pub const SIZE: (usize, usize) = (22, 4);
    pub const NAME_LENGTH: (usize, usize) = (26, 2);
    pub const EXTRA_LENGTH: (usize, usize) = (28, 2);
}

fn field_of(header: &[u8], (at, length): (usize, usize)) -> u64 {
    number(header, at, length)
}

/// Returns the little-endian number in `length` bytes from `at`; 0 past the end.
fn number(bytes: &[u8], at: usize, length: usize) -> u64 {
    little_endian(bytes.get(at..at + length).unwrap_or_default())
}

/// Returns the name of the member whose header `head` starts with, or as much of it as is there.
pub(in crate::format) fn first_name(head: &[u8]) -> &[u8] {
    let rest = head.get(LOCAL_HEADER as usize..).unwrap_or_default();
    &rest[..rest.len().min(field_of(head, field::NAME_LENGTH) as usize)]
}

fn up_to(source: &Source, start: u64, count: u64) -> Result<Vec<u8>> {
    let end = start.saturating_add(count).min(source.size());
    source.copied(start.min(end)..end)
}

/// Returns the offset of the data after `header`, which lies at `position`, or `None` if it is not a member's header.
pub(super) fn data_start(header: &[u8], position: u64) -> Option<u64> {
    let variable = field_of(header, field::NAME_LENGTH) + field_of(header, field::EXTRA_LENGTH);
    header.starts_with(MEMBER_SIGNATURE).then_some(position + LOCAL_HEADER + variable)
}

/// Returns the member whose header is at `position`, and where the next would be.
pub(super) fn member_at(
    source: &Source,
    position: u64,
    size_of: impl Fn(&str) -> Option<u64>,
) -> Result<Option<(ZipMember, u64)>> {
    let header = up_to(source, position, LOCAL_HEADER)?;
    let name_length = field_of(&header, field::NAME_LENGTH);
    let Some(start) = data_start(&header, position).filter(|&start| start <= source.size()) else {
        return Ok(None);
    };
    let variable = source.copied(position + LOCAL_HEADER..start)?;
    let (name, extra_fields) = variable.split_at(name_length as usize);
    let flags = field_of(&header, field::FLAGS);
    let (size, stored_bytes) = wide_sizes(extra_fields)
        .unwrap_or((field_of(&header, field::SIZE), field_of(&header, field::STORED_BYTES)));
    let mut member = ZipMember {
        name: escaped_text(name),
        method: field_of(&header, field::METHOD) as u16,
        is_encrypted: flags & ENCRYPTED_FLAG != 0,
        data: start..start + stored_bytes.min(ENDLESS),
        unread_header: None,
        size,
        checksum: field_of(&header, field::CHECKSUM) as u32,
    };
    if flags & DESCRIPTOR_FLAG != 0 {
        let known = size_of(&member.name).filter(|_| member.method == STORED);
        let next = settle_by_descriptor(source, &mut member, known)?;
        return Ok(Some((member, next)));
    }
    // A writer that fills in the sizes afterwards was stopped before it could.
    if stored_bytes == 0 && !b"PK".starts_with(&up_to(source, start, 2)?) {
        member.leave_open();
    }
    let next = member.data.end;
    Ok(Some((member, next)))
}

impl ZipMember {
    fn leave_open(&mut self) {
        self.data.end = self.data.start + ENDLESS;
        self.size = ENDLESS;
    }
}

/// Returns the size and the stored size from a zip64 field.
fn wide_sizes(mut fields: &[u8]) -> Option<(u64, u64)> {
    while fields.len() >= 4 {
        let length = number(fields, 2, 2) as usize;
        if number(fields, 0, 2) == ZIP64_FIELD && length >= 16 {
            return Some((number(fields, 4, 8), number(fields, 12, 8)));
        }
        fields = fields.get(4 + length..)?;
    }
    None
}

/// Takes a member's sizes from the descriptor that follows it, and returns where that ends.
fn settle_by_descriptor(source: &Source, member: &mut ZipMember, known_size: Option<u64>) -> Result<u64> {
    let start = member.data.start;
    let mut position = start.saturating_add(known_size.unwrap_or(0));
    while position < source.size() {
        // Pieces overlap, so that no signature falls between two.
        let piece = up_to(source, position, SEARCHED + DESCRIPTOR_SIGNATURE.len() as u64)?;
        for found in memchr::memmem::find_iter(&piece, DESCRIPTOR_SIGNATURE) {
            let end = position + found as u64;
            if let Some(length) = read_descriptor(source, member, end)? {
                return Ok(end + length);
            }
        }
        position += SEARCHED;
    }
    member.leave_open();
    Ok(member.data.end)
}

/// Reads the descriptor at `end` into `member` and returns its length. Returns `None` if the signature there is just
/// data.
fn read_descriptor(source: &Source, member: &mut ZipMember, end: u64) -> Result<Option<u64>> {
    let bytes = up_to(source, end, DESCRIPTOR_LENGTHS[1] + 2)?;
    for length in DESCRIPTOR_LENGTHS {
        let width = (length as usize - 8) / 2;
        let Some(following) = bytes.get(length as usize..) else { break };
        let leads_on = following.iter().zip(b"PK").all(|(found, wanted)| found == wanted);
        if leads_on && number(&bytes, 8, width) == end - member.data.start {
            member.data.end = end;
            member.checksum = number(&bytes, 4, 4) as u32;
            member.size = number(&bytes, 8 + width, width);
            return Ok(Some(length));
        }
    }
    Ok(None)
}
