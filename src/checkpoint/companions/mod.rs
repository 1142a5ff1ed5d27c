//! What goes with a model's tensors: its settings, its vocabulary and the other files around them.
//!
//! `config.json` is read on opening. The rest is read when it is first needed, and is held under the keys
//! that a GGUF header has for it, so that its users need not know where it came from.

mod folder;
mod listing;
pub mod tokenizer;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock};

use serde::de::IgnoredAny;
use serde_json::Value as Json;

use super::{Checkpoint, packed};
use crate::error::{About, Error, Result};
use crate::format::{Code, Metadata, Problem, Severity, json};
use crate::source::{Locator, Source};
use folder::{Folder, SideFileReader};

const CONFIG: &str = "config.json";
const GENERATION_CONFIG: &str = "generation_config.json";
/// The key of [`Checkpoint::named_weights`].
pub const WEIGHTS_KEY: &str = "transformers_weights";

#[derive(Clone, Default)]
pub struct Companions {
    folder: Folder,
    config: Json,
    adapter_config: Json,
    late: Arc<OnceLock<LazyCompanions>>,
}

/// The side files that are read on first use.
#[derive(Default)]
pub struct LazyCompanions {
    pub generation_config: Json,
    pub tokenizer_config: Json,
    /// The vocabulary, special tokens and chat template, under GGUF's keys.
    pub tokenizer: Metadata,
    pub saved_tokenizer: Option<tokenizer::SavedVocabulary>,
    /// A problem for each file that could not be parsed.
    pub problems: Vec<Problem>,
}

#[derive(serde::Deserialize)]
struct IndexParts {
    metadata: Option<IgnoredAny>,
}

impl Checkpoint {
    /// Returns the model's `config.json`, or null. A pipeline has one under the name of each stage.
    pub fn config(&self) -> &Json {
        &self.companions.config
    }

    /// Returns the `adapter_config.json` beside the model, or null. It is null for a whole model under a standard
    /// name.
    pub fn adapter_config(&self) -> &Json {
        &self.companions.adapter_config
    }

    /// Returns the file that `config.json` tells transformers to load in place of the usual ones.
    pub fn named_weights(&self) -> Option<&str> {
        self.config()[WEIGHTS_KEY].as_str()
    }

    pub fn is_pipeline(&self) -> bool {
        !self.stages.is_empty()
    }

    /// Returns whether a `config.json` is there and could not be read.
    pub fn has_broken_config(&self) -> bool {
        self.problems.iter().any(|problem| problem.is_of_side_file(CONFIG))
    }

    /// Returns the name of the folder or repository if the files have standard names, and otherwise the title.
    pub fn model_name(&self) -> String {
        match &self.companions.folder.place {
            Some(folder) if self.has_standard_name() && self.ranks() == 0 => folder.name(),
            _ => self.title.clone(),
        }
    }

    /// Returns whether its files have the names that transformers or diffusers loads, or are those of a trainer's
    /// ranks. Any other file may be a part of the model in its folder, or have nothing to do with it.
    pub fn has_standard_name(&self) -> bool {
        let Some(file) = self.files.first() else { return false };
        if file.rank.is_some() {
            return !self.options().raw;
        }
        let name = file.name.rsplit('/').next().unwrap_or_default();
        let Some(rest) = ["model", "pytorch_model", "diffusion_pytorch_model"]
            .iter()
            .find_map(|stem| name.strip_prefix(stem))
        else {
            return false;
        };
        !self.format.is_self_contained() && (rest.starts_with('.') || rest.starts_with("-0"))
    }

    /// Returns the side files beyond `config.json`. The first call reads them.
    pub fn late(&self) -> Result<&LazyCompanions> {
        self.late_with(None)
    }

    /// Reads the side files of two checkpoints in parallel. Any failure is reported by a later call of
    /// [`Self::late`].
    pub fn read_late_of_both(both: [&Self; 2]) {
        let [a, b] = both;
        if both.iter().any(|side| side.format.is_self_contained() || side.companions.late.get().is_some()) {
            return;
        }
        let parsed = tokenizer::shared(&a.companions.folder, &b.companions.folder);
        let copy = parsed.clone();
        _ = rayon::join(|| a.late_with(parsed), || b.late_with(copy));
    }

