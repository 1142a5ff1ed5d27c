//! A folder against its GGUF, by the atlas. Every GGUF of the samples is one that llama.cpp's converter wrote.

mod atlas;

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::{Model, assert_mismatch, differences, problems};
use crate::support::{items, names_in, row, samples, scratch, tenzr};

/// The folder and the GGUF of a sample.
fn sample(name: &str) -> [PathBuf; 2] {
    let group = if samples().join("conversions").join(name).exists() { "conversions" } else { "comparing" };
    ["hf", "converted.gguf"].map(|file| samples().join(group).join(name).join(file))
}

fn sound_samples() -> impl Iterator<Item = String> {
    let names = names_in(&samples().join("conversions")).into_iter().filter(|name| name != "reranker");
    names.chain(["bloom", "deepseek3", "falcon-h1", "gpt-oss"].map(String::from))
}

/// A copy of `gguf` in `folder`, after an edit with these `arguments`.
fn edited(gguf: &Path, folder: &Path, arguments: &[&str]) -> PathBuf {
    let out = folder.join("edited.gguf");
    let mut edit = tenzr!("edit", gguf, "-o", out, "--force");
    edit.0.args(arguments);
    edit.exits(0);
    out
}

fn statuses<'a>(report: &'a Value, status: &str) -> Vec<&'a Value> {
    items(&report["tensors"]).iter().filter(|row| row["status"] == status).collect()
}

#[test]
fn the_converters_file_passes_with_no_search_by_values() {
    for name in sound_samples() {
        let [folder, gguf] = sample(&name);
        for report in [tenzr!("diff", folder, gguf), tenzr!("diff", gguf, folder)] {
            let report = report.json(0);
            assert_eq!(report["total"]["paired_by"]["values"], Value::Null, "{name}");
            let listed = items(&tenzr!("ls", gguf).json(0)["tensors"]).len();
            let compared = statuses(&report, "equal").len() + statuses(&report, "close").len();
            assert_eq!(
                compared + usize::from(name == "gemma4"),
                listed,
                "{name}: all but computed rope factors"
            );
        }
        assert_eq!(problems(&gguf, "model-mismatch") + &problems(&gguf, "unloadable"), "", "{name}");
    }
}

#[test]
fn every_doubled_number_among_the_keys_is_found() {
    let scratch = scratch();
    for name in ["granite-hybrid", "qwen3.5", "deepseek3"] {
        let [folder, gguf] = sample(name);
        let keys = tenzr!("meta", gguf).json(0);
        let prefix = format!("{}.", keys["general.architecture"].as_str().unwrap());
        for (key, value) in keys.as_object().unwrap().iter().filter(|(key, _)| key.starts_with(&prefix)) {
            let Some(number) = value.as_f64().filter(|&number| number > 0.0) else { continue };
            let wrong = edited(&gguf, scratch.path(), &["--set", &format!("{key}={}", number * 2.0)]);
            let report = tenzr!("diff", folder, wrong, "--by-values", "--rounding").json(1);
            assert!(!items(&report["settings"]).is_empty(), "{key}");
        }
    }
}

#[test]
fn no_other_layout_than_the_converters_is_accepted() {
    let scratch = scratch();
    let [folder, gguf] = sample("gpt-oss");
    let swap = [
        "--rename",
        "ffn_gate_exps=other",
        "--rename",
        "ffn_up_exps=ffn_gate_exps",
        "--rename",
        "other=ffn_up_exps",
    ];
    let report = tenzr!("diff", folder, edited(&gguf, scratch.path(), &swap), "--by-values").json(1);
    assert_eq!(row(&report, "b", "blk.1.ffn_gate_exps.weight")["status"], "different");

    let renamed = edited(&gguf, scratch.path(), &["--rename", "attn_sinks=sinks"]);
    let report = tenzr!("diff", folder, renamed, "--by-values").json(1);
    assert_eq!(row(&report, "b", "blk.0.sinks.weight")["status"], "only_b");
}

#[test]
fn a_lost_half_of_a_fused_tensor_is_found() {
    let scratch = scratch();
    let [folder, gguf] = sample("llama4");
    let report =
        tenzr!("diff", folder, edited(&gguf, scratch.path(), &["--drop", "blk.1.ffn_up_exps.weight"]))
            .json(1);
    let [lost] = statuses(&report, "only_a")[..] else { panic!("{report}") };
    assert!(lost["note"].as_str().unwrap().contains("blk.1.ffn_up_exps.weight"), "{lost}");
}

