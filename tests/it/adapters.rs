//! LoRA and DoRA adapters, held to what PEFT merges.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::support::explorer::Explorer;
use crate::support::{
    SIMD_LEVELS, codes, copy_folder, edit_json, items, names, row, samples, save, scratch, tenzr,
};

fn adapters() -> PathBuf {
    samples().join("adapters")
}

/// `merged` holds the tensors that the reference changed, and every other must stay as it was.
#[track_caller]
fn assert_merges(base: &Path, adapter: &Path, merged: &Path) {
    let mut command = tenzr!("diff", base, merged, "--lora", adapter, "--atol", "2e-6", "--tensors-only");
    command.0.arg("--json");
    let report: Value = serde_json::from_slice(&command.0.output().unwrap().stdout).unwrap();
    let wanted = tenzr!("ls", merged).json(0);
    for name in names(&wanted) {
        let status = &row(&report, "a", name)["status"];
        assert!(status == "close" || status == "equal", "{}: {name} is {status}", adapter.display());
    }
    let effect = tenzr!("diff", base, adapter).json(1);
    let changed = items(&effect["tensors"]).iter().filter(|pair| pair["status"] == "different");
    assert_eq!(changed.count(), names(&wanted).len(), "{}", adapter.display());
}

#[test]
fn an_adapter_gives_what_peft_merges() {
    for name in ["plain", "rslora", "patterns", "dora", "embedding", "bias", "conv1d", "conv1d-dora"] {
        let base = adapters().join(if name.starts_with("conv1d") { "gpt2" } else { "llama" });
        let case = adapters().join(name);
        assert_merges(&base, &case.join("adapter"), &case.join("merged.safetensors"));
    }
}

#[test]
fn peft_and_gguf_adapters_apply_to_either_form_of_their_base() {
    let (case, folder) = (adapters().join("gguf"), scratch());
    let model = samples().join("convert/llama");
    for adapter in ["adapter", "lora.gguf"].map(|name| case.join(name)) {
        assert_merges(&model.join("hf"), &adapter, &case.join("merged.safetensors"));
        let out = folder.path().join("merged.gguf");
        tenzr!("cast", model.join("good.gguf"), "--lora", adapter, "--to", "F32", "-o", out, "--force").out();
        tenzr!(
            "diff",
            model.join("hf"),
            out,
            "--lora",
            case.join("adapter"),
            "--atol",
            "2e-6",
            "--tensors-only"
        )
        .out();
    }
    tenzr!("diff", case.join("adapter"), case.join("lora.gguf")).out();
}

/// A copy of a sample adapter with other settings.
fn with_settings(folder: &Path, from: &str, settings: Value) -> PathBuf {
    let adapter = folder.join("adapter");
    copy_folder(&adapters().join(from).join("adapter"), &adapter);
    edit_json(&adapter.join("adapter_config.json"), "", settings);
    adapter
}

#[test]
fn a_scale_that_the_gguf_lost_is_a_difference() {
    let folder = scratch();
    let adapter = with_settings(folder.path(), "gguf", json!({ "use_rslora": true }));
    assert!(tenzr!("diff", adapter, adapters().join("gguf/lora.gguf")).exits(1).out.contains("alpha"));
}

#[test]
fn targets_are_read_as_peft_reads_them_and_compared() {
    let (folder, case) = (scratch(), adapters().join("plain"));
    for settings in [
        json!({ "target_modules": "all-linear" }),
        json!({ "target_modules": r"model\..*_proj", "layers_to_transform": [7] }),
        json!({ "target_modules": "^(?!.*visual).*_proj" }),
        json!({ "layers_to_transform": [0], "layers_pattern": "layers" }),
    ] {
        let adapter = with_settings(folder.path(), "plain", settings);
        assert_merges(&adapters().join("llama"), &adapter, &case.join("merged.safetensors"));
    }
    for (settings, status) in [
        (json!({ "target_modules": ["q_proj", "down_proj"], "init_lora_weights": "gaussian" }), 0),
        (json!({ "target_modules": ["down_proj", "q_proj"], "exclude_modules": [] }), 0),
        (json!({ "target_modules": ["q_proj"] }), 1),
        (json!({ "init_lora_weights": "pissa" }), 1),
    ] {
        tenzr!("diff", case.join("adapter"), with_settings(folder.path(), "plain", settings)).exits(status);
    }
}

