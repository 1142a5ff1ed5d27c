//! Everything that a file's content can steer, for the property tests and the fuzzer.

use std::path::Path;
use std::sync::Arc;

use tenzr_tui::analysis::compare::Comparison;
use tenzr_tui::analysis::survey::Survey;
use tenzr_tui::checkpoint::Checkpoint;
use tenzr_tui::control::Control;

/// Returns whether the file opened. A file that opens must scan, and must equal itself.
pub fn exercise(path: &Path) -> bool {
    let Ok(checkpoint) = Checkpoint::open(path.as_os_str(), &Default::default()).map(Arc::new) else {
        return false;
    };
    let control = Control::default();
    serde_json::to_string(&checkpoint.metadata).unwrap();
    checkpoint.facts();
    Survey::new(checkpoint.clone()).run(&control).unwrap();
    let comparison = Comparison::new([checkpoint.clone(), checkpoint.clone()], &Default::default()).unwrap();
    comparison.run(&control).unwrap();
    assert!(comparison.totals().difference.differing == 0 || !checkpoint.problems.is_empty());
    true
}
