//! One file of a split GGUF whose parts are written one by one, so that each can be exchanged for another version.

use std::path::Path;

use super::ModelFormat;
use super::shards::SplitInfo;
use crate::error::Result;
use crate::format::{Metadata, gguf};
use crate::output::destination::split;
use crate::output::piece::Piece;
use crate::output::plan::{OnOverflow, Plan, Replacing};

impl Plan {
    /// Returns the plan that writes the pieces which pass `is_in` to the temporary file `path`, as part `number`
    /// (from 0) of a GGUF in so many `parts`. This plan must be that of a whole GGUF.
    pub fn part(
        &self,
        path: &Path,
        number: usize,
        parts: usize,
        is_in: impl Fn(&Piece) -> bool,
    ) -> Result<Self> {
        let (folder, name) = split(path)?;
        let pieces: Vec<Piece> = self.pieces.iter().filter(|piece| is_in(piece)).cloned().collect();
        let keys = self.source.metadata.distinct().filter(|(key, _)| !gguf::is_split_key(key));
        let whole = Metadata(keys.cloned().collect());
        let metadata = SplitInfo { parts, tensors: self.pieces.len() }.metadata(&whole, number, &pieces);
        let mut plan = Self::new(&self.source, folder, Replacing::Nothing);
        plan.add_tensors(name, ModelFormat::Gguf, &metadata, pieces);
        // Nothing here is worth waiting for the disk.
        plan.is_a_copy = true;
        plan.on_overflow = OnOverflow::Proceed;
        Ok(plan)
    }
}
