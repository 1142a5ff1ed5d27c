//! PyTorch's distributed checkpoints. `.metadata` lists every box, so opening one reads nothing of the ranks' files.

use std::sync::Arc;

use foldhash::HashMap;

use super::JoinedRanks;
use super::names::{DCP_METADATA, RankName, is_dcp_metadata};
use super::whole::{Whole, Wholes};
use crate::checkpoint::locate::FileSet;
use crate::checkpoint::{Checkpoint, completeness, parts};
use crate::display::human;
use crate::error::{About, Error, Result};
use crate::format::pytorch::{self, dcp};
use crate::format::{BoxContent, Code, Metadata, Problem, RankFile, Region};
use crate::source::Source;

/// Objects other than tensors that are read as metadata. Some trainers save ten for each parameter.
const MOST_OBJECTS: usize = 200;
const LARGEST_OBJECT: u64 = 64 << 10;

/// The ranks' files by name. `None` for one that cannot be opened.
type RankFiles = HashMap<String, Option<Arc<RankFile>>>;

pub(super) fn join(checkpoint: &mut Checkpoint, set: &FileSet) -> Result<JoinedRanks> {
    let mut joined = JoinedRanks { version: "DCP", ..JoinedRanks::default() };
    let mut wholes = Wholes::default();
    let mut files = RankFiles::default();
    for name in metadata_files(set) {
        let source = match set.folder.join(name)?.open() {
            Ok(source) => Arc::new(source),
            Err(Error::NotFound(_)) => {
                open_files(checkpoint, set, set.files.iter().map(|(name, _)| name), &mut files)?;
                let message =
                    format!("{name} is missing. PyTorch writes it last, so the save did not finish");
                joined.problems.push(Problem::error(Code::MissingShard, message));
                continue;
            }
            Err(cause) => return Err(cause),
        };
        let listing = dcp::read(&source).about(name)?;
        checkpoint.side_files.push(source);
        open_files(checkpoint, set, listing.files.iter(), &mut files)?;
        let own: Vec<Option<&Arc<RankFile>>> =
            listing.files.iter().map(|name| files[name].as_ref()).collect();

        joined.problems.extend(cut_files(&listing, &own));
        if joined.metadata.0.is_empty() {
            joined.metadata = plain_values(&listing.objects, &own);
        }
        for tensor in listing.tensors {
            let whole = wholes.named(&tensor.name, &tensor.shape);
            whole.dtype = tensor.dtype;
            for (region, location) in tensor.boxes {
                add_box(whole, region, location, &own);
            }
        }
        joined.wrapper = joined.wrapper.or(listing.wrapper);
        checkpoint.add_problems_of_file(name, listing.imports.into_iter().collect());
    }
    Ok(JoinedRanks { entries: wholes.finish(), ..joined })
}

/// Returns the names of the metadata files: the one that all ranks share, or else one for each rank.
fn metadata_files(set: &FileSet) -> Vec<&str> {
    let names: Vec<&str> =
        set.files.iter().map(|(name, _)| &**name).filter(|it| is_dcp_metadata(it)).collect();
    if names.is_empty() || names.contains(&DCP_METADATA) { vec![DCP_METADATA] } else { names }
}

/// Opens those of `names` that are not yet in `files`, and adds them.
fn open_files<'a>(
    checkpoint: &mut Checkpoint,
    set: &FileSet,
    names: impl Iterator<Item = &'a String>,
    files: &mut RankFiles,
) -> Result<()> {
    let mut names: Vec<&String> = names.filter(|name| !files.contains_key(*name)).collect();
    names.sort_by(|a, b| human::natural_order(a, b));
    let sources = parts::for_each_file(&set.folder, &names, |name| set.folder.join(name)?.open())?;
    for (name, source) in names.into_iter().zip(sources) {
        let rank = RankName::of(name).map_or(0, |name| name.rank);
        let file = match source {
            Ok(source) => Some(checkpoint.add_rank_file(name, rank, source.into(), Default::default())),
            Err(cause) => {
                checkpoint.problems.push(completeness::missing_rank(rank, name, &cause));
                None
            }
        };
        files.insert(name.clone(), file);
    }
    Ok(())
}

/// Adds a box to `whole`. A box with no location or no file is left out, and so shows as a gap.
fn add_box(
    whole: &mut Whole,
    region: Region,
    location: Option<dcp::Location>,
    files: &[Option<&Arc<RankFile>>],
) {
    let Some(location) = location else { return };
    let Some(file) = files[location.file] else { return };
    if location.bytes.end > file.source.size() {
        whole.spoil(Code::Truncated, file.rank, "the file is cut short before the end of its box");
    } else if location.is_transformed {
        let cause = "it was compressed or encrypted by an extension, which is not read. Save it without that";
        whole.spoil(Code::Placement, file.rank, cause);
    }
    whole.add(region, file, BoxContent::Archive(location.bytes));
}

fn cut_files(listing: &dcp::DcpMetadata, files: &[Option<&Arc<RankFile>>]) -> Vec<Problem> {
    let of_tensors = listing.tensors.iter().flat_map(|it| &it.boxes).filter_map(|(_, place)| place.as_ref());
    let mut needed = vec![0; files.len()];
    for location in of_tensors.chain(listing.objects.iter().map(|(_, location)| location)) {
        needed[location.file] = location.bytes.end.max(needed[location.file]);
    }
    let mut problems = Vec::new();
    for ((name, file), needed) in listing.files.iter().zip(files).zip(needed) {
        if let Some(file) = file.filter(|file| file.source.size() < needed) {
            let message = format!(
                "the file of rank {}, {name}, is cut short: {} of its {} are missing",
                file.rank,
                human::grouped(needed - file.source.size()),
                human::counted(needed, "byte")
            );
            problems.push(Problem::error(Code::Truncated, message));
        }
    }
    problems
}

/// Reads small values such as the step and the learning rate. Remote ones are skipped, since each would cost a
/// request.
fn plain_values(objects: &[(String, dcp::Location)], files: &[Option<&Arc<RankFile>>]) -> Metadata {
    let mut shallowest_first: Vec<_> = objects.iter().collect();
    shallowest_first.sort_by_key(|(name, _)| name.matches('.').count());
    let mut metadata = Metadata::default();
    for (name, location) in shallowest_first.into_iter().take(MOST_OBJECTS) {
        let bytes = location.bytes.clone();
        let is_at_hand = |file: &&Arc<RankFile>| !file.source.is_remote() && bytes.end <= file.source.size();
        let is_small = bytes.end - bytes.start <= LARGEST_OBJECT;
        let Some(file) = files[location.file].filter(is_at_hand).filter(|_| is_small) else { continue };
        let Ok(header) = pytorch::read(&Source::part(&file.source, bytes).into(), "".into()) else {
            continue;
        };
        for (key, value) in header.metadata.0.into_iter().take(MOST_OBJECTS) {
            let key = if key.is_empty() { name.clone() } else { format!("{name}.{key}") };
            metadata.0.push((key.into(), value));
        }
    }
    metadata
}
