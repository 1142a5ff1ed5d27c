//! Replaces one file of a sample distributed checkpoint or ONNX export, then scans and writes the whole.
//!
//! The first byte of an input chooses the file, and the rest is its content.
#![no_main]

#[path = "../tests/it/fuzz_driver.rs"]
#[allow(dead_code)]
mod fuzz_driver;

use std::path::Path;

const SAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/samples");

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some((&choice, content)) = bytes.split_first() else { return };
    let file = fuzz_driver::FILES_OF_SETS[usize::from(choice) % fuzz_driver::FILES_OF_SETS.len()];
    fuzz_driver::exercise_replacing(&Path::new(SAMPLES).join(file), content);
});
