//! PyTorch files, NumPy archives and adapters. `files.rs` holds each sample to its library's values.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use tenzr_tui::checkpoint::all_models;

use crate::files::{codes, copy_folder, edit_json};
use crate::support::explorer::Explorer;
use crate::support::server::{Reply, Server};
use crate::support::{Case, items, row, samples, save, scratch, tenzr};

fn adapters() -> PathBuf {
    samples().join("adapters")
}

fn names(listing: &Value) -> Vec<&str> {
    items(&listing["tensors"]).iter().filter_map(|tensor| tensor["name"].as_str()).collect()
}

/// A file that holds the pickle with these instructions.
fn pickled(folder: &Path, instructions: &[u8]) -> PathBuf {
    let path = folder.join("m.pt");
    fs::write(&path, [b"\x80\x02", instructions, b"."].concat()).unwrap();
    path
}

#[test]
fn what_a_pickle_would_call_is_named_and_not_run() {
    let folder = scratch();
    let target = folder.path().join("was-run");
    let opens = format!("cio\nopen\n(V{}\nVw\ntR", target.display());
    // The result is thrown away, so only the instructions show the call.
    let path = pickled(folder.path(), format!("{opens}0}}").as_bytes());
    let report = tenzr!("check", path).json(0);
    assert_eq!(codes(&report), ["pickle-code"]);
    assert!(report["problems"][0]["message"].as_str().unwrap().contains("io.open"));
    // Python would make the call before it met the damage.
    tenzr!("ls", pickled(folder.path(), &[opens.as_bytes(), b"\xff"].concat())).refuses("io.open");
    assert!(!target.exists());
    assert!(codes(&tenzr!("ls", Case::named("files/pytorch-views").path).json(0)).is_empty());
}

#[test]
fn a_pickle_cannot_unfold_or_nest_without_bound() {
    let folder = scratch();
    // Each tuple holds the one before it twice, under 2⁶⁰ names in all.
    let doubling = [&b"}"[..], &b"2\x86".repeat(60)].concat();
    tenzr!("ls", pickled(folder.path(), &doubling)).refuses("unfold past the limit");
    let nested = [&b"}"[..], &b"\x85".repeat(100_000)].concat();
    tenzr!("ls", pickled(folder.path(), &nested)).refuses("nest deeper");
    tenzr!("ls", pickled(folder.path(), &b"N".repeat(1_100_000))).refuses("stack is past the limit");
    tenzr!("ls", pickled(folder.path(), b"\x8e\xff\xff\xff\xff\xff\xff\xff\xff")).refuses("truncated");
}

#[test]
fn a_view_cannot_reach_past_its_storage() {
    let (folder, case) = (scratch(), Case::named("files/pytorch-legacy"));
    let mut bytes = fs::read(&case.path).unwrap();
    // The first dimension of the first tensor's shape, (4, 5, 3).
    let at = bytes.windows(6).position(|window| window == b"K\x04K\x05K\x03").unwrap();
    bytes[at + 1] = 5;
    let path = folder.path().join("m.pt");
    fs::write(&path, bytes).unwrap();
    tenzr!("export", path, "-t", "plain").refuses("past the end of its storage");
    tenzr!("export", path, "-t", "stepped").out();
}

#[test]
fn tied_tensors_count_once_and_a_cast_keeps_every_value() {
    let (folder, case) = (scratch(), Case::named("files/pytorch-views"));
    let listing = tenzr!("ls", case.path).json(0);
    let elements: u64 =
        items(&listing["tensors"]).iter().filter_map(|tensor| tensor["elements"].as_u64()).sum();
    assert_eq!(listing["parameters"], elements - 60);
    let out = folder.path().join("out.safetensors");
    tenzr!("cast", case.path, "--to", "F32", "-o", out).out();
    for (name, wanted) in case.expected() {
        tenzr!("export", out, "-t", name).array().assert_matches(&wanted, 0.0, name);
    }
}

#[test]
fn a_trainers_files_are_not_the_model_but_open_by_name() {
    let folder = scratch();
    let state = Case::named("files/pytorch-protocol-3").path;
    for name in ["optimizer.pt", "rng_state_0.pth", "training_args.bin"] {
        fs::copy(&state, folder.path().join(name)).unwrap();
    }
    tenzr!("ls", folder.path()).refuses("holds no");
    fs::copy(Case::named("files/pytorch-views").path, folder.path().join("pytorch_model.bin")).unwrap();
    fs::write(folder.path().join("openvino_model.bin"), [1, 2, 3, 0, 0, 9, 9, 9, 9]).unwrap();
    assert_eq!(tenzr!("ls", folder.path()).json(0)["format"], "pytorch");
    save(&folder.path().join("model.safetensors"), &[("w", &[1], &[1.0])]);
    assert_eq!(names(&tenzr!("ls", folder.path()).json(0)), ["w"]);
    row(&tenzr!("ls", folder.path().join("optimizer.pt")).json(0), "name", "optimizer.state.0.exp_avg");
    let models = ["model.safetensors", "pytorch_model.bin"].map(|name| folder.path().join(name));
    assert_eq!(all_models(folder.path().as_os_str()).unwrap(), models);
}