    fn late_with(&self, parsed: Option<tokenizer::ParsedTokenizer>) -> Result<&LazyCompanions> {
        let companions = &self.companions;
        if let Some(late) = companions.late.get() {
            return Ok(late);
        }
        let mut reader = SideFileReader::new(&companions.folder);
        let generation_config = reader.settings(GENERATION_CONFIG)?;
        let tokenizer_config = reader.settings(tokenizer::CONFIG)?;
        let (tokenizer, saved_tokenizer) =
            tokenizer::read(&mut reader, parsed, &companions.config, &tokenizer_config)?;
        let late = LazyCompanions {
            generation_config,
            tokenizer_config,
            tokenizer,
            saved_tokenizer,
            problems: reader.problems,
        };
        Ok(companions.late.get_or_init(|| late))
    }

    /// Returns the metadata that has its `tokenizer.` keys: a GGUF's header, or what the side files say.
    pub fn tokenizer(&self) -> Result<&Metadata> {
        if self.format.is_self_contained() {
            return Ok(&self.metadata);
        }
        Ok(&self.late()?.tokenizer)
    }

    /// Returns the side files that cannot be parsed or loaded, beyond those that opening reports.
    pub fn side_file_problems(&self) -> Result<Vec<Problem>> {
        let mut reader = SideFileReader::new(&self.companions.folder);
        reader.problems.clone_from(&self.late()?.problems);
        for path in self.other_json_files() {
            let is_reported = |problem: &Problem| problem.is_of_side_file(&path);
            if !self.problems.iter().chain(&reader.problems).any(is_reported) {
                reader.json::<IgnoredAny>(&path)?;
            }
        }
        reader.problems.extend(self.refused_by_python()?);
        Ok(self.downgraded_if_unrelated(reader.problems))
    }

    /// Returns a warning for each side file that this program reads but transformers would refuse.
    fn refused_by_python(&self) -> Result<Vec<Problem>> {
        const INDEX: &str = ".index.json";
        const OTHERS: [&str; 4] = [CONFIG, GENERATION_CONFIG, tokenizer::CONFIG, tokenizer::FAST];
        if !self.has_standard_name() {
            return Ok(Vec::new());
        }
        let folder = &self.companions.folder;
        let mut faults = Vec::new();
        for name in folder.names("") {
            let is_own_index = name.ends_with(INDEX) && self.files.len() > 1;
            if !is_own_index && !OTHERS.contains(&&*name) {
                continue;
            }
            let Some(source) = folder.open(&name)? else { continue };
            if encoding_rs::Encoding::for_bom(&source.head(3)?).is_some() {
                faults.push(format!("{name}, for its byte order mark"));
            } else if is_own_index && json::read::<IndexParts>(&source).is_ok_and(|it| it.metadata.is_none())
            {
                faults.push(format!("{name}, for its lack of `metadata`"));
            }
        }
        let problem = |fault| Problem::warning(Code::Unloadable, format!("transformers refuses {fault}"));
        Ok(faults.into_iter().map(problem).collect())
    }

    /// Returns the JSON files that a loader reads and [`Self::late`] may not.
    fn other_json_files(&self) -> Vec<String> {
        const NAMES: &[&str] = &["model_index.json", "modules.json", "special_tokens_map.json"];
        let folder = &self.companions.folder;
        let mut paths: Vec<String> = folder.names("").into_iter().collect();
        paths.retain(|name| name.ends_with("_config.json") || NAMES.contains(&&**name));
        if !self.is_pipeline() {
            return paths;
        }
        let children = folder.place.as_ref().and_then(Locator::children).unwrap_or_default();
        for child in children.iter().filter(|child| child.is_folder && !child.name.starts_with('.')) {
            let names = folder.names(&child.name).into_iter().filter(|name| name.ends_with(".json"));
            paths.extend(names.map(|name| format!("{}/{name}", child.name)));
        }
        paths
    }

    /// Downgrades `problems` to warnings if no loader would pair the side files with this model's files.
    fn downgraded_if_unrelated(&self, mut problems: Vec<Problem>) -> Vec<Problem> {
        let is_adapter = self.files.iter().any(|file| file.name.starts_with("adapter_model"));
        if !self.has_standard_name() && !is_adapter {
            for problem in &mut problems {
                problem.severity = Severity::Warning;
            }
        }
        problems
    }

    /// Parses the JSON side file at `path` in the model's folder. Returns null if there is none.
    pub fn side_json(&self, path: &str) -> Result<Json> {
        let Some(text) = self.side_file_text(path)? else { return Ok(Json::Null) };
        json::parse_settings(&text).about(path)
    }

    /// Returns the text of the side file at `path` in its folder, if there is one.
    pub fn side_file_text(&self, path: &str) -> Result<Option<String>> {
        SideFileReader::new(&self.companions.folder).text(path)
    }

    /// Returns the side file at `path` in its folder, if there is one.
    pub fn side_file(&self, path: &str) -> Result<Option<Arc<Source>>> {
        self.companions.folder.open(path)
    }

