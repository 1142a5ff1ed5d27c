//! What `check` finds.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::support::explorer::Explorer;
use crate::support::{items, samples, save, scratch, tenzr};

fn weights(count: usize) -> Vec<f32> {
    (1..=count).map(|at| (at as f32).sin() * 0.03).collect()
}

fn save_sound(path: &Path) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    save(path, &[("w", &[8, 8], &weights(64))]);
}

fn codes(report: &Value) -> Vec<&str> {
    items(&report["problems"]).iter().map(|problem| problem["code"].as_str().unwrap()).collect()
}

/// The report on one tensor of small weights, some of which are replaced.
fn check_one(name: &str, shape: &[usize], replaced: impl IntoIterator<Item = (usize, f32)>) -> Value {
    let folder = scratch();
    let path = folder.path().join("m.safetensors");
    let mut values = weights(shape.iter().product());
    for (at, value) in replaced {
        values[at] = value;
    }
    save(&path, &[(name, shape, &values)]);
    tenzr!("check", path).json(0)
}

#[test]
fn a_huge_value_among_small_ones_is_found_with_its_index() {
    let found = &check_one("w", &[300, 200], [(40_321, 50_000.0), (50_000, -900.0)])["problems"][0];
    assert_eq!(
        [&found["code"], &found["index"], &found["count"]],
        [&json!("outlier"), &json!([201, 121]), &json!(2)]
    );
    assert_eq!(codes(&check_one("norm.weight", &[64], [(3, 50_000.0)])), ["outlier"]);
    let noise = (0..400).map(|at| (at, if at % 2 == 0 { 1e30 } else { -1e25 }));
    assert_eq!(check_one("w", &[20, 20], noise)["problems"][0]["count"], 400);
}

#[test]
fn long_tails_masks_and_running_sums_are_no_outliers() {
    let causal = (0..400).filter(|at| at % 20 > at / 20).map(|at| (at, f32::MIN));
    for report in [
        check_one("w", &[30, 20], [(7, 12.0)]),
        check_one("k_proj.bias", &[64], [(7, 450.0)]),
        check_one("bn.running_var", &[64], [(7, 1e6)]),
        check_one("attention.bias", &[20, 20], causal),
    ] {
        assert_eq!(report["problems"], json!([]));
    }
}

#[test]
fn an_importance_matrix_may_hold_huge_values() {
    let folder = scratch();
    let path = folder.path().join("imatrix.dat");
    let name = "blk.0.ffn_down.weight";
    let word = |number: usize| (number as u32).to_le_bytes();
    let sums: Vec<u8> = (0..64).flat_map(|at| if at == 9 { 1e5f32 } else { 0.03 }.to_le_bytes()).collect();
    // One entry: its name, the count of calls, and the sums.
    fs::write(&path, [&word(1)[..], &word(name.len()), name.as_bytes(), &word(1), &word(64), &sums].concat())
        .unwrap();
    assert_eq!(tenzr!("stats", path).json(0)["tensors"][0]["max"], 1e5);
    assert_eq!(tenzr!("check", path).json(0)["problems"], json!([]));
}

#[test]
fn runs_of_zero_rows_are_given_as_ranges() {
    let zeros = (3 * 4..4 * 4).chain(10 * 4..20 * 4).map(|at| (at, 0.0));
    let found = &check_one("w", &[20, 4], zeros)["problems"][0];
    assert_eq!(found["message"], "all zero in 11 of 20 rows: 3, 10–19");
    assert_eq!((&found["ranges"], items(&found["rows"]).len()), (&json!([[3, 3], [10, 19]]), 11));
}

