//! Chooses a type for each tensor of a GGUF model: by a recipe, like another model, or to fit a size.
//!
//! Each way gives one [`Choice`] for each entry of the checkpoint, or `None` where it stays as it is.

mod as_is;
mod costs;
mod damage;
mod guide;
mod knapsack;
mod recipe;
mod role;
mod rules;
mod size;
mod sizer;

use std::collections::BTreeSet;

use foldhash::HashMap;

pub use as_is::{is_for_llama_cpp, is_kernel, is_special_to_ggml, needs_as_is};
pub use costs::{Band, CostTrial, Costs, TRIAL_TYPE, bands};
pub use guide::Guide;
pub use recipe::Recipe;
pub use size::{SizeBudget, within};
pub use sizer::Sizer;

use crate::checkpoint::Checkpoint;
use crate::codec;
use crate::conversion;
use crate::dtype::DType;
use crate::error::{Result, bail};
use crate::format::gguf;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Choice {
    pub dtype: DType,
    /// Why this is not the requested type, if it is not.
    pub note: Option<&'static str>,
}

/// Returns `dtype`, or llama.cpp's fallback type if the rows of `shape` are not whole blocks of `dtype`.
pub fn fitting(mut dtype: DType, shape: &[u64]) -> Choice {
    let mut note = None;
    while !dtype.fits_rows(shape) {
        note = Some("rows are not whole blocks of the type asked for");
        dtype = match dtype {
            DType::Q2_K | DType::Q3_K => DType::Q4_0,
            DType::IQ4_XS => DType::IQ4_NL,
            DType::Q4_K => DType::Q5_0,
            DType::Q5_K => DType::Q5_1,
            DType::Q6_K => DType::Q8_0,
            _ => DType::F16,
        };
    }
    Choice { dtype, note }
}

/// Returns the types that llama-quantize gives. Some of its rules depend on whether there is an importance matrix.
pub fn by_recipe(model: &Checkpoint, recipe: Recipe, has_matrix: bool) -> Vec<Option<Choice>> {
    let wanted = rules::wanted_types(model, recipe, has_matrix);
    wanted.into_iter().zip(&model.entries).map(|(dtype, entry)| Some(fitting(dtype?, &entry.shape))).collect()
}

/// Returns, for each tensor of `model`, the type that it has in `other`.
pub fn like(model: &Checkpoint, other: &Checkpoint) -> Result<Vec<Option<Choice>>> {
    let address = other.address().display();
    let mut choices = Vec::new();
    for entry in &model.entries {
        let Some(&index) = other.named(&entry.name).first() else {
            if !needs_as_is(model, entry) {
                bail!("{address}: it has no {}, so it gives no type for that tensor", entry.name);
            }
            choices.push(None);
            continue;
        };
        let twin = &other.entries[index];
        if is_for_llama_cpp(model) && conversion::runs_in_f32(&entry.name) {
            choices.push(Some(Choice { dtype: DType::F32, note: None }));
            continue;
        }
        let is_writable = |&dtype: &DType| codec::can_encode(dtype) || entry.dtype() == Some(dtype);
        let Some(dtype) = twin.dtype().filter(is_writable) else {
            bail!("{address}: {}: its type {} can be read but not written", twin.name, twin.type_name());
        };
        if dtype.is_integral() && !entry.dtype().is_some_and(DType::is_integral) {
            bail!("{address}: {}: a cast to its type {dtype} would wipe out most weights", twin.name);
        }
        choices.push(Some(fitting(dtype, &entry.shape)));
    }
    Ok(choices)
}

/// Returns the `general.file_type` that describes `model` with these tensor types, or `None` if none does.
///
/// Two recipes may give a model the same types, and then `asked` wins.
pub fn file_type<'a>(
    model: &Checkpoint,
    tensors: impl Iterator<Item = (&'a str, DType)>,
    asked: Option<Recipe>,
) -> Option<u32> {
    let types: HashMap<&str, DType> = tensors.collect();
    let weights: Vec<(usize, DType)> = (0..)
        .zip(&model.entries)
        .filter(|(_, entry)| !needs_as_is(model, entry))
        .filter_map(|(index, entry)| Some((index, *types.get(&*entry.name)?)))
        .filter(|(_, dtype)| !dtype.is_integral())
        .collect();
    if is_for_llama_cpp(model) && weights.iter().any(|(_, dtype)| dtype.is_block()) {
        let is_followed = |recipe: Recipe, has_matrix: bool| {
            let choices = by_recipe(model, recipe, has_matrix);
            weights.iter().all(|&(index, dtype)| choices[index].is_some_and(|choice| choice.dtype == dtype))
        };
        let mut recipes = asked.into_iter().chain(Recipe::ALL.iter().copied());
        return recipes.find(|&recipe| is_followed(recipe, false) || is_followed(recipe, true))?.file_type();
    }
    // Elsewhere a name is just a type, which is true if every weight has it or its fallback.
    let is_throughout = |main: &DType| {
        weights.iter().all(|&(index, dtype)| fitting(*main, &model.entries[index].shape).dtype == dtype)
    };
    let present: BTreeSet<DType> = weights.iter().map(|&(_, dtype)| dtype).collect();
    gguf::file_type_of(present.into_iter().find(is_throughout)?)
}
