//! Packed weights that are the transposes of their plain forms: gpt-oss's experts, and GPT-2's layers.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::json;

use crate::support::{row, samples, save, scratch, tenzr};

const DOWN: &str = "model.layers.0.mlp.experts.down_proj";

fn sample(name: &str) -> PathBuf {
    samples().join("unpacking").join(name)
}

#[test]
fn gpt_oss_is_unpacked_as_transformers_does_it() {
    let folder = scratch();
    let [packed, plain] = ["gpt-oss/packed", "gpt-oss/plain"].map(sample);
    let [out, lone] = ["out/", "lone.safetensors"].map(|name| folder.path().join(name));
    tenzr!("cast", packed, "--to", "BF16", "-o", out).out();
    tenzr!("diff", out, plain).exits(0);
    for [a, b] in [[&packed, &plain], [&plain, &packed]] {
        assert_eq!(row(&tenzr!("diff", a, b).json(0), "a", DOWN)["transform"], "transposed");
    }
    // This stays packed, and has no settings that say what model it is.
    tenzr!("export", packed, "-t", "*", "-o", lone).out();
    tenzr!("diff", packed, lone).exits(0);
}

/// An adapter of rank 1 on the square [`DOWN`] of two experts.
fn adapter_on_experts(folder: &Path) -> PathBuf {
    let adapter = folder.join("adapter");
    fs::create_dir(&adapter).unwrap();
    let settings = json!({ "peft_type": "LORA", "r": 1, "lora_alpha": 1, "target_parameters": [DOWN] });
    fs::write(adapter.join("adapter_config.json"), settings.to_string()).unwrap();
    let [a, b] =
        ["A", "B"].map(|side| format!("base_model.model.model.layers.0.mlp.experts.lora_{side}.weight"));
    let values: Vec<f32> = (0..64u8).map(|at| f32::from(at).sin()).collect();
    save(&adapter.join("adapter_model.safetensors"), &[(&a, &[2, 32], &values), (&b, &[32, 2], &values)]);
    adapter
}

#[test]
fn an_adapter_does_the_same_to_packed_experts_as_to_plain_ones() {
    let folder = scratch();
    let adapter = adapter_on_experts(folder.path());
    let merged = ["packed", "plain"].map(|form| {
        let out = folder.path().join(format!("{form}/"));
        tenzr!("cast", sample("gpt-oss").join(form), "--lora", adapter, "--to", "F32", "-o", out).out();
        out
    });
    tenzr!("diff", merged[0], merged[1]).exits(0);
}

#[test]
fn a_merge_cannot_leave_a_folder_half_packed() {
    let folder = scratch();
    let (adapter, out) = (adapter_on_experts(folder.path()), folder.path().join("out/"));
    tenzr!("cast", sample("gpt-oss/packed"), "--lora", adapter, "-t", "lm_head", "--to", "F16", "-o", out)
        .refuses("one config.json cannot be true of both");
}

#[test]
fn a_gpt2_that_bitsandbytes_rounded_is_that_model_in_any_format() {
    let folder = scratch();
    let (packed, out) = (sample("gpt2"), folder.path().join("out/"));
    let [original, gguf] = ["hf", "converted.gguf"].map(|name| samples().join("models/gpt2").join(name));
    tenzr!("check", packed).exits(0);
    for other in [&original, &gguf] {
        tenzr!("diff", packed, other, "--rounding", "--tensors-only").exits(0);
    }
    tenzr!("cast", packed, "--to", "F32", "-o", out).out();
    let report = tenzr!("diff", original, out).json(1);
    let square = row(&report, "a", "transformer.h.0.attn.c_proj.weight");
    assert!(square["rel_l2"].as_f64().is_some_and(|error| error < 0.02), "{square}");
}
