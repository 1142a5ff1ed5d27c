//! One `torch.save` of DTensors for each rank. A tensor that is no DTensor is a replica on every rank that has it.

use std::sync::Arc;

use super::whole::Wholes;
use super::{JoinedRanks, Rank};
use crate::format::{Code, Header};

/// Returns how many ranks share the tensors of this file, or `None` if the file is complete by itself.
pub(super) fn ranks_needed(header: &Header) -> Option<u64> {
    let shares = header.placements.iter().filter(|(entry, placement)| {
        placement.boxes.is_err() || placement.whole != header.entries[*entry].shape
    });
    shares.map(|(_, placement)| placement.mesh_size).max()
}

pub(super) fn join(ranks: Vec<Rank>) -> JoinedRanks {
    let mut joined = JoinedRanks { version: "DTensors", ..JoinedRanks::default() };
    let mut wholes = Wholes::default();
    for Rank { file, header, .. } in ranks {
        if joined.wrapper.is_none() {
            joined.wrapper = Some(header.wrapper.map_or(String::new(), |key| format!("{key}.")));
            joined.metadata = header.metadata;
        }
        let mut placements = header.placements.into_iter().peekable();
        for (position, saved) in header.entries.into_iter().map(Arc::new).enumerate() {
            let Some((_, placement)) = placements.next_if(|(entry, _)| *entry == position) else {
                wholes.named(&saved.name, &saved.shape).add_replica(&file, &saved);
                continue;
            };
            let whole = wholes.named(&saved.name, &placement.whole);
            whole.take_type_of(&file, &saved);
            whole.require_shape(file.rank, &placement.whole);
            match placement.boxes {
                Ok(boxes) => {
                    for (region, corner) in boxes {
                        whole.add_part(region, &file, &saved, corner);
                    }
                }
                Err(cause) => whole.spoil(Code::Placement, file.rank, &cause.to_string()),
            }
        }
    }
    JoinedRanks { entries: wholes.finish(), ..joined }
}
