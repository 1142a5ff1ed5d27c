//! Chooses the instruction set, once, at run time.

use std::sync::LazyLock;

use fearless_simd::prelude::*;
use fearless_simd::{Level, SimdFloatElement};

/// The best level of this processor, or the lower one that `TENZR_SIMD` names.
pub static LEVEL: LazyLock<Level> = LazyLock::new(|| {
    let best = Level::new();
    let asked = match std::env::var("TENZR_SIMD").as_deref() {
        Ok("baseline") => Some(Level::baseline()),
        #[cfg(target_arch = "x86_64")]
        Ok("sse4.2") => best.as_sse4_2().map(Level::Sse4_2),
        #[cfg(target_arch = "x86_64")]
        Ok("avx2") => best.as_avx2().map(Level::Avx2),
        _ => None,
    };
    asked.unwrap_or(best)
});

/// Compiles an expression once for each level and runs the best. What it calls must be
/// `#[inline(always)]`, or it is compiled for the baseline alone.
macro_rules! vectorized {
    ($simd:pat => $work:expr) => {
        fearless_simd::dispatch!(*$crate::simd::LEVEL, $simd => $work)
    };
}

pub(crate) use vectorized;

/// F32 or F64: the types that kernels are written over.
pub trait Real: SimdFloatElement + Into<f64> {
    /// Magnitudes whose squares, and the squares of their last digits, sum safely in this type.
    const SAFE: std::ops::RangeInclusive<f64>;

    fn nearest(value: f64) -> Self;
}

impl Real for f32 {
    const SAFE: std::ops::RangeInclusive<f64> = 1e-11..=1e15;

    #[inline(always)]
    fn nearest(value: f64) -> Self {
        value as f32
    }
}

impl Real for f64 {
    const SAFE: std::ops::RangeInclusive<f64> = 1e-130..=1e130;

    #[inline(always)]
    fn nearest(value: f64) -> Self {
        value
    }
}

/// A register of `F` at level `S`.
pub type Lanes<F, S> = <F as SimdFloatElement>::Native<S>;

/// The sum of the lanes of `vector`, taken in F64.
#[inline(always)]
pub fn total<F: Real, S: Simd>(vector: Lanes<F, S>) -> f64 {
    let lanes = vector.as_slice();
    let (low, high) = lanes.split_at(lanes.len() / 2);
    low.iter().zip(high).map(|(&a, &b)| a.into() + b.into()).sum()
}

/// A power of two near `magnitude`, to divide by without rounding.
pub fn unit_near(magnitude: f64) -> f64 {
    f64::from_bits(magnitude.to_bits() & f64::INFINITY.to_bits()).max(f64::MIN_POSITIVE)
}
