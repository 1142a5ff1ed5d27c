//! A training run, and variants against a reference: the command and the screen.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};
use tenzr_tui::checkpoint::demo;

use crate::support::explorer::Explorer;
use crate::support::{assert_near, copy_folder, items, row, samples, save, scratch, tenzr};

const CULPRIT: &str = "layers.1.up.weight";
const NAMES: [&str; 5] =
    ["embed.weight", "layers.0.down.weight", "layers.0.up.weight", "layers.1.down.weight", CULPRIT];
/// More than one batch of steps.
const STEPS: u64 = 15;
const FAULT: u64 = 9;

/// Every tensor drifts evenly. From `FAULT` on one of them runs away, and in the last step it has a NaN.
fn values(tensor: usize, step: u64) -> Vec<f32> {
    let len = if tensor == 0 { 70_000 } else { 100 };
    let runaway = if NAMES[tensor] == CULPRIT { step.saturating_sub(FAULT - 1) as f32 * 0.1 } else { 0.0 };
    let value =
        |at: usize| ((at * 7 + tensor) as f32).sin() + (at as f32).cos() * (step as f32 * 1e-3 + runaway);
    let mut values: Vec<f32> = (0..len).map(value).collect();
    if NAMES[tensor] == CULPRIT && step == STEPS {
        values[3] = f32::NAN;
    }
    values
}

fn save_step(run: &Path, step: u64) {
    let folder = run.join(format!("checkpoint-{}", step * 10));
    fs::create_dir_all(&folder).unwrap();
    let all: Vec<_> = (0..NAMES.len())
        .map(|tensor| values(tensor, step))
        .map(|values| ([values.len() / 10, 10], values))
        .collect();
    let tensors: Vec<_> =
        NAMES.iter().zip(&all).map(|(name, (shape, values))| (*name, &shape[..], &values[..])).collect();
    save(&folder.join("model.safetensors"), &tensors);
    let log: Vec<Value> =
        (1..=step).map(|step| json!({ "step": step * 10, "loss": 100.0 / step as f64 })).collect();
    fs::write(
        folder.join("trainer_state.json"),
        json!({ "global_step": step * 10, "log_history": log }).to_string(),
    )
    .unwrap();
}

fn norm(values: impl Iterator<Item = f32>) -> f64 {
    values.filter(|value| value.is_finite()).map(|value| f64::from(value).powi(2)).sum::<f64>().sqrt()
}

fn change(tensor: usize, from: u64, to: u64) -> f64 {
    let pairs =
        || values(tensor, from).into_iter().zip(values(tensor, to)).filter(|(_, new)| new.is_finite());
    norm(pairs().map(|(old, new)| new - old)) / norm(pairs().map(|(old, _)| old))
}

#[test]
fn a_run_gives_every_figure_in_the_order_of_its_steps() {
    let run = scratch();
    for step in 1..=STEPS {
        save_step(run.path(), step);
    }
    let report = tenzr!("series", run.path()).json(0);
    let steps: Vec<_> =
        items(&report["steps"]).iter().map(|step| (step["step"].as_u64(), step["loss"].as_f64())).collect();
    assert_eq!(steps, Vec::from_iter((1..=STEPS).map(|step| (Some(step * 10), Some(100.0 / step as f64)))));
    assert_eq!(report["first_non_finite"], "checkpoint-150");
    assert_eq!(
        [&report["first_departure"]["tensor"], &report["first_departure"]["step"]],
        [CULPRIT, "checkpoint-90"]
    );
    assert_eq!(report["first_departure"]["last_steady"], "checkpoint-80");
    for (tensor, name) in NAMES.iter().enumerate() {
        let found = row(&report, "name", name);
        assert_eq!(found["change"][0], Value::Null);
        for (column, step) in (1..=STEPS).enumerate() {
            let own = values(tensor, step);
            assert_near(&found["l2"][column], norm(own.iter().copied()), 0.0, name);
            assert_near(
                &found["max_abs"][column],
                own.iter().fold(0.0f32, |most, value| most.max(value.abs())).into(),
                0.0,
                name,
            );
            assert_eq!(found["non_finite"][column], own.iter().filter(|value| value.is_nan()).count());
            if step > 1 {
                assert_near(&found["change"][column], change(tensor, step - 1, step), 0.0, name);
            }
        }
    }
}

