//! How much of a difference rounding explains.
//!
//! No quantizer is run. Quantizers differ, above all with an importance matrix, and there are types that we
//! cannot write. But the step of a type follows from the values, and no sound quantizer errs by much more.

use std::f64::consts::FRAC_1_SQRT_2;

use super::formula::ARITHMETIC;
use crate::analysis::difference::GROUP;
use crate::dtype::{DType, Kind};
use crate::format::{Entry, Resolution, Storage};

/// How many times its typical error a group may have.
pub(super) const MARGIN: f64 = 2.0;
/// The expected peak of 32 normally distributed values, as a multiple of their root mean square.
pub(super) const PEAK: f64 = 2.37;
/// The cap on any allowed relative error. An all-zero tensor has an error of 1, and must never pass as rounding.
pub(super) const MOST: f64 = 0.9;

/// Returns the relative error of ggml's quantizers on normally distributed values.
fn typical_error(dtype: DType) -> f64 {
    use DType::*;
    match dtype {
        Q8_0 | Q8_1 => 0.0054,
        Q8_K => 0.007,
        Q6_K => 0.018,
        Q5_K | Q5_1 => 0.038,
        Q5_0 => 0.043,
        Q4_K => 0.072,
        Q4_1 | IQ4_NL | IQ4_XS => 0.078,
        Q4_0 => 0.087,
        NVFP4 => 0.095,
        MXFP4 => 0.115,
        Q3_K => 0.152,
        IQ3_S => 0.167,
        IQ3_XXS => 0.214,
        IQ2_S => 0.25,
        Q2_K | IQ2_XS => 0.3,
        IQ2_XXS => 0.345,
        IQ1_M | IQ1_S => 0.49,
        // The types of one or two bits, whose error is most of the signal.
        _ => 0.6,
    }
}

pub(super) fn is_quantized(entry: &Entry) -> bool {
    matches!(entry.storage, Storage::Packed(_)) || entry.dtype().is_some_and(DType::is_block)
}

/// The error that storing values in one or two types may cause.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(super) struct Allowance {
    /// The largest relative error of rounding to a float.
    pub relative: f64,
    /// The typical relative error of codes that share a scale, which grows with the largest of them.
    pub shared: f64,
    /// How many values share a scale; 0 for a whole row.
    pub span: usize,
    /// Whether each run of `span` values has a scale that is independent of its neighbours' scales.
    pub has_separate_scales: bool,
    /// The absolute error that underflow of a value or of a scale may cause.
    pub floor: f64,
    /// Whether `relative` bounds each value, and not only each group.
    pub is_by_value: bool,
    /// Whether a side can store only zero and ± its peak, so that one outlier zeroes the rest of its group.
    pub is_ternary: bool,
    pub guidance: Option<GuidedSide>,
}

/// A side whose quantizer was told which columns matter.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct GuidedSide {
    pub side: usize,
    /// Whether the quantizer may shrink or stretch a scale, as ggml's guided search does below eight bits. Any search
    /// may clip.
    pub may_rescale: bool,
}

impl Allowance {
    /// Returns the allowance between two entries. `is_computed` means that one side went through arithmetic, so a
    /// small value may carry the rounding error of large ones that cancelled.
    pub fn between(entries: [&Entry; 2], is_computed: bool) -> Self {
        let [a, b] = entries;
        let is_computed =
            is_computed || entries.iter().any(|entry| matches!(entry.storage, Storage::Computed(_)));
        let is_complex = entries.iter().any(|entry| entry.dtype() == Some(DType::C64));
        // Storing a value in the type that it has changes nothing.
        if is_complex || a.type_name() == b.type_name() && !is_computed {
            return Self::default();
        }
        let [a, b] = entries.map(Self::of);
        Self {
            relative: a.relative.max(b.relative).max(if is_computed { ARITHMETIC } else { 0.0 }),
            shared: a.shared.hypot(b.shared),
            span: if a.shared > b.shared { a.span } else { b.span },
            has_separate_scales: [a, b].iter().all(|side| side.shared == 0.0 || side.has_separate_scales),
            floor: a.floor + b.floor,
            is_by_value: !is_computed && !entries.into_iter().any(is_quantized),
            is_ternary: entries
                .iter()
                .any(|entry| matches!(entry.dtype(), Some(DType::TQ1_0 | DType::TQ2_0))),
            guidance: None,
        }
    }

