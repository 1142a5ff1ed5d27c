//! How much of a difference rounding explains.
//!
//! No quantizer is run. Quantizers differ, above all with an importance matrix, and there are types that we
//! cannot write. But the step of a type follows from the values, and no sound quantizer errs by much more.

use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use fearless_simd::prelude::*;

use super::formula::ARITHMETIC;
use crate::dtype::{DType, Kind};
use crate::format::{Entry, Storage};
use crate::human;
use crate::shape;
use crate::simd::{Lanes, vectorized};
use crate::tensor::Tensor;

/// Values that are judged together: a block of the largest size, so that one bad block stands out in any row.
const GROUP: usize = 256;
/// How many times its typical error a group may have.
const MARGIN: f64 = 2.0;
/// The same with an importance matrix, which gives up some accuracy where that does no harm.
const GUIDED_MARGIN: f64 = 2.5;
/// To get one column right that matters far more than its neighbours, a guided quantizer gives their scale up:
/// they come out too small or too large by up to these factors, or are clipped.
const SKEW: RangeInclusive<f64> = 0.2..=1.6;
/// The fewest values that share a scale, and how many such runs of a group may be given up.
const SKEWED_LEN: usize = 16;
const SKEWED_RUNS: usize = 4;
/// Up to this many times the typical error, a group passes without a look at its peaks.
const UNREMARKABLE: f64 = 1.5;
/// The largest of 32 normal values, against their root mean square.
const PEAK: f64 = 2.37;
/// Zeros are off by 1, and no type may pass them as the model.
const MOST: f64 = 0.9;
/// Past this many unexplained groups, nobody asks how many or where.
const MANY: u64 = 64;

/// The relative error of ggml's quantizers on normally distributed values.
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

/// What storing values in one type, or in two, may do to them.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(super) struct Allowance {
    /// The most that a float errs, as a share of its value.
    relative: f64,
    /// The typical relative error of codes that share a scale, which grows with the largest of them.
    shared: f64,
    /// How many values share a scale; 0 for a whole row.
    span: usize,
    /// What underflow may take, of a value or of a scale.
    floor: f64,
    /// Whether each value is held to `relative`, and not only each group.
    is_by_value: bool,
    /// The side that was quantized with an importance matrix.
    guided: Option<usize>,
}

impl Allowance {
    /// For two entries. Values that `is_computed` from others were rounded on the way as well, so a small one
    /// may carry the error of large ones that cancelled.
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
            floor: a.floor + b.floor,
            is_by_value: !is_computed && !entries.into_iter().any(is_quantized),
            guided: None,
        }
    }

    /// For an `entry` on `side` whose quantizer had an importance matrix. Types of eight bits take none.
    pub fn guided(self, side: usize, entry: &Entry) -> Self {
        let takes_guidance = entry.dtype().is_some_and(|dtype| dtype.is_block() && dtype.bits() < 8);
        Self { guided: takes_guidance.then_some(side).or(self.guided), ..self }
    }

    fn of(entry: &Entry) -> Self {
        let Some(dtype) = entry.dtype() else { return Self::of_packed(entry) };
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
                // Scales are F16, whose step near zero is 2⁻²⁴, and those of the long blocks have scales below.
                floor: 2f64.powi(if dtype.block_len() == GROUP { -14 } else { -18 }),
                ..Self::default()
            },
            _ => Self::default(),
        }
    }

    /// A packed weight is known by the name of its scheme, such as `GPTQ4`, `NF4` or `FP8_BLOCK`.
    fn of_packed(entry: &Entry) -> Self {
        let scheme = entry.type_name();
        let Some(bits) = scheme.chars().find_map(|c| c.to_digit(10)) else { return Self::default() };
        if scheme.contains("FP8") {
            let is_e5m2 = entry.parts().iter().any(|part| part.dtype() == Some(DType::F8_E5M2));
            return Self { relative: if is_e5m2 { 1.0 / 8.0 } else { 1.0 / 16.0 }, ..Self::default() };
        }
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

    /// Roughly the relative error to expect.
    pub fn typical(&self) -> f64 {
        self.relative.hypot(self.shared)
    }

    /// The share by which a quantizer shrinks values, as it fits their scale by least squares.
    pub fn shrinkage(&self) -> f64 {
        self.shared.powi(2)
    }

    /// The largest relative error of a sample that passes for rounding.
    pub fn most(&self) -> f64 {
        self.relative.hypot(MARGIN * self.shared).min(MOST)
    }
}

