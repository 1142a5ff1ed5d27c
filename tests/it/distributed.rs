//! Checkpoints that several ranks saved open as the model that they hold, and say what is wrong when they do not.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::fuzz_driver::{FILES_OF_SETS, exercise_replacing};
use crate::support::explorer::Explorer;
use crate::support::{items, names_in, row, samples, scratch, tenzr};

/// Each layout, with the file of one of its ranks.
const LAYOUTS: [(&str, &str); 5] = [
    ("dcp", "__1_0.distcp"),
    ("safetensors", "shard-00002-model-00001-of-00001.safetensors"),
    ("mesh", "model_world_size_4_rank_1.pt"),
    ("zero1", "global_step1/zero_pp_rank_1_mp_rank_00_optim_states.pt"),
    ("zero3", "global_step1/zero_pp_rank_1_mp_rank_00_optim_states.pt"),
];

fn sample(name: &str) -> PathBuf {
    samples().join("distributed").join(name)
}

fn copy(from: &Path, to: &Path) -> PathBuf {
    fs::create_dir_all(to).unwrap();
    for name in names_in(from) {
        if from.join(&name).is_dir() {
            copy(&from.join(&name), &to.join(&name));
        } else {
            fs::write(to.join(&name), fs::read(from.join(&name)).unwrap()).unwrap();
        }
    }
    to.into()
}

/// The messages of the problems with this code.
fn messages(report: &Value, code: &str) -> String {
    let with_code = items(&report["problems"]).iter().filter(|problem| problem["code"] == code);
    with_code.map(|problem| format!("{}: {}\n", problem["tensor"], problem["message"])).collect()
}

#[test]
fn every_layout_is_the_whole_model_by_its_folder_or_by_one_rank() {
    for (layout, rank) in LAYOUTS {
        for path in [sample(layout), sample(layout).join(rank)] {
            let report = tenzr!("diff", sample("whole"), path).json(0);
            assert_eq!(
                row(&report, "a", "model.layers.0.mlp.gate_proj.weight")["status"],
                "equal",
                "{path:?}"
            );
        }
        let report = tenzr!("check", sample(layout)).json(0);
        assert!(items(&report["problems"]).is_empty() && items(&report["models"]).len() == 1, "{report}");
    }
}

#[test]
fn a_cast_gives_a_folder_with_one_file_and_the_config() {
    for (layout, _) in LAYOUTS {
        let folder = scratch();
        let out = folder.path().join("out/");
        tenzr!("cast", sample(layout), "--to", "F32", "-o", out).exits(0);
        assert_eq!(names_in(&out), ["config.json", "model.safetensors"], "{layout}");
        tenzr!("diff", sample("whole"), out, "--tensors-only").exits(0);
    }
}

#[test]
fn tied_weights_that_ranks_saved_once_count_once() {
    let parameters = |name| tenzr!("ls", sample(name)).json(0)["parameters"].clone();
    for layout in ["zero1", "zero3", "mesh"] {
        assert_eq!(parameters(layout), parameters("whole"), "{layout}");
    }
}

#[test]
fn a_lost_rank_is_named_and_nothing_is_written() {
    for (layout, rank) in LAYOUTS {
        let folder = scratch();
        let own = copy(&sample(layout), &folder.path().join("checkpoint"));
        fs::remove_file(own.join(rank)).unwrap();
        let missing = messages(&tenzr!("check", own).json(1), "missing-shard");
        assert!(missing.contains("rank 1"), "{layout}: {missing}");
        tenzr!("cast", own, "--to", "F32", "-o", folder.path().join("out/")).refuses("rank 1");
    }
}

#[test]
fn a_rank_that_is_cut_short_is_an_error() {
    for (layout, rank) in LAYOUTS {
        let folder = scratch();
        let own = copy(&sample(layout), &folder.path().join("checkpoint"));
        let bytes = fs::read(own.join(rank)).unwrap();
        fs::write(own.join(rank), &bytes[..bytes.len() / 3]).unwrap();
        let report = tenzr!("check", own).json(1).to_string();
        assert!(report.contains(rank.rsplit('/').next().unwrap()), "{layout}: {report}");
        tenzr!("cast", own, "--to", "F32", "-o", folder.path().join("out/")).exits(2);
    }
}

