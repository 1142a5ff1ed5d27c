//! What a model is: its parts, parameters and memory, as a command and on the Model screen.

mod groups;

use std::fs;
use std::path::PathBuf;

use proptest::prelude::*;
use ratatui::layout::Rect;
use safetensors::SafeTensors;
use serde_json::Value;
use tenzr_tui::checkpoint::demo;

use crate::parser_properties::seeded;
use crate::support::explorer::Explorer;
use crate::support::{items, samples, save, save_sparse, scratch, tenzr};

fn model(path: &str) -> PathBuf {
    samples().join("models").join(path)
}

fn config(family: &str) -> Value {
    serde_json::from_slice(&fs::read(model(&format!("{family}/hf/config.json"))).unwrap()).unwrap()
}

/// The number of values in those tensors of a family's folder whose names contain `word`.
fn values_in(family: &str, word: &str) -> u64 {
    let bytes = fs::read(model(&format!("{family}/hf/model.safetensors"))).unwrap();
    let file = SafeTensors::deserialize(&bytes).unwrap();
    let chosen = file.iter().filter(|(name, _)| name.contains(word));
    chosen.map(|(_, tensor)| tensor.shape().iter().product::<usize>() as u64).sum()
}

fn leaves(part: &Value) -> Vec<&str> {
    match items(&part["parts"]) {
        [] => vec![part["name"].as_str().unwrap()],
        parts => parts.iter().flat_map(leaves).collect(),
    }
}

#[test]
fn parts_are_in_the_order_of_execution_and_layers_are_shown_once() {
    let report = tenzr!("summary", model("qwen3/hf")).json(0);
    let names = leaves(&report);
    let place = |word: &str| names.iter().position(|name| name.contains(word)).unwrap();
    let order =
        ["embed", "input_layernorm", "q_proj", "o_proj", "post_att", "gate_proj", "up_proj", "down_proj"];
    assert!(order.map(place).is_sorted(), "{names:?}");
    assert_eq!(names.iter().filter(|name| name.contains("q_proj")).count(), 1);
    let parts = items(&report["parts"]);
    assert_eq!(parts[1]["repeats"], config("qwen3")["num_hidden_layers"]);
    assert_eq!(report["parameters"], values_in("qwen3", ""));
    assert_eq!(
        report["parameters"],
        parts.iter().map(|part| part["parameters"].as_u64().unwrap()).sum::<u64>()
    );
}

#[test]
fn layers_of_different_kinds_are_different_parts() {
    let folder = scratch();
    let path = folder.path().join("m.safetensors");
    let names: Vec<String> = (0..5)
        .flat_map(|layer| {
            ["a", if layer < 2 { "b" } else { "c" }].map(|role| format!("blocks.{layer}.{role}.weight"))
        })
        .collect();
    save(&path, &names.iter().map(|name| (&**name, &[2][..], &[0.0; 2][..])).collect::<Vec<_>>());
    let printed = tenzr!("summary", path).out();
    assert!(printed.contains("blocks 0–1 × 2") && printed.contains("blocks 2–4 × 3"), "{printed}");
    let memory = &tenzr!("summary", path, "--context", "8k", "--fit", "1G").json(0)["memory"];
    assert!(memory["cache"].is_null() && memory["longest_context"].is_null(), "{memory}");
}

#[test]
fn a_token_uses_only_its_share_of_the_experts_in_either_format() {
    for (family, count) in [("mixtral", "num_local_experts"), ("qwen2moe", "num_experts")] {
        let settings = config(family);
        let [used, all] = ["num_experts_per_tok", count].map(|key| settings[key].as_u64().unwrap());
        let idle = values_in(family, ".experts.") / all * (all - used);
        for form in ["hf", "converted.gguf"] {
            let report = tenzr!("summary", model(&format!("{family}/{form}"))).json(0);
            assert_eq!(report["active_parameters"], values_in(family, "") - idle, "{family}/{form}");
        }
    }
}

