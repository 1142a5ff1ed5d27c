//! The type that each tensor is asked to take, before anything is known of whether it can.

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
    /// Why a mix gave it this type rather than the one that it meant to.
    pub note: Option<&'static str>,
    /// Whether the user named this very type, as opposed to a mix.
    pub is_literal: bool,
    /// By the tensor's own name, or by a pattern that is about integers: so it is cast even if it is one.
    pub is_named: bool,
    /// Along with no tensors but those that llama.cpp needs as they are: so it is cast even if it is one.
    pub is_singled_out: bool,
    /// Whether `dtype` only stands in until the size solver has chosen.
    pub is_open: bool,
}

impl TypeRequest {
    fn literal(dtype: DType) -> Self {
        Self {
            dtype,
            note: None,
            is_literal: true,
            is_named: dtype.is_integral(),
            is_singled_out: false,
            is_open: false,
        }
    }

    /// The type in which ggml computes with the values of `entry` as they are.
    pub fn exact(entry: &Entry) -> Self {
        let is_run = |dtype: &DType| dtype.is_block() || matches!(dtype, DType::F16 | DType::BF16);
        Self::literal(entry.dtype().filter(is_run).unwrap_or(DType::F32))
    }

    /// A mix knows what llama.cpp needs, so its word stands.
    pub fn from_mix(Choice { dtype, note }: Choice) -> Self {
        Self { note, is_literal: false, is_named: false, is_singled_out: true, ..Self::literal(dtype) }
    }
}

pub struct TypeRequests {
    /// `None` for a tensor that is copied.
    pub by_entry: Vec<Option<TypeRequest>>,
    /// The recipe that they are meant to follow.
    pub recipe: Option<Recipe>,
}

impl TypeRequests {
    /// `example` is the model that the aim names, if it names one.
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
                requests.ask_of_all(model, *name, container, options)?
            }
            (Some(CastGoal::Named(name)), _) => requests.ask_of(model, &patterns, name.dtype)?,
            (Some(CastGoal::Size(_)), _) => {
                for entry in model.select(&patterns)? {
                    requests.by_entry[entry] =
                        Some(TypeRequest { is_open: true, ..TypeRequest::literal(DType::F16) });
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
            requests.ask_of(model, &input.translate(std::slice::from_ref(&rule.pattern))?, rule.dtype)?;
        }
        Ok(requests)
    }

    fn ask_of_all(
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

    fn ask_of(&mut self, model: &Checkpoint, patterns: &[String], dtype: DType) -> Result<()> {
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
