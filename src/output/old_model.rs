//! The files of a model that a new one replaces. Left in place, they would be loaded with it, or instead of it.

use std::path::{Path, PathBuf};

use regex::Regex;

use super::model_format::ModelFormat;
use crate::format::index::Index;
use crate::source::Locator;

/// The files that loaders read automatically from a model's folder.
pub(super) const LOADED_FILES: [&str; 16] = [
    "config.json",
    "generation_config.json",
    "adapter_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "tokenizer.model",
    "spiece.model",
    "special_tokens_map.json",
    "added_tokens.json",
    "vocab.json",
    "vocab.txt",
    "merges.txt",
    "chat_template.jinja",
    "chat_template.json",
    "preprocessor_config.json",
    "processor_config.json",
];

/// These describe packed weights, and are false once the weights are plain.
pub(super) const PACKING_FILES: [&str; 5] = [
    "quantize_config.json",
    "quant_config.json",
    "quantization_config.json",
    "hf_quant_config.json",
    "recipe.yaml",
];

pub struct OldModel {
    pub subfolder: PathBuf,
    pub stem: String,
    pub format: ModelFormat,
    /// Whether the new one brings its own settings and tokenizer, and so replaces more than weights.
    pub is_whole_model: bool,
}

impl OldModel {
    pub fn named(stem: &str, format: ModelFormat) -> Self {
        Self { subfolder: PathBuf::new(), stem: stem.into(), format, is_whole_model: false }
    }

    /// Returns the old model's files under `root`. Variants, adapters and unrelated files are not included.
    pub fn files_in(&self, root: &Path) -> Vec<PathBuf> {
        let folder = root.join(&self.subfolder);
        let children = Locator::Local(folder.clone()).children().unwrap_or_default();
        let present: Vec<String> =
            children.into_iter().filter(|child| !child.is_folder).map(|child| child.name).collect();
        let Ok(is_weights) = Regex::new(&self.weights_pattern()) else { return Vec::new() };
        let mut names: foldhash::HashSet<String> =
            present.iter().filter(|name| is_weights.is_match(name)).cloned().collect();
        if names.is_empty() {
            return Vec::new();
        }
        // An index may name its shards in any way.
        let index = Locator::Local(folder.join(format!("{}.safetensors.index.json", self.stem)));
        if self.format == ModelFormat::Safetensors
            && let Ok(listed) = index.open().and_then(|source| Index::read(&source)?.files())
        {
            names.extend(listed.into_iter().filter(|name| name.ends_with(".safetensors")));
        }
        // An adapter may share its folder with a base, and owns none of that one's settings.
        if self.is_whole_model && self.stem != "adapter_model" {
            names.extend(LOADED_FILES.iter().chain(&PACKING_FILES).map(|name| name.to_string()));
        }
        present.iter().filter(|name| names.contains(*name)).map(|name| folder.join(name)).collect()
    }

    fn weights_pattern(&self) -> String {
        const SHARD: &str = r"(-\d+-of-\d+)?";
        let stem = regex::escape(&self.stem);
        let mut kinds = format!(r"{stem}{SHARD}\.{}", self.format.extension());
        if self.is_whole_model {
            let pickled = if self.stem == "model" { "pytorch_model" } else { &stem };
            kinds.push_str(&format!(r"|{pickled}{SHARD}\.bin"));
        }
        format!(r"^({kinds})(\.index\.json)?$")
    }
}
