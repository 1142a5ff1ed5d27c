//! The pickle machine and the readers of archives and of ONNX alone, in memory, which is many times as fast as `open`.
#![no_main]

use std::sync::Arc;

use tenzr_tui::format::{Storage, npz, onnx, pytorch};
use tenzr_tui::source::Source;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let source = Arc::new(Source::memory("input", bytes.to_vec()));
    _ = pytorch::dcp::read(&source);
    let in_one_file = onnx::read(&source).ok().filter(|header| header.external.is_empty());
    for header in [pytorch::read(&source, "bare".into()).ok(), npz::read(&source).ok(), in_one_file].into_iter().flatten() {
        for entry in header.entries.iter().filter(|entry| entry.fault.is_none() && entry.elements() > 0) {
            // Every element of a tensor that is offered lies within what holds it.
            assert!(entry.end() <= entry.within.as_ref().unwrap_or(&source).size());
            let (encoding, last) = match &entry.storage {
                Storage::RowMajor(encoding) => (encoding, entry.elements() - 1),
                Storage::Strided(encoding, strides) => {
                    (encoding, entry.shape.iter().zip(&**strides).map(|(len, stride)| (len - 1) * stride).sum())
                }
                _ => panic!("a tensor with no fault has no type"),
            };
            assert!(encoding.bytes_for(last + 1) <= entry.bytes);
        }
    }
});
