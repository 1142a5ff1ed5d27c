//! `matvec` and `spectrum`, against NumPy.

use std::fs;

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
    items(&found["singular_values"])
        .iter()
        .zip(&wanted)
        .for_each(|(got, &value)| assert_near(got, value, 1e-3 * value, "a singular value"));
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
