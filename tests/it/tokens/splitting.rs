//! `tokenize` gives transformers' ids for a folder, and llama.cpp's for a GGUF.

use std::fs;
use std::path::Path;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};
use tenzr_tui::checkpoint::Checkpoint;
use tenzr_tui::tokens::{Special, TextScope, Tokenizer};

use super::{Folder, cases, changed, ids, sample};
use crate::support::{items, scratch, tenzr};

#[track_caller]
fn assert_ids(path: &Path, case: &Value, texts: &Value, what: &Value) {
    for (text, wanted) in items(texts).iter().zip(items(&case["ids"])) {
        assert_eq!(
            &ids(path, text.as_str().unwrap()),
            wanted,
            "{text} with {} and {what}",
            case["vocabulary"]
        );
    }
    let plain = tenzr!("tokenize", path, "--text", texts[4].as_str().unwrap(), "--plain").json(0);
    assert_eq!(plain["ids"], case["plain"], "plain, with {} and {what}", case["vocabulary"]);
}

#[test]
fn a_folder_gives_the_ids_of_transformers() {
    let cases = cases();
    for case in items(&cases["folders"]) {
        let [vocabulary, file] = ["vocabulary", "file"].map(|key| case[key].as_str().unwrap());
        let folder = Folder::new(vocabulary, file, &case["config"]);
        let folder = folder.with("config.json", &json!({"model_type": case["model_type"]}));
        assert_ids(&folder.path, case, &cases["texts"], &case["config"]);
    }
}

#[test]
fn a_gguf_gives_the_ids_of_llama_cpp() {
    let (cases, scratch) = (cases(), scratch());
    for case in items(&cases["ggufs"]) {
        let original = sample(case["vocabulary"].as_str().unwrap());
        let path = changed(&original, &case["changes"], scratch.path().join("changed.gguf"));
        assert_ids(&path, case, &cases["texts"], &case["changes"]);
    }
}

#[test]
fn a_splitter_for_one_text_gives_the_ids_of_the_whole_vocabulary() {
    let config =
        Config { cases: 40, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
    let marks = Folder::new("marks.json", "tokenizer.json", &json!({"tokenizer_class": "LlamaTokenizer"}));
    let composing =
        Folder::new("bytes.json", "tokenizer.json", &json!({"tokenizer_class": "Qwen2Tokenizer"}));
    let folders =
        [&marks, &composing].map(|it| Checkpoint::open_tokenizer(it.path.as_os_str()).unwrap().unwrap());
    let ggufs = ["bytes.gguf", "pieces.gguf"]
        .map(|name| Checkpoint::open(sample(name).as_os_str(), &Default::default()).unwrap());
    for checkpoint in folders.iter().chain(&ggufs) {
        let tokenizer = Tokenizer::of(checkpoint).unwrap();
        let whole = tokenizer.splitter(TextScope::AnyText).unwrap();
        proptest!(config.clone(), |(text in "(the|tion| |▁|\n|<s>|e\u{301}|中|in|2024|[a-t]){0,16}")| {
            let narrow = tokenizer.splitter(TextScope::Only(&[&text])).unwrap();
            prop_assert_eq!(narrow.split(&text, Special::AddAndRead), whole.split(&text, Special::AddAndRead));
        });
    }
}

#[test]
fn a_variant_of_a_well_known_pattern_keeps_its_own_groups_of_digits() {
    let pattern = |digits: &str| {
        format!(
            r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{{L}}\p{{N}}]?\p{{L}}+|{digits}{}",
            r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
        )
    };
    let words =
        json!({"type": "WordLevel", "unk_token": "?", "vocab": {"?": 0, "12": 1, "34": 2, "1234": 3}});
    for (digits, wanted) in [(r"\p{N}{1,2}", json!([1, 2])), (r"\p{N}+", json!([3]))] {
        let split = json!({"type": "Split", "pattern": {"Regex": pattern(digits)}, "behavior": "Isolated"});
        let folder = Folder::llama().rule("/pre_tokenizer", split).rule("/model", words.clone());
        assert_eq!(ids(&folder.path, "1234"), wanted);
    }
}

#[test]
fn tokens_are_printed_as_their_text_with_their_stored_spelling() {
    let printed = tenzr!("tokenize", sample("pieces.gguf"), "--text", "the中\u{1b}").out();
    let rows: Vec<Vec<&str>> = printed
        .lines()
        .map(|line| line.split("  ").map(str::trim).filter(|cell| !cell.is_empty()).skip(1).collect())
        .collect();
    assert_eq!(rows[1], ["\"<s>\"", "<s>", "control"]);
    assert_eq!(rows[2], ["\" the\"", "▁the"]);
    assert_eq!(rows[3], [r#""\xe4""#, "<0xE4>", "byte"]);
    assert!(
        !printed.contains('\u{1b}') && printed.ends_with("6 tokens, as llama.cpp splits it\n"),
        "{printed}"
    );
}

#[test]
fn what_cannot_be_run_is_refused_with_the_cause() {
    let scratch = scratch();
    let unknown = changed(&sample("bytes.gguf"), &json!({"pre": "qwen-2"}), scratch.path().join("a.gguf"));
    tenzr!("tokenize", unknown, "--text", "a").refuses("`qwen-2`, a pre-tokenizer that is not known");
    let in_python = Folder::llama().set("tokenizer_config.json", "/tokenizer_class", json!("ByT5Tokenizer"));
    tenzr!("tokenize", in_python.path, "--text", "a").refuses("the Python code of ByT5Tokenizer");
    let doubling = json!({"type": "Replace", "pattern": {"String": "a"}, "content": "aa"});
    let growing =
        Folder::llama().rule("/normalizer", json!({"type": "Sequence", "normalizers": vec![doubling; 60]}));
    tenzr!("tokenize", growing.path, "--text", "a").refuses("times longer");
    let text = scratch.path().join("latin-1.txt");
    fs::write(&text, b"caf\xe9").unwrap();
    tenzr!("tokenize", sample("bytes.gguf"), "--file", text).refuses("latin-1.txt: it is not UTF-8");
}
