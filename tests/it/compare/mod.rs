//! `diff`, across formats and against dumps.

mod models;
mod rounding;
mod screen;
mod values;
mod verdicts;

use std::fs;

use crate::support::{Case, SIMD_LEVELS, assert_near, items, row, save, scratch, tenzr};

#[test]
fn each_family_matches_its_conversion_and_one_changed_value_is_found() {
    for case in Case::all("convert") {
        let [good, bad] = ["good.gguf", "bad.gguf"].map(|name| case.folder.join(name));
        // One of these has a `query_pre_attn_scalar` that llama.cpp ignores, which is a difference of its own.
        for report in [
            tenzr!("diff", case.path, good, "--atol", "1e-6", "--tensors-only").json(0),
            tenzr!("diff", good, case.path, "--atol", "1e-6", "--tensors-only").json(0),
        ] {
            for tensor in items(&tenzr!("ls", good).json(0)["tensors"]) {
                let is_compared = |row: &serde_json::Value| {
                    (row["a"] == tensor["name"] || row["b"] == tensor["name"]) && row["rmse"].is_number()
                };
                assert!(items(&report["tensors"]).iter().any(is_compared), "{}: {tensor}", good.display());
            }
        }
        let report = tenzr!("diff", case.path, bad, "--atol", "1e-6").json(1);
        assert_eq!(
            (&report["tensors"][0]["b"], &report["total"]["statuses"]["different"]),
            (&case.spec["planted"], &1.into())
        );
        assert_near(&report["tensors"][0]["max_abs"], 0.5, 1e-4, "the planted change");
    }
}

#[test]
fn dumps_as_people_save_them_compare_like_clean_ones() {
    for case in Case::all("text") {
        let Some(status) = case.spec["dump_exit"].as_i64() else {
            tenzr!("ls", case.path).refuses(case.spec["refused"].as_str().unwrap());
            continue;
        };
        let printed =
            tenzr!("diff", case.folder.join("m.safetensors"), case.path, "-t", "w", "--rtol", "1e-7")
                .exits(status as i32);
        assert!(printed.out.contains(case.spec["says"].as_str().unwrap_or("")), "{}", printed.out);
    }
}

#[test]
fn metrics_agree_with_a_plain_computation_at_every_simd_level() {
    let folder = scratch();
    let a: Vec<f32> = (0..300_007).map(|at| (at as f32).sin()).collect();
    let b: Vec<f32> = a
        .iter()
        .enumerate()
        .map(|(at, value)| if at % 3 == 0 { *value } else { value + (at as f32).cos() / 100.0 })
        .collect();
    let [left, right] = ["a.safetensors", "b.safetensors"].map(|name| folder.path().join(name));
    save(
        &left,
        &[
            ("w", &[a.len()], &a),
            ("gone", &[1], &[1.0]),
            ("nan", &[1], &[f32::NAN]),
            ("turned", &[2, 1], &[1.0, 2.0]),
        ],
    );
    save(
        &right,
        &[
            ("w", &[b.len()], &b),
            ("new", &[1], &[1.0]),
            ("nan", &[1], &[f32::NAN]),
            ("turned", &[1, 2], &[1.0, 2.0]),
        ],
    );
    let pairs = || a.iter().zip(&b).map(|(&a, &b)| (f64::from(a), f64::from(b)));
    let sum = |term: fn(f64, f64) -> f64| pairs().map(|(a, b)| term(a, b)).sum::<f64>();
    let (n, squares) = (a.len() as f64, sum(|a, b| (a - b).powi(2)));
    let wanted = [
        ("max_abs", pairs().map(|(a, b)| (a - b).abs()).fold(0.0, f64::max)),
        ("mean_abs", sum(|a, b| (a - b).abs()) / n),
        ("rmse", (squares / n).sqrt()),
        ("rel_l2", (squares / sum(|a, _| a * a)).sqrt()),
        ("cosine", sum(|a, b| a * b) / (sum(|a, _| a * a) * sum(|_, b| b * b)).sqrt()),
        ("differing", sum(|a, b| f64::from(a != b))),
    ];
    for level in SIMD_LEVELS {
        let report = tenzr!("diff", left, right).env("TENZR_SIMD", level).json(1);
        wanted.iter().for_each(|(key, value)| assert_near(&row(&report, "a", "w")[key], *value, 0.0, key));
        let statuses = [("a", "gone"), ("b", "new"), ("a", "nan"), ("a", "turned")]
            .map(|(side, name)| row(&report, side, name)["status"].clone());
        assert_eq!(statuses, ["only_a", "only_b", "equal", "shape"]);
    }
}

#[test]
fn prefixes_and_renames_pair_and_an_offset_is_named() {
    let folder = scratch();
    let [a, b] = ["a.safetensors", "b.safetensors"].map(|name| folder.path().join(name));
    save(&a, &[("norm.gamma", &[4], &[0.5, 0.25, 0.0, 1.0]), ("w", &[1], &[1.0])]);
    save(&b, &[("norm.weight", &[4], &[1.5, 1.25, 1.0, 2.0]), ("module.w", &[1], &[1.0])]);
    let report = tenzr!("diff", a, b, "--rename", "gamma$=weight").json(1);
    assert_eq!(row(&report, "a", "w")["b"], "module.w");
    assert_eq!(row(&report, "a", "norm.gamma")["note"], "a constant offset: B = A + 1");
}

