//! `cast`, against ml_dtypes and ggml.

use std::fs;
use std::path::Path;

use safetensors::SafeTensors;

use crate::support::{Case, SIMD_LEVELS, assert_near, items, names_in, row, samples, save, scratch, tenzr};

fn stored_bytes(path: &Path, name: &str) -> Vec<u8> {
    let listing = tenzr!("ls", path).json(0);
    let [offset, bytes] =
        ["offset", "bytes"].map(|key| row(&listing, "name", name)[key].as_u64().unwrap() as usize);
    fs::read(path).unwrap()[offset..offset + bytes].into()
}

#[test]
fn floats_round_as_ml_dtypes_does_at_every_simd_level() {
    let (folder, codes) =
        (scratch(), fs::read(samples().join("reference/rounding-codes.safetensors")).unwrap());
    let (inputs, out) =
        (samples().join("reference/rounding-inputs.safetensors"), folder.path().join("out.safetensors"));
    for (name, wanted) in SafeTensors::deserialize(&codes).unwrap().tensors() {
        for level in SIMD_LEVELS {
            tenzr!("cast", inputs, "-t", name, "--to", name, "--dialect", "tenzr", "-o", out, "--force")
                .env("TENZR_SIMD", level)
                .out();
            assert!(stored_bytes(&out, &name) == wanted.data(), "{name} at {level}");
        }
    }
}

#[test]
fn quantizers_give_ggmls_bytes_or_no_more_than_its_error() {
    let (case, folder) = (Case::named("cast/trained-weights"), scratch());
    let (blocks, out) =
        (fs::read(samples().join("reference/blocks.safetensors")).unwrap(), folder.path().join("out.gguf"));
    let (name, weights) = case.expected().remove(0);
    for ((dtype, reference), level) in case.spec["reference_rmse"]
        .as_object()
        .unwrap()
        .iter()
        .flat_map(|kind| SIMD_LEVELS.map(|level| (kind, level)))
    {
        let report =
            tenzr!("cast", case.path, "--to", dtype, "-o", out, "--force").env("TENZR_SIMD", level).json(0);
        let squares: f64 = tenzr!("export", out)
            .array()
            .values
            .iter()
            .zip(&weights.values)
            .map(|(a, b)| (a - b).powi(2))
            .sum();
        let rmse = (squares / weights.values.len() as f64).sqrt();
        assert!(rmse <= reference.as_f64().unwrap() * 1.000_01, "{dtype} at {level}");
        assert_near(&report["tensors"][0]["rmse"], rmse, 0.0, dtype);
        if let Ok(wanted) = SafeTensors::deserialize(&blocks).unwrap().tensor(dtype) {
            assert!(stored_bytes(&out, name) == wanted.data(), "{dtype} at {level}");
        }
    }
}

#[test]
fn overflow_stops_a_cast_unless_it_is_told_what_to_do() {
    let folder = scratch();
    let [path, out] = ["in.safetensors", "out.safetensors"].map(|name| folder.path().join(name));
    save(&path, &[("loud", &[3], &[-1e6, 1e-9, 2.0])]);
    tenzr!("cast", path, "--to", "fp16", "-o", out).refuses("loud");
    assert_eq!(names_in(folder.path()), ["in.safetensors"]);
    let preview = &tenzr!("cast", path, "--to", "F16", "--dry-run").json(0)["tensors"][0];
    assert_eq!([&preview["overflow"], &preview["underflow"]], [1, 1]);
    for (flags, wanted) in [
        (["--overflow", "saturate"], "-65504.0\n0.0\n2.0\n"),
        (["--overflow", "inf"], "-inf\n0.0\n2.0\n"),
        (["--scale", "0.0625"], "-62496.0\n0.0\n0.125\n"),
    ] {
        let report = tenzr!("cast", path, "--to", "F16", "-o", out, "--force", flags[0], flags[1]).json(0);
        assert_eq!(tenzr!("export", out).out(), wanted);
        assert_eq!(report["bytes"], fs::metadata(&out).unwrap().len());
    }
    assert_eq!(tenzr!("meta", out, "format").out(), "pt");
    tenzr!("cast", path, "--to", "F8_E4M3", "--overflow", "inf").would_refuse("no infinity");
}

#[test]
fn nan_is_never_turned_into_a_number() {
    let folder = scratch();
    let path = folder.path().join("in.safetensors");
    save(&path, &[("w", &[1, 2, 32], &[f32::NAN; 64])]);
    for (dtype, out) in [("F4", "out.safetensors"), ("Q8_0", "out.gguf"), ("I8", "out.gguf")] {
        tenzr!("cast", path, "--to", dtype, "--overflow", "saturate", "-o", folder.path().join(out))
            .refuses("NaN");
    }
}

#[test]
fn keep_type_rounds_the_values_and_keeps_their_type() {
    let folder = scratch();
    let [path, out] = ["in.safetensors", "out.safetensors"].map(|name| folder.path().join(name));
    save(&path, &[("w", &[2], &[1.1, -3.3])]);
    tenzr!("cast", path, "--to", "F8_E4M3", "--keep-type", "-o", out).out();
    assert_eq!(stored_bytes(&out, "w"), bytemuck::cast_slice::<f32, u8>(&[1.125, -3.25]));
}