#[test]
fn experts_a_new_head_and_renamed_layers_merge_as_in_peft() {
    for name in ["experts", "gpt-oss", "granite", "vit", "swin", "classifier"] {
        let (folder, case) = (scratch(), adapters().join(name));
        let base = if name == "classifier" { adapters().join("llama") } else { case.join("base") };
        let out = folder.path().join("out/");
        tenzr!("cast", base, "--lora", case.join("adapter"), "--to", "F32", "-o", out).out();
        tenzr!("diff", case.join("merged"), out, "--atol", "2e-6").exits(0);
        let [ours, theirs] = [&out, &case.join("merged")].map(|model| tenzr!("meta", model).json(0));
        for key in ["config.architectures", "config.id2label"] {
            assert_eq!(ours[key], theirs[key], "{name}: {key}");
        }
    }
}

#[test]
fn a_head_for_images_joins_a_bare_base_or_takes_the_place_of_one_with_other_labels() {
    let case = adapters().join("image-head");
    for base in [case.join("bare"), adapters().join("vit/base")] {
        let folder = scratch();
        let out = folder.path().join("out/");
        tenzr!("cast", base, "--lora", case.join("adapter"), "--to", "F32", "-o", out).out();
        tenzr!("diff", case.join("merged"), out, "--atol", "2e-6", "--rename", r"^vit\.=").exits(0);
        let [ours, theirs] = [&out, &case.join("merged")].map(|model| tenzr!("meta", model).json(0));
        for key in ["config.architectures", "config.id2label"] {
            assert_eq!(ours[key], theirs[key], "{key}");
        }
    }
}

#[test]
fn an_older_peft_s_experts_are_applied_only_where_their_layout_has_not_changed() {
    let folder = scratch();
    let old = |name| with_settings(folder.path(), name, json!({ "peft_version": "0.18.1" }));
    let [base, merged] = ["base", "merged"].map(|name| adapters().join("gpt-oss").join(name));
    tenzr!("diff", base, merged, "--lora", old("gpt-oss"), "--atol", "2e-6").exits(0);
    for name in ["experts", "granite"] {
        tenzr!("stats", adapters().join(name).join("base"), "--lora", old(name)).refuses("before 0.19");
    }
}

#[test]
fn factors_for_another_number_of_experts_are_refused() {
    let folder = scratch();
    let adapter = with_settings(folder.path(), "granite", json!({ "rank_pattern": { "down_proj": 6 } }));
    tenzr!("stats", adapters().join("granite/base"), "--lora", adapter).refuses("are for 2 experts");
}

#[test]
fn a_head_of_its_own_takes_an_adapter_though_the_embedding_is_shared() {
    let folder = scratch();
    let config = json!({ "model_type": "t5", "is_encoder_decoder": true, "tie_word_embeddings": false });
    let [base, adapter] = tiny_pair(folder.path(), config, "lm_head", LINEAR_FACTORS, json!({}));
    let zeros = ["lm_head.weight", "shared.weight"].map(|name| (name, &[2, 2][..], &[0.0; 4][..]));
    save(&base.join("model.safetensors"), &zeros);
    assert_eq!(tenzr!("export", base, "--lora", adapter, "-t", "lm_head").out(), "0.0\n1.0\n0.0\n0.0\n");
}

#[test]
fn check_passes_patterns_that_peft_loads() {
    let folder = scratch();
    for settings in [
        json!({ "rank_pattern": { "(?<!vision_)lm_head": 1 } }),
        json!({ "r": 4, "rank_pattern": { "embed_tokens": 1 }, "ensure_weight_tying": true }),
    ] {
        let [_, adapter] = tiny_pair(folder.path(), json!({}), "lm_head", LINEAR_FACTORS, settings);
        tenzr!("check", adapter).exits(0);
    }
}

