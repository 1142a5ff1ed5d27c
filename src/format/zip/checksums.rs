//! Verifies the members of an archive against their checksums.

use std::ops::Range;
use std::sync::Arc;

use flate2::Crc;
use rayon::prelude::*;

use super::{Archive, MEMBER_SIGNATURE, STORED, ZipMember};
use crate::compute::control::Control;
use crate::error::Result;
use crate::source::Source;
use crate::tensor::fold;

/// Bytes that one thread takes at a time.
const PIECE: u64 = 256 << 10;

/// Returns the byte range of each uncompressed member that fails its checksum. A deflated one is checked when it is
/// read.
pub fn damaged_members(source: &Arc<Source>, control: &Control) -> Result<Vec<Range<u64>>> {
    if !source.head(4)?.starts_with(MEMBER_SIGNATURE) {
        return Ok(Vec::new());
    }
    // A header that disagrees is found when its tensor is read.
    let archive = Archive::open_sparing(source, |_| true)?;
    // PyTorch can be told to write zeros in place of checksums.
    let members = archive.members.par_iter().filter(|member| member.method == STORED && member.checksum != 0);
    let damage = |member: &ZipMember| {
        let outcome = checksum(source, member.data.clone(), control);
        outcome.map(|found| (found != member.checksum).then(|| member.data.clone())).transpose()
    };
    members.filter_map(damage).collect()
}

fn checksum(source: &Source, range: Range<u64>, control: &Control) -> Result<u32> {
    let of_piece = |piece| {
        let mut sum = Crc::new();
        sum.update(&source.copied(piece)?);
        Ok(sum)
    };
    let joined = |mut early: Crc, late: Crc| {
        early.combine(&late);
        early
    };
    Ok(fold(range, PIECE, control, &of_piece, &joined)?.sum())
}
