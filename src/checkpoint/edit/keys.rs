//! Sets and unsets keys: those of the header, and those that are listed from a folder's side files.

use super::values::{self, KeyType, TYPE_NAMES};
use super::{EditInProgress, KeyChange, json_text};
use crate::display::human;
use crate::error::{About, Result, bail};
use crate::format::metadata::Value;
use crate::format::{Format, gguf};

/// Columns of a value that a report of the change shows.
const SHOWN: usize = 200;

/// Side files whose keys are listed under the file's stem, as in `config.rope_theta`.
const LISTED_FILES: [&str; 4] = ["config", "generation_config", "tokenizer_config", "adapter_config"];

const ROPE_BASE: &str = "rope_theta";
/// Where configurations keep `rope_theta`, in the order in which transformers looks. It ignores any later copy.
const ROPE_BASE_PLACES: [&str; 5] = [
    "text_config.rope_parameters.full_attention.rope_theta",
    "text_config.rope_parameters.rope_theta",
    "text_config.rope_theta",
    "rope_parameters.full_attention.rope_theta",
    "rope_parameters.rope_theta",
];

/// The chat template goes by GGUF's name for it, wherever a folder keeps it.
const TEMPLATE_KEYS: [&str; 2] = ["tokenizer.chat_template", "tokenizer_config.chat_template"];
const TEMPLATE_FILE: &str = "chat_template.jinja";
/// The older files that hold the chat template, under the key `chat_template`.
const TEMPLATE_JSON_FILES: [&str; 2] = ["tokenizer_config.json", "chat_template.json"];

/// Returns whether both of GGUF's reference readers accept this alignment.
pub fn is_sound_alignment(bytes: u64) -> bool {
    bytes.is_power_of_two() && (8..=1 << 20).contains(&bytes)
}

/// Where a key of a side file lives.
struct KeyLocation {
    file: String,
    /// The text of the file, or `None` if it does not exist.
    text: Option<String>,
    /// The path through the file's JSON. If it is empty, the whole file is the value.
    path: Vec<String>,
}

impl KeyLocation {
    fn value(&self) -> Option<&str> {
        let text = self.text.as_deref()?;
        if self.path.is_empty() { Some(text) } else { json_text::get(text, &self.path) }
    }

    fn remove_value(&mut self) {
        if self.path.is_empty() {
            self.text = None;
        }
        if let Some(text) = &mut self.text {
            json_text::remove(text, &self.path);
        }
    }

    fn shown(&self) -> Option<String> {
        let value = self.value()?;
        let text = serde_json::from_str::<String>(value).unwrap_or_else(|_| value.into());
        Some(Value::Text(text.into()).preview(SHOWN))
    }
}

impl EditInProgress {
    pub(super) fn set(&mut self, typed_key: &str, text: &str) -> Result<()> {
        let (key, stated) = self.split_type(typed_key)?;
        if key.is_empty() || key.ends_with('.') {
            bail!("`{key}` is no name for a key");
        }
        let locations = self.locations_of(key)?;
        if locations.is_empty() {
            return self.set_in_header(key, stated, text).about(key);
        }
        // A template is text, even if it happens to read as JSON.
        let is_template = TEMPLATE_KEYS.contains(&key);
        for mut location in locations {
            let old = location.shown();
            if location.path.is_empty() {
                location.text = Some(text.into());
            } else {
                let stated = stated.or(is_template.then_some(KeyType::Text));
                let json = values::as_json(text, stated, location.value()).about(key)?;
                if !json_text::set(location.text.get_or_insert_with(|| "{}\n".into()), &location.path, &json)
                {
                    bail!("{key}: {} has no object there to hold this key", location.file);
                }
            }
            self.record(key, old, location);
        }
        Ok(())
    }

