//! Settings, vocabularies and conversion. The GGUFs of `samples/models` are those of llama.cpp's converter.

mod conversions;
mod loading;

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::support::{items, names_in, row, samples, save, scratch, tenzr};

const TOKENIZER_FILES: [&str; 3] = ["tokenizer.json", "tokenizer_config.json", "chat_template.jinja"];

/// A copy of a sample's folder, with a tokenizer, to change and to convert.
struct Model {
    scratch: tempfile::TempDir,
    folder: PathBuf,
    converted: PathBuf,
}

impl Model {
    fn named(name: &str) -> Self {
        let sample = samples().join("models").join(name);
        let scratch = scratch();
        let folder = scratch.path().join(name);
        fs::create_dir(&folder).unwrap();
        for file in names_in(&sample.join("hf")) {
            fs::copy(sample.join("hf").join(&file), folder.join(file)).unwrap();
        }
        if !folder.join("tokenizer_config.json").exists() {
            for file in TOKENIZER_FILES {
                fs::copy(samples().join("models/qwen2/hf").join(file), folder.join(file)).unwrap();
            }
        }
        Self { scratch, folder, converted: sample.join("converted.gguf") }
    }

    fn edited(self, file: &str, edit: impl FnOnce(&mut Value)) -> Self {
        let path = self.folder.join(file);
        let mut value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
        edit(&mut value);
        fs::write(path, value.to_string()).unwrap();
        self
    }

    /// With these settings in its `config.json`. Null removes one.
    fn with(self, settings: Value) -> Self {
        self.edited("config.json", |config| {
            for (key, value) in settings.as_object().unwrap() {
                config[key] = value.clone();
                if value.is_null() {
                    config.as_object_mut().unwrap().remove(key);
                }
            }
        })
    }

    /// With each tensor under the name that `rename` gives it, and without those that it gives none.
    fn renamed(self, rename: impl Fn(&str) -> Option<String>) -> Self {
        let path = self.folder.join("model.safetensors");
        let bytes = fs::read(&path).unwrap();
        let tensors = safetensors::SafeTensors::deserialize(&bytes).unwrap().tensors();
        let kept = tensors.into_iter().filter_map(|(name, view)| Some((rename(&name)?, view)));
        fs::write(path, safetensors::serialize(kept, None).unwrap()).unwrap();
        self
    }

    fn without(self, part: &str) -> Self {
        self.renamed(|name| (!name.contains(part)).then(|| name.into()))
    }

    fn out(&self) -> PathBuf {
        self.scratch.path().join("out.gguf")
    }

    #[track_caller]
    fn cast(&self) -> PathBuf {
        tenzr!("cast", self.folder, "--to", "F32", "-o", self.out(), "--force").exits(0);
        self.out()
    }

    #[track_caller]
    fn cast_keys(&self) -> Value {
        tenzr!("meta", self.cast()).json(0)
    }

    #[track_caller]
    fn is_refused(&self, saying: &str) {
        let message = tenzr!("cast", self.folder, "--to", "F32", "-o", self.out()).exits(2).err;
        assert!(message.contains(saying) && message.contains("--keep-names"), "{message}");
        assert!(!self.out().exists());
    }
}

/// The keys of the settings that differ. The tensors must not.
#[track_caller]
fn differences(a: &Path, b: &Path) -> Vec<String> {
    tenzr!("diff", a, b, "--tensors-only").exits(0);
    let output = tenzr!("diff", a, b, "--json").0.output().unwrap();
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    let rows = report["settings"].as_array().unwrap();
    assert_eq!(output.status.code(), Some(i32::from(!rows.is_empty())));
    rows.iter().map(|row| row["key"].as_str().unwrap().into()).collect()
}

/// The problems that have `code`, as one text.
fn problems(path: &Path, code: &str) -> String {
    let output = tenzr!("check", path, "--json").0.output().unwrap();
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    let found = items(&report["problems"]).iter().filter(|problem| problem["code"] == code);
    found.map(Value::to_string).collect()
}

