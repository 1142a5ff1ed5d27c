//! What a plan does, and what came of it, in words.

use std::collections::BTreeMap;

use super::piece::Piece;
use super::plan::{Body, OnOverflow, Plan};
use crate::analysis::rounding::Loss;
use crate::display::human::{self, counted};
use crate::error::{Error, failure};
use crate::shape;

/// Tensors that a refusal and a note name. The others are counted.
const NAMED_IN_REFUSAL: usize = 8;
const NAMED_IN_NOTE: usize = 3;

impl Plan {
    /// Such as `out.gguf: 4.1 GiB`, or `out/: 12.6 GiB in 3 shards and 7 other files`.
    pub fn describe_files(&self) -> String {
        let shards = self.shards();
        let mut text = human::bytes(self.bytes());
        if shards > 1 {
            text += &format!(" in {shards} shards");
        }
        if !self.is_sited {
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

    /// The bits that it spends, and what is lost over the whole model.
    pub fn describe_cost(&self, losses: &[Loss]) -> String {
        let total = Loss::total(losses);
        let bits = format!("{:.2} bits/weight", self.bits_per_weight());
        if !self.is_quantized() || total.weighted.is_some() {
            return format!("{bits}, {total}");
        }
        // Tensors differ so much in how they bear error that the plain total would rank mixes wrongly.
        let mut facts = vec![bits];
        for (count, noun) in [(total.misfits.overflow, "overflow"), (total.underflow, "underflow")] {
            if count > 0 {
                facts.push(counted(count, noun));
            }
        }
        facts.join(", ")
    }

    /// Whether it makes blocks of any tensor.
    pub fn is_quantized(&self) -> bool {
        self.pieces.iter().any(Piece::is_quantized)
    }

    /// A line for each kind of change, such as `180 tensors BF16 → Q5_0: rows are not whole blocks`.
    pub fn conversions(&self) -> Vec<String> {
        let mut counts = BTreeMap::<_, u64>::new();
        for piece in &self.pieces {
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

    /// Over the source's logical values, so that the scales of a packed weight count as its cost.
    pub fn bits_per_weight(&self) -> f64 {
        let bytes = self.pieces.iter().map(Piece::bytes).fold(0, u64::saturating_add) as f64;
        let weights = if self.pieces.iter().any(|piece| piece.is_part) {
            self.source.parameters() as f64
        } else {
            self.pieces.iter().map(|piece| shape::len(&piece.shape) as f64).sum()
        };
        bytes * 8.0 / weights.max(1.0)
    }

    /// Why a plan with these losses is not committed.
    pub fn refusal(&self, losses: &[Loss]) -> Option<Error> {
        if let Some(list) = self.list(losses, NAMED_IN_REFUSAL, |loss| loss.misfits.nan) {
            return Some(failure!("NaN has no place in the new type: {list}"));
        }
        let OnOverflow::Refuse(remedy) = self.on_overflow else { return None };
        let list = self.list(losses, NAMED_IN_REFUSAL, |loss| loss.misfits.overflow)?;
        Some(Error::Refused { cause: format!("values would overflow: {list}"), remedy })
    }

    /// Its notes, after those that only the values can give.
    pub fn notes_with(&self, losses: &[Loss]) -> Vec<String> {
        let mut notes = Vec::new();
        // In a type with no place for them they are misfits instead.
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

    /// The first `shown` pieces for which `count` is above zero, if there are any.
    fn list(&self, losses: &[Loss], shown: usize, count: impl Fn(&Loss) -> u64) -> Option<String> {
        let hit = self.pieces.iter().zip(losses).filter(|(_, loss)| count(loss) > 0);
        let described = hit.map(|(piece, loss)| {
            format!("{} ({} in {})", piece.name, counted(count(loss), "value"), piece.outcome())
        });
        Some(human::some_of(described, shown)).filter(|list| !list.is_empty())
    }
}
