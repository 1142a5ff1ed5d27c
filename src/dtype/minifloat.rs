//! The bit layout of a float narrower than F32.

/// Which codes are not ordinary numbers.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Specials {
    /// The top exponent holds infinity and NaN.
    Ieee,
    /// Only the highest code of each sign is NaN.
    NanAtTop,
    /// The code of negative zero is the one NaN.
    NanAtNegativeZero,
    FiniteOnly,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Minifloat {
    pub exponent_bits: u32,
    pub mantissa_bits: u32,
    pub bias: i32,
    pub specials: Specials,
}

impl Minifloat {
    pub const fn sign_bit(self) -> u32 {
        1 << (self.exponent_bits + self.mantissa_bits)
    }

    /// Returns the code of the largest finite value.
    pub const fn max_code(self) -> u32 {
        match self.specials {
            Specials::Ieee => self.sign_bit() - (1 << self.mantissa_bits) - 1,
            Specials::NanAtTop => self.sign_bit() - 2,
            Specials::NanAtNegativeZero | Specials::FiniteOnly => self.sign_bit() - 1,
        }
    }

    pub const fn nan_code(self) -> Option<u32> {
        match self.specials {
            Specials::Ieee => Some(self.max_code() + 1 + (1 << (self.mantissa_bits - 1))),
            Specials::NanAtTop => Some(self.sign_bit() - 1),
            Specials::NanAtNegativeZero => Some(self.sign_bit()),
            Specials::FiniteOnly => None,
        }
    }

    /// Returns the smallest positive value, which is also the step between subnormals.
    pub const fn smallest(self) -> f32 {
        const F64_BIAS: i32 = f64::MAX_EXP - 1;
        let exponent = 1 - self.bias - self.mantissa_bits as i32;
        f64::from_bits(((exponent + F64_BIAS) as u64) << (f64::MANTISSA_DIGITS - 1)) as f32
    }
}
