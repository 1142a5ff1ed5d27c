//! Heads, experts and filters: their figures, their maps, and the axes that are labelled with them.

use std::fs;
use std::path::{Path, PathBuf};

use ratatui::style::Color;
use safetensors::{Dtype, SafeTensors};
use tenzr_tui::tui::drawing::theme::Colors;

use crate::support::explorer::Explorer;
use crate::support::{assert_near, items, samples, save, scratch, tenzr};

fn model(path: &str) -> PathBuf {
    samples().join("models").join(path)
}

/// The name, shape and values of each tensor of a family's folder, as the safetensors library reads them.
fn tensors_of(family: &str) -> Vec<(String, Vec<usize>, Vec<f32>)> {
    let bytes = fs::read(model(&format!("{family}/hf/model.safetensors"))).unwrap();
    let tensors = SafeTensors::deserialize(&bytes).unwrap().tensors();
    let values = |dtype, data: &[u8]| match dtype {
        Dtype::BF16 => {
            data.as_chunks().0.iter().map(|&two| half::bf16::from_le_bytes(two).to_f32()).collect()
        }
        _ => data.as_chunks().0.iter().map(|&four| f32::from_le_bytes(four)).collect(),
    };
    tensors
        .into_iter()
        .map(|(name, view)| (name, view.shape().into(), values(view.dtype(), view.data())))
        .collect()
}

/// The norms of `count` equal slices of a matrix, along its rows or its columns.
fn norms(family: &str, name: &str, axis: usize, count: usize) -> Vec<f64> {
    let (_, shape, values) = tensors_of(family).into_iter().find(|tensor| tensor.0.ends_with(name)).unwrap();
    let mut squares = vec![0.0; count];
    for (at, &value) in values.iter().enumerate() {
        let index = [at / shape[1], at % shape[1]][axis];
        squares[index * count / shape[axis]] += f64::from(value).powi(2);
    }
    squares.into_iter().map(f64::sqrt).collect()
}

fn setting(family: &str, key: &str) -> usize {
    let config = fs::read(model(&format!("{family}/hf/config.json"))).unwrap();
    serde_json::from_slice::<serde_json::Value>(&config).unwrap()[key].as_u64().unwrap() as usize
}

#[track_caller]
fn assert_norms(path: &str, name: &str, by: &str, wanted: &[f64]) {
    let report = tenzr!("stats", model(path), "-t", name, "--by", by).json(0);
    let groups: Vec<_> = items(&report["tensors"]).iter().flat_map(|tensor| items(&tensor["by"])).collect();
    assert_eq!(groups.len(), wanted.len(), "{name}");
    for group in groups {
        assert_near(&group["l2"], wanted[group["index"].as_u64().unwrap() as usize], 0.0, name);
    }
}

/// A copy of a family's folder in which `change` has been at the values of each tensor.
fn changed_copy(family: &str, folder: &Path, change: impl Fn(&str, &mut [f32])) {
    let mut tensors = tensors_of(family);
    for (name, _, values) in &mut tensors {
        change(name, values);
    }
    let views: Vec<_> = tensors.iter().map(|(name, shape, values)| (&**name, &**shape, &**values)).collect();
    save(&folder.join("model.safetensors"), &views);
    fs::copy(model(&format!("{family}/hf/config.json")), folder.join("config.json")).unwrap();
}

#[test]
fn heads_lie_along_the_axis_that_their_weight_has_them_on() {
    let [heads, shared] = ["num_attention_heads", "num_key_value_heads"].map(|key| setting("llama", key));
    for (role, in_gguf, axis, count) in
        [("q", "q", 0, heads), ("k", "k", 0, shared), ("o", "output", 1, heads)]
    {
        let name = format!("model.layers.0.self_attn.{role}_proj.weight");
        let wanted = norms("llama", &name, axis, count);
        assert_norms("llama/hf", &name, "head", &wanted);
        assert_norms("llama/converted.gguf", &format!("blk.0.attn_{in_gguf}.weight"), "head", &wanted);
    }
    let fused = "h.0.attn.c_attn.weight";
    assert_norms("gpt2/hf", fused, "head", &norms("gpt2", fused, 1, 3 * setting("gpt2", "n_head")));
    tenzr!("stats", model("llama/hf"), "-t", "down_proj", "--by", "head").refuses("no heads are known");
}

