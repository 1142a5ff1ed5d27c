//! A tile is 256 values, arranged so that all of their groups can try a candidate scale at once.
//!
//! The values are transposed so that each lane holds 16 consecutive ones, and no sum crosses lanes.

use fearless_simd::prelude::*;
use fearless_simd::{f32x4, f32x16, i32x16, u8x16, u8x64};

use crate::codec::blocks::IQ4_LEVELS;

pub(super) const TILE: usize = 256;

/// The last place of this number is 1, so adding to it rounds to a whole number.
const ANCHOR: f32 = (3 << 22) as f32;

/// One number for each run of 16 values. The two lanes of a group of 32 hold the same.
pub(super) type PerGroup<S> = f32x16<S>;

/// The integers that a type can store. A value is `scale * level - offset`.
pub(super) struct LevelRange {
    pub levels: Levels,
    /// The values that share a scale: 16 or 32.
    pub group: usize,
    pub scales: Scales,
    /// One "reach" for each trial: the level that a group's extreme value is mapped to or, with an offset, the number
    /// of levels that its range is spread over. A reach past the last level clips the extremes to give the other values
    /// finer steps. The bounds are those with the least error on trained weights.
    pub reaches: &'static [f32],
}

/// Returns `N` evenly spaced reaches, including `from` and `to`.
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
    /// The levels `-n..=n - 1`, with no offset.
    Centred(f32),
    /// The levels `-n..=n`, with no offset.
    Symmetric(f32),
    /// The levels `0..=n`, with an offset.
    Offset(f32),
    /// The 16 levels of IQ4, which lie closer together near zero.
    Uneven,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Scales {
    /// Each group has its own scale and offset in F16.
    Halves,
    /// Whole multiples of one F16 unit, from `least` to `most`. Offsets have a unit of their own, and
    /// cannot be negative.
    Steps { least: f32, most: f32 },
}

impl Levels {
    /// Returns the lowest and the highest level.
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

/// The reverse of a [`Line`]: `value * factor + addend` is a value's position among the levels.
#[derive(Clone, Copy)]
pub(super) struct InverseLine<S: Simd> {
    pub factor: PerGroup<S>,
    pub addend: PerGroup<S>,
}

impl<S: Simd> Line<S> {
    #[inline(always)]
    pub fn placement(self) -> InverseLine<S> {
        let factor = safe_reciprocal(self.scale);
        InverseLine { factor, addend: self.offset * factor }
    }
}

/// Returns the reciprocal of each lane, or zero where the magnitude is so small that F16 would store it as zero.
#[inline(always)]
pub(super) fn safe_reciprocal<S: Simd>(lanes: f32x16<S>) -> f32x16<S> {
    const NEGLIGIBLE: f32 = 1e-20;
    lanes.abs().simd_gt(NEGLIGIBLE).select(lanes.recip(), f32x16::splat(lanes.simd, 0.0))
}

/// Sums over each group, with each term times its importance.
#[derive(Clone, Copy)]
pub(super) struct WeightedSums<S: Simd> {
    pub levels: PerGroup<S>,
    pub squared_levels: PerGroup<S>,
    /// The sum of level times value.
    pub products: PerGroup<S>,
}

/// A transposed tile: each row has one value for each lane.
#[repr(align(64))]
pub(super) struct Columns([[f32; 16]; 16]);

/// The importance of values that all count alike.
pub(super) const EVEN: Columns = Columns([[1.0; 16]; 16]);

pub(super) struct Tile<'a, S: Simd> {
    pub grid: &'a LevelRange,
    pub zero: PerGroup<S>,
    lowest: f32x16<S>,
    highest: f32x16<S>,
    values: &'a [[f32; 16]; 16],
    importance: &'a [[f32; 16]; 16],
}

impl<'a, S: Simd> Tile<'a, S> {
    #[inline(always)]
    pub fn new(simd: S, grid: &'a LevelRange, values: &'a Columns, importance: &'a Columns) -> Self {
        let (lowest, highest) = grid.levels.range();
        let [zero, lowest, highest] =
            [f32x16::splat(simd, 0.0), f32x16::splat(simd, lowest), f32x16::splat(simd, highest)];
        Self { grid, zero, lowest, highest, values: &values.0, importance: &importance.0 }
    }

    /// Returns the minimum and the maximum of each group.
    #[inline(always)]
    pub fn bounds(&self) -> (PerGroup<S>, PerGroup<S>) {
        let mut low = self.load(&self.values[0]);
        let mut high = low;
        for row in self.values {
            low = low.min(self.load(row));
            high = high.max(self.load(row));
        }
        if self.grid.group == 16 { (low, high) } else { (low.min(partner(low)), high.max(partner(high))) }
    }

