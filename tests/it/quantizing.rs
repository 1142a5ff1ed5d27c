//! Recipes, importance matrices and sizes, against what llama.cpp gives.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use proptest::prelude::*;
use serde_json::Value;
use tenzr_tui::analysis::rounding::{Guidance, Rounding};
use tenzr_tui::analysis::weighted::weighted_error;
use tenzr_tui::checkpoint::{Checkpoint, Options};
use tenzr_tui::codec::{self, Element, Overflow};
use tenzr_tui::compute::control::Control;
use tenzr_tui::dtype::DType;
use tenzr_tui::format::{self, Metadata, Name, gguf};
use tenzr_tui::importance::{Importance, ImportanceMatrix};
use tenzr_tui::output::header::{self, Record, TypeTag};
use tenzr_tui::output::mix::{self, Recipe};
use tenzr_tui::tensor::Tensor;

use crate::support::explorer::Explorer;
use crate::support::{Array, SIMD_LEVELS, assert_near, items, row, samples, save, scratch, tenzr};

const EXPERTS: &str = "blk.0.ffn_down_exps.weight";

fn sample(name: &str) -> PathBuf {
    samples().join("quantizing").join(name)
}

fn expected(name: &str) -> Value {
    serde_json::from_slice(&fs::read(sample(name)).unwrap()).unwrap()
}

fn open(path: &Path) -> Checkpoint {
    Checkpoint::open(path.as_os_str(), &Options::default()).unwrap()
}

fn block_types() -> impl Iterator<Item = DType> {
    DType::ALL.iter().copied().filter(|&dtype| dtype.is_block() && codec::can_encode(dtype))
}

/// A GGUF of zeros, with the settings and tensors that `outline` lists.
fn save_outline(path: &Path, outline: &Value) {
    let architecture = outline["architecture"].as_str().unwrap();
    let mut metadata = Metadata::default();
    metadata.set(gguf::ARCHITECTURE, format::metadata::Value::Text(architecture.into()));
    for (key, value) in outline["settings"].as_object().unwrap() {
        let value = format::metadata::Value::u32(value.as_u64().unwrap() as u32);
        metadata.set(&format!("{architecture}.{key}"), value);
    }
    let words = |key: &str| items(&outline[key]).iter().map(|word| word.as_str().unwrap());
    let mut names: Vec<Name> = words("outer").map(|stem| format!("{stem}.weight").into()).collect();
    for layer in 0..outline["settings"]["block_count"].as_u64().unwrap() {
        names.extend(words("roles").map(|role| format!("blk.{layer}.{role}.weight").into()));
    }
    let shape = [2, outline["columns"].as_u64().unwrap()];
    let bytes = DType::F32.bytes_for(shape[0] * shape[1]);
    // In reverse, since the order of a file must not matter.
    let records: Vec<Record> = (0..)
        .zip(names.iter().rev())
        .map(|(at, name)| Record {
            name,
            shape: &shape,
            tag: TypeTag::Known(DType::F32),
            offset: at * bytes,
            bytes,
        })
        .collect();
    let mut file = header::gguf(&metadata, &records, gguf::DEFAULT_ALIGNMENT);
    file.resize(file.len() + records.len() * bytes as usize, 0);
    fs::write(path, file).unwrap();
}

#[test]
fn recipes_give_each_tensor_the_type_that_llama_quantize_does() {
    let folder = scratch();
    for (number, outline) in items(&expected("recipes.json")).iter().enumerate() {
        let path = folder.path().join(format!("{number}.gguf"));
        save_outline(&path, outline);
        let model = open(&path);
        for &recipe in Recipe::ALL {
            let plain = &outline["types"][recipe.name()];
            let with_matrix = outline["with_matrix"].get(recipe.name()).unwrap_or(plain);
            for (has_matrix, wanted) in [(false, plain), (true, with_matrix)] {
                let choices = mix::by_recipe(&model, recipe, has_matrix);
                let types =
                    choices.iter().rev().map(|choice| choice.map_or(DType::F32, |choice| choice.dtype));
                let letters: String =
                    types.map(|dtype| char::from(b'a' + dtype.ggml_id().unwrap() as u8)).collect();
                assert_eq!(&letters, wanted, "outline {number}, {recipe}, with a matrix: {has_matrix}");
            }
        }
    }
}

#[test]
fn a_k_type_alone_names_its_medium_recipe() {
    assert_eq!(Recipe::named("q4_k"), Some(Recipe::Q4_K_M));
    assert_eq!(Recipe::named("Q6_K"), Some(Recipe::Q6_K));
    assert_eq!(Recipe::named("F16"), None);
}

