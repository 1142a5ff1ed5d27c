//! Support for long computations: cancellation and progress, SIMD dispatch, prefetching and a buffer pool.

pub mod control;
pub mod prefetch;
pub mod simd;
pub mod spares;
