//! Seeded properties of the parsers.

use std::fs;
use std::path::{Path, PathBuf};

use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed};
use serde_json::json;
use tenzr_tui::checkpoint::Checkpoint;
use tenzr_tui::dtype::DType;
use tenzr_tui::format::metadata::{Array, Scalar, Value};
use tenzr_tui::format::{Code, Metadata, Name, npy};
use tenzr_tui::output::header::{self, Record, TypeTag};

use crate::fuzz_driver::{OUTPUTS, exercise, exercise_adapter};
use crate::support::{Case, copy_folder, samples, scratch};

pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() }
}

fn originals() -> Vec<Vec<u8>> {
    let cases = [
        "files/every-value-type",
        "files/big-endian",
        "files/gguf-v1",
        "files/scalar-and-empty",
        "text/npy",
        "text/decimal-commas",
        "files/pytorch-views",
        "files/pytorch-legacy",
        "files/pytorch-protocol-0",
        "files/pytorch-protocol-4",
        "files/npz-deflated",
        "files/npz-stored-cut",
    ];
    let mut files: Vec<_> = cases.map(|name| fs::read(Case::named(name).path).unwrap()).into();
    files.extend(["comfy-nvfp4", "bnb-fp4"].map(|name| {
        fs::read(Case::named(&format!("packed/{name}")).folder.join("model.safetensors")).unwrap()
    }));
    files
}

/// The other tests accept a refusal, so they alone would pass if nothing could be written at all.
#[test]
fn a_sound_model_gives_every_output() {
    let folder = scratch();
    let path = folder.path().join("w.safetensors");
    crate::support::save(&path, &[("w", &[2, 32], &[0.5; 64])]);
    assert_eq!(exercise(&path), Some(OUTPUTS));
}

#[test]
fn every_truncation_is_refused_or_reported() {
    let folder = scratch();
    let path = folder.path().join("cut");
    for whole in &originals()[..5] {
        fs::write(&path, whole).unwrap();
        let open = || Checkpoint::open(path.as_os_str(), &Default::default());
        let end = open().unwrap().entries.iter().map(|entry| entry.end()).max().unwrap();
        let file = fs::File::options().write(true).open(&path).unwrap();
        for len in (0..end).rev() {
            file.set_len(len).unwrap();
            if let Ok(cut) = open() {
                // Writing takes longer than all the rest, and little changes from one length to the next.
                assert!(len % 16 != 0 || exercise(&path).is_some());
                assert!(cut.problems.iter().any(|problem| problem.is_error()), "cut at {len}");
            }
        }
    }
}

#[test]
fn a_cut_archive_is_reported_and_gives_no_wrong_value() {
    let folder = scratch();
    let path = folder.path().join("cut");
    for name in ["pytorch-views", "pytorch-legacy", "pytorch-big-endian", "npz-stored", "npz-deflated"] {
        let case = Case::named(&format!("files/{name}"));
        let whole = crate::fuzz_driver::open(&case.path).unwrap();
        let values = |from: &Checkpoint, index| {
            let tensor = from.tensor(index).ok()?;
            tensor.values::<f64>(0, tensor.len() as usize).ok()
        };
        fs::copy(&case.path, &path).unwrap();
        let file = fs::File::options().write(true).open(&path).unwrap();
        // One or two bytes may be text.
        for len in (4..whole.file_bytes()).rev() {
            file.set_len(len).unwrap();
            let Some(cut) = crate::fuzz_driver::open(&path) else { continue };
            assert!(cut.problems.iter().any(|problem| problem.code == Code::Truncated), "{name} at {len}");
            for index in 0..cut.entries.len() {
                assert!(
                    values(&cut, index).is_none_or(|kept| Some(kept) == values(&whole, index)),
                    "{name} at {len}"
                );
            }
        }
    }
}

