//! Two checkpoints held against each other, tensor by tensor.

mod conventions;
mod converted;
pub mod metadata;
mod pair;
mod pairing;
mod verdict;

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use rayon::prelude::*;

pub use pair::{Pair, Side};
pub use pairing::Rename;
pub use verdict::{Status, Totals};

use super::difference::{Difference, Tolerance, difference};
use super::moments::moments;
use crate::checkpoint::Checkpoint;
use crate::control::Control;
use crate::error::{About, Result};
use crate::format::Entry;
use crate::tensor::Tensor;
use crate::{human, shape};

/// A relative error that no rounding explains, so the layout is worth doubting.
const SUSPICIOUS: f64 = 0.3;

#[derive(Debug, Clone, Default, clap::Parser)]
pub struct Settings {
    /// A tensor's name on either side, or a glob; may be repeated
    #[arg(short = 't', long = "tensor", value_name = "PATTERN")]
    pub patterns: Vec<String>,
    /// Pair names that differ by this rule; may be repeated
    #[arg(long = "rename", value_name = "REGEX=REPLACEMENT")]
    pub renames: Vec<Rename>,
    #[command(flatten)]
    pub tolerance: Tolerance,
}

#[derive(Debug, Clone)]
pub struct Outcome {
    pub status: Status,
    pub difference: Option<Difference>,
    /// Why it could not be compared, or what the difference looks like.
    pub note: Option<String>,
}

/// It can be read while it is being filled.
pub struct Comparison {
    /// Different for each one.
    pub id: u64,
    pub sides: [Arc<Checkpoint>; 2],
    pub pairs: Vec<Pair>,
    pub metadata: Vec<metadata::Change>,
    /// What the pairing could not do.
    pub caveats: Vec<String>,
    /// `None` for two tensors that were chosen by hand.
    pub settings: Option<Settings>,
    outcomes: Vec<OnceLock<Outcome>>,
    filled: AtomicUsize,
}

impl Comparison {
    /// Pairs the tensors of two checkpoints; [`Self::run`] reads their values.
    pub fn new(mut sides: [Arc<Checkpoint>; 2], settings: &Settings) -> Result<Self> {
        let (pairs, caveats) = pairing::pair(&mut sides, settings)?;
        Ok(Self {
            metadata: metadata::changes(&sides[0], &sides[1]),
            caveats,
            settings: Some(settings.clone()),
            ..Self::of_pairs(sides, pairs)
        })
    }

    /// Of two entries that were chosen by hand, which may be in one checkpoint.
    pub fn of_entries(sides: [Arc<Checkpoint>; 2], entries: [usize; 2]) -> Self {
        let pair = Pair::of(Side::of(&sides[0], entries[0]), Side::of(&sides[1], entries[1]));
        Self::of_pairs(sides, vec![pair])
    }

    /// The same comparison, of `sides` that were opened again.
    pub fn repeated(&self, sides: [Arc<Checkpoint>; 2]) -> Result<Self> {
        if let Some(settings) = &self.settings {
            return Self::new(sides, settings);
        }
        let name =
            |side| Vec::from_iter(self.entry(&self.pairs[0], side).map(|entry| entry.name.to_string()));
        let entries = [sides[0].select_one(&name(0))?, sides[1].select_one(&name(1))?];
        Ok(Self::of_entries(sides, entries))
    }

    fn of_pairs(sides: [Arc<Checkpoint>; 2], pairs: Vec<Pair>) -> Self {
        static MADE: AtomicU64 = AtomicU64::new(0);
        let outcomes = pairs.iter().map(|_| OnceLock::new()).collect();
        Self {
            id: MADE.fetch_add(1, Ordering::Relaxed),
            sides,
            pairs,
            metadata: Vec::new(),
            caveats: Vec::new(),
            settings: None,
            outcomes,
            filled: 0.into(),
        }
    }

    /// The entries of `side` that [`Self::run`] reads.
    pub fn entries_read(&self, side: usize) -> impl Iterator<Item = usize> {
        let both = self.pairs.iter().filter(|pair| pair.sides.iter().all(Option::is_some));
        both.flat_map(move |pair| &pair.sides[side]).flat_map(|side| side.entries.iter().copied())
    }

    pub fn run(&self, control: &Control) -> Result<()> {
        for (side, checkpoint) in self.sides.iter().enumerate() {
            control.expect(
                self.entries_read(side)
                    .map(|entry| checkpoint.entries[entry].bytes)
                    .fold(0, u64::saturating_add),
            );
        }
        self.pairs.par_iter().zip(&self.outcomes).try_for_each(|(pair, slot)| {
            let outcome = self.judge(pair, control).about(pair.name())?;
            slot.get_or_init(|| outcome);
            self.filled.fetch_add(1, Ordering::Relaxed);
            Ok::<_, crate::error::Error>(())
        })?;
        self.sides.iter().try_for_each(|side| side.verify())
    }

    fn tolerance(&self) -> Tolerance {
        self.settings.as_ref().map(|settings| settings.tolerance).unwrap_or_default()
    }

    pub fn outcome(&self, pair: usize) -> Option<&Outcome> {
        self.outcomes[pair].get()
    }

