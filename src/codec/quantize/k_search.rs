//! Chooses the scales and codes of a K block by least squares.
//!
//! A block is transposed so that each lane holds 16 consecutive values. All of its groups then
//! try a candidate scale at once, with no sums across lanes.

use fearless_simd::prelude::*;
use fearless_simd::{f32x16, i32x16};
use half::f16;

use super::F16_MAX;
use crate::dtype::DType;

/// The integers that a type can store.
#[derive(Clone, Copy)]
pub(super) struct Grid {
    codes: (f32, f32),
    steps: (f32, f32),
    has_offsets: bool,
    /// Groups of 32 values take two lanes.
    paired: bool,
}

impl Grid {
    pub(super) fn of(dtype: DType) -> Self {
        let (codes, steps) = match dtype {
            DType::Q2_K => ((0.0, 3.0), (0.0, 15.0)),
            DType::Q3_K => ((-4.0, 3.0), (-32.0, 31.0)),
            DType::Q4_K => ((0.0, 15.0), (0.0, 63.0)),
            DType::Q5_K => ((0.0, 31.0), (0.0, 63.0)),
            _ => ((-32.0, 31.0), (-128.0, 127.0)),
        };
        Self { codes, steps, has_offsets: codes.0 == 0.0, paired: matches!(dtype, DType::Q4_K | DType::Q5_K) }
    }
}

/// Value `i` is `unit * steps[i / 16] * codes[i] - offset_unit * offset_steps[i / 16]`. The bytes are signed.
pub(super) struct Fit {
    pub unit: f32,
    pub offset_unit: f32,
    pub steps: [u8; 16],
    pub offset_steps: [u8; 16],
    pub codes: [u8; 256],
}

/// Each group's `scale * code - offset`, and its squared error up to a constant of the group.
#[derive(Clone, Copy)]
struct Line<S: Simd> {
    scale: f32x16<S>,
    offset: f32x16<S>,
    error: f32x16<S>,
}

impl<S: Simd> Line<S> {
    /// A NaN error, from a degenerate group, never wins.
    #[inline(always)]
    fn keep_better(&mut self, other: Self) {
        let better = other.error.simd_lt(self.error);
        self.scale = better.select(other.scale, self.scale);
        self.offset = better.select(other.offset, self.offset);
        self.error = better.select(other.error, self.error);
    }
}

struct Groups<S: Simd> {
    x: [f32x16<S>; 16],
    sum: f32x16<S>,
    zero: f32x16<S>,
    grid: Grid,
}

/// Sums of `code`, `code²` and `code · x` for each group.
type Sums<S> = [f32x16<S>; 3];

#[inline(always)]
pub(super) fn fit<S: Simd>(simd: S, grid: Grid, values: &[f32; 256]) -> Fit {
    let zero = f32x16::splat(simd, 0.0);
    let mut rows = [zero; 16];
    for (row, values) in rows.iter_mut().zip(values.as_chunks::<16>().0) {
        *row = f32x16::from_slice(simd, values);
    }
    let mut groups = Groups { x: transposed(rows), sum: zero, zero, grid };
    let mut sum = zero;
    for x in groups.x {
        sum += x;
    }
    groups.sum = groups.whole(sum);

    let free = groups.search();
    let (low, high) = (free.scale.reduce_min(), free.scale.reduce_max());
    let unit = stored(match grid.has_offsets {
        true => high / grid.steps.1,
        false => (if high > -low { high } else { low }) / grid.steps.0,
    });
    let offset_unit = stored(free.offset.reduce_max() / grid.steps.1);
    let stepped = groups.best_steps(free, unit, offset_unit);

    let (inverse, shift) = groups.coding(stepped.scale * unit, stepped.offset * offset_unit);
    for (row, x) in rows.iter_mut().zip(groups.x) {
        *row = groups.code(x, inverse, shift);
    }
    let mut codes = [0; 256];
    for (sixteen, row) in codes.as_chunks_mut().0.iter_mut().zip(transposed(rows)) {
        *sixteen = as_bytes(row);
    }
    Fit { unit, offset_unit, steps: as_bytes(stepped.scale), offset_steps: as_bytes(stepped.offset), codes }
}

impl<S: Simd> Groups<S> {
    /// The best line for each group, were its scale and offset free to be any float.
    #[inline(always)]
    fn search(&self) -> Line<S> {
        let (mut low, mut high) = (self.zero, self.x[0]);
        for x in self.x {
            (low, high) = (low.min(x), high.max(x));
        }
        if self.grid.paired {
            (low, high) = (low.min(partner(low)), high.max(partner(high)));
        }
        let mut best = Line { scale: self.zero, offset: -low, error: self.zero + f32::INFINITY };
        let (span, codes) = match self.grid.has_offsets {
            true => (high - low, self.grid.codes.1),
            false => (high.simd_gt(-low).select(high, low), -self.grid.codes.0),
        };
        // Stretching the grid a little, either way, often lands it closer to the values.
        let reach = 0.5 + codes / 24.0;
        for trial in -5..=5 {
            let stretch = trial as f32 * reach / 5.0;
            let scale = span / (codes + stretch);
            best.keep_better(match self.grid.has_offsets {
                true => self.regress(self.sums(scale, scale * (-stretch / 2.0) - low)),
                false => self.regress(self.sums(-scale, self.zero)),
            });
        }
        for _ in 0..if self.grid.has_offsets { 2 } else { 0 } {
            best.keep_better(self.regress(self.sums(best.scale, best.offset)));
        }
        best
    }

