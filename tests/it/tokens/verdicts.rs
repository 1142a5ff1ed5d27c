//! `diff`, `check` and `cast` judge tokenizers and templates by running them.

use std::path::Path;

use serde_json::{Value, json};

use super::{CHATML, Folder, changed, ids};
use crate::support::{items, tenzr};

const CONFIG: &str = "tokenizer_config.json";

/// The one setting in which two models differ.
#[track_caller]
fn difference(a: &Path, b: &Path) -> Value {
    let report = tenzr!("diff", a, b).json(1);
    let [row] = items(&report["settings"]) else { panic!("not one difference: {}", report["settings"]) };
    row.clone()
}

/// The caveats of two models that count as equal.
#[track_caller]
fn caveats(a: &Path, b: &Path) -> String {
    tenzr!("diff", a, b).json(0)["caveats"].to_string()
}

/// What `check` says of the tokenizer and the template.
#[track_caller]
fn findings(path: &Path, status: i32) -> String {
    let report = tenzr!("check", path).json(status);
    let is_about_tokens =
        |problem: &&Value| problem["code"] == "tokenizer" || problem["code"] == "chat-template";
    items(&report["problems"])
        .iter()
        .filter(is_about_tokens)
        .map(|it| it["message"].as_str().unwrap())
        .collect()
}

#[track_caller]
fn assert_found(path: &Path, saying: &str) {
    let found = findings(path, 0);
    assert!(found.contains(saying), "{saying:?} is not in {found:?}");
}

#[track_caller]
fn assert_not_converted(folder: &Folder, saying: &str) {
    tenzr!("cast", folder.path, "--to", "F32", "-o", folder.beside("x.gguf")).refuses(saying);
}

fn bytes_after(steps: &[Value], splits_words: bool) -> Value {
    let bytes = json!({"type": "ByteLevel", "add_prefix_space": false, "use_regex": splits_words});
    json!({"type": "Sequence", "pretokenizers": ([steps, &[bytes]].concat())})
}

fn split(pattern: &str) -> Value {
    json!({"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": false})
}

fn adding(tokens: &[&str]) -> Value {
    let special = tokens.iter().map(|token| json!({"SpecialToken": {"id": token, "type_id": 0}}));
    let text = |id| json!({"Sequence": {"id": id, "type_id": 0}});
    json!({
        "type": "TemplateProcessing", "single": special.chain([text("A")]).collect::<Value>(),
        "pair": [text("A"), text("B")], "special_tokens": {"<s>": {"id": "<s>", "ids": [1], "tokens": ["<s>"]}},
    })
}

/// With a token that no merge makes.
fn with_zebra() -> Folder {
    Folder::llama().rule("/added_tokens", json!([])).rule("/model/vocab/zebra", json!(400))
}

fn sentencepiece(vocabulary: &str, file: &str) -> Folder {
    Folder::new(vocabulary, file, &json!({"tokenizer_class": "LlamaTokenizer"})).with_weights()
}

#[test]
fn a_rule_that_changes_the_tokens_is_one_difference_with_an_example() {
    let digits = bytes_after(&[json!({"type": "Digits", "individual_digits": true})], true);
    let rare = json!({"type": "Replace", "pattern": {"String": "Qx"}, "content": "Q"});
    let stripping = json!({"2": {"content": "</s>", "special": true, "rstrip": true, "normalized": false}});
    let plain = Folder::llama();
    for (other, key) in [
        (Folder::llama().rule("/pre_tokenizer", digits), "tokenizer.pre_tokenizer"),
        (Folder::llama().rule("/normalizer", json!({"type": "NFC"})), "tokenizer.normalizer"),
        (Folder::llama().rule("/normalizer", rare), "tokenizer.normalizer"),
        (Folder::llama().rule("/post_processor", adding(&["<s>"])), "tokenizer.ggml.add_bos_token"),
        (Folder::llama().rule("/decoder", Value::Null), "tokenizer.decoder"),
        (Folder::llama().set(CONFIG, "/added_tokens_decoder", stripping), "tokenizer.added_token_rules"),
        (Folder::llama().set(CONFIG, "/split_special_tokens", json!(true)), "tokenizer.split_special_tokens"),
        (Folder::llama().set(CONFIG, "/tokenizer_class", json!("LlamaTokenizer")), "tokenizer.pre_tokenizer"),
        (Folder::llama().rule("/model/merges", json!([])), "tokenizer.ggml.merges"),
    ] {
        let row = difference(&plain.path, &other.path);
        assert_eq!(row["key"], key);
        assert!(row["example"]["input"].is_string() && row["example"]["a"] != row["example"]["b"], "{row}");
    }
    let whole_words = with_zebra().rule("/model/ignore_merges", json!(true));
    assert_eq!(difference(&with_zebra().path, &whole_words.path)["example"]["input"], "\"zebra\"");
}