/// Looks for values whose difference the allowance does not cover.
pub(super) struct Audit<'a> {
    allowance: Allowance,
    /// Either side, for the shape and for the peak of a row.
    tensor: &'a Tensor,
    /// The square of the relative error that needs no second look.
    unremarkable: f32,
    faults: AtomicU64,
    first_fault: AtomicU64,
}

impl<'a> Audit<'a> {
    pub fn new(allowance: Allowance, tensor: &'a Tensor) -> Self {
        let unremarkable = allowance.relative.hypot(UNREMARKABLE * allowance.shared).min(MOST).powi(2) as f32;
        Self { allowance, tensor, unremarkable, faults: 0.into(), first_fault: u64::MAX.into() }
    }

    /// Takes the values of both sides from position `start` on.
    pub fn see(&self, start: u64, a: &[f32], b: &[f32]) {
        if self.faults.load(Relaxed) > MANY {
            return;
        }
        let Allowance { relative, floor, is_by_value, .. } = self.allowance;
        // A power of two times a float is exact, so the bound needs no slack.
        let is_outside = |(a, b): (&f32, &f32)| (a - b).abs() > (a.abs() * relative as f32).max(floor as f32);
        if is_by_value && !vectorized!(_ => a.iter().zip(b).fold(false, |any, pair| any | is_outside(pair))) {
            return;
        }
        let suspects =
            if is_by_value { u32::MAX } else { vectorized!(simd => suspects(simd, a, b, self.unremarkable)) };
        if suspects == 0 {
            return;
        }
        for (group, (a, b)) in a.chunks(GROUP).zip(b.chunks(GROUP)).enumerate() {
            let start = start + (group * GROUP) as u64;
            let is_fault = if is_by_value {
                a.iter().zip(b).any(is_outside)
            } else {
                suspects >> group & 1 == 1 && !self.covers(start, a, b)
            };
            if is_fault {
                self.faults.fetch_add(1, Relaxed);
                self.first_fault.fetch_min(start + self.worst_place(a, b), Relaxed);
            }
        }
    }

    fn covers(&self, start: u64, a: &[f32], b: &[f32]) -> bool {
        let Allowance { relative, shared, span, floor, guided, .. } = self.allowance;
        let mut error = squared_error(a, b, |a| a);
        let size = squared_error(a, &[0.0; GROUP], |a| a);
        let peaks: f64 = if shared == 0.0 {
            0.0
        } else if span == 0 {
            a.len() as f64 * self.peak_of_rows(start, a.len() as u64).powi(2)
        } else {
            // The lower peak, since damage must not raise its own allowance; but a guided quantizer lowers it.
            let choose = if guided.is_some() { f64::max } else { f64::min };
            let spans = a.chunks(span).zip(b.chunks(span));
            spans.map(|(a, b)| a.len() as f64 * choose(peak(a), peak(b)).powi(2)).sum()
        };
        let mut margin = MARGIN;
        if let Some(side) = guided {
            error -= error_of_skew([a, b][1 - side], [a, b][side]);
            margin = GUIDED_MARGIN;
        }
        let allowed = relative.powi(2) * size + (margin * shared / PEAK).powi(2) * peaks;
        error <= allowed.min(MOST.powi(2) * size) + floor.powi(2) * a.len() as f64
    }

    fn peak_of_rows(&self, start: u64, len: u64) -> f64 {
        let width = shape::as_table(self.tensor.shape()).1;
        let mut largest = 0.0;
        // A failure to read shows in the comparison itself, which reads the same rows.
        _ = self.tensor.runs(start / width * width..(start + len).next_multiple_of(width), |_, run| {
            largest = peak(run).max(largest);
            Ok(())
        });
        largest
    }

