//! Everything that a file's content can steer, for the property tests and the fuzzer.

use std::ffi::OsStr;
use std::path::Path;
use std::sync::Arc;

use clap::Parser;
use tenzr_tui::adapter::{self, AdapterSummary};
use tenzr_tui::analysis::compare::Comparison;
use tenzr_tui::analysis::survey::Survey;
use tenzr_tui::checkpoint::Checkpoint;
use tenzr_tui::compute::control::Control;
use tenzr_tui::output::cast;
use tenzr_tui::output::export::Export;
use tenzr_tui::request::cast::CastArguments;
use tenzr_tui::request::export::ExportArguments;

/// A few bytes can describe billions of values, as an expanded or a deflated array does. Those are only listed.
const MOST_ELEMENTS: u64 = 1 << 18;

/// Sample files that mean something only with the others in their folder.
pub const FILES_OF_SETS: [&str; 9] = [
    "distributed/dcp/.metadata",
    "distributed/dcp/__1_0.distcp",
    "distributed/safetensors/shard-00002-model-00001-of-00001.safetensors",
    "distributed/mesh/model_world_size_4_rank_1.pt",
    "distributed/zero1/global_step1/mp_rank_00_model_states.pt",
    "distributed/zero1/global_step1/zero_pp_rank_0_mp_rank_00_optim_states.pt",
    "distributed/zero3/global_step1/zero_pp_rank_0_mp_rank_00_model_states.pt",
    "distributed/zero3/global_step1/zero_pp_rank_0_mp_rank_00_optim_states.pt",
    "onnx/export/model.onnx",
];

/// As [`exercise`], for a copy of the folder of `file` in which that has other `content`.
pub fn exercise_replacing(file: &Path, content: &[u8]) -> bool {
    let folder = tempfile::tempdir().unwrap();
    for sibling in file.parent().unwrap().read_dir().unwrap().flatten().filter(|it| it.path().is_file()) {
        let bytes =
            if sibling.path() == file { content.into() } else { std::fs::read(sibling.path()).unwrap() };
        std::fs::write(folder.path().join(sibling.file_name()), bytes).unwrap();
    }
    exercise(folder.path()).is_some()
}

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
    AdapterSummary::of(checkpoint);
    let elements =
        checkpoint.entries.iter().map(|entry| entry.elements().max(1)).fold(0, u64::saturating_add);
    if elements > MOST_ELEMENTS {
        return 0;
    }
    let control = Control::default();
    Survey::new(checkpoint.clone()).run(&control).unwrap();
    let comparison = Comparison::new([checkpoint.clone(), checkpoint.clone()], &Default::default()).unwrap();
    // Some damage shows only in the values: a corrupt stream or box, a group index out of range, or a replica.
    if let Err(cause) = comparison.run(&control).map_err(|cause| cause.to_string()) {
        assert!(
            ["corrupt", "group index", "replicas disagree"].iter().any(|it| cause.contains(it)),
            "{cause}"
        );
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
