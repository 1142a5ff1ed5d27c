//! ggml's block types. Each says how to unpack its bits into integer codes and scales;
//! turning those into values is the same for all.

mod grids;
mod k_quants;
mod levels;
mod simple;
mod ternary;

use fearless_simd::prelude::*;
use fearless_simd::{Level, f32x16, u8x16, u8x32};
use half::f16;

use super::fields::reverse_words;
use crate::compute::simd::vectorized;
use crate::dtype::{DType, MAX_BLOCK_LEN};
pub(super) use levels::IQ4_LEVELS;

/// Value `i` of a block is `codes[i] * scales[i / group] + offsets[i / group]`.
#[repr(align(64))]
struct Unpacked {
    /// The codes, to be read as `i8`.
    codes: [u8; MAX_BLOCK_LEN],
    scales: [f32; 16],
    offsets: [f32; 16],
}

impl Unpacked {
    const EMPTY: Self = Self { codes: [0; MAX_BLOCK_LEN], scales: [0.0; 16], offsets: [0.0; 16] };

    #[inline(always)]
    fn put<S: Simd, V: SimdBase<S, Element = u8>>(&mut self, at: usize, codes: V) {
        codes.store_slice(&mut self.codes[at..at + V::LEN]);
    }
}

/// A named run of bytes in a block.
#[derive(Debug, Clone, Copy)]
pub struct BlockField {
    pub name: &'static str,
    pub bytes: usize,
    /// The width of its words, whose bytes a big-endian file reverses.
    word: usize,
}

const fn bytes(name: &'static str, bytes: usize) -> BlockField {
    BlockField { name, bytes, word: 1 }
}

const fn word(name: &'static str, bytes: usize) -> BlockField {
    BlockField { name, bytes, word: bytes }
}

const SCALE: BlockField = word("scale", 2);

trait Block {
    const DTYPE: DType;
    const FIELDS: &[BlockField];
    /// The number of values that share a scale. It is a multiple of 16.
    const GROUP: usize;
    const HAS_OFFSETS: bool = false;

    fn unpack<S: Simd>(simd: S, block: &[u8], out: &mut Unpacked);
}

/// Calls `$function::<B>(…)` with the block type `B` of `$dtype`.
macro_rules! for_block {
    ($dtype:expr, $function:ident $arguments:tt) => {
        for_block!(@each $dtype, $function $arguments,
            simple: Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 Q8_1 Q8_K Q1_0 Q2_0;
            k_quants: Q2_K Q3_K Q4_K Q5_K Q6_K;
            levels: IQ4_NL IQ4_XS MXFP4 NVFP4;
            grids: IQ1_S IQ1_M IQ2_XXS IQ2_XS IQ2_S IQ3_XXS IQ3_S;
            ternary: TQ1_0 TQ2_0;
        )
    };
    (@each $dtype:expr, $function:ident $arguments:tt, $($module:ident: $($name:ident)*;)*) => {
        match $dtype {
            $($(DType::$name => $function::<$module::$name> $arguments,)*)*
            _ => Default::default(),
        }
    };
}

pub(super) fn decode(dtype: DType, bytes: &[u8], out: &mut [f32]) {
    fn decode_as<B: Block>(bytes: &[u8], out: &mut [f32]) {
        vectorized!(simd => expand::<B, _>(simd, bytes, out));
    }
    for_block!(dtype, decode_as(bytes, out))
}

#[inline(always)]
fn expand<B: Block, S: Simd>(simd: S, bytes: &[u8], out: &mut [f32]) {
    let (len, size) = const { (B::DTYPE.block_len(), B::DTYPE.block_bytes()) };
    for (block, values) in bytes.chunks_exact(size).zip(out.chunks_exact_mut(len)) {
        let mut unpacked = Unpacked::EMPTY;
        B::unpack(simd, block, &mut unpacked);
        for at in (0..len / 16).map(|piece| piece * 16) {
            let codes = f32x16::from_fn(
                simd,
                #[inline(always)]
                |lane| f32::from(unpacked.codes[at + lane] as i8),
            );
            let scale = unpacked.scales[at / B::GROUP];
            let offset = unpacked.offsets[at / B::GROUP];
            // The product is exact in every type with offsets, so fusing changes no result.
            let decoded = if B::HAS_OFFSETS { codes.mul_add(scale, offset) } else { codes * scale };
            decoded.store_slice(&mut values[at..at + 16]);
        }
    }
}

