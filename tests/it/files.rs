//! Sharded, odd, damaged and packed files.

use std::fs;
use std::io::{Seek, SeekFrom, Write};

use std::path::Path;

use safetensors::Dtype;
use safetensors::tensor::TensorView;
use serde_json::{Value, json};
use tenzr_tui::checkpoint::all_models;

use crate::support::{Case, items, names_in, row, samples, save, save_sparse, scratch, tenzr};

pub fn codes(report: &Value) -> Vec<&str> {
    items(&report["problems"]).iter().filter_map(|problem| problem["code"].as_str()).collect()
}

pub fn copy_folder(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for name in names_in(from) {
        fs::copy(from.join(&name), to.join(&name)).unwrap();
    }
}

/// Sets keys of the object at `pointer` in a JSON file.
pub fn edit_json(path: &Path, pointer: &str, settings: Value) {
    let mut config: Value = serde_json::from_slice(&fs::read(path).unwrap()).unwrap();
    for (key, value) in settings.as_object().unwrap() {
        config.pointer_mut(pointer).unwrap()[key] = value.clone();
    }
    fs::write(path, config.to_string()).unwrap();
}

/// A model of tensors of any type, given as bytes.
fn save_model(folder: &Path, config: Value, tensors: &[(&str, Dtype, &[usize], &[u8])]) {
    let views = tensors
        .iter()
        .map(|&(name, dtype, shape, bytes)| (name, TensorView::new(dtype, shape.into(), bytes).unwrap()));
    fs::write(folder.join("model.safetensors"), safetensors::serialize(views, None).unwrap()).unwrap();
    fs::write(folder.join("config.json"), config.to_string()).unwrap();
}

#[track_caller]
fn assert_not_decoded(model: &Path, saying: &str) {
    let listing = tenzr!("ls", model).json(0);
    assert!(codes(&listing).contains(&"packed-layout"), "{saying}");
    assert!(items(&listing["tensors"]).iter().all(|tensor| tensor["parts"].is_null()), "{saying}");
    tenzr!("cast", model, "--to", "BF16").would_refuse(saying);
}

fn check(case: &Case) {
    let (spec, what) = (&case.spec, case.folder.display());
    if let Some(refusal) = spec["refused"].as_str() {
        let message = tenzr!("ls", case.path).exits(2).err.replace(&*case.folder.to_string_lossy(), "");
        return assert!(
            regex::Regex::new(&format!("(?i){refusal}")).unwrap().is_match(&message),
            "{what}: {message}"
        );
    }
    let listing = tenzr!("ls", case.path).json(0);
    let problems = items(&listing["problems"]);
    for code in items(&spec["problems"]) {
        assert!(problems.iter().any(|problem| problem["code"] == *code), "{what} lacks {code}");
    }
    assert!(
        spec["problems"].is_array() || problems.iter().all(|problem| problem["severity"] != "error"),
        "{what}"
    );
    assert!(spec["count"].is_null() || spec["count"] == items(&listing["tensors"]).len(), "{what}");
    assert!(!tenzr!("ls", case.path).out().contains(['\x1b', '\x07']), "{what}");
    for (name, wanted) in case.expected() {
        let tolerance = spec["tolerance"].as_f64().unwrap_or(0.0);
        tenzr!("export", case.path, "-t", name).array().assert_matches(
            &wanted,
            tolerance,
            &format!("{what}: {name}"),
        );
    }
    for name in items(&spec["unreadable"]).iter().filter_map(|name| name.as_str()) {
        row(&listing, "name", name);
        assert_eq!(tenzr!("export", case.path, "-t", name).exits(2).out, "", "{what}");
    }
    for (key, wanted) in spec["meta"].as_object().into_iter().flatten() {
        assert_eq!(tenzr!("meta", case.path).json(0)[key], *wanted, "{what}");
    }
    for finding in items(&spec["findings"]) {
        let is_it = |problem: &serde_json::Value| {
            finding.as_object().unwrap().iter().all(|(key, value)| problem[key] == *value)
        };
        assert!(
            items(&tenzr!("check", case.path).json(1)["problems"]).iter().any(is_it),
            "{what} misses {finding}"
        );
    }
}

