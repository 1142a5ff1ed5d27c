//! Reads the values of one pair, and says what their difference amounts to.

use super::allowance::Allowance;
use super::audit::Audit;
use super::formula::ARITHMETIC;
use super::pair::{Pair, PairedBy};
use super::pairing::differ_in_rows_alone;
use super::{Comparison, Status, same_shape};
use crate::analysis::difference::{Difference, Tolerance, difference, watched_difference};
use crate::analysis::weighted::{WeightedError, weighted_error};
use crate::compute::control::Control;
use crate::description::{self, Description, TensorFacts};
use crate::display::human;
use crate::dtype::DType;
use crate::error::Result;
use crate::format::Entry;
use crate::importance::Lookup;
use crate::tensor::{Span, Tensor};

#[derive(Debug, Clone)]
pub struct Judgement {
    pub status: Status,
    pub difference: Option<Difference>,
    /// Whether values differ, and storing one side in the other's type explains all of it.
    pub is_rounding: bool,
    /// The weighted error, if an importance matrix covers the pair.
    pub weighted: Option<WeightedError>,
    /// Why it could not be compared, or what the difference looks like.
    pub note: Option<String>,
}

impl Judgement {
    fn unmeasured(status: Status, note: Option<String>) -> Self {
        Self { status, difference: None, is_rounding: false, weighted: None, note }
    }

    /// Returns whether the pair has a difference that neither rounding nor moving explains.
    pub fn is_fault(&self) -> bool {
        match self.status {
            Status::Unreadable | Status::Shape | Status::OnlyA | Status::OnlyB => true,
            Status::Different => !self.is_rounding,
            Status::Moved | Status::Close | Status::Expected | Status::Equal => false,
        }
    }

    /// Returns whether rounding is the only difference between the sides.
    pub fn is_within_rounding(&self) -> bool {
        self.is_rounding && matches!(self.status, Status::Different | Status::Close)
    }

    /// Returns its status in words, with rounding told from any other difference.
    pub fn label(&self) -> &'static str {
        if self.is_within_rounding() { "within rounding" } else { self.status.label() }
    }

    /// Returns the key that pairs are ranked by: the relative error, weighted if possible. A differing NaN or
    /// infinity ranks worst.
    pub fn severity(&self) -> f64 {
        match (self.difference, self.weighted) {
            (None, _) => 0.0,
            (Some(found), _) if found.non_finite > 0 => f64::INFINITY,
            (_, Some(weighted)) => weighted.rel_l2(),
            (Some(found), None) => found.rel_l2(),
        }
    }
}

/// The rows that two tensors both have, and those that only the longer one has.
pub struct Resized {
    pub shared: [Tensor; 2],
    pub longer: usize,
    pub extra: Tensor,
}

impl Resized {
    pub fn of(sides: [&Tensor; 2]) -> Option<Self> {
        if !differ_in_rows_alone(sides[0].shape(), sides[1].shape()) {
            return None;
        }
        let rows = sides.map(|side| side.shape()[0]);
        let longer = usize::from(rows[1] > rows[0]);
        let shared = rows[1 - longer];
        (shared > 0).then(|| Self {
            shared: sides.map(|side| side.sliced(&[Span::range(0..shared)])),
            longer,
            extra: sides[longer].sliced(&[Span::range(shared..rows[longer])]),
        })
    }

    pub fn extra_rows(&self) -> std::ops::Range<u64> {
        let shared = self.shared[0].shape()[0];
        shared..shared + self.extra.shape()[0]
    }
}

impl Comparison {
    /// Compares the two sides of `pair`. `lookups` has one lookup per side, or is empty without an importance matrix.
    pub(super) fn judge(&self, pair: &Pair, lookups: &[Lookup], control: &Control) -> Result<Judgement> {
        let [a, b] = match self.laid_out(pair) {
            Ok(tensors) => tensors,
            Err((status, note)) => return Ok(Judgement::unmeasured(status, note)),
        };
        if same_shape(&a, &b) {
            let outcome = self.judge_values(pair, [&a, &b], control)?;
            return Ok(Judgement {
                weighted: weighted_error_of(pair, lookups, [&a, &b], &control.quiet())?,
                ..outcome
            });
        }
        if let Some(resized) = Resized::of([&a, &b]) {
            let outcome = self.judge_values(pair, resized.shared.each_ref(), control)?;
            let note = self.describe_resizing(pair, &resized, &outcome);
            return Ok(Judgement { status: Status::Shape, note: Some(note), ..outcome });
        }
        let describe = |side: &Tensor| {
            format!("{} ({})", human::shape(side.shape()), human::counted(side.len(), "value"))
        };
        let mut note = format!("{} against {}", describe(&a), describe(&b));
        if same_shape(&a.transposed(), &b) {
            note += "; one may be transposed";
        }
        if let Some(found) = &pair.note {
            note += &format!("; {found}");
        }
        Ok(Judgement::unmeasured(Status::Shape, Some(note)))
    }

    /// Returns both tensors in a common layout, or else the status and note of a pair that cannot be compared.
    pub(super) fn laid_out(&self, pair: &Pair) -> Result<[Tensor; 2], (Status, Option<String>)> {
        let [Some(a), Some(b)] = &pair.sides else {
            return Err(match pair.expected {
                Some(reason) => (Status::Expected, Some(reason.into())),
                None if pair.sides[0].is_some() => (Status::OnlyA, pair.note.clone()),
                None => (Status::OnlyB, pair.note.clone()),
            });
        };
        let [a, b] = [(a, &self.sides[0]), (b, &self.sides[1])].map(|(side, checkpoint)| {
            let parts =
                side.parts(checkpoint).map_err(|cause| (Status::Unreadable, Some(cause.to_string())))?;
            side.lay_out(parts).map_err(|cause| (Status::Shape, Some(cause.to_string())))
        });
        Ok([a?, b?])
    }

