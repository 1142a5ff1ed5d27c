//! Staged edits in the explorer.

use std::fs;
use std::path::{Path, PathBuf};

use safetensors::SafeTensors;
use tenzr_tui::tui::runtime::session::TerminalRequest;

use crate::support::explorer::Explorer;
use crate::support::{Case, save, scratch, tenzr};

fn model_in(folder: &Path) -> PathBuf {
    let path = folder.join("m.safetensors");
    let tensors: [(&str, &[usize], &[f32]); 4] =
        [("old.a", &[1], &[1.0]), ("old.b", &[1], &[2.0]), ("old.c", &[1], &[3.0]), ("z_ema", &[1], &[4.0])];
    save(&path, &tensors);
    path
}

/// Its tensors and their one value, as the safetensors library reads them.
fn contents(path: &Path) -> Vec<(String, f32)> {
    let bytes = fs::read(path).unwrap();
    let tensors = SafeTensors::deserialize(&bytes).unwrap().tensors();
    let mut all: Vec<_> = tensors
        .into_iter()
        .map(|(name, view)| (name, f32::from_le_bytes(view.data().try_into().unwrap())))
        .collect();
    all.sort_by(|a, b| a.0.cmp(&b.0));
    all
}

#[test]
fn renames_and_drops_are_staged_undone_and_written_by_one_job() {
    let folder = scratch();
    let (path, out) = (model_in(folder.path()), folder.path().join("out.safetensors"));
    let before = fs::read(&path).unwrap();
    let mut explorer = Explorer::open(&[&path], 140, 40);
    explorer
        .press("↑ N ↓ Ctrl-U new.")
        .shows("3 of 4 names")
        .shows("new.b")
        .press("Enter")
        .shows("1 change pending");
    explorer.shows("▾ new").press("↓ X").shows("2 changes pending").shows("Tensors 3");
    explorer.press("u").shows("Tensors 4").press("G X").hides("z_ema  ");
    assert_eq!(fs::read(&path).unwrap(), before);

    explorer.press(&format!("W ↓ Ctrl-U {} Ctrl-Y Enter", out.display())).shows("Wrote").hides("pending");
    let wanted = [("new.a".into(), 1.0), ("new.b".into(), 2.0), ("new.c".into(), 3.0)];
    assert_eq!(contents(&out), wanted);
    assert_eq!(fs::read(&path).unwrap(), before);

    let [TerminalRequest::Copy(line)] = &explorer.requests[..] else { panic!("no command was copied") };
    fs::remove_file(&out).unwrap();
    let mut command = tenzr!();
    command.0.args(&shlex::split(line).unwrap()[1..]);
    command.out();
    assert_eq!(contents(&out), wanted);
}

#[test]
fn a_rule_that_gives_two_tensors_one_name_is_refused_in_its_dialog() {
    let folder = scratch();
    let mut explorer = Explorer::open(&[model_in(folder.path())], 140, 40);
    explorer.press("N Ctrl-U [ab]$ ↓ Ctrl-U c Enter").shows("Rename tensors").shows("old.c").hides("pending");
}

#[test]
fn pending_changes_are_not_lost_without_a_yes() {
    let folder = scratch();
    let path = model_in(folder.path());
    let mut explorer = Explorer::open(&[&path], 140, 40);
    explorer.press("X q").shows("Quit, and discard").press("n w").shows("Close it, and").press("n");
    assert_eq!(explorer.requests, []);
    explorer.press("W → Enter").shows("Wrote").hides("pending").hides("reload").press("q");
    assert_eq!(explorer.requests, [TerminalRequest::Quit]);
    assert_eq!(contents(&path).len(), 3);
}

#[test]
fn a_key_keeps_its_type_and_a_value_goes_through_a_file() {
    let folder = scratch();
    let [text, out] = ["value.txt", "out.gguf"].map(|name| folder.path().join(name));
    let mut explorer = Explorer::open(&[Case::named("files/gguf-v2").path], 140, 40);
    explorer.press("3 a my.count:u8 ↓ 7 Enter").shows("● my.count");
    explorer
        .press("E Ctrl-U 300 Enter")
        .shows("Change my.count")
        .press("Ctrl-U 30")
        .shows("now 30")
        .press("Enter");
    explorer.press(&format!("a my.text ↓ first Enter e Ctrl-U {} Enter", text.display())).shows("Saved");
    assert_eq!(fs::read_to_string(&text).unwrap(), "first");
    fs::write(&text, "two\nlines\n").unwrap();
    explorer.press(&format!("L {} Enter E", text.display())).shows("more than a line");
    explorer.press(&format!("W ↓ Ctrl-U {} Enter", out.display())).shows("Wrote");
    assert_eq!(tenzr!("meta", out, "my.text").out(), "two\nlines\n");
    assert!(
        tenzr!("meta", out).out().lines().any(|line| line.split_whitespace().eq(["my.count", "u8", "30"]))
    );
}

#[test]
fn the_dialog_that_writes_says_beforehand_that_the_model_would_not_load() {
    let mut explorer = Explorer::open(&[crate::support::samples().join("models/llama/hf")], 140, 40);
    explorer.press("N Ctrl-U mlp ↓ Ctrl-U ffn Enter W").shows("may not load");
}

#[test]
fn a_setting_inside_an_object_has_a_row_of_its_own_to_edit() {
    let folder = scratch();
    save(&folder.path().join("model.safetensors"), &[("w", &[1], &[1.0])]);
    let config = folder.path().join("config.json");
    fs::write(&config, "{\n  \"rope_parameters\": {\n    \"rope_theta\": 10000.0\n  }\n}\n").unwrap();
    let mut explorer = Explorer::open(&[folder.path()], 140, 40);
    explorer.press("3 / rope_theta Enter E Ctrl-U 500000.0 Enter W → Enter").shows("Wrote");
    let wanted = "{\n  \"rope_parameters\": {\n    \"rope_theta\": 500000.0\n  }\n}\n";
    assert_eq!(fs::read_to_string(config).unwrap(), wanted);
}