#[test]
fn kohya_may_give_a_convolution_a_length_for_each_input() {
    let folder = scratch();
    let [base, adapter] = ["base", "style"].map(|name| folder.path().join(format!("{name}.safetensors")));
    // The product adds 1 to the first value. The first input then has the values 3, 0, 0, 4, and the second 1, 1, 1, 1.
    save(&base, &[("conv.weight", &[2, 2, 1, 2], &[2.0, 0.0, 1.0, 1.0, 0.0, 4.0, 1.0, 1.0])]);
    save(
        &adapter,
        &[
            ("lora_unet_conv.lora_down.weight", &[1, 2, 1, 2], &[1.0, 0.0, 0.0, 0.0]),
            ("lora_unet_conv.lora_up.weight", &[2, 1, 1, 1], &[1.0, 0.0]),
            ("lora_unet_conv.dora_scale", &[1, 2, 1, 1], &[10.0, 1.0]),
        ],
    );
    let merged = tenzr!("export", base, "--lora", adapter).out();
    assert_eq!(merged, "6.0\n0.0\n0.5\n0.5\n0.0\n8.0\n0.5\n0.5\n");

    save(&adapter, &[("lora_unet_conv.diff", &[2, 2, 1, 2], &[2.0; 8])]);
    let halfway = tenzr!("export", base, "--lora", adapter, "--lora-scale", "0.5").out();
    assert_eq!(halfway, "3.0\n1.0\n2.0\n2.0\n1.0\n5.0\n2.0\n2.0\n");
}

#[test]
fn a_shared_embedding_under_another_name_is_untied_or_refused() {
    let folder = scratch();
    let [base, adapter] = ["base", "lora.safetensors"].map(|name| folder.path().join(name));
    fs::create_dir(&base).unwrap();
    let adapting = |config: Value, layer: &str| {
        fs::write(base.join("config.json"), config.to_string()).unwrap();
        save(&base.join("model.safetensors"), &[(&format!("{layer}.weight"), &[2, 1], &[1.0, 2.0])]);
        let [a, b] = ["A", "B"].map(|factor| format!("{layer}.lora_embedding_{factor}"));
        save(&adapter, &[(&a, &[1, 2], &[3.0, 4.0]), (&b, &[1, 1], &[10.0])]);
    };
    let of = |kind: &str, class: &str| json!({ "model_type": kind, "architectures": [class] });
    for (config, layer, head) in [
        (of("opt", "OPTForCausalLM"), "model.decoder.embed_tokens", "lm_head.weight"),
        (json!({ "model_type": "opt" }), "model.decoder.embed_tokens", "lm_head.weight"),
        (of("bloom", "BloomForCausalLM"), "transformer.word_embeddings", "lm_head.weight"),
        (of("whisper", "WhisperForConditionalGeneration"), "model.decoder.embed_tokens", "proj_out.weight"),
        (of("ctrl", "CTRLLMHeadModel"), "transformer.w", "lm_head.weight"),
        (of("bert", "BertForMaskedLM"), "bert.embeddings.word_embeddings", "cls.predictions.decoder.weight"),
        (of("bart", "BartModel"), "shared", "decoder.embed_tokens.weight"),
    ] {
        adapting(config, layer);
        assert_eq!(tenzr!("export", base, "--lora", adapter, "-t", layer).out(), "31.0\n42.0\n");
        assert_eq!(tenzr!("export", base, "--lora", adapter, "-t", head).out(), "1.0\n2.0\n");
    }
    let unnamed = json!({ "model_type": "novel", "architectures": ["NovelLMHeadModel"], "vocab_size": 2 });
    for (config, layer) in [(of("t5", "T5EncoderModel"), "shared"), (unnamed, "transformer.w")] {
        adapting(config, layer);
        tenzr!("stats", base, "--lora", adapter).refuses("share the base's embedding");
    }
    adapting(of("bert", "BertModel"), "embeddings.word_embeddings");
    assert_eq!(tenzr!("export", base, "--lora", adapter).out(), "31.0\n42.0\n");

    // llama.cpp has no place for the head of a Gemma 2.
    adapting(json!({}), "model.embed_tokens");
    tenzr!("stats", samples().join("models/gemma2/converted.gguf"), "--lora", adapter)
        .refuses("one tensor for both");
}

