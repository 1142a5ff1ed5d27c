//! NumPy's `.npz`: a zip archive of npy files, stored or deflated.

use std::sync::Arc;

use super::zip::{Archive, ZipMember};
use super::{Code, Entry, Header, Problem, layout, npy};
use crate::display::human;
use crate::error::{About, Result};
use crate::source::Source;

pub fn read(source: &Arc<Source>) -> Result<Header> {
    let mut archive = Archive::open(source)?;
    archive.salvage(|_| None)?;

    let mut header = Header::default();
    let mut others = Vec::new();
    for (at, member) in archive.members.iter().enumerate() {
        let Some(name) = member.name.strip_suffix(".npy") else {
            others.push(&member.name);
            continue;
        };
        match array(&archive, member, name, &mut header.problems) {
            Ok(entry) => header.entries.push(entry),
            // The archive was truncated inside this array's own header.
            Err(_) if archive.is_cut && at + 1 == archive.members.len() => {}
            Err(cause) => return Err(cause).about(&member.name),
        }
    }
    others.retain(|name| !name.ends_with('/'));
    if !others.is_empty() {
        let message = format!("not arrays, so not opened: {}", human::some_of(others.iter(), 5));
        header.problems.push(Problem::warning(Code::UnknownType, message));
    }
    if archive.is_cut {
        layout::report_cut_archive(&mut header, source.size());
    }
    Ok(header)
}

fn array(archive: &Archive, member: &ZipMember, name: &str, problems: &mut Vec<Problem>) -> Result<Entry> {
    let mut entry = npy::entry(name.into(), |count| archive.head(member, count))?;
    let extent = archive.extent(member)?;
    let room = extent.bytes.saturating_sub(entry.offset);
    if let Some(problem) = entry.fault.as_deref() {
        problems.push(problem.clone());
    } else if entry.bytes > room {
        let cause = format!("it takes {} bytes, but its member has {room}", entry.bytes);
        problems.push(entry.spoil(Code::SizeMismatch, cause));
    }
    entry.offset += extent.start;
    entry.within = extent.within;
    Ok(entry)
}
