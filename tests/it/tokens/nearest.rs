//! `stats --near`.

use serde_json::Value;

use super::{Folder, ids};
use crate::support::{assert_near, items, save, tenzr};

fn indices(report: &Value) -> Vec<u64> {
    items(&report["tensors"][0]["nearest_rows"]).iter().map(|row| row["index"].as_u64().unwrap()).collect()
}

#[test]
fn rows_are_ranked_by_their_angle_whatever_their_length() {
    let folder = Folder::llama();
    let report = tenzr!("stats", folder.path, "--near", "0", "--rows", "3").json(0);
    assert_eq!(indices(&report), [1, 2, 3]);
    let third = &report["tensors"][0]["nearest_rows"][2];
    assert_near(&third["cosine"], (3.0_f64 / 200.0).cos(), 1e-6, "the cosine");
    assert_eq!(third["token"], "!");
}

#[test]
fn a_row_is_found_by_its_text_or_its_stored_spelling() {
    let folder = Folder::llama();
    let id = ids(&folder.path, " the")[0].as_u64().unwrap();
    for token in [" the", "Ġthe"] {
        let mut found = indices(&tenzr!("stats", folder.path, "--near", token, "--rows", "2").json(0));
        found.sort();
        assert_eq!(found, [id - 1, id + 1]);
    }
    tenzr!("stats", folder.path, "--near", "zebras").refuses("is not one token");
    tenzr!("stats", folder.path, "--near", "408").refuses("there is no row 408");
}

#[test]
fn a_row_without_a_direction_is_near_to_none() {
    let folder = Folder::llama();
    let path = folder.beside("a.safetensors");
    save(&path, &[("w", &[4, 2], &[1.0, 0.0, 0.0, 0.0, f32::NAN, 1.0, -1.0, 0.0])]);
    assert_eq!(indices(&tenzr!("stats", path, "--near", "0").json(0)), [3]);
    tenzr!("stats", path, "--near", "1").refuses("no direction");
}
