//! Describes a plan and its results in words.

use std::collections::BTreeMap;

use super::piece::Piece;
use super::plan::{Body, OnOverflow, Plan};
use crate::analysis::rounding::Loss;
use crate::display::human::{self, counted};
use crate::error::{Error, failure};
use crate::shape;

/// How many tensors a refusal and a note list by name. The rest are only counted.
const NAMED_IN_REFUSAL: usize = 8;
const NAMED_IN_NOTE: usize = 3;

impl Plan {
    /// Returns a description such as `out.gguf: 4.1 GiB`, or `out/: 12.6 GiB in 3 shards and 7 other files`.
    pub fn describe_files(&self) -> String {
        let shards = self.shards();
        let mut text = human::bytes(self.bytes());
        if shards > 1 {
            text += &format!(" in {shards} shards");
        }
        if !self.has_destination {
            return text;
        }
        let Some(first) = self.files.iter().find(|file| matches!(file.body, Body::Tensors(_))) else {
            let paths = human::some_of(self.paths().map(|path| path.display().to_string()), 4);
            return if paths.is_empty() { "no file".into() } else { paths };
        };
        let others = self.files.len() - shards;
        let mut place = self.folder.join(&first.name);
        if others > 0 {
            text += &format!(" and {}", counted(others, "other file"));
            if !self.folder.as_os_str().is_empty() {
                place = self.folder.join("");
            }
        }
        format!("{}: {text}", place.display())
    }

    /// How many of its files hold tensors.
    pub fn shards(&self) -> usize {
        self.tensor_files().count()
    }

    /// Returns a description of the bits per weight and of the error over the whole model.
    pub fn describe_cost(&self, losses: &[Loss]) -> String {
        let total = Loss::total(losses);
        let bits = format!("{:.2} bits/weight", self.bits_per_weight());
        if !self.is_quantized() || total.weighted.is_some() {
            return format!("{bits}, {total}");
        }
        // Tensors differ so much in their sensitivity to error that the unweighted total would rank mixes wrongly.
        let mut facts = vec![bits];
        for (count, noun) in [(total.misfits.overflow, "overflow"), (total.underflow, "underflow")] {
            if count > 0 {
                facts.push(counted(count, noun));
            }
        }
        facts.join(", ")
    }

    /// Returns whether the plan encodes any tensor in a block type.
    pub fn is_quantized(&self) -> bool {
        self.pieces.iter().any(Piece::is_quantized)
    }

    /// A line for each kind of change, such as `180 tensors BF16 → Q5_0: rows are not whole blocks`.
    pub fn conversions(&self) -> Vec<String> {
        Self::conversions_of(self.pieces.iter())
    }

    /// Returns those of [`Self::conversions`] that give a reason for their type.
    pub fn explained_conversions(&self) -> Vec<String> {
        Self::conversions_of(self.pieces.iter().filter(|piece| piece.note.is_some()))
    }

    fn conversions_of<'a>(pieces: impl Iterator<Item = &'a Piece>) -> Vec<String> {
        let mut counts = BTreeMap::<_, u64>::new();
        for piece in pieces {
            let is_merged_in_place = piece.is_merged && piece.outcome() == piece.from;
            let outcome = (piece.is_retyped() && !is_merged_in_place).then(|| piece.outcome());
            let is_unchanged = outcome.is_none() && !piece.is_merged;
            *counts.entry((is_unchanged, piece.note, &piece.from, piece.is_merged, outcome)).or_default() +=
                1;
        }
        let mut lines = Vec::new();
        for ((_, note, from, is_merged, outcome), count) in counts {
            let change = match (is_merged, outcome) {
                (false, None) => ", unchanged".into(),
                (false, Some(outcome)) => format!(" → {outcome}"),
                (true, None) => ", merged".into(),
                (true, Some(outcome)) => format!(", merged → {outcome}"),
            };
            let reason = note.map_or(String::new(), |note| format!(": {note}"));
            lines.push(format!("{} {from}{change}{reason}", counted(count, "tensor")));
        }
        lines
    }

    /// Returns the average bits per weight. For a packed weight, the scales count toward the bits but not toward the
    /// weights.
    pub fn bits_per_weight(&self) -> f64 {
        let bytes = self.pieces.iter().map(Piece::bytes).fold(0, u64::saturating_add) as f64;
        let weights = if self.pieces.iter().any(|piece| piece.is_part) {
            self.source.parameters() as f64
        } else {
            self.pieces.iter().map(|piece| shape::len(&piece.shape) as f64).sum()
        };
        bytes * 8.0 / weights.max(1.0)
    }

    /// Returns the error that prevents a commit with these `losses`: a NaN or an overflow that the new type cannot
    /// store.
    pub fn refusal(&self, losses: &[Loss]) -> Option<Error> {
        if let Some(list) = self.list(losses, NAMED_IN_REFUSAL, |loss| loss.misfits.nan) {
            return Some(failure!("NaN has no place in the new type: {list}"));
        }
        let OnOverflow::Refuse(remedy) = self.on_overflow else { return None };
        let list = self.list(losses, NAMED_IN_REFUSAL, |loss| loss.misfits.overflow)?;
        Some(Error::Refused { cause: format!("values would overflow: {list}"), remedy })
    }

    /// Returns notes on the NaN and infinities in `losses`, followed by the plan's own notes.
    pub fn notes_with(&self, losses: &[Loss]) -> Vec<String> {
        let mut notes = Vec::new();
        // A NaN that the new type cannot store is a refusal instead of a note.
        if let Some(list) = self.list(losses, NAMED_IN_NOTE, |loss| loss.nan.saturating_sub(loss.misfits.nan))
        {
            notes.push(format!("the source has NaN, which is carried over: {list}"));
        }
        if let Some(list) = self.list(losses, NAMED_IN_NOTE, |loss| loss.inf) {
            notes.push(format!("the source has infinities: {list}"));
        }
        notes.extend_from_slice(&self.notes);
        notes
    }

    /// Lists the first `shown` pieces for which `count` is above zero. Returns `None` if there are none.
    fn list(&self, losses: &[Loss], shown: usize, count: impl Fn(&Loss) -> u64) -> Option<String> {
        let hit = self.pieces.iter().zip(losses).filter(|(_, loss)| count(loss) > 0);
        let described = hit.map(|(piece, loss)| {
            format!("{} ({} in {})", piece.name, counted(count(loss), "value"), piece.outcome())
        });
        Some(human::some_of(described, shown)).filter(|list| !list.is_empty())
    }
}
