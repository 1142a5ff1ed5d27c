//! The atlas against what transformers says of small models of many architectures.
//! `scripts/make_architecture_samples.py` recorded that.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Map, Value, json};
use tenzr_tui::check;
use tenzr_tui::checkpoint::{Checkpoint, Options};
use tenzr_tui::description::Description;
use tenzr_tui::dtype::DType;

use crate::support::explorer::Explorer;
use crate::support::{items, names_in, row, samples, save, scratch, tenzr};

type Shapes = Map<String, Value>;

struct Sample {
    class: String,
    facts: Value,
    scratch: tempfile::TempDir,
}

impl Sample {
    fn all() -> impl Iterator<Item = Self> {
        let names = names_in(&samples().join("architectures"));
        assert!(names.len() > 20);
        names.into_iter().map(|name| Self::of(name.trim_end_matches(".json")))
    }

    fn of(class: &str) -> Self {
        let text = fs::read_to_string(samples().join(format!("architectures/{class}.json"))).unwrap();
        Self { class: class.into(), facts: serde_json::from_str(&text).unwrap(), scratch: scratch() }
    }

    fn shapes(&self, form: &str) -> Shapes {
        self.facts[form].as_object().unwrap().clone()
    }

    /// Writes a folder of tensors of ones, with these `settings` over the sample's own.
    fn folder(&self, name: &str, shapes: &Shapes, settings: Value) -> PathBuf {
        let folder = self.scratch.path().join(name);
        fs::create_dir_all(&folder).unwrap();
        let mut config = self.facts["config"].clone();
        config.as_object_mut().unwrap().extend(settings.as_object().unwrap().clone());
        fs::write(folder.join("config.json"), config.to_string()).unwrap();
        let shapes: Vec<(&str, Vec<usize>)> = shapes
            .iter()
            .map(|(name, shape)| (&**name, serde_json::from_value(shape.clone()).unwrap()))
            .collect();
        let ones = vec![1.0; shapes.iter().map(|(_, shape)| shape.iter().product()).max().unwrap()];
        let tensors: Vec<_> =
            shapes.iter().map(|(name, shape)| (*name, &shape[..], &ones[..shape.iter().product()])).collect();
        save(&folder.join("model.safetensors"), &tensors);
        folder
    }

    fn sound(&self) -> PathBuf {
        self.folder("sound", &self.shapes("saved"), json!({}))
    }

    fn with(&self, settings: Value) -> PathBuf {
        self.folder("other", &self.shapes("saved"), settings)
    }

    fn errors(&self, shapes: &Shapes) -> String {
        let findings = check::against_config(&open(&self.folder("spoiled", shapes, json!({}))));
        findings
            .problems
            .iter()
            .filter(|problem| problem.is_error())
            .map(|problem| format!("{problem}\n"))
            .collect()
    }

    /// Some of its tensors, from the first to the last.
    fn victims(&self) -> Vec<String> {
        let shapes = self.shapes("saved");
        // The loader makes a translator's bias anew, and nothing reads a count of batches.
        let is_needed = |name: &&String| !name.ends_with("final_logits_bias") && shapes[*name] != json!([]);
        shapes.keys().filter(is_needed).step_by(shapes.len() / 5).cloned().collect()
    }
}

fn open(folder: &Path) -> Checkpoint {
    Checkpoint::open(folder.as_os_str(), &Options::default()).unwrap()
}

fn said_of(folder: &Path, status: i32) -> String {
    tenzr!("check", folder).exits(status).out
}

#[test]
fn a_sound_model_has_no_error_in_either_of_its_forms() {
    for sample in Sample::all() {
        for form in ["saved", "state_dict"] {
            assert_eq!(sample.errors(&sample.shapes(form)), "", "{} as {form}", sample.class);
        }
    }
}

#[test]
fn a_lost_tensor_is_found() {
    for sample in Sample::all() {
        for victim in sample.victims() {
            let mut shapes = sample.shapes("saved");
            shapes.remove(&victim);
            let errors = sample.errors(&shapes);
            assert!(
                errors.contains("missing") || errors.contains("no tensors"),
                "{}: {victim}: {errors}",
                sample.class
            );
        }
    }
}

