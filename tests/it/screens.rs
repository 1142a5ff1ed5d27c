//! The explorer, by keys in and text out.

use std::fs;

use crossterm::event::{MouseButton, MouseEventKind};
use proptest::prelude::*;
use ratatui::layout::Rect;
use tenzr_tui::checkpoint::demo::ADDRESSES;
use tenzr_tui::tui::runtime::session::TerminalRequest;
use tenzr_tui::tui::screens::catalogue::chapters;

use crate::parser_properties::seeded;
use crate::support::explorer::Explorer;
use crate::support::{Case, names_in, samples, save, save_endless, scratch, tenzr};

#[test]
fn screens_match_their_snapshots() {
    for (name, (width, height), keys) in [
        ("overview", (140, 40), ""),
        ("overview_small", (80, 24), "↓ ↓ ↓ ↓ ↓"),
        ("values", (80, 24), "Enter ] : 300,-1 Enter v ↑ ←"),
        ("heatmap", (80, 24), "Enter ] ]"),
        ("block_bytes", (80, 24), "} Enter ] ] ] →"),
        ("map", (100, 34), "} 2 m"),
        ("summary", (120, 34), "} } 2"),
        ("experts", (100, 24), "} } 2 E n"),
        ("metadata", (120, 20), "} 3"),
    ] {
        insta::assert_snapshot!(name, Explorer::open(&ADDRESSES, width, height).press(keys).screen());
    }
}

#[test]
fn the_list_filters_sorts_and_folds() {
    let mut explorer = Explorer::open(&ADDRESSES[1..], 140, 40);
    explorer.press("/ dtype:Q5_1 Space !blk.0 Enter").shows("5 of 56").hides("attn_q");
    explorer.press("Esc s s s").shows("size ▼").press("f").shows("blk.5.ffn_down.weight");
    explorer.press("t").shows("max |x|").press("t").hides("max |x|");
    explorer.press("f * * g").shows("▸ blk").shows("bytes by type");
}

#[test]
fn the_mouse_picks_rows_and_tabs() {
    let mut explorer = Explorer::open(&ADDRESSES[..1], 140, 40);
    explorer
        .click("gate_proj")
        .shows("model.layers.0.mlp.gate_proj.weight")
        .click("Values")
        .shows("[0, 0] =");
    explorer.mouse(MouseEventKind::ScrollDown, 100, 20);
    explorer.settle().shows("[3, 0] =").click("Metadata").shows("╭ Metadata");
}

#[test]
fn a_finding_leads_to_its_element_and_its_block() {
    let mut explorer = Explorer::open(&[Case::named("files/nan-in-one-expert").path], 140, 40);
    explorer
        .press("4")
        .shows("1 error")
        .press("Enter")
        .shows("[2, 5, 32] = nan")
        .press("Enter")
        .shows("scale nan");
}

#[test]
fn jumps_find_the_extremes_and_a_heatmap_cannot_hide_one() {
    let (folder, mut values) = (scratch(), vec![0.5; 700 * 300]);
    (values[123 * 300 + 45], values[600 * 300 + 299], values[1]) = (-7.0, f32::NAN, 2.0);
    let path = folder.path().join("m.safetensors");
    save(&path, &[("w", &[700, 300], &values)]);
    let mut explorer = Explorer::open(&[&path], 140, 40);
    explorer
        .press("Enter ] M")
        .shows("[0, 1] = 2.0")
        .press("n")
        .shows("[600, 299] = nan")
        .press("m y")
        .shows("[123, 45] = -7.0");
    assert_eq!(explorer.requests, [TerminalRequest::Copy("-7.0".into())]);
    explorer.press("]").shows("RMS of each cell").shows("largest cell 0.96").shows("!");
    explorer.press("p").shows("largest cell 7").shows("!").press("↓ ↑ → ← Enter").shows("[123, 45] = -7.0");
    let image = folder.path().join("w.png");
    explorer.press(&format!("] i Ctrl-U {} Enter", image.display())).shows("Saved");
    let png = png::Decoder::new(std::io::Cursor::new(fs::read(image).unwrap())).read_info().unwrap();
    assert!(png.info().width > 300 && png.info().height > 700, "there is no room for the axes");
    assert_eq!(png.info().utf8_text[0].get_text().unwrap(), "w");
}

#[test]
fn a_selected_block_is_exported_and_a_file_is_replaced_only_after_a_yes() {
    let folder = scratch();
    let [path, out] = ["m.safetensors", "out.csv"].map(|name| folder.path().join(name));
    save(&path, &[("w", &[2, 3], &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0])]);
    fs::write(&out, "as it was").unwrap();
    let mut explorer = Explorer::open(&[&path], 140, 40);
    explorer.press(&format!("Enter ] → v → ↓ e ↓ Ctrl-U {} Ctrl-Y", out.display())).shows("5.0,6.0");
    explorer.press("Enter").shows("Replace it?").press("Enter n");
    assert_eq!(fs::read_to_string(&out).unwrap(), "as it was");
    explorer.press("Enter y").shows("Exported");
    assert_eq!(fs::read_to_string(&out).unwrap(), "2.0,3.0\n5.0,6.0\n");

    let [TerminalRequest::Copy(line)] = &explorer.requests[..] else { panic!("no command was copied") };
    fs::remove_file(&out).unwrap();
    let mut command = tenzr!();
    command.0.args(&shlex::split(line).unwrap()[1..]);
    command.out();
    assert_eq!(fs::read_to_string(&out).unwrap(), "2.0,3.0\n5.0,6.0\n");
}

