//! Decoding every type, and its statistics, against the reference libraries.

use serde_json::{Value, json};

use crate::support::{
    Array, Case, SIMD_LEVELS, assert_near, items, row, samples, save, save_npy, scratch, tenzr,
};

#[test]
fn every_decoder_is_exact_at_every_simd_level() {
    for case in Case::all("types") {
        let listing = tenzr!("ls", case.path).json(0);
        for (name, wanted) in case.expected() {
            if case.spec["named_by_dtype"] == true {
                assert_eq!(row(&listing, "name", name)["dtype"], name);
            }
            for level in SIMD_LEVELS {
                let got = tenzr!("export", case.path, "-t", name).env("TENZR_SIMD", level).array();
                got.assert_matches(&wanted, 0.0, &format!("{name} at {level}"));
            }
        }
    }
}

#[test]
fn statistics_agree_with_a_plain_computation_at_every_simd_level() {
    for (case, level) in Case::all("types").iter().flat_map(|case| SIMD_LEVELS.map(|level| (case, level))) {
        let report = tenzr!("stats", case.path, "--hist", "16", "--quantiles", "0.01,0.5")
            .env("TENZR_SIMD", level)
            .json(0);
        for (name, wanted) in case.expected() {
            check_statistics(row(&report, "name", name), &wanted, &format!("{name} at {level}"));
        }
    }
}

fn check_statistics(row: &serde_json::Value, array: &Array, what: &str) {
    let count = |test: fn(f64) -> bool| array.values.iter().filter(|&&value| test(value)).count();
    let counts = [count(|value| value == 0.0), count(f64::is_nan), count(f64::is_infinite)];
    assert_eq!(["zeros", "nan", "inf"].map(|key| row[key].as_u64().unwrap() as usize), counts, "{what}");
    let mut finite: Vec<f64> = array.values.iter().copied().filter(|value| value.is_finite()).collect();
    finite.sort_by(f64::total_cmp);
    let (Some(&min), Some(&max)) = (finite.first(), finite.last()) else {
        return assert!(row["mean"].is_null());
    };
    let (n, unit) = (finite.len() as f64, max.max(-min).max(1e-300));
    let mean = finite.iter().map(|value| value / unit).sum::<f64>() / n * unit;
    let std =
        (finite.iter().map(|value| (value / unit - mean / unit).powi(2)).sum::<f64>() / n).sqrt() * unit;
    for (key, wanted, slack) in
        [("min", min, 0.0), ("max", max, 0.0), ("mean", mean, 1e-12 * std), ("std", std, 1e-9 * unit)]
    {
        assert_near(&row[key], wanted, slack, &format!("{key} of {what}"));
    }
    for share in [0.01, 0.5] {
        assert_near(&row["quantiles"][share.to_string()], finite[(share * n).ceil() as usize - 1], 0.0, what);
    }
    let (edges, bins) = (items(&row["histogram"]["edges"]), items(&row["histogram"]["counts"]));
    let mut below = 0;
    for (edge, bin) in edges.iter().zip(bins) {
        let under = finite.partition_point(|&value| value < edge.as_f64().unwrap());
        assert_eq!(below, under, "histogram of {what}");
        below += bin.as_u64().unwrap() as usize;
    }
    assert_eq!(below, finite.len(), "histogram of {what}");
}

#[test]
fn statistics_do_not_depend_on_the_number_of_threads() {
    let folder = scratch();
    let (path, values) =
        (folder.path().join("m.safetensors"), Vec::from_iter((0..1_500_001).map(|at| (at as f32).sin())));
    save(&path, &[("w", &[values.len()], &values)]);
    let [one, five] = ["1", "5"].map(|threads| {
        tenzr!("stats", path, "--quantiles", "0.25").env("RAYON_NUM_THREADS", threads).json(0)
    });
    assert_eq!(one, five);
    let mut sorted = values;
    sorted.sort_by(f32::total_cmp);
    assert_near(&one["tensors"][0]["quantiles"]["0.25"], sorted[375_000].into(), 0.0, "the quartile");
}

#[test]
fn a_pattern_that_matches_nothing_suggests_names() {
    tenzr!("stats", samples().join("convert/llama/good.gguf"), "-t", "blk.0.attn_qq")
        .refuses("blk.0.attn_q.weight");
}

fn stats_of<T: npyz::AutoSerialize>(values: impl IntoIterator<Item = T>, level: &str) -> Value {
    let folder = scratch();
    let path = folder.path().join("m.npy");
    save_npy(&path, values);
    tenzr!("stats", path, "--hist", "20", "--quantiles", "0.01,0.5").env("TENZR_SIMD", level).json(0)["tensors"][0].take()
}

