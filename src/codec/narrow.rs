//! Floats narrower than F32. The code has no branches, so that loops over it vectorize.

use crate::dtype::{DType, Kind, Minifloat, Specials};
use crate::simd::{are_within, vectorized};

pub(super) const E8M0_LARGEST: u8 = 254;
pub(super) const E8M0_NAN: u8 = 255;

/// What decoding needs of a format, worked out before the loop so that the loop vectorizes.
#[derive(Clone, Copy)]
pub(super) struct Decoder {
    sign: u32,
    least_normal: u32,
    max_code: u32,
    /// Each is a code that cannot occur where the format has no such value.
    infinity: u32,
    lone_nan: u32,
    mantissa_shift: u32,
    sign_shift: u32,
    rebias: u32,
    smallest: f32,
}

impl Decoder {
    pub const fn new(format: Minifloat) -> Self {
        let sign = format.sign_bit();
        let max_code = format.max_code();
        Self {
            sign,
            least_normal: 1 << format.mantissa_bits,
            max_code,
            infinity: if matches!(format.specials, Specials::Ieee) { max_code + 1 } else { u32::MAX },
            lone_nan: if matches!(format.specials, Specials::NanAtNegativeZero) { sign } else { u32::MAX },
            mantissa_shift: 23 - format.mantissa_bits,
            sign_shift: sign.leading_zeros(),
            rebias: ((127 - format.bias) as u32) << 23,
            smallest: format.smallest(),
        }
    }

    /// Bits of `code` above its sign are ignored.
    #[inline(always)]
    pub const fn value(self, code: u32) -> f32 {
        let magnitude = code & (self.sign - 1);
        let subnormal = (magnitude as i32 as f32 * self.smallest).to_bits();
        let finite = either(
            magnitude < self.least_normal,
            subnormal,
            (magnitude << self.mantissa_shift) + self.rebias,
        );
        let special = either(magnitude == self.infinity, f32::INFINITY.to_bits(), f32::NAN.to_bits());
        let is_special = (magnitude > self.max_code) | (code == self.lone_nan);
        f32::from_bits(either(is_special, special, finite) | (code & self.sign) << self.sign_shift)
    }
}

#[inline(always)]
const fn either(condition: bool, yes: u32, no: u32) -> u32 {
    no ^ (no ^ yes) & (condition as u32).wrapping_neg()
}

#[inline(always)]
pub(super) fn power_of_two(code: u8) -> f32 {
    // The smallest is a subnormal of F32.
    let bits = if code == 0 { 1 << 22 } else { u32::from(code) << 23 };
    if code == E8M0_NAN { f32::NAN } else { f32::from_bits(bits) }
}

