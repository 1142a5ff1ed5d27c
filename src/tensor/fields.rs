//! Small unsigned codes packed into the bytes of another tensor.

use std::borrow::Cow;
use std::cell::RefCell;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::{Stored, Tensor, View, by_rows};
use crate::codec::fields;
use crate::compute::simd::vectorized;
use crate::dtype::DType;
use crate::error::Result;
use crate::shape;

/// Where the codes of one row are.
#[derive(Clone, Copy)]
pub enum Packing {
    /// In this many consecutive bytes, lowest bits first.
    Bytes(u64),
    /// As `Bytes`, for 4-bit codes with the high nibble first.
    SwappedNibbles(u64),
    /// Down one column of a matrix of 32-bit words with this many columns, as in GPTQ.
    WordColumns(u64),
    /// One nibble of each word down such a column, as in AWQ: eight rows share a column.
    NibbleColumns(u64),
}

/// A column of words is cached only for a read of at least this many. A shorter read is not part of a scan.
const FEWEST_KEPT: usize = 256;

/// The id of a [`PackedFields`] and a column of it, with that column's words.
type KeptColumn = ((u64, u64), Vec<[u8; 4]>);

pub struct PackedFields {
    pub stored: Stored,
    pub bits: u32,
    pub packing: Packing,
    /// The value of each code; 256 entries.
    table: Option<Vec<f32>>,
    row_len: u64,
    /// A unique id, never 0, which keys the cached column.
    id: u64,
}

impl Tensor {
    /// Creates a view of the codes in `stored`, whose bytes must cover `shape`. With a `table`, each code is looked
    /// up in it.
    pub fn unpacked(
        shape: &[u64],
        stored: Stored,
        bits: u32,
        packing: Packing,
        table: Option<Vec<f32>>,
    ) -> Self {
        let table =
            table.map(|table| table.into_iter().chain(std::iter::repeat(f32::NAN)).take(256).collect());
        static MADE: AtomicU64 = AtomicU64::new(1);
        let fields = PackedFields {
            id: MADE.fetch_add(1, Ordering::Relaxed),
            stored,
            bits,
            packing,
            table,
            row_len: shape::as_table(shape).1,
        };
        Self::new(shape, DType::F32, fields.stored.bytes, View::Fields(Arc::new(fields)))
    }
}

impl PackedFields {
    pub(super) fn read(&self, start: u64, out: &mut [f32]) -> Result<()> {
        let mut codes = Vec::new();
        by_rows(start, self.row_len, out, |row, column, out| {
            // 32 codes of any width end on a word.
            let skipped = (column % 32) as usize;
            codes.resize((skipped + out.len()).next_multiple_of(2), 0);
            self.unpack(row, column - skipped as u64, &mut codes)?;
            let pairs = out.iter_mut().zip(&codes[skipped..]);
            if let Some(table) = self.table.as_ref().and_then(|table| table.first_chunk::<256>()) {
                for (slot, &code) in pairs {
                    *slot = table[usize::from(code)];
                }
            } else {
                vectorized!(_ => {
                    for (slot, &code) in pairs {
                        *slot = code.into();
                    }
                });
            }
            Ok(())
        })
    }

    fn unpack(&self, row: u64, column: u64, codes: &mut [u8]) -> Result<()> {
        let first_byte = column * u64::from(self.bits) / 8;
        let byte_count = (codes.len() * self.bits as usize).div_ceil(8);
        let span = |row_bytes| row * row_bytes + first_byte..row * row_bytes + first_byte + byte_count as u64;
        let bytes: Cow<[u8]> = match self.packing {
            Packing::Bytes(row_bytes) => self.stored.raw(span(row_bytes))?,
            Packing::SwappedNibbles(row_bytes) => {
                self.stored.raw(span(row_bytes))?.iter().map(|byte| byte.rotate_left(4)).collect()
            }
            Packing::WordColumns(columns) => {
                let words = self.stored.words::<4>(
                    first_byte / 4 * columns + row,
                    columns,
                    byte_count.div_ceil(4),
                )?;
                words.into_flattened().into()
            }
            Packing::NibbleColumns(columns) => return self.unpack_nibbles(row, column, columns, codes),
        };
        fields::unpack(&bytes, self.bits, codes);
        Ok(())
    }

    fn unpack_nibbles(&self, row: u64, column: u64, columns: u64, codes: &mut [u8]) -> Result<()> {
        const NIBBLE_OF_ROW: [u32; 8] = [0, 4, 1, 5, 2, 6, 3, 7];
        let shift = 4 * NIBBLE_OF_ROW[row as usize % 8];
        self.with_word_column(row / 8, columns, column..column + codes.len() as u64, |words| {
            vectorized!(_ => {
                for (code, &word) in codes.iter_mut().zip(words) {
                    *code = (u32::from_le_bytes(word) >> shift) as u8 & 15;
                }
            });
        })
    }

    /// Calls `visit` with `words` of one column. Each word is a cache miss and eight rows in turn need it, so during
    /// a scan the thread caches its last column.
    fn with_word_column(
        &self,
        column: u64,
        columns: u64,
        words: Range<u64>,
        visit: impl FnOnce(&[[u8; 4]]),
    ) -> Result<()> {
        thread_local!(static LAST: RefCell<KeptColumn> = RefCell::default());
        LAST.with_borrow_mut(|(key, whole)| {
            let count = (words.end.min(self.row_len) - words.start) as usize;
            if *key != (self.id, column) {
                if count < FEWEST_KEPT {
                    visit(&self.stored.words(words.start * columns + column, columns, count)?);
                    return Ok(());
                }
                *whole = self.stored.words(column, columns, self.row_len as usize)?;
                *key = (self.id, column);
            }
            visit(&whole[words.start as usize..][..count]);
            Ok(())
        })
    }
}
