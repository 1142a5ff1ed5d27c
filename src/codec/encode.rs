//! Rounds values into a type, once, and counts those that do not fit.

use super::narrow::{self, E8M0_LARGEST, E8M0_NAN};
use super::{Element, Encoding, Number, PIECE, fields, quantize};
use crate::compute::simd::vectorized;
use crate::dtype::{DType, Kind, Minifloat, Specials};

/// A float below this magnitude is rounded through I64, which is faster. A larger one is already an integer.
const WITHIN_I64: f64 = 1e18;

/// What becomes of a value past the range of its new type.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Overflow {
    /// The largest finite value.
    Saturate,
    /// Infinity, in the types that have one.
    Inf,
}

/// Counts of the values that the target type cannot represent.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Unrepresentable {
    pub overflow: u64,
    /// The number of NaNs, if the type has no NaN.
    pub nan: u64,
}

impl std::ops::AddAssign for Unrepresentable {
    fn add_assign(&mut self, other: Self) {
        self.overflow += other.overflow;
        self.nan += other.nan;
    }
}

pub fn can_encode(dtype: DType) -> bool {
    !dtype.is_block() || quantize::limit(dtype).is_some()
}

/// The largest magnitude that `dtype` holds.
pub fn largest(dtype: DType) -> f64 {
    match dtype.kind() {
        Kind::Narrow(format) => narrow::Decoder::new(format).value(format.max_code()).into(),
        Kind::PowerOfTwo => narrow::power_of_two(E8M0_LARGEST).into(),
        Kind::Block => quantize::limit(dtype).unwrap_or(f32::MAX).into(),
        Kind::Native if dtype == DType::F64 => f64::MAX,
        Kind::Native | Kind::Complex => f32::MAX.into(),
        Kind::Bool | Kind::Signed | Kind::Unsigned => dtype.integer_range().unwrap_or_default().1 as f64,
    }
}

/// Encodes whole blocks of `values` into `out`, little-endian. What `out` held does not matter.
pub fn encode<T: Element>(to: Encoding, values: &[T], overflow: Overflow, out: &mut [u8]) -> Unrepresentable {
    encode_weighted(to, values, None, overflow, out)
}

/// As [`encode`]. A block type chooses its scales so that the error of each value counts by its
/// `importance`, which must be positive and finite.
pub fn encode_weighted<T: Element>(
    to: Encoding,
    values: &[T],
    importance: Option<&[f32]>,
    overflow: Overflow,
    out: &mut [u8],
) -> Unrepresentable {
    let dtype = to.dtype;
    if dtype.is_sub_byte() && !to.spread {
        return packed_fields(to, values, overflow, out);
    }
    match (dtype.kind(), T::singles(values)) {
        (Kind::Native | Kind::Complex, _) => natives(dtype, values, overflow, out),
        (Kind::Bool | Kind::Signed | Kind::Unsigned, _) => integers(dtype, values, out),
        (Kind::Block, Some(singles)) => quantize::encode(dtype, singles, importance, out),
        (Kind::PowerOfTwo, Some(singles)) => powers_of_two(singles, out),
        (Kind::Narrow(format), Some(singles)) if dtype.bits() == 16 => {
            vectorized!(_ => narrows::<2>(format, singles, overflow, out))
        }
        (Kind::Narrow(format), Some(singles)) => {
            vectorized!(_ => narrows::<1>(format, singles, overflow, out))
        }
        (_, None) => through_singles(to, values, importance, overflow, out),
    }
}

/// Encodes a packed sub-byte type by first encoding each value into a byte of its own.
fn packed_fields<T: Element>(
    to: Encoding,
    values: &[T],
    overflow: Overflow,
    out: &mut [u8],
) -> Unrepresentable {
    let mut unrepresentable = Unrepresentable::default();
    let mut codes = [0; PIECE];
    for (values, out) in values.chunks(PIECE).zip(out.chunks_mut(to.bytes_for(PIECE as u64) as usize)) {
        let codes = &mut codes[..values.len()];
        unrepresentable += encode(Encoding { spread: true, ..to }, values, overflow, codes);
        fields::pack(codes, to.dtype.bits(), out);
    }
    unrepresentable
}

