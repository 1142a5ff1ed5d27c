//! Opens any bytes as a model, scans it and writes it. Content decides the format, so the seeds decide which
//! parser is fuzzed.
//!
//! What follows `@config@` in an input is the `config.json` beside it. What follows `@adapter@` is its
//! `adapter_config.json`, and it is then applied to a sample model.
#![no_main]

#[path = "../tests/it/fuzz_driver.rs"]
#[allow(dead_code)]
mod fuzz_driver;

use std::fs;
use std::path::Path;

const BASE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/samples/adapters/llama");

fn split<'a>(bytes: &'a [u8], mark: &str) -> Option<(&'a [u8], &'a [u8])> {
    let at = memchr::memmem::rfind(bytes, mark.as_bytes())?;
    Some((&bytes[..at], &bytes[at + mark.len()..]))
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, bytes: &[u8]| {
        let path = folder.path().join(name);
        fs::write(&path, bytes).unwrap();
        path
    };
    if let Some((weights, config)) = split(bytes, "@adapter@") {
        write("adapter_config.json", config);
        fuzz_driver::exercise_adapter(Path::new(BASE), &write("adapter_model.safetensors", weights));
    } else if let Some((weights, config)) = split(bytes, "@config@") {
        write("config.json", config);
        fuzz_driver::exercise(&write("model.safetensors", weights));
    } else {
        fuzz_driver::exercise(&write("input", bytes));
    }
});
