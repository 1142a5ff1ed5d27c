//! How far two tensors are from each other.

mod quick;

use std::borrow::Cow;
use std::ops::Range;

use quick::QuickSums;

use super::as_exact;
use crate::codec::{Element, Number};
use crate::compute::control::Control;
use crate::compute::prefetch::Lookahead;
use crate::compute::simd::{Bf16Word, F32Word, Real, unit_near, vectorized};
use crate::error::Result;
use crate::tensor::{LEAF, RawValues, Run, Scanner, Tensor, stretches};

/// Values are close when `|a - b| <= atol + rtol * |a|`.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Tolerance {
    pub atol: f64,
    pub rtol: f64,
}

/// Sums over the pairs in which both values are finite, and counts over all.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Difference {
    pub elements: u64,
    /// The number of positions whose values differ. NaN counts as equal to NaN.
    pub differing: u64,
    /// Differing pairs with a NaN or an infinity in them.
    pub non_finite: u64,
    pub exceeds_tolerance: bool,
    pub max_abs: f64,
    summed: u64,
    /// The sums are in units of 2 to this power. It is 0 unless they would leave the range of F64.
    exponent: i32,
    sums: Sums,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
struct Sums {
    aa: f64,
    bb: f64,
    ab: f64,
    dd: f64,
    abs: f64,
}

impl Sums {
    fn plus(self, other: Self, factor: f64) -> Self {
        let add = |own: f64, others: f64| own + others * factor * factor;
        let Self { aa, bb, ab, dd, abs } = self;
        Self {
            aa: add(aa, other.aa),
            bb: add(bb, other.bb),
            ab: add(ab, other.ab),
            dd: add(dd, other.dd),
            abs: abs + other.abs * factor,
        }
    }
}

/// The number of consecutive values that a [`Watcher`]'s limit applies to as a whole.
pub const GROUP: usize = 256;

/// An observer that inspects values while they are compared. It may be called from any thread.
pub trait Watcher: Sync {
    /// Returns the squared relative error up to which a group need not be shown. With `None`, all values are shown.
    fn limit(&self) -> Option<f32>;

    fn has_seen_enough(&self) -> bool;

    /// Takes the values of both sides from position `start` on, which is the start of a group.
    fn see(&self, start: u64, a: &[f32], b: &[f32]);
}

/// Measures the difference between `a` and `b`, which must have the same number of elements.
pub fn difference(a: &Tensor, b: &Tensor, tolerance: Tolerance, control: &Control) -> Result<Difference> {
    let [a, b] = &Tensor::unordered_pair(a, b);
    as_exact!(a.precision().max(b.precision()), scan([a, b], tolerance, None, control))
}

/// Like [`difference`], but also shows the values to `watcher`.
pub fn watched_difference(
    [a, b]: [&Tensor; 2],
    tolerance: Tolerance,
    watcher: &dyn Watcher,
    control: &Control,
) -> Result<Difference> {
    as_exact!(a.precision().max(b.precision()), scan([a, b], tolerance, Some(watcher), control))
}

fn scan<T: Element>(
    [a, b]: [&Tensor; 2],
    tolerance: Tolerance,
    watcher: Option<&dyn Watcher>,
    control: &Control,
) -> Result<Difference> {
    let leaf = |range: Range<u64>| {
        control.advance(b.bytes_of(range.end - range.start));
        let mut all = Difference::default();
        let mut buffer = Run::default();
        let mut scanners = [a, b].map(|side| Scanner::new(side, range.end));
        for stretch in stretches(range) {
            let [a, b] = scanners.each_mut().map(|scanner| scanner.at(&stretch));
            let lookaheads = [a, b].map(|side| side.lookahead(stretch.start));
            let watcher = watcher.filter(|watcher| !watcher.has_seen_enough());
            let limit = watcher.and_then(Watcher::limit);
            let mut sees_all = watcher.filter(|_| limit.is_none());
            let of_bytes = if sees_all.is_none() {
                Difference::of_words([a, b], &stretch, lookaheads, limit)?
            } else {
                None
            };
            let mut pairs = |visit: Visit<T>| {
                // A stretch may be read more than once, but the watcher sees it only the first time.
                let watcher = sees_all.take();
                a.runs(stretch.clone(), |start, run| {
                    let others = &mut buffer[..run.len()];
                    b.read(start, others)?;
                    visit(run, others);
                    if let Some(watcher) = watcher {
                        watcher.see(start, &as_singles(run), &as_singles(others));
                    }
                    Ok(())
                })
            };
            let (mut here, suspects) = match of_bytes {
                Some(found) => found,
                None => Difference::with_suspects(lookaheads, &mut pairs, limit)?,
            };
            if !all.exceeds_tolerance {
                here.exceeds_tolerance = here.exceeds(tolerance, pairs)?;
            }
            if let Some(watcher) = watcher.filter(|_| limit.is_some() && here.differing > 0) {
                show_suspects([a, b], stretch, suspects, watcher)?;
            }
            all = all.merge(here);
        }
        Ok(all)
    };
    a.fold(LEAF, control, leaf, Difference::merge)
}