/// Values that settings are often held against, and some that they should never be.
fn setting() -> impl Strategy<Value = serde_json::Value> {
    let texts =
        ["gptq", "awq", "gptq_v2", "auto-round", "fbgemm_fp8", "compressed-tensors", "group", "(", ""];
    prop_oneof![
        select(&[0, 1, 2, 3, 4, 7, 8, 16, 32, 64, 128, 1 << 32, u64::MAX][..]).prop_map(Into::into),
        select(texts.to_vec()).prop_map(Into::into),
        select(vec![
            json!(null),
            json!(true),
            json!(false),
            json!(-1),
            json!(0.5),
            json!([]),
            json!([0, u64::MAX]),
            json!({})
        ]),
    ]
}

fn pointers(value: &serde_json::Value, here: String, all: &mut Vec<String>) {
    for (key, inner) in value.as_object().into_iter().flatten() {
        pointers(inner, format!("{here}/{key}"), all);
    }
    all.push(here);
}

/// Replaces some values of a JSON file, at any depth.
fn mutate_settings(path: &Path, edits: Vec<(Index, serde_json::Value)>) {
    let Ok(Ok(mut config)) = fs::read(path).map(|bytes| serde_json::from_slice(&bytes)) else { return };
    for (which, value) in edits {
        let mut all = Vec::new();
        pointers(&config, String::new(), &mut all);
        *config.pointer_mut(which.get::<String>(&all)).unwrap() = value;
    }
    fs::write(path, config.to_string()).unwrap();
}

proptest! {
    #![proptest_config(seeded(60))]

    #[test]
    fn mutated_settings_never_panic(which in any::<Index>(), edits in vec((any::<Index>(), setting()), 1..4)) {
        let mut models: Vec<_> = Case::all("packed").into_iter().map(|case| case.folder).collect();
        models.extend(["llama", "gpt2", "mixtral"].map(|name| samples().join("convert").join(name).join("hf")));
        let folder = scratch();
        copy_folder(which.get::<PathBuf>(&models), folder.path());
        mutate_settings(&folder.path().join("config.json"), edits);
        prop_assert!(exercise(folder.path()).is_some());
    }

    #[test]
    fn a_mutated_adapter_never_panics(
        name in select(&["patterns", "dora", "embedding", "bias"][..]),
        edits in vec((any::<Index>(), setting()), 0..3),
        digits in vec((any::<Index>(), b'0'..=b'9'), 0..2),
    ) {
        let (adapters, folder) = (samples().join("adapters"), scratch());
        copy_folder(&adapters.join(name).join("adapter"), folder.path());
        let is_original = edits.is_empty() && digits.is_empty();
        mutate_settings(&folder.path().join("adapter_config.json"), edits);
        let weights = folder.path().join("adapter_model.safetensors");
        let mut bytes = fs::read(&weights).unwrap();
        let places: Vec<usize> = (8..bytes.len().min(600)).filter(|&at| bytes[at].is_ascii_digit()).collect();
        for (which, digit) in digits {
            bytes[*which.get(&places)] = digit;
        }
        fs::write(&weights, bytes).unwrap();
        prop_assert!(exercise_adapter(&adapters.join("llama"), folder.path()) > Some(0) || !is_original);
    }
}

fn value() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        any::<u32>().prop_map(Value::u32),
        any::<u64>().prop_map(|bits| Value::Scalar(Scalar::F64, bits)),
        vec(any::<u8>(), 0..20).prop_map(Value::Text),
        vec(any::<[u8; 2]>(), 0..9)
            .prop_map(|words| Value::Array(Array::Scalars(Scalar::I16, words.concat()))),
    ];
    let nest = |items: Vec<Value>| {
        Value::Array(Array::Nested(items.into_iter().filter(|item| item.as_array().is_some()).collect()))
    };
    leaf.prop_recursive(3, 12, 4, move |inner| vec(inner, 1..4).prop_map(nest))
}

