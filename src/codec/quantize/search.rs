//! Chooses the scales and codes of a tile by weighted least squares.
//!
//! Each trial stretches the levels over a group in another way, and rounds the values to them. The sums of
//! a trial then give the error of any scale with those levels, with no further pass over the values. So
//! the winner is the trial that does best with a scale that the type can really store.

use fearless_simd::prelude::*;
use fearless_simd::{f32x16, u32x16};
use half::f16;

use super::F16_MAX;
use super::tile::{
    self, InverseLine, LevelRange, Levels, Line, PerGroup, Scales, TILE, Tile, WeightedSums, as_bytes,
};
use crate::compute::simd::vectorized;

const MOST_TRIALS: usize = 16;

/// Value `i` is `scales[i / 16] * level - offsets[i / 16]`, at the level that `codes[i]` stands for.
pub(super) struct Fit {
    pub scales: [f32; 16],
    pub offsets: [f32; 16],
    /// For types whose scales are quantized: the scales as signed multiples of `unit`. `offset_steps` and `offset_unit`
    /// are the same for the offsets.
    pub steps: [u8; 16],
    pub offset_steps: [u8; 16],
    pub unit: f32,
    pub offset_unit: f32,
    /// The codes, to be read as `i8`.
    pub codes: [u8; TILE],
}

/// One candidate rounding of each group, with the scale and offset that fit its levels best.
#[derive(Clone, Copy)]
struct Trial<S: Simd> {
    sums: WeightedSums<S>,
    line: Line<S>,
    /// The weighted squared error, less a constant of the group.
    error: PerGroup<S>,
}

impl<S: Simd> Trial<S> {
    /// Returns a trial with infinite error, which any real trial replaces.
    #[inline(always)]
    fn none(zero: PerGroup<S>) -> Self {
        let sums = WeightedSums { levels: zero, squared_levels: zero, products: zero };
        Self { sums, line: Line { scale: zero, offset: zero }, error: zero + f32::INFINITY }
    }

    #[inline(always)]
    fn keep_better(&mut self, other: &Self) {
        let better = other.error.simd_lt(self.error);
        self.sums.levels = better.select(other.sums.levels, self.sums.levels);
        self.sums.squared_levels = better.select(other.sums.squared_levels, self.sums.squared_levels);
        self.sums.products = better.select(other.sums.products, self.sums.products);
        self.line.scale = better.select(other.line.scale, self.line.scale);
        self.line.offset = better.select(other.line.offset, self.line.offset);
        self.error = better.select(other.error, self.error);
    }
}

/// Fits `values`, which must be whole groups, and calls `store` with the fit of each tile in turn.
pub(super) fn fit(
    grid: &LevelRange,
    values: &[f32],
    importance: Option<&[f32]>,
    store: &mut dyn FnMut(&Fit),
) {
    // Compiled for each kind of levels, so that no loop has a branch inside.
    match grid.levels {
        Levels::Offset(_) => fit_as::<true, false>(grid, values, importance, store),
        Levels::Uneven => fit_as::<false, true>(grid, values, importance, store),
        Levels::Centred(_) | Levels::Symmetric(_) => fit_as::<false, false>(grid, values, importance, store),
    }
}

fn fit_as<const HAS_OFFSETS: bool, const IS_UNEVEN: bool>(
    grid: &LevelRange,
    values: &[f32],
    importance: Option<&[f32]>,
    store: &mut dyn FnMut(&Fit),
) {
    vectorized!(simd => {
        let mut columns = tile::EVEN;
        let mut column_importance = tile::EVEN;
        let mut trials = [Trial::none(f32x16::splat(simd, 0.0)); MOST_TRIALS];
        for (index, values) in values.chunks(TILE).enumerate() {
            tile::transpose(simd, values, &mut columns);
            if let Some(all) = importance {
                tile::transpose(simd, &all[index * TILE..][..values.len()], &mut column_importance);
            }
            let tile = Tile::new(simd, grid, &columns, &column_importance);
            store(&Search::<_, HAS_OFFSETS, IS_UNEVEN>::new(tile, values).run(&mut trials));
        }
    })
}

struct Search<'a, S: Simd, const HAS_OFFSETS: bool, const IS_UNEVEN: bool> {
    tile: Tile<'a, S>,
    /// The tile's values in their original order, not transposed.
    values: &'a [f32],
    /// The sum of each group's importance. `per_mass` is its reciprocal.
    mass: PerGroup<S>,
    per_mass: PerGroup<S>,
    /// The weighted mean of each group's values.
    mean: PerGroup<S>,
    /// The value from which each group's range is measured: zero, or its minimum if the type has offsets.
    origin: PerGroup<S>,
    /// The signed distance from `origin` to the group's extreme value.
    span: PerGroup<S>,
}

