//! The headers of an archive's members that opening it did not read.
//!
//! They lie all over the file, so with a cold cache they take most of a listing's time. PyTorch aligns its data,
//! which tells where that starts without them. A loader goes by the header, so it is read before the values are.

use std::ops::Range;

use super::{LOCAL_HEADER, ZipMember, salvage};
use crate::error::{Result, bail};
use crate::source::Source;

#[derive(Default)]
pub struct UnreadHeaders {
    /// The offset of each header and the expected range of its data, in the order of the file.
    places: Vec<(u64, Range<u64>)>,
}

impl UnreadHeaders {
    pub(in crate::format) fn of(members: &[ZipMember]) -> Self {
        let place = |member: &ZipMember| Some((member.unread_header?, member.data.clone()));
        Self { places: members.iter().filter_map(place).collect() }
    }

    /// Fails if the byte at `offset` is in a member whose header places it elsewhere.
    pub fn confirm(&self, source: &Source, offset: u64) -> Result<()> {
        let place = self.places.get(self.places.partition_point(|(_, data)| data.end <= offset));
        let Some(&(header, ref data)) = place.filter(|(_, data)| data.contains(&offset)) else {
            return Ok(());
        };
        // Skip the check for a remote file, where each header would cost a request.
        if source.is_remote() {
            return Ok(());
        }
        let bytes = source.copied(header..header + LOCAL_HEADER)?;
        if salvage::data_start(&bytes, header) != Some(data.start) {
            source.verify()?;
            bail!(
                "its zip header, at byte {header}, does not match the directory, so the archive is corrupt"
            );
        }
        Ok(())
    }
}
