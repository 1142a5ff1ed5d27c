//! Adapters of mlx-lm, which have their factors transposed and state their scale outright.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::json;

use crate::support::{save, scratch, tenzr};

/// A base with a square layer and an embedding, and an adapter of rank 1 at a scale of 2 for both.
fn base_and_adapter(folder: &Path, magnitude: Option<&[f32]>) -> (PathBuf, PathBuf) {
    let (base, adapter) = (folder.join("base.safetensors"), folder.join("adapters"));
    save(&base, &[("q.weight", &[2, 2], &[1.0, 0.0, 0.0, 0.0]), ("embed_tokens.weight", &[3, 2], &[0.0; 6])]);
    fs::create_dir(&adapter).unwrap();
    let mut parts: Vec<(&str, &[usize], &[f32])> =
        vec![("q.lora_a", &[2, 1], &[1.0, 2.0]), ("q.lora_b", &[1, 2], &[1.0, 0.5])];
    match magnitude {
        Some(lengths) => parts.push(("q.m", &[2], lengths)),
        None => {
            parts.push(("embed_tokens.lora_a", &[3, 1], &[1.0, 2.0, 3.0]));
            parts.push(("embed_tokens.lora_b", &[1, 2], &[1.0, -1.0]));
        }
    }
    save(&adapter.join("adapters.safetensors"), &parts);
    save(&adapter.join("0000100_adapters.safetensors"), &parts[..2]);
    let config = json!({"fine_tune_type": "lora", "lora_parameters": {"rank": 1, "scale": 2.0}});
    fs::write(adapter.join("adapter_config.json"), config.to_string()).unwrap();
    (base, adapter)
}

#[test]
fn it_adds_the_scaled_product_as_mlx_fuses_it() {
    let folder = scratch();
    let (base, adapter) = base_and_adapter(folder.path(), None);
    let merged = |name| tenzr!("export", base, "--lora", adapter, "-t", name).array().values;
    // W + scale × lora_b.T @ lora_a.T, and for an embedding W + scale × lora_a @ lora_b.
    assert_eq!(merged("q.weight"), [3.0, 4.0, 1.0, 2.0]);
    assert_eq!(merged("embed_tokens.weight"), [2.0, -2.0, 4.0, -4.0, 6.0, -6.0]);
    let summary = &tenzr!("ls", adapter).json(0)["adapter"];
    assert_eq!((&summary["ranks"], &summary["alphas"]), (&json!([1]), &json!([2.0])));
    tenzr!("check", adapter).exits(0);
}

#[test]
fn dora_gives_each_row_its_length() {
    let folder = scratch();
    let (base, adapter) = base_and_adapter(folder.path(), Some(&[10.0, 0.0]));
    assert_eq!(
        tenzr!("export", base, "--lora", adapter, "-t", "q.weight").array().values,
        [6.0, 8.0, 0.0, 0.0]
    );
}

#[test]
fn without_its_scale_it_is_refused() {
    let folder = scratch();
    let (base, adapter) = base_and_adapter(folder.path(), None);
    fs::remove_file(adapter.join("adapter_config.json")).unwrap();
    tenzr!("ls", base, "--lora", adapter).refuses("lora_parameters");
}
