//! The options of a cast.

use std::ffi::OsString;
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;

use crate::codec::{self, Overflow};
use crate::dtype::DType;
use crate::error::{Error, Result, bail};
use crate::output::mix::{Costs, Recipe};
use crate::output::model::{OutputTarget, ReadingLibrary};

#[derive(Debug, Clone, Default)]
pub struct CastOptions {
    /// How the tensors get their types, where no rule says otherwise.
    pub goal: Option<CastGoal>,
    /// Types for particular tensors, which override the goal. The last rule that matches wins.
    pub rules: Vec<TypeRule>,
    /// Patterns for the tensors that the goal applies to. The others are copied. An empty list means all tensors.
    pub tensors: Vec<String>,
    /// Whether a recipe's name means just its main type.
    pub is_pure: bool,
    /// The address of an importance matrix.
    pub importance: Option<OsString>,
    /// Whether one block type may become another.
    pub may_requantize: bool,
    /// Whether a transformers model goes into a GGUF as it is, rather than as llama.cpp needs it.
    pub keeps_names: bool,
    /// Whether a GGUF may lose a setting that llama.cpp ignores.
    pub may_approximate: bool,
    /// What to do with a value that is too large for its new type. With `None`, the cast fails.
    pub overflow: Option<Overflow>,
    pub scale: Option<f64>,
    /// Whether values are rounded to the new type but stored in their own.
    pub keeps_type: bool,
    pub library: Option<ReadingLibrary>,
    /// The measured cost of an error in each part of the model, for the size solver. With `None`, it uses defaults.
    pub costs: Option<Arc<Costs>>,
    /// Whether the size solver may scan every value, to find tensors with NaN or infinity, which block types cannot
    /// hold.
    pub scans_values: bool,
    /// Files that went into these options, and that the output must not replace.
    pub other_inputs: Vec<PathBuf>,
    pub target: OutputTarget,
}

#[derive(Debug, Clone)]
pub enum CastGoal {
    Named(TypeName),
    /// Use the types of the model at this address.
    Like(OsString),
    /// Use the mix of types with the least predicted error that fits in this many bytes.
    Size(u64),
    /// The tensor's own type where ggml has it, and otherwise F32, so that no value changes.
    Exact,
}

/// A type for the tensors that a pattern chooses.
#[derive(Debug, Clone)]
pub struct TypeRule {
    pub pattern: String,
    pub dtype: DType,
}

/// A name such as `BF16` or `Q4_K_M`: always a type, and on a model for llama.cpp perhaps a recipe.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct TypeName {
    pub dtype: DType,
    pub recipe: Option<Recipe>,
}

impl FromStr for TypeName {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        if let Some(recipe) = Recipe::named(name) {
            return Ok(Self { dtype: recipe.main_type(), recipe: Some(recipe) });
        }
        let dtype = name.parse()?;
        if !codec::can_encode(dtype) {
            bail!(
                "{dtype} can be read but not written; the block types to cast to are Q8_0, Q4_0 to Q5_1, Q2_K \
                 to Q6_K, IQ4_NL and IQ4_XS"
            );
        }
        Ok(Self { dtype, recipe: None })
    }
}

impl CastOptions {
    /// Returns the types that the goal and the rules name explicitly.
    pub(super) fn named_types(&self) -> impl Iterator<Item = DType> + Clone {
        let general = if let Some(CastGoal::Named(name)) = &self.goal { Some(name.dtype) } else { None };
        general.into_iter().chain(self.rules.iter().map(|rule| rule.dtype))
    }
}
