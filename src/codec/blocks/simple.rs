//! Blocks with one scale and evenly spaced codes.
#![allow(non_camel_case_types)]

use fearless_simd::prelude::*;
use fearless_simd::{mask8x32, u8x32};

use super::{Block, BlockField, SCALE, Unpacked, bytes, half_at, load16, nibbles, u32_at, word};
use crate::dtype::DType;

/// Expands each bit of `bits` to a byte, which is `set` for a 1 and `clear` for a 0.
#[inline(always)]
fn by_bit<S: Simd>(simd: S, bits: u32, set: i8, clear: i8) -> u8x32<S> {
    mask8x32::from_bitmask(simd, bits.into())
        .select(u8x32::splat(simd, set as u8), u8x32::splat(simd, clear as u8))
}

pub struct Q4_0;

impl Block for Q4_0 {
    const DTYPE: DType = DType::Q4_0;
    const FIELDS: &[BlockField] = &[SCALE, bytes("codes", 16)];
    const GROUP: usize = 32;

    #[inline(always)]
    fn unpack<S: Simd>(simd: S, block: &[u8], out: &mut Unpacked) {
        out.scales[0] = half_at(block, 0);
        out.put(0, nibbles(simd, block, 2) - 8);
    }
}

pub struct Q4_1;

impl Block for Q4_1 {
    const DTYPE: DType = DType::Q4_1;
    const FIELDS: &[BlockField] = &[SCALE, word("minimum", 2), bytes("codes", 16)];
    const GROUP: usize = 32;
    const HAS_OFFSETS: bool = true;

    #[inline(always)]
    fn unpack<S: Simd>(simd: S, block: &[u8], out: &mut Unpacked) {
        out.scales[0] = half_at(block, 0);
        out.offsets[0] = half_at(block, 2);
        out.put(0, nibbles(simd, block, 4));
    }
}

pub struct Q5_0;

impl Block for Q5_0 {
    const DTYPE: DType = DType::Q5_0;
    const FIELDS: &[BlockField] = &[SCALE, word("high bits", 4), bytes("low bits", 16)];
    const GROUP: usize = 32;

    #[inline(always)]
    fn unpack<S: Simd>(simd: S, block: &[u8], out: &mut Unpacked) {
        out.scales[0] = half_at(block, 0);
        out.put(0, nibbles(simd, block, 6) + by_bit(simd, u32_at(block, 2), 0, -16));
    }
}

pub struct Q5_1;

impl Block for Q5_1 {
    const DTYPE: DType = DType::Q5_1;
    const FIELDS: &[BlockField] = &[SCALE, word("minimum", 2), word("high bits", 4), bytes("low bits", 16)];
    const GROUP: usize = 32;
    const HAS_OFFSETS: bool = true;

    #[inline(always)]
    fn unpack<S: Simd>(simd: S, block: &[u8], out: &mut Unpacked) {
        out.scales[0] = half_at(block, 0);
        out.offsets[0] = half_at(block, 2);
        out.put(0, nibbles(simd, block, 8) + by_bit(simd, u32_at(block, 4), 16, 0));
    }
}

pub struct Q8_0;

impl Block for Q8_0 {
    const DTYPE: DType = DType::Q8_0;
    const FIELDS: &[BlockField] = &[SCALE, bytes("codes", 32)];
    const GROUP: usize = 32;

    #[inline(always)]
    fn unpack<S: Simd>(_: S, block: &[u8], out: &mut Unpacked) {
        out.scales[0] = half_at(block, 0);
        out.codes[..32].copy_from_slice(&block[2..34]);
    }
}

pub struct Q8_1;

impl Block for Q8_1 {
    const DTYPE: DType = DType::Q8_1;
    const FIELDS: &[BlockField] = &[SCALE, word("sum", 2), bytes("codes", 32)];
    const GROUP: usize = 32;

    #[inline(always)]
    fn unpack<S: Simd>(_: S, block: &[u8], out: &mut Unpacked) {
        out.scales[0] = half_at(block, 0);
        out.codes[..32].copy_from_slice(&block[4..36]);
    }
}

pub struct Q8_K;

impl Block for Q8_K {
    const DTYPE: DType = DType::Q8_K;
    const FIELDS: &[BlockField] =
        &[word("scale", 4), bytes("codes", 256), BlockField { name: "sums", bytes: 32, word: 2 }];
    const GROUP: usize = 256;

    #[inline(always)]
    fn unpack<S: Simd>(_: S, block: &[u8], out: &mut Unpacked) {
        out.scales[0] = f32::from_bits(u32_at(block, 0));
        out.codes.copy_from_slice(&block[4..260]);
    }
}

pub struct Q1_0;

impl Block for Q1_0 {
    const DTYPE: DType = DType::Q1_0;
    const FIELDS: &[BlockField] = &[SCALE, bytes("signs", 16)];
    const GROUP: usize = 128;

    #[inline(always)]
    fn unpack<S: Simd>(simd: S, block: &[u8], out: &mut Unpacked) {
        out.scales[0] = half_at(block, 0);
        for quarter in 0..4 {
            out.put(32 * quarter, by_bit(simd, u32_at(block, 2 + 4 * quarter), 1, -1));
        }
    }
}

pub struct Q2_0;

impl Block for Q2_0 {
    const DTYPE: DType = DType::Q2_0;
    const FIELDS: &[BlockField] = &[SCALE, bytes("codes", 16)];
    const GROUP: usize = 64;

    #[inline(always)]
    fn unpack<S: Simd>(simd: S, block: &[u8], out: &mut Unpacked) {
        out.scales[0] = half_at(block, 0);
        let packed = load16(simd, block, 2);
        let (early, late) = (packed & 15).interleave(packed >> 4);
        for (at, pairs) in [(0, early), (32, late)] {
            let (first, second) = (pairs & 3).interleave(pairs >> 2);
            out.put(at, first.combine(second) - 1);
        }
    }
}
