//! The fast path for a file whose tensors are all unchanged byte ranges of local files. The operating system copies
//! them, as it does for `cp`.

use std::fs::File;
use std::ops::Range;
use std::path::Path;

use super::atomic::Output;
use super::piece::Piece;
use super::plan::TensorFile;
use crate::compute::control::Control;
use crate::error::{About, Result};

/// How many bytes are copied between checks for cancellation.
const CHUNK: u64 = 32 << 20;

/// A byte range of a local file, and its offset in the output.
pub(super) struct CopyRange<'a> {
    path: &'a Path,
    bytes: Range<u64>,
    to: u64,
}

/// Returns the ranges to copy into `file`, or `None` unless all `pieces` are plain copies of local files. Adjacent
/// ranges are joined, along with the padding between them.
pub(super) fn ranges<'a>(file: &TensorFile, pieces: &'a [Piece]) -> Option<Vec<CopyRange<'a>>> {
    let mut ranges: Vec<CopyRange> = Vec::new();
    for (piece, &to) in pieces.iter().zip(&file.offsets) {
        let stored = piece.copied().filter(|stored| !stored.encoding.big_endian)?;
        let next =
            CopyRange { path: stored.source.path()?, bytes: stored.offset..stored.offset + stored.bytes, to };
        if next.bytes.is_empty() {
            continue;
        }
        match ranges.last_mut() {
            Some(last) if last.path == next.path && last.bytes.start + (to - last.to) == next.bytes.start => {
                last.bytes.end = next.bytes.end;
            }
            _ => ranges.push(next),
        }
    }
    Some(ranges)
}

pub(super) fn fill(
    file: &TensorFile,
    ranges: &[CopyRange],
    output: &Output,
    control: &Control,
) -> Result<()> {
    output.append(&file.header)?;
    for from_one_file in ranges.chunk_by(|a, b| a.path == b.path) {
        let path = from_one_file[0].path;
        let source = File::open(path).about(path.display())?;
        for CopyRange { bytes, to, .. } in from_one_file {
            for start in bytes.clone().step_by(CHUNK as usize) {
                control.check()?;
                let end = bytes.end.min(start + CHUNK);
                output.copy_at(to + (start - bytes.start), &source, start..end)?;
                control.advance(end - start);
            }
        }
    }
    output.set_len(file.bytes)
}
