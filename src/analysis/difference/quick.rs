//! The kernel of a difference: its sums in vectors, for ordinary values.

use std::ops::Range;

use fearless_simd::prelude::*;

use super::{Difference, GROUP, Sums, Suspects};
use crate::compute::prefetch::Lookahead;
use crate::compute::simd::{Lanes, Real, Register, Word, padded};

/// Sums of squares in this range have neither overflowed F32 nor lost terms to underflow.
const SOUND_SUMS: Range<f64> = 1e-24..1e37;

/// The running sums, kept per SIMD lane across runs.
pub(super) struct QuickSums<F> {
    /// The five sums, in the order of [`LaneSums::joined`].
    sums: [Register<F>; 5],
    largest: Register<F>,
    elements: u64,
    differing: u64,
    limit: Option<F>,
    groups: u32,
    pub suspects: Suspects,
    lookaheads: [Lookahead; 2],
}

impl<F: Real> QuickSums<F> {
    pub fn new(lookaheads: [Lookahead; 2], limit: Option<f32>) -> Self {
        Self {
            sums: [Register::splat(0.0); 5],
            largest: Register::splat(0.0),
            elements: 0,
            differing: 0,
            limit: limit.map(|limit| F::nearest(limit.into())),
            groups: 0,
            suspects: 0,
            lookaheads,
        }
    }

    #[inline(always)]
    pub fn add<W: Word<F>, S: Simd>(&mut self, simd: S, a: &[W], b: &[W]) {
        // Without a limit no group is judged, and longer pieces have less to add up at their ends.
        let piece = if self.limit.is_some() { GROUP } else { 4 * GROUP };
        for (a, b) in a.chunks(piece).zip(b.chunks(piece)) {
            let sums = self.sums_of(simd, a, b);
            if let Some(limit) = self.limit {
                let [aa, _, _, dd, _] = sums;
                // No lane is allowed more than thrice its own error, or an outlier would excuse all the others.
                let allowed = (aa * Lanes::<F, S>::splat(simd, limit)).min(dd + dd + dd);
                let slack: f64 = (allowed - dd).reduce_sum().into();
                self.suspects |= u64::from(slack < 0.0).unbounded_shl(self.groups);
                self.groups += 1;
            }
            for (total, sum) in self.sums.iter_mut().zip(sums) {
                total.add(simd, sum);
            }
        }
        self.elements += a.len() as u64;
    }

    /// Returns the five sums of a piece, and adds its largest difference and count of differences to `self`.
    #[inline(always)]
    fn sums_of<W: Word<F>, S: Simd>(&mut self, simd: S, a: &[W], b: &[W]) -> [Lanes<F, S>; 5] {
        let width = Lanes::<F, S>::LEN;
        let zero = Lanes::<F, S>::splat(simd, F::default());
        let mut sums = LaneSums { products: [[zero; 4]; 2], abs: zero, largest: zero, differing: 0 };
        let [mut ahead_of_a, mut ahead_of_b] = self.lookaheads;
        let (a, b) = (a.chunks_exact(2 * width), b.chunks_exact(2 * width));
        if !a.remainder().is_empty() {
            sums.add_two::<S>(padded(simd, a.remainder()), padded(simd, b.remainder()));
        }
        for (a, b) in a.zip(b) {
            sums.add_two::<S>(W::two_vectors(simd, a), W::two_vectors(simd, b));
            ahead_of_a.advance(2 * width);
            ahead_of_b.advance(2 * width);
        }
        self.lookaheads = [ahead_of_a, ahead_of_b];
        self.largest.store::<S>(self.largest.load(simd).max(sums.largest));
        self.differing += sums.differing;
        sums.joined::<S>()
    }

    /// Returns the totals, or `None` if the sums may have overflowed, underflowed or met a NaN.
    pub fn finish(&self) -> Option<Difference> {
        let Self { elements, differing, .. } = *self;
        let [aa, bb, ab, dd, abs] = self.sums.each_ref().map(Register::total);
        let is_sound =
            [aa, bb, if differing == 0 { aa } else { dd }].iter().all(|sum| SOUND_SUMS.contains(sum));
        let sums = Sums { aa, bb, ab, dd, abs };
        let max_abs = self.largest.reduce(f64::max);
        is_sound.then_some(Difference {
            elements,
            summed: elements,
            differing,
            max_abs,
            sums,
            ..Difference::default()
        })
    }
}

/// What the kernel holds in registers.
struct LaneSums<V> {
    /// `aa`, `bb`, `ab` and `dd`, in two chains that take turns, to hide the latency of a multiply-add.
    products: [[V; 4]; 2],
    abs: V,
    largest: V,
    differing: u64,
}

impl<V> LaneSums<V> {
    #[inline(always)]
    fn add_two<S: Simd>(&mut self, a: [V; 2], b: [V; 2])
    where
        V: SimdFloat<S>,
    {
        self.add::<S>(0, a[0], b[0]);
        self.add::<S>(1, a[1], b[1]);
    }

    #[inline(always)]
    fn add<S: Simd>(&mut self, chain: usize, a: V, b: V)
    where
        V: SimdFloat<S>,
    {
        let [aa, bb, ab, dd] = &mut self.products[chain];
        let gap = (a - b).abs();
        *aa = a.mul_add(a, *aa);
        *bb = b.mul_add(b, *bb);
        *ab = a.mul_add(b, *ab);
        *dd = gap.mul_add(gap, *dd);
        self.abs += gap;
        // Magnitudes compare correctly as integers too, and an integer max leaves the multipliers free.
        self.largest = V::from_bits(self.largest.to_bits().max(gap.to_bits()));
        self.differing += u64::from(a.simd_ne(b).to_bitmask().count_ones());
    }

    /// Joins the two chains, and returns `aa`, `bb`, `ab`, `dd` and `abs`.
    #[inline(always)]
    fn joined<S: Simd>(self) -> [V; 5]
    where
        V: SimdFloat<S>,
    {
        let [even, odd] = self.products;
        [even[0] + odd[0], even[1] + odd[1], even[2] + odd[2], even[3] + odd[3], self.abs]
    }
}