impl<'a, S: Simd, const HAS_OFFSETS: bool, const IS_UNEVEN: bool> Search<'a, S, HAS_OFFSETS, IS_UNEVEN> {
    #[inline(always)]
    fn new(tile: Tile<'a, S>, values: &'a [f32]) -> Self {
        let (low, high) = tile.bounds();
        let mut origin = tile.zero;
        let mut span = high.simd_gt(-low).select(high, low);
        if HAS_OFFSETS {
            origin = if tile.grid.scales == Scales::Halves { low } else { low.min(0.0) };
            span = high - origin;
        }
        let (mass, moment) = tile.totals();
        let per_mass = mass.recip();
        Self { tile, values, mass, per_mass, mean: moment * per_mass, origin, span }
    }

    /// Runs all trials and returns the best fit. `trials` is scratch space.
    #[inline(always)]
    fn run(&self, trials: &mut [Trial<S>]) -> Fit {
        let reaches = self.tile.grid.reaches;
        let trials = &mut trials[..reaches.len()];
        let per_span = tile::safe_reciprocal(self.span);
        for (number, (trial, &reach)) in trials.iter_mut().zip(reaches).enumerate() {
            trial.sums =
                self.tile.sums(self.placement(per_span * reach, reach, number), HAS_OFFSETS, IS_UNEVEN);
        }
        let mut best = Trial::none(self.tile.zero);
        for (trial, &reach) in trials.iter_mut().zip(reaches) {
            trial.line = self.regress(&trial.sums, reach);
            trial.error = self.error(&trial.sums, trial.line);
            best.keep_better(trial);
        }
        match self.tile.grid.scales {
            Scales::Halves => self.in_halves(best.line),
            Scales::Steps { least, most } => self.in_steps(trials, best.line, least, most),
        }
    }

    /// Returns the mapping from values to levels for trial `number`. With an offset, the `reach` levels that a group
    /// spans are centred among all levels.
    #[inline(always)]
    fn placement(&self, factor: PerGroup<S>, reach: f32, number: usize) -> InverseLine<S> {
        /// Trials take turns at these shifts, in levels, so that offsets are explored along with scales.
        const SHIFTS: [f32; 3] = [0.0, 0.3, -0.3];
        if !HAS_OFFSETS {
            return InverseLine { factor, addend: self.tile.zero };
        }
        let first_level = (self.tile.grid.levels.range().1 - reach) / 2.0 + SHIFTS[number % SHIFTS.len()];
        InverseLine { factor, addend: -self.origin * factor + first_level }
    }

    /// Returns the least-squares scale and offset for the levels that `sums` was computed from.
    #[inline(always)]
    fn regress(&self, sums: &WeightedSums<S>, reach: f32) -> Line<S> {
        /// Below this share of their squares, the spread of the levels is rounding noise.
        const LEAST_SPREAD: f32 = 1e-6;
        let through_zero = sums.products / sums.squared_levels.max(f32::MIN_POSITIVE);
        if !HAS_OFFSETS {
            return Line { scale: through_zero, offset: self.tile.zero };
        }
        let spread = sums.squared_levels - sums.levels * sums.levels * self.per_mass;
        let slope = (sums.products - sums.levels * self.mean) / spread;
        let has_slope = spread.simd_gt(sums.squared_levels * LEAST_SPREAD);
        let scale = has_slope.select(slope, self.span * reach.recip());
        let offset = self.ideal_offset(sums, scale);
        if self.tile.grid.scales == Scales::Halves {
            return Line { scale, offset };
        }
        Line { scale: offset.simd_lt(0.0).select(through_zero, scale), offset: offset.max(0.0) }
    }

    #[inline(always)]
    fn ideal_offset(&self, sums: &WeightedSums<S>, scale: PerGroup<S>) -> PerGroup<S> {
        scale * sums.levels * self.per_mass - self.mean
    }

    /// Returns the weighted squared error, less a constant, of this scale and offset with the levels of `sums`.
    #[inline(always)]
    fn error(&self, sums: &WeightedSums<S>, Line { scale, offset }: Line<S>) -> PerGroup<S> {
        let error = scale * (scale * sums.squared_levels - sums.products * 2.0);
        if !HAS_OFFSETS {
            return error;
        }
        error + self.mass * offset * (offset - self.ideal_offset(sums, scale) * 2.0)
    }

    #[inline(always)]
    fn in_halves(&self, free: Line<S>) -> Fit {
        self.finish(Line { scale: nearest_halves(free.scale), offset: nearest_halves(free.offset) }, 1.0, 1.0)
    }

