//! Seeded properties of the parsers.

use std::fs;

use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed};
use tenzr_tui::checkpoint::Checkpoint;
use tenzr_tui::dtype::DType;
use tenzr_tui::format::metadata::{Array, Scalar, Value};
use tenzr_tui::format::{Metadata, Name, Record, gguf, npy, safetensors};

use crate::exercise::exercise;
use crate::support::{Case, scratch};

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
    ];
    let mut files: Vec<_> = cases.map(|name| fs::read(Case::named(name).path).unwrap()).into();
    files.extend(["comfy-nvfp4", "bnb-fp4"].map(|name| {
        fs::read(Case::named(&format!("packed/{name}")).folder.join("model.safetensors")).unwrap()
    }));
    files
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
            if exercise(&path) {
                assert!(open().unwrap().problems.iter().any(|problem| problem.is_error()), "cut at {len}");
            }
        }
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
    #![proptest_config(seeded(400))]

    #[test]
    fn mutated_bytes_never_panic(
        which in any::<Index>(),
        edits in vec((0..1500usize, prop_oneof![any::<u8>(), select(&b"\0\xff0129,\""[..])]), 1..4),
    ) {
        let (folder, mut bytes) = (scratch(), which.get(&originals()).clone());
        let len = bytes.len();
        edits.into_iter().for_each(|(at, byte)| bytes[at % len] = byte);
        let path = folder.path().join("mutated");
        fs::write(&path, bytes).unwrap();
        if !exercise(&path) {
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
            Record { name, shape, dtype: *dtype, offset, bytes }
        }));
        let header = if is_gguf { gguf::header(&metadata, &records, 32) } else { safetensors::header(&metadata, &records) };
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
