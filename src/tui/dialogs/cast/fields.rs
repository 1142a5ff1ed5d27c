//! The cast dialog's fields, and how each follows the others.

use std::cmp::Reverse;
use std::path::Path;

use crate::adapter::Applied;
use crate::checkpoint::Checkpoint;
use crate::description;
use crate::dtype::DType;
use crate::format::{Entry, Format};
use crate::output::cast::TypeName;
use crate::output::mix::{self, Recipe};
use crate::output::model::{ModelFormat, is_model_folder, stem_of};
use crate::tui::dialogs::form::{Field, FieldKind, Fields, Marks};
use crate::tui::dialogs::measure::text_field;
use crate::tui::dialogs::{importance, paths};
use crate::tui::workspace::Workspace;
use crate::{codec, conversion};

const TYPE: &str = "Type";
const PATH: &str = "Save as";
const OUTPUT: &str = "Output";
const SIZE: &str = "Fit in";
const MATRIX: &str = "Imatrix";
const CALIBRATE: &str = "Calibrate";
const KEEP_MATRIX: &str = "Keep matrix";
const CHUNKS: &str = "Chunks";
const REQUANTIZE: &str = "Requantize";
const MIX: &str = "Mix";
const LIKE: &str = "Like";
const APPROXIMATE: &str = "Approximate";
const NAMES: &str = "Names";

/// Each value of the Output field is the suffix of a path of that kind. This one names a folder.
const FOLDER: &str = "/";
const SAFETENSORS: &str = ".safetensors";
const GGUF: &str = ".gguf";

const FLOATS: [DType; 3] = [DType::F16, DType::BF16, DType::F32];

/// What the dialog needs to know of the model.
pub struct ModelFacts {
    stem: String,
    usual_output: &'static str,
    usual_type: DType,
    is_transformers: bool,
    /// Whether its GGUF would lack a setting that changes what it computes.
    loses_settings: bool,
    has_recipes: bool,
    is_quantized: bool,
}

impl ModelFacts {
    pub fn of(checkpoint: &Checkpoint) -> Self {
        let usual_output = if checkpoint.format == Format::Gguf {
            GGUF
        } else if is_model_folder(checkpoint) {
            FOLDER
        } else {
            SAFETENSORS
        };
        let base = checkpoint.derivation::<Applied>().map(|(_, base)| base);
        let usual_type = match base.and_then(|base| main_type(base)) {
            // A merge keeps the type of its base by default. A plain cast defaults to a different type.
            Some(own) if FLOATS.contains(&own) => own,
            _ if main_type(checkpoint) == Some(DType::F16) => DType::BF16,
            _ => DType::F16,
        };
        let merged = if base.is_some() { "-merged" } else { "" };
        let is_transformers = description::is_transformers(checkpoint);
        Self {
            stem: format!("{}{merged}", stem_of(&base.map_or(checkpoint, |base| base).model_name())),
            usual_output,
            usual_type,
            is_transformers,
            loses_settings: is_transformers && conversion::loses_settings(checkpoint),
            has_recipes: is_transformers || mix::is_for_llama_cpp(checkpoint),
            is_quantized: checkpoint.entries.iter().filter_map(Entry::dtype).any(DType::is_block),
        }
    }

