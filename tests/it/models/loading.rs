//! Models that look sound and that their loader refuses, or loads as another model. Each case was tried in
//! transformers 5 or llama.cpp.

use std::fs;
use std::path::PathBuf;

use serde_json::json;

use super::{Model, assert_mismatch, differences, patched, problems, with_key};
use crate::support::{scratch, tenzr};

/// The converter's GGUF of `model` after an edit with these `arguments`.
fn edited(model: &Model, arguments: &[&str]) -> PathBuf {
    let mut edit = tenzr!("edit", model.converted, "-o", model.out(), "--force");
    edit.0.args(arguments);
    edit.exits(0);
    model.out()
}

#[test]
fn a_gguf_needs_the_keys_and_types_that_llama_cpp_reads() {
    let model = Model::named("qwen2");
    for (arguments, saying) in [
        (&["--unset", "tokenizer.ggml.merges"][..], "lacks the key tokenizer.ggml.merges"),
        (&["--unset", "tokenizer.ggml.model"], "lacks the key tokenizer.ggml.model"),
        (&["--unset", "tokenizer.ggml.tokens"], "lacks the key tokenizer.ggml.tokens"),
        (&["--unset", "qwen2.attention.layer_norm_rms_epsilon"], "layer_norm_rms_epsilon"),
        (&["--set", "qwen2.rope.scaling.attn_factor:u32=4"], "is u32, and llama.cpp needs f32"),
        (&["--set", "qwen2.attention.causal:string=no"], "is string, and llama.cpp needs bool"),
        (&["--set", "qwen2.expert_used_count=2"], "uses 2 of 0 experts"),
    ] {
        assert_mismatch(&edited(&model, arguments), saying);
    }
    for (arguments, saying) in [
        (&["--set", "tokenizer.ggml.pre=qwen-2"][..], "`qwen-2`"),
        (&["--set", "tokenizer.ggml.model=bpe"], "`bpe`"),
        (&["--rename", r"blk.0.attn_q.bias=blk.0.extra.bias"], "blk.0.extra.bias"),
    ] {
        assert!(problems(&edited(&model, arguments), "unloadable").contains(saying), "{saying}");
    }
    let llama = Model::named("llama");
    assert_mismatch(&with_key(&llama, "llama.rope.dimension_count", 2u32.to_le_bytes()), "must turn all");
}

#[test]
fn a_token_twice_is_a_mismatch() {
    let model = Model::named("mistral");
    let mark = "<0x41>";
    // The next token is `<0x42>`, after eight bytes of length.
    assert_mismatch(&patched(&model, mark, 8, mark.as_bytes()), "repeats `<0x41>`");
}

#[test]
fn a_new_key_that_llama_cpp_knows_gets_its_type() {
    let model = Model::named("qwen2");
    let out = edited(&model, &["--set", "qwen2.rope.scaling.attn_factor=4", "--set", "my.factor=4"]);
    let keys = tenzr!("meta", out).json(0);
    assert_eq!([&keys["qwen2.rope.scaling.attn_factor"], &keys["my.factor"]], [&json!(4.0), &json!("4")]);
    assert_eq!(problems(&out, "model-mismatch"), "");
}

#[test]
fn types_on_which_ggml_aborts_are_found_and_not_written_unasked() {
    let model = Model::named("qwen2");
    tenzr!("cast", model.converted, "--to", "F64", "-o", model.out()).refuses("cannot run F64");
    let asked = tenzr!("cast", model.converted, "--to", "*norm*=F16", "-o", model.out()).out();
    assert!(asked.contains("llama.cpp aborts"), "{asked}");
    assert_mismatch(&model.out(), "not F32");
    let caveats = tenzr!("diff", model.converted, model.out(), "--rounding").json(1)["caveats"].to_string();
    assert!(caveats.contains("out.gguf may not load"), "{caveats}");

    let alike = model.scratch.path().join("alike.gguf");
    tenzr!("cast", model.converted, "--like", model.out(), "-o", alike).out();
    assert_eq!(problems(&alike, "model-mismatch"), "");
}

#[test]
fn a_folder_needs_names_and_settings_that_transformers_accepts() {
    let qwen = || Model::named("qwen2");
    assert_mismatch(
        &qwen().renamed(|name| Some(format!("base_model.model.{name}"))).folder,
        "base_model.model.",
    );
    assert_mismatch(
        &qwen().renamed(|name| Some(name.replace("model.", "model._orig_mod."))).folder,
        "_orig_mod.",
    );
    for (settings, saying) in [
        (json!({ "model_type": null }), "model_type"),
        (json!({ "hidden_act": "swiglu" }), "does not accept that `hidden_act` is"),
        (json!({ "rms_norm_eps": "1e-5" }), "must be a number"),
        (json!({ "dtype": "fp16" }), "PyTorch has no type of that name"),
        (json!({ "max_position_embeddings": 64.0 }), "must be a whole number"),
        (json!({ "rope_parameters": { "rope_type": "ntk", "factor": 2.0 } }), "no kind of rope scaling"),
        (json!({ "rope_parameters": { "rope_type": "linear" } }), "has no `factor`"),
    ] {
        assert!(problems(&qwen().with(settings).folder, "unloadable").contains(saying), "{saying}");
    }
    let marked = qwen();
    let config = marked.folder.join("config.json");
    fs::write(&config, format!("\u{feff}{}", fs::read_to_string(&config).unwrap())).unwrap();
    assert!(problems(&marked.folder, "unloadable").contains("byte order mark"));
    assert_eq!(problems(&qwen().folder, "unloadable"), "");
}

