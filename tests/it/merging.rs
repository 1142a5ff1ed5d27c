//! What a merge takes from an adapter besides its factors.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::json;

use crate::support::{copy_folder, edit_json, row, samples, save, scratch, tenzr};

const LAYER: &str = "base_model.model.model.layers.0.self_attn.q_proj";

/// A base with a square projection of zeros, and an adapter whose product is 1 in row 0, column 1.
fn base_and_adapter(folder: &Path, saved_whole: &[(&str, &[usize], &[f32])]) -> [PathBuf; 2] {
    let [base, adapter] = ["base", "adapter"].map(|name| folder.join(name));
    [&base, &adapter].into_iter().try_for_each(fs::create_dir).unwrap();
    let config = json!({ "model_type": "olmo2", "tie_word_embeddings": false, "vocab_size": 2 });
    fs::write(base.join("config.json"), config.to_string()).unwrap();
    let names = ["model.embed_tokens.weight", "lm_head.weight", "model.layers.0.self_attn.q_proj.weight"];
    save(&base.join("model.safetensors"), &names.map(|name| (name, &[2, 2][..], &[0.0; 4][..])));
    let settings = json!({ "peft_type": "LORA", "r": 1, "lora_alpha": 1, "target_modules": ["q_proj"] });
    fs::write(adapter.join("adapter_config.json"), settings.to_string()).unwrap();
    let [down, up] = ["A", "B"].map(|factor| format!("{LAYER}.lora_{factor}.weight"));
    let factors: [(&str, &[usize], &[f32]); 2] = [(&down, &[1, 2], &[0.0, 1.0]), (&up, &[2, 1], &[1.0, 0.0])];
    save(&adapter.join("adapter_model.safetensors"), &[&factors, saved_whole].concat());
    [base, adapter]
}

#[test]
fn fan_in_fan_out_means_nothing_on_a_linear_layer() {
    let folder = scratch();
    let [base, adapter] = base_and_adapter(folder.path(), &[]);
    edit_json(&adapter.join("adapter_config.json"), "", json!({ "fan_in_fan_out": true }));
    assert_eq!(
        tenzr!("export", base, "--lora", adapter, "-t", "q_proj").array().values,
        [0.0, 1.0, 0.0, 0.0]
    );
}

#[test]
fn a_resized_layer_in_modules_to_save_is_taken_without_its_spare_copies() {
    let mut saved = Vec::new();
    for layer in ["model.embed_tokens", "lm_head"] {
        for (wrapper, value) in [("", 5.0), (".original_module", 6.0), (".modules_to_save.default", 7.0)] {
            saved.push((format!("base_model.model.{layer}{wrapper}.weight"), [value; 6]));
        }
    }
    let saved = Vec::from_iter(saved.iter().map(|(name, values)| (&**name, &[3, 2][..], &values[..])));
    let folder = scratch();
    let [base, adapter] = base_and_adapter(folder.path(), &saved);
    let out = folder.path().join("out/");
    tenzr!("cast", base, "--lora", adapter, "--to", "F32", "-o", out).out();
    assert_eq!(tenzr!("meta", out).json(0)["config.vocab_size"], 3);
    let head = row(&tenzr!("stats", out).json(0), "name", "lm_head.weight").clone();
    assert_eq!((&head["min"], &head["max"]), (&json!(5.0), &json!(5.0)));
}

#[test]
fn the_adapters_tokenizer_replaces_the_bases() {
    let folder = scratch();
    let [base, adapter] = base_and_adapter(folder.path(), &[]);
    let own: [(&str, &[u8]); 3] =
        [("tokenizer.model", b"\xff new"), ("tokenizer_config.json", b"{}"), ("chat_template.jinja", b"new")];
    for (name, bytes) in own {
        fs::write(adapter.join(name), bytes).unwrap();
    }
    for name in ["tokenizer.model", "tokenizer.json", "tokenizer_config.json", "added_tokens.json"] {
        fs::write(base.join(name), r#"{"old": 1}"#).unwrap();
    }
    let out = folder.path().join("out/");
    tenzr!("cast", base, "--lora", adapter, "--to", "F32", "-o", out).out();
    for (name, bytes) in own {
        assert_eq!(fs::read(out.join(name)).unwrap(), bytes, "{name}");
    }
    assert!(!out.join("tokenizer.json").exists() && !out.join("added_tokens.json").exists());
}

#[test]
fn a_gguf_takes_the_adapters_chat_template() {
    let folder = scratch();
    let [adapter, out] = ["adapter", "out.gguf"].map(|name| folder.path().join(name));
    copy_folder(&samples().join("adapters/gguf/adapter"), &adapter);
    fs::write(adapter.join("vocab.txt"), "a\nb\n").unwrap();
    fs::write(adapter.join("chat_template.jinja"), "{{ 1 }}").unwrap();
    tenzr!("cast", samples().join("convert/llama/good.gguf"), "--lora", adapter, "--to", "F32", "-o", out)
        .out();
    assert_eq!(tenzr!("meta", out).json(0)["tokenizer.chat_template"], "{{ 1 }}");
}
