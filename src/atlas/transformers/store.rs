//! Finds an entry in the packed atlas. A file is inflated and parsed when it is first needed.

use std::collections::BTreeMap;
use std::io::Read;
use std::sync::{LazyLock, Mutex, PoisonError};

use flate2::bufread::DeflateDecoder;
use foldhash::HashMap;
use memchr::memmem;
use serde::de::DeserializeOwned;

use super::entries::{Common, ConfigEntry, ModelEntry, Package, WordMeaning};

static PACKED: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/transformers.deflate"));
/// A line for each file: its name, and where it starts in [`PACKED`].
static CONTENTS: &str = include_str!(concat!(env!("OUT_DIR"), "/transformers.contents"));
/// A line for each `model_type` and class: its name, and the file that has it.
static INDEX: &str = include_str!("../../../assets/atlas/transformers/_index.txt");

/// Returns the rest of the line of `table` whose first word is `key`.
fn look_up(table: &'static str, key: &str) -> Option<&'static str> {
    let start = format!("\n{key} ");
    let found = memmem::find(table.as_bytes(), start.as_bytes())?;
    table[found + start.len()..].lines().next().filter(|_| !key.contains('\n'))
}

fn read_file<T: DeserializeOwned>(name: &str) -> T {
    let parse = || -> Result<T, Box<dyn std::error::Error>> {
        let start: usize = look_up(CONTENTS, name).unwrap_or_default().parse()?;
        let mut text = String::new();
        DeflateDecoder::new(&PACKED[start..]).read_to_string(&mut text)?;
        Ok(serde_json::from_str(&text)?)
    };
    parse().expect("a test parses every file of the atlas")
}

fn package_with(key: &str) -> Option<&'static Package> {
    static PARSED: Mutex<BTreeMap<&str, &Package>> = Mutex::new(BTreeMap::new());
    let name = look_up(INDEX, key)?;
    let mut parsed = PARSED.lock().unwrap_or_else(PoisonError::into_inner);
    // Each file is parsed at most once, and is needed for as long as the program runs.
    Some(parsed.entry(name).or_insert_with(|| Box::leak(Box::new(read_file(name)))))
}

pub fn common() -> &'static Common {
    static COMMON: LazyLock<Common> = LazyLock::new(|| read_file("_common"));
    &COMMON
}

/// Returns what `name` usually means as one part of a tensor's name, such as `q_proj`.
pub fn word(name: &str) -> Option<&'static WordMeaning> {
    static WORDS: LazyLock<HashMap<String, WordMeaning>> = LazyLock::new(|| read_file("_vocabulary"));
    WORDS.get(name)
}

/// Returns the config class of a `model_type`, or the one of this name, with its name.
pub(super) fn config_entry(name: &str) -> Option<(&'static str, &'static ConfigEntry)> {
    let package = package_with(name)?;
    let class = package.types.get(name).map_or(name, String::as_str);
    package.configs.get_key_value(class).map(|(class, entry)| (&**class, entry))
}

pub(super) fn model_entry(class: &str) -> Option<(&'static str, &'static ModelEntry)> {
    package_with(class)?.models.get_key_value(class).map(|(class, entry)| (&**class, entry))
}

/// Returns whether transformers has a model class of this name.
pub fn has_class(class: &str) -> bool {
    model_entry(class).is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_file_parses_and_every_pattern_compiles() {
        let keys: Vec<&str> = INDEX.lines().skip(1).filter_map(|line| line.split(' ').next()).collect();
        assert!(keys.len() > 3000);
        for key in keys {
            let renames = match (config_entry(key), model_entry(key)) {
                (Some((_, config)), _) => &config.renames,
                (_, Some((_, model))) => {
                    let ties = model.ties.iter().flat_map(|tie| [&tie.targets, &tie.sources]);
                    let lists = [&model.may_be_missing, &model.may_be_extra, &model.f32, &model.f32_in_f16];
                    for pattern in ties.chain(lists.into_iter().flatten()) {
                        assert!(pattern.regex().is_some(), "{key}: {pattern:?}");
                    }
                    &model.renames
                }
                (None, None) => panic!("{key} is in the index and not in its file"),
            };
            for pattern in renames.iter().flatten().flat_map(|rename| &rename.from) {
                assert!(pattern.regex().is_some(), "{key}: {pattern:?}");
            }
        }
        assert!(word("q_proj").is_some() && common().prefixes.contains("model"));
    }
}
