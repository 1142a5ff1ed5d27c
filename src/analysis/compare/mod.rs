//! Compares two checkpoints, tensor by tensor and setting by setting.

mod allowance;
mod audit;
mod diagnosis;
mod figures;
mod formula;
mod judge;
mod layout;
pub mod metadata;
mod pair;
mod pairing;
mod pattern;
mod values;
mod verdict;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use rayon::prelude::*;

pub use self::figures::ErrorFigures;
pub use self::judge::{Judgement, Resized};
use self::metadata::KeyDifference;
pub use self::pair::{Pair, PairedBy, Side};
use self::pairing::Pairing;
pub use self::verdict::{Status, Totals, Verdict};
use super::behaviour::Behaviour;
use super::difference::Tolerance;
use crate::checkpoint::Checkpoint;
use crate::checkpoint::edit::Rename;
use crate::compute::control::Control;
use crate::error::{About, Result};
use crate::format::{Entry, Format};
use crate::importance::{ImportanceMatrix, Lookup, RECORD_PREFIX};
use crate::shape::{self, Shape};
use crate::tensor::Tensor;
use crate::{adapter, assessment, description};

/// A relative error that no rounding explains, so the layout is worth doubting.
const SUSPICIOUS: f64 = 0.3;

/// What to compare, and what counts as a match.
#[derive(Clone, Default)]
pub struct Criteria {
    pub patterns: Vec<String>,
    pub renames: Vec<Rename>,
    pub tolerance: Tolerance,
    /// Whether a tensor that was found by its values matches.
    pub accepts_moved: bool,
    /// Whether a difference that rounding explains matches.
    pub accepts_rounding: bool,
    /// Whether settings stay out of the verdict.
    pub ignores_settings: bool,
    pub importance: Option<Arc<ImportanceMatrix>>,
    /// How strongly a side that is an adapter applies to the other, if not at its own strength.
    pub adapter_scale: Option<f64>,
}

/// The pairs of two checkpoints and their results. It can be read while [`Self::run`] fills it.
pub struct Comparison {
    /// An identifier that is unique within the process.
    pub id: u64,
    pub sides: [Arc<Checkpoint>; 2],
    pub criteria: Criteria,
    pub pairs: Vec<Pair>,
    metadata: Vec<KeyDifference>,
    /// Whether one side is the other with an adapter.
    pub shows_adapter: bool,
    /// The checkpoints as they were passed in. `sides` may be views of them.
    given: [Arc<Checkpoint>; 2],
    /// Whether it is of two tensors that the user picked, and not of two models.
    pub is_chosen_by_hand: bool,
    was_searched: bool,
    /// Whether each side was quantized with an importance matrix.
    has_matrix: [bool; 2],
    is_partial: bool,
    caveats: Vec<String>,
    unsettled: Option<[Vec<usize>; 2]>,
    settings: OnceLock<SettingsOutcome>,
    outcomes: Vec<OnceLock<Judgement>>,
    filled: AtomicUsize,
    /// What llama.cpp last measured of B against A.
    behaviour: Mutex<Option<Behaviour>>,
}

#[derive(Default)]
struct SettingsOutcome {
    differences: Vec<KeyDifference>,
    /// The number of settings that were compared.
    compared: usize,
    uncompared: Vec<String>,
    /// The metadata that differs in the side files that were read for the settings.
    late_metadata: Vec<KeyDifference>,
    caveats: Vec<String>,
}

impl Comparison {
    /// Pairs the tensors of two checkpoints by their names, and reads no values. [`Self::searched`] pairs more,
    /// and [`Self::run`] compares them.
    pub fn new(given: [Arc<Checkpoint>; 2], criteria: &Criteria) -> Result<Self> {
        Self::paired(given, criteria, None)
    }

    fn paired(given: [Arc<Checkpoint>; 2], criteria: &Criteria, search: Option<&Control>) -> Result<Self> {
        let (mut sides, shows_adapter) = with_adapters(&given, criteria.adapter_scale.unwrap_or(1.0))?;
        if let Some(matrix) = &criteria.importance {
            // The matrix can be checked only against a side that has llama.cpp's names.
            if let Some(side) = sides.iter().rev().find(|side| description::has_gguf_names(side)) {
                matrix.require_fit(side)?;
            }
        }
        let pairing = pairing::pair(&mut sides, criteria, search)?;
        Ok(Self {
            criteria: criteria.clone(),
            metadata: metadata::changes(&sides[0], &sides[1]),
            shows_adapter,
            was_searched: search.is_some(),
            has_matrix: sides
                .each_ref()
                .map(|side| criteria.importance.is_some() || records_importance(side)),
            given,
            ..Self::of_pairing(sides, pairing)
        })
    }