#[track_caller]
fn assert_mismatch(path: &Path, saying: &str) {
    let found = problems(path, "model-mismatch");
    assert!(found.contains(saying), "{saying:?} is not in {found:?}");
}

/// A copy of a GGUF in which what follows the first `mark` starts with `new`, `skip` bytes on.
fn patched(model: &Model, mark: &str, skip: usize, new: &[u8]) -> PathBuf {
    let mut bytes = fs::read(&model.converted).unwrap();
    let at =
        bytes.windows(mark.len()).position(|window| window == mark.as_bytes()).unwrap() + mark.len() + skip;
    bytes[at..at + new.len()].copy_from_slice(new);
    fs::write(model.out(), bytes).unwrap();
    model.out()
}

/// The value follows its key and four bytes of type.
fn with_key(model: &Model, key: &str, value: [u8; 4]) -> PathBuf {
    patched(model, key, 4, &value)
}

#[test]
fn every_family_is_cast_as_the_converter_does_it() {
    for name in names_in(&samples().join("models")) {
        let model = Model::named(&name);
        let (ours, theirs) = (model.cast_keys(), tenzr!("meta", model.converted).json(0));
        for (key, value) in theirs.as_object().unwrap() {
            if !key.starts_with("general.") && value != "none" {
                assert_eq!(&ours[key], value, "{name}: {key}");
            }
        }
        let names = |path: &Path| {
            let listed = tenzr!("ls", path).json(0);
            let mut names: Vec<_> = items(&listed["tensors"])
                .iter()
                .map(|it| format!("{} {}", it["name"], it["shape"]))
                .collect();
            names.sort();
            names
        };
        assert_eq!(names(&model.out()), names(&model.converted), "{name}");
        // Only the factors of a rope are computed, and may be rounded otherwise.
        tenzr!("diff", model.out(), model.converted, "-t", "!rope_freqs", "--tensors-only").exits(0);
        assert_eq!(differences(&model.folder, &model.converted), [""; 0], "{name}");
        for path in [&model.folder, &model.converted, &model.out()] {
            assert_eq!(problems(path, "model-mismatch"), "", "{}", path.display());
        }
    }
}

