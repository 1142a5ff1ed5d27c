//! The settings and tokenizer files that an adapter makes different from its base's.

use std::collections::BTreeMap;

use serde_json::{Map, Value as Json};

use super::tying::set_for_text;
use crate::checkpoint::Checkpoint;
use crate::checkpoint::companions::tokenizer::key;
use crate::description::{Description, TIED, has_gguf_names};
use crate::error::{Result, bail};
use crate::format::json;

const CONFIG: &str = "config.json";
/// A folder with one of these has a tokenizer.
const VOCABULARIES: [&str; 5] =
    ["tokenizer.json", "tokenizer.model", "spiece.model", "vocab.json", "vocab.txt"];
/// The other files of a tokenizer. The base's copies are dropped, since they would override or extend the adapter's.
const TOKENIZER_SETTINGS: [&str; 4] =
    ["tokenizer_config.json", "special_tokens_map.json", "added_tokens.json", "chat_template.jinja"];
/// These stay as the base has them, unless the adapter has its own.
const OPTIONAL: [&str; 2] = ["merges.txt", "chat_template.json"];
const MORE_TEMPLATES: &str = "additional_chat_templates";

/// What the adapter has done to the model, beyond its values.
#[derive(Default)]
pub(super) struct StructureChanges {
    pub is_untied: bool,
    /// The settings that describe a head for another task.
    pub task: Map<String, Json>,
}

/// Gives `view` the adapter's tokenizer, and settings that agree with what the adapter has done.
pub(super) fn update(
    view: &mut Checkpoint,
    description: &Description,
    base: &Checkpoint,
    adapter: &Checkpoint,
    done: StructureChanges,
) -> Result<()> {
    let new_tokens = new_token_count(view, description, base)?;
    // Only a PEFT adapter has a folder of its own. Any other may lie beside the files of an unrelated model.
    let owns_its_folder = !adapter.adapter_config().is_null();
    if (owns_its_folder || new_tokens.is_some()) && has_tokenizer(adapter)? {
        if base.format.is_self_contained() {
            take_template(view, adapter)?;
        } else {
            take_tokenizer(view, adapter)?;
        }
    }
    let changes_config = done.is_untied || !done.task.is_empty() || new_tokens.is_some();
    if !changes_config || !base.config().is_object() {
        return Ok(());
    }
    let mut config = base.side_json(CONFIG)?;
    let Some(settings) = config.as_object_mut() else { return Ok(()) };
    settings.extend(done.task);
    if done.is_untied {
        set_for_text(&mut config, TIED, false.into());
    }
    if let Some(tokens) = new_tokens {
        set_for_text(&mut config, "vocab_size", tokens.into());
    }
    view.replace_companions(&[(CONFIG.into(), Some(json::to_line(&config)))].into());
    Ok(())
}

fn has_tokenizer(adapter: &Checkpoint) -> Result<bool> {
    for name in VOCABULARIES {
        if adapter.side_file(name)?.is_some() {
            return Ok(true);
        }
    }
    Ok(false)
}

fn take_tokenizer(view: &mut Checkpoint, adapter: &Checkpoint) -> Result<()> {
    let templates = [&*view, adapter].map(|model| model.side_file_names(MORE_TEMPLATES));
    let templates = templates.iter().flatten().map(|name| format!("{MORE_TEMPLATES}/{name}"));
    let mut files = BTreeMap::new();
    for name in TOKENIZER_SETTINGS.map(String::from).into_iter().chain(templates) {
        files.insert(name.clone(), adapter.side_file(&name)?);
    }
    for name in VOCABULARIES.into_iter().chain(OPTIONAL) {
        let file = adapter.side_file(name)?;
        // Loaders prefer tokenizer.json to any other vocabulary, so the base's cannot stay.
        if file.is_some() || name == VOCABULARIES[0] {
            files.insert(name.into(), file);
        }
    }
    view.replace_side_files(files);
    Ok(())
}

/// Copies the adapter's chat templates into a GGUF's metadata. A GGUF keeps its own vocabulary, so this fails if the
/// adapter's tokenizer gives a padding slot a new token.
fn take_template(view: &mut Checkpoint, adapter: &Checkpoint) -> Result<()> {
    let theirs = adapter.tokenizer()?;
    if let (Some(own), Some(wanted)) = (view.metadata.array(key::TOKENS), theirs.array(key::TOKENS)) {
        let is_spare = |id: usize| own.text(id).is_some_and(|text| text == format!("[PAD{id}]"));
        let last = wanted.len().saturating_sub(1);
        if is_spare(last) && own.text(last) != wanted.text(last) {
            bail!(
                "its tokenizer adds tokens, which a GGUF's vocabulary cannot follow; apply it to the original model"
            );
        }
    }
    for (name, value) in theirs.0.iter().filter(|(name, _)| name.starts_with(key::TEMPLATE)) {
        view.metadata.set(name, value.clone());
    }
    Ok(())
}

fn new_token_count(view: &Checkpoint, description: &Description, base: &Checkpoint) -> Result<Option<u64>> {
    let rows_of_ends = |checkpoint: &Checkpoint, description: &Description| {
        let ends = [description.embedding(checkpoint), description.own_head(checkpoint)];
        ends.map(|entry| checkpoint.entries[entry?].shape.first().copied())
    };
    let [embedding, head] = rows_of_ends(view, description);
    let [old_embedding, old_head] = rows_of_ends(base, Description::of(base));
    let is_resized =
        |now: Option<u64>, before: Option<u64>| now.is_some() && before.is_some() && now != before;
    if !is_resized(embedding, old_embedding) && !is_resized(head, old_head.or(old_embedding)) {
        return Ok(None);
    }
    if head.is_some() && head != embedding {
        bail!("it leaves the embedding and the head with different numbers of tokens");
    }
    if has_gguf_names(base) {
        bail!(
            "it changes the number of tokens, which a GGUF's vocabulary cannot follow; apply it to the original model"
        );
    }
    Ok(embedding)
}
