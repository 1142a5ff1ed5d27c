//! Plans a cast, which writes a new model in which some tensors have other types.

mod estimate;
mod input;
mod options;
mod retype;
mod type_requests;

use std::path::Path;
use std::sync::Arc;

use foldhash::HashSet;

pub use estimate::{Estimate, Sample};
pub use options::{CastGoal, CastOptions, TypeName, TypeRule};

use super::export::{ExportFormat, refuse_foreign_name};
use super::mix::{self, Guide, SizeBudget};
use super::model::{Container, ModelDestination, ModelFormat, NewModel, OutputKind, is_model_folder};
use super::piece::Piece;
use super::plan::{OnOverflow, Plan};
use crate::analysis::moments::moments;
use crate::checkpoint::Checkpoint;
use crate::codec::Overflow;
use crate::compute::control::Control;
use crate::display::human;
use crate::dtype::{DType, Kind, Minifloat, Specials};
use crate::error::{Remedy, Result, bail, refuse};
use crate::format::metadata::Value;
use crate::format::{Code, Entry, Format, Problem, gguf};
use crate::importance::ImportanceMatrix;
use input::CastInput;
use retype::Retyper;
use type_requests::{TypeRequest, TypeRequests};

/// An upper bound on the size of the keys that only a quantized file has: file type and quantization version.
const LABEL_BYTES: u64 = 128;
/// The overhead of a GGUF key, apart from its name and value: two lengths and a type.
const KEY_BYTES: u64 = 20;

/// Plans a cast. Tensors are scanned or sampled only if the goal is a file size.
pub fn plan(source: &Arc<Checkpoint>, options: &CastOptions, control: &Control) -> Result<Plan> {
    source.require_all_files(&[])?;
    require_all_ranks(source)?;
    let example = match &options.goal {
        Some(CastGoal::Like(address)) => Some(Checkpoint::open(address, &Default::default())?),
        _ => None,
    };
    let container = Container::new(output_format(source, example.as_ref(), options)?, options.library)?;
    require_usable(container, options)?;
    let input = CastInput::new(source, container, options)?;
    control.check()?;
    let matrix = options.importance.as_deref().map(ImportanceMatrix::open).transpose()?;
    if let Some(matrix) = &matrix {
        matrix.require_fit(&input.model)?;
    }
    let mut requests = TypeRequests::new(&input, container, example.as_ref(), options)?;
    let guide = Guide::new(&input.model, matrix.as_ref())?;
    let retyper = Retyper::new(&input.model, container, options, &guide);
    let planner = CastPlanner { input: &input, retyper, matrix: matrix.as_ref(), options, control };
    if let Some(CastGoal::Size(bytes)) = options.goal {
        planner.fit(&mut requests, bytes, &guide)?;
    }
    let mut plan = planner.plan(&requests)?;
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
    if let ModelDestination::File(path) = &options.target.site {
        refuse_foreign_name(path)?;
        if let Some(format) = ModelFormat::of_path(path) {
            return Ok(format);
        }
        if ExportFormat::of_path(path).is_some() {
            bail!("{}: cast writes .safetensors or .gguf; export writes the rest", path.display());
        }
    }
    let needs_gguf = matches!(options.goal, Some(CastGoal::Size(_)))
        || example.is_some_and(|model| model.format == Format::Gguf);
    if needs_gguf {
        return Ok(ModelFormat::Gguf);
    }
    Ok(natural_format(source, options.named_types().filter(|_| !options.keeps_type)))
}

/// Returns GGUF if the source is a GGUF that can store all of `types`, or if any is a block type. Otherwise returns
/// safetensors.
fn natural_format(source: &Checkpoint, mut types: impl Iterator<Item = DType> + Clone) -> ModelFormat {
    let stays_gguf = source.format == Format::Gguf && types.clone().all(|dtype| dtype.ggml_id().is_some());
    if stays_gguf || types.any(DType::is_block) { ModelFormat::Gguf } else { ModelFormat::Safetensors }
}

