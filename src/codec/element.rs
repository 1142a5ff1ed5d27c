//! The three types that values are read as: `f32`, `f64` and the exact [`Number`].

use std::fmt;
use std::ops::Sub;

use super::{Encoding, decode};
use crate::dtype::DType;

/// The narrowest [`Element`] that holds every value of a tensor.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Precision {
    Single,
    Double,
    Exact,
}

impl Precision {
    pub fn of(dtype: DType) -> Self {
        match dtype {
            DType::I64 | DType::U64 | DType::C64 => Self::Exact,
            DType::I32 | DType::U32 | DType::F64 => Self::Double,
            _ => Self::Single,
        }
    }
}

/// One value, exactly. It displays as the shortest text that reads back to it.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Number {
    Integer(i128),
    Single(f32),
    Double(f64),
    Complex(f32, f32),
}

impl Default for Number {
    fn default() -> Self {
        Self::Integer(0)
    }
}

/// A buffer for formatting one number.
#[derive(Default)]
pub struct Digits {
    float: zmij::Buffer,
    integer: itoa::Buffer,
    complex: String,
}

impl Number {
    /// Wraps `value`, which is one of the values of a tensor of `dtype`. The result is an integer if `dtype` is an
    /// integer type.
    pub fn real(dtype: DType, value: f64) -> Self {
        if dtype.is_integral() { Self::Integer(value as i128) } else { Self::Double(value) }
    }

    #[inline(always)]
    pub fn text(self, digits: &mut Digits) -> &str {
        match self {
            Self::Integer(value) => digits.integer.format(value),
            Self::Single(value) if !value.is_nan() => digits.float.format(value),
            Self::Double(value) if !value.is_nan() => digits.float.format(value),
            Self::Single(_) | Self::Double(_) => "nan",
            // The parentheses are NumPy's, and keep a spreadsheet from taking the cell for a formula.
            Self::Complex(real, imaginary) => {
                let sign = if imaginary.is_nan() || imaginary.is_sign_positive() { "+" } else { "" };
                digits.complex = format!("({}{sign}{}j)", Self::Single(real), Self::Single(imaginary));
                &digits.complex
            }
        }
    }
}

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(self.text(&mut Digits::default()))
    }
}

/// Floats below this have a whole part that I128 holds, with room to subtract.
const WITHIN_I128: f64 = 1e30;

/// Returns `a - b`, except that equal infinities give zero instead of NaN.
#[inline(always)]
fn gap<F: PartialEq + Default + Sub<Output = F>>(a: F, b: F) -> F {
    if a == b { F::default() } else { a - b }
}

pub trait Element: Copy + Default + Send + Sync + 'static {
    /// Whether [`Self::to_f64`] loses nothing.
    const IS_REAL: bool = true;

    fn from_number(number: Number) -> Self;

    fn to_number(self) -> Number;

    /// Converts the value to `f64`. A complex value gives its magnitude.
    fn to_f64(self) -> f64;

    #[inline(always)]
    fn is_zero(self) -> bool {
        self.to_f64() == 0.0
    }

    /// Returns the slice itself if `Self` is `f32`, which lets the common case skip a copy.
    fn as_singles(_: &mut [Self]) -> Option<&mut [f32]> {
        None
    }

    fn singles(_: &[Self]) -> Option<&[f32]> {
        None
    }

    fn doubles(_: &[Self]) -> Option<&[f64]> {
        None
    }

    #[inline(always)]
    fn minus(self, other: Self) -> Self {
        Self::from_number(match (self.to_number(), other.to_number()) {
            (Number::Integer(a), Number::Integer(b)) => Number::Integer(a - b),
            (Number::Single(a), Number::Single(b)) => Number::Single(gap(a, b)),
            (Number::Complex(a, ai), Number::Complex(b, bi)) => Number::Complex(gap(a, b), gap(ai, bi)),
            (Number::Complex(a, ai), b) => Number::Complex(gap(a, b.to_f64() as f32), ai),
            (a, Number::Complex(b, bi)) => Number::Complex(gap(a.to_f64() as f32, b), -bi),
            // A large integer may not be exact in F64, so subtract the integer parts first and the fraction afterwards.
            (Number::Integer(a), b) if b.to_f64().abs() < WITHIN_I128 => {
                Number::Double((a - b.to_f64() as i128) as f64 - b.to_f64().fract())
            }
            (a, Number::Integer(b)) if a.to_f64().abs() < WITHIN_I128 => {
                Number::Double((a.to_f64() as i128 - b) as f64 + a.to_f64().fract())
            }
            (a, b) => Number::Double(gap(a.to_f64(), b.to_f64())),
        })
    }

    /// Decodes little-endian `bytes`, which hold exactly the values of `out`.
    fn decode(encoding: Encoding, bytes: &[u8], out: &mut [Self]) {
        let dtype = encoding.dtype;
        if Precision::of(dtype) > Precision::Single {
            return decode::wide(dtype, bytes, out);
        }
        if let Some(singles) = Self::as_singles(out) {
            return decode::singles(encoding, bytes, singles);
        }
        const PIECE: usize = 256;
        let mut singles = [0.0; PIECE];
        let integral = dtype.is_integral();
        for (bytes, out) in bytes.chunks(encoding.bytes_for(PIECE as u64) as usize).zip(out.chunks_mut(PIECE))
        {
            decode::singles(encoding, bytes, &mut singles[..out.len()]);
            for (slot, &value) in out.iter_mut().zip(&singles) {
                let number =
                    if integral { Number::Integer((value as i32).into()) } else { Number::Single(value) };
                *slot = Self::from_number(number);
            }
        }
    }
}

impl Element for Number {
    const IS_REAL: bool = false;

    #[inline(always)]
    fn from_number(number: Number) -> Self {
        number
    }

    #[inline(always)]
    fn to_number(self) -> Number {
        self
    }

    #[inline(always)]
    fn to_f64(self) -> f64 {
        match self {
            // The 64-bit conversion is one instruction; the 128-bit one is a call.
            Self::Integer(value) => i64::try_from(value).map_or_else(|_| value as f64, |value| value as f64),
            Self::Single(value) => value.into(),
            Self::Double(value) => value,
            Self::Complex(real, imaginary) => (f64::from(real).powi(2) + f64::from(imaginary).powi(2)).sqrt(),
        }
    }
}

impl Element for f64 {
    #[inline(always)]
    fn from_number(number: Number) -> Self {
        number.to_f64()
    }

    #[inline(always)]
    fn to_number(self) -> Number {
        Number::Double(self)
    }

    #[inline(always)]
    fn to_f64(self) -> f64 {
        self
    }

    fn doubles(values: &[Self]) -> Option<&[f64]> {
        Some(values)
    }
}

impl Element for f32 {
    #[inline(always)]
    fn from_number(number: Number) -> Self {
        match number {
            Number::Integer(value) => value as f32,
            Number::Single(value) => value,
            other => other.to_f64() as f32,
        }
    }

    #[inline(always)]
    fn to_number(self) -> Number {
        Number::Single(self)
    }

    #[inline(always)]
    fn to_f64(self) -> f64 {
        self.into()
    }

    #[inline(always)]
    fn is_zero(self) -> bool {
        self == 0.0
    }

    fn as_singles(values: &mut [Self]) -> Option<&mut [f32]> {
        Some(values)
    }

    fn singles(values: &[Self]) -> Option<&[f32]> {
        Some(values)
    }
}