    /// Widens the allowance if the block quantizer of `entry`, on `side`, may have been guided by importance.
    pub fn guided(self, side: usize, entry: &Entry, is_guided: bool, has_matrix: bool) -> Self {
        let Some(dtype) = entry.dtype().filter(|dtype| dtype.is_block()) else { return self };
        let is_coarser = self.guidance.is_none() || Self::of(entry).shared >= self.shared * FRAC_1_SQRT_2;
        if !is_guided || !is_coarser {
            return self;
        }
        Self { guidance: Some(GuidedSide { side, may_rescale: has_matrix && dtype.bits() < 8 }), ..self }
    }

    fn of(entry: &Entry) -> Self {
        match (&entry.storage, entry.dtype()) {
            (Storage::Packed(packed), _) => Self::of_packed(entry, packed.scheme.resolution()),
            (_, Some(dtype)) => Self::of_type(dtype),
            (_, None) => Self::default(),
        }
    }

    fn of_type(dtype: DType) -> Self {
        let float = |digits: i32, smallest: f32| Self {
            relative: 2f64.powi(-digits),
            floor: f64::from(smallest) / 2.0,
            ..Self::default()
        };
        match dtype.kind() {
            Kind::Narrow(format) => float(format.mantissa_bits as i32 + 1, format.smallest()),
            Kind::Native if dtype == DType::F32 => float(f32::MANTISSA_DIGITS as i32, f32::from_bits(1)),
            Kind::Block => Self {
                shared: typical_error(dtype),
                span: if matches!(dtype, DType::Q8_K | DType::TQ1_0 | DType::TQ2_0) { GROUP } else { 32 },
                has_separate_scales: dtype.block_len() == 32,
                // Scales are F16, whose step near zero is 2⁻²⁴. Blocks of 256 values have a second level of scales
                // under those.
                floor: 2f64.powi(if dtype.block_len() == GROUP { -14 } else { -18 }),
                ..Self::default()
            },
            _ => Self::default(),
        }
    }

    fn of_packed(entry: &Entry, resolution: Resolution) -> Self {
        let bits = match resolution {
            Resolution::Exact => return Self::default(),
            // Where the type underflows depends on the scale.
            Resolution::Of(dtype) => return Self { floor: 0.0, ..Self::of_type(dtype) },
            Resolution::Levels { bits } => bits as u32,
        };
        let step_per_peak = 2.0 / (2f64.powi(bits as i32) - 1.0).max(1.0);
        // A 16-bit scale for each group of 256 values would take this many bits a weight.
        let has_groups = entry.bits_per_weight() - f64::from(bits) >= 16.0 / GROUP as f64 + 0.01;
        Self {
            shared: PEAK * step_per_peak / 12f64.sqrt(),
            span: if has_groups { GROUP } else { 0 },
            ..Self::default()
        }
    }

    pub fn is_none(&self) -> bool {
        self.typical() == 0.0
    }

    /// Returns roughly the relative error to expect.
    pub fn typical(&self) -> f64 {
        self.relative.hypot(self.shared)
    }

    /// Returns the distance between two codes, as a share of the largest value that shares their scale.
    pub fn step_per_peak(&self) -> f64 {
        self.shared * 12f64.sqrt() / PEAK
    }

    /// Returns the share by which a quantizer shrinks values, as it fits their scale by least squares.
    pub fn shrinkage(&self) -> f64 {
        self.shared.powi(2)
    }

    /// Returns the largest relative error of a sample that passes for rounding.
    pub fn most(&self) -> f64 {
        self.relative.hypot(MARGIN * self.shared).min(MOST)
    }
}
