//! Fills a file whose tensors all lie in local files as they are to be written. The system copies them, as it
//! does for `cp`, and no byte passes through this process.

use std::fs::File;
use std::ops::Range;
use std::path::Path;

use super::atomic::Output;
use super::piece::Piece;
use super::plan::TensorFile;
use crate::compute::control::Control;
use crate::error::{About, Result};

/// Bytes between two looks at whether the work is cancelled.
const CHUNK: u64 = 32 << 20;

/// Bytes of a local file, and where they go.
pub(super) struct CopyRange<'a> {
    path: &'a Path,
    bytes: Range<u64>,
    to: u64,
}

/// The stretches that make up `file`, if all of its `pieces` are plain copies. Neighbours are joined, along with
/// the padding between them.
pub(super) fn stretches<'a>(file: &TensorFile, pieces: &'a [Piece]) -> Option<Vec<CopyRange<'a>>> {
    let mut stretches: Vec<CopyRange> = Vec::new();
    for (piece, &to) in pieces.iter().zip(&file.offsets) {
        let stored = piece.copied().filter(|stored| !stored.encoding.big_endian)?;
        let next =
            CopyRange { path: stored.source.path()?, bytes: stored.offset..stored.offset + stored.bytes, to };
        if next.bytes.is_empty() {
            continue;
        }
        match stretches.last_mut() {
            Some(last) if last.path == next.path && last.bytes.start + (to - last.to) == next.bytes.start => {
                last.bytes.end = next.bytes.end;
            }
            _ => stretches.push(next),
        }
    }
    Some(stretches)
}

pub(super) fn fill(
    file: &TensorFile,
    stretches: &[CopyRange],
    output: &Output,
    control: &Control,
) -> Result<()> {
    output.append(&file.header)?;
    for from_one_file in stretches.chunk_by(|a, b| a.path == b.path) {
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
