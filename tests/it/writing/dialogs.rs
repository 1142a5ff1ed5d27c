//! The cast and export dialogs.

use tenzr_tui::checkpoint::demo::ADDRESSES;
use tenzr_tui::tui::runtime::session::TerminalRequest;

use super::{json_in, qwen_in, types_in};
use crate::support::explorer::Explorer;
use crate::support::{names_in, samples, save, save_endless, scratch};

#[test]
fn dialogs_match_their_snapshots() {
    for (name, (width, height), keys) in
        [("cast_dialog", (80, 24), "c → → →"), ("export_dialog", (80, 24), "e → →")]
    {
        let screen = Explorer::open(&ADDRESSES, width, height).press(keys).screen();
        insta::with_settings!({ snapshot_path => "../snapshots" }, { insta::assert_snapshot!(name, screen) });
    }
}

#[test]
fn a_folder_is_offered_for_a_folder_and_a_gguf_is_one_choice_away() {
    let top = scratch();
    let mut explorer = Explorer::open(&[qwen_in(top.path())], 80, 24);
    explorer.press("c").shows("in-F16/").shows("with 4 other files");
    explorer.press(&format!("↓ Ctrl-U {}/out/ Enter", top.path().display())).shows("Wrote");
    assert_eq!(json_in(&top.path().join("out/config.json"))["dtype"], "float16");

    explorer.press(&format!("c ↓ Ctrl-U {}/out/ ↓ ←", top.path().display())).shows("runs in llama.cpp");
    explorer.press("Enter").shows("Wrote");
    assert_eq!(names_in(top.path()), ["in", "out", "out.gguf"]);
    assert_eq!(types_in(&top.path().join("out.gguf"))["blk.0.attn_q.weight"], "F16");
}

/// Copied, since where the command wraps on the screen depends on the model's path.
fn flags_of_command(explorer: &mut Explorer) -> Vec<String> {
    let Some(TerminalRequest::Copy(line)) = explorer.press("Ctrl-Y").requests.pop() else {
        panic!("no command was copied")
    };
    shlex::split(&line).unwrap().split_off(3)
}

#[test]
fn a_size_overrules_the_type_until_a_type_is_chosen_again() {
    let mut explorer = Explorer::open(&[samples().join("quantizing/model.gguf")], 140, 40);
    explorer.press("c ↓ ↓ ↓ 25K").shows("chosen for each tensor").shows("ffn_down_exps").shows("bits/weight");
    assert_eq!(flags_of_command(&mut explorer), ["-o", "model-25K.gguf", "--size", "25K"]);
    explorer.press("↑ ↑ ↑ → →");
    assert_eq!(flags_of_command(&mut explorer), ["--to", "Q8_0", "-o", "model-Q8_0.gguf"]);
}

#[test]
fn a_refusal_names_the_field_that_lifts_it() {
    let mut explorer = Explorer::open(&[samples().join("quantizing/Q4_K_M.gguf")], 140, 40);
    explorer
        .press("c → → →")
        .shows("allow Requantize")
        .click("allow")
        .shows("bits/weight")
        .shows("--requantize");
}

#[test]
fn a_long_list_of_marks_has_a_stand_in_and_is_exported_whole() {
    let top = scratch();
    let [path, out] = ["m.safetensors", "out.safetensors"].map(|name| top.path().join(name));
    let names: Vec<String> = (0..300).map(|number| format!("w{number}")).collect();
    save(&path, &names.iter().map(|name| (&**name, &[1][..], &[1.0][..])).collect::<Vec<_>>());
    let mut explorer = Explorer::open(&[path], 140, 40);
    explorer.press("/ 1 Enter a e ← ←").shows("<138 tensors>").shows("138 tensors, about");
    explorer.press(&format!("↓ Ctrl-U {} Enter", out.display())).shows("Exported");
    let written = types_in(&out);
    assert!(written.len() == 138 && written.keys().all(|name| name.contains('1')));
}

#[test]
fn the_preview_says_whether_it_sampled_or_measured() {
    let top = scratch();
    let [small, endless] = ["small.safetensors", "endless.safetensors"].map(|name| top.path().join(name));
    save(&small, &[("w", &[2], &[0.1, 1e6])]);
    save_endless(&endless);
    Explorer::open(&[small], 80, 24).press("c").shows("Measured").shows("would overflow");
    Explorer::open(&[endless], 80, 24)
        .hurry("3 c")
        .settle()
        .shows("64.0 GiB → 32.0 GiB")
        .shows("Estimate from samples");
}

#[test]
fn approximating_is_offered_only_for_a_model_that_no_gguf_computes() {
    let top = scratch();
    let folder = qwen_in(top.path());
    let keys = format!("c ↓ Ctrl-U {}/out/ ↓ ←", top.path().display());
    assert!(!Explorer::open(&[&folder], 100, 30).press(&keys).screen().contains("Approximate"));

    let mut config = json_in(&folder.join("config.json"));
    config["hidden_act"] = "relu".into();
    std::fs::write(folder.join("config.json"), config.to_string()).unwrap();
    let mut explorer = Explorer::open(&[&folder], 100, 30);
    explorer.press(&keys).shows("hidden_act").shows("Allow Approximate");
    explorer.press("↓ ↓ ↓ →").shows("--approximate").press("Enter").shows("Wrote");
}
