//! How far two tensors are from each other.

use std::ops::Range;

use fearless_simd::prelude::*;

use super::as_exact;
use super::moments::DEPTH;
use crate::codec::Element;
use crate::control::Control;
use crate::error::{Result, bail};
use crate::simd::{Lanes, Real, Register, unit_near, vectorized};
use crate::tensor::{LEAF, Run, Scanner, Tensor, stretches};

/// Values are close when `|a - b| <= atol + rtol * |a|`.
#[derive(Debug, Clone, Copy, Default, PartialEq, clap::Args)]
pub struct Tolerance {
    /// Values are close when |a - b| <= atol + rtol * |a|
    #[arg(long, value_name = "X", default_value_t = 0.0, value_parser = not_negative)]
    pub atol: f64,
    /// The relative part of that tolerance
    #[arg(long, value_name = "X", default_value_t = 0.0, value_parser = not_negative)]
    pub rtol: f64,
}

fn not_negative(text: &str) -> Result<f64> {
    match text.trim().parse() {
        Ok(value @ 0.0..=f64::MAX) => Ok(value),
        _ => bail!("a tolerance is a number from 0 up, such as 1e-3"),
    }
}

/// Sums over the pairs in which both values are finite, and counts over all.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Difference {
    pub elements: u64,
    /// NaN equals NaN.
    pub differing: u64,
    /// Differing pairs with a NaN or an infinity in them.
    pub non_finite: u64,
    pub exceeds_tolerance: bool,
    pub max_abs: f64,
    summed: u64,
    /// The sums count in 2 to this power, which is 0 unless they would leave the range of F64.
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

/// `a` and `b` must have as many elements.
pub fn difference(a: &Tensor, b: &Tensor, tolerance: Tolerance, control: &Control) -> Result<Difference> {
    fn scan<T: Element>(
        a: &Tensor,
        b: &Tensor,
        tolerance: Tolerance,
        control: &Control,
    ) -> Result<Difference> {
        let leaf = |range: Range<u64>| {
            let (mut all, mut others) = (Difference::default(), Run::default());
            control.advance(b.bytes_of(range.end - range.start));
            let mut scanners = [a, b].map(|side| Scanner::new(side, range.end));
            for stretch in stretches(range) {
                let [a, b] = scanners.each_mut().map(|scanner| scanner.at(&stretch));
                let mut pairs = |visit: &mut dyn FnMut(&[T], &[T])| {
                    a.runs(stretch.clone(), |start, run| {
                        b.read(start, &mut others[..run.len()]).map(|()| visit(run, &others[..run.len()]))
                    })
                };
                let mut here = Difference::of(&mut pairs)?;
                if !all.exceeds_tolerance {
                    here.judge(tolerance, pairs)?;
                }
                all = all.merge(here);
            }
            Ok(all)
        };
        a.fold(LEAF, control, leaf, Difference::merge)
    }
    as_exact!(a.precision().max(b.precision()), scan(a, b, tolerance, control))
}

impl Difference {
    fn unit(&self) -> f64 {
        2f64.powi(self.exponent)
    }

    pub fn mean_abs(&self) -> f64 {
        self.sums.abs / self.summed.max(1) as f64 * self.unit()
    }

    pub fn rmse(&self) -> f64 {
        (self.sums.dd / self.summed.max(1) as f64).sqrt() * self.unit()
    }

    /// `‖a - b‖ / ‖a‖`: infinite when only `a` is all zero.
    pub fn rel_l2(&self) -> f64 {
        if self.sums.dd == 0.0 { 0.0 } else { (self.sums.dd / self.sums.aa).sqrt() }
    }

    /// NaN when only one side is all zero.
    pub fn cosine(&self) -> f64 {
        let Sums { aa, bb, ab, dd, .. } = self.sums;
        let (a, b) = (aa.sqrt(), bb.sqrt());
        match dd {
            0.0 => 1.0,
            // Near 1, the distance keeps the digits that the product loses.
            _ if dd < 0.1 * aa => (1.0 - (dd - (a - b).powi(2)) / (2.0 * a * b)).min(1.0),
            _ => (ab / (a * b)).clamp(-1.0, 1.0),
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

    /// Of one stretch. `pairs` hands over its runs, and may be asked to do so twice.
    pub(super) fn of<T: Element>(mut pairs: impl FnMut(Visit<T>) -> Result<()>) -> Result<Self> {
        fn quickly<T, F: Real>(
            reals: fn(&[T]) -> Option<&[F]>,
            mut pairs: impl FnMut(Visit<T>) -> Result<()>,
        ) -> Result<Option<Difference>> {
            let mut quick = Quick::default();
            if reals(&[]).is_some() {
                pairs(&mut |a, b| {
                    reals(a)
                        .zip(reals(b))
                        .into_iter()
                        .for_each(|(a, b)| vectorized!(simd => quick.add(simd, a, b)))
                })?;
            }
            Ok((quick.elements > 0).then(|| quick.finish()).flatten())
        }
        if let Some(found) = quickly(T::singles, &mut pairs)?.or(quickly(T::doubles, &mut pairs)?) {
            return Ok(found);
        }
        let mut all = Self::default();
        pairs(&mut |a, b| all = all.merge(Self::carefully(a, b)))?;
        Ok(all)
    }

    /// Exact for every type, and for any range.
    fn carefully<T: Element>(a: &[T], b: &[T]) -> Self {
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
                all.non_finite += u64::from(x != y && !(x.is_nan() && y.is_nan()));
                continue;
            }
            let gap = gap(a, b);
            let (x, y, d) = (
                x * per_unit,
                y * per_unit,
                if gap.is_finite() { gap * per_unit } else { (x * per_unit - y * per_unit).abs() },
            );
            let ab = if T::IS_REAL { x * y } else { (x * x + y * y - d * d) / 2.0 };
            all.sums = all.sums.plus(Sums { aa: x * x, bb: y * y, ab, dd: d * d, abs: d }, 1.0);
            (all.summed, all.differing, all.max_abs) =
                (all.summed + 1, all.differing + u64::from(gap != 0.0), all.max_abs.max(gap));
        }
        Self { differing: all.differing + all.non_finite, ..all }
    }

