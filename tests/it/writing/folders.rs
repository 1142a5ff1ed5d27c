//! A cast into a folder or into shards.

use std::fs;

use serde_json::json;

use super::{contents, copy_folder, json_in, qwen_in, tensors_in, types_in};
use crate::support::server::{Reply, Server};
use crate::support::{Case, names_in, samples, save, scratch, tenzr};

#[test]
fn a_folder_gets_its_side_files_and_a_config_that_differs_only_in_its_type() {
    let top = scratch();
    let (source, out) = (qwen_in(top.path()), top.path().join("new/place/"));
    let config = fs::read_to_string(source.join("config.json")).unwrap().replace("0.02", "Infinity");
    fs::write(source.join("config.json"), format!("\u{feff}{config}")).unwrap();
    let wanted = names_in(&source);
    for name in [".env", "optimizer.pt", "trainer_state.json", "model.onnx", "adapter_config.json"] {
        fs::write(source.join(name), "{}").unwrap();
    }
    fs::create_dir(source.join("checkpoint-5")).unwrap();
    let said = tenzr!("cast", source, "--to", "F16", "-o", out).exits(0).err;
    assert!(said.contains("checkpoint-5/") && said.contains("optimizer.pt"), "{said}");
    assert_eq!(names_in(&out), wanted);
    assert_eq!(fs::read_to_string(out.join("config.json")).unwrap(), config.replace("bfloat16", "float16"));
    assert_eq!(contents(&out)["tokenizer.json"], fs::read(source.join("tokenizer.json")).unwrap());
}

#[test]
fn a_folder_on_a_server_brings_the_side_files_that_loaders_look_for() {
    let (top, source) = (scratch(), samples().join("models/qwen2/hf"));
    let files = contents(&source);
    let server = Server::start(move |request| match files.get(request.path.rsplit('/').next().unwrap()) {
        Some(bytes) => Reply::ranged(request, bytes),
        None => Reply::new(404, ""),
    });
    let out = top.path().join("out/");
    tenzr!("cast", format!("{}/m/", server.url.trim_end_matches('/')), "--to", "BF16", "-o", out).out();
    assert_eq!(contents(&out), contents(&source));
}

#[test]
fn a_file_among_strangers_takes_none_along() {
    let top = scratch();
    let (path, out) = (top.path().join("style.fp16.safetensors"), top.path().join("out/"));
    save(&path, &[("w", &[1], &[1.0])]);
    fs::write(top.path().join("diary.txt"), "private").unwrap();
    tenzr!("cast", path, "--to", "BF16", "-o", out).out();
    assert_eq!(names_in(&out), ["style.safetensors"]);
}

#[test]
#[cfg(unix)]
fn a_link_is_followed_into_the_hubs_cache_and_not_to_a_private_file() {
    use std::os::unix::fs::symlink;
    let top = scratch();
    let snapshot = copy_folder(&samples().join("models/qwen2/hf"), &top.path().join("repo/snapshots/1"));
    fs::create_dir(top.path().join("repo/blobs")).unwrap();
    fs::rename(snapshot.join("tokenizer.json"), top.path().join("repo/blobs/ab12")).unwrap();
    symlink("../../blobs/ab12", snapshot.join("tokenizer.json")).unwrap();
    fs::write(top.path().join("key"), "private").unwrap();
    symlink(top.path().join("key"), snapshot.join("README.md")).unwrap();
    let out = top.path().join("out/");
    tenzr!("cast", snapshot, "--to", "F32", "-o", out).out();
    assert!(out.join("tokenizer.json").is_file() && !out.join("tokenizer.json").is_symlink());
    assert!(!out.join("README.md").exists());
}

#[test]
fn shards_keep_to_their_size_and_their_index_is_true() {
    let top = scratch();
    let (source, out) = (qwen_in(top.path()), top.path().join("out/"));
    tenzr!("cast", source, "--to", "BF16", "--shard-size", "2K", "-o", out).out();
    let index = json_in(&out.join("model.safetensors.index.json"));
    let mut found = std::collections::BTreeMap::new();
    for shard in names_in(&out).iter().filter(|name| name.ends_with(".safetensors")) {
        assert!(fs::metadata(out.join(shard)).unwrap().len() <= 2000, "{shard}");
        for (name, bytes) in tensors_in(&out.join(shard)) {
            assert_eq!(index["weight_map"][&name], **shard);
            found.insert(name, bytes);
        }
    }
    assert_eq!(found, tensors_in(&source.join("model.safetensors")));
    assert_eq!(index["metadata"], json!({ "total_parameters": 1000, "total_size": 2000 }));

    let again = top.path().join("again/");
    tenzr!("cast", out, "--to", "F32", "-o", again).out();
    assert_eq!(names_in(&again), names_in(&out));
}

#[test]
fn force_replaces_the_old_model_and_nothing_else() {
    let top = scratch();
    let (source, out) = (qwen_in(top.path()), top.path().join("out/"));
    tenzr!("cast", source, "--to", "F16", "--shard-size", "2K", "-o", out).out();
    let mine = ["model.fp16.safetensors", "notes.txt"];
    for name in mine.iter().chain(&["pytorch_model.bin", "quantize_config.json"]) {
        fs::write(out.join(name), "old").unwrap();
    }
    let before = contents(&out);
    tenzr!("cast", source, "--to", "F32", "-o", out).refuses("--force");
    tenzr!("cast", source, "--to", "F16", "--scale", "1e9", "-o", out, "--force").refuses("overflow");
    assert_eq!(contents(&out), before);

    tenzr!("cast", source, "--to", "F32", "-o", out, "--force").out();
    let mut wanted = [names_in(&source), mine.map(String::from).into()].concat();
    wanted.sort();
    assert_eq!(names_in(&out), wanted);
    tenzr!("cast", source, "--to", "F32", "-o", source, "--force").refuses("is an input");
}

