//! The K types: 256 values in groups whose scales are themselves quantized.
#![allow(non_camel_case_types)]

use fearless_simd::prelude::*;
use fearless_simd::{u8x16, u8x32, u32x4};

use super::{Block, BlockField, SCALE, Unpacked, bytes, half_at, load16, load32, u32_at, word};
use crate::dtype::DType;

const OFFSET_SCALE: BlockField = word("offset scale", 2);

/// Multiplies the signed bytes of `steps` by `unit`.
#[inline(always)]
pub(super) fn scale_all(out: &mut [f32; 16], steps: &[u8], unit: f32) {
    for (slot, &step) in out.iter_mut().zip(steps) {
        *slot = f32::from(step as i8) * unit;
    }
}

/// Returns row `row` of 32 two-bit fields. Four rows share 32 bytes, lowest bits first.
#[inline(always)]
pub(super) fn two_bit_row<S: Simd>(simd: S, block: &[u8], at: usize, row: usize) -> u8x32<S> {
    (load32(simd, block, at + row / 4 * 32) >> (row % 4 * 2) as u32) & 3
}

/// Unpacks the eight 6-bit scales and eight 6-bit minima that Q4_K and Q5_K keep in 12 bytes.
#[inline(always)]
fn six_bit_pairs(block: &[u8], out: &mut Unpacked) {
    let [scales, minima, rest] = [u32_at(block, 4), u32_at(block, 8), u32_at(block, 12)].map(u64::from);
    let join =
        |early: u64, late: u64| early & 0x3f3f_3f3f | (late & 0x0f0f_0f0f | early >> 2 & 0x3030_3030) << 32;
    scale_all(&mut out.scales, &join(scales, rest).to_le_bytes(), half_at(block, 0));
    scale_all(&mut out.offsets, &join(minima, rest >> 4).to_le_bytes(), -half_at(block, 2));
}

pub struct Q2_K;

impl Block for Q2_K {
    const DTYPE: DType = DType::Q2_K;
    const FIELDS: &[BlockField] = &[bytes("group scales", 16), bytes("codes", 64), SCALE, OFFSET_SCALE];
    const GROUP: usize = 16;
    const HAS_OFFSETS: bool = true;

    #[inline(always)]
    fn unpack<S: Simd>(simd: S, block: &[u8], out: &mut Unpacked) {
        let pairs = load16(simd, block, 0);
        scale_all(&mut out.scales, (pairs & 15).as_slice(), half_at(block, 80));
        scale_all(&mut out.offsets, (pairs >> 4).as_slice(), -half_at(block, 82));
        for row in 0..8 {
            out.put(32 * row, two_bit_row(simd, block, 16, row));
        }
    }
}

pub struct Q3_K;

impl Block for Q3_K {
    const DTYPE: DType = DType::Q3_K;
    const FIELDS: &[BlockField] =
        &[bytes("high bits", 32), bytes("low bits", 64), bytes("group scales", 12), SCALE];
    const GROUP: usize = 16;

    #[inline(always)]
    fn unpack<S: Simd>(simd: S, block: &[u8], out: &mut Unpacked) {
        let [first, second, top] = [u32_at(block, 96), u32_at(block, 100), u32_at(block, 104)];
        let low: u8x16<S> = u32x4::simd_from(simd, [first, second, first >> 4, second >> 4]).bitcast();
        let high: u8x16<S> = u32x4::simd_from(simd, [top << 4, top << 2, top, top >> 2]).bitcast();
        scale_all(&mut out.scales, (((low & 15) | (high & 48)) - 32).as_slice(), half_at(block, 108));
        let high_bits = load32(simd, block, 0);
        for row in 0..8 {
            out.put(32 * row, (two_bit_row(simd, block, 32, row) | ((high_bits >> row as u32) & 1) << 2) - 4);
        }
    }
}

pub struct Q4_K;

impl Block for Q4_K {
    const DTYPE: DType = DType::Q4_K;
    const FIELDS: &[BlockField] = &[SCALE, OFFSET_SCALE, bytes("group scales", 12), bytes("codes", 128)];
    const GROUP: usize = 32;
    const HAS_OFFSETS: bool = true;

    #[inline(always)]
    fn unpack<S: Simd>(simd: S, block: &[u8], out: &mut Unpacked) {
        six_bit_pairs(block, out);
        for pair in 0..4 {
            let packed = load32(simd, block, 16 + 32 * pair);
            out.put(64 * pair, packed & 15);
            out.put(64 * pair + 32, packed >> 4);
        }
    }
}

pub struct Q5_K;

impl Block for Q5_K {
    const DTYPE: DType = DType::Q5_K;
    const FIELDS: &[BlockField] =
        &[SCALE, OFFSET_SCALE, bytes("group scales", 12), bytes("high bits", 32), bytes("low bits", 128)];
    const GROUP: usize = 32;
    const HAS_OFFSETS: bool = true;

    #[inline(always)]
    fn unpack<S: Simd>(simd: S, block: &[u8], out: &mut Unpacked) {
        six_bit_pairs(block, out);
        let high_bits = load32(simd, block, 16);
        for row in 0..8 {
            let low = (load32(simd, block, 48 + row / 2 * 32) >> (row % 2 * 4) as u32) & 15;
            out.put(32 * row, low | ((high_bits >> row as u32) & 1) << 4);
        }
    }
}

pub struct Q6_K;

impl Block for Q6_K {
    const DTYPE: DType = DType::Q6_K;
    const FIELDS: &[BlockField] =
        &[bytes("low bits", 128), bytes("high bits", 64), bytes("group scales", 16), SCALE];
    const GROUP: usize = 16;

    #[inline(always)]
    fn unpack<S: Simd>(simd: S, block: &[u8], out: &mut Unpacked) {
        scale_all(&mut out.scales, &block[192..208], half_at(block, 208));
        for row in 0..8 {
            let low = (load32(simd, block, row / 4 * 64 + row % 2 * 32) >> ((row & 2) * 2) as u32) & 15;
            out.put(32 * row, (low | two_bit_row(simd, block, 128, row) << 4) - 32);
        }
    }
}
