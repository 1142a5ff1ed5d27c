//! The converter's half of the atlas, as data.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use tenzr_tui::atlas::converter::{Architecture, Conversion, PROJECTOR, conversions};
use tenzr_tui::conversion::cast_types;

#[test]
fn every_formula_can_be_parsed_and_every_conversion_makes_tensors() {
    for (model_type, architecture) in conversions() {
        let conversion = Conversion::of(&[model_type], architecture).unwrap();
        assert!(!conversion.rules.is_empty(), "{model_type}");
        let of_keys = conversion.keys.iter().map(|key| key.formula);
        let of_rules = conversion.rules.iter().flat_map(|rule| [Some(rule.steps), rule.layer]).flatten();
        let of_limits = conversion.limits.iter().flat_map(|limit| [limit.own, limit.built_in]);
        let of_shapes = Architecture::of(architecture).shapes.into_values();
        for formula in of_keys.chain(of_rules).chain(of_limits).chain(of_shapes) {
            assert!(formula.is_empty() || formula.is_valid(), "{model_type}: {formula:?}");
        }
    }
}

#[test]
fn the_manual_lists_every_family() {
    let mut by_architecture: BTreeMap<&str, BTreeSet<&str>> = BTreeMap::new();
    for (model_type, architecture) in conversions() {
        by_architecture.entry(architecture).or_default().insert(model_type);
    }
    let listed = |types: &BTreeSet<&str>| format!("`{}`", Vec::from_iter(types.iter().copied()).join("`, `"));
    let mut text = format!(
        "\n`cast` converts {}.\n\n`diff` knows the mmproj files of {}.\n\n",
        listed(&cast_types().into_iter().collect()),
        listed(&by_architecture.remove(PROJECTOR).unwrap())
    );
    text += "`diff` and `check` know these. For `llama` and `mistral3`, `diff` also knows the names in Meta's and \
             Mistral's `consolidated` files.\n\n| GGUF architecture | `model_type` |\n|---|---|\n";
    for (architecture, types) in by_architecture {
        let remark = if Architecture::of(architecture).is_known() { "" } else { " (`diff` only)" };
        text += &format!("| `{architecture}`{remark} | {} |\n", listed(&types));
    }
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/gguf.md");
    let page = fs::read_to_string(path).unwrap().replace('\r', "");
    let (start, families) = page.split_once("## Families\n").unwrap();
    if std::env::var("INSTA_UPDATE").as_deref() == Ok("always") {
        return fs::write(path, format!("{start}## Families\n{text}")).unwrap();
    }
    assert_eq!(families, text, "INSTA_UPDATE=always cargo test rewrites the families in docs/gguf.md");
}
