//! The table of element types: names, ggml ids and block sizes.

pub mod forks;
mod minifloat;

use std::fmt;
use std::str::FromStr;

pub use minifloat::{Minifloat, Specials};

use crate::error::{Error, bail};

/// What the bits of a type mean.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Kind {
    Bool,
    Signed,
    Unsigned,
    /// F32 and F64, which the processor has.
    Native,
    Narrow(Minifloat),
    /// E8M0: an exponent alone.
    PowerOfTwo,
    Complex,
    /// Codes that share scales.
    Block,
}

const fn narrow(exponent_bits: u32, mantissa_bits: u32, bias: i32, specials: Specials) -> Kind {
    Kind::Narrow(Minifloat { exponent_bits, mantissa_bits, bias, specials })
}

struct TypeRow {
    name: &'static str,
    block_len: u16,
    block_bytes: u16,
    ggml_id: Option<u32>,
    kind: Kind,
}

macro_rules! dtypes {
    ($($name:ident: $len:literal in $bytes:literal, $ggml:expr, $kind:expr;)*) => {
        /// An element type, named as in files. Safetensors files store their tensors in the reverse of this order.
        #[allow(non_camel_case_types, clippy::upper_case_acronyms)]
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub enum DType { $($name),* }

        impl DType {
            pub const ALL: &[Self] = &[$(Self::$name),*];

            /// Returns the type with exactly this name.
            pub fn named(name: &str) -> Option<Self> {
                match name { $(stringify!($name) => Some(Self::$name),)* _ => None }
            }
        }

        const TABLE: &[TypeRow] = {
            use {Kind::*, Specials::*};
            &[$(TypeRow {
                name: stringify!($name),
                block_len: $len,
                block_bytes: $bytes,
                ggml_id: $ggml,
                kind: $kind,
            }),*]
        };
    };
}

dtypes! {
    I1: 8 in 1, None, Signed;
    U1: 8 in 1, None, Unsigned;
    I2: 4 in 1, None, Signed;
    U2: 4 in 1, None, Unsigned;
    I4: 2 in 1, None, Signed;
    U4: 2 in 1, None, Unsigned;
    F8_E3M4: 1 in 1, None, narrow(3, 4, 3, Ieee);
    F8_E4M3B11FNUZ: 1 in 1, None, narrow(4, 3, 11, NanAtNegativeZero);
    F8_E8M0FNU: 1 in 1, None, PowerOfTwo;

    BOOL: 1 in 1, None, Bool;
    F4: 2 in 1, None, narrow(2, 1, 1, FiniteOnly);
    F6_E2M3: 4 in 3, None, narrow(2, 3, 1, FiniteOnly);
    F6_E3M2: 4 in 3, None, narrow(3, 2, 3, FiniteOnly);
    U8: 1 in 1, None, Unsigned;
    I8: 1 in 1, Some(24), Signed;
    F8_E5M2: 1 in 1, None, narrow(5, 2, 15, Ieee);
    F8_E4M3: 1 in 1, Some(43), narrow(4, 3, 7, NanAtTop);
    F8_E8M0: 1 in 1, None, PowerOfTwo;
    F8_E4M3FNUZ: 1 in 1, None, narrow(4, 3, 8, NanAtNegativeZero);
    F8_E5M2FNUZ: 1 in 1, None, narrow(5, 2, 16, NanAtNegativeZero);
    I16: 1 in 2, Some(25), Signed;
    U16: 1 in 2, None, Unsigned;
    F16: 1 in 2, Some(1), narrow(5, 10, 15, Ieee);
    BF16: 1 in 2, Some(30), narrow(8, 7, 127, Ieee);
    I32: 1 in 4, Some(26), Signed;
    U32: 1 in 4, None, Unsigned;
    F32: 1 in 4, Some(0), Native;
    C64: 1 in 8, None, Complex;
    F64: 1 in 8, Some(28), Native;
    I64: 1 in 8, Some(27), Signed;
    U64: 1 in 8, None, Unsigned;

    Q8_0: 32 in 34, Some(8), Block;
    Q8_1: 32 in 36, Some(9), Block;
    Q8_K: 256 in 292, Some(15), Block;
    Q6_K: 256 in 210, Some(14), Block;
    Q5_1: 32 in 24, Some(7), Block;
    Q5_K: 256 in 176, Some(13), Block;
    Q5_0: 32 in 22, Some(6), Block;
    Q4_1: 32 in 20, Some(3), Block;
    Q4_K: 256 in 144, Some(12), Block;
    Q4_0: 32 in 18, Some(2), Block;
    Q3_K: 256 in 110, Some(11), Block;
    Q2_K: 256 in 84, Some(10), Block;
    Q2_0: 64 in 18, Some(42), Block;
    Q1_0: 128 in 18, Some(41), Block;
    IQ4_NL: 32 in 18, Some(20), Block;
    IQ4_XS: 256 in 136, Some(23), Block;
    IQ3_S: 256 in 110, Some(21), Block;
    IQ3_XXS: 256 in 98, Some(18), Block;
    IQ2_S: 256 in 82, Some(22), Block;
    IQ2_XS: 256 in 74, Some(17), Block;
    IQ2_XXS: 256 in 66, Some(16), Block;
    IQ1_M: 256 in 56, Some(29), Block;
    IQ1_S: 256 in 50, Some(19), Block;
    TQ2_0: 256 in 66, Some(35), Block;
    TQ1_0: 256 in 54, Some(34), Block;
    MXFP4: 32 in 17, Some(39), Block;
    NVFP4: 64 in 36, Some(40), Block;
}

/// The most values in a block of any type.
pub const MAX_BLOCK_LEN: usize = 256;

