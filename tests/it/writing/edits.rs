//! `edit`.

use std::fs;
use std::path::Path;

use serde_json::json;

use super::{contents, copy_folder, json_in, qwen_in, tensors_in, types_in};
use crate::support::{Case, items, names_in, samples, save, save_sparse, scratch, tenzr};

/// The type and the bytes of each tensor.
fn stored(path: &Path) -> Vec<(String, Vec<u8>)> {
    let (listing, file) = (tenzr!("ls", path).json(0), fs::read(path).unwrap());
    let bytes = |row: &serde_json::Value| {
        let [offset, bytes] = ["offset", "bytes"].map(|key| row[key].as_u64().unwrap() as usize);
        (row["dtype"].to_string(), file[offset..offset + bytes].to_vec())
    };
    items(&listing["tensors"]).iter().map(bytes).collect()
}

#[test]
fn a_key_keeps_its_type_and_a_value_must_fit_it() {
    let top = scratch();
    let (source, out) = (samples().join("quantizing/model.gguf"), top.path().join("out.gguf"));
    let sets =
        ["llama.block_count=1", "a=0.5", "b:f32=0.5", "c:i8=-128", "d:string[]=[\"x\"]", "e:u16[]=[1, 2]"];
    let mut run = tenzr!("edit", source, "-o", out);
    run.0.args(sets.map(|set| format!("--set={set}")));
    run.out();
    let keys = tenzr!("meta", out).json(0);
    assert_eq!(
        ["a", "b", "c", "d", "e"].map(|key| &keys[key]),
        [&json!("0.5"), &json!(0.5), &json!(-128), &json!(["x"]), &json!([1, 2])]
    );
    assert_eq!(stored(&out), stored(&source));
    for (set, cause) in [
        ("llama.block_count=-1", "from 0 to 4294967295"),
        ("llama.block_count:f32=1", "keeps its type"),
        ("b=1e39", "outside the range"),
        ("c=128", "from -128 to 127"),
        ("e=[1.5]", "not a u16"),
        ("f:float=1", "no type"),
        ("general.alignment:u32=24", "power of two"),
        ("split.count=2", "parts"),
    ] {
        tenzr!("edit", out, "--set", set, "--dry-run").refuses(cause);
    }
    tenzr!("edit", out, "--unset", "llama.block_cont", "--dry-run").refuses("Nearest: llama.block_count");
}

#[test]
fn every_type_is_copied_whether_it_is_known_or_not() {
    let top = scratch();
    for name in ["files/fork-type", "files/fork-reuses-id", "files/future-dtype", "types/ggml", "types/tenzr"]
    {
        let source = Case::named(name).path;
        let out = top.path().join(source.file_name().unwrap());
        tenzr!("edit", source, "--set", "note=a longer header moves all of the data", "-o", out, "--force")
            .out();
        assert!(stored(&out) == stored(&source), "{name}");
    }
}

#[test]
fn changes_apply_in_order_and_must_each_do_something() {
    let top = scratch();
    let [path, out] = ["m.safetensors", "out.safetensors"].map(|name| top.path().join(name));
    save(&path, &[("l.0.w", &[1], &[1.0]), ("l.1.w", &[1], &[2.0]), ("l.1.norm", &[1], &[3.0])]);
    let report =
        tenzr!("edit", path, "--rename", r"l\.(\d)=b\1_x", "--drop", "b1*", "--drop", "!norm", "-o", out)
            .json(0);
    assert_eq!(report["dropped"], json!(["l.1.w"]));
    let wanted =
        [("b0_x.w", 1f32), ("b1_x.norm", 3.0)].map(|(name, value)| (name.into(), value.to_le_bytes().into()));
    assert_eq!(tensors_in(&out), wanted.into());
    tenzr!("edit", path, "--rename", r"\d=0", "--dry-run")
        .refuses("l.0.w and l.1.w would both be named l.0.w");
    tenzr!("edit", path, "--rename", "x=y", "--dry-run").refuses("changes no name");
    tenzr!("edit", path, "--rename", r"l=\1", "--dry-run").refuses("no group 1");
    tenzr!("edit", path, "--drop", "x", "--dry-run").refuses("no tensor matches");
    tenzr!("edit", path, "--unset", "format", "--dry-run").refuses("loaders refuse");
    tenzr!("edit", path, "--drop", "norm", "-o", top.path().join("m.gguf"))
        .refuses("A cast changes the format");
}