#[test]
fn a_saved_report_is_inert_in_a_spreadsheet() {
    let (case, folder) = (Case::named("files/awkward-names"), scratch());
    let path = folder.path().join("report.csv");
    tenzr!("diff", case.path, case.path, "-o", path).out();
    let report = fs::read_to_string(path).unwrap();
    assert!(report.contains(r#""'=1+1","'=1+1","equal""#) && !report.contains('\x1b'), "{report}");
}

#[test]
fn a_missing_or_doubtful_value_in_a_dump_is_an_error() {
    let folder = scratch();
    let path = folder.path().join("w.csv");
    for (text, saying) in [
        ("1.5\n#DIV/0!\n2.5\n", "line 2"),
        ("#NUM!,4.5\n1.5,2.5\n", "line 1"),
        ("1.5\n\"\"\n2.5\n", "line 2"),
        ("999\n1,000\n12,500\n", "thousands"),
        ("1,000 2\n3 4,500\n", "thousands"),
        ("400,000.00\n-8,250.50\n", "thousands"),
        ("0\n1.5\n3.0\n", "heading or values"),
        ("     a    b\n0  1.5  2.0\n1  3.0  4.0\n", "labels or values"),
    ] {
        fs::write(&path, text).unwrap();
        tenzr!("stats", path).refuses(saying);
    }
}

#[test]
fn arrays_as_python_r_and_c_have_them_are_dumps() {
    let folder = scratch();
    let path = folder.path().join("w.txt");
    for text in [
        "tensor([[1.5, 2.],\n        [3., 4.]], dtype=torch.float16)\n",
        "Parameter containing:\ntensor([[1.5, 2.],\n        [3., 4.]], requires_grad=True)\n",
        "\"V1\" \"V2\"\n\"1\" 1.5 2\n\"2\" 3 4\n",
        "[1] 1.5 2.0\n[3] 3.0 4.0\n",
        "{\n  {1.5f, 2.0f},\n  {3.0f, 4.0f}\n};\n",
    ] {
        fs::write(&path, text).unwrap();
        assert_eq!(tenzr!("export", path, "--format", "csv").out(), "1.5,2.0\n3.0,4.0\n");
    }
}

#[test]
fn the_brackets_of_a_dump_give_its_shape() {
    let folder = scratch();
    let path = folder.path().join("w.txt");
    for (text, shape) in [
        ("[ 1.  2.  3.\n  4.  5.  6.\n  7.  8.]\n", &[8][..]),
        ("[1 2 3 4\n 5 6 7 8]\n", &[8]),
        ("[[1,2],[3,4],[5,6],[7,8]]", &[4, 2]),
        ("[[1. 2. 3.\n  4.]\n [5. 6. 7.\n  8.]]\n", &[2, 4]),
        ("array([[[1., 2.],\n  [3., 4.]],\n\n [[5., 6.],\n  [7., 8.]]], dtype=float32)", &[2, 2, 2]),
        (&serde_json::to_string_pretty(&[[1, 2, 3, 4], [5, 6, 7, 8]]).unwrap(), &[2, 4]),
    ] {
        fs::write(&path, text).unwrap();
        assert_eq!(tenzr!("ls", path).json(0)["tensors"][0]["shape"], serde_json::json!(shape), "{text}");
        assert_eq!(tenzr!("export", path).out(), "1.0\n2.0\n3.0\n4.0\n5.0\n6.0\n7.0\n8.0\n");
    }
    for (text, saying) in [
        ("[[1, 2],\n [3]]", "line 2 has 1 value"),
        ("[[1, 2],\n ...,\n [3, 4]]", "..."),
        ("Parameter containing: ][", "no rows"),
    ] {
        fs::write(&path, text).unwrap();
        tenzr!("stats", path).refuses(saying);
    }
}

#[test]
fn a_partial_comparison_says_so() {
    let capped = Case::named("text/capped");
    assert!(
        tenzr!("diff", capped.folder.join("m.safetensors"), capped.path).out().contains("only its corner")
    );
    let (cut, folder) = (Case::named("files/shard-missing").path, scratch());
    assert!(tenzr!("diff", cut, cut, "-t", "layers.*").exits(1).out.starts_with("Incomplete"));
    tenzr!("diff", cut, cut, "-t", "layers.1.w").out();
    tenzr!("stats", cut, "-t", "layers.*").refuses("missing");
    tenzr!("export", cut, "-t", "layers.*", "-o", folder.path().join("out.safetensors")).refuses("missing");
}

#[test]
fn an_embedding_that_was_cut_for_no_known_reason_is_not_equal() {
    let folder = scratch();
    let [a, b] = ["a.safetensors", "b.safetensors"].map(|name| folder.path().join(name));
    save(
        &a,
        &[
            ("model.embed_tokens.weight", &[3, 1], &[1.0, 2.0, 3.0]),
            ("model.layers.0.mlp.up_proj.weight", &[1], &[1.0]),
        ],
    );
    save(&b, &[("token_embd.weight", &[2, 1], &[1.0, 2.0]), ("blk.0.ffn_up.weight", &[1], &[1.0])]);
    let report = tenzr!("diff", a, b, "--by-values").json(1);
    assert_eq!(row(&report, "a", "model.embed_tokens.weight")["status"], "only_a");
}

#[test]
fn scales_of_activations_may_stay_on_one_side_of_a_conversion() {
    let folder = scratch();
    let [a, b] = ["a.safetensors", "b.safetensors"].map(|name| folder.path().join(name));
    save(&a, &[("model.layers.0.mlp.up_proj.input_global_scale", &[1], &[4.0])]);
    save(&b, &[("blk.0.ffn_up.input_scale", &[1], &[0.25])]);
    let report = tenzr!("diff", a, b).exits(0).out;
    assert!(report.contains("2 one-sided, as expected"), "{report}");
}