#[test]
fn a_vision_tower_is_expected_to_be_absent_and_pairs_with_its_own_file() {
    let [folder, text] = sample("qwen3.5");
    let is_of_tower = |row: &&Value| row["a"].as_str().unwrap().contains("visual.");
    let report = tenzr!("diff", folder, text).json(0);
    assert!(statuses(&report, "expected").iter().any(is_of_tower));

    let projector = text.with_file_name("mmproj.gguf");
    let report = tenzr!("diff", folder, projector).json(0);
    assert!(!statuses(&report, "expected").iter().any(is_of_tower));
    assert_eq!(statuses(&report, "equal").len(), items(&tenzr!("ls", projector).json(0)["tensors"]).len());

    let scratch = scratch();
    let wrong =
        edited(&projector, scratch.path(), &["--set", "clip.vision.patch_size=4", "--drop", "mm.0.bias"]);
    let report = tenzr!("diff", folder, wrong).json(1);
    assert_eq!(report["settings"][0]["key"], "vision.patch_size");
    assert_eq!(statuses(&report, "only_a").len(), 1);
}

#[test]
fn layers_that_draft_tokens_are_compared_where_the_gguf_has_them() {
    let [folder, without] = sample("qwen3.5");
    let status =
        |gguf: &Path| row(&tenzr!("diff", folder, gguf).json(0), "a", "mtp.fc.weight")["status"].clone();
    assert_eq!(status(&without), "expected");
    assert_eq!(status(&without.with_file_name("with-drafts.gguf")), "equal");
    assert_eq!(problems(&without.with_file_name("with-drafts.gguf"), "model-mismatch"), "");
}

#[test]
fn a_rerankers_pooler_is_never_expected_to_be_absent() {
    let [folder, gguf] = sample("reranker");
    let report = tenzr!("diff", folder, gguf).json(1);
    assert_eq!(row(&report, "a", "bert.pooler.dense.weight")["status"], "only_a");
}

#[test]
fn check_finds_a_lost_or_misshapen_tensor_and_a_missing_key() {
    let scratch = scratch();
    for (name, arguments, saying) in [
        ("qwen3-next", ["--drop", "blk.0.ssm_conv1d.weight"], "blk.0.ssm_conv1d.weight"),
        ("granite", ["--drop", "blk.*.ffn_down.weight"], "blk.0.ffn_down.weight"),
        ("lfm2", ["--drop", "blk.1.attn_q_norm.weight"], "blk.1.attn_q_norm.weight"),
        ("nemotron-h", ["--set", "nemotron_h_moe.ssm.state_size=4"], "blk.0.ssm_in.weight"),
        ("glm4-moe", ["--set", "glm4moe.expert_count=4"], "blk.1.ffn_gate_inp.weight"),
        ("granite", ["--unset", "granite.logit_scale"], "lacks the key granite.logit_scale"),
        (
            "gpt-oss",
            ["--unset", "gpt-oss.attention.sliding_window"],
            "lacks the key gpt-oss.attention.sliding_window",
        ),
    ] {
        assert_mismatch(&edited(&sample(name)[1], scratch.path(), &arguments), saying);
    }
}

#[test]
fn a_setting_that_cannot_be_compared_is_named_and_the_verdict_is_of_the_weights() {
    let (model, folder) = (Model::named("qwen3"), samples().join("models/qwen3/hf"));
    assert!(tenzr!("diff", folder, model.converted).out().starts_with("Equal."));
    let unknown_key = edited(&model.converted, model.scratch.path(), &["--set", "qwen3.novel_scale=2"]);
    let printed = tenzr!("diff", folder, unknown_key).out();
    assert!(printed.starts_with("The weights are equal."), "{printed}");
    assert!(printed.contains("Not compared: the setting novel_scale."), "{printed}");
    assert_eq!(tenzr!("diff", folder, unknown_key).json(0)["uncompared_settings"], json!(["novel_scale"]));
}

#[test]
fn outside_the_atlas_the_verdict_lists_each_transform_and_what_was_not_compared() {
    let [folder, gguf] = sample("gpt-oss");
    let scratch = scratch();
    let mut bytes = fs::read(gguf).unwrap();
    while let Some(at) = bytes.windows(7).position(|window| window == b"gpt-oss") {
        bytes[at..at + 7].copy_from_slice(b"unknown");
    }
    let unknown = scratch.path().join("unknown.gguf");
    fs::write(&unknown, bytes).unwrap();
    let printed = tenzr!("diff", folder, unknown, "--by-values").out();
    assert!(
        printed.starts_with("The same values, moved") && printed.contains("attention.sliding_window"),
        "{printed}"
    );
    let report = tenzr!("diff", folder, unknown, "--by-values").json(0);
    let counted: u64 = items(&report["transforms"]).iter().map(|row| row["count"].as_u64().unwrap()).sum();
    assert_eq!(counted, report["total"]["paired_by"]["values"]);
    assert!(
        items(&report["transforms"]).iter().any(|row| row["transform"] == "transposed" && row["count"] == 2)
    );
}

