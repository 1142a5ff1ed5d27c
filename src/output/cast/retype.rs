//! Decides the final type of one tensor: the requested type, the nearest safe one, or its own with a note on why.

use std::sync::Arc;

use foldhash::HashSet;

use super::CastOptions;
use super::type_requests::TypeRequest;
use crate::analysis::rounding::Rounding;
use crate::checkpoint::Checkpoint;
use crate::codec::Overflow;
use crate::conversion;
use crate::description::{self, Description};
use crate::display::human;
use crate::dtype::DType;
use crate::error::{Error, Remedy, Result, bail, refuse};
use crate::format::{Entry, gguf};
use crate::output::header::RESHAPED_ROW;
use crate::output::mix::{self, Choice, Guide};
use crate::output::model::Container;
use crate::output::piece::{Filling, Piece};
use crate::tensor::Tensor;

pub struct Retyper<'a> {
    pub container: Container,
    model: &'a Checkpoint,
    options: &'a CastOptions,
    guide: &'a Guide<'a>,
    /// ComfyUI stores these in rows that fit any block type, and has recorded their true shapes.
    reshaped: HashSet<&'a str>,
}

impl<'a> Retyper<'a> {
    pub fn new(
        model: &'a Checkpoint,
        container: Container,
        options: &'a CastOptions,
        guide: &'a Guide,
    ) -> Self {
        Self { container, model, options, guide, reshaped: gguf::reshaped_tensors(&model.metadata) }
    }

    /// Returns whether the size solver is free to give `entry` any block type.
    pub fn can_choose_for(&self, entry: &Entry) -> bool {
        let is_real = entry.dtype().is_none_or(|dtype| !dtype.is_integral() && dtype != DType::C64);
        is_real && !mix::is_special_to_ggml(self.model, entry)
    }

    /// Returns the output pieces for `entry`. There is exactly one, unless it is a packed weight that stays packed.
    pub fn retype(&self, entry: &Entry, request: TypeRequest) -> Result<Vec<Piece>> {
        // ggml, like the packed formats, stores a weight with its output dimension first.
        let tensor = if self.container.is_gguf() {
            self.model.tensor_of(entry)
        } else {
            description::plain_tensor(self.model, entry)
        };
        let tensor = tensor.map_err(|cause| match cause {
            Error::Failed(cause) => Error::Refused { cause, remedy: Remedy::LeaveOut },
            other => other,
        })?;
        if tensor.dtype() == DType::C64 && request.is_named && request.dtype != DType::C64 {
            bail!("{}: {} would drop its imaginary parts", entry.name, request.dtype);
        }
        let choice = self.nearest_type(entry, &tensor, request);
        let has_type_already = entry.dtype() == Some(choice.dtype) && self.options.scale.is_none();
        if has_type_already {
            let piece = self.container.place(entry, tensor)?;
            return Ok(vec![Piece { note: piece.note.or(choice.note), ..piece }]);
        }
        if let Some(reason) = self.reason_to_keep_type(entry, tensor.dtype(), request) {
            let mut kept = self.container.keep(self.model, entry)?;
            for piece in &mut kept {
                piece.note.get_or_insert(reason);
            }
            return Ok(kept);
        }
        let rounding = self.rounding(entry, &tensor, choice.dtype, request)?;
        let note = self.llama_cpp_warning(entry, rounding.stored_as().dtype)?.or(choice.note);
        let tensor = self.options.scale.map_or(tensor.clone(), |scale| tensor.times(scale));
        Ok(vec![Piece { note, ..Piece::new(entry, tensor, Filling::Round(Arc::new(rounding))) }])
    }

