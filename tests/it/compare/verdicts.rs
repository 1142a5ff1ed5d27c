//! A verdict says what it rests on, and is never "Equal" for models that behave differently.

use std::fs;
use std::path::Path;

use serde_json::json;

use super::models::{Array, Model, Random, WIDTH, mismatches, original, write};
use crate::support::{items, row, samples, save, scratch, tenzr};

fn folder_of(parent: &Path, name: &str, model: &Model, config: &serde_json::Value) -> std::path::PathBuf {
    let folder = parent.join(name);
    fs::create_dir(&folder).unwrap();
    fs::write(folder.join("config.json"), config.to_string()).unwrap();
    write(&folder, "model", model);
    folder
}

fn renamed(model: &Model, rename: impl Fn(&str) -> String) -> Model {
    model.iter().map(|(name, array)| (rename(name), array.clone())).collect()
}

#[test]
fn a_lost_head_is_only_excused_where_the_model_is_tied() {
    let folder = scratch();
    let embedding = Random(1).array(&[8, 8]);
    let lost = Model::from([("model.embed_tokens.weight".into(), embedding.clone())]);
    let mut whole = lost.clone();
    whole.insert("lm_head.weight".into(), embedding);
    for (is_tied, status, exit) in [(true, "equal", 0), (false, "only_a", 1)] {
        let config = json!({"model_type": "llama", "tie_word_embeddings": is_tied});
        let a = folder_of(folder.path(), &format!("a-{is_tied}"), &whole, &config);
        let b = folder_of(folder.path(), &format!("b-{is_tied}"), &lost, &config);
        assert_eq!(row(&tenzr!("diff", a, b).json(exit), "a", "lm_head.weight")["status"], status);
    }
}

#[test]
fn a_prefix_is_named_and_combines_with_a_rule() {
    let (folder, source) = (scratch(), original(1));
    let a = write(folder.path(), "a", &source);
    let compiled = write(folder.path(), "b", &renamed(&source, |name| format!("_orig_mod.{name}")));
    assert!(tenzr!("diff", a, compiled).out().contains("paired across a prefix, `_orig_mod.` in B"));
    let wrapped = renamed(&source, |name| format!("base_model.model.{}", name.replace("layers", "blocks")));
    let wrapped = write(folder.path(), "c", &wrapped);
    for rule in ["blocks=layers", "^blocks=layers", "^layers=blocks"] {
        let report = tenzr!("diff", a, wrapped, "--rename", rule).json(0);
        assert_eq!(report["total"]["paired_by"], json!({"rename": source.len() - 1, "prefix": 1}));
    }
}

#[test]
fn a_setting_makes_the_models_differ_unless_only_tensors_count() {
    let (folder, source) = (scratch(), original(1));
    let [a, b] = [("a", 1e4), ("b", 5e5)].map(|(name, base)| {
        folder_of(folder.path(), name, &source, &json!({"model_type": "llama", "rope_theta": base}))
    });
    let report = tenzr!("diff", a, b).json(1);
    let [setting] = items(&report["settings"]) else { panic!("{}", report["settings"]) };
    assert_eq!((setting["a"].as_f64(), setting["b"].as_f64()), (Some(1e4), Some(5e5)));
    assert!(tenzr!("diff", a, b).exits(1).out.starts_with("Different. 1 setting differs"));
    assert!(tenzr!("diff", a, b, "--tensors-only").out().starts_with("The weights are equal"));
}

#[test]
fn a_resized_vocabulary_is_compared_in_its_shared_rows() {
    let (folder, source) = (scratch(), original(1));
    let mut grown = source.clone();
    grown.insert("embed".into(), Array::joined(&[&source["embed"], &Random(2).array(&[8, WIDTH])]));
    let report =
        tenzr!("diff", write(folder.path(), "a", &source), write(folder.path(), "b", &grown)).json(1);
    let found = &report["tensors"][0];
    assert_eq!(
        (&found["status"], &found["elements"], &found["max_abs"]),
        (&json!("shape"), &json!(40 * WIDTH), &json!(0.0))
    );
    assert_eq!(found["note"], "B has 8 more rows, from 40 on; the shared rows are equal");
}

#[test]
fn there_are_no_figures_where_nothing_is_finite() {
    let (folder, w) = (scratch(), Random(1).array(&[8, 8]));
    let a = write(
        folder.path(),
        "a",
        &Model::from([("w".into(), w.clone()), ("lost".into(), w.map(|_| f32::NAN))]),
    );
    let b =
        write(folder.path(), "b", &Model::from([("w".into(), w.map(|value| -value)), ("lost".into(), w)]));
    let report = tenzr!("diff", a, b).json(1);
    let lost = row(&report, "a", "lost");
    assert!(lost["cosine"].is_null() && lost["max_abs"].is_null() && lost["non_finite"] == 64);
    let printed = tenzr!("diff", a, b).exits(1).out;
    assert!(printed.contains("-1.000000") && !printed.contains(" 1.000000"), "{printed}");
}

