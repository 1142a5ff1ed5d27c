//! The number that a text starts with, correctly rounded.
//!
//! A general parser spends most of its time on mispredicted branches, for the sign and the count of digits. So the
//! usual form, such as `-0.0123456`, is read without them, and every other is left to `fast_float2`.

/// Any integer of this many digits is exact in F64, as are the powers of ten that scale it.
const EXACT_DIGITS: usize = 15;
const POWERS_OF_TEN: [u64; EXACT_DIGITS + 1] = {
    let mut powers = [1; EXACT_DIGITS + 1];
    let mut exponent = 1;
    while exponent <= EXACT_DIGITS {
        powers[exponent] = powers[exponent - 1] * 10;
        exponent += 1;
    }
    powers
};
/// Multiplying a byte by this repeats it through a word.
const EACH_BYTE: u64 = u64::MAX / 255;

/// Parses the F64 that `text` starts with. Returns the number and the length of its text in bytes.
#[inline(always)]
pub(super) fn leading_double(text: &[u8]) -> Option<(f64, usize)> {
    parse_common_form(text).or_else(|| fast_float2::parse_partial(text).ok())
}

/// Parses the F32 that `text` starts with. Returns the number and the length of its text in bytes.
#[inline(always)]
pub(super) fn leading_single(text: &[u8]) -> Option<(f32, usize)> {
    const DROPPED_BITS: u32 = f64::MANTISSA_DIGITS - f32::MANTISSA_DIGITS;
    // Rounding twice is only wrong when the first lands exactly between two F32 values.
    if let Some((value, len)) = parse_common_form(text)
        && value.to_bits().trailing_zeros() != DROPPED_BITS - 1
    {
        return Some((value as f32, len));
    }
    fast_float2::parse_partial(text).ok()
}

/// Parses the common form quickly: a few digits with a decimal point and no exponent. Returns the number and its
/// length.
#[inline(always)]
fn parse_common_form(text: &[u8]) -> Option<(f64, usize)> {
    let text: &[u8; 32] = text.first_chunk()?;
    let sign = usize::from(text[0] == b'-');
    let mut point = sign;
    let mut whole = 0;
    while point < 8 && text[point].is_ascii_digit() {
        whole = whole * 10 + u64::from(text[point] - b'0');
        point += 1;
    }
    if point == sign || text[point] != b'.' {
        return None;
    }
    let early = leading_digits(&text[point + 1..]);
    let late = leading_digits(&text[point + 9..]);
    let late = std::hint::select_unpredictable(early.1 == 8, late, (0, 0));
    let decimals = early.1 + late.1;
    let len = point + 1 + decimals;
    if point - sign + decimals > EXACT_DIGITS || text[len].eq_ignore_ascii_case(&b'e') {
        return None;
    }
    let digits = whole * POWERS_OF_TEN[decimals] + early.0 * POWERS_OF_TEN[late.1] + late.0;
    let magnitude = digits as i64 as f64 / POWERS_OF_TEN[decimals] as i64 as f64;
    Some((f64::from_bits(magnitude.to_bits() | (sign as u64) << 63), len))
}

/// Returns the value and the count of the digits, up to eight, that `text` starts with.
#[inline(always)]
fn leading_digits(text: &[u8]) -> (u64, usize) {
    let word =
        text.first_chunk().map_or(0, |&bytes| u64::from_le_bytes(bytes)) ^ (u64::from(b'0') * EACH_BYTE);
    // A byte above 9 has its top bit set, before or after this addition.
    let not_digits = (word | word.wrapping_add(0x76 * EACH_BYTE)) & (0x80 * EACH_BYTE);
    let count = not_digits.trailing_zeros() / 8;
    // Neighbours are joined into numbers of two digits, then four, then eight.
    let ones = word.unbounded_shl(64 - 8 * count);
    let twos = (ones * 10 + (ones >> 8)) & 0x00ff_00ff_00ff_00ff;
    let fours = (twos * 100 + (twos >> 16)) & 0x0000_ffff_0000_ffff;
    ((fours.wrapping_mul(10_000) + (fours >> 32)) & 0xffff_ffff, count as usize)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    fn assert_as_standard(number: &str) {
        let text = format!("{number},{}", "7".repeat(40));
        let (single, double) =
            (leading_single(text.as_bytes()).unwrap(), leading_double(text.as_bytes()).unwrap());
        assert_eq!((single.0.to_bits(), single.1), (number.parse::<f32>().unwrap().to_bits(), number.len()));
        assert_eq!((double.0.to_bits(), double.1), (number.parse::<f64>().unwrap().to_bits(), number.len()));
    }

    #[test]
    fn unusual_forms_and_ties_are_read_as_the_standard_library_reads_them() {
        for number in
            ["-0.0", "1.", ".5", "1.5E-3", "12345678.5", "8388608.5", "4194304.25000001", "+1.5", "-inf"]
        {
            assert_as_standard(number);
        }
    }

    proptest! {
        #![proptest_config(Config {
            cases: 5000,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..Config::default()
        })]

        #[test]
        fn any_decimal_is_read_as_the_standard_library_reads_it(
            value in -1.0..1.0f64,
            exponent in -4..9,
            decimals in 0..19usize,
        ) {
            assert_as_standard(&format!("{:.decimals$}", value * 10f64.powi(exponent)));
        }
    }
}