/// The unsigned code nearest to `|x|`, ties to even. It exceeds `max_code` when `x` is too large.
#[inline(always)]
pub(super) fn nearest_magnitude(format: Minifloat, x: f32) -> u32 {
    let bits = x.abs().to_bits();
    let dropped = 23 - format.mantissa_bits;
    let rebiased = bits.wrapping_sub(((127 - format.bias) as u32) << 23);
    let normal = rebiased.wrapping_add((1 << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped;
    // The last place of `anchor` is one subnormal step, so adding to it rounds as we need.
    let anchor = format.smallest() * (1 << 23) as f32;
    let subnormal = (x.abs() + anchor).to_bits().wrapping_sub(anchor.to_bits());
    if bits < ((128 - format.bias) as u32) << 23 { subnormal } else { normal }
}

pub(super) fn decode_f16(bytes: &[u8], out: &mut [f32]) {
    const F16: Decoder = match DType::F16.kind() {
        Kind::Narrow(format) => Decoder::new(format),
        _ => panic!("F16 is a narrow float"),
    };
    #[cfg(target_arch = "x86_64")]
    let (bytes, out) = match crate::simd::LEVEL.as_avx2() {
        Some(avx2) => {
            f16c::decode(avx2, bytes, out);
            let done = out.len() / 8 * 8;
            (&bytes[done * 2..], &mut out[done..])
        }
        None => (bytes, out),
    };
    vectorized!(_ => for (slot, &word) in out.iter_mut().zip(bytes.as_chunks().0) {
        *slot = F16.value(u16::from_le_bytes(word).into());
    });
}

/// Encodes as many of `values`, from the first on, as have a short way to `dtype`, and returns their number.
/// There is one to the two common types, as long as nothing is NaN, infinite or too large.
pub(super) fn encode_ordinary(dtype: DType, values: &[f32], out: &mut [u8]) -> usize {
    if dtype == DType::BF16 && are_within(values, half::bf16::MAX.to_f32_const()) {
        vectorized!(_ => upper_halves(values, out));
        return values.len();
    }
    #[cfg(target_arch = "x86_64")]
    if dtype == DType::F16
        && let Some(avx2) = crate::simd::LEVEL.as_avx2()
        && are_within(values, half::f16::MAX.to_f32_const())
    {
        f16c::encode(avx2, values, out);
        return values.len() / 8 * 8;
    }
    0
}

/// BF16 is the upper half of F32, rounded to nearest even.
#[inline(always)]
fn upper_halves(values: &[f32], out: &mut [u8]) {
    const UNDER_HALF: u32 = 0x7fff;
    for (slot, value) in out.as_chunks_mut::<2>().0.iter_mut().zip(values) {
        let bits = value.to_bits();
        let rounded = bits.wrapping_add(UNDER_HALF + (bits >> 16 & 1));
        *slot = ((rounded >> 16) as u16).to_le_bytes();
    }
}

/// F16 is too common to leave the processor's own instruction unused.
#[cfg(target_arch = "x86_64")]
mod f16c {
    use std::arch::x86_64::{_MM_FROUND_TO_NEAREST_INT, _mm256_cvtph_ps, _mm256_cvtps_ph};

    fearless_simd::kernel!(
        /// Decodes all whole groups of eight.
        pub(super) fn decode(_avx2: Avx2, bytes: &[u8], out: &mut [f32]) {
            for (singles, &halves) in out.as_chunks_mut::<8>().0.iter_mut().zip(bytes.as_chunks::<16>().0) {
                *singles = bytemuck::cast(_mm256_cvtph_ps(bytemuck::cast(halves)));
            }
        }
    );

    fearless_simd::kernel!(
        /// Encodes all whole groups of eight.
        pub(super) fn encode(_avx2: Avx2, values: &[f32], out: &mut [u8]) {
            for (halves, &singles) in out.as_chunks_mut::<16>().0.iter_mut().zip(values.as_chunks::<8>().0) {
                *halves =
                    bytemuck::cast(_mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(bytemuck::cast(singles)));
            }
        }
    );
}

#[cfg(test)]
mod tests {
    use half::{bf16, f16};

    use crate::codec::{Overflow, encode};
    use crate::dtype::DType;

    #[test]
    fn ordinary_values_round_as_the_half_crate_rounds_them() {
        // Every upper half, with lower halves at and around the ties of both types.
        let lower_halves = [0, 1, 0x0fff, 0x1000, 0x1001, 0x3000, 0x7fff, 0x8000, 0x8001];
        let all =
            (0..1 << 16).flat_map(|upper: u32| lower_halves.map(|lower| f32::from_bits(upper << 16 | lower)));
        let check = |dtype: DType, largest: f32, reference: fn(f32) -> [u8; 2]| {
            let values: Vec<f32> = all.clone().filter(|value| value.abs() <= largest).collect();
            let mut out = vec![0; 2 * values.len()];
            assert_eq!(encode(dtype.into(), &values, Overflow::Inf, &mut out).overflow, 0);
            for (&value, &code) in values.iter().zip(out.as_chunks().0) {
                assert_eq!(code, reference(value), "{value:e} as {dtype}");
            }
        };
        check(DType::BF16, bf16::MAX.to_f32(), |value| bf16::from_f32(value).to_le_bytes());
        check(DType::F16, f16::MAX.to_f32(), |value| f16::from_f32_const(value).to_le_bytes());
    }
}
