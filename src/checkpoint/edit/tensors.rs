//! Renames and drops tensors, and updates the metadata and settings that refer to them.

use std::sync::{Arc, OnceLock};

use foldhash::{HashMap, HashSet};

use super::{EditInProgress, Rename, json_text};
use crate::checkpoint::{COMFY_KEY, SETTINGS_KEYS};
use crate::error::{Result, bail};
use crate::format::metadata::Value;
use crate::format::{Entry, Name, Packed, Storage, gguf};

/// New names by old ones.
type NewNames = HashMap<String, String>;

impl EditInProgress {
    pub(super) fn rename(&mut self, rule: &Rename) -> Result<()> {
        let mut names = NewNames::default();
        let mut entries = self.view.entries.clone();
        for entry in &mut entries {
            let new = rule.apply(&entry.name).into_owned();
            if new.is_empty() {
                bail!("`{rule}` would leave {} with no name", entry.name);
            }
            if new != *entry.name {
                rename_entry(entry, new, &mut names)?;
            }
        }
        if names.is_empty() {
            bail!("`{rule}` changes no name");
        }
        rename_auxiliaries(&mut entries, &mut names);
        require_distinct(&self.view.entries, &entries)?;
        self.follow_ties(rule, &names);
        self.view.entries = entries;
        self.view.by_name = OnceLock::new();
        self.view.description = OnceLock::new();
        for problem in &mut self.view.problems {
            if let Some(new) = problem.tensor.as_ref().and_then(|old| names.get(old)) {
                problem.tensor = Some(new.clone());
            }
        }
        for (key, _) in &mut self.view.metadata.0 {
            if let Some(new) = key.strip_prefix(gguf::ORIGINAL_SHAPE).and_then(|old| names.get(old)) {
                *key = format!("{}{new}", gguf::ORIGINAL_SHAPE).into();
            }
        }
        self.follow_layers(&names)
    }

    /// Renames the records of tied tensors. safetensors' `save_model` stores one that it left out as the metadata
    /// `its name: the name of the tensor that was kept`.
    fn follow_ties(&mut self, rule: &Rename, names: &NewNames) {
        for (key, value) in &mut self.view.metadata.0 {
            if let Some(new) = tied_to(key, value).and_then(|twin| names.get(twin)) {
                *value = Value::Text(new.as_bytes().into());
                *key = Name::from(rule.apply(key).into_owned());
            }
        }
    }

    /// Renames layers in the quantization settings, which name a layer to give it its own bits or to leave it
    /// unquantized.
    fn follow_layers(&mut self, names: &NewNames) -> Result<()> {
        let layers: HashMap<&str, &str> =
            names.iter().filter_map(|(old, new)| layer_of(old).zip(layer_of(new))).collect();
        let new_name = |old: &str| layers.get(old).copied().or_else(|| names.get(old).map(String::as_str));
        for key in SETTINGS_KEYS.into_iter().chain([COMFY_KEY]) {
            if let Some(mut text) = self.view.metadata.text(key).map(String::from) {
                json_text::replace_strings(&mut text, json_text::ROOT, new_name);
                self.view.metadata.set(key, Value::Text(text.into()));
            }
        }
        if SETTINGS_KEYS.iter().all(|key| self.view.config()[key].is_null()) {
            return Ok(());
        }
        let Some(old) = self.side_text("config.json")? else { return Ok(()) };
        let mut text = old.clone();
        for key in SETTINGS_KEYS {
            json_text::replace_strings(&mut text, &[key], new_name);
        }
        if text != old {
            self.edit.files.insert("config.json".into(), Some(text));
        }
        Ok(())
    }

    pub(super) fn drop_tensors(&mut self, patterns: &[String]) -> Result<()> {
        if patterns.is_empty() {
            return Ok(());
        }
        let mut is_dropped = vec![false; self.view.entries.len()];
        for entry in self.view.select(patterns)? {
            is_dropped[entry] = true;
        }
        drop_auxiliaries(&self.view.entries, &mut is_dropped);
        let mut gone = HashSet::<String>::default();
        let entries = std::mem::take(&mut self.view.entries);
        let origins = std::mem::take(&mut self.edit.origins);
        for ((entry, origin), is_dropped) in entries.into_iter().zip(origins).zip(is_dropped) {
            if is_dropped {
                gone.extend(entry.parts().iter().chain([&entry]).map(|stored| stored.name.to_string()));
            } else {
                self.view.entries.push(entry);
                self.edit.origins.push(origin);
            }
        }
        self.view.by_name = OnceLock::new();
        self.view.description = OnceLock::new();
        self.view.problems.retain(|problem| problem.tensor.as_ref().is_none_or(|name| !gone.contains(name)));
        self.view.metadata.0.retain(|(key, value)| {
            let named = key.strip_prefix(gguf::ORIGINAL_SHAPE).or_else(|| tied_to(key, value));
            named.is_none_or(|name| !gone.contains(name))
        });
        self.forget_comfy_layers(&gone);
        Ok(())
    }

