//! Questions about matrices: `matvec` and `spectrum` against NumPy, and the norms of rows.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::json;

use crate::support::explorer::Explorer;
use crate::support::{Array, SIMD_LEVELS, assert_near, items, samples, save, scratch, tenzr};

#[test]
fn products_match_for_a_batch_and_for_one_vector() {
    let [matrix, vectors, answers] = ["matrix.safetensors", "vectors.txt", "algebra.npz"]
        .map(|name| samples().join("reference").join(name));
    let (wanted, folder) = (Array::in_archive(&answers, 0), scratch());
    let one = folder.path().join("x.txt");
    fs::write(&one, fs::read_to_string(&vectors).unwrap().lines().next().unwrap().replace(' ', "\n"))
        .unwrap();
    let first =
        Array { shape: vec![150], values: wanted.values[..150].into(), exact: wanted.exact[..150].into() };
    for level in SIMD_LEVELS {
        tenzr!("matvec", matrix, "-t", "w", "--input", vectors)
            .env("TENZR_SIMD", level)
            .array()
            .assert_matches(&wanted, 1e-5, level);
        tenzr!("matvec", matrix, "--input", one)
            .env("TENZR_SIMD", level)
            .array()
            .assert_matches(&first, 1e-5, level);
    }
    fs::write(&one, "1 2 3").unwrap();
    tenzr!("matvec", matrix, "--input", one).refuses("rows of 77 values");
}

#[test]
fn singular_values_match() {
    let wanted = Array::in_archive(&samples().join("reference/algebra.npz"), 1).values;
    let found = &tenzr!("spectrum", samples().join("reference/matrix.safetensors"), "--top", "6").json(0)["tensors"]
        [0];
    assert_eq!((items(&found["singular_values"]).len(), &found["converged"]), (6, &true.into()));
    for (got, &value) in items(&found["singular_values"]).iter().zip(&wanted) {
        assert_near(got, value, 1e-3 * value, "a singular value");
    }
    assert_near(
        &found["stable_rank"],
        wanted.iter().map(|value| (value / wanted[0]).powi(2)).sum(),
        1e-3,
        "the stable rank",
    );
}

#[test]
fn a_change_of_rank_one_shows_as_one() {
    let folder = scratch();
    let [a, b] = ["a.safetensors", "b.safetensors"].map(|name| folder.path().join(name));
    save(&a, &[("w", &[2, 2], &[4.0, 4.0, 6.0, 9.0])]);
    save(&b, &[("w", &[2, 2], &[1.0, 0.0, 0.0, 1.0])]);
    let found = &tenzr!("spectrum", a, "-t", "w", "--minus", b).json(0)["tensors"][0];
    assert_near(&found["singular_values"][0], 125f64.sqrt(), 1e-4, "‖(1, 2)‖ ‖(3, 4)‖");
    assert_near(&found["stable_rank"], 1.0, 1e-4, "the stable rank");
}

fn spectrum_of(shape: [usize; 2], value: impl Fn(usize, usize) -> f32) -> serde_json::Value {
    let folder = scratch();
    let path = folder.path().join("m.safetensors");
    let values = Vec::from_iter((0..shape[0] * shape[1]).map(|at| value(at / shape[1], at % shape[1])));
    save(&path, &[("w", &shape, &values)]);
    tenzr!("spectrum", path).json(0)["tensors"][0].take()
}

#[test]
fn small_singular_values_lie_within_their_bounds() {
    // The rows of a Hadamard matrix are orthogonal, so scaling them sets the singular values exactly.
    let sign =
        |row: usize, column: usize| if (row & column).count_ones().is_multiple_of(2) { 1.0 } else { -1.0 };
    let scale = |row: usize| if row < 3 { 1000.0 - row as f32 } else { 0.05 - row as f32 / 2000.0 };
    let found = spectrum_of([64, 64], |row, column| scale(row) * sign(row, column));
    assert_eq!(found["converged"], true);
    for (at, (value, bound)) in
        items(&found["singular_values"]).iter().zip(items(&found["error_bounds"])).enumerate()
    {
        let (wanted, bound) = (8.0 * f64::from(scale(at)), bound.as_f64().unwrap());
        assert!(
            (value.as_f64().unwrap() - wanted).abs() <= bound && bound <= 1e-3 * wanted,
            "value {at}: {found}"
        );
    }
}

#[test]
fn values_lost_in_rounding_are_not_called_converged() {
    let found = spectrum_of([20, 45], |_, _| 1.0);
    assert_near(&found["singular_values"][0], 30.0, 0.0, "the only value");
    assert!(
        found["converged"] == false
            && found["singular_values"][1].as_f64() <= found["error_bounds"][1].as_f64()
    );
}

