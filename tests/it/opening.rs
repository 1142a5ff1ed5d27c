//! Opening sharded, odd, damaged and packed files, each held to the values that its own library reads.

use std::fs;
use std::io::{Seek, SeekFrom, Write};
use std::path::Path;

use serde_json::json;
use tenzr_tui::checkpoint::all_models;

use crate::support::{Case, codes, items, names_in, row, samples, save, save_sparse, scratch, tenzr};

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

/// 1 and 2 in F8_E4M3.

#[test]
fn check_says_what_the_stock_libraries_refuse() {
    let is_unloadable = |path: &Path| {
        let checkpoint = crate::fuzz_driver::open(path).unwrap();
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
