//! Asks the processor for the bytes of a scan before they are needed.

/// Asks for what a scan will read soon after `bytes`, so that it arrives while they are worked on.
#[inline(always)]
pub fn prefetch_after(bytes: &[u8]) {
    // A longer burst fills the processor's queue of misses, and slows the scan.
    const LONGEST_BURST: usize = 4096;
    const DISTANCE: usize = 8192;
    if bytes.len() < LONGEST_BURST {
        prefetch(bytes, DISTANCE);
    }
}

/// Asks for as many bytes as `bytes` has, `distance` further on.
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

/// Asks for the bytes of a scan from inside its kernel, a line at a time. Memory then works while the kernel
/// does, where a burst before each run would stall it.
#[derive(Clone, Copy)]
pub struct Lookahead {
    address: usize,
    /// Rounded down, so that it never runs away from the scan.
    bits_per_value: usize,
}

impl Lookahead {
    /// Past the bursts of [`prefetch_after`], which then find their lines in the cache.
    const DISTANCE: usize = 12 << 10;

    pub fn new(bytes: &[u8], bits_per_value: usize) -> Self {
        Self { address: bytes.as_ptr().addr().wrapping_add(Self::DISTANCE), bits_per_value }
    }

    /// For a kernel that runs before the values are read: it starts with the first of them.
    pub fn undelayed(self) -> Self {
        let distance = if self.bits_per_value == 0 { 0 } else { Self::DISTANCE };
        Self { address: self.address.wrapping_sub(distance), ..self }
    }

    /// For values that are computed or at hand. It stays on one line, which spares the kernel a branch.
    pub fn idle() -> Self {
        static LINE: u8 = 0;
        Self { address: std::ptr::from_ref(&LINE).addr(), bits_per_value: 0 }
    }

    /// Moves on by `values`, which are a vector or two.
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