/// A bit for each group of a stretch whose error may be above a limit.
type Suspects = u64;

fn show_suspects(
    [a, b]: [&Tensor; 2],
    stretch: Range<u64>,
    suspects: Suspects,
    watcher: &dyn Watcher,
) -> Result<()> {
    let mut buffers = [[0.0; GROUP]; 2];
    for (group, start) in (0..).zip(stretch.clone().step_by(GROUP)) {
        if suspects.checked_shr(group).is_none_or(|bits| bits & 1 == 1) {
            let len = (stretch.end - start).min(GROUP as u64) as usize;
            a.read(start, &mut buffers[0][..len])?;
            b.read(start, &mut buffers[1][..len])?;
            watcher.see(start, &buffers[0][..len], &buffers[1][..len]);
        }
    }
    Ok(())
}

#[inline(always)]
fn as_singles<T: Element>(values: &[T]) -> Cow<'_, [f32]> {
    match T::singles(values) {
        Some(singles) => singles.into(),
        None => values.iter().map(|value| value.to_f64() as f32).collect(),
    }
}

impl Difference {
    fn unit(&self) -> f64 {
        2f64.powi(self.exponent)
    }

    /// Returns whether the figures mean anything. They do not when no position is finite on both sides.
    pub fn has_figures(&self) -> bool {
        self.summed > 0 || self.non_finite == 0
    }

    pub fn mean_abs(&self) -> f64 {
        self.sums.abs / self.summed.max(1) as f64 * self.unit()
    }

    pub fn rmse(&self) -> f64 {
        (self.sums.dd / self.summed.max(1) as f64).sqrt() * self.unit()
    }

    /// Returns `‖a - b‖ / ‖a‖`, which is infinite when only `a` is all zero.
    pub fn rel_l2(&self) -> f64 {
        if self.sums.dd == 0.0 { 0.0 } else { (self.sums.dd / self.sums.aa).sqrt() }
    }

    /// Returns the cosine similarity, which is NaN when only one side is all zero.
    pub fn cosine(&self) -> f64 {
        let Sums { aa, bb, ab, dd, .. } = self.sums;
        let (a, b) = (aa.sqrt(), bb.sqrt());
        if dd == 0.0 {
            1.0
        } else if dd < 0.1 * aa {
            // Near 1, the distance keeps the digits that the product loses.
            (1.0 - (dd - (a - b).powi(2)) / (2.0 * a * b)).min(1.0)
        } else {
            (ab / (a * b)).clamp(-1.0, 1.0)
        }
    }

    pub fn merge(self, other: Self) -> Self {
        let size = |side: &Self| (side.sums != Sums::default(), side.exponent);
        let (major, minor) = if size(&self) >= size(&other) { (self, other) } else { (other, self) };
        let factor =
            if minor.exponent >= major.exponent { 1.0 } else { 2f64.powi(minor.exponent - major.exponent) };
        Self {
            elements: self.elements + other.elements,
            differing: self.differing + other.differing,
            non_finite: self.non_finite + other.non_finite,
            exceeds_tolerance: self.exceeds_tolerance || other.exceeds_tolerance,
            max_abs: self.max_abs.max(other.max_abs),
            summed: self.summed + other.summed,
            exponent: major.exponent,
            sums: major.sums.plus(minor.sums, factor),
        }
    }

    /// Measures one stretch. `pairs` supplies its runs, and may be called twice.
    pub(super) fn of<T: Element>(
        lookahead: Lookahead,
        pairs: impl FnMut(Visit<T>) -> Result<()>,
    ) -> Result<Self> {
        Ok(Self::with_suspects([lookahead, Lookahead::idle()], pairs, None)?.0)
    }

    /// Measures a stretch from its raw bytes. Returns `None` unless both sides are BF16 or both F32, with sums in a
    /// safe range.
    fn of_words(
        [a, b]: [&Tensor; 2],
        stretch: &Range<u64>,
        lookaheads: [Lookahead; 2],
        limit: Option<f32>,
    ) -> Result<Option<(Self, Suspects)>> {
        if a.dtype() != b.dtype() {
            return Ok(None);
        }
        let mut quick = QuickSums::<f32>::new(lookaheads, limit);
        match (a.words(stretch)?, b.words(stretch)?) {
            (Some(RawValues::Bf16(a)), Some(RawValues::Bf16(b))) => {
                vectorized!(simd => quick.add::<Bf16Word, _>(simd, a.as_chunks().0, b.as_chunks().0));
            }
            (Some(RawValues::F32(a)), Some(RawValues::F32(b))) => {
                vectorized!(simd => quick.add::<F32Word, _>(simd, a.as_chunks().0, b.as_chunks().0));
            }
            _ => return Ok(None),
        }
        Ok(quick.finish().map(|found| (found, quick.suspects)))
    }