#[test]
fn a_misshapen_tensor_is_found_by_its_name() {
    for sample in Sample::all() {
        for victim in sample.victims().iter().filter(|name| !name.ends_with("A_log")) {
            let mut shapes = sample.shapes("saved");
            shapes[victim][0] = (shapes[victim][0].as_u64().unwrap() + 1).into();
            let errors = sample.errors(&shapes);
            assert!(
                errors.starts_with(&format!("{victim}: its shape is")),
                "{}: {victim}: {errors}",
                sample.class
            );
        }
    }
}

#[test]
fn a_prefix_that_the_loader_does_not_strip_is_one_error() {
    for sample in Sample::all() {
        let shapes =
            sample.shapes("saved").into_iter().map(|(name, shape)| (format!("student.{name}"), shape));
        let errors = sample.errors(&shapes.collect());
        assert!(errors.contains("at random") && errors.lines().count() == 1, "{}: {errors}", sample.class);
    }
}

#[test]
fn parameters_cache_and_precision_are_as_transformers_has_them() {
    for sample in Sample::all() {
        for form in ["saved", "state_dict"] {
            let checkpoint = open(&sample.folder(form, &sample.shapes(form), json!({})));
            let (description, class) = (Description::of(&checkpoint), &sample.class);
            assert_eq!(description.parameters(&checkpoint), sample.facts["parameters"], "{class}");
            let names: Vec<&str> = description.named_parameters().unwrap().iter().map(|it| it.name).collect();
            assert_eq!(json!(names), sample.facts["named_parameters"], "{class}");
            if let Some(bytes) = sample.facts["cache_of_8_tokens"].as_u64() {
                let layers = description.cache(&checkpoint).unwrap();
                assert_eq!(layers.iter().map(|layer| layer.bytes(8)).sum::<u64>(), bytes, "{class}");
            }
            let kept =
                (0..checkpoint.entries.len()).filter(|&entry| description.stays_f32(entry, DType::BF16));
            assert_eq!(kept.count(), sample.facts["f32_in_bf16"], "{class}");
        }
    }
}

#[test]
fn a_state_dict_equals_what_save_pretrained_makes_of_it() {
    for sample in Sample::all() {
        let state_dict = sample.folder("state", &sample.shapes("state_dict"), json!({}));
        let report = tenzr!("diff", sample.sound(), state_dict).json(0);
        assert!(items(&report["tensors"]).iter().all(|pair| pair["status"] == "equal"), "{}", sample.class);
    }
}

#[test]
fn tensors_come_in_the_order_of_execution() {
    for (class, wanted) in [
        (
            "Olmo2ForCausalLM",
            "embed_tokens q_proj v_proj o_proj post_attention gate_proj up_proj down_proj model.norm lm_head",
        ),
        (
            "MixtralForCausalLM",
            "input_layernorm o_proj moe.gate experts.0.w1 experts.0.w3 experts.0.w2 experts.1.w1 layers.1.",
        ),
        (
            "T5ForConditionalGeneration",
            "shared encoder.block encoder.final decoder.block SelfAttention EncDec Dense",
        ),
    ] {
        let checkpoint = open(&Sample::of(class).sound());
        let order = Description::of(&checkpoint).in_order(&checkpoint);
        let mut names = order.iter().map(|&entry| &checkpoint.entries[entry].name);
        for part in wanted.split(' ') {
            assert!(names.any(|name| name.contains(part)), "{class}: {part}");
        }
    }
}

#[test]
fn what_transformers_keeps_in_f32_is_not_rounded_unless_it_is_named() {
    let sample = Sample::of("Glm4MoeForCausalLM");
    let (folder, bias) = (sample.sound(), "model.layers.1.mlp.gate.e_score_correction_bias");
    let half = sample.scratch.path().join("half/");
    tenzr!("cast", folder, "--to", "BF16", "-o", half).out();
    let listed = tenzr!("ls", half).json(0);
    assert_eq!(
        [&row(&listed, "name", bias)["dtype"], &row(&listed, "name", "lm_head.weight")["dtype"]],
        ["F32", "BF16"]
    );

    let exact = sample.scratch.path().join("exact/");
    tenzr!("cast", folder, "--to", "F32", "-t", bias, "--scale", "6.9", "-o", exact).out();
    tenzr!("cast", exact, "--to", "BF16", "-t", bias, "-o", half, "--force").out();
    let report = tenzr!("diff", exact, half, "--rounding").json(1);
    assert!(row(&report, "a", bias)["note"].as_str().unwrap().contains("keeps this tensor in F32"));
}