    /// Returns the best fit with quantized scales. `free` is the best line with unquantized ones, and its largest scale
    /// and offset set the units.
    #[inline(always)]
    fn in_steps(&self, trials: &[Trial<S>], free: Line<S>, least: f32, most: f32) -> Fit {
        let (low, high) = (free.scale.reduce_min(), free.scale.reduce_max());
        let extreme = if high > -low { high } else { low };
        let unit = reaching_half(extreme / if HAS_OFFSETS { most } else { least });
        let offset_unit = reaching_half(free.offset.reduce_max() / most);
        let per_unit = inverse(unit);
        let per_offset_unit = inverse(offset_unit);

        // From here on, the line of a trial counts steps.
        let mut best = Trial::none(self.tile.zero);
        for Trial { sums, line, .. } in trials {
            let scale = (line.scale * per_unit).round_ties_even().max(least).min(most);
            let mut offset = self.tile.zero;
            if HAS_OFFSETS {
                let ideal = self.ideal_offset(sums, scale * unit) * per_offset_unit;
                offset = ideal.round_ties_even().max(0.0).min(most);
            }
            let error = self.error(sums, Line { scale: scale * unit, offset: offset * offset_unit });
            best.keep_better(&Trial { sums: *sums, line: Line { scale, offset }, error });
        }
        let (unit, offset_unit) = self.refitted_units(&best, unit, offset_unit);
        self.finish(best.line, unit, offset_unit)
    }

    /// Returns the least-squares units for the steps and levels of `best`. They favour the groups that matter most.
    #[inline(always)]
    fn refitted_units(&self, best: &Trial<S>, unit: f32, offset_unit: f32) -> (f32, f32) {
        let sums = &best.sums;
        let steps = best.line.scale;
        let offset_steps = best.line.offset;
        let products = sums.products + offset_steps * offset_unit * sums.levels;
        let unit = half_ratio(steps * products, steps * steps * sums.squared_levels, unit);
        if !HAS_OFFSETS {
            return (unit, offset_unit);
        }
        let weighted_steps = offset_steps * self.mass;
        let ideal = self.ideal_offset(sums, steps * unit);
        (unit, half_ratio(weighted_steps * ideal, weighted_steps * offset_steps, offset_unit))
    }

    #[inline(always)]
    fn finish(&self, steps: Line<S>, unit: f32, offset_unit: f32) -> Fit {
        let line = Line { scale: steps.scale * unit, offset: steps.offset * offset_unit };
        Fit {
            scales: line.scale.to_array(),
            offsets: line.offset.to_array(),
            steps: as_bytes(steps.scale),
            offset_steps: as_bytes(steps.offset),
            unit,
            offset_unit,
            codes: self.tile.codes(self.values, line.placement(), IS_UNEVEN),
        }
    }
}

#[inline(always)]
fn inverse(unit: f32) -> f32 {
    if unit == 0.0 { 0.0 } else { 1.0 / unit }
}

/// Rounds each lane to the nearest F16 value.
#[inline(always)]
fn nearest_halves<S: Simd>(lanes: f32x16<S>) -> f32x16<S> {
    const EXPONENT: u32 = 0x7f80_0000;
    const DROPPED_BITS: u32 = f32::MANTISSA_DIGITS - f16::MANTISSA_DIGITS;
    let magnitude = lanes.abs().min(F16_MAX);
    let bits: u32x16<S> = magnitude.max(f16::MIN_POSITIVE.to_f32_const()).bitcast();
    // The last place of `anchor` is that of F16 at this magnitude, so adding to it rounds as we need.
    let anchor: f32x16<S> = ((bits & EXPONENT) + (DROPPED_BITS << 23)).bitcast();
    (magnitude + anchor - anchor).copysign(lanes)
}

/// Returns the sum of `above` over the sum of `below`, rounded to F16, or `otherwise` if that ratio is not finite.
#[inline(always)]
fn half_ratio<S: Simd>(above: f32x16<S>, below: f32x16<S>, otherwise: f32) -> f32 {
    let ratio = above.reduce_sum() / below.reduce_sum();
    if ratio.is_finite() { nearest_half(ratio).to_f32_const() } else { otherwise }
}

/// Rounds `unit` to F16. It rounds away from zero if the nearest value is too small to reach the largest group.
#[inline(always)]
fn reaching_half(unit: f32) -> f32 {
    const CLOSE_ENOUGH: f32 = 0.995;
    let nearest = nearest_half(unit);
    let is_short = nearest.to_f32_const().abs() < CLOSE_ENOUGH * unit.abs().min(F16_MAX);
    f16::from_bits(nearest.to_bits() + u16::from(is_short)).to_f32_const()
}

#[inline(always)]
fn nearest_half(value: f32) -> f16 {
    f16::from_f32_const(value.clamp(-F16_MAX, F16_MAX))
}
