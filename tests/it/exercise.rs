//! Everything that a file's content can steer, for the property tests and the fuzzer.

use std::ffi::OsStr;
use std::path::Path;
use std::sync::Arc;

use clap::Parser;
use tenzr_tui::adapter::{self, Summary};
use tenzr_tui::analysis::compare::Comparison;
use tenzr_tui::analysis::survey::Survey;
use tenzr_tui::checkpoint::Checkpoint;
use tenzr_tui::control::Control;
use tenzr_tui::output::cast;
use tenzr_tui::output::export::Export;
use tenzr_tui::request::cast::CastArguments;
use tenzr_tui::request::export::ExportArguments;

/// A few bytes can describe billions of values, as an expanded or a deflated array does. Those are only listed.
const MOST_ELEMENTS: u64 = 1 << 18;

pub fn open(path: &Path) -> Option<Arc<Checkpoint>> {
    Checkpoint::open(path.as_os_str(), &Default::default()).map(Arc::new).ok()
}

/// How many of the outputs that are tried a sound model gives: three exports and two casts.
pub const OUTPUTS: usize = 5;

/// Returns how many outputs were written, or `None` if the model did not open. One that opens must scan and
/// equal itself, and what is written of it must open.
pub fn exercise(path: &Path) -> Option<usize> {
    Some(read_and_write(&open(path)?))
}

/// As [`exercise`], with `None` also where the adapter does not apply to the base.
pub fn exercise_adapter(base: &Path, path: &Path) -> Option<usize> {
    let merged = adapter::apply(&open(base)?, &open(path)?, 1.0).ok()?;
    Some(read_and_write(&Arc::new(merged)))
}

fn read_and_write(checkpoint: &Arc<Checkpoint>) -> usize {
    serde_json::to_string(&checkpoint.metadata).unwrap();
    checkpoint.facts();
    Summary::of(checkpoint);
    let elements =
        checkpoint.entries.iter().map(|entry| entry.elements().max(1)).fold(0, u64::saturating_add);
    if elements > MOST_ELEMENTS {
        return 0;
    }
    let control = Control::default();
    Survey::new(checkpoint.clone()).run(&control).unwrap();
    let comparison = Comparison::new([checkpoint.clone(), checkpoint.clone()], &Default::default()).unwrap();
    // Some damage shows only in the values: a deflate stream that is corrupt, or a group index out of range.
    if let Err(cause) = comparison.run(&control).map_err(|cause| cause.to_string()) {
        assert!(cause.contains("corrupt") || cause.contains("group index"), "{cause}");
        return 0;
    }
    assert!(comparison.totals().difference.differing == 0 || !checkpoint.problems.is_empty());

    let folder = tempfile::tempdir().unwrap();
    let exports = ["exported.gguf", "exported.safetensors", "exported.csv"]
        .map(|name| export(checkpoint, &folder.path().join(name), &control));
    let casts = [("BF16", "cast/"), ("Q8_0", "cast.gguf")]
        .map(|(to, name)| cast(checkpoint, to, &folder.path().join(name), &control));
    exports.into_iter().chain(casts).filter(|&is_written| is_written).count()
}

/// Returns whether it was written.
fn export(checkpoint: &Arc<Checkpoint>, out: &Path, control: &Control) -> bool {
    let options = ExportArguments::parse_from([OsStr::new(""), "-o".as_ref(), out.as_ref()]).options();
    let Ok(export) = Export::plan(checkpoint, &options, control) else { return false };
    _ = export.sample(2);
    let is_written = export.run(control).is_ok();
    if is_written && out.extension().is_some_and(|format| format != "csv") {
        assert_sound(out);
    }
    is_written
}

/// Returns whether it was written.
fn cast(checkpoint: &Arc<Checkpoint>, to: &str, out: &Path, control: &Control) -> bool {
    let arguments = [OsStr::new(""), "--to".as_ref(), to.as_ref(), "-o".as_ref(), out.as_ref()];
    let options = CastArguments::parse_from(arguments).options().unwrap();
    let is_written = cast::plan(checkpoint, &options, control).and_then(|plan| plan.write(control)).is_ok();
    if is_written {
        assert_sound(out);
    }
    is_written
}

/// Every tensor that was written can be read back, unless its type was unknown and it was only copied.
fn assert_sound(path: &Path) {
    let written = Checkpoint::open(path.as_os_str(), &Default::default()).unwrap();
    for entry in written.entries.iter().filter(|entry| entry.dtype().is_some()) {
        assert_eq!(entry.fault, None, "{}", entry.name);
    }
}
