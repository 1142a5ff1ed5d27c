//! The status of each pair, and what they add up to.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use super::allowance::is_quantized;
use super::metadata::KeyDifference;
use super::{Comparison, Judgement, PairedBy};
use crate::analysis::behaviour::Behaviour;
use crate::analysis::difference::Difference;
use crate::display::human::{self, counted, significant};

/// The least share of a side's values that must be compared for there to be a verdict.
const ENOUGH: f64 = 0.5;
/// The most settings that are named as not compared. A report in JSON has all.
const NAMED_SETTINGS: usize = 12;

/// The result for one pair. The variants are in display order, worst first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Unreadable,
    Shape,
    Different,
    OnlyA,
    OnlyB,
    /// The same values, under another name or in another layout.
    Moved,
    Close,
    Expected,
    Equal,
}

impl Status {
    pub fn is_match(self) -> bool {
        matches!(self, Self::Close | Self::Expected | Self::Equal)
    }

    pub fn label(self) -> &'static str {
        match self {
            Self::Unreadable => "unreadable",
            Self::Shape => "reshaped",
            Self::Different => "different",
            Self::OnlyA => "only in A",
            Self::OnlyB => "only in B",
            Self::Moved => "moved",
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

impl Judgement {
    /// Returns a sort key that puts faults first, then differences from rounding, then the rest. Each key has one
    /// label.
    pub fn rank(&self) -> (bool, Status, bool) {
        let is_rounded = self.is_within_rounding();
        (!self.is_fault(), if is_rounded { Status::Different } else { self.status }, is_rounded)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    NotVerified,
    Different,
    Incomplete,
    Quantized,
    Rounded,
    Moved,
    Close,
    Equal,
}

impl Verdict {
    fn headline(self) -> &'static str {
        match self {
            Self::NotVerified => "Not verified",
            Self::Different => "Different",
            Self::Incomplete => "Incomplete",
            Self::Quantized => "The same model, quantized",
            Self::Rounded => "The same, up to rounding",
            Self::Moved => "The same values, moved",
            Self::Close => "Close",
            Self::Equal => "Equal",
        }
    }

    /// Returns the headline for a verdict that covers only the weights, and not everything that the models compute.
    fn headline_of_weights(self) -> &'static str {
        match self {
            Self::Quantized => "The same weights, quantized",
            Self::Rounded => "The same weights, up to rounding",
            Self::Close => "The weights are close",
            Self::Equal => "The weights are equal",
            other => other.headline(),
        }
    }

    pub fn is_same_model(self) -> bool {
        !matches!(self, Self::NotVerified | Self::Different | Self::Incomplete)
    }
}

#[derive(Debug, Clone, Default)]
pub struct Totals {
    pub counts: BTreeMap<Status, u64>,
    pub paired_by: BTreeMap<PairedBy, u64>,
    /// The result of [`Comparison::transforms`].
    pub transforms: Vec<(String, usize)>,
    /// The difference over all values that were compared.
    pub difference: Difference,
    pub behaviour: Option<Behaviour>,
    /// The root mean square of the weighted errors, since the scale of importance differs between tensors.
    pub weighted_rel_l2: Option<f64>,
    /// Pairs that are `different` or `moved` only because rounding or moving was not accepted.
    pub unaccepted_rounding: u64,
    pub unaccepted_moves: u64,
    /// The label and the count of each rank.
    ranks: BTreeMap<(bool, Status, bool), (&'static str, u64)>,
    faults: u64,
    rounded: u64,
    is_quantized: bool,
    /// The number of values on each side that were not compared.
    left_out: [u64; 2],
    /// The settings that differ, each in a few words.
    settings: Vec<String>,
    compared_settings: usize,
    uncompared_settings: Vec<String>,
    /// Whether there are settings, and they were to be left out of the verdict.
    ignores_settings: bool,
    is_partial: bool,
    /// The prefixes that paired names differ by, each with its side.
    prefixes: BTreeSet<(String, usize)>,
}

impl Comparison {
    /// Returns the totals of the pairs judged so far.
    pub fn totals(&self) -> Totals {
        let settings = if self.criteria.ignores_settings { &[] } else { self.settings() };
        let settings = settings.iter().map(KeyDifference::in_brief).collect();
        let mut totals = Totals { is_partial: self.is_partial, settings, ..Totals::default() };
        totals.behaviour = self.behaviour();
        if let Some(found) = self.settings.get() {
            totals.ignores_settings = self.criteria.ignores_settings && found.compared > 0;
            totals.compared_settings = found.compared;
            totals.uncompared_settings = found.uncompared.clone();
        }
        totals.transforms = self.transforms();
        let mut prefixes = BTreeSet::new();
        let mut weighted = Vec::new();
        for (index, pair) in self.pairs.iter().enumerate() {
            let Some(outcome) = self.outcome(index) else { continue };
            totals.add(outcome);
            weighted.extend(outcome.weighted.map(|error| error.rel_l2().powi(2)));
            if let Some(paired_by) = pair.paired_by {
                *totals.paired_by.entry(paired_by).or_default() += 1;
                let is_unaccepted = paired_by == PairedBy::Values && !self.criteria.accepts_moved;
                totals.unaccepted_moves += u64::from(is_unaccepted && !outcome.is_fault());
            }
            prefixes
                .extend(pair.prefixes().into_iter().flatten().zip(0..).filter(|(text, _)| !text.is_empty()));
            if outcome.is_rounding {
                totals.is_quantized |= (0..2).filter_map(|side| self.entry(pair, side)).any(is_quantized);
            }
            if outcome.difference.is_none() && outcome.status != Status::Expected {
                for (side, count) in totals.left_out.iter_mut().enumerate() {
                    *count = count
                        .saturating_add(self.shape(pair, side).map_or(0, |shape| crate::shape::len(&shape)));
                }
            }
        }
        totals.prefixes = prefixes.into_iter().map(|(text, side)| (text.to_owned(), side)).collect();
        if !weighted.is_empty() {
            totals.weighted_rel_l2 = Some((weighted.iter().sum::<f64>() / weighted.len() as f64).sqrt());
        }
        totals
    }
}

impl Totals {
    fn add(&mut self, outcome: &Judgement) {
        *self.counts.entry(outcome.status).or_default() += 1;
        self.ranks.entry(outcome.rank()).or_insert((outcome.label(), 0)).1 += 1;
        self.difference = self.difference.merge(outcome.difference.unwrap_or_default());
        self.faults += u64::from(outcome.is_fault());
        // Within the tolerance that was asked for, it is simply close.
        let is_rounded =
            outcome.is_rounding && outcome.difference.is_some_and(|found| found.exceeds_tolerance);
        self.rounded += u64::from(is_rounded);
        self.unaccepted_rounding += u64::from(outcome.is_rounding && outcome.status == Status::Different);
    }