#[test]
fn a_pipeline_keeps_its_subfolders_and_their_own_names() {
    let top = scratch();
    let (source, out) = (top.path().join("in"), top.path().join("out/"));
    for (stage, file) in [("text_encoder", "model"), ("unet", "diffusion_pytorch_model")] {
        fs::create_dir_all(source.join(stage)).unwrap();
        save(&source.join(format!("{stage}/{file}.fp32.safetensors")), &[("w", &[1], &[1.5])]);
        fs::write(source.join(stage).join("config.json"), r#"{"torch_dtype": "float32"}"#).unwrap();
    }
    fs::create_dir(source.join("scheduler")).unwrap();
    fs::write(source.join("scheduler/scheduler_config.json"), "{}").unwrap();
    fs::write(source.join("model_index.json"), "{}").unwrap();
    tenzr!("cast", source, "--to", "F16", "-t", "unet.*", "-o", out).out();
    assert_eq!(names_in(&out), names_in(&source));
    assert_eq!(tensors_in(&out.join("unet/diffusion_pytorch_model.safetensors"))["w"], [0x00, 0x3e]);
    assert_eq!(tensors_in(&out.join("text_encoder/model.safetensors"))["w"], 1.5f32.to_le_bytes());
    let stated = ["text_encoder", "unet"].map(|stage| json_in(&out.join(stage).join("config.json")));
    assert_eq!(stated, [json!({ "torch_dtype": "float32" }), json!({ "torch_dtype": "float16" })]);

    tenzr!("edit", out, "--set", "config.unet.sample_size=64", "--in-place").out();
    assert_eq!(json_in(&out.join("unet/config.json"))["sample_size"], 64);
    tenzr!("edit", out, "--rename", "^unet=vae", "--in-place").refuses("starts with `unet.`");
}

#[test]
fn unpacked_weights_lose_the_settings_of_their_packing() {
    let top = scratch();
    let source = copy_folder(&Case::named("packed/gptq-4bit").folder, &top.path().join("in"));
    fs::write(source.join("quantize_config.json"), "{}").unwrap();
    let out = top.path().join("out/");
    tenzr!("cast", source, "--to", "F32", "-o", out).out();
    assert_eq!(json_in(&out.join("config.json")), json!({}));
    assert!(!out.join("quantize_config.json").exists());
    assert_eq!(tenzr!("diff", source, out, "--tensors-only").json(0)["tensors"][0]["status"], "equal");
}

#[test]
fn a_config_that_cannot_be_parsed_stops_a_folder() {
    let top = scratch();
    let source = qwen_in(top.path());
    fs::write(source.join("config.json"), r#"{"dtype": "bfl"#).unwrap();
    tenzr!("cast", source, "--to", "F16", "-o", top.path().join("out/")).refuses("would not load");
    assert_eq!(names_in(top.path()), ["in"]);
}

#[test]
fn a_pytorch_folder_becomes_safetensors_without_a_head_that_will_be_tied_again() {
    let top = scratch();
    let source = copy_folder(&samples().join("writing"), &top.path().join("in"));
    // Whether a model outside the atlas ties its head is not known, whatever its config says.
    for (model_type, is_tied, keeps_head) in
        [("llama", true, false), ("llama", false, true), ("made-up", true, true)]
    {
        let config = json!({ "model_type": model_type, "tie_word_embeddings": is_tied });
        fs::write(source.join("config.json"), config.to_string()).unwrap();
        let out = top.path().join(format!("{model_type}-{is_tied}/"));
        let said = tenzr!("cast", source, "--to", "F32", "-o", out).exits(0).err;
        assert!(said.contains("now have a copy: model.same_norm.weight"), "{said}");
        assert_eq!(names_in(&out), ["config.json", "model.safetensors"]);
        assert_eq!(json_in(&out.join("config.json"))["torch_dtype"], "float32");
        let tensors = tensors_in(&out.join("model.safetensors"));
        assert_eq!(tensors.contains_key("lm_head.weight"), keeps_head);
        assert_eq!(
            tensors["model.turned.weight"],
            bytemuck::cast_slice::<f32, u8>(&[0., 3., 1., 4., 2., 5.])
        );
    }
}

#[test]
fn a_gguf_is_split_as_llama_gguf_split_does_and_old_parts_go() {
    let top = scratch();
    let (source, out) = (samples().join("quantizing/model.gguf"), top.path().join("m.gguf"));
    tenzr!("edit", source, "--shard-size", "15K", "-o", out).out();
    tenzr!("edit", source, "--shard-size", "40K", "-o", out).refuses("--force");
    tenzr!("edit", source, "--shard-size", "40K", "-o", out, "--force").out();
    assert_eq!(names_in(top.path()), ["m-00001-of-00002.gguf", "m-00002-of-00002.gguf"]);
    let (first, second) = (top.path().join("m-00001-of-00002.gguf"), top.path().join("alone.gguf"));
    assert_eq!(types_in(&first), types_in(&source));
    assert_eq!(tenzr!("diff", source, first).json(0)["total"]["differing"], 0);
    fs::rename(top.path().join("m-00002-of-00002.gguf"), &second).unwrap();
    assert_eq!(
        tenzr!("meta", second).json(0),
        json!({ "split.no": 1, "split.count": 2, "split.tensors.count": 6 })
    );
}
