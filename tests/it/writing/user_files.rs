//! No write loses a file, a key or a change of the user's.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::json;

use super::{contents, copy_folder, json_in, qwen_in};
use crate::support::explorer::Explorer;
use crate::support::{names_in, samples, save, scratch, tenzr};

#[test]
fn no_file_that_was_read_is_replaced() {
    let top = scratch();
    let (model, template) = (qwen_in(top.path()), top.path().join("t.jinja"));
    let gguf = samples().join("models/qwen2/converted.gguf");
    fs::write(&template, "{{ 1 }}").unwrap();
    fs::write(model.join("trainer_state.json"), r#"{"global_step": 1}"#).unwrap();
    for (command, out) in [
        (tenzr!("cast", model, "--to", "F32"), model.join("tokenizer_config.json")),
        (tenzr!("diff", model, gguf), model.join("tokenizer_config.json")),
        (tenzr!("series", model, "--against", gguf), model.join("trainer_state.json")),
        (tenzr!("edit", gguf, "--set-file", format!("a={}", template.display())), template.clone()),
    ] {
        let (mut command, before) = (command, fs::read(&out).unwrap());
        command.0.arg("--force").arg("-o").arg(&out);
        command.exits(2);
        assert_eq!(fs::read(&out).unwrap(), before);
    }
}

#[test]
fn a_change_that_an_editor_made_meanwhile_stays() {
    let top = scratch();
    let model = qwen_in(top.path());
    let settings = model.join("tokenizer_config.json");
    let mut explorer = Explorer::open(&[&model], 120, 40);
    explorer.press("3 a Ctrl-U tokenizer_config.zz Tab 7 Enter").shows("1 change");
    fs::write(&settings, r#"{"from_an_editor": 1}"#).unwrap();
    explorer.press("W → Enter").shows("changed");
    assert_eq!(json_in(&settings), json!({ "from_an_editor": 1 }));
}

#[test]
fn force_keeps_the_model_card_and_refuses_a_folder_with_an_adapter() {
    let top = scratch();
    let model = qwen_in(top.path());
    let out = copy_folder(&model, &top.path().join("out"));
    fs::write(model.join("README.md"), "the base's").unwrap();
    fs::write(out.join("README.md"), "mine").unwrap();
    tenzr!("cast", model, "--to", "F16", "--force", "-o", out).out();
    assert_eq!(fs::read_to_string(out.join("README.md")).unwrap(), "mine");

    copy_folder(&samples().join("adapters/plain/adapter"), &out);
    let before = contents(&out);
    tenzr!("cast", model, "--to", "F16", "--force", "-o", out).refuses("holds an adapter");
    assert!(contents(&out) == before);
}

#[test]
fn new_shards_take_the_owner_and_mode_of_the_old_weights() {
    let top = scratch();
    let model = qwen_in(top.path());
    let out = copy_folder(&model, &top.path().join("out"));
    let old = out.join("model.safetensors");
    // Only root can give it away; anyone else tests the mode alone.
    _ = chown(&old, Some(1234), Some(77));
    fs::set_permissions(&old, PermissionsExt::from_mode(0o640)).unwrap();
    let rights = |path: &Path| fs::metadata(path).map(|file| (file.uid(), file.gid(), file.mode())).unwrap();
    let before = rights(&old);
    tenzr!("cast", model, "--to", "F32", "--shard-size", "8K", "--force", "-o", out).out();
    let shards = Vec::from_iter(names_in(&out).into_iter().filter(|name| name.ends_with(".safetensors")));
    assert!(shards.len() > 1 && shards.iter().all(|name| rights(&out.join(name)) == before));
}

/// Shards `a` and `b`, each with a tensor of its name and a `part` key of its own, and an index.
fn two_shards(folder: &Path) -> [PathBuf; 3] {
    let paths =
        ["a.safetensors", "b.safetensors", "model.safetensors.index.json"].map(|name| folder.join(name));
    for (name, path) in ["a", "b"].iter().zip(&paths) {
        let lone = scratch();
        let plain = lone.path().join("plain.safetensors");
        save(&plain, &[(name, &[1], &[1.0]), (&format!("{name}2"), &[1], &[2.0])]);
        tenzr!("edit", plain, "--set", format!("part={name}"), "-o", path).out();
    }
    let map =
        json!({ "a": "a.safetensors", "a2": "a.safetensors", "b": "b.safetensors", "b2": "b.safetensors" });
    let index =
        json!({ "metadata": { "total_size": 16, "by": "me" }, "weight_map": map, "provenance": "mine" });
    fs::write(&paths[2], index.to_string()).unwrap();
    paths
}

#[test]
fn in_place_rewrites_only_the_shards_that_change_and_keeps_their_own_keys() {
    let folder = scratch();
    let [a, b, index] = two_shards(folder.path());
    let inode = |path: &Path| fs::metadata(path).unwrap().ino();
    let untouched = inode(&a);
    tenzr!("edit", folder.path(), "--rename", "^b$=c", "--drop", "b2", "--in-place").out();
    assert_eq!(inode(&a), untouched);
    let header = safetensors::SafeTensors::read_metadata(&fs::read(&b).unwrap()).unwrap().1;
    assert_eq!(header.metadata().as_ref().unwrap()["part"], "b");
    let map = json!({ "a": "a.safetensors", "a2": "a.safetensors", "c": "b.safetensors" });
    let wanted =
        json!({ "metadata": { "total_size": 12, "by": "me" }, "weight_map": map, "provenance": "mine" });
    assert_eq!(json_in(&index), wanted);

    // The names of a shard are the same after a swap, and its header is not.
    tenzr!("edit", folder.path(), "--rename=^a$=x", "--rename=^a2$=a", "--rename=^x$=a2", "--in-place").out();
    assert_eq!(tenzr!("export", folder.path(), "-t", "a").out(), "2.0\n");
    tenzr!("edit", folder.path(), "--drop", "*", "--in-place").refuses("every tensor");
}

#[test]
fn a_byte_that_cannot_be_decoded_is_not_rewritten() {
    let top = scratch();
    let model = qwen_in(top.path());
    fs::write(model.join("generation_config.json"), b"{\"by\": \"Ren\xe9\"}").unwrap();
    tenzr!("edit", model, "--set", "generation_config.top_k=5", "--in-place").refuses("not UTF-8");
}

#[test]
fn of_two_writers_none_succeeds_and_is_lost() {
    let folder = scratch();
    let path = folder.path().join("m.safetensors");
    for _ in 0..30 {
        save(&path, &[("w", &[1], &[1.0])]);
        let writers = ["a", "b"].map(|key| {
            let mut command = tenzr!("edit", path, "--set", format!("{key}=1"), "--in-place").0;
            (key, command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap())
        });
        let done = writers.map(|(key, mut writer)| writer.wait().unwrap().success().then_some(key));
        let keys = tenzr!("meta", path).json(0);
        assert!(done != [None; 2] && done.iter().flatten().all(|&key| keys[key] == "1"));
    }
    assert_eq!(names_in(folder.path()), ["m.safetensors"]);
}

#[test]
fn the_advice_after_a_killed_write_brings_the_old_files_back() {
    let top = scratch();
    let model = copy_folder(&qwen_in(top.path()), &top.path().join("my model"));
    let (before, old) = (contents(&model), model.join(".tenzr-old"));
    fs::create_dir(&old).unwrap();
    fs::rename(model.join("model.safetensors"), old.join("model.safetensors")).unwrap();
    let new_names = json!(["model-00001-of-00002.safetensors", "../in/config.json"]);
    fs::write(old.join(".new-names.json"), new_names.to_string()).unwrap();
    fs::write(model.join("model-00001-of-00002.safetensors"), "new").unwrap();

    tenzr!("cast", top.path().join("in"), "--to", "F16", "--force", "-o", model).refuses("To get them back");
    let message = tenzr!("ls", model).exits(2).err;
    let command = message.split_once("run: ").unwrap().1;
    assert!(Command::new("sh").args(["-c", command]).status().unwrap().success());
    assert!(contents(&model) == before && top.path().join("in/config.json").exists());
}
