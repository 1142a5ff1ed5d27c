//! Cast: a new model in which some tensors have other types.

mod estimate;
mod options;
mod retype;
mod wishes;
mod workpiece;

use std::path::Path;
use std::sync::Arc;

use foldhash::HashSet;

pub use estimate::{Estimate, Sample};
pub use options::{Aim, CastOptions, Rule, TypeName};

use super::export::{ExportFormat, refuse_foreign_name};
use super::mix::{self, Budget, Guide};
use super::model::{Container, ModelFormat, NewModel, Site, Surroundings, is_model_folder};
use super::piece::Piece;
use super::plan::{OnOverflow, Plan};
use crate::analysis::moments::moments;
use crate::checkpoint::Checkpoint;
use crate::codec::Overflow;
use crate::control::Control;
use crate::dtype::{DType, Kind, Minifloat, Specials};
use crate::error::{Remedy, Result, bail, refuse};
use crate::format::metadata::Value;
use crate::format::{Code, Entry, Format, Problem, gguf};
use crate::human;
use crate::importance::ImportanceMatrix;
use retype::Retyper;
use wishes::{Wish, Wishes};
use workpiece::Workpiece;

/// More than the keys take that only a quantized file has: its file type and its quantization version.
const LABEL_BYTES: u64 = 128;
/// What a GGUF spends on a key beside its name and its value: two lengths and a type.
const KEY_BYTES: u64 = 20;

/// The plan of a cast. It reads no values, unless it has to fit a size.
pub fn plan(source: &Arc<Checkpoint>, options: &CastOptions, control: &Control) -> Result<Plan> {
    source.require_all_files(&[])?;
    require_all_ranks(source)?;
    let example = match &options.aim {
        Some(Aim::Like(address)) => Some(Checkpoint::open(address, &Default::default())?),
        _ => None,
    };
    let container = Container::new(output_format(source, example.as_ref(), options)?, options.library)?;
    require_usable(container, options)?;
    let workpiece = Workpiece::new(source, container, options)?;
    control.check()?;
    let matrix = options.importance.as_deref().map(ImportanceMatrix::open).transpose()?;
    if let Some(matrix) = &matrix {
        matrix.require_fit(&workpiece.model)?;
    }
    let mut wishes = Wishes::new(&workpiece, container, example.as_ref(), options)?;
    let guide = Guide::new(&workpiece.model, matrix.as_ref())?;
    let retyper = Retyper::new(&workpiece.model, container, options, &guide);
    let planner = Planner { workpiece: &workpiece, retyper, matrix: matrix.as_ref(), options, control };
    if let Some(Aim::Size(bytes)) = options.aim {
        planner.fit(&mut wishes, bytes, &guide)?;
    }
    let mut plan = planner.plan(&wishes)?;
    let others = example.iter().chain(matrix.as_ref().map(ImportanceMatrix::file));
    plan.other_inputs.extend(others.flat_map(Checkpoint::inputs).map(Path::to_owned));
    plan.other_inputs.extend_from_slice(&options.other_inputs);
    Ok(plan)
}

fn output_format(
    source: &Checkpoint,
    example: Option<&Checkpoint>,
    options: &CastOptions,
) -> Result<ModelFormat> {
    if let Site::File(path) = &options.target.site {
        refuse_foreign_name(path)?;
        if let Some(format) = ModelFormat::of_path(path) {
            return Ok(format);
        }
        if ExportFormat::of_path(path).is_some() {
            bail!("{}: cast writes .safetensors or .gguf; export writes the rest", path.display());
        }
    }
    let needs_gguf = matches!(options.aim, Some(Aim::Size(_)))
        || example.is_some_and(|model| model.format == Format::Gguf);
    if needs_gguf {
        return Ok(ModelFormat::Gguf);
    }
    Ok(natural_format(source, options.named_types().filter(|_| !options.keeps_type)))
}

/// The source's own format, unless only the other has a place for `types`.
fn natural_format(source: &Checkpoint, mut types: impl Iterator<Item = DType> + Clone) -> ModelFormat {
    let stays_gguf = source.format == Format::Gguf && types.clone().all(|dtype| dtype.ggml_id().is_some());
    if stays_gguf || types.any(DType::is_block) { ModelFormat::Gguf } else { ModelFormat::Safetensors }
}