    pub(super) fn unset(&mut self, key: &str) -> Result<()> {
        if let Some(old) = self.view.metadata.get(key).map(|value| value.preview(SHOWN)) {
            require_not_managed(key)?;
            if key == "format" && self.view.format == Format::Safetensors {
                bail!("{key}: loaders refuse a safetensors file without it");
            }
            self.view.metadata.0.retain(|(name, _)| &**name != key);
            self.edit.keys.push(KeyChange { key: key.into(), old: Some(old), new: None, file: None });
            return Ok(());
        }
        let mut locations = self.locations_of(key)?;
        locations.retain(|location| location.value().is_some());
        if locations.is_empty() {
            let listing = self.view.listing();
            let nearest = human::nearest(key, listing.0.iter().map(|(name, _)| &**name));
            bail!("there is no key `{key}`. Nearest: {nearest}");
        }
        for mut location in locations {
            let old = location.shown();
            location.remove_value();
            self.record(key, old, location);
        }
        Ok(())
    }

    fn record(&mut self, key: &str, old: Option<String>, location: KeyLocation) {
        let file = Some(location.file.clone());
        self.edit.keys.push(KeyChange { key: key.into(), old, new: location.shown(), file });
        self.edit.files.insert(location.file, location.text);
    }

    /// Takes `:f32` and the like off a key, unless a key has that very name.
    fn split_type<'a>(&self, typed_key: &'a str) -> Result<(&'a str, Option<KeyType>)> {
        match typed_key.rsplit_once(':') {
            Some((key, name)) if self.view.metadata.get(typed_key).is_none() => match KeyType::named(name) {
                Some(stated) => Ok((key, Some(stated))),
                None => bail!("{typed_key}: `{name}` is no type. A key may end in {TYPE_NAMES}"),
            },
            _ => Ok((typed_key, None)),
        }
    }

    fn set_in_header(&mut self, key: &str, stated: Option<KeyType>, text: &str) -> Result<()> {
        require_not_managed(key)?;
        let old = self.view.metadata.get(key);
        let is_gguf = self.view.format.is_self_contained();
        let architecture = self.view.metadata.text(gguf::ARCHITECTURE).filter(|_| is_gguf);
        let required = architecture.and_then(|name| gguf::required_type(name, key)).map(KeyType::Scalar);
        let key_type = match (old.map(KeyType::of), stated) {
            (Some(None), _) => bail!("an array of arrays cannot be set"),
            (Some(Some(own)), Some(stated)) if is_gguf && own != stated => {
                bail!("it is {own}, and a key keeps its type. Unset it first to give it another")
            }
            (own, _) => stated.or(own.flatten()).or(required).unwrap_or(KeyType::Text),
        };
        let mut value = key_type.parse(text)?;
        if !is_gguf {
            // The header of a safetensors file holds only text, so a type is just a test of it.
            value = Value::Text(text.into());
        } else if key == gguf::ALIGNMENT && !value.as_u64().is_some_and(is_sound_alignment) {
            bail!("it must be a u32, and a power of two from 8 to 1,048,576");
        }
        let old = old.map(|old| old.preview(SHOWN));
        let new = Some(value.preview(SHOWN));
        self.edit.keys.push(KeyChange { key: key.into(), old, new, file: None });
        self.view.metadata.set(key, value);
        Ok(())
    }

    /// Returns the places in side files where `key` is, or would be written. The list is empty for a key of the
    /// header.
    fn locations_of(&self, key: &str) -> Result<Vec<KeyLocation>> {
        if self.view.format.is_self_contained() || self.view.metadata.get(key).is_some() {
            return Ok(Vec::new());
        }
        let is_in_model_folder = !self.view.config().is_null();
        if TEMPLATE_KEYS.contains(&key) {
            return self.template_locations(is_in_model_folder);
        }
        let Some((stem, rest)) = key.split_once('.') else { return Ok(Vec::new()) };
        if stem == "tokenizer" && is_in_model_folder {
            bail!(
                "{key}: a folder's tokenizer is changed through tokenizer_config.* and tokenizer.chat_template"
            );
        }
        if !LISTED_FILES.contains(&stem) {
            return Ok(Vec::new());
        }
        let (file, rest) = self.listed_file(stem, rest).about(key)?;
        let text = self.side_text(&file)?;
        if text.is_none() && !is_in_model_folder {
            return Ok(Vec::new());
        }
        if rest == ROPE_BASE {
            let at = |place: &&str| KeyLocation {
                file: file.clone(),
                text: text.clone(),
                path: place.split('.').map(Into::into).collect(),
            };
            if let Some(location) =
                ROPE_BASE_PLACES.iter().map(at).find(|location| location.value().is_some())
            {
                return Ok(vec![location]);
            }
        }
        let path = json_path(text.as_deref().unwrap_or(""), rest);
        Ok(vec![KeyLocation { file, text, path }])
    }

    /// Returns the side file that is listed under `stem`, and `rest` without the name of any pipeline stage.
    fn listed_file<'a>(&self, stem: &str, rest: &'a str) -> Result<(String, &'a str)> {
        let stages = &self.view.stages;
        let Some(example) = stages.first() else { return Ok((format!("{stem}.json"), rest)) };
        match rest.split_once('.') {
            Some((stage, rest)) if stages.iter().any(|known| known == stage) => {
                Ok((format!("{stage}/{stem}.json"), rest))
            }
            _ => bail!("in a pipeline, a key starts with its stage, as in {stem}.{example}.KEY"),
        }
    }

    /// Returns every copy of the template, since loaders differ in which they read. A new one goes in
    /// `chat_template.jinja`.
    fn template_locations(&self, is_in_model_folder: bool) -> Result<Vec<KeyLocation>> {
        let own_file = KeyLocation {
            file: TEMPLATE_FILE.into(),
            text: self.side_text(TEMPLATE_FILE)?,
            path: Vec::new(),
        };
        let mut locations = Vec::new();
        for file in TEMPLATE_JSON_FILES {
            let mut location = KeyLocation {
                file: file.into(),
                text: self.side_text(file)?,
                path: vec!["chat_template".into()],
            };
            if let Some(list) = location.value().filter(|value| value.starts_with('[')) {
                let position = default_template(list)?;
                location.path.extend([position, "template".into()]);
            }
            if location.value().is_some() {
                locations.push(location);
            }
        }
        if own_file.text.is_some() || (locations.is_empty() && is_in_model_folder) {
            locations.insert(0, own_file);
        }
        Ok(locations)
    }
}

