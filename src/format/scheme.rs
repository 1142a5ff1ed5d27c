//! The ways in which a weight is packed into several tensors.

use std::fmt;

use crate::dtype::DType;

/// How a packed weight is stored. It displays as the name of the weight's type, such as `GPTQ4` or `FP8_BLOCK`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Scheme {
    Gptq {
        bits: u64,
    },
    Awq,
    Mlx {
        bits: u64,
    },
    /// The integers that compressed-tensors packs into words.
    Int {
        bits: u64,
    },
    Nf4,
    BnbFp4,
    MxFp4,
    MxFp8,
    NvFp4,
    /// Small integers or floats with a scale for each tensor, row or block.
    Codes(DType, Granularity),
    /// A GGUF tensor of any type, which llama.cpp multiplies by one scale.
    Scaled(DType),
    /// The sums and counts of an importance matrix, with the percentage of columns that saw data if it is known.
    Importance {
        coverage: Option<u64>,
    },
}

/// The values that share one scale.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Granularity {
    Tensor,
    Channel,
    Block,
}

/// How finely a scheme stores a value, once its scale is taken out.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Resolution {
    /// As a tensor of this type would.
    Of(DType),
    /// As one of 2^`bits` levels between the largest values that share its scale.
    Levels {
        bits: u64,
    },
    Exact,
}

impl Scheme {
    pub fn resolution(self) -> Resolution {
        match self {
            Self::Gptq { bits } | Self::Mlx { bits } | Self::Int { bits } => Resolution::Levels { bits },
            Self::Awq | Self::Nf4 | Self::BnbFp4 | Self::MxFp4 | Self::NvFp4 => {
                Resolution::Levels { bits: 4 }
            }
            Self::MxFp8 => Resolution::Of(DType::F8_E4M3),
            // A float of under eight bits has too few exponents to follow a small value.
            Self::Codes(dtype, _) if dtype.is_integral() || dtype.bits() < 8 => {
                Resolution::Levels { bits: dtype.bits().into() }
            }
            Self::Codes(dtype, _) | Self::Scaled(dtype) => Resolution::Of(dtype),
            Self::Importance { .. } => Resolution::Exact,
        }
    }

    /// Returns whether it is plain FP8 with a scale, for which a quantizer keeps the model's own layers.
    pub fn is_scaled_fp8(self) -> bool {
        matches!(self, Self::Codes(dtype, _) if !dtype.is_integral() && dtype.bits() == 8)
    }
}

impl fmt::Display for Scheme {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::Gptq { bits } => write!(f, "GPTQ{bits}"),
            Self::Awq => f.write_str("AWQ4"),
            Self::Mlx { bits } => write!(f, "MLX{bits}"),
            Self::Int { bits } => write!(f, "INT{bits}"),
            Self::Nf4 => f.write_str("NF4"),
            Self::BnbFp4 => f.write_str("BNB_FP4"),
            Self::MxFp4 => f.write_str("MXFP4"),
            Self::MxFp8 => f.write_str("MXFP8"),
            Self::NvFp4 => f.write_str("NVFP4"),
            Self::Codes(dtype, granularity) => {
                let kind = if dtype.is_integral() { "INT" } else { "FP" };
                let granularity = match granularity {
                    Granularity::Tensor => "TENSOR",
                    Granularity::Channel => "CHANNEL",
                    Granularity::Block => "BLOCK",
                };
                write!(f, "{kind}{}_{granularity}", dtype.bits())
            }
            Self::Scaled(dtype) => write!(f, "{dtype}_SCALED"),
            Self::Importance { coverage: Some(percent) } => write!(f, "{percent}% covered"),
            Self::Importance { coverage: None } => f.write_str(super::imatrix::KIND),
        }
    }
}