/// A base with one 2 × 2 weight of zeros, and a PEFT adapter on its `layer` whose B·A is 1 at row 0, column 1.
fn tiny_pair(folder: &Path, config: Value, layer: &str, factors: [&str; 2], settings: Value) -> [PathBuf; 2] {
    let [base, adapter] = ["base", "adapter"].map(|name| folder.join(name));
    fs::create_dir_all(&base).unwrap();
    fs::create_dir_all(&adapter).unwrap();
    fs::write(base.join("config.json"), config.to_string()).unwrap();
    save(&base.join("model.safetensors"), &[(&format!("{layer}.weight"), &[2, 2], &[0.0; 4])]);
    let [a, b] = factors.map(|factor| format!("base_model.model.{layer}.{factor}"));
    save(
        &adapter.join("adapter_model.safetensors"),
        &[(&a, &[1, 2], &[0.0, 1.0]), (&b, &[2, 1], &[1.0, 0.0])],
    );
    let own = adapter.join("adapter_config.json");
    let usual = json!({ "peft_type": "LORA", "peft_version": "0.22.0", "r": 1, "lora_alpha": 1 });
    fs::write(&own, usual.to_string()).unwrap();
    edit_json(&own, "", settings);
    [base, adapter]
}

const LINEAR_FACTORS: [&str; 2] = ["lora_A.weight", "lora_B.weight"];

#[test]
fn a_head_is_untied_wherever_peft_leaves_it_alone() {
    let folder = scratch();
    for (kind, class, layer, settings) in [
        ("gpt2", "GPT2LMHeadModel", "transformer.wte", json!({ "ensure_weight_tying": true })),
        ("bloom", "BloomModel", "word_embeddings", json!({ "task_type": "CAUSAL_LM" })),
    ] {
        let config = json!({ "model_type": kind, "architectures": [class] });
        let factors = ["lora_embedding_A", "lora_embedding_B"];
        let [base, adapter] = tiny_pair(folder.path(), config, layer, factors, settings);
        let values = |name| tenzr!("export", base, "--lora", adapter, "-t", name, "--format", "csv").out();
        assert_eq!([values(layer), values("lm_head.weight")], ["0.0,0.0\n1.0,0.0\n", "0.0,0.0\n0.0,0.0\n"]);
    }
}

#[test]
fn a_parameter_takes_its_change_as_it_is_stored() {
    let (folder, layer) = (scratch(), "transformer.h.0.attn.c_proj");
    for (settings, wanted) in [
        (json!({ "target_parameters": ["attn.c_proj.weight"] }), "0.0,1.0\n0.0,0.0\n"),
        (json!({ "target_modules": ["c_proj"] }), "0.0,0.0\n1.0,0.0\n"),
    ] {
        let config = json!({ "model_type": "gpt2" });
        let [base, adapter] = tiny_pair(folder.path(), config, layer, LINEAR_FACTORS, settings);
        assert_eq!(tenzr!("export", base, "--lora", adapter, "--format", "csv").out(), wanted);
    }
}

#[test]
fn a_gpt2_within_another_model_has_its_inputs_first_too() {
    let folder = scratch();
    for (decoder, wanted) in [("gpt2", "0.0,0.0\n1.0,0.0\n"), ("gpt_bigcode", "0.0,1.0\n0.0,0.0\n")] {
        let config = json!({ "model_type": "vision-encoder-decoder", "decoder": { "model_type": decoder } });
        let layer = "decoder.transformer.h.0.attn.c_proj";
        let [base, adapter] = tiny_pair(folder.path(), config, layer, LINEAR_FACTORS, json!({}));
        assert_eq!(tenzr!("export", base, "--lora", adapter, "--format", "csv").out(), wanted);
    }
}