/// Returns the position of the template named `default` in a list of named ones.
fn default_template(list: &str) -> Result<String> {
    let templates: Vec<serde_json::Value> = serde_json::from_str(list).unwrap_or_default();
    match templates.iter().position(|template| template["name"] == "default") {
        Some(position) => Ok(position.to_string()),
        None => bail!("the folder has several chat templates, and none is named `default`"),
    }
}

/// Splits `dotted` into a path through the JSON `text`. It prefers existing keys, which may contain dots, as a
/// layer's name does.
fn json_path(text: &str, dotted: &str) -> Vec<String> {
    let mut path = Vec::new();
    let mut rest = dotted;
    loop {
        let leads_on = |key: &String| {
            rest.strip_prefix(key).is_some_and(|after| after.is_empty() || after.starts_with('.'))
        };
        let known = json_text::keys(text, &path).into_iter().filter(leads_on).max_by_key(String::len);
        let key = known.unwrap_or_else(|| rest.split('.').next().unwrap_or(rest).into());
        let after = rest[key.len()..].strip_prefix('.');
        path.push(key);
        match after {
            Some(after) => rest = after,
            None => return path,
        }
    }
}

fn require_not_managed(key: &str) -> Result<()> {
    if gguf::is_split_key(key) {
        bail!("the keys that tie a GGUF's parts together follow from the files that are written");
    }
    Ok(())
}