#[test]
fn odd_and_damaged_files_open_as_far_as_they_can() {
    for case in Case::all("files") {
        check(&case);
    }
}

#[test]
fn packed_weights_read_as_their_own_libraries_read_them() {
    for case in Case::all("packed") {
        check(&case);
    }
}

#[test]
fn a_packed_weight_is_exported_with_its_parts_and_cast_without_them() {
    let (case, folder) = (Case::named("packed/gptq-4bit"), scratch());
    let (name, wanted) = case.expected().remove(0);
    let [kept, plain] = ["kept.safetensors", "plain.safetensors"].map(|name| folder.path().join(name));
    tenzr!("export", case.path, "-t", name, "-o", kept).out();
    assert!(tenzr!("ls", kept, "--raw").out().contains("down_proj.qweight"));
    tenzr!("cast", case.path, "--to", "F32", "-o", plain).out();
    assert!(!tenzr!("ls", plain, "--raw").out().contains("qweight"));
    tenzr!("export", plain, "-t", name).array().assert_matches(&wanted, 1e-6, name);
}

#[test]
fn any_shard_the_index_or_a_glob_opens_the_whole_model() {
    let folder = samples().join("files/shards");
    let whole = tenzr!("ls", folder).json(0);
    let files: Vec<_> = names_in(&folder)
        .into_iter()
        .filter(|name| name.starts_with("model"))
        .map(|name| folder.join(name))
        .collect();
    for file in &files {
        assert_eq!(tenzr!("ls", file).json(0), whole);
    }
    assert_eq!(tenzr!("ls", files[0], files[1], files[2]).json(0), whole);
}

#[test]
fn a_folder_of_several_models_lists_them() {
    tenzr!("ls", samples().join("convert/llama")).refuses("bad.gguf");
}

#[test]
fn a_pipeline_is_one_model_with_a_prefix_for_each_stage() {
    let folder = scratch();
    fs::write(folder.path().join("model_index.json"), "{}").unwrap();
    for stage in ["unet", "vae"] {
        fs::create_dir(folder.path().join(stage)).unwrap();
        save(&folder.path().join(stage).join("diffusion_pytorch_model.safetensors"), &[("w", &[1], &[1.0])]);
    }
    assert_eq!(
        row(&tenzr!("ls", folder.path()).json(0), "name", "vae.w")["file"],
        "vae/diffusion_pytorch_model.safetensors"
    );
}

#[test]
fn an_index_cannot_reach_outside_its_folder() {
    let top = scratch();
    save(&top.path().join("secret.safetensors"), &[("w", &[1], &[1.0])]);
    let index = top.path().join("model/model.safetensors.index.json");
    fs::create_dir(index.parent().unwrap()).unwrap();
    for file in ["../secret.safetensors".into(), top.path().join("secret.safetensors")] {
        fs::write(&index, json!({ "weight_map": { "w": file } }).to_string()).unwrap();
        tenzr!("ls", index).refuses("not inside");
    }
}

#[test]
#[cfg(unix)]
fn elements_past_two_to_the_32_are_indexed_in_a_sparse_200_gb_file() {
    let (folder, rows, columns) = (scratch(), 500_000u64, 100_000u64);
    let path = folder.path().join("m.safetensors");
    let header =
        json!({ "w": { "dtype": "F32", "shape": [rows, columns], "data_offsets": [0, rows * columns * 4] } });
    let start = save_sparse(&path, &header, rows * columns * 4);
    let mut file = fs::File::options().write(true).open(&path).unwrap();
    file.seek(SeekFrom::Start(start + (499_999 * columns + 7) * 4)).unwrap();
    file.write_all(&2.5f32.to_le_bytes()).unwrap();
    assert_eq!(tenzr!("ls", path).json(0)["parameters"], rows * columns);
    assert_eq!(tenzr!("export", path, "--slice", "-1,6:9").out(), "0.0\n2.5\n0.0\n");
}

