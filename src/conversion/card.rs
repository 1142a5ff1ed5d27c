//! What a GGUF says about its model: its name, and the licence, base models, tags and languages of its README.md.

use std::collections::BTreeMap;

use crate::checkpoint::Checkpoint;
use crate::checkpoint::companions::tokenizer::key;
use crate::error::Result;
use crate::format::Metadata;
use crate::format::metadata::{Array, Value};
use crate::tokens::Tokenizer;

const HUB: &str = "https://huggingface.co/";

/// The keys of a model card that hold one text, and their names in a GGUF.
const TEXTS: [(&str, &str); 3] = [
    ("license", "general.license"),
    ("license_name", "general.license.name"),
    ("license_link", "general.license.link"),
];
/// The keys of a model card that are joined into one list, and its name in a GGUF.
const LISTS: [([&str; 2], &str); 2] =
    [(["tags", "pipeline_tag"], "general.tags"), (["languages", "language"], "general.languages")];

/// llama.cpp tokenizes otherwise if a model's name contains one of these, and has no key for the same.
const PHI_3_NAMES: [&str; 2] = ["phi-3", "phi3"];
const MODERN_BERT_NAME: &str = "modern-bert";
/// It aborts on a name of Phi-3 unless the vocabulary has these tokens.
const PHI_3_TOKENS: [&str; 4] = ["</s>", "<unk>", "<s>", "<|endoftext|>"];

pub(super) fn add(source: &Checkpoint, keys: &mut Metadata) -> Result<()> {
    let loaded = Tokenizer::of(source).ok();
    keys.set("general.name", Value::text(&name(&source.model_name(), source.tokenizer()?, loaded.as_ref())));
    let card = front_matter(&source.side_file_text("README.md")?.unwrap_or_default());
    let values = |key: &str| card.get(key).map_or(&[][..], Vec::as_slice);
    for (own, key) in TEXTS {
        if !values(own).is_empty() {
            keys.set(key, Value::text(&values(own).join(",")));
        }
    }
    add_base_models(values("base_model"), keys);
    for (own, key) in LISTS {
        let all = own.map(values).concat();
        if !all.is_empty() {
            keys.set(key, Value::Array(Array::of_texts(all)));
        }
    }
    Ok(())
}

/// The folder's name, changed so that it makes llama.cpp strip spaces beside special tokens if `tokenizer` does,
/// and only then.
fn name(folder: &str, tokenizer: &Metadata, loaded: Option<&Tokenizer>) -> String {
    let added = |token: &str| loaded?.added_token(token);
    let strips_after = |token| added(token).is_some_and(|token| token.rstrip);
    let strips_before = |token| added(token).is_some_and(|token| token.lstrip);
    let has_token = |token: &str| {
        tokenizer.array(key::TOKENS).is_some_and(|all| all.texts().any(|text| text == token.as_bytes()))
    };
    let is_like_phi_3 = strips_after("</s>") && PHI_3_TOKENS.into_iter().all(has_token);
    let mut name = folder.to_owned();
    if !is_like_phi_3 {
        name = PHI_3_NAMES.iter().fold(name, |name, word| broken_up(name, word));
    } else if !PHI_3_NAMES.iter().any(|word| folder.to_ascii_lowercase().contains(word)) {
        name += " (Phi-3 tokenizer)";
    }
    if strips_before("[MASK]") { name } else { broken_up(name, MODERN_BERT_NAME) }
}

/// `name` with a space in each `word`, in whatever case it is there: `Phi-3` and `Phi3` become `Phi 3`.
fn broken_up(mut name: String, word: &str) -> String {
    while let Some(start) = name.to_ascii_lowercase().find(word) {
        match word.find('-') {
            Some(dash) => name.replace_range(start + dash..=start + dash, " "),
            None => name.insert(start + word.len() - 1, ' '),
        }
    }
    name
}

/// `ids` are repositories such as `Qwen/Qwen3-0.6B`, or URLs.
fn add_base_models(ids: &[String], keys: &mut Metadata) {
    if !ids.is_empty() {
        keys.set("general.base_model.count", Value::u32(ids.len() as u32));
    }
    for (number, id) in ids.iter().enumerate() {
        let mut set = |key: &str, text: &str| {
            keys.0.push((format!("general.base_model.{number}.{key}").into(), Value::text(text)))
        };
        let repository = id.strip_prefix(HUB).unwrap_or(id);
        match repository.split('/').collect::<Vec<_>>()[..] {
            [owner, name] if !owner.is_empty() && !owner.starts_with('.') => {
                set("name", &title(name));
                set("organization", &title(owner));
                set("repo_url", &format!("{HUB}{repository}"));
            }
            _ if id.contains("://") => set("repo_url", id),
            // The rest of a path on the trainer's machine is nothing to publish.
            [.., name] => set("name", &title(name)),
            [] => {}
        }
    }
}

/// `meta-llama` becomes `Meta Llama`, as in llama.cpp's converter. Sizes, versions and words with capitals stay.
fn title(id: &str) -> String {
    let word = |word: &str| {
        let is_plain = !word.contains(|c: char| c.is_ascii_uppercase())
            && !word.trim_start_matches('v').starts_with(|c: char| c.is_ascii_digit());
        let mut word = word.to_owned();
        if let Some(first) = word.get_mut(..1).filter(|_| is_plain) {
            first.make_ascii_uppercase();
        }
        word
    };
    id.split(['-', ' ']).map(word).collect::<Vec<_>>().join(" ")
}

/// The top-level keys of the YAML that starts a README, where they hold a text or a list of texts.
fn front_matter(readme: &str) -> BTreeMap<String, Vec<String>> {
    /// Real ones have a few hundred lines, most of them results.
    const MOST_LINES: usize = 10_000;
    let mut lines = readme.lines().map(str::trim_end);
    let mut keys = BTreeMap::<String, Vec<String>>::new();
    if lines.next() != Some("---") {
        return keys;
    }
    let mut open_list: Option<&str> = None;
    for line in lines.take_while(|&line| line != "---").take(MOST_LINES) {
        if let Some(item) = line.trim_start().strip_prefix("- ") {
            if let Some(key) = open_list {
                keys.entry(key.into()).or_default().extend(scalar(item));
            }
        } else if let Some((key, value)) =
            line.split_once(':').filter(|_| !line.starts_with([' ', '\t', '#']))
        {
            let value = value.trim();
            open_list = (value.is_empty() || value.starts_with('#')).then_some(key);
            let items = match value.strip_prefix('[').and_then(|list| list.rsplit_once(']')) {
                Some((list, _)) => list.split(',').filter_map(scalar).collect(),
                None => Vec::from_iter(scalar(value)),
            };
            keys.insert(key.into(), items);
        }
    }
    keys
}

/// A plain or quoted text of YAML on one line. `None` for anything else, such as a mapping, a block or null.
fn scalar(text: &str) -> Option<String> {
    let text = text.trim();
    if let Some(quote) = text.chars().next().filter(|c| matches!(c, '"' | '\'')) {
        return Some(text[1..].rsplit_once(quote)?.0.into());
    }
    let text = text.split(" #").next()?.trim_end();
    let is_text =
        !matches!(text, "" | "~" | "null") && !text.starts_with(['#', '|', '>', '{', '[', '&', '*', '!']);
    (is_text && !text.contains(": ")).then(|| text.into())
}
