//! 256 values, arranged so that all of their groups try a candidate scale at once.
//!
//! The values are transposed so that each lane holds 16 consecutive ones, and no sum crosses lanes.

use fearless_simd::prelude::*;
use fearless_simd::{f32x16, i32x16, u8x16, u8x64};

use crate::codec::blocks::IQ4_LEVELS;

pub(super) const TILE: usize = 256;

/// One number for each run of 16 values. The two lanes of a group of 32 hold the same.
pub(super) type PerGroup<S> = f32x16<S>;

/// The integers that a type can store. A value is `scale * level - offset`.
pub(super) struct Grid {
    pub levels: Levels,
    /// The values that share a scale: 16 or 32.
    pub group: usize,
    pub scales: Scales,
    /// For each trial, the level at which a group's extreme value is put, or with an offset the number of
    /// levels that its range is spread over. Past the last level, the extremes give way to the rest.
    /// The bounds are those with the least error on trained weights.
    pub reaches: &'static [f32],
}

/// `N` evenly spaced reaches.
pub(super) const fn sweep<const N: usize>(from: f32, to: f32) -> [f32; N] {
    let mut reaches = [0.0; N];
    let mut at = 0;
    while at < N {
        reaches[at] = from + (to - from) * at as f32 / (N - 1) as f32;
        at += 1;
    }
    reaches
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Levels {
    /// From minus this to one less than this, with no offset.
    Centred(f32),
    /// From minus this to this, with no offset.
    Symmetric(f32),
    /// From zero to this, after an offset.
    Offset(f32),
    /// The 16 levels of IQ4, which lie closer together near zero.
    Uneven,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Scales {
    /// Each group has its own in F16, and its offset too.
    Halves,
    /// Whole multiples of one F16 unit, from `least` to `most`. Offsets have a unit of their own, and
    /// cannot be negative.
    Steps { least: f32, most: f32 },
}

impl Levels {
    /// The lowest and the highest.
    pub const fn range(self) -> (f32, f32) {
        match self {
            Self::Centred(half) => (-half, half - 1.0),
            Self::Symmetric(most) => (-most, most),
            Self::Offset(most) => (0.0, most),
            Self::Uneven => (IQ4_LEVELS[0] as f32, IQ4_LEVELS[15] as f32),
        }
    }
}

/// A scale and an offset for each group.
#[derive(Clone, Copy)]
pub(super) struct Line<S: Simd> {
    pub scale: PerGroup<S>,
    pub offset: PerGroup<S>,
}

/// Sums over each group, with each term times its importance.
#[derive(Clone, Copy)]
pub(super) struct Sums<S: Simd> {
    pub levels: PerGroup<S>,
    pub squared_levels: PerGroup<S>,
    /// Of level times value.
    pub products: PerGroup<S>,
}

pub(super) struct Tile<'a, S: Simd> {
    pub grid: &'a Grid,
    pub zero: PerGroup<S>,
    values: [f32x16<S>; 16],
    importance: [f32x16<S>; 16],
}

impl<'a, S: Simd> Tile<'a, S> {
    /// Zeros fill a tile that `values` leave short.
    #[inline(always)]
    pub fn new(simd: S, grid: &'a Grid, values: &[f32], importance: Option<&[f32]>) -> Self {
        let importance = match importance {
            Some(importance) => load(simd, importance),
            None => [f32x16::splat(simd, 1.0); 16],
        };
        Self { grid, zero: f32x16::splat(simd, 0.0), values: load(simd, values), importance }
    }

    /// The least and the greatest value of each group.
    #[inline(always)]
    pub fn bounds(&self) -> (PerGroup<S>, PerGroup<S>) {
        let mut low = self.values[0];
        let mut high = low;
        for &value in &self.values {
            low = low.min(value);
            high = high.max(value);
        }
        if self.grid.group == 16 { (low, high) } else { (low.min(partner(low)), high.max(partner(high))) }
    }

    /// The sums of importance, and of importance times value.
    #[inline(always)]
    pub fn totals(&self) -> (PerGroup<S>, PerGroup<S>) {
        let mut mass = self.zero;
        let mut moment = self.zero;
        for (&value, &importance) in self.values.iter().zip(&self.importance) {
            mass += importance;
            moment = importance.mul_add(value, moment);
        }
        (self.by_group(mass), self.by_group(moment))
    }

    /// With each value at its nearest level on `line`.
    #[inline(always)]
    pub fn sums(&self, line: Line<S>) -> Sums<S> {
        // A loop for each kind of levels, so that neither has a branch inside.
        if self.grid.levels == Levels::Uneven {
            self.sums_at::<true>(line)
        } else {
            self.sums_at::<false>(line)
        }
    }

    #[inline(always)]
    fn sums_at<const IS_UNEVEN: bool>(&self, line: Line<S>) -> Sums<S> {
        let (inverse, shift) = self.inverse(line);
        let [mut levels, mut squared_levels, mut products] = [self.zero; 3];
        for (&value, &importance) in self.values.iter().zip(&self.importance) {
            let position = self.position(value, inverse, shift);
            let level = if IS_UNEVEN { uneven_level(position) } else { position.round_ties_even() };
            let weighted = level * importance;
            levels += weighted;
            squared_levels = weighted.mul_add(level, squared_levels);
            products = weighted.mul_add(value, products);
        }
        Sums {
            levels: self.by_group(levels),
            squared_levels: self.by_group(squared_levels),
            products: self.by_group(products),
        }
    }

    /// The code of each value, in their order: its nearest level, or the place of an uneven one.
    #[inline(always)]
    pub fn codes(&self, line: Line<S>) -> [u8; TILE] {
        let (inverse, shift) = self.inverse(line);
        let mut rows = self.values;
        for row in &mut rows {
            let position = self.position(*row, inverse, shift);
            let is_uneven = self.grid.levels == Levels::Uneven;
            *row = if is_uneven { uneven_place(position) } else { position.round_ties_even() };
        }
        let mut codes = [0; TILE];
        for (sixteen, row) in codes.as_chunks_mut().0.iter_mut().zip(transposed(rows)) {
            *sixteen = as_bytes(row);
        }
        codes
    }

    /// The factor and the addend that take a value to its position among the levels.
    #[inline(always)]
    fn inverse(&self, line: Line<S>) -> (PerGroup<S>, PerGroup<S>) {
        // F16 stores a far larger scale than this as zero.
        const NEGLIGIBLE: f32 = 1e-20;
        let inverse = line.scale.abs().simd_gt(NEGLIGIBLE).select(line.scale.recip(), self.zero);
        (inverse, line.offset * inverse)
    }

    #[inline(always)]
    fn position(&self, value: f32x16<S>, inverse: PerGroup<S>, shift: PerGroup<S>) -> f32x16<S> {
        let (lowest, highest) = self.grid.levels.range();
        value.mul_add(inverse, shift).max(lowest).min(highest)
    }

    /// Turns sums over lanes into sums over groups.
    #[inline(always)]
    fn by_group(&self, sums: f32x16<S>) -> PerGroup<S> {
        if self.grid.group == 16 { sums } else { sums + partner(sums) }
    }
}

/// A number whose whole part is the place of the nearest uneven level.
///
/// The polynomial is a least-squares fit through the 15 midpoints between levels. It errs only within
/// half a unit of one, where both neighbours are nearly as good, and it spares a search of the table.
#[inline(always)]
fn uneven_place<S: Simd>(position: f32x16<S>) -> f32x16<S> {
    const COEFFICIENTS: [f32; 6] = [2.689_073, -0.012_73, -5.567_184, -0.073_381, 10.866_858, 8.388_241];
    let x = position * (1.0 / 128.0);
    let mut place = f32x16::splat(x.simd, COEFFICIENTS[0]);
    for &coefficient in &COEFFICIENTS[1..] {
        place = place.mul_add(x, coefficient);
    }
    place
}

#[inline(always)]
fn uneven_level<S: Simd>(position: f32x16<S>) -> f32x16<S> {
    // The three zero bytes of each place look up the first entry. Heights above the lowest level make
    // that entry zero, so the bytes read as the right integer.
    const HEIGHTS: [u8; 16] = {
        let mut heights = [0; 16];
        let mut place = 0;
        while place < 16 {
            heights[place] = IQ4_LEVELS[place].abs_diff(IQ4_LEVELS[0]);
            place += 1;
        }
        heights
    };
    let place: i32x16<S> = uneven_place(position).to_int();
    let table = u8x64::block_splat(u8x16::simd_from(position.simd, HEIGHTS));
    let height: i32x16<S> = table.swizzle_dyn_within_blocks(place.to_bytes()).bitcast();
    height.to_float::<f32x16<S>>() + f32::from(IQ4_LEVELS[0])
}

#[inline(always)]
fn load<S: Simd>(simd: S, values: &[f32]) -> [f32x16<S>; 16] {
    let mut rows = [f32x16::splat(simd, 0.0); 16];
    for (row, values) in rows.iter_mut().zip(values.as_chunks::<16>().0) {
        *row = f32x16::from_slice(simd, values);
    }
    transposed(rows)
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

/// The whole part of each lane, as a signed byte.
#[inline(always)]
pub(super) fn as_bytes<S: Simd>(lanes: f32x16<S>) -> [u8; 16] {
    let whole: i32x16<S> = lanes.to_int();
    let mut bytes = [0; 16];
    for (byte, &value) in bytes.iter_mut().zip(whole.as_slice()) {
        *byte = value as u8;
    }
    bytes
}
