//! What rounding explains, and what it does not.

use std::fs;
use std::path::{Path, PathBuf};

use safetensors::tensor::{Dtype, TensorView};

use super::models::{Model, Random, mismatches, original, write};
use crate::support::{SIMD_LEVELS, items, row, samples, save, scratch, tenzr};

fn sample(name: &str) -> PathBuf {
    samples().join("comparing").join(name)
}

/// A copy of `path` in which `spoil` has changed the bytes of one tensor.
fn spoiled(path: &Path, folder: &Path, name: &str, spoil: impl Fn(&mut [u8])) -> PathBuf {
    let listing = tenzr!("ls", path).json(0);
    let [offset, len] =
        ["offset", "bytes"].map(|key| row(&listing, "name", name)[key].as_u64().unwrap() as usize);
    let mut bytes = fs::read(path).unwrap();
    spoil(&mut bytes[offset..offset + len]);
    let copy = folder.join("spoiled.gguf");
    fs::write(&copy, bytes).unwrap();
    copy
}

fn scale_half(bytes: &mut [u8], factor: f32) {
    let value = half::f16::from_le_bytes([bytes[0], bytes[1]]).to_f32();
    bytes[..2].copy_from_slice(&half::f16::from_f32(value * factor).to_le_bytes());
}

#[test]
fn every_quantizer_of_ggml_is_explained_with_and_without_guidance() {
    for level in SIMD_LEVELS {
        for name in ["plain.gguf", "guided.gguf"] {
            let report = tenzr!("diff", sample("rows.gguf"), sample(name)).env("TENZR_SIMD", level).json(1);
            assert!(items(&report["tensors"]).len() > 20);
            for row in items(&report["tensors"]) {
                assert!(row["status"] == "different" && row["rounding"] == true, "{name}: {row}");
            }
            assert_eq!(report["total"]["verdict"], "quantized");
        }
    }
    let report = tenzr!("diff", sample("guided.gguf"), sample("rows.gguf"), "--rounding").json(0);
    assert!(items(&report["tensors"]).iter().all(|row| row["status"] == "close"));
}

#[test]
fn one_damaged_block_is_sorted_above_larger_rounding_errors() {
    let folder = scratch();
    // A type, the bytes of a block, and a factor for the scale that the block starts with.
    for (dtype, size, factor) in
        [("Q8_0", 34, 1.1), ("Q5_0", 22, 0.5), ("Q4_K", 144, 1.3), ("IQ3_S", 110, 0.0)]
    {
        let bad = spoiled(&sample("plain.gguf"), folder.path(), dtype, |bytes| {
            scale_half(&mut bytes[2 * size..], factor)
        });
        let report = tenzr!("diff", sample("rows.gguf"), bad, "--rounding").json(1);
        assert_eq!(mismatches(&report, "b"), [dtype]);
        let report = tenzr!("diff", sample("rows.gguf"), bad).json(1);
        assert_eq!(
            (&report["tensors"][0]["b"], &report["total"]["verdict"]),
            (&dtype.into(), &"different".into())
        );
        let row = if dtype.ends_with('0') { 0 } else { 2 };
        assert!(
            report["tensors"][0]["note"].as_str().unwrap().contains(&format!("one place, near [{row}, "))
        );
    }
    for factor in [0.0, 3.0, -1.0] {
        let bad = spoiled(&sample("guided.gguf"), folder.path(), "IQ4_NL", |bytes| scale_half(bytes, factor));
        assert_eq!(
            mismatches(&tenzr!("diff", sample("rows.gguf"), bad, "--rounding").json(1), "b"),
            ["IQ4_NL"]
        );
    }
}

#[test]
fn a_ternary_block_may_lose_all_but_its_outlier() {
    let folder = scratch();
    // Code 1 is zero, and code 2 the scale, which is the largest value of the block.
    let block = [&[0x56][..], &[0x55; 63], &half::f16::ONE.to_le_bytes()].concat();
    let ternary = spoiled(&sample("plain.gguf"), folder.path(), "TQ2_0", |bytes| {
        bytes.chunks_mut(block.len()).for_each(|own| own.copy_from_slice(&block));
    });
    let listing = tenzr!("ls", ternary).json(0);
    let shape: Vec<usize> = serde_json::from_value(row(&listing, "name", "TQ2_0")["shape"].clone()).unwrap();
    let source = folder.path().join("source.safetensors");
    for (outlier, status) in [(1.0, 0), (-1.0, 1)] {
        let values: Vec<f32> = (0..shape.iter().product())
            .map(|at: usize| if at.is_multiple_of(256) { outlier } else { 0.3 })
            .collect();
        save(&source, &[("TQ2_0", &shape, &values)]);
        tenzr!("diff", source, ternary, "-t", "TQ2_0", "--rounding", "--tensors-only").exits(status);
    }
}

#[test]
fn a_float_may_be_off_by_half_its_last_place_and_no_more() {
    let (folder, mut source) = (scratch(), original(1));
    let (a, narrow) = (write(folder.path(), "a", &source), folder.path().join("narrow.safetensors"));
    for dtype in ["F8_E4M3", "F16", "BF16"] {
        tenzr!("cast", a, "--to", dtype, "-o", narrow, "--force").out();
        assert_eq!(tenzr!("diff", a, narrow, "--rounding").json(0)["total"]["verdict"], "rounded");
        tenzr!("diff", narrow, a, "--rounding").out();
    }
    source.get_mut("embed").unwrap().values[70] *= 1.01;
    let report = tenzr!("diff", write(folder.path(), "b", &source), narrow, "--rounding").json(1);
    assert_eq!(mismatches(&report, "a"), ["embed"]);
    assert_eq!(report["tensors"][0]["note"], "rounding explains all but one place, near [2, 6]");
}

