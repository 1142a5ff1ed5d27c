//! Shows an importance matrix as one tensor for each weight: the mean square of each input column.
//!
//! The file holds sums and counts. They become the parts of that tensor, as codes and scales are the parts
//! of a packed weight, and the name of its type says how many of the columns saw data.

use foldhash::HashMap;
use rayon::prelude::*;

use super::Checkpoint;
use crate::dtype::DType;
use crate::error::Result;
use crate::format::gguf;
use crate::format::imatrix::{COUNTS, KIND, SUMS};
use crate::format::{Entry, Scheme, Storage};
use crate::tensor::{Compute, Tensor, by_rows};

/// What a file may hold about a weight, beside its sums and counts.
const EXTRAS: [&str; 2] = [".in_sum", ".stats"];
/// Computing the coverage reads every value, so it is skipped if that would download more than this.
const MOST_DOWNLOADED: u64 = 16 << 20;

impl Checkpoint {
    pub fn is_importance_matrix(&self) -> bool {
        self.metadata.text(gguf::KIND) == Some(KIND)
    }
}

/// Replaces each weight's sums and counts with one tensor of means, if this is an importance matrix. Sums whose
/// counts are absent or do not fit stay as they are stored.
pub(super) fn combine(checkpoint: &mut Checkpoint) {
    if !checkpoint.is_importance_matrix() {
        return;
    }
    let by_name: HashMap<&str, &Entry> =
        checkpoint.entries.iter().map(|entry| (&*entry.name, entry)).collect();
    let has_coverage = checkpoint.remote_bytes(0..checkpoint.entries.len()) <= MOST_DOWNLOADED;
    let mut entries: Vec<Entry> = checkpoint
        .entries
        .par_iter()
        .filter_map(|sums| weight(checkpoint, sums, &by_name, has_coverage))
        .collect();
    let used: foldhash::HashSet<&str> =
        entries.iter().flat_map(Entry::parts).map(|part| &*part.name).collect();
    let mut others =
        checkpoint.entries.iter().filter(|entry| !used.contains(&*entry.name)).cloned().collect();
    checkpoint.has_packed = !entries.is_empty();
    entries.append(&mut others);
    checkpoint.entries = entries;
}

fn weight(
    checkpoint: &Checkpoint,
    sums: &Entry,
    by_name: &HashMap<&str, &Entry>,
    has_coverage: bool,
) -> Option<Entry> {
    let name = sums.name.strip_suffix(SUMS)?;
    let part = |suffix: &str| by_name.get(&*format!("{name}{suffix}")).copied();
    let counts = part(COUNTS)?;
    if sums.elements() == 0 || !sums.elements().is_multiple_of(counts.elements()) {
        return None;
    }
    let means = Means { sums: checkpoint.tensor_of(sums).ok()?, counts: checkpoint.tensor_of(counts).ok()? };
    let tensor = Tensor::computed(&sums.shape, DType::F32, sums.bytes, means);
    let coverage = if has_coverage { coverage(&tensor).ok() } else { None };
    let parts: Vec<Entry> =
        [sums, counts].into_iter().chain(EXTRAS.into_iter().filter_map(part)).cloned().collect();
    let bytes = parts.iter().map(|part| part.bytes).sum();
    let storage = Storage::packed(Scheme::Importance { coverage }, parts, tensor);
    Some(Entry { name: name.into(), storage, bytes, ..sums.clone() })
}

/// Returns the percentage of columns that saw data, rounded down so that 100 means all.
fn coverage(means: &Tensor) -> Result<u64> {
    let mut covered = 0;
    means.runs(0..means.len(), |_, run: &[f32]| {
        covered += run.iter().filter(|&&mean| mean > 0.0).count() as u64;
        Ok(())
    })?;
    Ok(covered * 100 / means.len())
}

/// Each sum over its count, and zero for an expert that was never chosen.
struct Means {
    sums: Tensor,
    counts: Tensor,
}

impl Compute for Means {
    fn read(&self, start: u64, out: &mut [f32]) -> Result<()> {
        self.sums.read(start, out)?;
        by_rows(start, self.sums.len() / self.counts.len(), out, |expert, _, sums| {
            let count = self.counts.values::<f32>(expert, 1)?[0];
            for sum in sums {
                // Multiply by zero instead of storing it, so that a NaN stays NaN.
                *sum = if count == 0.0 { *sum * 0.0 } else { *sum / count };
            }
            Ok(())
        })
    }

    fn inputs(&self) -> Vec<&Tensor> {
        vec![&self.sums, &self.counts]
    }
}
