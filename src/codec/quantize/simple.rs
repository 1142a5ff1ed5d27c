//! Q4_0, Q4_1, Q5_0, Q5_1 and Q8_0.
//!
//! Without importance they take their scale from the extreme values, and the arithmetic, with no fused
//! multiply-add, gives ggml's reference bytes.
#![allow(non_camel_case_types)]

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, f32x16, u8x32};

use super::search::Fit;
use super::tile::{LevelRange, Levels, Scales, as_bytes, sweep};
use super::{Quantizer, interleave, put_half, search_and_pack};
use crate::compute::simd::vectorized;
use crate::dtype::DType;

/// A block before it is laid out. Value `i` is `scale * codes[i] + minimum`, and codes are signed.
struct Quantized {
    scale: f32,
    minimum: f32,
    codes: [u8; 32],
}

/// What tells these five types apart.
trait SimpleType {
    const DTYPE: DType;
    const LEVELS: Levels;
    const REACHES: &[f32];

    fn lay_out(block: &Quantized, out: &mut [u8]);
}

impl<T: SimpleType> Quantizer for T {
    const DTYPE: DType = T::DTYPE;
    const GRID: LevelRange =
        LevelRange { levels: T::LEVELS, group: 32, scales: Scales::Halves, reaches: T::REACHES };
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
        /// Computing a scale takes two dependent divisions. Doing a batch of scales before any codes lets the processor
        /// overlap them.
        const BATCH: usize = 16;
        let block_bytes = T::DTYPE.block_bytes();
        let batches = values.as_chunks().0.chunks(BATCH).zip(out.chunks_mut(BATCH * block_bytes));
        vectorized!(simd => for (blocks, out) in batches {
            let mut scales = [BlockScale::default(); BATCH];
            for (scale, values) in scales.iter_mut().zip(blocks) {
                *scale = BlockScale::by_extremes(simd, T::LEVELS, values);
            }
            for ((scale, values), out) in scales.iter().zip(blocks).zip(out.chunks_exact_mut(block_bytes)) {
                T::lay_out(&scale.quantize(simd, T::LEVELS, values), out);
            }
        });
    }
}

pub struct Q4_0;

impl SimpleType for Q4_0 {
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

impl SimpleType for Q4_1 {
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

impl SimpleType for Q5_0 {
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

impl SimpleType for Q5_1 {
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

impl SimpleType for Q8_0 {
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
    // Every SIMD level has a single instruction for this, so the baseline level is enough.
    let high_bits = dispatch!(Level::baseline(), simd => {
        (u8x32::load_array_ref(simd, codes) + bias).simd_gt(15).to_bitmask() as u32
    });
    out[..4].copy_from_slice(&high_bits.to_le_bytes());
    interleave::<16, 4>(codes, |code| code.wrapping_add(bias), &mut out[4..20]);
}

/// The scale and minimum of one block.
#[derive(Clone, Copy, Default)]
struct BlockScale {
    scale: f32,
    inverse: f32,
    minimum: f32,
}

impl BlockScale {
    #[inline(always)]
    fn by_extremes<S: Simd>(simd: S, levels: Levels, values: &[f32; 32]) -> Self {
        let x = halves(simd, values);
        let mut minimum = 0.0;
        let scale = match levels {
            Levels::Centred(middle) => first_extreme(x, values) / -middle,
            Levels::Offset(most) => {
                let (low, high) = first_bounds(x, values);
                minimum = low;
                (high - low) / most
            }
            Levels::Symmetric(_) | Levels::Uneven => {
                x[0].abs().max(x[1].abs()).reduce_max() / levels.range().1
            }
        };
        // A scale too small to invert is stored as zero in any case.
        let inverse = if scale.abs() >= f32::MIN_POSITIVE { 1.0 / scale } else { 0.0 };
        Self { scale, inverse, minimum }
    }

    #[inline(always)]
    fn quantize<S: Simd>(self, simd: S, levels: Levels, values: &[f32; 32]) -> Quantized {
        let Self { scale, inverse, minimum } = self;
        let [early, late] = halves(simd, values);
        let codes = match levels {
            Levels::Centred(middle) => {
                let shift = middle + 0.5;
                let codes = truncated([early * inverse + shift, late * inverse + shift], 2.0 * middle - 1.0);
                (u8x32::load_array(simd, codes) - middle as u8).to_array()
            }
            Levels::Offset(most) => {
                truncated([(early - minimum) * inverse + 0.5, (late - minimum) * inverse + 0.5], most)
            }
            Levels::Symmetric(_) | Levels::Uneven => {
                truncated([(early * inverse).round(), (late * inverse).round()], levels.range().1)
            }
        };
        Quantized { scale, minimum, codes }
    }
}

type Halves<S> = [f32x16<S>; 2];

#[inline(always)]
fn halves<S: Simd>(simd: S, values: &[f32; 32]) -> Halves<S> {
    [f32x16::from_slice(simd, &values[..16]), f32x16::from_slice(simd, &values[16..])]
}

/// Returns the first value of the largest magnitude, which is mapped to the lowest level.
#[inline(always)]
fn first_extreme<S: Simd>(x: Halves<S>, values: &[f32; 32]) -> f32 {
    let (low, high) = (x[0].min(x[1]).reduce_min(), x[0].max(x[1]).reduce_max());
    if high == -low {
        values.iter().copied().find(|&value| value != 0.0 && value.abs() == high).unwrap_or(0.0)
    } else if high > -low {
        high
    } else {
        low
    }
}

/// Returns the minimum and the maximum. Between 0 and -0 the first one wins, which shows in the stored sign.
#[inline(always)]
fn first_bounds<S: Simd>(x: Halves<S>, values: &[f32; 32]) -> (f32, f32) {
    let first = |bound: f32| {
        if bound == 0.0 { values.iter().copied().find(|&value| value == 0.0).unwrap_or(0.0) } else { bound }
    };
    (first(x[0].min(x[1]).reduce_min()), first(x[0].max(x[1]).reduce_max()))
}

#[inline(always)]
fn truncated<S: Simd>(x: Halves<S>, most: f32) -> [u8; 32] {
    bytemuck::cast([as_bytes(x[0].min(most)), as_bytes(x[1].min(most))])
}