fn generating_with(settings: serde_json::Value) -> Model {
    let model = Model::named("qwen2");
    fs::write(model.folder.join("generation_config.json"), settings.to_string()).unwrap();
    model
}

#[test]
fn defaults_for_generating_that_transformers_refuses_are_found() {
    let sound = generating_with(json!({ "max_new_tokens": 9, "num_return_sequences": 2, "do_sample": true }));
    assert_eq!(problems(&sound.folder, "unloadable"), "");
    for (settings, saying) in [
        (json!({ "max_new_tokens": -1 }), "`max_new_tokens` is -1"),
        (json!({ "num_return_sequences": 2 }), "`num_return_sequences` is 2"),
        (json!({ "cache_implementation": "fast" }), "`cache_implementation` is"),
    ] {
        let refused = generating_with(settings);
        assert!(problems(&refused.folder, "unloadable").contains(saying), "{saying}");
        let said = tenzr!("diff", sound.folder, refused.folder).out();
        assert!(said.contains("transformers refuses generation_config.json"), "{said}");
    }
}

#[test]
fn other_defaults_for_generating_and_padding_are_listed_as_metadata() {
    let plain = generating_with(json!({ "repetition_penalty": 1.0 }));
    let changed = generating_with(json!({ "repetition_penalty": 1.3 }))
        .edited("tokenizer_config.json", |config| config["padding_side"] = "middle".into());
    let report = tenzr!("diff", plain.folder, changed.folder).json(0);
    let keys = report["metadata"].as_array().unwrap().iter().map(|row| row["key"].as_str().unwrap());
    assert_eq!(
        keys.collect::<Vec<_>>(),
        ["generation_config.repetition_penalty", "tokenizer_config.padding_side"]
    );
}

#[test]
fn a_lost_vocabulary_is_named_as_not_checked_and_not_compared() {
    let (whole, lacking) = (Model::named("qwen2"), Model::named("qwen2"));
    fs::remove_file(lacking.folder.join("tokenizer.json")).unwrap();
    let said = tenzr!("check", lacking.folder, "--strict").exits(1).out;
    assert!(said.contains("not checked: the tokenizer"), "{said}");
    let said = tenzr!("diff", whole.folder, lacking.folder).out();
    assert!(said.starts_with("The weights are equal"), "{said}");
}

#[test]
fn the_file_that_a_config_names_must_be_there() {
    let named = Model::named("qwen2").with(json!({ "transformers_weights": "weights.safetensors" }));
    assert_mismatch(&named.folder, "which is not in the folder");
    fs::copy(named.folder.join("model.safetensors"), named.folder.join("weights.safetensors")).unwrap();
    assert!(problems(&named.folder.join("model.safetensors"), "unloadable").contains("not these weights"));

    let out = named.scratch.path().join("out/");
    tenzr!("cast", named.folder.join("weights.safetensors"), "--to", "F16", "-o", out).exits(0);
    assert!(!fs::read_to_string(out.join("config.json")).unwrap().contains("transformers_weights"));
}

#[test]
fn an_unknown_family_needs_its_embedding_and_its_width() {
    let unknown = || {
        let settings =
            json!({ "model_type": "new", "architectures": ["NewForCausalLM"], "tie_word_embeddings": false });
        Model::named("llama").with(settings)
    };
    assert_mismatch(&unknown().without("embed_tokens").folder, "no embedding");
    assert_mismatch(&unknown().with(json!({ "hidden_size": 1000 })).folder, "a width of 1000");
}

#[test]
fn a_single_file_wins_over_an_index_beside_it() {
    let (new, folder) = (Model::named("qwen2"), scratch());
    let both = folder.path().join("both/");
    tenzr!("cast", new.folder, "--to", "F8_E4M3", "--shard-size", "2K", "-o", both).out();
    fs::copy(new.folder.join("model.safetensors"), both.join("model.safetensors")).unwrap();
    let printed = tenzr!("diff", new.folder, both, "--tensors-only").exits(0);
    assert!(printed.err.contains("as transformers does"), "{}", printed.err);
    tenzr!("diff", new.folder, both.join("model.safetensors.index.json"), "--tensors-only").exits(1);
}

#[test]
fn settings_that_one_side_leaves_unsaid_are_compared_or_named() {
    let plain = Model::named("qwen2");
    let both_ways = Model::named("qwen2").with(json!({ "is_causal": false }));
    assert_eq!(differences(&plain.folder, &both_ways.folder), ["attention.causal"]);
    assert_eq!(differences(&both_ways.folder, &plain.converted), ["attention.causal"]);
    assert_eq!(both_ways.cast_keys()["qwen2.attention.causal"], false);

    let [tied, untied] =
        [true, false].map(|it| Model::named("gpt2").with(json!({ "tie_word_embeddings": it })));
    assert_eq!(differences(&tied.folder, &untied.folder), ["tie_word_embeddings"]);

    let unknown = || Model::named("llama").with(json!({ "model_type": "new" }));
    let said = tenzr!("diff", unknown().folder, unknown().with(json!({ "rms_norm_eps": null })).folder).out();
    assert!(said.starts_with("The weights are equal") && said.contains("layer_norm_rms_epsilon"), "{said}");
}

#[test]
fn the_base_of_the_rope_is_set_where_transformers_reads_it() {
    let model = Model::named("qwen2");
    tenzr!("edit", model.folder, "--set", "config.rope_theta=500000", "--in-place").out();
    assert_eq!(tenzr!("meta", model.folder, "config.rope_parameters.rope_theta").out().trim(), "500000.0");
}