    pub fn all_match(&self) -> bool {
        !self.is_partial && self.settings.is_empty() && self.counts.keys().all(|status| status.is_match())
    }

    /// Returns the share of values that were compared, on the side where it is lower.
    pub fn compared_share(&self) -> f64 {
        let left_out = self.left_out[0].max(self.left_out[1]) as f64;
        if left_out == 0.0 { 1.0 } else { 1.0 - left_out / (left_out + self.difference.elements as f64) }
    }

    pub fn verdict(&self) -> Verdict {
        let unreadable = self.counts.get(&Status::Unreadable).copied().unwrap_or(0);
        let is_only_unreadable = unreadable > 0 && unreadable == self.faults && self.settings.is_empty();
        if self.compared_share() < ENOUGH || is_only_unreadable {
            Verdict::NotVerified
        } else if self.faults > 0 || !self.settings.is_empty() {
            Verdict::Different
        } else if self.is_partial {
            Verdict::Incomplete
        } else if self.rounded > 0 {
            if self.is_quantized { Verdict::Quantized } else { Verdict::Rounded }
        } else if self.paired_by.contains_key(&PairedBy::Values) {
            Verdict::Moved
        } else if self.counts.contains_key(&Status::Close) {
            Verdict::Close
        } else {
            Verdict::Equal
        }
    }

    /// Returns the verdict in words. It speaks only of the weights if any setting was not compared, or if any tensor
    /// was paired by its values.
    pub fn headline(&self) -> &'static str {
        let is_of_weights = self.ignores_settings
            || !self.uncompared_settings.is_empty()
            || self.paired_by.contains_key(&PairedBy::Values);
        if is_of_weights { self.verdict().headline_of_weights() } else { self.verdict().headline() }
    }

