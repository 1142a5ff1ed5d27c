//! The figures of one tensor at several steps, from one pass over each.

use std::ops::Range;

use fearless_simd::prelude::*;

use crate::analysis::difference::{Tolerance, difference};
use crate::analysis::moments::moments;
use crate::analysis::weighted::weighted_error;
use crate::codec::Precision;
use crate::compute::control::Control;
use crate::compute::prefetch::Lookahead;
use crate::compute::simd::{Lanes, Real, Register, padded, vectorized};
use crate::error::Result;
use crate::importance::Importance;
use crate::tensor::{Scanner, Tensor, fold, stretches};

/// How many values of the previous step are held at a time: few enough to stay in the L2 cache.
const HELD: u64 = 1 << 16;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct StepFigures {
    /// The norm of the finite values, or `None` if there are none.
    pub l2: Option<f64>,
    pub max_abs: Option<f64>,
    pub non_finite: u64,
    pub change: Option<Drift>,
    /// The relative change, weighted by an importance matrix.
    pub weighted_change: Option<f64>,
}

/// How far a tensor is from its base, over the positions where both are finite.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Drift {
    distance: f64,
    /// The norm of the base.
    base: f64,
}

impl Drift {
    pub fn rel_l2(self) -> f64 {
        if self.distance == 0.0 { 0.0 } else { self.distance / self.base }
    }

    pub fn distance(self) -> f64 {
        self.distance
    }

    /// Returns the drift of two tensors taken as one.
    pub fn merge(self, other: Self) -> Self {
        Self { distance: self.distance.hypot(other.distance), base: self.base.hypot(other.base) }
    }
}

/// A tensor at one step: a link of the chain that it makes through the run.
pub(super) struct TensorAtStep {
    pub own: Tensor,
    /// The tensor that it is compared with, which has the same number of elements.
    pub base: Option<Tensor>,
    pub base_is: BaseIs,
    pub importance: Option<Importance>,
}

/// Whether the values of a link's base were just read for the link before it.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum BaseIs {
    Unread,
    LastOwn,
    LastBase,
}

/// Returns the figures of each of `links`, which must have the same length. One failed read fails them all.
pub(super) fn measure(links: &[TensorAtStep], control: &Control) -> Result<Vec<StepFigures>> {
    let len = links.first().map_or(0, |link| link.own.len());
    let merge = |early: Vec<SquareSums>, late: Vec<SquareSums>| {
        early.into_iter().zip(late).map(|(a, b)| a.merge(b)).collect()
    };
    let all_sums = fold(0..len, HELD, control, &|range| sums_of(links, range, control), &merge)?;
    let mut all = Vec::new();
    for (link, sums) in links.iter().zip(all_sums) {
        let quiet = control.quiet();
        let mut figures =
            if sums.are_accurate_for(link) { sums.figures(link) } else { measure_exactly(link, &quiet)? };
        if let (Some(base), Some(importance)) = (&link.base, &link.importance) {
            figures.weighted_change = Some(weighted_error(base, &link.own, importance, &quiet)?.rel_l2());
        }
        all.push(figures);
    }
    Ok(all)
}

/// Takes one range of positions through all steps, so that each step is read once and not twice.
fn sums_of(links: &[TensorAtStep], range: Range<u64>, control: &Control) -> Result<Vec<SquareSums>> {
    let mut held = vec![0.0; (range.end - range.start) as usize];
    let mut all = Vec::with_capacity(links.len());
    for (at, link) in links.iter().enumerate() {
        if let (Some(base), BaseIs::Unread) = (&link.base, link.base_is) {
            Scanner::new(base, range.end).at(&range).read(range.start, &mut held)?;
        }
        let is_next_base = links.get(at + 1).is_some_and(|next| next.base_is == BaseIs::LastOwn);
        let mut sums = SquareSums::default();
        let mut scanner = Scanner::new(&link.own, range.end);
        for stretch in stretches(range.clone()) {
            let own = scanner.at(&stretch);
            let mut lanes = StepLaneSums::new(own.lookahead(stretch.start));
            own.runs(stretch, |start, run: &[f32]| {
                let base = &mut held[(start - range.start) as usize..][..run.len()];
                vectorized!(simd => lanes.add(simd, base, run, is_next_base));
                Ok(())
            })?;
            sums = sums.merge(lanes.total());
        }
        control.advance(link.own.bytes_of(range.end - range.start));
        all.push(sums);
    }
    Ok(all)
}

