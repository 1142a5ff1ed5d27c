//! Decodes the types that have no blocks, and passes block types on to `blocks`.

use super::{Element, Encoding, Number, PIECE, blocks, fields, narrow};
use crate::compute::simd::{Bf16Word, Word, vectorized};
use crate::dtype::{DType, Kind};

/// Applies `value` to each `N`-byte word.
#[inline(always)]
fn each_word<const N: usize, T>(bytes: &[u8], out: &mut [T], value: impl Fn([u8; N]) -> T) {
    for (slot, &word) in out.iter_mut().zip(bytes.as_chunks().0) {
        *slot = value(word);
    }
}

/// Decodes the types with values that F32 cannot hold exactly.
pub(super) fn wide<T: Element>(dtype: DType, bytes: &[u8], out: &mut [T]) {
    let integer = |value: i128| T::from_number(Number::Integer(value));
    match dtype {
        DType::I32 => each_word(bytes, out, |word| integer(i32::from_le_bytes(word).into())),
        DType::U32 => each_word(bytes, out, |word| integer(u32::from_le_bytes(word).into())),
        DType::I64 => each_word(bytes, out, |word| integer(i64::from_le_bytes(word).into())),
        DType::U64 => each_word(bytes, out, |word| integer(u64::from_le_bytes(word).into())),
        DType::C64 => each_word(bytes, out, |word| {
            let pair = u64::from_le_bytes(word);
            T::from_number(Number::Complex(f32::from_bits(pair as u32), f32::from_bits((pair >> 32) as u32)))
        }),
        _ => each_word(bytes, out, |word| T::from_number(Number::Double(f64::from_le_bytes(word)))),
    }
}

/// Decodes the types whose values are all exact in F32.
pub(super) fn singles(encoding: Encoding, bytes: &[u8], out: &mut [f32]) {
    let dtype = encoding.dtype;
    if dtype == DType::F16 {
        narrow::decode_f16(bytes, out);
    } else if dtype.is_block() {
        blocks::decode(dtype, bytes, out);
    } else if dtype.is_sub_byte() && !encoding.spread {
        packed_fields(encoding, bytes, out);
    } else {
        vectorized!(_ => words(dtype, bytes, out));
    }
}

/// Decodes a packed sub-byte type by first unpacking each value into a byte of its own.
fn packed_fields(encoding: Encoding, bytes: &[u8], out: &mut [f32]) {
    let mut codes = [0; PIECE];
    for (bytes, out) in bytes.chunks(encoding.bytes_for(PIECE as u64) as usize).zip(out.chunks_mut(PIECE)) {
        let codes = &mut codes[..out.len()];
        fields::unpack(bytes, encoding.dtype.bits(), codes);
        singles(Encoding { spread: true, ..encoding }, codes, out);
    }
}

#[inline(always)]
fn words(dtype: DType, bytes: &[u8], out: &mut [f32]) {
    let unused = 32 - dtype.bits();
    match (dtype, dtype.kind()) {
        (DType::F32, _) => each_word(bytes, out, f32::from_le_bytes),
        (DType::BF16, _) => each_word(bytes, out, Bf16Word::value),
        (DType::I16, _) => each_word(bytes, out, |word| i16::from_le_bytes(word).into()),
        (DType::U16, _) => each_word(bytes, out, |word| u16::from_le_bytes(word).into()),
        (_, Kind::Narrow(format)) => {
            let decoder = narrow::Decoder::new(format);
            for (slot, &code) in out.iter_mut().zip(bytes) {
                *slot = decoder.value(code.into());
            }
        }
        (_, Kind::PowerOfTwo) => each_word(bytes, out, |[code]| narrow::power_of_two(code)),
        (_, Kind::Bool) => each_word(bytes, out, |[code]| (code != 0).into()),
        (_, Kind::Signed) => each_word(bytes, out, |[code]| (i32::from(code) << unused >> unused) as f32),
        _ => each_word(bytes, out, |[code]| (u32::from(code) << unused >> unused) as i32 as f32),
    }
}
