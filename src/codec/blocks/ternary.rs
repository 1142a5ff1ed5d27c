//! Blocks of -1, 0 and 1.
#![allow(non_camel_case_types)]

use fearless_simd::prelude::*;
use fearless_simd::{u8x16, u32x4};

use super::k_quants::two_bit_row;
use super::{Block, BlockField, SCALE, Unpacked, bytes, half_at, load16, load32, u32_at};
use crate::dtype::DType;

/// Reads each byte as a fraction of 256, and returns its leading base-3 digit minus one.
#[inline(always)]
fn leading_trit<S: Simd, V: SimdInt<S, Element = u8>>(simd: S, fractions: V) -> V {
    let upper = fractions.simd_gt(170).select(V::splat(simd, 1), V::splat(simd, 0));
    fractions.simd_gt(85).select(upper, V::splat(simd, -1i8 as u8))
}

pub struct TQ1_0;

impl Block for TQ1_0 {
    const DTYPE: DType = DType::TQ1_0;
    const FIELDS: &[BlockField] = &[bytes("five trits a byte", 48), bytes("four trits a byte", 4), SCALE];
    const GROUP: usize = 256;

    #[inline(always)]
    fn unpack<S: Simd>(simd: S, block: &[u8], out: &mut Unpacked) {
        out.scales[0] = half_at(block, 52);
        let mut wide = load32(simd, block, 0);
        let mut narrow = load16(simd, block, 32);
        for digit in 0..5 {
            out.put(32 * digit, leading_trit(simd, wide));
            out.put(160 + 16 * digit, leading_trit(simd, narrow));
            wide = wide + wide + wide;
            narrow = narrow + narrow + narrow;
        }
        let last: u8x16<S> = u32x4::splat(simd, u32_at(block, 48)).bitcast();
        let shifts = u8x16::simd_from(simd, [1, 1, 1, 1, 3, 3, 3, 3, 9, 9, 9, 9, 27, 27, 27, 27]);
        out.put(240, leading_trit(simd, last * shifts));
    }
}

pub struct TQ2_0;

impl Block for TQ2_0 {
    const DTYPE: DType = DType::TQ2_0;
    const FIELDS: &[BlockField] = &[bytes("codes", 64), SCALE];
    const GROUP: usize = 256;

    #[inline(always)]
    fn unpack<S: Simd>(simd: S, block: &[u8], out: &mut Unpacked) {
        out.scales[0] = half_at(block, 64);
        for row in 0..8 {
            out.put(32 * row, two_bit_row(simd, block, 0, row) - 1);
        }
    }
}
