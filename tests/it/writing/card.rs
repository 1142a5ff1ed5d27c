//! What a converted GGUF takes from its folder's name and README.md.

use std::fs;

use serde_json::json;

use super::{copy_folder, qwen_in};
use crate::support::{scratch, tenzr};

/// The keys are those that llama.cpp's converter gives for this card.
#[test]
fn the_licence_base_model_tags_and_languages_come_from_the_readme() {
    let top = scratch();
    let (model, out) = (qwen_in(top.path()), top.path().join("m.gguf"));
    let card = "---\nlicense: apache-2.0 # open\nbase_model:\n- meta-llama/Llama-3.2-1B\ntags: [chat, 'a b']\n\
        pipeline_tag: text-generation\nlanguage:\n  - en\n  - no\nmodel-index:\n- name: x\n---\nlicense: other\n";
    fs::write(model.join("README.md"), format!("\u{feff}{}", card.replace('\n', "\r\n"))).unwrap();
    tenzr!("cast", model, "--to", "F32", "-o", out).out();
    let keys = tenzr!("meta", out).json(0);
    assert_eq!(keys["general.license"], "apache-2.0");
    assert_eq!(keys["general.base_model.0.name"], "Llama 3.2 1B");
    assert_eq!(keys["general.base_model.0.organization"], "Meta Llama");
    assert_eq!(keys["general.base_model.0.repo_url"], "https://huggingface.co/meta-llama/Llama-3.2-1B");
    assert_eq!(keys["general.tags"], json!(["chat", "a b", "text-generation"]));
    assert_eq!(keys["general.languages"], json!(["en", "no"]));
    let sizes = tenzr!("series", out, "--against", model).json(0);
    assert_eq!(sizes["steps"][0]["file_bytes"], fs::metadata(out).unwrap().len());
}

#[test]
fn a_folders_name_does_not_change_how_llama_cpp_tokenizes() {
    let top = scratch();
    let model = copy_folder(&qwen_in(top.path()), &top.path().join("from-Phi-3-and-phi3"));
    let out = top.path().join("m.gguf");
    tenzr!("cast", model, "--to", "F32", "-o", out).out();
    assert_eq!(tenzr!("meta", out).json(0)["general.name"], "from-Phi 3-and-phi 3");
}