    /// Returns the names of the files in a `subfolder` of its folder, where they can be listed.
    pub fn side_file_names(&self, subfolder: &str) -> BTreeSet<String> {
        self.companions.folder.names(subfolder)
    }

    /// Returns the side files that have been read so far.
    pub(super) fn opened_side_files(&self) -> Vec<Arc<Source>> {
        self.companions.folder.opened().values().cloned().collect()
    }

    /// Returns the side files that views have replaced, by their paths in its folder. `None` is a deleted file.
    pub fn replaced_side_files(&self) -> impl Iterator<Item = (&str, Option<&Arc<Source>>)> {
        self.companions.folder.replaced.iter().map(|(path, source)| (path.as_str(), source.as_ref()))
    }

    /// Replaces the text of side files in this view, by paths such as `unet/config.json`. `None` deletes a file.
    pub fn replace_companions(&mut self, files: &BTreeMap<String, Option<String>>) {
        let in_memory = |(path, text): (&String, &Option<String>)| {
            (path.clone(), text.clone().map(|text| Arc::new(Source::memory(path, text.into_bytes()))))
        };
        self.replace_side_files(files.iter().map(in_memory).collect());
    }

    /// Like [`Self::replace_companions`], with the content of other files.
    pub fn replace_side_files(&mut self, files: BTreeMap<String, Option<Arc<Source>>>) {
        if files.is_empty() {
            return;
        }
        self.companions.folder.replaced.extend(files);
        self.companions.late = Arc::default();
        self.description = OnceLock::new();
        self.problems.retain(|problem| problem.code != Code::BadConfig);
        if !self.is_pipeline() {
            self.read_configs(None);
        }
        for stage in self.stages.clone() {
            self.read_configs(Some(&stage));
        }
    }

    /// Sets the folder of the side files and reads the configs. `folder` holds the tensors of the model, or of
    /// `stage`.
    pub(super) fn read_companions(&mut self, folder: &Locator, stage: Option<&str>) {
        self.companions.folder.place = Some(if stage.is_some() { folder.parent() } else { folder.clone() });
        self.read_configs(stage);
    }

    /// Reads the configs. The tensors can be explored without them, so a failure is recorded as a problem.
    fn read_configs(&mut self, stage: Option<&str>) {
        if let Err(cause) = self.try_read_configs(stage) {
            self.problems.extend(self.downgraded_if_unrelated(vec![unreadable(&cause).of_side_file(CONFIG)]));
        }
    }

    fn try_read_configs(&mut self, stage: Option<&str>) -> Result<()> {
        let path = |name| stage.map_or(String::from(name), |stage| format!("{stage}/{name}"));
        let folder = &self.companions.folder;
        let mut reader = SideFileReader::new(folder);
        let mut config = reader.settings(&path(CONFIG))?;
        // Each guess at a server that lists nothing costs a request.
        let is_unlisted = matches!(folder.place, Some(Locator::Web(_)));
        if config["quantization_config"].is_null() && !is_unlisted {
            let gptq = reader.settings(&path("quantize_config.json"))?;
            if !gptq.is_null() {
                config["quantization_config"] = gptq;
            }
        }
        let is_named_adapter = self.files.iter().any(|file| file.name.starts_with("adapter"));
        if stage.is_none() && !self.has_standard_name() && (is_named_adapter || !is_unlisted) {
            self.companions.adapter_config = reader.settings("adapter_config.json")?;
        }
        let SideFileReader { problems, sources, .. } = reader;
        self.problems.extend(self.downgraded_if_unrelated(problems));
        self.side_files.extend(sources);
        self.take_packing_from_header(&mut config);
        match stage {
            Some(stage) => self.companions.config[stage] = config,
            None => self.companions.config = config,
        }
        Ok(())
    }

    /// Replaces the quantization settings in `config` with those in the header, where an exported file keeps its own.
    fn take_packing_from_header(&self, config: &mut Json) {
        for key in packed::SETTINGS_KEYS {
            let Some(Ok(settings @ Json::Object(_))) = self.metadata.text(key).map(json::parse_settings)
            else {
                continue;
            };
            if let Some(config) = config.as_object_mut() {
                config.retain(|other, _| !packed::SETTINGS_KEYS.contains(&&**other));
            }
            config[key] = settings;
        }
    }
}

/// Returns the problem of a side file that could not be fetched.
pub fn unreadable(cause: &Error) -> Problem {
    Problem::error(Code::BadConfig, format!("a side file cannot be read: {cause}"))
}
