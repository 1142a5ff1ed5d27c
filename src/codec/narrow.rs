//! Floats narrower than F32. The code has no branches, so that loops over it vectorize.

use crate::compute::simd::vectorized;
use crate::dtype::{DType, Kind, Minifloat, Specials};

pub(super) const E8M0_LARGEST: u8 = 254;
pub(super) const E8M0_NAN: u8 = 255;

/// The constants for decoding one format. They are computed before the loop, so that the loop vectorizes.
#[derive(Clone, Copy)]
pub(super) struct Decoder {
    sign: u32,
    least_normal: u32,
    max_code: u32,
    /// This and `lone_nan` are `u32::MAX`, which matches no code, if the format has no such value.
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

    /// Returns the value of `code`. Bits above its sign bit are ignored.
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

/// Returns the unsigned code nearest to `|x|`, with ties to even. It exceeds `max_code` when `x` is too large.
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
    let (bytes, out) = match crate::compute::simd::LEVEL.as_avx2() {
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

/// Decodes F16 with the F16C instructions, since the type is so common.
#[cfg(target_arch = "x86_64")]
mod f16c {
    use std::arch::x86_64::_mm256_cvtph_ps;

    fearless_simd::kernel!(
        /// Decodes all whole groups of eight.
        pub(super) fn decode(_avx2: Avx2, bytes: &[u8], out: &mut [f32]) {
            for (singles, &halves) in out.as_chunks_mut::<8>().0.iter_mut().zip(bytes.as_chunks::<16>().0) {
                *singles = bytemuck::cast(_mm256_cvtph_ps(bytemuck::cast(halves)));
            }
        }
    );
}
