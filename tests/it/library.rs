//! The library of models, as a command and as the picker.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use crate::support::explorer::Explorer;
use crate::support::{items, samples, save, scratch, tenzr};

fn copy_sample(sample: &str, to: &Path) {
    fs::create_dir_all(to.parent().unwrap()).unwrap();
    fs::copy(samples().join("models").join(sample), to).unwrap();
}

fn copy_folder(family: &str, to: &Path) {
    for name in ["config.json", "model.safetensors"] {
        copy_sample(&format!("{family}/hf/{name}"), &to.join(name));
    }
}

fn names(report: &Value) -> Vec<&str> {
    items(&report["models"]).iter().map(|model| model["name"].as_str().unwrap()).collect()
}

#[test]
fn the_stores_list_their_models_by_the_names_that_users_know() {
    let home = scratch();
    let repository = home.path().join("hub/models--acme--tiny");
    copy_folder("llama", &repository.join("snapshots/0123456789"));
    copy_folder("gemma", &repository.join("snapshots/abcdefabcd"));
    fs::create_dir(repository.join("refs")).unwrap();
    fs::write(repository.join("refs/main"), "0123456789").unwrap();
    copy_sample("phi3/converted.gguf", &home.path().join(".lmstudio/models/acme/phi-GGUF/phi.gguf"));
    let ollama = home.path().join("ollama");
    copy_sample("qwen2/converted.gguf", &ollama.join("blobs/sha256-0a"));
    fs::write(ollama.join("blobs/sha256-0b"), "a template").unwrap();
    let layer = |kind: &str, digest: &str| json!({"mediaType": format!("application/vnd.ollama.image.{kind}"), "digest": digest});
    let manifests = ollama.join("manifests/registry.ollama.ai/library/qwen");
    fs::create_dir_all(&manifests).unwrap();
    for (tag, digest) in [("0.5b", "sha256:0a"), ("gone", "sha256:0c"), ("stray", "sha256:../../x")] {
        let manifest = json!({"layers": [layer("model", digest), layer("template", "sha256:0b")]});
        fs::write(manifests.join(tag), manifest.to_string()).unwrap();
    }

    let command = tenzr!("library").env("HOME", home.path()).env("USERPROFILE", home.path());
    let report = command.env("HF_HOME", home.path()).env("OLLAMA_MODELS", &ollama).json(0);
    assert_eq!(
        names(&report),
        ["acme/tiny", "acme/tiny@abcdefa", "qwen:0.5b", "qwen:gone", "acme/phi-GGUF/phi.gguf"]
    );
    let models = items(&report["models"]);
    assert_eq!([&models[0]["architecture"], &models[2]["architecture"]], ["llama", "qwen2"]);
    assert_eq!(models[2]["bytes"], fs::metadata(ollama.join("blobs/sha256-0a")).unwrap().len());
    assert!(models[2]["problem"].is_null() && models[3]["problem"].is_string());
}

#[test]
fn a_copy_has_every_byte_the_same_and_a_link_takes_no_room() {
    let folder = scratch();
    let path = |name: &str| folder.path().join(format!("{name}.safetensors"));
    let mut values = vec![1.0; 100_000];
    save(&path("a"), &[("w", &[100_000], &values)]);
    fs::copy(path("a"), path("copy")).unwrap();
    fs::hard_link(path("a"), path("link")).unwrap();
    // Between the places that are sampled.
    values[55_555] = 2.0;
    save(&path("near"), &[("w", &[100_000], &values)]);

    let report = tenzr!("library", folder.path(), "--duplicates").json(0);
    let counts: Vec<usize> =
        items(&report["models"]).iter().map(|model| items(&model["same_as"]).len()).collect();
    assert_eq!(counts, [2, 2, 2, 0]);
    assert_eq!(report["duplicate_bytes"], fs::metadata(path("a")).unwrap().len());
    Explorer::open(&[folder.path()], 100, 24).press("Ctrl-D").shows("= copy.safetensors").hides("near");
}

#[test]
fn the_picker_shows_what_headers_say_and_sorts_and_filters_by_it() {
    let folder = scratch();
    copy_folder("mixtral", &folder.path().join("deep/down/mix"));
    copy_sample("gemma/converted.gguf", &folder.path().join("deep/er/a.gguf"));
    fs::write(folder.path().join("deep/er/broken.gguf"), b"GGUF\x03").unwrap();
    let mut explorer = Explorer::open(&[folder.path()], 120, 30);
    explorer.settle().shows("3 models").shows("mixtral").shows("broken.gguf ✖");
    explorer.press("Ctrl-S Ctrl-R").shows("size ▲");
    assert!(explorer.place_of("broken.gguf ✖").1 < explorer.place_of("mixtral").1);
    explorer.press("gemma").hides("mixtral").press("Enter").shows("token_embd");
}

#[test]
fn steps_among_unrelated_models_open_as_a_library_and_among_their_kin_as_a_run() {
    let folder = scratch();
    for name in ["step-1", "step-2", "step-3", "best", "last"] {
        save(&folder.path().join(format!("{name}.safetensors")), &[("w", &[2], &[1.0, 2.0])]);
    }
    Explorer::open(&[folder.path()], 120, 30).settle().shows("3 checkpoints");
    copy_folder("llama", &folder.path().join("llama"));
    let mut explorer = Explorer::open(&[folder.path()], 120, 30);
    explorer.settle().shows("6 models").shows("this training run").press("Enter").shows("3 checkpoints");
}

#[test]
fn a_missing_folder_is_an_error() {
    tenzr!("library", samples().join("absent")).refuses("absent");
}