#[test]
fn a_checkpoint_that_is_cut_short_spoils_only_its_own_column() {
    let run = scratch();
    for step in 1..=4 {
        save_step(run.path(), step);
    }
    let file =
        fs::File::options().write(true).open(run.path().join("checkpoint-20/model.safetensors")).unwrap();
    file.set_len(2000).unwrap();
    let report = tenzr!("series", run.path()).json(2);
    assert!(report["steps"][1]["problem"].as_str().unwrap().contains("cut short"));
    let found = row(&report, "name", CULPRIT);
    assert_eq!(found["l2"][1], Value::Null);
    assert_near(&found["change"][2], change(4, 1, 3), 0.0, "the step after it");
}

#[test]
fn a_run_with_an_unreadable_step_is_not_called_sound() {
    const SOUND: &str = "No NaN or infinity";
    let run = scratch();
    for step in 1..=3 {
        save_step(run.path(), step);
    }
    Explorer::open(&[run.path()], 140, 40).settle().shows(SOUND);
    fs::write(run.path().join("checkpoint-20/model.safetensors"), "cut").unwrap();
    Explorer::open(&[run.path()], 140, 40).settle().shows("1 unreadable").hides(SOUND);
}

#[test]
fn runs_side_by_side_each_have_their_own_loss() {
    let top = scratch();
    let [a, b] = [("small-lr", 2.0), ("large-lr", 7.0)].map(|(name, loss)| {
        let folder = top.path().join(name);
        fs::create_dir(&folder).unwrap();
        save(&folder.join("model.safetensors"), &[("w", &[1], &[1.0])]);
        let log = json!({ "global_step": 5, "log_history": [{ "step": 5, "loss": loss }] });
        fs::write(folder.join("trainer_state.json"), log.to_string()).unwrap();
        folder
    });
    let report = tenzr!("series", a, b).json(0);
    assert_eq!([&report["steps"][0]["loss"], &report["steps"][1]["loss"]], [2.0, 7.0]);
}

#[test]
fn variants_are_held_against_a_reference_across_formats_as_diff_holds_them() {
    let (case, folder) = (samples().join("convert/gemma2"), scratch());
    let [reference, good, bad] = ["hf", "good.gguf", "bad.gguf"].map(|name| case.join(name));
    let card = folder.path().join("card.md");
    let report = tenzr!("series", good, bad, "--against", reference, "-o", card).json(0);
    for pair in items(&tenzr!("diff", reference, bad).json(1)["tensors"]) {
        let found = row(&report, "name", pair["a"].as_str().unwrap());
        assert_near(&found["change"][1], pair["rel_l2"].as_f64().unwrap(), 0.0, "against diff");
        assert!(found["change"][0].as_f64().unwrap() < 1e-6);
    }
    let card = fs::read_to_string(card).unwrap();
    assert!(
        card.contains("| relative error | good.gguf | bad.gguf |") && card.contains("| bits per weight |"),
        "{card}"
    );
}

#[test]
fn a_name_stays_text_in_a_saved_series() {
    let folder = scratch();
    let [a, b, csv] = ["a.safetensors", "b.safetensors", "out.csv"].map(|name| folder.path().join(name));
    save(&a, &[("=cmd|[x](y)", &[1], &[1.0])]);
    save(&b, &[("=cmd|[x](y)", &[1], &[3.0])]);
    tenzr!("series", a, b, "-o", csv).out();
    assert!(
        fs::read_to_string(&csv)
            .unwrap()
            .ends_with("\"'=cmd|[x](y)\",\"b.safetensors\",\"\",\"\",3.0,3.0,0,2.0,\"\"\n")
    );
    let card = csv.with_extension("md");
    tenzr!("series", a, b, "-o", card).out();
    assert!(fs::read_to_string(card).unwrap().contains(r"=cmd\|\[x\](y)"));
}