#[test]
fn a_header_that_claims_more_than_its_file_holds_is_refused() {
    let folder = scratch();
    let path = folder.path().join("m.gguf");
    for counts in [[1u64 << 60, 0], [0, 1 << 60]] {
        fs::write(&path, [&b"GGUF\x03\0\0\0"[..], bytemuck::cast_slice(&counts)].concat()).unwrap();
        tenzr!("ls", path).refuses("m.gguf");
    }
}

#[test]
fn check_lists_zero_rows_and_passes_a_sound_model() {
    let folder = scratch();
    let path = folder.path().join("m.safetensors");
    save(&path, &[("w", &[3, 2], &[1.0, 0.0, 0.0, 0.0, 0.0, 2.0])]);
    let problem = &tenzr!("check", path).json(0)["problems"][0];
    assert_eq!((&problem["code"], &problem["rows"]), (&json!("zero-rows"), &json!([1])));
}

#[test]
fn without_a_terminal_a_path_is_listed() {
    assert!(tenzr!(samples().join("convert/llama/good.gguf")).out().contains("blk.1.ffn_up.weight"));
}

#[test]
fn every_packed_export_stands_without_its_config() {
    let folder = scratch();
    let out = folder.path().join("out.safetensors");
    for case in Case::all("packed") {
        tenzr!("export", case.path, "-o", out, "--force").out();
        tenzr!("diff", case.path, out).out();
    }
    tenzr!("cast", out, "--to", "F32", "-o", folder.path().join("plain.safetensors")).out();
    assert!(!tenzr!("meta", folder.path().join("plain.safetensors")).out().contains("quantization"));
}

#[test]
fn codes_of_an_unknown_layout_are_not_cast_as_if_they_were_weights() {
    let folder = scratch();
    let path = folder.path().join("m.safetensors");
    fs::copy(samples().join("packed/fp8-block/model.safetensors"), &path).unwrap();
    tenzr!("cast", path, "--to", "BF16").would_refuse("--raw");
    assert!(tenzr!("export", path, "-t", "*.weight").exits(0).err.contains("packed"));
}

#[test]
fn settings_that_are_unknown_or_that_the_data_contradicts_stop_decoding() {
    let online = json!({ "config_groups": { "v": { "apply": [{ "location": "input" }] } } });
    let group = |size: u32| (size.to_string(), json!({ "weights": { "group_size": size } }));
    let endless_groups: serde_json::Map<_, _> = (0..300).map(group).collect();
    for (sample, settings, saying) in [
        ("fp8-block", json!({ "quant_method": "next_year" }), "next_year"),
        ("ct-pack4-sym", json!({ "config_groups": endless_groups }), "limit of 256 kinds"),
        ("ct-pack4-sym", json!({ "transform_config": online }), "rotated"),
        ("ct-pack4-sym", json!({ "format": "marlin-24" }), "marlin-24"),
        ("gptq-4bit", json!({ "sym": true }), "symmetric"),
        ("gptq-4bit", json!({ "bits": 8 }), "4 bits"),
        ("gptq-4bit", json!({ "quant_method": "awq" }), "GPTQ or AWQ"),
        ("autoround-2bit", json!({ "packing_format": "llm_compressor" }), "llm_compressor"),
    ] {
        let folder = scratch();
        copy_folder(&Case::named(&format!("packed/{sample}")).folder, folder.path());
        edit_json(&folder.path().join("config.json"), "/quantization_config", settings);
        assert_not_decoded(folder.path(), saying);
    }
}

const TWO: &[u8] = &2f32.to_le_bytes();
/// 1 and 2 in F8_E4M3.
const CODES: (&str, Dtype, &[usize], &[u8]) = ("l.weight", Dtype::F8_E4M3, &[1, 2], &[0x38, 0x40]);
const SCALE: (&str, Dtype, &[usize], &[u8]) = ("l.weight_scale", Dtype::F32, &[], TWO);

