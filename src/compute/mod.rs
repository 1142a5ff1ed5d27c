//! What long computations run on: cancelling and progress, instruction sets, prefetching and shared buffers.

pub mod control;
pub mod prefetch;
pub mod simd;
pub mod spares;
