//! The source against the rules of `docs/architecture.md`.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;

fn source_folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("src")
}

/// In the order of `lib.rs`.
fn modules() -> Vec<String> {
    let lib = fs::read_to_string(source_folder().join("lib.rs")).unwrap();
    let names = lib.lines().filter_map(|line| line.strip_prefix("pub mod ")?.strip_suffix(';'));
    names.map(Into::into).collect()
}

fn files_under(folder: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for child in fs::read_dir(folder).unwrap() {
        let path = child.unwrap().path();
        if path.is_dir() { files.extend(files_under(&path)) } else { files.push(path) }
    }
    files
}

/// `text` without its comments, and without each item that is there only for tests.
fn without_tests(text: &str) -> String {
    let mut kept = Vec::new();
    let mut lines = text.lines();
    while let Some(line) = lines.next() {
        if line == "#[cfg(test)]" {
            // A formatted item ends on the first line that closes something and is not indented.
            lines.find(|line| !line.starts_with(' ') && line.ends_with([';', '}']));
        } else if !line.trim_start().starts_with("//") {
            kept.push(line);
        }
    }
    kept.join("\n")
}

#[test]
fn the_code_after_an_item_for_tests_is_read() {
    let text = "a;\n#[cfg(test)]\nmod tests;\nb;\n#[cfg(test)]\nmod more {\n    c;\n}\nd;";
    assert_eq!(without_tests(text), "a;\nb;\nd;");
}

/// Each file of `module` with its code.
fn code_of(module: &str) -> Vec<(PathBuf, String)> {
    let folder = source_folder().join(module);
    let files = if folder.is_dir() { files_under(&folder) } else { vec![folder.with_extension("rs")] };
    let code = |path: &Path| without_tests(&fs::read_to_string(path).unwrap());
    files
        .into_iter()
        .filter(|path| !path.ends_with("tests.rs"))
        .map(|path| (path.clone(), code(&path)))
        .collect()
}

#[test]
fn a_module_uses_only_those_listed_before_it() {
    let modules = modules();
    assert!(modules.len() > 10);
    let import = Regex::new(r"\bcrate::(\w+|\{[^}]*\})").unwrap();
    for (place, module) in modules.iter().enumerate() {
        let later = &modules[place + 1..];
        for (path, code) in code_of(module) {
            for found in import.captures_iter(&code) {
                let mut words = found[1].split(|c: char| !c.is_alphanumeric());
                assert!(
                    !words.any(|word| later.iter().any(|name| name == word)),
                    "{path:?} uses {}",
                    &found[0]
                );
            }
        }
    }
}

#[test]
fn the_files_of_a_folder_import_each_other_one_way() {
    let import = Regex::new(r"use super::(\w+|\{[^;]*\})").unwrap();
    let mut imports: BTreeMap<PathBuf, Vec<PathBuf>> = BTreeMap::new();
    for (path, code) in modules().iter().flat_map(|module| code_of(module)) {
        let lists: Vec<_> = import.captures_iter(&code).collect();
        let names = lists.iter().flat_map(|list| list[1].split(|c: char| !c.is_alphanumeric() && c != '_'));
        imports.insert(path.clone(), names.map(|name| path.with_file_name(format!("{name}.rs"))).collect());
    }
    assert!(imports.values().flatten().any(|imported| imports.contains_key(imported)));
    // Files that import none of the rest are taken away, until only circles and their users are left.
    while let Some(free) =
        imports.iter().find(|(_, used)| used.iter().all(|path| !imports.contains_key(path)))
    {
        imports.remove(&free.0.clone());
    }
    assert_eq!(Vec::from_iter(imports.keys()), Vec::<&PathBuf>::new());
}

#[test]
fn nothing_below_the_requests_knows_clap_or_names_a_flag() {
    let trace = Regex::new(r#"\bclap\b|["` ]--[a-z]{2}"#).unwrap();
    // The flags in `llama_cpp` are those of the programs that it runs.
    for module in
        modules().iter().take_while(|module| *module != "request").filter(|module| *module != "llama_cpp")
    {
        for (path, code) in code_of(module) {
            // Advice may name the flags of llama.cpp's tools and of Megatron.
            let is_of_other_tool = |line: &str| line.contains("llama-") || line.contains("--ckpt-");
            let line = code.lines().find(|line| trace.is_match(line) && !is_of_other_tool(line));
            assert_eq!(line, None, "in {path:?}");
        }
    }
}