    /// Returns the fields of the dialog, with the common ones first, since a short screen shows only those.
    pub fn fields(&self, workspace: &Workspace, marks: &Marks) -> Vec<Field> {
        let model = workspace.model();
        let matrix = workspace.importance.as_ref().map(|matrix| matrix.file().address().to_string_lossy());
        let matrices = FieldKind::Path(importance::nearby(&model.checkpoint));
        let others = FieldKind::Path(paths::beside(model.checkpoint.address(), |name| name.ends_with(GGUF)));
        let types: Vec<_> = self.type_names().into_iter().map(|name| (name, name)).collect();
        let gguf = if self.is_transformers { "GGUF for llama.cpp" } else { "GGUF" };
        let outputs = [("folder", FOLDER), ("safetensors", SAFETENSORS), (gguf, GGUF)];
        let overflows = [("stop", ""), ("saturate", "saturate"), ("infinity", "inf")];
        let mut fields = vec![
            Field::choice(TYPE, "--to", &types, self.usual_type.name()),
            Field::new(
                PATH,
                "-o",
                FieldKind::Path(Vec::new()),
                "",
                "a folder/, or a .safetensors or .gguf file",
            ),
            Field::choice(OUTPUT, "", &outputs, self.usual_output).without_argument(),
            Field::new(
                SIZE,
                "--size",
                FieldKind::Text,
                "",
                "any size; or the best mix within one, such as 4.2G",
            ),
            Field::new(
                MATRIX,
                "--imatrix",
                matrices,
                &matrix.unwrap_or_default(),
                "none; or an importance matrix, for less damage",
            ),
            text_field(
                CALIBRATE,
                "--calibrate",
                &model.checkpoint,
                "no; or a text, from which llama.cpp makes the matrix",
            ),
            Field::new(CHUNKS, "--chunks", FieldKind::Text, "", "at most 64, of 512 tokens each"),
            Field::new(
                KEEP_MATRIX,
                "--keep-imatrix",
                FieldKind::Path(Vec::new()),
                "",
                "no; or a file, such as imatrix.gguf",
            ),
            Field::choice(REQUANTIZE, "", &[("refuse", ""), ("allow", "--requantize")], ""),
            Field::choice(APPROXIMATE, "", &[("refuse", ""), ("allow", "--approximate")], ""),
            Field::new(
                "Shard size",
                "--shard-size",
                FieldKind::Text,
                "",
                "any; or the largest file, such as 5G",
            ),
            Field::new(
                "Except",
                "--to",
                FieldKind::Words,
                "",
                "none; or other types, such as *.ffn_down.*=Q6_K",
            ),
            Field::choice(MIX, "", &[("llama-quantize's recipe", ""), ("one type throughout", "--pure")], ""),
            Field::new(LIKE, "--like", others, "", "none; or a model whose types to copy"),
            Field::choice(NAMES, "", &[("llama.cpp's", ""), ("keep", "--keep-names")], ""),
            Field::choice("Overflow", "--overflow", &overflows, ""),
            Field::new("Scale", "--scale", FieldKind::Text, "", "1"),
            Field::choice(
                "Store in",
                "",
                &[("the new type", ""), ("their own type, rounded", "--keep-type")],
                "",
            ),
        ];
        // Marked tensors restrict the cast, so their field moves up to where the user will see it.
        let place = if marks.is_empty() { 11 } else { 2 };
        fields.insert(place, marks.field("all; or patterns, and the rest is copied"));
        fields
    }

