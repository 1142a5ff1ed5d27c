//! Chooses the scales and codes of a tile by weighted least squares.
//!
//! Each trial stretches the levels over a group in another way, and rounds the values to them. The sums of
//! a trial then give the error of any scale with those levels, with no further pass over the values. So
//! the winner is the trial that does best with a scale that the type can really store.

use fearless_simd::prelude::*;
use fearless_simd::{f32x16, u32x16};
use half::f16;

use super::F16_MAX;
use super::tile::{Grid, Levels, Line, PerGroup, Scales, Sums, TILE, Tile, as_bytes};
use crate::simd::vectorized;

const MOST_TRIALS: usize = 13;

/// Value `i` is `scales[i / 16] * level - offsets[i / 16]`, at the level that `codes[i]` stands for.
pub(super) struct Fit {
    pub scales: [f32; 16],
    pub offsets: [f32; 16],
    /// Where scales are whole steps: those of the scales and offsets as signed bytes, and their units.
    pub steps: [u8; 16],
    pub offset_steps: [u8; 16],
    pub unit: f32,
    pub offset_unit: f32,
    /// Signed bytes.
    pub codes: [u8; TILE],
}

/// One way to round each group, and a line through its levels.
#[derive(Clone, Copy)]
struct Trial<S: Simd> {
    sums: Sums<S>,
    line: Line<S>,
    /// The weighted squared error, less a constant of the group.
    error: PerGroup<S>,
}

impl<S: Simd> Trial<S> {
    /// Loses to any other.
    #[inline(always)]
    fn none(zero: PerGroup<S>) -> Self {
        let sums = Sums { levels: zero, squared_levels: zero, products: zero };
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

/// Fits up to a tile of whole groups.
pub(super) fn fit(grid: &Grid, values: &[f32], importance: Option<&[f32]>) -> Fit {
    vectorized!(simd => Search::new(Tile::new(simd, grid, values, importance)).run())
}

struct Search<'a, S: Simd> {
    tile: Tile<'a, S>,
    has_offsets: bool,
    /// The sum of each group's importance, and one over that.
    mass: PerGroup<S>,
    per_mass: PerGroup<S>,
    /// The weighted mean of each group's values.
    mean: PerGroup<S>,
}

impl<'a, S: Simd> Search<'a, S> {
    #[inline(always)]
    fn new(tile: Tile<'a, S>) -> Self {
        let (mass, moment) = tile.totals();
        let per_mass = mass.recip();
        let has_offsets = matches!(tile.grid.levels, Levels::Offset(_));
        Self { tile, has_offsets, mass, per_mass, mean: moment * per_mass }
    }

    #[inline(always)]
    fn run(&self) -> Fit {
        let (reaches, bounds) = (self.tile.grid.reaches, self.tile.bounds());
        let mut best = Trial::none(self.tile.zero);
        let mut trials = [best; MOST_TRIALS];
        // With two numbers to find, one more trial that starts from the best so far is worth its time.
        let trials = &mut trials[..reaches.len() + usize::from(self.has_offsets)];
        for (number, trial) in trials.iter_mut().enumerate() {
            let start = match reaches.get(number) {
                Some(&reach) => self.start(bounds, reach, number),
                None => best.line,
            };
            *trial = self.regress(start);
            best.keep_better(trial);
        }
        match self.tile.grid.scales {
            Scales::Halves => self.in_halves(best.line),
            Scales::Steps { least, most } => self.in_steps(trials, best.line, least, most),
        }
    }

    /// The line on which a group's extreme value, or with an offset its range, comes to `reach` levels.
    #[inline(always)]
    fn start(&self, (low, high): (PerGroup<S>, PerGroup<S>), reach: f32, number: usize) -> Line<S> {
        /// Trials take turns at these shifts, in levels, so that offsets are explored along with scales.
        const SHIFTS: [f32; 3] = [0.0, 0.3, -0.3];
        if !self.has_offsets {
            let extreme = high.simd_gt(-low).select(high, low);
            return Line { scale: extreme * reach.recip(), offset: self.tile.zero };
        }
        let low = if self.tile.grid.scales == Scales::Halves { low } else { low.min(0.0) };
        let scale = (high - low) * reach.recip();
        let spare_levels = self.tile.grid.levels.range().1 - reach;
        Line { scale, offset: scale * (spare_levels / 2.0 + SHIFTS[number % SHIFTS.len()]) - low }
    }