#[test]
fn a_setting_counts_unless_it_is_known_to_be_idle() {
    for (class, settings, differing) in [
        (
            "Olmo2ForCausalLM",
            json!({"attention_dropout": 0.3, "initializer_range": 0.5, "pad_token_id": 2}),
            &[][..],
        ),
        ("Olmo2ForCausalLM", json!({"made_by": "me", "use_cache": false, "head_dim": 8}), &[]),
        ("Olmo2ForCausalLM", json!({"rms_norm_eps": 0.1}), &["attention.layer_norm_rms_epsilon"]),
        ("Olmo2ForCausalLM", json!({"rope_parameters": null, "rope_theta": 5e5}), &["rope.freq_base"]),
        ("GPT2ForSequenceClassification", json!({"pad_token_id": 2}), &["pad_token_id"]),
        ("GptOssForCausalLM", json!({"sliding_window": 4}), &["attention.sliding_window"]),
        ("Glm4MoeForCausalLM", json!({"routed_scaling_factor": 2.5}), &["routed_scaling_factor"]),
        ("T5ForConditionalGeneration", json!({"scale_decoder_outputs": false}), &["scale_decoder_outputs"]),
    ] {
        let sample = Sample::of(class);
        let report =
            tenzr!("diff", sample.sound(), sample.with(settings)).json(i32::from(!differing.is_empty()));
        assert_eq!(
            Vec::from_iter(items(&report["settings"]).iter().map(|row| &row["key"])),
            differing,
            "{class}"
        );
    }
}

#[test]
fn another_pooling_is_a_difference_and_another_spelling_of_it_is_none() {
    let sample = Sample::of("BertForMaskedLM");
    let pooled = |name: &str, pooling: Value| {
        let folder = sample.folder(name, &sample.shapes("saved"), json!({}));
        let modules = json!([{"path": "1_Pooling", "type": "sentence_transformers.models.Pooling"}]);
        fs::write(folder.join("modules.json"), modules.to_string()).unwrap();
        fs::create_dir_all(folder.join("1_Pooling")).unwrap();
        fs::write(folder.join("1_Pooling/config.json"), pooling.to_string()).unwrap();
        folder
    };
    let mean = pooled("a", json!({"pooling_mode_mean_tokens": true, "pooling_mode_cls_token": false}));
    tenzr!("diff", mean, pooled("b", json!({"pooling_mode": "mean"}))).exits(0);
    let report = tenzr!("diff", mean, pooled("b", json!({"pooling_mode_cls_token": true}))).json(1);
    assert_eq!(report["settings"], json!([{"key": "pooling_type", "a": "mean", "b": "cls"}]));
}

#[test]
fn two_models_differ_if_only_one_of_them_loads() {
    let sample = Sample::of("Olmo2ForCausalLM");
    let wrapped = sample.shapes("saved").into_iter().map(|(name, shape)| (format!("module.{name}"), shape));
    let wrapped = sample.folder("wrapped", &wrapped.collect(), json!({}));
    assert!(
        tenzr!("diff", sample.sound(), wrapped).exits(1).out.contains("every name starts with `module.`")
    );
    tenzr!("diff", sample.sound(), wrapped, "--tensors-only").exits(0);
}

#[test]
fn rows_that_are_permuted_by_head_are_named_so() {
    let sample = Sample::of("Olmo2ForCausalLM");
    let name = "model.layers.0.self_attn.q_proj.weight";
    let with_rows = |folder: &str, row_at: fn(usize) -> usize| {
        let folder = sample.folder(folder, &sample.shapes("saved"), json!({}));
        let value = |at: usize| ((row_at(at / 32) * 32 + at % 32) as f32).powi(2).sin();
        save(&folder.join("model.safetensors"), &[(name, &[32, 32], &Vec::from_iter((0..1024).map(value)))]);
        folder
    };
    // Each head has eight rows, and the halves of those take turns.
    let interleaved = with_rows("b", |row| row / 8 * 8 + row % 8 / 2 + row % 2 * 4);
    assert!(tenzr!("diff", with_rows("a", |row| row), interleaved).exits(1).out.contains("permuted by head"));
}

