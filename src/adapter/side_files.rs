//! The settings and tokenizer files that an adapter makes different from its base's.

use std::collections::BTreeMap;

use serde_json::{Map, Value as Json};

use super::tying::find;
use crate::checkpoint::Checkpoint;
use crate::error::{Result, bail};
use crate::family;
use crate::format::json;

/// The new text of side files, by their names.
pub(super) type SideFiles = BTreeMap<String, Option<String>>;

const CONFIG: &str = "config.json";
/// The files that an adapter with more tokens brings for them.
const TOKENIZER_FILES: &[&str] =
    &["tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"];

/// What the adapter has done to the model, beyond its values.
#[derive(Default)]
pub(super) struct Remodelling {
    pub is_untied: bool,
    /// The settings that describe a head for another task.
    pub task: Map<String, Json>,
}

/// The side files that `view` needs anew, if it was remodelled or has another number of tokens than `base`.
pub(super) fn of(
    view: &Checkpoint,
    base: &Checkpoint,
    adapter: &Checkpoint,
    done: Remodelling,
) -> Result<SideFiles> {
    let mut files = SideFiles::new();
    let new_tokens = new_token_count(view, base)?;
    if !done.is_untied && done.task.is_empty() && new_tokens.is_none() || !base.config().is_object() {
        return Ok(files);
    }
    let mut config = base.side_json(CONFIG)?;
    let Some(settings) = config.as_object_mut() else { return Ok(files) };
    settings.extend(done.task);
    if done.is_untied {
        set(&mut config, "tie_word_embeddings", false.into());
    }
    if let Some(tokens) = new_tokens {
        set(&mut config, "vocab_size", tokens.into());
        for &name in TOKENIZER_FILES {
            if let Some(text) = adapter.side_file_text(name)? {
                files.insert(name.into(), Some(text));
            }
        }
    }
    files.insert(CONFIG.into(), Some(json::to_line(&config)));
    Ok(files)
}

fn new_token_count(view: &Checkpoint, base: &Checkpoint) -> Result<Option<u64>> {
    let rows = |checkpoint: &Checkpoint, is_it| find(&checkpoint.entries, is_it)?.shape.first().copied();
    let embedding = rows(view, family::is_embedding);
    let head = rows(view, family::is_head);
    let is_resized =
        |now: Option<u64>, before: Option<u64>| now.is_some() && before.is_some() && now != before;
    let before = rows(base, family::is_embedding);
    if !is_resized(embedding, before) && !is_resized(head, rows(base, family::is_head).or(before)) {
        return Ok(None);
    }
    if head.is_some() && head != embedding {
        bail!("it leaves the embedding and the head with different numbers of tokens");
    }
    if family::has_gguf_names(base) {
        bail!(
            "it changes the number of tokens, which a GGUF's vocabulary cannot follow; apply it to the original model"
        );
    }
    Ok(embedding)
}

/// A model with more than text has its text's settings one level down.
fn set(config: &mut Json, key: &str, value: Json) {
    if config["text_config"].is_object() {
        config["text_config"][key] = value.clone();
    }
    config[key] = value;
}
