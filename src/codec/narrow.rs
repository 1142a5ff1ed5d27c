//! Floats narrower than F32. The code has no branches, so that loops over it vectorize.

use super::decode::each;
use crate::dtype::{DType, Kind, Minifloat, Specials};
use crate::simd::vectorized;

/// The value of `code`; bits above its sign are ignored.
#[inline(always)]
pub(super) const fn value(format: Minifloat, code: u32) -> f32 {
    let sign = format.sign_bit();
    let magnitude = code & (sign - 1);
    let normal = (magnitude << (23 - format.mantissa_bits)) + (((127 - format.bias) as u32) << 23);
    let subnormal = (magnitude as i32 as f32 * format.smallest()).to_bits();
    let finite = if magnitude >> format.mantissa_bits == 0 { subnormal } else { normal };
    let infinite = matches!(format.specials, Specials::Ieee) & (magnitude == format.max_code() + 1);
    let special = if infinite { f32::INFINITY } else { f32::NAN }.to_bits();
    let unsigned = if magnitude > format.max_code() { special } else { finite };
    let nan = matches!(format.specials, Specials::NanAtNegativeZero) & (code == sign);
    if nan { f32::NAN } else { f32::from_bits(unsigned | (code & sign) << sign.leading_zeros()) }
}

#[inline(always)]
pub(super) fn power_of_two(code: u8) -> f32 {
    let bits = if code == 0 { 1 << 22 } else { u32::from(code) << 23 };
    if code == 255 { f32::NAN } else { f32::from_bits(bits) }
}

/// The unsigned code nearest to `|x|`, ties to even. It exceeds `max_code` when `x` is too large.
#[inline(always)]
pub(super) fn nearest_magnitude(format: Minifloat, x: f32) -> u32 {
    let (bits, dropped) = (x.abs().to_bits(), 23 - format.mantissa_bits);
    let rebiased = bits.wrapping_sub(((127 - format.bias) as u32) << 23);
    let normal = rebiased.wrapping_add((1 << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped;
    // The last place of `anchor` is one subnormal step, so adding to it rounds as we need.
    let anchor = format.smallest() * (1 << 23) as f32;
    let subnormal = (x.abs() + anchor).to_bits().wrapping_sub(anchor.to_bits());
    if bits < ((128 - format.bias) as u32) << 23 { subnormal } else { normal }
}

pub(super) fn decode_f16(bytes: &[u8], out: &mut [f32]) {
    const F16: Minifloat = match DType::F16.kind() {
        Kind::Narrow(format) => format,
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
    vectorized!(_ => each(bytes, out, #[inline(always)] |word| value(F16, u16::from_le_bytes(word).into())));
}

/// F16 is too common to leave the processor's own instruction unused.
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
