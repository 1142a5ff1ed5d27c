//! An optimizer's state goes by its parameters' names where those are certain, and a run's findings leave it be.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::support::explorer::Explorer;
use crate::support::{items, names_in, row, samples, save, scratch, tenzr};

fn sample(name: &str) -> PathBuf {
    samples().join("optimizers").join(name)
}

/// Holds each name that is given to Trainer's own, and returns how many parameters got one and how many there are.
fn named_of(checkpoint: &str) -> (usize, usize) {
    let wanted: Vec<String> =
        serde_json::from_slice(&fs::read(sample(checkpoint).join("names.json")).unwrap()).unwrap();
    let listing = tenzr!("ls", sample(checkpoint).join("optimizer.pt")).json(0);
    let mut named = 0;
    for (number, name) in wanted.iter().enumerate() {
        let alias = format!("state.{number}.exp_avg");
        if let Some(found) = items(&listing["tensors"]).iter().find(|row| row["alias"] == alias) {
            assert_eq!(found["name"], format!("state.{name}.exp_avg"));
            named += 1;
        }
    }
    (named, wanted.len())
}

fn copy_of(checkpoint: &str) -> tempfile::TempDir {
    let folder = scratch();
    for name in names_in(&sample(checkpoint)) {
        fs::write(folder.path().join(&name), fs::read(sample(checkpoint).join(&name)).unwrap()).unwrap();
    }
    folder
}

#[test]
fn the_names_are_those_that_trainer_has() {
    assert_eq!(named_of("llama"), (21, 21));
    assert_eq!(named_of("gpt2"), (16, 16));
}

#[test]
fn with_a_frozen_layer_only_what_is_certain_is_named() {
    // The embedding, the head and nothing of the layers, since either could be the frozen one.
    assert_eq!(named_of("frozen"), (2, 12));
}

#[test]
fn the_number_still_selects_it_and_raw_shows_only_that() {
    let path = sample("llama/optimizer.pt");
    let by_number = tenzr!("export", path, "-t", "state.1.exp_avg").out();
    assert_eq!(
        by_number,
        tenzr!("export", path, "-t", "state.model.layers.0.self_attn.q_proj.weight.exp_avg").out()
    );
    row(&tenzr!("ls", path, "--raw").json(0), "name", "state.1.exp_avg");
    Explorer::open(&[path], 140, 40)
        .press("/lm_head Enter")
        .shows("state.lm_head.weight")
        .shows("Saved as state.15");
}

#[test]
fn another_model_beside_it_gives_no_names() {
    let folder = copy_of("gpt2");
    fs::copy(sample("llama/optimizer.pt"), folder.path().join("optimizer.pt")).unwrap();
    let listing = tenzr!("ls", folder.path().join("optimizer.pt")).json(0);
    assert!(items(&listing["tensors"]).iter().all(|row| row["alias"].is_null()));
}

#[test]
fn names_that_the_optimizer_saved_need_no_model() {
    assert_eq!(
        row(&tenzr!("ls", sample("stated.pt")).json(0), "name", "state.bias.exp_avg")["shape"],
        json!([3])
    );
}

#[test]
fn check_finds_an_optimizer_that_is_half_written() {
    let folder = copy_of("llama");
    assert!(items(&tenzr!("check", folder.path()).json(0)["problems"]).is_empty());
    let bytes = fs::read(folder.path().join("optimizer.pt")).unwrap();
    fs::write(folder.path().join("optimizer.pt"), &bytes[..bytes.len() / 2]).unwrap();
    assert!(tenzr!("check", folder.path()).exits(1).out.contains("optimizer.pt: 1 error"));
}

/// The series of a run in which `w` takes these values, two tensors are frozen, and a counter leaps.
fn series_of(run: &Path, values: &[f32]) -> Value {
    for (step, &value) in values.iter().enumerate() {
        let counter = if step > 3 { 1e6 } else { step as f32 };
        let tensors: [(&str, &[usize], &[f32]); 4] = [
            ("w", &[2], &[value, 1.0]),
            ("layers.2.a", &[1], &[3.0]),
            ("layers.2.b", &[1], &[4.0]),
            ("state.0.step", &[], &[counter]),
        ];
        save(&run.join(format!("step-{}.safetensors", 10 * (step + 1))), &tensors);
    }
    tenzr!("series", run).json(0)
}

#[test]
fn a_series_names_what_never_moved_and_passes_over_counters() {
    let run = scratch();
    let report = series_of(run.path(), &[1.0, 1.01, 1.02, 1.03, 1.04, 1.05]);
    assert_eq!(
        (&report["unchanged"], &report["first_departure"]),
        (&json!(["layers.2.a", "layers.2.b"]), &Value::Null)
    );
    let printed = tenzr!("series", run.path()).out();
    assert!(
        printed.contains("2 tensors never change: all of layers.2.*") && !printed.contains("state.0.step")
    );
    Explorer::open(&[run.path()], 140, 40).settle().shows("2 tensors never change");
}

#[test]
fn a_spike_in_the_first_steps_is_found_by_those_after_it() {
    let step_of = |values: &[f32]| series_of(scratch().path(), values)["first_departure"]["step"].clone();
    assert_eq!(step_of(&[1.0, 1.2, 1.21, 1.22, 1.23]), "step-20.safetensors");
    assert_eq!(step_of(&[1.0, 1.01, 1.2, 1.21, 1.22]), "step-30.safetensors");
    // A warm-up, and a learning rate that decays to nothing.
    assert_eq!(step_of(&[1.0, 1.01, 1.04, 1.09, 1.15]), Value::Null);
    assert_eq!(step_of(&[1.0, 1.085, 1.135, 1.155, 1.158]), Value::Null);
}
