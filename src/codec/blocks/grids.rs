//! The IQ1, IQ2 and IQ3 types: each code picks four or eight values from a fixed codebook.
#![allow(non_camel_case_types)]

use fearless_simd::prelude::*;
use fearless_simd::{mask8x32, u8x32, u32x8, u64x4};

use super::k_quants::scale_all;
use super::{Block, BlockField, HALVES, SCALE, Unpacked, bytes, half_at, u16_at, u32_at};
use crate::dtype::DType;

macro_rules! codebook {
    ($name:literal) => {
        include_bytes!(concat!("../../../assets/iq-grids/", $name, ".i8")).as_chunks().0
    };
}

const IQ1: &[[u8; 8]] = codebook!("iq1_s");
const IQ2_SMALLEST: &[[u8; 8]] = codebook!("iq2_xxs");
const IQ2_MIDDLE: &[[u8; 8]] = codebook!("iq2_xs");
const IQ2_LARGEST: &[[u8; 8]] = codebook!("iq2_s");
const IQ3_SMALLER: &[[u8; 4]] = codebook!("iq3_xxs");
const IQ3_LARGER: &[[u8; 4]] = codebook!("iq3_s");

/// Looks up four codebook entries of eight values each.
#[inline(always)]
fn octets<S: Simd>(simd: S, book: &[[u8; 8]], entry: impl Fn(usize) -> usize) -> u8x32<S> {
    u64x4::from_fn(
        simd,
        #[inline(always)]
        |at| u64::from_ne_bytes(book[entry(at)]),
    )
    .bitcast()
}

/// Looks up eight codebook entries of four values each.
#[inline(always)]
fn quartets<S: Simd>(simd: S, book: &[[u8; 4]], entry: impl Fn(usize) -> usize) -> u8x32<S> {
    u32x8::from_fn(
        simd,
        #[inline(always)]
        |at| u32::from_ne_bytes(book[entry(at)]),
    )
    .bitcast()
}

#[inline(always)]
fn negate_where<S: Simd>(simd: S, signs: u32, codes: u8x32<S>) -> u8x32<S> {
    mask8x32::from_bitmask(simd, signs.into()).select(u8x32::splat(simd, 0) - codes, codes)
}

/// Completes the seven sign bits of each byte with an eighth that makes their count even.
#[inline(always)]
fn with_parity(signs: u32) -> u32 {
    let nibble = signs ^ signs << 4 & 0xf0f0_f0f0;
    let pair = nibble ^ nibble << 2;
    signs | (pair ^ pair << 1) & 0x8080_8080
}

/// Expands four groups of seven sign bits, in the low 28 bits of `packed`, to a byte each with its parity bit.
#[inline(always)]
fn packed_signs(packed: u32) -> u32 {
    let halves = packed & 0x3fff | packed << 2 & 0x3fff_0000;
    with_parity(halves & 0x007f_007f | halves << 1 & 0x7f00_7f00)
}

/// Sets the scales to `unit * (2n + 1)` for each nibble `n` of `packed`, low nibble first.
#[inline(always)]
fn odd_nibble_scales(out: &mut Unpacked, packed: &[u8], unit: f32) {
    let mut steps = [0; 16];
    for (pair, &byte) in steps.as_chunks_mut().0.iter_mut().zip(packed) {
        *pair = [byte << 1 & 30 | 1, byte >> 3 | 1];
    }
    scale_all(&mut out.scales, &steps, unit);
}

pub struct IQ2_XXS;

impl Block for IQ2_XXS {
    const DTYPE: DType = DType::IQ2_XXS;
    const FIELDS: &[BlockField] = &[SCALE, bytes("entries, signs, group scales", 64)];
    const GROUP: usize = 32;

    #[inline(always)]
    fn unpack<S: Simd>(simd: S, block: &[u8], out: &mut Unpacked) {
        let unit = half_at(block, 0) / 8.0;
        for group in 0..8 {
            let extra = u32_at(block, 6 + 8 * group);
            out.scales[group] = unit * (extra >> 27 | 1) as f32;
            let codes = octets(simd, IQ2_SMALLEST, |at| block[2 + 8 * group + at].into());
            out.put(32 * group, negate_where(simd, packed_signs(extra), codes));
        }
    }
}

pub struct IQ2_XS;

impl Block for IQ2_XS {
    const DTYPE: DType = DType::IQ2_XS;
    const FIELDS: &[BlockField] = &[SCALE, bytes("entries and signs", 64), bytes("group scales", 8)];
    const GROUP: usize = 16;

    #[inline(always)]
    fn unpack<S: Simd>(simd: S, block: &[u8], out: &mut Unpacked) {
        odd_nibble_scales(out, &block[66..74], half_at(block, 0) / 8.0);
        for row in 0..8 {
            let words = &block[2 + 8 * row..10 + 8 * row];
            let signs = u32::from_le_bytes([words[1], words[3], words[5], words[7]]) >> 1 & 0x7f7f_7f7f;
            let codes = octets(simd, IQ2_MIDDLE, |at| usize::from(u16_at(words, 2 * at) & 511));
            out.put(32 * row, negate_where(simd, with_parity(signs), codes));
        }
    }
}

pub struct IQ2_S;