#[test]
fn complex_infinities_differ_by_their_parts() {
    let folder = scratch();
    let save = |name: &str, parts: [f32; 2]| {
        let view = safetensors::tensor::TensorView::new(
            safetensors::Dtype::C64,
            vec![1],
            bytemuck::cast_slice(&parts),
        );
        let path = folder.path().join(format!("{name}.safetensors"));
        fs::write(&path, safetensors::serialize([("z", view.unwrap())], None).unwrap()).unwrap();
        path
    };
    let a = save("a", [f32::INFINITY, 1.0]);
    tenzr!("diff", a, save("same", [f32::INFINITY, 1.0])).out();
    for parts in [[f32::NEG_INFINITY, 1.0], [f32::INFINITY, 2.0], [1.0, f32::INFINITY]] {
        assert_eq!(tenzr!("diff", a, save("other", parts)).json(1)["tensors"][0]["non_finite"], 1);
    }
}

#[test]
fn an_adapter_is_shown_by_its_effect_and_a_wrong_merge_is_singled_out() {
    let (folder, source) = (scratch(), original(1));
    let (down, up) = (Random(2).array(&[1, WIDTH]), Random(3).array(&[WIDTH, 1]));
    let mut factors = Model::new();
    for layer in 0..2 {
        factors.insert(format!("base_model.model.layers.{layer}.q.lora_A.weight"), down.clone());
        factors.insert(format!("base_model.model.layers.{layer}.q.lora_B.weight"), up.clone());
    }
    let adapter = folder.path().join("adapter");
    fs::create_dir(&adapter).unwrap();
    fs::write(adapter.join("adapter_config.json"), r#"{"peft_type": "LORA", "r": 1, "lora_alpha": 4}"#)
        .unwrap();
    write(&adapter, "adapter_model", &factors);
    let base = write(folder.path(), "base", &source);
    let changed = ["layers.0.q.weight", "layers.1.q.weight"];
    assert_eq!(mismatches(&tenzr!("diff", base, adapter).json(1), "a"), changed);
    tenzr!("diff", base, adapter, "--lora-scale", "0").out();

    let merged = |name: &str, scales: [f32; 2]| {
        let mut model = source.clone();
        for (name, scale) in changed.into_iter().zip(scales) {
            for (at, value) in model.get_mut(name).unwrap().values.iter_mut().enumerate() {
                *value += scale * up.values[at / WIDTH] * down.values[at % WIDTH];
            }
        }
        let narrow = folder.path().join(format!("{name}-narrow.safetensors"));
        tenzr!("cast", write(folder.path(), name, &model), "--to", "BF16", "-o", narrow).out();
        narrow
    };
    tenzr!("diff", base, merged("right", [4.0, 4.0]), "--lora", adapter, "--rounding").out();
    let report = tenzr!("diff", base, merged("wrong", [4.0, 2.0]), "--lora", adapter, "--rounding").json(1);
    assert_eq!(mismatches(&report, "a"), ["layers.1.q.weight"]);
    assert_eq!(report["tensors"][0]["note"], "B has the adapter at 0.5 times its strength");
    let report = tenzr!("diff", base, base, "--lora", adapter).json(1);
    assert_eq!(report["tensors"][0]["note"], "B is the base here, without the adapter");
}

#[test]
fn a_markdown_report_has_the_verdict_and_keeps_names_as_text() {
    let folder = scratch();
    let path = folder.path().join("card.md");
    let [rows, plain] = ["rows.gguf", "plain.gguf"].map(|name| samples().join("comparing").join(name));
    tenzr!("diff", rows, plain, "--rounding", "-t", "Q4_K", "-t", "Q8_0", "-o", path).out();
    insta::assert_snapshot!("markdown", fs::read_to_string(&path).unwrap());

    let odd = write(folder.path(), "odd", &Model::from([("a|[b](c)<d>\n".into(), Random(1).array(&[2]))]));
    tenzr!("diff", odd, odd, "-o", path, "--force").out();
    assert!(fs::read_to_string(&path).unwrap().contains(r"| a\|\[b\](c)\<d\>\\n | equal |"));
}

#[test]
fn a_model_card_does_not_say_where_a_damaged_file_lies() {
    let damaged = samples().join("files/cut-short/model.safetensors");
    let folder = scratch();
    let card = folder.path().join("card.md");
    tenzr!("diff", damaged, damaged, "-o", card).exits(1);
    let text = fs::read_to_string(card).unwrap();
    assert!(text.contains("truncated") && !text.contains("cut-short"), "{text}");
}

fn model_of(
    parent: &Path,
    name: &str,
    config: &serde_json::Value,
    tensors: &[(&str, &[usize], &[f32])],
) -> std::path::PathBuf {
    let path = parent.join(name);
    fs::create_dir_all(&path).unwrap();
    fs::write(path.join("config.json"), config.to_string()).unwrap();
    save(&path.join("model.safetensors"), tensors);
    path
}

#[test]
fn a_buffer_that_transformers_makes_anew_needs_no_partner() {
    let folder = scratch();
    let model = |name: &str, tensors: &[(&str, &[usize], &[f32])]| {
        model_of(folder.path(), name, &json!({ "model_type": "other" }), tensors)
    };
    let weight = ("h.0.mlp.weight", &[1][..], &[2.0][..]);
    let new = model("new", &[weight]);
    for (name, shape, status) in [
        ("h.0.attn.bias", &[1, 1, 2, 2][..], 0),
        ("h.0.attn.rotary_emb.inv_freq", &[4], 0),
        ("h.0.attn.bias", &[4], 1),
        ("pooler.dense.weight", &[2, 2], 1),
    ] {
        tenzr!("diff", model("old", &[weight, (name, shape, &[1.0; 4])]), new).exits(status);
    }
}

#[test]
fn a_copy_of_a_tied_tensor_is_held_against_the_one_that_the_other_model_keeps() {
    let folder = scratch();
    let compare = |config: &serde_json::Value, kept: &str, copy: &str, value: f32| {
        let shape = if kept.ends_with("bias") { &[2][..] } else { &[2, 1] };
        let tensors = [(kept, shape, &[1.0, 2.0][..]), (copy, shape, &[1.0, value])];
        let [short, long] =
            [1, 2].map(|count| model_of(folder.path(), &format!("m{count}"), config, &tensors[..count]));
        tenzr!("diff", short, long)
    };
    let of =
        |kind: &str, class: &str| json!({ "model_type": kind, "architectures": [class], "vocab_size": 2 });
    for (kind, class, kept, copy) in [
        (
            "bert",
            "BertForMaskedLM",
            "bert.embeddings.word_embeddings.weight",
            "cls.predictions.decoder.weight",
        ),
        ("bert", "BertForMaskedLM", "cls.predictions.bias", "cls.predictions.decoder.bias"),
        ("bart", "BartModel", "shared.weight", "decoder.embed_tokens.weight"),
        ("ctrl", "CTRLLMHeadModel", "transformer.w.weight", "lm_head.weight"),
        ("marian", "MarianMTModel", "model.shared.weight", "lm_head.weight"),
        ("seamless_m4t", "SeamlessM4TForTextToText", "shared.weight", "lm_head.weight"),
        ("novel", "NovelForCausalLM", "model.embed_tokens.weight", "lm_head.weight"),
    ] {
        assert_eq!(row(&compare(&of(kind, class), kept, copy, 2.0).json(0), "b", copy)["paired_by"], "tied");
        assert_eq!(
            row(&compare(&of(kind, class), kept, copy, 3.0).json(1), "b", copy)["status"],
            "different"
        );
    }
    let mut untied = of("ctrl", "CTRLLMHeadModel");
    untied["tie_word_embeddings"] = false.into();
    for (mut config, status) in [(of("bart", "BartModel"), 1), (of("t5", "T5Model"), 0)] {
        config["tie_word_embeddings"] = false.into();
        compare(&config, "shared.weight", "decoder.embed_tokens.weight", 2.0).exits(status);
    }
    let report = compare(&untied, "transformer.w.weight", "lm_head.weight", 2.0).json(1);
    assert_eq!(row(&report, "b", "lm_head.weight")["status"], "only_b");
}

#[test]
fn shared_storage_does_not_excuse_a_lost_tensor() {
    let folder = scratch();
    let [old, new] = ["old", "new/"].map(|name| folder.path().join(name));
    fs::create_dir(&old).unwrap();
    fs::copy(samples().join("writing/pytorch_model.bin"), old.join("pytorch_model.bin")).unwrap();
    fs::write(old.join("config.json"), json!({ "model_type": "other" }).to_string()).unwrap();
    tenzr!("edit", old, "--drop", "model.same_norm.weight", "-o", new).out();
    assert_eq!(row(&tenzr!("diff", old, new).json(1), "a", "model.same_norm.weight")["status"], "only_a");
}
