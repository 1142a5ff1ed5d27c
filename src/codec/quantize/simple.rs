//! Q4_0, Q4_1, Q5_0, Q5_1 and Q8_0.
//!
//! Without importance they take their scale from the extreme values, and the arithmetic, with no fused
//! multiply-add, gives ggml's reference bytes.
#![allow(non_camel_case_types)]

use fearless_simd::f32x16;
use fearless_simd::prelude::*;

use super::search::Fit;
use super::tile::{Grid, Levels, Scales, as_bytes, sweep};
use super::{Quantizer, interleave, put_half, search_and_pack};
use crate::dtype::DType;
use crate::simd::vectorized;

/// A block before it is laid out. Value `i` is `scale * codes[i] + minimum`, and codes are signed.
struct Quantized {
    scale: f32,
    minimum: f32,
    codes: [u8; 32],
}

/// What tells these five types apart.
trait Simple {
    const DTYPE: DType;
    const LEVELS: Levels;
    const REACHES: &[f32];

    fn lay_out(block: &Quantized, out: &mut [u8]);
}

impl<T: Simple> Quantizer for T {
    const DTYPE: DType = T::DTYPE;
    const GRID: Grid = Grid { levels: T::LEVELS, group: 32, scales: Scales::Halves, reaches: T::REACHES };
    // With an offset, the minimum itself must fit in F16.
    const LIMIT: f32 = (-T::LEVELS.range().0).max(1.0);

    #[inline(always)]
    fn pack(fit: &Fit, index: usize, out: &mut [u8]) {
        let codes = fit.codes.as_chunks().0[index];
        T::lay_out(&Quantized { scale: fit.scales[2 * index], minimum: -fit.offsets[2 * index], codes }, out);
    }

    fn quantize(values: &[f32], importance: Option<&[f32]>, out: &mut [u8]) {
        if importance.is_some() {
            return search_and_pack::<T>(values, importance, out);
        }
        let blocks = values.as_chunks().0.iter().zip(out.chunks_exact_mut(T::DTYPE.block_bytes()));
        vectorized!(simd => for (values, out) in blocks {
            T::lay_out(&from_extremes(simd, T::LEVELS, values), out);
        });
    }
}

pub struct Q4_0;

impl Simple for Q4_0 {
    const DTYPE: DType = DType::Q4_0;
    const LEVELS: Levels = Levels::Centred(8.0);
    const REACHES: &[f32] = &sweep::<12>(-6.0, -11.5);

    #[inline(always)]
    fn lay_out(block: &Quantized, out: &mut [u8]) {
        put_half(out, 0, block.scale);
        interleave::<16, 4>(&block.codes, |code| code.wrapping_add(8), &mut out[2..18]);
    }
}

pub struct Q4_1;

impl Simple for Q4_1 {
    const DTYPE: DType = DType::Q4_1;
    const LEVELS: Levels = Levels::Offset(15.0);
    const REACHES: &[f32] = &sweep::<15>(13.5, 16.5);

    #[inline(always)]
    fn lay_out(block: &Quantized, out: &mut [u8]) {
        put_half(out, 0, block.scale);
        put_half(out, 2, block.minimum);
        interleave::<16, 4>(&block.codes, |code| code, &mut out[4..20]);
    }
}

pub struct Q5_0;

impl Simple for Q5_0 {
    const DTYPE: DType = DType::Q5_0;
    const LEVELS: Levels = Levels::Centred(16.0);
    const REACHES: &[f32] = &sweep::<12>(-12.25, -20.5);

    #[inline(always)]
    fn lay_out(block: &Quantized, out: &mut [u8]) {
        put_half(out, 0, block.scale);
        put_five_bits(&block.codes, 16, &mut out[2..22]);
    }
}

pub struct Q5_1;

impl Simple for Q5_1 {
    const DTYPE: DType = DType::Q5_1;
    const LEVELS: Levels = Levels::Offset(31.0);
    const REACHES: &[f32] = &sweep::<15>(28.2, 32.2);

    #[inline(always)]
    fn lay_out(block: &Quantized, out: &mut [u8]) {
        put_half(out, 0, block.scale);
        put_half(out, 2, block.minimum);
        put_five_bits(&block.codes, 0, &mut out[4..24]);
    }
}

