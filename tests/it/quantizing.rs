//! Recipes, importance matrices and sizes, against what llama.cpp gives.

use std::fs;
use std::path::{Path, PathBuf};

use proptest::prelude::*;
use serde_json::Value;
use tenzr_tui::analysis::rounding::{Guidance, Rounding};
use tenzr_tui::checkpoint::{Checkpoint, Options};
use tenzr_tui::codec::{self, Element, Overflow};
use tenzr_tui::control::Control;
use tenzr_tui::dtype::DType;
use tenzr_tui::format::{self, Metadata, Name, Record, gguf};
use tenzr_tui::importance::Importance;
use tenzr_tui::output::mix::{self, Recipe};
use tenzr_tui::tensor::Tensor;

use crate::support::{items, samples, scratch};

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
        .map(|(at, name)| Record { name, shape: &shape, dtype: DType::F32, offset: at * bytes, bytes })
        .collect();
    let mut file = gguf::header(&metadata, &records, gguf::DEFAULT_ALIGNMENT);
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
