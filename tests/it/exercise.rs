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

/// Returns whether the model opened. One that opens must scan and equal itself, and what is written of it must open.
pub fn exercise(path: &Path) -> bool {
    let Some(checkpoint) = open(path) else { return false };
    read_and_write(&checkpoint);
    true
}

/// Returns whether the adapter applied to the base.
pub fn exercise_adapter(base: &Path, path: &Path) -> bool {
    let (Some(base), Some(own)) = (open(base), open(path)) else { return false };
    let Ok(merged) = adapter::apply(&base, &own, 1.0) else { return false };
    read_and_write(&Arc::new(merged));
    true
}

fn read_and_write(checkpoint: &Arc<Checkpoint>) {
    serde_json::to_string(&checkpoint.metadata).unwrap();
    checkpoint.facts();
    Summary::of(checkpoint);
    let elements =
        checkpoint.entries.iter().map(|entry| entry.elements().max(1)).fold(0, u64::saturating_add);
    if elements > MOST_ELEMENTS {
        return;
    }
    let control = Control::default();
    Survey::new(checkpoint.clone()).run(&control).unwrap();
    let comparison = Comparison::new([checkpoint.clone(), checkpoint.clone()], &Default::default()).unwrap();
    // Some damage shows only in the values: a deflate stream that is corrupt, or a group index out of range.
    if let Err(cause) = comparison.run(&control).map_err(|cause| cause.to_string()) {
        return assert!(cause.contains("corrupt") || cause.contains("group index"), "{cause}");
    }
    assert!(comparison.totals().difference.differing == 0 || !checkpoint.problems.is_empty());

    let folder = tempfile::tempdir().unwrap();
    for name in ["exported.gguf", "exported.safetensors", "exported.csv"] {
        export(checkpoint, &folder.path().join(name), &control);
    }
    for (to, name) in [("BF16", "cast/"), ("Q8_0", "cast.gguf")] {
        cast(checkpoint, to, &folder.path().join(name), &control);
    }
}

fn export(checkpoint: &Arc<Checkpoint>, out: &Path, control: &Control) {
    let options = ExportArguments::parse_from([OsStr::new(""), "-o".as_ref(), out.as_ref()]).options();
    let Ok(export) = Export::plan(checkpoint, &options, control) else { return };
    _ = export.sample(2);
    if export.run(control).is_ok() && out.extension().is_some_and(|format| format != "csv") {
        assert_sound(out);
    }
}

fn cast(checkpoint: &Arc<Checkpoint>, to: &str, out: &Path, control: &Control) {
    let arguments = [OsStr::new(""), "--to".as_ref(), to.as_ref(), "-o".as_ref(), out.as_ref()];
    let options = CastArguments::parse_from(arguments).options().unwrap();
    if cast::plan(checkpoint, &options, control).and_then(|plan| plan.write(control)).is_ok() {
        assert_sound(out);
    }
}

/// Every tensor that was written can be read back, unless its type was unknown and it was only copied.
fn assert_sound(path: &Path) {
    let written = Checkpoint::open(path.as_os_str(), &Default::default()).unwrap();
    for entry in written.entries.iter().filter(|entry| entry.dtype().is_some()) {
        assert_eq!(entry.fault, None, "{}", entry.name);
    }
}