#[test]
fn marked_tensors_are_cast_and_a_failure_is_shown() {
    let folder = scratch();
    let [path, out] = ["m.safetensors", "out.safetensors"].map(|name| folder.path().join(name));
    save(&path, &[("a", &[1], &[0.1]), ("b", &[1], &[1e6])]);
    let (mut explorer, cast) =
        (Explorer::open(&[&path], 140, 40), format!("c ↓ Ctrl-U {} Enter", out.display()));
    explorer.press(&cast).shows("Failed").shows("overflow");
    explorer.press("Enter Space").press(&cast).shows("Wrote");
    assert_eq!(
        ["a", "b"].map(|name| tenzr!("export", out, "-t", name).out()),
        ["0.099975586\n", "1000000.0\n"]
    );
}

#[test]
#[cfg(unix)]
fn a_cancelled_job_leaves_nothing() {
    let folder = scratch();
    let path = folder.path().join("m.safetensors");
    save_endless(&path);
    let mut explorer = Explorer::open(&[&path], 140, 40);
    explorer.hurry(&format!("3 c ↓ Ctrl-U {}/out.gguf Enter", folder.path().display()));
    crate::support::wait_until(|| {
        explorer.take_waiting_events();
        names_in(folder.path()).len() > 1
    });
    explorer.hurry("x").settle().shows("Cancelled");
    assert_eq!(names_in(folder.path()), ["m.safetensors"]);
}

#[test]
#[cfg(unix)]
fn a_file_that_changes_shows_no_values_until_it_is_reloaded() {
    let folder = scratch();
    let path = folder.path().join("m.safetensors");
    save(&path, &[("a", &[2], &[1.0; 2]), ("b", &[9000], &[2.0; 9000])]);
    let mut explorer = Explorer::open(&[&path], 140, 40);
    explorer.settle().shows("mean 1");
    save(&path, &[("a", &[2], &[3.0; 2]), ("b", &[1], &[4.0])]);
    explorer.press("↓").shows("changed").hides("mean");
    assert!(explorer.session.notice_changes());
    explorer.press("↑").shows("Press r to reload").hides("mean").press("r").shows("mean 3");
}

#[test]
fn models_are_compared_from_a_dialog_and_two_tensors_by_hand() {
    let mut explorer = Explorer::open(&[samples().join("convert/gemma2/hf")], 140, 40);
    explorer.press(&format!(
        "d Ctrl-U {} ↓ ↓ ↓ ↓ ↓ ↓ ↓ ↓ 1e-6 Enter",
        samples().join("convert/gemma2/bad.gguf").display()
    ));
    explorer.shows("1 different").shows("blk.1.attn_k.weight").press("D").shows("A−B -0.5");
    explorer.press("1 / _layernorm Enter = ↓ = ").shows("1 tensor: 1 different");
}

#[test]
fn a_packed_weight_is_one_key_from_its_parts() {
    let mut explorer = Explorer::open(&[Case::named("packed/awq").path], 140, 40);
    explorer.settle().shows("AWQ").hides(" I32 ").press("R").shows(" I32 ").press("R").hides(" I32 ");
}

#[test]
fn a_folder_of_models_offers_the_choice_and_help_is_searchable() {
    let mut explorer = Explorer::open(&[samples().join("convert/llama")], 140, 40);
    explorer.settle().shows("Library").press("good Enter").shows("token_embd");
    explorer
        .press("3 / HEAD_count Enter")
        .shows("Metadata 2")
        .press("? clipb")
        .shows("copy the name")
        .hides("move up");
}

#[test]
fn an_action_is_run_from_the_list_of_actions() {
    let mut explorer = Explorer::open(&ADDRESSES[..1], 140, 40);
    explorer.press("? rename Enter").shows("Rename").hides("Actions");
    explorer.press("Esc Ctrl-P metadata Space screen Enter").shows("╭ Metadata");
}

#[test]
fn an_adapter_is_merged_from_its_base_from_itself_or_from_their_comparison() {
    let adapters = samples().join("adapters");
    let base = adapters.join("llama");
    let adapter = adapters.join("plain/adapter");
    for (opened, keys) in [
        (vec![&base], format!("? merge Enter {} Enter", adapter.display())),
        (vec![&adapter], format!("A {} Enter", base.display())),
        (vec![&base, &adapter], "c".into()),
    ] {
        let folder = scratch();
        let out = folder.path().join("merged.safetensors");
        let mut explorer = Explorer::open(&opened, 140, 40);
        explorer.press(&keys).shows("llama-merged-F32/").press(&format!("↓ {} Enter", out.display()));
        explorer.shows("Wrote");
        let by_peft = adapters.join("plain/merged.safetensors");
        tenzr!("diff", by_peft, out, "-t", "q_proj.weight", "--atol", "1e-6").exits(0);
    }
}

