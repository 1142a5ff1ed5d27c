//! Makes a new folder's `config.json` true of its weights: their type, and whether they are packed.

use std::collections::BTreeMap;

use super::NewModel;
use crate::checkpoint::edit::json_text;
use crate::checkpoint::{Checkpoint, SETTINGS_KEYS};
use crate::dtype::DType;
use crate::error::Result;
use crate::output::piece::Piece;
use crate::output::plan::{Content, PlannedFile};

/// The new spelling and the old.
const DTYPE_KEYS: [&str; 2] = ["dtype", "torch_dtype"];

/// The types that a model can be built in. Weights of any other are widened to the config's as they load.
const TORCH_NAMES: [(DType, &str); 4] =
    [(DType::F16, "float16"), (DType::BF16, "bfloat16"), (DType::F32, "float32"), (DType::F64, "float64")];

pub(super) fn make_true(files: &mut [PlannedFile], source: &Checkpoint, model: &NewModel) -> Result<()> {
    let is_unpacked = model.unpacks(source);
    for file in files.iter_mut().filter(|file| file.name.ends_with("config.json")) {
        let stage = file.name.parent().and_then(|folder| folder.to_str()).filter(|stage| !stage.is_empty());
        let is_described = |piece: &&Piece| source.stage_of(&source.files[piece.file as usize]) == stage;
        let pieces: Vec<&Piece> = model.pieces.iter().filter(is_described).collect();
        if !pieces.iter().any(|piece| piece.is_retyped()) {
            continue;
        }
        let Some(mut text) = source.side_text(&file.name.to_string_lossy())? else { continue };
        let types = loadable_types(&pieces);
        correct_types(&mut text, &[], &types);
        for section in json_text::keys(&text, &[""; 0]) {
            if section.ends_with("_config") && !SETTINGS_KEYS.contains(&&*section) {
                correct_types(&mut text, &[&section], &types);
            }
        }
        if is_unpacked {
            for key in SETTINGS_KEYS {
                json_text::remove(&mut text, &[key]);
                json_text::remove(&mut text, &["text_config", key]);
            }
        }
        file.content = Content::Text(text);
    }
    Ok(())
}

/// PyTorch's names for the types of `pieces`, in JSON, with the one that holds the most values first.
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

/// The model takes its commonest type. A section, such as a vision tower's, keeps its own while that is in use.
fn correct_types(text: &mut String, section: &[&str], types: &[String]) {
    let Some(commonest) = types.first() else { return };
    for key in DTYPE_KEYS {
        let path = [section, &[key]].concat();
        let Some(stated) = json_text::get(text, &path).filter(|stated| stated.starts_with('"')) else {
            continue;
        };
        if section.is_empty() || !types.iter().any(|name| name == stated) {
            json_text::set(text, &path, commonest);
        }
    }
}
