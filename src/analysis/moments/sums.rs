//! The kernel of the statistics: sums, extremes and zeros of runs of finite values.

use fearless_simd::prelude::*;

use super::Moments;
use crate::compute::prefetch::Lookahead;
use crate::compute::simd::{Lanes, Real, Register, Word, vectorized};

/// Independent chains of additions, to hide their latency.
const CHAINS: usize = 4;
/// Additions to a lane before it is emptied into a second one, which keeps rounding errors small.
const DEPTH: usize = 16;

/// The running sums, kept per SIMD lane across runs, since summing across lanes costs as much as a run does.
pub(super) struct MomentSums<F> {
    /// The sum of the distances from the pivot. They cancel, so F32 would leave few digits.
    distances: Register<f64>,
    squares: Register<F>,
    low: Register<F>,
    high: Register<F>,
    /// The same two sums for the values that did not fill a vector.
    odd_distances: f64,
    odd_squares: f64,
    pivot: F,
    count: u64,
    zeros: u64,
    lookahead: Lookahead,
}

impl<F: Real> MomentSums<F> {
    pub fn around(pivot: F, lookahead: Lookahead) -> Self {
        Self {
            distances: Register::splat(0.0),
            squares: Register::splat(0.0),
            low: Register::splat(f64::INFINITY),
            high: Register::splat(f64::NEG_INFINITY),
            odd_distances: 0.0,
            odd_squares: 0.0,
            pivot,
            count: 0,
            zeros: 0,
            lookahead,
        }
    }

    pub fn add<W: Word<F>>(&mut self, run: &[W]) {
        if self.pivot == F::default() {
            // The usual case, compiled without its subtractions.
            vectorized!(simd => self.add_with(simd, run, F::default()));
        } else {
            vectorized!(simd => self.add_with(simd, run, self.pivot));
        }
    }

    #[inline(always)]
    fn add_with<W: Word<F>, S: Simd>(&mut self, simd: S, run: &[W], pivot: F) {
        let width = Lanes::<F, S>::LEN;
        let zero = Lanes::<F, S>::splat(simd, F::default());
        let (body, tail) = run.split_at(run.len() / (CHAINS * width) * (CHAINS * width));
        let mut low = self.low.load(simd);
        let mut high = self.high.load(simd);
        let mut zeros = 0;
        let mut lookahead = self.lookahead;
        for piece in body.chunks(DEPTH * CHAINS * width) {
            let mut distances = [S::f64s::splat(simd, 0.0); CHAINS];
            let mut squares = [zero; CHAINS];
            for step in piece.chunks_exact(CHAINS * width) {
                let [first, second] = W::two_vectors(simd, &step[..2 * width]);
                let [third, fourth] = W::two_vectors(simd, &step[2 * width..]);
                let x = [first, second, third, fourth];
                for chain in 0..CHAINS {
                    let distance = x[chain] - pivot;
                    distances[chain] += F::wide_distances::<S>(x[chain], pivot);
                    squares[chain] = distance.mul_add(distance, squares[chain]);
                    zeros += u64::from(x[chain].simd_eq(zero).to_bitmask().count_ones());
                }
                lookahead.advance(2 * width);
                lookahead.advance(2 * width);
                low = low.min(x[0].min(x[1]).min(x[2].min(x[3])));
                high = high.max(x[0].max(x[1]).max(x[2].max(x[3])));
            }
            self.distances.add(simd, (distances[0] + distances[1]) + (distances[2] + distances[3]));
            self.squares.add(simd, (squares[0] + squares[1]) + (squares[2] + squares[3]));
        }
        for value in tail.iter().map(|word| word.value()) {
            let distance = value.into() - pivot.into();
            self.odd_distances += distance;
            self.odd_squares += distance * distance;
            low = low.min(Lanes::<F, S>::splat(simd, value));
            high = high.max(Lanes::<F, S>::splat(simd, value));
            zeros += u64::from(value == F::default());
        }
        self.low.store::<S>(low);
        self.high.store::<S>(high);
        self.count += run.len() as u64;
        self.zeros += zeros;
        self.lookahead = lookahead;
    }

    /// Returns the moments, or `None` if a value was not finite or the squares left the range of `F`.
    pub fn finish(&self) -> Option<Moments> {
        let min = self.low.reduce(f64::min);
        let max = self.high.reduce(f64::max);
        let squares = self.squares.total() + self.odd_squares;
        let largest = max.max(-min);
        if !squares.is_finite() || !(largest == 0.0 || F::SAFE.contains(&largest)) {
            return None;
        }
        let found = Moments { finite: self.count, zeros: self.zeros, min, max, ..Moments::default() };
        if min == max {
            return Some(Moments { mean: min, ..found });
        }
        let shift = (self.distances.total() + self.odd_distances) / self.count as f64;
        let variance = squares / self.count as f64 - shift * shift;
        Some(Moments { mean: self.pivot.into() + shift, std: variance.max(0.0).sqrt(), ..found })
    }
}
