//! The families. To add one, copy the nearest file and list it here.

mod bert;
mod common;
mod gemma;
mod gpt2;
mod llama;
mod phi3;
mod qwen;

use super::table::Family;

const FILES: &[&[Family]] =
    &[llama::FAMILIES, qwen::FAMILIES, gemma::FAMILIES, phi3::FAMILIES, gpt2::FAMILIES, bert::FAMILIES];

pub(super) fn all() -> impl Iterator<Item = &'static Family> {
    FILES.iter().copied().flatten()
}

pub(super) fn by_architecture(architecture: &str) -> Option<&'static Family> {
    all().find(|family| family.architecture == architecture)
}

#[cfg(test)]
mod tests {
    use serde_json::{Map, Value};

    #[test]
    fn every_table_is_json() {
        for family in super::all() {
            let defaults = family.model_types.iter().map(|model_type| model_type.defaults);
            for text in defaults.chain([family.implied, family.built_in]) {
                assert!(serde_json::from_str::<Map<String, Value>>(text).is_ok(), "{text}");
            }
        }
    }
}