#[test]
fn pytorch_shards_open_from_their_index() {
    let folder = scratch();
    let mut weight_map = serde_json::Map::new();
    let mut files = Vec::new();
    for (number, sample) in [(1, "files/pytorch-views"), (2, "files/pytorch-types")] {
        let (case, file) = (Case::named(sample), format!("pytorch_model-0000{number}-of-00002.bin"));
        fs::copy(&case.path, folder.path().join(&file)).unwrap();
        weight_map.extend(case.expected().into_iter().map(|(name, _)| (name.into(), json!(file))));
        files.push(folder.path().join(file));
    }
    let index = json!({ "weight_map": weight_map }).to_string();
    fs::write(folder.path().join("pytorch_model.bin.index.json"), index).unwrap();
    for path in [folder.path(), &files[1]] {
        assert_eq!(names(&tenzr!("ls", path).json(0)).len(), weight_map.len());
    }
    fs::remove_file(&files[0]).unwrap();
    assert!(codes(&tenzr!("ls", folder.path()).json(0)).contains(&"missing-shard"));
}

#[test]
fn archives_read_the_same_from_a_server() {
    let server = Server::start(|request| match fs::read(samples().join(format!("files{}", request.path))) {
        Ok(bytes) => Reply::ranged(request, &bytes),
        Err(_) => Reply::new(404, ""),
    });
    for name in ["pytorch-views/m.pt", "pytorch-legacy/m.pth", "pytorch-deflated/m.pt"] {
        let report =
            tenzr!("diff", samples().join("files/pytorch-views/m.pt"), format!("{}/{name}", server.url))
                .json(0);
        assert_eq!(items(&report["tensors"]).len(), 11, "{name}");
    }
}

#[test]
fn a_folder_or_an_index_of_npy_files_is_one_model() {
    let top = scratch();
    for (side, last) in [("a", 1.0), ("b", 2.0)] {
        let (model, folder) = (top.path().join(format!("{side}.safetensors")), top.path().join(side));
        save(&model, &[("q", &[2], &[1.0, 1.0]), ("r", &[2], &[1.0, last])]);
        fs::create_dir(&folder).unwrap();
        tenzr!("export", model, "--format", "npy", "-o", folder).out();
        let index = json!({ "weight_map": { "first": "q.npy", "second": "r.npy" } });
        fs::write(folder.join("arrays.json"), index.to_string()).unwrap();
    }
    for (file, [same, other]) in [("", ["q", "r"]), ("arrays.json", ["first", "second"])] {
        let report = tenzr!("diff", top.path().join("a").join(file), top.path().join("b").join(file)).json(1);
        assert_eq!(
            [same, other].map(|name| row(&report, "a", name)["status"].clone()),
            ["equal", "different"]
        );
    }
}

#[test]
fn a_cut_npz_is_not_written_as_if_it_were_whole() {
    let folder = scratch();
    let bytes = fs::read(Case::named("files/npz-stored").path).unwrap();
    let last = bytes.windows(4).rposition(|window| window == b"PK\x03\x04").unwrap();
    let path = folder.path().join("a.npz");
    fs::write(&path, &bytes[..last]).unwrap();
    tenzr!("export", path, "-t", "dtype:F32", "-o", folder.path().join("out.safetensors"))
        .refuses("cut short");
    tenzr!("export", path, "-t", "ids").out();
}