#[test]
fn a_gguf_keeps_its_metadata_and_what_llama_cpp_needs() {
    let folder = scratch();
    let (path, out) = (samples().join("convert/llama/good.gguf"), folder.path().join("out.gguf"));
    tenzr!("cast", path, "--to", "Q4_K", "--to", "blk.1.*=Q8_0", "-o", out).out();
    let listing = tenzr!("ls", out).json(0);
    let types = ["blk.0.attn_q.weight", "blk.1.attn_q.weight", "blk.1.attn_norm.weight"]
        .map(|name| row(&listing, "name", name)["dtype"].clone());
    assert_eq!(types, ["Q5_0", "Q8_0", "F32"]);
    let changed = tenzr!("diff", path, out).json(1)["metadata"].clone();
    assert!(
        items(&changed).iter().all(|change| change["key"] == "general.file_type" || change["a"].is_null()),
        "{changed}"
    );
    // With an exception, the mix is no recipe, and takes no recipe's name.
    tenzr!("meta", out, "general.file_type").refuses("no key");
    tenzr!("cast", path, "--to", "Q8_0", "-o", out, "--force").out();
    assert_eq!(tenzr!("meta", out, "general.file_type").out(), "7\n");
}

#[test]
fn split_and_big_endian_files_become_one_plain_file() {
    let folder = scratch();
    let out = folder.path().join("out.gguf");
    for case in ["gguf-split", "big-endian", "every-value-type", "original-shape", "alignment-invalid"]
        .map(|name| Case::named(&format!("files/{name}")))
    {
        tenzr!("export", case.path, "-o", out, "--force").out();
        let report = tenzr!("diff", case.path, out).json(0);
        let is_allowed = |key: &str| key.starts_with("split.") || key == "general.alignment";
        assert!(
            items(&report["metadata"]).iter().all(|change| is_allowed(change["key"].as_str().unwrap())),
            "{report}"
        );
        assert_eq!(tenzr!("ls", out).json(0)["problems"], serde_json::json!([]));
    }
}

#[test]
fn an_incomplete_model_is_not_written_as_if_it_were_whole() {
    let folder = scratch();
    let (cut, out) = (Case::named("files/cut-short"), folder.path().join("out.safetensors"));
    tenzr!("cast", Case::named("files/shard-missing").path, "--to", "F16", "-o", out).refuses("missing");
    tenzr!("cast", cut.path, "--to", "F16", "-o", out).refuses(cut.spec["unreadable"][0].as_str().unwrap());
    let printed = tenzr!("cast", cut.path, "--to", "F16", "-t", cut.expected()[0].0, "-o", out).exits(0);
    assert!(printed.err.contains("left out"), "{}", printed.err);
}

#[test]
fn norms_and_integers_are_cast_only_on_purpose() {
    let [llama, types] =
        ["convert/llama/good.gguf", "types/safetensors/all.safetensors"].map(|name| samples().join(name));
    let outcome = |path: &Path, patterns: [&str; 2]| {
        let report =
            tenzr!("cast", path, "--to", "F16", "--dry-run", "-t", patterns[0], "-t", patterns[1]).json(0);
        row(&report, "name", if path == llama { "output_norm.weight" } else { "I8" })["to"].clone()
    };
    assert_eq!(outcome(&llama, ["output_norm.weight", "blk.0.attn_q.weight"]), "F32");
    assert_eq!(outcome(&llama, ["output_norm.weight", "*.attn_norm.*"]), "F16");
    assert_eq!(outcome(&types, ["I*", "F32"]), "I8");
    assert_eq!(outcome(&types, ["I8", "F32"]), "F16");
}

#[test]
fn a_dry_run_says_that_the_cast_would_stop_and_a_foreign_extension_is_refused() {
    let folder = scratch();
    let path = folder.path().join("in.safetensors");
    save(&path, &[("w", &[1], &[1e6])]);
    assert!(tenzr!("cast", path, "--to", "F16", "--dry-run").out().starts_with("Would stop"));
    tenzr!("cast", path, "--to", "BF16", "-o", folder.path().join("w.pt")).refuses(".pt files");
    tenzr!("export", path, "-o", folder.path().join("w.npz")).refuses(".npz files");
}

#[test]
fn a_cast_says_when_it_carries_nan_over_even_in_a_tensor_that_it_copies() {
    let folder = scratch();
    let [path, out] = ["in.safetensors", "out.safetensors"].map(|name| folder.path().join(name));
    save(&path, &[("w", &[4], &[1.1, f32::NAN, f32::NAN, f32::INFINITY])]);
    for dtype in ["BF16", "F32"] {
        let report = tenzr!("cast", path, "--to", dtype, "-o", out, "--force").json(0);
        assert_eq!([&report["tensors"][0]["nan"], &report["tensors"][0]["inf"]], [2, 1]);
        assert!(report["notes"][0].as_str().unwrap().contains("NaN, which is carried over: w (2 values"));
    }
}

#[test]
fn packed_layers_in_doubt_are_not_cast_as_if_they_were_weights() {
    let folder = scratch();
    let (path, out) = (folder.path().join("model.safetensors"), folder.path().join("out.safetensors"));
    save(&path, &[("layer.qweight", &[2, 2], &[1.0; 4]), ("layer.scales", &[2], &[1.0; 2])]);
    tenzr!("cast", path, "--to", "F16", "-o", out).refuses("--raw");
    tenzr!("cast", path, "--to", "F16", "-o", out, "--raw").out();
}
