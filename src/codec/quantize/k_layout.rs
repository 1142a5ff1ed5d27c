//! Lays a fitted K block out in bytes: the reverse of `blocks::k_quants`.

use super::k_search::Fit;
use super::put_half;
use crate::dtype::DType;

#[inline(always)]
pub(super) fn write(dtype: DType, fit: &Fit, block: &mut [u8]) {
    block.fill(0);
    let codes = &fit.codes;
    match dtype {
        DType::Q2_K => {
            for (group, byte) in block[..16].iter_mut().enumerate() {
                *byte = fit.steps[group] | fit.offset_steps[group] << 4;
            }
            interleave::<32, 2>(codes, |code| code, &mut block[16..80]);
            put_half(block, 80, fit.unit);
            put_half(block, 82, fit.offset_unit);
        }
        DType::Q3_K => {
            interleave::<32, 1>(codes, |code| code.wrapping_add(4) >> 2, &mut block[..32]);
            interleave::<32, 2>(codes, |code| code, &mut block[32..96]);
            interleave::<8, 4>(&fit.steps, |step| step, &mut block[96..104]);
            interleave::<4, 2>(&fit.steps, |step| step.wrapping_add(32) >> 4, &mut block[104..108]);
            put_half(block, 108, fit.unit);
        }
        DType::Q4_K => {
            six_bit_pairs(fit, block);
            interleave::<32, 4>(codes, |code| code, &mut block[16..144]);
        }
        DType::Q5_K => {
            six_bit_pairs(fit, block);
            interleave::<32, 1>(codes, |code| code >> 4, &mut block[16..48]);
            interleave::<32, 4>(codes, |code| code, &mut block[48..176]);
        }
        _ => {
            interleave::<64, 4>(codes, |code| code, &mut block[..128]);
            interleave::<32, 2>(codes, |code| code.wrapping_add(32) >> 4, &mut block[128..192]);
            block[192..208].copy_from_slice(&fit.steps);
            put_half(block, 208, fit.unit);
        }
    }
}

/// Stacks the low `BITS` bits of `field` for rows of `ROW` values into shared bytes, first row lowest.
#[inline(always)]
fn interleave<const ROW: usize, const BITS: usize>(values: &[u8], field: impl Fn(u8) -> u8, out: &mut [u8]) {
    for (bytes, rows) in out.as_chunks_mut::<ROW>().0.iter_mut().zip(values.chunks_exact(ROW * 8 / BITS)) {
        for (depth, row) in rows.as_chunks::<ROW>().0.iter().enumerate() {
            for (byte, &value) in bytes.iter_mut().zip(row) {
                *byte |= (field(value) & ((1 << BITS) - 1)) << (depth * BITS);
            }
        }
    }
}

#[inline(always)]
fn six_bit_pairs(fit: &Fit, block: &mut [u8]) {
    put_half(block, 0, fit.unit);
    put_half(block, 2, fit.offset_unit);
    for group in 0..4 {
        // Groups of 32 fill two lanes each.
        let (early, late) = (2 * group, 2 * group + 8);
        block[4 + group] = fit.steps[early] | fit.steps[late] >> 4 << 6;
        block[8 + group] = fit.offset_steps[early] | fit.offset_steps[late] >> 4 << 6;
        block[12 + group] = fit.steps[late] & 15 | fit.offset_steps[late] << 4;
    }
}