#[test]
fn the_parts_of_a_packed_weight_follow_it() {
    let top = scratch();
    // In a GGUF, a scale belongs to its weight only under llama.cpp's own names.
    let cases =
        Case::all("packed").into_iter().filter(|case| tenzr!("ls", case.path).json(0)["format"] != "gguf");
    for (number, case) in cases.enumerate() {
        let out = top.path().join(format!("{number}/"));
        tenzr!("edit", case.path, "--rename", "^=new.", "-o", out).out();
        let renamed = types_in(&case.path).into_iter().map(|(name, dtype)| (format!("new.{name}"), dtype));
        assert_eq!(types_in(&out), renamed.collect(), "{}", case.folder.display());
    }
    let scaled = top.path().join("scaled.safetensors");
    let header = json!({
        "l.weight_scale": { "dtype": "F32", "shape": [], "data_offsets": [0, 4] },
        "l.input_scale": { "dtype": "F32", "shape": [], "data_offsets": [4, 8] },
        "l.weight": { "dtype": "F8_E4M3", "shape": [2, 2], "data_offsets": [8, 12] },
    });
    save_sparse(&scaled, &header, 12);
    let report = tenzr!("edit", scaled, "--rename", r"^.*\.weight$=x.weight", "--dry-run").json(0);
    let mut names: Vec<_> = items(&report["renamed"]).iter().map(|row| row["to"].as_str().unwrap()).collect();
    names.sort_unstable();
    assert_eq!(names, ["x.input_scale", "x.weight"]);
    assert_eq!(items(&tenzr!("edit", scaled, "--drop", "*.weight", "--dry-run").json(0)["dropped"]).len(), 2);
    let gptq = Case::named("packed/gptq-4bit").path;
    tenzr!("edit", gptq, "--rename", "weight$=w", "--dry-run").refuses("must still end in `weight`");
}

#[test]
fn keys_and_settings_that_name_a_tensor_follow_it() {
    let top = scratch();
    let (source, out) = (Case::named("files/original-shape").path, top.path().join("out.gguf"));
    tenzr!("edit", source, "--rename", "conv=kernel", "-o", out).out();
    assert_eq!(tenzr!("meta", out).json(0)["comfy.gguf.orig_shape.kernel"], json!([16, 4, 3, 4]));

    let folder = copy_folder(&Case::named("packed/mlx-4bit").folder, &top.path().join("mlx"));
    let own = json!({ "group_size": 64, "bits": 4 });
    let config = |layer: &str| json!({ "quantization": { "group_size": 32, "bits": 8, layer: own } });
    fs::write(folder.join("config.json"), config("model.layers.0.mlp.down_proj").to_string()).unwrap();
    tenzr!("edit", folder, "--rename", r"^model\.=", "--in-place").out();
    assert_eq!(json_in(&folder.join("config.json")), config("layers.0.mlp.down_proj"));
}

#[test]
fn a_folders_settings_change_in_their_own_files_and_the_weights_are_left_alone() {
    let top = scratch();
    let folder = qwen_in(top.path());
    let mut wanted = contents(&folder);
    let sets = ["--set=config.rope_parameters.rope_theta=5", "--set=generation_config.eos_token_id=[1, 2]"];
    let report = tenzr!("edit", folder, sets[0], sets[1], "--unset=config.use_cache", "--in-place").json(0);
    assert_eq!(items(&report["files"]).len(), 2);
    let config = String::from_utf8(wanted["config.json"].clone()).unwrap();
    let config = config.replace("1000000.0", "5.0").replace("  \"use_cache\": true,\n", "");
    wanted.insert("config.json".into(), config.into());
    wanted.insert("generation_config.json".into(), "{\"eos_token_id\": [1, 2]}\n".into());
    assert_eq!(contents(&folder), wanted);

    tenzr!("edit", folder, "--set=config.hidden_size=wide", "--in-place").refuses("a whole number");
    tenzr!("edit", folder, sets[0], "-o", top.path().join("m.safetensors")).refuses("Write a folder");
    let said = tenzr!("edit", folder, "--drop", "layers.1.", "--dry-run").exits(0).err;
    assert!(said.contains("may not load"), "{said}");
}