#[test]
fn a_lost_last_rank_of_the_safetensors_form_shows_against_the_config() {
    let folder = scratch();
    let own = copy(&sample("safetensors"), &folder.path().join("checkpoint"));
    fs::remove_file(own.join("shard-00003-model-00001-of-00001.safetensors")).unwrap();
    tenzr!("check", own).exits(1);
    tenzr!("cast", own, "--to", "F32", "-o", folder.path().join("out/")).exits(2);
}

#[test]
fn a_save_that_did_not_finish_is_an_error() {
    let folder = scratch();
    let own = copy(&sample("dcp"), folder.path());
    fs::remove_file(own.join(".metadata")).unwrap();
    assert!(messages(&tenzr!("check", own).json(1), "missing-shard").contains("did not finish"));
}

#[test]
fn a_damaged_box_fails_its_checksum() {
    let folder = scratch();
    let own = copy(&sample("dcp"), folder.path());
    let first = tenzr!("export", own, "-t", "model.embed_tokens.weight", "--slice", "5,0").array().values[0];
    let mut bytes = fs::read(own.join("__1_0.distcp")).unwrap();
    let at = bytes.windows(4).position(|word| word == (first as f32).to_le_bytes()).unwrap();
    bytes[at] ^= 1;
    fs::write(own.join("__1_0.distcp"), bytes).unwrap();
    assert!(messages(&tenzr!("check", own).json(1), "hash-mismatch").contains("rank 1"));
}

/// Rewrites the offsets of one tensor in the file of rank 1.
fn with_offsets(folder: &Path, from: &str, to: &str) -> Value {
    let own = copy(&sample("safetensors"), folder);
    let path = own.join(LAYOUTS[1].1);
    let mut bytes = fs::read(&path).unwrap();
    let at = bytes.windows(from.len()).position(|text| text == from.as_bytes()).unwrap();
    bytes[at..at + to.len()].copy_from_slice(to.as_bytes());
    fs::write(path, bytes).unwrap();
    tenzr!("check", own).json(1)
}

#[test]
fn a_gap_and_an_overlap_name_their_ranks() {
    let gap = messages(&with_offsets(scratch().path(), "[5, 0]", "[6, 0]"), "gap");
    assert!(gap.contains("no rank here holds [5:6, 0:8], next to the box [6:11, 0:8] of rank 1"), "{gap}");

    let folder = scratch();
    let own = copy(&sample("safetensors"), folder.path());
    fs::copy(own.join(LAYOUTS[1].1), own.join("shard-00004-model-00001-of-00001.safetensors")).unwrap();
    let overlap = messages(&with_offsets(&own, "[5, 0]", "[4, 0]"), "overlap");
    assert!(overlap.contains("[0:5, 0:8] of rank 0 and [4:9, 0:8] of rank 1 overlap"), "{overlap}");
}

#[test]
fn placements_are_followed_or_refused() {
    let folder = sample("placements");
    let counting: Vec<f64> = (0..35).map(f64::from).collect();
    for name in ["replicated", "nested", "same"] {
        let array = tenzr!("export", folder, "-t", name).array();
        assert_eq!((array.shape, array.values), (vec![5, 7], counting.clone()), "{name}");
    }
    let corner = tenzr!("export", folder, "-t", "replicated", "--slice", "1:3,3:5").array();
    assert_eq!(corner.values, [10.0, 11.0, 17.0, 18.0]);
    tenzr!("export", folder, "-t", "partial").refuses("on rank 0, it is Partial");
    tenzr!("export", folder, "-t", "differs").refuses("rank 2 has 1.0 where rank 0 has 0.0");
    let report = tenzr!("check", folder).json(1);
    assert!(
        messages(&report, "placement").contains("partial")
            && report.to_string().contains("replicas disagree")
    );
}

#[test]
fn one_rank_under_any_name_is_no_model() {
    let folder = scratch();
    for (from, name) in [
        ("mesh/model_world_size_4_rank_0.pt", "model.pt"),
        (&format!("safetensors/{}", LAYOUTS[1].1), "m.safetensors"),
    ] {
        let path = folder.path().join(name);
        fs::copy(sample(from), &path).unwrap();
        assert!(messages(&tenzr!("check", path).json(1), "gap").contains("no rank here holds"));
        tenzr!("cast", path, "--to", "F16", "-o", folder.path().join("out/")).exits(2);
    }
}