    /// The whole numbers of `unit` and `offset_unit`, around those of `free`, that fit best.
    #[inline(always)]
    fn best_steps(&self, free: Line<S>, unit: f32, offset_unit: f32) -> Line<S> {
        let (least, most) = self.grid.steps;
        let per = |unit: f32| if unit == 0.0 { 0.0 } else { 1.0 / unit };
        let near = (free.scale * per(unit)).round_ties_even();
        let below = (free.offset * per(offset_unit)).floor();
        let mut best = Line { scale: self.zero, offset: self.zero, error: self.zero };
        for nudge in [0.0, -1.0, 1.0] {
            for lift in 0..if self.grid.has_offsets { 2 } else { 1 } {
                let steps = (near + nudge).max(least).min(most);
                let offset_steps = (below + lift as f32).max(0.0).min(most);
                let (scale, offset) = (steps * unit, offset_steps * offset_unit);
                let [codes, squares, products] = self.sums(scale, offset);
                let error = scale * (scale * squares - (products + offset * codes) * 2.0)
                    + offset * (offset * self.len() + self.sum * 2.0);
                best.keep_better(Line { scale: steps, offset: offset_steps, error });
            }
        }
        best
    }

    /// The least-squares line through fixed codes. A stored offset cannot be negative.
    #[inline(always)]
    fn regress(&self, [codes, squares, products]: Sums<S>) -> Line<S> {
        let (mut scale, mut offset) = (products / squares, self.zero);
        if self.grid.has_offsets {
            let slope = (products * self.len() - codes * self.sum) / (squares * self.len() - codes * codes);
            let lowered = (slope * codes - self.sum) / self.len();
            let usable = lowered.simd_gt(0.0) & slope.simd_lt(f32::MAX);
            (scale, offset) = (usable.select(slope, scale), usable.select(lowered, offset));
        }
        Line { scale, offset, error: offset * self.sum - scale * products }
    }

    #[inline(always)]
    fn sums(&self, scale: f32x16<S>, offset: f32x16<S>) -> Sums<S> {
        let (inverse, shift) = self.coding(scale, offset);
        let [mut codes, mut squares, mut products] = [self.zero; 3];
        for x in self.x {
            let code = self.code(x, inverse, shift);
            codes += code;
            squares = code.mul_add(code, squares);
            products = code.mul_add(x, products);
        }
        [self.whole(codes), self.whole(squares), self.whole(products)]
    }

    #[inline(always)]
    fn coding(&self, scale: f32x16<S>, offset: f32x16<S>) -> (f32x16<S>, f32x16<S>) {
        let inverse = scale.abs().simd_gt(1e-30).select(scale.recip(), self.zero);
        (inverse, offset * inverse)
    }

    #[inline(always)]
    fn code(&self, x: f32x16<S>, inverse: f32x16<S>, shift: f32x16<S>) -> f32x16<S> {
        x.mul_add(inverse, shift).round_ties_even().max(self.grid.codes.0).min(self.grid.codes.1)
    }

    /// Turns sums over lanes into sums over groups.
    #[inline(always)]
    fn whole(&self, sums: f32x16<S>) -> f32x16<S> {
        if self.grid.paired { sums + partner(sums) } else { sums }
    }

    #[inline(always)]
    fn len(&self) -> f32 {
        if self.grid.paired { 32.0 } else { 16.0 }
    }
}

/// Swaps each even lane with the next.
#[inline(always)]
fn partner<S: Simd>(lanes: f32x16<S>) -> f32x16<S> {
    f32x16::from_fn(
        lanes.simd,
        #[inline(always)]
        |lane| lanes[lane ^ 1],
    )
}

#[inline(always)]
fn transposed<S: Simd>(mut rows: [f32x16<S>; 16]) -> [f32x16<S>; 16] {
    for _ in 0..4 {
        let before = rows;
        for pair in 0..8 {
            (rows[pair], rows[pair + 8]) = before[2 * pair].deinterleave(before[2 * pair + 1]);
        }
    }
    rows
}

#[inline(always)]
fn as_bytes<S: Simd>(lanes: f32x16<S>) -> [u8; 16] {
    let whole: i32x16<S> = lanes.to_int();
    let mut bytes = [0; 16];
    for (byte, &value) in bytes.iter_mut().zip(whole.as_slice()) {
        *byte = value as u8;
    }
    bytes
}

/// `unit` as F16 holds it, rounded outward so that the largest group stays within reach.
#[inline(always)]
fn stored(unit: f32) -> f32 {
    let nearest = f16::from_f32_const(unit.clamp(-F16_MAX, F16_MAX));
    let short = nearest.to_f32_const().abs() < 0.995 * unit.abs().min(F16_MAX);
    f16::from_bits(nearest.to_bits() + u16::from(short)).to_f32_const()
}
