//! Support for long computations: cancellation and progress, threads, SIMD dispatch, prefetching and a buffer pool.

pub mod control;
pub mod parallel;
pub mod prefetch;
pub mod simd;
pub mod spares;
