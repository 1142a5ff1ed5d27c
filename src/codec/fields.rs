//! Walks stored bytes: as whole words, or as fields of 1 to 8 bits in a stream filled from the least
//! significant bit.

use crate::compute::simd::vectorized;

/// Changes the byte order of each word of `width` bytes.
pub(super) fn reverse_words(bytes: &mut [u8], width: usize) {
    for word in bytes.chunks_exact_mut(width) {
        word.reverse();
    }
}

/// Fills `codes` from the start of `bytes`. Missing bytes read as zero.
pub fn unpack(bytes: &[u8], bits: u32, codes: &mut [u8]) {
    vectorized!(_ => match bits {
        1 => unpack_groups::<1>(bytes, codes),
        2 => unpack_groups::<2>(bytes, codes),
        3 => unpack_groups::<3>(bytes, codes),
        4 => unpack_groups::<4>(bytes, codes),
        5 => unpack_groups::<5>(bytes, codes),
        6 => unpack_groups::<6>(bytes, codes),
        7 => unpack_groups::<7>(bytes, codes),
        _ => unpack_groups::<8>(bytes, codes),
    })
}

/// Eight fields of `BITS` bits take `BITS` bytes.
#[inline(always)]
fn unpack_groups<const BITS: usize>(bytes: &[u8], codes: &mut [u8]) {
    let whole = (bytes.len() / BITS).min(codes.len() / 8);
    let (body, tail) = codes.split_at_mut(whole * 8);
    for (eight, group) in body.as_chunks_mut().0.iter_mut().zip(bytes.as_chunks::<BITS>().0) {
        *eight = spread::<BITS>(group);
    }
    let last_group = &bytes[whole * BITS..bytes.len().min((whole + 1) * BITS)];
    for (slot, code) in tail.iter_mut().zip(spread::<BITS>(last_group)) {
        *slot = code;
    }
}

/// Moves eight fields into a byte each, by halves, quarters and eighths.
#[inline(always)]
fn spread<const BITS: usize>(group: &[u8]) -> [u8; 8] {
    let mut padded = [0; 8];
    padded[..group.len()].copy_from_slice(group);
    let mut word = u64::from_le_bytes(padded);
    for (fields, repeat) in [(4, 1), (2, 0x1_0000_0001), (1, 0x1_0001_0001_0001)] {
        let mask = ((1 << (fields * BITS)) - 1) * repeat;
        word = word & mask | (word >> (fields * BITS) & mask) << (fields * 8);
    }
    word.to_le_bytes()
}

/// The reverse of [`unpack`].
pub fn pack(codes: &[u8], bits: u32, bytes: &mut [u8]) {
    for (eight, group) in codes.chunks(8).zip(bytes.chunks_mut(bits as usize)) {
        let word =
            eight.iter().rev().fold(0, |word, &code| word << bits | u64::from(code) & ((1 << bits) - 1));
        group.copy_from_slice(&word.to_le_bytes()[..group.len()]);
    }
}
