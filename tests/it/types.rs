//! Every type, against the values of the reference libraries.

use crate::support::{Array, Case, SIMD_LEVELS, assert_near, items, row, samples, tenzr};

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
        [("min", min, 0.0), ("max", max, 0.0), ("mean", mean, 1e-6 * std), ("std", std, 1e-9 * unit)]
    {
        assert_near(&row[key], wanted, slack, &format!("{key} of {what}"));
    }
    for share in [0.01, 0.5] {
        assert_near(&row["quantiles"][share.to_string()], finite[(share * n).ceil() as usize - 1], 0.0, what);
    }
    let (edges, bins) = (items(&row["histogram"]["edges"]), items(&row["histogram"]["counts"]));
    let mut below = 0;
    for (edge, bin) in edges.iter().zip(bins) {
        // Parsing JSON may move an edge by its last digit.
        let under =
            |slack: f64| finite.partition_point(|&value| value < edge.as_f64().unwrap() + slack * unit);
        assert!((under(-1e-12)..=under(1e-12)).contains(&below), "histogram of {what}");
        below += bin.as_u64().unwrap() as usize;
    }
    assert_eq!(below, finite.len(), "histogram of {what}");
}

#[test]
fn statistics_do_not_depend_on_the_number_of_threads() {
    let folder = crate::support::scratch();
    let (path, values) =
        (folder.path().join("m.safetensors"), Vec::from_iter((0..1_500_001).map(|at| (at as f32).sin())));
    crate::support::save(&path, &[("w", &[values.len()], &values)]);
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
