//! Keys that arrive while work runs.

use proptest::prelude::*;
use tenzr_tui::checkpoint::demo::ADDRESSES;

use crate::parser_properties::seeded;
use crate::support::explorer::Explorer;
use crate::support::{names_in, save_sparse, scratch, wait_until};

/// Saves two tensors of zeros: `large`, of `bytes` bytes, and then `small`.
#[cfg(unix)]
fn save_large_and_small(path: &std::path::Path, bytes: u64) {
    let header = serde_json::json!({
        "large": { "dtype": "F32", "shape": [bytes >> 18, 1 << 16], "data_offsets": [0, bytes] },
        "small": { "dtype": "F32", "shape": [2, 3], "data_offsets": [bytes, bytes + 24] },
    });
    save_sparse(path, &header, bytes + 24);
}

#[track_caller]
fn wait_for(explorer: &mut Explorer, text: &str) {
    wait_until(|| {
        explorer.take_waiting_events();
        explorer.screen().contains(text)
    });
}

#[test]
#[cfg(unix)]
fn a_small_tensor_is_shown_while_a_write_runs() {
    let folder = scratch();
    let path = folder.path().join("m.safetensors");
    save_large_and_small(&path, crate::support::SLOW_TO_WRITE);
    let mut explorer = Explorer::open(&[&path], 140, 40);
    explorer.hurry(&format!("c ↓ Ctrl-U {}/out.safetensors Enter", folder.path().display()));
    wait_for(&mut explorer, "cast →");
    explorer.hurry("↓");
    wait_for(&mut explorer, "mean 0");
    explorer.hurry("Enter ] → ↓");
    wait_for(&mut explorer, "[1, 1] = 0.0");
    assert!(explorer.session.is_busy());

    explorer.hurry("x").settle();
    assert_eq!(names_in(folder.path()), ["m.safetensors"]);
}

#[test]
#[cfg(unix)]
fn the_list_sorts_and_filters_by_statistics_that_are_still_coming() {
    let folder = scratch();
    let path = folder.path().join("m.safetensors");
    save_large_and_small(&path, 1 << 36);
    let mut explorer = Explorer::open(&[&path], 140, 40);
    explorer.hurry("t");
    for _ in 0..12 {
        explorer.hurry("s").take_waiting_events();
        explorer.shows("large").shows("small");
    }
    explorer.hurry("/ small Enter").shows("1 of 2").hides("large");
    assert!(explorer.session.is_busy());
    explorer.hurry("x").settle().shows("mean 0");
}

#[test]
fn edits_typed_ahead_of_the_work_are_all_made() {
    let folder = scratch();
    let path = folder.path().join("m.safetensors");
    crate::support::save(&path, &["a", "b", "c", "d", "e"].map(|name| (name, &[1][..], &[1.0][..])));
    let keys = "X X X u N Ctrl-U ^e$ Tab renamed Enter X";
    let patient = Explorer::open(&[&path], 120, 30).press(keys).shows("4 changes").screen();
    assert_eq!(Explorer::open(&[&path], 120, 30).hurry(keys).settle().screen(), patient);
}

proptest! {
    #![proptest_config(seeded(10))]

    /// Only keys whose meaning does not hang on an answer.
    #[test]
    fn keys_typed_ahead_of_the_work_end_on_the_same_screen(
        keys in proptest::collection::vec(
            proptest::sample::select(&["↓", "↓", "↑", "PgDn", "End", "Home", "]", "[", "}", "{", "f", "*"][..]),
            1..14,
        ),
    ) {
        let keys = keys.join(" ");
        let patient = Explorer::open(&ADDRESSES, 120, 30).press(&keys).screen();
        let hurried = Explorer::open(&ADDRESSES, 120, 30).hurry(&keys).settle().screen();
        prop_assert_eq!(patient, hurried);
    }
}
