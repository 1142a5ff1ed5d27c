//! The safetensors form of PyTorch's distributed checkpoints. Each file says where its tensors start in the whole.
//!
//! Nothing says how large the whole is, or how many ranks there were. As in PyTorch, a tensor reaches as far as its
//! boxes do.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;

use super::names::{safetensors_name, safetensors_numbers};
use super::whole::Wholes;
use super::{JoinedRanks, Rank};
use crate::checkpoint::completeness;
use crate::error::Error;
use crate::format::{Code, Header, Problem, Region, json};
use crate::shape::{self, Shape};

pub(super) const VERSION: &str = "safetensors";
const SHARDING_KEY: &str = "DCP_SHARDING_INFO";
/// The most missing files that are reported. The numbers in two names can imply billions.
const MOST_REPORTED: usize = 1000;

#[derive(serde::Deserialize)]
struct Sharding {
    saved_offsets: Shape,
}

fn sharding_of(header: &Header) -> HashMap<String, Sharding> {
    header.metadata.text(SHARDING_KEY).and_then(|text| json::parse(text).ok()).unwrap_or_default()
}

/// Returns whether the file has a tensor that does not start at the beginning of the whole.
pub(super) fn is_later_share(header: &Header) -> bool {
    sharding_of(header).values().any(|sharding| sharding.saved_offsets.iter().any(|&start| start > 0))
}

pub(super) fn join(ranks: Vec<Rank>) -> JoinedRanks {
    let mut joined = JoinedRanks { version: VERSION, ..JoinedRanks::default() };
    let present: BTreeSet<[u32; 3]> =
        ranks.iter().filter_map(|rank| safetensors_numbers(&rank.name)).collect();
    let mut is_any_split = false;
    let mut wholes = Wholes::default();
    for Rank { file, header, .. } in ranks {
        let mut sharding = sharding_of(&header);
        for saved in header.entries.into_iter().map(Arc::new) {
            let whole = wholes.named(&saved.name, &saved.shape);
            let start = sharding.remove(&*saved.name).map(|sharding| sharding.saved_offsets);
            let region = start.map(|start| Region { start, shape: saved.shape.clone() });
            match region.and_then(|region| Some((enclosing(&whole.shape, &region)?, region))) {
                Some((shape, region)) => {
                    is_any_split |= shape != saved.shape;
                    whole.shape = shape;
                    whole.add_part(region, &file, &saved, Shape::from_elem(0, saved.shape.len()));
                }
                None => whole.spoil(Code::Placement, file.rank, &format!("{SHARDING_KEY} does not place it")),
            }
        }
        if joined.metadata.0.is_empty() {
            joined.metadata = header.metadata;
            joined.metadata.0.retain(|(key, _)| !key.starts_with("DCP_"));
        }
    }
    JoinedRanks { entries: wholes.finish(), problems: missing_files(&present, is_any_split), ..joined }
}

/// Returns the smallest shape that holds both `shape` and `region`, if there is one within the limits.
fn enclosing(shape: &[u64], region: &Region) -> Option<Shape> {
    if region.start.len() != shape.len() || region.shape.len() != shape.len() {
        return None;
    }
    if region.is_empty() {
        return Some(shape.into());
    }
    let reach = |axis: usize| Some(region.start[axis].checked_add(region.shape[axis])?.max(shape[axis]));
    (0..shape.len()).map(reach).collect::<Option<Shape>>().filter(|shape| shape::checked_len(shape).is_ok())
}

/// Returns a problem for each absent file that those `present` imply. If tensors are split, each rank writes each
/// file of the model.
fn missing_files(present: &BTreeSet<[u32; 3]>, is_any_split: bool) -> Vec<Problem> {
    let Some(&[shards, _, files]) = present.last() else { return Vec::new() };
    let found_shards: BTreeSet<u32> = present.iter().map(|&[shard, ..]| shard).collect();
    let found_files: BTreeSet<u32> = present.iter().map(|&[_, file, _]| file).collect();
    let is_missing = |&(shard, file): &(u32, u32)| {
        let is_expected = is_any_split || !found_shards.contains(&shard) || !found_files.contains(&file);
        is_expected && !present.contains(&[shard, file, files])
    };
    let all = (1..=shards).flat_map(|shard| (1..=files).map(move |file| (shard, file)));
    let problem = |(shard, file)| {
        let name = safetensors_name(shard, file, files);
        completeness::missing_rank(shard - 1, &name, &Error::NotFound(name.clone()))
    };
    all.filter(is_missing).take(MOST_REPORTED).map(problem).collect()
}