#[test]
fn rules_that_are_only_written_differently_make_no_difference() {
    let gpt_2 = split(r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+");
    let spelled_out = Folder::llama().rule("/pre_tokenizer", bytes_after(&[gpt_2], false));
    assert!(caveats(&Folder::llama().path, &spelled_out.path).contains("probe texts are split alike"));
    // transformers ignores this setting beside a `tokenizer.json`.
    let ignored = Folder::llama().set(CONFIG, "/add_bos_token", json!(true));
    assert_eq!(caveats(&Folder::llama().path, &ignored.path), "[]");
}

#[test]
fn templates_differ_if_they_lay_out_a_chat_differently() {
    let plain = Folder::llama().with_template(CHATML);
    let reworded = Folder::llama().with_template(&CHATML.replace("m.role", "m['role']"));
    assert!(caveats(&plain.path, &reworded.path).contains("probe chats alike"));
    for (more, input) in [
        ("{% if tools %}!{% endif %}", "a chat with tools"),
        ("{% if messages[0].role == 'system' %}!{% endif %}", "a chat with a system turn"),
        ("{% if enable_thinking is false %}!{% endif %}", "a question with enable_thinking false"),
    ] {
        let other = Folder::llama().with_template(&format!("{CHATML}{more}"));
        assert_eq!(difference(&plain.path, &other.path)["example"]["input"], input);
    }
}

#[test]
fn a_gguf_is_at_fault_only_for_what_another_file_would_get_right() {
    let composing = Folder::llama().rule("/normalizer", json!({"type": "NFC"}));
    let right = composing.cast();
    assert!(caveats(&composing.path, &right).contains("llama.cpp splits some texts otherwise"));
    let wrong = changed(&right, &json!({"pre": "smollm"}), composing.beside("wrong.gguf"));
    for other in [&composing.path, &right] {
        assert_eq!(difference(other, &wrong)["key"], "tokenizer.ggml.pre");
    }
    let alias = changed(&right, &json!({"pre": "olmo"}), composing.beside("alias.gguf"));
    assert_eq!(caveats(&right, &alias), "[]");

    let marking = sentencepiece("marks.json", "tokenizer.json");
    let unspaced =
        changed(&marking.cast(), &json!({"add_space_prefix": false}), marking.beside("wrong.gguf"));
    assert_eq!(difference(&unspaced, &marking.path)["key"], "tokenizer.ggml.add_space_prefix");
}

#[test]
fn a_conversion_takes_the_pre_tokenizer_that_splits_words_alike() {
    let llama_3 = bytes_after(
        &[split(concat!(
            r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}",
            r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
        ))],
        false,
    );
    let digits = bytes_after(&[json!({"type": "Digits", "individual_digits": true})], true);
    for (steps, ignore_merges, name) in [
        (llama_3.clone(), true, "llama-bpe"),
        (llama_3, false, "dbrx"),
        (bytes_after(&[], true), false, "gpt-2"),
        (digits, false, "smollm"),
    ] {
        let folder =
            with_zebra().rule("/pre_tokenizer", steps).rule("/model/ignore_merges", ignore_merges.into());
        let keys = tenzr!("meta", folder.cast()).json(0);
        assert_eq!(keys["tokenizer.ggml.pre"], name);
        assert_eq!(keys["tokenizer.ggml.add_bos_token"], false, "this tokenizer adds none");
    }
}

#[test]
fn a_sentencepiece_conversion_adds_what_transformers_adds() {
    let without_bos = sentencepiece("marks.json", "tokenizer.json").rule("/post_processor", adding(&[]));
    let without_space =
        sentencepiece("marks.json", "tokenizer.json").set(CONFIG, "/add_prefix_space", json!(false));
    for folder in [without_bos, without_space, sentencepiece("pieces.model", "tokenizer.model")] {
        assert_eq!(ids(&folder.cast(), "the statement"), ids(&folder.path, "the statement"));
    }
}

