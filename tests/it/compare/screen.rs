//! The Compare screen and its dialogs.

use std::fs;

use super::models::{Array, Model, Random, WIDTH, original, ported, write};
use crate::support::explorer::Explorer;
use crate::support::{samples, scratch};

fn explore(a: &Model, b: &Model, width: u16, height: u16) -> (Explorer, tempfile::TempDir) {
    let folder = scratch();
    let paths = [write(folder.path(), "a", a), write(folder.path(), "b", b)];
    let mut explorer = Explorer::open(&paths, width, height);
    explorer.settle();
    (explorer, folder)
}

#[test]
fn a_port_is_paired_by_values_and_its_fault_comes_first() {
    let source = original(1);
    let mut port = ported(&source);
    port.insert("block_1/out/w".into(), source["layers.1.o.weight"].clone());
    let (mut explorer, _folder) = explore(&source, &port, 140, 40);
    explorer.shows("Different").shows("unlike the other layers").shows("Paired by values: transposed");
    insta::assert_snapshot!("port", explorer.screen());
    let (mut explorer, _folder) = explore(&source, &port, 80, 24);
    insta::assert_snapshot!("port_small", explorer.screen());
    insta::assert_snapshot!("map", explorer.press("m").screen());
}

#[test]
fn the_verdict_is_never_cut_within_a_figure() {
    let folder = samples().join("comparing");
    for width in [40, 57, 64, 80, 101] {
        let mut explorer = Explorer::open(&[folder.join("rows.gguf"), folder.join("plain.gguf")], width, 24);
        explorer.settle().shows("The same model, quantized");
        let screen = explorer.screen();
        let verdict =
            screen.lines().skip(1).take_while(|line| !line.starts_with(" Compared")).collect::<String>();
        assert!(
            verdict.contains(" within rounding;")
                && [" overall", "; …"].iter().any(|end| verdict.ends_with(end)),
            "{screen}"
        );
    }
}

#[test]
fn what_is_unpaired_lies_side_by_side_and_new_rows_are_listed() {
    let mut a = original(1);
    let mut b = a.clone();
    b.insert("embed".into(), Array::joined(&[&a["embed"], &Random(2).array(&[3, WIDTH])]));
    a.insert("old.head".into(), Random(3).array(&[5, WIDTH]));
    b.insert("new.head".into(), Random(4).array(&[7, WIDTH]));
    let (mut explorer, _folder) = explore(&a, &b, 140, 40);
    explorer.press("u").shows("Rows 40 to 42 are only in B");
    insta::assert_snapshot!("unpaired", explorer.screen());
    explorer.press("↓").shows("B does not have it").press("→").shows("A does not have it");
}

#[test]
fn settings_and_a_template_are_shown_side_by_side() {
    let folder = scratch();
    let source = samples().join("models/qwen2/hf");
    let changed = folder.path().join("changed");
    fs::create_dir(&changed).unwrap();
    for file in fs::read_dir(&source).unwrap().map(Result::unwrap) {
        fs::copy(file.path(), changed.join(file.file_name())).unwrap();
    }
    for (name, old, new) in [("config.json", "1e-06", "0.001"), ("chat_template.jinja", "content", "text")] {
        let text = fs::read_to_string(changed.join(name)).unwrap();
        assert!(text.contains(old));
        fs::write(changed.join(name), text.replace(old, new)).unwrap();
    }
    let mut explorer = Explorer::open(&[source, changed], 100, 24);
    explorer.settle().shows("2 settings differ: attention.layer_norm_rms_epsilon 1e-6 → 0.001");
    insta::assert_snapshot!("settings", explorer.press("i").screen());
}

#[test]
fn the_first_pair_that_differs_is_one_key_away() {
    let a = original(1);
    let mut b = a.clone();
    b.get_mut("layers.0.v.weight").unwrap().values[0] += 0.01;
    b.get_mut("layers.2.k.weight").unwrap().values[0] += 1.0;
    let (mut explorer, _folder) = explore(&a, &b, 140, 40);
    explorer.shows("A F32  16 × 32  layers.2.k.weight");
    explorer.press("f").shows("order ▲").shows("A F32  16 × 32  layers.0.v.weight");
}

#[test]
fn the_dialog_previews_a_rule_as_it_is_typed() {
    let a = original(1);
    let b: Model = a.iter().map(|(name, array)| (name.replace("layers", "blocks"), array.clone())).collect();
    let (mut explorer, _folder) = explore(&a, &b, 100, 30);
    explorer.press("d").shows("Paired: 1 by name. Left: 51 in A and 51 in B, to be paired by their values.");
    explorer
        .press("↓ ↓ layers=blocks")
        .shows("Paired: 1 by name, 51 by a rename rule.")
        .shows(" = blocks.0.decay");
    explorer.press("Enter").shows("Equal  52 tensors: 52 equal; 51 paired by a rename rule");
}

#[test]
fn several_open_models_are_offered_at_once() {
    let folder = scratch();
    let paths =
        [("a", 1), ("b", 2), ("c", 1)].map(|(name, seed)| write(folder.path(), name, &original(seed)));
    let mut explorer = Explorer::open(&paths, 100, 24);
    explorer.press("5").shows("Compare a.safetensors with").shows("c.safetensors");
    explorer.press("↓ Enter").shows("Equal  52 tensors");
}