#[test]
fn the_screen_opens_where_the_run_went_wrong_and_leads_to_that_pair() {
    let run = scratch();
    for step in 1..=STEPS {
        save_step(run.path(), step);
    }
    let mut explorer = Explorer::open(&[run.path()], 140, 40);
    explorer
        .settle()
        .shows("15 checkpoints")
        .shows(&format!("First NaN or infinity at step 150, in {CULPRIT}"));
    explorer.shows(&format!("First to leave its trend: {CULPRIT}, at step 90")).shows("checkpoint-90");
    explorer.press("Enter").shows("A checkpoint-80").shows("B checkpoint-90");
    explorer.press("6 t").shows("{9/15} checkpoint-90").shows(&format!("│ {CULPRIT}"));
    explorer
        .press("Enter ] ↓ → }")
        .shows("{10/15} checkpoint-100")
        .shows(&format!("[1, 1] = {}", values(4, 10)[11]));
}

#[test]
#[cfg(unix)]
fn a_run_that_goes_on_gains_its_new_steps_and_keeps_those_that_were_deleted() {
    let run = scratch();
    for step in 1..=3 {
        save_step(run.path(), step);
    }
    let mut explorer = Explorer::open(&[run.path()], 140, 40);
    explorer.settle().shows("3 checkpoints");
    assert!(!explorer.notice_changes());

    fs::remove_dir_all(run.path().join("checkpoint-10")).unwrap();
    fs::create_dir(run.path().join("checkpoint-40")).unwrap();
    assert!(explorer.notice_changes());
    explorer.shows("4 checkpoints · 1 unreadable");
    assert!(!explorer.notice_changes());

    save_step(run.path(), 4);
    assert!(explorer.notice_changes());
    explorer.shows("4 checkpoints · 5 tensors").press("← ← ←").shows("checkpoint-10").shows("norm 187.");
}

#[test]
fn three_models_are_lined_up_against_the_first_and_keep_the_tensor_between_them() {
    let case = samples().join("convert/gemma2");
    let mut explorer = Explorer::open(&["hf", "good.gguf", "bad.gguf"].map(|name| case.join(name)), 140, 40);
    explorer.settle().shows("Against hf").shows("bits per weight");
    explorer
        .press("1 / 1.self_attn.k_proj Enter Esc }")
        .shows("{2/3} good.gguf")
        .shows("blk.1.attn_k.weight");
}

#[test]
fn the_demo_has_a_run() {
    insta::assert_snapshot!("run", Explorer::open(&demo::ADDRESSES, 140, 40).press("6").screen());
    insta::assert_snapshot!("run_small", Explorer::open(&demo::ADDRESSES, 80, 24).press("6").screen());
}

#[test]
fn a_run_of_adapters_is_applied_to_its_reference() {
    let (run, base) = (scratch(), samples().join("adapters/llama"));
    let cases = ["plain", "dora"].map(|name| samples().join("adapters").join(name));
    for (case, step) in cases.iter().zip(["checkpoint-10", "checkpoint-20"]) {
        copy_folder(&case.join("adapter"), &run.path().join(step));
    }
    let report = tenzr!("series", run.path(), "--against", base).json(0);
    for (step, case) in cases.iter().enumerate() {
        // What PEFT merged, against the base.
        let merged = tenzr!("diff", base, case.join("merged.safetensors"), "--tensors-only").json(1);
        let changed =
            Vec::from_iter(items(&merged["tensors"]).iter().filter(|pair| pair["paired_by"] == "name"));
        assert!(!changed.is_empty());
        for pair in changed {
            let name = pair["a"].as_str().unwrap();
            assert_near(
                &row(&report, "name", name)["change"][step],
                pair["rel_l2"].as_f64().unwrap(),
                1e-6,
                name,
            );
        }
    }
    let first = run.path().join("checkpoint-10");
    tenzr!("series", base, first, run.path().join("checkpoint-20")).out();
    Explorer::open(&[&base, run.path()], 140, 40).settle().shows("Against llama").shows("checkpoint-20");

    tenzr!("series", run.path(), "--lora", first).refuses("--against");
    tenzr!("series", run.path(), "--against", base, "--lora-scale", "2").refuses("--lora names");
}