#[test]
fn numbered_and_stacked_experts_have_the_same_figures_and_the_same_ranking() {
    let name = |expert: usize| format!("layers.0.block_sparse_moe.experts.{expert}.w2.weight");
    let count = setting("mixtral", "num_local_experts");
    let wanted: Vec<f64> = (0..count).map(|expert| norms("mixtral", &name(expert), 0, 1)[0]).collect();
    assert_norms("mixtral/hf", "*layers.0.*.w2.weight", "expert", &wanted);
    assert_norms("mixtral/converted.gguf", "blk.0.ffn_down_exps.weight", "expert", &wanted);

    let strongest = (0..count).max_by(|&a, &b| wanted[a].total_cmp(&wanted[b])).unwrap();
    for (form, filter) in [("hf", "layers.0 Space w2"), ("converted.gguf", "0.ffn_down_exps")] {
        let mut explorer = Explorer::open(&[model(&format!("mixtral/{form}"))], 140, 40);
        explorer.press(&format!("/ {filter} Enter ]")).shows(&format!("expert 0 of {count}"));
        explorer.press(">").shows(&format!("expert 1 of {count}"));
        explorer.press("[ [ Tab Enter").shows(&format!("expert {strongest} of {count}"));
    }
}

#[test]
fn a_comparison_finds_the_one_head_that_changed_across_formats() {
    let folder = scratch();
    let heads = setting("llama", "num_attention_heads");
    let name = "model.layers.0.self_attn.q_proj.weight";
    changed_copy("llama", folder.path(), |tensor, values| {
        let second_head = values.len() / heads..2 * values.len() / heads;
        values[second_head].iter_mut().filter(|_| tensor == name).for_each(|value| *value *= 2.0);
    });
    let gguf = model("llama/converted.gguf");
    let report = tenzr!("diff", folder.path(), gguf, "-t", name, "--by", "head").json(1);
    for (head, group) in items(&report["tensors"][0]["by"]).iter().enumerate() {
        assert_near(&group["rel_l2"], if head == 1 { 0.5 } else { 0.0 }, 0.0, "the change");
    }
    assert_eq!(items(&report["tensors"][0]["by"]).len(), heads);
    let mut explorer = Explorer::open(&[folder.path(), &gguf], 140, 40);
    explorer.press("m m n").shows("Layers by head").shows("layer 0, head 1  0.5  rank 1");
}

#[test]
fn the_map_of_experts_leads_to_a_dead_one() {
    let folder = scratch();
    changed_copy("mixtral", folder.path(), |name, values| {
        values
            .iter_mut()
            .filter(|_| name.contains("layers.0.block_sparse_moe.experts.1."))
            .for_each(|value| *value = 0.0)
    });
    let mut explorer = Explorer::open(&[folder.path()], 100, 30);
    explorer.press("2 E N").shows("layer 0, expert 1  0 ").press("Enter").shows("expert 1 of");
}

#[test]
fn values_and_heatmaps_name_their_heads_and_tokens_and_step_through_them() {
    let heads = setting("qwen2", "num_attention_heads");
    let mut explorer = Explorer::open(&[model("qwen2/hf")], 140, 40);
    explorer.press("/ q_proj.weight Enter ]").shows("h0").press(">").shows(&format!("head 1 of {heads}"));
    explorer.press("]").shows(&format!("↓ {heads} heads of")).shows("head 1").shows("row ");
    explorer.press("/ Ctrl-U o_proj Enter").shows(&format!("→ {heads} heads of"));
    explorer.press("/ Ctrl-U embed Enter").shows("tokens");
}

#[test]
fn a_convolution_with_three_channels_is_a_sheet_of_filters_in_colour() {
    let folder = scratch();
    let path = folder.path().join("m.safetensors");
    // The first filter answers to red alone, and the second to blue.
    let values: Vec<f32> = [1.0, -1.0, -1.0, -1.0, -1.0, 1.0].iter().flat_map(|&plane| [plane; 9]).collect();
    save(&path, &[("conv.weight", &[2, 3, 3, 3], &values)]);
    let mut explorer = Explorer::open_in(Colors::Full, &[&path], 140, 40);
    explorer.press("] ]").shows("2 filters of 3 × 3, in colour");
    let colours: Vec<Color> = explorer.frame.content.iter().map(|cell| cell.fg).collect();
    let first = |colour| colours.iter().position(|&found| found == colour).unwrap();
    assert!(first(Color::Rgb(255, 0, 0)) < first(Color::Rgb(0, 0, 255)));
    explorer.press(">").shows("filter 1").press("p").shows("of each cell").press("p p p").shows("in colour");
}