    fn describe_resizing(&self, pair: &Pair, resized: &Resized, shared: &Judgement) -> String {
        const TOKENS: usize = 4;
        let rows = resized.extra_rows();
        let longer = resized.longer;
        let more = human::counted(rows.end - rows.start, "more row");
        let mut note = format!("{} has {more}, from {} on", ["A", "B"][longer], rows.start);
        if let Some(side) = &pair.sides[longer]
            && let Some(tokens) = description::row_tokens(&self.sides[longer], side.entries[0])
            && rows.start < tokens.len() as u64
        {
            let texts = rows.map_while(|row| tokens.quoted(row as usize));
            note += &format!(" ({})", human::some_of(texts, TOKENS));
        }
        note + &format!("; the shared rows are {}", shared.label())
    }

    fn judge_values(&self, pair: &Pair, sides: [&Tensor; 2], control: &Control) -> Result<Judgement> {
        let allowance = self.allowance(pair);
        let audit = Audit::new(allowance, sides[0]);
        let found = if allowance.is_none() {
            difference(sides[0], sides[1], self.tolerance(pair), control)?
        } else {
            watched_difference(sides, self.tolerance(pair), &audit, control)?
        };
        let finding = audit.finding();
        let is_refused = pair.found.as_ref().is_some_and(|found| found.is_refused);
        let may_be_rounding = !allowance.is_none() && !is_refused && found.differing > 0;
        // A last-bit difference from a formula's arithmetic does not count as rounding.
        let is_only_arithmetic = !found.exceeds_tolerance && pair.is_computed();
        let is_explained = found.non_finite == 0 && finding.is_none();
        let is_rounding = may_be_rounding && is_explained && !is_only_arithmetic;
        let is_close = !found.exceeds_tolerance || is_rounding && self.criteria.accepts_rounding;
        let status = if is_refused || !is_close {
            Status::Different
        } else if pair.paired_by == Some(PairedBy::Values) && !self.criteria.accepts_moved {
            Status::Moved
        } else if found.differing > 0 {
            Status::Close
        } else {
            Status::Equal
        };
        let mut outcome =
            Judgement { status, difference: Some(found), is_rounding, weighted: None, note: None };
        if outcome.is_fault() {
            outcome.note = match &pair.note {
                Some(note) => Some(note.clone()),
                None => self.diagnose(pair, sides, &found, &control.quiet())?.or(finding),
            };
        }
        Ok(outcome)
    }

    fn allowance(&self, pair: &Pair) -> Allowance {
        let [Some(a), Some(b)] = [0, 1].map(|side| self.entry(pair, side)) else {
            return Allowance::default();
        };
        // When an adapter's effect is shown, even the smallest change matters, so nothing counts as rounding.
        if self.shows_adapter {
            return Allowance::default();
        }
        if self.rounds_an_f32_only_tensor(pair) {
            return Allowance::default();
        }
        // Without a matrix, only the rows of tokens are guided: a quantizer may weigh them by the model's last norm.
        let is_guided =
            |side: usize| self.has_matrix[side] || self.facts(pair, side).is_some_and(|it| it.is_by_token());
        let allowance = Allowance::between([a, b], pair.is_computed());
        allowance.guided(0, a, is_guided(0), self.has_matrix[0]).guided(
            1,
            b,
            is_guided(1),
            self.has_matrix[1],
        )
    }

    pub(super) fn facts(&self, pair: &Pair, side: usize) -> Option<&TensorFacts> {
        Some(&Description::of(&self.sides[side]).tensors[pair.sides[side].as_ref()?.entries[0]])
    }

    /// Returns whether one side has in 16 bits a tensor that the other has in F32, and that transformers would keep so.
    pub(super) fn rounds_an_f32_only_tensor(&self, pair: &Pair) -> bool {
        let dtypes = [0, 1].map(|side| self.entry(pair, side).and_then(Entry::dtype));
        (0..2).any(|wide| match (&pair.sides[wide], dtypes[wide], dtypes[1 - wide]) {
            (Some(side), Some(DType::F32), Some(DType::BF16 | DType::F16)) => {
                // Ask about BF16. A tensor that stays F32 only under F16 is protected from overflow at run time, and
                // may be stored in 16 bits.
                Description::of(&self.sides[wide]).stays_f32(side.entries[0], DType::BF16)
            }
            _ => false,
        })
    }

    /// Returns the user's tolerance, widened if a formula is applied, since that may not match the converter's last
    /// bit.
    fn tolerance(&self, pair: &Pair) -> Tolerance {
        let Tolerance { atol, rtol } = self.criteria.tolerance;
        let offset = pair.formula().map_or(0.0, |formula| formula.offset().abs());
        let arithmetic = if pair.is_computed() { ARITHMETIC } else { 0.0 };
        Tolerance { atol: atol + offset * f64::from(f32::EPSILON), rtol: rtol + arithmetic }
    }
}

/// Returns the weighted error, if the matrix covers the pair. Only a side without transforms is looked up, since the
/// matrix describes weights as they are stored.
fn weighted_error_of(
    pair: &Pair,
    lookups: &[Lookup],
    [a, b]: [&Tensor; 2],
    control: &Control,
) -> Result<Option<WeightedError>> {
    let importance = lookups.iter().zip(&pair.sides).find_map(|(lookup, side)| {
        lookup.of(&side.as_ref().filter(|side| side.steps.is_empty())?.name, a.shape())
    });
    importance.map(|importance| weighted_error(a, b, &importance, control)).transpose()
}
