//! Chat templates give what Jinja gives, and can do nothing else.

use std::fs;

use serde_json::{Value, json};
use tenzr_tui::tokens::{Syntax, highlight};

use super::{CHATML, Folder, cases, ids};
use crate::support::{Run, items, tenzr};

fn lay_out(folder: &Folder, chat: &Value) -> Run {
    fs::write(folder.beside("chat.json"), chat.to_string()).unwrap();
    tenzr!("tokenize", folder.path, "--messages", folder.beside("chat.json"))
}

fn question() -> Value {
    json!([{"role": "user", "content": "Hi"}])
}

#[test]
fn a_chat_is_laid_out_as_by_transformers() {
    let cases = cases();
    for case in items(&cases["templates"]) {
        let folder = Folder::llama().with_template(case["template"].as_str().unwrap());
        assert_eq!(lay_out(&folder, &cases["chat"]).json(0)["text"], case["text"], "{}", case["template"]);
    }
}

#[test]
fn a_chat_gets_bos_once() {
    let frame = json!({"type": "BertProcessing", "cls": ["<s>", 1], "sep": ["</s>", 2]});
    let folder = Folder::llama().with_template(CHATML).rule("/post_processor", frame);
    let of_folder = lay_out(&folder, &question()).json(0);
    let unframed = ids(&Folder::llama().path, "<s>user\nHi</s>\n");
    assert_eq!(of_folder["ids"], unframed);
    let of_gguf = tenzr!("tokenize", folder.cast(), "--messages", folder.beside("chat.json")).json(0);
    assert_eq!(items(&of_gguf["ids"]), [items(&unframed), &[json!(2)]].concat(), "llama.cpp adds its own");
}

#[test]
fn a_template_that_runs_away_or_reaches_out_is_refused() {
    let doubled = "{% set a = [a, a] %}".repeat(60);
    for template in [
        "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}",
        "{{ 'x' * 10**11 }}",
        "{{ 'x' * 10**8 }}",
        "{{ '%99999999999d' | format(1) }}",
        "{{ 'a\nb' | indent(10**10) }}",
        "{{ ([1] * 10**8) | tojson }}",
        "{{ [1] | batch(10**10, 0) | list }}",
        "{% set s = namespace(v='x') %}{% for a in range(60) %}{% set s.v = s.v ~ s.v %}{% endfor %}",
        "{% set s = namespace(v=[]) %}{% for a in range(99999) %}{% set s.v = [s.v] %}{% endfor %}{{ s.v }}",
        "{% set s = namespace() %}{% set s.v | default(s, true) %}{% endset %}{{ s }}",
        &format!("{doubled}{{{{ a }}}}"),
        "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}",
        "{% macro f(a, n) %}{{ f([a, a], n - 1) if n else a }}{% endmacro %}{{ f(1, 60) }}",
        "{% macro f(a, b, n) %}{{ f([a, a], [b, b], n - 1) if n else a == b }}{% endmacro %}{{ f(1, 1, 60) }}",
        &format!("{{{{ {}1 }}}}", "(".repeat(100_000)),
        &"x".repeat(300_000),
        "{% include 'config.json' %}",
        "{{ raise_exception('no') }}",
    ] {
        lay_out(&Folder::llama().with_template(template), &question()).refuses("its chat template fails");
    }
}

#[test]
fn a_deep_or_circular_template_does_not_crash() {
    let circular = "{% set s = namespace() %}{% set s.v = s %}{% set s.v = s %}{{ s.v }}";
    let laid_out = lay_out(&Folder::llama().with_template(circular), &question()).json(0);
    assert_eq!(laid_out["text"], "{'v': {}}");
    for deep in
        ["+a".repeat(120_000), "|e".repeat(120_000), ".a".repeat(120_000), "|batch(1)|list".repeat(18_000)]
    {
        let folder = Folder::llama().with_template(&format!("{{{{ messages{deep} }}}}"));
        let status = lay_out(&folder, &question()).0.output().unwrap().status;
        assert!(matches!(status.code(), Some(0 | 2)), "{}: {status}", &deep[..20]);
    }
}

#[test]
fn a_missing_template_or_a_wrong_chat_is_named() {
    lay_out(&Folder::llama(), &question()).refuses("it has no chat template");
    lay_out(&Folder::llama().with_template(CHATML), &json!(["Hi"]))
        .refuses("chat.json: a chat is a list of messages");
}

#[test]
fn highlighting_finds_no_tags_in_strings_and_comments() {
    let source = "a{#- {% #}{%- if x == '%}' +%}é";
    let parts: Vec<_> =
        highlight(source).into_iter().map(|(range, syntax)| (&source[range], syntax)).collect();
    #[rustfmt::skip]
    assert_eq!(parts, [
        ("a", Syntax::Text), ("{#- {% #}", Syntax::Comment), ("{%-", Syntax::Delimiter), (" ", Syntax::Code),
        ("if", Syntax::Keyword), (" x == ", Syntax::Code), ("'%}'", Syntax::String), (" ", Syntax::Code),
        ("+%}", Syntax::Delimiter), ("é", Syntax::Text),
    ]);
}
