//! Prefetches the bytes of a scan into the processor's cache.

/// Prefetches the memory that a scan will reach soon after `bytes`, so that it arrives while `bytes` is processed.
#[inline(always)]
pub fn prefetch_after(bytes: &[u8]) {
    // A longer burst fills the processor's queue of misses, and slows the scan.
    const LONGEST_BURST: usize = 4096;
    const DISTANCE: usize = 8192;
    if bytes.len() < LONGEST_BURST {
        prefetch(bytes, DISTANCE);
    }
}

/// Prefetches `bytes.len()` bytes, starting `distance` bytes after the start of `bytes`.
#[inline(always)]
pub fn prefetch(bytes: &[u8], distance: usize) {
    for at in (0..bytes.len()).step_by(64) {
        prefetch_line(bytes.as_ptr().addr().wrapping_add(distance + at));
    }
}

#[inline(always)]
#[allow(unsafe_code, unused_variables)]
fn prefetch_line(address: usize) {
    #[cfg(target_arch = "x86_64")]
    {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        // SAFETY: Every x86-64 has this instruction, and it is a hint that cannot fault at any address.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(std::ptr::without_provenance(address)) };
    }
}

/// Prefetches a scan's bytes from inside its kernel, one cache line at a time. Memory then loads while the kernel
/// computes, whereas a burst of prefetches before each run would stall it.
#[derive(Clone, Copy)]
pub struct Lookahead {
    address: usize,
    /// Rounded down, so that the prefetch address never drifts ahead of the scan.
    bits_per_value: usize,
}

impl Lookahead {
    /// How far ahead to prefetch, in bytes. It is further than [`prefetch_after`], which then finds its lines cached.
    const DISTANCE: usize = 12 << 10;

    pub fn new(bytes: &[u8], bits_per_value: usize) -> Self {
        Self { address: bytes.as_ptr().addr().wrapping_add(Self::DISTANCE), bits_per_value }
    }

    /// Moves the lookahead back to the first value, for a kernel that runs before those values are read.
    pub fn undelayed(self) -> Self {
        let distance = if self.bits_per_value == 0 { 0 } else { Self::DISTANCE };
        Self { address: self.address.wrapping_sub(distance), ..self }
    }

    /// Returns a lookahead for values that are computed or already cached. It prefetches the same line each time,
    /// which saves the kernel a branch.
    pub fn idle() -> Self {
        static LINE: u8 = 0;
        Self { address: std::ptr::from_ref(&LINE).addr(), bits_per_value: 0 }
    }

    /// Prefetches the next `values` values, which should be one or two vectors.
    #[inline(always)]
    pub fn advance(&mut self, values: usize) {
        // Two vectors of AVX-512 span two lines, and a scan is much slower if only one of them is asked for.
        const SINGLES_IN_A_LINE: usize = 16;
        let step = values.min(SINGLES_IN_A_LINE);
        for _ in 0..values / step {
            prefetch_line(self.address);
            self.address = self.address.wrapping_add(step * self.bits_per_value / 8);
        }
    }
}