#[test]
fn experts_and_layers_are_held_to_their_counts() {
    let sample = Sample::of("MixtralForCausalLM");
    assert!(
        said_of(&sample.with(json!({"num_local_experts": 3})), 1)
            .contains("the settings give only 3 experts")
    );
    assert!(said_of(&sample.with(json!({"num_local_experts": 5})), 1).contains("expert 4 is missing"));
    assert!(said_of(&sample.with(json!({"num_hidden_layers": 2})), 1).contains("it also has layer 2"));
    assert!(said_of(&sample.with(json!({"num_hidden_layers": 4})), 1).contains("no tensors for layer 3"));
    assert!(
        said_of(&sample.with(json!({"num_hidden_layers": 1u64 << 40})), 1).contains("than any model has")
    );
}

#[test]
fn settings_that_promise_what_the_folder_lacks_are_warnings() {
    let sample = Sample::of("Gemma3ForCausalLM");
    for (settings, saying) in [
        (json!({"layer_types": ["full_attention"]}), "transformers refuses config.json"),
        (json!({"quantization_config": {"quant_method": "bitsandbytes"}}), "no tensor is quantized"),
        (json!({"mtp_num_hidden_layers": 1}), "multi-token prediction"),
    ] {
        let folder = sample.with(settings);
        assert!(said_of(&folder, 0).contains(saying), "{saying}");
        tenzr!("check", folder, "--strict").exits(1);
    }
    let folder = sample.sound();
    tenzr!("check", folder, "--strict").exits(0);
    fs::write(folder.join("adapter_config.json"), "{}").unwrap();
    assert!(said_of(&folder, 0).contains("applies that adapter"));
}

#[test]
fn an_adapter_whose_names_peft_would_not_find_is_an_error_and_a_difference() {
    let (sound, folder) = (samples().join("adapters/plain/adapter"), scratch());
    let compiled = folder.path().join("compiled/");
    tenzr!("edit", sound, "--rename", "^=_orig_mod.", "-o", compiled).out();
    assert!(said_of(&compiled, 1).contains("its name has `_orig_mod.`"));
    tenzr!("diff", sound, compiled).exits(1);
}

#[test]
fn a_projector_of_another_width_is_found_beside_its_model() {
    let (model, folder) = (samples().join("models/llama/converted.gguf"), scratch());
    let width = tenzr!("meta", model).json(0)["llama.embedding_length"].as_u64().unwrap();
    let (tensors, projector) = (folder.path().join("w.safetensors"), folder.path().join("mmproj.gguf"));
    save(&tensors, &[("mm.0.weight", &[1, 1], &[1.0])]);
    tenzr!("cast", tensors, "--to", "F32", "-o", projector).out();
    for (given, is_misfit) in [(width, false), (width + 1, true)] {
        tenzr!("edit", projector, "--set", format!("clip.vision.projection_dim:u32={given}"), "--in-place")
            .out();
        assert_eq!(tenzr!("check", model, projector).out().contains("another model's projector"), is_misfit);
    }
}

#[test]
fn a_model_outside_the_atlas_is_held_to_its_own_experts_and_says_what_went_unchecked() {
    let sample = Sample::of("MixtralForCausalLM");
    let novel = json!({"model_type": "novel", "architectures": ["NovelForCausalLM"]});
    let folder = sample.with(novel.clone());
    let unchecked = &tenzr!("check", folder).json(0)["models"][0]["unchecked"];
    assert_eq!(*unchecked, json!(["which tensors it needs, and their shapes (novel is not in the atlas)"]));
    assert!(said_of(&folder, 0).trim_end().ends_with("(novel is not in the atlas)"));
    tenzr!("check", folder, "--strict").exits(1);
    let mut explorer = Explorer::open(&[folder], 140, 24);
    explorer.press("4");
    explorer.shows("Not checked: which tensors it needs");

    let (mut shapes, lost) = (sample.shapes("saved"), "model.layers.1.block_sparse_moe.experts.2.w1.weight");
    shapes.remove(lost);
    assert!(said_of(&sample.folder("lost", &shapes, novel), 1).contains(lost));
}