#[test]
fn histograms_and_quantiles_are_exact_on_tensors_too_large_to_sort() {
    type Kind = fn(usize, f32) -> f32;
    let kinds: [(&str, Kind); 6] = [
        ("smooth", |_, x| x),
        ("on the edges", |_, x| (x * 10.0).round() / 10.0),
        ("sparse", |at, x| if at % 3 == 0 { x } else { 0.0 }),
        ("far from zero", |_, x| 1.0 + x / 1000.0),
        ("with holes", |at, x| [f32::NAN, f32::NEG_INFINITY].get(at % 997).copied().unwrap_or(x)),
        ("in bands", |at, x| x + (at / 150 % 2 * 100) as f32),
    ];
    for ((what, kind), level) in kinds.into_iter().zip(SIMD_LEVELS.into_iter().rev().cycle()) {
        let singles = Vec::from_iter((0..40_001).map(|at| kind(at, (at as f32).sin())));
        let halves = Vec::from_iter(singles.iter().map(|&value| npyz::half::f16::from_f32(value)));
        let array = |values: Vec<f64>| Array { shape: Vec::new(), values, exact: Vec::new() };
        let widened = array(singles.iter().map(|&value| value.into()).collect());
        check_statistics(&stats_of(singles, level), &widened, what);
        let widened = array(halves.iter().map(|&value| value.into()).collect());
        check_statistics(&stats_of(halves, level), &widened, &format!("{what}, as F16"));
    }
    let bytes = Vec::from_iter((0..40_001).map(|at| ((at as f32).sin() * 100.0) as i8));
    let widened = Array {
        shape: Vec::new(),
        values: bytes.iter().map(|&value| value.into()).collect(),
        exact: Vec::new(),
    };
    check_statistics(&stats_of(bytes, "best"), &widened, "I8");
}

/// Whether it is read through its map or by copies depends on the file system, and must not show.
#[test]
fn a_file_large_enough_to_be_scanned_either_way_has_its_exact_figures() {
    const COUNT: u32 = 5_000_001;
    let folder = scratch();
    let [counting, shifted] = ["a.npy", "b.npy"].map(|name| folder.path().join(name));
    save_npy(&counting, (0..COUNT).map(|at| at as f32));
    save_npy(&shifted, (0..COUNT).map(|at| (at + at % 2) as f32));
    let stats = &tenzr!("stats", counting).json(0)["tensors"][0];
    assert_near(&stats["mean"], 2_500_000.0, 1e-6, "the mean");
    assert_near(&stats["std"], ((f64::from(COUNT).powi(2) - 1.0) / 12.0).sqrt(), 1.0, "the spread");
    let pair = &tenzr!("diff", counting, shifted).json(1)["tensors"][0];
    assert_eq!((&pair["differing"], &pair["max_abs"]), (&json!(COUNT / 2), &json!(1.0)));
}

#[test]
fn a_quantile_among_more_equal_values_than_are_kept_is_found() {
    let found = stats_of((0..700_000).map(|at| if at % 10 == 0 { (at as f32).sin() } else { 0.25 }), "best");
    assert_eq!(found["quantiles"]["0.5"], 0.25);
}

#[test]
fn wide_integers_keep_every_digit() {
    let base = 1i64 << 62;
    let found = stats_of((0..20_001).map(|at| base + 1 + at % 3), "best");
    let exact = [&found["min"], &found["quantiles"]["0.5"], &found["max"]];
    assert_eq!(exact, [&json!(base + 1), &json!(base + 2), &json!(base + 3)]);
    assert_near(&found["std"], (2.0f64 / 3.0).sqrt(), 0.0, "the spread");
    assert_eq!(stats_of([u64::MAX, u64::MAX - 1], "best")["min"], u64::MAX - 1);
    assert_eq!(stats_of([base + 3, -base], "best")["mean"], 1.5);
}

#[test]
fn the_mean_keeps_its_digits_when_values_cancel() {
    assert_near(&stats_of([1e30, 1.0, -1e30f32], "best")["mean"], 1.0 / 3.0, 0.0, "the mean of three");
    for (rest, level) in [1.0, 1e-2, 1e-6, 1e-20f32].into_iter().zip(SIMD_LEVELS) {
        let wave = (0..20_000).map(|at| (at as f32).sin());
        let values = wave.clone().chain([rest]).chain(wave.rev().map(|value| -value));
        assert_near(&stats_of(values, level)["mean"], f64::from(rest) / 40_001.0, 0.0, level);
    }
}

#[test]
fn complex_infinities_of_opposite_sign_differ() {
    let folder = scratch();
    let [a, b] = [("a.npy", f32::INFINITY), ("b.npy", f32::NEG_INFINITY)].map(|(name, real)| {
        save_npy(&folder.path().join(name), [npyz::num_complex::Complex32::new(real, 1.0)]);
        folder.path().join(name)
    });
    assert_eq!(tenzr!("diff", a, b).json(1)["tensors"][0]["differing"], 1);
    tenzr!("diff", a, a).exits(0);
}