/// Returns the fields of one block in order, or an empty slice for a type without blocks.
pub fn fields(dtype: DType) -> &'static [BlockField] {
    fn fields_of<B: Block>() -> &'static [BlockField] {
        B::FIELDS
    }
    for_block!(dtype, fields_of())
}

/// Whether llama.cpp defines how `dtype` is stored in a big-endian file.
pub fn has_big_endian_layout(dtype: DType) -> bool {
    use DType::{IQ1_M, IQ1_S, IQ2_S, IQ2_XS, IQ2_XXS, IQ3_S, IQ3_XXS};
    !matches!(dtype, IQ1_S | IQ1_M | IQ2_XXS | IQ2_XS | IQ2_S | IQ3_XXS | IQ3_S)
}

pub(super) fn swap_bytes(dtype: DType, mut block: &mut [u8]) {
    for field in fields(dtype) {
        let (bytes, rest) = block.split_at_mut(field.bytes);
        if field.word > 1 {
            reverse_words(bytes, field.word);
        }
        block = rest;
    }
}

/// One block, taken apart for display.
#[derive(Debug, Default)]
pub struct Explained {
    pub group: usize,
    pub codes: Vec<i8>,
    pub scales: Vec<f32>,
    pub offsets: Option<Vec<f32>>,
}

pub fn explain(dtype: DType, block: &[u8]) -> Explained {
    fn explain_as<B: Block>(block: &[u8]) -> Explained {
        let mut unpacked = Unpacked::EMPTY;
        fearless_simd::dispatch!(Level::baseline(), simd => B::unpack(simd, block, &mut unpacked));
        let groups = B::DTYPE.block_len() / B::GROUP;
        Explained {
            group: B::GROUP,
            codes: unpacked.codes[..B::DTYPE.block_len()].iter().map(|&code| code as i8).collect(),
            scales: unpacked.scales[..groups].to_vec(),
            offsets: B::HAS_OFFSETS.then(|| unpacked.offsets[..groups].to_vec()),
        }
    }
    for_block!(dtype, explain_as(block))
}

/// The value of every F16 bit pattern. Not every SIMD level has an instruction for the conversion, and a lookup is one
/// load.
static HALVES: [f32; 1 << 16] = {
    let mut table = [0.0; 1 << 16];
    let mut bits = 0;
    while bits < table.len() {
        table[bits] = f16::from_bits(bits as u16).to_f32_const();
        bits += 1;
    }
    table
};

#[inline(always)]
fn half_at(block: &[u8], at: usize) -> f32 {
    HALVES[usize::from(u16_at(block, at))]
}

#[inline(always)]
fn u16_at(block: &[u8], at: usize) -> u16 {
    u16::from_le_bytes([block[at], block[at + 1]])
}

#[inline(always)]
fn u32_at(block: &[u8], at: usize) -> u32 {
    u32::from_le_bytes([block[at], block[at + 1], block[at + 2], block[at + 3]])
}

#[inline(always)]
fn load16<S: Simd>(simd: S, block: &[u8], at: usize) -> u8x16<S> {
    u8x16::from_slice(simd, &block[at..at + 16])
}

#[inline(always)]
fn load32<S: Simd>(simd: S, block: &[u8], at: usize) -> u8x32<S> {
    u8x32::from_slice(simd, &block[at..at + 32])
}

/// Returns the low nibbles of the 16 bytes at `at`, followed by their high nibbles.
#[inline(always)]
fn nibbles<S: Simd>(simd: S, block: &[u8], at: usize) -> u8x32<S> {
    let packed = load16(simd, block, at);
    (packed & 15).combine(packed >> 4)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fields_add_up_to_the_block() {
        for &dtype in DType::ALL.iter().filter(|dtype| dtype.is_block()) {
            assert_eq!(
                fields(dtype).iter().map(|field| field.bytes).sum::<usize>(),
                dtype.block_bytes(),
                "{dtype}"
            );
        }
    }
}
