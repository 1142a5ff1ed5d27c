//! Bytes to values and back, for every type.

pub mod blocks;
mod decode;
mod element;
mod encode;
pub mod fields;
mod narrow;
mod ordinary;
mod quantize;

pub use element::{Digits, Element, Number, Precision};
pub use encode::{Overflow, Unrepresentable, can_encode, encode, encode_weighted, largest};
pub use ordinary::round_ordinary;

use crate::dtype::DType;

/// The number of values in an intermediate buffer. It is a multiple of every block length.
const PIECE: usize = 1024;

/// How the values of a tensor lie in its bytes.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Encoding {
    pub dtype: DType,
    pub big_endian: bool,
    /// A sub-byte type stored one value a byte, as the Tenzr library does.
    pub spread: bool,
}

impl From<DType> for Encoding {
    fn from(dtype: DType) -> Self {
        Self { dtype, big_endian: false, spread: false }
    }
}

impl Encoding {
    /// Returns the number of values and the number of bytes in the smallest unit that can be decoded alone.
    pub fn block(self) -> (usize, usize) {
        if self.spread { (1, 1) } else { (self.dtype.block_len(), self.dtype.block_bytes()) }
    }

    pub fn bytes_for(self, elements: u64) -> u64 {
        if self.spread { elements } else { self.dtype.bytes_for(elements) }
    }

    /// Turns whole blocks of big-endian `bytes` into little-endian ones.
    pub fn swap_bytes(self, bytes: &mut [u8]) {
        let block_bytes = self.dtype.block_bytes();
        if self.dtype.is_block() {
            for block in bytes.chunks_exact_mut(block_bytes) {
                blocks::swap_bytes(self.dtype, block);
            }
        } else if self.dtype == DType::C64 {
            fields::reverse_words(bytes, size_of::<f32>());
        } else {
            fields::reverse_words(bytes, block_bytes);
        }
    }
}