#[test]
fn what_no_gguf_computes_needs_approximate_and_stays_a_difference() {
    let rope = |parameters: Value| json!({ "rope_parameters": parameters });
    let windowed = json!({"use_sliding_window": true, "sliding_window": 8, "layer_types": ["sliding_attention", "full_attention"]});
    for (name, settings, setting) in [
        ("mistral", json!({"sliding_window": 16}), "sliding_window"),
        ("qwen3", windowed, "sliding_window"),
        ("qwen3moe", json!({"norm_topk_prob": false}), "norm_topk_prob"),
        ("gemma3", json!({"query_pre_attn_scalar": 64}), "query_pre_attn_scalar"),
        ("gemma3", json!({"layer_types": ["full_attention", "sliding_attention"]}), "layer_types"),
        ("gpt2", json!({"scale_attn_by_inverse_layer_idx": true}), "scale_attn_by_inverse_layer_idx"),
        ("llama", json!({"hidden_act": "relu"}), "hidden_act"),
        ("llama", rope(json!({"rope_type": "dynamic", "factor": 2.0})), "rope_type"),
        ("qwen2", rope(json!({"rope_type": "yarn", "factor": 2.0, "beta_fast": 8.0})), "beta_fast"),
    ] {
        let model = Model::named(name).with(settings);
        let refusal = tenzr!("cast", model.folder, "--to", "F32", "-o", model.out()).exits(2).err;
        assert!(refusal.contains(setting) && refusal.contains("--approximate"), "{refusal}");
        tenzr!("cast", model.folder, "--to", "F32", "--approximate", "-o", model.out()).exits(0);
        assert_eq!(differences(&model.folder, &model.out()), [setting], "{name}");
    }
    let unprobed =
        Model::named("qwen2").with(rope(json!({"rope_type": "yarn", "factor": 2.0, "mscale": 0.7})));
    tenzr!("cast", unprobed.folder, "--to", "F32", "-o", unprobed.out()).refuses("mscale");
}

#[test]
fn a_window_that_cuts_nothing_is_no_difference() {
    let model = Model::named("mistral").with(json!({"sliding_window": 256, "max_position_embeddings": 256}));
    assert_eq!(differences(&model.folder, &model.cast()), [""; 0]);
}

#[test]
fn a_gemma_without_windowed_layers_gets_no_window() {
    let model = Model::named("gemma3").with(json!({"layer_types": null, "sliding_window_pattern": 1}));
    let keys = model.cast_keys();
    assert_eq!(
        [&keys["gemma3.attention.sliding_window"], &keys["gemma3.attention.sliding_window_pattern"]],
        [&Value::Null; 2]
    );
}

#[test]
fn a_gemma_with_a_head_of_its_own_is_refused() {
    let with_head = |change: u8| {
        let model = Model::named("gemma2");
        let path = model.folder.join("model.safetensors");
        let bytes = fs::read(&path).unwrap();
        let mut tensors = safetensors::SafeTensors::deserialize(&bytes).unwrap().tensors();
        let (_, embedding) = tensors.iter().find(|(name, _)| name.contains("embed_tokens")).unwrap();
        let mut values = embedding.data().to_vec();
        values[0] ^= change;
        let head = safetensors::tensor::TensorView::new(embedding.dtype(), embedding.shape().into(), &values);
        tensors.push(("lm_head.weight".into(), head.unwrap()));
        fs::write(path, safetensors::serialize(tensors, None).unwrap()).unwrap();
        model
    };
    with_head(1).is_refused("its head is not its embedding");
    let copy = with_head(0);
    assert_eq!(differences(&copy.folder, &copy.cast()), [""; 0]);
}

#[test]
fn rope_scaling_beside_rope_parameters_replaces_them_as_in_transformers() {
    let scaling = json!({"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64});
    let parameters = json!({"rope_type": "default", "rope_theta": 1e6});
    let keys = Model::named("qwen2")
        .with(json!({"rope_parameters": parameters, "rope_scaling": scaling}))
        .cast_keys();
    assert_eq!([&keys["qwen2.rope.freq_base"], &keys["qwen2.rope.scaling.factor"]], [1e4, 4.0]);
}

#[test]
fn a_whole_number_may_be_written_with_a_point() {
    let model =
        Model::named("gemma3").with(json!({"max_position_embeddings": 256.0, "sliding_window": 32.0}));
    let keys = model.cast_keys();
    assert_eq!([&keys["gemma3.context_length"], &keys["gemma3.attention.sliding_window"]], [256, 32]);
}
