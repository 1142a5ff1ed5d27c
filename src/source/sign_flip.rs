//! Floats of another source with their signs changed, which keeps their type and every other bit.

use std::ops::Range;
use std::sync::Arc;

use super::Source;
use crate::error::Result;

/// The top bit is flipped in the bytes at `positions` within each `period` bytes from `origin` on.
pub struct SignFlip {
    pub base: Arc<Source>,
    pub origin: u64,
    pub period: u64,
    pub positions: Vec<u64>,
}

impl SignFlip {
    pub(super) fn bytes(&self, range: Range<u64>, horizon: u64) -> Result<Vec<u8>> {
        let mut bytes = self.base.bytes(range.clone(), horizon)?.into_owned();
        let phase = range.start.saturating_sub(self.origin) % self.period;
        for position in &self.positions {
            let first = (position + self.period - phase) % self.period;
            for byte in bytes.iter_mut().skip(first as usize).step_by(self.period as usize) {
                *byte ^= 0x80;
            }
        }
        Ok(bytes)
    }
}