pub struct Q8_0;

impl Simple for Q8_0 {
    const DTYPE: DType = DType::Q8_0;
    // The kernels that multiply by Q8_0 negate its codes, so -128 is not used.
    const LEVELS: Levels = Levels::Symmetric(127.0);
    const REACHES: &[f32] = &sweep::<8>(113.0, 127.0);

    #[inline(always)]
    fn lay_out(block: &Quantized, out: &mut [u8]) {
        put_half(out, 0, block.scale);
        out[2..34].copy_from_slice(&block.codes);
    }
}

#[inline(always)]
fn put_five_bits(codes: &[u8; 32], bias: u8, out: &mut [u8]) {
    /// Multiplying by this gathers the lowest bit of each of eight bytes in the highest byte.
    const GATHER: u64 = 0x0102_0408_1020_4080;
    for (byte, eight) in out[..4].iter_mut().zip(codes.as_chunks::<8>().0) {
        let high_bits = u64::from_le_bytes(eight.map(|code| code.wrapping_add(bias) >> 4));
        *byte = (high_bits.wrapping_mul(GATHER) >> 56) as u8;
    }
    interleave::<16, 4>(codes, |code| code.wrapping_add(bias), &mut out[4..20]);
}

#[inline(always)]
fn from_extremes<S: Simd>(simd: S, levels: Levels, values: &[f32; 32]) -> Quantized {
    let x = [f32x16::from_slice(simd, &values[..16]), f32x16::from_slice(simd, &values[16..])];
    match levels {
        Levels::Centred(middle) => centred(x, values, middle),
        Levels::Offset(most) => from_minimum(x, values, most),
        Levels::Symmetric(_) | Levels::Uneven => symmetric(x, levels.range().1),
    }
}

type Halves<S> = [f32x16<S>; 2];

#[inline(always)]
fn symmetric<S: Simd>(x: Halves<S>, most: f32) -> Quantized {
    let scale = x[0].abs().max(x[1].abs()).reduce_max() / most;
    let inverse = inverse(scale);
    let codes = truncated([(x[0] * inverse).round(), (x[1] * inverse).round()], most);
    Quantized { scale, minimum: 0.0, codes }
}

/// The first value of largest magnitude takes the lowest level.
#[inline(always)]
fn centred<S: Simd>(x: Halves<S>, values: &[f32; 32], middle: f32) -> Quantized {
    let (low, high) = (x[0].min(x[1]).reduce_min(), x[0].max(x[1]).reduce_max());
    let extreme = if high == -low {
        values.iter().copied().find(|&value| value != 0.0 && value.abs() == high).unwrap_or(0.0)
    } else if high > -low {
        high
    } else {
        low
    };
    let scale = extreme / -middle;
    let inverse = inverse(scale);
    let shift = middle + 0.5;
    let mut codes = truncated([x[0] * inverse + shift, x[1] * inverse + shift], 2.0 * middle - 1.0);
    for code in &mut codes {
        *code = code.wrapping_sub(middle as u8);
    }
    Quantized { scale, minimum: 0.0, codes }
}

#[inline(always)]
fn from_minimum<S: Simd>(x: Halves<S>, values: &[f32; 32], most: f32) -> Quantized {
    // Between 0 and -0 the first one wins, which shows in the stored sign.
    let first = |bound: f32| {
        if bound == 0.0 { values.iter().copied().find(|&value| value == 0.0).unwrap_or(0.0) } else { bound }
    };
    let (low, high) = (first(x[0].min(x[1]).reduce_min()), first(x[0].max(x[1]).reduce_max()));
    let scale = (high - low) / most;
    let inverse = inverse(scale);
    let codes = truncated([(x[0] - low) * inverse + 0.5, (x[1] - low) * inverse + 0.5], most);
    Quantized { scale, minimum: low, codes }
}

#[inline(always)]
fn inverse(scale: f32) -> f32 {
    // A scale too small to invert is stored as zero in any case.
    if scale.is_normal() { 1.0 / scale } else { 0.0 }
}

#[inline(always)]
fn truncated<S: Simd>(x: Halves<S>, most: f32) -> [u8; 32] {
    bytemuck::cast([as_bytes(x[0].min(most)), as_bytes(x[1].min(most))])
}