    /// Creates a comparison of two entries that the user picked, which may be in one checkpoint.
    pub fn of_entries(sides: [Arc<Checkpoint>; 2], entries: [usize; 2]) -> Self {
        let pair = Pair::of(Side::of(&sides[0], entries[0]), Side::of(&sides[1], entries[1]), PairedBy::Name);
        let pairing = Pairing { pairs: vec![pair], ..Pairing::default() };
        Self { is_chosen_by_hand: true, ..Self::of_pairing(sides, pairing) }
    }

    fn of_pairing(sides: [Arc<Checkpoint>; 2], pairing: Pairing) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let Pairing { pairs, caveats, unsettled, is_partial } = pairing;
        Self {
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            given: sides.clone(),
            has_matrix: sides.each_ref().map(|side| records_importance(side)),
            sides,
            criteria: Criteria::default(),
            outcomes: pairs.iter().map(|_| OnceLock::new()).collect(),
            pairs,
            metadata: Vec::new(),
            shows_adapter: false,
            is_chosen_by_hand: false,
            was_searched: false,
            is_partial,
            caveats,
            unsettled,
            settings: OnceLock::new(),
            filled: 0.into(),
            behaviour: Mutex::default(),
        }
    }

    /// Returns the checkpoints that it was made of, before any adapter was applied.
    pub fn given(&self) -> &[Arc<Checkpoint>; 2] {
        &self.given
    }

    /// Creates the same comparison for `sides`, which are [`Self::given`] opened again.
    pub fn repeated(&self, sides: [Arc<Checkpoint>; 2]) -> Result<Self> {
        if !self.is_chosen_by_hand {
            return Self::new(sides, &self.criteria);
        }
        let name =
            |side| Vec::from_iter(self.entry(&self.pairs[0], side).map(|entry| entry.name.to_string()));
        let entries = [sides[0].select_one(&name(0))?, sides[1].select_one(&name(1))?];
        Ok(Self::of_entries(sides, entries))
    }

    /// Returns whether both sides have tensors that names did not pair, and that a search by values might.
    pub fn can_search(&self) -> bool {
        self.unsettled.is_some()
    }

    pub fn was_searched(&self) -> bool {
        self.was_searched
    }

    /// Returns the same comparison, not yet run, with the leftover tensors paired by their values.
    pub fn searched(&self, control: &Control) -> Result<Self> {
        Self::paired(self.given.clone(), &self.criteria, Some(control))
    }

    /// Returns the bytes that [`Self::searched`] may download.
    pub fn remote_bytes_to_search(&self) -> u64 {
        let sides = self.unsettled.iter().flatten().zip(&self.sides);
        sides.map(|(entries, side)| side.remote_bytes(entries.iter().copied())).fold(0, u64::saturating_add)
    }

    /// Returns the bytes that searching and running may download.
    pub fn remote_bytes(&self) -> u64 {
        let run = (0..2).map(|side| self.sides[side].remote_bytes(self.entries_read(side)));
        run.fold(self.remote_bytes_to_search(), u64::saturating_add)
    }

    /// Returns the entries of `side` that [`Self::run`] reads, each once.
    pub fn entries_read(&self, side: usize) -> impl Iterator<Item = usize> {
        let mut is_read = vec![false; self.sides[side].entries.len()];
        for pair in self.pairs.iter().filter(|pair| pair.paired_by.is_some()) {
            for &entry in pair.sides[side].iter().flat_map(|side| &side.entries) {
                is_read[entry] = true;
            }
        }
        (0..is_read.len()).filter(move |&entry| is_read[entry])
    }

    pub fn run(&self, control: &Control) -> Result<()> {
        for (side, checkpoint) in self.sides.iter().enumerate() {
            let sizes = self.entries_read(side).map(|entry| checkpoint.entries[entry].bytes);
            control.expect(sizes.fold(0, u64::saturating_add));
        }
        let lookups: Vec<Lookup> = self
            .criteria
            .importance
            .iter()
            .flat_map(|matrix| self.sides.each_ref().map(|side| matrix.lookup(side)))
            .collect();
        let judge = |(pair, slot): (&Pair, &OnceLock<Judgement>)| -> Result<()> {
            let outcome = self.judge(pair, &lookups, control).about(pair.name())?;
            slot.get_or_init(|| outcome);
            self.filled.fetch_add(1, Ordering::Relaxed);
            Ok(())
        };
        let ((), judged) = rayon::join(
            || self.compare_settings(),
            || self.pairs.par_iter().zip(&self.outcomes).with_max_len(1).try_for_each(judge),
        );
        judged?;
        for side in &self.sides {
            side.verify()?;
        }
        Ok(())
    }

    fn compare_settings(&self) {
        // A PyTorch file may hold no tensors, as with a scheduler's state or a trainer's arguments.
        let is_plain_values =
            |side: &Arc<Checkpoint>| side.format == Format::PyTorch && side.entries.is_empty();
        if self.sides.iter().all(is_plain_values) {
            self.settings
                .get_or_init(|| SettingsOutcome { differences: self.metadata.clone(), ..Default::default() });
        } else if !self.is_chosen_by_hand && !self.shows_adapter {
            let found = assessment::compare_settings(&self.sides[0], &self.sides[1]);
            self.settings.get_or_init(|| SettingsOutcome {
                differences: found.differences.into_iter().map(KeyDifference::from).collect(),
                compared: found.compared,
                uncompared: found.uncompared,
                late_metadata: metadata::changes_of_usage([&self.sides[0], &self.sides[1]]),
                caveats: found.caveats,
            });
        }
    }

    /// Returns the settings that differ, once [`Self::run`] has read them.
    pub fn settings(&self) -> &[KeyDifference] {
        self.settings.get().map_or(&[], |settings| &settings.differences)
    }

    /// Returns the names of the settings that could not be compared.
    pub fn uncompared_settings(&self) -> &[String] {
        self.settings.get().map_or(&[], |settings| &settings.uncompared)
    }

    /// Returns each transform among the pairs that were found by their values, with its count. The commonest comes
    /// first.
    pub fn transforms(&self) -> Vec<(String, usize)> {
        let mut counts: BTreeMap<String, usize> = BTreeMap::new();
        for pair in self.pairs.iter().filter(|pair| pair.paired_by == Some(PairedBy::Values)) {
            *counts.entry(pair.transform().unwrap_or_else(|| "unchanged".into())).or_default() += 1;
        }
        let mut counts = Vec::from_iter(counts);
        counts.sort_by_key(|(_, count)| Reverse(*count));
        counts
    }

    /// Returns the metadata that differs. That of a folder is complete once [`Self::run`] has read the settings.
    pub fn metadata(&self) -> impl Iterator<Item = &KeyDifference> {
        self.metadata
            .iter()
            .chain(self.settings.get().into_iter().flat_map(|settings| &settings.late_metadata))
    }

    /// Returns the metadata that differs, except what [`Self::settings`] already reports.
    pub fn other_metadata(&self) -> impl Iterator<Item = &KeyDifference> {
        self.metadata().filter(|change| !self.settings().iter().any(|setting| setting.is_like(change)))
    }

    /// Returns notes on what the verdict does not cover.
    pub fn caveats(&self) -> impl Iterator<Item = &str> {
        let is_unweighted = self.criteria.importance.is_some()
            && self.filled() == self.pairs.len()
            && !self.outcomes.iter().filter_map(OnceLock::get).any(|outcome| outcome.weighted.is_some());
        let of_matrix = is_unweighted.then_some("the importance matrix covers none of these tensors");
        let of_settings = self.settings.get().filter(|_| !self.criteria.ignores_settings);
        self.caveats
            .iter()
            .chain(of_settings.into_iter().flat_map(|settings| &settings.caveats))
            .map(String::as_str)
            .chain(of_matrix)
    }

    pub fn behaviour(&self) -> Option<Behaviour> {
        *self.behaviour.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn set_behaviour(&self, measured: Behaviour) {
        *self.behaviour.lock().unwrap_or_else(PoisonError::into_inner) = Some(measured);
    }

    pub fn add_caveat(&mut self, caveat: String) {
        self.caveats.push(caveat);
    }

    pub fn outcome(&self, pair: usize) -> Option<&Judgement> {
        self.outcomes[pair].get()
    }

    /// Returns the first pair with a tensor of this name on either side.
    pub fn pair_with(&self, name: &str) -> Option<usize> {
        self.pairs.iter().position(|pair| pair.sides.iter().flatten().any(|side| side.name == name))
    }

    /// Returns the number of pairs judged so far.
    pub fn filled(&self) -> usize {
        self.filled.load(Ordering::Relaxed)
    }

    /// Returns the entry of one side of a pair; the first, for stacked experts.
    pub fn entry(&self, pair: &Pair, side: usize) -> Option<&Entry> {
        Some(&self.sides[side].entries[pair.sides[side].as_ref()?.entries[0]])
    }

    /// Returns one side of a pair, laid out as the other is.
    pub fn tensor(&self, pair: &Pair, side: usize) -> Option<Result<Tensor>> {
        Some(pair.sides[side].as_ref()?.tensor(&self.sides[side]))
    }

    /// Returns the shape of [`Self::tensor`], or the entry's own if there is no such tensor.
    pub fn shape(&self, pair: &Pair, side: usize) -> Option<Shape> {
        if !pair.sides[side].as_ref()?.steps.is_empty()
            && let Ok(tensor) = self.tensor(pair, side)?
        {
            return Some(tensor.shape().into());
        }
        Some(self.entry(pair, side)?.shape.clone())
    }

    /// Returns the indices of all pairs, worst first. Those not yet judged come last.
    pub fn worst_first(&self) -> Vec<usize> {
        // The keys are computed before sorting, since results keep arriving.
        let key = |pair: usize| {
            let outcome = self.outcome(pair);
            (
                (outcome.is_none(), outcome.map(Judgement::rank)),
                outcome.map_or(0.0, Judgement::severity),
                pair,
            )
        };
        let mut keys: Vec<_> = (0..self.pairs.len()).map(key).collect();
        keys.sort_by(|a, b| a.0.cmp(&b.0).then(b.1.total_cmp(&a.1)));
        keys.into_iter().map(|(.., pair)| pair).collect()
    }

    /// Returns a key that sorts pairs in A's file order, followed by those only in B. For dumped activations, that is
    /// usually the order in which they were computed.
    pub fn file_order(&self, pair: usize) -> (usize, usize) {
        let sides = self.pairs[pair].sides.iter().enumerate();
        sides.filter_map(|(which, side)| Some((which, side.as_ref()?.entries[0]))).next().unwrap_or_default()
    }

    /// Returns the first pair, in file order, that is known to differ.
    pub fn first_different(&self) -> Option<usize> {
        let differs = |outcome: &Judgement| outcome.is_fault() && outcome.status != Status::Unreadable;
        let faults = (0..self.pairs.len()).filter(|&pair| self.outcome(pair).is_some_and(differs));
        faults.min_by_key(|&pair| self.file_order(pair))
    }
}