#[test]
fn a_template_changes_wherever_the_folder_keeps_it_however_its_file_was_saved() {
    let top = scratch();
    let (folder, file) = (qwen_in(top.path()), top.path().join("t.jinja"));
    let named = |template: &str| json!([{ "name": "tools", "template": "t" }, { "name": "default", "template": template }]);
    fs::write(folder.join("tokenizer_config.json"), json!({ "chat_template": named("old") }).to_string())
        .unwrap();
    fs::write(&file, "\u{feff}{{ \"é\" }}\r\n").unwrap();
    let out = top.path().join("out/");
    tenzr!("edit", folder, format!("--set-file=tokenizer.chat_template={}", file.display()), "-o", out).out();
    assert_eq!(fs::read_to_string(out.join("chat_template.jinja")).unwrap(), "{{ \"é\" }}\n");
    assert_eq!(json_in(&out.join("tokenizer_config.json"))["chat_template"], named("{{ \"é\" }}\n"));
}

#[test]
fn in_place_only_the_files_that_change_are_written() {
    let top = scratch();
    let first = top.path().join("m-00001-of-00002.gguf");
    tenzr!(
        "edit",
        samples().join("quantizing/model.gguf"),
        "--shard-size=40K",
        "-o",
        top.path().join("m.gguf")
    )
    .out();
    let report = tenzr!("edit", first, "--set", "general.name=mine", "--in-place").json(0);
    assert_eq!(report["files"], json!([first]));

    let shards = top.path().join("shards/");
    tenzr!("edit", qwen_in(top.path()), "--shard-size=1", "-o", shards).out();
    let before = names_in(&shards).len();
    tenzr!("edit", shards, "--drop", "lm_head.weight", "--in-place").out();
    assert_eq!((names_in(&shards).len(), types_in(&shards).len()), (before - 1, 26));
    assert_eq!(tenzr!("ls", shards).json(0)["problems"], json!([]));
}

#[test]
fn in_place_nothing_is_lost_that_was_not_asked_for() {
    let top = scratch();
    let case = Case::named("files/trailing-bytes");
    let path = top.path().join(case.path.file_name().unwrap());
    fs::copy(&case.path, &path).unwrap();
    tenzr!("edit", path, "--set", "a=b", "--in-place").refuses("for good");
    let pickle = copy_folder(&samples().join("writing"), &top.path().join("in"));
    tenzr!("edit", pickle, "--set", "a=b", "--in-place").refuses("only read");
}

#[test]
fn a_hash_of_the_data_stays_only_while_it_is_true() {
    let top = scratch();
    let [path, hashed, out] =
        ["m", "hashed", "out"].map(|name| top.path().join(format!("{name}.safetensors")));
    save(&path, &[("a", &[1], &[1.0]), ("b", &[1], &[2.0])]);
    // Of the eight bytes 0000803f 00000040, by sha256sum.
    let hash = "b9c80b5adeca450753a16950c3cc655d271f7bef7a485bc83f112b72fef21d37";
    tenzr!("edit", path, format!("--set=sshs_model_hash={hash}"), "-o", hashed).out();
    tenzr!("edit", hashed, "--rename", "a=z", "-o", out).out();
    assert_eq!(tenzr!("meta", out, "sshs_model_hash").out().trim(), hash);
    assert!(fs::read(&out).unwrap().ends_with(bytemuck::cast_slice::<f32, u8>(&[1.0, 2.0])));
    for run in [
        tenzr!("edit", hashed, "--drop=a", "-o", out, "--force"),
        tenzr!("cast", hashed, "--to=F16", "-o", out, "--force"),
    ] {
        assert!(run.exits(0).err.contains("would be false"));
        assert_eq!(tenzr!("meta", out).json(0), json!({ "format": "pt" }));
    }
}