#[test]
fn raw_shows_what_was_saved() {
    let listing = tenzr!("ls", sample("dcp"), "--raw").json(0);
    row(&listing, "name", "app.model.model.norm.weight");
    row(&listing, "name", "app.optim.state.model.norm.weight.exp_avg");
    assert_eq!(tenzr!("meta", sample("dcp"), "step").out().trim(), "7");

    let one_rank = tenzr!("ls", sample("mesh").join(LAYOUTS[2].1), "--raw").json(0);
    assert_eq!(row(&one_rank, "name", "model.embed_tokens.weight")["shape"], serde_json::json!([7, 8]));
    let all_ranks = tenzr!("ls", sample("mesh"), "--raw").json(0);
    row(&all_ranks, "name", "model_world_size_4_rank_3.model.norm.weight");
}

#[test]
fn the_moments_of_zero_go_by_their_parameters() {
    for layout in ["zero1", "zero3"] {
        for name in ["model.layers.0.mlp.up_proj.weight", "model.norm.weight"] {
            let moment = format!("optimizer.state.{name}.exp_avg");
            let wanted = tenzr!("export", sample("exp_avg.safetensors"), "-t", name).array();
            tenzr!("export", sample(layout), "--raw", "-t", moment)
                .array()
                .assert_matches(&wanted, 1e-5, name);
        }
    }
}

#[test]
fn a_run_of_them_is_a_series() {
    let run = scratch();
    copy(&sample("mesh"), &run.path().join("global_step_10/actor"));
    fs::copy(sample("placements/rank0.pt"), run.path().join("global_step_10/data.pt")).unwrap();
    copy(&sample("zero3"), &run.path().join("global_step_20"));
    copy(&sample("dcp"), &run.path().join("global_step_30"));
    let report = tenzr!("series", run.path()).json(0);
    assert_eq!(row(&report, "name", "model.norm.weight")["change"], serde_json::json!([null, 0.0, 0.0]));
}

#[test]
fn megatron_is_refused_with_advice_that_works() {
    let folder = scratch();
    for rank in ["mp_rank_00", "mp_rank_01"] {
        fs::create_dir(folder.path().join(rank)).unwrap();
        fs::copy(
            sample("zero1/global_step1/mp_rank_00_model_states.pt"),
            folder.path().join(rank).join("model_optim_rng.pt"),
        )
        .unwrap();
    }
    let one_rank = folder.path().join("mp_rank_00/model_optim_rng.pt");
    tenzr!("ls", folder.path()).refuses("Megatron's older format");
    tenzr!("ls", one_rank).refuses("--raw");
    tenzr!("ls", one_rank, "--raw").exits(0);
    tenzr!("check", folder.path()).exits(1);
}

#[test]
fn the_bytes_view_says_which_rank_holds_a_value() {
    let mut explorer = Explorer::open(&[sample("dcp")], 140, 40);
    explorer.settle().shows("3 ranks").press("/embed Enter");
    explorer.click("Bytes").settle().shows("rank 0, in __0_0.distcp");
    explorer.press(": 5,0 Enter").shows("rank 1, in __1_0.distcp");
}

#[test]
fn no_damage_to_one_file_causes_a_panic() {
    /// `TENZR_DAMAGES` asks for a longer run.
    const DAMAGES: usize = 12;
    let damages = std::env::var("TENZR_DAMAGES").map_or(DAMAGES, |count| count.parse().unwrap());
    let mut opened = 0;
    for file in
        FILES_OF_SETS.map(|file| samples().join(file)).into_iter().chain([samples().join("onnx/types.onnx")])
    {
        let sound = fs::read(&file).unwrap();
        for seed in 1..=damages {
            // Multiples of two large primes scatter over the first part of the file, where its header is.
            let mut bytes = sound.clone();
            let at = seed * 104_729 % sound.len().min(11_000);
            bytes[at] = if seed % 2 == 0 { bytes[at].wrapping_add(1) } else { (seed * 7919) as u8 };
            opened += usize::from(exercise_replacing(&file, &bytes));
        }
    }
    assert!(opened > damages);
}
