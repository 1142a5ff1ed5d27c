//! The K types, laid out as the reverse of `blocks::k_quants`.
#![allow(non_camel_case_types)]

use super::search::Fit;
use super::tile::{LevelRange, Levels, Scales, sweep};
use super::{Quantizer, interleave, put_half};
use crate::dtype::DType;

const UNSIGNED_SIX_BITS: Scales = Scales::Steps { least: 0.0, most: 63.0 };
pub(super) const SIGNED_SIX_BITS: Scales = Scales::Steps { least: -32.0, most: 31.0 };

pub struct Q2_K;

impl Quantizer for Q2_K {
    const DTYPE: DType = DType::Q2_K;
    const GRID: LevelRange = LevelRange {
        levels: Levels::Offset(3.0),
        group: 16,
        scales: Scales::Steps { least: 0.0, most: 15.0 },
        reaches: &sweep::<12>(2.9, 3.8),
    };
    const LIMIT: f32 = 15.0;

    #[inline(always)]
    fn pack(fit: &Fit, _: usize, block: &mut [u8]) {
        for (group, byte) in block[..16].iter_mut().enumerate() {
            *byte = fit.steps[group] | fit.offset_steps[group] << 4;
        }
        interleave::<32, 2>(&fit.codes, |code| code, &mut block[16..80]);
        put_half(block, 80, fit.unit);
        put_half(block, 82, fit.offset_unit);
    }
}

pub struct Q3_K;

impl Quantizer for Q3_K {
    const DTYPE: DType = DType::Q3_K;
    const GRID: LevelRange = LevelRange {
        levels: Levels::Centred(4.0),
        group: 16,
        scales: SIGNED_SIX_BITS,
        reaches: &sweep::<11>(-3.0, -6.5),
    };
    const LIMIT: f32 = 3.0 * 32.0;

    #[inline(always)]
    fn pack(fit: &Fit, _: usize, block: &mut [u8]) {
        interleave::<32, 1>(&fit.codes, |code| code.wrapping_add(4) >> 2, &mut block[..32]);
        interleave::<32, 2>(&fit.codes, |code| code, &mut block[32..96]);
        interleave::<8, 4>(&fit.steps, |step| step, &mut block[96..104]);
        interleave::<4, 2>(&fit.steps, |step| step.wrapping_add(32) >> 4, &mut block[104..108]);
        put_half(block, 108, fit.unit);
    }
}

pub struct Q4_K;

impl Quantizer for Q4_K {
    const DTYPE: DType = DType::Q4_K;
    const GRID: LevelRange = LevelRange {
        levels: Levels::Offset(15.0),
        group: 32,
        scales: UNSIGNED_SIX_BITS,
        reaches: &sweep::<12>(13.8, 16.2),
    };
    const LIMIT: f32 = 63.0;

    #[inline(always)]
    fn pack(fit: &Fit, _: usize, block: &mut [u8]) {
        six_bit_pairs(fit, block);
        interleave::<32, 4>(&fit.codes, |code| code, &mut block[16..144]);
    }
}

pub struct Q5_K;

impl Quantizer for Q5_K {
    const DTYPE: DType = DType::Q5_K;
    const GRID: LevelRange = LevelRange {
        levels: Levels::Offset(31.0),
        group: 32,
        scales: UNSIGNED_SIX_BITS,
        reaches: &sweep::<12>(29.4, 32.2),
    };
    const LIMIT: f32 = 63.0;

    #[inline(always)]
    fn pack(fit: &Fit, _: usize, block: &mut [u8]) {
        six_bit_pairs(fit, block);
        interleave::<32, 1>(&fit.codes, |code| code >> 4, &mut block[16..48]);
        interleave::<32, 4>(&fit.codes, |code| code, &mut block[48..176]);
    }
}

pub struct Q6_K;

impl Quantizer for Q6_K {
    const DTYPE: DType = DType::Q6_K;
    const GRID: LevelRange = LevelRange {
        levels: Levels::Centred(32.0),
        group: 16,
        scales: Scales::Steps { least: -128.0, most: 127.0 },
        reaches: &sweep::<9>(-25.0, -33.0),
    };
    const LIMIT: f32 = 31.0 * 128.0;

    #[inline(always)]
    fn pack(fit: &Fit, _: usize, block: &mut [u8]) {
        interleave::<64, 4>(&fit.codes, |code| code, &mut block[..128]);
        interleave::<32, 2>(&fit.codes, |code| code.wrapping_add(32) >> 4, &mut block[128..192]);
        block[192..208].copy_from_slice(&fit.steps);
        put_half(block, 208, fit.unit);
    }
}

/// Writes the two F16 units and the eight 6-bit scales and offsets with which Q4_K and Q5_K blocks start.
#[inline(always)]
fn six_bit_pairs(fit: &Fit, block: &mut [u8]) {
    put_half(block, 0, fit.unit);
    put_half(block, 2, fit.offset_unit);
    for group in 0..4 {
        // Groups of 32 fill two lanes each.
        let early = 2 * group;
        let late = 2 * group + 8;
        block[4 + group] = fit.steps[early] | fit.steps[late] >> 4 << 6;
        block[8 + group] = fit.offset_steps[early] | fit.offset_steps[late] >> 4 << 6;
        block[12 + group] = fit.steps[late] & 15 | fit.offset_steps[late] << 4;
    }
}
