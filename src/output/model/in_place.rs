//! Plans an edit in place. Only the files that change are rewritten, and each keeps its own metadata.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use serde_json::Value as Json;

use super::layout::sort_widest_first;
use super::{ModelFormat, NewModel, shards, side_files};
use crate::checkpoint::edit::json_text;
use crate::checkpoint::{Checkpoint, File};
use crate::error::{About, Remedy, Result, refuse};
use crate::format::metadata::{Scalar, Value};
use crate::format::{Header, Metadata, gguf, json, safetensors};
use crate::output::piece::Piece;
use crate::output::plan::{Body, Plan, Replacing};
use crate::source::Locator;

/// Keys that say how a file itself is to be read, so that every shard needs them.
const KEYS_OF_EVERY_FILE: [&str; 2] = ["format", gguf::ALIGNMENT];

/// What an edit has done to the header of a model, taken as a whole.
struct HeaderEdit<'a> {
    before: &'a Metadata,
    /// The keys that were set, unset or changed along with a tensor.
    keys: HashSet<&'a str>,
    has_same_names: bool,
    tensors: usize,
}

impl<'a> HeaderEdit<'a> {
    fn of(view: &'a Checkpoint, tensors: usize) -> Self {
        let (named, base) = view.edit().map_or((&[][..], view), |(edit, base)| (&edit.keys, base));
        let mut keys: HashSet<&str> = named
            .iter()
            .filter(|key| key.file.is_none() && key.old != key.new)
            .map(|key| &*key.key)
            .collect();
        let [old, new] = [base, view].map(|side| by_key(&side.metadata));
        keys.extend(old.keys().chain(new.keys()).filter(|&key| old.get(key) != new.get(key)));
        let has_same_names =
            view.entries.iter().map(|entry| &entry.name).eq(base.entries.iter().map(|entry| &entry.name));
        Self { before: &base.metadata, keys, has_same_names, tensors }
    }

    /// Returns whether the edit changes the metadata of a shard that has the keys `own`. A new key goes only to the
    /// first shard.
    fn changes_keys(&self, own: &Metadata, is_first: bool) -> bool {
        let [own_keys, before] = [own, self.before].map(by_key);
        let is_miscounted = own.number(gguf::SPLIT_TENSORS).is_some_and(|count| count != self.tensors as u64);
        is_miscounted
            || self.keys.iter().any(|key| {
                let gets_new_key = is_first && !before.contains_key(key);
                own_keys.contains_key(key) || KEYS_OF_EVERY_FILE.contains(key) || gets_new_key
            })
    }

    /// Returns the new metadata of a shard that had `own`. `whole` is the metadata of the edited model.
    fn keys_of_shard(&self, own: &Metadata, whole: &Metadata, is_first: bool) -> Metadata {
        let [had, before, now] = [own, self.before, whole].map(by_key);
        let mut keys = Metadata::default();
        for (key, value) in own.distinct() {
            let is_its_own = !self.keys.contains(&**key) && !KEYS_OF_EVERY_FILE.contains(&&**key);
            let value = match now.get(&**key) {
                _ if &**key == gguf::SPLIT_TENSORS => Value::Scalar(Scalar::I32, self.tensors as u64),
                _ if gguf::is_split_key(key) => value.clone(),
                Some(_) if is_its_own => value.clone(),
                Some(&edited) => edited.clone(),
                None => continue,
            };
            keys.0.push((key.clone(), value));
        }
        let is_due = |key: &str| KEYS_OF_EVERY_FILE.contains(&key) || is_first && !before.contains_key(key);
        keys.0.extend(whole.distinct().filter(|(key, _)| !had.contains_key(&**key) && is_due(key)).cloned());
        keys
    }
}

fn by_key(metadata: &Metadata) -> HashMap<&str, &Value> {
    metadata.distinct().map(|(key, value)| (&**key, value)).collect()
}