#[test]
fn a_tokenizer_that_llama_cpp_would_not_reproduce_is_not_converted() {
    let unknown = Folder::llama().rule("/pre_tokenizer", bytes_after(&[split(r"\w+")], false));
    assert_not_converted(&unknown, "no pre-tokenizer");
    assert_not_converted(&Folder::llama().rule("/normalizer", json!({"type": "NFKC"})), "NFKC");
    assert_not_converted(&Folder::llama().rule("/post_processor", adding(&["<s>", "<s>"])), "several tokens");
    assert_not_converted(
        &Folder::llama().rule("/pre_tokenizer/add_prefix_space", json!(true)),
        "Hello world",
    );
    assert_not_converted(&with_zebra().rule("/model/ignore_merges", json!(true)), "\"zebra\" becomes");
}

#[test]
fn sound_tokenizers_have_no_findings_in_either_format() {
    for folder in [Folder::llama(), sentencepiece("pieces.model", "tokenizer.model")] {
        let folder = folder.with_template(CHATML);
        assert_eq!([findings(&folder.path, 0), findings(&folder.cast(), 0)], ["", ""]);
    }
}

#[test]
fn check_reports_each_fault_of_a_tokenizer() {
    let truncation = json!({"direction": "Right", "max_length": 16, "strategy": "LongestFirst", "stride": 0});
    let cutting = Folder::llama().rule("/truncation", truncation);
    assert_found(&cutting.path, "cuts every text to 16 tokens");
    assert_eq!(difference(&Folder::llama().path, &cutting.path)["key"], "tokenizer.truncation");
    assert_found(&Folder::llama().rule("/padding", json!({"strategy": "BatchLongest"})).path, "padding on");
    let wrong_class = Folder::llama().set(CONFIG, "/tokenizer_class", json!("LlamaTokenizer"));
    assert_found(&wrong_class.path, "LlamaTokenizer gives back \"Helloworld\"");
    assert_found(
        &Folder::llama().set(CONFIG, "/split_special_tokens", json!(true)).path,
        "\"<s>\" is split into 3",
    );
    assert_found(
        &Folder::llama().rule("/post_processor", adding(&["<s>", "<s>"])).path,
        "BOS is added twice",
    );
    let unmarked = Folder::llama()
        .rule("/model/vocab/<|end|>", json!(401))
        .with_template("{{ messages[0].content }}<|end|>");
    assert_found(&unmarked.path, "\"<|end|>\" is split");
    let broken = Folder::llama().rule("/model/merges", json!([["q", "q"]]));
    assert!(findings(&broken.path, 1).contains("the merge \"q q\""));
}

#[test]
fn check_reports_each_fault_of_a_template_in_either_format() {
    for (folder, saying) in [
        (Folder::llama().with_template("{{ messages[0].text.strip() }}"), "fails on a simple chat"),
        (
            Folder::llama().with_template(&CHATML.replace("</s>", "<tool>")),
            "ends a turn with \"<tool>\" (400)",
        ),
        (
            Folder::llama().with_template(CHATML).rule("/post_processor", adding(&["<s>"])),
            "BOS is added twice",
        ),
    ] {
        assert_found(&folder.path, saying);
        assert_found(&folder.cast(), saying);
    }
    let other_end =
        Folder::llama().with_template(CHATML).with("generation_config.json", &json!({"eos_token_id": [0]}));
    assert_found(&other_end.path, "generation_config.json stops only at \"<unk>\" (0)");
}

#[test]
fn a_word_that_llama_cpp_takes_for_a_special_token_does_not_stop_a_conversion() {
    let folder = Folder::llama().rule("/model/vocab/<EOT>", json!(401));
    assert!(caveats(&folder.path, &folder.cast()).contains("<EOT>"));
}

#[test]
fn a_changed_token_is_shown_as_its_text() {
    let [a, b] =
        ["Ġcat", "ä¸Ń"].map(|token| Folder::llama().rule(&format!("/model/vocab/{token}"), json!(401)));
    let printed = tenzr!("diff", a.path, b.path).exits(1).out;
    assert!(printed.contains("[401] \" cat\"  Ġcat") && printed.contains("[401] \"中\"  ä¸Ń"), "{printed}");
}
