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
        fearless_simd::dispatch!(*$crate::compute::simd::LEVEL, $simd => $work)
    };
}

pub(crate) use vectorized;

/// F32 or F64: the types that kernels are written over.
pub trait Real: SimdFloatElement + Into<f64> {
    /// The magnitudes whose squares can be summed in this type without overflow, and without their last digits
    /// underflowing.
    const SAFE: std::ops::RangeInclusive<f64>;

    fn nearest(value: f64) -> Self;

    /// Returns an F64 vector whose lanes add up to the sum of `value - pivot` over `values`.
    fn wide_distances<S: Simd>(values: Lanes<Self, S>, pivot: Self) -> Lanes<f64, S>;
}

impl Real for f32 {
    const SAFE: std::ops::RangeInclusive<f64> = 1e-11..=1e15;

    #[inline(always)]
    fn nearest(value: f64) -> Self {
        value as f32
    }

    #[inline(always)]
    fn wide_distances<S: Simd>(values: Lanes<Self, S>, pivot: Self) -> Lanes<f64, S> {
        let (low, high) = values.widen();
        (low - f64::from(pivot)) + (high - f64::from(pivot))
    }
}

impl Real for f64 {
    const SAFE: std::ops::RangeInclusive<f64> = 1e-130..=1e130;

    #[inline(always)]
    fn nearest(value: f64) -> Self {
        value
    }

    #[inline(always)]
    fn wide_distances<S: Simd>(values: Lanes<Self, S>, pivot: Self) -> Lanes<f64, S> {
        values - pivot
    }
}

/// A register of `F` at level `S`.
pub type Lanes<F, S> = <F as SimdFloatElement>::Native<S>;

/// Storage for one vector at any SIMD level. Lanes beyond the level's width keep their initial value.
#[derive(Clone, Copy)]
#[repr(align(64))]
pub struct Register<F>([F; 16]);

impl<F: Real> Register<F> {
    #[inline(always)]
    pub fn splat(value: f64) -> Self {
        Self([F::nearest(value); 16])
    }

    #[inline(always)]
    pub fn load<S: Simd>(&self, simd: S) -> Lanes<F, S> {
        Lanes::<F, S>::from_slice(simd, &self.0[..Lanes::<F, S>::LEN])
    }

    #[inline(always)]
    pub fn store<S: Simd>(&mut self, vector: Lanes<F, S>) {
        vector.store_slice(&mut self.0[..Lanes::<F, S>::LEN]);
    }

    #[inline(always)]
    pub fn add<S: Simd>(&mut self, simd: S, vector: Lanes<F, S>) {
        self.store::<S>(self.load(simd) + vector);
    }

    /// Combines all lanes pairwise, in F64.
    #[inline(always)]
    pub fn reduce(&self, combine: impl Fn(f64, f64) -> f64) -> f64 {
        let mut lanes: [f64; 16] = self.0.map(Into::into);
        for half in [8, 4, 2, 1] {
            for lane in 0..half {
                lanes[lane] = combine(lanes[lane], lanes[lane + half]);
            }
        }
        lanes[0]
    }

    #[inline(always)]
    pub fn total(&self) -> f64 {
        self.reduce(|a, b| a + b)
    }
}

/// Loads `rest`, the end of a run, as two vectors padded with zeros, which add nothing to a sum.
#[inline(always)]
pub fn padded<F: Real, W: Word<F>, S: Simd>(simd: S, rest: &[W]) -> [Lanes<F, S>; 2] {
    const MOST_LANES: usize = 16;
    let mut words = [W::default(); 2 * MOST_LANES];
    words[..rest.len()].copy_from_slice(rest);
    W::two_vectors(simd, &words[..2 * Lanes::<F, S>::LEN])
}

/// A value in a form from which a kernel can load vectors of `F`.
pub trait Word<F: Real>: Copy + Default {
    fn value(self) -> F;

    /// Loads two vectors from `words`. The values may be reordered, in a way that depends only on the type of word.
    fn two_vectors<S: Simd>(simd: S, words: &[Self]) -> [Lanes<F, S>; 2];
}

impl<F: Real> Word<F> for F {
    #[inline(always)]
    fn value(self) -> F {
        self
    }

    #[inline(always)]
    fn two_vectors<S: Simd>(simd: S, words: &[F]) -> [Lanes<F, S>; 2] {
        let (early, late) = words.split_at(Lanes::<F, S>::LEN);
        [Lanes::<F, S>::from_slice(simd, early), Lanes::<F, S>::from_slice(simd, late)]
    }
}

/// A BF16 as a file has it. Most models are BF16, and decoding one into a buffer costs half of what a kernel does.
pub type Bf16Word = [u8; 2];

impl Word<f32> for Bf16Word {
    #[inline(always)]
    fn value(self) -> f32 {
        f32::from_bits(u32::from(u16::from_le_bytes(self)) << 16)
    }

    #[inline(always)]
    fn two_vectors<S: Simd>(simd: S, words: &[Self]) -> [S::f32s; 2] {
        // A BF16 is the upper half of an F32, so each lane holds two: the even value low, and the odd one high.
        let pairs: S::u32s = S::u8s::from_slice(simd, words.as_flattened()).bitcast();
        [(pairs << 16).bitcast(), (pairs & 0xffff_0000).bitcast()]
    }
}

/// An F32 as a file has it, which may be at any address.
pub type F32Word = [u8; 4];

impl Word<f32> for F32Word {
    #[inline(always)]
    fn value(self) -> f32 {
        f32::from_le_bytes(self)
    }

    #[inline(always)]
    fn two_vectors<S: Simd>(simd: S, words: &[Self]) -> [S::f32s; 2] {
        let (early, late) = words.as_flattened().split_at(S::u8s::LEN);
        [S::u8s::from_slice(simd, early).bitcast(), S::u8s::from_slice(simd, late).bitcast()]
    }
}

/// Returns whether no value is NaN, or larger in magnitude than `largest`.
pub fn are_within(values: &[f32], largest: f32) -> bool {
    // As bits, magnitudes are in order, with NaN above infinity.
    let most = vectorized!(_ => values.iter().fold(0, |most, value| most.max(value.abs().to_bits())));
    most <= largest.to_bits()
}

/// Returns `magnitude` rounded down to a power of two, by which values can be divided without rounding error.
pub fn unit_near(magnitude: f64) -> f64 {
    f64::from_bits(magnitude.to_bits() & f64::INFINITY.to_bits()).max(f64::MIN_POSITIVE)
}
