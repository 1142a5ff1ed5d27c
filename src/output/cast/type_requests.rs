//! The type that is requested for each tensor, before checking whether the tensor can take it.

use super::input::CastInput;
use super::{CastGoal, CastOptions, TypeName};
use crate::checkpoint::Checkpoint;
use crate::description::Description;
use crate::dtype::DType;
use crate::error::{Remedy, Result, bail, refuse};
use crate::format::Entry;
use crate::output::mix::{self, Choice, Recipe};
use crate::output::model::Container;

#[derive(Clone, Copy)]
pub struct TypeRequest {
    pub dtype: DType,
    /// Why a mix chose this type instead of its intended one.
    pub note: Option<&'static str>,
    /// Whether the user named this very type, as opposed to a mix.
    pub is_literal: bool,
    /// Whether even integers, and tensors that transformers keeps in F32, are cast. This holds if the user gave the
    /// tensor's exact name, a pattern that matches only such tensors, or an integer type.
    pub is_named: bool,
    /// Whether the tensor is cast even if llama.cpp needs its present type. This holds if a mix chose the type, or the
    /// user's pattern matches only such tensors.
    pub is_singled_out: bool,
    /// Whether `dtype` is a placeholder until the size solver has chosen a type.
    pub is_left_to_solver: bool,
}

impl TypeRequest {
    fn literal(dtype: DType) -> Self {
        Self {
            dtype,
            note: None,
            is_literal: true,
            is_named: dtype.is_integral(),
            is_singled_out: false,
            is_left_to_solver: false,
        }
    }

    /// Requests the entry's own type if it is a block type, F16 or BF16, and otherwise F32.
    pub fn exact(entry: &Entry) -> Self {
        Self::literal(entry.dtype().filter(|dtype| dtype.runs_in_ggml()).unwrap_or(DType::F32))
    }

    /// Requests the type that a mix chose. Mixes already respect llama.cpp's needs, so those are not checked again.
    pub fn from_mix(Choice { dtype, note }: Choice) -> Self {
        Self { note, is_literal: false, is_named: false, is_singled_out: true, ..Self::literal(dtype) }
    }
}

pub struct TypeRequests {
    /// The request for each entry of the model, or `None` for a tensor that is copied.
    pub by_entry: Vec<Option<TypeRequest>>,
    /// The recipe that the requests are meant to follow, if any.
    pub recipe: Option<Recipe>,
}

impl TypeRequests {
    /// Works out the requests from `options`. `example` is the model that [`CastGoal::Like`] names.
    pub fn new(
        input: &CastInput,
        container: Container,
        example: Option<&Checkpoint>,
        options: &CastOptions,
    ) -> Result<Self> {
        let model = &input.model;
        let patterns = input.translate(&options.tensors)?;
        let mut requests = Self { by_entry: vec![None; model.entries.len()], recipe: None };
        match (&options.goal, example) {
            (Some(CastGoal::Named(name)), _) if patterns.is_empty() => {
                requests.request_for_all(model, *name, container, options)?
            }
            (Some(CastGoal::Named(name)), _) => requests.request_for(model, &patterns, name.dtype)?,
            (Some(CastGoal::Size(_)), _) => {
                for entry in model.select(&patterns)? {
                    requests.by_entry[entry] =
                        Some(TypeRequest { is_left_to_solver: true, ..TypeRequest::literal(DType::F16) });
                }
            }
            (Some(CastGoal::Exact), _) => {
                requests.by_entry =
                    model.entries.iter().map(|entry| Some(TypeRequest::exact(entry))).collect()
            }
            (Some(CastGoal::Like(_)), Some(example)) => {
                let choices = mix::like(model, example)?;
                for entry in model.select(&patterns)? {
                    requests.by_entry[entry] = choices[entry].map(TypeRequest::from_mix);
                }
                requests.recipe = Recipe::of_model(example);
            }
            (Some(CastGoal::Like(_)), None) | (None, _) => {
                if !patterns.is_empty() {
                    bail!("tensors are chosen, but no type is given for them");
                }
            }
        }
        for rule in &options.rules {
            requests.request_for(
                model,
                &input.translate(std::slice::from_ref(&rule.pattern))?,
                rule.dtype,
            )?;
        }
        Ok(requests)
    }

    fn request_for_all(
        &mut self,
        model: &Checkpoint,
        name: TypeName,
        container: Container,
        options: &CastOptions,
    ) -> Result<()> {
        let is_mixed = !options.is_pure && container.is_gguf() && mix::is_for_llama_cpp(model);
        if let Some(recipe) = name.recipe.filter(|_| is_mixed) {
            let choices = mix::by_recipe(model, recipe, options.importance.is_some());
            self.by_entry = choices.into_iter().map(|choice| choice.map(TypeRequest::from_mix)).collect();
            self.recipe = Some(recipe);
            return Ok(());
        }
        if name.dtype.is_integral() && model.entries.len() > 1 {
            refuse!(Remedy::ChooseTensors, "a cast to {} would wipe out most weights", name.dtype);
        }
        self.by_entry.fill(Some(TypeRequest::literal(name.dtype)));
        Ok(())
    }

    fn request_for(&mut self, model: &Checkpoint, patterns: &[String], dtype: DType) -> Result<()> {
        let chosen = model.select(patterns)?;
        let entries = || chosen.iter().map(|&entry| &model.entries[entry]);
        let request = TypeRequest {
            is_named: dtype.is_integral()
                || entries().all(|entry| entry.dtype().is_some_and(DType::is_integral))
                || chosen.iter().all(|&entry| Description::of(model).stays_f32(entry, dtype)),
            is_singled_out: entries().all(|entry| mix::is_special_to_ggml(model, entry)),
            ..TypeRequest::literal(dtype)
        };
        let names: foldhash::HashSet<&str> = patterns.iter().map(String::as_str).collect();
        for &entry in &chosen {
            let is_named = request.is_named || names.contains(&*model.entries[entry].name);
            self.by_entry[entry] = Some(TypeRequest { is_named, ..request });
        }
        Ok(())
    }
}