    fn judge<T: Element>(
        &mut self,
        Tolerance { atol, rtol }: Tolerance,
        mut pairs: impl FnMut(Visit<T>) -> Result<()>,
    ) -> Result<()> {
        // The largest gap may have been rounded to F32, so near the bound the values decide.
        let is_clear = self.max_abs <= atol * (1.0 - 1e-6);
        self.exceeds_tolerance = self.non_finite > 0 || !is_clear && atol == 0.0 && rtol == 0.0;
        if is_clear || self.exceeds_tolerance {
            return Ok(());
        }
        let is_outside = |(&a, &b): (&T, &T)| gap(a, b) > atol + rtol * a.to_f64().abs();
        pairs(&mut |a, b| {
            self.exceeds_tolerance |=
                vectorized!(_ => a.iter().zip(b).fold(false, |any, pair| any | is_outside(pair)))
        })
    }
}

/// Takes a run of each side.
pub(super) type Visit<'a, T> = &'a mut dyn FnMut(&[T], &[T]);

/// `|a - b|`.
#[inline(always)]
fn gap<T: Element>(a: T, b: T) -> f64 {
    if T::IS_REAL { (a.to_f64() - b.to_f64()).abs() } else { a.minus(b).to_f64().abs() }
}

/// The sums, kept by lane from run to run.
struct Quick<F> {
    sums: [Register<F>; 5],
    largest: Register<F>,
    elements: u64,
    differing: u64,
}

impl<F: Real> Default for Quick<F> {
    fn default() -> Self {
        Self { sums: [Register::splat(0.0); 5], largest: Register::splat(0.0), elements: 0, differing: 0 }
    }
}

impl<F: Real> Quick<F> {
    #[inline(always)]
    fn add<S: Simd>(&mut self, simd: S, a: &[F], b: &[F]) {
        let (width, zero) = (Lanes::<F, S>::LEN, Lanes::<F, S>::splat(simd, F::default()));
        let (mut largest, mut differing) = (self.largest.load(simd), 0);
        for (a, b) in a.chunks(2 * DEPTH * width).zip(b.chunks(2 * DEPTH * width)) {
            let (mut sums, a, b) = ([zero; 5], a.chunks_exact(width), b.chunks_exact(width));
            if !a.remainder().is_empty() {
                // Zeros fill the last vector, and add nothing.
                let mut last = [zero; 2];
                for (vector, rest) in last.iter_mut().zip([a.remainder(), b.remainder()]) {
                    vector.as_mut_slice()[..rest.len()].copy_from_slice(rest);
                }
                differing += add_pair(last[0], last[1], &mut sums, &mut largest);
            }
            for (a, b) in a.zip(b) {
                differing += add_pair(
                    Lanes::<F, S>::from_slice(simd, a),
                    Lanes::<F, S>::from_slice(simd, b),
                    &mut sums,
                    &mut largest,
                );
            }
            for (total, sum) in self.sums.iter_mut().zip(sums) {
                total.add(simd, sum);
            }
        }
        self.largest.store::<S>(largest);
        (self.elements, self.differing) = (self.elements + a.len() as u64, self.differing + differing);
    }

    /// `None` if the sums may have overflowed, underflowed or met a NaN.
    fn finish(&self) -> Option<Difference> {
        let Self { elements, differing, .. } = *self;
        let [aa, bb, ab, dd, abs] = self.sums.each_ref().map(Register::total);
        let is_sound =
            [aa, bb, if differing == 0 { aa } else { dd }].iter().all(|sum| (1e-24..1e37).contains(sum));
        let (sums, max_abs) = (Sums { aa, bb, ab, dd, abs }, self.largest.reduce(f64::max));
        is_sound.then_some(Difference {
            elements,
            summed: elements,
            differing,
            max_abs,
            sums,
            ..Difference::default()
        })
    }
}

/// Adds to the five sums, and returns how many lanes differ.
#[inline(always)]
fn add_pair<S: Simd, V: SimdFloat<S>>(
    a: V,
    b: V,
    [aa, bb, ab, dd, abs]: &mut [V; 5],
    largest: &mut V,
) -> u64 {
    let gap = (a - b).abs();
    (*aa, *bb, *ab, *dd) = (a.mul_add(a, *aa), b.mul_add(b, *bb), a.mul_add(b, *ab), gap.mul_add(gap, *dd));
    (*abs, *largest) = (*abs + gap, largest.max(gap));
    a.simd_ne(b).to_bitmask().count_ones().into()
}
