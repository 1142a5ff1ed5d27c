//! Gives a new model its files: one, shards, or a folder with its side files.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use regex::Regex;

use super::container::stored_format;
use super::side_files::{self, is_model_folder};
use super::{ModelDestination, ModelFormat, NewModel, OutputTarget, config, shards};
use crate::checkpoint::Checkpoint;
use crate::error::{Result, bail};
use crate::format::{Format, gguf};
use crate::output::FileNames;
use crate::output::destination::split;
use crate::output::old_model::OldModel;
use crate::output::piece::Piece;
use crate::output::plan::{Body, Plan, Replacing};

/// The stems that loaders look for. transformers' own, `model`, is given to every other model with a config.
const LOADED_STEMS: [&str; 3] = ["diffusion_pytorch_model", "adapter_model", "consolidated"];

/// The files that hold one model, or one stage of a pipeline.
struct OutputFileSet {
    subfolder: PathBuf,
    shards: Vec<Vec<Piece>>,
    /// The file name of each shard.
    names: Vec<PathBuf>,
    index: Option<String>,
}

impl OutputFileSet {
    fn one_file(name: &Path, pieces: Vec<Piece>) -> Self {
        Self { subfolder: PathBuf::new(), shards: vec![pieces], names: vec![name.into()], index: None }
    }
}

impl NewModel {
    pub(in crate::output) fn lay_out(
        mut self,
        source: &Arc<Checkpoint>,
        target: &OutputTarget,
    ) -> Result<Plan> {
        let mut plan = Plan::new(source, Path::new(""), Replacing::if_forced(target.force));
        let mut side_files = Vec::new();
        let sets = match &target.site {
            ModelDestination::Nowhere => {
                plan.has_destination = false;
                let name = format!("model.{}", self.format.extension());
                vec![self.one_set(Path::new(&name), target, &mut plan)?]
            }
            ModelDestination::File(path) => vec![self.one_set(path, target, &mut plan)?],
            ModelDestination::Folder(folder) => {
                plan.folder = folder.clone();
                if self.format == ModelFormat::Safetensors && is_model_folder(source) {
                    side_files = side_files::list(source, self.unpacks(source), &mut self.notes)?;
                    side_files::keep_existing_documents(&mut side_files, folder, &mut self.notes);
                }
                if self.is_cast {
                    config::update_configs(&mut side_files, source, &self)?;
                }
                self.sets_in_folder(source, target, &mut plan)?
            }
            ModelDestination::InPlace => return self.lay_out_in_place(source),
        };
        self.add_sets(sets, &mut plan);
        config::drop_stale_file_name(&mut side_files, source, &plan.files)?;
        plan.files.append(&mut side_files);
        plan.notes.append(&mut self.notes);
        Ok(plan)
    }

    fn one_set(&mut self, path: &Path, target: &OutputTarget, plan: &mut Plan) -> Result<OutputFileSet> {
        let (folder, name) = split(path)?;
        plan.folder = folder.into();
        let pieces = std::mem::take(&mut self.pieces);
        let Some(most_bytes) = target.shard_size else {
            return Ok(OutputFileSet::one_file(name, pieces));
        };
        let stem = if ModelFormat::of_path(name).is_some() { name.file_stem() } else { name.file_name() };
        let stem = &stem.unwrap_or_default().to_string_lossy();
        plan.old_models.push(OldModel::named(stem, self.format));
        let shards = shards::by_size(pieces, self.format, &self.metadata, most_bytes)?;
        let mut set = self.named_set("", stem, shards);
        if let [only] = &mut set.names[..] {
            *only = name.into();
        }
        Ok(set)
    }

    fn sets_in_folder(
        &mut self,
        source: &Checkpoint,
        target: &OutputTarget,
        plan: &mut Plan,
    ) -> Result<Vec<OutputFileSet>> {
        let is_whole_model = self.format == ModelFormat::Safetensors && is_model_folder(source);
        let follows_source = self.format == ModelFormat::Safetensors || stored_format(source) == Format::Gguf;
        let mut sets = Vec::new();
        for (stage, pieces) in self.take_stages(source)? {
            let stem = self.stem_in_folder(source, pieces.first());
            plan.old_models.push(OldModel {
                subfolder: stage.into(),
                is_whole_model,
                ..OldModel::named(&stem, self.format)
            });
            let shards = match target.shard_size {
                Some(most_bytes) => shards::by_size(pieces, self.format, &self.metadata, most_bytes)?,
                None if follows_source && is_sharded(source) && !pieces.is_empty() => {
                    shards::by_source_file(pieces).into_values().collect()
                }
                None => vec![pieces],
            };
            sets.push(self.named_set(stage, &stem, shards));
        }
        Ok(sets)
    }

