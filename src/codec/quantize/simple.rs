//! Q4_0, Q4_1, Q5_0, Q5_1 and Q8_0. The arithmetic, with no fused multiply-add, gives ggml's reference bytes.

use fearless_simd::prelude::*;
use fearless_simd::{f32x16, i32x16};

use super::put_half;
use crate::dtype::DType;

type Halves<S> = [f32x16<S>; 2];

#[inline(always)]
pub(super) fn encode<S: Simd>(simd: S, dtype: DType, values: &[f32], out: &mut [u8]) {
    for (values, block) in values.as_chunks::<32>().0.iter().zip(out.chunks_exact_mut(dtype.block_bytes())) {
        let x = [f32x16::from_slice(simd, &values[..16]), f32x16::from_slice(simd, &values[16..])];
        match dtype {
            DType::Q4_0 => put_nibbles(&centred(x, values, 8.0, block), &mut block[2..]),
            DType::Q5_0 => put_five_bits(&centred(x, values, 16.0, block), &mut block[2..]),
            DType::Q4_1 => put_nibbles(&from_minimum(x, values, 15.0, block), &mut block[4..]),
            DType::Q5_1 => put_five_bits(&from_minimum(x, values, 31.0, block), &mut block[4..]),
            _ => {
                let scale = x[0].abs().max(x[1].abs()).reduce_max() / 127.0;
                put_half(block, 0, scale);
                let inverse = inverse(scale);
                block[2..34]
                    .copy_from_slice(&truncated([(x[0] * inverse).round(), (x[1] * inverse).round()], 127.0));
            }
        }
    }
}

#[inline(always)]
fn inverse(scale: f32) -> f32 {
    // A scale too small to invert is stored as zero in any case.
    if scale.is_normal() { 1.0 / scale } else { 0.0 }
}

#[inline(always)]
fn truncated<S: Simd>(x: Halves<S>, most: f32) -> [u8; 32] {
    let mut codes = [0; 32];
    for half in 0..2 {
        let whole: i32x16<S> = x[half].min(most).to_int();
        for lane in 0..16 {
            codes[16 * half + lane] = whole[lane] as u8;
        }
    }
    codes
}

/// The first value of largest magnitude becomes code 0, and zero the middle code.
#[inline(always)]
fn centred<S: Simd>(x: Halves<S>, values: &[f32; 32], middle: f32, block: &mut [u8]) -> [u8; 32] {
    let (low, high) = (x[0].min(x[1]).reduce_min(), x[0].max(x[1]).reduce_max());
    let extreme = match high == -low {
        true => values.iter().copied().find(|&v| v != 0.0 && v.abs() == high).unwrap_or(0.0),
        false if high > -low => high,
        false => low,
    };
    let scale = extreme / -middle;
    put_half(block, 0, scale);
    let (inverse, shift) = (inverse(scale), middle + 0.5);
    truncated([x[0] * inverse + shift, x[1] * inverse + shift], 2.0 * middle - 1.0)
}

#[inline(always)]
fn from_minimum<S: Simd>(x: Halves<S>, values: &[f32; 32], most: f32, block: &mut [u8]) -> [u8; 32] {
    // Between 0 and -0 the first one wins, which shows in the stored sign.
    let first = |bound: f32| {
        if bound == 0.0 { values.iter().copied().find(|&v| v == 0.0).unwrap_or(0.0) } else { bound }
    };
    let (low, high) = (first(x[0].min(x[1]).reduce_min()), first(x[0].max(x[1]).reduce_max()));
    let scale = (high - low) / most;
    put_half(block, 0, scale);
    put_half(block, 2, low);
    let inverse = inverse(scale);
    truncated([(x[0] - low) * inverse + 0.5, (x[1] - low) * inverse + 0.5], most)
}

#[inline(always)]
fn put_nibbles(codes: &[u8; 32], out: &mut [u8]) {
    for (at, byte) in out[..16].iter_mut().enumerate() {
        *byte = codes[at] & 15 | codes[at + 16] << 4;
    }
}

#[inline(always)]
fn put_five_bits(codes: &[u8; 32], out: &mut [u8]) {
    let high = codes.iter().enumerate().fold(0, |bits, (at, &code)| bits | u32::from(code >> 4) << at);
    out[..4].copy_from_slice(&high.to_le_bytes());
    put_nibbles(codes, &mut out[4..]);
}