#[test]
fn the_longest_context_is_the_last_whose_cache_fits() {
    let settings = config("qwen3");
    let sizes =
        ["num_hidden_layers", "num_key_value_heads", "head_dim"].map(|key| settings[key].as_u64().unwrap());
    let per_token = 2 * 2 * sizes.iter().product::<u64>();
    for form in ["hf", "converted.gguf"] {
        let path = model(&format!("qwen3/{form}"));
        let memory = &tenzr!("summary", path, "--context", "1k", "--fit", "1M").json(0)["memory"];
        assert_eq!(memory["cache"], 1024 * per_token);
        assert_eq!(memory["longest_context"], (1_000_000 - memory["weights"].as_u64().unwrap()) / per_token);
        assert_eq!(tenzr!("summary", path, "--fit", "100").json(0)["memory"]["longest_context"], 0);
    }
}

#[test]
fn a_recipe_takes_what_llama_quantize_made_of_it() {
    let quantized = tenzr!("ls", samples().join("quantizing/Q4_K_M.gguf")).json(0);
    let report = tenzr!("summary", samples().join("quantizing/model.gguf")).json(0);
    let recipe =
        items(&report["memory"]["recipes"]).iter().find(|recipe| recipe["name"] == "Q4_K_M").unwrap();
    assert_eq!(recipe["weights"], quantized["bytes"]);
}

#[test]
fn the_screen_sets_the_memory_and_leads_to_the_tensors_of_a_part() {
    let mut explorer = Explorer::open(&[model("mixtral/hf")], 140, 40);
    explorer.press("2").shows("active").shows("longest in 24 GiB").press("+").shows("longest in 32 GiB");
    explorer.press("f lots Enter").shows("is not a size").press("Ctrl-U 2KiB Enter").shows("does not fit");
    explorer.click("self_attn").press("Enter").shows("Esc lists all").shows("q_proj").hides("experts");
    explorer.press("Esc").hides("Esc lists all").shows("embed_tokens");
}

#[test]
fn the_map_of_roles_opens_on_types_only_where_they_differ() {
    Explorer::open(&[model("llama/hf")], 140, 40)
        .press("2 m")
        .shows("Layers by role · std")
        .shows("bytes by role");
    let quantized = samples().join("quantizing/Q4_K_M.gguf");
    Explorer::open(&[quantized], 140, 40).press("2 m").shows("Layers by role · type");
}

#[test]
fn a_long_name_of_a_type_is_shortened_to_a_word_of_it() {
    let folder = scratch();
    let path = folder.path().join("m.safetensors");
    let mut header = serde_json::Map::new();
    for layer in 0..30 {
        let (dtype, start) = (if layer % 2 == 0 { "F8_E4M3" } else { "U8" }, layer * 4);
        let tensor = serde_json::json!({"dtype": dtype, "shape": [2, 2], "data_offsets": [start, start + 4]});
        header.insert(format!("layers.{layer}.up.weight"), tensor);
    }
    save_sparse(&path, &header.into(), 120);
    Explorer::open(&[path], 120, 24).press("2 m").shows("F8 U8 F8 U8");
}

proptest! {
    #![proptest_config(seeded(12))]

    #[test]
    fn no_keys_or_sizes_panic_on_parts_heads_experts_or_filters(
        steps in proptest::collection::vec((any::<proptest::sample::Index>(), 0..16u8, 1..150u16, 1..45u16), 150),
    ) {
        let keys: Vec<&str> = "1 2 2 5 } } ] ] [ > < + - p v m n N H s z Tab Enter Esc ↓ ↓ ↑ → ← PgDn G".split(' ').collect();
        let mut explorer = Explorer::open(&demo::ADDRESSES, 120, 30);
        for (key, kind, width, height) in steps {
            match (kind, *key.get(&keys)) {
                (0, _) => explorer.area = Rect::new(0, 0, width, height),
                // In the list, it would open a dialog and take the keys that follow as text.
                (_, "N") => _ = explorer.hurry("2 E N"),
                (_, key) => _ = explorer.hurry(key),
            }
            let screen = explorer.settle().screen();
            prop_assert!(!screen.contains("a bug in"), "{screen}");
        }
    }
}
