//! Cast: a new model in which some tensors have other types.

mod llama;
mod options;

use std::path::PathBuf;
use std::sync::Arc;

use rayon::prelude::*;

pub use options::CastOptions;

use super::Destination;
use super::export::{ExportFormat, refuse_foreign_name};
use super::model::{Container, Filling, ModelFile, Piece, rows_fit};
use crate::analysis::rounding::{Loss, Rounding};
use crate::checkpoint::{Checkpoint, is_marker};
use crate::codec::Overflow;
use crate::control::Control;
use crate::dtype::{DType, Kind, Minifloat, Specials};
use crate::error::{About, Result, bail, failure};
use crate::format::{Entry, Format, gguf};
use crate::human;

/// A cast that is planned, and has read no values yet.
pub struct Cast {
    pub file: ModelFile,
    checkpoint: Arc<Checkpoint>,
    output: Option<PathBuf>,
    force: bool,
}

/// The type that one tensor is asked to take.
#[derive(Clone, Copy)]
struct Wish {
    dtype: DType,
    /// By its own name, or by a glob that is about integers; so it is cast even if it is one.
    is_named: bool,
    /// Along with no tensors but those that llama.cpp needs as they are.
    is_singled_out: bool,
}

impl Cast {
    pub fn plan(checkpoint: Arc<Checkpoint>, options: &CastOptions) -> Result<Self> {
        checkpoint.require_all_files(&[])?;
        options.output.as_deref().map_or(Ok(()), refuse_foreign_name)?;
        let container = Container::new(output_format(&checkpoint, options)?, options.dialect)?;
        options.to.iter().try_for_each(|rule| require_usable(rule.dtype, container, options))?;
        let wishes = wishes(&checkpoint, options)?;
        let wished = checkpoint.entries.iter().zip(&wishes).filter_map(|(entry, wish)| wish.and(Some(entry)));
        if let Some(doubt) = checkpoint.packing_doubts(wished) {
            bail!("{}: {doubt}. Pass --raw to cast the parts as they are", checkpoint.address().display());
        }
        let reshaped = gguf::reshaped_tensors(&checkpoint.metadata);
        let mut unwished = checkpoint.entries.iter().zip(&wishes).filter(|(_, wish)| wish.is_none());
        let unpacks_all = checkpoint.has_packed && unwished.all(|(entry, _)| entry.parts().is_empty());
        let (mut pieces, mut left_out) = (Vec::new(), Vec::new());
        for (entry, wish) in checkpoint.entries.iter().zip(wishes) {
            match wish {
                None if entry.fault.is_some() && !options.tensors.is_empty() => left_out.push(&entry.name),
                _ if unpacks_all && is_marker(&entry.name) => {}
                None => pieces.extend(container.keep(&checkpoint, entry)?),
                Some(wish) => pieces.extend(plan_tensor(
                    &checkpoint,
                    entry,
                    wish,
                    reshaped.contains(&*entry.name),
                    container,
                    options,
                )?),
            }
        }
        let mut file = ModelFile::new(&checkpoint, container, pieces)?;
        file.overflow_remedy = options
            .overflow
            .is_none()
            .then_some("Choose a wider type, or set overflow to saturate (--overflow)");
        if let Some(scale) = options.scale {
            file.notes
                .push(format!("the tensors that are cast are multiplied by {scale}, and the others are not"));
        }
        if !left_out.is_empty() {
            file.notes
                .push(format!("left out, as they cannot be read: {}", human::some_of(left_out.iter(), 8)));
        }
        if unpacks_all && !checkpoint.config()["quantization_config"].is_null() {
            file.notes.push(
                "the weights are no longer packed, so their config.json needs no quantization_config".into(),
            );
        }
        Ok(Self { file, checkpoint, output: options.output.clone(), force: options.force })
    }

    pub fn destination(&self) -> Result<Destination> {
        let path = self.output.as_ref().ok_or_else(|| failure!("name the new file with -o"))?;
        Destination::new(path, self.force, &[&self.checkpoint])
    }

    /// What each piece would lose.
    pub fn measure(&self, control: &Control) -> Result<Vec<Loss>> {
        control.expect(self.file.input_bytes());
        let losses = self.file.pieces.par_iter().map(|piece| piece.measure(control)).collect::<Result<_>>();
        self.checkpoint.verify().and(losses.about(self.checkpoint.address().display()))
    }

    /// Writes the file, and returns what each piece lost.
    pub fn run(&self, control: &Control) -> Result<Vec<Loss>> {
        control.expect(self.file.input_bytes());
        let mut losses = Vec::new();
        self.destination()?.write(|output| self.file.write(output, control).map(|found| losses = found))?;
        Ok(losses)
    }
}

fn output_format(checkpoint: &Checkpoint, options: &CastOptions) -> Result<Format> {
    let types = || options.to.iter().map(|rule| rule.dtype).filter(|_| !options.keep_type);
    Ok(match options.output.as_deref().map(|path| (path, ExportFormat::of_path(path))) {
        Some((_, Some(ExportFormat::Gguf))) => Format::Gguf,
        Some((_, Some(ExportFormat::Safetensors))) => Format::Safetensors,
        Some((path, Some(_))) => {
            bail!("{}: cast writes .safetensors or .gguf; export writes the rest", path.display())
        }
        _ => natural_format(checkpoint, types()),
    })
}

/// The checkpoint's own format, unless only the other has a place for `types`.
pub fn natural_format(checkpoint: &Checkpoint, mut types: impl Iterator<Item = DType> + Clone) -> Format {
    let stays_gguf =
        checkpoint.format == Format::Gguf && types.clone().all(|dtype| dtype.ggml_id().is_some());
    if stays_gguf || types.any(DType::is_block) { Format::Gguf } else { Format::Safetensors }
}