#[test]
fn a_layer_is_decoded_only_if_all_of_its_tensors_are_accounted_for() {
    let folder = scratch();
    let gain = ("l.weight_gain", Dtype::F32, &[][..], TWO);
    let fp8 = json!({ "quantization_config": { "quant_method": "fp8" } });
    for (config, tensors, saying) in [
        (json!({}), &[CODES, SCALE, gain][..], "weight_gain"),
        (json!({}), &[CODES, gain], "weight_gain"),
        (fp8, &[CODES], "no scale"),
        (json!({}), &[("l.weight._data", CODES.1, CODES.2, CODES.3)], "optimum-quanto"),
        (json!({}), &[("l.W_q", Dtype::U8, CODES.2, CODES.3)], "HQQ"),
    ] {
        save_model(folder.path(), config, tensors);
        assert_not_decoded(folder.path(), saying);
    }
    save_model(folder.path(), json!({}), &[CODES, ("l.bias", Dtype::F32, &[1], TWO)]);
    assert!(codes(&tenzr!("ls", folder.path()).json(0)).is_empty());
}

#[test]
fn the_zeros_of_symmetric_gptq_give_away_a_wrong_version() {
    let folder = scratch();
    let tensors = [
        ("l.qweight", Dtype::I32, &[1, 8][..], &[0x99; 32][..]),
        ("l.qzeros", Dtype::I32, &[1, 1], &[0x88; 4]),
        ("l.scales", Dtype::F32, &[1, 8], &TWO.repeat(8)),
    ];
    let config = |format| json!({ "quantization_config": { "quant_method": "gptq", "sym": true, "checkpoint_format": format } });
    save_model(folder.path(), config("gptq"), &tensors);
    assert_not_decoded(folder.path(), "other version");
    save_model(folder.path(), config("gptq_v2"), &tensors);
    assert_eq!(tenzr!("export", folder.path(), "--slice", "0,0").out(), "2.0\n");
}

#[test]
fn a_scale_of_activations_is_compared_and_goes_when_the_weight_is_unpacked() {
    let [a, b] = [scratch(), scratch()];
    for (folder, value) in [(&a, 150f32), (&b, f32::NAN)] {
        save_model(
            folder.path(),
            json!({}),
            &[CODES, SCALE, ("l.input_scale", Dtype::F32, &[], &value.to_le_bytes())],
        );
    }
    assert_eq!(row(&tenzr!("diff", a.path(), b.path()).json(1), "a", "l.input_scale")["status"], "different");
    assert!(tenzr!("check", b.path()).exits(1).out.contains("input_scale"));
    let out = b.path().join("plain/");
    tenzr!("cast", a.path(), "--to", "F32", "-o", out).out();
    assert_eq!(tenzr!("export", out).out(), "2.0\n4.0\n");
}

#[test]
fn fbgemm_scales_the_columns_of_its_experts() {
    let folder = scratch();
    let scales = [2f32, 8.0].map(f32::to_le_bytes).concat();
    let tensors = [
        ("experts.down_proj", Dtype::F8_E4M3, &[1, 2, 2][..], &[0x38; 4][..]),
        ("experts.down_proj_scale", Dtype::F32, &[1, 2, 1], &scales),
    ];
    save_model(folder.path(), json!({ "quantization_config": { "quant_method": "fbgemm_fp8" } }), &tensors);
    assert_eq!(tenzr!("export", folder.path()).out(), "2.0\n8.0\n2.0\n8.0\n");
}