#[test]
fn typing_replaces_a_suggested_path_and_an_arrow_keeps_it() {
    let mut explorer = Explorer::open(&ADDRESSES[..1], 140, 40);
    explorer.press("c ↓ mine.safetensors").shows("-o mine.safetensors");
    explorer.press("Esc c ↓ Home my-").shows("-o my-base-");
}

#[test]
fn a_model_s_folder_opens_as_soon_as_it_is_typed_in_full() {
    let mut explorer = Explorer::open(&ADDRESSES[..1], 140, 40);
    let folder = samples().join("convert/gemma2/hf");
    explorer.press(&format!("o {} Enter", folder.display())).shows("gemma2").hides("Library ·");
}

#[test]
fn a_click_anywhere_in_a_dialog_is_harmless() {
    for keys in ["c", "e", "d", "J", "?"] {
        let mut explorer = Explorer::open(&ADDRESSES, 100, 34);
        explorer.press(keys);
        for row in 1..33 {
            explorer.mouse(MouseEventKind::Down(MouseButton::Left), 8, row);
            explorer.press("↓ ↑ Home");
        }
        explorer.press("Esc").shows("Tensors 56");
    }
}

#[test]
fn a_dump_is_compared_with_the_tensor_under_the_cursor() {
    let folder = scratch();
    let [path, dump] = ["m.safetensors", "out.txt"].map(|name| folder.path().join(name));
    save(&path, &[("a", &[2], &[1.0, 2.0]), ("b", &[2], &[3.0, 4.0])]);
    fs::write(&dump, "3\n4\n").unwrap();
    Explorer::open(&[path, dump], 140, 40).settle().shows("press d").press("↓ d Enter").shows("1 equal");
}

#[test]
fn an_array_in_the_metadata_is_searched() {
    let case = Case::named("files/every-value-type");
    Explorer::open(&[case.path], 140, 40)
        .press("3 / nested Enter Tab")
        .shows("0  [1, 2]")
        .press("/ a Enter")
        .shows("1  [\"a\"]")
        .hides("0  [1, 2]");
}

#[test]
fn the_manual_lists_every_key() {
    let mut table = String::new();
    for chapter in chapters() {
        let (title, bindings) = (chapter.section.title, chapter.section.bindings);
        table += &format!("\n### {title}\n\n| Keys | Action |\n|---|---|\n");
        table.extend(
            bindings
                .iter()
                .map(|binding| format!("| `{}` | {} |\n", binding.keys.replace(' ', "` `"), binding.help)),
        );
    }
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/explorer.md");
    let page = fs::read_to_string(path).unwrap().replace('\r', "");
    let (start, keys) = page.split_once("## Keys\n").unwrap();
    if std::env::var("INSTA_UPDATE").as_deref() == Ok("always") {
        return fs::write(path, format!("{start}## Keys\n{table}")).unwrap();
    }
    assert_eq!(keys, table, "INSTA_UPDATE=always cargo test rewrites the keys in docs/explorer.md");
}

proptest! {
    #![proptest_config(seeded(60))]

    #[test]
    fn no_keys_clicks_or_sizes_panic_or_let_control_characters_through(
        case in proptest::sample::select(&[
            "files/awkward-names", "files/scalar-and-empty", "files/no-tensors", "files/cut-short", "files/high-rank-long-name",
            "types/safetensors", "types/ggml", "types/hard-statistics", "packed/gptq-3bit",
        ][..]),
        steps in proptest::collection::vec((any::<proptest::sample::Index>(), 0..20u8, 1..150u16, 1..45u16), 120),
    ) {
        // Without the dialogs that write, or that list this machine's files.
        let keys = chapters().into_iter().flat_map(|chapter| chapter.section.bindings).map(|binding| binding.first_key());
        let keys: Vec<&str> = keys.filter(|key| !["e", "c", "i", "d", "o", "w", "?", "W", "I", "L", "a", "A"].contains(key)).chain(["]", "Tab", "Esc", "↓", "Enter"].repeat(3)).collect();
        let mut explorer = Explorer::open(&[Case::named(case).path, Case::named("types/tenzr").path], 120, 30);
        for (key, kind, x, y) in steps {
            match kind {
                0 => explorer.area = Rect::new(0, 0, x, y),
                1 => explorer.mouse(MouseEventKind::Down(MouseButton::Left), x, 1 + y % (explorer.area.height.max(3) - 2)),
                _ => _ = explorer.hurry(key.get::<&str>(&keys)),
            }
            let screen = explorer.settle().screen();
            prop_assert!(!screen.contains(|c: char| c.is_control() && c != '\n') && !screen.contains("a bug in"), "{screen}");
        }
    }
}