impl Block for IQ2_S {
    const DTYPE: DType = DType::IQ2_S;
    const FIELDS: &[BlockField] = &[
        SCALE,
        bytes("entries", 32),
        bytes("signs", 32),
        bytes("entries, high", 8),
        bytes("group scales", 8),
    ];
    const GROUP: usize = 16;

    #[inline(always)]
    fn unpack<S: Simd>(simd: S, block: &[u8], out: &mut Unpacked) {
        odd_nibble_scales(out, &block[74..82], half_at(block, 0) / 8.0);
        for row in 0..8 {
            let high = usize::from(block[66 + row]);
            let entry = |at: usize| usize::from(block[2 + 4 * row + at]) | (high >> (2 * at) & 3) << 8;
            out.put(
                32 * row,
                negate_where(simd, u32_at(block, 34 + 4 * row), octets(simd, IQ2_LARGEST, entry)),
            );
        }
    }
}

pub struct IQ3_XXS;

impl Block for IQ3_XXS {
    const DTYPE: DType = DType::IQ3_XXS;
    const FIELDS: &[BlockField] = &[SCALE, bytes("entries", 64), bytes("signs and group scales", 32)];
    const GROUP: usize = 32;

    #[inline(always)]
    fn unpack<S: Simd>(simd: S, block: &[u8], out: &mut Unpacked) {
        let unit = half_at(block, 0) / 4.0;
        for group in 0..8 {
            let extra = u32_at(block, 66 + 4 * group);
            out.scales[group] = unit * (extra >> 27 | 1) as f32;
            let codes = quartets(simd, IQ3_SMALLER, |at| block[2 + 8 * group + at].into());
            out.put(32 * group, negate_where(simd, packed_signs(extra), codes));
        }
    }
}

pub struct IQ3_S;

impl Block for IQ3_S {
    const DTYPE: DType = DType::IQ3_S;
    const FIELDS: &[BlockField] = &[
        SCALE,
        bytes("entries", 64),
        bytes("entries, high", 8),
        bytes("signs", 32),
        bytes("group scales", 4),
    ];
    const GROUP: usize = 32;

    #[inline(always)]
    fn unpack<S: Simd>(simd: S, block: &[u8], out: &mut Unpacked) {
        odd_nibble_scales(out, &block[106..110], half_at(block, 0));
        for group in 0..8 {
            let high = usize::from(block[66 + group]);
            let entry = |at: usize| usize::from(block[2 + 8 * group + at]) | (high >> at & 1) << 8;
            out.put(
                32 * group,
                negate_where(simd, u32_at(block, 74 + 4 * group), quartets(simd, IQ3_LARGER, entry)),
            );
        }
    }
}

/// Returns `8 * code ± 1` for each code. IQ1 shifts its entries up or down by 1/8, so counting in eighths keeps the
/// codes integers.
#[inline(always)]
fn in_eighths<S: Simd>(simd: S, downward: u32, codes: u8x32<S>) -> u8x32<S> {
    (codes << 3) + negate_where(simd, downward, u8x32::splat(simd, 1))
}

pub struct IQ1_S;

impl Block for IQ1_S {
    const DTYPE: DType = DType::IQ1_S;
    const FIELDS: &[BlockField] = &[SCALE, bytes("entries", 32), bytes("high bits and group scales", 16)];
    const GROUP: usize = 32;

    #[inline(always)]
    fn unpack<S: Simd>(simd: S, block: &[u8], out: &mut Unpacked) {
        let unit = half_at(block, 0) / 8.0;
        for group in 0..8 {
            let extra = u16_at(block, 34 + 2 * group);
            out.scales[group] = unit * f32::from(extra >> 11 & 14 | 1);
            let entry =
                |at: usize| usize::from(block[2 + 4 * group + at]) | usize::from(extra >> (3 * at) & 7) << 8;
            out.put(
                32 * group,
                in_eighths(simd, u32::from(extra >> 15) * u32::MAX, octets(simd, IQ1, entry)),
            );
        }
    }
}

pub struct IQ1_M;

impl Block for IQ1_M {
    const DTYPE: DType = DType::IQ1_M;
    const FIELDS: &[BlockField] = &[bytes("entries", 32), bytes("entries, high", 16), bytes("scales", 8)];
    const GROUP: usize = 16;

    #[inline(always)]
    fn unpack<S: Simd>(simd: S, block: &[u8], out: &mut Unpacked) {
        let words = [u16_at(block, 48), u16_at(block, 50), u16_at(block, 52), u16_at(block, 54)];
        // The block's own scale is scattered over the top nibbles of the four words.
        let unit = HALVES[usize::from(words.iter().rev().fold(0, |bits, word| bits << 4 | word >> 12))] / 8.0;
        for group in 0..16 {
            out.scales[group] = unit * f32::from((words[group / 4] >> (group % 4 * 3) & 7) * 2 + 1);
        }
        for row in 0..8 {
            let high = u32::from(u16_at(block, 32 + 2 * row));
            let entry = |at: usize| usize::from(block[4 * row + at]) | (high as usize >> (4 * at) & 7) << 8;
            let downward = high >> 3 & 1 | high << 1 & 0x100 | high << 5 & 0x1_0000 | high << 9 & 0x100_0000;
            out.put(32 * row, in_eighths(simd, downward * 0xff, octets(simd, IQ1, entry)));
        }
    }
}
