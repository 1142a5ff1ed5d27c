//! Updates a new folder's `config.json` to match its weights: their type, their file, and whether they are packed.

use std::collections::BTreeMap;

use serde::de::IgnoredAny;

use super::NewModel;
use crate::checkpoint::companions::WEIGHTS_KEY;
use crate::checkpoint::edit::json_text;
use crate::checkpoint::{Checkpoint, SETTINGS_KEYS};
use crate::dtype::DType;
use crate::error::{Result, bail};
use crate::format::json;
use crate::output::piece::Piece;
use crate::output::plan::{Body, PlannedFile};

/// Every version of transformers reads this spelling.
const OLD_DTYPE_KEY: &str = "torch_dtype";
const DTYPE_KEYS: [&str; 2] = ["dtype", OLD_DTYPE_KEY];

/// The types that a model can be built in. Weights of any other are widened to the config's as they load.
const TORCH_NAMES: [(DType, &str); 4] =
    [(DType::F16, "float16"), (DType::BF16, "bfloat16"), (DType::F32, "float32"), (DType::F64, "float64")];

pub(super) fn update_configs(files: &mut [PlannedFile], source: &Checkpoint, model: &NewModel) -> Result<()> {
    for file in files.iter_mut().filter(|file| file.name.ends_with("config.json")) {
        let stage = file.name.parent().and_then(|folder| folder.to_str()).filter(|stage| !stage.is_empty());
        let is_described = |piece: &&Piece| source.stage_of(&source.files[piece.file as usize]) == stage;
        let pieces: Vec<&Piece> = model.pieces.iter().filter(is_described).collect();
        if pieces.is_empty() {
            continue;
        }
        let name = file.name.to_string_lossy();
        let Some(mut text) = source.side_text_to_change(&name)? else { continue };
        if let Err(cause) = json::parse::<IgnoredAny>(&text) {
            bail!(
                "{}: {name} cannot be parsed, so the new folder would not load: {cause}",
                source.address().display()
            );
        }
        set_dtypes(&mut text, &loadable_types(&pieces));
        if model.unpacks(source) {
            for key in SETTINGS_KEYS {
                json_text::remove(&mut text, &[key]);
                json_text::remove(&mut text, &["text_config", key]);
            }
        }
        file.body = Body::Bytes(text.into());
    }
    Ok(())
}

/// Removes the setting that names the file of weights, unless that file is among the `written` ones.
pub(super) fn drop_stale_file_name(
    files: &mut [PlannedFile],
    source: &Checkpoint,
    written: &[PlannedFile],
) -> Result<()> {
    let is_stale = |named: &str| !written.iter().any(|file| file.name.as_os_str() == named);
    let config = files.iter_mut().find(|file| file.name.as_os_str() == "config.json");
    let (Some(config), true) = (config, source.named_weights().is_some_and(is_stale)) else { return Ok(()) };
    let mut text = match &config.body {
        Body::Bytes(bytes) => String::from_utf8_lossy(bytes).into_owned(),
        _ => source.side_text_to_change("config.json")?.unwrap_or_default(),
    };
    json_text::remove(&mut text, &[WEIGHTS_KEY]);
    config.body = Body::Bytes(text.into());
    Ok(())
}

/// Returns PyTorch's names for the types of `pieces` as JSON strings, with the type that holds the most values first.
fn loadable_types(pieces: &[&Piece]) -> Vec<String> {
    let mut values = BTreeMap::<&str, u64>::new();
    for piece in pieces.iter().filter(|piece| !piece.is_part) {
        if let Some((_, name)) = TORCH_NAMES.iter().find(|(dtype, _)| *dtype == piece.encoding().dtype) {
            *values.entry(name).or_default() += piece.tensor.len();
        }
    }
    let mut names: Vec<(&str, u64)> = values.into_iter().collect();
    names.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
    names.into_iter().map(|(name, _)| json_text::quoted(name)).collect()
}

/// Sets the config's dtype to the most common of `types`. A section, such as a vision tower's, keeps its own dtype if
/// some tensor still has it.
fn set_dtypes(text: &mut String, types: &[String]) {
    let Some(commonest) = types.first() else { return };
    let keys = json_text::keys(text, json_text::ROOT);
    let has = |key: &str| keys.iter().any(|known| known == key);
    for key in DTYPE_KEYS.into_iter().filter(|key| has(key)) {
        json_text::set(text, &[key], commonest);
    }
    // Otherwise transformers would go by the first tensor, which is of the widest type.
    if has("model_type") && !DTYPE_KEYS.into_iter().any(has) {
        json_text::set(text, &[OLD_DTYPE_KEY], commonest);
    }
    for section in
        keys.iter().filter(|key| key.ends_with("_config") && !SETTINGS_KEYS.contains(&key.as_str()))
    {
        for path in DTYPE_KEYS.map(|key| [section, key]) {
            let is_stale = |stated: &str| stated.starts_with('"') && !types.iter().any(|name| name == stated);
            if json_text::get(text, &path).is_some_and(is_stale) {
                json_text::set(text, &path, commonest);
            }
        }
    }
}