#[test]
fn a_large_deflated_array_is_read_anywhere_and_held_to_its_checksum() {
    const LEN: u32 = 9 << 20;
    let folder = scratch();
    let path = folder.path().join("a.npz");
    let mut archive = rawzip::ZipArchiveWriter::new(fs::File::create(&path).unwrap());
    let (mut member, config) =
        archive.new_file("big.npy").compression_method(rawzip::CompressionMethod::DEFLATE).start().unwrap();
    let mut data = config.wrap(flate2::write::DeflateEncoder::new(&mut member, flate2::Compression::fast()));
    data.write_all(&tenzr_tui::format::npy::header(tenzr_tui::dtype::DType::U32, &[LEN.into()])).unwrap();
    let values: Vec<u32> = (0..LEN).map(|at| at >> 10).collect();
    data.write_all(bytemuck::cast_slice(&values)).unwrap();
    let (encoder, descriptor) = data.finish().unwrap();
    encoder.finish().unwrap();
    member.finish(descriptor).unwrap();
    archive.finish().unwrap();

    assert_eq!(tenzr!("export", path, "--slice", "5242879:5242881").out(), "5119\n5120\n");
    assert_eq!(tenzr!("stats", path).json(0)["tensors"][0]["max"].as_f64(), Some(((LEN >> 10) - 1).into()));
    let mut bytes = fs::read(&path).unwrap();
    let checksum = bytes.windows(4).rposition(|window| window == b"PK\x01\x02").unwrap() + 16;
    bytes[checksum] ^= 1;
    fs::write(&path, bytes).unwrap();
    tenzr!("export", path, "--slice", "-1:").refuses("checksum");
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
    for (name, base) in [("experts", "experts/base"), ("vit", "vit/base"), ("classifier", "llama")] {
        let (folder, case) = (scratch(), adapters().join(name));
        let out = folder.path().join("out/");
        tenzr!("cast", adapters().join(base), "--lora", case.join("adapter"), "--to", "F32", "-o", out).out();
        tenzr!("diff", case.join("merged"), out, "--atol", "2e-6").exits(0);
        let [ours, theirs] = [&out, &case.join("merged")].map(|model| tenzr!("meta", model).json(0));
        for key in ["config.architectures", "config.id2label"] {
            assert_eq!(ours[key], theirs[key], "{name}: {key}");
        }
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
        (of("gpt_neox", "GPTNeoXForCausalLM"), "gpt_neox.embed_in", "embed_out.weight"),
    ] {
        adapting(config, layer);
        assert_eq!(tenzr!("export", base, "--lora", adapter, "-t", layer).out(), "31.0\n42.0\n");
        assert_eq!(tenzr!("export", base, "--lora", adapter, "-t", head).out(), "1.0\n2.0\n");
    }
    let unnamed = json!({ "model_type": "ctrl", "architectures": ["CTRLLMHeadModel"], "vocab_size": 2 });
    for (config, layer) in [
        (of("bert", "BertForMaskedLM"), "bert.embeddings.word_embeddings"),
        (of("t5", "T5EncoderModel"), "shared"),
        (unnamed, "transformer.w"),
    ] {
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
fn wrapped_modules_keep_their_names_and_a_masked_array_is_not_passed_over() {
    let folder = scratch();
    let masked = b"cnumpy.ma.core\n_mareconstruct\n)R";
    let fields = [&b"}(V_parameters\n}Vweight\n"[..], masked, b"sV_modules\n}u"].concat();
    let module = [&b"ctorch.nn.modules.linear\nLinear\n)\x81"[..], &fields, b"b"].concat();
    for (class, argument, name) in [
        (&b"ctorch._dynamo.eval_frame\nOptimizedModule\n"[..], &module, "_orig_mod.weight"),
        (b"ctorch.fx.graph_module\nreduce_graph_module\n", &fields, "weight"),
    ] {
        let path = pickled(folder.path(), &[class, argument, b"N\x86R"].concat());
        assert_eq!(names(&tenzr!("ls", path).json(0)), [name]);
        assert_eq!(tenzr!("diff", path, path).json(1)["tensors"][0]["status"], "unreadable");
    }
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
        (json!({ "target_parameters": ["gate_up_proj"], "peft_version": "0.18.1" }), "before 0.19"),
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

#[test]
fn a_changed_bit_in_an_archive_fails_its_checksum() {
    let (folder, case) = (scratch(), Case::named("files/pytorch-views"));
    let problems =
        |path: &Path| crate::exercise::open(path).unwrap().checksum_problems(&Default::default()).unwrap();
    assert!(problems(&case.path).is_empty());
    let offset = row(&tenzr!("ls", case.path).json(0), "name", "parameter")["offset"].as_u64().unwrap();
    let mut bytes = fs::read(&case.path).unwrap();
    bytes[offset as usize] ^= 1;
    let path = folder.path().join("m.pt");
    fs::write(&path, bytes).unwrap();
    assert!(problems(&path)[0].message.ends_with("spoils: parameter"));
}

#[test]
fn a_distributed_checkpoint_is_named_with_the_way_to_open_it() {
    let folder = scratch();
    fs::write(folder.path().join("__0_0.distcp"), b"PK").unwrap();
    tenzr!("ls", folder.path()).refuses("dcp_to_torch");
}