    /// Rounds to the levels of `start`, and draws the least-squares line through them.
    #[inline(always)]
    fn regress(&self, start: Line<S>) -> Trial<S> {
        /// Below this share of their squares, the spread of the levels is rounding noise.
        const LEAST_SPREAD: f32 = 1e-6;
        let sums = self.tile.sums(start);
        let through_zero = sums.products / sums.squared_levels.max(f32::MIN_POSITIVE);
        let mut line = Line { scale: through_zero, offset: self.tile.zero };
        if self.has_offsets {
            let spread = sums.squared_levels - sums.levels * sums.levels * self.per_mass;
            let slope = (sums.products - sums.levels * self.mean) / spread;
            let has_slope = spread.simd_gt(sums.squared_levels * LEAST_SPREAD) & slope.simd_gt(0.0);
            line.scale = has_slope.select(slope, start.scale);
            line.offset = self.ideal_offset(&sums, line.scale);
            if self.tile.grid.scales != Scales::Halves {
                line.scale = line.offset.simd_lt(0.0).select(through_zero.max(0.0), line.scale);
                line.offset = line.offset.max(0.0);
            }
        }
        Trial { sums, line, error: self.error(&sums, line) }
    }

    #[inline(always)]
    fn ideal_offset(&self, sums: &Sums<S>, scale: PerGroup<S>) -> PerGroup<S> {
        scale * sums.levels * self.per_mass - self.mean
    }

    /// Of `line` through the levels behind `sums`.
    #[inline(always)]
    fn error(&self, sums: &Sums<S>, Line { scale, offset }: Line<S>) -> PerGroup<S> {
        let error = scale * (scale * sums.squared_levels - sums.products * 2.0);
        if !self.has_offsets {
            return error;
        }
        error + self.mass * offset * (offset - self.ideal_offset(sums, scale) * 2.0)
    }

    #[inline(always)]
    fn in_halves(&self, free: Line<S>) -> Fit {
        self.finish(Line { scale: nearest_halves(free.scale), offset: nearest_halves(free.offset) }, 1.0, 1.0)
    }

    /// `free` is the best line were any float allowed. Its largest scale and offset set the units.
    #[inline(always)]
    fn in_steps(&self, trials: &[Trial<S>], free: Line<S>, least: f32, most: f32) -> Fit {
        let (low, high) = (free.scale.reduce_min(), free.scale.reduce_max());
        let extreme = if high > -low { high } else { low };
        let unit = reaching_half(extreme / if self.has_offsets { most } else { least });
        let offset_unit = reaching_half(free.offset.reduce_max() / most);
        let (per_unit, per_offset_unit) = (inverse(unit), inverse(offset_unit));

        // From here on, the line of a trial counts steps.
        let mut best = Trial::none(self.tile.zero);
        for Trial { sums, line, .. } in trials {
            let scale = (line.scale * per_unit).round_ties_even().max(least).min(most);
            let mut offset = self.tile.zero;
            if self.has_offsets {
                let ideal = self.ideal_offset(sums, scale * unit) * per_offset_unit;
                offset = ideal.round_ties_even().max(0.0).min(most);
            }
            let error = self.error(sums, Line { scale: scale * unit, offset: offset * offset_unit });
            best.keep_better(&Trial { sums: *sums, line: Line { scale, offset }, error });
        }
        let (unit, offset_unit) = self.refitted_units(&best, unit, offset_unit);
        self.finish(best.line, unit, offset_unit)
    }

    /// The least-squares units for the steps and levels of `best`. They favour the groups that matter most.
    #[inline(always)]
    fn refitted_units(&self, best: &Trial<S>, unit: f32, offset_unit: f32) -> (f32, f32) {
        let (sums, steps, offset_steps) = (&best.sums, best.line.scale, best.line.offset);
        let products = sums.products + offset_steps * offset_unit * sums.levels;
        let unit = half_ratio(steps * products, steps * steps * sums.squared_levels, unit);
        if !self.has_offsets {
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
            codes: self.tile.codes(line),
        }
    }
}

#[inline(always)]
fn inverse(unit: f32) -> f32 {
    if unit == 0.0 { 0.0 } else { 1.0 / unit }
}

/// Each lane, rounded to a value of F16.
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

/// The ratio of two sums as F16 holds it, or `otherwise` if there is none.
#[inline(always)]
fn half_ratio<S: Simd>(above: f32x16<S>, below: f32x16<S>, otherwise: f32) -> f32 {
    let ratio = above.reduce_sum() / below.reduce_sum();
    if ratio.is_finite() { nearest_half(ratio).to_f32_const() } else { otherwise }
}

/// `unit` as F16 holds it, rounded outward where the largest group would fall out of reach.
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
