//! Blocks whose 4-bit codes choose among 16 unevenly spaced levels.
#![allow(non_camel_case_types, clippy::upper_case_acronyms)]

use fearless_simd::prelude::*;
use fearless_simd::{i8x16, u8x32, u64x4};

use super::{Block, BlockField, SCALE, Unpacked, bytes, half_at, load32, nibbles, u16_at, u32_at, word};
use crate::codec::narrow;
use crate::dtype::{DType, Kind};

pub const IQ4_LEVELS: [i8; 16] = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];
/// The E2M1 values times two, which makes them integers. The scales are halved to match.
const FP4_LEVELS: [i8; 16] = [0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12];

#[inline(always)]
fn look_up<S: Simd>(simd: S, levels: [i8; 16], codes: u8x32<S>) -> u8x32<S> {
    u8x32::block_splat(i8x16::simd_from(simd, levels).bitcast()).swizzle_dyn_within_blocks(codes)
}

pub struct IQ4_NL;

impl Block for IQ4_NL {
    const DTYPE: DType = DType::IQ4_NL;
    const FIELDS: &[BlockField] = &[SCALE, bytes("codes", 16)];
    const GROUP: usize = 32;

    #[inline(always)]
    fn unpack<S: Simd>(simd: S, block: &[u8], out: &mut Unpacked) {
        out.scales[0] = half_at(block, 0);
        out.put(0, look_up(simd, IQ4_LEVELS, nibbles(simd, block, 2)));
    }
}

pub struct IQ4_XS;

impl Block for IQ4_XS {
    const DTYPE: DType = DType::IQ4_XS;
    const FIELDS: &[BlockField] =
        &[SCALE, word("group scales, high", 2), bytes("group scales, low", 4), bytes("codes", 128)];
    const GROUP: usize = 32;

    #[inline(always)]
    fn unpack<S: Simd>(simd: S, block: &[u8], out: &mut Unpacked) {
        let unit = half_at(block, 0);
        let high = u32::from(u16_at(block, 2));
        let low = u32_at(block, 4);
        for group in 0..8 {
            let step = low >> (4 * group) & 15 | (high >> (2 * group) & 3) << 4;
            out.scales[group] = unit * (step as i32 - 32) as f32;
        }
        for group in 0..8 {
            out.put(32 * group, look_up(simd, IQ4_LEVELS, nibbles(simd, block, 8 + 16 * group)));
        }
    }
}

pub struct MXFP4;

impl Block for MXFP4 {
    const DTYPE: DType = DType::MXFP4;
    const FIELDS: &[BlockField] = &[bytes("exponent", 1), bytes("codes", 16)];
    const GROUP: usize = 32;

    #[inline(always)]
    fn unpack<S: Simd>(simd: S, block: &[u8], out: &mut Unpacked) {
        // 2^(e - 128). In ggml, unlike OCP, 255 is an ordinary exponent.
        let exponent = u32::from(block[0]);
        out.scales[0] =
            f32::from_bits(if exponent < 2 { 1 << (21 + exponent) } else { (exponent - 1) << 23 });
        out.put(0, look_up(simd, FP4_LEVELS, nibbles(simd, block, 1)));
    }
}

/// Halved unsigned E4M3, in which ggml reads 0x7F as zero, and 0xFF as an ordinary number.
static NVFP4_SCALES: [f32; 256] = {
    let Kind::Narrow(e4m3) = DType::F8_E4M3.kind() else { panic!("E4M3 is a narrow float") };
    let mut table = [0.0; 256];
    let mut code = 0;
    while code < 255 {
        if code != 0x7f {
            table[code] = narrow::Decoder::new(e4m3).value(code as u32 & 0x7f) / 2.0;
        }
        code += 1;
    }
    table[255] = 240.0;
    table
};

pub struct NVFP4;

impl Block for NVFP4 {
    const DTYPE: DType = DType::NVFP4;
    const FIELDS: &[BlockField] = &[bytes("group scales", 4), bytes("codes", 32)];
    const GROUP: usize = 16;

    #[inline(always)]
    fn unpack<S: Simd>(simd: S, block: &[u8], out: &mut Unpacked) {
        for group in 0..4 {
            out.scales[group] = NVFP4_SCALES[usize::from(block[group])];
        }
        let packed = load32(simd, block, 4);
        let (low, high): (u64x4<S>, u64x4<S>) = ((packed & 15).bitcast(), (packed >> 4).bitcast());
        let (early, late) = low.interleave(high);
        out.put(0, look_up(simd, FP4_LEVELS, early.bitcast()));
        out.put(32, look_up(simd, FP4_LEVELS, late.bitcast()));
    }
}