/// Encodes wide values with an encoder that takes F32, without rounding twice.
fn through_singles<T: Element>(
    to: Encoding,
    values: &[T],
    importance: Option<&[f32]>,
    overflow: Overflow,
    out: &mut [u8],
) -> Unrepresentable {
    let mut unrepresentable = Unrepresentable::default();
    let mut singles = [0.0; PIECE];
    let pieces = values.chunks(PIECE).zip(out.chunks_mut(to.bytes_for(PIECE as u64) as usize));
    for (index, (values, out)) in pieces.enumerate() {
        for (single, &value) in singles.iter_mut().zip(values) {
            *single = rounded_to_odd(value);
        }
        let importance = importance.map(|all| &all[index * PIECE..][..values.len()]);
        unrepresentable += encode_weighted::<f32>(to, &singles[..values.len()], importance, overflow, out);
    }
    unrepresentable
}

/// Converts `value` to F32 with round-to-odd: an inexact result gets an odd last bit. Rounding that result to a
/// narrower type equals rounding `value` directly.
fn rounded_to_odd<T: Element>(value: T) -> f32 {
    let nearest = f32::from_number(value.to_number());
    let excess = value.to_number().minus(Number::Double(nearest.into())).to_f64();
    if excess == 0.0 || !value.to_f64().is_finite() {
        return nearest;
    }
    let rounded_away = excess.is_sign_negative() != nearest.is_sign_negative();
    f32::from_bits((nearest.to_bits() - u32::from(rounded_away)) | 1)
}

#[inline(always)]
fn narrows<const BYTES: usize>(
    format: Minifloat,
    values: &[f32],
    overflow: Overflow,
    out: &mut [u8],
) -> Unrepresentable {
    let top = format.max_code();
    let sign = format.sign_bit();
    let has_infinity = format.specials == Specials::Ieee;
    let signed_zero = format.specials != Specials::NanAtNegativeZero;
    let too_large = top + u32::from(has_infinity && overflow == Overflow::Inf);
    let nan_code = format.nan_code().unwrap_or(0);
    let mut overflows = 0u32;
    let mut nans = 0u32;
    for (slot, &x) in out.as_chunks_mut::<BYTES>().0.iter_mut().zip(values) {
        let nearest = narrow::nearest_magnitude(format, x);
        let stays_infinite = has_infinity & x.is_infinite();
        let past = nearest > top;
        overflows += u32::from(past & !stays_infinite & !x.is_nan());
        nans += u32::from(x.is_nan());
        let magnitude = if past { too_large } else { nearest };
        let magnitude = if stays_infinite { top + 1 } else { magnitude };
        let magnitude = if x.is_nan() { nan_code } else { magnitude };
        let negative = x.is_sign_negative() & (signed_zero | (magnitude != 0));
        let code = magnitude | if negative { sign } else { 0 };
        slot.copy_from_slice(&code.to_le_bytes()[..BYTES]);
    }
    Unrepresentable {
        overflow: overflows.into(),
        nan: if format.nan_code().is_some() { 0 } else { nans.into() },
    }
}

/// Encodes E8M0. It has no sign and no zero, so anything below its smallest value also counts as an overflow.
fn powers_of_two(values: &[f32], out: &mut [u8]) -> Unrepresentable {
    const MANTISSA_BITS: u32 = f64::MANTISSA_DIGITS - 1;
    /// E8M0 has the bias of F32.
    const EXTRA_BIAS: i64 = (f64::MAX_EXP - f32::MAX_EXP) as i64;
    let mut unrepresentable = Unrepresentable::default();
    for (slot, &x) in out.iter_mut().zip(values) {
        // Half of the mantissa's range carries into the exponent, which rounds it.
        let exponent = (f64::from(x).abs().to_bits() + (1 << (MANTISSA_BITS - 1))) >> MANTISSA_BITS;
        let code = if x > 0.0 { exponent as i64 - EXTRA_BIAS } else { -1 };
        let held = code.clamp(0, E8M0_LARGEST.into());
        unrepresentable.overflow += u64::from(!x.is_nan() && held != code);
        *slot = if x.is_nan() { E8M0_NAN } else { held as u8 };
    }
    unrepresentable
}

