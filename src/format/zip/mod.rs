//! The members of a zip archive, which PyTorch files and npz files both are.

mod checksums;
mod directory;
mod salvage;
mod unread;

use std::ops::Range;
use std::sync::Arc;

use crate::error::{Result, bail};
use crate::source::{Deflated, Source};

pub use checksums::damaged_members;
pub(super) use salvage::first_name;
pub use unread::UnreadHeaders;

pub(super) const MEMBER_SIGNATURE: &[u8] = b"PK\x03\x04";
/// What an archive with no members starts with.
pub(super) const END_SIGNATURE: &[u8] = b"PK\x05\x06";

/// The fixed part of the header before each member.
const LOCAL_HEADER: u64 = 30;
/// The lengths of the record that may follow a member's data: with 32-bit sizes, and with 64-bit ones.
const DESCRIPTOR_LENGTHS: [u64; 2] = [16, 24];
const STORED: u16 = 0;
const DEFLATED: u16 = 8;
/// No deflate stream grows by more than this.
const LARGEST_RATIO: u64 = 1032;

pub(super) struct ZipMember {
    pub name: String,
    method: u16,
    is_encrypted: bool,
    /// The member's byte range in the archive. It extends past the end of a truncated archive.
    data: Range<u64>,
    /// The offset of the member's local header, if `data` was worked out without reading it.
    unread_header: Option<u64>,
    /// The uncompressed size.
    size: u64,
    checksum: u32,
}

/// Where the contents of a member can be read.
#[derive(Clone)]
pub(super) struct MemberData {
    /// The source of the contents when they are not directly in the file, as for a deflated member.
    pub within: Option<Arc<Source>>,
    pub start: u64,
    pub bytes: u64,
}

pub(super) struct Archive {
    pub source: Arc<Source>,
    /// In the order of the file.
    pub members: Vec<ZipMember>,
    /// Whether the directory at its end is missing. Its members are then found by [`Self::salvage`].
    pub is_cut: bool,
    /// Where the next member to salvage starts.
    next: u64,
}

impl Archive {
    pub fn open(source: &Arc<Source>) -> Result<Self> {
        Self::open_sparing(source, |_| false)
    }

    /// Opens an archive. If PyTorch wrote it, the local headers of members whose names pass `defers_header` are not
    /// read, and [`UnreadHeaders`] checks them later.
    pub fn open_sparing(source: &Arc<Source>, defers_header: fn(&str) -> bool) -> Result<Self> {
        let listed = directory::read(source, defers_header)?;
        Ok(Self {
            source: source.clone(),
            is_cut: listed.is_none(),
            members: listed.unwrap_or_default(),
            next: 0,
        })
    }

    /// Adds the remaining members of a cut archive.
    /// `size_of` may know a member's size from its name, which saves searching for its end.
    pub fn salvage(&mut self, size_of: impl Fn(&str) -> Option<u64>) -> Result<()> {
        self.salvage_through(|_| false, size_of)
    }

    /// Like [`Self::salvage`], but stops after the first member whose name passes `is_last`.
    pub fn salvage_through(
        &mut self,
        is_last: impl Fn(&str) -> bool,
        size_of: impl Fn(&str) -> Option<u64>,
    ) -> Result<()> {
        if !self.is_cut {
            return Ok(());
        }
        while let Some((member, next)) = salvage::member_at(&self.source, self.next, &size_of)? {
            directory::check_count(self.members.len())?;
            let is_done = is_last(&member.name);
            self.members.push(member);
            self.next = next;
            if is_done {
                break;
            }
        }
        Ok(())
    }

    pub fn extent(&self, member: &ZipMember) -> Result<MemberData> {
        let Some(deflated) = self.deflated(member)? else {
            return Ok(MemberData { within: None, start: member.data.start, bytes: member.size });
        };
        // A partial stream cannot be verified against its checksum, so all of it counts as missing.
        if member.data.end > self.source.size() {
            return Ok(MemberData { within: None, start: self.source.size(), bytes: member.size });
        }
        Ok(MemberData { within: Some(Source::inflated(deflated).into()), start: 0, bytes: member.size })
    }

    /// Returns up to `count` bytes from the start of a member.
    pub fn head(&self, member: &ZipMember, count: u64) -> Result<Vec<u8>> {
        let end = member.data.end.min(self.source.size());
        match self.deflated(member)? {
            Some(deflated) => Deflated { stream: member.data.start..end, ..deflated }.head(count),
            None => self.source.copied(member.data.start..end.min(member.data.start + count)),
        }
    }

    /// Returns the deflate stream of `member`, or `None` if it is stored uncompressed.
    fn deflated(&self, member: &ZipMember) -> Result<Option<Deflated>> {
        let ZipMember { name, data, size, checksum, .. } = member;
        let stored_bytes = data.end - data.start;
        if member.is_encrypted {
            bail!("its member {name} is encrypted");
        }
        match member.method {
            STORED if *size == stored_bytes => Ok(None),
            DEFLATED if size / LARGEST_RATIO <= stored_bytes => Ok(Some(Deflated {
                archive: self.source.clone(),
                stream: data.clone(),
                size: *size,
                checksum: *checksum,
            })),
            STORED | DEFLATED => {
                bail!("its member {name} claims {size} bytes in {stored_bytes}, so it is corrupt")
            }
            other => bail!("its member {name} is compressed by method {other}; only deflate is read"),
        }
    }
}