fn round_trip(dtype: DType, values: &[f32], importance: Option<&[f32]>) -> Vec<f32> {
    let mut bytes = vec![0xff; dtype.bytes_for(values.len() as u64) as usize];
    codec::encode_weighted(dtype.into(), values, importance, Overflow::Saturate, &mut bytes);
    let mut rounded = vec![0.0; values.len()];
    f32::decode(dtype.into(), &bytes, &mut rounded);
    rounded
}

#[test]
fn a_constant_block_keeps_its_value_from_the_smallest_scale_to_the_largest() {
    for dtype in block_types() {
        let largest = codec::largest(dtype) as f32;
        for constant in [0.0, 0.02, -0.02, 3.0, -3.0, largest, -largest] {
            for importance in [None, Some(&[1.0; 256][..])] {
                let rounded = round_trip(dtype, &[constant; 256], importance);
                let is_close = |value: &f32| (value - constant).abs() <= 0.02 * constant.abs();
                assert!(rounded.iter().all(is_close), "{dtype} turns {constant} into {}", rounded[0]);
            }
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 24,
        rng_seed: proptest::test_runner::RngSeed::Fixed(14),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    /// The bound is that of rounding to the nearest of evenly spaced levels, with room for coarse scales.
    #[test]
    fn no_importance_makes_a_quantizer_lose_its_block(
        values in prop::collection::vec(-1f32..1.0, 512),
        powers in prop::collection::vec(-1.3f32..5.0, 512),
        (scale, shift) in (-2f32..3.0, prop::sample::select(&[0.0, 0.0, 1.5, -1.5][..])),
    ) {
        let values: Vec<f32> = values.iter().map(|value| (value + shift) * 10f32.powf(scale)).collect();
        let importance: Vec<f32> = powers.iter().map(|&power| 10f32.powf(power)).collect();
        let largest = values.iter().fold(0.0, |largest: f32, value| largest.max(value.abs()));
        for dtype in block_types() {
            let rounded = round_trip(dtype, &values, Some(&importance));
            let noise: f32 = (0..512).map(|at| importance[at] * (values[at] - rounded[at]).powi(2)).sum();
            let step = 2.0 * largest / 2f32.powi(dtype.bits() as i32);
            prop_assert!((noise / importance.iter().sum::<f32>()).sqrt() < step / 2.0, "{dtype}");
        }
    }
}

#[test]
fn an_estimate_from_a_few_rows_is_near_the_whole_error() {
    let tensor = open(&samples().join("cast/trained-weights/w.gguf")).tensor(0).unwrap().reshaped(&[96, 512]);
    let (rounding, control) = (Rounding::to(DType::Q4_K), Control::default());
    let whole = rounding.measure(&tensor, &control).unwrap();
    let estimate = rounding.estimate(&tensor, 8192, &control).unwrap();
    assert_eq!(estimate.error.elements, 8192);
    assert!((estimate.error.rel_l2() / whole.error.rel_l2() - 1.0).abs() < 0.05);
    assert_eq!(rounding.estimate(&tensor, u64::MAX, &control).unwrap().error, whole.error);
}

#[test]
fn values_that_are_not_finite_are_counted_and_left_out_of_the_weighted_error() {
    let tensor = Tensor::of_values(&[1, 5], &[f32::NAN, f32::INFINITY, f32::NEG_INFINITY, 1.0, 1.0625]);
    let importance = Importance::new([1.0, 1.0, 1.0, 3.0, 4.0].into(), tensor.shape()).unwrap();
    let rounding = Rounding { guidance: Guidance::Measured(importance), ..Rounding::to(DType::F8_E5M2) };
    let loss = rounding.measure(&tensor, &Control::default()).unwrap();
    assert_eq!((loss.nan, loss.inf), (1, 2));
    let wanted = (4.0 * 0.0625f64.powi(2) / (3.0 + 4.0 * 1.0625f64.powi(2))).sqrt();
    assert_eq!(loss.weighted_rel_l2(), Some(wanted));
}

fn types_in(path: &Path) -> BTreeMap<String, String> {
    let model = open(path);
    model.entries.iter().map(|entry| (entry.name.to_string(), entry.type_name().into())).collect()
}

fn file_type(path: &Path) -> Option<u64> {
    open(path).metadata.number(gguf::FILE_TYPE)
}

/// The relative error over the values at `positions`.
fn error_between(original: &Array, rounded: &Array, positions: impl Iterator<Item = usize> + Clone) -> f64 {
    let noise: f64 = positions.clone().map(|at| (original.values[at] - rounded.values[at]).powi(2)).sum();
    (noise / positions.map(|at| original.values[at].powi(2)).sum::<f64>()).sqrt()
}

#[test]
fn only_a_recipe_takes_a_recipes_name() {
    let folder = scratch();
    let out = folder.path().join("out.gguf");
    let (model, reference) = (sample("model.gguf"), sample("Q4_K_M.gguf"));
    tenzr!("cast", model, "--to", "Q4_K", "-o", out).out();
    assert_eq!((types_in(&out), file_type(&out)), (types_in(&reference), file_type(&reference)));
    tenzr!("cast", model, "--like", reference, "-o", out, "--force").out();
    assert_eq!((types_in(&out), file_type(&out)), (types_in(&reference), file_type(&reference)));

    tenzr!("cast", model, "--to", "Q4_K_M", "--to", "*attn_q*=Q2_K", "-o", out, "--force").out();
    assert_eq!(file_type(&out), None);
    tenzr!("cast", model, "--to", "Q4_K", "--pure", "-o", out, "--force").out();
    assert_eq!((&*types_in(&out)["token_embd.weight"], file_type(&out)), ("Q4_K", None));
    tenzr!("cast", model, "--to", "BF16", "-o", out, "--force").out();
    assert_eq!(file_type(&out), Some(32));
}

#[test]
fn like_needs_a_type_that_can_be_written_for_every_weight() {
    let other = samples().join("cast/trained-weights/w.gguf");
    tenzr!("cast", sample("model.gguf"), "--like", other).would_refuse("it has no");
}

#[test]
fn with_a_matrix_every_type_has_less_weighted_error_than_llama_quantize() {
    let (errors, model, matrix) = (expected("errors.json"), sample("model.gguf"), sample("imatrix.gguf"));
    for dtype in block_types() {
        for level in SIMD_LEVELS {
            let report =
                tenzr!("cast", model, "--to", dtype.name(), "--pure", "--imatrix", matrix, "--dry-run")
                    .env("TENZR_SIMD", level)
                    .json(0);
            // Not attn_q, where llama-quantize lowers this figure by giving up the columns without data.
            let names = ["blk.0.attn_v.weight", "blk.0.attn_output.weight", EXPERTS];
            let ours: f64 = names
                .iter()
                .map(|name| row(&report, "name", name)["weighted_rel_l2"].as_f64().unwrap())
                .sum();
            let theirs: f64 = names.iter().map(|name| errors[dtype.name()][name].as_f64().unwrap()).sum();
            assert!(ours < theirs, "{dtype} at {level}: {ours} against {theirs}");
        }
    }
}

#[test]
fn the_iq4_types_have_less_error_than_llama_quantize() {
    for name in ["IQ4_NL", "IQ4_XS"] {
        let report = tenzr!("cast", sample("model.gguf"), "--to", name, "--pure", "--dry-run").json(0);
        for (tensor, theirs) in expected("errors.json")[format!("{name}, unweighted")].as_object().unwrap() {
            assert!(row(&report, "name", tensor)["rel_l2"].as_f64() < theirs.as_f64(), "{name}: {tensor}");
        }
    }
}

#[test]
fn the_weighted_error_is_numpys() {
    let (model, rounded) = (open(&sample("model.gguf")), open(&sample("Q4_K_M.gguf")));
    let matrix = ImportanceMatrix::open(sample("imatrix.gguf").as_os_str()).unwrap();
    for (name, wanted) in expected("errors.json")["Q4_K_M.gguf"].as_object().unwrap() {
        let [a, b] = [&model, &rounded].map(|side| side.tensor(side.named(name)[0]).unwrap());
        let error =
            weighted_error(&a, &b, &matrix.of(name, a.shape()).unwrap(), &Control::default()).unwrap();
        assert_near(wanted, error.rel_l2(), 0.0, name);
    }
}

#[test]
fn columns_and_experts_that_saw_no_data_are_not_spoiled() {
    let folder = scratch();
    let [plain, guided] = ["plain.gguf", "guided.gguf"].map(|name| folder.path().join(name));
    let model = sample("model.gguf");
    let quiet_columns = (0..24 * 256).filter(|at| (32..96).contains(&(at % 256))).collect();
    let unseen: [(&str, Vec<usize>); 2] =
        [("blk.0.attn_q.weight", quiet_columns), (EXPERTS, (4096..8192).collect())];
    for dtype in ["Q4_0", "Q4_K", "Q3_K", "IQ4_XS"] {
        tenzr!("cast", model, "--to", dtype, "--pure", "-o", plain, "--force").out();
        tenzr!(
            "cast",
            model,
            "--to",
            dtype,
            "--pure",
            "--imatrix",
            sample("imatrix.gguf"),
            "-o",
            guided,
            "--force"
        )
        .out();
        for (name, positions) in &unseen {
            let [original, plain, guided] =
                [&model, &plain, &guided].map(|path| tenzr!("export", path, "-t", name).array());
            let [plain, guided] =
                [plain, guided].map(|rounded| error_between(&original, &rounded, positions.iter().copied()));
            assert!(guided < 1.03 * plain, "{dtype}: {name}: {guided} against {plain}");
        }
    }
}

#[test]
fn the_heads_loud_inputs_are_inferred_from_the_last_norm() {
    let folder = scratch();
    let (model, out) = (sample("model.gguf"), folder.path().join("out.gguf"));
    tenzr!("cast", model, "--to", "Q4_K_M", "-o", out).out();
    let [original, ours, theirs] = [model, out, sample("Q4_K_M.gguf")]
        .map(|path| tenzr!("export", path, "-t", "token_embd.weight").array());
    // The norm multiplies these two channels by 30.
    let loud = (0..16 * 256).filter(|at| matches!(at % 256, 7 | 100));
    assert!(error_between(&original, &ours, loud.clone()) < 0.5 * error_between(&original, &theirs, loud));
}

#[test]
fn a_legacy_matrix_guides_as_its_gguf_does_and_is_recorded_without_its_folders() {
    let folder = scratch();
    let [new, legacy] = ["imatrix.gguf", "imatrix.dat"].map(|matrix| {
        let out = folder.path().join(format!("{matrix}.out.gguf"));
        let report =
            tenzr!("cast", sample("model.gguf"), "--to", "Q4_K_S", "--imatrix", sample(matrix), "-o", out)
                .json(0);
        assert_eq!(tenzr!("meta", out, "quantize.imatrix.file").out().trim_end(), matrix);
        assert_eq!(tenzr!("meta", out, "quantize.imatrix.dataset").out().trim_end(), "calibration.txt");
        row(&report, "name", EXPERTS)["rel_l2"].as_f64().unwrap()
    });
    assert!((new / legacy - 1.0).abs() < 1e-3, "{new} and {legacy}");
}

#[test]
fn a_matrix_that_is_damaged_or_for_another_model_is_refused() {
    let folder = scratch();
    let (model, damaged) = (sample("model.gguf"), folder.path().join("damaged.gguf"));
    let cast = |model: &Path, matrix: &Path| tenzr!("cast", model, "--to", "Q8_0", "--imatrix", matrix);
    cast(&model, &model).would_refuse("not an importance matrix");
    cast(&samples().join("convert/llama/good.gguf"), &sample("imatrix.gguf")).would_refuse("another model");

    let matrix = open(&sample("imatrix.gguf"));
    let offset = matrix.entries[matrix.named(EXPERTS)[0]].offset as usize;
    // The second is in the expert that has a count of zero.
    for (column, value) in [(5, f32::NAN), (300, f32::NAN), (5, f32::INFINITY), (5, -1.0)] {
        let mut bytes = fs::read(sample("imatrix.gguf")).unwrap();
        bytes[offset + 4 * column..][..4].copy_from_slice(&value.to_le_bytes());
        fs::write(&damaged, bytes).unwrap();
        cast(&model, &damaged).would_refuse(&format!("{EXPERTS}: its importance at"));
    }
    for name in ["imatrix.gguf", "imatrix.dat"] {
        fs::write(&damaged, &fs::read(sample(name)).unwrap()[..3000]).unwrap();
        cast(&model, &damaged).would_refuse("damaged.gguf");
    }
}

#[test]
fn opened_alone_a_matrix_has_a_row_for_each_weight_with_its_coverage() {
    let types = types_in(&sample("imatrix.gguf"));
    let coverage: Vec<&str> = types.values().map(String::as_str).collect();
    assert_eq!(coverage, ["100% covered", "75% covered", "100% covered", "66% covered"]);
    assert!(types.keys().eq(types_in(&sample("imatrix.dat")).keys()));
    let [new, legacy] = ["imatrix.gguf", "imatrix.dat"]
        .map(|name| tenzr!("export", sample(name), "-t", "blk.0.attn_v.weight").array());
    for (new, legacy) in new.values.iter().zip(&legacy.values) {
        assert!((new / legacy - 1.0).abs() < 1e-6);
    }
}

#[test]
fn a_size_is_never_passed_and_more_bytes_buy_more_bits() {
    let folder = scratch();
    let (model, out) = (sample("model.gguf"), folder.path().join("out.gguf"));
    let mut last = 0;
    for size in [14_000u64, 18_000, 24_000, 33_000] {
        tenzr!("cast", model, "--size", size.to_string(), "-o", out, "--force").out();
        let bytes = fs::metadata(&out).unwrap().len();
        assert!(bytes <= size && bytes > last.max(size * 9 / 10), "{bytes} for {size}");
        last = bytes;
        // These two are alike but for their roles.
        let bits = |name: &str| types_in(&out)[name].parse::<DType>().unwrap().bits_per_weight();
        assert!(bits("blk.0.attn_v.weight") >= bits("blk.0.attn_q.weight"));
    }
    tenzr!("cast", model, "--size", "1G", "-o", out, "--force").out();
    assert_eq!(types_in(&out), types_in(&model));
    tenzr!("cast", model, "--size", "5000").would_refuse("its smallest mix takes");
}

#[test]
fn the_precision_view_leads_with_the_usual_types_and_sorts_by_weighted_error() {
    let mut explorer = Explorer::open(&[sample("model.gguf")], 80, 24);
    explorer.press("/ attn_v Enter Enter [ [ ↓ ↓ ↓ ↓").shows("Press I").hides("weighted");
    assert!(types_on(&explorer).starts_with("F16 BF16 Q8_0 F8_E4M3 Q6_K Q5_K Q4_K IQ4_XS Q3_K Q2_K Q5_1"));
    explorer.shows("Q6_K: relative error 0.016");
    explorer.press("I Enter").shows("weighted ▲").shows("Weighted by imatrix.");
    assert!(types_on(&explorer).starts_with("F16 BF16 Q8_0 Q6_K"), "{}", explorer.screen());

    let mut explorer = Explorer::open(&[sample("model.gguf")], 80, 24);
    explorer.press("/ attn_output Enter Enter [ [ [");
    assert!(
        types_on(&explorer).starts_with("F16 BF16 Q8_0 F8_E4M3 Q5_1 Q5_0 Q4_0 IQ4_NL"),
        "{}",
        explorer.screen()
    );
    explorer.press("End").shows("Q2_K needs rows that are a multiple of 256");
}

fn types_on(explorer: &Explorer) -> String {
    let screen = explorer.screen();
    let first_words = screen.lines().filter_map(|line| line.split_whitespace().nth(1));
    first_words.filter(|word| DType::named(word).is_some()).collect::<Vec<_>>().join(" ")
}

#[test]
fn a_transformers_model_finds_its_weights_in_a_matrix() {
    let folder = scratch();
    let matrix = ImportanceMatrix::open(sample("imatrix.gguf").as_os_str()).unwrap();
    let path = folder.path().join("model.safetensors");
    save(&path, &[("model.norm.weight", &[1], &[1.0])]);
    let importance = |model_type: &str, name: &str, shape: [u64; 2]| {
        fs::write(folder.path().join("config.json"), format!(r#"{{"model_type": "{model_type}"}}"#)).unwrap();
        let mut means = vec![0.0; (shape[0] * shape[1]) as usize];
        matrix.lookup(&open(&path)).of(name, &shape)?.fill(0, &mut means);
        Some(means)
    };
    let stored = |name: &str| -> Vec<f32> {
        tenzr!("export", sample("imatrix.gguf"), "-t", name)
            .array()
            .values
            .iter()
            .map(|&mean| mean as f32)
            .collect()
    };
    let expert = |number: u32| format!("model.layers.0.mlp.experts.{number}.down_proj.weight");
    assert_eq!(importance("qwen3_moe", &expert(2), [1, 256]).unwrap(), stored(EXPERTS)[512..]);
    assert_eq!(importance("qwen3_moe", &expert(1), [1, 256]), None);
    let by_row: Vec<f32> = stored("blk.0.attn_output.weight").iter().flat_map(|&mean| [mean; 2]).collect();
    assert_eq!(importance("gpt2", "h.0.attn.c_proj.weight", [96, 2]).unwrap(), by_row);
}
