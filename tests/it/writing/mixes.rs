//! A cast to GGUF: recipes, sizes and importance matrices, and what ggml cannot bear.

use std::fs;
use std::path::PathBuf;

use serde_json::json;

use super::{qwen_in, types_in};
use crate::support::{items, row, samples, save, scratch, tenzr};

fn sample(name: &str) -> PathBuf {
    samples().join("quantizing").join(name)
}

#[test]
fn a_recipe_and_its_example_give_llama_quantizes_types_and_label() {
    let top = scratch();
    let (theirs, out) = (sample("Q4_K_M.gguf"), top.path().join("out.gguf"));
    for target in ["--to=q4_k_m".into(), format!("--like={}", theirs.display())] {
        let said = tenzr!("cast", sample("model.gguf"), target, "-o", out, "--force").out();
        assert_eq!(types_in(&out), types_in(&theirs));
        assert_eq!(tenzr!("meta", out).json(0)["general.file_type"], 15);
        assert!(!said.lines().next().unwrap().contains("error"), "{said}");
    }
    tenzr!("cast", sample("model.gguf"), "--like", out, "-o", out, "--force").refuses("is an input");
    tenzr!("cast", sample("model.gguf"), "--to=Q4_0", "--pure", "-o", out, "--force").out();
    assert!(types_in(&out).values().all(|dtype| dtype == "Q4_0" || dtype == "F32"));
}

#[test]
fn blocks_become_other_blocks_only_on_request() {
    tenzr!("cast", sample("Q4_K_M.gguf"), "--to=Q8_0").would_refuse("--requantize");
    tenzr!("cast", sample("Q4_K_M.gguf"), "--to=Q8_0", "--dry-run", "--requantize").out();
    tenzr!("cast", sample("Q4_K_M.gguf"), "--to=F16", "--dry-run").out();
}

#[test]
fn a_size_bounds_all_of_the_files_together() {
    for shard_size in ["1G", "12K"] {
        let top = scratch();
        let (matrix, out) = (sample("imatrix.gguf"), top.path().join("m.gguf"));
        let report = tenzr!(
            "cast",
            sample("model.gguf"),
            "--size=25K",
            "--imatrix",
            matrix,
            "--shard-size",
            shard_size,
            "-o",
            out
        )
        .json(0);
        let sizes =
            items(&report["files"]).iter().map(|path| fs::metadata(path.as_str().unwrap()).unwrap().len());
        assert!((21_000..=25_000).contains(&sizes.sum::<u64>()), "{report}");
    }
    tenzr!("cast", sample("model.gguf"), "--size=5K").would_refuse("smallest mix");
}

#[test]
fn the_record_of_a_matrix_lasts_as_long_as_the_values_that_it_guided() {
    let top = scratch();
    let [guided, copied, widened] = ["a.gguf", "b.gguf", "c.gguf"].map(|name| top.path().join(name));
    let report = tenzr!(
        "cast",
        sample("model.gguf"),
        "--to=Q4_K_M",
        "--imatrix",
        sample("imatrix.gguf"),
        "-o",
        guided
    )
    .json(0);
    assert!(row(&report, "name", "blk.0.attn_q.weight")["weighted_rel_l2"].as_f64().unwrap() > 0.0);
    tenzr!("edit", guided, "--set=a=b", "-o", copied).out();
    tenzr!("cast", guided, "--to=F32", "-o", widened).out();
    let records = [copied, widened].map(|path| tenzr!("meta", path).json(0)["quantize.imatrix.file"].clone());
    assert_eq!(records, [json!("imatrix.gguf"), json!(null)]);
}

#[test]
fn a_transformers_folder_is_converted_and_patterns_may_use_either_name() {
    let top = scratch();
    let (source, out) = (qwen_in(top.path()), top.path().join("out.gguf"));
    tenzr!("cast", source, "--to=F16", "--to=*.q_proj.weight=F32", "--to=ffn_up=BF16", "-o", out).out();
    let types = types_in(&out);
    assert!(types.keys().eq(types_in(&samples().join("models/qwen2/converted.gguf")).keys()));
    let found =
        ["attn_q", "ffn_up", "ffn_down", "attn_norm"].map(|role| &*types[&format!("blk.1.{role}.weight")]);
    assert_eq!(found, ["F32", "BF16", "F16", "F32"]);
    tenzr!("cast", source, "--to=F16", "--keep-names", "-o", out, "--force").out();
    assert!(types_in(&out).keys().eq(types_in(&source).keys()));
}

#[test]
fn kernels_stay_f16_and_an_adapters_factors_are_cast() {
    let top = scratch();
    let [plain, half, out] = ["m.safetensors", "m.gguf", "out.gguf"].map(|name| top.path().join(name));
    save(&plain, &[("conv1d.weight", &[2, 4, 7], &[0.5; 56]), ("q.weight.lora_a", &[2, 32], &[0.5; 64])]);
    tenzr!("cast", plain, "--to=F16", "-o", half).out();
    for dtype in ["BF16", "F32", "Q8_0"] {
        tenzr!("cast", half, "--to", dtype, "-o", out, "--force").out();
        assert!(types_in(&out).values().eq(["F16", dtype]), "{dtype}");
    }
    tenzr!("cast", half, "--to=F32", "-o", plain, "--force").out();
    assert_eq!(tenzr!("meta", plain).json(0), json!({ "format": "pt" }));
}

#[test]
fn float_weights_do_not_take_an_integer_type_from_another_model() {
    let folder = scratch();
    let [floats, integers] =
        ["floats.safetensors", "integers.safetensors"].map(|name| folder.path().join(name));
    save(&floats, &[("w", &[2, 2], &[0.25, -0.5, 0.125, 0.75])]);
    tenzr!("cast", floats, "--to", "I8", "-o", integers).out();
    tenzr!("cast", floats, "--like", integers).would_refuse("wipe out");
}