    fn forget_comfy_layers(&mut self, gone: &HashSet<String>) {
        let Some(text) = self.view.metadata.text(COMFY_KEY) else { return };
        let Ok(mut record) = serde_json::from_str::<serde_json::Value>(text) else { return };
        let Some(layers) = record.get_mut("layers").and_then(serde_json::Value::as_object_mut) else {
            return;
        };
        let before = layers.len();
        layers.retain(|layer, _| !gone.contains(&format!("{layer}.weight")));
        if layers.len() < before {
            self.view.metadata.set(COMFY_KEY, Value::Text(record.to_string().into()));
        }
    }
}

fn layer_of(name: &str) -> Option<&str> {
    name.strip_suffix(".weight")
}

/// Returns the tensor that `key` is tied to, if this key and value look like the record of a tie.
fn tied_to<'a>(key: &str, value: &'a Value) -> Option<&'a str> {
    value.as_str().filter(|twin| layer_of(twin).is_some() && layer_of(key).is_some())
}

fn rename_entry(entry: &mut Entry, new: String, names: &mut NewNames) -> Result<()> {
    if let Storage::Packed(packed) = &entry.storage {
        let parts = renamed_parts(entry, &new, names)?;
        entry.storage = Storage::Packed(Arc::new(Packed { parts, ..Packed::clone(packed) }));
    }
    names.insert(entry.name.to_string(), new.clone());
    entry.name = new.into();
    Ok(())
}

/// If `entry` is auxiliary to a packed weight, such as an activation scale, returns that weight's name and the last
/// part of the entry's own.
fn weight_served_by(entry: &Entry) -> Option<(String, &str)> {
    let (layer, ending) = entry.name.rsplit_once('.').filter(|_| entry.serves_packing)?;
    Some((format!("{layer}.weight"), ending))
}

/// Renames the auxiliary tensors of each renamed weight, unless the rule has renamed them already.
fn rename_auxiliaries(entries: &mut [Entry], names: &mut NewNames) {
    let renamed: HashSet<String> = names.values().cloned().collect();
    for entry in entries.iter_mut().filter(|entry| !renamed.contains(&*entry.name)) {
        let Some((weight, ending)) = weight_served_by(entry) else { continue };
        if let Some(layer) = names.get(&weight).and_then(|new| layer_of(new)) {
            let new = format!("{layer}.{ending}");
            names.insert(entry.name.to_string(), new.clone());
            entry.name = new.into();
        }
    }
}

fn drop_auxiliaries(entries: &[Entry], is_dropped: &mut [bool]) {
    let dropped = entries.iter().zip(&*is_dropped).filter(|(_, is_dropped)| **is_dropped);
    let dropped: HashSet<&str> = dropped.map(|(entry, _)| &*entry.name).collect();
    for (entry, is_dropped) in entries.iter().zip(is_dropped) {
        *is_dropped |= weight_served_by(entry).is_some_and(|(weight, _)| dropped.contains(&*weight));
    }
}

/// Returns the parts of `weight`, renamed to match `new`. A scheme is recognized by its suffixes, so only the common
/// prefix can change.
fn renamed_parts(weight: &Entry, new: &str, names: &mut NewNames) -> Result<Vec<Entry>> {
    let mut shared = weight.name.strip_suffix("weight").unwrap_or(&weight.name);
    while !weight.parts().iter().all(|part| part.name.starts_with(shared)) {
        shared = &shared[..shared.floor_char_boundary(shared.len() - 1)];
    }
    let ending = &weight.name[shared.len()..];
    let Some(start) = new.strip_suffix(ending) else {
        bail!(
            "{} is packed, and would not be recognized as {new}: its name must still end in `{ending}`",
            weight.name
        );
    };
    let mut parts = weight.parts().to_vec();
    for part in &mut parts {
        let name = format!("{start}{}", &part.name[shared.len()..]);
        names.insert(part.name.to_string(), name.clone());
        part.name = name.into();
    }
    Ok(parts)
}

/// Fails if two tensors that had different names `before` have one `after`.
fn require_distinct(before: &[Entry], after: &[Entry]) -> Result<()> {
    let mut owners = HashMap::<&str, &str>::default();
    for (old, new) in before.iter().zip(after) {
        for name in new.parts().iter().chain([new]).map(|stored| &*stored.name) {
            let owner = *owners.entry(name).or_insert(&old.name);
            if owner != &*old.name {
                bail!("{owner} and {} would both be named {name}", old.name);
            }
        }
    }
    Ok(())
}