    fn with_suspects<T: Element>(
        lookaheads: [Lookahead; 2],
        mut pairs: impl FnMut(Visit<T>) -> Result<()>,
        limit: Option<f32>,
    ) -> Result<(Self, Suspects)> {
        if let Some(found) = Self::measure_with_simd(T::singles, lookaheads, &mut pairs, limit)? {
            return Ok(found);
        }
        if let Some(found) = Self::measure_with_simd(T::doubles, lookaheads, &mut pairs, limit)? {
            return Ok(found);
        }
        let mut all = Self::default();
        pairs(&mut |a, b| all = all.merge(Self::measure_scalar(a, b)))?;
        Ok((all, Suspects::MAX))
    }

    /// Measures with SIMD vectors of `F`. Returns `None` unless `T` is `F` and the sums are in a safe range.
    fn measure_with_simd<T, F: Real>(
        reals: fn(&[T]) -> Option<&[F]>,
        lookaheads: [Lookahead; 2],
        mut pairs: impl FnMut(Visit<T>) -> Result<()>,
        limit: Option<f32>,
    ) -> Result<Option<(Self, Suspects)>> {
        let is_same_type = reals(&[]).is_some();
        if !is_same_type {
            return Ok(None);
        }
        let mut quick = QuickSums::new(lookaheads, limit);
        pairs(&mut |a, b| {
            if let (Some(a), Some(b)) = (reals(a), reals(b)) {
                vectorized!(simd => quick.add(simd, a, b));
            }
        })?;
        Ok(quick.finish().map(|found| (found, quick.suspects)))
    }

    /// Measures one run by the slow path, which is correct for every type and range.
    fn measure_scalar<T: Element>(a: &[T], b: &[T]) -> Self {
        if vectorized!(_ => a.iter().zip(b).fold(true, |all, (a, b)| all & a.is_zero() & b.is_zero())) {
            return Self { elements: a.len() as u64, summed: a.len() as u64, ..Self::default() };
        }
        let largest = a
            .iter()
            .chain(b)
            .map(|value| value.to_f64().abs())
            .filter(|value| value.is_finite())
            .fold(0.0, f64::max);
        let unit = if largest == 0.0 || f64::SAFE.contains(&largest) { 1.0 } else { unit_near(largest) };
        let mut all =
            Self { elements: a.len() as u64, exponent: unit.log2().round() as i32, ..Self::default() };
        let per_unit = unit.recip();
        for (&a, &b) in a.iter().zip(b) {
            let (x, y) = (a.to_f64(), b.to_f64());
            if !(x.is_finite() && y.is_finite()) {
                all.non_finite += u64::from(!is_same_special(a, b));
                continue;
            }
            let gap = gap(a, b);
            let (x, y) = (x * per_unit, y * per_unit);
            // Two finite values may be further apart than F64 reaches.
            let d = if gap.is_finite() { gap * per_unit } else { (x - y).abs() };
            let ab = if T::IS_REAL { x * y } else { (x * x + y * y - d * d) / 2.0 };
            all.sums = all.sums.plus(Sums { aa: x * x, bb: y * y, ab, dd: d * d, abs: d }, 1.0);
            all.summed += 1;
            all.differing += u64::from(gap != 0.0);
            all.max_abs = all.max_abs.max(gap);
        }
        Self { differing: all.differing + all.non_finite, ..all }
    }

    /// Returns whether any of the `pairs` that it was made of is outside the tolerance.
    fn exceeds<T: Element>(
        &self,
        Tolerance { atol, rtol }: Tolerance,
        mut pairs: impl FnMut(Visit<T>) -> Result<()>,
    ) -> Result<bool> {
        if self.non_finite > 0 {
            return Ok(true);
        }
        // The largest gap may have been rounded to F32, so near the bound the values decide.
        if self.max_abs <= atol * (1.0 - 1e-6) {
            return Ok(false);
        }
        if atol == 0.0 && rtol == 0.0 {
            return Ok(true);
        }
        let is_outside = |(&a, &b): (&T, &T)| gap(a, b) > atol + rtol * a.to_f64().abs();
        let mut is_exceeded = false;
        pairs(&mut |a, b| {
            is_exceeded |= vectorized!(_ => a.iter().zip(b).fold(false, |any, pair| any | is_outside(pair)));
        })?;
        Ok(is_exceeded)
    }
}

/// Returns whether two values, of which one at least is not finite, are the same. NaN equals NaN.
fn is_same_special<T: Element>(a: T, b: T) -> bool {
    let parts = |value: T| match value.to_number() {
        Number::Complex(real, imaginary) => [real.into(), imaginary.into()],
        _ => [value.to_f64(), 0.0],
    };
    parts(a).into_iter().zip(parts(b)).all(|(x, y)| x == y || x.is_nan() && y.is_nan())
}

/// A callback that takes one run of values from each side.
pub(super) type Visit<'a, T> = &'a mut dyn FnMut(&[T], &[T]);

/// Returns `|a - b|`.
#[inline(always)]
fn gap<T: Element>(a: T, b: T) -> f64 {
    if T::IS_REAL { (a.to_f64() - b.to_f64()).abs() } else { a.minus(b).to_f64().abs() }
}