#[test]
fn the_models_width_settles_the_bits_of_an_mlx_layer_that_its_settings_leave_out() {
    let folder = scratch();
    let tensors = [
        ("mlp.gate.weight", Dtype::U32, &[1, 8][..], &[0x21; 32][..]),
        ("mlp.gate.scales", Dtype::F32, &[1, 1], TWO),
        ("mlp.gate.biases", Dtype::F32, &[1, 1], &[0; 4]),
    ];
    for (width, first) in [(64, "2.0\n"), (32, "66.0\n")] {
        save_model(
            folder.path(),
            json!({ "hidden_size": width, "quantization": { "bits": 4, "group_size": 64 } }),
            &tensors,
        );
        assert_eq!(tenzr!("ls", folder.path()).json(0)["parameters"], width);
        assert_eq!(tenzr!("export", folder.path(), "--slice", "0,0").out(), first);
    }
}

#[test]
fn check_says_what_the_stock_libraries_refuse() {
    let is_unloadable = |path: &Path| {
        let checkpoint = crate::exercise::open(path).unwrap();
        !checkpoint.unloadable().is_empty()
    };
    for name in ["gguf-v1", "big-endian", "key-twice", "high-rank-long-name", "every-value-type"] {
        assert!(is_unloadable(&Case::named(&format!("files/{name}")).path), "{name}");
    }
    for path in [Case::named("files/gguf-v2").path, samples().join("convert/llama/good.gguf")] {
        assert!(!is_unloadable(&path), "{}", path.display());
    }
    for name in ["numbers-in-metadata", "trailing-bytes", "unaligned-null-metadata", "scalar-and-empty"] {
        let path = Case::named(&format!("files/{name}")).path;
        let bytes = fs::read(&path).unwrap();
        if !bytes.starts_with(b"GGUF") {
            assert_eq!(
                is_unloadable(&path),
                safetensors::SafeTensors::deserialize(&bytes).is_err(),
                "{name}"
            );
        }
    }
}

#[test]
fn every_variant_in_a_pipeline_is_a_model_to_check() {
    let folder = scratch();
    fs::write(folder.path().join("model_index.json"), "{}").unwrap();
    fs::create_dir(folder.path().join("vae")).unwrap();
    let [plain, variant] = ["", ".fp16"]
        .map(|kind| folder.path().join(format!("vae/diffusion_pytorch_model{kind}.safetensors")));
    save(&plain, &[("w", &[1], &[1.0])]);
    assert_eq!(all_models(folder.path().as_os_str()).unwrap(), [folder.path()]);
    fs::write(&variant, "").unwrap();
    assert_eq!(all_models(folder.path().as_os_str()).unwrap(), [folder.path(), &variant]);
    let shards = samples().join("files/shards");
    assert_eq!(all_models(shards.as_os_str()).unwrap(), [shards]);
}

#[test]
fn a_small_header_does_not_grow_in_memory_or_in_messages() {
    let folder = scratch();
    let path = folder.path().join("m.safetensors");
    let byte = |at: u64| json!({ "dtype": "U8", "shape": [1], "data_offsets": [at, at + 1] });
    let mut header =
        json!({ "__metadata__": { "big": vec![0; 200_000], "small": [1] }, "a": byte(1), "b": byte(2) });
    header["k".repeat(10_000)] = json!({ "dtype": "U8", "shape": [3], "data_offsets": [0, 3] });
    save_sparse(&path, &header, 3);
    let listing = tenzr!("ls", path).json(0);
    assert_eq!(codes(&listing), ["overlap", "overlap"]);
    assert!(listing["problems"].to_string().len() < 1_000);
    let metadata = tenzr!("meta", path).json(0);
    assert!(metadata["big"].is_string() && metadata["small"] == json!([1]));

    save_sparse(&path, &json!({ "w": { "dtype": "U8", "shape": vec![1; 33], "data_offsets": [0, 1] } }), 1);
    tenzr!("ls", path).refuses("rank is past the limit");
}

#[test]
fn a_whisper_model_is_not_sent_to_the_llama_converter() {
    let folder = scratch();
    let path = folder.path().join("ggml-tiny.bin");
    fs::write(
        &path,
        [*b"lmgg", 51_865u32.to_le_bytes(), 1500u32.to_le_bytes(), 384u32.to_le_bytes()].concat(),
    )
    .unwrap();
    tenzr!("ls", path).refuses("whisper.cpp");
}