    fn worst_place(&self, a: &[f32], b: &[f32]) -> u64 {
        let excess = |(a, b): (&f32, &f32)| (a - b).abs() - a.abs() * self.allowance.relative as f32;
        (0..).zip(a.iter().zip(b).map(excess)).max_by(|x, y| x.1.total_cmp(&y.1)).map_or(0, |(at, _)| at)
    }

    /// Where rounding is no explanation, if anywhere.
    pub fn finding(&self) -> Option<String> {
        let place = || human::index(&shape::unravel(self.tensor.shape(), self.first_fault.load(Relaxed)));
        match self.faults.load(Relaxed) {
            0 => None,
            1 => Some(format!("rounding explains all but one place, near {}", place())),
            faults if faults > MANY || 2 * faults * GROUP as u64 > self.tensor.len() => {
                Some("more than rounding explains".into())
            }
            faults => Some(format!("rounding explains all but {faults} places, the first near {}", place())),
        }
    }
}

/// Between `b` and what `change` makes of `a`, where both are finite.
fn squared_error(a: &[f32], b: &[f32], change: impl Fn(f64) -> f64) -> f64 {
    let finite = a.iter().zip(b).filter(|(a, b)| a.is_finite() && b.is_finite());
    finite.map(|(&a, &b)| (change(a.into()) - f64::from(b)).powi(2)).sum()
}

/// The part of a group's squared error that a few scales which were given up account for.
fn error_of_skew(original: &[f32], quantized: &[f32]) -> f64 {
    let gain = |(x, y): (&[f32], &[f32])| {
        let dot =
            |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(&a, &b)| f64::from(a) * f64::from(b)).sum::<f64>();
        let factor = (dot(x, y) / dot(x, x)).clamp(*SKEW.start(), *SKEW.end());
        let mut least = squared_error(x, y, |x| x * factor);
        if peak(y) >= SKEW.start() * peak(x) {
            let low = y.iter().copied().fold(f32::INFINITY, f32::min).into();
            let high = y.iter().copied().fold(f32::NEG_INFINITY, f32::max).into();
            least = least.min(squared_error(x, y, |x| x.max(low).min(high)));
        }
        (squared_error(x, y, |x| x) - least).max(0.0)
    };
    let mut gains: Vec<f64> =
        original.chunks(SKEWED_LEN).zip(quantized.chunks(SKEWED_LEN)).map(gain).collect();
    gains.sort_by(|a, b| b.total_cmp(a));
    gains.iter().take(SKEWED_RUNS).sum()
}

fn peak(values: &[f32]) -> f64 {
    values.iter().fold(0.0, |largest: f32, value| largest.max(value.abs())).into()
}

/// A bit for each group whose squared relative error may be above `limit`.
#[inline(always)]
fn suspects<S: Simd>(simd: S, a: &[f32], b: &[f32], limit: f32) -> u32 {
    let width = Lanes::<f32, S>::LEN;
    let mut found = 0;
    for (group, (a, b)) in a.chunks(GROUP).zip(b.chunks(GROUP)).enumerate() {
        let mut errors = [Lanes::<f32, S>::splat(simd, 0.0); 2];
        let mut sizes = errors;
        for (a, b) in a.chunks_exact(2 * width).zip(b.chunks_exact(2 * width)) {
            for half in 0..2 {
                let a = Lanes::<f32, S>::from_slice(simd, &a[half * width..][..width]);
                let gap = a - Lanes::<f32, S>::from_slice(simd, &b[half * width..][..width]);
                errors[half] = gap.mul_add(gap, errors[half]);
                sizes[half] = a.mul_add(a, sizes[half]);
            }
        }
        let slack = (sizes[0] + sizes[1]) * limit - errors[0] - errors[1];
        // Zeros, NaN, squares that underflow and the end of a tensor are all left to the careful look.
        let is_clear = a.len() == GROUP && slack.reduce_sum() > 0.0;
        found |= u32::from(!is_clear) << group;
    }
    found
}