fn require_usable(container: Container, options: &CastOptions) -> Result<()> {
    if matches!(options.aim, Some(Aim::Size(_))) && (!container.is_gguf() || options.keeps_type) {
        bail!("a size is met with block types, which only a .gguf file stores");
    }
    for dtype in options.named_types() {
        let has_infinity = matches!(
            dtype.kind(),
            Kind::Native | Kind::Complex | Kind::Narrow(Minifloat { specials: Specials::Ieee, .. })
        );
        if options.overflow == Some(Overflow::Inf) && !has_infinity {
            refuse!(Remedy::Saturate, "{dtype} has no infinity");
        }
        if !options.keeps_type && container.encoding(dtype).is_none() {
            let other = if container.is_gguf() { "safetensors" } else { "gguf" };
            let advice =
                if options.library.is_some() { String::new() } else { format!("; write a .{other} file") };
            bail!("{dtype} has no place in {}{advice}", container.label());
        }
    }
    Ok(())
}

struct Planner<'a> {
    workpiece: &'a Workpiece,
    retyper: Retyper<'a>,
    matrix: Option<&'a ImportanceMatrix>,
    options: &'a CastOptions,
    control: &'a Control,
}

impl Planner<'_> {
    fn plan(&self, wishes: &Wishes) -> Result<Plan> {
        let source = &self.workpiece.model;
        let target = &self.options.target;
        let mut notes = self.workpiece.notes.clone();
        let pieces = self.pieces(wishes, &mut notes)?;
        let surroundings = target.site.surroundings();
        let mut model = NewModel::new(source, self.retyper.container.format, pieces, surroundings)?;
        model.is_cast = true;
        if model.format == ModelFormat::Gguf {
            self.label(&mut model, wishes);
        } else if model.unpacks(source)
            && surroundings == Surroundings::Alone
            && !source.config()["quantization_config"].is_null()
        {
            notes.push(
                "the weights are no longer packed, so their config.json needs no quantization_config".into(),
            );
        }
        if let Some(scale) = self.options.scale {
            notes
                .push(format!("the tensors that are cast are multiplied by {scale}, and the others are not"));
        }
        let mut plan = model.lay_out(source, target)?;
        plan.notes.append(&mut notes);
        plan.inspects_copies = true;
        plan.on_overflow = if self.options.overflow.is_some() {
            OnOverflow::Proceed
        } else {
            OnOverflow::Refuse(Remedy::Saturate)
        };
        Ok(plan)
    }

    fn pieces(&self, wishes: &Wishes, notes: &mut Vec<String>) -> Result<Vec<Piece>> {
        let source = &self.workpiece.model;
        let container = self.retyper.container;
        let unpacks_all = self.settle_packing(wishes)?;
        let mut pieces = Vec::with_capacity(source.entries.len());
        let mut left_out = Vec::new();
        for (entry, wish) in source.entries.iter().zip(&wishes.by_entry) {
            self.control.check()?;
            if entry.serves_packing && unpacks_all {
                continue;
            }
            let is_lost = || entry.fault.is_some() && container.keep_unknown(source, entry).is_none();
            match wish.filter(|_| !entry.serves_packing) {
                Some(wish) => pieces.extend(self.retyper.retype(entry, wish)?),
                None if !self.options.tensors.is_empty() && is_lost() => left_out.push(&entry.name),
                None => pieces.extend(container.keep(source, entry)?),
            }
        }
        if !left_out.is_empty() {
            notes.push(format!("left out, as they cannot be read: {}", human::some_of(left_out.iter(), 8)));
        }
        Ok(pieces)
    }

    /// Refuses what would turn codes into weights, or belie the settings. Returns whether every packed weight
    /// becomes a plain one.
    fn settle_packing(&self, wishes: &Wishes) -> Result<bool> {
        let source = &self.workpiece.model;
        let entries = || source.entries.iter().zip(&wishes.by_entry);
        workpiece::require_no_doubt(source, entries().filter_map(|(entry, wish)| wish.and(Some(entry))))?;
        let packed = || entries().filter(|(entry, _)| !entry.parts().is_empty() || entry.replaces_packed);
        let is_unpacked = |(entry, wish): &(&Entry, &Option<Wish>)| wish.is_some() || entry.replaces_packed;
        let Some((unpacked, _)) = packed().find(is_unpacked) else { return Ok(false) };
        let Some((kept, _)) = packed().find(|weight| !is_unpacked(weight)) else {
            // The settings go, so nothing may be left that needs them.
            workpiece::require_no_doubt(source, source.entries.iter())?;
            return Ok(true);
        };
        let gets_config = self.options.target.site.has_side_files() && !self.retyper.container.is_gguf();
        if gets_config && is_model_folder(source) {
            bail!(
                "{}: {} would be unpacked and {} would not, and one config.json cannot be true of both. Cast all \
                 packed weights or none, or write one file",
                source.address().display(),
                unpacked.name,
                kept.name
            );
        }
        Ok(false)
    }

    /// Gives a GGUF the name of its mix, if that has one, and the record of its importance matrix.
    fn label(&self, model: &mut NewModel, wishes: &Wishes) {
        let source = &self.workpiece.model;
        if model.pieces.iter().any(Piece::is_retyped) || source.metadata.get(gguf::FILE_TYPE).is_none() {
            let types = model.pieces.iter().map(|piece| (&*piece.name, piece.encoding().dtype));
            if let Some(file_type) = mix::file_type(source, types, wishes.recipe) {
                model.metadata.set(gguf::FILE_TYPE, Value::u32(file_type));
            }
        }
        if let Some(matrix) = self.matrix.filter(|_| model.pieces.iter().any(Piece::is_quantized)) {
            for (key, value) in matrix.record() {
                model.metadata.set(key, value);
            }
        }
    }

    /// Has the solver choose for the tensors that are open to it, within what the rest of the output leaves.
    fn fit(&self, wishes: &mut Wishes, file_bytes: u64, guide: &Guide) -> Result<()> {
        let source = &self.workpiece.model;
        let mut free = Vec::new();
        for (index, (entry, wish)) in source.entries.iter().zip(&mut wishes.by_entry).enumerate() {
            if !wish.is_some_and(|wish| wish.is_open) {
                continue;
            }
            if !self.retyper.can_choose_for(entry) {
                *wish = None;
            } else if self.has_non_finite(entry)? {
                *wish =
                    Some(Wish { note: Some("no block type holds NaN or infinity"), ..Wish::exact(entry) });
            } else {
                free.push(index);
            }
        }
        let budget = self.budget(wishes, &free, file_bytes)?;
        let choices = mix::within(source, &free, budget, guide, self.options.costs.as_deref(), self.control)?;
        for entry in free {
            wishes.by_entry[entry] = choices[entry].map(Wish::from_mix);
        }
        Ok(())
    }

    /// A remote model is not downloaded twice for this.
    fn has_non_finite(&self, entry: &Entry) -> Result<bool> {
        let source = &self.workpiece.model;
        if !self.options.scans_values || source.is_remote() || entry.fault.is_some() {
            return Ok(false);
        }
        Ok(moments(&source.tensor_of(entry)?, self.control)?.non_finite() > 0)
    }

    /// A GGUF's header is as long whatever the types are, so a trial plan tells what all but `free` takes.
    fn budget(&self, wishes: &Wishes, free: &[usize], file_bytes: u64) -> Result<Budget> {
        let trial = self.plan(wishes)?;
        let alignment = trial.alignment;
        let names: HashSet<&str> =
            free.iter().map(|&entry| &*self.workpiece.model.entries[entry].name).collect();
        let mut taken = trial.bytes();
        for piece in trial.pieces.iter().filter(|piece| names.contains(&*piece.name)) {
            taken = taken.saturating_sub(piece.bytes().next_multiple_of(alignment));
        }
        // The trial quantizes nothing, so it lacks the keys that say so, and the padding that they may bring.
        taken += LABEL_BYTES + alignment;
        for (key, value) in self.matrix.map(ImportanceMatrix::record).unwrap_or_default() {
            taken += KEY_BYTES + (key.len() + value.to_string().len()) as u64;
        }
        Ok(Budget { file_bytes, taken, alignment })
    }
}

/// Where the files do not say how many ranks there were, only the model's settings can show that some are lost.
fn require_all_ranks(source: &Checkpoint) -> Result<()> {
    if !source.could_lack_last_rank() {
        return Ok(());
    }
    let is_misfit = |problem: &Problem| problem.code == Code::ModelMismatch && problem.is_error();
    match crate::family::findings(source).problems.into_iter().find(is_misfit) {
        Some(problem) => {
            bail!("{}: the files of its last ranks seem to be missing: {problem}", source.address().display())
        }
        None => Ok(()),
    }
}