fn require_usable(container: Container, options: &CastOptions) -> Result<()> {
    if matches!(options.goal, Some(CastGoal::Size(_))) && (!container.is_gguf() || options.keeps_type) {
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

struct CastPlanner<'a> {
    input: &'a CastInput,
    retyper: Retyper<'a>,
    matrix: Option<&'a ImportanceMatrix>,
    options: &'a CastOptions,
    control: &'a Control,
}

impl CastPlanner<'_> {
    fn plan(&self, requests: &TypeRequests) -> Result<Plan> {
        let source = &self.input.model;
        let target = &self.options.target;
        let mut notes = self.input.notes.clone();
        let pieces = self.pieces(requests, &mut notes)?;
        let output_kind = target.site.output_kind();
        let mut model = NewModel::new(source, self.retyper.container.format, pieces, output_kind)?;
        model.is_cast = true;
        if model.format == ModelFormat::Gguf {
            self.label(&mut model, requests);
        } else if model.unpacks(source)
            && output_kind == OutputKind::Alone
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

    fn pieces(&self, requests: &TypeRequests, notes: &mut Vec<String>) -> Result<Vec<Piece>> {
        let source = &self.input.model;
        let container = self.retyper.container;
        let unpacks_all = self.check_packing(requests)?;
        let mut pieces = Vec::with_capacity(source.entries.len());
        let mut left_out = Vec::new();
        for (entry, request) in source.entries.iter().zip(&requests.by_entry) {
            self.control.check()?;
            if entry.serves_packing && unpacks_all {
                continue;
            }
            let is_lost = || entry.fault.is_some() && container.keep_unknown(source, entry).is_none();
            match request.filter(|_| !entry.serves_packing) {
                Some(request) => pieces.extend(self.retyper.retype(entry, request)?),
                None if !self.options.tensors.is_empty() && is_lost() => left_out.push(&entry.name),
                None => pieces.extend(container.keep(source, entry)?),
            }
        }
        if !left_out.is_empty() {
            notes.push(format!("left out, as they cannot be read: {}", human::some_of(left_out.iter(), 8)));
        }
        Ok(pieces)
    }

    /// Returns whether the cast unpacks every packed weight. Fails if it would treat packed codes as weights, or leave
    /// a `config.json` that is true of only some of the weights.
    fn check_packing(&self, requests: &TypeRequests) -> Result<bool> {
        let source = &self.input.model;
        let entries = || source.entries.iter().zip(&requests.by_entry);
        input::require_known_packing(
            source,
            entries().filter_map(|(entry, request)| request.and(Some(entry))),
        )?;
        let packed = || entries().filter(|(entry, _)| !entry.parts().is_empty() || entry.replaces_packed);
        let is_unpacked =
            |(entry, request): &(&Entry, &Option<TypeRequest>)| request.is_some() || entry.replaces_packed;
        let Some((unpacked, _)) = packed().find(is_unpacked) else { return Ok(false) };
        let Some((kept, _)) = packed().find(|weight| !is_unpacked(weight)) else {
            // The quantization settings will be removed, so no remaining tensor may depend on them.
            input::require_known_packing(source, source.entries.iter())?;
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

    /// Sets a GGUF's `general.file_type`, if its mix of types has a name, and records the importance matrix.
    fn label(&self, model: &mut NewModel, requests: &TypeRequests) {
        let source = &self.input.model;
        if model.pieces.iter().any(Piece::is_retyped) || source.metadata.get(gguf::FILE_TYPE).is_none() {
            let types = model.pieces.iter().map(|piece| (&*piece.name, piece.encoding().dtype));
            if let Some(file_type) = mix::file_type(source, types, requests.recipe) {
                model.metadata.set(gguf::FILE_TYPE, Value::u32(file_type));
            }
        }
        if let Some(matrix) = self.matrix.filter(|_| model.pieces.iter().any(Piece::is_quantized)) {
            for (key, value) in matrix.record() {
                model.metadata.set(key, value);
            }
        }
    }

    /// Runs the size solver for the tensors whose type is left to it, with the bytes that the rest of the file leaves.
    fn fit(&self, requests: &mut TypeRequests, file_bytes: u64, guide: &Guide) -> Result<()> {
        let source = &self.input.model;
        let mut free = Vec::new();
        for (index, (entry, request)) in source.entries.iter().zip(&mut requests.by_entry).enumerate() {
            if !request.is_some_and(|request| request.is_left_to_solver) {
                continue;
            }
            if !self.retyper.can_choose_for(entry) {
                *request = None;
            } else if self.has_non_finite(entry)? {
                *request = Some(TypeRequest {
                    note: Some("no block type holds NaN or infinity"),
                    ..TypeRequest::exact(entry)
                });
            } else {
                free.push(index);
            }
        }
        let budget = self.budget(requests, &free, file_bytes)?;
        let choices = mix::within(source, &free, budget, guide, self.options.costs.as_deref(), self.control)?;
        for entry in free {
            requests.by_entry[entry] = choices[entry].map(TypeRequest::from_mix);
        }
        Ok(())
    }

    /// Returns whether `entry` has a NaN or an infinity. A remote model is not scanned, to avoid downloading it twice.
    fn has_non_finite(&self, entry: &Entry) -> Result<bool> {
        let source = &self.input.model;
        if !self.options.scans_values || source.is_remote() || entry.fault.is_some() {
            return Ok(false);
        }
        Ok(moments(&source.tensor_of(entry)?, self.control)?.non_finite() > 0)
    }

    /// Returns the size budget for the `free` entries. The length of a GGUF header does not depend on the types, so a
    /// trial plan gives the size of everything else.
    fn budget(&self, requests: &TypeRequests, free: &[usize], file_bytes: u64) -> Result<SizeBudget> {
        let trial = self.plan(requests)?;
        let alignment = trial.alignment;
        let names: HashSet<&str> = free.iter().map(|&entry| &*self.input.model.entries[entry].name).collect();
        let mut taken = trial.bytes();
        for piece in trial.pieces.iter().filter(|piece| names.contains(&*piece.name)) {
            taken = taken.saturating_sub(piece.bytes().next_multiple_of(alignment));
        }
        // The trial quantizes nothing, so it lacks the keys that say so, and the padding that they may bring.
        taken += LABEL_BYTES + alignment;
        for (key, value) in self.matrix.map(ImportanceMatrix::record).unwrap_or_default() {
            taken += KEY_BYTES + (key.len() + value.to_string().len()) as u64;
        }
        Ok(SizeBudget { file_bytes, taken, alignment })
    }
}

/// Fails if the last ranks of a distributed checkpoint seem to be missing. Where the files do not record the number of
/// ranks, only a mismatch with the model's settings can show that.
fn require_all_ranks(source: &Checkpoint) -> Result<()> {
    if !source.could_lack_last_rank() {
        return Ok(());
    }
    let is_misfit = |problem: &Problem| problem.code == Code::ModelMismatch && problem.is_error();
    match crate::assessment::findings(source).problems.into_iter().find(is_misfit) {
        Some(problem) => {
            bail!("{}: the files of its last ranks seem to be missing: {problem}", source.address().display())
        }
        None => Ok(()),
    }
}
