//! The status of each pair, and what they add up to.

use std::collections::BTreeMap;
use std::fmt;

use super::Comparison;
use crate::analysis::difference::Difference;
use crate::human::{self, counted};

/// In the order that a reader should see them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Unreadable,
    Shape,
    Different,
    OnlyA,
    OnlyB,
    Close,
    Expected,
    Equal,
}

impl Status {
    pub fn is_match(self) -> bool {
        self >= Self::Close
    }

    pub fn label(self) -> &'static str {
        match self {
            Self::Unreadable => "unreadable",
            Self::Shape => "reshaped",
            Self::Different => "different",
            Self::OnlyA => "only in A",
            Self::OnlyB => "only in B",
            Self::Close => "close",
            Self::Expected => "one-sided, as expected",
            Self::Equal => "equal",
        }
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        serde::Serialize::serialize(self, f)
    }
}

#[derive(Debug, Clone, Default)]
pub struct Totals {
    pub counts: BTreeMap<Status, u64>,
    /// Over all values that were compared.
    pub difference: Difference,
    /// Whether a side lacks a shard, so that some tensors may be on neither.
    pub is_partial: bool,
}

impl Comparison {
    /// Of the pairs judged so far.
    pub fn totals(&self) -> Totals {
        let is_partial = self.settings.iter().any(|settings| {
            self.sides.iter().all(|side| !side.format.is_dump())
                && self.sides.iter().any(|side| side.require_all_files(&settings.patterns).is_err())
        });
        let mut totals = Totals { is_partial, ..Totals::default() };
        for outcome in (0..self.pairs.len()).filter_map(|pair| self.outcome(pair)) {
            *totals.counts.entry(outcome.status).or_default() += 1;
            totals.difference = totals.difference.merge(outcome.difference.unwrap_or_default());
        }
        totals
    }
}

impl Totals {
    pub fn all_match(&self) -> bool {
        !self.is_partial && self.counts.keys().all(|status| status.is_match())
    }

    pub fn headline(&self) -> &'static str {
        match () {
            _ if self.counts.keys().any(|status| !status.is_match()) => "Different",
            _ if self.is_partial => "Incomplete",
            _ if self.counts.contains_key(&Status::Close) => "Close",
            _ => "Equal",
        }
    }

    /// Such as `272 tensors: 211 different, 61 equal; relative error 0.039 overall`.
    pub fn summary(&self) -> String {
        let counts = self
            .counts
            .iter()
            .map(|(status, &count)| format!("{} {}", human::grouped(count), status.label()));
        let mut summary = format!(
            "{}: {}",
            counted(self.counts.values().sum::<u64>(), "tensor"),
            human::joined(counts, ", ")
        );
        if self.difference.non_finite > 0 {
            summary +=
                &format!("; NaN or infinity differs in {}", counted(self.difference.non_finite, "place"));
        }
        if self.difference.differing > self.difference.non_finite {
            summary +=
                &format!("; relative error {} overall", human::significant(self.difference.rel_l2(), 3));
        }
        summary.trim_end_matches(": ").into()
    }
}