    /// Says what was compared and what was not, as in
    /// `Compared 75 tensors and 31 settings. Not compared: the setting hidden_act.`
    pub fn scope(&self) -> String {
        let count = |status: Status| self.counts.get(&status).copied().unwrap_or(0);
        let pairs = self.paired_by.values().sum::<u64>().saturating_sub(count(Status::Unreadable));
        let mut text = format!("Compared {}", counted(pairs, "tensor"));
        if self.compared_settings > 0 && !self.ignores_settings {
            text += &format!(" and {}", counted(self.compared_settings as u64, "setting"));
        }
        let mut omitted = Vec::new();
        if self.ignores_settings {
            omitted.push("the settings and the tokenizer".into());
        } else if !self.uncompared_settings.is_empty() {
            let noun = if self.uncompared_settings.len() == 1 { "setting" } else { "settings" };
            let names = self.uncompared_settings.iter().map(|name| human::truncate(name, 60));
            omitted.push(format!("the {noun} {}", human::some_of(names, NAMED_SETTINGS)));
        }
        let tensors = [
            (count(Status::Expected), "that only one side should have"),
            (count(Status::OnlyA) + count(Status::OnlyB), "without a partner"),
            (count(Status::Unreadable), "that cannot be read"),
        ];
        let present = tensors.into_iter().filter(|(count, _)| *count > 0);
        omitted.extend(present.map(|(count, kind)| format!("{} {kind}", counted(count, "tensor"))));
        match &omitted[..] {
            [] if self.compared_settings == 0 => text + ", and no settings.",
            [] => text + ".",
            _ => format!("{text}. Not compared: {}.", omitted.join("; ")),
        }
    }

    /// Returns whether [`Self::scope`] says anything that [`Self::clauses`] do not.
    pub fn omits_settings(&self) -> bool {
        self.ignores_settings || !self.uncompared_settings.is_empty()
    }

    /// Returns the facts behind the verdict, the most important first. A narrow screen breaks lines between them.
    pub fn clauses(&self) -> Vec<String> {
        let mut clauses = Vec::new();
        let found = &self.difference;
        if self.verdict() == Verdict::NotVerified {
            let all = found.elements.saturating_add(self.left_out[0].max(self.left_out[1]));
            clauses.push(format!("{} of the values could be compared", human::percent(found.elements, all)));
        }
        match &self.settings[..] {
            [] => {}
            [only] => clauses.push(format!("1 setting differs: {only}")),
            [first, second] => clauses.push(format!("2 settings differ: {first}, {second}")),
            many => clauses.push(format!("{} settings differ", many.len())),
        }
        match self.behaviour {
            Some(measured) => clauses.extend(measured.clauses()),
            None if self.verdict() == Verdict::Quantized => clauses.push("quality not measured".into()),
            None => {}
        }
        let counts = self.ranks.values().map(|&(label, count)| format!("{} {label}", human::grouped(count)));
        let tensors = format!(
            "{}: {}",
            counted(self.counts.values().sum::<u64>(), "tensor"),
            human::joined(counts, ", ")
        );
        clauses.push(tensors.trim_end_matches(": ").into());
        if found.non_finite > 0 {
            clauses.push(format!("NaN or infinity differs in {}", counted(found.non_finite, "place")));
        }
        if let Some(weighted) = self.weighted_rel_l2 {
            clauses.push(format!("weighted error {}", significant(weighted, 3)));
        }
        if found.differing > found.non_finite {
            clauses.push(format!("relative error {} overall", significant(found.rel_l2(), 3)));
        }
        clauses.extend(self.pairing());
        clauses
    }

    /// Joins the clauses, as in `272 tensors: 211 different, 61 equal; relative error 0.039 overall`.
    pub fn summary(&self) -> String {
        self.clauses().join("; ")
    }

    /// Returns a clause for each way of pairing other than by name.
    fn pairing(&self) -> impl Iterator<Item = String> {
        let others = self.paired_by.iter().filter(|(paired_by, _)| **paired_by != PairedBy::Name);
        let all: u64 = self.counts.values().sum();
        others.map(move |(&paired_by, &count)| {
            let mut clause = format!(
                "{} paired {}",
                if count == all { "all".into() } else { human::grouped(count) },
                paired_by.phrase()
            );
            if paired_by == PairedBy::Prefix {
                let named = |(text, side): &(String, usize)| {
                    format!("`{}` in {}", human::truncate(text, 60), ["A", "B"][*side])
                };
                clause += &format!(", {}", human::some_of(self.prefixes.iter().map(named), 3));
            }
            clause
        })
    }
}