#[test]
fn a_new_head_ends_the_settings_of_the_old_one() {
    let folder = scratch();
    let [base, out] = ["base", "out/"].map(|name| folder.path().join(name));
    copy_folder(&adapters().join("vit/base"), &base);
    edit_json(&base.join("config.json"), "", json!({ "num_labels": 2, "problem_type": "regression" }));
    tenzr!("cast", base, "--lora", adapters().join("image-head/adapter"), "--to", "F32", "-o", out).out();
    let settings = tenzr!("meta", out).json(0);
    assert_eq!([&settings["config.num_labels"], &settings["config.problem_type"]], [&json!(5), &Value::Null]);
}

#[test]
fn the_depth_of_a_layer_is_the_number_that_peft_takes() {
    let folder = scratch();
    for (layer, stacks) in [
        ("down_blocks.0.attentions.1.q", Value::Null),
        ("encoder.block.0.layer.1.q", json!(["layer", "block"])),
    ] {
        for (depth, status) in [(0, 1), (1, 0)] {
            let settings =
                json!({ "target_modules": ["q"], "layers_to_transform": [depth], "layers_pattern": stacks });
            let [_, adapter] = tiny_pair(folder.path(), json!({}), layer, LINEAR_FACTORS, settings);
            tenzr!("check", adapter).exits(status);
        }
    }
}

#[test]
fn an_adapter_on_experts_is_described_by_its_settings() {
    let listing = tenzr!("ls", adapters().join("experts/adapter")).out();
    let facts = "rank 4 to 8 · alpha 12 to 24 · on down_proj, gate, gate_up_proj";
    assert!(listing.contains(facts), "{listing}");
    Explorer::open(&[adapters().join("experts/adapter")], 80, 24).shows(facts);
}

#[test]
fn an_adapter_that_cannot_be_accounted_for_is_refused() {
    let (folder, base) = (scratch(), adapters().join("llama"));
    for (settings, saying) in [
        (json!({ "peft_type": "IA3" }), "IA3"),
        (json!({ "init_lora_weights": "pissa_niter_4" }), "changes the base"),
        (json!({ "layer_replication": [[0, 1]] }), "layer_replication"),
        (json!({ "r": 8 }), "rank 4"),
        (json!({ "use_dora": true }), "DoRA"),
        (json!({ "target_modules": ["q_proj"] }), "target_modules leaves this layer out"),
        (json!({ "target_modules": r".*\.q_proj" }), "target_modules leaves this layer out"),
        (json!({ "exclude_modules": ["mlp.down_proj"] }), "exclude_modules leaves"),
        (json!({ "layers_to_transform": 1 }), "layers_to_transform leaves"),
    ] {
        tenzr!("stats", base, "--lora", with_settings(folder.path(), "plain", settings)).refuses(saying);
    }
    let adapter = folder.path().join("adapter");
    fs::remove_file(adapter.join("adapter_config.json")).unwrap();
    tenzr!("stats", base, "--lora", adapter).refuses("adapter_config.json");
    tenzr!("stats", base, "--lora", base).refuses("not an adapter");
    tenzr!("stats", base, "--lora", adapters().join("conv1d/adapter")).refuses("h.0.attn.c_attn");
    tenzr!("stats", samples().join("convert/llama/hf"), "--lora", adapters().join("plain/adapter"))
        .refuses("is this its base");
}

