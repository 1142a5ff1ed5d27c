//! A fast path for rounding to BF16 and F16 when no value is NaN, infinite or out of range, as in nearly all weights.

use fearless_simd::prelude::*;

use crate::compute::simd::vectorized;
use crate::dtype::DType;

/// The most values that a kernel takes at a time.
const GROUP: usize = 32;

/// Writes the codes of `values` to `out`, and the values of those codes to `rounded`.
///
/// Returns true on success. Returns false, with both buffers unspecified, if there is no fast path for `dtype` or this
/// length, or if any value is not finite, is out of range or would underflow to zero.
pub fn round_ordinary(dtype: DType, values: &[f32], out: &mut [u8], rounded: &mut [f32]) -> bool {
    if !values.len().is_multiple_of(GROUP) || cfg!(target_endian = "big") {
        return false;
    }
    if dtype == DType::BF16 {
        return vectorized!(simd => to_bf16(simd, values, out, rounded));
    }
    #[cfg(target_arch = "x86_64")]
    if dtype == DType::F16
        && let Some(avx2) = crate::compute::simd::LEVEL.as_avx2()
    {
        return f16c::to_f16(avx2, values, out, rounded);
    }
    false
}

/// The smallest and largest non-zero magnitudes, as bit patterns. Those sort like the values, with NaN above infinity.
struct Extremes<S: Simd> {
    /// The smallest bit pattern minus one. The subtraction wraps zero to the maximum, so that zero is ignored.
    least: S::u32s,
    most: S::u32s,
}

impl<S: Simd> Extremes<S> {
    #[inline(always)]
    fn new(simd: S) -> Self {
        Self { least: S::u32s::splat(simd, u32::MAX), most: S::u32s::splat(simd, 0) }
    }

    #[inline(always)]
    fn add(&mut self, values: S::f32s) {
        let magnitudes = values.abs().to_bits();
        self.least = self.least.min(magnitudes - 1);
        self.most = self.most.max(magnitudes);
    }

    #[inline(always)]
    fn fit(&self, smallest: f32, largest: f32) -> bool {
        // Half of the smallest value is a tie, which goes to zero.
        self.least.reduce_min() >= (smallest / 2.0).to_bits() && self.most.reduce_max() <= largest.to_bits()
    }
}

/// BF16 is the upper half of F32, rounded to nearest even.
#[inline(always)]
fn to_bf16<S: Simd>(simd: S, values: &[f32], out: &mut [u8], rounded: &mut [f32]) -> bool {
    const UNDER_HALF: u32 = 0x7fff;
    let width = S::f32s::LEN;
    let mut extremes = Extremes::new(simd);
    let outputs = out.chunks_exact_mut(4 * width).zip(rounded.chunks_exact_mut(2 * width));
    for (values, (out, rounded)) in values.chunks_exact(2 * width).zip(outputs) {
        let mut codes = [S::u32s::splat(simd, 0); 2];
        for (half, code) in codes.iter_mut().enumerate() {
            let values = S::f32s::from_slice(simd, &values[half * width..][..width]);
            extremes.add(values);
            let bits = values.to_bits();
            *code = (bits + UNDER_HALF + ((bits >> 16) & 1)) >> 16;
            S::f32s::from_bits(*code << 16).store_slice(&mut rounded[half * width..][..width]);
        }
        let words: S::u8s = codes[0].relaxed_narrow(codes[1]).bitcast();
        words.store_slice(out);
    }
    extremes.fit(half::bf16::MIN_POSITIVE_SUBNORMAL.to_f32_const(), half::bf16::MAX.to_f32_const())
}

/// Rounds to F16 with the F16C instructions, since the type is so common.
#[cfg(target_arch = "x86_64")]
mod f16c {
    use std::arch::x86_64::{_MM_FROUND_TO_NEAREST_INT, _mm256_cvtph_ps, _mm256_cvtps_ph};

    use fearless_simd::f32x8;
    use fearless_simd::prelude::*;

    use super::Extremes;

    fearless_simd::kernel!(
        pub(super) fn to_f16(avx2: Avx2, values: &[f32], out: &mut [u8], rounded: &mut [f32]) -> bool {
            let mut extremes = Extremes::new(avx2);
            let outputs = out.as_chunks_mut::<16>().0.iter_mut().zip(rounded.as_chunks_mut::<8>().0);
            for (values, (out, rounded)) in values.as_chunks::<8>().0.iter().zip(outputs) {
                extremes.add(f32x8::load_array_ref(avx2, values));
                let codes = _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(bytemuck::cast(*values));
                *out = bytemuck::cast(codes);
                *rounded = bytemuck::cast(_mm256_cvtph_ps(codes));
            }
            extremes.fit(half::f16::MIN_POSITIVE_SUBNORMAL.to_f32_const(), half::f16::MAX.to_f32_const())
        }
    );
}

#[cfg(test)]
mod tests {
    use half::{bf16, f16};

    use super::*;

    /// The code of a value, and the value of that code.
    type Reference = fn(f32) -> ([u8; 2], f32);

    const TYPES: [(DType, Reference); 2] = [
        (DType::BF16, |value| (bf16::from_f32(value).to_le_bytes(), bf16::from_f32(value).to_f32())),
        (DType::F16, |value| (f16::from_f32(value).to_le_bytes(), f16::from_f32(value).to_f32())),
    ];

    #[test]
    fn a_value_rounds_as_the_half_crate_rounds_it_or_is_left_to_the_long_way() {
        // Every upper half, with lower halves at and around the ties of both types.
        let lower_halves = [0, 1, 0x0fff, 0x1000, 0x1001, 0x3000, 0x7fff, 0x8000, 0x8001];
        let all =
            (0..1 << 16).flat_map(|upper: u32| lower_halves.map(|lower| f32::from_bits(upper << 16 | lower)));
        let (mut out, mut rounded) = ([0; 2 * GROUP], [0.0; GROUP]);
        for (dtype, reference) in TYPES {
            let has_fast_path = round_ordinary(dtype, &[1.0; GROUP], &mut out, &mut rounded);
            assert!(has_fast_path || dtype == DType::F16);
            for (value, lane) in all.clone().zip((0..GROUP).cycle()) {
                let mut values = [1.0; GROUP];
                values[lane] = value;
                let (code, wanted) = reference(value);
                let is_ordinary =
                    f64::from(value.abs()) <= crate::codec::largest(dtype) && (wanted != 0.0 || value == 0.0);
                let is_done = round_ordinary(dtype, &values, &mut out, &mut rounded);
                assert_eq!(is_done, has_fast_path && is_ordinary, "{value:e} as {dtype}");
                if is_done {
                    assert_eq!(out.as_chunks().0[lane], code, "{value:e} as {dtype}");
                    assert_eq!(rounded[lane].to_bits(), wanted.to_bits(), "{value:e} as {dtype}");
                }
            }
        }
    }
}
