//! Caches the text of floats with few significant bits. Weights trained in 16 bits or fewer repeat a few thousand
//! values, and formatting them each time would take most of the time of an export.

use std::cell::RefCell;

use crate::codec::{Digits, Number};

/// F16 has the most mantissa bits of the narrow types.
const MANTISSA_BITS: u32 = 10;
/// The number of low mantissa bits of an F32 that are zero in a short float.
const UNUSED_BITS: u32 = f32::MANTISSA_DIGITS - 1 - MANTISSA_BITS;
/// The cache covers `EXPONENTS` exponents, starting at that of 2⁻²⁴.
const FIRST_EXPONENT: u32 = 127 - 24;
const EXPONENTS: u32 = 32;

/// The text of a value, with its length in the last byte. A length of 0 means that it is not cached yet.
type CachedText = [u8; 16];

pub struct ShortFloats(Vec<CachedText>);

pub fn is_short(value: f32) -> bool {
    value.to_bits().trailing_zeros() >= UNUSED_BITS
}

impl ShortFloats {
    /// Calls `work` with this thread's cache.
    pub fn with<T>(work: impl FnOnce(&mut Self) -> T) -> T {
        const ENTRIES: usize = (2 * EXPONENTS as usize) << MANTISSA_BITS;
        thread_local!(static TABLE: RefCell<ShortFloats> = ShortFloats(vec![[0; 16]; ENTRIES]).into());
        TABLE.with_borrow_mut(work)
    }

    /// Appends the text of `value`, which need not be a short float.
    #[inline(always)]
    pub fn write(&mut self, value: f32, text: &mut Vec<u8>) {
        let magnitude = (value.abs().to_bits() >> UNUSED_BITS).wrapping_sub(FIRST_EXPONENT << MANTISSA_BITS);
        let place = magnitude as usize * 2 + usize::from(value.is_sign_negative());
        match self.0.get_mut(place).filter(|_| is_short(value)) {
            Some(entry @ [.., 1..=15]) => {
                text.extend_from_slice(entry);
                text.truncate(text.len() - entry.len() + usize::from(entry[15]));
            }
            unknown => format_and_cache(value, unknown, text),
        }
    }
}

fn format_and_cache(value: f32, entry: Option<&mut CachedText>, text: &mut Vec<u8>) {
    let mut digits = Digits::default();
    let found = Number::Single(value).text(&mut digits).as_bytes();
    text.extend_from_slice(found);
    if let Some(entry) = entry.filter(|entry| found.len() < entry.len()) {
        entry[..found.len()].copy_from_slice(found);
        entry[15] = found.len() as u8;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_short_float_and_its_neighbour_read_back_when_new_and_when_remembered() {
        let values = (0..1u32 << 19).flat_map(|code| [0, 0, 1].map(|last| f32::from_bits(code << 13 | last)));
        ShortFloats::with(|table| {
            for value in values.filter(|value| !value.is_nan()) {
                let mut text = Vec::new();
                table.write(value, &mut text);
                assert_eq!(str::from_utf8(&text).unwrap().parse().map(f32::to_bits), Ok(value.to_bits()));
            }
        });
    }
}