#[test]
fn an_adapter_on_a_tied_embedding_leaves_the_head_as_it_was() {
    let top = scratch();
    let (base, adapter, out) =
        (top.path().join("base"), top.path().join("lora.safetensors"), top.path().join("out/"));
    fs::create_dir(&base).unwrap();
    fs::write(base.join("config.json"), r#"{"model_type": "llama", "tie_word_embeddings": true}"#).unwrap();
    save(&base.join("model.safetensors"), &[("model.embed_tokens.weight", &[2, 1], &[1.0, 2.0])]);
    save(
        &adapter,
        &[
            ("model.embed_tokens.lora_embedding_A", &[1, 2], &[3.0, 4.0]),
            ("model.embed_tokens.lora_embedding_B", &[1, 1], &[10.0]),
        ],
    );
    tenzr!("cast", base, "--lora", adapter, "--to", "F32", "-o", out).out();
    assert_eq!(tenzr!("export", out, "-t", "embed_tokens").out(), "31.0\n42.0\n");
    assert_eq!(tenzr!("export", out, "-t", "lm_head").out(), "1.0\n2.0\n");
    let config: Value = serde_json::from_slice(&fs::read(out.join("config.json")).unwrap()).unwrap();
    assert_eq!(config["tie_word_embeddings"], false);

    // With a token added, PEFT saves the tied weight once.
    let factors = [
        ("model.embed_tokens.base_layer.weight", &[3, 1][..], &[1.0, 2.0, 7.0][..]),
        ("model.embed_tokens.lora_embedding_A", &[1, 3], &[3.0, 4.0, 5.0]),
        ("model.embed_tokens.lora_embedding_B", &[1, 1], &[10.0]),
    ];
    save(&adapter, &factors);
    assert_eq!(tenzr!("export", base, "--lora", adapter, "-t", "embed_tokens").out(), "31.0\n42.0\n57.0\n");
    assert_eq!(tenzr!("export", base, "--lora", adapter, "-t", "lm_head").out(), "1.0\n2.0\n7.0\n");
    assert_eq!(tenzr!("meta", base, "config.vocab_size", "--lora", adapter).out().trim(), "3");

    // Its tokenizer comes along as it is, even with as many merges as Gemma's.
    let merges = vec![["a", "b"]; 400_000];
    let tokenizer = json!({"model": {"type": "BPE", "vocab": {"a": 0, "b": 1, "ab": 2}, "merges": merges}});
    fs::write(top.path().join("tokenizer.json"), tokenizer.to_string()).unwrap();
    let grown = top.path().join("grown/");
    tenzr!("cast", base, "--lora", adapter, "--to", "F32", "-o", grown).out();
    let written = fs::read(grown.join("tokenizer.json")).unwrap();
    assert!(written == serde_json::to_vec(&tokenizer).unwrap(), "the adapter's tokenizer was not copied");
}

#[test]
fn a_diffusion_adapter_finds_its_layer_under_any_library_s_names() {
    let folder = scratch();
    let [base, adapter] = ["base", "style"].map(|name| folder.path().join(format!("{name}.safetensors")));
    let weights =
        ["up_blocks.1.resnets.2.conv1.weight", "model.diffusion_model.output_blocks.5.0.in_layers.2.weight"];
    let factors = [
        ("lora_unet_up_blocks_1_resnets_2_conv1", ".lora_down.weight", ".lora_up.weight"),
        ("lora_unet_output_blocks_5_0_in_layers_2", ".lora_down.weight", ".lora_up.weight"),
        ("unet.up_blocks.1.resnets.2.conv1", ".lora_A.weight", ".lora_B.weight"),
        ("unet.up_blocks.1.resnets.2.conv1", ".lora.down.weight", ".lora.up.weight"),
    ];
    for weight in weights {
        save(&base, &[(weight, &[2, 1, 1, 2], &[1.0, 1.0, 1.0, 1.0])]);
        for (layer, down, up) in factors {
            let [down, up, alpha] = [down, up, ".alpha"].map(|ending| format!("{layer}{ending}"));
            save(
                &adapter,
                &[
                    (&down, &[1, 1, 1, 2], &[1.0, 2.0]),
                    (&up, &[2, 1, 1, 1], &[3.0, 5.0]),
                    (&alpha, &[], &[4.0]),
                ],
            );
            let merged = tenzr!("export", base, "--lora", adapter, "--lora-scale", "-0.5").out();
            assert_eq!(merged, "-5.0\n-11.0\n-9.0\n-19.0\n", "{layer} on {weight}");
        }
    }
    save(&adapter, &[("lora_unet_up_blocks_1_resnets_2_conv1.hada_w1_a", &[1, 1], &[1.0])]);
    tenzr!("export", base, "--lora", adapter).refuses("LoHa");
}

#[test]
fn alone_an_adapter_shows_its_settings_and_whether_it_was_trained() {
    let adapter = adapters().join("patterns/adapter");
    let summary = &tenzr!("ls", adapter).json(0)["adapter"];
    assert_eq!((&summary["ranks"], &summary["alphas"]), (&json!([2, 4]), &json!([3.0, 12.0])));
    assert_eq!(summary["targets"], json!(["q_proj", "up_proj"]));
    assert!(codes(&tenzr!("check", adapter).json(0)).is_empty());

    let folder = scratch();
    let fresh = folder.path().join("fresh.safetensors");
    save(&fresh, &[("q.lora_A.weight", &[1, 2], &[1.0, 2.0]), ("q.lora_B.weight", &[2, 1], &[0.0, 0.0])]);
    assert!(codes(&tenzr!("check", fresh).json(0)).contains(&"untrained"));
    save(&fresh, &[("q.lora_A.weight", &[1, 2], &[1.0, 2.0])]);
    assert!(codes(&tenzr!("check", fresh).json(1)).contains(&"model-mismatch"));
}

/// A small file is copied a panel at a time, and so is a large one that the system holds in small pages.
#[test]
fn a_weight_of_several_panels_merges_alike_in_every_type_and_instruction_set() {
    const ROWS: usize = 130;
    const COLUMNS: usize = 333;
    const RANK: usize = 3;
    // Small integers, which every type holds, and whose sums are exact in any order.
    let integers =
        |count: usize, step: usize| Vec::from_iter((0..count).map(|at| (at * step % 17) as f32 - 8.0));
    let weights = integers(ROWS * COLUMNS, 3);
    let up = integers(ROWS * RANK, 5);
    let down = integers(RANK * COLUMNS, 7);
    let product = nalgebra::DMatrix::from_row_slice(ROWS, RANK, &up)
        * nalgebra::DMatrix::from_row_slice(RANK, COLUMNS, &down);
    let sums = nalgebra::DMatrix::from_row_slice(ROWS, COLUMNS, &weights) + product * 2.0;

    let folder = scratch();
    let [singles, base, wanted, adapter] =
        ["singles.safetensors", "base.safetensors", "wanted.safetensors", "adapter"]
            .map(|name| folder.path().join(name));
    save(&singles, &[("fc.weight", &[ROWS, COLUMNS], &weights)]);
    save(&wanted, &[("fc.weight", &[ROWS, COLUMNS], sums.transpose().as_slice())]);
    fs::create_dir(&adapter).unwrap();
    save(
        &adapter.join("adapter_model.safetensors"),
        &[
            ("base_model.model.fc.lora_A.weight", &[RANK, COLUMNS], &down),
            ("base_model.model.fc.lora_B.weight", &[ROWS, RANK], &up),
        ],
    );
    let settings = json!({ "peft_type": "LORA", "r": RANK, "lora_alpha": 2 * RANK });
    fs::write(adapter.join("adapter_config.json"), settings.to_string()).unwrap();

    for dtype in ["F32", "BF16", "F16"] {
        tenzr!("cast", singles, "--to", dtype, "-o", base, "--force").out();
        for level in SIMD_LEVELS {
            let report = tenzr!("diff", base, wanted, "--lora", adapter).env("TENZR_SIMD", level).json(0);
            assert_eq!(report["tensors"][0]["status"], "equal", "{dtype} with {level}");
        }
    }
}

#[test]
fn an_adapter_on_its_base_opens_at_the_weight_that_it_changes_most() {
    let paths = ["llama", "plain/adapter"].map(|name| adapters().join(name));
    Explorer::open(&paths, 140, 40).settle().shows("q_proj.weight  different, relative error");
}
