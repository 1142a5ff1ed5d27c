//! The zip form: a folder with the pickle `data.pkl`, and a member under `data/` for each storage.

use std::sync::Arc;

use foldhash::HashSet;

use super::storage::{self, Storages};
use super::{Contents, walk};
use crate::display::human;
use crate::error::{Result, bail};
use crate::format::pickle::Heap;
use crate::format::zip::{Archive, UnreadHeaders, ZipMember};
use crate::format::{Code, Header, Name, Problem, layout};
use crate::source::Source;

const PICKLE: &str = "data.pkl";
const STORAGE_FOLDER: &str = "data/";

/// Returns a member's name without the top folder, which is named after the file.
fn inner_name(name: &str) -> &str {
    name.split_once('/').map_or("", |(_, inner)| inner)
}

fn find<'a>(archive: &'a Archive, name: &str) -> Option<&'a ZipMember> {
    archive.members.iter().find(|member| inner_name(&member.name) == name)
}

pub(super) fn read(source: &Arc<Source>, heap: &mut Heap, bare_name: &Name) -> Result<Header> {
    let mut archive = Archive::open_sparing(source, |name| inner_name(name).starts_with(STORAGE_FOLDER))?;
    archive.salvage_through(|name| inner_name(name) == PICKLE, |_| None)?;
    let Some(pickle) = find(&archive, PICKLE) else { bail!("{}", why_no_pickle(&archive)) };
    let pickle = archive.extent(pickle)?;
    let (root, _) = heap.read(pickle.within.as_ref().unwrap_or(source), pickle.start)?;
    let heap = &*heap;

    if archive.is_cut {
        let sizes = storage::sizes(heap);
        archive.salvage(|name| sizes.get(inner_name(name).strip_prefix(STORAGE_FOLDER)?).copied())?;
    }
    refuse_repeated_members(&archive)?;
    let mut storages =
        Storages { is_cut: archive.is_cut, big_endian: is_big_endian(&archive)?, ..Storages::default() };
    for member in &archive.members {
        if let Some(key) = inner_name(&member.name).strip_prefix(STORAGE_FOLDER) {
            storages.extents.insert(key, archive.extent(member)?);
        }
    }

    let order = if storages.big_endian { ", big-endian" } else { "" };
    let contents = Contents { heap, root, source, pickle_within: pickle.within, storages };
    let mut header = walk::flatten(&contents, bare_name)?;
    header.unread = UnreadHeaders::of(&archive.members);
    header.version = format!("zip{order}");
    if find(&archive, "constants.pkl").is_some() {
        let message = "this is a TorchScript program: loading it would compile and run its code, which is not read here";
        header.problems.push(Problem::warning(Code::PickleCode, message.into()));
    }
    if archive.is_cut {
        layout::report_cut_archive(&mut header, source.size());
    }
    Ok(header)
}

fn why_no_pickle(archive: &Archive) -> String {
    if archive.is_cut {
        return "the zip archive is truncated before it describes any tensor. Download or copy it again"
            .into();
    }
    let names = human::some_of(archive.members.iter().map(|member| &member.name), 3);
    format!(
        "this is a zip archive, but not one of PyTorch or NumPy. If it holds a model, unzip it: it has {names}"
    )
}

/// Fails if two data members have the same name apart from case. PyTorch ignores case, and might load the other one.
fn refuse_repeated_members(archive: &Archive) -> Result<()> {
    let mut seen = HashSet::default();
    for member in &archive.members {
        let name = inner_name(&member.name).to_ascii_lowercase();
        if (name == PICKLE || name.starts_with(STORAGE_FOLDER)) && !seen.insert(name) {
            bail!("it has two members named {}, so what it holds is in doubt", inner_name(&member.name));
        }
    }
    Ok(())
}

fn is_big_endian(archive: &Archive) -> Result<bool> {
    let Some(member) = find(archive, "byteorder") else { return Ok(false) };
    match &archive.head(member, 8)?[..] {
        b"big" => Ok(true),
        b"little" => Ok(false),
        // Every storage comes later, so none is left to misread.
        _ if archive.is_cut && find(archive, "data/0").is_none() => Ok(false),
        other => bail!("its byte order `{}` is not known", String::from_utf8_lossy(other)),
    }
}