fn require_usable(dtype: DType, container: Container, options: &CastOptions) -> Result<()> {
    let has_infinity = matches!(
        dtype.kind(),
        Kind::Native | Kind::Complex | Kind::Narrow(Minifloat { specials: Specials::Ieee, .. })
    );
    if options.overflow == Some(Overflow::Inf) && !has_infinity {
        bail!("{dtype} has no infinity; use --overflow saturate");
    } else if !options.keep_type && container.encoding(dtype).is_none() {
        let other = if container.format == Format::Gguf { "safetensors" } else { "gguf" };
        let remedy =
            if options.dialect.is_some() { String::new() } else { format!("; write a .{other} file") };
        bail!("{dtype} has no place in {}{remedy}", container.label());
    }
    Ok(())
}

fn wishes(checkpoint: &Checkpoint, options: &CastOptions) -> Result<Vec<Option<Wish>>> {
    let general = options.to.iter().rfind(|rule| rule.pattern.is_none()).map(|rule| rule.dtype);
    let is_for_all = options.tensors.is_empty();
    if let Some(dtype) =
        general.filter(|dtype| is_for_all && dtype.is_integral() && checkpoint.entries.len() > 1)
    {
        bail!("a cast to {dtype} would wipe out most weights; name the tensors with -t");
    } else if general.is_none() && !is_for_all {
        bail!("-t needs a type to give its tensors: add --to TYPE");
    }
    let everywhere = general.filter(|_| is_for_all).map(|dtype| Wish {
        dtype,
        is_named: dtype.is_integral(),
        is_singled_out: false,
    });
    let mut wishes = vec![everywhere; checkpoint.entries.len()];
    let chosen = general.map(|dtype| (&options.tensors[..], dtype));
    let ruled = options.to.iter().map(|rule| (rule.pattern.as_slice(), rule.dtype));
    for (patterns, dtype) in chosen.into_iter().chain(ruled).filter(|(patterns, _)| !patterns.is_empty()) {
        let matches = checkpoint.select(patterns)?;
        let entries = || matches.iter().map(|&index| &checkpoint.entries[index]);
        let is_singled_out = entries().all(|entry| llama::needs_as_is(checkpoint, entry));
        let is_named =
            dtype.is_integral() || entries().all(|entry| entry.dtype().is_some_and(DType::is_integral));
        matches.iter().for_each(|&index| wishes[index] = Some(Wish { dtype, is_named, is_singled_out }));
        for &index in patterns.iter().flat_map(|pattern| checkpoint.named(pattern)) {
            wishes[index] = Some(Wish { dtype, is_named: true, is_singled_out });
        }
    }
    Ok(wishes)
}

fn plan_tensor(
    checkpoint: &Checkpoint,
    entry: &Entry,
    wish: Wish,
    is_reshaped: bool,
    container: Container,
    options: &CastOptions,
) -> Result<Vec<Piece>> {
    let tensor = checkpoint.tensor_of(entry).map_err(|cause| failure!("{cause}. Leave it out with -t"))?;
    let (own, is_gguf) = (tensor.dtype(), container.format == Format::Gguf);
    if entry.dtype() == Some(wish.dtype) && options.scale.is_none() {
        return Ok(vec![container.place(entry, tensor)?]);
    }
    let reason_to_stay = match () {
        _ if own == DType::C64 && wish.is_named && wish.dtype != own => {
            bail!("{}: {} would drop its imaginary parts", entry.name, wish.dtype)
        }
        _ if own == DType::C64 => Some("complex values stay as they are"),
        _ if own.is_integral() && !wish.is_named => Some("integers stay unless they are named"),
        _ if is_gguf
            && (wish.dtype != DType::F32 || options.scale.is_some())
            && !wish.is_singled_out
            && llama::needs_as_is(checkpoint, entry) =>
        {
            Some("llama.cpp needs these as they are")
        }
        _ => None,
    };
    if let Some(reason) = reason_to_stay {
        let kept = container.keep(checkpoint, entry)?;
        return Ok(kept
            .into_iter()
            .map(|piece| Piece { note: piece.note.or(Some(reason)), ..piece })
            .collect());
    }
    // ComfyUI stores a tensor in rows of 256 wherever it has recorded the true shape.
    let is_reshapable = is_gguf && tensor.len().is_multiple_of(256) && is_reshaped;
    let (mut dtype, mut note) = (wish.dtype, None);
    while !rows_fit(dtype, tensor.shape()) && !is_reshapable {
        (dtype, note) = (llama::fallback(dtype), Some("rows are not whole blocks of the type asked for"));
    }
    let to = container.encoding(dtype).filter(|_| !options.keep_type).unwrap_or(dtype.into());
    let kept_as = options
        .keep_type
        .then(|| container.encoding(own).filter(|_| !own.is_block()).unwrap_or(DType::F32.into()));
    let rounding =
        Rounding { overflow: options.overflow.unwrap_or(Overflow::Saturate), kept_as, ..Rounding::to(to) };
    if !tensor.len().is_multiple_of(rounding.stored_as().block().0 as u64) {
        bail!(
            "{}: {} values of {dtype} do not fill whole bytes; leave it out with -t",
            entry.name,
            tensor.len()
        );
    }
    let shape = tensor.shape().into();
    let tensor = options.scale.map_or(tensor.clone(), |scale| tensor.times(scale));
    let (name, from) = (entry.name.clone(), entry.type_name().into());
    Ok(vec![Piece { name, shape, from, tensor, filling: Filling::Round(rounding), note, is_part: false }])
}
