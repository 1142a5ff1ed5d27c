//! The rank of a change, and the adapter that is extracted from it.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::support::explorer::Explorer;
use crate::support::{assert_near, items, names, row, samples, save, scratch, tenzr};

const NAME: &str = "layers.0.up_proj.weight";

/// A base of zeros, and a fine-tune whose singular values are 1, 1/√2, 1/√3 and so on: its rows are those multiples
/// of the orthonormal vectors of a cosine transform.
fn known_change(folder: &Path, [rows, columns]: [usize; 2]) -> [PathBuf; 2] {
    let value = |at: usize| {
        let (row, column) = ((at / columns + 1) as f64, (at % columns) as f64);
        let wave = (std::f64::consts::PI * row * (column + 0.5) / columns as f64).cos();
        (wave * (2.0 / columns as f64 / row).sqrt()) as f32
    };
    let paths = ["base.safetensors", "tuned.safetensors"].map(|name| folder.join(name));
    save(&paths[0], &[(NAME, &[rows, columns], &vec![0.0; rows * columns])]);
    save(&paths[1], &[(NAME, &[rows, columns], &Vec::from_iter((0..rows * columns).map(value)))]);
    paths
}

fn energy(rank: usize, full_rank: usize) -> f64 {
    let sum = |count: usize| (1..=count).map(|place| 1.0 / place as f64).sum::<f64>();
    sum(rank) / sum(full_rank)
}

#[test]
fn the_factors_keep_what_the_best_of_their_rank_do() {
    let folder = scratch();
    for shape in [[60, 64], [12, 160]] {
        let [base, tuned] = known_change(folder.path(), shape);
        for rank in [1, 8, 100] {
            let report = tenzr!("extract", base, tuned, "--rank", rank.to_string(), "--dry-run").json(0);
            let (kept, rank) = (row(&report, "name", NAME), rank.min(shape[0]));
            assert_eq!(kept["rank"], rank);
            assert_near(&kept["energy"], energy(rank, shape[0]), 2e-3, "the energy");
        }
        let needed = (1..).find(|&rank| energy(rank, shape[0]) >= 0.9).unwrap();
        assert_eq!(tenzr!("spectrum", tuned, "--minus", base).json(0)["tensors"][0]["rank_for_90"], needed);
    }
}

/// The tensors of the sample adapters were written by PEFT, so an extracted one must name and shape them alike.
#[test]
fn a_merged_adapter_comes_back_as_peft_wrote_it() {
    for (name, base) in [("plain", "llama"), ("embedding", "llama"), ("bias", "llama"), ("conv1d", "gpt2")] {
        let (folder, adapters) = (scratch(), samples().join("adapters"));
        let (base, original) = (adapters.join(base), adapters.join(name).join("adapter"));
        let [tuned, found] = ["tuned/", "found/"].map(|name| folder.path().join(name));
        tenzr!("cast", base, "--lora", original, "--to", "F32", "-o", tuned).out();
        let settings: Value =
            serde_json::from_slice(&fs::read(original.join("adapter_config.json")).unwrap()).unwrap();
        // One sample replaces the whole head, which no low rank can do.
        let chosen = if name == "embedding" { "embed_tokens" } else { "*" };
        tenzr!("extract", base, tuned, "--rank", settings["r"].to_string(), "-t", chosen, "-o", found).out();
        tenzr!("diff", base, tuned, "--lora", found, "-t", chosen, "--atol", "1e-5").exits(0);
        let factors = |adapter: &Path| {
            let listing = tenzr!("ls", adapter).json(0);
            let is_factor =
                |row: &&Value| row["name"].to_string().contains("lora_") && row["shape"][1].is_u64();
            Vec::from_iter(
                items(&listing["tensors"])
                    .iter()
                    .filter(is_factor)
                    .map(|row| json!([row["name"], row["shape"]])),
            )
        };
        assert_eq!(factors(&found), factors(&original), "{name}");
    }
}

#[test]
fn what_has_no_factors_is_saved_whole_with_the_tokenizer() {
    let folder = scratch();
    let [base, tuned, found] = ["base", "tuned", "found"].map(|name| folder.path().join(name));
    for (model, tokens, value) in [(&base, 2, 1.0), (&tuned, 3, 2.0)] {
        fs::create_dir(model).unwrap();
        fs::write(model.join("config.json"), json!({ "vocab_size": tokens }).to_string()).unwrap();
        fs::write(model.join("vocab.txt"), "a\n".repeat(tokens)).unwrap();
        save(
            &model.join("model.safetensors"),
            &[
                ("model.embed_tokens.weight", &[tokens, 2], &vec![value; 2 * tokens]),
                ("model.layers.0.q_proj.weight", &[2, 2], &[value; 4]),
                ("model.layers.0.k_proj.weight", &[2, 2], &[7.0; 4]),
                ("model.norm.weight", &[2], &[value; 2]),
                ("model.norm.bias", &[2], &[0.0; 2]),
            ],
        );
    }
    let report = tenzr!("extract", base, tuned, "--rank", "1", "-o", found).json(0);
    assert!(report["notes"].to_string().contains("resize_token_embeddings(3)") && report["unchanged"] == 2);
    let saved = [
        "embed_tokens.weight",
        "layers.0.q_proj.lora_A.weight",
        "layers.0.q_proj.lora_B.weight",
        "norm.bias",
        "norm.weight",
    ];
    assert_eq!(
        names(&tenzr!("ls", found).json(0)),
        saved.map(|name| format!("base_model.model.model.{name}"))
    );
    assert_eq!(
        tenzr!("meta", found).json(0)["adapter_config.modules_to_save"],
        json!(["model.embed_tokens", "model.norm"])
    );
    assert_eq!(fs::read_to_string(found.join("vocab.txt")).unwrap(), "a\na\na\n");

    tenzr!("extract", base, tuned, "--rank", "1", "-o", found).refuses("--force");
    tenzr!("extract", base, tuned, "--rank", "1", "-o", base, "--force").refuses("holds a model");
    tenzr!("extract", base, base, "--rank", "1").would_refuse("nothing to extract");
}

#[test]
fn the_explorer_maps_the_energy_and_saves_the_adapter() {
    let folder = scratch();
    let mut explorer = Explorer::open(&known_change(folder.path(), [60, 64]), 140, 40);
    let percent = |rank| format!("{rank}:{:>3.0} %", 100.0 * energy(rank, 60));
    explorer.press("K").shows("energy kept at rank 32").shows(&percent(8)).shows(&percent(32));
    explorer.press("v").shows("energy kept at rank 64");
    let out = folder.path().join("found");
    explorer.press(&format!("E Ctrl-U 8 ↓ Ctrl-U {}", out.display())).shows("58 % at 8");
    explorer.press("Enter").shows("keeps 58.");
    assert!(out.join("adapter_config.json").exists());
    let needed = (1..).find(|&rank| energy(rank, 60) >= 0.9).unwrap();
    explorer.press("Enter t [").shows(&format!("rank {needed} of 60"));
}
