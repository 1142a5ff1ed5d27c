//! IQ4_NL and IQ4_XS, whose codes choose among 16 uneven levels.
#![allow(non_camel_case_types)]

use super::k_quants::SIGNED_SIX_BITS;
use super::search::Fit;
use super::tile::{LevelRange, Levels, Scales};
use super::{Quantizer, interleave, put_half};
use crate::dtype::DType;

/// The levels are not symmetric, so the extreme value is tried at both ends.
const REACHES: &[f32] = &[
    -94.0, -101.0, -108.0, -115.0, -121.0, -127.0, -134.0, -141.0, -150.0, 88.0, 96.0, 104.0, 111.0, 118.0,
    125.0, 133.0,
];

pub struct IQ4_NL;

impl Quantizer for IQ4_NL {
    const DTYPE: DType = DType::IQ4_NL;
    const GRID: LevelRange =
        LevelRange { levels: Levels::Uneven, group: 32, scales: Scales::Halves, reaches: REACHES };
    const LIMIT: f32 = 113.0;

    #[inline(always)]
    fn pack(fit: &Fit, index: usize, block: &mut [u8]) {
        put_half(block, 0, fit.scales[2 * index]);
        interleave::<16, 4>(&fit.codes[32 * index..][..32], |code| code, &mut block[2..18]);
    }
}

pub struct IQ4_XS;

impl Quantizer for IQ4_XS {
    const DTYPE: DType = DType::IQ4_XS;
    const GRID: LevelRange =
        LevelRange { levels: Levels::Uneven, group: 32, scales: SIGNED_SIX_BITS, reaches: REACHES };
    const LIMIT: f32 = 113.0 * 31.0;

    #[inline(always)]
    fn pack(fit: &Fit, _: usize, block: &mut [u8]) {
        let steps: [u8; 8] = std::array::from_fn(|group| fit.steps[2 * group].wrapping_add(32));
        put_half(block, 0, fit.unit);
        interleave::<1, 2>(&steps, |step| step >> 4, &mut block[2..4]);
        interleave::<1, 4>(&steps, |step| step, &mut block[4..8]);
        interleave::<16, 4>(&fit.codes, |code| code, &mut block[8..136]);
    }
}