#[test]
fn every_model_of_every_path_is_checked() {
    let folder = scratch();
    let [plain, variant, other] = ["m/model.safetensors", "m/model.fp16.safetensors", "other.safetensors"]
        .map(|name| folder.path().join(name));
    save_sound(&plain);
    save_sound(&other);
    save(&variant, &[("w", &[2], &[1.0, f32::NAN])]);
    let report = tenzr!("check", folder.path().join("m"), other, plain).json(1);
    assert_eq!(
        (codes(&report), &report["scanned"], items(&report["models"]).len()),
        (vec!["nan"], &json!(3), 3)
    );
    assert_eq!(report["problems"][0]["model"], variant.to_str().unwrap());

    fs::write(&variant, b"\0\0\0").unwrap();
    assert!(tenzr!("check", folder.path().join("m")).exits(1).out.contains("2 models: 1 error"));
    let printed = tenzr!("check", folder.path().join("absent"), other).exits(2);
    assert!(printed.out.contains("no problems") && printed.err.contains("absent"));
}

#[test]
fn a_glob_of_shards_is_one_model() {
    let [first, second] =
        [1, 2].map(|shard| samples().join(format!("files/shards/model-0000{shard}-of-00003.safetensors")));
    assert_eq!(items(&tenzr!("check", first, second).json(0)["models"]).len(), 1);
}

fn sha256(bytes: &[u8]) -> String {
    Sha256::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect()
}

#[cfg(unix)]
#[test]
fn a_file_of_the_hubs_cache_is_held_to_its_name() {
    use std::os::unix::fs::symlink;

    let cache = scratch();
    // A blob may be a link into a shared store, where its name is another kind of hash.
    let shared = cache.path().join("blobs/00").join("0".repeat(64));
    save_sound(&shared);
    let mut bytes = fs::read(&shared).unwrap();
    let (blobs, snapshot) =
        (cache.path().join("models--o--r/blobs"), cache.path().join("models--o--r/snapshots/1"));
    fs::create_dir_all(&blobs).unwrap();
    fs::create_dir_all(&snapshot).unwrap();
    symlink(&shared, blobs.join(sha256(&bytes))).unwrap();
    symlink(format!("../../blobs/{}", sha256(&bytes)), snapshot.join("model.safetensors")).unwrap();
    // From `printf '{}' | git hash-object --stdin`.
    let config = blobs.join("9e26dfeeb6e641a33dae4961196235bdb965b21b");
    fs::write(&config, "{}").unwrap();
    symlink(&config, snapshot.join("config.json")).unwrap();
    assert_eq!(tenzr!("check", snapshot).json(0)["problems"], json!([]));

    fs::write(&config, "{ }").unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    fs::write(&shared, bytes).unwrap();
    assert_eq!(codes(&tenzr!("check", snapshot).json(1)), ["hash-mismatch"; 2]);
}

#[test]
fn data_is_held_to_the_hash_in_its_metadata() {
    let folder = scratch();
    let path = folder.path().join("m.safetensors");
    let check = |data: &[u8]| {
        // The SHA-256 of `abc`, from FIPS 180.
        let hash = "0xBA7816BF8F01CFEA414140DE5DAE2223B00361A396177A9CB410FF61F20015AD";
        let header = json!({
            "__metadata__": { "format": "pt", "modelspec.hash_sha256": hash },
            "w": { "dtype": "U8", "shape": [3], "data_offsets": [0, 3] },
        });
        let header = header.to_string();
        fs::write(&path, [&(header.len() as u64).to_le_bytes(), header.as_bytes(), data].concat()).unwrap();
        tenzr!("check", path).json(0)
    };
    assert_eq!(check(b"abc")["problems"], json!([]));
    assert_eq!(codes(&check(b"abd")), ["hash-mismatch"]);
}

#[test]
fn the_check_screen_shows_the_settings_and_the_values_together() {
    let folder = scratch();
    let mut values = weights(32 * 8);
    values[9] = 31_000.0;
    save(&folder.path().join("model.safetensors"), &[("model.embed_tokens.weight", &[32, 8], &values)]);
    let config = json!({
        "model_type": "llama", "architectures": ["LlamaForCausalLM"], "vocab_size": 40, "hidden_size": 8,
        "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1,
    });
    fs::write(folder.path().join("config.json"), config.to_string()).unwrap();
    Explorer::open(&[folder.path()], 140, 40).settle().press("4").shows("model-mismatch").shows("outlier");
}