#[test]
fn the_old_spelling_of_a_configuration_means_the_same() {
    let yarn = json!({"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64});
    let linear = json!({"rope_type": "linear", "factor": 8});
    let long = json!({"type": "su", "long_factor": [2, 3.5], "short_factor": [1, 1.5]});
    let cases = [
        ("qwen2", json!({"rope_theta": 1e6, "rope_scaling": yarn, "sliding_window": 64})),
        ("gemma3", json!({"rope_theta": 2e4, "rope_local_base_freq": 5e3, "rope_scaling": linear})),
        ("phi3", json!({"rope_scaling": long})),
        ("mixtral", json!({"rms_norm_eps": null, "num_experts_per_tok": null, "head_dim": null})),
    ];
    for (name, settings) in cases {
        let new = Model::named(name);
        let old =
            Model::named(name).with(json!({"rope_parameters": null, "layer_types": null})).with(settings);
        assert_eq!(differences(&old.folder, &new.folder), [""; 0], "{name}");
        assert_eq!(old.cast_keys(), new.cast_keys(), "{name}");
    }
}

#[test]
fn a_text_model_is_taken_from_within_a_multimodal_one() {
    let model = Model::named("gemma3")
        .edited("config.json", |config| {
            let class = ["Gemma3ForConditionalGeneration"];
            *config = json!({"model_type": "gemma3", "architectures": class, "text_config": config.take()});
        })
        .renamed(|name| Some(format!("language_model.{name}")));
    assert_eq!(differences(&model.cast(), &model.converted), [""; 0]);
}

#[test]
fn a_tied_model_gets_the_head_or_the_embedding_that_llama_cpp_needs() {
    let tied = json!({"tie_word_embeddings": true});
    let names = |model: Model| tenzr!("ls", model.cast()).out();
    assert!(
        names(Model::named("qwen2moe").with(tied.clone()).without("lm_head")).contains("\noutput.weight")
    );
    assert!(names(Model::named("qwen3").with(tied).without("embed_tokens")).contains("token_embd.weight"));
}

#[test]
fn what_llama_cpp_reads_as_f32_is_f32_under_an_adapter_too() {
    let model = Model::named("llama");
    let adapter = model.scratch.path().join("adapter");
    fs::create_dir(&adapter).unwrap();
    let config = json!({"peft_type": "LORA", "r": 1, "lora_alpha": 1, "modules_to_save": ["norm"]});
    fs::write(adapter.join("adapter_config.json"), config.to_string()).unwrap();
    let tensors: [(&str, &[usize], &[f32]); 3] = [
        ("base_model.model.lm_head.lora_A.weight", &[1, 8], &[0.5; 8]),
        ("base_model.model.lm_head.lora_B.weight", &[16, 1], &[0.5; 16]),
        ("base_model.model.model.norm.weight", &[8], &[1.25; 8]),
    ];
    save(&adapter.join("adapter_model.safetensors"), &tensors);
    tenzr!("cast", model.folder, "--lora", adapter, "--to", "F16", "-o", model.out(), "--force").exits(0);
    let listed = tenzr!("ls", model.out()).json(0);
    for name in ["output_norm.weight", "rope_freqs.weight"] {
        assert_eq!(row(&listed, "name", name)["dtype"], "F32", "{name}");
    }
}

#[test]
fn what_llama_cpp_could_not_load_is_refused() {
    let rope = |parameters: Value| json!({"rope_parameters": parameters});
    let cases = [
        ("llama", json!({"model_type": "olmo2", "architectures": ["Olmo2ForCausalLM"]}), "Olmo2ForCausalLM"),
        ("llama", json!({"architectures": ["LlamaForSequenceClassification"]}), "does not predict"),
        ("phi3", rope(json!({"rope_type": "longrope", "long_factor": [1]})), "long_factor"),
        ("qwen3", json!({"num_attention_heads": 0}), "head_count"),
        ("qwen3", json!({"num_hidden_layers": u64::MAX}), "block_count"),
        ("qwen3", json!({"rms_norm_eps": "small"}), "small"),
    ];
    for (name, settings, saying) in cases {
        Model::named(name).with(settings).is_refused(saying);
    }
    Model::named("mixtral").without("experts.1.w2").is_refused("expert 1 is missing");
    Model::named("qwen2moe").with(json!({"qkv_bias": false})).is_refused("_proj.bias");
    let extra = |name: &str| Some(name.replace("lm_head", "medusa"));
    Model::named("llama")
        .with(json!({"tie_word_embeddings": true}))
        .renamed(extra)
        .is_refused("medusa.weight");
}

#[test]
fn each_wrong_setting_of_a_gguf_is_one_row() {
    let model = Model::named("qwen2");
    let key = |key: &'static str, value| (key, key, 4, Vec::from(value));
    let cases = [
        key("attention.layer_norm_rms_epsilon", 1e-5_f32.to_le_bytes()),
        key("rope.freq_base", 1e4_f32.to_le_bytes()),
        key("rope.scaling.factor", 2_f32.to_le_bytes()),
        key("tokenizer.ggml.eos_token_id", 3_u32.to_le_bytes()),
        ("tokenizer.ggml.tokens", "<tool_", 0, b"CALL".into()),
        ("tokenizer.ggml.merges", "ab ", 0, b"b".into()),
        ("tokenizer.chat_template", "{{ message.", 0, b"C".into()),
    ];
    for (key, mark, skip, new) in cases {
        let wrong = patched(&model, mark, skip, &new);
        assert_eq!(differences(&model.folder, &wrong), [key]);
        assert_eq!(differences(&wrong, &model.converted), [key]);
    }
    let other_padding = with_key(&model, "tokenizer.ggml.padding_token_id", 3_u32.to_le_bytes());
    assert_eq!(differences(&model.folder, &other_padding), [""; 0]);
}

#[test]
fn a_scaling_that_a_gguf_lost_is_a_difference() {
    let llama =
        Model::named("llama").edited("config.json", |config| config["rope_parameters"]["factor"] = 2.into());
    assert_eq!(differences(&llama.folder, &llama.converted), ["rope_freqs"]);
    let qwen = Model::named("qwen3").with(json!({"rope_scaling": {"type": "linear", "factor": 2}}));
    assert_eq!(differences(&qwen.folder, &qwen.converted), ["rope.scaling.type"]);
}

#[test]
fn two_folders_differ_only_in_what_changes_the_model() {
    let unknown = json!({"model_type": "novel", "architectures": ["NovelForCausalLM"], "residual_scale": 1});
    let model = || Model::named("llama").with(unknown.clone());
    let inert = json!({"use_cache": false, "transformers_version": "1", "_name": "b"});
    assert_eq!(differences(&model().folder, &model().with(inert).folder), [""; 0]);
    let changed =
        model().with(json!({"residual_scale": 0.5, "rms_norm_eps": 1e-3, "attention_dropout": 0.5}));
    assert_eq!(
        differences(&model().folder, &changed.folder),
        ["attention.layer_norm_rms_epsilon", "attention_dropout", "residual_scale"]
    );

    let (plain, saved_on_windows) = (Model::named("llama"), Model::named("llama"));
    for file in ["config.json", "chat_template.jinja"] {
        let text = fs::read_to_string(plain.folder.join(file)).unwrap().replace('\n', "\r\n");
        fs::write(saved_on_windows.folder.join(file), format!("\u{feff}{text}")).unwrap();
    }
    assert_eq!(differences(&plain.folder, &saved_on_windows.folder), [""; 0]);
    fs::remove_file(plain.folder.join("chat_template.jinja")).unwrap();
    assert_eq!(differences(&plain.folder, &saved_on_windows.folder), ["tokenizer.chat_template"]);
}

#[test]
fn a_folder_is_held_to_its_configuration() {
    let llama = || Model::named("llama");
    assert_mismatch(&llama().without("lm_head").folder, "lm_head.weight");
    assert_mismatch(&llama().without("1.self_attn.k_proj").folder, "model.layers.1.self_attn.k_proj.weight");
    assert_mismatch(&llama().without("layers.0").folder, "no tensors for layer 0");
    assert_mismatch(&llama().with(json!({"num_hidden_layers": 1})).folder, "also has layer 1");
    assert_mismatch(&llama().with(json!({"vocab_size": 20})).folder, "embed_tokens");
    assert_mismatch(&llama().with(json!({"eos_token_id": [2, 16]})).folder, "eos_token_id is 16");
    assert_mismatch(&llama().with(json!({"attention_bias": true})).folder, "q_proj.bias");
    assert_mismatch(&llama().renamed(|name| Some(format!("_orig_mod.{name}"))).folder, "_orig_mod");
    assert_mismatch(&Model::named("mixtral").without("experts.2").folder, "expert 2 is missing");
    let unresized =
        llama().edited("tokenizer.json", |tokenizer| tokenizer["added_tokens"][2]["id"] = 16.into());
    assert_mismatch(&unresized.folder, "<tool_call>");
}

#[test]
fn an_unknown_family_is_held_only_to_what_is_certain() {
    let novel =
        || Model::named("llama").with(json!({"model_type": "novel", "architectures": ["NovelForCausalLM"]}));
    let hybrid = novel().without("0.self_attn").with(json!({"intermediate_size": 1}));
    assert_eq!(problems(&hybrid.folder, "model-mismatch"), "");
    assert_mismatch(&novel().without("layers.1").folder, "no tensors for layer 1");
    assert_mismatch(&novel().with(json!({"vocab_size": 20})).folder, "16 rows");

    let part = Model::named("llama").without("layers");
    fs::rename(part.folder.join("model.safetensors"), part.folder.join("ends.safetensors")).unwrap();
    assert_eq!(problems(&part.folder.join("ends.safetensors"), "model-mismatch"), "");
}

#[test]
fn a_gguf_is_held_to_its_header() {
    let model = Model::named("qwen2");
    assert_mismatch(&with_key(&model, "block_count", 3_u32.to_le_bytes()), "no tensors for layer 2");
    assert_mismatch(&with_key(&model, "block_count", u32::MAX.to_le_bytes()), "no tensors for layer 2");
    assert_mismatch(&with_key(&model, ".embedding_length", 16_u32.to_le_bytes()), "token_embd.weight");
    assert_mismatch(&with_key(&model, "eos_token_id", 16_u32.to_le_bytes()), "eos_token_id is 16");
    assert_mismatch(&patched(&model, "blk.1.ffn_u", 0, b"q"), "blk.1.ffn_up.weight");
}

#[test]
fn a_side_file_that_is_cut_short_is_a_problem() {
    for (name, file) in
        [("qwen2", "config.json"), ("qwen2", "tokenizer.json"), ("mistral", "tokenizer.model")]
    {
        let model = Model::named(name);
        let bytes = fs::read(model.folder.join(file)).unwrap();
        fs::write(model.folder.join(file), &bytes[..bytes.len() / 2]).unwrap();
        assert!(
            problems(&model.folder, "bad-config")
                .contains(&format!("{file} cannot be parsed: it is cut short"))
        );
        tenzr!("check", model.folder).exits(1);
        model.is_refused(file);
    }
}

#[test]
fn a_template_without_its_end_is_a_problem_in_either_format() {
    let model = Model::named("qwen2");
    fs::write(model.folder.join("chat_template.jinja"), "{% for message in messages %}").unwrap();
    for path in [&model.folder, &model.cast()] {
        assert!(problems(path, "bad-config").contains("cannot be parsed"));
    }
}

#[test]
fn meta_shows_the_side_files_and_glosses_ids() {
    let model = Model::named("qwen2");
    let config = fs::read_to_string(model.folder.join("config.json")).unwrap();
    fs::write(model.folder.join("config.json"), config.replacen('{', r#"{"limit": [0, Infinity],"#, 1))
        .unwrap();
    assert_eq!(problems(&model.folder, "bad-config"), "");
    let line = |path: &Path, key: &str| {
        let table = tenzr!("meta", path).out();
        table.lines().find(|line| line.starts_with(key)).unwrap().to_string()
    };
    assert!(line(&model.folder, "config.limit").ends_with("[0,Infinity]"));
    for path in [&model.folder, &model.converted] {
        assert!(line(path, "tokenizer.ggml.eos_token_id").ends_with(r#"7  "<|endoftext|>""#));
        assert!(tenzr!("meta", path, "tokenizer.chat_template").out().starts_with("{% for message"));
    }
    assert!(line(&model.folder, "config.rope_parameters.rope_type").ends_with("yarn"));
    assert_eq!(tenzr!("meta", model.folder).json(0)["config.rope_parameters"]["rope_type"], "yarn");
    assert!(line(&model.converted, "general.file_type").ends_with("0  F32"));
    assert_eq!(tenzr!("meta", model.folder, "config.rope_parameters.rope_type").out(), "yarn");
}

#[test]
fn a_gguf_of_an_unknown_architecture_is_held_only_to_what_is_certain() {
    let model = Model::named("qwen2");
    let with_layers = |count: u32| {
        let mut bytes = fs::read(with_key(&model, "block_count", count.to_le_bytes())).unwrap();
        while let Some(at) = bytes.windows(5).position(|window| window == b"qwen2") {
            bytes[at..at + 5].copy_from_slice(b"novel");
        }
        fs::write(model.out(), bytes).unwrap();
        model.out()
    };
    assert_eq!(problems(&with_layers(2), "model-mismatch"), "");
    assert_eq!(problems(&with_layers(6), "model-mismatch"), "", "it may go through its layers three times");
    assert_mismatch(&with_layers(3), "no tensors for layer 2");
    assert_mismatch(&with_layers(1), "also has layer 1");
}
