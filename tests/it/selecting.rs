//! The one language that chooses tensors, in `-t` and in the filter.

use std::path::Path;

use crate::support::explorer::Explorer;
use crate::support::{items, save, scratch, tenzr};

fn model(path: &Path) {
    let (vector, matrix): (&[usize], &[usize]) = (&[4], &[2, 2]);
    let names = [
        ("blk.0.attn_norm.weight", vector),
        ("blk.0.attn_output.weight", matrix),
        ("blk.1.attn_norm.weight", vector),
        ("blk.10.attn_output.weight", matrix),
        ("output.weight", matrix),
        ("!odd name", vector),
    ];
    save(path, &names.map(|(name, shape)| (name, shape, &[1.0f32; 4][..])));
}

#[test]
fn patterns_add_up_and_take_away() {
    let folder = scratch();
    let path = folder.path().join("m.safetensors");
    model(&path);
    let chosen = |patterns: &[&str]| {
        let mut command = tenzr!("ls", path);
        command.0.args(patterns.iter().flat_map(|pattern| ["-t", pattern]));
        let names: Vec<String> = items(&command.json(0)["tensors"])
            .iter()
            .map(|row| row["name"].as_str().unwrap().replace(".weight", ""))
            .collect();
        names.join(" ")
    };
    assert_eq!(chosen(&["output.weight"]), "output", "an exact name wins");
    assert_eq!(chosen(&["OUTPUT"]), "blk.0.attn_output blk.10.attn_output output");
    assert_eq!(chosen(&["blk.?.*"]), "blk.0.attn_norm blk.0.attn_output blk.1.attn_norm");
    assert_eq!(chosen(&["!norm", "blk.0.*", "blk.10.*"]), "blk.0.attn_output blk.10.attn_output");
    assert_eq!(chosen(&["!blk.*"]), "!odd name output");
    assert_eq!(chosen(&["blk rank:1 !blk.0."]), "blk.1.attn_norm");
    assert_eq!(chosen(&["!odd name"]), "!odd name");
    tenzr!("ls", path, "-t", "blk.*.attn").refuses("no tensor matches");
    tenzr!("ls", path, "-t", "!dtype:F32").refuses("no tensor is left");
}

#[test]
fn the_filter_also_finds_a_glob_that_is_not_finished() {
    let folder = scratch();
    let path = folder.path().join("m.safetensors");
    model(&path);
    Explorer::open(&[path], 140, 40)
        .press("/ blk.*.attn_n")
        .shows("2 of 6")
        .press("Esc / *output.weight")
        .shows("3 of 6");
}

#[test]
fn a_mistaken_command_is_answered_with_the_commands_and_no_backtrace() {
    let message = tenzr!("list", "model.gguf").env("RUST_BACKTRACE", "1").exits(2).err;
    assert!(message.contains("The commands are summary, ls") && !message.contains("BACKTRACE"), "{message}");
}