proptest! {
    #![proptest_config(seeded(250))]

    #[test]
    fn mutated_bytes_never_panic(
        which in any::<Index>(),
        edits in vec((0..1500usize, prop_oneof![any::<u8>(), select(&b"\0\xff0129,\""[..])]), 1..4),
    ) {
        let (folder, mut bytes) = (scratch(), which.get(&originals()).clone());
        let len = bytes.len();
        for (at, byte) in edits {
            bytes[at % len] = byte;
        }
        let path = folder.path().join("mutated");
        fs::write(&path, bytes).unwrap();
        if exercise(&path).is_none() {
            let error = Checkpoint::open(path.as_os_str(), &Default::default()).err().unwrap();
            prop_assert!(error.to_string().contains("mutated"), "{error}");
        }
    }

    #[test]
    fn headers_read_back_as_written(
        is_gguf: bool,
        keys in btree_map("k\\PC{0,12}", value(), 0..5),
        tensors in btree_map("t.{0,12}", (select(DType::ALL), vec(0..4u64, 0..5)), 0..6),
    ) {
        let text = |value: Value| if is_gguf { value } else { Value::Text(value.to_string().into()) };
        let metadata = Metadata(keys.into_iter().map(|(key, value)| (key.into(), text(value))).collect());
        let has_place = |dtype: DType| if is_gguf { dtype.ggml_id().is_some() } else { !dtype.is_block() };
        let tensors = tensors.into_iter().filter(|(_, (dtype, _))| has_place(*dtype));
        let tensors: Vec<(Name, DType, Vec<u64>)> = tensors.map(|(name, (dtype, shape))| (name.into(), dtype, [shape, vec![256]].concat())).collect();
        let mut end = 0;
        let records = Vec::from_iter(tensors.iter().map(|(name, dtype, shape)| {
            let (offset, bytes) = (end, dtype.bytes_for(shape.iter().product()));
            end += bytes.next_multiple_of(32);
            Record { name, shape, tag: TypeTag::Known(*dtype), offset, bytes }
        }));
        let header = if is_gguf { header::gguf(&metadata, &records, 32) } else { header::safetensors(&metadata, &records) };
        let folder = scratch();
        let path = folder.path().join("written");
        fs::write(&path, [header, vec![0; end as usize]].concat()).unwrap();
        let read = Checkpoint::open(path.as_os_str(), &Default::default()).unwrap();
        let found: Vec<_> = read.entries.iter().map(|entry| (entry.name.clone(), entry.dtype().unwrap(), entry.shape.to_vec())).collect();
        prop_assert_eq!((found, &read.metadata, &read.problems[..]), (tensors.clone(), &metadata, &[][..]));
    }

    #[test]
    fn an_npy_header_reads_back_in_an_independent_reader(shape in vec(0..100_000u64, 0..4), dtype in select(DType::ALL)) {
        let header = npy::header(npy::nearest_type(dtype), &shape);
        prop_assert_eq!((npyz::NpyFile::new(&header[..]).unwrap().shape().to_vec(), header.len() % 64), (shape, 0));
    }

    #[test]
    fn a_table_reads_the_same_however_it_was_saved(
        rows in vec(vec(any::<f32>(), 3), 2..5),
        separator in select(&[",", ", ", ";", "\t", " ", "   "][..]),
        ending in select(&["\n", "\r\n", "\n\n"][..]),
        start in select(&["", "\u{feff}", "Kernel output\n", "# a comment\n"][..]),
    ) {
        let line = |row: &Vec<f32>| Vec::from_iter(row.iter().map(|value| format!("{value:e}"))).join(separator) + ending;
        let folder = scratch();
        let path = folder.path().join("dump.csv");
        fs::write(&path, start.to_owned() + &rows.iter().map(line).collect::<String>()).unwrap();
        let tensor = Checkpoint::open(path.as_os_str(), &Default::default()).unwrap().tensor(0).unwrap();
        prop_assert_eq!(tensor.shape(), [rows.len() as u64, 3]);
        prop_assert_eq!(tensor.values::<f32>(0, rows.len() * 3).unwrap(), rows.concat());
    }
}