impl DType {
    const fn row(self) -> &'static TypeRow {
        &TABLE[self as usize]
    }

    pub const fn name(self) -> &'static str {
        self.row().name
    }

    /// Returns the number of values in a block, the smallest group that fills a whole number of bytes.
    pub const fn block_len(self) -> usize {
        self.row().block_len as usize
    }

    pub const fn block_bytes(self) -> usize {
        self.row().block_bytes as usize
    }

    pub const fn kind(self) -> Kind {
        self.row().kind
    }

    pub const fn ggml_id(self) -> Option<u32> {
        self.row().ggml_id
    }

    pub fn from_ggml_id(id: u32) -> Option<Self> {
        Self::ALL.iter().copied().find(|dtype| dtype.ggml_id() == Some(id))
    }

    /// Returns the bits per value, rounded down. For block types, see [`Self::bits_per_weight`].
    pub const fn bits(self) -> u32 {
        (self.block_bytes() * 8 / self.block_len()) as u32
    }

    pub fn bits_per_weight(self) -> f64 {
        (self.block_bytes() * 8) as f64 / self.block_len() as f64
    }

    /// Returns the size in bytes of `elements` values, rounded up to a whole byte.
    pub fn bytes_for(self, elements: u64) -> u64 {
        (u128::from(elements) * self.block_bytes() as u128).div_ceil(self.block_len() as u128) as u64
    }

    pub fn is_k_quant(self) -> bool {
        matches!(self, Self::Q2_K | Self::Q3_K | Self::Q4_K | Self::Q5_K | Self::Q6_K | Self::Q8_K)
    }

    /// Returns whether ggml computes with weights of this type as they are stored.
    pub fn runs_in_ggml(self) -> bool {
        self.is_block() || matches!(self, Self::F32 | Self::F16 | Self::BF16)
    }

    pub fn is_block(self) -> bool {
        self.kind() == Kind::Block
    }

    /// Returns whether each row of `shape` is a whole number of blocks. Always true for a type that is not a block
    /// type.
    pub fn fits_rows(self, shape: &[u64]) -> bool {
        !self.is_block() || shape.last().is_some_and(|row| row.is_multiple_of(self.block_len() as u64))
    }

    /// Returns whether this is an integer type or BOOL.
    pub fn is_integral(self) -> bool {
        matches!(self.kind(), Kind::Bool | Kind::Signed | Kind::Unsigned)
    }

    pub fn is_sub_byte(self) -> bool {
        !self.is_block() && self.block_len() > 1
    }

    /// Returns whether only the Tenzr library, and not the safetensors one, knows this name.
    pub fn is_tenzr_only(self) -> bool {
        self < Self::BOOL
    }

    /// Returns the least and greatest value of an integral type.
    pub fn integer_range(self) -> Option<(i128, i128)> {
        match self.kind() {
            Kind::Bool => Some((0, 1)),
            Kind::Signed => Some((-(1 << (self.bits() - 1)), (1 << (self.bits() - 1)) - 1)),
            Kind::Unsigned => Some((0, (1 << self.bits()) - 1)),
            Kind::Native | Kind::Narrow(_) | Kind::PowerOfTwo | Kind::Complex | Kind::Block => None,
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(self.name())
    }
}

impl serde::Serialize for DType {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

/// Accepts any case, and the names that PyTorch, NumPy and ml_dtypes use.
impl FromStr for DType {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let upper = text.trim().to_uppercase().replace('-', "_");
        let name = own_spelling(&upper);
        if let Some(dtype) = Self::named(&name) {
            return Ok(dtype);
        }
        if let Some(main) = Self::ALL.iter().find(|dtype| dtype.is_block() && name.starts_with(dtype.name()))
        {
            bail!("{upper} is a recipe that mixes types, not a type; its main type is {main}");
        }
        bail!("`{text}` is not a type; try F32, F16, BF16, F8_E4M3, Q8_0 or Q4_K")
    }
}

/// Turns an upper-case name such as `TORCH.FLOAT8_E4M3FN` into the one in the table.
fn own_spelling(upper: &str) -> String {
    const PREFIXES: [(&str, &str); 7] = [
        ("TORCH.", ""),
        ("BFLOAT", "BF"),
        ("FLOAT", "F"),
        ("FP", "F"),
        ("UINT", "U"),
        ("INT", "I"),
        ("COMPLEX", "C"),
    ];
    let mut name = upper.to_owned();
    for (long, short) in PREFIXES {
        if let Some(rest) = name.strip_prefix(long) {
            name = format!("{short}{rest}");
        }
    }
    let name = match name.trim_end_matches("FN") {
        "HALF" => "F16",
        "F" | "SINGLE" => "F32",
        "DOUBLE" => "F64",
        "F8" | "E4M3" => "F8_E4M3",
        "E5M2" => "F8_E5M2",
        "F4_E2M1" => "F4",
        other => other,
    };
    name.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn common_spellings_are_understood() {
        for (text, dtype) in [
            ("fp16", DType::F16),
            ("torch.bfloat16", DType::BF16),
            ("float8_e4m3fn", DType::F8_E4M3),
            ("float8_e4m3fnuz", DType::F8_E4M3FNUZ),
            ("uint8", DType::U8),
            ("q4_k", DType::Q4_K),
            ("mxfp4", DType::MXFP4),
        ] {
            assert_eq!(text.parse(), Ok(dtype));
        }
        assert!("Q4_K_M".parse::<DType>().unwrap_err().to_string().contains("main type is Q4_K"));
    }

    #[test]
    fn ggml_has_thirty_six_live_types() {
        assert_eq!((0..500).filter_map(DType::from_ggml_id).count(), 36);
    }
}