    /// Takes the pieces out of the model, grouped by pipeline subfolder, and strips the subfolder from their names. A
    /// model that is no pipeline gives one group with an empty name.
    pub(super) fn take_stages<'a>(
        &mut self,
        source: &'a Checkpoint,
    ) -> Result<BTreeMap<&'a str, Vec<Piece>>> {
        let pieces = std::mem::take(&mut self.pieces);
        let mut stages: BTreeMap<&str, Vec<Piece>> =
            source.stages.iter().map(|stage| (&**stage, Vec::new())).collect();
        if stages.is_empty() || self.format == ModelFormat::Gguf {
            return Ok([("", pieces)].into());
        }
        for mut piece in pieces {
            let stage = source.stage_of(&source.files[piece.file as usize]).unwrap_or("");
            let Some(name) = piece.name.strip_prefix(stage).and_then(|rest| rest.strip_prefix('.')) else {
                bail!(
                    "{}: a tensor of the subfolder {stage} needs a name that starts with `{stage}.`",
                    piece.name
                );
            };
            piece.name = name.into();
            stages.entry(stage).or_default().push(piece);
        }
        if let Some((stage, _)) = stages.iter().find(|(_, pieces)| pieces.is_empty()) {
            bail!(
                "{}: no tensor of {stage} is left, so the pipeline would not load",
                source.address().display()
            );
        }
        Ok(stages)
    }

    /// Returns the stem for the weight files in an output folder. A variant suffix, as in `model.fp16`, is dropped: it
    /// could be false, and loaders would skip the file.
    fn stem_in_folder(&self, source: &Checkpoint, piece: Option<&Piece>) -> String {
        if self.format == ModelFormat::Gguf {
            let stem = stem_of(&source.model_name());
            let recipe = self.metadata.number(gguf::FILE_TYPE).and_then(gguf::file_type_name);
            return recipe.map_or(stem.clone(), |recipe| format!("{stem}-{recipe}"));
        }
        let file = source.files.get(piece.map_or(0, |piece| piece.file as usize));
        let name = file.and_then(|file| file.name.rsplit('/').next()).unwrap_or("model");
        if let Some(stem) = LOADED_STEMS.iter().find(|stem| name.starts_with(**stem)) {
            return stem.to_string();
        }
        let is_one_of_many = source.files.len() > 1 && !is_sharded(source);
        if is_model_folder(source) || is_one_of_many || name.starts_with("pytorch_model") {
            return "model".into();
        }
        stem_of(name)
    }

    fn named_set(&self, subfolder: &str, stem: &str, shards: Vec<Vec<Piece>>) -> OutputFileSet {
        let names = shards::file_names(stem, self.format.extension(), shards.len());
        let has_index = self.format == ModelFormat::Safetensors && shards.len() > 1;
        let index = has_index.then(|| format!("{stem}.safetensors.index.json"));
        OutputFileSet { subfolder: subfolder.into(), shards, names, index }
    }

    fn add_sets(&mut self, mut sets: Vec<OutputFileSet>, plan: &mut Plan) {
        let only_file = match &mut sets[..] {
            [OutputFileSet { shards, .. }] if shards.len() == 1 => shards.first_mut(),
            _ => None,
        };
        let is_in_order = self.drop_stale_hashes(&plan.source, only_file);
        for OutputFileSet { subfolder, shards, names, index } in sets {
            let index = index.map(|name| (name, shards::index(&shards, &names)));
            let split = shards::SplitInfo { parts: shards.len(), tensors: shards.iter().map(Vec::len).sum() };
            for (number, (mut pieces, name)) in shards.into_iter().zip(names).enumerate() {
                if self.format == ModelFormat::Safetensors && !is_in_order {
                    sort_widest_first(&mut pieces);
                }
                let is_split = self.format == ModelFormat::Gguf && split.parts > 1;
                let part = is_split.then(|| split.metadata(&self.metadata, number, &pieces));
                plan.add_tensors(
                    &subfolder.join(name),
                    self.format,
                    part.as_ref().unwrap_or(&self.metadata),
                    pieces,
                );
            }
            if let Some((name, text)) = index {
                plan.add(subfolder.join(name), Body::Bytes(text.into()));
            }
        }
    }

    /// Adds the model to `plan` as the single file `name`, and returns its notes.
    pub(in crate::output) fn add_to(mut self, plan: &mut Plan, name: &Path) -> Vec<String> {
        let set = OutputFileSet::one_file(name, std::mem::take(&mut self.pieces));
        self.add_sets(vec![set], plan);
        self.notes
    }
}

/// Sorts `pieces` in the order of the safetensors library, which aligns every tensor without padding.
pub(super) fn sort_widest_first(pieces: &mut [Piece]) {
    pieces.sort_unstable_by(|a, b| {
        b.encoding().dtype.cmp(&a.encoding().dtype).then_with(|| a.name.cmp(&b.name))
    });
}

fn is_sharded(source: &Checkpoint) -> bool {
    source.files.len() > 1 && source.format.has_shards()
}

/// Returns a safe stem for the model in the file or folder `name`, without extension, shard number or type. For
/// example, `m-Q4_K_M-00001-of-00002.gguf` gives `m`.
pub fn stem_of(name: &str) -> String {
    static ENDING: LazyLock<Regex> = LazyLock::new(|| {
        let type_name = r"[-._](b?fp?(16|32)|i?q\d(_[a-z0-9]{1,3})+)";
        let extension = r"\.(safetensors|sft|gguf|bin|pth?|ckpt|np[yz]|onnx|txt|csv)(\.index\.json)?";
        Regex::new(&format!(r"(?i)({type_name})?(-\d+-of-\d+)?({extension})?$"))
            .expect("the pattern is valid")
    });
    let last_part = name.rsplit('/').next().unwrap_or(name);
    FileNames::default().stem_for(&ENDING.replace(last_part, ""))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_stem_keeps_a_version_and_loses_a_type() {
        let names = ["Qwen/Qwen2.5-0.5B", "m-Q4_K_M-00001-of-00002.gguf", "a.BF16.safetensors", "../.pt"];
        assert_eq!(names.map(super::stem_of), ["Qwen2.5-0.5B", "m", "a", "_"]);
    }
}
