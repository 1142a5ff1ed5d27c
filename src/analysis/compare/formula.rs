//! What a conversion may do to every value of a tensor.

use std::fmt;

use crate::codec::Number;
use crate::dtype::DType;
use crate::error::Result;
use crate::tensor::{Compute, Tensor};

/// The relative error of a few F32 operations, which two libraries need not round alike.
pub(super) const ARITHMETIC: f64 = 8.0 * f32::EPSILON as f64;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum ValueTransform {
    Linear {
        factor: f32,
        offset: f32,
    },
    /// State-space models store the logarithm of their decay.
    MinusExp,
}

impl ValueTransform {
    pub fn of(self, value: f32) -> f32 {
        match self {
            Self::Linear { factor, offset } => value * factor + offset,
            Self::MinusExp => -value.exp(),
        }
    }

    pub fn offset(self) -> f64 {
        match self {
            Self::Linear { offset, .. } => offset.into(),
            Self::MinusExp => 0.0,
        }
    }

    pub fn view(self, tensor: &Tensor) -> Tensor {
        Tensor::computed(tensor.shape(), DType::F32, tensor.bytes(), TransformedTensor(self, tensor.clone()))
    }
}

/// A formula, and the side whose values it turns into the other's.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Equation {
    pub from: usize,
    pub formula: ValueTransform,
}

impl fmt::Display for Equation {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (from, to) = if self.from == 0 { ('A', 'B') } else { ('B', 'A') };
        let ValueTransform::Linear { factor, offset } = self.formula else {
            return write!(f, "{to} = -exp({from})");
        };
        let text = |value: f32| Number::Single(value).to_string().trim_end_matches(".0").to_owned();
        write!(f, "{to} = {from}")?;
        if factor != 1.0 {
            write!(f, " × {}", text(factor))?;
        }
        if offset != 0.0 {
            write!(f, " {} {}", if offset < 0.0 { '-' } else { '+' }, text(offset.abs()))?;
        }
        Ok(())
    }
}

struct TransformedTensor(ValueTransform, Tensor);

impl Compute for TransformedTensor {
    fn read(&self, start: u64, out: &mut [f32]) -> Result<()> {
        self.1.read(start, out)?;
        for value in out {
            *value = self.0.of(*value);
        }
        Ok(())
    }

    fn inputs(&self) -> Vec<&Tensor> {
        vec![&self.1]
    }
}