/// Returns the note for a tensor of B that has the values of A's `source` instead of its partner's.
fn out_of_place(source: &str) -> String {
    format!("out of place: B has the values of {source} here")
}

fn records_importance(checkpoint: &Checkpoint) -> bool {
    checkpoint.metadata.0.iter().any(|(key, _)| key.starts_with(RECORD_PREFIX))
}

/// Returns the two sides to compare, and whether one is the other with an adapter.
fn with_adapters(given: &[Arc<Checkpoint>; 2], scale: f64) -> Result<([Arc<Checkpoint>; 2], bool)> {
    let mut sides = given.clone();
    for which in 0..2 {
        let own = &given[which];
        let other = &given[1 - which];
        if let Some(converted) = adapter::as_gguf(own, other) {
            sides[which] = converted?.into();
        } else if adapter::is_adapter(own)
            && !adapter::is_adapter(other)
            && !other.is_dump()
            && !shares_names(own, other)
        {
            sides[which] = adapter::apply(other, own, scale)?.into();
            return Ok((sides, true));
        }
    }
    Ok((sides, false))
}

/// Returns whether `model` has all the tensor names of `adapter`. It was then saved with the adapter unmerged, and is
/// not its base.
fn shares_names(adapter: &Checkpoint, model: &Checkpoint) -> bool {
    adapter.entries.iter().all(|entry| !model.named(&entry.name).is_empty())
}

/// Returns whether two tensors have the same shape, ignoring leading dimensions of 1.
pub fn same_shape(a: &Tensor, b: &Tensor) -> bool {
    shape::squeezed(a.shape()) == shape::squeezed(b.shape())
}