#[test]
fn a_small_fine_tune_is_not_rounding() {
    let folder = scratch();
    let base = Random(1).array(&[64, 256]);
    let mut tuned = base.clone();
    for (value, change) in tuned.values.iter_mut().zip(Random(2).array(&[64, 256]).values) {
        *value += change / 60.0;
    }
    let [base, tuned] = [("base", base), ("tuned", tuned)]
        .map(|(name, array)| write(folder.path(), name, &Model::from([("w".into(), array)])));
    let quantized = folder.path().join("base.gguf");
    tenzr!("cast", base, "--to", "Q8_0", "-o", quantized).out();
    tenzr!("diff", base, quantized, "--rounding").out();
    assert_eq!(tenzr!("diff", tuned, quantized, "--rounding").json(1)["tensors"][0]["rounding"], false);
    assert_eq!(tenzr!("diff", base, tuned, "--rounding").json(1)["tensors"][0]["rounding"], false);
}

#[test]
fn an_importance_matrix_weighs_and_orders_the_pairs() {
    let [model, quantized, matrix] =
        ["model.gguf", "Q4_K_M.gguf", "imatrix.gguf"].map(|name| samples().join("quantizing").join(name));
    let report = tenzr!("diff", model, quantized, "--imatrix", matrix, "--rounding").json(0);
    let weighted: Vec<f64> =
        items(&report["tensors"]).iter().filter_map(|row| row["weighted_rel_l2"].as_f64()).collect();
    assert!(weighted.len() > 2 && weighted.is_sorted_by(|a, b| a >= b), "{weighted:?}");
    tenzr!("diff", sample("gpt-oss/hf"), sample("gpt-oss/converted.gguf"), "--imatrix", matrix)
        .refuses("another model");
}

#[test]
fn values_below_the_step_of_their_row_may_all_round_to_zero() {
    let folder = scratch();
    let [plain, packed] = ["plain", "packed"].map(|name| folder.path().join(format!("{name}.safetensors")));
    // With a peak of 127, each code is its value. In a row without that peak, zeros are damage.
    // The middle 256 values are judged together. With two rows, they end one and begin the other.
    for (rows, rest, status) in [(1, 0.4, 0), (1, 0.7, 1), (2, 0.4, 1)] {
        let mut values = [0.0; 768];
        values[0] = 127.0;
        values[256..512].fill(rest);
        values[300] = if rows == 1 { rest } else { 20.0 };
        let shape = [rows, values.len() / rows];
        save(&plain, &[("w.weight", &shape, &values)]);
        let codes = values.map(|value| value as u8);
        let scales = 127f32.to_le_bytes().repeat(rows);
        let parts = [
            ("w.weight", TensorView::new(Dtype::I8, shape.into(), &codes).unwrap()),
            ("w.SCB", TensorView::new(Dtype::F32, vec![rows], &scales).unwrap()),
        ];
        safetensors::serialize_to_file(parts, None, &packed).unwrap();
        tenzr!("diff", plain, packed, "--rounding").exits(status);
    }
}

/// Values of about 0.02, the same on every run.
fn small_values(count: usize) -> Vec<f32> {
    (0..count).map(|at| (at as f32 * 1.7).sin() * 0.03).collect()
}

#[test]
fn an_outlier_excuses_only_the_values_that_share_its_scale() {
    let folder = scratch();
    let [a, zeroed, b] =
        ["a.safetensors", "zeroed.safetensors", "b.gguf"].map(|name| folder.path().join(name));
    for width in [64, 1024] {
        let mut values = small_values(16 * width);
        values[8 * width + 3] = 3.0;
        save(&a, &[("w", &[16, width], &values)]);
        values[8 * width + 64..][..64].fill(0.0);
        save(&zeroed, &[("w", &[16, width], &values)]);
        for (source, status) in [(&a, 0), (&zeroed, 1)] {
            tenzr!("cast", source, "--to", "Q4_0", "-o", b, "--force").out();
            for level in SIMD_LEVELS {
                tenzr!("diff", a, b, "--rounding").env("TENZR_SIMD", level).exits(status);
            }
        }
    }
}

#[test]
fn a_scaled_f16_weight_is_held_to_f16() {
    let folder = scratch();
    let [plain, a, b] = ["plain.safetensors", "a.gguf", "b.gguf"].map(|name| folder.path().join(name));
    let (name, values) = ("blk.0.ffn_up.weight", small_values(1024));
    save(&plain, &[(name, &[4, 256], &values)]);
    tenzr!("export", plain, "-o", a).out();
    for (noise, status) in [(0.0, 0), (0.003, 1)] {
        let noisy =
            Vec::from_iter(values.iter().zip([noise, -noise].iter().cycle()).map(|(x, e)| (x + e) / 2.0));
        save(&plain, &[(name, &[4, 256], &noisy), ("blk.0.ffn_up.scale", &[1], &[2.0])]);
        tenzr!("cast", plain, "--raw", "--to", "*.weight=F16", "-o", b, "--force").out();
        assert_eq!(tenzr!("ls", b).json(0)["tensors"][0]["dtype"], "F16_SCALED");
        tenzr!("diff", a, b, "--rounding", "--tensors-only").exits(status);
    }
}
