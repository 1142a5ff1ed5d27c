//! Encoders for the ggml block types that can be written.

mod k_layout;
mod k_search;
mod simple;

use half::f16;

use super::Misfits;
use crate::dtype::DType;
use crate::simd::vectorized;

const F16_MAX: f32 = f16::MAX.to_f32_const();

/// The largest magnitude whose block scales still fit in F16; `None` for a type without an encoder.
pub(super) fn limit(dtype: DType) -> Option<f32> {
    let steps = match dtype {
        DType::Q4_1 | DType::Q5_1 => 1.0,
        DType::Q4_0 => 8.0,
        DType::Q5_0 => 16.0,
        DType::Q8_0 => 127.0,
        DType::Q2_K => 15.0,
        DType::Q4_K | DType::Q5_K => 63.0,
        DType::Q3_K => 3.0 * 32.0,
        DType::Q6_K => 31.0 * 128.0,
        _ => return None,
    };
    Some(F16_MAX * steps)
}

pub(super) fn encode(dtype: DType, values: &[f32], out: &mut [u8]) -> Misfits {
    let limit = limit(dtype).unwrap_or(0.0);
    let all_fit = vectorized!(_ => values.iter().fold(true, |fit, x| fit & (x.abs() <= limit)));
    if all_fit {
        encode_fitting(dtype, values, out);
        return Misfits::default();
    }
    let clamped: Vec<f32> =
        values.iter().map(|x| if x.is_nan() { 0.0 } else { x.clamp(-limit, limit) }).collect();
    encode_fitting(dtype, &clamped, out);
    Misfits {
        overflow: values.iter().filter(|x| x.abs() > limit).count() as u64,
        nan: values.iter().filter(|x| x.is_nan()).count() as u64,
    }
}

fn encode_fitting(dtype: DType, values: &[f32], out: &mut [u8]) {
    if dtype.block_len() == 32 {
        return vectorized!(simd => simple::encode(simd, dtype, values, out));
    }
    let grid = k_search::Grid::of(dtype);
    for (values, block) in values.as_chunks().0.iter().zip(out.chunks_exact_mut(dtype.block_bytes())) {
        vectorized!(simd => k_layout::write(dtype, &k_search::fit(simd, grid, values), block));
    }
}

#[inline(always)]
fn put_half(block: &mut [u8], at: usize, value: f32) {
    block[at..at + 2].copy_from_slice(&f16::from_f32_const(value).to_le_bytes());
}