impl NewModel {
    pub(super) fn lay_out_in_place(mut self, view: &Arc<Checkpoint>) -> Result<Plan> {
        let folder = match &view.folder {
            Some(Locator::Local(folder)) if Path::new(view.address()).exists() => folder,
            _ => {
                let address = view.address().display();
                refuse!(Remedy::NameOutput, "{address}: only a local file or folder can be changed in place")
            }
        };
        let mut plan = Plan::new(view, folder, Replacing::TheSource);
        side_files::add_replaced(view, &mut plan)?;
        let edit = HeaderEdit::of(view, self.pieces.len());
        if edit.has_same_names && edit.keys.is_empty() {
            return Ok(plan);
        }
        let mut stages = self.take_stages(view)?;
        let only_file = stages.values_mut().next().filter(|_| view.files.len() == 1);
        let is_in_order = self.drop_stale_hashes(view, only_file);
        for (stage, pieces) in stages {
            let index = index_path(view, &folder.join(stage));
            let mut by_file = shards::by_source_file(pieces);
            let files = (0..).zip(&view.files).filter(|(_, file)| view.stage_of(file).unwrap_or("") == stage);
            let (files, contents): (Vec<_>, Vec<_>) = files
                .map(|(number, file)| ((number, file), by_file.remove(&number).unwrap_or_default()))
                .unzip();
            if let Some(path) = index.as_ref().filter(|_| !edit.has_same_names) {
                let name_in_stage = |file: &File| {
                    PathBuf::from(Path::new(&file.name).strip_prefix(stage).unwrap_or(Path::new(&file.name)))
                };
                let names: Vec<PathBuf> = files.iter().map(|(_, file)| name_in_stage(file)).collect();
                if let Some(text) =
                    edited_index(path, &shards::index(&contents, &names)).about(path.display())?
                {
                    plan.add(path.strip_prefix(folder).unwrap_or(path), Body::Bytes(text.into()));
                }
            }
            for ((number, file), mut pieces) in files.into_iter().zip(contents) {
                // An index cannot list a shard with no tensors.
                if pieces.is_empty() && index.is_some() {
                    plan.deleted.push(file.name.clone().into());
                    continue;
                }
                let own = self.header_of(file)?;
                let has_same_tensors = edit.has_same_names || are_where_they_were(&pieces, &own);
                if has_same_tensors && !edit.changes_keys(&own.metadata, number == 0) {
                    continue;
                }
                if self.format == ModelFormat::Safetensors && !is_in_order {
                    sort_widest_first(&mut pieces);
                }
                let keys = edit.keys_of_shard(&own.metadata, &self.metadata, number == 0);
                plan.add_tensors(Path::new(&file.name), self.format, &keys, pieces);
            }
        }
        plan.notes.append(&mut self.notes);
        Ok(plan)
    }

    /// Reads the header of one file again, because opening the model merged the headers of all its files.
    fn header_of(&self, file: &File) -> Result<Header> {
        match self.format {
            ModelFormat::Safetensors => safetensors::read(&file.source),
            ModelFormat::Gguf => gguf::read(&file.source),
        }
        .about(&file.source)
    }
}

/// Whether `pieces` are the tensors of `header`, each under the name that it has there.
fn are_where_they_were(pieces: &[Piece], header: &Header) -> bool {
    let offsets: HashMap<&str, u64> =
        header.entries.iter().map(|entry| (&*entry.name, entry.offset)).collect();
    let is_unmoved = |piece: &Piece| {
        piece.copied().is_some_and(|stored| offsets.get(&*piece.name) == Some(&stored.offset))
    };
    pieces.len() == header.entries.len() && pieces.iter().all(is_unmoved)
}

/// Returns the path of the shard index that `model` has in `folder`, if any.
fn index_path(model: &Checkpoint, folder: &Path) -> Option<PathBuf> {
    let is_index = |name: &str| crate::format::Format::of_index_name(name).is_some();
    let mut beside = model.inputs().filter(|path| path.parent() == Some(folder));
    beside.find(|path| path.file_name().and_then(|name| name.to_str()).is_some_and(is_index)).map(Into::into)
}

/// Returns the text of the index at `path`, updated to list the tensors of the index `wanted`, or `None` if it already
/// does.
fn edited_index(path: &Path, wanted: &str) -> Result<Option<String>> {
    const MAP: &str = "weight_map";
    let mut text = json::exact_text(&Locator::Local(path.into()).open()?)?;
    let [old, new] = [json::parse::<Json>(&text)?, json::parse(wanted)?];
    if old[MAP] == new[MAP] {
        return Ok(None);
    }
    json_text::set(&mut text, &[MAP], json_text::get(wanted, &[MAP]).unwrap_or("{}"));
    let count = |index: &Json| index[MAP].as_object().map(|tensors| tensors.len());
    for total in ["total_size", "total_parameters"] {
        if count(&old) != count(&new) && old["metadata"][total].is_number() {
            json_text::set(&mut text, &["metadata", total], &new["metadata"][total].to_string());
        }
    }
    Ok(Some(text))
}