fn natives<T: Element>(dtype: DType, values: &[T], overflow: Overflow, out: &mut [u8]) -> Unrepresentable {
    let mut unrepresentable = Unrepresentable::default();
    let mut single = |value: T| {
        let nearest = f32::from_number(value.to_number());
        let overflowed = nearest.is_infinite() & value.to_f64().is_finite();
        unrepresentable.overflow += u64::from(overflowed);
        if overflowed && overflow == Overflow::Saturate { f32::MAX.copysign(nearest) } else { nearest }
    };
    match dtype {
        DType::F32 => store(values, out, |value| single(value).to_le_bytes()),
        DType::F64 => store(values, out, |value| value.to_f64().to_le_bytes()),
        _ => store(values, out, |value| {
            let (real, imaginary) = match value.to_number() {
                Number::Complex(real, imaginary) => (real, imaginary),
                _ => (single(value), 0.0),
            };
            (u64::from(imaginary.to_bits()) << 32 | u64::from(real.to_bits())).to_le_bytes()
        }),
    }
    unrepresentable
}

fn integers<T: Element>(dtype: DType, values: &[T], out: &mut [u8]) -> Unrepresentable {
    let (least, most) = dtype.integer_range().unwrap_or_default();
    let mask = u64::MAX >> (64 - dtype.bits());
    let mut unrepresentable = Unrepresentable::default();
    let mut code = |value: T| {
        unrepresentable.nan += u64::from(value.to_f64().is_nan());
        let nearest =
            if dtype == DType::BOOL { (value.to_f64() != 0.0).into() } else { nearest_integer(value) };
        unrepresentable.overflow += u64::from(nearest < least || nearest > most);
        nearest.clamp(least, most) as u64 & mask
    };
    match dtype.bits() {
        64 => store(values, out, |value| code(value).to_le_bytes()),
        32 => store(values, out, |value| (code(value) as u32).to_le_bytes()),
        16 => store(values, out, |value| (code(value) as u16).to_le_bytes()),
        _ => store(values, out, |value| [code(value) as u8]),
    }
    unrepresentable
}

#[inline(always)]
fn nearest_integer<T: Element>(value: T) -> i128 {
    if let Number::Integer(whole) = value.to_number() {
        return whole;
    }
    let real = value.to_f64();
    if real.abs() < WITHIN_I64 { (real.round_ties_even() as i64).into() } else { real as i128 }
}

#[inline(always)]
fn store<T: Copy, const N: usize>(values: &[T], out: &mut [u8], mut word: impl FnMut(T) -> [u8; N]) {
    for (slot, &value) in out.as_chunks_mut().0.iter_mut().zip(values) {
        *slot = word(value);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_of_what_a_buffer_held_shows_in_the_codes() {
        // Blocks of zeros take special code paths, and an odd number of fields leaves a byte partly filled.
        let wavy = (0..3 * PIECE).map(|at| if at < PIECE { 0.0 } else { (at as f32 * 0.77).sin() * 7.0 });
        let values: Vec<f32> = wavy.collect();
        let importance = vec![1.0; values.len()];
        for &dtype in DType::ALL.iter().filter(|&&dtype| can_encode(dtype)) {
            let len = values.len() - if dtype.is_block() { dtype.block_len() } else { 1 };
            for importance in [None, Some(&importance[..len])] {
                let [over_zeros, over_ones] = [0, 0xff].map(|old| {
                    let mut out = vec![old; dtype.bytes_for(len as u64) as usize];
                    encode_weighted(dtype.into(), &values[..len], importance, Overflow::Saturate, &mut out);
                    out
                });
                assert_eq!(over_zeros, over_ones, "{dtype}");
            }
        }
    }
}
