//! The tensor list: its order, its columns, its scan and its keys.

use serde_json::json;
use tenzr_tui::checkpoint::demo::ADDRESSES;

use crate::support::explorer::Explorer;
use crate::support::{samples, save, save_sparse, scratch, wait_until};

#[track_caller]
fn assert_in_order(explorer: &Explorer, texts: &[&str]) {
    let rows: Vec<u16> = texts.iter().map(|text| explorer.place_of(text).1).collect();
    assert!(rows.is_sorted(), "{}", explorer.screen());
}

#[test]
fn the_list_is_in_the_order_of_execution_and_sorting_by_size_keeps_the_tree() {
    let mut explorer = Explorer::open(&[samples().join("models/llama/hf")], 100, 60);
    assert_in_order(&explorer, &["embed_tokens", "q_proj", "o_proj", "gate_proj", "up_proj", "down_proj"]);
    explorer.press("s s s").shows("size ▼").shows("▾ mlp");
    assert_in_order(&explorer, &["▾ mlp", "input_layernorm"]);
}

#[test]
fn type_shape_and_size_show_however_long_the_names_are() {
    let folder = scratch();
    let path = folder.path().join("m.safetensors");
    save(&path, &[(&"a_very_long_word.".repeat(6), &[2, 3, 4, 5], &[0.0; 120])]);
    for (width, keys) in [(80, ""), (80, "t"), (110, ""), (140, "t")] {
        let screen = Explorer::open(&[&path], width, 24).press(keys).screen().replace(' ', "");
        assert!(screen.contains("F322×3×4×5480B"), "{screen}");
    }
}

#[test]
#[cfg(unix)]
fn statistics_come_first_for_the_rows_in_view_and_only_for_what_passes_the_filter() {
    let folder = scratch();
    let path = folder.path().join("m.safetensors");
    let huge = 1u64 << 40;
    let header = json!({
        "huge": { "dtype": "F32", "shape": [huge / 4], "data_offsets": [0, huge] },
        "small": { "dtype": "F32", "shape": [4], "data_offsets": [huge, huge + 16] },
    });
    save_sparse(&path, &header, huge + 16);
    let mut explorer = Explorer::open(&[&path], 200, 40);
    explorer.hurry("/ small Enter t");
    wait_until(|| {
        explorer.take_waiting_events();
        !explorer.session.is_busy()
    });
    explorer.shows("max |x|").press("J").shows("scan 1 tensor").shows("done");
}

#[test]
fn a_group_s_pane_breaks_down_its_children() {
    let mut explorer = Explorer::open(&ADDRESSES[..1], 200, 40);
    explorer.click("▾ layers").shows("0–5 × 6").shows("6 heads of 16").shows("of the model");
}

#[test]
fn a_view_s_keys_work_from_the_list_and_a_key_that_does_nothing_says_so() {
    let mut explorer = Explorer::open(&ADDRESSES[..1], 140, 40);
    explorer.press("p").shows("p does nothing here").shows("Heatmap");
    explorer.press("] ] p").shows("largest magnitude of each cell");
    explorer.press("-").shows("Nothing to do here for -").press("+").hides("Nothing to do");
    explorer.press("? picture").shows("PNG");
}

#[test]
fn two_tensors_of_one_model_are_titled_by_their_names() {
    let screen = Explorer::open(&ADDRESSES[..1], 200, 40).press("/ 0.mlp Enter = ↓ =").screen();
    let title = screen.lines().next().unwrap();
    assert!(
        title.contains("A model.layers.0.mlp.gate_proj") && title.contains("B model.layers.0.mlp.up_proj"),
        "{title}"
    );
}