#[test]
fn one_long_row_takes_two_passes() {
    let found = spectrum_of([1, 40_000], |_, column| if column % 2 == 0 { 3.0 } else { -3.0 });
    assert_near(&found["singular_values"][0], 600.0, 0.0, "its norm");
    assert_eq!((&found["converged"], &found["passes"]), (&json!(true), &json!(2)));
}

const EMBEDDING: &str = "model.embed_tokens.weight";

/// A model whose eight tokens have the norms 5, 10, 0, 0, 0, 13, 1 and `last`.
fn with_embedding(folder: &Path, name: &str, last: f32) -> PathBuf {
    let model = folder.join(name);
    fs::create_dir(&model).unwrap();
    let values = [3.0, 4.0, -6.0, 8.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 5.0, 12.0, 1.0, 0.0, 0.0, last];
    save(&model.join("model.safetensors"), &[(EMBEDDING, &[8, 2], &values)]);
    let vocab = json!({ "Ġthe": 0, "other": 1, "<a>": 2, "<b>": 3, "<c>": 4, "ä¸Ń": 5, "cat": 6, "dog": 7 });
    let tokenizer = json!({ "model": { "type": "BPE", "vocab": vocab, "merges": [] } });
    fs::write(model.join("tokenizer.json"), tokenizer.to_string()).unwrap();
    model
}

#[test]
fn stats_names_the_weakest_and_strongest_rows() {
    let folder = scratch();
    let model = with_embedding(folder.path(), "m", 2.0);
    let found = &tenzr!("stats", model, "--rows", "2").json(0)["tensors"][0];
    let row = |index, l2, token, text| json!({ "index": index, "l2": l2, "token": token, "text": text });
    assert_eq!(found["weakest_rows"], json!([row(2, 0.0, "<a>", "<a>"), row(3, 0.0, "<b>", "<b>")]));
    assert_eq!(found["strongest_rows"], json!([row(5, 13.0, "ä¸Ń", "中"), row(1, 10.0, "other", "other")]));
    let table = tenzr!("stats", model, "--rows", "4").out();
    assert!(table.contains("2–4") && table.contains(r#""<a>" … "<c>""#), "{table}");
}

#[test]
fn a_row_that_spans_several_leaves_has_one_norm() {
    let folder = scratch();
    let path = folder.path().join("m.safetensors");
    let values = Vec::from_iter((0..3 * 360_000).map(|at| (at / 360_000 + 1) as f32));
    save(&path, &[("w", &[3, 360_000], &values)]);
    let found = &tenzr!("stats", path, "--rows", "9").json(0)["tensors"][0]["weakest_rows"];
    assert_eq!(items(found).len(), 3);
    for (row, wanted) in items(found).iter().zip([600.0, 1200.0, 1800.0]) {
        assert_near(&row["l2"], wanted, 0.0, "a norm");
    }
}

#[test]
fn the_rows_view_ranks_searches_and_leads_to_the_values() {
    let folder = scratch();
    let mut explorer = Explorer::open(&[with_embedding(folder.path(), "m", 2.0)], 140, 40);
    explorer.settle().click("Rows").shows("near zero 3 (2–4)").shows(r#""<a>" … "<c>""#).shows("中");
    explorer.press("/ THE Enter").shows("2 rows").hides("dog");
    let screen = explorer.screen();
    assert!(screen.find("Ġthe") < screen.find("other"), "a whole token comes first");
    explorer.press("Esc / 中 Enter").shows("1 row").press("Enter").shows("[5, 0]");
}

#[test]
fn the_rows_view_takes_its_own_sort_keys() {
    let folder = scratch();
    let mut explorer = Explorer::open(&[with_embedding(folder.path(), "m", 2.0)], 140, 40);
    explorer.settle().click("Rows").shows("norm ▲").press("S").shows("norm ▼").press("s").shows("row ▲");
}

#[test]
fn the_rows_of_a_pair_are_ranked_by_their_change() {
    let folder = scratch();
    let models = [("a", 2.0), ("b", 2.5)].map(|(name, last)| with_embedding(folder.path(), name, last));
    let mut explorer = Explorer::open(&models, 160, 40);
    explorer.settle().click("Rows").shows("unchanged 7 (0–6)").shows("25 %");
    let screen = explorer.screen();
    assert!(screen.find("dog") < screen.find(r#"" the" … "cat""#), "{screen}");
}