    /// Returns the choices of the Type field: common floats, then block types from the largest down, then the rest.
    fn type_names(&self) -> Vec<&'static str> {
        let mut names: Vec<&str> = FLOATS.iter().map(|dtype| dtype.name()).collect();
        for recipe in Recipe::ALL {
            names.push(if self.has_recipes { recipe.name() } else { recipe.main_type().name() });
        }
        names.dedup();
        let is_other =
            |dtype: &DType| codec::can_encode(*dtype) && !dtype.is_block() && !FLOATS.contains(dtype);
        let mut others: Vec<DType> = DType::ALL.iter().copied().filter(is_other).collect();
        others.sort_by_key(|&dtype| {
            (dtype.is_integral(), dtype.bits() != 8, dtype.is_tenzr_only(), Reverse(dtype))
        });
        names.extend(others.iter().map(|dtype| dtype.name()));
        names
    }

    pub fn adjust(&self, fields: &mut [Field], changed: usize) {
        let changed = fields[changed].label();
        // Type, size and `--like` each choose the types, so the one that changed last clears the others.
        for rival in [SIZE, LIKE] {
            if [TYPE, SIZE, LIKE].contains(&changed) && changed != rival {
                fields.named(rival).set("");
            }
        }
        match changed {
            PATH => follow_path(fields),
            OUTPUT => self.suit_types_to_output(fields),
            TYPE | SIZE | LIKE => self.suit_output_to_types(fields),
            _ => {}
        }
        if changed != PATH {
            self.name_output(fields);
        }
        self.show_what_applies(fields);
    }

    fn suit_output_to_types(&self, fields: &mut [Field]) {
        let has_place_in_gguf = chosen_type(fields).is_none_or(|name| name.dtype.ggml_id().is_some());
        let is_chosen = fields.named(OUTPUT).is_edited || fields.named(PATH).is_edited;
        let current = fields.named(OUTPUT).value().to_owned();
        let wanted = if is_chosen { &current } else { self.usual_output };
        let output = if needs_gguf(fields) {
            GGUF
        } else if wanted == GGUF && !has_place_in_gguf {
            SAFETENSORS
        } else {
            wanted
        };
        fields.named(OUTPUT).set(output);
    }

    fn suit_types_to_output(&self, fields: &mut [Field]) {
        // A GGUF may well go into a folder, if that is what the source is.
        let stays_gguf = self.usual_output == GGUF && fields.named(OUTPUT).value() == FOLDER;
        if needs_gguf(fields) && fields.named(OUTPUT).value() != GGUF && !stays_gguf {
            fields.named(TYPE).set(self.usual_type.name());
            fields.named(SIZE).set("");
            fields.named(LIKE).set("");
        }
    }

    /// Sets the output path from the other fields. If the user has typed a path, only its suffix changes.
    fn name_output(&self, fields: &mut [Field]) {
        let ending = fields.named(OUTPUT).value().to_owned();
        if fields.named(PATH).is_edited {
            let typed = fields.named(PATH).value().to_owned();
            let stem = [FOLDER, SAFETENSORS, GGUF].iter().find_map(|old| typed.strip_suffix(old));
            if let Some(stem) = stem.filter(|stem| !stem.is_empty()) {
                fields.named(PATH).set(&format!("{stem}{ending}"));
            }
            return;
        }
        let size: String =
            fields.named(SIZE).value().matches(|c: char| c.is_ascii_alphanumeric() || c == '.').collect();
        let label = match chosen_type(fields) {
            Some(_) => fields.named(TYPE).value(),
            None if size.is_empty() => "mix",
            None => &size,
        };
        let name = format!("{}-{label}{ending}", self.stem);
        fields.named(PATH).set(&name);
    }

    fn show_what_applies(&self, fields: &mut [Field]) {
        let name = chosen_type(fields);
        let makes_blocks = needs_gguf(fields) || !fields.named("Except").value().is_empty();
        let is_gguf = needs_gguf(fields) || fields.named(OUTPUT).value() == GGUF;
        fields.named(TYPE).overruled_by =
            name.is_none().then_some("chosen for each tensor; ← → for one type");
        let can_calibrate = makes_blocks && self.has_recipes;
        let calibrates = can_calibrate && !fields.named(CALIBRATE).value().is_empty();
        fields.named(MATRIX).is_hidden = !is_gguf || !self.has_recipes || calibrates;
        fields.named(CALIBRATE).is_hidden = !can_calibrate;
        fields.named(CHUNKS).is_hidden = !calibrates;
        fields.named(KEEP_MATRIX).is_hidden = !calibrates;
        fields.named(REQUANTIZE).is_hidden = !makes_blocks || !self.is_quantized;
        fields.named(MIX).is_hidden = !self.has_recipes || name.is_none_or(|name| name.recipe.is_none());
        fields.named(NAMES).is_hidden = !is_gguf || !self.is_transformers;
        let is_converted = is_gguf && fields.named(NAMES).value().is_empty();
        fields.named(APPROXIMATE).is_hidden = !is_converted || !self.loses_settings;
    }
}

/// Returns the type of the largest tensor.
fn main_type(checkpoint: &Checkpoint) -> Option<DType> {
    let types = checkpoint.entries.iter().filter_map(|entry| Some((entry.bytes, entry.dtype()?)));
    types.max().map(|(_, dtype)| dtype)
}

/// Returns the value of the Type field, or `None` while a size or another model chooses the types.
fn chosen_type(fields: &mut [Field]) -> Option<TypeName> {
    if !fields.named(SIZE).value().is_empty() || !fields.named(LIKE).value().is_empty() {
        return None;
    }
    fields.named(TYPE).value().parse().ok()
}

fn needs_gguf(fields: &mut [Field]) -> bool {
    match chosen_type(fields) {
        Some(name) => name.dtype.is_block(),
        None => !fields.named(SIZE).value().is_empty() || fields.named(LIKE).value().ends_with(GGUF),
    }
}

fn follow_path(fields: &mut [Field]) {
    let path = fields.named(PATH).value().to_owned();
    if path.ends_with(std::path::is_separator) {
        return fields.named(OUTPUT).set(FOLDER);
    }
    match ModelFormat::of_path(Path::new(&path)) {
        Some(ModelFormat::Gguf) => fields.named(OUTPUT).set(GGUF),
        Some(ModelFormat::Safetensors) => fields.named(OUTPUT).set(SAFETENSORS),
        None => {}
    }
}