    /// Returns a warning if llama.cpp could not run `entry` as `dtype`, and fails for F64. A norm or bias is only cast
    /// to another type than F32 if the user singled it out.
    fn llama_cpp_warning(&self, entry: &Entry, dtype: DType) -> Result<Option<&'static str>> {
        if !self.container.is_gguf() || !mix::is_for_llama_cpp(self.model) {
            return Ok(None);
        }
        if dtype == DType::F64 {
            let address = self.model.address().display();
            bail!("{address}: {}: llama.cpp cannot run F64; write F32, or a .safetensors file", entry.name);
        }
        let is_unusable = conversion::runs_in_f32(&entry.name) && dtype != DType::F32;
        Ok(is_unusable.then_some("llama.cpp aborts on a norm or bias that is not F32"))
    }

    fn reason_to_keep_type(&self, entry: &Entry, own: DType, request: TypeRequest) -> Option<&'static str> {
        if own == DType::C64 {
            return Some("complex values stay as they are");
        }
        if own.is_integral() && !request.is_named {
            return Some("integers stay unless they are named");
        }
        let is_implicit_cast_of_f32 = own == DType::F32 && !request.is_named;
        if is_implicit_cast_of_f32 && !self.container.is_gguf() && self.must_stay_f32(entry, request.dtype) {
            return Some("transformers keeps these in F32, so they stay unless they are named");
        }
        let is_harmless = request.dtype == DType::F32 && self.options.scale.is_none();
        let is_guarded = self.container.is_gguf() && !request.is_singled_out;
        if is_guarded && !is_harmless && mix::needs_as_is(self.model, entry) {
            return Some("llama.cpp needs these as they are");
        }
        None
    }

    fn must_stay_f32(&self, entry: &Entry, wanted: DType) -> bool {
        let is_narrower = wanted.bits() < DType::F32.bits() && !self.model.config().is_null();
        let stays = |&index: &usize| Description::of(self.model).stays_f32(index, wanted);
        is_narrower && self.model.named(&entry.name).iter().any(stays)
    }

    fn nearest_type(&self, entry: &Entry, tensor: &Tensor, request: TypeRequest) -> Choice {
        let is_reshaped = self.container.is_gguf()
            && self.reshaped.contains(&*entry.name)
            && tensor.len().is_multiple_of(RESHAPED_ROW);
        let is_kept_exactly = entry.dtype() == Some(request.dtype);
        if is_kept_exactly || (is_reshaped && request.dtype.is_block()) {
            return Choice { dtype: request.dtype, note: request.note };
        }
        // ggml's convolutions abort on a kernel of any other type, and on F32 wherever they expect F16.
        let may_be_f32 = request.dtype == DType::F32 && entry.dtype() != Some(DType::F16);
        let is_run_by_ggml = self.container.is_gguf() && self.model.format.follows_ggml();
        let is_guarded = is_run_by_ggml && !request.is_singled_out && !self.options.keeps_type;
        if is_guarded && mix::is_kernel(entry) && request.dtype != DType::F16 && !may_be_f32 {
            return Choice { dtype: DType::F16, note: Some("ggml needs convolution kernels in F16") };
        }
        let choice = mix::fitting(request.dtype, tensor.shape());
        Choice { note: choice.note.or(request.note), ..choice }
    }

    fn rounding(
        &self,
        entry: &Entry,
        tensor: &Tensor,
        dtype: DType,
        request: TypeRequest,
    ) -> Result<Rounding> {
        let own = tensor.dtype();
        let address = self.model.address().display();
        let kept_as = self.options.keeps_type.then(|| {
            let own = entry.replaced_type.unwrap_or(own);
            self.container.encoding(own).filter(|_| !own.is_block()).unwrap_or(DType::F32.into())
        });
        let rounds_again = own.is_block() && dtype.is_block() && own != dtype && kept_as.is_none();
        if rounds_again && !self.options.may_requantize {
            refuse!(
                Remedy::Requantize,
                "{address}: {} is {own} already, and {dtype} would add to its error",
                entry.name
            );
        }
        // A type that the values only pass through needs no place in the file.
        let to = if kept_as.is_some() { Some(dtype.into()) } else { self.container.encoding(dtype) };
        let Some(to) = to else {
            bail!("{address}: {}: {dtype} has no place in {}", entry.name, self.container.label());
        };
        let overflow = self.options.overflow.unwrap_or(Overflow::Saturate);
        let rounding =
            Rounding { to, overflow, kept_as, guidance: self.guide.guidance(entry, request.is_literal) };
        if !tensor.len().is_multiple_of(rounding.stored_as().block().0 as u64) {
            refuse!(
                Remedy::LeaveOut,
                "{address}: {}: {} of {dtype} cannot fill whole bytes",
                entry.name,
                human::counted(tensor.len(), "value")
            );
        }
        Ok(rounding)
    }
}
