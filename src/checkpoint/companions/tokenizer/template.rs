//! Chat templates, from any of the three places where transformers has kept them.

use serde_json::Value as Json;

use super::super::folder::SideFileReader;
use super::key;
use crate::error::Result;
use crate::format::Metadata;
use crate::format::metadata::{Array, Value};

const JINJA: &str = "chat_template.jinja";
const JSON: &str = "chat_template.json";
const MORE: &str = "additional_chat_templates";
const SETTING: &str = "chat_template";
const DEFAULT: &str = "default";

pub(super) fn read(reader: &mut SideFileReader, config: &Json, keys: &mut Metadata) -> Result<()> {
    let mut names = Vec::new();
    let (defaults, others): (Vec<_>, Vec<_>) =
        templates(reader, config)?.into_iter().partition(|(name, _)| name == DEFAULT);
    if let Some((_, template)) = defaults.last() {
        keys.set(key::TEMPLATE, Value::text(template));
    }
    for (name, template) in others {
        let name = name.replace(|letter: char| !letter.is_ascii_alphanumeric(), "_");
        keys.0.push((format!("{}.{name}", key::TEMPLATE).into(), Value::text(&template)));
        names.push(name);
    }
    if !names.is_empty() {
        keys.set(key::TEMPLATE_NAMES, Value::Array(Array::of_texts(names)));
    }
    Ok(())
}

/// Returns the name and the text of each chat template.
fn templates(reader: &mut SideFileReader, config: &Json) -> Result<Vec<(String, String)>> {
    let Some(default) = jinja(reader, JINJA)? else {
        let own_file = reader.settings(JSON)?;
        return Ok(from_setting(own_file.get(SETTING).unwrap_or(&config[SETTING])));
    };
    let mut all = vec![(DEFAULT.into(), default)];
    for file in reader.folder.names(MORE) {
        if let Some(name) = file.strip_suffix(".jinja")
            && let Some(template) = jinja(reader, &format!("{MORE}/{file}"))?
        {
            all.push((name.into(), template));
        }
    }
    Ok(all)
}

/// Reads a template file, converting every kind of line ending to `\n` as Python does.
fn jinja(reader: &mut SideFileReader, path: &str) -> Result<Option<String>> {
    Ok(reader.text(path)?.map(|text| text.replace("\r\n", "\n").replace('\r', "\n")))
}

fn from_setting(setting: &Json) -> Vec<(String, String)> {
    let named = |item: &Json| Some((item["name"].as_str()?.into(), item["template"].as_str()?.into()));
    match setting {
        Json::String(template) => vec![(DEFAULT.into(), template.clone())],
        Json::Array(items) => items.iter().filter_map(named).collect(),
        _ => Vec::new(),
    }
}
