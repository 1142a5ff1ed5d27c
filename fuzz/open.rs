//! Opens any bytes as a checkpoint. Content decides the format, so the seeds decide which parser is fuzzed.
#![no_main]

#[path = "../tests/it/exercise.rs"]
mod exercise;

use std::sync::LazyLock;

static FOLDER: LazyLock<tempfile::TempDir> = LazyLock::new(|| tempfile::tempdir().unwrap());

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let path = FOLDER.path().join("input");
    std::fs::write(&path, bytes).unwrap();
    exercise::exercise(&path);
});