    /// Pairs judged so far.
    pub fn filled(&self) -> usize {
        self.filled.load(Ordering::Relaxed)
    }

    /// The entry of one side of a pair; the first, for stacked experts.
    pub fn entry(&self, pair: &Pair, side: usize) -> Option<&Entry> {
        Some(&self.sides[side].entries[pair.sides[side].as_ref()?.entries[0]])
    }

    /// One side of a pair, laid out as the other is.
    pub fn tensor(&self, pair: &Pair, side: usize) -> Option<Result<Tensor>> {
        Some(pair.sides[side].as_ref()?.tensor(&self.sides[side]))
    }

    /// The indices of all pairs, worst first.
    pub fn worst_first(&self) -> Vec<usize> {
        let badness = |pair: usize| {
            self.outcome(pair)
                .map(|outcome| (outcome.status, outcome.difference.map_or(0.0, |found| severity(&found))))
        };
        let mut order: Vec<_> = (0..self.pairs.len())
            .map(|pair| (badness(pair).unwrap_or((Status::Equal, -1.0)), pair))
            .collect();
        order.sort_by(|(a, _), (b, _)| a.0.cmp(&b.0).then(b.1.total_cmp(&a.1)));
        order.into_iter().map(|(_, pair)| pair).collect()
    }

    fn judge(&self, pair: &Pair, control: &Control) -> Result<Outcome> {
        let unmeasured = |status, note| Ok(Outcome { status, difference: None, note });
        let (a, b) = match (self.tensor(pair, 0), self.tensor(pair, 1)) {
            (None, _) | (_, None) if pair.expected.is_some() => {
                return unmeasured(Status::Expected, pair.expected.map(Into::into));
            }
            (None, _) => return unmeasured(Status::OnlyB, None),
            (_, None) => return unmeasured(Status::OnlyA, None),
            (Some(Err(cause)), _) | (_, Some(Err(cause))) => {
                return unmeasured(Status::Unreadable, Some(cause.to_string()));
            }
            (Some(Ok(a)), Some(Ok(b))) => (a, b),
        };
        if !same_shape(&a, &b) {
            let describe = |side: &Tensor| {
                format!("{} ({})", human::shape(side.shape()), human::counted(side.len(), "value"))
            };
            let hint = if same_shape(&a.transposed(), &b) { "; one may be transposed" } else { "" };
            return unmeasured(
                Status::Shape,
                Some(format!("{} against {}{hint}", describe(&a), describe(&b))),
            );
        }
        let found = difference(&a, &b, self.tolerance(), control)?;
        let (status, note) = match found {
            Difference { differing: 0, .. } => (Status::Equal, None),
            Difference { exceeds_tolerance: false, .. } => (Status::Close, None),
            _ => (Status::Different, self.diagnose(pair, [&a, &b], &found, &control.quiet())?),
        };
        Ok(Outcome { status, difference: Some(found), note })
    }

    /// Looks for the classic conversion bugs: a transform that was skipped, or a constant that was added.
    fn diagnose(
        &self,
        pair: &Pair,
        [a, b]: [&Tensor; 2],
        found: &Difference,
        control: &Control,
    ) -> Result<Option<String>> {
        if found.non_finite > 0 {
            return Ok(Some(format!(
                "NaN or infinity on one side only, in {}",
                human::counted(found.non_finite, "place")
            )));
        }
        let fits_better = |a: &Tensor, b: &Tensor| {
            Ok::<_, crate::error::Error>(
                a.len() == b.len()
                    && difference(a, b, self.tolerance(), control)?.rmse() < found.rmse() / 3.0,
            )
        };
        let is_offset = found.elements > 2 && found.mean_abs() > 0.99 * found.rmse();
        if found.rel_l2() > SUSPICIOUS || is_offset {
            if let Some((skipped, plain)) = pair.without_transform()
                && let (Some(Ok(a)), Some(Ok(b))) = (self.tensor(&plain, 0), self.tensor(&plain, 1))
                && fits_better(&a, &b)?
            {
                let offset = if is_offset { " (a constant offset)" } else { "" };
                return Ok(Some(format!("would match without its transform, {skipped}{offset}")));
            } else if !is_offset
                && a.shape().len() == 2
                && same_shape(&a.transposed(), b)
                && fits_better(&a.transposed(), b)?
            {
                return Ok(Some("would match if transposed".into()));
            }
        }
        let gap = if is_offset { moments(&b.minus(a), control)? } else { return Ok(None) };
        let sign = if gap.mean < 0.0 { '-' } else { '+' };
        Ok((gap.std < 0.1 * gap.mean.abs())
            .then(|| format!("a constant offset: B = A {sign} {}", human::significant(gap.mean.abs(), 4))))
    }
}

/// Leading dimensions of 1 do not matter.
pub fn same_shape(a: &Tensor, b: &Tensor) -> bool {
    shape::squeezed(a.shape()) == shape::squeezed(b.shape())
}

/// What pairs are ranked by: the relative error, with a stray NaN worst of all.
pub fn severity(found: &Difference) -> f64 {
    if found.non_finite > 0 { f64::INFINITY } else { found.rel_l2() }
}
