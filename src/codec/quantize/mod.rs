//! Encoders for the ggml block types that can be written.
//!
//! Each type says which integers it can store and how it lays them out in bytes. Choosing those
//! integers is one search for all of them.

mod k_quants;
mod levels;
mod search;
mod simple;
mod tile;

use half::f16;

use super::Unrepresentable;
use crate::compute::simd::{are_within, vectorized};
use crate::dtype::DType;
use search::Fit;
use tile::{LevelRange, TILE};

const F16_MAX: f32 = f16::MAX.to_f32_const();

trait Quantizer {
    const DTYPE: DType;
    const GRID: LevelRange;
    /// The largest magnitude that the type can hold, in units of its F16 scale.
    const LIMIT: f32;

    /// Writes the bytes of block `index` of a tile. A tile is one block of 256 values or eight blocks of 32.
    fn pack(fit: &Fit, index: usize, block: &mut [u8]);

    /// Encodes whole blocks. `importance` says how much the error of each value counts.
    fn quantize(values: &[f32], importance: Option<&[f32]>, out: &mut [u8]) {
        search_and_pack::<Self>(values, importance, out);
    }
}

/// `Some($function::<Q>(…))` with the quantizer `Q` of `$dtype`, if it has one.
macro_rules! for_quantizer {
    ($dtype:expr, $function:ident $arguments:tt) => {
        for_quantizer!(@each $dtype, $function $arguments,
            simple: Q4_0 Q4_1 Q5_0 Q5_1 Q8_0;
            k_quants: Q2_K Q3_K Q4_K Q5_K Q6_K;
            levels: IQ4_NL IQ4_XS;
        )
    };
    (@each $dtype:expr, $function:ident $arguments:tt, $($module:ident: $($name:ident)*;)*) => {
        match $dtype {
            $($(DType::$name => Some($function::<$module::$name> $arguments),)*)*
            _ => None,
        }
    };
}

/// Returns the largest magnitude whose block scales still fit in F16, or `None` for a type without an encoder.
pub(super) fn limit(dtype: DType) -> Option<f32> {
    fn limit_of<Q: Quantizer>() -> f32 {
        F16_MAX * Q::LIMIT
    }
    for_quantizer!(dtype, limit_of())
}

pub(super) fn encode(
    dtype: DType,
    values: &[f32],
    importance: Option<&[f32]>,
    out: &mut [u8],
) -> Unrepresentable {
    fn quantize_as<Q: Quantizer>(values: &[f32], importance: Option<&[f32]>, out: &mut [u8]) {
        Q::quantize(values, importance, out);
    }
    let limit = limit(dtype).unwrap_or(0.0);
    if are_within(values, limit) {
        for_quantizer!(dtype, quantize_as(values, importance, out));
        return Unrepresentable::default();
    }
    let clamped: Vec<f32> =
        values.iter().map(|x| if x.is_nan() { 0.0 } else { x.clamp(-limit, limit) }).collect();
    for_quantizer!(dtype, quantize_as(&clamped, importance, out));
    Unrepresentable {
        overflow: values.iter().filter(|x| x.abs() > limit).count() as u64,
        nan: values.iter().filter(|x| x.is_nan()).count() as u64,
    }
}

fn search_and_pack<Q: Quantizer + ?Sized>(values: &[f32], importance: Option<&[f32]>, out: &mut [u8]) {
    let (block_bytes, tile_bytes) = const {
        let block_bytes = Q::DTYPE.block_bytes();
        (block_bytes, TILE / Q::DTYPE.block_len() * block_bytes)
    };
    let mut tiles = out.chunks_mut(tile_bytes);
    search::fit(&Q::GRID, values, importance, &mut |fit| {
        let blocks = tiles.next().unwrap_or_default().chunks_exact_mut(block_bytes);
        vectorized!(_ => for (index, block) in blocks.enumerate() {
            Q::pack(fit, index, block);
        });
    });
}

#[inline(always)]
fn put_half(block: &mut [u8], at: usize, value: f32) {
    block[at..at + 2].copy_from_slice(&f16::from_f32_const(value).to_le_bytes());
}

/// Stacks the low `BITS` bits of `field` for rows of `ROW` values into shared bytes, first row lowest.
#[inline(always)]
fn interleave<const ROW: usize, const BITS: usize>(values: &[u8], field: impl Fn(u8) -> u8, out: &mut [u8]) {
    for (bytes, rows) in out.as_chunks_mut::<ROW>().0.iter_mut().zip(values.chunks_exact(ROW * 8 / BITS)) {
        let mut stacked = [0; ROW];
        for (depth, row) in rows.as_chunks::<ROW>().0.iter().enumerate() {
            for (byte, &value) in stacked.iter_mut().zip(row) {
                *byte |= (field(value) & ((1 << BITS) - 1)) << (depth * BITS);
            }
        }
        *bytes = stacked;
    }
}