    /// Returns each group's sum of importance, and its sum of importance times value.
    #[inline(always)]
    pub fn totals(&self) -> (PerGroup<S>, PerGroup<S>) {
        let mut mass = self.zero;
        let mut moment = self.zero;
        for (values, importance) in self.values.iter().zip(self.importance) {
            mass += self.load(importance);
            moment = self.load(importance).mul_add(self.load(values), moment);
        }
        (self.by_group(mass), self.by_group(moment))
    }

    /// Rounds each value to its nearest level and returns the sums. `levels` is only needed for offsets, and is zero
    /// without them.
    #[inline(always)]
    pub fn sums(&self, placement: InverseLine<S>, has_offsets: bool, is_uneven: bool) -> WeightedSums<S> {
        let [mut levels, mut squared_levels, mut products] = [self.zero; 3];
        for (values, importance) in self.values.iter().zip(self.importance) {
            let value = self.load(values);
            let level = if is_uneven {
                uneven_level(self.within_levels(value * placement.factor))
            } else if has_offsets {
                self.within_levels(value.mul_add(placement.factor, placement.addend)).round_ties_even()
            } else {
                self.even_level(value.mul_add(placement.factor, ANCHOR))
            };
            let weighted = level * self.load(importance);
            if has_offsets {
                levels += weighted;
            }
            squared_levels = weighted.mul_add(level, squared_levels);
            products = weighted.mul_add(value, products);
        }
        WeightedSums {
            levels: self.by_group(levels),
            squared_levels: self.by_group(squared_levels),
            products: self.by_group(products),
        }
    }

    /// Returns the code of each of `values`, in their original order: the nearest level, or its index for uneven
    /// levels.
    #[inline(always)]
    pub fn codes(&self, values: &[f32], placement: InverseLine<S>, is_uneven: bool) -> [u8; TILE] {
        let mut codes = [0; TILE];
        let runs = codes.as_chunks_mut().0.iter_mut().zip(values.as_chunks().0);
        for (lane, (codes, values)) in runs.enumerate() {
            let position = self.load(values).mul_add(placement.factor[lane], placement.addend[lane]);
            let position = self.within_levels(position);
            *codes = as_bytes(if is_uneven { uneven_place(position) } else { position.round_ties_even() });
        }
        codes
    }

    #[inline(always)]
    fn load(&self, row: &[f32; 16]) -> f32x16<S> {
        f32x16::load_array_ref(self.zero.simd, row)
    }

    #[inline(always)]
    fn within_levels(&self, position: f32x16<S>) -> f32x16<S> {
        position.max(self.lowest).min(self.highest)
    }

    /// Returns the nearest level to a position that has [`ANCHOR`] added. It clamps the bits as integers, because float
    /// comparisons would compete for the processor's multipliers, which are the bottleneck of the search.
    #[inline(always)]
    fn even_level(&self, anchored: f32x16<S>) -> f32x16<S> {
        let [bits, lowest, highest]: [i32x16<S>; 3] =
            [anchored.bitcast(), (self.lowest + ANCHOR).bitcast(), (self.highest + ANCHOR).bitcast()];
        bits.max(lowest).min(highest).bitcast::<f32x16<S>>() - ANCHOR
    }

    /// Turns sums over lanes into sums over groups.
    #[inline(always)]
    fn by_group(&self, sums: f32x16<S>) -> PerGroup<S> {
        if self.grid.group == 16 { sums } else { sums + partner(sums) }
    }
}

/// Returns a number whose integer part is the index of the nearest uneven level.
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

/// Moves each run of 16 `values` into a lane of `out`, four by four. Other lanes stay as they are.
#[inline(always)]
pub(super) fn transpose<S: Simd>(simd: S, values: &[f32], out: &mut Columns) {
    let (whole, rest) = values.as_chunks::<64>();
    for (quarter, values) in whole.iter().enumerate().take(4) {
        for (piece, rows) in out.0.as_chunks_mut::<4>().0.iter_mut().enumerate() {
            let load = |run: usize| &values[16 * run + 4 * piece..][..4];
            let (ac_low, ac_high) =
                f32x4::from_slice(simd, load(0)).interleave(f32x4::from_slice(simd, load(2)));
            let (bd_low, bd_high) =
                f32x4::from_slice(simd, load(1)).interleave(f32x4::from_slice(simd, load(3)));
            let (first, second) = ac_low.interleave(bd_low);
            let (third, fourth) = ac_high.interleave(bd_high);
            for (row, four) in rows.iter_mut().zip([first, second, third, fourth]) {
                four.store_slice(&mut row[4 * quarter..][..4]);
            }
        }
    }
    for (at, &value) in rest.iter().enumerate() {
        out.0[at % 16][4 * whole.len() + at / 16] = value;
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

/// Returns the integer part of each lane as a signed byte.
#[inline(always)]
pub(super) fn as_bytes<S: Simd>(lanes: f32x16<S>) -> [u8; 16] {
    let whole: i32x16<S> = lanes.to_int();
    let (early, late) = whole.split();
    let (early, late) = early.saturating_narrow(late).split();
    early.saturating_narrow(late).to_bytes().to_array()
}