/// The slow path for values that F32 sums cannot hold: those of wide types, and those of a run that has diverged.
fn measure_exactly(link: &TensorAtStep, control: &Control) -> Result<StepFigures> {
    let own = moments(&link.own, control)?;
    let if_any = |figure| (own.finite > 0).then_some(figure);
    let mut change = None;
    if let Some(base) = link.base.as_ref().filter(|_| own.finite > 0) {
        let before = moments(base, control)?;
        let rel_l2 = difference(base, &link.own, Tolerance::default(), control)?.rel_l2();
        let distance = if before.l2() > 0.0 { rel_l2 * before.l2() } else { own.l2() };
        change = (before.finite > 0).then_some(Drift { distance, base: before.l2() });
    }
    Ok(StepFigures {
        l2: if_any(own.l2()),
        max_abs: if_any(own.largest_magnitude()),
        non_finite: own.non_finite(),
        change,
        weighted_change: None,
    })
}

/// Sums of squares, and the largest magnitude.
#[derive(Clone, Copy, Default)]
struct SquareSums {
    own: f64,
    base: f64,
    distance: f64,
    largest: f64,
}

impl SquareSums {
    fn merge(self, other: Self) -> Self {
        Self {
            own: self.own + other.own,
            base: self.base + other.base,
            distance: self.distance + other.distance,
            largest: self.largest.max(other.largest),
        }
    }

    fn are_accurate_for(self, link: &TensorAtStep) -> bool {
        let is_narrow =
            link.base.iter().chain([&link.own]).all(|tensor| tensor.precision() == Precision::Single);
        let is_safe = |magnitude: f64| magnitude == 0.0 || f32::SAFE.contains(&magnitude);
        let holds_base = link.base.is_none() || is_safe(self.base.sqrt()) && self.distance.is_finite();
        is_narrow && !link.own.is_empty() && self.own.is_finite() && is_safe(self.largest) && holds_base
    }

    fn figures(self, link: &TensorAtStep) -> StepFigures {
        let change = Drift { distance: self.distance.sqrt(), base: self.base.sqrt() };
        StepFigures {
            l2: Some(self.own.sqrt()),
            max_abs: Some(self.largest),
            non_finite: 0,
            change: link.base.is_some().then_some(change),
            weighted_change: None,
        }
    }
}

/// [`SquareSums`] kept by lane.
struct StepLaneSums {
    own: Register<f32>,
    base: Register<f32>,
    distance: Register<f32>,
    largest: Register<f32>,
    lookahead: Lookahead,
}

impl StepLaneSums {
    fn new(lookahead: Lookahead) -> Self {
        let zero = Register::splat(0.0);
        Self { own: zero, base: zero, distance: zero, largest: zero, lookahead }
    }

    /// Adds one run to the sums. If `is_next_base`, it also overwrites `base` with `own`.
    #[inline(always)]
    fn add<S: Simd>(&mut self, simd: S, base: &mut [f32], own: &[f32], is_next_base: bool) {
        let width = Lanes::<f32, S>::LEN;
        let zero = Lanes::<f32, S>::splat(simd, 0.0);
        let mut sums = [zero; 3];
        let mut largest = self.largest.load(simd);
        let mut lookahead = self.lookahead;
        let whole = own.len() / width * width;
        let (base, base_rest) = base.split_at_mut(whole);
        let (own, own_rest) = own.split_at(whole);
        if !own_rest.is_empty() {
            let ([base, _], [own, _]) =
                (padded::<f32, _, S>(simd, base_rest), padded::<f32, _, S>(simd, own_rest));
            add_pair::<S>(base, own, &mut sums, &mut largest);
            if is_next_base {
                base_rest.copy_from_slice(own_rest);
            }
        }
        for (slots, own) in base.chunks_exact_mut(width).zip(own.chunks_exact(width)) {
            let base = Lanes::<f32, S>::from_slice(simd, slots);
            let own = Lanes::<f32, S>::from_slice(simd, own);
            add_pair::<S>(base, own, &mut sums, &mut largest);
            lookahead.advance(width);
            if is_next_base {
                own.store_slice(slots);
            }
        }
        self.own.add(simd, sums[0]);
        self.base.add(simd, sums[1]);
        self.distance.add(simd, sums[2]);
        self.largest.store::<S>(largest);
        self.lookahead = lookahead;
    }

    fn total(&self) -> SquareSums {
        SquareSums {
            own: self.own.total(),
            base: self.base.total(),
            distance: self.distance.total(),
            largest: self.largest.reduce(f64::max),
        }
    }
}

#[inline(always)]
fn add_pair<S: Simd>(
    base: Lanes<f32, S>,
    own: Lanes<f32, S>,
    [own_sum, base_sum, distance_sum]: &mut [Lanes<f32, S>; 3],
    largest: &mut Lanes<f32, S>,
) {
    let gap = own - base;
    *own_sum += own * own;
    *base_sum += base * base;
    *distance_sum += gap * gap;
    *largest = largest.max(own.abs());
}
